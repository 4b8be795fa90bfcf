//! Codes for a set of slots within a set that both ends know.

use crate::bits::{BitReader, BitWriter, ones};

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
    (size * 3 / (count * 4)).max(1).ilog2()
}

#[inline(always)]
fn rank(slot: usize, universe: u64) -> u32 {
    (universe & ((1 << slot) - 1)).count_ones()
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
pub(super) fn put(out: &mut BitWriter, subset: u64, universe: u64) {
    let (count, size) = (subset.count_ones(), universe.count_ones());
    if size <= 1 {
        return out.put(count.into(), size);
    }
    let ranks = ones(subset).map(|slot| rank(slot, universe));
    if count == 0 {
        out.small(NONE);
    } else if count == size {
        out.small(ALL);
    } else if count == 1 {
        out.small(ONE);
        ranks.for_each(|rank| out.put(rank.into(), index_width(size)));
    } else if count * 3 >= size {
        out.small(BITMAP);
        out.put(ranks.fold(0, |bitmap, rank| bitmap | 1 << rank), size);
    } else {
        out.small(count + COUNT_BIAS);
        let (k, mut next) = (gap_parameter(count, size), 0);
        for rank in ranks {
            let gap = rank - next;
            out.put(1 << (gap >> k), (gap >> k) + 1);
            out.put(u64::from(gap & ((1 << k) - 1)), k);
            next = rank + 1;
        }
    }
}

#[inline(always)]
pub(super) fn get(input: &mut BitReader<'_>, universe: u64) -> u64 {
    let size = universe.count_ones();
    let bitmap = match if size <= 1 { BITMAP } else { input.small() } {
        NONE => return 0,
        ALL => return universe,
        ONE => 1 << input.get(index_width(size)),
        BITMAP => input.get(size),
        code => get_gaps(input, (code - COUNT_BIAS).min(64), size),
    };
    ones(universe).enumerate().fold(0, |subset, (rank, slot)| {
        subset | (bitmap >> rank & 1) << slot
    })
}

fn get_gaps(input: &mut BitReader<'_>, count: u32, size: u32) -> u64 {
    let (k, mut next, mut bitmap) = (gap_parameter(count, size), 0, 0);
    for _ in 0..count {
        let mut high = 0;
        while !input.flag() && high < size {
            high += 1;
        }
        let rank = next + (high << k) + input.get(k) as u32;
        if rank >= size {
            input.fail();
            return 0;
        }
        (bitmap, next) = (bitmap | 1 << rank, rank + 1);
    }
    bitmap
}

/// The lowest `count` slots of `universe`.
#[inline(always)]
fn lowest(count: u32, universe: u64) -> u64 {
    ones(universe)
        .take(count as usize)
        .fold(0, |subset, slot| subset | 1 << slot)
}

/// Like [`put`], but shorter for the lowest slots, which new entities are given first.
#[inline(always)]
pub(super) fn put_arrivals(out: &mut BitWriter, arrived: u64, vacant: u64) {
    let below_last = u64::MAX.checked_shr(arrived.leading_zeros()).unwrap_or(0);
    let in_order = arrived == vacant & below_last;
    out.flag(in_order);
    if in_order {
        out.small(arrived.count_ones())
    } else {
        put(out, arrived, vacant)
    }
}

#[inline(always)]
pub(super) fn get_arrivals(input: &mut BitReader<'_>, vacant: u64) -> u64 {
    if input.flag() {
        lowest(input.small(), vacant)
    } else {
        get(input, vacant)
    }
}
