//! Bounded queues between the game's thread and the broker's client, which drop what they cannot
//! hold. [`Bus`] is the game's end, and [`Endpoint`] the client's.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use hecsync::__cluster::{Region, config_digest};
use hecsync::UdpServer;
use tokio::sync::{mpsc, watch};

use crate::ClusterError;
use crate::packet::{Incoming, Member, Packet, Subject, VERSION};

const MAX_BATCHES: usize = 4096;
/// The limit of each direction's queue.
const MAX_QUEUED_BYTES: usize = 256 << 20;
/// How often a node announces itself.
pub const PRESENCE_INTERVAL: Duration = Duration::from_millis(250);
/// How long a member that is joining listens for the others.
const DISCOVERY_TIME: Duration = Duration::from_millis(200);
/// How long the last packets may take to leave.
pub(crate) const LAST_FLUSH: Duration = Duration::from_millis(500);

/// What a member says of itself.
pub struct Announcement {
    pub from: Member,
    /// Whether it is only joining.
    pub asks: bool,
    /// The world's config, if it is a node.
    pub config: Option<Vec<u8>>,
}

/// What the broker has refused, in its own words, until the game is told.
pub(crate) type Refusal = Arc<Mutex<Option<String>>>;

pub struct Batch<T> {
    pub packets: Vec<T>,
    pub bytes: usize,
}

/// State that must reach the endpoint even when the queues are full.
pub(crate) struct Membership {
    me: Member,
    regions: BTreeSet<Region>,
    /// Whether to answer discovery and, as a node, to keep announcing itself.
    is_present: bool,
    /// Whether it needs the nodes' announcements once it is present.
    hears_nodes: bool,
}

#[derive(Default)]
struct Gauges {
    incoming_bytes: AtomicUsize,
    outgoing_bytes: AtomicUsize,
    is_connected: AtomicBool,
    sent_bytes: AtomicU64,
    received_bytes: AtomicU64,
}

pub struct Bus {
    pub(crate) world: String,
    config: Option<Vec<u8>>,
    membership: watch::Sender<Membership>,
    gauges: Arc<Gauges>,
    unsent: Vec<(Subject, Packet)>,
    /// Dropped to end the thread.
    outgoing: Option<mpsc::Sender<Batch<(Subject, Packet)>>>,
    incoming: Receiver<Batch<Incoming>>,
    peeked: Option<Batch<Incoming>>,
    pub(crate) refusal: Refusal,
    /// The thread that drives the endpoint, if one does.
    pub(crate) thread: Option<JoinHandle<()>>,
}

impl Bus {
    /// Both ends. A node has the world's `config`, and a relay has none.
    pub fn new(world: String, me: Member, config: Option<Vec<u8>>) -> (Self, Endpoint) {
        let (membership, membership_out) = watch::channel(Membership {
            me,
            regions: BTreeSet::new(),
            is_present: false,
            hears_nodes: config.is_none(),
        });
        let (outgoing, outgoing_out) = mpsc::channel(MAX_BATCHES);
        let (incoming_in, incoming) = crossbeam_channel::bounded(MAX_BATCHES);
        let endpoint = Endpoint {
            outgoing: outgoing_out,
            membership: membership_out,
            config: config.clone(),
            gauges: Arc::default(),
            incoming: incoming_in,
            serial: 0,
        };
        let bus = Self {
            world,
            config,
            membership,
            gauges: endpoint.gauges.clone(),
            unsent: Vec::new(),
            outgoing: Some(outgoing),
            incoming,
            peeked: None,
            refusal: Refusal::default(),
            thread: None,
        };
        (bus, endpoint)
    }

    /// Asks who else is in the world.
    pub fn discover_members(&mut self) -> Result<Vec<Announcement>, ClusterError> {
        let (me, start, mut members) = (self.membership.borrow().me, Instant::now(), Vec::new());
        let (asks, config) = (true, self.config.clone());
        self.send(Subject::Members, Packet::Presence { asks, config });
        self.flush();
        while let Some(left) = DISCOVERY_TIME.checked_sub(start.elapsed()) {
            self.wait(left);
            for Incoming { from, packet, .. } in self.next_batch()?.unwrap_or_default() {
                match packet {
                    Packet::Presence { asks, config } if from.process != me.process => {
                        members.push(Announcement { from, asks, config })
                    }
                    Packet::Foreign { version } => {
                        let cause =
                            format!("a member has cluster version {version}, not {VERSION}");
                        return Err(ClusterError::Mismatch {
                            world: self.world.clone(),
                            cause,
                        });
                    }
                    _ => {}
                }
            }
        }
        Ok(members)
    }

    pub fn set_number(&mut self, number: u16) {
        self.membership
            .send_modify(|state| state.me.number = number);
    }

    pub fn set_present(&mut self, is_present: bool) {
        self.membership.send_if_modified(|state| {
            std::mem::replace(&mut state.is_present, is_present) != is_present
        });
    }

    pub fn hears_nodes(&mut self, hears: bool) {
        self.membership
            .send_modify(|state| state.hears_nodes = hears);
    }

    /// The bytes that it has sent to the broker, and those that it has received.
    pub fn traffic(&self) -> [u64; 2] {
        [&self.gauges.sent_bytes, &self.gauges.received_bytes]
            .map(|bytes| bytes.load(Ordering::Relaxed))
    }

    /// Subscribes to these regions alone, ahead of whatever is flushed from now on.
    pub fn watch(&mut self, regions: BTreeSet<Region>) {
        self.membership.send_modify(|state| state.regions = regions);
    }

    pub fn is_connected(&self) -> bool {
        self.gauges.is_connected.load(Ordering::Relaxed)
    }

    pub fn send(&mut self, subject: Subject, packet: Packet) {
        self.unsent.push((subject, packet));
    }

    /// Tells a process that this link to it is closed.
    pub fn reset(&mut self, process: u64, link: u64) {
        self.send(Subject::Process(process), Packet::Reset { link });
    }

    pub fn flush(&mut self) {
        let (packets, queued) = (
            std::mem::take(&mut self.unsent),
            &self.gauges.outgoing_bytes,
        );
        let bytes = packets
            .iter()
            .map(|(_, packet)| packet.queued_bytes())
            .sum();
        if let Some(outgoing) = &self.outgoing
            && !packets.is_empty()
            && queued.load(Ordering::Relaxed) < MAX_QUEUED_BYTES
            && let Ok(permit) = outgoing.try_reserve()
        {
            queued.fetch_add(bytes, Ordering::Relaxed);
            permit.send(Batch { packets, bytes });
        }
    }

    /// Blocks until something has arrived, or for `timeout` at most.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        if self.peeked.is_none() {
            self.peeked = self.incoming.recv_timeout(timeout).ok();
        }
        self.peeked.is_some()
    }

    /// Like [`wait`](Self::wait), but also returns once `server` has something to receive.
    pub fn wait_with(&self, server: &UdpServer, timeout: Duration) {
        if self.peeked.is_none() {
            server.wait_with(&self.incoming, timeout);
        }
    }

    /// How many batches are waiting.
    pub fn backlog(&self) -> usize {
        self.incoming.len() + usize::from(self.peeked.is_some())
    }

    /// All that arrived up to some moment, with region frames first.
    pub fn next_batch(&mut self) -> Result<Option<Vec<Incoming>>, ClusterError> {
        if let Some(cause) = self.refusal.lock().ok().and_then(|mut cause| cause.take()) {
            let world = self.world.clone();
            return Err(ClusterError::Refused { world, cause });
        }
        match self
            .peeked
            .take()
            .map_or_else(|| self.incoming.try_recv(), Ok)
        {
            Ok(Batch { packets, bytes }) => {
                self.gauges
                    .incoming_bytes
                    .fetch_sub(bytes, Ordering::Relaxed);
                Ok(Some(packets))
            }
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => Err(ClusterError::BrokerClosed),
        }
    }
}

impl Drop for Bus {
    fn drop(&mut self) {
        self.flush();
        self.outgoing = None;
        if let Some(thread) = self.thread.take() {
            // The thread is left to end by itself if a stalled broker holds it up.
            let deadline = Instant::now() + 2 * LAST_FLUSH;
            while self.incoming.recv_deadline(deadline).is_ok() {}
            if Instant::now() < deadline {
                let _ = thread.join();
            }
        }
    }
}

/// What a broker's client does for a member, without its I/O.
pub struct Endpoint {
    /// Call [`release`](Self::release) once a batch is published.
    pub outgoing: mpsc::Receiver<Batch<(Subject, Packet)>>,
    pub(crate) membership: watch::Receiver<Membership>,
    config: Option<Vec<u8>>,
    gauges: Arc<Gauges>,
    incoming: Sender<Batch<Incoming>>,
    serial: u32,
}

impl Endpoint {
    /// The subjects to be subscribed to, before the next batch is published.
    pub fn subjects(&mut self) -> BTreeSet<Subject> {
        let Membership { me, regions, .. } = &*self.membership.borrow_and_update();
        let regions = regions.iter().copied().map(Subject::Region);
        let own = [Subject::Members, Subject::Process(me.process)];
        regions.chain(own).collect()
    }

    /// What the member answers one that is joining, if anything.
    pub(crate) fn presence(&self) -> Option<Packet> {
        let (asks, config) = (false, self.config.clone());
        (self.membership.borrow().is_present).then_some(Packet::Presence { asks, config })
    }

    /// The regular announcement of a running node.
    pub fn beacon(&self) -> Option<Packet> {
        let digest = config_digest(self.config.as_ref()?);
        (self.membership.borrow().is_present).then_some(Packet::Beacon { digest })
    }

    /// The packet as the broker's messages.
    pub fn split(&mut self, packet: &Packet, max_payload: usize) -> Vec<Vec<u8>> {
        self.serial = self.serial.wrapping_add(1);
        let pieces = packet.split(self.membership.borrow().me, self.serial, max_payload);
        let bytes = pieces.iter().map(|piece| piece.len() as u64).sum();
        self.gauges.sent_bytes.fetch_add(bytes, Ordering::Relaxed);
        pieces
    }

    /// What counts the bytes of each message from the broker.
    pub(crate) fn counter(&self) -> impl Fn(usize) + use<> {
        let gauges = self.gauges.clone();
        move |bytes| {
            _ = gauges
                .received_bytes
                .fetch_add(bytes as u64, Ordering::Relaxed)
        }
    }

    /// Frees a published batch's room in the queue.
    pub fn release(&self, bytes: usize) {
        (self.gauges.outgoing_bytes).fetch_sub(bytes, Ordering::Relaxed);
    }

    pub fn set_connected(&self, connected: bool) {
        self.gauges.is_connected.store(connected, Ordering::Relaxed);
    }

    /// Queues packets for the game's thread. They must be in the order of their subjects.
    pub fn deliver(&self, mut packets: Vec<Incoming>) {
        if matches!(
            *self.membership.borrow(),
            Membership {
                is_present: true,
                hears_nodes: false,
                ..
            }
        ) {
            // A node without hand-over need not be woken for the other members' announcements.
            packets.retain(|incoming| incoming.subject != Subject::Members);
        }
        let bytes = packets.iter().map(|item| item.packet.queued_bytes()).sum();
        let queued = &self.gauges.incoming_bytes;
        let is_full = queued.fetch_add(bytes, Ordering::Relaxed) >= MAX_QUEUED_BYTES;
        if is_full
            || packets.is_empty()
            || self.incoming.try_send(Batch { packets, bytes }).is_err()
        {
            queued.fetch_sub(bytes, Ordering::Relaxed);
        }
    }
}
