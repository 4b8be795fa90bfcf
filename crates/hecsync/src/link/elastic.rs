//! Buffers that give back the memory of a burst without allocating.
//!
//! Shrinking a buffer is an allocation, and would fall in some later, steady tick. So a buffer
//! that grows keeps some of the smaller ones that it was, and moves back into one of those.

use std::collections::VecDeque;
use std::mem;
use std::ops::{Deref, DerefMut};

/// The sizes that are worth keeping, in bytes.
const SPARE_BYTES: std::ops::RangeInclusive<usize> = 256..=1 << 20;
/// Each spare is this many times the one before, so together they add little to the largest.
const STEP: usize = 4;
/// A buffer that no spare can replace is left alone up to this size.
const SMALL_BYTES: usize = 16 << 10;

pub(super) trait Buffer: Default {
    const ITEM_BYTES: usize;

    fn len(&self) -> usize;
    fn capacity(&self) -> usize;
    fn with_capacity(capacity: usize) -> Self;
    fn append(&mut self, other: &mut Self);
}

macro_rules! impl_buffer {
    ($($buffer:ident),*) => {$(
        impl<T> Buffer for $buffer<T> {
            const ITEM_BYTES: usize = size_of::<T>();

            fn len(&self) -> usize {
                self.len()
            }

            fn capacity(&self) -> usize {
                self.capacity()
            }

            fn with_capacity(capacity: usize) -> Self {
                Self::with_capacity(capacity)
            }

            fn append(&mut self, other: &mut Self) {
                self.append(other);
            }
        }
    )*};
}

impl_buffer!(Vec, VecDeque);

/// What one buffer has outgrown, and how much of it is used.
#[derive(Debug, Default)]
pub(super) struct Spares<B> {
    /// Empty, and from the smallest up.
    outgrown: Vec<B>,
    /// The most items that it has needed room for since the last trim.
    peak: usize,
}

impl<B: Buffer> Spares<B> {
    /// Call it before `more` items are added.
    #[inline]
    pub fn make_room(&mut self, buffer: &mut B, more: usize) {
        let needed = buffer.len() + more;
        self.peak = self.peak.max(needed);
        if needed > buffer.capacity() {
            self.grow(buffer, needed);
        }
    }

    #[cold]
    fn grow(&mut self, buffer: &mut B, needed: usize) {
        let old = move_into(buffer, B::with_capacity(needed.next_power_of_two().max(4)));
        let is_apart = |last: &B| old.capacity() >= STEP * last.capacity();
        if SPARE_BYTES.contains(&(old.capacity() * B::ITEM_BYTES))
            && self.outgrown.last().is_none_or(is_apart)
        {
            self.outgrown.push(old);
        }
    }

    /// Frees what has gone unused since the last call.
    pub fn trim(&mut self, buffer: &mut B) {
        let peak = mem::replace(&mut self.peak, buffer.len()).max(buffer.len());
        // The margin keeps a load that varies a little from growing it again.
        let wanted = 2 * peak;
        while let Some(spare) = self.outgrown.pop_if(|spare| spare.capacity() >= wanted) {
            move_into(buffer, spare);
        }
        // One large write has skipped the sizes between.
        if buffer.capacity() > (2 * STEP * wanted).max(SMALL_BYTES / B::ITEM_BYTES) {
            let smaller = match peak {
                0 => B::default(),
                _ => B::with_capacity(wanted),
            };
            move_into(buffer, smaller);
        }
    }
}

/// Returns the old buffer, empty.
fn move_into<B: Buffer>(buffer: &mut B, mut new: B) -> B {
    new.append(buffer);
    mem::replace(buffer, new)
}

/// A buffer with its spares. Add to it only through [`room_for`](Self::room_for).
#[derive(Debug, Default)]
pub(super) struct Elastic<B> {
    buffer: B,
    spares: Spares<B>,
}

impl<B: Buffer> Elastic<B> {
    #[inline]
    pub fn room_for(&mut self, more: usize) -> &mut B {
        self.spares.make_room(&mut self.buffer, more);
        &mut self.buffer
    }

    /// Frees what has gone unused since the last call.
    pub fn trim(&mut self) {
        self.spares.trim(&mut self.buffer);
    }
}

impl<B> Deref for Elastic<B> {
    type Target = B;

    fn deref(&self) -> &B {
        &self.buffer
    }
}

impl<B> DerefMut for Elastic<B> {
    fn deref_mut(&mut self) -> &mut B {
        &mut self.buffer
    }
}
