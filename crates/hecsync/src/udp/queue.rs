//! The bounded queues between the game thread and the network thread.

use std::mem;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TrySendError, bounded};
use rustc_hash::FxHashMap;

use super::laminar::Sink;
use super::session::{End, PeerId, PeerInfo};

/// What every peer may have queued, whatever the others do.
const RESERVED_BYTES: usize = 32 << 10;
/// A peer goes past its reserve only while the whole queue holds less than this.
const SHARED_BYTES: usize = 8 << 20;
/// Tiny datagrams are charged this much, which bounds their number too.
const MIN_CHARGE: usize = 256;

/// What a datagram counts as in a queue.
pub(super) fn charge(len: usize) -> usize {
    len.max(MIN_CHARGE)
}

/// Whether a peer that has `queued` of its `max` bytes may add to a queue that holds `total`.
pub(super) fn has_room((queued, max): (usize, usize), total: usize) -> bool {
    queued < RESERVED_BYTES || queued < max && total < SHARED_BYTES
}

/// Items, and the bytes of those that are datagrams, end to end.
pub(super) struct Batch<T> {
    pub items: Vec<T>,
    pub bytes: Vec<u8>,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            bytes: Vec::new(),
        }
    }
}

/// One end of a queue of batches, with a way back for the emptied ones.
pub(super) struct Producer<T> {
    pub batch: Batch<T>,
    filled: Sender<Batch<T>>,
    emptied: Receiver<Batch<T>>,
}

pub(super) struct Consumer<T> {
    pub filled: Receiver<Batch<T>>,
    emptied: Sender<Batch<T>>,
    /// Larger batches are freed, so that one burst does not hold memory for ever.
    keep_bytes: usize,
}

pub(super) fn batches<T>(
    queued: usize,
    spare: usize,
    keep_bytes: usize,
) -> (Producer<T>, Consumer<T>) {
    let (send_filled, filled) = bounded(queued);
    let (send_emptied, emptied) = bounded(spare);
    (
        Producer {
            batch: Batch::default(),
            filled: send_filled,
            emptied,
        },
        Consumer {
            filled,
            emptied: send_emptied,
            keep_bytes,
        },
    )
}

impl<T> Producer<T> {
    /// Hands the batch over, waiting for room. It is lost if the consumer has gone.
    pub fn send(&mut self) {
        let spare = self.emptied.try_recv().unwrap_or_default();
        self.filled.send(mem::replace(&mut self.batch, spare)).ok();
    }

    /// Hands the batch over if there is room, and otherwise keeps it to grow.
    fn try_send(&mut self) -> bool {
        if let Err(TrySendError::Full(batch)) = self.filled.try_send(mem::take(&mut self.batch)) {
            self.batch = batch;
            return false;
        }
        self.batch = self.emptied.try_recv().unwrap_or_default();
        true
    }
}

impl<T> Consumer<T> {
    pub fn recycle(&self, mut batch: Batch<T>) {
        if batch.bytes.capacity() + batch.items.capacity() * size_of::<T>() <= self.keep_bytes {
            batch.items.clear();
            batch.bytes.clear();
            self.emptied.try_send(batch).ok();
        }
    }
}

pub(super) enum Outgoing {
    Datagram {
        peer: PeerId,
        len: usize,
        reliable: bool,
        may_pad: bool,
    },
    Close(PeerId),
    Rebind,
    #[cfg(feature = "fuzzing")]
    Fault(super::testing::Fault),
}

pub(super) enum Incoming {
    Opened(PeerId, Box<PeerInfo>, Arc<PeerGauge>),
    Datagram {
        peer: PeerId,
        at: Duration,
        len: usize,
    },
    Ended(PeerId, End),
}

/// What both threads know of a peer. It bypasses the queue, so a full queue cannot hide it.
pub(super) struct PeerGauge {
    heard_nanos: AtomicU64,
    queued_bytes: AtomicUsize,
    pub addr: Mutex<SocketAddr>,
}

impl PeerGauge {
    pub fn last_heard(&self) -> Duration {
        Duration::from_nanos(self.heard_nanos.load(Relaxed))
    }
}

/// What both threads know of the incoming queue.
#[derive(Default)]
pub(super) struct QueueGauge {
    queued_bytes: AtomicUsize,
    unread_ends: AtomicUsize,
    /// The network thread has a batch for which there was no room.
    pub held_back: AtomicBool,
}

impl QueueGauge {
    pub fn datagram_read(&self, peer: &PeerGauge, len: usize) {
        peer.queued_bytes.fetch_sub(charge(len), Relaxed);
        self.queued_bytes.fetch_sub(charge(len), Relaxed);
    }

    pub fn end_read(&self) {
        self.unread_ends.fetch_sub(1, Relaxed);
    }
}

/// The network thread's end of the incoming queue.
pub(super) struct Inbox {
    pub now: Duration,
    producer: Producer<Incoming>,
    gauge: Arc<QueueGauge>,
    peers: FxHashMap<PeerId, Arc<PeerGauge>>,
    max_peer_bytes: usize,
    has_opened: bool,
}

impl Inbox {
    pub fn new(
        producer: Producer<Incoming>,
        gauge: Arc<QueueGauge>,
        max_peer_bytes: usize,
    ) -> Self {
        Self {
            now: Duration::ZERO,
            producer,
            gauge,
            peers: FxHashMap::default(),
            max_peer_bytes,
            has_opened: false,
        }
    }

    /// Whether any session has ever opened.
    pub fn has_opened(&self) -> bool {
        self.has_opened
    }

    pub fn publish(&mut self) {
        if !self.producer.batch.items.is_empty() {
            let sent = self.producer.try_send();
            self.gauge.held_back.store(!sent, SeqCst);
        }
    }
}

impl Sink for Inbox {
    fn opened(&mut self, peer: PeerId, info: PeerInfo) {
        let gauge = Arc::new(PeerGauge {
            heard_nanos: AtomicU64::new(self.now.as_nanos() as u64),
            queued_bytes: AtomicUsize::new(0),
            addr: info.addr.into(),
        });
        self.has_opened = true;
        self.peers.insert(peer, Arc::clone(&gauge));
        self.producer
            .batch
            .items
            .push(Incoming::Opened(peer, Box::new(info), gauge));
    }

    fn moved(&mut self, peer: PeerId, addr: SocketAddr) {
        if let Some(gauge) = self.peers.get(&peer) {
            *lock(&gauge.addr) = addr;
        }
    }

    fn heard(&mut self, peer: PeerId) {
        if let Some(gauge) = self.peers.get(&peer) {
            gauge.heard_nanos.store(self.now.as_nanos() as u64, Relaxed);
        }
    }

    fn has_room(&self, peer: PeerId) -> bool {
        self.peers.get(&peer).is_some_and(|gauge| {
            let own = (gauge.queued_bytes.load(Relaxed), self.max_peer_bytes);
            has_room(own, self.gauge.queued_bytes.load(Relaxed))
        })
    }

    fn datagram(&mut self, peer: PeerId, bytes: &[u8]) {
        let Some(gauge) = self.peers.get(&peer) else {
            return;
        };
        let len = bytes.len();
        gauge.queued_bytes.fetch_add(charge(len), Relaxed);
        self.gauge.queued_bytes.fetch_add(charge(len), Relaxed);
        self.producer.batch.bytes.extend_from_slice(bytes);
        self.producer.batch.items.push(Incoming::Datagram {
            peer,
            at: self.now,
            len,
        });
    }

    fn ended(&mut self, peer: PeerId, end: End) {
        self.peers.remove(&peer);
        self.gauge.unread_ends.fetch_add(1, Relaxed);
        self.producer.batch.items.push(Incoming::Ended(peer, end));
    }

    fn unread_ends(&self) -> usize {
        self.gauge.unread_ends.load(Relaxed)
    }
}

/// These locks guard plain values, which a panic cannot leave half written.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
