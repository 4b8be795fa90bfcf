//! One unbroken stretch of a client's prediction: its time, its inputs and its entities.

use std::time::Duration;

use hecs::{Entity, World};
use rustc_hash::FxHashMap;

use super::effect::FiredEffects;
use super::history::{History, Verdict};
use super::input::InputOps;
use super::input_wire::{InputReport, Inputs, MAX_CONFIRMED};
use super::lead::{Bounds, Lead, MARGIN};
use super::lifetimes::{Lifetimes, Spawn, SpawnKey, is_unmatched};
use super::predictor::Predicted;
use super::sent::{SentInput, SentInputs, behind};
use super::window;
use crate::client::{Client, ClientEvent};
use crate::ids::Tick;
use crate::schema::NetId;

/// How long after its tick the server's word on a predicted spawn or despawn is waited for.
const GRACE_SECONDS: f64 = 0.5;

pub(super) struct Tracked {
    /// Its network id, or else the tick and the ordinal of its spawn.
    pub order: (Option<NetId>, i64, u32),
    pub history: History,
    /// Whether it is stepped, or else waits for its first state.
    pub is_active: bool,
}

/// Its ticks count from `origin`.
pub(super) struct Timeline {
    pub origin: Tick,
    /// The last one that was run.
    pub tick: i64,
    /// The newest that the server is known to have reached.
    server_tick: i64,
    lead: Lead,
    pub inputs: SentInputs,
    pub entities: FxHashMap<Entity, Tracked>,
    pub lifetimes: Lifetimes,
    pub effects: FiredEffects,
}

fn bounds(client: &Client, now: Duration, origin: Tick, server_tick: i64) -> Bounds {
    let tick_rate = client.tick_rate();
    let (newest, arrived) = client.newest_tick().unwrap_or_default();
    let ahead = (now.saturating_sub(arrived) + client.answer_time()).as_secs_f64() * tick_rate;
    Bounds {
        guess: Tick(newest).since(origin) as f64 + ahead + MARGIN + 1.0,
        earliest: (server_tick + 1) as f64,
        latest: (server_tick + window(tick_rate)) as f64,
    }
}

impl Timeline {
    /// `origin` is the newest tick that has come.
    pub fn new(client: &Client, now: Duration, origin: Tick) -> Self {
        let lead = Lead::new(now, bounds(client, now, origin, 0));
        Self {
            origin,
            tick: lead.time() as i64 - 1,
            server_tick: 0,
            lead,
            inputs: SentInputs::default(),
            entities: FxHashMap::default(),
            lifetimes: Lifetimes::default(),
            effects: FiredEffects::default(),
        }
    }

    /// With its fraction.
    pub fn time(&self) -> f64 {
        self.lead.time()
    }

    /// Whether the server is so far ahead, as after a stall, that nothing here is of use.
    pub fn is_outdated(&self, newest: Tick, window: i64) -> bool {
        newest.since(self.origin).max(self.server_tick) >= self.tick + window
    }

    /// In the order in which the server steps them.
    pub fn in_order(&self) -> impl Iterator<Item = Entity> + use<> {
        let key = |(&entity, tracked): (&Entity, &Tracked)| {
            (tracked.order.0.is_none(), tracked.order, entity)
        };
        let mut keys = Vec::from_iter(self.entities.iter().map(key));
        keys.sort_unstable();
        keys.into_iter().map(|(.., entity)| entity)
    }

    pub fn take_report(&mut self, report: &InputReport) {
        let tick = report.tick.since(self.origin);
        self.server_tick = self.server_tick.max(tick);
        self.inputs
            .acknowledge(report.newest.map(|newest| tick + newest));
        if let Some(offset) = self.inputs.take_offset(tick + report.margin) {
            self.lead.observe(offset, report.margin);
        }
    }

    /// Moves the time on, and makes `lanes` the input of each tick that it passes. Returns the last
    /// tick that is due, and whether the time jumped.
    pub fn advance(
        &mut self,
        client: &Client,
        (now, newest): (Duration, Tick),
        lanes: &[u32],
    ) -> (i64, bool) {
        self.server_tick = self.server_tick.max(newest.since(self.origin));
        let has_jumped = self.lead.advance(
            now,
            client.tick_rate(),
            bounds(client, now, self.origin, self.server_tick),
        );
        let due = self.tick.max(self.lead.time() as i64);
        let first = if has_jumped {
            due.max(self.tick + 1)
        } else {
            self.tick + 1
        };
        for tick in first..=due {
            self.inputs.push(SentInput {
                tick,
                lanes: lanes.into(),
                behind: behind(client.drawn_time(), self.origin.offset(tick)),
                // The oldest new input of a message must be on time too.
                offset: (tick == due).then(|| self.lead.offset() + (due - first) as f64),
            });
        }
        (due, has_jumped)
    }

    pub fn cancel_spawn(&mut self, world: &mut World, entity: Entity) -> ClientEvent {
        self.entities.remove(&entity);
        let _ = world.despawn(entity);
        ClientEvent::SpawnCancelled(entity)
    }

    /// Starts and stops to predict entities, so that those are `wanted` and the unmatched spawns.
    pub fn select(&mut self, client: &Client, world: &mut World, wanted: &[(NetId, Entity)]) {
        for entity in self.in_order() {
            let is_wanted = client
                .id(entity)
                .is_some_and(|id| wanted.binary_search(&(id, entity)).is_ok());
            if !is_wanted && !is_unmatched(world, entity) {
                self.entities.remove(&entity);
                let _ = world.remove_one::<Predicted>(entity);
            }
        }
        for &(id, entity) in wanted {
            let tracked = self.entities.entry(entity).or_insert_with(|| {
                let _ = world.insert_one(entity, Predicted);
                Tracked {
                    order: (None, 0, 0),
                    history: History::default(),
                    is_active: false,
                }
            });
            // The server's entity may come before the tick that spawns it here is run.
            if tracked.order.0.replace(id).is_none()
                && let Ok(key) = world.get::<&SpawnKey>(entity)
                && let Some((connection, known)) =
                    client.connection().zip(client.entity_tick(entity))
                && let Some(age) = key.age(connection, Tick(known))
            {
                let tick = Tick(known).since(self.origin) - age;
                self.lifetimes
                    .spawns
                    .entry(*key)
                    .or_insert(Spawn { entity, tick });
            }
        }
    }

    /// Gives up the spawns and despawns that the server has passed without doing the same.
    pub fn expire(&mut self, client: &Client, world: &mut World, events: &mut Vec<ClientEvent>) {
        let overdue =
            self.server_tick - (GRACE_SECONDS * client.tick_rate()).ceil().min(1024.0) as i64;
        for entity in self.in_order() {
            if is_unmatched(world, entity) && self.entities[&entity].order.1 <= overdue {
                events.push(self.cancel_spawn(world, entity));
            }
        }
        self.lifetimes.despawns.retain(|&entity, &mut tick| {
            // A state of that very tick may be its last, with its removal still to come.
            let has_outlived = client
                .entity_tick(entity)
                .is_some_and(|known| Tick(known).since(self.origin) > tick);
            let is_refuted = has_outlived || tick <= overdue;
            if let Some(tracked) = self.entities.get_mut(&entity).filter(|_| is_refuted) {
                tracked.history = History::default();
            }
            !is_refuted
        });
    }

    /// Compares what the server has said since the last call. Returns the tick to go on from, and
    /// how many predictions were wrong.
    pub fn check(&mut self, client: &Client, world: &World, due: i64) -> (i64, u64) {
        let (registry, replicas) = (&*client.protocol().0, client.replicas());
        let oldest = self.tick - window(client.tick_rate());
        let mut from = self.tick;
        let mut corrections = 0;
        for (&entity, Tracked { order, history, .. }) in &mut self.entities {
            let Some((time, states)) = (order.0)
                .filter(|&id| {
                    replicas.frame(id) != history.checked
                        && !self.lifetimes.despawns.contains_key(&entity)
                })
                .and_then(|id| replicas.states(id, &registry.prediction.components))
            else {
                continue;
            };
            // One from outside the history is taken as it is, at the nearer end.
            let tick = time.tick.since(self.origin).clamp(oldest, due);
            history.checked = Some(time.frame);
            let verdict = history.confirm((registry, world, entity), tick, states);
            corrections += u64::from(verdict == Verdict::Mismatch);
            from = if verdict == Verdict::Match {
                from
            } else {
                from.min(tick)
            };
        }
        (from, corrections)
    }

    pub fn message(&self, ops: &InputOps, epoch: u32, wanted: &[(NetId, Entity)]) -> Inputs {
        let inputs = self
            .inputs
            .to_send(self.tick, self.lead.oldest_on_time().unwrap_or(i64::MIN));
        // Where they are too many for one message, they take turns.
        let turns = wanted.chunks(MAX_CONFIRMED);
        let turn = self.tick.rem_euclid(turns.len().max(1) as i64) as usize;
        let predicted = Vec::from_iter(turns.skip(turn).take(1).flatten().map(|&(id, _)| id));
        Inputs::new(
            ops,
            (epoch, self.origin.offset(self.tick)),
            inputs,
            &predicted,
        )
    }

    /// Notes that the ticks up to `tick` have been run.
    pub fn reach(&mut self, tick: i64, window: i64) {
        let oldest = tick - window;
        self.tick = tick;
        self.entities
            .values_mut()
            .for_each(|tracked| tracked.history.forget_before(oldest));
        self.inputs.forget_before(oldest);
        self.lifetimes
            .spawns
            .retain(|_, spawn| spawn.tick >= oldest - window);
        self.effects.forget_before(oldest - window);
    }

    /// Takes back all that the server has not reached. The world must hold confirmed values.
    pub fn end(mut self, world: &mut World) -> Vec<ClientEvent> {
        let mut events = Vec::new();
        for entity in self.in_order() {
            match is_unmatched(world, entity) {
                true => events.push(self.cancel_spawn(world, entity)),
                false => _ = world.remove_one::<Predicted>(entity),
            }
        }
        self.effects.roll_back(self.server_tick);
        events.extend(self.effects.take_lost().map(ClientEvent::EffectCancelled));
        events
    }
}
