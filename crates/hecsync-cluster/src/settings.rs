//! Where a world is, and how its members behave.

use std::fmt;
use std::time::Duration;

use async_nats::{ConnectOptions, ServerAddr};
use hecsync::__cluster::MAX_RELAY;

use crate::bus::Refusal;
use crate::{ClusterError, HandOverSettings, nats};

/// The client's own back-off reaches seconds, which would outlast the time-out.
const RECONNECT_DELAY: Duration = Duration::from_millis(100);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const MIN_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_NAME_BYTES: usize = 64;

/// The settings of a [`Node`](crate::Node) or a [`Relay`](crate::Relay).
///
/// ```
/// use hecsync_cluster::ClusterSettings;
///
/// let settings = ClusterSettings::new("tls://broker.example:4222")
///     .world("arena")
///     .nats(|options| options.token("sesame".into()).add_root_certificates("ca.pem".into()));
/// ```
#[must_use]
pub struct ClusterSettings {
    url: String,
    pub(crate) options: ConnectOptions,
    pub(crate) world: String,
    pub(crate) timeout: Duration,
    pub(crate) region_size: Option<f64>,
    pub(crate) players: bool,
    pub(crate) relay_number: Option<u16>,
    pub(crate) hand_over: Option<HandOverSettings>,
    pub(crate) refusal: Refusal,
}

impl ClusterSettings {
    /// For the broker at `url`, or for several of one NATS cluster, with commas between them. A
    /// URL may hold `user:password@` or `token@`.
    pub fn new(url: impl Into<String>) -> Self {
        let delay = |attempts| {
            if attempts > 1 {
                RECONNECT_DELAY
            } else {
                Duration::ZERO
            }
        };
        let refusal = Refusal::default();
        let noted = refusal.clone();
        let note_refusal = move |event| {
            if let (Some(words), Ok(mut first)) = (nats::refusal(event), noted.lock()) {
                first.get_or_insert(words);
            }
            std::future::ready(())
        };
        let settings = Self {
            url: url.into(),
            options: ConnectOptions::new()
                .name("hecsync")
                .event_callback(note_refusal)
                .reconnect_delay_callback(delay),
            world: "default".into(),
            timeout: DEFAULT_TIMEOUT,
            region_size: None,
            players: true,
            relay_number: None,
            hand_over: None,
            refusal,
        };
        settings.timeout(DEFAULT_TIMEOUT)
    }

    /// The world's name: `default` by default. Up to 64 ASCII letters, digits, `-` and `_`.
    pub fn world(mut self, name: impl Into<String>) -> Self {
        self.world = name.into();
        self
    }

    /// Changes the options of the NATS client, such as its credentials and TLS. An
    /// `event_callback` of your own takes the place of [`ClusterError::Refused`].
    pub fn nats(mut self, change: impl FnOnce(ConnectOptions) -> ConnectOptions) -> Self {
        self.options = change(self.options);
        self
    }

    /// How long a node or a relay may be silent before the other gives it up: 5 s by default, and
    /// 0.5 s at least. A node is silent while its game does not call it.
    ///
    /// It also sets the NATS client's `ping_interval` and `connection_timeout`, so that the client
    /// leaves a frozen broker in time. Call [`nats`](Self::nats) afterwards to change those.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        // Three pings find the broker frozen, and one attempt may go to it again.
        let paced = timeout.clamp(MIN_TIMEOUT, Duration::from_secs(600));
        let attempt = (paced * 2 / 5).max(MIN_TIMEOUT);
        self.options = self
            .options
            .ping_interval(paced / 10)
            .connection_timeout(attempt);
        self.timeout = timeout;
        self
    }

    /// For nodes, which must agree on it: the side of the squares that they publish separately.
    /// By default, twice the range or cell size of the interest policy.
    pub fn region_size(mut self, side: f64) -> Self {
        self.region_size = Some(side);
        self
    }

    /// For a node: whether it takes a share of the clients' requests for players, and of their
    /// messages. True by default.
    pub fn players(mut self, enabled: bool) -> Self {
        self.players = enabled;
        self
    }

    /// For nodes, which must agree on it: has them share one world, with one tick number and
    /// entities that pass between them. Off by default.
    pub fn hand_over(mut self, settings: HandOverSettings) -> Self {
        self.hand_over = Some(settings);
        self
    }

    /// For a relay: the top 10 bits of its connection ids, from 1 to 1,022. By default it picks a
    /// number that no running relay has.
    pub fn relay_number(mut self, number: u16) -> Self {
        self.relay_number = Some(number);
        self
    }

    /// Checks the settings, and returns the brokers.
    pub(crate) fn check(&self) -> Result<Vec<ServerAddr>, ClusterError> {
        let invalid = |what: String| Err(ClusterError::InvalidSetting(what));
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        if !(1..=MAX_NAME_BYTES).contains(&self.world.len()) || !self.world.chars().all(is_allowed)
        {
            return invalid(format!(
                "a world's name is 1 to 64 ASCII letters, digits, `-` and `_`, not `{}`",
                self.world
            ));
        }
        if self.timeout < MIN_TIMEOUT {
            return invalid("a cluster's time-out is 0.5 s or more".into());
        }
        if self
            .relay_number
            .is_some_and(|number| !(1..=MAX_RELAY).contains(&number))
        {
            return invalid("a relay's number is from 1 to 1,022".into());
        }
        let brokers = self.url.split(',').map(|url| url.trim().parse());
        (brokers.collect::<Result<_, _>>())
            .map_err(|error| ClusterError::InvalidSetting(format!("the broker's URL: {error}")))
    }
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for ClusterSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("ClusterSettings")
            .field("world", &self.world))
        .finish_non_exhaustive()
    }
}
