//! The row-order half of capture: which entity is in which row, and which rows changed.

use hecs::{Entity, World};

use super::row_set::{insert_masks, masks, members, reset, to_masks};
use super::table::Table;
use super::{Capture, Place};
use crate::protocol::Scan;
use crate::replicated::Replicated;

/// With more than one row in this many changed, every block is gathered without being told to.
const DENSE_SHARE: usize = 3;

impl Capture {
    pub(super) fn match_rows(&mut self, world: &World) {
        let count = world.archetypes().len();
        for table in self.tables.drain(count.min(self.tables.len())..) {
            self.missing.extend(table.ids);
        }
        self.tables.resize_with(count, Table::default);
        let mut any_replaced = false;
        for (table, archetype) in self.tables.iter_mut().zip(world.archetypes()) {
            if !table.describes(archetype) {
                let old = std::mem::replace(table, Table::new(archetype, &self.protocol.0));
                for id in old.ids {
                    self.records
                        .entry(id)
                        .and_modify(|record| record.table = super::NO_TABLE);
                    self.missing.push(id);
                }
            }
            any_replaced |= table.compare_rows(archetype, &mut self.missing);
        }
        if any_replaced {
            self.identify_rows(world);
        }
    }

    /// Archetypes hold bare indices, so whole handles come from a query that runs beside them.
    fn identify_rows(&mut self, world: &World) {
        let mut query = world.query::<Entity>().with::<&Replicated>();
        let mut batches = query.iter_batched(64);
        for (index, archetype) in world.archetypes().enumerate() {
            let Some(markers) = archetype.get::<&Replicated>() else {
                continue;
            };
            // Moved out, as identifying a row writes to its table.
            let replaced = std::mem::take(&mut self.tables[index].replaced);
            for (group, (mask, batch)) in masks(&replaced).zip(&mut batches).enumerate() {
                let batch = batch.enumerate().take_while(|_| mask != 0);
                for (bit, entity) in batch.filter(|(bit, _)| mask >> bit & 1 != 0) {
                    let row = group * 64 + bit;
                    debug_assert_eq!(entity.id(), archetype.ids()[row]);
                    self.identify(&markers[row], entity, index as u32, row);
                }
            }
            self.tables[index].replaced = replaced;
        }
    }

    fn identify(&mut self, marker: &Replicated, entity: Entity, table: u32, row: usize) {
        let mut place = Place::NONE;
        if marker.get() != Replicated::LINGERING {
            if self.handle(marker.get()) != Some(entity) {
                marker.set(self.register(entity));
            }
            let record = self
                .records
                .get_mut(&marker.get())
                .expect("it is registered");
            if record.table != table {
                self.to_regroup.push(marker.get());
            }
            (record.table, record.row, place) = (table, row as u32, record.place);
            if place.known().is_some() {
                self.touch(place.block())
                    .point_to(place.slot(), table, row as u32);
            }
        }
        let table = &mut self.tables[table as usize];
        (table.ids[row], table.handles[row], table.places[row]) =
            (marker.get(), entity.id(), place);
    }

    pub(super) fn scan_columns(&mut self, world: &World, parallel: bool) {
        self.marks.sort_unstable();
        let mut dirty_rows = 0;
        for (index, archetype) in world.archetypes().enumerate() {
            let table = &mut self.tables[index];
            reset(&mut table.dirty, table.ids.len());
            if table.ids.is_empty() {
                continue;
            }
            to_masks(&table.replaced, &mut self.masks);
            insert_masks(&mut table.dirty, &self.masks);
            table.compare_scopes(archetype, &mut self.to_regroup);
            for (position, &component) in table.components.iter().enumerate() {
                let ops = &self.protocol.0.ops[component];
                let marks = &self.marks[self.marks.partition_point(|mark| mark.0 < component)..];
                let marked = marks.iter().take_while(|mark| mark.0 == component);
                let records = marked.filter_map(|(_, id)| self.records.get(id));
                to_masks(&table.replaced, &mut self.masks);
                for record in records.filter(|record| record.table == index as u32) {
                    if let row = record.row as usize
                        && row < table.ids.len()
                    {
                        self.masks[row / 64] |= 1 << (row % 64);
                    }
                }
                let scan = Scan {
                    forced: &self.masks,
                    compare: !ops.marked,
                    parallel,
                };
                let shadow = &mut table.shadows[position];
                ops.column.scan(archetype, shadow, scan);
                table.shadow_changed[position] = insert_masks(&mut table.dirty, &shadow.changed);
            }
            table.moved = self.positions.as_ref().is_some_and(|positions| {
                to_masks(&table.dirty, &mut self.masks);
                let moved =
                    positions.scan(archetype, &mut table.positions, &mut self.masks, parallel);
                moved && insert_masks(&mut table.dirty, &self.masks)
            });
            dirty_rows += table.dirty.count_ones();
        }
        self.marks.clear();
        self.touch_dirty_rows(dirty_rows * DENSE_SHARE > self.records.len());
    }

    fn touch_dirty_rows(&mut self, dense: bool) {
        for index in (0..self.blocks.len() as u32).filter(|_| dense) {
            if self.blocks[index as usize].occupied != 0 {
                self.touch(index).touched = u64::MAX;
            }
        }
        for index in 0..self.tables.len() {
            let may_grow = self.tables[index]
                .shadows
                .iter()
                .any(|shadow| !shadow.blobs.is_empty());
            if dense && !may_grow {
                continue;
            }
            // Moved out, as touching a block needs the whole capture.
            let dirty = std::mem::take(&mut self.tables[index].dirty);
            for row in members(&dirty) {
                let table = &self.tables[index];
                let Some(place) = table.places[row].known() else {
                    self.to_regroup.extend(may_grow.then_some(table.ids[row]));
                    continue;
                };
                let block = &self.blocks[place.block() as usize];
                if may_grow && block.is_outgrown(table.blob_bytes(row)) {
                    self.to_regroup.push(table.ids[row]);
                }
                self.touch(place.block()).touched |= place.bit();
            }
            self.tables[index].dirty = dirty;
        }
    }
}
