//! The row-order half of capture: which entity is in which row, and which rows changed.

use hecs::{Entity, World};

use super::table::Table;
use super::{Capture, Place};
use crate::bits::ones;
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
            let Some(mut markers) = archetype.get::<&mut Replicated>() else {
                continue;
            };
            for (group, batch) in (0..markers.len().div_ceil(64)).zip(&mut batches) {
                let replaced = self.tables[index].replaced.as_raw_slice()[group];
                if replaced == 0 {
                    continue;
                }
                for (bit, entity) in batch
                    .enumerate()
                    .filter(|(bit, _)| replaced >> bit & 1 != 0)
                {
                    let row = group * 64 + bit;
                    debug_assert_eq!(entity.id(), archetype.ids()[row]);
                    self.identify(&mut markers[row], entity, index as u32, row);
                }
            }
        }
    }

    fn identify(&mut self, marker: &mut Replicated, entity: Entity, table: u32, row: usize) {
        let mut place = Place::NONE;
        if marker.id != Replicated::LINGERING {
            if self.handle(marker.id) != Some(entity) {
                marker.id = self.enrol(entity);
            }
            let record = self.records.get_mut(&marker.id).expect("it is enrolled");
            if record.table != table {
                self.unsettled.push(marker.id);
            }
            (record.table, record.row, place) = (table, row as u32, record.place);
            if place.known().is_some() {
                self.touch(place.block())
                    .point_to(place.slot(), table, row as u32);
            }
        }
        let table = &mut self.tables[table as usize];
        (table.ids[row], table.handles[row], table.places[row]) = (marker.id, entity.id(), place);
    }

    pub(super) fn scan_columns(&mut self, world: &World, parallel: bool) {
        self.marks.sort_unstable();
        let mut dirty_rows = 0;
        for (index, archetype) in world.archetypes().enumerate() {
            let table = &mut self.tables[index];
            table.dirty.resize(table.replaced.len(), false);
            table
                .dirty
                .as_raw_mut_slice()
                .copy_from_slice(table.replaced.as_raw_slice());
            if table.ids.is_empty() {
                continue;
            }
            table.compare_scopes(archetype, &mut self.unsettled);
            for (position, &component) in table.components.iter().enumerate() {
                let behaviour = &self.protocol.0.behaviours[component];
                let marks = &self.marks[self.marks.partition_point(|mark| mark.0 < component)..];
                let marked = marks.iter().take_while(|mark| mark.0 == component);
                let records = marked.filter_map(|(_, id)| self.records.get(id));
                let mut forced = None;
                for record in records.filter(|record| record.table == index as u32) {
                    let forced = forced.get_or_insert_with(|| table.replaced.clone());
                    if let Some(mut bit) = forced.get_mut(record.row as usize) {
                        *bit = true;
                    }
                }
                let forced = forced.as_ref().unwrap_or(&table.replaced).as_raw_slice();
                let shadow = &mut table.shadows[position];
                behaviour.column.scan(
                    archetype,
                    shadow,
                    Scan {
                        forced,
                        compare: !behaviour.marked,
                        parallel,
                    },
                );
                let mut any = 0;
                for (dirty, changed) in table
                    .dirty
                    .as_raw_mut_slice()
                    .iter_mut()
                    .zip(&shadow.changed)
                {
                    (*dirty, any) = (*dirty | changed, any | changed);
                }
                table.shadow_changed[position] = any != 0;
            }
            table.moved = self.locator.as_ref().is_some_and(|locator| {
                locator.scan(
                    archetype,
                    &mut table.positions,
                    table.dirty.as_raw_mut_slice(),
                    parallel,
                )
            });
            dirty_rows += table
                .dirty
                .as_raw_slice()
                .iter()
                .map(|w| w.count_ones() as usize)
                .sum::<usize>();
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
            for group in 0..self.tables[index].dirty.as_raw_slice().len() {
                for bit in ones(self.tables[index].dirty.as_raw_slice()[group]) {
                    let (table, row) = (&self.tables[index], group * 64 + bit);
                    let Some(place) = table.places[row].known() else {
                        self.unsettled.extend(may_grow.then_some(table.ids[row]));
                        continue;
                    };
                    if may_grow
                        && self.blocks[place.block() as usize].is_outgrown(table.blob_bytes(row))
                    {
                        self.unsettled.push(table.ids[row]);
                    }
                    self.touch(place.block()).touched |= place.bit();
                }
            }
        }
    }
}
