//! Entities that every policy but distance evaluates alike, and a tree of their blocks' bounds.

use std::sync::Arc;

use super::block::Block;
use super::bounds::Bounds;
use super::curve;
use super::locate::PositionReader;
use crate::ids::FrameNumber;
use crate::scope::Scope;

const FAN_OUT: usize = 8;
/// Blocks drift slowly, so their order along the curve is renewed only this often.
const SORT_INTERVAL: u64 = 64;

#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ZoneKey {
    pub scope: Scope,
    pub scene: Option<Arc<str>>,
    /// Shown or hidden for all by hand.
    pub shown: Option<bool>,
    pub located: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Zone {
    pub blocks: Vec<u32>,
    /// The blocks that changed in this frame.
    pub changed: Vec<u32>,
    pub(super) groups: usize,
    pub(super) has_released: bool,
    /// Blocks added since the last sort.
    pub(super) unsorted: usize,
    sorted_at: FrameNumber,
    keys: Vec<(u64, u32)>,
    /// The first level has the bounds of `blocks`; each further one, of runs of the one before.
    levels: Vec<Vec<Bounds>>,
}

impl Zone {
    pub(super) fn drop_released(&mut self, blocks: &[Block]) {
        if std::mem::take(&mut self.has_released) {
            self.blocks
                .retain(|&index| blocks[index as usize].born != FrameNumber::NONE);
            self.refit(blocks);
        }
    }

    pub(super) fn reindex(
        &mut self,
        blocks: &[Block],
        positions: &PositionReader,
        frame: FrameNumber,
    ) {
        if self.unsorted * 16 > self.blocks.len() || frame - self.sorted_at >= SORT_INTERVAL {
            (self.unsorted, self.sorted_at) = (0, frame);
            self.keys.clear();
            self.keys.extend(self.blocks.iter().map(|&index| {
                let Bounds { low, high } = blocks[index as usize].bounds;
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
        self.levels.resize_with(self.levels.len().max(1), Vec::new);
        self.refit(blocks);
    }

    fn refit(&mut self, blocks: &[Block]) {
        let Some(leaves) = self.levels.first_mut() else {
            return;
        };
        leaves.clear();
        leaves.extend(
            self.blocks
                .iter()
                .map(|&index| blocks[index as usize].bounds),
        );
        let mut depth = 1;
        while self.levels[depth - 1].len() > FAN_OUT {
            self.levels
                .resize_with(self.levels.len().max(depth + 1), Vec::new);
            let (below, above) = self.levels.split_at_mut(depth);
            let runs = below[depth - 1].chunks(FAN_OUT);
            above[0].clear();
            above[0].extend(runs.map(|run| run.iter().fold(Bounds::EMPTY, Bounds::union)));
            depth += 1;
        }
        self.levels.truncate(depth);
    }

    /// Adds the blocks whose bounds meet `area` to `found`.
    pub fn search(&self, area: &Bounds, found: &mut Vec<u32>) {
        if let Some(top) = self.levels.len().checked_sub(1) {
            self.descend(top, 0, area, found);
        }
    }

    fn descend(&self, level: usize, first: usize, area: &Bounds, found: &mut Vec<u32>) {
        for (index, bounds) in self.levels[level]
            .iter()
            .enumerate()
            .skip(first)
            .take(FAN_OUT)
        {
            match level {
                _ if !bounds.meets(area) => {}
                0 => found.push(self.blocks[index]),
                _ => self.descend(level - 1, index * FAN_OUT, area, found),
            }
        }
    }
}
