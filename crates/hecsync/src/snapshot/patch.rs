//! Some slots of some lanes of a decoded chunk, with no gaps between them.

use std::ops::Range;

use crate::prefetch::prefetch;
use crate::simd::Simd;

/// The most that is worth loading ahead; the processor finds a longer run by itself.
const PREFETCHED_WORDS: usize = 512;

#[derive(Debug, Default)]
pub(super) struct Patch {
    pub slots: u64,
    /// How many slots and lanes it has.
    rows: u32,
    lanes: u32,
    /// The lanes' numbers, rising. Then for each lane its values, and those of the baseline.
    words: Vec<u32>,
}

impl Patch {
    /// Its values and the baseline's, for the lane at this place in [`lanes`](Self::lanes).
    #[inline(always)]
    pub fn entry(&self, place: usize) -> (&[u32], &[u32]) {
        let rows = self.rows as usize;
        self.words[self.lanes as usize + 2 * rows * place..][..2 * rows].split_at(rows)
    }

    #[inline(always)]
    pub fn lanes(&self) -> &[u32] {
        &self.words[..self.lanes as usize]
    }

    #[inline(always)]
    pub fn lane(&self, lane: usize) -> Option<(&[u32], &[u32])> {
        let place = self.lanes().binary_search(&(lane as u32)).ok()?;
        Some(self.entry(place))
    }

    #[inline]
    pub fn value(&self, lane: usize, slot: usize) -> Option<u32> {
        if self.slots >> slot & 1 == 0 {
            return None;
        }
        let row = (self.slots & ((1 << slot) - 1)).count_ones();
        Some(self.lane(lane)?.0[row as usize])
    }

    /// Whether both have the same slots and lanes.
    #[inline(always)]
    pub fn is_aligned_with(&self, other: &Self) -> bool {
        let same_lanes = self.lanes().iter().zip(other.lanes()).all(|(a, b)| a == b);
        self.slots == other.slots && self.lanes == other.lanes && same_lanes
    }

    /// The slots in which any of `lanes` differs from an aligned patch.
    #[inline(always)]
    pub fn differing(&self, simd: impl Simd, other: &Self, lanes: Range<usize>) -> u64 {
        let mut rows = 0;
        for (place, &lane) in self.lanes().iter().enumerate() {
            if lanes.contains(&(lane as usize)) {
                rows |= simd.differing(self.entry(place).0, other.entry(place).0);
            }
        }
        simd.deposit(rows, self.slots)
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch(&self.words[..self.words.len().min(PREFETCHED_WORDS)]);
    }

    pub fn heap_bytes(&self) -> usize {
        self.words.capacity() * size_of::<u32>()
    }
}

/// Collects a patch, whose size is known only at the end.
#[derive(Debug, Default)]
pub(super) struct PatchBuilder {
    slots: u64,
    rows: usize,
    lanes: Vec<u32>,
    /// Never shortened, so that it need not be cleared for each lane.
    values: Vec<u32>,
}

impl PatchBuilder {
    #[inline(always)]
    pub fn start(&mut self, slots: u64) {
        (self.slots, self.rows) = (slots, slots.count_ones() as usize);
        self.lanes.clear();
    }

    /// Room for a lane above those so far: for its values, and for those of the baseline.
    #[inline(always)]
    pub fn push(&mut self, lane: usize) -> (&mut [u32], &mut [u32]) {
        let start = 2 * self.rows * self.lanes.len();
        if self.values.len() < start + 2 * self.rows {
            self.values.resize(start + 2 * self.rows, 0);
        }
        self.lanes.push(lane as u32);
        self.values[start..][..2 * self.rows].split_at_mut(self.rows)
    }

    /// Reuses the memory of `spare`, unless that is far too much.
    #[inline(always)]
    pub fn finish(&self, spare: Patch) -> Patch {
        let values = &self.values[..2 * self.rows * self.lanes.len()];
        let (len, mut words) = (self.lanes.len() + values.len(), spare.words);
        if !(len..=2 * len).contains(&words.capacity()) {
            words = Vec::with_capacity(len);
        }
        words.clear();
        words.extend_from_slice(&self.lanes);
        words.extend_from_slice(values);
        let slots = if self.lanes.is_empty() { 0 } else { self.slots };
        Patch {
            slots,
            rows: slots.count_ones(),
            lanes: self.lanes.len() as u32,
            words,
        }
    }
}
