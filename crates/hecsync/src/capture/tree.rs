//! A tree of boxes, to find those that meet an area.

use super::bounds::Bounds;
use crate::bits::ones;

const FAN_OUT: usize = 8;

/// A box in single precision, rounded outwards: its least corner, and its greatest.
type Corners = [[f32; 3]; 2];

fn corners(bounds: &Bounds) -> Corners {
    let down = |exact: f64| match exact as f32 {
        near if f64::from(near) > exact => near.next_down(),
        near => near,
    };
    [bounds.low.map(down), bounds.high.map(|exact| -down(-exact))]
}

/// Eight boxes, axis by axis.
#[derive(Debug, Clone, Copy)]
#[repr(align(64))]
struct Node {
    low: [[f32; FAN_OUT]; 3],
    high: [[f32; FAN_OUT]; 3],
}

impl Node {
    /// Its boxes meet nothing, as they are not numbers.
    const EMPTY: Self = Self {
        low: [[f32::NAN; FAN_OUT]; 3],
        high: [[f32::NAN; FAN_OUT]; 3],
    };

    fn union(&self) -> Corners {
        let low = self.low.map(|axis| {
            axis.into_iter()
                .fold(f32::INFINITY, |a, b| if b < a { b } else { a })
        });
        let high = self.high.map(|axis| {
            axis.into_iter()
                .fold(f32::NEG_INFINITY, |a, b| if b > a { b } else { a })
        });
        [low, high]
    }

    #[inline(always)]
    fn meeting(&self, [low, high]: &Corners) -> u32 {
        let mut meets = [u32::MAX; FAN_OUT];
        for axis in 0..3 {
            for (child, meets) in meets.iter_mut().enumerate() {
                let overlaps =
                    (self.low[axis][child] <= high[axis]) & (low[axis] <= self.high[axis][child]);
                *meets &= if overlaps { 1 << child } else { 0 };
            }
        }
        meets.into_iter().fold(0, |all, bit| all | bit)
    }
}

fn fill(level: &mut Vec<Node>, boxes: impl ExactSizeIterator<Item = Corners>) {
    level.clear();
    let nodes = boxes.len().div_ceil(FAN_OUT);
    if nodes > level.capacity() {
        level.reserve_exact(nodes + nodes / 4);
    }
    level.resize(nodes, Node::EMPTY);
    for (index, [low, high]) in boxes.enumerate() {
        let (node, child) = (&mut level[index / FAN_OUT], index % FAN_OUT);
        for axis in 0..3 {
            (node.low[axis][child], node.high[axis][child]) = (low[axis], high[axis]);
        }
    }
}

/// Boxes that are near in its order should be near in space.
#[derive(Debug, Default)]
pub(super) struct BoundsTree {
    /// The first has the boxes; each further one, those of the nodes of the one before.
    levels: Vec<Vec<Node>>,
}

impl BoundsTree {
    pub fn is_built(&self) -> bool {
        !self.levels.is_empty()
    }

    pub fn build<'a>(&mut self, boxes: impl ExactSizeIterator<Item = &'a Bounds>) {
        let mut depth = 1;
        self.levels
            .resize_with(self.levels.len().max(depth), Vec::new);
        fill(&mut self.levels[0], boxes.map(corners));
        while self.levels[depth - 1].len() > 1 {
            self.levels
                .resize_with(self.levels.len().max(depth + 1), Vec::new);
            let (below, above) = self.levels.split_at_mut(depth);
            fill(&mut above[0], below[depth - 1].iter().map(Node::union));
            depth += 1;
        }
        self.levels.truncate(depth);
    }

    /// Calls `found` with the position of each box that may meet `area`.
    pub fn search(&self, area: &Bounds, mut found: impl FnMut(usize)) {
        if self.levels.last().is_some_and(|top| !top.is_empty()) {
            self.descend(self.levels.len() - 1, 0, &corners(area), &mut found);
        }
    }

    fn descend(&self, level: usize, node: usize, area: &Corners, found: &mut impl FnMut(usize)) {
        for child in ones(self.levels[level][node].meeting(area).into()) {
            match level {
                0 => found(node * FAN_OUT + child),
                _ => self.descend(level - 1, node * FAN_OUT + child, area, found),
            }
        }
    }
}
