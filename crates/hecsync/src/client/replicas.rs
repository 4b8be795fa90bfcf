//! Which replica is in which slot, and when one may come or go.
//!
//! Chunks of different blocks arrive in any order. They are ordered here by frame for each network
//! id, so that no replica flickers, and none that was removed comes back.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use hecs::Entity;
use rustc_hash::FxHashMap;

use crate::bits::ones;
use crate::ids::{FrameNumber, Tick};
use crate::schema::NetId;
use crate::snapshot::{Decoded, Meta, Part, SLOTS, State};

/// How many ids, and for how many frames, moves and removals are remembered.
const MAX_HISTORY: usize = 65_536;
const HISTORY_FRAMES: u64 = 1024;

/// A frame, and the tick that it belongs to.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Timestamp {
    pub frame: FrameNumber,
    pub tick: Tick,
}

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
        (self.chunk.storage.parts.iter()).filter_map(|part| Some((part.kind.component()?, part)))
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

/// The last frames at which an id changed block, and left view.
#[derive(Debug, Default, Clone, Copy)]
struct History {
    moved_at: FrameNumber,
    removed_at: FrameNumber,
}

/// An entity that has gone missing from its block.
#[derive(Debug, Clone, Copy)]
struct PendingRemoval {
    id: NetId,
    /// The last frame at which it was there.
    seen: FrameNumber,
    fence: FrameNumber,
}

#[derive(Debug, Default)]
pub(super) struct Replicas {
    /// The entities that hold world-level values.
    pub globals: BTreeSet<NetId>,
    pub player: Option<NetId>,
    by_id: FxHashMap<NetId, (Entity, Location)>,
    by_entity: FxHashMap<Entity, NetId>,
    blocks: FxHashMap<u32, Box<AppliedBlock>>,
    removals: VecDeque<PendingRemoval>,
    history: FxHashMap<NetId, History>,
    history_order: VecDeque<(NetId, FrameNumber)>,
    /// Datagrams from before this frame could bring back what was forgotten, and are refused.
    pub floor: FrameNumber,
    /// Only persistent entities are left from before this frame.
    scene_frame: FrameNumber,
    /// The newest frame that anything in the world is from, and the newest that was complete.
    pub newest: Timestamp,
    complete: Option<Timestamp>,
    /// What every replica in a slot has reached, which a whole frame says before its messages run.
    reached: Timestamp,
}

impl Replicas {
    pub fn entity(&self, id: NetId) -> Option<Entity> {
        self.by_id.get(&id).map(|replica| replica.0)
    }

    pub fn id(&self, entity: Entity) -> Option<NetId> {
        self.by_entity.get(&entity).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (NetId, Entity)> {
        self.by_id.iter().map(|(&id, replica)| (id, replica.0))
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

    /// Makes `new` the block's chunk, unless it has a newer one. The entities that it no longer
    /// holds wait for their removal until the messages of `fence` are handled.
    pub fn replace_chunk(
        &mut self,
        block: u32,
        new: Option<&Arc<Decoded>>,
        time: Timestamp,
        fence: FrameNumber,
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
            let (id, seen) = (state.id(), old_time.frame);
            if let Some((_, location)) = self.by_id.get_mut(&id) {
                *location = Location::Detached(state);
                self.removals.push_back(PendingRemoval { id, seen, fence });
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
        self.history(state.id()).removed_at >= state.time.frame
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

    /// The next replica that went missing from its block, and did not only move, once the messages
    /// of its frame are among those handled up to `fence`.
    pub fn pop_removal(&mut self, fence: FrameNumber) -> Option<NetId> {
        loop {
            let PendingRemoval { id, seen, .. } =
                self.removals.pop_front_if(|r| r.fence <= fence)?;
            // If it has been in another block since, that block has the last word.
            let location = self.by_id.get(&id).map(|replica| &replica.1);
            if !matches!(location, Some(Location::Detached(state)) if state.time.frame == seen) {
                continue;
            }
            let moved_at = self.history(id).moved_at;
            if moved_at <= seen {
                // It may have left at any frame since, and be in view again in another block.
                self.note_removal(id, seen);
                return Some(id);
            }
            // It may have been out of view before the move, so no earlier tick is exact.
            self.raise_newest(moved_at);
        }
    }

    pub fn has_pending_removals(&self) -> bool {
        !self.removals.is_empty()
    }

    /// Notes that the world no longer equals any tick before `frame`.
    pub fn raise_newest(&mut self, frame: FrameNumber) {
        self.newest.frame = self.newest.frame.max(frame);
    }

    pub fn change_scene(&mut self, frame: FrameNumber) {
        self.scene_frame = frame;
        self.raise_newest(frame);
    }

    /// Notes that every replica in a slot is at `time`, or later.
    pub fn reach(&mut self, time: Timestamp) {
        (self.reached, self.newest) = (self.reached.max(time), self.newest.max(time));
    }

    /// Notes that all of a frame has been applied. Returns whether nothing newer has.
    pub fn complete(&mut self, time: Timestamp) -> bool {
        self.complete = self.complete.max(Some(time));
        self.newest = self.newest.max(time);
        self.newest == time
    }

    /// The tick that the whole world equals, if it equals one.
    pub fn whole_tick(&self) -> Option<Tick> {
        (self.complete == Some(self.newest)).then_some(self.newest.tick)
    }

    fn history(&self, id: NetId) -> History {
        self.history.get(&id).copied().unwrap_or_default()
    }

    pub fn note_move(&mut self, id: NetId, frame: FrameNumber) {
        self.note(id, frame, |history| &mut history.moved_at);
    }

    pub fn note_removal(&mut self, id: NetId, frame: FrameNumber) {
        self.note(id, frame, |history| &mut history.removed_at);
    }

    fn note(&mut self, id: NetId, frame: FrameNumber, field: fn(&mut History) -> &mut FrameNumber) {
        let field = field(self.history.entry(id).or_default());
        *field = frame.max(*field);
        self.history_order.push_back((id, frame));
        while let Some(&(id, frame)) = self.history_order.front() {
            let is_recent = frame.0.saturating_add(HISTORY_FRAMES) > self.newest.frame.0;
            if is_recent && self.history_order.len() <= MAX_HISTORY {
                break;
            }
            self.history_order.pop_front();
            let history = self.history(id);
            if history.moved_at.max(history.removed_at) <= frame {
                self.history.remove(&id);
                self.floor = self.floor.max(frame);
            }
        }
    }
}
