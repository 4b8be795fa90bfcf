//! The client's estimate of the server's time, and the time at which to draw.

use std::collections::VecDeque;
use std::time::Duration;

use crate::client::Client;
use crate::link::KEEP_ALIVE;

/// Arrivals that the delay is chosen from, and the share of them that it must cover.
const WINDOW: usize = 256;
const COVERED: f64 = 0.99;
/// Until this many have come, the delay allows for one more lost snapshot than was seen.
const WARM_UP: usize = 32;
/// The estimate follows the mean of about this many arrivals.
const SMOOTHING: f64 = 32.0;
/// How far the server's pace may be taken to differ from the rate that it announced.
const MIN_SPEED: f64 = 0.1;
const MAX_SPEED: f64 = 2.0;
/// This many arrivals in a row, all further off than jitter explains, restart the estimate.
const OUTLIERS: u32 = 3;
const OUTLIER_SECONDS: f64 = 0.05;
/// The times that users see close a gap at this rate a second, within a limit on their speed.
const STEERING: f64 = 4.0;
const MAX_STEER: f64 = 0.5;
/// A gap of more than this is jumped, if forwards, and waited out if not.
const JUMP_SECONDS: f64 = 0.5;

/// The bounds within which a [`Clock`] adapts.
///
/// ```
/// use std::time::Duration;
/// use hecsync::{Clock, ClockSettings};
///
/// let clock = Clock::new(ClockSettings::default().max_extrapolation(Duration::ZERO));
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct ClockSettings {
    min_delay: Duration,
    pub(crate) max_delay: Duration,
    pub(crate) max_extrapolation: Duration,
    pub(crate) smoothing: Duration,
}

impl Default for ClockSettings {
    fn default() -> Self {
        Self {
            min_delay: Duration::ZERO,
            max_delay: Duration::from_secs(1),
            max_extrapolation: Duration::from_millis(100),
            smoothing: Duration::from_millis(80),
        }
    }
}

impl ClockSettings {
    /// The least and the most that drawing stays behind arriving snapshots: 0 and 1 s by default.
    ///
    /// # Panics
    ///
    /// If `min` is more than `max`.
    pub fn delay(mut self, min: Duration, max: Duration) -> Self {
        assert!(min <= max, "the least delay must not exceed the most");
        (self.min_delay, self.max_delay) = (min, max);
        self
    }

    /// How far drawing may run past the newest snapshot before it waits: 100 ms by default.
    pub fn max_extrapolation(mut self, time: Duration) -> Self {
        self.max_extrapolation = time;
        self
    }

    /// The time in which what is drawn of a predicted entity makes up half of a correction: 80 ms
    /// by default.
    pub fn smoothing(mut self, half_life: Duration) -> Self {
        self.smoothing = half_life;
        self
    }
}

/// Which tick is arriving at each local time, on average.
#[derive(Debug, Clone, Copy)]
struct Line {
    at: Duration,
    tick: f64,
    /// The server's true pace over its announced one.
    speed: f64,
    arrivals: f64,
}

/// Estimates the server's time from when snapshots arrive. Times are in ticks, with fractions, and
/// never decrease for one client. An [`Interpolator`](crate::Interpolator) has a clock of its own.
///
/// ```
/// use std::time::Duration;
/// use hecsync::{Clock, ClockSettings};
///
/// let mut clock = Clock::new(ClockSettings::default());
/// for tick in 0..100 {
///     let now = Duration::from_millis(50) * tick;
///     // With a client, this is `clock.update(now, &client)`.
///     clock.set_pace(20.0, false);
///     clock.observe(tick.into(), now, Duration::ZERO);
///     clock.advance(now);
/// }
/// assert!((clock.server_tick().unwrap() - 99.0).abs() < 0.01);
/// assert!(clock.draw_tick().unwrap() < 98.0);
/// ```
#[derive(Debug, Clone)]
pub struct Clock {
    pub(crate) settings: ClockSettings,
    /// The serial number of the client that it follows.
    client: Option<u64>,
    rate: f64,
    paused: bool,
    /// Nothing in view changes, so snapshots come only as keep-alives.
    resting: bool,
    /// The tick before the first snapshot after a rest.
    pub(crate) rested_until: f64,
    /// Ticks are counted from the first, so that large numbers lose no precision.
    origin: Option<u64>,
    newest: f64,
    line: Option<Line>,
    /// Seconds: the mean size of an arrival's error, and half the round trip.
    jitter: f64,
    transit: f64,
    outliers: u32,
    /// For each arrival, the delay in seconds at which drawing would just have lasted until it.
    needs: VecDeque<f64>,
    delay: f64,
    now: Duration,
    /// The server's tick and the drawn one.
    shown: Option<(f64, f64)>,
}

impl Default for Clock {
    fn default() -> Self {
        Self::new(ClockSettings::default())
    }
}

impl Clock {
    /// A clock that has seen no snapshot.
    pub fn new(settings: ClockSettings) -> Self {
        Self {
            settings,
            client: None,
            rate: 30.0,
            paused: false,
            resting: false,
            rested_until: f64::NEG_INFINITY,
            origin: None,
            newest: 0.0,
            line: None,
            jitter: 0.0,
            transit: 0.0,
            outliers: 0,
            needs: VecDeque::new(),
            delay: 0.0,
            now: Duration::ZERO,
            shown: None,
        }
    }

    /// Takes in what the client knows, and moves to `now`. Call it after each `receive`. Given
    /// another client than before, it starts afresh.
    pub fn update(&mut self, now: Duration, client: &Client) {
        if self.client.is_some_and(|known| known != client.serial) {
            *self = Self::new(self.settings);
        }
        self.client = Some(client.serial);
        self.set_pace(client.tick_rate(), client.is_paused());
        if let Some((tick, arrived)) = client.newest_tick() {
            // A caller's time may have started later than the client's.
            self.observe(tick, arrived.min(now), client.stats().round_trip);
        }
        self.resting = client.is_resting();
        self.advance(now);
    }

    /// Follows the rate and the pause that the server announces. A rate that is not positive and
    /// finite is ignored.
    pub fn set_pace(&mut self, tick_rate: f64, paused: bool) {
        let rate = if tick_rate.is_normal() && tick_rate > 0.0 {
            tick_rate
        } else {
            self.rate
        };
        if rate != self.rate {
            self.needs.clear();
        }
        if (rate, paused) != (self.rate, self.paused) {
            (self.rate, self.paused, self.line) = (rate, paused, None);
        }
    }

    /// Notes that a snapshot of `tick` arrived at a local time. Old ticks are ignored.
    pub fn observe(&mut self, tick: u64, arrived: Duration, round_trip: Duration) {
        let first = self.origin.is_none();
        let tick = tick.wrapping_sub(*self.origin.get_or_insert(tick)) as i64 as f64;
        if !first && tick <= self.newest {
            return;
        }
        let previous = std::mem::replace(&mut self.newest, tick);
        if self.resting {
            self.rested_until = tick - 1.0;
        }
        self.transit = round_trip.as_secs_f64() / 2.0;
        let Some((line, expected)) = self.line.zip(self.arriving(arrived)) else {
            self.line = Some(Line {
                at: arrived,
                tick,
                speed: 1.0,
                arrivals: 1.0,
            });
            return self.choose_delay();
        };
        let error = (tick - expected) / self.rate;
        let tolerance = OUTLIER_SECONDS + 4.0 * self.jitter;
        self.outliers = if error.abs() > tolerance {
            self.outliers + 1
        } else {
            0
        };
        if self.outliers >= OUTLIERS {
            // The route changed, or the server stalled: that is no reason for a longer delay.
            self.needs
                .truncate(self.needs.len().saturating_sub(OUTLIERS as usize - 1));
            (self.line, self.outliers) = (
                Some(Line {
                    at: arrived,
                    tick,
                    arrivals: 1.0,
                    ..line
                }),
                0,
            );
            return self.choose_delay();
        }
        let (error, arrivals) = (
            error.clamp(-tolerance, tolerance),
            (line.arrivals + 1.0).min(SMOOTHING),
        );
        let interval = (tick - previous) / self.rate;
        // Critical damping, for a position gain of one in `SMOOTHING`.
        let speed = line.speed + error / interval / (4.0 * SMOOTHING * SMOOTHING);
        self.line = Some(Line {
            at: arrived,
            tick: expected + error * self.rate / arrivals,
            speed: speed.clamp(MIN_SPEED, MAX_SPEED),
            arrivals,
        });
        self.jitter += (error.abs() - self.jitter) / SMOOTHING;
        if !self.resting {
            self.needs.push_back((expected - previous) / self.rate);
            self.needs.drain(..self.needs.len().saturating_sub(WINDOW));
        }
        self.choose_delay();
    }

    fn choose_delay(&mut self) {
        let (mut needs, period) = (Vec::from(self.needs.clone()), 1.0 / self.rate);
        let rank = (needs.len() as f64 * COVERED) as usize;
        let need = if needs.is_empty() {
            period
        } else {
            *needs.select_nth_unstable_by(rank, f64::total_cmp).1
        };
        let margin = if needs.len() < WARM_UP {
            period
        } else {
            period / 4.0
        };
        let ClockSettings {
            min_delay,
            max_delay,
            ..
        } = self.settings;
        self.delay = (need + margin)
            .max(min_delay.as_secs_f64())
            .min(max_delay.as_secs_f64());
    }

    fn arriving(&self, now: Duration) -> Option<f64> {
        let line = self.line.filter(|_| !self.paused)?;
        let seconds =
            now.saturating_sub(line.at).as_secs_f64() - line.at.saturating_sub(now).as_secs_f64();
        Some(line.tick + seconds * self.rate * line.speed)
    }

    /// Moves both times on to `now`. They change speed to meet a new estimate, and jump only
    /// forwards, over a gap of more than half a second.
    pub fn advance(&mut self, now: Duration) {
        let elapsed = now.saturating_sub(self.now).as_secs_f64();
        self.now = self.now.max(now);
        let (rate, speed) = (self.rate, self.line.map_or(1.0, |line| line.speed));
        let Some(arriving) = self.arriving(self.now) else {
            // In a pause, and until the first tick after one, both run up to the newest and rest.
            let run = |shown: f64| (shown + elapsed * rate).min(self.newest).max(shown);
            let start = self.origin.map(|_| (self.newest, self.newest));
            self.shown = self
                .shown
                .map(|(server, drawn)| (run(server), run(drawn)))
                .or(start);
            return;
        };
        let follow = |shown: Option<f64>, target: f64, limit: f64| {
            let Some(shown) = shown else {
                return target.min(limit);
            };
            let coasted = shown + elapsed * rate * speed;
            let (gap, most) = (target - coasted, elapsed * rate * MAX_STEER);
            let steered = coasted + (gap * (elapsed * STEERING).min(1.0)).max(-most).min(most);
            let next = if gap.abs() > JUMP_SECONDS * rate {
                target
            } else {
                steered
            };
            next.min(limit).max(shown)
        };
        // Through a silence the server may have stopped, and what was shown cannot be taken back.
        let silence = KEEP_ALIVE.as_secs_f64() * if self.resting { 3.0 } else { 0.0 };
        let reach = |time: Duration| self.newest + (silence + time.as_secs_f64()) * rate;
        let (ahead, settings) = (self.transit * rate, &self.settings);
        self.shown = Some((
            follow(
                self.shown.map(|shown| shown.0),
                arriving + ahead,
                reach(settings.max_delay) + ahead + 1.0,
            ),
            follow(
                self.shown.map(|shown| shown.1),
                arriving - self.delay * rate,
                reach(settings.max_extrapolation),
            ),
        ));
    }

    /// The tick that the server is at now; `None` before the first snapshot.
    pub fn server_tick(&self) -> Option<f64> {
        Some(self.origin? as f64 + self.shown?.0)
    }

    /// The tick to draw: far enough behind that the snapshot after it has nearly always come.
    pub fn draw_tick(&self) -> Option<f64> {
        Some(self.origin? as f64 + self.shown?.1)
    }

    /// Whether the tick to draw is past the newest snapshot, in a world that is not at rest.
    pub fn is_extrapolating(&self) -> bool {
        !self.resting && self.shown.is_some_and(|(_, drawn)| drawn > self.newest)
    }

    /// How far drawing aims to stay behind the snapshots' mean arrival.
    pub fn delay(&self) -> Duration {
        Duration::try_from_secs_f64(self.delay).unwrap_or(self.settings.max_delay)
    }

    /// The mean distance of an arrival from its expected time.
    pub fn jitter(&self) -> Duration {
        Duration::try_from_secs_f64(self.jitter).unwrap_or(Duration::MAX)
    }

    /// The first tick seen, the drawn tick counted from it, and the tick rate.
    pub(crate) fn drawing(&self) -> Option<(u64, f64, f64)> {
        Some((self.origin?, self.shown?.1, self.rate))
    }
}
