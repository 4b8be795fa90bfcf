//! Values of one component on their way into a client's world.

use std::marker::PhantomData;

use hecs::{ColumnBatchBuilder, ColumnBatchType, Component, Entity, World};

use crate::bits::ones;
use crate::prefetch::prefetch_start;
use crate::replicated::Replicated;
use crate::schema::{Blob, DecodeError, Field, NetId};
use crate::simd::Simd;
use crate::snapshot::{Decoded, Part};

/// Looking an entity up by itself costs about as much as this many archetypes add to a view.
const ARCHETYPES_PER_LOOKUP: usize = 4;

/// An entity of a client's world, and the id that it must still hold.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Replica {
    pub entity: Entity,
    pub id: NetId,
}

impl Replica {
    pub const NONE: Self = Self {
        entity: Entity::DANGLING,
        id: Replicated::UNASSIGNED,
    };
}

/// One value after another.
#[derive(Debug, Default)]
pub(crate) struct Rows {
    len: usize,
    /// Never shortened, so that it need not be cleared for each chunk.
    lanes: Vec<u32>,
    blobs: Vec<Blob>,
}

impl Rows {
    pub fn clear(&mut self) {
        self.len = 0;
        self.blobs.clear();
    }

    /// Appends `slots`, which are at least one, of a chunk's part.
    #[inline(always)]
    pub fn extend(&mut self, simd: impl Simd, chunk: &Decoded, part: &Part, slots: u64) {
        let (stride, start) = (part.lanes.len(), self.len);
        self.len += slots.count_ones() as usize;
        if self.lanes.len() < self.len * stride {
            self.lanes.resize(self.len * stride, 0);
        }
        for (field, lane) in part.lanes.clone().enumerate() {
            chunk.gather(
                simd,
                lane,
                slots,
                &mut self.lanes[start * stride + field..],
                stride,
            );
        }
        for slot in ones(if part.blobs.is_empty() { 0 } else { slots }) {
            (self.blobs).extend(part.blobs.clone().map(|field| chunk.blob(field, slot)));
        }
    }

    #[inline(always)]
    fn get<T: Field<M>, M>(&self, row: usize) -> (&[u32], &[Blob]) {
        let lanes = &self.lanes[row * T::LANES..][..T::LANES];
        (lanes, &self.blobs[row * T::BLOBS..][..T::BLOBS])
    }
}

/// The loops over [`Rows`] that need the component's Rust type.
pub(crate) trait RowWriter: Send + Sync {
    /// Updates each replica in place, and lists in `failed` the rows for which it cannot.
    fn update(&self, world: &mut World, replicas: &[Replica], rows: &Rows, failed: &mut Vec<usize>);
    fn declare(&self, batch: &mut ColumnBatchType);
    /// Fills the declared column of a batch that has a place for each row.
    fn fill(&self, batch: &ColumnBatchBuilder, rows: &Rows) -> Result<(), DecodeError>;
}

pub(super) struct TypedRows<T, M>(pub PhantomData<fn() -> (T, M)>);

impl<T: Component + Field<M>, M: 'static> RowWriter for TypedRows<T, M> {
    fn update(
        &self,
        world: &mut World,
        replicas: &[Replica],
        rows: &Rows,
        failed: &mut Vec<usize>,
    ) {
        let write = |row: usize, id: NetId, (marker, value): (&Replicated, &mut T)| {
            let (lanes, blobs) = rows.get::<T, M>(row);
            marker.get() == id && value.update(lanes, blobs).is_ok()
        };
        // A view visits every archetype, so it must be for enough rows to repay that.
        if world.archetypes().len() <= replicas.len() * ARCHETYPES_PER_LOOKUP {
            let mut view = world.view_mut::<(&Replicated, &mut T)>();
            // A loop this short has many entities on their way from memory at once.
            for replica in replicas {
                if let Some((marker, value)) = view.get_mut(replica.entity) {
                    prefetch_start(marker);
                    prefetch_start(value);
                }
            }
            for (row, replica) in replicas.iter().enumerate() {
                if !(view.get_mut(replica.entity))
                    .is_some_and(|found| write(row, replica.id, found))
                {
                    failed.push(row);
                }
            }
        } else {
            for (row, replica) in replicas.iter().enumerate() {
                let found = world.query_one_mut::<(&Replicated, &mut T)>(replica.entity);
                if !found.is_ok_and(|found| write(row, replica.id, found)) {
                    failed.push(row);
                }
            }
        }
    }

    fn declare(&self, batch: &mut ColumnBatchType) {
        batch.add::<T>();
    }

    fn fill(&self, batch: &ColumnBatchBuilder, rows: &Rows) -> Result<(), DecodeError> {
        if let Some(mut column) = batch.writer::<T>() {
            for row in 0..rows.len {
                let (lanes, blobs) = rows.get::<T, M>(row);
                // A column that is too short or too long fails the batch.
                let _ = column.push(T::read(lanes, blobs)?);
            }
        }
        Ok(())
    }
}
