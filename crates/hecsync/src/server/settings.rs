//! What can be set before a server starts.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rayon::ThreadPool;

use crate::delivery::Delivery;
use crate::ids::ConnectionId;
use crate::interest::Interest;
use crate::limits::{DEFAULT_LIMITS, QueueLimits};
use crate::link::TransportTraits;
use crate::simd::InstructionSet;
use crate::slow_load::DEFAULT_SLOW_LOAD;
use crate::wire::{MAX_PAYLOAD, MIN_BUDGET};

/// A client that asks to be let in.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectionRequest {
    /// The id that it will have.
    pub connection: ConnectionId,
    /// What it set with [`ClientSettings::payload`](crate::ClientSettings::payload).
    pub payload: Vec<u8>,
    /// Whether it only wants to watch.
    pub spectator: bool,
    /// How it takes its snapshots.
    pub delivery: Delivery,
    /// The connection whose [token](crate::ResumeToken) it has, and whose player it will get.
    pub resumes: Option<ConnectionId>,
}

/// An approver's answer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Approval {
    /// Let it in.
    Accept,
    /// Turn it away, with a reason that it can read.
    Refuse(String),
    /// Raise [`ServerEvent::ApprovalNeeded`](crate::ServerEvent::ApprovalNeeded), and leave it
    /// waiting for [`Server::approve`](crate::Server::approve) or [`Server::kick`](crate::Server::kick).
    Later,
}

/// How a new player's start position is picked.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartOrder {
    /// At random, from the server's [seed](ServerSettings::seed).
    #[default]
    Random,
    /// In the order in which they were added, and round again.
    RoundRobin,
}

/// From what size a frame is spread over threads. A smaller one is over before a second has woken.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Parallelism {
    pub min_entities: usize,
    pub min_views: usize,
    /// The blocks that one task of the capture fills.
    pub task_blocks: usize,
}

type Approver = Arc<dyn Fn(&ConnectionRequest) -> Approval + Send + Sync>;

/// A server's settings.
///
/// ```
/// use hecsync::{Approval, ServerSettings};
///
/// let settings = ServerSettings::default().tick_rate(60.0).budget(64_000).approver(|request| {
///     if request.payload == b"sesame" { Approval::Accept } else { Approval::Refuse("no".into()) }
/// });
/// ```
#[derive(Clone)]
#[must_use]
pub struct ServerSettings {
    pub(crate) tick_rate: f64,
    pub(crate) max_connections: usize,
    pub(crate) timeout: Duration,
    pub(crate) handshake_timeout: Duration,
    pub(crate) ack_timeout: Duration,
    pub(crate) slow_load: Duration,
    pub(crate) limits: &'static QueueLimits,
    pub(crate) budget: Option<u32>,
    pub(crate) rate_control: bool,
    pub(crate) interest: Interest,
    pub(crate) approver: Option<Approver>,
    pub(crate) start_order: StartOrder,
    pub(crate) custom_players: bool,
    pub(crate) player_grace: Option<Duration>,
    pub(crate) despawn_children: bool,
    pub(crate) despawn_at_once: bool,
    pub(crate) max_rewind: Duration,
    pub(crate) seed: u64,
    pub(crate) max_message_bytes: usize,
    pub(crate) max_message_rate: u32,
    pub(crate) max_backlog_bytes: usize,
    pub(crate) max_history_bytes: usize,
    pub(crate) thread_pool: Option<Arc<ThreadPool>>,
    pub(crate) parallelism: Parallelism,
    pub(crate) transport: TransportTraits,
    pub(crate) instructions: InstructionSet,
    pub(crate) stopwatch: Option<fn() -> Duration>,
    pub(crate) marked: bool,
    pub(crate) component_stats: bool,
    pub(crate) node: u16,
    pub(crate) first_number: u64,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            tick_rate: 30.0,
            max_connections: 1024,
            timeout: Duration::from_secs(10),
            handshake_timeout: Duration::from_secs(10),
            ack_timeout: Duration::from_secs(60),
            slow_load: DEFAULT_SLOW_LOAD,
            limits: &DEFAULT_LIMITS,
            budget: None,
            rate_control: true,
            interest: Interest::new(),
            approver: None,
            start_order: StartOrder::Random,
            custom_players: false,
            player_grace: None,
            despawn_children: false,
            despawn_at_once: false,
            max_rewind: Duration::from_millis(500),
            seed: 0,
            max_message_bytes: MAX_PAYLOAD,
            max_message_rate: 2000,
            max_backlog_bytes: 64 << 20,
            max_history_bytes: 1 << 30,
            thread_pool: None,
            parallelism: Parallelism {
                min_entities: 20_000,
                min_views: 2000,
                task_blocks: 64,
            },
            transport: TransportTraits::default(),
            instructions: InstructionSet::default(),
            stopwatch: None,
            marked: false,
            component_stats: false,
            node: 0,
            first_number: 0,
        }
    }
}

pub(crate) fn is_tick_rate(rate: f64) -> bool {
    (1e-3..=1e6).contains(&rate)
}

impl ServerSettings {
    /// The ticks a second that clients are told to expect: 30 by default. The game's loop sets
    /// the real pace.
    ///
    /// # Panics
    ///
    /// If it is not between 0.001 and 1,000,000.
    pub fn tick_rate(mut self, ticks_per_second: f64) -> Self {
        assert!(
            is_tick_rate(ticks_per_second),
            "{ticks_per_second} is not a tick rate"
        );
        self.tick_rate = ticks_per_second;
        self
    }

    /// The most connections, those not yet accepted included: 1,024 by default.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.max_connections = count;
        self
    }

    /// How long a client may be silent: 10 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How long a client may wait to be accepted: 10 s by default.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.handshake_timeout = timeout;
        self
    }

    /// How long a client may be alive without acknowledging anything, as one whose game thread is
    /// blocked is: 60 s by default.
    pub fn ack_timeout(mut self, timeout: Duration) -> Self {
        self.ack_timeout = timeout;
        self
    }

    /// How long a scene load may last before [`ServerEvent::SlowLoad`](crate::ServerEvent::SlowLoad)
    /// is raised: 10 s by default. The load goes on.
    pub fn slow_load(mut self, after: Duration) -> Self {
        self.slow_load = after;
        self
    }

    /// The most UDP payload bytes that each observer is sent in any second. No limit by default.
    ///
    /// # Panics
    ///
    /// If it is under 1,600, which one full datagram needs.
    pub fn budget(mut self, bytes_per_second: u32) -> Self {
        assert!(
            bytes_per_second >= MIN_BUDGET,
            "a budget must be {MIN_BUDGET} bytes a second or more"
        );
        self.budget = Some(bytes_per_second);
        self
    }

    /// Whether the send rate follows each link's delay and loss: true by default.
    pub fn rate_control(mut self, enabled: bool) -> Self {
        self.rate_control = enabled;
        self
    }

    /// What observers may see. By default, everything.
    pub fn interest(mut self, interest: Interest) -> Self {
        self.interest = interest;
        self
    }

    /// The server does not look for changes: it reads only the entities that are named to
    /// [`Server::mark_entity`](crate::Server::mark_entity). For large worlds that are mostly at rest.
    pub fn marked(mut self) -> Self {
        self.marked = true;
        self
    }

    /// Decides on each client whose protocol matches. Without one, all are accepted.
    pub fn approver(
        mut self,
        approver: impl Fn(&ConnectionRequest) -> Approval + Send + Sync + 'static,
    ) -> Self {
        self.approver = Some(Arc::new(approver));
        self
    }

    /// How start positions are picked.
    pub fn start_order(mut self, order: StartOrder) -> Self {
        self.start_order = order;
        self
    }

    /// Raise [`ServerEvent::PlayerRequested`](crate::ServerEvent::PlayerRequested) instead of
    /// spawning the player prefab.
    pub fn custom_players(mut self, enabled: bool) -> Self {
        self.custom_players = enabled;
        self
    }

    /// Keeps what a client owns for this long after it has dropped, so that it can
    /// [resume](crate::ClientSettings::resume). One that leaves or is kicked gets no such time.
    ///
    /// With any time, also zero, [`ServerEvent::PlayerLeaving`](crate::ServerEvent::PlayerLeaving)
    /// comes while the player can still be read.
    pub fn player_grace(mut self, grace: Duration) -> Self {
        self.player_grace = Some(grace);
        self
    }

    /// Whether an entity's descendants despawn with it: false by default. Players and persistent
    /// entities are spared, with their own descendants.
    pub fn despawn_children(mut self, enabled: bool) -> Self {
        self.despawn_children = enabled;
        self
    }

    /// Whether, on a host, [`Server::despawn`](crate::Server::despawn) takes an entity's components
    /// out of the world at once: false by default. The host's handlers and events still get them.
    pub fn despawn_at_once(mut self, enabled: bool) -> Self {
        self.despawn_at_once = enabled;
        self
    }

    /// How far back [lag compensation](crate::rewind) goes: 500 ms by default, and 1,024 ticks at
    /// most.
    pub fn max_rewind(mut self, time: Duration) -> Self {
        self.max_rewind = time;
        self
    }

    /// Seeds the choice of start positions.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// The largest message that a client may send: 16 MiB by default, and at most.
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.max_message_bytes = bytes.min(MAX_PAYLOAD);
        self
    }

    /// The messages and RPCs that a client may send a second, averaged over ten seconds: 2,000 by
    /// default. Owners' writes are paced, and do not count.
    pub fn max_message_rate(mut self, per_second: u32) -> Self {
        self.max_message_rate = per_second;
        self
    }

    /// The reliable bytes that a client may be behind: 64 MiB by default. Past it, the client is
    /// dropped unless it is catching up, and at four times as much in any case.
    pub fn max_backlog_bytes(mut self, bytes: usize) -> Self {
        self.max_backlog_bytes = bytes;
        self
    }

    /// The memory for old values that serve as baselines: 1 GiB by default. Past it, old
    /// baselines are dropped and their entities sent in full.
    pub fn max_history_bytes(mut self, bytes: usize) -> Self {
        self.max_history_bytes = bytes;
        self
    }

    /// The pool that large ticks run on. By default the server starts one of its own, with as many
    /// threads as the caller's, so that a tick never waits for the game's jobs.
    pub fn thread_pool(mut self, pool: Arc<ThreadPool>) -> Self {
        self.thread_pool = Some(pool);
        self
    }

    /// Spreads even the smallest frame over the pool, so that tests reach the parallel path.
    #[cfg(feature = "fuzzing")]
    #[doc(hidden)]
    pub fn always_parallel(mut self) -> Self {
        self.parallelism = Parallelism {
            min_entities: 0,
            min_views: 0,
            task_blocks: 1,
        };
        self
    }

    /// Replaces the sizes of the engine's queues, so that tests reach them.
    #[cfg(feature = "fuzzing")]
    #[doc(hidden)]
    pub fn queue_limits(mut self, limits: &'static QueueLimits) -> Self {
        self.limits = limits;
        self
    }

    /// Uses no instruction that some processors lack, to test and time that path. No bit on the
    /// wire changes.
    #[doc(hidden)]
    pub fn portable(mut self) -> Self {
        self.instructions = InstructionSet::Portable;
        self
    }

    /// What a transport of your own provides. [`UdpServer`](crate::UdpServer) sets this itself.
    pub fn transport(mut self, transport: TransportTraits) -> Self {
        self.transport = transport;
        self
    }

    /// A clock for the stage times in [`ServerStats`](crate::ServerStats), which affects nothing
    /// else. [`UdpServer`](crate::UdpServer) sets one itself.
    pub fn stopwatch(mut self, elapsed: fn() -> Duration) -> Self {
        self.stopwatch = Some(elapsed);
        self
    }

    /// Whether to count the bits that each connection is sent by component: false by default.
    pub fn component_stats(mut self, enabled: bool) -> Self {
        self.component_stats = enabled;
        self
    }

    /// The top 16 bits of this server's network ids, which keep those of several servers apart.
    pub fn node(mut self, node: u16) -> Self {
        self.node = node;
        self
    }

    /// Where the counts of ticks and datagrams start, for testing a server that has run for long.
    /// At most 2⁶⁰.
    pub fn first_number(mut self, number: u64) -> Self {
        self.first_number = number.min(1 << 60);
        self
    }
}

impl fmt::Debug for ServerSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerSettings")
            .field("tick_rate", &self.tick_rate)
            .finish_non_exhaustive()
    }
}
