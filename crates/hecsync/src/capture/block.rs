//! Up to 64 entities with the same components, their dirty masks and their recent versions.

use std::sync::Arc;

use super::curve::{FIRST_KEY, Key};
use super::layout::Layout;
use super::positions::Positions;
use crate::ids::FrameNumber;
use crate::prefetch::prefetch;
use crate::protocol::SlotRows;
use crate::schema::{MAX_BLOB_BYTES, NetId, words};
use crate::snapshot::{History, SLOTS, Shape};

/// Fewer entities than this are faster to read one by one.
const MIN_WHOLE: u32 = 16;
/// A slot that was left is passed over for at least this many frames.
const VACANCY_FRAMES: u64 = 8;

/// What became of a block's slots in one frame.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct SlotChanges {
    /// Those that got a new entity.
    pub arrived: u64,
    /// Those whose entity left for another block.
    pub departed: u64,
    /// Those in which any part changed.
    pub dirty: u64,
}

/// What observers read comes first, in as few cache lines as it can.
#[derive(Debug)]
#[repr(C, align(64))]
pub(crate) struct Block {
    pub occupied: u64,
    /// The frame in which this number was given to this block; zero once it is released.
    pub born: FrameNumber,
    /// The frame that `changes` and `dirty` are of.
    frame: FrameNumber,
    pub(super) changes: SlotChanges,
    pub zone: u32,
    /// The interval of every part if they have the same, and else zero.
    common_interval: u32,
    pub layout: Arc<Layout>,
    pub positions: Positions,
    pub history: History,
    /// For each part: before the fill the slots to read, and after it those that changed.
    pub(super) dirty: Box<[u64]>,
    /// Each slot's row, and then each slot's table.
    rows: Box<[u32]>,
    sole_table: Option<u32>,
    /// The slots in which everything is to be read.
    pub(super) repointed: u64,
    /// The slots whose position is to be read.
    pub(super) moved: u64,
    /// The slots in which anything was read.
    pub(super) touched: u64,
    /// The slots that were left in this period of [`VACANCY_FRAMES`], and in the one before.
    vacated: [u64; 2],
    /// Where its range of the curve starts.
    pub(super) start: Key,
    pub(super) group: u32,
    pub(super) capacity: u8,
    /// Whether anything moved since its entities were last checked against its range.
    pub(super) has_moved: bool,
    /// Whether an entity left in this frame.
    has_vacated: bool,
    /// The ticks between sends that its scope asks for.
    every: u32,
}

/// What all the blocks of a group have in common.
#[derive(Debug)]
pub(super) struct BlockFormat {
    pub layout: Arc<Layout>,
    pub group: u32,
    pub zone: u32,
    pub capacity: usize,
    pub axes: usize,
    pub has_ranges: bool,
    pub every: u32,
}

impl Block {
    /// The bytes at its start that observers read.
    pub const OBSERVED_BYTES: usize = std::mem::offset_of!(Self, history) + History::OBSERVED_BYTES;

    /// A block with room for `entities` entities, which grows as more come.
    pub(super) fn new(format: &BlockFormat, entities: usize, frame: FrameNumber) -> Self {
        let (layout, width) = (&format.layout, entities.next_power_of_two());
        let mut intervals = layout.intervals.iter().map(|&own| own.max(format.every));
        let first = intervals.next().unwrap_or(0);
        Self {
            occupied: 0,
            born: frame,
            frame,
            changes: SlotChanges::default(),
            zone: format.zone,
            common_interval: if intervals.all(|other| other == first) {
                first
            } else {
                0
            },
            layout: layout.clone(),
            history: History::new(
                layout.storage.lanes,
                layout.storage.blobs,
                [width, format.capacity],
                frame,
            ),
            positions: Positions::new(format.axes, format.has_ranges, width),
            dirty: vec![0; layout.storage.parts.len()].into(),
            rows: vec![0; 2 * width].into(),
            sole_table: None,
            repointed: 0,
            moved: 0,
            touched: 0,
            vacated: [0; 2],
            start: FIRST_KEY,
            group: format.group,
            capacity: format.capacity as u8,
            has_moved: false,
            has_vacated: false,
            every: format.every,
        }
    }

    /// Uses a released block again, for the group that it had.
    pub(super) fn revive(&mut self, frame: FrameNumber) {
        self.begin(frame);
        (self.born, self.vacated) = (frame, [0; 2]);
        self.history.restart(frame);
    }

    /// Frees the memory of a released block.
    pub(super) fn discard(&mut self) {
        (self.history, self.dirty, self.rows) = Default::default();
        self.positions = Positions::new(0, false, 1);
    }

    /// Must come before a frame's first change.
    #[inline(always)]
    pub(super) fn begin(&mut self, frame: FrameNumber) {
        if self.frame != frame {
            match frame.0 / VACANCY_FRAMES - self.frame.0 / VACANCY_FRAMES {
                0 => {}
                1 => self.vacated = [0, self.vacated[0]],
                _ => self.vacated = [0; 2],
            }
            (self.frame, self.changes) = (frame, SlotChanges::default());
            (self.repointed, self.moved, self.touched, self.has_vacated) = (0, 0, 0, false);
            self.dirty.fill(0);
            self.history.begin(frame, self.occupied);
        }
    }

    /// The last frame in which anything in it may have changed.
    pub fn touched_at(&self) -> FrameNumber {
        self.frame
    }

    /// Whether anything in it may have changed in this frame.
    #[inline(always)]
    pub fn is_touched(&self, frame: FrameNumber) -> bool {
        self.frame == frame
    }

    #[inline(always)]
    pub fn changes(&self, frame: FrameNumber) -> SlotChanges {
        match self.is_touched(frame) {
            true => self.changes,
            false => SlotChanges::default(),
        }
    }

    #[inline]
    pub fn id(&self, slot: usize) -> NetId {
        self.history.current().id(slot)
    }

    #[cfg(feature = "cluster")]
    pub fn meta(&self, slot: usize) -> crate::snapshot::Meta {
        let part = self.layout.storage.parts.first();
        let part = part.filter(|part| part.kind == crate::snapshot::PartKind::Meta);
        part.map_or_else(Default::default, |part| {
            crate::snapshot::Meta::from_lanes(|lane| {
                self.history
                    .current()
                    .lane(part.lanes.start + lane)
                    .get(slot)
            })
        })
    }

    pub(super) fn len(&self) -> usize {
        self.occupied.count_ones() as usize
    }

    pub fn capacity(&self) -> usize {
        self.capacity.into()
    }

    /// About the most that one of its entities takes in full, unless it is a large one.
    pub fn entity_bits(&self) -> usize {
        self.layout.entity_bits(self.capacity())
    }

    pub(super) fn is_outgrown(&self, blob_bytes: usize) -> bool {
        blob_bytes > MAX_BLOB_BYTES
            || !self.layout.has_collection && self.layout.capacity(blob_bytes) < self.capacity()
    }

    /// Has the component at this position among an entity's own read again.
    #[inline(always)]
    pub(super) fn mark_stale(&mut self, position: usize, slot: u64) {
        // One that came from another archetype is read whole, perhaps into another block.
        if self.repointed & slot == 0 {
            self.dirty[self.layout.first_component + position] |= slot;
        }
    }

    /// Whether its bounds may have changed in this frame.
    pub(super) fn has_new_bounds(&self) -> bool {
        self.positions.axes() > 0 && (self.moved != 0 || self.has_vacated)
    }

    pub(super) fn mark_moved(&mut self, slots: u64) {
        self.moved |= slots;
    }

    /// Says where the slot's entity is in the world, and has all of it read.
    pub(super) fn point_to(&mut self, slot: usize, table: u32, row: u32) {
        let is_alone = self.occupied == 1 << slot;
        self.sole_table = Some(table).filter(|_| is_alone || self.sole_table == Some(table));
        (self.rows[slot], self.rows[self.rows.len() / 2 + slot]) = (row, table);
        self.repointed |= 1 << slot;
    }

    /// The table and the row of the slot's entity.
    pub(super) fn row(&self, slot: usize) -> (u32, u32) {
        (self.rows[self.rows.len() / 2 + slot], self.rows[slot])
    }

    #[inline(always)]
    pub(super) fn slot_rows(&self, slots: u64) -> SlotRows<'_> {
        let (rows, tables) = self.rows.split_at(self.rows.len() / 2);
        SlotRows {
            slots,
            is_whole: slots == self.occupied
                && rows.len() == SLOTS
                && slots.count_ones() >= MIN_WHOLE,
            sole_table: self.sole_table,
            tables,
            rows,
        }
    }

    /// Makes room for `entities` more.
    pub(super) fn reserve(&mut self, entities: usize) {
        let (old, width) = (
            self.history.width(),
            (self.len() + entities).next_power_of_two(),
        );
        if width > old {
            self.history.rebuild(width);
            self.positions.widen(width);
            let mut rows = vec![0; 2 * width];
            rows[..old].copy_from_slice(&self.rows[..old]);
            rows[width..][..old].copy_from_slice(&self.rows[old..]);
            self.rows = rows.into();
        }
    }

    /// Gives the entity a vacant slot: if it can, one that was not left lately, as no baseline is
    /// then likely to hold it and it costs no copies. Which ones do hold it depends on values that
    /// an observer may not see, so the choice must not.
    pub(super) fn admit(&mut self, id: NetId) -> usize {
        debug_assert!(self.len() < self.capacity());
        self.reserve(1);
        let vacant = !self.occupied & u64::MAX >> (SLOTS - self.history.width());
        let settled = vacant & !(self.vacated[0] | self.vacated[1]);
        let slot = if settled == 0 { vacant } else { settled }.trailing_zeros() as usize;
        self.occupied |= 1 << slot;
        self.changes.arrived |= 1 << slot;
        let [low, high] = words(id.0);
        self.history.set(0, slot, low);
        self.history.set(1, slot, high);
        slot
    }

    pub(super) fn vacate(&mut self, slot: usize) {
        self.occupied &= !(1 << slot);
        self.changes.arrived &= !(1 << slot);
        self.has_vacated = true;
        self.vacated[0] |= 1 << slot;
        self.history.vacate(slot);
    }

    /// Asks for what any change reads.
    #[inline(always)]
    pub(super) fn prefetch_books(&self) {
        self.history.prefetch_index();
        prefetch(&self.dirty[..]);
        prefetch(&self.rows[..self.rows.len() >> u32::from(self.sole_table.is_some())]);
    }

    /// The shortest interval among the parts of `shape` that changed in these slots in this frame.
    #[inline(always)]
    pub fn interval_of_changes(
        &self,
        frame: FrameNumber,
        shape: &Shape,
        slots: u64,
    ) -> Option<u32> {
        if self.changes(frame).dirty & slots == 0 {
            return None;
        }
        if self.common_interval != 0 && shape.parts.len() == self.layout.intervals.len() {
            return Some(self.common_interval);
        }
        let changed = (shape.parts.iter()).filter(|part| self.dirty[part.index] & slots != 0);
        let interval = changed.map(|part| self.layout.intervals[part.index]).min();
        interval.map(|interval| interval.max(self.every))
    }
}
