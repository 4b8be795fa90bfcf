//! Sets of an archetype's rows, and the 64-row masks that the vector loops read and write.
//!
//! A set is as long as its masks, so its region in memory is whole words, which are fast to loop over.

use bitvec::slice::BitSlice;
use bitvec::vec::BitVec;

use crate::bits::ones;

const WORD_BITS: usize = usize::BITS as usize;
const WORDS_PER_MASK: usize = 64 / WORD_BITS;

/// Empties `rows`, and makes it a set of `len` rows.
pub(super) fn reset(rows: &mut BitVec, len: usize) {
    rows.resize(len.next_multiple_of(64), false);
    words_mut(rows).fill(0);
}

fn words(rows: &BitSlice) -> &[usize] {
    rows.domain().region().map_or(&[], |(_, body, _)| body)
}

fn words_mut(rows: &mut BitSlice) -> &mut [usize] {
    (rows.domain_mut().region()).map_or(&mut [], |(_, body, _)| body)
}

/// The masks of `rows`, in order.
pub(super) fn masks(rows: &BitSlice) -> impl Iterator<Item = u64> {
    words(rows)
        .as_chunks::<WORDS_PER_MASK>()
        .0
        .iter()
        .map(|words| {
            (0..WORDS_PER_MASK).fold(0, |mask, at| mask | (words[at] as u64) << (at * WORD_BITS))
        })
}

/// The rows in the set, in order. Unlike `iter_ones`, it does not slice the set again for each.
pub(super) fn members(rows: &BitSlice) -> impl Iterator<Item = usize> {
    let groups = masks(rows).enumerate();
    groups.flat_map(|(group, mask)| ones(mask).map(move |bit| group * 64 + bit))
}

/// Replaces `out` with the masks of `rows`.
pub(super) fn to_masks(rows: &BitSlice, out: &mut Vec<u64>) {
    out.clear();
    out.extend(masks(rows));
}

/// Adds the rows of `masks` to `rows`. Returns whether there were any.
pub(super) fn insert_masks(rows: &mut BitSlice, masks: &[u64]) -> bool {
    let mut any = 0;
    let groups = words_mut(rows).as_chunks_mut::<WORDS_PER_MASK>().0;
    for (words, mask) in groups.iter_mut().zip(masks) {
        any |= mask;
        for (at, word) in words.iter_mut().enumerate() {
            *word |= (mask >> (at * WORD_BITS)) as usize;
        }
    }
    any != 0
}
