//! The row-order half of capture: which entity is in which row, and which rows changed.

use bitvec::vec::BitVec;
use hecs::{Archetype, Entity, World};

use super::blocks::Blocks;
use super::identities::{Identities, NO_TABLE, Record};
use super::locate::PositionReader;
use super::place::Place;
use super::table::Table;
use crate::prefetch::prefetch_start;
use crate::protocol::{GROUP, Registry, ScanMode, Shadow, rows_in};
use crate::replicated::Replicated;
use crate::schema::NetId;
use crate::scope::Scope;

/// A column that changed in more than one entity in this many is read for all of them, which is
/// cheaper than telling each block.
const SWEEP_SHARE: usize = 3;

/// What a scan reads, and what it reports to.
pub(super) struct Scan<'a> {
    pub world: &'a World,
    pub registry: &'a Registry,
    pub positions: Option<&'a PositionReader>,
    pub mode: ScanMode,
    pub ids: &'a mut Identities,
    pub blocks: &'a mut Blocks,
    /// Entities whose group may have changed.
    pub to_regroup: &'a mut Vec<NetId>,
}

/// The columns that every block reads whole in this frame.
#[derive(Debug, Default)]
pub(super) struct Sweep {
    pub components: BitVec,
    pub positions: bool,
}

#[derive(Debug, Default)]
pub(super) struct Shadows {
    pub tables: Vec<Table>,
    pub sweep: Sweep,
    /// Scratch space: the changed rows of each component.
    counts: Vec<usize>,
}

impl Shadows {
    /// Whether each archetype has as many entities as at the last [`match_rows`](Self::match_rows).
    pub fn have_sizes_of(&self, world: &World) -> bool {
        let same = |(table, archetype): (&Table, &Archetype)| {
            table.describes(archetype)
                && (table.ids.len() == archetype.len() as usize || !archetype.has::<Replicated>())
        };
        self.tables.len() == world.archetypes().len()
            && self.tables.iter().zip(world.archetypes()).all(same)
    }

    /// Whether the entity is in the row that its record names.
    pub fn is_in_row(&self, id: NetId, record: &Record) -> bool {
        let table = self.tables.get(record.table as usize);
        table.is_some_and(|table| table.ids.get(record.row as usize) == Some(&id))
    }

    /// Asks for what [`is_in_row`](Self::is_in_row) reads.
    pub fn prefetch_row(&self, record: &Record) {
        if let Some(table) = self.tables.get(record.table as usize) {
            prefetch_start(table.ids.as_ptr().wrapping_add(record.row as usize));
        }
    }

    /// Finds the entity in each row, and gives ids to new ones.
    pub fn match_rows(&mut self, scan: &mut Scan<'_>) {
        let count = scan.world.archetypes().len();
        for table in self.tables.drain(count.min(self.tables.len())..) {
            scan.ids.missing.extend(table.ids);
        }
        self.tables.resize_with(count, Table::default);
        let mut any_replaced = false;
        for (table, archetype) in self.tables.iter_mut().zip(scan.world.archetypes()) {
            if !table.describes(archetype) {
                let new = Table::new(archetype, scan.registry, scan.positions);
                for id in std::mem::replace(table, new).ids {
                    if let Some(record) = scan.ids.get_mut(id) {
                        record.table = NO_TABLE;
                    }
                    scan.ids.missing.push(id);
                }
            }
            any_replaced |= table.compare_rows(archetype, &mut scan.ids.missing, scan.mode);
        }
        if any_replaced {
            self.identify_rows(scan);
        }
    }

    /// Archetypes hold bare indices, so whole handles come from a query that runs beside them.
    fn identify_rows(&mut self, scan: &mut Scan<'_>) {
        let mut query = scan.world.query::<Entity>().with::<&Replicated>();
        let mut batches = query.iter_batched(GROUP as u32);
        for ((number, table), archetype) in (0..).zip(&mut self.tables).zip(scan.world.archetypes())
        {
            let Some(markers) = archetype.get::<&Replicated>() else {
                continue;
            };
            let masks = table.replaced.as_raw_slice().iter();
            for (group, (&mask, batch)) in masks.zip(&mut batches).enumerate() {
                let batch = batch.enumerate().take_while(|(bit, _)| mask >> bit != 0);
                for (bit, entity) in batch.filter(|(bit, _)| mask >> bit & 1 != 0) {
                    let row = group * GROUP + bit;
                    debug_assert_eq!(entity.id(), archetype.ids()[row]);
                    table.places[row] = identify(scan, &markers[row], entity, number, row as u32);
                    (table.ids[row], table.handles[row]) = (markers[row].get(), entity.id());
                }
            }
        }
    }

    /// Reads what blocks do not read themselves of the entities in replaced rows.
    pub fn read_replaced(&mut self, scan: &mut Scan<'_>, is_marked: impl Fn(usize) -> bool) {
        for (table, archetype) in self.tables.iter_mut().zip(scan.world.archetypes()) {
            if !table.has_blobs {
                continue;
            }
            // Moved out, as reading a row writes to its table.
            let replaced = std::mem::take(&mut table.replaced);
            for position in 0..table.components.len() {
                if is_marked(table.components[position]) {
                    for row in rows_in(&replaced) {
                        table.read_blobs(archetype, scan.registry, position, row);
                    }
                }
            }
            scan.to_regroup
                .extend(rows_in(&replaced).map(|row| table.ids[row]));
            table.replaced = replaced;
        }
    }

    /// Finds the entities whose scope changed: among all, or among those in replaced rows.
    pub fn compare_scopes(&mut self, scan: &mut Scan<'_>, all: bool) {
        for (table, archetype) in self.tables.iter_mut().zip(scan.world.archetypes()) {
            if all {
                table.compare_scopes(archetype, 0..table.ids.len(), scan.to_regroup);
            } else if archetype.has::<Scope>() && table.replaced.any() {
                let replaced = table.replaced.clone();
                table.compare_scopes(archetype, rows_in(&replaced), scan.to_regroup);
            }
        }
    }

    /// Compares every column that is not marked, and tells the blocks what to read.
    pub fn scan_columns(&mut self, scan: &mut Scan<'_>) {
        let (ops, mut moved) = (&scan.registry.ops, 0);
        self.counts.clear();
        self.counts.resize(ops.len(), 0);
        for (table, archetype) in self.tables.iter_mut().zip(scan.world.archetypes()) {
            if !archetype.has::<Replicated>() {
                continue;
            }
            for (&component, shadow) in table.components.iter().zip(&mut table.shadows) {
                if !ops[component].marked {
                    ops[component].source.scan(archetype, shadow, scan.mode);
                    self.counts[component] += shadow.count;
                }
            }
            if let Some((reader, shadow)) = scan.positions.zip(table.positions.as_mut()) {
                reader.scan(archetype, shadow, scan.mode);
                moved += shadow.count;
            }
        }
        let is_swept = |count: usize| count * SWEEP_SHARE > scan.ids.len();
        self.sweep.components.clear();
        (self.sweep.components).extend(self.counts.iter().map(|&count| is_swept(count)));
        self.sweep.positions = is_swept(moved);
        if self.sweep.positions || self.sweep.components.any() {
            scan.blocks.list_all();
        }
        for table in &self.tables {
            report_changes(table, &self.sweep, scan);
        }
    }

    /// Has the next fill read one component of an entity, or with `None` all of it.
    pub fn read_again(&mut self, scan: &mut Scan<'_>, id: NetId, component: Option<usize>) {
        let Some(&record) = scan.ids.get(id).filter(|record| self.is_in_row(id, record)) else {
            return;
        };
        let Some(archetype) = scan.world.archetypes().nth(record.table as usize) else {
            return;
        };
        let (table, row) = (&mut self.tables[record.table as usize], record.row as usize);
        let positions = match component.map(|component| table.components.binary_search(&component))
        {
            None => 0..table.components.len(),
            Some(Ok(position)) => position..position + 1,
            Some(Err(_)) => return,
        };
        if table.has_blobs {
            (positions.clone()).for_each(|at| table.read_blobs(archetype, scan.registry, at, row));
            scan.to_regroup.push(id);
        }
        if component.is_none() && !table.scopes.is_empty() {
            table.compare_scopes(archetype, [row].into_iter(), scan.to_regroup);
        }
        if let Some(place) = record.place.known() {
            let block = scan.blocks.touch(place.block());
            match component {
                Some(_) => block.mark_stale(positions.start, place.bit()),
                None => block.point_to(place.slot(), record.table, record.row),
            }
        }
    }
}

/// Notes the entity that is in a replaced row now. Returns its slot, if it has one.
fn identify(
    scan: &mut Scan<'_>,
    marker: &Replicated,
    entity: Entity,
    table: u32,
    row: u32,
) -> Place {
    if marker.get() == Replicated::LINGERING {
        return Place::NONE;
    }
    scan.ids.identify(marker, entity);
    let record = scan.ids.get_mut(marker.get()).expect("it is registered");
    if record.table != table {
        scan.to_regroup.push(marker.get());
    }
    (record.table, record.row) = (table, row);
    if let Some(place) = record.place.known() {
        (scan.blocks.touch(place.block())).point_to(place.slot(), table, row);
    }
    record.place
}

fn changed_rows(shadow: &Shadow) -> impl Iterator<Item = usize> {
    let changed = (shadow.count > 0).then_some(&shadow.changed);
    changed.into_iter().flat_map(rows_in)
}

fn report_changes(table: &Table, sweep: &Sweep, scan: &mut Scan<'_>) {
    for (position, (&component, shadow)) in table.components.iter().zip(&table.shadows).enumerate()
    {
        let may_grow = scan.registry.wire[component].blobs > 0;
        if sweep.components[component] && !may_grow {
            continue;
        }
        changed_rows(shadow).for_each(|row| {
            let Some(place) = table.places[row].known() else {
                return scan.to_regroup.extend(may_grow.then_some(table.ids[row]));
            };
            let block = scan.blocks.touch(place.block());
            block.mark_stale(position, place.bit());
            if may_grow && block.is_outgrown(table.blob_bytes(scan.registry, row)) {
                scan.to_regroup.push(table.ids[row]);
            }
        });
    }
    if let Some(shadow) = table.positions.as_ref().filter(|_| !sweep.positions) {
        changed_rows(shadow).for_each(|row| {
            if let Some(place) = table.places[row].known() {
                scan.blocks.touch(place.block()).mark_moved(place.bit());
            }
        });
    }
}
