//! Sets of an archetype's rows, and the 64-row masks that the vector loops read and write.

use bitvec::field::BitField;
use bitvec::slice::BitSlice;

use crate::bits::ones;

/// Replaces `masks` with those of `rows`.
pub(super) fn to_masks(rows: &BitSlice, masks: &mut Vec<u64>) {
    masks.clear();
    masks.resize(rows.len().div_ceil(64), 0);
    let first = rows.first_one().map_or(masks.len(), |row| row / 64);
    for (mask, group) in masks.iter_mut().zip(rows.chunks(64)).skip(first) {
        *mask = group.load_le();
    }
}

/// Adds the rows of `masks` to `rows`. Returns whether there were any.
pub(super) fn insert_masks(rows: &mut BitSlice, masks: &[u64]) -> bool {
    let mut any = false;
    for (index, &mask) in masks.iter().enumerate().filter(|(_, mask)| **mask != 0) {
        any = true;
        if mask.count_ones() <= 4 {
            ones(mask).for_each(|bit| rows.set(index * 64 + bit, true));
        } else {
            let end = rows.len().min(index * 64 + 64);
            let group = &mut rows[index * 64..end];
            group.store_le(group.load_le::<u64>() | mask);
        }
    }
    any
}
