//! Deadlines at a fixed rate.

use std::time::Duration;

const NANOS_PER_SECOND: f64 = 1e9;

/// Says when ticks are due. Each deadline is counted from the start and not from the last tick, so
/// neither rounding nor waking late adds up. It never sleeps.
///
/// ```
/// use std::time::Duration;
/// use hecsync::Ticker;
///
/// let mut ticker = Ticker::new(Duration::ZERO, 30.0);
/// let (mut now, mut ticks) = (Duration::ZERO, 0);
/// while now < Duration::from_secs(10) {
///     while ticker.poll(now) {
///         ticks += 1;
///     }
///     // A sleep that always overshoots.
///     now += ticker.time_until_next(now) + Duration::from_millis(2);
/// }
/// assert_eq!(ticks, 300);
/// ```
#[derive(Debug, Clone)]
pub struct Ticker {
    start: Duration,
    rate: f64,
    /// The ticks taken or skipped since `start`.
    count: u64,
    max_catch_up: u32,
    skipped: u64,
}

impl Ticker {
    /// A ticker of `rate` ticks a second, the first of them due at `now`.
    ///
    /// # Panics
    ///
    /// If the rate is not a positive number of at most a billion.
    pub fn new(now: Duration, rate: f64) -> Self {
        assert!(
            rate > 0.0 && rate <= NANOS_PER_SECOND,
            "a tick rate must be positive, and at most 1e9"
        );
        Self {
            start: now,
            rate,
            count: 0,
            max_catch_up: 8,
            skipped: 0,
        }
    }

    /// How many overdue ticks are made up for after a stall: 8 by default. Earlier ones are
    /// skipped, and later deadlines stay where they were.
    #[must_use]
    pub fn max_catch_up(mut self, ticks: u32) -> Self {
        self.max_catch_up = ticks;
        self
    }

    /// Takes a tick, if one is due.
    pub fn poll(&mut self, now: Duration) -> bool {
        if now < self.deadline() {
            return false;
        }
        let current = ((now - self.start).as_secs_f64() * self.rate) as u64;
        let skipped = current
            .saturating_sub(self.count)
            .saturating_sub(self.max_catch_up.into());
        self.skipped += skipped;
        self.count += skipped + 1;
        true
    }

    /// When the next tick is due.
    pub fn deadline(&self) -> Duration {
        let since_start = Duration::try_from_secs_f64(self.count as f64 / self.rate);
        self.start
            .saturating_add(since_start.unwrap_or(Duration::MAX))
    }

    /// How long to sleep for the next tick.
    pub fn time_until_next(&self, now: Duration) -> Duration {
        self.deadline().saturating_sub(now)
    }

    /// Changes the rate from the next tick on, which keeps its deadline.
    ///
    /// # Panics
    ///
    /// As [`new`](Self::new) does.
    pub fn set_rate(&mut self, rate: f64) {
        *self = Self {
            max_catch_up: self.max_catch_up,
            skipped: self.skipped,
            ..Self::new(self.deadline(), rate)
        };
    }

    /// The ticks a second.
    pub fn rate(&self) -> f64 {
        self.rate
    }

    /// How many ticks were skipped after stalls.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }
}
