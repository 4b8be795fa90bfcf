//! Codes for a set of slots within a set that both ends know.

use crate::bits::{BitReader, BitWriter, ones};
use crate::simd::{Simd, first_slots};

const NONE: u32 = 0;
const ONE: u32 = 1;
const ALL: u32 = 2;
const BITMAP: u32 = 3;
/// A code from here on is a count plus this, followed by Rice-coded gaps.
const COUNT_BIAS: u32 = 2;

#[inline(always)]
fn index_width(size: u32) -> u32 {
    u32::BITS - size.saturating_sub(1).leading_zeros()
}

#[inline(always)]
fn gap_parameter(count: u32, size: u32) -> u32 {
    // The logarithm of the quotient, without a division.
    let (dividend, divisor) = (size * 3, count * 4);
    let k = divisor
        .leading_zeros()
        .saturating_sub(dividend.leading_zeros());
    k.saturating_sub((divisor << k > dividend).into())
}

/// About how many bits [`put`] takes for `count` slots out of `size`.
#[inline(always)]
pub(super) fn cost(count: u32, size: u32) -> u32 {
    match count {
        0 => 1,
        _ if count == size => 3,
        1 => 3 + index_width(size),
        _ if count * 3 >= size => 5 + size,
        _ => 5 + count * (gap_parameter(count, size) + 2),
    }
}

#[inline(always)]
pub(super) fn put(simd: impl Simd, out: &mut BitWriter, subset: u64, universe: u64) {
    let (count, size) = (subset.count_ones(), universe.count_ones());
    if size <= 1 {
        return out.put(count.into(), size);
    } else if count == 0 {
        return out.small(NONE);
    } else if count == size {
        return out.small(ALL);
    }
    let ranks = simd.extract(subset, universe);
    if count == 1 {
        out.small(ONE);
        out.put(ranks.trailing_zeros().into(), index_width(size));
    } else if count * 3 >= size {
        out.small(BITMAP);
        out.put(ranks, size);
    } else {
        out.small(count + COUNT_BIAS);
        let (k, mut next) = (gap_parameter(count, size), 0);
        for rank in ones(ranks) {
            let gap = rank as u32 - next;
            let low = u64::from(gap & ((1 << k) - 1));
            out.put((low << 1 | 1) << (gap >> k), (gap >> k) + 1 + k);
            next = rank as u32 + 1;
        }
    }
}

#[inline(always)]
pub(super) fn get(simd: impl Simd, input: &mut BitReader<'_>, universe: u64) -> u64 {
    let size = universe.count_ones();
    let ranks = match if size <= 1 { BITMAP } else { input.small() } {
        NONE => return 0,
        ALL => return universe,
        ONE => 1 << input.get(index_width(size)),
        BITMAP => input.get(size),
        code => get_gaps(input, (code - COUNT_BIAS).min(64), size),
    };
    simd.deposit(ranks, universe)
}

#[inline(always)]
fn get_gaps(input: &mut BitReader<'_>, count: u32, size: u32) -> u64 {
    let (k, mut next, mut ranks) = (gap_parameter(count, size), 0, 0);
    for _ in 0..count {
        let window = input.peek();
        let high = window.trailing_zeros();
        let rank = next + (high << k) + (window.wrapping_shr(high + 1) as u32 & ((1 << k) - 1));
        if rank >= size {
            input.fail();
            return 0;
        }
        input.skip(high + 1 + k);
        (ranks, next) = (ranks | 1 << rank, rank + 1);
    }
    ranks
}

/// Like [`put`], but shorter for the lowest slots, which new entities are given first.
#[inline(always)]
pub(super) fn put_arrivals(simd: impl Simd, out: &mut BitWriter, arrived: u64, vacant: u64) {
    let below_last = u64::MAX.unbounded_shr(arrived.leading_zeros());
    let in_order = arrived == vacant & below_last;
    out.flag(in_order);
    if in_order {
        out.small(arrived.count_ones())
    } else {
        put(simd, out, arrived, vacant)
    }
}

#[inline(always)]
pub(super) fn get_arrivals(simd: impl Simd, input: &mut BitReader<'_>, vacant: u64) -> u64 {
    if input.flag() {
        simd.deposit(first_slots(input.small() as usize), vacant)
    } else {
        get(simd, input, vacant)
    }
}
