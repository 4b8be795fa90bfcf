//! A component as capture reads it from the server's world.

use std::marker::PhantomData;

use hecs::{Archetype, Component, World};

use super::gather::{Extract, Reading, gather};
use super::shadow::{ScanMode, Shadow};
use crate::schema::{Blob, Field};

pub(crate) trait ColumnSource: Send + Sync {
    /// Finds the rows that changed since the last scan, and updates the shadow's blobs.
    fn scan(&self, archetype: &Archetype, shadow: &mut Shadow, mode: ScanMode);

    /// Updates one row's blobs.
    fn read_blobs(&self, archetype: &Archetype, row: usize, blobs: &mut [Blob]);

    /// Lends `reading` a reader of its lanes.
    fn gather(&self, world: &World, reading: &mut Reading<'_, u32>);
}

/// The lanes of `T` in mode `M`, or with `RAW` what is cheapest to compare.
pub(super) struct Lanes<T, M, const RAW: bool = false>(PhantomData<fn() -> (T, M)>);

impl<T, M, const RAW: bool> Lanes<T, M, RAW> {
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T: Field<M>, M, const RAW: bool> Extract<T> for Lanes<T, M, RAW> {
    type Word = u32;
    const LEN: usize = T::LANES;

    #[inline(always)]
    fn extract(&self, value: &T, words: &mut [u32]) {
        if RAW {
            value.raw(words)
        } else {
            value.write(words)
        }
    }
}

impl<T: Component + Field<M>, M: 'static> ColumnSource for Lanes<T, M> {
    fn scan(&self, archetype: &Archetype, shadow: &mut Shadow, mode: ScanMode) {
        let Some(values) = archetype.get::<&T>() else {
            return;
        };
        if const { T::LANES > 0 } {
            shadow.scan(&values, &Lanes::<T, M, true>::new(), mode);
        } else {
            shadow.clear_changes();
        }
        if const { T::BLOBS > 0 } {
            shadow.scan_rows(values.len(), T::BLOBS, &mut |row, blobs| {
                values[row].write_blobs(blobs)
            });
        }
    }

    fn read_blobs(&self, archetype: &Archetype, row: usize, blobs: &mut [Blob]) {
        if const { T::BLOBS > 0 }
            && let Some(values) = archetype.get::<&T>()
        {
            values[row].write_blobs(blobs);
        }
    }

    fn gather(&self, world: &World, reading: &mut Reading<'_, u32>) {
        if const { T::LANES > 0 } {
            gather(world, self, reading);
        }
    }
}
