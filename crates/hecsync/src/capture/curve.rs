//! A space-filling curve, on which a short range is a compact region.
//!
//! Coordinates wrap, so the world needs no bounds: places a period apart only share a block.

use super::locate::{Point, PositionReader};
use crate::schema::NetId;

/// A place on the curve. The id breaks ties, so that a clump on one spot can still be divided.
pub(super) type Key = (u64, NetId);

pub(super) const FIRST_KEY: Key = (0, NetId(0));
const CELLS_PER_REACH: f64 = 64.0;
const BITS: u32 = 21;

pub(crate) fn index(positions: &PositionReader, point: Point) -> u64 {
    // An offset with mixed bits keeps the origin, where worlds are dense, off the coarsest seams.
    let cell = |axis: usize| {
        ((point[axis] * CELLS_PER_REACH / positions.reach) as i64).wrapping_add(0xa_aaaa) as u32
    };
    if positions.axes == 2 {
        hilbert(cell(0), cell(1))
    } else {
        morton([cell(0), cell(1), cell(2)])
    }
}

fn hilbert(mut x: u32, mut y: u32) -> u64 {
    let mut index = 0;
    for level in (0..BITS).rev() {
        let (right, up) = (x >> level & 1, y >> level & 1);
        index = index << 2 | u64::from((3 * right) ^ up);
        // The lower quadrants hold the curve transposed, and the lower right one mirrored too.
        let lower = up.wrapping_sub(1);
        let turn = ((x ^ y) & lower) ^ (right.wrapping_neg() & lower);
        (x, y) = (x ^ turn, y ^ turn);
    }
    index
}

fn morton(cells: [u32; 3]) -> u64 {
    let bits = (0..BITS)
        .rev()
        .flat_map(|level| cells.map(|cell| u64::from(cell >> level & 1)));
    bits.fold(0, |index, bit| index << 1 | bit)
}
