//! The broker's client on its own thread, behind bounded queues that drop what they cannot hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{fmt, io};

use async_nats::connection::State;
use async_nats::{Client, ServerAddr, Subscriber};
use crossbeam_channel::{Receiver, Sender, TryRecvError};
use futures_util::StreamExt;
use hecsync::__cluster::Region;
use tokio::sync::{mpsc, watch};

use crate::packet::{Assembler, Member, Packet, VERSION};
use crate::{ClusterError, ClusterSettings};

const MAX_BATCHES: usize = 4096;
/// In each direction.
const MAX_QUEUED_BYTES: usize = 256 << 20;
/// How often a node says that it is there.
const PRESENCE_INTERVAL: Duration = Duration::from_millis(250);
/// How long a newcomer listens for the world's other members.
const ROLL_CALL: Duration = Duration::from_millis(200);
/// How long the last packets may take to leave.
const LAST_FLUSH: Duration = Duration::from_millis(500);

/// A subject under `hecsync.WORLD`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Region(Region),
    Members,
    Process(u64),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Region(region) => write!(f, "region.{region}"),
            Self::Members => f.write_str("members"),
            Self::Process(process) => write!(f, "to.{process:016x}"),
        }
    }
}

pub(crate) struct Incoming {
    pub subject: Subject,
    pub from: Member,
    pub packet: Packet,
}

/// A member's number, and its charter if it is a node.
type Answer = (u16, Option<Vec<u8>>);

struct Batch<T> {
    packets: Vec<T>,
    bytes: usize,
}

/// What the thread keeps to, whatever becomes of the queues.
#[derive(Clone)]
struct Orders {
    me: Member,
    regions: BTreeSet<Region>,
    /// Whether to answer roll calls and, as a node, to keep saying that it is there.
    is_present: bool,
}

#[derive(Default)]
struct Gauges {
    incoming_bytes: AtomicUsize,
    outgoing_bytes: AtomicUsize,
    is_connected: AtomicBool,
}

pub(crate) fn random() -> io::Result<u64> {
    getrandom::u64().map_err(|error| io::Error::other(format!("no random numbers: {error}")))
}

fn size(packet: &Packet) -> usize {
    size_of::<Incoming>()
        + match packet {
            Packet::Region { bytes, .. } => bytes.len(),
            Packet::Segment(segment) => segment.bytes.len(),
            Packet::Presence { charter, .. } => charter.as_ref().map_or(0, Vec::len),
            _ => 0,
        }
}

pub(crate) struct Bus {
    pub world: String,
    charter: Option<Vec<u8>>,
    orders: watch::Sender<Orders>,
    gauges: Arc<Gauges>,
    unsent: Vec<(Subject, Packet)>,
    /// Dropped to end the thread.
    outgoing: Option<mpsc::Sender<Batch<(Subject, Packet)>>>,
    incoming: Receiver<Batch<Incoming>>,
    peeked: Option<Batch<Incoming>>,
    thread: Option<JoinHandle<()>>,
}

impl Bus {
    /// Connects, or says why it cannot. A node has a `charter`.
    pub fn connect(
        settings: ClusterSettings,
        me: Member,
        charter: Option<Vec<u8>>,
    ) -> Result<Self, ClusterError> {
        let (brokers, world) = (settings.check()?, settings.world.clone());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (orders, orders_out) = watch::channel(Orders {
            me,
            regions: BTreeSet::new(),
            is_present: false,
        });
        let (outgoing, outgoing_out) = mpsc::channel(MAX_BATCHES);
        let (incoming_in, incoming) = crossbeam_channel::bounded(MAX_BATCHES);
        let (report, outcome) = crossbeam_channel::bounded(1);
        let gauges = Arc::new(Gauges::default());
        let (prefix, shared, own_charter) =
            (format!("hecsync.{world}"), gauges.clone(), charter.clone());
        let run = async move {
            let client = match dial(settings, brokers).await {
                Ok(client) => client,
                Err(error) => return drop(report.send(Err(error))),
            };
            shared.is_connected.store(true, Ordering::Relaxed);
            let _ = report.send(Ok(()));
            let mut worker = Worker {
                client,
                prefix,
                charter: own_charter,
                orders: orders_out,
                gauges: shared,
                incoming: incoming_in,
                subscriptions: BTreeMap::new(),
                serial: 0,
            };
            worker.run(outgoing_out).await;
            let _ = tokio::time::timeout(LAST_FLUSH, worker.client.flush()).await;
        };
        let thread = std::thread::Builder::new().name("hecsync-nats".into());
        let thread = thread.spawn(move || {
            runtime.block_on(run);
            // A name that is still being resolved must not hold up the game.
            runtime.shutdown_background();
        })?;
        outcome.recv().map_err(|_| ClusterError::BrokerClosed)??;
        Ok(Self {
            world,
            charter,
            orders,
            gauges,
            unsent: Vec::new(),
            outgoing: Some(outgoing),
            incoming,
            peeked: None,
            thread: Some(thread),
        })
    }

    /// Asks who else is in the world.
    pub fn roll_call(&mut self) -> Result<Vec<Answer>, ClusterError> {
        let (me, start, mut members) = (self.orders.borrow().me, Instant::now(), Vec::new());
        let charter = self.charter.clone();
        self.send(
            Subject::Members,
            Packet::Presence {
                asks: true,
                charter,
            },
        );
        self.flush();
        while let Some(left) = ROLL_CALL.checked_sub(start.elapsed()) {
            self.wait(left);
            for Incoming { from, packet, .. } in self.next_batch()?.unwrap_or_default() {
                match packet {
                    Packet::Presence { charter, .. } if from.process != me.process => {
                        members.push((from.number, charter))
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
        self.orders.send_modify(|orders| orders.me.number = number);
    }

    pub fn set_present(&mut self, is_present: bool) {
        self.orders.send_if_modified(|orders| {
            std::mem::replace(&mut orders.is_present, is_present) != is_present
        });
    }

    /// Subscribes to these regions alone, ahead of whatever is flushed from now on.
    pub fn watch(&mut self, regions: BTreeSet<Region>) {
        self.orders.send_modify(|orders| orders.regions = regions);
    }

    pub fn is_connected(&self) -> bool {
        self.gauges.is_connected.load(Ordering::Relaxed)
    }

    pub fn send(&mut self, subject: Subject, packet: Packet) {
        self.unsent.push((subject, packet));
    }

    pub fn flush(&mut self) {
        let (packets, queued) = (
            std::mem::take(&mut self.unsent),
            &self.gauges.outgoing_bytes,
        );
        let bytes = packets.iter().map(|(_, packet)| size(packet)).sum();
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

    /// How many batches are waiting.
    pub fn backlog(&self) -> usize {
        self.incoming.len() + usize::from(self.peeked.is_some())
    }

    /// All that arrived up to some moment, with region frames first.
    pub fn next_batch(&mut self) -> Result<Option<Vec<Incoming>>, ClusterError> {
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
        // The thread is left to end by itself if a stalled broker holds it up.
        let start = Instant::now();
        while (self.incoming.recv_deadline(start + 2 * LAST_FLUSH)).is_ok() {}
        if let Some(thread) = self
            .thread
            .take()
            .filter(|_| start.elapsed() < 2 * LAST_FLUSH)
        {
            let _ = thread.join();
        }
    }
}

async fn dial(settings: ClusterSettings, brokers: Vec<ServerAddr>) -> Result<Client, ClusterError> {
    let mut options = settings.options.no_echo();
    let decode = |text| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8_lossy()
            .into_owned()
    };
    match brokers
        .iter()
        .find_map(|b| Some((b.username()?, b.password())))
    {
        Some((user, Some(password))) => {
            options = options.user_and_password(decode(user), decode(password))
        }
        Some((token, None)) => options = options.token(decode(token)),
        None => {}
    }
    let addresses = brokers.iter().map(|b| format!("{}:{}", b.host(), b.port()));
    let address = addresses.collect::<Vec<_>>().join(", ");
    (options.connect(&brokers[..]).await).map_err(|error| ClusterError::Broker {
        address,
        cause: error.to_string(),
    })
}

struct Worker {
    client: Client,
    prefix: String,
    charter: Option<Vec<u8>>,
    orders: watch::Receiver<Orders>,
    gauges: Arc<Gauges>,
    incoming: Sender<Batch<Incoming>>,
    subscriptions: BTreeMap<Subject, (Subscriber, Assembler)>,
    serial: u32,
}

impl Worker {
    /// Returns when the game has dropped its end, or the client has given up.
    async fn run(&mut self, mut outgoing: mpsc::Receiver<Batch<(Subject, Packet)>>) -> Option<()> {
        let mut presence = tokio::time::interval(PRESENCE_INTERVAL);
        presence.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        self.follow_orders().await?;
        loop {
            let arrivals = std::future::poll_fn(|context| drain(&mut self.subscriptions, context));
            tokio::select! {
                batch = outgoing.recv() => {
                    let Batch { packets, bytes } = batch?;
                    if self.orders.has_changed().ok()? {
                        self.follow_orders().await?;
                    }
                    for (subject, packet) in packets {
                        self.publish(subject, &packet).await;
                    }
                    self.gauges.outgoing_bytes.fetch_sub(bytes, Ordering::Relaxed);
                }
                // Yielding halfway would let a frame's end overtake its regions.
                packets = tokio::task::coop::unconstrained(arrivals) => self.hand_over(packets?).await,
                changed = self.orders.changed() => {
                    changed.ok()?;
                    self.follow_orders().await?;
                    self.announce(false).await;
                }
                _ = presence.tick() => {
                    let is_connected = self.client.connection_state() == State::Connected;
                    self.gauges.is_connected.store(is_connected, Ordering::Relaxed);
                    self.announce(false).await;
                }
            }
        }
    }

    async fn follow_orders(&mut self) -> Option<()> {
        let Orders { me, regions, .. } = self.orders.borrow_and_update().clone();
        (self.subscriptions).retain(
            |subject, _| !matches!(subject, Subject::Region(region) if !regions.contains(region)),
        );
        let own = [Subject::Members, Subject::Process(me.process)];
        for subject in regions.into_iter().map(Subject::Region).chain(own) {
            if !self.subscriptions.contains_key(&subject) {
                let name = format!("{}.{subject}", self.prefix);
                let subscriber = self.client.subscribe(name).await.ok()?;
                self.subscriptions
                    .insert(subject, (subscriber, Assembler::default()));
            }
        }
        Some(())
    }

    /// A relay speaks up only when it is asked.
    async fn announce(&mut self, is_asked: bool) {
        if self.orders.borrow().is_present && (is_asked || self.charter.is_some()) {
            let charter = self.charter.clone();
            self.publish(
                Subject::Members,
                &Packet::Presence {
                    asks: false,
                    charter,
                },
            )
            .await;
        }
    }

    async fn publish(&mut self, subject: Subject, packet: &Packet) {
        // The client would keep it for later, when it is stale or has been sent again.
        if self.client.connection_state() != State::Connected {
            return;
        }
        self.serial = self.serial.wrapping_add(1);
        let me = self.orders.borrow().me;
        for piece in packet.split(me, self.serial, self.client.max_payload()) {
            let name = format!("{}.{subject}", self.prefix);
            if let Err(error) = self.client.publish(name, piece.into()).await {
                return tracing::debug!(%subject, %error, "not published");
            }
        }
    }

    async fn hand_over(&mut self, mut packets: Vec<Incoming>) {
        let is_roll_call =
            |incoming: &Incoming| matches!(incoming.packet, Packet::Presence { asks: true, .. });
        if packets.iter().any(is_roll_call) {
            self.announce(true).await;
        }
        if self.charter.is_some() && self.orders.borrow().is_present {
            // A running node need not be woken for the others.
            packets.retain(|incoming| incoming.subject != Subject::Members);
        }
        let bytes = packets.iter().map(|incoming| size(&incoming.packet)).sum();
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

/// Empties every subscription. The client fills them on this thread, so nothing comes in between.
fn drain(
    subscriptions: &mut BTreeMap<Subject, (Subscriber, Assembler)>,
    context: &mut Context<'_>,
) -> Poll<Option<Vec<Incoming>>> {
    let mut packets = Vec::new();
    for (&subject, (subscriber, assembler)) in subscriptions {
        while let Poll::Ready(message) = subscriber.poll_next_unpin(context) {
            let Some(message) = message else {
                return Poll::Ready(None);
            };
            let whole = assembler.push(&message.payload);
            packets.extend(whole.map(|(from, packet)| Incoming {
                subject,
                from,
                packet,
            }));
        }
    }
    if packets.is_empty() {
        Poll::Pending
    } else {
        Poll::Ready(Some(packets))
    }
}
