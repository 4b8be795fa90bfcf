//! Which block of its group each entity is in.
//!
//! Where entities have positions, each block takes one range of a space-filling curve, and the
//! ranges split and merge like the leaves of a B-tree.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use hecs::World;

use super::attributes::EntityAttributes;
use super::block::Block;
use super::blocks::Blocks;
use super::curve::{self, FIRST_KEY, Key};
use super::grouping::{Group, GroupKey, Groups};
use super::identities::Identities;
use super::locate::PositionReader;
use super::place::Place;
use super::table::Table;
use super::zone::Zones;
use crate::bits::ones;
use crate::error::Error;
use crate::ids::FrameNumber;
use crate::protocol::Registry;
use crate::reuse::clear_and_trim;
use crate::schema::{MAX_BLOB_BYTES, NetId};

/// Each block is checked for outliers once in this many frames. A move costs its observers a
/// spawn, so it is worth waiting for.
const REGROUP_FRAMES: u64 = 128;
/// Blocks that are checked in consecutive frames are this far apart. It is odd.
const REGROUP_STRIDE: u64 = 49;
/// In sixteenths of a block: how full new blocks are, how full two neighbours may be on average
/// and still share out their entities, and how few they hold together when they merge.
const FRESH_FILL: usize = 13;
const BALANCED_FILL: usize = 15;
const MERGED_FILL: usize = 15;

fn by_number(block: u32) -> Key {
    (block.into(), NetId(0))
}

/// What placement keeps between frames.
#[derive(Debug, Default)]
pub(super) struct PlacementState {
    pub groups: Groups,
    /// Entities on their way into a group, by group and place on its curve.
    unplaced: Vec<(u32, Key)>,
    /// Scratch space.
    batch: Vec<(u32, Key)>,
    keys: Vec<Key>,
    /// The entities that got a slot, or whose attributes may have changed, in this frame.
    pub reassigned: Vec<NetId>,
}

impl PlacementState {
    /// Frees a block that was empty for a whole frame.
    pub fn release(&mut self, index: u32, blocks: &mut Blocks, zones: &mut Zones) {
        let (number, start) = (blocks[index].group, blocks[index].start);
        let group = &mut self.groups.slab[number];
        group.blocks -= 1;
        zones.note_release(group.format.zone);
        blocks.release(index, group.blocks == 0);
        if group.directory.get(&start) == Some(&index) {
            group.directory.remove(&start);
            if group.spatial
                && start == FIRST_KEY
                && let Some((_, next)) = group.directory.pop_first()
            {
                group.directory.insert(FIRST_KEY, next);
                blocks.get_mut(next).start = FIRST_KEY;
            }
        }
        if group.blocks == 0 {
            self.groups.remove(number, zones);
        }
    }

    pub fn vacate(&mut self, place: Place, blocks: &mut Blocks) {
        blocks.vacate(place);
        let group = &mut self.groups.slab[blocks[place.block()].group];
        if !group.spatial {
            (group.directory).insert(by_number(place.block()), place.block());
        }
    }
}

/// One frame's placing of entities.
pub(super) struct Placement<'a> {
    pub state: &'a mut PlacementState,
    pub world: &'a World,
    pub positions: Option<&'a PositionReader>,
    pub frame: FrameNumber,
    pub ids: &'a mut Identities,
    pub tables: &'a mut [Table],
    pub blocks: &'a mut Blocks,
    pub zones: &'a mut Zones,
}

impl Placement<'_> {
    /// Moves an entity whose group has changed out of its block, and returns its components then.
    /// One that no client would accept stays out of every block until it shrinks.
    pub fn assign_group(
        &mut self,
        registry: &Registry,
        id: NetId,
        attributes: Option<&EntityAttributes>,
    ) -> Result<Option<Arc<[usize]>>, Error> {
        let Some(record) = self.ids.get_mut(id) else {
            return Ok(None);
        };
        let (table, from) = (
            &mut self.tables[record.table as usize],
            record.place.known(),
        );
        let size = table.blob_bytes(registry, record.row as usize);
        if size > MAX_BLOB_BYTES {
            from.inspect(|&place| self.state.vacate(place, self.blocks));
            (record.place, table.places[record.row as usize]) = (Place::NONE, Place::NONE);
            let entity = record.entity;
            return Err(Error::EntityTooLarge { entity, size });
        }
        let (key, row) = (
            GroupKey::of(registry, table, record.row, attributes),
            (record.table, record.row),
        );
        if let Some(place) = from {
            let block = self.blocks.touch(place.block());
            let known = self.state.groups.slab.key(block.group);
            if (&known.layout, &known.zone) == (&key.layout, &key.zone) && !block.is_outgrown(size)
            {
                block.point_to(place.slot(), row.0, row.1);
                self.state.reassigned.push(id);
                return Ok(None);
            }
        }
        let (components, axes) = (
            table.components.clone(),
            self.positions.map_or(0, |p| p.axes),
        );
        let group = (self.state.groups).find_or_add(registry, (key, size), axes, self.zones);
        if let Some(place) = from {
            self.depart(place, id);
        }
        let key = (self.index_of_row(group, row), id);
        self.state.unplaced.push((group, key));
        Ok(Some(components))
    }

    /// Takes some of the entities that strayed out of their blocks, and merges small blocks.
    pub fn regroup_some(&mut self) {
        // Neighbours have numbers in a row, and one observer should not get all their moves at once.
        let first = (self.frame.0.wrapping_mul(REGROUP_STRIDE) % REGROUP_FRAMES) as usize;
        for index in (first..self.blocks.len()).step_by(REGROUP_FRAMES as usize) {
            self.regroup(index as u32);
        }
    }

    /// Gives a slot to each entity that has none.
    pub fn place_all(&mut self) {
        let mut batch = std::mem::take(&mut self.state.batch);
        while !self.state.unplaced.is_empty() {
            std::mem::swap(&mut batch, &mut self.state.unplaced);
            batch.sort_unstable();
            let mut rest = &batch[..];
            while !rest.is_empty() {
                rest = &rest[self.place_run(rest)..];
            }
            clear_and_trim(&mut batch);
        }
        clear_and_trim(&mut batch);
        clear_and_trim(&mut self.state.unplaced);
        clear_and_trim(&mut self.state.keys);
        self.state.batch = batch;
    }

    fn group(&self, number: u32) -> &Group {
        &self.state.groups.slab[number]
    }

    fn index_of_row(&self, group: u32, (table, row): (u32, u32)) -> u64 {
        let positions = self.positions.filter(|_| self.group(group).spatial);
        positions.map_or(0, |positions| {
            let point = positions.locate_row(self.world, table, row);
            curve::index(positions, point.unwrap_or_default())
        })
    }

    /// An entity that stays is judged by where it was in the last frame, which its block knows.
    fn slot_key(&self, block: &Block, slot: usize) -> Key {
        let is_known = block.changes(self.frame).arrived >> slot & 1 == 0;
        let index = match self.positions.filter(|_| is_known) {
            Some(positions) => curve::index(positions, block.positions.point(slot)),
            None => self.index_of_row(block.group, block.row(slot)),
        };
        (index, block.id(slot))
    }

    /// Places a run of `entities` that belong in one block, or makes room. Returns its length.
    fn place_run(&mut self, entities: &[(u32, Key)]) -> usize {
        let (number, first) = entities[0];
        let group = self.group(number);
        let (capacity, spatial) = (group.format.capacity, group.spatial);
        let found = match spatial {
            true => group.directory.range(..=first).next_back(),
            false => group.directory.first_key_value(),
        };
        let found = found.map(|(_, &block)| block);
        let end = found
            .filter(|_| spatial)
            .and_then(|index| self.next_range(index));
        let inside =
            |&(group, key): &(u32, Key)| group == number && end.is_none_or(|(end, _)| key < end);
        let mut run = &entities[..entities.partition_point(inside)];
        let start = spatial.then_some(FIRST_KEY);
        let index = found.unwrap_or_else(|| self.add_block(number, start, run.len()));
        let room = capacity - self.blocks[index].len();
        if !spatial && run.len() >= room {
            run = &run[..room];
            (self.state.groups.slab[number].directory).remove(&by_number(index));
        }
        if run.len() <= room {
            self.blocks.touch(index).reserve(run.len());
            run.iter().for_each(|(_, key)| self.admit(index, key.1));
        } else {
            self.make_room(index, run);
            self.state.unplaced.extend_from_slice(run);
        }
        run.len()
    }

    /// The block after this one on the curve, and where its range starts.
    fn next_range(&self, index: u32) -> Option<(Key, u32)> {
        let block = &self.blocks[index];
        let mut later =
            (self.group(block.group).directory).range((Excluded(block.start), Unbounded));
        later.next().map(|(&start, &next)| (start, next))
    }

    /// Divides the range of an overfull block anew, with a neighbour or with new blocks.
    fn make_room(&mut self, index: u32, incoming: &[(u32, Key)]) {
        let block = &self.blocks[index];
        let (group, capacity, start) = (block.group, block.capacity(), block.start);
        let len = |block: u32| self.blocks[block].len();
        let before = self.group(group).directory.range(..start).next_back();
        let before = before.map(|(_, &block)| [block, index]);
        let after = self.next_range(index).map(|(_, block)| [index, block]);
        let total = |pair: &[u32; 2]| len(pair[0]) + len(pair[1]) + incoming.len();
        let pair = before.into_iter().chain(after).min_by_key(total);
        let pair = pair.filter(|pair| total(pair) * 16 <= 2 * capacity * BALANCED_FILL);
        let members = (pair.as_ref()).map_or(std::slice::from_ref(&index), |pair| &pair[..]);

        self.state.keys.clear();
        self.state.keys.extend(incoming.iter().map(|&(_, key)| key));
        for &member in members {
            self.evict_outliers(member);
            for slot in ones(self.blocks[member].occupied) {
                let key = self.slot_key(&self.blocks[member], slot);
                self.state.keys.push(key);
            }
        }
        if self.blocks[index].len() + incoming.len() <= capacity {
            return;
        }
        self.state.keys.sort_unstable();
        let count = self.state.keys.len();
        let pieces = pair.map_or((count * 16).div_ceil(capacity * FRESH_FILL), |_| 2);
        for piece in 1..pieces {
            let start = self.state.keys[count * piece / pieces];
            if let Some([_, second]) = pair {
                let directory = &mut self.state.groups.slab[group].directory;
                directory.remove(&std::mem::replace(
                    &mut self.blocks.get_mut(second).start,
                    start,
                ));
                directory.insert(start, second);
            } else {
                self.add_block(group, Some(start), capacity);
            }
        }
        members
            .iter()
            .for_each(|&member| self.evict_outliers(member));
    }

    fn evict_outliers(&mut self, index: u32) {
        let (start, end) = (self.blocks[index].start, self.next_range(index));
        self.evict(index, |key| {
            key < start || end.is_some_and(|(end, _)| key >= end)
        });
    }

    fn evict(&mut self, index: u32, must_go: impl Fn(Key) -> bool) {
        self.blocks[index].positions.prefetch();
        for slot in ones(self.blocks[index].occupied) {
            let block = &self.blocks[index];
            let (group, key) = (block.group, self.slot_key(block, slot));
            if must_go(key) {
                self.depart(Place::new(index, slot), key.1);
                self.state.unplaced.push((group, key));
            }
        }
    }

    fn regroup(&mut self, index: u32) {
        let block = &self.blocks[index];
        let is_listed =
            |group: &Group| group.spatial && group.directory.get(&block.start) == Some(&index);
        if block.born == FrameNumber::NONE || !is_listed(self.group(block.group)) {
            return;
        }
        let (group, capacity) = (block.group, block.capacity());
        if std::mem::take(&mut self.blocks.get_mut(index).has_moved) {
            self.evict_outliers(index);
            let Group { format, blocks, .. } = &self.state.groups.slab[group];
            self.blocks.keep_spares(format, *blocks, index);
        }
        if let Some((start, next)) = self.next_range(index)
            && (self.blocks[index].len() + self.blocks[next].len()) * 16 <= capacity * MERGED_FILL
        {
            self.state.groups.slab[group].directory.remove(&start);
            self.evict(next, |_| true);
        }
    }

    fn add_block(&mut self, number: u32, start: Option<Key>, entities: usize) -> u32 {
        let group = &mut self.state.groups.slab[number];
        let index = self
            .blocks
            .add(&group.format, entities.min(group.format.capacity));
        let start = start.unwrap_or(by_number(index));
        self.blocks.get_mut(index).start = start;
        group.directory.insert(start, index);
        group.blocks += 1;
        self.zones.add_block(group.format.zone, index);
        index
    }

    fn admit(&mut self, index: u32, id: NetId) {
        let record = self
            .ids
            .get_mut(id)
            .expect("only known entities are placed");
        let block = self.blocks.touch(index);
        let slot = block.admit(id);
        block.point_to(slot, record.table, record.row);
        record.place = Place::new(index, slot);
        self.tables[record.table as usize].places[record.row as usize] = record.place;
        self.state.reassigned.push(id);
    }

    fn depart(&mut self, place: Place, id: NetId) {
        self.blocks.note_departure(place, id);
        self.state.vacate(place, self.blocks);
    }
}
