//! One direction of a seeded network.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

/// How one direction of a link treats datagrams. The default is perfect and instant.
///
/// ```
/// use std::time::Duration;
/// use hecsync_sim::Conditions;
///
/// let mobile = Conditions::default().delay(Duration::from_millis(60)).loss(0.05).bursts(4.0);
/// ```
#[derive(Debug, Default, Clone, Copy, PartialEq)]
#[must_use]
pub struct Conditions {
    loss: f64,
    burst: f64,
    delay: Duration,
    jitter: Duration,
    duplication: f64,
    bottleneck: Option<(f64, Duration)>,
}

impl Conditions {
    /// 20% loss, 5% duplication, and 30 to 110 ms of delay, which reorders datagrams across ticks.
    pub fn rough() -> Self {
        let link = Self::default()
            .delay(Duration::from_millis(30))
            .jitter(Duration::from_millis(80));
        link.loss(0.2).duplication(0.05)
    }

    /// The share of datagrams that is lost. 1 is an outage.
    pub fn loss(mut self, share: f64) -> Self {
        self.loss = share.clamp(0.0, 1.0);
        self
    }

    /// Makes losses come in runs of this mean length, at the same overall share.
    pub fn bursts(mut self, mean_length: f64) -> Self {
        self.burst = mean_length;
        self
    }

    /// The least time that a datagram takes.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// The most that is added to the delay, evenly at random for each datagram. This reorders.
    pub fn jitter(mut self, jitter: Duration) -> Self {
        self.jitter = jitter;
        self
    }

    /// The share of datagrams that arrives twice.
    pub fn duplication(mut self, share: f64) -> Self {
        self.duplication = share;
        self
    }

    /// Caps the link at `bytes_per_second`, behind a queue that holds `queue` worth of data.
    pub fn bottleneck(mut self, bytes_per_second: u32, queue: Duration) -> Self {
        self.bottleneck = Some((bytes_per_second.max(1).into(), queue));
        self
    }
}

/// Carries datagrams one way, on virtual time.
#[derive(Debug)]
pub struct Pipe {
    /// What applies to datagrams from now on.
    pub conditions: Conditions,
    random: Rng,
    in_burst: bool,
    busy_until: Duration,
    count: u64,
    under_way: BTreeMap<(Duration, u64), Vec<u8>>,
    log: Option<Vec<(Duration, Vec<u8>)>>,
    bytes_offered: u64,
    bytes_delivered: u64,
}

impl Pipe {
    /// An empty pipe whose faults follow from `seed`.
    pub fn new(conditions: Conditions, seed: u64) -> Self {
        Self {
            conditions,
            random: Rng::with_seed(seed),
            in_burst: false,
            busy_until: Duration::ZERO,
            count: 0,
            under_way: BTreeMap::new(),
            log: None,
            bytes_offered: 0,
            bytes_delivered: 0,
        }
    }

    fn loses(&mut self) -> bool {
        let Conditions { loss, burst, .. } = self.conditions;
        let chance = match self.in_burst {
            _ if burst <= 1.0 || loss == 0.0 || loss == 1.0 => loss,
            true => 1.0 - 1.0 / burst,
            false => loss / (1.0 - loss) / burst,
        };
        self.in_burst = self.random.f64() < chance;
        self.in_burst
    }

    /// Puts a datagram in at `now`.
    pub fn send(&mut self, now: Duration, bytes: &[u8]) {
        self.bytes_offered += bytes.len() as u64;
        if let Some(log) = &mut self.log {
            log.push((now, bytes.to_vec()));
        }
        let mut leaves = now;
        if let Some((rate, queue)) = self.conditions.bottleneck {
            if self.queueing_delay(now) > queue {
                return;
            }
            self.busy_until =
                self.busy_until.max(now) + Duration::from_secs_f64(bytes.len() as f64 / rate);
            leaves = self.busy_until;
        }
        if self.loses() {
            return;
        }
        for _ in 0..1 + usize::from(self.random.f64() < self.conditions.duplication) {
            let arrives =
                leaves + self.conditions.delay + self.conditions.jitter.mul_f64(self.random.f64());
            self.count += 1;
            self.under_way.insert((arrives, self.count), bytes.to_vec());
        }
    }

    /// The next datagram that has arrived by `now`, and when it did.
    pub fn receive(&mut self, now: Duration) -> Option<(Duration, Vec<u8>)> {
        let ((arrived, _), bytes) = self
            .under_way
            .first_entry()
            .filter(|next| next.key().0 <= now)?
            .remove_entry();
        self.bytes_delivered += bytes.len() as u64;
        Some((arrived, bytes))
    }

    /// When the next datagram arrives, if one is under way.
    pub fn next_arrival(&self) -> Option<Duration> {
        self.under_way.keys().next().map(|&(arrives, _)| arrives)
    }

    /// How many datagrams are under way.
    pub fn in_flight(&self) -> usize {
        self.under_way.len()
    }

    /// How long a datagram sent now would wait at the bottleneck.
    pub fn queueing_delay(&self, now: Duration) -> Duration {
        self.busy_until.saturating_sub(now)
    }

    /// The bytes put in so far, lost ones included.
    pub fn bytes_offered(&self) -> u64 {
        self.bytes_offered
    }

    /// The bytes taken out so far.
    pub fn bytes_delivered(&self) -> u64 {
        self.bytes_delivered
    }

    /// Starts to keep a copy of every datagram that is put in, with its time.
    pub fn start_log(&mut self) {
        self.log = Some(Vec::new());
    }

    /// Ends the log, and returns it.
    pub fn take_log(&mut self) -> Vec<(Duration, Vec<u8>)> {
        self.log.take().unwrap_or_default()
    }
}
