//! The block-order half of capture: gathering changed rows into their blocks.

use std::sync::Arc;

use multiversion::multiversion;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::block::Block;
use super::table::Table;
use super::{Capture, EntityAttributes};
use crate::bits::ones;
use crate::ids::FrameNumber;
use crate::prefetch::prefetch;
use crate::schema::NetId;
use crate::snapshot::{PartKind, SLOTS, differing};

/// Changed blocks for fewer tasks than this are not worth a second thread.
const MIN_TASKS: usize = 4;

impl Capture {
    pub(super) fn fill(&mut self, task_blocks: Option<usize>) {
        self.changed.sort_unstable();
        let (tables, attributes, frame, changed) =
            (&self.tables, &self.attributes, self.frame, &self.changed);
        let fill_run = |first: usize, blocks: &mut [Block]| {
            let from = |index: usize| changed.partition_point(|&block| (block as usize) < index);
            let run = &changed[from(first)..from(first + blocks.len())];
            for (position, &index) in run.iter().enumerate() {
                let ahead = |steps: usize| {
                    run.get(position + steps)
                        .map(|&index| &blocks[index as usize - first])
                };
                ahead(3).inspect(|block| prefetch(*block));
                ahead(2).inspect(|block| block.prefetch_versions());
                ahead(1).inspect(|block| block.prefetch_columns(frame));
                ahead(1).inspect(|block| prefetch_rows(block, tables));
                fill_block(
                    &mut blocks[index as usize - first],
                    tables,
                    attributes,
                    frame,
                );
            }
        };
        if let Some(task_blocks) = task_blocks.filter(|size| changed.len() >= MIN_TASKS * size) {
            let runs = self.blocks.par_chunks_mut(task_blocks).enumerate();
            runs.for_each(|(number, blocks)| fill_run(number * task_blocks, blocks));
        } else {
            fill_run(0, &mut self.blocks);
        }
        for &index in &self.changed {
            self.zones[self.blocks[index as usize].zone]
                .changed
                .push(index);
        }
        let Some(positions) = &self.positions else {
            return;
        };
        for zone in self.zones.values_mut() {
            if zone
                .changed
                .first()
                .is_some_and(|&index| !self.blocks[index as usize].positions.is_empty())
            {
                zone.reindex(&self.blocks, positions, frame);
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn fill_block(
    block: &mut Block,
    tables: &[Table],
    attributes: &FxHashMap<NetId, EntityAttributes>,
    frame: FrameNumber,
) {
    let mut rest = block.touched & block.occupied;
    while rest != 0 {
        let number = block.tables[rest.trailing_zeros() as usize & 63];
        let slots = rest & !differing(&block.tables, &[number; SLOTS]);
        rest &= !slots;
        let table = &tables[number as usize];
        let repointed = block.repointed & slots;

        if repointed != 0 || table.shadow_changed.contains(&true) {
            block.make_writable(frame);
            gather_parts(block, table, slots, attributes, frame);
            block.any_dirty = block.dirty.iter().fold(0, |any, dirty| any | dirty);
        }
        let moved = if table.moved { slots } else { repointed };
        if moved != 0 && !block.positions.is_empty() {
            block.has_moved = true;
            let points = ones(moved).map(|slot| (slot, table.positions[block.rows[slot] as usize]));
            match &mut block.positions[..] {
                [x, y] => points.for_each(|(slot, point)| [x[slot], y[slot], _] = point),
                [x, y, z] => points.for_each(|(slot, point)| [x[slot], y[slot], z[slot]] = point),
                _ => {}
            }
        }
    }
    if !block.positions.is_empty() {
        for axis in 0..3 {
            let extent = block.positions.get(axis).map_or((0.0, 0.0), extent);
            (block.bounds.low[axis], block.bounds.high[axis]) = extent;
        }
    }
}

/// Rows are scattered, so a block's are asked for while the one before it is filled.
fn prefetch_rows(block: &Block, tables: &[Table]) {
    let slots = block.touched & block.occupied;
    let Some(number) = ones(slots).next().map(|slot| block.tables[slot]) else {
        return;
    };
    let (table, slots) = (
        &tables[number as usize],
        slots & !differing(&block.tables, &[number; SLOTS]),
    );
    let changed = table
        .shadows
        .iter()
        .zip(&table.shadow_changed)
        .filter(|(_, changed)| **changed);
    for (shadow, _) in changed.filter(|(shadow, _)| !shadow.lanes.is_empty()) {
        let stride = shadow.lanes.len() / table.ids.len();
        ones(slots).for_each(|slot| prefetch(&shadow.lanes[block.rows[slot] as usize * stride]));
    }
    if table.moved {
        ones(slots).for_each(|slot| prefetch(&table.positions[block.rows[slot] as usize][0]));
    }
}

/// The least and greatest of the values that are numbers.
#[inline(always)]
fn extent(column: &[f64; SLOTS]) -> (f64, f64) {
    let (mut low, mut high) = ([f64::INFINITY; 8], [f64::NEG_INFINITY; 8]);
    for values in column.as_chunks::<8>().0 {
        for i in 0..8 {
            low[i] = if values[i] < low[i] {
                values[i]
            } else {
                low[i]
            };
            high[i] = if values[i] > high[i] {
                values[i]
            } else {
                high[i]
            };
        }
    }
    (
        low.into_iter().fold(f64::INFINITY, f64::min),
        high.into_iter().fold(f64::NEG_INFINITY, f64::max),
    )
}

#[inline(always)]
fn gather_parts(
    block: &mut Block,
    table: &Table,
    slots: u64,
    attributes: &FxHashMap<NetId, EntityAttributes>,
    frame: FrameNumber,
) {
    let version = Arc::make_mut(&mut block.current);
    let mut shadows = table.shadows.iter().zip(&table.shadow_changed);
    for (part, dirty) in block.layout.storage.parts.iter().zip(&mut block.dirty) {
        match part.kind {
            PartKind::Assigned(_) | PartKind::Tags => {}
            PartKind::Meta => {
                for slot in ones(block.repointed & slots) {
                    let meta = attributes
                        .get(&version.id(slot))
                        .map(|attributes| attributes.meta);
                    let state = meta.unwrap_or_default().to_state();
                    if state != part.state(version, slot) {
                        version.set_state(part.lanes.start, 0, slot, &state);
                        block.changed_at[part.lanes.clone()].fill(frame);
                        *dirty |= 1 << slot;
                    }
                }
            }
            PartKind::Component(_) => {
                let (shadow, &changed) = shadows
                    .next()
                    .expect("the table has the block's components");
                let slots = if changed {
                    slots
                } else {
                    slots & block.repointed
                };
                if slots == 0 {
                    continue;
                }
                let stride = part.lanes.len();
                for (field, lane) in part.lanes.clone().enumerate() {
                    let (column, before) = (&mut version.lanes[lane], &mut [0; SLOTS]);
                    *before = *column;
                    for slot in ones(slots) {
                        column[slot] = shadow.lanes[block.rows[slot] as usize * stride + field];
                    }
                    let changes = differing(column, before);
                    if changes != 0 {
                        block.changed_at[lane] = frame;
                        *dirty |= changes;
                    }
                }
                for (field, column) in version.blobs[part.blobs.clone()].iter_mut().enumerate() {
                    for slot in ones(slots) {
                        let blob =
                            &shadow.blobs[block.rows[slot] as usize * part.blobs.len() + field];
                        if block.arrived >> slot & 1 != 0 || !blob.same(&column[slot]) {
                            column[slot] = blob.clone();
                            *dirty |= 1 << slot;
                        }
                    }
                }
            }
        }
    }
}
