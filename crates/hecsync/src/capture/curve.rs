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

/// The levels of the curve that one look-up covers.
const STEP: u32 = 3;

/// By orientation, x and y within a square of `STEP` levels: the place in that square, and behind
/// it the orientation of the next. An orientation is a bit for mirrored and one for transposed.
const HILBERT: [u8; 4 << (2 * STEP)] = {
    let mut table = [0; 4 << (2 * STEP)];
    let mut entry = 0;
    while entry < table.len() {
        let (mut mirrored, mut transposed) = (entry >> (2 * STEP + 1), entry >> (2 * STEP) & 1);
        let (mut index, mut level) = (0, STEP);
        while level > 0 {
            level -= 1;
            let (x, y) = (entry >> (STEP + level) & 1, entry >> level & 1);
            let (right, up) = if transposed == 1 { (y, x) } else { (x, y) };
            let (right, up) = (right ^ mirrored, up ^ mirrored);
            index = index << 2 | ((3 * right) ^ up);
            // The lower quadrants hold the curve transposed, and the lower right one mirrored too.
            transposed ^= 1 - up;
            mirrored ^= right & (1 - up);
        }
        table[entry] = (index << 2 | mirrored << 1 | transposed) as u8;
        entry += 1;
    }
    table
};

fn hilbert(x: u32, y: u32) -> u64 {
    let (mut index, mut orientation) = (0, 0);
    for step in (0..BITS / STEP).rev() {
        let digits = |axis: u32| axis >> (step * STEP) & ((1 << STEP) - 1);
        let entry = HILBERT[((orientation << STEP | digits(x)) << STEP | digits(y)) as usize];
        (index, orientation) = (
            index << (2 * STEP) | u64::from(entry >> 2),
            u32::from(entry & 3),
        );
    }
    index
}

fn morton(cells: [u32; 3]) -> u64 {
    let bits = (0..BITS)
        .rev()
        .flat_map(|level| cells.map(|cell| u64::from(cell >> level & 1)));
    bits.fold(0, |index, bit| index << 1 | bit)
}

#[cfg(test)]
mod tests {
    #[test]
    fn neighbours_on_the_curve_are_neighbours_in_the_plane() {
        let cells = (0..128u32).flat_map(|x| (0..128u32).map(move |y| (x, y)));
        let mut cells = Vec::from_iter(cells);
        cells.sort_by_key(|&(x, y)| super::hilbert(x + 0x5_4000, y + 0x1_8000));
        for pair in cells.windows(2) {
            let steps = pair[0].0.abs_diff(pair[1].0) + pair[0].1.abs_diff(pair[1].1);
            assert_eq!(steps, 1, "{pair:?}");
        }
    }
}
