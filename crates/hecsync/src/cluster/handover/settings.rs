//! How the nodes of one world share it.

use std::time::Duration;

use crate::bits::{BitReader, BitWriter};
use crate::cluster::map::NodeMap;
use crate::error::Error;
use crate::wire::{WireFormat, wire_struct};

const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// Has the nodes of a world share their tick numbers, and pass entities to each other. All of
/// them must have the same.
///
/// ```
/// use hecsync::hand_over::{HandOverSettings, NodeMap};
///
/// let strips = NodeMap::grid([0.0, 0.0], [1000.0, 1000.0], [4, 1]);
/// let settings = HandOverSettings::new().map(strips).margin(2.0).ghosts(10.0);
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct HandOverSettings {
    pub(crate) map: Option<NodeMap>,
    pub(crate) margin: f64,
    pub(crate) ghost_range: Option<f64>,
    pub(crate) max_wait: Duration,
}
wire_struct!(HandOverSettings: map, margin, ghost_range, max_wait);

impl Default for HandOverSettings {
    fn default() -> Self {
        Self::new()
    }
}

impl HandOverSettings {
    /// Entities move only when the game hands them over.
    pub fn new() -> Self {
        Self {
            map: None,
            margin: 1.0,
            ghost_range: None,
            max_wait: Duration::from_millis(250),
        }
    }

    /// Hands each entity to the node whose area it is in. Positions are those that the
    /// [`Interest`](crate::Interest) reads.
    pub fn map(mut self, map: NodeMap) -> Self {
        self.map = Some(map);
        self
    }

    /// How far past its node's border an entity must be before it goes: 1 by default. One that
    /// walks along a border then does not go back and forth.
    pub fn margin(mut self, distance: f64) -> Self {
        self.margin = distance;
        self
    }

    /// Gives each node [ghosts](super::Ghosts) of all that lies within `range` of any place where
    /// its own entities can be. It needs a [`map`](Self::map).
    pub fn ghosts(mut self, range: f64) -> Self {
        self.ghost_range = Some(range);
        self
    }

    /// How long a node puts off a tick for a neighbour that has not finished the last one: 0.25 s
    /// by default, and an hour at most. It then goes on without it, until that has caught up.
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.max_wait = time.min(LONGEST_WAIT);
        self
    }

    /// How far beyond its area a node has ghosts.
    pub(crate) fn band(&self) -> Option<f64> {
        self.ghost_range.map(|range| range + self.margin)
    }

    /// Whether a node that is this many ticks behind is still worth waiting for.
    pub(crate) fn is_close(&self, ticks_behind: i64, tick_rate: f64) -> bool {
        ticks_behind as f64 <= 1.0 + self.max_wait.as_secs_f64() * tick_rate / 2.0
    }

    pub(crate) fn check(&self, has_positions: bool) -> Result<(), Error> {
        let is_distance = |distance: f64| (0.0..f64::INFINITY).contains(&distance);
        let rule = match &self.map {
            _ if !is_distance(self.margin) || !self.ghost_range.is_none_or(is_distance) => {
                "a margin and a range of ghosts are finite, and not negative"
            }
            _ if self.max_wait > LONGEST_WAIT => "a node waits for an hour at most",
            None if self.ghost_range.is_some() => "ghosts need a map of the nodes' areas",
            Some(map) if !map.is_sound() => {
                "a map has areas, and each is wider and higher than zero"
            }
            Some(_) if !has_positions => {
                "a map needs an interest by distance or grid, for positions"
            }
            _ => return Ok(()),
        };
        Err(Error::InvalidSetting(rule))
    }
}
