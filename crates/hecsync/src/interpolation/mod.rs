//! Values to draw, kept apart from the replicated ones.

mod blend;
mod drawn;
mod pass;
mod smoothing;
mod track;
mod write_clock;

use std::fmt;
use std::time::Duration;

use hecs::{Component, World};

pub use blend::{Interpolate, lerp_angle, slerp};
pub use drawn::Drawn;

use crate::client::Client;
use crate::clock::{Clock, ClockSettings};
use crate::ids::{FineTick, Tick};
use pass::Pass;
use track::Frame;

/// Updates that are further apart than both of these are rare by design, and not by loss.
const RARE_SECONDS: f64 = 0.25;
const RARE_TICKS: f64 = 4.0;

/// The times of a frame, and the serial number of its client.
#[derive(Debug, Clone, Copy)]
struct Times {
    client: u64,
    now: Duration,
    tick: f64,
    predicted: Option<(Tick, f64)>,
}

/// Keeps a [`Drawn<T>`] beside each replica's `T`, for the components that it is given.
///
/// ```
/// use std::time::Duration;
/// use hecsync::{Client, ClientSettings, Drawn, Interpolate, Interpolator, Protocol, Replicate};
///
/// #[derive(Replicate, Clone, PartialEq)]
/// struct Height(f32);
///
/// impl Interpolate for Height {
///     fn interpolate(&self, to: &Self, t: f64) -> Self {
///         Self(self.0.interpolate(&to.0, t))
///     }
/// }
///
/// let protocol = Protocol::builder().component::<Height>().build()?;
/// let mut client = Client::new(protocol, ClientSettings::default());
/// let mut interpolator = Interpolator::default().component::<Height>();
/// let (now, mut world) = (Duration::ZERO, hecsync::hecs::World::new());
///
/// // Each frame:
/// client.receive(now, &mut world);
/// interpolator.update(now, &client, &mut world);
/// for height in world.query_mut::<&Drawn<Height>>() {
///     println!("{}", height.0);
/// }
/// # Ok::<(), hecsync::ProtocolError>(())
/// ```
#[derive(Default)]
pub struct Interpolator {
    clock: Clock,
    passes: Vec<fn(&Pass<'_>, &mut World)>,
    last: Option<Times>,
}

impl Interpolator {
    /// An interpolator of no components.
    pub fn new(settings: ClockSettings) -> Self {
        Self {
            clock: Clock::new(settings),
            ..Self::default()
        }
    }

    /// Interpolates `T` as well.
    #[must_use]
    pub fn component<T: Interpolate + Component>(mut self) -> Self {
        self.passes.push(|pass, world| pass.run::<T>(world));
        self
    }

    /// Works out the values for a frame at `now`. Call it after each `receive`, and after `predict`.
    /// Given another client than before, it starts afresh.
    pub fn update(&mut self, now: Duration, client: &Client, world: &mut World) {
        self.clock.update(now, client);
        let Some((origin, tick, rate)) = self.clock.drawing() else {
            return;
        };
        client.set_drawn_time(FineTick::new(origin, tick));
        let times = Times {
            client: client.serial,
            now,
            tick,
            predicted: client.predictor().draw_time(),
        };
        let last = self
            .last
            .replace(times)
            .filter(|last| last.client == client.serial)
            .unwrap_or(times);
        let elapsed = tick - last.tick;
        let settings = &self.clock.settings;
        let ticks = |time: Duration| {
            if client.is_paused() {
                0.0
            } else {
                time.as_secs_f64() * rate
            }
        };
        let frame = Frame {
            tick,
            // In a pause the clock rests, and an entity that lags must still reach its last value.
            elapsed: if client.is_paused() && elapsed == 0.0 {
                1.0
            } else {
                elapsed
            },
            max_extrapolation: ticks(settings.max_extrapolation),
            max_lag: ticks(settings.max_delay),
            rare: RARE_TICKS.max(RARE_SECONDS * rate),
            rested_until: self.clock.rested_until,
        };
        let half_lives = now
            .saturating_sub(last.now)
            .div_duration_f64(settings.smoothing);
        let decay = if settings.smoothing.is_zero() {
            0.0
        } else {
            0.5f64.powf(half_lives)
        };
        let pass = Pass {
            client,
            origin,
            frame,
            decay,
            last_predicted: last.predicted,
        };
        self.passes.iter().for_each(|run| run(&pass, world));
    }

    /// The clock that says which tick is drawn.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }
}

impl fmt::Debug for Interpolator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interpolator")
            .field("clock", &self.clock)
            .finish_non_exhaustive()
    }
}
