//! The code for one lane of one chunk: changes against a baseline, or values in full.
//!
//! Every choice is made from the slots being sent alone, so the bits say nothing of the others.

mod changes;
mod rice;
#[cfg(test)]
mod tests;
mod values;

pub(super) use changes::{get_lane_changes, put_lane_changes};
pub(super) use values::{get_values, put_values, reference_slot};

use crate::bits::BitReader;
use crate::simd::Simd;

/// Reads one bit for each of `slots`.
#[inline(always)]
fn get_plane(simd: impl Simd, input: &mut BitReader<'_>, slots: u64) -> u64 {
    let plane = simd.deposit(input.peek_word(), slots);
    input.skip(slots.count_ones());
    plane
}

/// The values whose planes are `digits`. Those from `width` up to a whole byte must be zero.
#[inline(always)]
fn to_values(simd: impl Simd, digits: &[u64], width: u32) -> [u32; 64] {
    let mut values = [0; 64];
    for (shift, planes) in (0..width).step_by(8).zip(digits.as_chunks().0) {
        let bytes = simd.to_bytes(planes);
        for slot in 0..64 {
            values[slot] |= u32::from(bytes[slot]) << shift;
        }
    }
    values
}
