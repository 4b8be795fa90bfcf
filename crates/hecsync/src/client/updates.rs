//! Changes that need nothing but a write in place, collected across chunks.
//!
//! One loop for each component then writes them all. That takes one view of the world, and lets
//! the processor wait for many entities at once.

use hecs::World;

use super::event::Events;
use crate::bits::ones;
use crate::protocol::{ComponentOps, Replica, Rows};
use crate::simd::Simd;
use crate::snapshot::{Decoded, Part};

#[derive(Debug, Default)]
struct Column {
    replicas: Vec<Replica>,
    rows: Rows,
    /// Where the rows come from: the number of a chunk, and its slots.
    sources: Vec<(usize, u64)>,
}

impl Column {
    /// The chunk and slot of each row.
    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        (self.sources.iter()).flat_map(|&(chunk, slots)| ones(slots).map(move |slot| (chunk, slot)))
    }
}

#[derive(Debug, Default)]
pub(super) struct Updates {
    /// By component.
    columns: Vec<Column>,
    /// The components that have rows, in the order of their first.
    used: Vec<usize>,
    failed: Vec<usize>,
}

impl Updates {
    /// Takes `slots`, at least one, of a chunk's component. `replicas` are the block's.
    #[inline(always)]
    pub fn push(
        &mut self,
        simd: impl Simd,
        (number, chunk): (usize, &Decoded),
        (component, part): (usize, &Part),
        slots: u64,
        replicas: &[Replica],
    ) {
        if self.columns.len() <= component {
            self.columns.resize_with(component + 1, Column::default);
        }
        let column = &mut self.columns[component];
        if column.sources.is_empty() {
            self.used.push(component);
        }
        column.sources.push((number, slots));
        column.rows.extend(simd, chunk, part, slots);
        // An iterator of known length is copied with no check of the room.
        let mut rest = ones(slots);
        (column.replicas)
            .extend((0..slots.count_ones()).map(|_| replicas[rest.next().unwrap_or(0)]));
    }

    /// Writes the components that have `ops`, and raises the events of all. A slot that cannot be
    /// written in place gets no event, and is added to its chunk's mask in `unwritten`.
    pub fn write(
        &mut self,
        world: &mut World,
        ops: &[ComponentOps],
        events: &mut Events,
        unwritten: &mut [u64],
    ) {
        let mut has_failed = false;
        for &component in &self.used {
            let column = &self.columns[component];
            if let Some(writer) = ops.get(component).and_then(|ops| ops.column.rows()) {
                writer.update(world, &column.replicas, &column.rows, &mut self.failed);
            }
            let (mut places, mut next) = (column.places(), 0);
            for row in self.failed.drain(..) {
                if let Some((chunk, slot)) = places.nth(row - next) {
                    unwritten[chunk] |= 1 << slot;
                }
                (has_failed, next) = (true, row + 1);
            }
        }
        for component in self.used.drain(..) {
            let column = &mut self.columns[component];
            let entities = column.replicas.iter().map(|replica| replica.entity);
            if has_failed {
                let rows = entities.zip(column.places());
                let written = rows.filter(|&(_, (chunk, slot))| unwritten[chunk] >> slot & 1 == 0);
                events.changed(component, written.map(|(entity, _)| entity));
            } else {
                events.changed(component, entities);
            }
            column.replicas.clear();
            column.rows.clear();
            column.sources.clear();
        }
    }
}
