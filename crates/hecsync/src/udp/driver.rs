//! The game thread's handle on the network thread.

use std::any::Any;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Select, TryRecvError};
use mio::{Poll, Token, Waker};
use rustc_hash::FxHashMap;

use super::laminar::Endpoint;
use super::moderation::Moderation;
use super::queue::{
    self, Batch, Consumer, Inbox, Incoming, Outgoing, PeerGauge, Producer, QueueGauge, lock,
};
use super::session::{End, PeerId, PeerInfo, Sessions};
use super::socket::UdpWire;
use super::thread::{NetworkThread, Status};
use super::{UdpError, UdpStats};
use crate::Datagram;

const WAKER_TOKEN: Token = Token(1);
const INCOMING_BATCHES: usize = 512;
const OUTGOING_BATCHES: usize = 16;
/// How long a drain waits for a batch that the full queue had held back.
const HELD_BACK_WAIT: Duration = Duration::from_millis(20);
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// The most that one client may have queued on a server.
pub(super) const CLIENT_QUEUE_BYTES: usize = 1 << 20;
/// The most that the server may have queued on a client.
const SERVER_QUEUE_BYTES: usize = 8 << 20;

/// How often a shutdown looks for resends that are due, when nothing arrives.
pub(super) const SHUTDOWN_POLL: Duration = Duration::from_millis(5);

pub(super) enum Event<'a> {
    Opened(PeerInfo),
    /// With its time of arrival. No bytes means only that the peer was alive then.
    Datagram(Duration, &'a [u8]),
    Ended(End),
}

struct Peer {
    gauge: Arc<PeerGauge>,
    /// The latest sign of life already passed on.
    reported: Duration,
}

pub(super) struct Driver {
    origin: Instant,
    /// `None` only while dropping, when it tells the thread to stop.
    outgoing: Option<Producer<Outgoing>>,
    incoming: Consumer<Incoming>,
    /// A batch that `wait` took from the queue.
    peeked: Option<Batch<Incoming>>,
    gauge: Arc<QueueGauge>,
    peers: FxHashMap<PeerId, Peer>,
    status: Arc<Mutex<Status>>,
    waker: Waker,
    thread: Option<JoinHandle<Result<(), UdpError>>>,
}

impl Driver {
    pub fn spawn(
        wire: UdpWire,
        sessions: impl Sessions + 'static,
        timeout: Duration,
    ) -> Result<Self, UdpError> {
        Self::try_spawn(wire, sessions, timeout).map_err(UdpError::Socket)
    }

    fn try_spawn(
        mut wire: UdpWire,
        sessions: impl Sessions + 'static,
        timeout: Duration,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        wire.prepare_to_wait(poll.registry())?;
        let waker = Waker::new(poll.registry(), WAKER_TOKEN)?;
        let status = Arc::new(Mutex::new(Status {
            stats: UdpStats::default(),
            local_addr: wire.local_addr(),
        }));
        // Many small batches come in, one for each wake. One large batch goes out each tick.
        let (to_game, incoming) = queue::batches(INCOMING_BATCHES, 256, 8 << 10);
        let (outgoing, from_game) = queue::batches(OUTGOING_BATCHES, 3, 4 << 20);
        let gauge = Arc::new(QueueGauge::default());
        let peer_bytes = if wire.server().is_some() {
            SERVER_QUEUE_BYTES
        } else {
            CLIENT_QUEUE_BYTES
        };
        let origin = Instant::now();
        let network = NetworkThread {
            endpoint: Endpoint::new(wire, sessions, timeout, origin),
            poll,
            origin,
            inbox: Inbox::new(to_game, Arc::clone(&gauge), peer_bytes),
            outgoing: from_game,
            status: Arc::clone(&status),
            next_rebind: Duration::ZERO,
            moderation: Moderation::default(),
        };
        let thread = thread::Builder::new()
            .name("hecsync-udp".into())
            .spawn(|| network.run())?;
        Ok(Self {
            origin,
            outgoing: Some(outgoing),
            incoming,
            peeked: None,
            gauge,
            peers: FxHashMap::default(),
            status,
            waker,
            thread: Some(thread),
        })
    }

    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    /// What [`now`](Self::now) counts from.
    pub fn origin(&self) -> Instant {
        self.origin
    }

    pub fn stats(&self) -> UdpStats {
        lock(&self.status).stats
    }

    pub fn local_addr(&self) -> SocketAddr {
        lock(&self.status).local_addr
    }

    pub fn peer_addr(&self, peer: PeerId) -> Option<SocketAddr> {
        self.peers.get(&peer).map(|peer| *lock(&peer.gauge.addr))
    }

    pub fn push_datagram(&mut self, peer: PeerId, datagram: Datagram<'_>) {
        if let Some(outgoing) = &mut self.outgoing {
            outgoing.batch.bytes.extend_from_slice(datagram.bytes);
            outgoing.batch.items.push(Outgoing::Datagram {
                peer,
                len: datagram.bytes.len(),
                reliable: datagram.reliable,
                may_pad: datagram.may_pad,
            });
        }
    }

    pub fn push(&mut self, command: Outgoing) {
        if let Some(outgoing) = &mut self.outgoing {
            outgoing.batch.items.push(command);
        }
    }

    /// Hands over what was pushed. Blocks only while the network thread is 16 batches behind.
    pub fn flush(&mut self) {
        if let Some(outgoing) = self
            .outgoing
            .as_mut()
            .filter(|outgoing| !outgoing.batch.items.is_empty())
        {
            outgoing.send();
            self.wake();
        }
    }

    fn wake(&self) {
        // Should this fail, the thread's timer still wakes it.
        self.waker.wake().ok();
        if let Some(thread) = &self.thread {
            thread.thread().unpark();
        }
    }

    /// Blocks until a drain has something to report, and says whether it has.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        if self.peeked.is_none() {
            match self.incoming.filled.recv_timeout(timeout) {
                Ok(batch) => self.peeked = Some(batch),
                Err(RecvTimeoutError::Timeout) => return false,
                Err(RecvTimeoutError::Disconnected) if self.thread.is_some() => {}
                Err(RecvTimeoutError::Disconnected) => {
                    // The failure has been reported; the caller's loop must not spin.
                    thread::sleep(timeout.min(WAIT_AFTER_FAILURE));
                    return false;
                }
            }
        }
        true
    }

    /// Blocks until a drain has something to report, or one of `others` is ready, and says whether
    /// that happened.
    pub fn wait_with<'a>(&'a self, mut others: Select<'a>, timeout: Duration) -> bool {
        // Once its failure has been reported, the caller's loop must neither spin nor stop.
        if self.thread.is_none() {
            return others
                .ready_timeout(timeout.min(WAIT_AFTER_FAILURE))
                .is_ok();
        }
        others.recv(&self.incoming.filled);
        self.peeked.is_some() || others.ready_timeout(timeout).is_ok()
    }

    /// Passes on what had arrived when the call began, then each peer's latest sign of life.
    /// The network thread's failure is returned once.
    pub fn drain(&mut self, mut handle: impl FnMut(PeerId, Event<'_>)) -> Result<(), UdpError> {
        let held_back = self.gauge.held_back.load(SeqCst);
        if let Some(batch) = self.peeked.take() {
            self.read_batch(batch, &mut handle);
        }
        // One more than is queued, to find out whether the thread is still there.
        for _ in 0..=self.incoming.filled.len() {
            match self.incoming.filled.try_recv() {
                Ok(batch) => self.read_batch(batch, &mut handle),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return self.join(),
            }
        }
        if held_back && (self.gauge.held_back.load(SeqCst) || !self.incoming.filled.is_empty()) {
            self.wake();
            if let Ok(batch) = self.incoming.filled.recv_timeout(HELD_BACK_WAIT) {
                self.read_batch(batch, &mut handle);
            }
        }
        for (&id, peer) in &mut self.peers {
            let heard = peer.gauge.last_heard();
            if heard > peer.reported {
                peer.reported = heard;
                handle(id, Event::Datagram(heard, &[]));
            }
        }
        Ok(())
    }

    /// Blocks for the next batch and passes it on, or returns the network thread's failure.
    pub fn read_next(&mut self, mut handle: impl FnMut(PeerId, Event<'_>)) -> Result<(), UdpError> {
        match self.incoming.filled.recv() {
            Ok(batch) => {
                self.read_batch(batch, &mut handle);
                Ok(())
            }
            Err(_) => self.join(),
        }
    }

    fn read_batch(
        &mut self,
        mut batch: Batch<Incoming>,
        handle: &mut impl FnMut(PeerId, Event<'_>),
    ) {
        let mut bytes = &batch.bytes[..];
        for item in batch.items.drain(..) {
            match item {
                Incoming::Opened(id, info, gauge) => {
                    self.peers.insert(
                        id,
                        Peer {
                            gauge,
                            reported: Duration::ZERO,
                        },
                    );
                    handle(id, Event::Opened(*info));
                }
                Incoming::Datagram { peer: id, at, len } => {
                    let datagram;
                    (datagram, bytes) = bytes.split_at(len);
                    if let Some(peer) = self.peers.get(&id) {
                        self.gauge.datagram_read(&peer.gauge, len);
                        handle(id, Event::Datagram(at, datagram));
                    }
                }
                Incoming::Ended(id, end) => {
                    self.peers.remove(&id);
                    self.gauge.end_read();
                    handle(id, Event::Ended(end));
                }
            }
        }
        self.incoming.recycle(batch);
    }

    fn join(&mut self) -> Result<(), UdpError> {
        self.peers.clear();
        match self.thread.take().map(JoinHandle::join) {
            Some(Ok(result)) => result,
            Some(Err(panic)) => Err(UdpError::ThreadDied(panic_message(&*panic))),
            None => Ok(()),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.flush();
        self.outgoing = None;
        self.wake();
        if let Err(error) = self.join() {
            tracing::warn!(%error, "the transport had failed");
        }
    }
}

fn panic_message(panic: &dyn Any) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("it panicked")
        .to_owned()
}
