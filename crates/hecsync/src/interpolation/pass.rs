//! One frame's work on one component: which entities are drawn, and from which source.

use hecs::{Component, Entity, Or, Satisfies, World};

use super::Interpolate;
use super::drawn::{Confirmed, Drawn, Prediction};
use super::track::Frame;
use crate::client::{Client, Departed};
use crate::ids::{ComponentId, Tick};
use crate::prediction::Predicted;
use crate::replicated::Replicated;

/// A [`Drawn`] whose entity has yet to spawn on the drawn timeline.
struct Early<T>(Option<Drawn<T>>);

pub(super) struct Pass<'a> {
    pub client: &'a Client,
    /// The tick that the frame's count from.
    pub origin: u64,
    pub frame: Frame,
    /// The share of an offset that the frame keeps.
    pub decay: f64,
    /// The predicted time of the last frame, on the predictor's scale.
    pub last_predicted: Option<(Tick, f64)>,
}

impl Pass<'_> {
    pub fn run<T: Interpolate + Component>(&self, world: &mut World) {
        type Slots<'a, T> = (Option<&'a mut Drawn<T>>, Option<&'a mut Early<T>>);
        type Kind<'a> = (Option<&'a Departed>, Satisfies<&'a Predicted>);
        let component = self.client.protocol().component_id::<T>();
        let (mut added, mut removed) = (Vec::new(), Vec::new());
        let query = world.query_mut::<(Entity, Kind<'_>, Option<&T>, Slots<'_, T>)>();
        for (entity, (departed, is_predicted), value, (drawn, early)) in
            query.with::<Or<Or<&Replicated, &Departed>, &Predicted>>()
        {
            let Some((value, known)) = value.and_then(|value| {
                Some((
                    value,
                    self.confirmed(entity, component, departed, is_predicted)?,
                ))
            }) else {
                removed.extend((drawn.is_some() || early.is_some()).then_some(entity));
                continue;
            };
            let source = Source {
                entity,
                component,
                known,
                is_predicted,
            };
            match (drawn, early.map(|early| &mut early.0)) {
                (Some(drawn), _) => _ = self.draw(drawn, value, source),
                (_, Some(early)) => {
                    let due = early.take_if(|drawn| self.draw(drawn, value, source));
                    added.extend(due.map(|drawn| (entity, drawn, true)));
                }
                _ => {
                    let first = self.prediction(source).map(|path| path.now);
                    let mut drawn =
                        Drawn::new(self.client.serial, first.as_ref().unwrap_or(value), known);
                    let is_due = self.draw(&mut drawn, value, source);
                    added.push((entity, drawn, is_due));
                }
            }
        }
        // The query has just found these entities.
        for (entity, drawn, is_due) in added {
            let _ = world.remove_one::<Early<T>>(entity);
            let _ = match is_due {
                true => world.insert_one(entity, drawn),
                false => world.insert_one(entity, Early(Some(drawn))),
            };
        }
        for entity in removed {
            let _ = (
                world.remove_one::<Drawn<T>>(entity),
                world.remove_one::<Early<T>>(entity),
            );
        }
    }

    fn confirmed(
        &self,
        entity: Entity,
        component: Option<ComponentId>,
        departed: Option<&Departed>,
        is_predicted: bool,
    ) -> Option<Confirmed> {
        let plain = |tick: f64, parent| Confirmed {
            tick,
            parent,
            written: None,
            is_last: departed.is_some(),
        };
        let since_origin = |tick: Tick| tick.since(Tick(self.origin)) as f64;
        if let Some(departed) = departed {
            return Some(plain(since_origin(departed.tick), departed.parent));
        }
        let Some(state) = self.client.state(entity) else {
            return is_predicted.then(|| plain(self.frame.tick, None));
        };
        let written = component.and_then(|component| state.write_time(component.index()));
        Some(Confirmed {
            written,
            ..plain(since_origin(state.time.tick), state.meta().parent)
        })
    }

    fn prediction<T: Interpolate + Component>(&self, source: Source) -> Option<Prediction<T>> {
        let (predictor, registry) = (self.client.predictor(), &*self.client.protocol().0);
        let (origin, time) = predictor.draw_time().filter(|_| source.is_predicted)?;
        let at = |time| predictor.value_at(registry, source.entity, time);
        let before = self
            .last_predicted
            .filter(|last| last.0 == origin)
            .and_then(|(_, time)| at(time));
        let lead = origin.since(Tick(self.origin)) as f64 + time - self.frame.tick;
        Some(Prediction {
            now: at(time)?,
            before,
            lead,
        })
    }

    /// Returns whether the entity is to be seen yet.
    fn draw<T: Interpolate + Component>(
        &self,
        drawn: &mut Drawn<T>,
        value: &T,
        source: Source,
    ) -> bool {
        let (client, Source { entity, known, .. }) = (self.client, source);
        let is_own = source.component.is_some_and(|id| client.writes(entity, id));
        let is_on_timeline = client.has_drawn_timeline() && !source.is_predicted && !is_own;
        let has_other_parent = !client.has_drawn_timeline()
            && !source.is_predicted
            && drawn.newest_parent() != known.parent;
        if is_own || has_other_parent || drawn.client != client.serial {
            *drawn = Drawn::new(client.serial, value, known);
        } else if let Some(path) = self.prediction(source) {
            drawn.predict(path, known, &self.frame, self.decay);
        } else {
            // A host's world has a guest's write before the tick that carries it.
            let sent = (client.is_host() && known.written.is_some())
                .then(|| client.confirmed::<T>(entity))
                .flatten();
            drawn.interpolate(
                sent.as_ref().unwrap_or(value),
                known,
                &self.frame,
                self.decay,
            );
        }
        drawn.finish(self.origin, |id, last| match client.has_drawn_timeline() {
            true => last
                .filter(|&last| client.id(last).is_none())
                .or(client.entity(id)),
            false => client.parent(entity),
        });
        !is_on_timeline || drawn.first_tick() <= self.frame.tick
    }
}

#[derive(Debug, Clone, Copy)]
struct Source {
    entity: Entity,
    component: Option<ComponentId>,
    known: Confirmed,
    is_predicted: bool,
}
