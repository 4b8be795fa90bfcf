//! The time that is on screen, and the events that wait for it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hecs::{Entity, World};

use super::event::{ClientEvent, Events, Remains};
use crate::ids::{FineTick, Tick};
use crate::prediction::Effect;
use crate::schema::NetId;

/// What waits for this long goes whatever is drawn, as nothing may be.
const MAX_WAIT: Duration = Duration::from_secs(2);
const NOT_DRAWN: u64 = u64::MAX;

/// On a [drawn timeline](crate::ClientSettings::drawn_timeline), a replica that has despawned or
/// left view has this in place of [`Replicated`](crate::Replicated), until it has been drawn to its
/// end.
///
/// ```
/// use hecsync::{Departed, hecs::World};
///
/// struct Health(u16);
///
/// fn living(world: &mut World) -> usize {
///     world.query_mut::<&Health>().without::<&Departed>().into_iter().count()
/// }
/// ```
#[derive(Debug)]
pub struct Departed {
    /// That of its last state.
    pub(crate) tick: Tick,
    pub(crate) parent: Option<NetId>,
    id: NetId,
}

#[derive(Debug)]
enum Due {
    Spawn(Entity),
    Despawn(Entity, NetId),
    Effect(Effect),
}

#[derive(Debug)]
pub(super) struct DrawnTimeline {
    pub is_enabled: bool,
    /// The bits of a [`FineTick`]. An interpolator sets it, and has only a shared reference.
    time: AtomicU64,
    /// Each with its tick, and when it was first looked at.
    waiting: Vec<(Tick, Option<Duration>, Due)>,
}

impl DrawnTimeline {
    pub fn new(is_enabled: bool) -> Self {
        Self {
            is_enabled,
            time: AtomicU64::new(NOT_DRAWN),
            waiting: Vec::new(),
        }
    }

    pub fn time(&self) -> Option<FineTick> {
        Some(FineTick(self.time.load(Ordering::Relaxed))).filter(|time| time.0 != NOT_DRAWN)
    }

    pub fn set_time(&self, time: FineTick) {
        self.time.store(time.0, Ordering::Relaxed);
    }

    pub fn spawn(&mut self, entity: Entity, tick: Tick) {
        self.waiting.push((tick, None, Due::Spawn(entity)));
    }

    /// Keeps a replica whose last state is of `tick` in the world until `end`.
    pub fn despawn(
        &mut self,
        world: &mut World,
        (entity, id): (Entity, NetId),
        (tick, parent): (Tick, Option<NetId>),
        end: Tick,
    ) {
        let _ = world.exchange_one::<crate::Replicated, _>(entity, Departed { tick, parent, id });
        self.waiting.push((end, None, Due::Despawn(entity, id)));
    }

    pub fn effect(&mut self, effect: Effect) {
        self.waiting
            .push((Tick(effect.tick()), None, Due::Effect(effect)));
    }

    /// Raises the events whose ticks have been drawn, or with `None` all.
    pub fn release(&mut self, now: Option<Duration>, world: &mut World, events: &mut Events) {
        let drawn = self.time();
        let is_due = |(tick, since, _): &mut (Tick, Option<Duration>, Due)| {
            drawn.is_some_and(|drawn| drawn.before(*tick) <= 0.0)
                || now.is_none_or(|now| now.saturating_sub(*since.get_or_insert(now)) >= MAX_WAIT)
        };
        for (.., due) in self.waiting.extract_if(.., is_due) {
            match due {
                Due::Spawn(entity) if world.contains(entity) => {
                    events.push(ClientEvent::Appeared(entity))
                }
                Due::Spawn(_) => {}
                Due::Effect(effect) => events.push(ClientEvent::Effect(effect)),
                Due::Despawn(entity, id) => {
                    // The game may have despawned it, or cleared the world.
                    if world
                        .get::<&Departed>(entity)
                        .is_ok_and(|departed| departed.id == id)
                    {
                        events.push(ClientEvent::Vanished(
                            entity,
                            Remains::take(world, entity, id),
                        ));
                    }
                }
            }
        }
    }
}
