//! The values of one block at one frame, as the encoder reads them.

use std::ops::Range;

use super::pool::BLANK;
use super::shape::Part;
use super::{SLOTS, State};
use crate::prefetch::{prefetch_line_pair, prefetch_start};
use crate::schema::{Blob, NetId, from_words};
use crate::simd::{Halves, SplitLane};

/// The size of a block's columns.
///
/// A few wide entities would spend more on naming their columns than on values, so their lanes
/// are *bundled*: several follow one another in each column.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Extent {
    pub lanes: u32,
    /// The slots of each lane.
    pub width: u16,
    /// A bundle has two to this power lanes.
    pub shift: u16,
}

impl Extent {
    #[inline(always)]
    pub fn width(self) -> usize {
        self.width.into()
    }

    /// The values in a column of halves.
    #[inline(always)]
    pub fn stride(self) -> usize {
        self.width() << self.shift
    }

    pub fn bundles(self) -> usize {
        (self.lanes as usize).div_ceil(1 << self.shift)
    }

    /// A lane's bundle, and where it starts in that bundle's columns.
    #[inline(always)]
    pub fn locate(self, lane: usize) -> (usize, usize) {
        let bundle = lane >> self.shift;
        (bundle, (lane - (bundle << self.shift)) * self.width())
    }
}

/// Lanes 0 and 1 hold the network ids. Slots that are vacant, or past the width, hold any values.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Columns<'a> {
    halves: &'a [u16],
    blobs: &'a [Blob],
    /// Which columns hold the halves of each bundle of lanes, and which each blob field.
    lane_columns: &'a [[u32; 2]],
    blob_columns: &'a [u32],
    extent: Extent,
}

impl<'a> Columns<'a> {
    /// `halves` must go on for 64 values from the start of each lane.
    #[inline(always)]
    pub(super) fn new(
        (halves, blobs): (&'a [u16], &'a [Blob]),
        (lane_columns, blob_columns): (&'a [[u32; 2]], &'a [u32]),
        extent: Extent,
    ) -> Self {
        Self {
            halves,
            blobs,
            lane_columns,
            blob_columns,
            extent,
        }
    }

    /// Calls `then` with one entity, given with all its lanes and blobs, in slot 0.
    pub fn with_single<R>(entity: &State, then: impl FnOnce(Columns<'_>) -> R) -> R {
        let halves = entity
            .lanes
            .iter()
            .flat_map(|&lane| [lane as u16, (lane >> 16) as u16]);
        let halves = Vec::from_iter(halves.chain([0; SLOTS]));
        let numbers = Vec::from_iter(0..(2 * entity.lanes.len()).max(entity.blobs.len()) as u32);
        let (lanes, blobs) = (
            &numbers[..2 * entity.lanes.len()],
            &numbers[..entity.blobs.len()],
        );
        then(Columns::new(
            (&halves, &entity.blobs),
            (lanes.as_chunks().0, blobs),
            Extent {
                lanes: entity.lanes.len() as u32,
                width: 1,
                shift: 0,
            },
        ))
    }

    #[inline(always)]
    fn half(&self, number: u32, offset: usize) -> &'a Halves {
        let start = number as usize * self.extent.stride() + offset;
        let window = self.halves[start..start + SLOTS].first_chunk();
        window.unwrap_or(&[0; SLOTS])
    }

    #[inline(always)]
    pub fn lane(&self, lane: usize) -> SplitLane<'a> {
        let (bundle, offset) = self.extent.locate(lane);
        let [low, high] = self.lane_columns[bundle];
        SplitLane {
            low: self.half(low, offset),
            high: self.half(high, offset),
        }
    }

    #[inline(always)]
    pub fn blobs(&self, field: usize) -> &'a [Blob] {
        &self.blobs[self.blob_columns[field] as usize * self.extent.width()..]
            [..self.extent.width()]
    }

    #[inline(always)]
    pub fn lane_count(&self) -> usize {
        self.extent.lanes as usize
    }

    #[inline(always)]
    pub fn blob_count(&self) -> usize {
        self.blob_columns.len()
    }

    /// Whether another version of the block has the same columns, and so the same values.
    #[inline(always)]
    pub fn shares_lane(&self, other: &Self, lane: usize) -> bool {
        let bundle = lane >> self.extent.shift;
        self.lane_columns[bundle] == other.lane_columns[bundle]
    }

    #[inline(always)]
    pub fn shares_blobs(&self, other: &Self, field: usize) -> bool {
        self.blob_columns[field] == other.blob_columns[field]
    }

    #[inline]
    pub fn id(&self, slot: usize) -> NetId {
        NetId(from_words(&[0, 1].map(|lane| self.lane(lane).get(slot))))
    }

    /// One part of one entity.
    pub fn part(&self, part: &Part, slot: usize) -> State {
        self.state(part.lanes.clone(), part.blobs.clone(), slot)
    }

    /// All the lanes and blobs of one entity.
    pub fn entity(&self, slot: usize) -> State {
        self.state(0..self.lane_count(), 0..self.blob_count(), slot)
    }

    fn state(&self, lanes: Range<usize>, fields: Range<usize>, slot: usize) -> State {
        State {
            lanes: lanes.map(|lane| self.lane(lane).get(slot)).collect(),
            blobs: fields.map(|f| self.blobs(f)[slot].clone()).collect(),
        }
    }

    #[inline(always)]
    fn prefetch_half(&self, number: u32) {
        let start = self
            .halves
            .as_ptr()
            .wrapping_add(number as usize * self.extent.stride());
        match self.extent.stride() {
            SLOTS => prefetch_line_pair(start),
            _ => prefetch_start(start),
        }
    }

    #[inline(always)]
    pub fn prefetch_lane(&self, lane: usize) {
        for number in self.lane_columns[lane >> self.extent.shift] {
            self.prefetch_half(number);
        }
    }

    /// Asks for every column but the blank one.
    #[inline(always)]
    pub fn prefetch_all(&self) {
        let numbers = self.lane_columns.as_flattened().iter();
        (numbers.filter(|&&number| number != BLANK)).for_each(|&number| self.prefetch_half(number));
    }

    /// Asks for the columns that it does not share with `then`, in all three versions.
    #[inline(always)]
    pub fn prefetch_changes(&self, simd: impl crate::simd::Simd, then: &Self, before: &Self) {
        let [now, then, before] = [self, then, before].map(|of| of.lane_columns.as_flattened());
        for column in crate::bits::ones(simd.differing(now, then)) {
            for numbers in [now, then, before] {
                self.prefetch_half(numbers[column]);
            }
        }
    }
}
