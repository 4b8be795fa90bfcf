//! Which replica is in which slot, and when one may come or go.
//!
//! Chunks of different blocks arrive in any order. They are ordered here by frame for each network
//! id, so that no replica flickers, and none that was removed comes back.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use hecs::{Entity, World};
use rustc_hash::{FxHashMap, FxHashSet};

use super::handles::Handles;
use super::hierarchy::Hierarchy;
use super::inbox::Inbox;
use super::removals::{Removal, Removals, Tombstones};
use crate::bits::ones;
use crate::ids::{FrameNumber, Tick, Timestamp};
use crate::limits::QueueLimit;
use crate::prefetch::prefetch;
use crate::protocol::Replica;
use crate::replicated::Replicated;
use crate::schema::NetId;
use crate::simd::Simd;
use crate::snapshot::{Decoded, ID_LANES, Meta, Part, PartKind, State, WriteTime};

/// An entity's values within a chunk.
#[derive(Debug, Clone)]
pub(crate) struct EntityState {
    pub chunk: Arc<Decoded>,
    pub slot: usize,
    pub time: Timestamp,
}

impl EntityState {
    pub fn new(chunk: &Arc<Decoded>, slot: usize, time: Timestamp) -> Self {
        let chunk = chunk.clone();
        Self { chunk, slot, time }
    }

    pub fn id(&self) -> NetId {
        self.chunk.id(self.slot)
    }

    pub fn meta(&self) -> Meta {
        self.chunk.meta(self.slot)
    }

    /// Its components, each by its index in the protocol.
    pub fn components(&self) -> impl Iterator<Item = (usize, &Part)> {
        self.chunk.storage().components(self.chunk.tags(self.slot))
    }

    pub fn value(&self, part: &Part) -> State {
        self.chunk.state(part, self.slot)
    }

    pub fn component(&self, component: usize) -> Option<State> {
        self.components()
            .find(|&(index, _)| index == component)
            .map(|(_, part)| self.value(part))
    }

    /// When another client wrote this component, if one did.
    pub fn write_time(&self, component: usize) -> Option<WriteTime> {
        let part = self
            .chunk
            .storage()
            .parts
            .iter()
            .find(|part| part.kind == PartKind::WriteTime(component))?;
        Some(WriteTime(
            self.chunk.value(part.lanes.start, self.slot) as u16
        ))
        .filter(|time| time.0 != 0)
    }
}

#[derive(Debug)]
pub(super) enum Location {
    Slot(u32, usize),
    /// Between blocks, or waiting for its removal.
    Detached(EntityState),
}

/// A [`Location`] in few bytes, as there is one for each replica.
#[derive(Debug, Clone, Copy)]
enum Place {
    Slot(u32, u8),
    Detached,
}

/// The newest chunk of a block, which the world reflects.
#[derive(Debug, Default)]
struct AppliedBlock {
    chunk: Option<Arc<Decoded>>,
    time: Timestamp,
    /// The slots that have a replica.
    occupied: u64,
    /// By slot, for all that the chunk has.
    replicas: Box<[Replica]>,
}

/// What a block's new chunk replaced.
pub(super) struct Replaced<'a> {
    pub chunk: Option<Arc<Decoded>>,
    /// The slots that hold the same entity as before, and their replicas.
    pub kept: u64,
    pub replicas: &'a [Replica],
}

/// What a snapshot says of the entities that its chunks no longer hold.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Departures<'a> {
    /// Those that stay. Sorted.
    pub kept: &'a [NetId],
    /// The others go once the message with this number is handled.
    pub last_call: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Replicas {
    /// The entities that hold world-level values.
    pub(super) globals: BTreeSet<NetId>,
    pub(super) player: Option<NetId>,
    /// Those that this connection owns.
    pub(super) owned: BTreeSet<NetId>,
    by_id: FxHashMap<NetId, Place>,
    detached: FxHashMap<NetId, (Entity, EntityState)>,
    handles: Handles,
    blocks: FxHashMap<u32, AppliedBlock>,
    pub(super) hierarchy: Hierarchy,
    pub(super) removals: Removals,
    pub(super) tombstones: Tombstones,
    /// The replicas that the game has despawned, whose handles mean nothing.
    lost: FxHashSet<NetId>,
    /// How many entities of the world have a marker, and are no replicas of this client.
    foreign_markers: usize,
    /// Only persistent entities are left from before this frame.
    scene_frame: FrameNumber,
    /// The newest frame that anything in the world is from, and the newest that was complete.
    pub(super) newest: Timestamp,
    complete: Option<Timestamp>,
    /// The newest frame whose state is all applied. It is complete once its removals are too.
    arrived: Option<Timestamp>,
    /// What every replica in a slot has reached, which a whole frame says before its messages run.
    reached: Timestamp,
}

impl Replicas {
    pub fn entity(&self, id: NetId) -> Option<Entity> {
        self.handle(id).filter(|_| !self.lost.contains(&id))
    }

    /// The handle that its replica was given, even if the game has despawned that.
    pub fn handle(&self, id: NetId) -> Option<Entity> {
        match *self.by_id.get(&id)? {
            Place::Slot(block, slot) => Some(self.in_slot(block, slot.into())?.entity),
            Place::Detached => Some(self.detached.get(&id)?.0),
        }
    }

    /// The replica that is in a slot, or last was.
    pub fn in_slot(&self, block: u32, slot: usize) -> Option<Replica> {
        self.blocks.get(&block)?.replicas.get(slot).copied()
    }

    /// Every replica, those that the game has despawned included.
    fn all(&self) -> impl Iterator<Item = Replica> {
        let in_slots =
            (self.blocks.values()).flat_map(|b| ones(b.occupied).map(|slot| b.replicas[slot]));
        in_slots.chain((self.detached.iter()).map(|(&id, &(entity, _))| Replica { entity, id }))
    }

    /// Finds the replicas that the game has despawned, or cleared with its world. It costs a pass
    /// over the archetypes, unless there are new ones.
    pub fn check_handles(&mut self, world: &World) {
        let marked = world.archetypes().filter(|a| a.has::<Replicated>());
        let markers: usize = marked.map(|archetype| archetype.len() as usize).sum();
        if markers == self.by_id.len() - self.lost.len() + self.foreign_markers {
            return;
        }
        let is_lost = |replica: &Replica| !Replicated::holds(world, replica.entity, replica.id);
        for replica in Vec::from_iter(self.all().filter(is_lost)) {
            self.lost.insert(replica.id);
            self.handles.remove(replica);
        }
        self.foreign_markers = markers.saturating_sub(self.by_id.len() - self.lost.len());
    }

    pub fn id(&self, entity: Entity) -> Option<NetId> {
        self.handles.id(entity)
    }

    pub fn iter(&self) -> impl Iterator<Item = (NetId, Entity)> {
        let present = self
            .all()
            .filter(|replica| !self.lost.contains(&replica.id));
        present.map(|replica| (replica.id, replica.entity))
    }

    pub fn ids(&self) -> impl Iterator<Item = NetId> {
        self.by_id.keys().copied()
    }

    pub fn state(&self, id: NetId) -> Option<EntityState> {
        match *self.by_id.get(&id)? {
            Place::Detached => Some(self.detached.get(&id)?.1.clone()),
            Place::Slot(block, slot) => {
                let applied = self.blocks.get(&block)?;
                let time = applied.time.max(self.reached);
                Some(EntityState::new(applied.chunk.as_ref()?, slot.into(), time))
            }
        }
    }

    /// When the server last spoke of a replica, and what it said of these components.
    pub fn states(
        &self,
        id: NetId,
        components: &[usize],
    ) -> Option<(Timestamp, Vec<Option<State>>)> {
        let state = self.state(id)?;
        Some((
            state.time,
            components
                .iter()
                .map(|&index| state.component(index))
                .collect(),
        ))
    }

    pub fn owned(&self) -> impl Iterator<Item = NetId> {
        self.owned.iter().copied()
    }

    /// The frame that a replica is at.
    pub fn frame(&self, id: NetId) -> Option<FrameNumber> {
        Some(match *self.by_id.get(&id)? {
            Place::Detached => self.detached.get(&id)?.1.time.frame,
            Place::Slot(block, _) => self.blocks.get(&block)?.time.max(self.reached).frame,
        })
    }

    /// Every replica exactly once, as chunks and their slots.
    pub fn chunks(&self) -> impl Iterator<Item = (&Decoded, u64)> {
        let in_slots = self.blocks().map(|(_, chunk, slots)| (&**chunk, slots));
        in_slots.chain(self.detached().map(|(chunk, slot)| (chunk, 1 << slot)))
    }

    /// Each block that has replicas, with its chunk and their slots.
    pub fn blocks(&self) -> impl Iterator<Item = (u32, &Arc<Decoded>, u64)> {
        let in_use = self.blocks.iter().filter(|(_, block)| block.occupied != 0);
        in_use.filter_map(|(&number, block)| Some((number, block.chunk.as_ref()?, block.occupied)))
    }

    pub fn has_block(&self, number: u32) -> bool {
        (self.blocks.get(&number)).is_some_and(|block| block.occupied != 0)
    }

    /// The chunk and slot of each replica that is in no block.
    pub fn detached(&self) -> impl Iterator<Item = (&Decoded, usize)> {
        (self.detached.values()).map(|(_, state)| (&*state.chunk, state.slot))
    }

    /// Makes `new` the block's chunk, unless it has a newer one.
    #[inline(always)]
    pub(super) fn replace_chunk(
        &mut self,
        simd: impl Simd,
        block: u32,
        new: Option<&Arc<Decoded>>,
        time: Timestamp,
        Departures {
            kept: staying,
            last_call,
        }: Departures<'_>,
    ) -> Option<Replaced<'_>> {
        let applied = self.blocks.entry(block).or_default();
        if time.frame <= applied.time.frame {
            return None;
        }
        if new.is_some_and(|new| new.is_busy()) {
            prefetch(&*applied.replicas);
        }
        let chunk = std::mem::replace(&mut applied.chunk, new.cloned());
        let old_time = std::mem::replace(&mut applied.time, time).max(self.reached);
        let kept = match (&chunk, new) {
            (Some(old), Some(new)) if old.storage() == new.storage() => {
                applied.occupied & new.mask & !old.differing(simd, new, ID_LANES)
            }
            _ => 0,
        };
        let left = std::mem::replace(&mut applied.occupied, kept) & !kept;
        self.newest = self.newest.max(time);
        for state in
            ones(left).filter_map(|slot| Some(EntityState::new(chunk.as_ref()?, slot, old_time)))
        {
            // It may have left at any frame since, and be in view again in another block.
            let (Replica { entity, id }, frame) = (applied.replicas[state.slot], old_time.frame);
            self.by_id.insert(id, Place::Detached);
            self.detached.insert(id, (entity, state));
            if staying.binary_search(&id).is_err() {
                self.removals.push(Removal {
                    id,
                    frame,
                    last_call,
                });
            }
        }
        let width = new.map_or(0, |new| new.width());
        if width > applied.replicas.len() || width == 0 {
            let mut replicas = Vec::from(std::mem::take(&mut applied.replicas));
            replicas.reserve_exact(width.saturating_sub(replicas.len()));
            replicas.resize(width, Replica::NONE);
            applied.replicas = replicas.into();
        }
        Some(Replaced {
            chunk,
            kept,
            replicas: &applied.replicas,
        })
    }

    /// Whether a state of an entity without a replica is from before its removal, or its scene's.
    pub(super) fn is_outdated(&self, state: &EntityState) -> bool {
        self.tombstones.frame(state.id()) >= state.time.frame
            || state.time.frame < self.scene_frame && !state.meta().persistent
    }

    /// Gives their slots to those of a chunk's entities of which nothing is known, and returns
    /// these slots. [`fill_slots`](Self::fill_slots) must follow.
    pub fn claim_slots(
        &mut self,
        block: u32,
        chunk: &Decoded,
        slots: u64,
        frame: FrameNumber,
    ) -> u64 {
        let mut claimed = 0;
        for slot in ones(if frame < self.scene_frame { 0 } else { slots }) {
            let id = chunk.id(slot);
            if let Entry::Vacant(entry) = self.by_id.entry(id)
                && self.tombstones.frame(id) < frame
            {
                entry.insert(Place::Slot(block, slot as u8));
                claimed |= 1 << slot;
            }
        }
        claimed
    }

    /// Puts a replica into each of `slots`, which are claimed for their ids.
    pub fn fill_slots(&mut self, block: u32, slots: u64, replicas: &[Replica]) {
        let Some(applied) = self.blocks.get_mut(&block) else {
            return;
        };
        applied.occupied |= slots;
        for (slot, &replica) in ones(slots).zip(replicas) {
            applied.replicas[slot] = replica;
            self.handles.insert(replica);
        }
    }

    /// Records where a replica is, in place of whatever was known of its id.
    pub(super) fn insert(&mut self, id: NetId, entity: Entity, location: Location) {
        let replica = Replica { entity, id };
        let place = match location {
            Location::Slot(block, slot) => Place::Slot(block, slot as u8),
            Location::Detached(_) => Place::Detached,
        };
        if let Some(old) = self.by_id.insert(id, place) {
            self.vacate(id, old);
        }
        match location {
            Location::Slot(block, slot) => self.fill_slots(block, 1 << slot, &[replica]),
            Location::Detached(state) => {
                self.detached.insert(id, (entity, state));
                self.handles.insert(replica);
            }
        }
    }

    pub fn remove(&mut self, id: NetId) -> Option<Entity> {
        let place = self.by_id.remove(&id)?;
        self.removals.forget(id);
        self.hierarchy.note_presence(id, false);
        self.player.take_if(|player| *player == id);
        self.owned.remove(&id);
        self.vacate(id, place)
    }

    /// Forgets the handle of the replica that was in `place`, and returns it.
    fn vacate(&mut self, id: NetId, place: Place) -> Option<Entity> {
        let entity = match place {
            Place::Detached => self.detached.remove(&id)?.0,
            Place::Slot(block, slot) => {
                let applied = self.blocks.get_mut(&block)?;
                applied.occupied &= !(1 << slot);
                applied.replicas[usize::from(slot)].entity
            }
        };
        self.handles.remove(Replica { entity, id });
        self.lost.remove(&id);
        Some(entity)
    }

    /// The next replica that must go now.
    pub(super) fn pop_removal(&mut self, inbox: &Inbox, limit: &QueueLimit) -> Option<NetId> {
        loop {
            let Removal { id, frame, .. } = self.removals.pop(inbox)?;
            match self.frame(id) {
                Some(known) if known > frame => {}
                known => {
                    (self.tombstones).insert(id, frame, self.newest.frame, limit);
                    if known.is_some() {
                        return Some(id);
                    }
                }
            }
        }
    }

    /// Takes a record's word that an entity has left view.
    pub(super) fn note_removal(&mut self, removal: Removal, limit: &QueueLimit) {
        if self.by_id.contains_key(&removal.id) {
            self.removals.push(removal);
        } else {
            (self.tombstones).insert(removal.id, removal.frame, self.newest.frame, limit);
        }
    }

    pub fn change_scene(&mut self, frame: FrameNumber) {
        self.scene_frame = frame;
        // The world no longer equals any earlier tick.
        self.newest.frame = self.newest.frame.max(frame);
    }

    /// Notes that all the state of a frame is applied. Returns whether nothing newer is.
    pub fn reach(&mut self, time: Timestamp) -> bool {
        (self.reached, self.newest) = (self.reached.max(time), self.newest.max(time));
        self.arrived = self.arrived.max(Some(time));
        self.newest == time
    }

    /// The tick that the world has just become, now that its last removal is done.
    pub fn take_whole_tick(&mut self) -> Option<Tick> {
        let time = self.arrived.take_if(|_| self.removals.is_empty())?;
        self.complete = self.complete.max(Some(time));
        (self.newest == time).then_some(time.tick)
    }

    /// The tick that the whole world equals, if it equals one.
    pub fn whole_tick(&self) -> Option<Tick> {
        (self.complete == Some(self.newest)).then_some(self.newest.tick)
    }
}
