//! One recorded entity, and what predicts its next values.

use std::sync::Arc;

use super::coder::{Coder, Lengths};
use crate::schema::Blob;
use crate::snapshot::Storage;

/// A storage's first lanes hold the id, which a row keeps apart.
pub(super) const ID_LANES: usize = 2;
/// The bit lengths of a `u16`.
const CLASSES: usize = 17;
/// What the playback's client and world spend on an entity besides its values.
const BYTES_PER_ROW: usize = 256;

/// By whether the lane is rare, then by the size of its recent errors.
pub(super) type LaneContexts = [[Lengths; CLASSES]; 2];

/// One lane of one entity, with what predicts its next value.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Cell {
    pub value: u32,
    velocity: i32,
    /// Decaying sums of how far each guess was off: that it rests, and that it keeps its velocity.
    rest_error: u16,
    motion_error: u16,
}

#[derive(Debug)]
pub(super) struct Row {
    pub layout: Arc<Storage>,
    pub cells: Box<[Cell]>,
    pub blobs: Box<[Blob]>,
    /// Whether it changed in each of the last two records; the low bit is the later.
    pub history: u8,
}

/// What a client or a server holds of one entity.
#[derive(Debug, Clone, Copy)]
pub(super) struct Values<'a> {
    pub layout: &'a Arc<Storage>,
    pub lanes: &'a [u32],
    pub blobs: &'a [Blob],
}

fn widths(layout: &Storage) -> impl Iterator<Item = (u32, bool)> {
    layout
        .parts
        .iter()
        .flat_map(|part| part.widths.iter().copied())
}

/// The shortest step from `from` to `to` among numbers of this many bits.
fn step(from: u32, to: u32, bits: u32) -> i32 {
    (to.wrapping_sub(from) << (32 - bits)) as i32 >> (32 - bits)
}

fn decay(error: u16, miss: i32) -> u16 {
    let added = miss.unsigned_abs().min(4095) as u16 * 4;
    (error - error.div_ceil(4)).saturating_add(added)
}

impl Cell {
    /// Codes the lane's next value.
    #[inline(always)]
    fn code(
        &mut self,
        coder: &mut impl Coder,
        contexts: &mut [Lengths; CLASSES],
        bits: u32,
        value: u32,
    ) {
        let moved = self.value.wrapping_add_signed(self.velocity);
        let guess = if self.motion_error <= self.rest_error {
            moved
        } else {
            self.value
        };
        let class = u16::BITS - self.motion_error.min(self.rest_error).leading_zeros();
        let residual = coder.signed(&mut contexts[class as usize], step(guess, value, bits));
        let value = guess.wrapping_add_signed(residual) & u32::MAX >> (32 - bits);
        self.velocity = step(self.value, value, bits);
        self.rest_error = decay(self.rest_error, self.velocity);
        self.motion_error = decay(self.motion_error, step(moved, value, bits));
        self.value = value;
    }
}

/// Codes the next value of each of a layout's lanes. A reader gives no `lanes`.
#[inline(always)]
pub(super) fn code_lanes(
    coder: &mut impl Coder,
    contexts: &mut LaneContexts,
    (layout, cells): (&Storage, &mut [Cell]),
    lanes: &[u32],
) {
    for (index, (cell, (bits, rare))) in cells.iter_mut().zip(widths(layout)).enumerate() {
        let value = lanes.get(index).copied().unwrap_or(0);
        cell.code(coder, &mut contexts[usize::from(rare)], bits, value);
    }
}

impl Row {
    /// An entity that has just arrived with the values of these cells.
    pub fn new(layout: Arc<Storage>, cells: &[Cell], blobs: Box<[Blob]>) -> Self {
        let at_rest = |cell: &Cell| Cell {
            value: cell.value,
            ..Cell::default()
        };
        Self {
            layout,
            cells: cells.iter().map(at_rest).collect(),
            blobs,
            history: 0,
        }
    }

    pub fn differs(&self, values: &Values<'_>) -> bool {
        (self.cells.iter().zip(values.lanes)).any(|(cell, &lane)| cell.value != lane)
            || (self.blobs.iter().zip(values.blobs)).any(|(old, new)| !old.same(new))
    }

    pub fn note(&mut self, has_changed: bool) {
        self.history = (self.history << 1 | u8::from(has_changed)) & 3;
    }

    pub fn heap_bytes(&self) -> usize {
        let blobs = self.blobs.iter().map(|blob| size_of::<Blob>() + blob.len());
        BYTES_PER_ROW + size_of_val(&*self.cells) + blobs.sum::<usize>()
    }
}
