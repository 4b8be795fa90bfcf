//! The values of one block, now and at the frames that serve as baselines.
//!
//! A version is a row of column numbers: two for each lane, with its low and its high 16 bits,
//! and one for each blob. Versions share each column that did not change between them, so the
//! history holds only what changed, and of a lane that moves by small steps only the low half.

use std::ops::Range;

use super::columns::{Columns, Extent};
use super::pool::{BLANK, Pool};
use super::{SLOTS, State};
use crate::aligned::AlignedVec;
use crate::bits::ones;
use crate::ids::FrameNumber;
use crate::prefetch::prefetch;
use crate::schema::Blob;
use crate::simd::Simd;

/// A block that changes in every frame needs this many old versions for a short round trip. If it
/// has room for fewer, it gets room for half as many again at once.
const STEADY_VERSIONS: usize = 8;
/// Narrower blocks are too many for room in advance, and grow as they need to.
const MIN_STEADY_WIDTH: usize = 32;
/// Entities with more lanes than this have them bundled, if their blocks are narrow enough.
const MAX_UNBUNDLED_LANES: usize = 16;

/// Names a version for as long as it is needed.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct VersionId(u32);

/// A version lasts from `since` to the next one.
#[derive(Debug, Clone, Copy)]
struct Span {
    since: FrameNumber,
    /// The slots that held an entity in any of its finished frames.
    used: u64,
    id: VersionId,
}

/// The frames whose versions are still needed, as of one frame.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NeededFrames<'a> {
    pub as_of: FrameNumber,
    /// Bit n stands for n frames before `as_of`.
    pub ages: u64,
    /// Any others, each after its block's number.
    pub older: &'a [(u32, FrameNumber)],
}

impl NeededFrames<'_> {
    pub fn is_empty(&self) -> bool {
        self.ages == 0 && self.older.is_empty()
    }

    #[inline(always)]
    fn meets(&self, frames: Range<FrameNumber>) -> bool {
        if frames.end > self.as_of {
            return true;
        }
        let (newest, count) = (self.as_of - frames.end + 1, frames.end - frames.start);
        let first = self
            .ages
            .unbounded_shr(newest.min(64) as u32)
            .trailing_zeros();
        u64::from(first) < count.min(64)
            || self.older.iter().any(|(_, frame)| frames.contains(frame))
    }
}

/// Lanes to read again, and in which slots.
#[derive(Debug, Clone)]
pub(crate) struct Update {
    pub lanes: Range<usize>,
    pub slots: u64,
    /// Whether those are all that are in use, and every other slot of 64 is given some value too.
    pub is_whole: bool,
}

/// What observers read comes first.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct History {
    extent: Extent,
    /// The columns of a version that are halves of lanes, and all of them.
    half_count: u32,
    row_len: u32,
    current: VersionId,
    rows: Vec<u32>,
    halves: Pool<u16, SLOTS>,
    blobs: Pool<Blob>,
    /// The first `live` are the versions, oldest first. The others only hold unused ids.
    spans: Vec<Span>,
    live: usize,
    /// The frame that writes belong to.
    frame: FrameNumber,
    /// The slots that some baseline may hold. The others are written in place.
    exposed: u64,
    /// The slots in use before this frame.
    present: u64,
    /// How many halves changed for those, in this frame and in the one before.
    moving: [u16; 2],
    /// How many halves of the current version are not blank.
    filled: u32,
}

impl History {
    /// The bytes at its start that observers read.
    pub const OBSERVED_BYTES: usize =
        std::mem::offset_of!(Self, blobs) + size_of::<AlignedVec<Blob>>();

    /// It has room for `width` slots, and will never need more than `capacity`.
    pub fn new(
        lanes: usize,
        blobs: usize,
        [width, capacity]: [usize; 2],
        frame: FrameNumber,
    ) -> Self {
        let per_column = SLOTS / capacity.next_power_of_two();
        let extent = Extent {
            lanes: lanes as u32,
            width: width as u16,
            shift: if lanes > MAX_UNBUNDLED_LANES {
                per_column.min(MAX_UNBUNDLED_LANES).ilog2() as u16
            } else {
                0
            },
        };
        let bundles = extent.bundles();
        let mut history = Self {
            extent,
            half_count: 2 * bundles as u32,
            row_len: (2 * bundles + blobs) as u32,
            halves: Pool::new(bundles + bundles / 2, extent.stride()),
            blobs: if blobs == 0 {
                Pool::default()
            } else {
                Pool::new(blobs, width)
            },
            ..Self::default()
        };
        history.restart(frame);
        history
    }

    /// Forgets every version, and keeps the memory.
    pub fn restart(&mut self, frame: FrameNumber) {
        (self.current, self.live, self.filled) = (VersionId(0), 1, 0);
        self.spans.clear();
        self.spans.reserve_exact(1);
        self.spans.push(Span {
            since: frame,
            used: 0,
            id: self.current,
        });
        self.rows.clear();
        self.rows.resize(self.row_len as usize, BLANK);
        self.halves.clear(self.extent.stride());
        self.blobs.clear(self.width());
        (self.frame, self.exposed, self.present, self.moving) = (frame, 0, 0, [0; 2]);
    }

    #[inline(always)]
    pub fn width(&self) -> usize {
        self.extent.width()
    }

    /// The frame of the last change that a baseline could miss.
    #[inline(always)]
    pub fn changed_at(&self) -> FrameNumber {
        self.spans[self.live - 1].since
    }

    #[inline(always)]
    fn row_start(&self, VersionId(id): VersionId) -> usize {
        id as usize * self.row_len as usize
    }

    #[inline(always)]
    fn row(&self, id: VersionId) -> &[u32] {
        &self.rows[self.row_start(id)..][..self.row_len as usize]
    }

    #[inline(always)]
    fn version(&self, id: VersionId) -> Columns<'_> {
        let (halves, blobs) = self.row(id).split_at(self.half_count as usize);
        let values = (self.halves.values(), self.blobs.values());
        Columns::new(values, (halves.as_chunks().0, blobs), self.extent)
    }

    #[inline(always)]
    pub fn current_id(&self) -> VersionId {
        self.current
    }

    #[inline(always)]
    pub fn current(&self) -> Columns<'_> {
        self.version(self.current)
    }

    /// The version that was current at `frame`, which was named as needed at each pruning since.
    #[inline(always)]
    pub fn at(&self, id: VersionId, frame: FrameNumber) -> Columns<'_> {
        debug_assert_eq!(
            (self.spans[..self.live]
                .iter()
                .rfind(|span| span.since <= frame))
            .map(|span| span.id),
            Some(id)
        );
        self.version(id)
    }

    /// Must come before a frame's writes. `occupied` has the slots in use since the last call.
    #[inline(always)]
    pub fn begin(&mut self, frame: FrameNumber, occupied: u64) {
        let [last, before] = self.moving;
        let last = if frame == self.frame + 1 { last } else { 0 };
        let steady = usize::from(last.min(before)).min(self.half_count as usize) * STEADY_VERSIONS;
        if steady > 0
            && self.width() >= MIN_STEADY_WIDTH
            && (steady >= self.halves.room() || self.spans.capacity() <= STEADY_VERSIONS)
        {
            self.reserve(self.filled as usize + steady * 3 / 2);
        }
        (self.frame, self.present, self.moving) = (frame, occupied, [0, last]);
        self.exposed |= occupied;
        self.spans[self.live - 1].used |= occupied;
    }

    #[cold]
    fn reserve(&mut self, halves: usize) {
        let more = (2 * STEADY_VERSIONS).saturating_sub(self.spans.len());
        if halves > self.halves.room() {
            self.halves.reserve(halves, self.extent.stride());
        }
        self.spans.reserve_exact(more);
        self.rows.reserve_exact(more * self.row_len as usize);
    }

    /// Whether it has made room to change in every frame.
    pub fn is_steady(&self) -> bool {
        self.spans.capacity() > STEADY_VERSIONS
    }

    /// Makes as much room as a steady one has, unless it is that already.
    pub fn reserve_like(&mut self, other: &Self) {
        if other.is_steady() && !self.is_steady() {
            self.reserve(other.halves.room());
        }
    }

    /// Gives the columns room for `width` slots, which is no less than now, and frees spare ones.
    pub fn rebuild(&mut self, width: usize) {
        let halves = self
            .halves
            .rebuild(1 << self.extent.shift, self.width(), width);
        let has_blobs = self.row_len > self.half_count;
        let blobs = if has_blobs {
            self.blobs.rebuild(1, self.width(), width)
        } else {
            Vec::new()
        };
        self.extent.width = width as u16;
        let mut ids = 0;
        for version in 0..self.live {
            let id = self.spans[version].id;
            let (start, split) = (self.row_start(id), self.half_count as usize);
            for (column, number) in self.rows[start..][..self.row_len as usize]
                .iter_mut()
                .enumerate()
            {
                *number = if column < split { &halves } else { &blobs }[*number as usize];
            }
            ids = ids.max(id.0 + 1);
        }
        self.spans.retain(|span| span.id.0 < ids);
        self.spans.shrink_to_fit();
        self.rows.truncate(self.row_start(VersionId(ids)));
        self.rows.shrink_to_fit();
    }

    /// Whether it has old versions, or room for them.
    pub fn has_surplus(&self) -> bool {
        self.live > 1 || self.has_spare_room()
    }

    pub fn has_spare_room(&self) -> bool {
        let is_loose = |used: usize, room: usize| room > 1 + used + used / 2;
        is_loose(self.halves.used(), self.halves.room())
            || is_loose(self.blobs.used(), self.blobs.room())
    }

    #[inline(always)]
    fn start_version(&mut self) {
        let (from, row_len) = (self.row_start(self.current), self.row_len as usize);
        if self.live == self.spans.len() {
            self.add_id();
        }
        let span = &mut self.spans[self.live];
        (span.since, span.used, self.current) = (self.frame, 0, span.id);
        self.live += 1;
        let to = self.row_start(self.current);
        self.rows.copy_within(from..from + row_len, to);
    }

    #[cold]
    fn add_id(&mut self) {
        let (since, used, id) = (self.frame, 0, VersionId(self.spans.len() as u32));
        if self.spans.len() == self.spans.capacity() {
            let more = 1 + self.spans.len() / 4;
            self.spans.reserve_exact(more);
            self.rows.reserve_exact(more * self.row_len as usize);
        }
        self.spans.push(Span { since, used, id });
        self.rows
            .resize(self.rows.len() + self.row_len as usize, BLANK);
    }

    /// Where in `rows` the current version names `column`, and whether a new column must go there
    /// before `slots` are changed. If a baseline may hold those, it starts this frame's version.
    #[inline(always)]
    fn entry(&mut self, column: usize, slots: u64) -> (usize, bool) {
        let is_exposed = slots & self.exposed != 0;
        if is_exposed && self.changed_at() != self.frame {
            self.start_version();
        }
        let entry = self.row_start(self.current) + column;
        let previous = self
            .spans
            .get(self.live.wrapping_sub(2))
            .filter(|_| is_exposed);
        let is_shared = previous.is_some_and(|span| self.row(span.id)[column] == self.rows[entry]);
        (entry, is_shared || self.rows[entry] == BLANK)
    }

    /// A half of a lane of the current version, in which `slots` may be changed.
    #[inline(always)]
    fn half_mut(&mut self, lane: usize, half: usize, slots: u64) -> &mut [u16] {
        let ((bundle, offset), stride) = (self.extent.locate(lane), self.extent.stride());
        let (entry, is_shared) = self.entry(2 * bundle + half, slots);
        if is_shared {
            self.filled += u32::from(self.rows[entry] == BLANK);
            self.rows[entry] = self.halves.duplicate(self.rows[entry], stride);
        }
        &mut self.halves.column_mut(self.rows[entry], stride)[offset..]
    }

    /// Changes `slots` of a half to those of `new`, which has the value of every slot in use. A
    /// block of that width has no bundles.
    #[inline(always)]
    fn replace_half(&mut self, half: usize, slots: u64, new: &[u16; SLOTS]) {
        let (entry, is_shared) = self.entry(half, slots);
        if is_shared {
            self.filled += u32::from(self.rows[entry] == BLANK);
            // Unless this frame has a version of its own, baselines hold the other slots.
            self.rows[entry] = match slots & self.exposed != 0 || self.exposed == 0 {
                true => self.halves.take(SLOTS),
                false => self.halves.duplicate(BLANK, SLOTS),
            };
        }
        let column = self.halves.column_mut(self.rows[entry], SLOTS);
        if slots & self.exposed != 0 || self.exposed == 0 {
            column.copy_from_slice(new);
        } else {
            ones(slots).for_each(|slot| column[slot] = new[slot]);
        }
    }

    /// Returns whether the value changed.
    pub fn set(&mut self, lane: usize, slot: usize, value: u32) -> bool {
        let difference = self.current().lane(lane).get(slot) ^ value;
        for half in (0..2).filter(|half| (difference >> (16 * half)) as u16 != 0) {
            self.half_mut(lane, half, 1 << slot)[slot] = (value >> (16 * half)) as u16;
        }
        difference != 0
    }

    /// Returns whether the value changed.
    pub fn set_blob(&mut self, field: usize, slot: usize, blob: &Blob) -> bool {
        let is_new = self.present >> slot & 1 == 0;
        if !is_new && self.current().blobs(field)[slot].same(blob) {
            return false;
        }
        self.replace_blob(field, slot, blob.clone());
        true
    }

    fn replace_blob(&mut self, field: usize, slot: usize, blob: Blob) {
        let (entry, is_shared) = self.entry(self.half_count as usize + field, 1 << slot);
        if is_shared {
            self.rows[entry] = self.blobs.duplicate(self.rows[entry], self.width());
        }
        self.blobs.column_mut(self.rows[entry], self.extent.width())[slot] = blob;
    }

    /// Lets go of the blobs of an entity that leaves.
    pub fn vacate(&mut self, slot: usize) {
        self.present &= !(1 << slot);
        for field in 0..(self.row_len - self.half_count) as usize {
            self.replace_blob(field, slot, Blob::default());
        }
    }

    /// Returns whether anything changed.
    pub fn set_state(&mut self, lane: usize, field: usize, slot: usize, state: &State) -> bool {
        let mut changed = false;
        for (lane, &value) in (lane..).zip(&state.lanes) {
            changed |= self.set(lane, slot, value);
        }
        for (field, blob) in (field..).zip(&state.blobs) {
            changed |= self.set_blob(field, slot, blob);
        }
        changed
    }

    /// Takes in lanes of [`width`](Self::width) values each. Returns the slots that changed.
    #[inline(always)]
    pub fn update(&mut self, simd: impl Simd, update: Update, values: &[u32]) -> u64 {
        let (
            Update {
                lanes,
                slots,
                is_whole,
            },
            width,
            mut all,
        ) = (update, self.width(), 0);
        for (index, lane) in lanes.enumerate() {
            let (new, old) = (&values[index * width..][..width], self.current().lane(lane));
            let mut changed = [0; 2];
            if let Some(new) = new.first_chunk().filter(|_| is_whole) {
                let new = simd.split(new);
                changed[0] = simd.differing_halves(&new[0], old.low) & slots;
                changed[1] = simd.differing_halves(&new[1], old.high) & slots;
                for half in 0..2 {
                    if changed[half] != 0 {
                        self.replace_half(2 * lane + half, changed[half], &new[half]);
                    }
                }
            } else {
                for slot in ones(slots) {
                    let difference = new[slot] ^ old.get(slot);
                    changed[0] |= u64::from(difference as u16 != 0) << slot;
                    changed[1] |= u64::from(difference >> 16 != 0) << slot;
                }
                for (half, slots) in changed.into_iter().enumerate() {
                    if slots != 0 {
                        let column = self.half_mut(lane, half, slots);
                        for slot in ones(slots) {
                            column[slot] = (new[slot] >> (16 * half)) as u16;
                        }
                    }
                }
            }
            let moving = changed.map(|slots| u16::from(slots & self.present != 0));
            self.moving[0] = self.moving[0].saturating_add(moving[0] + moving[1]);
            all |= changed[0] | changed[1];
        }
        all
    }

    /// Frees the old versions that are not needed.
    #[inline(always)]
    pub fn prune(&mut self, simd: impl Simd, needed: NeededFrames<'_>) {
        let (last, mut kept, mut exposed) = (self.live - 1, 0usize, 0);
        for version in 0..last {
            let (span, next) = (self.spans[version], self.spans[version + 1]);
            if needed.meets(span.since..next.since) {
                self.spans.swap(kept, version);
                (kept, exposed) = (kept + 1, exposed | span.used);
            } else {
                let previous = kept
                    .checked_sub(1)
                    .map_or(next.id, |before| self.spans[before].id);
                self.free_columns(simd, span.id, [previous, next.id]);
            }
        }
        self.spans.swap(kept, last);
        (self.live, self.exposed) = (kept + 1, exposed | self.spans[kept].used);
    }

    /// Says that nobody holds any version, so that this frame's writes need no copies.
    pub fn forget_use(&mut self) {
        if self.live == 1 {
            (self.spans[0].used, self.exposed) = (0, 0);
        }
    }

    /// Versions that share a column are neighbours.
    #[inline(always)]
    fn free_columns(&mut self, simd: impl Simd, id: VersionId, [previous, next]: [VersionId; 2]) {
        let (row_len, width) = (self.row_len as usize, self.width());
        let starts = [
            self.row_start(id),
            self.row_start(previous),
            self.row_start(next),
        ];
        for first in (0..row_len).step_by(64) {
            let len = (row_len - first).min(64);
            let own = &self.rows[starts[0] + first..][..len];
            let mut unshared = simd.differing(own, &self.rows[starts[2] + first..][..len]);
            if previous != next {
                unshared &= simd.differing(own, &self.rows[starts[1] + first..][..len]);
            }
            for column in ones(unshared) {
                match own[column] {
                    BLANK => {}
                    number if first + column < self.half_count as usize => {
                        self.halves.release(number)
                    }
                    number => {
                        self.blobs.column_mut(number, width).fill(Blob::default());
                        self.blobs.release(number);
                    }
                }
            }
        }
    }

    /// The memory of the old versions.
    pub fn old_bytes(&self) -> usize {
        let halves = self.halves.used() - self.filled as usize;
        let mut bytes = halves * self.extent.stride() * size_of::<u16>();
        bytes += (self.live - 1) * (size_of::<Span>() + self.row_len as usize * size_of::<u32>());
        for field in 0..(self.row_len - self.half_count) as usize {
            for pair in self.spans[..self.live].windows(2) {
                let (old, new) = (self.version(pair[0].id), self.version(pair[1].id));
                if !old.shares_blobs(&new, field) {
                    let pairs = old.blobs(field).iter().zip(new.blobs(field));
                    let replaced = pairs.filter(|(old, new)| !old.same(new));
                    bytes += size_of_val(old.blobs(field));
                    bytes += replaced.map(|(old, _)| old.len()).sum::<usize>();
                }
            }
        }
        bytes
    }

    /// Asks for what is read to find a version's columns.
    #[inline(always)]
    pub fn prefetch_version(&self, id: VersionId) {
        prefetch(
            self.rows
                .get(self.row_start(id)..self.row_start(VersionId(id.0 + 1)))
                .unwrap_or_default(),
        );
    }

    /// Asks for what a frame's writes, and pruning, read first.
    #[inline(always)]
    pub fn prefetch_index(&self) {
        prefetch(&self.spans[..]);
        self.prefetch_version(self.current);
        self.halves.prefetch_free();
    }

    /// Asks for the versions that pruning is most likely to compare.
    #[inline(always)]
    pub fn prefetch_oldest(&self) {
        (self.spans.iter().take(2)).for_each(|span| self.prefetch_version(span.id));
    }

    /// Asks for these lanes, and for the spare columns that their changes are likely to take.
    #[inline(always)]
    pub fn prefetch_for_update(&self, lanes: Range<usize>) {
        let count = lanes.len().min(self.moving[1].into());
        for number in self.halves.upcoming().take(count) {
            prefetch(self.halves.column(number, self.extent.stride()));
        }
        let current = self.current();
        lanes.for_each(|lane| current.prefetch_lane(lane));
    }
}
