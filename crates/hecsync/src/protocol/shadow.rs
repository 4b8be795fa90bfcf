//! Finds the rows of a `hecs` column that changed, by comparing it with a copy.

use bitvec::vec::BitVec;
use rayon::prelude::*;

use super::gather::{Extract, with_scratch};
use crate::bits::ones;
use crate::schema::Blob;
use crate::simd::{InstructionSet, dispatch};

/// The rows in one word of a [`RowSet`].
pub(crate) const GROUP: usize = u32::BITS as usize;
/// Groups to a parallel task.
pub(crate) const TASK_GROUPS: usize = 256;
/// A column is sampled once more than one row in this many changes in two frames running, and
/// until fewer than one in twice as many do.
const DENSE_SHARE: usize = 3;
/// Of a sampled column, one group in this many is compared.
const SAMPLE_STEP: usize = 32;
/// With more changed rows in a group than this, one vector loop over all is faster.
const DENSE_ROWS: u32 = 6;

/// Rows of an archetype. Its words are what the vector loops write.
pub(crate) type RowSet = BitVec<u32>;

/// Makes `set` a set of `rows` rows. Whole words, so that no bit of the last is undefined.
pub(crate) fn fit_rows(set: &mut RowSet, rows: usize) {
    set.resize(rows.next_multiple_of(GROUP), false);
}

/// The rows in the set, in order. Unlike `iter_ones`, it does not slice the set again for each.
pub(crate) fn rows_in(set: &RowSet) -> impl Iterator<Item = usize> {
    let groups = set.as_raw_slice().iter().enumerate();
    groups.flat_map(|(group, &mask)| ones(mask.into()).map(move |bit| group * GROUP + bit))
}

/// Compares the rows from a given one on with their words, updates those, and sets the masks.
type Compare<'a> = dyn Fn(usize, &mut [u32], &mut [u32]) + Sync + 'a;

#[derive(Debug, Clone, Copy)]
pub(crate) struct ScanMode {
    pub parallel: bool,
    pub instructions: InstructionSet,
}

/// A column as it was at the last capture, in the same row order.
#[derive(Debug, Default)]
pub(crate) struct Shadow {
    words: Vec<u32>,
    /// Most rows change anyway, so `words` holds only a sample that tells when they stop.
    is_sampled: bool,
    was_dense: bool,
    pub blobs: Vec<Blob>,
    /// The rows that the last scan found changed, and their number.
    pub changed: RowSet,
    pub count: usize,
}

impl Shadow {
    /// Compares what `extract` gives of each value with what it gave the last time.
    pub fn scan<T: Sync, X: Extract<T, Word = u32>>(
        &mut self,
        values: &[T],
        extract: &X,
        mode: ScanMode,
    ) {
        self.scan_words(
            values.len(),
            X::LEN,
            mode.parallel,
            &|first, words, masks| {
                let values = &values[first..];
                // This is compiled for each component, so debug builds are spared the second copy.
                if cfg!(debug_assertions) {
                    compare(values, extract, words, masks)
                } else {
                    dispatch!(mode.instructions, |_simd| compare(
                        values, extract, words, masks
                    ))
                }
            },
        );
    }

    /// Adds the rows for which `differs` holds. It is given their blobs to update.
    pub fn scan_rows(
        &mut self,
        rows: usize,
        blobs: usize,
        differs: &mut dyn FnMut(usize, &mut [Blob]) -> bool,
    ) {
        fit_rows(&mut self.changed, rows);
        self.blobs.resize(rows * blobs, Blob::default());
        for row in 0..rows {
            if differs(row, &mut self.blobs[row * blobs..][..blobs]) {
                self.count += usize::from(!self.changed.replace(row, true));
            }
        }
    }

    pub fn clear_changes(&mut self) {
        self.changed.fill(false);
        self.count = 0;
    }

    // Kept apart from the typed loops, so that it is compiled once and not for each component.
    fn scan_words(&mut self, rows: usize, stride: usize, parallel: bool, compare: &Compare<'_>) {
        fit_rows(&mut self.changed, rows);
        let (group_words, samples) = (GROUP * stride, rows / (GROUP * SAMPLE_STEP));
        if self.is_sampled {
            self.words.resize(samples * group_words, 0);
            let mut count = 0;
            for (sample, words) in self.words.chunks_mut(group_words).enumerate() {
                let mask = &mut [u32::MAX];
                compare(sample * SAMPLE_STEP * GROUP, words, mask);
                count += mask[0].count_ones() as usize;
            }
            if count * 2 * DENSE_SHARE <= samples * GROUP {
                (self.is_sampled, self.was_dense) = (false, false);
                self.compare_all(rows, stride, parallel, compare);
            }
            self.changed.fill(true);
            self.changed[rows..].fill(false);
            self.count = rows;
            return;
        }
        self.compare_all(rows, stride, parallel, compare);
        self.count = self.changed.count_ones();
        let is_dense = samples > 0 && self.count * DENSE_SHARE > rows;
        if std::mem::replace(&mut self.was_dense, is_dense) && is_dense {
            let runs = self.words.chunks_exact(SAMPLE_STEP * group_words);
            self.words = runs.flat_map(|run| &run[..group_words]).copied().collect();
            self.is_sampled = true;
        }
    }

    fn compare_all(&mut self, rows: usize, stride: usize, parallel: bool, compare: &Compare<'_>) {
        self.words.resize(rows * stride, 0);
        let (masks, task_rows) = (self.changed.as_raw_mut_slice(), TASK_GROUPS * GROUP);
        if !parallel || rows <= task_rows {
            return compare(0, &mut self.words, masks);
        }
        let words = self.words.par_chunks_mut(task_rows * stride);
        (words.zip(masks.par_chunks_mut(TASK_GROUPS)).enumerate())
            .for_each(|(task, (words, masks))| compare(task * task_rows, words, masks));
    }
}

#[inline(always)]
fn difference<T, X>(value: &T, extract: &X, words: &[u32], scratch: &mut [u32]) -> u32
where
    X: Extract<T, Word = u32>,
{
    extract.extract(value, scratch);
    let mut bits = 0;
    for word in 0..X::LEN {
        bits |= scratch[word] ^ words[word];
    }
    bits
}

#[inline(always)]
fn compare<T, X>(values: &[T], extract: &X, words: &mut [u32], masks: &mut [u32])
where
    X: Extract<T, Word = u32>,
{
    with_scratch!(scratch, X::LEN);
    for (group, (words, mask)) in words.chunks_mut(GROUP * X::LEN).zip(masks).enumerate() {
        let values = &values[group * GROUP..][..words.len() / X::LEN];
        // Rows that were at rest mostly still are, and finding that out takes no mask.
        if *mask == 0 {
            let mut bits = 0;
            for (value, words) in values.iter().zip(words.chunks_exact(X::LEN)) {
                bits |= difference(value, extract, words, scratch);
            }
            if bits == 0 {
                continue;
            }
        }
        let mut changed = 0;
        for (row, (value, words)) in values.iter().zip(words.chunks_exact(X::LEN)).enumerate() {
            let differs = difference(value, extract, words, scratch) != 0;
            changed |= u32::from(differs) << (row as u32 & 31);
        }
        *mask = changed;
        if changed.count_ones() > DENSE_ROWS {
            for (value, words) in values.iter().zip(words.chunks_exact_mut(X::LEN)) {
                extract.extract(value, words);
            }
        } else {
            for row in ones(changed.into()) {
                extract.extract(&values[row], &mut words[row * X::LEN..][..X::LEN]);
            }
        }
    }
}
