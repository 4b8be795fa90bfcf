//! Lag compensation: what a client saw when it made an input.
//!
//! A client draws other entities in the past, so a shot that is judged against the present misses.
//! Register the component as [`rewound`](crate::ComponentSettings::rewound), give the targets a
//! [`Rewindable`], and judge the shot against a [`Rewind`].

mod history;
mod sight;

use std::fmt;

use hecs::{Component, Entity, World};

#[cfg(feature = "cluster")]
pub(crate) use history::PastValue;
pub(crate) use history::{Histories, HistoryFactory, Rounding, kept_ticks};
pub(crate) use sight::Sight;

use crate::capture::Capture;
use crate::ids::{ConnectionId, Tick};
use crate::interpolation::Interpolate;
use crate::replicated::Replicated;
use history::{Entry, PastTick, TypedHistory};
use sight::ViewTime;

/// Has the server keep the recent values of an entity's rewound components.
///
/// ```
/// use hecsync::{Replicated, hecs::World, rewind::Rewindable};
///
/// World::new().spawn((Replicated::new(), Rewindable));
/// ```
#[derive(crate::Replicate, Debug, Default, Clone, Copy, PartialEq, Eq)]
#[replicate(name = "hecsync::Rewindable")]
pub struct Rewindable;

/// One component of the [`Rewindable`] entities, as one client drew it. The world is not moved.
///
/// It leaves out what that client owns or could not see, and what has been despawned since.
///
/// ```
/// use hecsync::{Interpolate, Replicate, hecs::Entity, prediction::Step};
///
/// #[derive(Replicate, Default)]
/// struct Aim(f32);
///
/// #[derive(Replicate, Clone, PartialEq)]
/// struct Bearing(f32);
///
/// impl Interpolate for Bearing {
///     fn interpolate(&self, to: &Self, t: f64) -> Self {
///         Self(self.0.interpolate(&to.0, t))
///     }
/// }
///
/// fn target(step: &Step<Aim>) -> Option<Entity> {
///     let seen = step.rewind::<Bearing>()?;
///     let (entity, _) = seen.iter().find(|(_, bearing)| (bearing.0 - step.input.0).abs() < 0.01)?;
///     Some(entity)
/// }
/// ```
pub struct Rewind<'a, T> {
    world: &'a World,
    capture: &'a Capture,
    history: &'a TypedHistory<T>,
    sight: &'a Sight,
    connection: ConnectionId,
    time: ViewTime,
}

impl<'a, T: Interpolate + Component> Rewind<'a, T> {
    pub(crate) fn new(
        (world, capture): (&'a World, &'a Capture),
        history: &'a TypedHistory<T>,
        (connection, sight): (ConnectionId, &'a Sight),
    ) -> Option<Self> {
        let time = sight.time()?;
        Some(Self {
            world,
            capture,
            history,
            sight,
            connection,
            time,
        })
    }

    /// The time that it is for, as the client's [`draw_tick`](crate::Clock::draw_tick) gave it.
    pub fn tick(&self) -> f64 {
        self.time.tick.0 as f64 - self.time.behind
    }

    /// Whether the client claimed another time, which was too old, before its last one, or too
    /// far from what its round trip explains.
    pub fn is_clamped(&self) -> bool {
        self.time.is_clamped
    }

    /// The same for a time that the client has named, under the same
    /// [cap](crate::ServerSettings::max_rewind). That is for a target which was
    /// [drawn at a time of its own](crate::Drawn::tick).
    #[must_use]
    pub fn at(&self, tick: f64) -> Self {
        Self {
            time: self.time.named(self.time.tick.0 as f64 - tick),
            ..*self
        }
    }

    /// One entity's value.
    pub fn get(&self, entity: Entity) -> Option<T> {
        let (from, to) = self.history.around(self.floor())?;
        let entry = from.of_entity(entity).filter(|entry| {
            entry
                .place
                .is_none_or(|place| self.sight.saw(from.tick, place))
        })?;
        self.blend((from, entry), to)
    }

    /// Every entity and its value. It is linear in what the client saw.
    pub fn iter(&self) -> impl Iterator<Item = (Entity, T)> {
        self.history
            .around(self.floor())
            .into_iter()
            .flat_map(move |(from, to)| {
                let seen = self.sight.places(from.tick);
                let all = seen.is_none().then(|| from.entries()).into_iter().flatten();
                let entries = seen
                    .into_iter()
                    .flatten()
                    .filter_map(|place| from.at_place(place))
                    .chain(all);
                entries
                    .filter_map(move |entry| Some((entry.entity, self.blend((from, entry), to)?)))
            })
    }

    fn floor(&self) -> Tick {
        self.time.tick.offset(-self.time.behind.ceil() as i64)
    }

    fn blend(
        &self,
        (from, entry): (&PastTick<T>, &Entry<T>),
        to: Option<&PastTick<T>>,
    ) -> Option<T> {
        let is_own = self.capture.meta(entry.id).owner == Some(self.connection);
        if is_own || !Replicated::holds(self.world, entry.entity, entry.id) {
            return None;
        }
        let value = self.history.rounded(entry);
        let Some((to, next)) = to.and_then(|to| Some((to, to.of_entity(entry.entity)?))) else {
            return Some(value);
        };
        let (span, is_cut) = (to.tick.since(from.tick) as f64, next.parent != entry.parent);
        let t = (self.time.tick.since(from.tick) as f64 - self.time.behind) / span;
        let next = self.history.rounded(next);
        let holds = t <= 0.0 || is_cut || value == next || value.is_teleport(&next, span);
        Some(if holds {
            value
        } else {
            value.interpolate(&next, t)
        })
    }
}

impl<T> fmt::Debug for Rewind<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rewind")
            .field("time", &self.time)
            .finish_non_exhaustive()
    }
}
