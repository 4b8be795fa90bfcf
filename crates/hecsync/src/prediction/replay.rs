//! A client's run of the step function over some ticks, old or new.

use std::any::Any;

use hecs::{Entity, EntityBuilder, World};

use super::effect::Effect;
use super::history::History;
use super::input::InputOps;
use super::lifetimes::{Spawn, SpawnKey, is_unmatched};
use super::ops::round;
use super::predictor::Predicted;
use super::step::{Side, StepCall};
use super::timeline::{Timeline, Tracked};
use crate::client::{Client, ClientEvent};
use crate::protocol::Registry;
use crate::rpc::Endpoint;

pub(super) struct Replay<'a> {
    client: &'a mut Client,
    registry: &'a Registry,
    timeline: &'a mut Timeline,
    events: &'a mut Vec<ClientEvent>,
    tick: i64,
    /// Whether the client owns the entity that is being stepped.
    is_owner: bool,
    /// How many entities it has spawned in this tick.
    spawned: u32,
    /// Spawns that can match nothing, and last only for this tick.
    temporary: Vec<Entity>,
}

impl<'a> Replay<'a> {
    /// Takes the predicted entities back to `tick`, which may be the present.
    pub fn start(
        (client, registry): (&'a mut Client, &'a Registry),
        timeline: &'a mut Timeline,
        events: &'a mut Vec<ClientEvent>,
        world: &mut World,
        tick: i64,
    ) -> Self {
        for entity in timeline.in_order() {
            if let Some(Tracked {
                history, is_active, ..
            }) = timeline.entities.get_mut(&entity)
            {
                history.roll_back(tick);
                *is_active = history.restore(registry, world, entity, tick);
            }
        }
        timeline.lifetimes.roll_back(world, tick, |entity| {
            timeline.entities.contains_key(&entity)
        });
        timeline.effects.roll_back(tick);
        Self {
            client,
            registry,
            timeline,
            events,
            tick,
            is_owner: false,
            spawned: 0,
            temporary: Vec::new(),
        }
    }

    /// Runs the next tick. Returns how many entities it stepped.
    pub fn step(&mut self, ops: &InputOps, world: &mut World, game: &mut dyn Any) -> u64 {
        (self.tick, self.spawned) = (self.tick + 1, 0);
        let tick = self.timeline.origin.offset(self.tick);
        let tick_rate = self.client.tick_rate();
        let own = self.timeline.inputs.at(ops, self.tick, tick_rate);
        let idle = ops.idle();
        let (is_replay, mut steps) = (self.tick <= self.timeline.tick, 0);
        self.client.set_replaying(is_replay);
        for entity in Vec::from_iter(
            self.timeline
                .in_order()
                .filter(|&entity| self.is_simulated(entity)),
        ) {
            // An earlier step may have despawned it.
            if !self.registry.prediction.applies_to(world, entity) {
                continue;
            }
            let owner = if is_unmatched(world, entity) {
                self.client.connection()
            } else {
                self.client.owner(entity)
            };
            self.is_owner = owner == self.client.connection();
            let input = if self.is_owner { &own } else { &idle };
            let call = StepCall {
                entity,
                owner,
                tick,
                tick_rate,
                is_replay,
                input,
                world,
                game,
                side: self,
            };
            if let Err(error) = (ops.step)(call) {
                self.events.push(ClientEvent::Report(error));
            }
            steps += 1;
        }
        self.client.set_replaying(false);
        self.temporary
            .drain(..)
            .for_each(|entity| _ = world.despawn(entity));
        self.record(world);
        steps
    }

    /// Ends a tick. An entity that was left out comes in with its first confirmed state.
    fn record(&mut self, world: &mut World) {
        for entity in self.timeline.in_order() {
            let Timeline {
                entities,
                lifetimes,
                ..
            } = &mut *self.timeline;
            let Some(tracked) = entities
                .get_mut(&entity)
                .filter(|_| !lifetimes.despawns.contains_key(&entity))
            else {
                continue;
            };
            if tracked.is_active {
                round(self.registry, world, entity);
                tracked
                    .history
                    .record(self.registry, world, entity, self.tick);
            } else if tracked.history.has(self.tick) {
                lifetimes.stash.show(world, entity);
                tracked.is_active =
                    tracked
                        .history
                        .restore(self.registry, world, entity, self.tick);
            }
        }
    }

    /// Takes back the spawns and the effects that the ticks have not brought again.
    pub fn finish(self, world: &mut World) {
        let timeline = self.timeline;
        for entity in timeline.in_order() {
            if timeline.lifetimes.stash.contains(entity)
                && !timeline.lifetimes.despawns.contains_key(&entity)
            {
                timeline.lifetimes.stash.show(world, entity);
                if is_unmatched(world, entity) {
                    timeline
                        .lifetimes
                        .spawns
                        .retain(|_, spawn| spawn.entity != entity);
                    self.events.push(timeline.cancel_spawn(world, entity));
                }
            }
        }
        self.events.extend(
            timeline
                .effects
                .take_lost()
                .map(ClientEvent::EffectCancelled),
        );
    }

    fn spawn_temporary(&mut self, world: &mut World, mut components: EntityBuilder) -> Entity {
        let entity = world.spawn(components.build());
        self.temporary.push(entity);
        entity
    }

    /// Starts an entity anew that an earlier run has spawned, or that has come from the server.
    fn respawn(&mut self, world: &mut World, entity: Entity, mut components: EntityBuilder) {
        let ops = &self.registry.prediction;
        self.timeline.lifetimes.stash.show(world, entity);
        // Of a replica, only what is predicted may be overwritten.
        let model = world.spawn(components.build());
        let values = ops.save(world, model);
        if let Ok(taken) = world.take(model) {
            components.add_bundle(taken);
        }
        if is_unmatched(world, entity) {
            let _ = world.insert(entity, components.build());
        }
        ops.restore(world, entity, &values);
    }
}

impl Side for Replay<'_> {
    fn endpoint(&self) -> &dyn Endpoint {
        self.client
    }

    fn endpoint_mut(&mut self) -> &mut dyn Endpoint {
        self.client
    }

    fn spawn(&mut self, world: &mut World, mut components: EntityBuilder) -> Entity {
        let Some(connection) = self.client.connection().filter(|_| self.is_owner) else {
            return self.spawn_temporary(world, components);
        };
        let (tick, ordinal) = (self.tick, self.spawned);
        let key = SpawnKey::new(connection, self.timeline.origin.offset(tick), ordinal);
        self.spawned += 1;
        let Some(&Spawn { entity, .. }) = self.timeline.lifetimes.spawns.get(&key) else {
            let entity = world.spawn(components.add(Predicted).build());
            let tracked = Tracked {
                order: (None, tick, ordinal),
                history: History::default(),
                is_active: true,
            };
            self.timeline.entities.insert(entity, tracked);
            self.timeline
                .lifetimes
                .spawns
                .insert(key, Spawn { entity, tick });
            self.events.push(ClientEvent::SpawnPredicted(entity));
            return entity;
        };
        let Some(tracked) = self.timeline.entities.get_mut(&entity) else {
            return self.spawn_temporary(world, components);
        };
        tracked.is_active = true;
        self.respawn(world, entity, components);
        entity
    }

    fn despawn(&mut self, world: &mut World, entity: Entity) {
        if self.temporary.contains(&entity) {
            let _ = world.despawn(entity);
        } else {
            self.timeline
                .lifetimes
                .despawns
                .entry(entity)
                .or_insert(self.tick);
            self.timeline.lifetimes.stash.hide(world, entity);
        }
    }

    fn effect(&mut self, _: &World, effect: Effect) {
        if let Err(error) = effect.rpc(self.registry) {
            self.events.push(ClientEvent::Report(error));
        } else if !self.temporary.contains(&effect.entity())
            && self.timeline.effects.predict(&effect, self.tick)
        {
            self.events.push(ClientEvent::Effect(effect));
        }
    }

    fn is_simulated(&self, entity: Entity) -> bool {
        let is_active = self
            .timeline
            .entities
            .get(&entity)
            .is_some_and(|tracked| tracked.is_active);
        is_active && !self.timeline.lifetimes.stash.contains(entity)
            || self.temporary.contains(&entity)
    }
}
