//! What can be set before a client connects.

use std::time::Duration;

use crate::delivery::Delivery;
use crate::detail::Bands;
use crate::limits::{DEFAULT_LIMITS, QueueLimits};
use crate::link::TransportTraits;
use crate::server::ResumeToken;
use crate::simd::InstructionSet;
use crate::slow_load::DEFAULT_SLOW_LOAD;
use crate::wire::{MIN_BUDGET, View};

/// A client's settings.
///
/// ```
/// use hecsync::{ClientSettings, Delivery};
///
/// let settings = ClientSettings::default().delivery(Delivery::EveryTick).payload("a token");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct ClientSettings {
    pub(super) delivery: Delivery,
    pub(crate) budget: Option<u32>,
    pub(super) view: Option<View>,
    pub(super) bands: Bands,
    pub(super) components: Option<Vec<String>>,
    pub(super) payload: Vec<u8>,
    pub(crate) resume: Option<ResumeToken>,
    pub(super) drawn_timeline: bool,
    pub(super) request_timeout: Duration,
    pub(crate) spectator: bool,
    pub(crate) any_protocol: bool,
    pub(super) auto_ready: bool,
    pub(super) auto_player: Option<bool>,
    pub(super) rate_control: bool,
    pub(crate) timeout: Duration,
    pub(super) slow_load: Duration,
    pub(super) limits: &'static QueueLimits,
    pub(super) max_snapshot_bytes: usize,
    pub(crate) transport: TransportTraits,
    pub(crate) instructions: InstructionSet,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            delivery: Delivery::Latest,
            budget: None,
            view: None,
            bands: Bands::new(),
            components: None,
            payload: Vec::new(),
            resume: None,
            drawn_timeline: false,
            request_timeout: Duration::from_secs(10),
            spectator: false,
            any_protocol: false,
            auto_ready: true,
            auto_player: None,
            rate_control: true,
            timeout: Duration::from_secs(10),
            slow_load: DEFAULT_SLOW_LOAD,
            limits: &DEFAULT_LIMITS,
            max_snapshot_bytes: 1 << 30,
            transport: TransportTraits::default(),
            instructions: InstructionSet::default(),
        }
    }
}

impl ClientSettings {
    /// How snapshots are taken.
    pub fn delivery(mut self, delivery: Delivery) -> Self {
        self.delivery = delivery;
        self
    }

    /// Asks for at most this many UDP payload bytes in any second.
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

    /// What the server's approver is given, such as a token. At most 32 KiB.
    pub fn payload(mut self, payload: impl Into<Vec<u8>>) -> Self {
        self.payload = payload.into();
        self
    }

    /// Takes over the player of the connection that was given this token. If its
    /// [grace time](crate::ServerSettings::player_grace) is over, the client is refused.
    pub fn resume(mut self, token: ResumeToken) -> Self {
        self.resume = Some(token);
        self
    }

    /// Whether spawns, despawns, parent changes and effects are shown when an
    /// [`Interpolator`](crate::Interpolator) reaches their ticks, and not when they arrive: false by
    /// default. See [`Departed`](crate::Departed).
    pub fn drawn_timeline(mut self, enabled: bool) -> Self {
        self.drawn_timeline = enabled;
        self
    }

    /// How long a [request](crate::request) waits for its answer: 10 s by default.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.request_timeout = timeout;
        self
    }

    /// Connects only to watch: no player, scenes, RPCs or messages. The protocol may then hold
    /// any subset of the server's components, and only those are sent.
    pub fn spectator(mut self) -> Self {
        self.spectator = true;
        self
    }

    /// Connects as a spectator that takes the server's protocol in place of its own, and reads
    /// components with [`Client::values`](crate::Client::values).
    pub fn any_protocol(mut self) -> Self {
        self.any_protocol = true;
        self.spectator()
    }

    /// Connects as a spectator that asks to see what is nearer than `range` to `point`.
    pub fn view(mut self, point: [f64; 3], range: f64) -> Self {
        self.view = Some(View { point, range });
        self.spectator()
    }

    /// Asks for lower update rates of what is far away.
    pub fn bands(mut self, bands: Bands) -> Self {
        self.bands = bands;
        self
    }

    /// Connects as a spectator that wants only the components with these names, and only the
    /// entities that have one of them. [`ClientEvent::Granted`](crate::ClientEvent::Granted) says
    /// which of them the server has.
    pub fn components(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.components = Some(names.into_iter().map(Into::into).collect());
        self.spectator()
    }

    /// Whether Ready is sent without a call to [`Client::send_ready`](crate::Client::send_ready): true by
    /// default.
    pub fn auto_ready(mut self, enabled: bool) -> Self {
        self.auto_ready = enabled;
        self
    }

    /// Whether a player is asked for on connecting and after each scene change. By default it is
    /// if the protocol has a player prefab.
    pub fn auto_player(mut self, enabled: bool) -> Self {
        self.auto_player = Some(enabled);
        self
    }

    /// Whether its own send rate follows the link's delay and loss: true by default.
    pub fn rate_control(mut self, enabled: bool) -> Self {
        self.rate_control = enabled;
        self
    }

    /// How long the server may be silent: 10 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How long a scene load may last before [`ClientEvent::SlowLoad`](crate::ClientEvent::SlowLoad)
    /// is raised: 10 s by default. The load goes on.
    pub fn slow_load(mut self, after: Duration) -> Self {
        self.slow_load = after;
        self
    }

    /// Replaces the sizes of the engine's queues, so that tests reach them.
    #[cfg(feature = "fuzzing")]
    #[doc(hidden)]
    pub fn queue_limits(mut self, limits: &'static QueueLimits) -> Self {
        self.limits = limits;
        self
    }

    /// The memory for baselines, past which the client disconnects: 1 GiB by default.
    pub fn max_snapshot_bytes(mut self, bytes: usize) -> Self {
        self.max_snapshot_bytes = bytes;
        self
    }

    /// Uses no instruction that some processors lack, to test and time that path. No bit on the
    /// wire changes.
    #[doc(hidden)]
    pub fn portable(mut self) -> Self {
        self.instructions = InstructionSet::Portable;
        self
    }

    /// What a transport of your own provides. [`UdpClient`](crate::UdpClient) sets this itself.
    pub fn transport(mut self, transport: TransportTraits) -> Self {
        self.transport = transport;
        self
    }
}
