//! What a lane's residuals are, one slot at a time. The vector code computes the same.

use crate::bits::{unzigzag, zigzag};

pub(super) const FRACTION_BITS: u32 = 8;

/// The difference of two values of a `bits`-wide lane, the short way round.
#[inline(always)]
pub(crate) fn difference(a: u32, b: u32, bits: u32) -> i32 {
    (a.wrapping_sub(b).wrapping_shl(32 - bits) as i32).wrapping_shr(32 - bits)
}

#[inline(always)]
pub(crate) fn truncate(value: u32, bits: u32) -> u32 {
    value & u32::MAX.wrapping_shr(32 - bits)
}

/// How a lane was moving at its baseline.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Prediction<'a> {
    /// The lane at the baseline's own baseline. Only `moved` slots are used.
    pub before: &'a [u32],
    pub moved: u64,
    /// From [`Prediction::ratio`].
    pub ratio: i32,
}

impl Prediction<'_> {
    /// How far to carry a change that took `span` frames over `age` more, in fixed point.
    #[inline(always)]
    pub fn ratio(age: u64, span: u64) -> i32 {
        if age == span && age != 0 {
            return 1 << FRACTION_BITS;
        }
        ((age.min(1 << 40) << FRACTION_BITS) / span.max(1)).min(1 << 16) as i32
    }

    /// How far a slot of this velocity is expected to go.
    #[inline(always)]
    pub(super) fn travel(&self, velocity: i32) -> i32 {
        let scaled = velocity.wrapping_mul(self.ratio);
        scaled.wrapping_add(1 << (FRACTION_BITS - 1)) >> FRACTION_BITS
    }
}

/// What a lane is coded against.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reference<'a> {
    /// The lane at the baseline.
    pub then: &'a [u32],
    pub prediction: Option<Prediction<'a>>,
    /// The lane's width, from 1 to 32.
    pub bits: u32,
}

impl Reference<'_> {
    /// Keeps the first `len` slots.
    #[inline(always)]
    pub fn cut(mut self, len: usize) -> Self {
        self.then = &self.then[..len];
        if let Some(prediction) = &mut self.prediction {
            prediction.before = &prediction.before[..len];
        }
        self
    }

    /// Predicts only `slots`, and has no prediction if none of them moved.
    #[inline(always)]
    pub fn within(mut self, slots: u64) -> Self {
        self.prediction = match self.prediction {
            Some(prediction) if prediction.moved & slots != 0 => Some(Prediction {
                moved: prediction.moved & slots,
                ..prediction
            }),
            _ => None,
        };
        self
    }

    /// Drops the prediction unless `predicted`.
    #[inline(always)]
    pub fn predicted(mut self, predicted: bool) -> Self {
        if !predicted {
            self.prediction = None;
        }
        self
    }

    #[inline(always)]
    fn expected(&self, slot: usize) -> u32 {
        let then = self.then[slot];
        let Some(prediction) = &self.prediction else {
            return then;
        };
        let moved = -((prediction.moved >> slot & 1) as i32);
        let velocity = difference(then, prediction.before[slot], self.bits) & moved;
        then.wrapping_add_signed(prediction.travel(velocity))
    }

    /// The zigzagged difference of `value` from what is expected in `slot`.
    #[inline(always)]
    pub fn residual(&self, slot: usize, value: u32) -> u32 {
        zigzag(difference(value, self.expected(slot), self.bits))
    }

    /// The inverse of [`residual`](Self::residual).
    #[inline(always)]
    pub fn value(&self, slot: usize, residual: u32) -> u32 {
        let value = self.expected(slot).wrapping_add_signed(unzigzag(residual));
        truncate(value, self.bits)
    }
}
