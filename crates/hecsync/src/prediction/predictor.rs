//! A client's prediction: when it starts and stops, and which entities take part.
//!
//! The world holds confirmed values from `receive` until `predict`, and predicted ones from then on.
//! So the apply stage, hooks and handlers need know nothing of this.

use std::any::Any;
use std::time::Duration;

use hecs::{Entity, EntityBuilder, World};
use rustc_hash::FxHashMap;

use super::effect::Effect;
use super::input::{HostInput, InputOps};
use super::input_wire::{InputReport, Inputs};
use super::lifetimes::SpawnKey;
use super::ops::impose;
use super::replay::Replay;
use super::timeline::Timeline;
use super::window;
use crate::client::{Client, ClientEvent, Replicas};
use crate::ids::Tick;
use crate::interpolation::Interpolate;
use crate::protocol::Registry;
use crate::replicated::Replicated;
use crate::schema::NetId;

/// How much later than on the client an effect may happen on the server, and be the same.
const LATE_EFFECT_SECONDS: f64 = 0.25;

/// The engine puts this on the entities that a client predicts. A host has none.
///
/// ```
/// use hecsync::{hecs::World, prediction::Predicted};
///
/// fn count(world: &mut World) -> usize {
///     world.query_mut::<&Predicted>().into_iter().len()
/// }
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Predicted;

/// What a client's prediction has done.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PredictionStats {
    /// How often the server's state of an entity differed from the predicted one.
    pub corrections: u64,
    /// The ticks that were run again. An entity that starts to be predicted causes some too.
    pub replayed_ticks: u64,
    /// The calls of the step function in those.
    pub replayed_steps: u64,
    /// How often its time jumped, or stood, as it was over 10 ticks off.
    pub jumps: u64,
    /// The last tick that it has predicted; `None` while it predicts nothing.
    pub tick: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Predictor {
    /// What the game has set, once it has asked for it.
    input: Option<Box<dyn Any + Send + Sync>>,
    pub host: Option<HostInput>,
    timeline: Option<Box<Timeline>>,
    /// The game's choices of what to predict, where they differ from ownership.
    chosen: FxHashMap<NetId, bool>,
    epoch: u32,
    is_interrupted: bool,
    /// Whether the world holds predicted values.
    is_applied: bool,
    stats: PredictionStats,
}

impl Predictor {
    pub fn input_mut(&mut self, ops: &InputOps) -> &mut dyn Any {
        &mut **self.input.get_or_insert_with(ops.new)
    }

    pub fn stats(&self) -> PredictionStats {
        let tick = self
            .timeline
            .as_ref()
            .map(|timeline| timeline.origin.offset(timeline.tick).0);
        PredictionStats { tick, ..self.stats }
    }

    pub fn choose(&mut self, id: NetId, is_predicted: Option<bool>) {
        match is_predicted {
            Some(is_predicted) => self.chosen.insert(id, is_predicted),
            None => self.chosen.remove(&id),
        };
    }

    /// Says that a pause, another rate or a scene has voided the inputs so far.
    pub fn interrupt(&mut self) {
        self.is_interrupted = true;
    }

    pub fn take_report(&mut self, report: &InputReport) {
        if let Some(timeline) = self
            .timeline
            .as_mut()
            .filter(|_| report.epoch == self.epoch)
        {
            self.is_interrupted |= report.is_closed;
            timeline.take_report(report);
        }
    }

    /// Returns whether an effect from the server has yet to be raised.
    pub fn is_new(&mut self, effect: &Effect, tick_rate: f64) -> bool {
        self.timeline.as_mut().is_none_or(|timeline| {
            let slack = (LATE_EFFECT_SECONDS * window(tick_rate) as f64) as i64;
            timeline
                .effects
                .confirm(effect, Tick(effect.tick()).since(timeline.origin), slack)
        })
    }

    pub fn predicts(&self, entity: Entity) -> bool {
        self.timeline
            .as_ref()
            .is_some_and(|timeline| timeline.entities.contains_key(&entity))
    }

    /// Whether the server's despawn of it is shown at once, as it was predicted.
    pub fn is_ahead(&self, entity: Entity) -> bool {
        self.predicts(entity)
            || self
                .timeline
                .as_ref()
                .is_some_and(|timeline| timeline.lifetimes.despawns.contains_key(&entity))
    }

    pub fn has_spawns(&self) -> bool {
        self.timeline
            .as_ref()
            .is_some_and(|timeline| !timeline.lifetimes.spawns.is_empty())
    }

    /// The predicted spawn whose handle a new replica with these components takes over.
    pub fn match_of(&self, world: &World, components: &EntityBuilder) -> Option<Entity> {
        self.timeline
            .as_ref()?
            .lifetimes
            .match_of(world, components)
    }

    /// The time to draw predicted entities at, in ticks after the given one.
    pub fn draw_time(&self) -> Option<(Tick, f64)> {
        self.timeline
            .as_ref()
            .map(|timeline| (timeline.origin, timeline.time() - 1.0))
    }

    /// A blend of the predicted values on either side of such a time.
    pub fn value_at<T: Interpolate + Any>(
        &self,
        registry: &Registry,
        entity: Entity,
        time: f64,
    ) -> Option<T> {
        let history = &self.timeline.as_ref()?.entities.get(&entity)?.history;
        let (place, tick) = (registry.prediction.place_of::<T>()?, time.floor() as i64);
        match [tick, tick + 1].map(|tick| history.value::<T>(tick, place)) {
            [Some(from), Some(to)] if from != to && !from.is_teleport(to, 1.0) => {
                Some(from.interpolate(to, time - time.floor()))
            }
            [from, to] => to.or(from).cloned(),
        }
    }

    /// Puts the confirmed values back into the world.
    pub fn withdraw(&mut self, registry: &Registry, replicas: &Replicas, world: &mut World) {
        let Some(timeline) = self.timeline.as_mut().filter(|_| self.is_applied) else {
            return;
        };
        self.is_applied = false;
        timeline.lifetimes.stash.show_all(world);
        for entity in timeline.in_order() {
            let id = timeline.entities[&entity]
                .order
                .0
                .filter(|&id| Replicated::holds(world, entity, id));
            if let Some((_, states)) =
                id.and_then(|id| replicas.states(id, &registry.prediction.components))
            {
                impose(registry, world, entity, &states);
            }
        }
    }

    /// Ends the timeline. The world must hold confirmed values.
    pub fn stop(&mut self, world: &mut World) -> Vec<ClientEvent> {
        let Some(timeline) = self.timeline.take() else {
            return Vec::new();
        };
        self.epoch = self.epoch.saturating_add(1);
        timeline.end(world)
    }

    /// The replicas to predict, in order.
    fn wanted(&mut self, client: &Client, world: &World) -> Vec<(NetId, Entity)> {
        self.chosen.retain(|&id, _| client.entity(id).is_some());
        let candidates = client.replicas().owned().chain(self.chosen.keys().copied());
        let with_handle = |id| Some((id, client.entity(id)?));
        let mut wanted = Vec::from_iter(
            candidates
                .filter(|id| self.chosen.get(id) != Some(&false))
                .filter_map(with_handle),
        );
        let ops = &client.protocol().0.prediction;
        wanted.retain(|&(_, entity)| {
            ops.applies_to(world, entity) || world.satisfies::<&SpawnKey>(entity)
        });
        wanted.sort_unstable();
        wanted.dedup();
        wanted
    }

    /// Corrects, runs the ticks that are due, and gives the message with their inputs.
    pub fn run(
        &mut self,
        client: &mut Client,
        now: Duration,
        (world, game): (&mut World, &mut dyn Any),
    ) -> (Vec<ClientEvent>, Option<Inputs>) {
        let (registry, mut events) = (client.protocol().0.clone(), Vec::new());
        let Some(ops) = &registry.prediction.input else {
            return (events, None);
        };
        let lanes = (ops.write)(self.input_mut(ops));
        if let Some(host) = &self.host {
            host.replace(Some((lanes, client.drawn_time())));
            return (events, None);
        }
        self.withdraw(&registry, client.replicas(), world);
        let window = window(client.tick_rate());
        let newest = client
            .newest_tick()
            .map(|(tick, _)| Tick(tick))
            .filter(|_| client.is_playing());
        let is_over =
            |timeline: &Timeline| newest.is_none_or(|newest| timeline.is_outdated(newest, window));
        if std::mem::take(&mut self.is_interrupted) || self.timeline.as_deref().is_some_and(is_over)
        {
            events = self.stop(world);
        }
        let Some(newest) = newest else {
            return (events, None);
        };
        let wanted = self.wanted(client, world);
        let timeline = self
            .timeline
            .get_or_insert_with(|| Box::new(Timeline::new(client, now, newest)));
        let present = timeline.tick;
        let (due, has_jumped) = timeline.advance(client, (now, newest), &lanes);
        timeline.select(client, world, &wanted);
        timeline.expire(client, world, &mut events);
        let (from, corrections) = timeline.check(client, world, due);
        self.stats.corrections += corrections;
        self.stats.jumps += u64::from(has_jumped);
        self.stats.replayed_ticks += (present - from) as u64;

        let mut replay = Replay::start((client, &registry), timeline, &mut events, world, from);
        for tick in from + 1..=due {
            let steps = replay.step(ops, world, game);
            self.stats.replayed_steps += if tick <= present { steps } else { 0 };
        }
        replay.finish(world);
        timeline.reach(due, window);
        self.is_applied = true;
        (
            events,
            (due > present).then(|| timeline.message(ops, self.epoch, &wanted)),
        )
    }
}
