//! The columns of one block's history, found by number.

use crate::aligned::AlignedVec;
use crate::prefetch::prefetch_start;

/// The column that holds only default values. Every version may have it, and none writes to it.
pub(super) const BLANK: u32 = 0;

/// With `WINDOW`, that many values can be read from any place in any column.
#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct Pool<T, const WINDOW: usize = 0> {
    values: AlignedVec<T>,
    free: Vec<u32>,
    /// How many columns there are, free ones included, and how many there is room for.
    len: u32,
    room: u32,
}

impl<T: Clone + Default, const WINDOW: usize> Pool<T, WINDOW> {
    fn size(columns: usize, width: usize) -> usize {
        columns * width + WINDOW
    }

    /// The blank column, and room for `more`.
    pub fn new(more: usize, width: usize) -> Self {
        let mut values = AlignedVec::with_capacity(Self::size(1 + more, width));
        values.resize(Self::size(1, width), T::default());
        Self {
            values,
            free: Vec::new(),
            len: 1,
            room: 1 + more as u32,
        }
    }

    /// Frees every column but the blank one, and keeps the memory.
    pub fn clear(&mut self, width: usize) {
        self.len = self.len.min(1);
        self.values
            .resize(Self::size(self.len as usize, width), T::default());
        self.free.clear();
    }

    #[inline(always)]
    pub fn values(&self) -> &[T] {
        &self.values
    }

    #[inline(always)]
    pub fn column(&self, number: u32, width: usize) -> &[T] {
        &self.values[number as usize * width..][..width]
    }

    #[inline(always)]
    pub fn column_mut(&mut self, number: u32, width: usize) -> &mut [T] {
        &mut self.values[number as usize * width..][..width]
    }

    /// The columns that some version has, but for the blank one.
    pub fn used(&self) -> usize {
        (self.len as usize - self.free.len()).saturating_sub(1)
    }

    pub fn room(&self) -> usize {
        self.room as usize
    }

    #[inline(always)]
    pub fn prefetch_free(&self) {
        prefetch_start(self.free.as_ptr());
    }

    /// The columns that [`take`](Self::take) gives next.
    #[inline(always)]
    pub fn upcoming(&self) -> impl Iterator<Item = u32> {
        self.free.iter().rev().copied()
    }

    /// A column that no version has, with any values.
    #[inline(always)]
    pub fn take(&mut self, width: usize) -> u32 {
        self.free.pop().unwrap_or_else(|| self.extend(width))
    }

    /// A column that no version has, with the values of another.
    #[inline(always)]
    pub fn duplicate(&mut self, number: u32, width: usize) -> u32 {
        let new = self.take(width);
        let ranges =
            [number, new].map(|number| number as usize * width..(number as usize + 1) * width);
        if let Ok([from, to]) = self.values.get_disjoint_mut(ranges) {
            to.clone_from_slice(from);
        }
        new
    }

    #[inline(always)]
    pub fn release(&mut self, number: u32) {
        self.free.push(number);
    }

    #[cold]
    fn extend(&mut self, width: usize) -> u32 {
        if self.len == self.room {
            self.reserve(self.room() + self.room() / 4 + 1, width);
        }
        self.len += 1;
        self.values
            .resize(Self::size(self.len as usize, width), T::default());
        self.len - 1
    }

    /// Makes room for this many columns in all, which is more than now.
    pub fn reserve(&mut self, columns: usize, width: usize) {
        self.values.reallocate(Self::size(columns, width));
        self.free.reserve_exact(columns - self.free.len());
        self.room = columns as u32;
    }

    /// Keeps only the columns in use, each of whose `runs` gets a width that is no less. Returns
    /// the new number of each.
    pub fn rebuild(&mut self, runs: usize, from: usize, to: usize) -> Vec<u32> {
        let mut numbers = Vec::from_iter(0..self.len);
        self.free
            .iter()
            .for_each(|&free| numbers[free as usize] = BLANK);
        let mut new = Self::new(self.used(), runs * to);
        for number in numbers.iter_mut().filter(|number| **number != BLANK) {
            let old = std::mem::replace(number, new.take(runs * to));
            let wider = new.column_mut(*number, runs * to).chunks_mut(to);
            for (wider, run) in wider.zip(self.column(old, runs * from).chunks(from)) {
                wider[..from].clone_from_slice(run);
            }
        }
        *self = new;
        numbers
    }
}
