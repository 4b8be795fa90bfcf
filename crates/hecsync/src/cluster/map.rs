//! Which node simulates which part of the plane.

use std::collections::BTreeSet;

use super::messages::Many;
use crate::bits::{BitReader, BitWriter};
use crate::wire::{WireFormat, wire_struct};

/// From `low`, and up to but without `high`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Rectangle {
    pub low: [f64; 2],
    pub high: [f64; 2],
}

impl Rectangle {
    pub fn contains(&self, point: [f64; 2]) -> bool {
        (0..2).all(|axis| (self.low[axis]..self.high[axis]).contains(&point[axis]))
    }

    /// Shared edges count.
    pub fn touches(&self, other: &Self) -> bool {
        (0..2).all(|axis| self.low[axis] <= other.high[axis] && other.low[axis] <= self.high[axis])
    }

    pub fn grown(self, by: f64) -> Self {
        Self {
            low: self.low.map(|edge| edge - by),
            high: self.high.map(|edge| edge + by),
        }
    }
}

impl WireFormat for Rectangle {
    fn write(&self, out: &mut BitWriter) {
        (self.low.iter().chain(&self.high)).for_each(|edge| edge.write(out));
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        let [low, high] = [(); 2].map(|()| [(); 2].map(|()| f64::read(input)));
        Self { low, high }
    }
}

/// The areas of the plane that a world's nodes simulate.
///
/// ```
/// use hecsync::hand_over::NodeMap;
///
/// let quarters = NodeMap::grid([0.0, 0.0], [1000.0, 1000.0], [2, 2]);
/// assert_eq!(quarters.node_at([700.0, 100.0]), Some(1));
/// assert_eq!(quarters.node_at([-5.0, 2000.0]), Some(2));
///
/// let islands = NodeMap::new().area(7, [0.0, 0.0], [10.0, 10.0]);
/// assert_eq!(islands.node_at([20.0, 5.0]), None);
/// ```
#[derive(Debug, Default, Clone, PartialEq)]
#[must_use]
pub struct NodeMap {
    areas: Many<(u16, Rectangle)>,
}
wire_struct!(NodeMap: areas);

impl NodeMap {
    /// A map with no areas.
    pub fn new() -> Self {
        Self::default()
    }

    /// Equal parts of the rectangle from `low` to `high`, for nodes 0 and up: along x first, then
    /// along y. The outermost reach to infinity.
    pub fn grid(low: [f64; 2], high: [f64; 2], [columns, rows]: [u8; 2]) -> Self {
        let edge = |axis: usize, index: u8| match [columns, rows][axis] {
            _ if index == 0 => f64::NEG_INFINITY,
            count if index == count => f64::INFINITY,
            count => low[axis] + (high[axis] - low[axis]) * f64::from(index) / f64::from(count),
        };
        let cells = (0..rows).flat_map(|y| (0..columns).map(move |x| (x, y)));
        cells.zip(0..).fold(Self::new(), |map, ((x, y), node)| {
            map.area(
                node,
                [edge(0, x), edge(1, y)],
                [edge(0, x + 1), edge(1, y + 1)],
            )
        })
    }

    /// Gives a node the rectangle from `low`, and up to but without `high`. A node may have
    /// several. Where two overlap, an entity stays with the one that has it, and others go to
    /// the first.
    pub fn area(mut self, node: u16, low: [f64; 2], high: [f64; 2]) -> Self {
        self.areas.0.push((node, Rectangle { low, high }));
        self
    }

    /// The node whose area has the point. Linear in the areas.
    pub fn node_at(&self, point: [f64; 2]) -> Option<u16> {
        let found = self.areas().find(|(_, area)| area.contains(point));
        found.map(|(node, _)| node)
    }

    pub(super) fn areas(&self) -> impl Iterator<Item = (u16, Rectangle)> + Clone {
        self.areas.0.iter().copied()
    }

    pub(super) fn nodes(&self) -> BTreeSet<u16> {
        self.areas().map(|(node, _)| node).collect()
    }

    pub(super) fn is_sound(&self) -> bool {
        let has_size = |area: Rectangle| (0..2).all(|axis| area.low[axis] < area.high[axis]);
        !self.areas.0.is_empty() && self.areas().all(|(_, area)| has_size(area))
    }
}
