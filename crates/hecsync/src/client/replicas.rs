//! Which replica is in which slot, and when one may come or go.
//!
//! Chunks of different blocks arrive in any order. They are ordered here by frame for each network
//! id, so that no replica flickers, and none that was removed comes back.

use std::collections::BTreeSet;
use std::sync::Arc;

use hecs::{Entity, World};
use rustc_hash::{FxHashMap, FxHashSet};

use super::hierarchy::Hierarchy;
use super::inbox::Inbox;
use super::removals::{Removal, Removals, Tombstones};
use crate::bits::ones;
use crate::ids::{FrameNumber, Tick, Timestamp};
use crate::limits::QueueLimit;
use crate::replicated::Replicated;
use crate::schema::NetId;
use crate::snapshot::{Decoded, Meta, Part, SLOTS, State};

/// An entity's values within a chunk.
#[derive(Debug, Clone)]
pub(super) struct EntityState {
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
        self.chunk.version.id(self.slot)
    }

    pub fn meta(&self) -> Meta {
        self.chunk.storage.meta(&self.chunk.version, self.slot)
    }

    /// Its components, each by its index in the protocol.
    pub fn components(&self) -> impl Iterator<Item = (usize, &Part)> {
        self.chunk.storage.components(self.chunk.tags(self.slot))
    }

    pub fn value(&self, part: &Part) -> State {
        part.state(&self.chunk.version, self.slot)
    }
}

#[derive(Debug)]
pub(super) enum Location {
    Slot(u32, usize),
    /// Between blocks, or waiting for its removal.
    Detached(EntityState),
}

/// The newest chunk of a block, which the world reflects.
#[derive(Debug)]
struct AppliedBlock {
    chunk: Option<Arc<Decoded>>,
    time: Timestamp,
    /// The slots that have a replica.
    occupied: u64,
    entities: [Entity; SLOTS],
}

impl Default for AppliedBlock {
    fn default() -> Self {
        Self {
            chunk: None,
            time: Timestamp::default(),
            occupied: 0,
            entities: [Entity::DANGLING; SLOTS],
        }
    }
}

/// What a block's new chunk replaced.
pub(super) struct Replaced {
    pub chunk: Option<Arc<Decoded>>,
    /// The slots that hold the same entity as before, and their replicas.
    pub kept: u64,
    pub entities: [Entity; SLOTS],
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
pub(super) struct Replicas {
    /// The entities that hold world-level values.
    pub globals: BTreeSet<NetId>,
    pub player: Option<NetId>,
    by_id: FxHashMap<NetId, (Entity, Location)>,
    by_entity: FxHashMap<Entity, NetId>,
    blocks: FxHashMap<u32, Box<AppliedBlock>>,
    pub hierarchy: Hierarchy,
    pub removals: Removals,
    pub tombstones: Tombstones,
    /// The replicas that the game has despawned, whose handles mean nothing.
    lost: FxHashSet<NetId>,
    /// How many entities of the world have a marker, and are no replicas of this client.
    foreign_markers: usize,
    /// Only persistent entities are left from before this frame.
    scene_frame: FrameNumber,
    /// The newest frame that anything in the world is from, and the newest that was complete.
    pub newest: Timestamp,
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
        self.by_id.get(&id).map(|replica| replica.0)
    }

    /// Finds the replicas that the game has despawned, or cleared with its world. It costs a pass
    /// over the archetypes, unless there are new ones.
    pub fn check_handles(&mut self, world: &World) {
        let marked = world.archetypes().filter(|a| a.has::<Replicated>());
        let markers: usize = marked.map(|archetype| archetype.len() as usize).sum();
        if markers == self.by_id.len() - self.lost.len() + self.foreign_markers {
            return;
        }
        for (&id, &(entity, _)) in &self.by_id {
            if !Replicated::holds(world, entity, id) {
                self.lost.insert(id);
            }
        }
        self.by_entity.retain(|_, id| !self.lost.contains(id));
        self.foreign_markers = markers.saturating_sub(self.by_id.len() - self.lost.len());
    }

    pub fn id(&self, entity: Entity) -> Option<NetId> {
        self.by_entity.get(&entity).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (NetId, Entity)> {
        let present = self.by_id.iter().filter(|(id, _)| !self.lost.contains(id));
        present.map(|(&id, replica)| (id, replica.0))
    }

    pub fn ids(&self) -> impl Iterator<Item = NetId> {
        self.by_id.keys().copied()
    }

    pub fn state(&self, id: NetId) -> Option<EntityState> {
        match &self.by_id.get(&id)?.1 {
            Location::Detached(state) => Some(state.clone()),
            &Location::Slot(block, slot) => {
                let applied = self.blocks.get(&block)?;
                let time = applied.time.max(self.reached);
                Some(EntityState::new(applied.chunk.as_ref()?, slot, time))
            }
        }
    }

    /// The frame that a replica is at.
    pub fn frame(&self, id: NetId) -> Option<FrameNumber> {
        self.state(id).map(|state| state.time.frame)
    }

    /// Every replica exactly once, as chunks and their slots.
    pub fn chunks(&self) -> impl Iterator<Item = (&Decoded, u64)> {
        let in_slots =
            (self.blocks.values()).filter_map(|b| Some((b.chunk.as_deref()?, b.occupied)));
        let detached = self.by_id.values().filter_map(|replica| match &replica.1 {
            Location::Detached(state) => Some((&*state.chunk, 1 << state.slot)),
            Location::Slot(..) => None,
        });
        in_slots.chain(detached).filter(|&(_, slots)| slots != 0)
    }

    /// Makes `new` the block's chunk, unless it has a newer one.
    pub fn replace_chunk(
        &mut self,
        block: u32,
        new: Option<&Arc<Decoded>>,
        time: Timestamp,
        Departures {
            kept: staying,
            last_call,
        }: Departures<'_>,
    ) -> Option<Replaced> {
        let applied = self.blocks.entry(block).or_default();
        if time.frame <= applied.time.frame {
            return None;
        }
        let chunk = std::mem::replace(&mut applied.chunk, new.cloned());
        let old_time = std::mem::replace(&mut applied.time, time).max(self.reached);
        let kept = match (&chunk, new) {
            (Some(old), Some(new)) if old.storage == new.storage => {
                applied.occupied & new.mask & !old.differing(new, 0..2)
            }
            _ => 0,
        };
        let left = std::mem::replace(&mut applied.occupied, kept) & !kept;
        self.newest = self.newest.max(time);
        for state in
            ones(left).filter_map(|slot| Some(EntityState::new(chunk.as_ref()?, slot, old_time)))
        {
            // It may have left at any frame since, and be in view again in another block.
            let (id, frame) = (state.id(), old_time.frame);
            if let Some((_, location)) = self.by_id.get_mut(&id) {
                *location = Location::Detached(state);
                if staying.binary_search(&id).is_err() {
                    self.removals.push(Removal {
                        id,
                        frame,
                        last_call,
                    });
                }
            }
        }
        Some(Replaced {
            chunk,
            kept,
            entities: applied.entities,
        })
    }

    /// Whether a state of an entity without a replica is from before its removal, or its scene's.
    pub fn is_outdated(&self, state: &EntityState) -> bool {
        self.tombstones.frame(state.id()) >= state.time.frame
            || state.time.frame < self.scene_frame && !state.meta().persistent
    }

    /// Records where a replica is, in place of whatever was known of its id.
    pub fn insert(&mut self, id: NetId, entity: Entity, location: Location) {
        let slot = match location {
            Location::Slot(block, slot) => Some((block, slot)),
            Location::Detached(_) => None,
        };
        if let Some((old_entity, old_location)) = self.by_id.insert(id, (entity, location)) {
            self.vacate(&old_location);
            self.unlink(old_entity, id);
            self.lost.remove(&id);
        }
        self.by_entity.insert(entity, id);
        if let Some((block, slot)) = slot {
            let applied = self.blocks.entry(block).or_default();
            applied.occupied |= 1 << slot;
            applied.entities[slot] = entity;
        }
    }

    pub fn remove(&mut self, id: NetId) -> Option<Entity> {
        let (entity, location) = self.by_id.remove(&id)?;
        self.vacate(&location);
        self.unlink(entity, id);
        self.lost.remove(&id);
        self.removals.forget(id);
        self.hierarchy.note_presence(id, false);
        self.player.take_if(|player| *player == id);
        Some(entity)
    }

    fn vacate(&mut self, location: &Location) {
        if let Location::Slot(block, slot) = location
            && let Some(applied) = self.blocks.get_mut(block)
        {
            applied.occupied &= !(1 << slot);
        }
    }

    /// A handle that the world has given out again may be another replica's by now.
    fn unlink(&mut self, entity: Entity, id: NetId) {
        if self.id(entity) == Some(id) {
            self.by_entity.remove(&entity);
        }
    }

    /// The next replica that must go now.
    pub fn pop_removal(&mut self, inbox: &Inbox, limit: &QueueLimit) -> Option<NetId> {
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
    pub fn note_removal(&mut self, removal: Removal, limit: &QueueLimit) {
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
