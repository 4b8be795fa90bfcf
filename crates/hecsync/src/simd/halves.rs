//! A lane as the server keeps it: the low and the high 16 bits of each slot apart.

use super::prediction::{Prediction, Reference};

pub(crate) type Halves = [u16; 64];

/// Beyond these a travel might not fit 15 bits.
pub(super) const SHORT_VELOCITY_BITS: u32 = 10;
const MAX_SHORT_RATIO: i32 = 1 << 12;

#[derive(Debug, Clone, Copy)]
pub(crate) struct SplitLane<'a> {
    pub low: &'a Halves,
    pub high: &'a Halves,
}

impl SplitLane<'_> {
    #[inline(always)]
    pub fn get(&self, slot: usize) -> u32 {
        u32::from(self.high[slot]) << 16 | u32::from(self.low[slot])
    }

    #[inline(always)]
    pub fn join(&self) -> [u32; 64] {
        let mut values = [0; 64];
        for (slot, value) in values.iter_mut().enumerate() {
            *value = self.get(slot);
        }
        values
    }

    /// The slots in which two lanes differ.
    #[inline(always)]
    pub fn differing(&self, simd: impl super::Simd, other: &Self) -> u64 {
        simd.differing_halves(self.low, other.low) | self.differing_high(simd, other)
    }

    #[inline(always)]
    fn differing_high(&self, simd: impl super::Simd, other: &Self) -> u64 {
        match std::ptr::eq(self.high, other.high) {
            true => 0,
            false => simd.differing_halves(self.high, other.high),
        }
    }
}

/// A lane now, at its baseline, and at that baseline's own.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LaneChange<'a> {
    pub now: SplitLane<'a>,
    pub then: SplitLane<'a>,
    /// Only the `moved` slots are used.
    pub before: SplitLane<'a>,
    pub moved: u64,
    /// From [`Prediction::ratio`].
    pub ratio: i32,
    /// The lane's width, from 1 to 32.
    pub bits: u32,
}

impl LaneChange<'_> {
    /// Whether the low halves of `slots` hold all of their differences.
    #[inline(always)]
    pub fn is_short(&self, simd: impl super::Simd, slots: u64) -> bool {
        // At 17 bits a difference of two low halves, less a travel, could wrap.
        self.ratio <= MAX_SHORT_RATIO
            && self.bits != 17
            && self.now.differing_high(simd, &self.then) & slots == 0
            && self.then.differing_high(simd, &self.before) & self.moved == 0
    }

    #[inline(always)]
    fn reference<'v>(&self, then: &'v [u32], before: &'v [u32], moved: u64) -> Reference<'v> {
        let (ratio, bits) = (self.ratio, self.bits);
        let prediction = (moved != 0).then_some(Prediction {
            before,
            moved,
            ratio,
        });
        Reference {
            then,
            prediction,
            bits,
        }
    }

    /// The zigzagged difference of a slot from its baseline, or from its prediction.
    #[inline(always)]
    pub fn residual(&self, slot: usize, predicted: bool) -> u32 {
        let moved = self.moved >> slot & u64::from(predicted);
        let (then, before) = ([self.then.get(slot)], [self.before.get(slot)]);
        self.reference(&then, &before, moved)
            .residual(0, self.now.get(slot))
    }

    /// Calls `body` with the lane and what it is coded against, in whole words.
    #[inline(always)]
    pub fn joined<R>(&self, body: impl FnOnce(&[u32], Reference<'_>) -> R) -> R {
        let (then, before) = (self.then.join(), self.before.join());
        body(&self.now.join(), self.reference(&then, &before, self.moved))
    }
}
