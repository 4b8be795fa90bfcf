//! Entities that every policy but distance evaluates alike, and a tree of their blocks' bounds.

use std::sync::Arc;

use super::blocks::Blocks;
use super::bounds::Bounds;
use super::curve;
use super::locate::PositionReader;
use super::slab::Slab;
use super::tree::BoundsTree;
use crate::ids::FrameNumber;
use crate::scope::Scope;

/// Blocks drift slowly, so their order along the curve is renewed only this often.
const SORT_INTERVAL: u64 = 64;

#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ZoneKey {
    /// In the zones of blocks, its range is a class that holds each entity's own.
    pub scope: Scope,
    pub scene: Option<Arc<str>>,
    /// Shown or hidden for all by hand.
    pub shown: Option<bool>,
    pub located: bool,
    /// Its entities have parents, and are seen where their roots are.
    pub follows_root: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Zone {
    pub blocks: Vec<u32>,
    /// The blocks that changed in this frame.
    pub changed: Vec<u32>,
    groups: usize,
    has_released: bool,
    has_moved: bool,
    /// Blocks added since the last sort.
    unsorted: usize,
    sorted_at: FrameNumber,
    keys: Vec<(u64, u32)>,
    /// The bounds of `blocks`, if they have positions.
    tree: BoundsTree,
}

/// All zones, by number.
#[derive(Debug, Default)]
pub(crate) struct Zones {
    slab: Slab<ZoneKey, Zone>,
    /// The zones that have changed blocks in this frame.
    changed: Vec<u32>,
    /// The zones that came or went in this frame.
    replaced: Vec<u32>,
    with_released: Vec<u32>,
}

impl Zones {
    pub fn key(&self, number: u32) -> &ZoneKey {
        self.slab.key(number)
    }

    pub fn get(&self, number: u32) -> Option<(&ZoneKey, &Zone)> {
        self.slab.get(number)
    }

    pub fn numbers(&self) -> impl Iterator<Item = u32> {
        self.slab.keys().map(|(number, _)| number)
    }

    /// Changes whenever a zone comes or goes.
    pub fn generation(&self) -> u64 {
        self.slab.generation()
    }

    /// The zones that came or went since `generation`, unless that is from before this frame.
    pub fn replaced_since(&self, generation: u64) -> Option<&[u32]> {
        let count = usize::try_from(self.generation() - generation).ok()?;
        Some(&self.replaced[self.replaced.len().checked_sub(count)?..])
    }

    pub(super) fn begin_frame(&mut self) {
        self.replaced.clear();
        for number in self.changed.drain(..) {
            self.slab[number].changed.clear();
        }
    }

    pub(super) fn add_group(&mut self, key: &ZoneKey) -> u32 {
        let number = self.slab.find(key).unwrap_or_else(|| {
            self.replaced.push(self.slab.next_number());
            self.slab.insert(key.clone(), Zone::default())
        });
        self.slab[number].groups += 1;
        number
    }

    pub(super) fn remove_group(&mut self, number: u32) {
        self.slab[number].groups -= 1;
        if self.slab[number].groups == 0 {
            self.slab.remove(number);
            self.replaced.push(number);
        }
    }

    pub(super) fn add_block(&mut self, number: u32, block: u32) {
        self.slab[number].blocks.push(block);
        self.slab[number].unsorted += 1;
    }

    pub(super) fn note_release(&mut self, number: u32) {
        self.slab[number].has_released = true;
        self.with_released.push(number);
    }

    pub(super) fn drop_released(&mut self, blocks: &Blocks) {
        for number in self.with_released.drain(..) {
            if let Some(zone) = self.slab.get_mut(number) {
                zone.drop_released(blocks);
            }
        }
    }

    /// Sorts this frame's changed blocks by zone, and renews the trees of their bounds.
    pub(super) fn index_changes(
        &mut self,
        blocks: &Blocks,
        positions: Option<&PositionReader>,
        frame: FrameNumber,
    ) {
        for &index in blocks.changed() {
            let (block, number) = (&blocks[index], blocks[index].zone);
            let zone = &mut self.slab[number];
            self.changed
                .extend(zone.changed.is_empty().then_some(number));
            zone.changed.push(index);
            zone.has_moved |= block.has_new_bounds();
        }
        for &number in &self.changed {
            let zone = &mut self.slab[number];
            if let Some(positions) = positions.filter(|_| std::mem::take(&mut zone.has_moved)) {
                zone.reindex(blocks, positions, frame);
            }
        }
    }
}

impl Zone {
    fn drop_released(&mut self, blocks: &Blocks) {
        if std::mem::take(&mut self.has_released) {
            self.blocks
                .retain(|&index| blocks[index].born != FrameNumber::NONE);
            if self.tree.is_built() {
                self.refit(blocks);
            }
        }
    }

    fn reindex(&mut self, blocks: &Blocks, positions: &PositionReader, frame: FrameNumber) {
        if self.unsorted * 16 > self.blocks.len() || frame - self.sorted_at >= SORT_INTERVAL {
            (self.unsorted, self.sorted_at) = (0, frame);
            self.keys.clear();
            self.keys.reserve(self.blocks.capacity());
            self.keys.extend(self.blocks.iter().map(|&index| {
                let Bounds { low, high } = blocks[index].positions.bounds;
                (
                    curve::index(positions, std::array::from_fn(|i| low[i].midpoint(high[i]))),
                    index,
                )
            }));
            self.keys.sort_unstable();
            self.blocks
                .iter_mut()
                .zip(&self.keys)
                .for_each(|(block, key)| *block = key.1);
        }
        self.refit(blocks);
    }

    fn refit(&mut self, blocks: &Blocks) {
        (self.tree).build(
            self.blocks
                .iter()
                .map(|&index| &blocks[index].positions.bounds),
        );
    }

    /// Adds the blocks whose bounds may meet `area` to `found`.
    pub fn search(&self, area: &Bounds, found: &mut Vec<u32>) {
        (self.tree).search(area, |position| found.push(self.blocks[position]));
    }
}
