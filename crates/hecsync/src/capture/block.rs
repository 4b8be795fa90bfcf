//! Up to 64 entities with the same components, their dirty masks and their recent versions.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::bounds::Bounds;
use super::curve::{FIRST_KEY, Key};
use super::layout::Layout;
use crate::bits::BitWriter;
use crate::ids::FrameNumber;
use crate::prefetch::prefetch;
use crate::schema::{Blob, MAX_BLOB_BYTES, NetId};
use crate::snapshot::{SLOTS, Shape, Version};

/// Beyond this many old versions, unused ones are freed instead of kept for reuse.
const SPARE_VERSIONS: usize = 10;

/// One entity as it was at one frame.
#[derive(Debug, Clone)]
pub(crate) struct PinnedEntity {
    pub layout: Arc<Layout>,
    pub version: Arc<Version>,
    pub slot: usize,
}

impl PinnedEntity {
    pub fn id(&self) -> NetId {
        self.version.id(self.slot)
    }

    pub fn has_values_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.layout.storage.parts, &other.layout.storage.parts);
        ours.len() == theirs.len()
            && ours.iter().zip(theirs).all(|(a, b)| {
                a.kind == b.kind
                    && a.state(&self.version, self.slot) == b.state(&other.version, other.slot)
            })
    }

    /// Whether none of its values is too large to send.
    pub fn fits(&self) -> bool {
        (self.version.blobs.iter().flatten()).all(|blob| blob.len() <= MAX_BLOB_BYTES)
    }
}

/// All that a chunk of a wholly visible block depends on.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ShareKey {
    pub shape: usize,
    pub base_frame: FrameNumber,
    pub base_mask: u64,
    pub moving: u64,
    pub span: u64,
}

/// A chunk, and what its encoder found.
#[derive(Debug, Default)]
pub(crate) struct Encoding {
    pub key: ShareKey,
    pub bits: BitWriter,
    pub moving: u64,
    pub differs: bool,
    pub part_bits: Vec<u32>,
}

/// The chunks made of a block in one frame, for observers that need the same.
#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub frame: FrameNumber,
    pub used: usize,
    pub encodings: Vec<Encoding>,
}

/// What observers read comes first, in as few cache lines as it can.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Block {
    pub layout: Arc<Layout>,
    pub current: Arc<Version>,
    pub zone: u32,
    /// The frame in which this number was given to this block; zero once it is released.
    pub born: FrameNumber,
    pub occupied: u64,
    /// The slots that got a new entity in this frame.
    pub arrived: u64,
    /// The slots in which any part changed in this frame.
    pub(super) any_dirty: u64,
    /// The interval of every part, if they have the same.
    common_interval: Option<u32>,
    /// For each part, the slots that changed in this frame.
    pub(super) dirty: Vec<u64>,
    /// For each part, the ticks between the sends that it causes.
    intervals: Vec<u32>,
    /// For each lane, the frame of its last change.
    pub changed_at: Vec<FrameNumber>,
    /// The entities that left for another block in this frame, and the slots that they had.
    pub departures: Vec<(usize, NetId)>,
    /// Each axis of each slot; not a number where vacant.
    pub positions: Vec<[f64; SLOTS]>,
    pub bounds: Bounds,
    pub shared: Mutex<Shared>,
    pub(super) group: u32,
    pub(super) capacity: usize,
    /// Where its range of the curve starts.
    pub(super) start: Key,
    pub(super) listed: bool,
    /// The slots to gather, and those of them that point to another row than before.
    pub(super) touched: u64,
    pub(super) repointed: u64,
    /// Whether anything moved since its entities were last checked against its range.
    pub(super) has_moved: bool,
    pub(super) tables: [u32; SLOTS],
    pub(super) rows: [u32; SLOTS],
    spare: VecDeque<Arc<Version>>,
}

impl Block {
    pub(super) fn new(layout: Arc<Layout>, capacity: usize, axes: usize, every: u32) -> Self {
        let storage = &layout.storage;
        let intervals: Vec<_> = layout
            .intervals
            .iter()
            .map(|&interval| interval.max(every))
            .collect();
        Self {
            current: Arc::new(Version::new(storage.lanes, storage.blobs, capacity)),
            zone: 0,
            born: FrameNumber::NONE,
            occupied: 0,
            arrived: 0,
            dirty: vec![0; storage.parts.len()],
            any_dirty: 0,
            common_interval: (intervals.first().copied())
                .filter(|first| intervals.iter().all(|other| other == first)),
            intervals,
            changed_at: vec![FrameNumber::NONE; storage.lanes],
            departures: Vec::new(),
            positions: vec![[f64::NAN; SLOTS]; axes],
            bounds: Bounds::EMPTY,
            shared: Mutex::default(),
            group: 0,
            capacity,
            start: FIRST_KEY,
            listed: false,
            touched: 0,
            repointed: 0,
            has_moved: false,
            tables: [0; SLOTS],
            rows: [0; SLOTS],
            spare: VecDeque::new(),
            layout,
        }
    }

    pub(super) fn begin_frame(&mut self) {
        (self.listed, self.arrived, self.touched, self.repointed) = (false, 0, 0, 0);
        self.any_dirty = 0;
        self.dirty.fill(0);
        self.departures.clear();
    }

    pub(super) fn release(&mut self) {
        (self.born, self.spare, self.current) = Default::default();
        self.shared = Mutex::default();
    }

    pub(super) fn len(&self) -> usize {
        self.occupied.count_ones() as usize
    }

    pub(super) fn is_outgrown(&self, blob_bytes: usize) -> bool {
        blob_bytes > MAX_BLOB_BYTES
            || !self.layout.has_collection && self.layout.capacity(blob_bytes) < self.capacity
    }

    pub(super) fn point_to(&mut self, slot: usize, table: u32, row: u32) {
        (self.tables[slot], self.rows[slot]) = (table, row);
        self.touched |= 1 << slot;
        self.repointed |= 1 << slot;
    }

    /// Gives the entity the lowest vacant slot.
    pub(super) fn admit(&mut self, frame: FrameNumber, id: NetId) -> usize {
        let slot = self.occupied.trailing_ones() as usize;
        debug_assert!(slot < self.capacity);
        self.occupied |= 1 << slot;
        self.arrived |= 1 << slot;
        self.make_writable(frame);
        self.changed_at[..2].fill(frame);
        self.version_mut().set_id(slot, id);
        slot
    }

    pub(super) fn vacate(&mut self, slot: usize) {
        self.occupied &= !(1 << slot);
        self.arrived &= !(1 << slot);
        self.positions
            .iter_mut()
            .for_each(|axis| axis[slot] = f64::NAN);
        if let Some(version) = Arc::get_mut(&mut self.current) {
            version
                .blobs
                .iter_mut()
                .for_each(|column| column[slot] = Blob::default());
        }
    }

    /// Makes `current` a version that no observer holds, reusing an old one where it can.
    pub(super) fn make_writable(&mut self, frame: FrameNumber) {
        if Arc::strong_count(&self.current) > 1 {
            let unused = self
                .spare
                .iter()
                .position(|version| Arc::strong_count(version) == 1);
            let next = match unused.and_then(|index| self.spare.remove(index)) {
                None => Arc::new(Version::clone(&self.current)),
                Some(mut old) => {
                    let version = Arc::make_mut(&mut old);
                    for (lane, &changed_at) in self.changed_at.iter().enumerate() {
                        if changed_at > version.frame {
                            version.lanes[lane] = self.current.lanes[lane];
                        }
                    }
                    version.blobs.clone_from(&self.current.blobs);
                    old
                }
            };
            self.spare
                .push_back(std::mem::replace(&mut self.current, next));
            if self.spare.len() > SPARE_VERSIONS {
                self.spare
                    .pop_front_if(|version| Arc::strong_count(version) == 1);
            }
        }
        self.version_mut().frame = frame;
    }

    /// The first step towards [`prefetch_columns`](Self::prefetch_columns).
    pub(super) fn prefetch_versions(&self) {
        self.prefetch_header();
        prefetch(&self.dirty[..]);
        self.spare
            .iter()
            .take(2)
            .for_each(|version| prefetch(&**version));
    }

    /// Asks for what an observer reads to find this block's changes.
    pub fn prefetch_header(&self) {
        prefetch(&*self.current);
        prefetch(&self.changed_at[..]);
    }

    /// Asks for the lanes that changed lately, as they are likely to change again.
    pub(super) fn prefetch_columns(&self, frame: FrameNumber) {
        prefetch(&self.positions[..]);
        for version in self.spare.front().into_iter().chain([&self.current]) {
            self.prefetch_lanes(version, FrameNumber(frame.0.saturating_sub(2)));
        }
    }

    /// Asks for the lanes of one of its versions that changed after `frame`.
    pub fn prefetch_lanes(&self, version: &Version, frame: FrameNumber) {
        let lanes = version.lanes.iter().zip(&self.changed_at);
        lanes
            .filter(|(_, changed_at)| **changed_at > frame)
            .for_each(|(lane, _)| prefetch(lane));
    }

    pub(super) fn version_mut(&mut self) -> &mut Version {
        Arc::make_mut(&mut self.current)
    }

    /// The shortest interval among the parts of `shape` that changed in these slots.
    #[inline]
    pub fn interval_of_changes(&self, shape: &Shape, slots: u64) -> Option<u32> {
        if self.any_dirty & slots == 0 {
            return None;
        }
        if self.common_interval.is_some() && shape.parts.len() == self.dirty.len() {
            return self.common_interval;
        }
        let changed = shape
            .parts
            .iter()
            .filter(|part| self.dirty[part.index] & slots != 0);
        changed.map(|part| self.intervals[part.index]).min()
    }

    pub(super) fn history_bytes(&self) -> usize {
        let held = self
            .spare
            .iter()
            .filter(|version| Arc::strong_count(version) > 1)
            .count();
        if held == 0 {
            0
        } else {
            held * self.current.heap_bytes()
        }
    }
}
