//! The values of one lane for entities that are new to the observer.

use super::{get_plane, to_values};
use crate::bits::{BitReader, BitWriter, ones, unzigzag, zigzag};
use crate::simd::{Simd, SplitLane, difference, first_slots, truncate};

/// A single value this narrow is sent as it is.
const MAX_VERBATIM_BITS: u32 = 12;
/// Fewer values than this are coded one after another.
const MIN_PLANES: u32 = 16;

/// Writes `slots`, at least one, as offsets from their least, itself relative to `reference`.
#[inline(always)]
pub(in crate::snapshot) fn put_values(
    simd: impl Simd,
    out: &mut BitWriter,
    lane: SplitLane<'_>,
    slots: u64,
    reference: u32,
    bits: u32,
) {
    if slots.is_power_of_two() {
        let value = lane.get(slots.trailing_zeros() as usize);
        if bits <= MAX_VERBATIM_BITS {
            out.put(value.into(), bits);
        } else {
            out.number(zigzag(difference(value, reference, bits)).into());
        }
    } else if slots.count_ones() < MIN_PLANES {
        let mut range = (i32::MAX, i32::MIN);
        for slot in ones(slots) {
            let offset = difference(lane.get(slot), reference, bits);
            range = (range.0.min(offset), range.1.max(offset));
        }
        let (origin, width) = put_range(out, range, reference);
        for slot in ones(if width == 0 { 0 } else { slots }) {
            out.put(
                truncate(lane.get(slot).wrapping_sub(origin), bits).into(),
                width,
            );
        }
    } else {
        simd.enter(
            #[inline(always)]
            move || put_planes(simd, out, &lane.join(), slots, reference, bits),
        );
    }
}

/// Returns the least value, and the width of the offsets from it.
#[inline(always)]
fn put_range(out: &mut BitWriter, (least, most): (i32, i32), reference: u32) -> (u32, u32) {
    let width = u32::BITS - most.abs_diff(least).leading_zeros();
    out.number(zigzag(least).into());
    out.small(width);
    (reference.wrapping_add_signed(least), width)
}

#[inline(always)]
fn put_planes(
    simd: impl Simd,
    out: &mut BitWriter,
    lane: &[u32],
    slots: u64,
    reference: u32,
    bits: u32,
) {
    let range = simd.difference_range(lane, slots, reference, bits);
    let (origin, width) = put_range(out, range, reference);
    out.burst::<33>(
        #[inline(always)]
        |out| {
            for shift in (0..width).step_by(8) {
                let planes = simd.to_planes(lane, u64::MAX, origin, shift);
                for &plane in &planes[..(width - shift).min(8) as usize] {
                    out.put(simd.extract(plane, slots), slots.count_ones());
                }
            }
        },
    );
}

/// Reads what [`put_values`] wrote, and leaves the other slots as they are.
#[inline(always)]
pub(in crate::snapshot) fn get_values(
    simd: impl Simd,
    input: &mut BitReader<'_>,
    lane: &mut [u32],
    slots: u64,
    reference: u32,
    bits: u32,
) {
    let single = slots.is_power_of_two();
    if single && bits <= MAX_VERBATIM_BITS {
        lane[slots.trailing_zeros() as usize] = input.get(bits) as u32;
        return;
    }
    let origin = reference.wrapping_add_signed(unzigzag(input.number() as u32));
    let width = if single { 0 } else { input.small() };
    if width > 32 {
        return input.fail();
    }
    let count = slots.count_ones();
    if count < MIN_PLANES {
        for slot in ones(slots) {
            lane[slot] = truncate(origin.wrapping_add(input.get(width) as u32), bits);
        }
        return;
    }
    let mut digits = [0; 32];
    for plane in &mut digits[..width as usize] {
        *plane = get_plane(simd, input, slots);
    }
    let offsets = to_values(simd, &digits, width);
    if slots == first_slots(count as usize) {
        for (value, offset) in lane[..count as usize].iter_mut().zip(&offsets) {
            *value = truncate(origin.wrapping_add(*offset), bits);
        }
    } else {
        for slot in ones(slots) {
            lane[slot] = truncate(origin.wrapping_add(offsets[slot]), bits);
        }
    }
}

/// The slot whose values new entities are coded against: the youngest that stays.
#[inline(always)]
pub(in crate::snapshot) fn reference_slot(
    simd: impl Simd,
    low_ids: &[u32],
    kept: u64,
) -> Option<usize> {
    const MIDDLE: u32 = 1 << 31;
    if kept == 0 {
        return None;
    }
    let (_, most) = simd.difference_range(low_ids, kept, MIDDLE, 32);
    let youngest = simd.equal(low_ids, kept, MIDDLE.wrapping_add_signed(most));
    youngest.checked_ilog2().map(|slot| slot as usize)
}
