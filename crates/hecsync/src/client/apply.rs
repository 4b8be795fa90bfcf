//! The apply stage: from decoded chunks into the user's world.

use std::sync::Arc;

use hecs::{Entity, EntityBuilder, World};

use super::drawn::DrawnTimeline;
use super::event::{ClientEvent, Events, Remains};
use super::inbox::Inbox;
use super::removals::Removal;
use super::replicas::{Departures, EntityState, Location, Replaced, Replicas};
use super::spawner::{self, Spawner};
use super::store::{Record, Staged, StagedChunk};
use super::updates::Updates;
use super::writes::Writes;
use crate::bits::ones;
use crate::ids::{ComponentId, ConnectionId, Tick, Timestamp};
use crate::limits::QueueLimits;
use crate::prediction::Predictor;
use crate::protocol::{ComponentOps, Registry, Replica};
use crate::replicated::Replicated;
use crate::rpc::HandlerEnv;
use crate::schema::NetId;
use crate::simd::{InstructionSet, Simd, dispatch};
use crate::snapshot::{Decoded, Meta, Part, PartKind, SLOTS, State};

/// The chunks whose changes are written together, which keeps the buffers in the cache.
const GROUP_CHUNKS: usize = 16;

/// On a host, finds the server's own entity, which stands in for a replica.
type HostLookup<'a> = Option<&'a dyn Fn(NetId) -> Option<Entity>>;

/// Where one `receive` call applies what has come.
pub(crate) struct ApplyTarget<'a> {
    pub env: HandlerEnv<'a>,
    pub host: HostLookup<'a>,
}

/// All that the stage may touch. It runs no handler: hooks are queued in `events`.
pub(super) struct Apply<'a> {
    pub world: &'a mut World,
    pub host: HostLookup<'a>,
    pub registry: &'a Registry,
    pub connection: Option<ConnectionId>,
    pub limits: &'a QueueLimits,
    pub inbox: &'a Inbox,
    pub replicas: &'a mut Replicas,
    pub writes: &'a mut Writes,
    pub predictor: &'a Predictor,
    pub drawn: &'a mut DrawnTimeline,
    pub events: &'a mut Events,
    pub buffers: &'a mut Buffers,
    pub instructions: InstructionSet,
}

/// Memory that the stage reuses.
#[derive(Default)]
pub(super) struct Buffers {
    builder: EntityBuilder,
    state: State,
    updates: Updates,
    spawner: Spawner,
    /// For each chunk of a group: the one that it replaced, and the slots that are new.
    replaced: Vec<(Option<Arc<Decoded>>, u64)>,
    /// For each, the kept slots that need more than a write in place.
    unwritten: Vec<u64>,
}

/// The slots in which a part differs between two chunks of one layout.
#[inline(always)]
fn changed_slots(simd: impl Simd, part: &Part, old: &Decoded, new: &Decoded, among: u64) -> u64 {
    let changed = old.differing(simd, new, part.lanes.clone()) & among;
    changed | old.differing_blobs(new, part.blobs.clone(), among & !changed)
}

impl<'a> Apply<'a> {
    /// How a component is written. A host's world has the server's values already.
    fn ops(&self, component: usize) -> Option<&'a ComponentOps> {
        (self.registry.ops.get(component)).filter(|_| self.host.is_none())
    }

    /// Applies a snapshot's state. Its removals wait at least for the message `last_call`.
    pub fn snapshot(&mut self, staged: &mut Staged, time: Timestamp, last_call: u64) {
        let departures = Departures {
            kept: &staged.kept,
            last_call,
        };
        self.chunks(&staged.chunks, time, departures);
        for record in staged.records.drain(..) {
            self.replicas.newest = self.replicas.newest.max(time);
            self.record(record, last_call);
        }
    }

    fn record(&mut self, Record { id, state, gone }: Record, last_call: u64) {
        let gone = gone.map(|(frame, own)| Removal {
            id,
            frame,
            last_call: own.max(last_call),
        });
        // This may repeat a record whose removal is no longer remembered.
        let may_be_repeat = gone.is_some_and(|removal| {
            let last_call = removal.last_call.max(self.inbox.last_call(id));
            removal.frame <= self.replicas.tombstones.floor && last_call <= self.inbox.handled()
        });
        if let Some(state) = state.filter(|_| !may_be_repeat || self.replicas.handle(id).is_some())
        {
            self.entity(state, None);
        }
        if let Some(removal) = gone {
            self.replicas.note_removal(removal, &self.limits.tombstones);
        }
    }

    /// Brings the world up to each chunk, unless a newer one of its block was applied.
    pub fn chunks(&mut self, chunks: &[StagedChunk], time: Timestamp, departures: Departures<'_>) {
        let ops = if self.host.is_none() {
            &self.registry.ops[..]
        } else {
            &[]
        };
        for group in chunks.chunks(GROUP_CHUNKS) {
            self.buffers.unwritten.clear();
            dispatch!(self.instructions, |simd| for staged in group {
                self.replace(simd, staged, time, departures);
            });
            let Buffers {
                updates, unwritten, ..
            } = self.buffers;
            updates.write(self.world, ops, self.events, unwritten);
            let mut replaced = std::mem::take(&mut self.buffers.replaced);
            for (number, (staged, (old, arrived))) in
                group.iter().zip(replaced.drain(..)).enumerate()
            {
                let Some(new) = &staged.chunk else { continue };
                if let Some(old) = &old {
                    self.update_slots(
                        staged.block,
                        [old, new],
                        self.buffers.unwritten[number],
                        time,
                    );
                }
                if arrived != 0 {
                    self.arrivals(staged.block, new, arrived, time);
                }
            }
            self.buffers.replaced = replaced;
        }
    }

    /// Makes a chunk its block's newest, and notes in the buffers what that changes.
    #[inline(always)]
    fn replace(
        &mut self,
        simd: impl Simd,
        staged: &StagedChunk,
        time: Timestamp,
        departures: Departures<'_>,
    ) {
        let (buffers, new) = (&mut *self.buffers, staged.chunk.as_ref());
        let replaced = (self.replicas).replace_chunk(simd, staged.block, new, time, departures);
        let (
            Some(Replaced {
                chunk,
                kept,
                replicas,
            }),
            Some(new),
        ) = (replaced, new)
        else {
            buffers.replaced.push((None, 0));
            return buffers.unwritten.push(0);
        };
        let mut unwritten = 0;
        if let Some(old) = chunk.as_ref().filter(|_| kept != 0) {
            let plain = |part: &Part| match part.kind {
                PartKind::Component(i)
                    if !self.registry.ops.get(i).is_some_and(|ops| ops.has_hook()) =>
                {
                    Some(i)
                }
                _ => None,
            };
            for part in &new.storage().parts {
                if plain(part).is_none() {
                    unwritten |= changed_slots(simd, part, old, new, kept);
                }
            }
            for part in &new.storage().parts {
                if let Some(component) = plain(part)
                    && let slots @ 1.. = changed_slots(simd, part, old, new, kept & !unwritten)
                {
                    let source = (buffers.unwritten.len(), &**new);
                    (buffers.updates).push(simd, source, (component, part), slots, replicas);
                }
            }
        }
        buffers.replaced.push((chunk, new.mask & !kept));
        buffers.unwritten.push(unwritten);
    }

    /// Updates one by one the replicas that are in `slots` of both an old chunk and a new one.
    fn update_slots(
        &mut self,
        block: u32,
        chunks: [&Arc<Decoded>; 2],
        slots: u64,
        time: Timestamp,
    ) {
        for slot in ones(slots) {
            if let Some(Replica { entity, id }) = self.replicas.in_slot(block, slot) {
                let [old, new] = chunks.map(|chunk| EntityState::new(chunk, slot, time));
                let entity = self.update(entity, &old, &new);
                (self.replicas).insert(id, entity, Location::Slot(block, slot));
            }
        }
    }

    /// Takes the entities that are new to a block, by columns where they are many and plain.
    fn arrivals(&mut self, block: u32, chunk: &Arc<Decoded>, mut slots: u64, time: Timestamp) {
        // One that an owner gets may take over a predicted spawn.
        let may_match = self.predictor.has_spawns()
            && ones(slots).any(|slot| chunk.meta(slot).owner == self.connection);
        if self.host.is_none() && !may_match {
            for (tags, group) in chunk.by_tags(spawner::suitable(chunk, slots)) {
                if group.count_ones() >= spawner::MIN_ENTITIES {
                    let claimed = self.replicas.claim_slots(block, chunk, group, time.frame);
                    self.spawn_columns(block, chunk, (tags, claimed), time);
                    slots &= !claimed;
                }
            }
        }
        for slot in ones(slots) {
            self.entity(EntityState::new(chunk, slot, time), Some(block));
        }
    }

    fn spawn_columns(
        &mut self,
        block: u32,
        chunk: &Arc<Decoded>,
        (tags, slots): (u32, u64),
        time: Timestamp,
    ) {
        let (ops, mut replicas) = (&self.registry.ops, [Replica::NONE; SLOTS]);
        let replicas = &mut replicas[..slots.count_ones() as usize];
        let batch = (self.buffers.spawner).batch(self.instructions, ops, chunk, tags, slots);
        if let Some(batch) = batch {
            let entities = self.world.spawn_column_batch(batch);
            for (replica, (entity, slot)) in replicas.iter_mut().zip(entities.zip(ones(slots))) {
                *replica = Replica {
                    entity,
                    id: chunk.id(slot),
                };
            }
            for (&replica, slot) in replicas.iter().zip(ones(slots)) {
                self.announce(replica, chunk.meta(slot), time.tick);
            }
        } else {
            // This reports the value that does not decode.
            for (replica, slot) in replicas.iter_mut().zip(ones(slots)) {
                let entity = self.spawn(&EntityState::new(chunk, slot, time));
                *replica = Replica {
                    entity,
                    id: chunk.id(slot),
                };
            }
        }
        self.replicas.fill_slots(block, slots, replicas);
    }

    /// Takes an entity that turns up in a block, or alone, unless something newer is known of it.
    fn entity(&mut self, state: EntityState, block: Option<u32>) {
        let (id, frame) = (state.id(), state.time.frame);
        let entity = match self.replicas.state(id).zip(self.replicas.handle(id)) {
            None if self.replicas.is_outdated(&state) => return,
            None => self.spawn(&state),
            Some((known, _)) if frame < known.time.frame => return,
            Some((known, _)) if frame == known.time.frame && block.is_none() => return,
            Some((known, entity)) => self.update(entity, &known, &state),
        };
        let location = match block {
            Some(block) => Location::Slot(block, state.slot),
            None => Location::Detached(state),
        };
        self.replicas.insert(id, entity, location);
    }

    /// Makes a replica match `new`. If the game has despawned it, another is spawned and returned.
    fn update(&mut self, entity: Entity, old: &EntityState, new: &EntityState) -> Entity {
        let id = new.id();
        if self.host.is_none() && !Replicated::holds(self.world, entity, id) {
            self.replicas.hierarchy.set_parent(id, None, true);
            return self.spawn(new);
        }
        for (index, _) in old.components() {
            if new.components().all(|(known, _)| known != index) {
                (self.ops(index)).inspect(|ops| ops.column.remove(self.world, entity));
                self.writes.remove(id, index);
                (self.events).push(ClientEvent::Removed(entity, ComponentId(index as u16)));
            }
        }
        for (index, part) in new.components() {
            let (mut value, ops) = (new.value(part), self.ops(index));
            let before = old.components().find(|&(known, _)| known == index);
            let before = before.map(|(_, part)| (part.kind, old.value(part)));
            if (before.as_ref()).is_some_and(|(kind, old)| *kind == part.kind && *old == value) {
                continue;
            }
            let written = self.writes.remove(id, index);
            self.take_assignment(id, part, &mut value);
            if let Some(Err(error)) = ops.map(|ops| ops.column.set(self.world, entity, &value)) {
                self.events.push(ClientEvent::Report(error.into()));
                continue;
            }
            let before = before.map(|(kind, mut before)| {
                before.lanes.pop_if(|_| kind == PartKind::Assigned(index));
                written.unwrap_or(before)
            });
            match before {
                None => {
                    (self.events).push(ClientEvent::Inserted(entity, ComponentId(index as u16)))
                }
                Some(previous) if previous == value => {}
                Some(previous) => {
                    self.events.changed(index, std::iter::once(entity));
                    if self
                        .registry
                        .ops
                        .get(index)
                        .is_some_and(ComponentOps::has_hook)
                    {
                        self.events.queue_hook((entity, id), index, previous, value);
                    }
                }
            }
        }
        self.update_meta(entity, id, Some(old.meta()), new.meta());
        entity
    }

    /// Splits the assignment's number from a value that this client writes, and starts to watch it.
    fn take_assignment(&mut self, id: NetId, part: &Part, value: &mut State) {
        if let PartKind::Assigned(index) = part.kind {
            let assignment = value.lanes.pop().unwrap_or_default();
            if self.host.is_none() {
                self.writes.assign(id, index, assignment, value.clone());
            }
        }
    }

    fn spawn(&mut self, state: &EntityState) -> Entity {
        let (id, meta) = (state.id(), state.meta());
        if let Some(prefab) = (meta.prefab).and_then(|i| self.registry.prefabs.get(usize::from(i)))
        {
            prefab.add_local_components(&mut self.buffers.builder);
        }
        let entity = if let Some(find) = self.host {
            let entity = find(id).unwrap_or(Entity::DANGLING);
            if meta.prefab.is_some() {
                // The server's entity may be gone already.
                let _ = self.world.insert(entity, self.buffers.builder.build());
            }
            entity
        } else {
            let mut value = std::mem::take(&mut self.buffers.state);
            for (index, part) in state.components() {
                let Some(ops) = self.ops(index) else { continue };
                (state.chunk).read_state(
                    part.lanes.clone(),
                    part.blobs.clone(),
                    state.slot,
                    &mut value,
                );
                self.take_assignment(id, part, &mut value);
                if let Err(error) = ops.column.add(&mut self.buffers.builder, &value) {
                    self.events.push(ClientEvent::Report(error.into()));
                }
            }
            value.blobs.clear();
            self.buffers.state = value;
            let components = self.buffers.builder.add(Replicated::with_id(id));
            match self.predictor.match_of(self.world, components) {
                Some(entity) => self.take_over(entity),
                None => self.world.spawn(components.build()),
            }
        };
        self.announce(Replica { entity, id }, meta, state.time.tick);
        entity
    }

    /// Makes a predicted spawn the replica that is being built. It keeps only its local components.
    fn take_over(&mut self, entity: Entity) -> Entity {
        self.registry
            .ops
            .iter()
            .for_each(|ops| ops.column.remove(self.world, entity));
        let _ = self.world.insert(entity, self.buffers.builder.build());
        entity
    }

    /// Raises the events of a replica that has just been spawned.
    #[inline]
    fn announce(&mut self, Replica { entity, id }: Replica, meta: Meta, tick: Tick) {
        if meta.global {
            self.replicas.globals.insert(id);
        } else {
            self.events.push(ClientEvent::Spawned(entity));
            if self.drawn.is_enabled {
                self.drawn.spawn(entity, tick);
            }
        }
        self.replicas.hierarchy.note_presence(id, true);
        if meta != Meta::default() || self.replicas.player == Some(id) {
            self.update_meta(entity, id, None, meta);
        }
    }

    /// Follows a change of owner, parent or player, and raises its events.
    fn update_meta(&mut self, entity: Entity, id: NetId, old: Option<Meta>, new: Meta) {
        let (replicas, events) = (&mut *self.replicas, &mut *self.events);
        let is_mine = |meta: Meta| meta.owner.is_some() && meta.owner == self.connection;
        let (was_mine, mine) = (old.is_some_and(is_mine), is_mine(new));
        if old.is_some_and(|old| old.global != new.global) && !replicas.globals.remove(&id) {
            replicas.globals.insert(id);
        }
        if old.is_some_and(|old| old.owner != new.owner) {
            events.push(ClientEvent::OwnerChanged(entity, new.owner));
        }
        match (was_mine, mine) {
            (false, true) => {
                replicas.owned.insert(id);
                events.push(ClientEvent::OwnershipGained(entity));
            }
            (true, false) => {
                replicas.owned.remove(&id);
                events.push(ClientEvent::OwnershipLost(entity));
            }
            _ => {}
        }
        if old.and_then(|old| old.parent) != new.parent {
            (replicas.hierarchy).set_parent(id, new.parent, old.is_none());
        }
        if !(mine && new.player) {
            replicas.player.take_if(|player| *player == id);
        } else if !(was_mine && old.is_some_and(|old| old.player)) {
            replicas.player = Some(id);
            events.push(ClientEvent::LocalPlayer(entity));
        }
    }

    /// Raises the events for the parents that have changed, come or gone.
    pub fn parents(&mut self) {
        for child in self.replicas.hierarchy.settle() {
            if let Some(entity) = self.replicas.entity(child) {
                self.events.push(ClientEvent::ParentChanged(entity));
            }
        }
    }

    /// Despawns the replicas that have left view, and that no message waits for.
    pub fn removals(&mut self) {
        while let Some(id) = (self.replicas).pop_removal(self.inbox, &self.limits.tombstones) {
            self.despawn(id, self.drawn.is_enabled);
        }
        self.parents();
    }

    /// With `may_stay`, its entity stays in the world until it has been drawn to its end.
    fn despawn(&mut self, id: NetId, may_stay: bool) {
        let last = may_stay.then(|| self.replicas.state(id)).flatten();
        let Some(mut entity) = self.replicas.remove(id) else {
            return;
        };
        self.writes.remove_entity(id);
        let is_global = self.replicas.globals.remove(&id);
        let marker = self.host.map_or(id, |_| Replicated::LINGERING);
        let is_held = Replicated::holds(self.world, entity, marker);
        let stays =
            is_held && !is_global && self.host.is_none() && !self.predictor.is_ahead(entity);
        if let Some(last) = last.filter(|_| stays) {
            let (tick, end) = (last.time.tick, self.replicas.newest.tick);
            self.drawn
                .despawn(self.world, (entity, id), (tick, last.meta().parent), end);
            return self
                .events
                .push(ClientEvent::Despawned(entity, Remains::none(id)));
        }
        let mut remains = if is_held {
            Remains::take(self.world, entity, id)
        } else {
            Remains::none(id)
        };
        if Replicated::is_other(self.world, entity, id) && self.host.is_none() {
            entity = Entity::DANGLING;
        }
        if !is_global {
            let drawn = self
                .drawn
                .is_enabled
                .then(|| std::mem::replace(&mut remains, Remains::none(id)));
            self.events.push(ClientEvent::Despawned(entity, remains));
            drawn
                .into_iter()
                .for_each(|remains| self.events.push(ClientEvent::Vanished(entity, remains)));
        }
    }

    /// Despawns the replicas that match, in the order of their ids.
    pub fn despawn_where(&mut self, matches: impl Fn(EntityState) -> bool) {
        let mut ids: Vec<_> = self.replicas.ids().collect();
        ids.retain(|&id| self.replicas.state(id).is_none_or(&matches));
        ids.sort_unstable();
        self.drawn.release(None, self.world, self.events);
        ids.into_iter().for_each(|id| self.despawn(id, false));
        self.parents();
    }
}
