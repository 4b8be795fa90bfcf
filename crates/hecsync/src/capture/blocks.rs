//! All blocks by number, and what happened to them in this frame.

use std::ops::Index;

use bitvec::vec::BitVec;

use super::block::{Block, BlockFormat};
use super::needs::Needs;
use super::place::Place;
use crate::ids::FrameNumber;
use crate::reuse::clear_and_trim;
use crate::schema::NetId;

/// A block at rest is asked for its old versions once in this many frames.
const AUDIT_FRAMES: usize = 256;
/// Released blocks that keep their memory, for the next that their group needs.
const MAX_SPARE: usize = 128;
/// A moving group has a spare block ready for every this many that it has.
const BLOCKS_PER_SPARE: usize = 48;

#[derive(Debug, Default)]
pub(crate) struct Blocks {
    list: Vec<Block>,
    frame: FrameNumber,
    /// The numbers in use.
    live: BitVec,
    free: Vec<u32>,
    spare: Vec<u32>,
    /// Whether the newest of those have room for a history.
    are_spares_ready: bool,
    /// The dirty set: the blocks in which anything may have changed in this frame.
    dirty: BitVec,
    /// The same in order, once the frame is read.
    changed: Vec<u32>,
    /// The blocks that were empty at some time in this frame.
    emptied: Vec<u32>,
    /// The entities that left for another block in this frame, in the order of their old slots.
    departures: Vec<(Place, NetId)>,
    /// The blocks that `needs` speaks of, in order.
    audited: Vec<u32>,
    needs: Needs,
    audit_cursor: usize,
    must_audit_all: bool,
}

/// The blocks to fill, and to prune.
pub(super) struct Work<'a> {
    pub blocks: &'a mut [Block],
    pub changed: &'a [u32],
    pub audited: &'a [u32],
    pub needs: &'a Needs,
}

impl Blocks {
    /// One more than the highest number.
    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Released ones are among them, and are empty.
    #[cfg(feature = "cluster")]
    pub fn iter(&self) -> impl Iterator<Item = &Block> {
        self.list.iter()
    }

    /// The blocks in which anything may have changed in this frame, in order.
    pub fn changed(&self) -> &[u32] {
        &self.changed
    }

    pub fn departures(&self) -> &[(Place, NetId)] {
        &self.departures
    }

    /// The entities that left this block for another in this frame.
    pub fn departures_from(&self, block: u32) -> impl Iterator<Item = (Place, NetId)> {
        let first = (self.departures).partition_point(|(from, _)| from.block() < block);
        let rest = self.departures[first..].iter().copied();
        rest.take_while(move |(from, _)| from.block() == block)
    }

    /// The memory of old versions.
    pub fn history_bytes(&self) -> usize {
        let live = self
            .list
            .iter()
            .filter(|block| block.born != FrameNumber::NONE);
        live.map(|block| block.history.old_bytes()).sum()
    }

    pub(super) fn begin_frame(&mut self, frame: FrameNumber) {
        self.frame = frame;
        self.dirty.fill(false);
        self.changed.clear();
        clear_and_trim(&mut self.departures);
    }

    /// A block that was empty in the last frame, so that every observer has seen that.
    pub(super) fn pop_empty(&mut self) -> Option<u32> {
        loop {
            let index = self.emptied.pop()?;
            if self.live[index as usize] && self[index].occupied == 0 {
                return Some(index);
            }
        }
    }

    /// The block, entered in the dirty set.
    #[inline(always)]
    pub(super) fn touch(&mut self, index: u32) -> &mut Block {
        let block = &mut self.list[index as usize];
        if !block.is_touched(self.frame) {
            block.begin(self.frame);
            self.dirty.set(index as usize, true);
        }
        block
    }

    /// The block, for a change that observers do not see.
    pub(super) fn get_mut(&mut self, index: u32) -> &mut Block {
        &mut self.list[index as usize]
    }

    pub(super) fn list_all(&mut self) {
        self.dirty.copy_from_bitslice(&self.live);
    }

    pub(super) fn add(&mut self, format: &BlockFormat, entities: usize) -> u32 {
        let is_of_group = |&index: &u32| self[index].group == format.group;
        let index = if let Some(position) = self.spare.iter().position(is_of_group) {
            let index = self.spare.swap_remove(position);
            self.list[index as usize].revive(self.frame);
            index
        } else {
            self.insert(Block::new(format, entities, self.frame))
        };
        self.live.set(index as usize, true);
        self.dirty.set(index as usize, true);
        self.emptied.push(index);
        index
    }

    fn insert(&mut self, block: Block) -> u32 {
        if let Some(index) = self.free.pop() {
            self.list[index as usize] = block;
            return index;
        }
        if self.list.len() == self.list.capacity() {
            // Blocks are large, and where each has few entities they are most of the memory.
            self.list.reserve_exact(1 + self.list.len() / 4);
        }
        self.list.push(block);
        self.live.push(false);
        self.dirty.push(false);
        self.list.len() as u32 - 1
    }

    /// Blocks whose entities move split and merge all the time. If the group of `model`, which has
    /// `count` blocks, is short of spare ones, this makes some like it, so that those allocate nothing.
    pub(super) fn keep_spares(&mut self, format: &BlockFormat, count: usize, model: u32) {
        let wanted = (count / BLOCKS_PER_SPARE).min(MAX_SPARE / 2);
        if wanted == 0 {
            return;
        }
        let is_own = |index: &&u32| self.list[**index as usize].group == format.group;
        let spares = self.spare.iter().filter(is_own).count();
        if 4 * spares < wanted && format.layout.storage.blobs == 0 {
            self.spare.reserve(MAX_SPARE + 1 - self.spare.len());
            for _ in 0..(wanted - spares).min(MAX_SPARE - self.spare.len()) {
                let mut block = Block::new(format, format.capacity, self.frame);
                block.born = FrameNumber::NONE;
                let index = self.insert(block);
                self.spare.push(index);
            }
            self.are_spares_ready = false;
        }
        if !self.are_spares_ready && self[model].history.is_steady() {
            self.are_spares_ready = true;
            for &index in &self.spare {
                if let Ok([spare, model]) =
                    self.list.get_disjoint_mut([index as usize, model as usize])
                    && spare.group == model.group
                {
                    spare.history.reserve_like(&model.history);
                }
            }
        }
    }

    /// `is_last` says that its group ends with it.
    pub(super) fn release(&mut self, index: u32, is_last: bool) {
        self.live.set(index as usize, false);
        let block = &mut self.list[index as usize];
        block.born = FrameNumber::NONE;
        let (group, has_blobs) = (block.group, block.layout.storage.blobs > 0);
        let is_full = self.spare.len() == MAX_SPARE;
        self.spare.push(index);
        self.spare.retain(|&spare| {
            let block = &mut self.list[spare as usize];
            let stays =
                !(is_last && block.group == group || spare == index && (is_full || has_blobs));
            if !stays {
                block.discard();
                self.free.push(spare);
            }
            stays
        });
    }

    pub(super) fn vacate(&mut self, place: Place) {
        let block = self.touch(place.block());
        block.vacate(place.slot());
        if block.occupied == 0 {
            self.emptied.push(place.block());
        }
    }

    /// Notes that the entity in this slot is leaving for another block.
    pub(super) fn note_departure(&mut self, place: Place, id: NetId) {
        let changes = &mut self.touch(place.block()).changes;
        if changes.arrived & place.bit() == 0 {
            changes.departed |= place.bit();
            self.departures.push((place, id));
        }
    }

    /// Has the next frame ask about every old version.
    pub fn audit_all(&mut self) {
        self.must_audit_all = true;
    }

    /// Closes the dirty set, with some blocks at rest in it whose history may be of no more use.
    pub(super) fn work(&mut self) -> Work<'_> {
        let len = self.list.len();
        let is_all = std::mem::take(&mut self.must_audit_all);
        let step = if is_all {
            len
        } else {
            len.div_ceil(AUDIT_FRAMES)
        };
        for _ in 0..step {
            self.audit_cursor =
                (self.audit_cursor + 1) % if is_all { len } else { len.max(AUDIT_FRAMES) };
            let index = self.audit_cursor;
            if index < len && self.live[index] && self.list[index].history.has_surplus() {
                self.dirty.set(index, true);
            }
        }
        self.changed.clear();
        self.changed.reserve(len);
        (self.changed).extend(self.dirty.iter_ones().map(|index| index as u32));
        self.departures.sort_unstable();
        Work {
            blocks: &mut self.list,
            changed: &self.changed,
            audited: &self.audited,
            needs: &self.needs,
        }
    }

    /// Takes in, and empties, all that is needed of the blocks that this frame touched.
    pub fn set_needs<'a>(&mut self, parts: impl Iterator<Item = &'a mut Needs>) {
        self.needs.clear(&self.audited);
        self.audited.clear();
        self.audited.reserve(self.list.len());
        self.audited.extend(&self.changed);
        self.needs.begin(self.frame, self.list.len());
        parts.for_each(|part| self.needs.absorb(part, &self.changed));
    }
}

impl Index<u32> for Blocks {
    type Output = Block;

    #[inline(always)]
    fn index(&self, index: u32) -> &Block {
        &self.list[index as usize]
    }
}
