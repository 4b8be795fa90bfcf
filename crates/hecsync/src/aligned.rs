//! A growing array that starts on a cache line, so that a column spans as few as it can.

use std::ops::{Deref, DerefMut};

const LINE_BYTES: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct AlignedVec<T> {
    /// The values, from `start` on.
    memory: Vec<T>,
    start: usize,
}

impl<T: Clone + Default> AlignedVec<T> {
    pub fn with_capacity(capacity: usize) -> Self {
        // Less than a line is not worth padding.
        let padding = if capacity * size_of::<T>() < LINE_BYTES {
            0
        } else {
            LINE_BYTES / size_of::<T>()
        };
        let mut memory = Vec::<T>::with_capacity(capacity + padding);
        let start = memory.as_ptr().align_offset(LINE_BYTES).min(padding);
        memory.resize(start, T::default());
        Self { memory, start }
    }

    pub fn filled(len: usize, value: T) -> Self {
        let mut values = Self::with_capacity(len);
        values.resize(len, value);
        values
    }

    /// Within its capacity, or it loses its alignment.
    pub fn resize(&mut self, len: usize, value: T) {
        self.memory.resize(self.start + len, value);
    }

    /// Moves the values to memory for `capacity`, which is no less than their number.
    pub fn reallocate(&mut self, capacity: usize) {
        let mut new = Self::with_capacity(capacity);
        new.memory.extend(self.memory.drain(self.start..));
        *self = new;
    }
}

impl<T> Deref for AlignedVec<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.memory[self.start..]
    }
}

impl<T> DerefMut for AlignedVec<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.memory[self.start..]
    }
}
