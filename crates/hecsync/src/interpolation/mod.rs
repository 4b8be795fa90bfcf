//! Values to draw, kept apart from the replicated ones.

mod blend;
mod track;

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use hecs::{Component, Entity, World};

pub use blend::{Interpolate, lerp_angle, slerp};

use crate::client::Client;
use crate::clock::{Clock, ClockSettings};
use crate::replicated::Replicated;
use track::{Frame, Track};

/// What to draw for a replica's `T`, to which it dereferences. An [`Interpolator`] puts it beside
/// the `T`, which stays exactly what the server sent.
#[derive(Debug)]
pub struct Drawn<T> {
    value: T,
    extrapolated: bool,
    track: Track<T>,
}

impl<T> Drawn<T> {
    /// Whether the value is a guess beyond the entity's newest snapshot.
    pub fn is_extrapolated(&self) -> bool {
        self.extrapolated
    }
}

impl<T> Deref for Drawn<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

type Pass = fn(&Client, &mut World, u64, &Frame);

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
    passes: Vec<Pass>,
    last_tick: Option<f64>,
}

impl Interpolator {
    /// An interpolator of no components, for one connection.
    pub fn new(settings: ClockSettings) -> Self {
        Self {
            clock: Clock::new(settings),
            ..Self::default()
        }
    }

    /// Interpolates `T` as well.
    #[must_use]
    pub fn component<T: Interpolate + Component>(mut self) -> Self {
        self.passes.push(draw::<T>);
        self
    }

    /// Works out the values for a frame at `now`. Call it after each `receive`.
    pub fn update(&mut self, now: Duration, client: &Client, world: &mut World) {
        self.clock.update(now, client);
        let Some((origin, tick, rate)) = self.clock.drawing() else {
            return;
        };
        let elapsed = tick - self.last_tick.replace(tick).unwrap_or(tick);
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
            rested_until: self.clock.rested_until,
        };
        self.passes
            .iter()
            .for_each(|pass| pass(client, world, origin, &frame));
    }

    /// The clock that says which tick is drawn.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }
}

fn draw<T: Interpolate + Component>(
    client: &Client,
    world: &mut World,
    origin: u64,
    frame: &Frame,
) {
    let component = client.protocol().component_id::<T>();
    let resting = client.is_resting() && !client.is_paused();
    let (mut added, mut removed) = (Vec::new(), Vec::new());
    let query = world.query_mut::<(Entity, &Replicated, Option<&T>, Option<&mut Drawn<T>>)>();
    for (entity, _, value, drawn) in query {
        let known = value.and_then(|value| Some((value, client.entity_tick(entity)?)));
        let Some((value, tick)) = known else {
            removed.extend(drawn.map(|_| entity));
            continue;
        };
        let tick = tick.wrapping_sub(origin) as i64 as f64;
        let tick = if resting {
            tick.max(frame.tick.floor())
        } else {
            tick
        };
        let fresh = || Drawn {
            value: value.clone(),
            extrapolated: false,
            track: Track::new(tick, value.clone()),
        };
        match drawn {
            None => added.push((entity, fresh())),
            Some(drawn) if component.is_some_and(|id| client.writes(entity, id)) => {
                *drawn = fresh()
            }
            Some(drawn) => {
                drawn.track.observe(tick, value, &drawn.value, frame);
                (drawn.value, drawn.extrapolated) = drawn.track.draw(frame);
            }
        }
    }
    // The query has just found these entities, so neither call can fail.
    for (entity, drawn) in added {
        let _ = world.insert_one(entity, drawn);
    }
    for entity in removed {
        let _ = world.remove_one::<Drawn<T>>(entity);
    }
}

impl fmt::Debug for Interpolator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interpolator")
            .field("clock", &self.clock)
            .finish_non_exhaustive()
    }
}
