//! Which block each entity is in.
//!
//! A group is the entities that may share a block. Where they have positions, each block takes one
//! range of a space-filling curve, and the ranges split and merge like the leaves of a B-tree.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::block::Block;
use super::curve::{self, FIRST_KEY, Key};
use super::group::{Group, GroupKey};
use super::layout::Layout;
use super::zone::{Zone, ZoneKey};
use super::{Capture, Place, Record};
use crate::bits::ones;
use crate::error::Error;
use crate::ids::FrameNumber;
use crate::schema::{MAX_BLOB_BYTES, NetId};
use crate::snapshot::Meta;

/// Each block is checked for outliers once in this many frames. A move costs its observers a
/// spawn, so it is worth waiting for.
const REGROUP_FRAMES: usize = 64;
/// Entities too large for this many to share a block are too costly to move.
const MIN_SPATIAL_CAPACITY: usize = 8;
/// In sixteenths of a block: how full new blocks are, how full two neighbours may be on average
/// and still share out their entities, and how few they hold together when they merge.
const FRESH_FILL: usize = 14;
const BALANCED_FILL: usize = 15;
const MERGED_FILL: usize = 12;

fn by_number(block: u32) -> Key {
    (block.into(), NetId(0))
}

impl Capture {
    /// Moves entities whose group changed, and some of those that strayed.
    pub(super) fn assign_blocks(&mut self) {
        let mut to_regroup = std::mem::take(&mut self.to_regroup);
        to_regroup.sort_unstable();
        to_regroup.dedup();
        let mut layouts = rustc_hash::FxHashMap::default();
        for id in to_regroup.drain(..) {
            self.assign_group(id, &mut layouts);
        }
        self.to_regroup = to_regroup;
        for _ in 0..self.blocks.len().div_ceil(REGROUP_FRAMES) {
            self.regroup_cursor = (self.regroup_cursor + 1) % self.blocks.len().max(REGROUP_FRAMES);
            if self.regroup_cursor < self.blocks.len() {
                self.regroup(self.regroup_cursor as u32);
            }
        }
        while !self.unplaced.is_empty() {
            let mut batch =
                std::mem::replace(&mut self.unplaced, std::mem::take(&mut self.spare_unplaced));
            batch.sort_unstable();
            let mut rest = &batch[..];
            while !rest.is_empty() {
                rest = &rest[self.place_in_blocks(rest)..];
            }
            batch.clear();
            self.spare_unplaced = batch;
        }
    }

    fn assign_group(
        &mut self,
        id: NetId,
        layouts: &mut rustc_hash::FxHashMap<GroupKey, Arc<Layout>>,
    ) {
        let Some(&record) = self.records.get(&id) else {
            return;
        };
        let (registry, table) = (&self.protocol.0, &self.tables[record.table as usize]);
        let (attributes, meta) = (self.attributes.get(&id), self.meta(id));
        let mut key = GroupKey {
            components: table.components.clone(),
            meta: meta != Meta::default(),
            owner: meta
                .owner
                .filter(|_| Layout::depends_on_owner(registry, &table.components)),
            zone: ZoneKey {
                scope: table
                    .scopes
                    .get(record.row as usize)
                    .cloned()
                    .unwrap_or_default(),
                scene: attributes.and_then(|attributes| attributes.scene.clone()),
                shown: attributes.and_then(|attributes| attributes.shown),
                located: !table.positions.is_empty(),
            },
            capacity: 0,
        };
        let blob_bytes = table.blob_bytes(record.row as usize);
        if blob_bytes > MAX_BLOB_BYTES {
            return self.withhold(id, record, blob_bytes);
        }
        if let Some(place) = record.place.known() {
            let block = &self.blocks[place.block() as usize];
            let unchanged = *self.groups.key(block.group)
                == GroupKey {
                    capacity: block.capacity,
                    ..key.clone()
                };
            if unchanged && !block.is_outgrown(blob_bytes) {
                self.touch(place.block())
                    .point_to(place.slot(), record.table, record.row);
                return;
            }
        }
        let make_layout = || Arc::new(Layout::new(registry, &key.components, key.meta, key.owner));
        let layout = layouts
            .entry(key.clone())
            .or_insert_with(make_layout)
            .clone();
        key.capacity = layout.capacity(blob_bytes);
        self.variables
            .retain(id, |component| key.components.contains(&component));
        let group = self
            .groups
            .find(&key)
            .unwrap_or_else(|| self.add_group(key, layout));
        if let Some(place) = record.place.known() {
            self.depart(place, id);
        }
        self.unplaced
            .push((group, self.key(group, id, record.table, record.row)));
    }

    /// Keeps an entity that no client would accept out of every block, until it shrinks.
    fn withhold(&mut self, id: NetId, record: Record, size: usize) {
        if let Some(place) = record.place.known() {
            self.vacate(place);
        }
        self.records.insert(
            id,
            Record {
                place: Place::NONE,
                ..record
            },
        );
        self.tables[record.table as usize].places[record.row as usize] = Place::NONE;
        self.faults.push(Error::EntityTooLarge {
            entity: record.entity,
            size,
        });
    }

    fn add_group(&mut self, key: GroupKey, layout: Arc<Layout>) -> u32 {
        let zone = self.zones.find(&key.zone);
        let zone = zone.unwrap_or_else(|| self.zones.insert(key.zone.clone(), Zone::default()));
        self.zones[zone].groups += 1;
        let spatial = key.zone.located && key.capacity >= MIN_SPATIAL_CAPACITY;
        self.groups.insert(
            key,
            Group {
                layout,
                zone,
                blocks: 0,
                spatial,
                directory: BTreeMap::new(),
            },
        )
    }

    fn key(&self, group: u32, id: NetId, table: u32, row: u32) -> Key {
        let positions = self
            .positions
            .as_ref()
            .filter(|_| self.groups[group].spatial);
        let position = || self.tables[table as usize].positions[row as usize];
        (
            positions.map_or(0, |positions| curve::index(positions, position())),
            id,
        )
    }

    fn slot_key(&self, block: &Block, slot: usize) -> Key {
        self.key(
            block.group,
            block.current.id(slot),
            block.tables[slot],
            block.rows[slot],
        )
    }

    /// Houses a run of `entities` that belong in one block, or makes room. Returns its length.
    fn place_in_blocks(&mut self, entities: &[(u32, Key)]) -> usize {
        let (number, first) = entities[0];
        let group = &self.groups[number];
        if !group.spatial {
            let open = group.directory.values().next().copied();
            let index = open.unwrap_or_else(|| self.add_block(number, None));
            self.admit(index, first.1);
            let block = &self.blocks[index as usize];
            if block.len() == block.capacity {
                self.groups[number].directory.remove(&by_number(index));
            }
            return 1;
        }
        let found = group
            .directory
            .range(..=first)
            .next_back()
            .map(|(_, &block)| block);
        let index = found.unwrap_or_else(|| self.add_block(number, Some(FIRST_KEY)));
        let end = self.next_stretch(index).map(|(start, _)| start);
        let inside =
            |&(group, key): &(u32, Key)| group == number && end.is_none_or(|end| key < end);
        let run = &entities[..entities.partition_point(inside)];
        let block = &self.blocks[index as usize];
        if block.len() + run.len() <= block.capacity {
            run.iter().for_each(|(_, key)| self.admit(index, key.1));
        } else {
            self.make_room(index, run);
            self.unplaced.extend_from_slice(run);
        }
        run.len()
    }

    fn next_stretch(&self, index: u32) -> Option<(Key, u32)> {
        let block = &self.blocks[index as usize];
        let mut later = self.groups[block.group]
            .directory
            .range((Excluded(block.start), Unbounded));
        later.next().map(|(&start, &next)| (start, next))
    }

    /// Divides the range of an overfull block anew, with a neighbour or with new blocks.
    fn make_room(&mut self, index: u32, incoming: &[(u32, Key)]) {
        let Block {
            group,
            capacity,
            start,
            ..
        } = self.blocks[index as usize];
        let len = |block: u32| self.blocks[block as usize].len();
        let before = self.groups[group]
            .directory
            .range(..start)
            .next_back()
            .map(|(_, &block)| [block, index]);
        let after = self.next_stretch(index).map(|(_, block)| [index, block]);
        let total = |pair: &[u32; 2]| len(pair[0]) + len(pair[1]) + incoming.len();
        let pair = before.into_iter().chain(after).min_by_key(total);
        let pair = pair.filter(|pair| total(pair) * 16 <= 2 * capacity * BALANCED_FILL);
        let members = pair
            .as_ref()
            .map_or(std::slice::from_ref(&index), |pair| &pair[..]);

        self.keys.clear();
        self.keys.extend(incoming.iter().map(|&(_, key)| key));
        for &member in members {
            self.evict_outliers(member);
            for slot in ones(self.blocks[member as usize].occupied) {
                self.keys
                    .push(self.slot_key(&self.blocks[member as usize], slot));
            }
        }
        if self.blocks[index as usize].len() + incoming.len() <= capacity {
            return;
        }
        self.keys.sort_unstable();
        let pieces = if pair.is_some() {
            2
        } else {
            (self.keys.len() * 16).div_ceil(capacity * FRESH_FILL)
        };
        for piece in 1..pieces {
            let start = self.keys[self.keys.len() * piece / pieces];
            if let Some([_, second]) = pair {
                let directory = &mut self.groups[group].directory;
                directory.remove(&std::mem::replace(
                    &mut self.blocks[second as usize].start,
                    start,
                ));
                directory.insert(start, second);
            } else {
                self.add_block(group, Some(start));
            }
        }
        members
            .iter()
            .for_each(|&member| self.evict_outliers(member));
    }

    fn evict_outliers(&mut self, index: u32) {
        let end = self.next_stretch(index).map(|(start, _)| start);
        let start = self.blocks[index as usize].start;
        self.evict(index, |key| {
            key < start || end.is_some_and(|end| key >= end)
        });
    }

    fn evict(&mut self, index: u32, must_go: impl Fn(Key) -> bool) {
        for slot in ones(self.blocks[index as usize].occupied) {
            let block = &self.blocks[index as usize];
            let (group, key) = (block.group, self.slot_key(block, slot));
            if must_go(key) {
                self.depart(Place::new(index, slot), key.1);
                self.unplaced.push((group, key));
            }
        }
    }

    fn regroup(&mut self, index: u32) {
        let block = &mut self.blocks[index as usize];
        let listed =
            |group: &Group| group.spatial && group.directory.get(&block.start) == Some(&index);
        if block.born == FrameNumber::NONE || !listed(&self.groups[block.group]) {
            return;
        }
        let (group, capacity) = (block.group, block.capacity);
        if std::mem::take(&mut block.has_moved) {
            self.evict_outliers(index);
        }
        let len = |block: u32| self.blocks[block as usize].len();
        if let Some((start, next)) = self.next_stretch(index)
            && (len(index) + len(next)) * 16 <= capacity * MERGED_FILL
        {
            self.groups[group].directory.remove(&start);
            self.evict(next, |_| true);
        }
    }

    fn add_block(&mut self, number: u32, start: Option<Key>) -> u32 {
        let key = self.groups.key(number);
        let axes = self
            .positions
            .as_ref()
            .filter(|_| key.zone.located)
            .map_or(0, |positions| positions.axes);
        let mut block = Block::new(
            self.groups[number].layout.clone(),
            key.capacity,
            axes,
            key.zone.scope.every,
        );
        let group = &mut self.groups[number];
        let index = self.free_blocks.pop().unwrap_or(self.blocks.len() as u32);
        (block.group, block.zone, block.born) = (number, group.zone, self.frame);
        block.start = start.unwrap_or(by_number(index));
        group.directory.insert(block.start, index);
        group.blocks += 1;
        self.zones[group.zone].blocks.push(index);
        self.zones[group.zone].unsorted += 1;
        match self.blocks.get_mut(index as usize) {
            Some(released) => *released = block,
            None => self.blocks.push(block),
        }
        self.touch(index);
        index
    }

    /// Frees a block that was empty for a whole frame, so that every observer has seen that.
    pub(super) fn release_block(&mut self, index: u32) {
        let block = &mut self.blocks[index as usize];
        let (number, zone, start) = (block.group, block.zone, block.start);
        block.release();
        self.free_blocks.push(index);
        self.zones[zone].has_released = true;
        let group = &mut self.groups[number];
        if group.directory.get(&start) == Some(&index) {
            group.directory.remove(&start);
            if group.spatial
                && start == FIRST_KEY
                && let Some((_, next)) = group.directory.pop_first()
            {
                group.directory.insert(FIRST_KEY, next);
                self.blocks[next as usize].start = FIRST_KEY;
            }
        }
        group.blocks -= 1;
        if group.blocks == 0 {
            self.groups.remove(number);
            self.zones[zone].groups -= 1;
            if self.zones[zone].groups == 0 {
                self.zones.remove(zone);
            }
        }
    }

    fn admit(&mut self, index: u32, id: NetId) {
        let frame = self.frame;
        let slot = self.touch(index).admit(frame, id);
        let record = self
            .records
            .get_mut(&id)
            .expect("only known entities are housed");
        record.place = Place::new(index, slot);
        self.tables[record.table as usize].places[record.row as usize] = record.place;
        self.blocks[index as usize].point_to(slot, record.table, record.row);
    }

    fn depart(&mut self, place: Place, id: NetId) {
        let block = &mut self.blocks[place.block() as usize];
        if block.arrived & place.bit() == 0 {
            if block.departures.is_empty() {
                self.departed.push(place.block());
            }
            block.departures.push((place.slot(), id));
        }
        self.vacate(place);
    }

    pub(super) fn vacate(&mut self, place: Place) {
        let block = self.touch(place.block());
        block.vacate(place.slot());
        let group = block.group;
        if !self.groups[group].spatial {
            self.groups[group]
                .directory
                .insert(by_number(place.block()), place.block());
        }
    }
}
