//! Rice codes of up to 64 values at once, a bit plane at a time.
//!
//! The unary part is eight planes: "the quotient is at least j", each for the slots that were set
//! in the one before. The length is that of the same codes one after another.

use super::get_plane;
use crate::bits::{BitReader, BitWriter, Burst};
use crate::simd::{BytePlanes, Simd};

/// Digits of a quotient. A value with more is *escaped*, so that a teleport costs its own length.
pub(super) const QUOTIENT_DIGITS: u32 = 3;
/// What an escaped value costs beyond one with the greatest quotient, roughly.
const ESCAPE_COST: u32 = 8;
pub(super) const MAX_PARAMETER: u32 = 31;

/// Planes for values of a byte, and the zero planes that a quotient may reach into.
pub(super) const NARROW: usize = 8 + QUOTIENT_DIGITS as usize;
/// The same for any `u32`.
pub(super) const WIDE: usize = 32 + QUOTIENT_DIGITS as usize;

/// The values of some slots, transposed. Other slots are zero.
#[derive(Clone, Copy)]
pub(super) struct Planes<const N: usize> {
    pub slots: u64,
    digits: [u64; N],
    /// The slots whose value is at least 2^j.
    reaching: [u64; N],
}

impl<const N: usize> Planes<N> {
    const DIGITS: usize = N - QUOTIENT_DIGITS as usize;

    #[inline(always)]
    pub fn new(planes: &[u64], slots: u64) -> Self {
        let (mut digits, mut reaching, mut higher) = ([0; N], [0; N], 0);
        for j in (0..Self::DIGITS).rev() {
            higher |= planes[j];
            (digits[j], reaching[j]) = (planes[j], higher);
        }
        Self {
            slots,
            digits,
            reaching,
        }
    }

    #[inline(always)]
    pub fn nonzero(&self) -> u64 {
        self.reaching[0]
    }

    /// The values that are not zero, less one.
    #[inline(always)]
    pub fn decremented(&self) -> Self {
        let (mut digits, mut borrow) = (self.digits, self.nonzero());
        for digit in &mut digits[..Self::DIGITS] {
            *digit ^= borrow;
            borrow &= *digit;
        }
        Self::new(&digits, self.nonzero())
    }

    /// The slots whose quotient is at least 1, 2, … 8.
    #[inline(always)]
    fn unary(&self, k: u32) -> [u64; 8] {
        let k = (k as usize).min(Self::DIGITS - 1);
        let [one, two, four] = [self.digits[k], self.digits[k + 1], self.digits[k + 2]];
        let (from_four, escaped) = (self.reaching[k + 2], self.reaching[k + 3]);
        [
            self.reaching[k],
            self.reaching[k + 1],
            from_four | two & one,
            from_four,
            escaped | four & (two | one),
            escaped | four & two,
            escaped | four & two & one,
            escaped,
        ]
    }

    /// The least parameter for which the next would not be shorter.
    #[inline(always)]
    pub fn best_parameter(&self) -> u32 {
        let count = self.slots.count_ones();
        for k in 0..Self::DIGITS as u32 - 1 {
            // The next costs each slot a bit, and saves half its quotient, rounded up.
            let [a, _, b, _, c, _, d, _] = self.unary(k);
            if a.count_ones() + b.count_ones() + c.count_ones() + d.count_ones() <= count {
                return k;
            }
        }
        Self::DIGITS as u32 - 1
    }

    /// The bits that [`put`](Self::put) and the escaped values take, the latter roughly.
    #[inline(always)]
    pub fn cost(&self, k: u32) -> u32 {
        let unary = self.unary(k);
        let mut cost = self.slots.count_ones() * (k + 1) + unary[7].count_ones() * ESCAPE_COST;
        for plane in &unary[..7] {
            cost += plane.count_ones();
        }
        cost
    }

    /// Writes quotients and remainders. Returns the slots that are left to [`put_escaped`].
    #[inline(always)]
    pub fn put(&self, simd: impl Simd, out: &mut Burst<'_>, k: u32) -> u64 {
        let unary = self.unary(k);
        out.put(simd.extract(unary[0], self.slots), self.slots.count_ones());
        out.put(simd.extract(unary[1], unary[0]), unary[0].count_ones());
        // The other planes are short, and nearly always fit in one word.
        let (mut word, mut len) = (0, 0);
        for j in 2..8 {
            word |= simd.extract(unary[j], unary[j - 1]).wrapping_shl(len);
            len += unary[j - 1].count_ones();
        }
        if len <= 64 {
            out.put(word, len);
        } else {
            for j in 2..8 {
                out.put(
                    simd.extract(unary[j], unary[j - 1]),
                    unary[j - 1].count_ones(),
                );
            }
        }
        let coded = self.slots & !unary[7];
        for &plane in &self.digits[..k as usize] {
            out.put(simd.extract(plane, coded), coded.count_ones());
        }
        unary[7]
    }
}

/// Reads what [`Planes::put`] wrote into `digits`, which are zero and number at least `k + 3`.
/// Returns the escaped slots, whose digits mean nothing.
#[inline(always)]
pub(super) fn get_planes(
    simd: impl Simd,
    input: &mut BitReader<'_>,
    slots: u64,
    k: u32,
    digits: &mut [u64],
) -> u64 {
    let mut unary = [0; 8];
    unary[0] = get_plane(simd, input, slots);
    unary[1] = get_plane(simd, input, unary[0]);
    let (word, mut len) = (input.peek_word(), 0);
    for j in 2..8 {
        unary[j] = simd.deposit(word.wrapping_shr(len), unary[j - 1]);
        len += unary[j - 1].count_ones();
    }
    if len <= 64 {
        input.skip(len);
    } else {
        for j in 2..8 {
            unary[j] = get_plane(simd, input, unary[j - 1]);
        }
    }
    let (remainder, quotient) = digits.split_at_mut(k as usize);
    for plane in remainder {
        *plane = get_plane(simd, input, slots & !unary[7]);
    }
    quotient[..3].copy_from_slice(&[
        unary[0] ^ unary[1] ^ unary[2] ^ unary[3] ^ unary[4] ^ unary[5] ^ unary[6],
        unary[1] ^ unary[3] ^ unary[5],
        unary[3],
    ]);
    unary[7]
}

/// Whether a slot has 254 or 255, which is what clamped residuals become.
#[inline(always)]
pub(super) fn any_clamped(planes: &BytePlanes) -> bool {
    let [_, a, b, c, d, e, f, g] = *planes;
    a & b & c & d & e & f & g != 0
}

/// Writes how many digits `value` has beyond the least of an escaped one, and all but the first.
#[inline(always)]
pub(super) fn put_escaped(out: &mut BitWriter, value: u32, k: u32) {
    let width = value.ilog2();
    out.small(width - (k + QUOTIENT_DIGITS));
    out.put((value ^ 1 << width).into(), width);
}

#[inline(always)]
pub(super) fn get_escaped(input: &mut BitReader<'_>, k: u32) -> u32 {
    let width = input.small().saturating_add(k + QUOTIENT_DIGITS);
    if width >= 32 {
        input.fail();
        return 0;
    }
    1 << width | input.get(width) as u32
}

/// One Rice code and its length, which must be at most 64.
#[inline(always)]
pub(super) fn code(value: u32, k: u32) -> (u64, u32) {
    let (quotient, remainder) = (value >> k, u64::from(value) & ((1 << k) - 1));
    ((remainder << 1 | 1) << quotient, quotient + 1 + k)
}

/// Reads one Rice code whose quotient is at most 24.
#[inline(always)]
pub(super) fn get_code(input: &mut BitReader<'_>, k: u32) -> u32 {
    let window = input.peek();
    let quotient = window.trailing_zeros();
    if quotient > 24 {
        input.fail();
        return 0;
    }
    input.skip(quotient + 1 + k);
    quotient << k | (window >> (quotient + 1) & ((1 << k) - 1)) as u32
}
