//! Which replica is in which slot, and when one may come or go.
//!
//! Chunks of different blocks arrive in any order. They are ordered here by frame for each network
//! id, so that nothing flickers and nothing rises again.

use std::collections::VecDeque;
use std::sync::Arc;

use hecs::Entity;
use rustc_hash::FxHashMap;

use crate::schema::NetId;
use crate::snapshot::{Decoded, Meta, SLOTS};

/// How many ids, and for how many frames, moves and removals are remembered.
const MAX_NOTES: usize = 65_536;
const NOTE_FRAMES: u64 = 1024;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment {
    pub frame: u64,
    pub tick: u64,
}

/// An entity's values within a chunk.
#[derive(Debug, Clone)]
pub(super) struct Source {
    pub chunk: Arc<Decoded>,
    pub slot: usize,
    pub moment: Moment,
}

impl Source {
    pub fn meta(&self) -> Meta {
        self.chunk.storage.meta(&self.chunk.version, self.slot)
    }
}

#[derive(Debug)]
pub(super) enum Seat {
    Block(u32, usize),
    /// Between blocks, or waiting for its removal.
    Loose(Source),
}

#[derive(Debug)]
pub(super) struct Replica {
    pub entity: Entity,
    pub seat: Seat,
}

/// The newest chunk of a block, which the world reflects.
#[derive(Debug)]
pub(super) struct Applied {
    pub chunk: Option<Arc<Decoded>>,
    pub moment: Moment,
    /// The slots that have a replica seated.
    pub seated: u64,
    pub entities: [Entity; SLOTS],
}

impl Default for Applied {
    fn default() -> Self {
        Self {
            chunk: None,
            moment: Moment::default(),
            seated: 0,
            entities: [Entity::DANGLING; SLOTS],
        }
    }
}

#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Note {
    pub moved_at: u64,
    pub removed_at: u64,
}

/// An entity has gone missing from its block.
#[derive(Debug, Clone, Copy)]
pub(super) struct Absence {
    pub id: NetId,
    /// The last frame at which it was there.
    pub seen: u64,
    pub fence: u64,
}

#[derive(Debug, Default)]
pub(super) struct Replicas {
    pub by_id: FxHashMap<NetId, Replica>,
    pub by_entity: FxHashMap<Entity, NetId>,
    pub blocks: FxHashMap<u32, Box<Applied>>,
    pub absences: VecDeque<Absence>,
    notes: FxHashMap<NetId, Note>,
    note_order: VecDeque<(NetId, u64)>,
    /// Datagrams from before this frame could bring back what was forgotten, and are refused.
    pub floor: u64,
    /// Only persistent entities are left from before this frame.
    pub scene_frame: u64,
    /// The newest frame that anything in the world is from, and the newest that all of it reached.
    pub newest: Moment,
    pub whole: Option<Moment>,
    /// What every seated replica has reached, which a whole frame says before its messages run.
    pub reached: Moment,
}

impl Replicas {
    pub fn source(&self, id: NetId) -> Option<Source> {
        match &self.by_id.get(&id)?.seat {
            Seat::Loose(source) => Some(source.clone()),
            &Seat::Block(block, slot) => {
                let applied = self.blocks.get(&block)?;
                let moment = applied.moment.max(self.reached);
                Some(Source {
                    chunk: applied.chunk.clone()?,
                    slot,
                    moment,
                })
            }
        }
    }

    /// Gives an existing replica another seat, and frees the slot that it had.
    pub fn reseat(&mut self, id: NetId, seat: Seat) {
        if let Some(replica) = self.by_id.get_mut(&id) {
            let old = std::mem::replace(&mut replica.seat, seat);
            self.free(&old);
        }
    }

    fn free(&mut self, seat: &Seat) {
        if let Seat::Block(block, slot) = seat
            && let Some(applied) = self.blocks.get_mut(block)
        {
            applied.seated &= !(1 << slot);
        }
    }

    pub fn remove(&mut self, id: NetId) -> Option<Entity> {
        let replica = self.by_id.remove(&id)?;
        self.free(&replica.seat);
        if self.by_entity.get(&replica.entity) == Some(&id) {
            self.by_entity.remove(&replica.entity);
        }
        Some(replica.entity)
    }

    pub fn note(&self, id: NetId) -> Note {
        self.notes.get(&id).copied().unwrap_or_default()
    }

    pub fn note_move(&mut self, id: NetId, frame: u64) {
        self.write_note(id, frame, |note| &mut note.moved_at);
    }

    pub fn note_removal(&mut self, id: NetId, frame: u64) {
        self.write_note(id, frame, |note| &mut note.removed_at);
    }

    fn write_note(&mut self, id: NetId, frame: u64, field: fn(&mut Note) -> &mut u64) {
        let field = field(self.notes.entry(id).or_default());
        *field = frame.max(*field);
        self.note_order.push_back((id, frame));
        while let Some(&(id, frame)) = self.note_order.front() {
            if self.note_order.len() <= MAX_NOTES
                && frame.saturating_add(NOTE_FRAMES) > self.newest.frame
            {
                break;
            }
            self.note_order.pop_front();
            let note = self.note(id);
            if note.moved_at.max(note.removed_at) <= frame {
                self.notes.remove(&id);
                self.floor = self.floor.max(frame);
            }
        }
    }
}
