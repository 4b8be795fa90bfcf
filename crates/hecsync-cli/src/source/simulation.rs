//! What moves the entities of a source.

use hecsync::hecs::{Entity, World};
use hecsync_cluster::{Ghosts, NodeMap};

use crate::components::Metres;

/// How a simulation can be split among nodes.
#[derive(Clone, Copy)]
pub struct Extent {
    pub side_metres: f64,
    /// How far its entities affect each other, if they do.
    pub interaction_metres: Option<f64>,
}

/// One node's share of a tick.
pub struct Part<'a> {
    pub tick: u64,
    pub map: &'a NodeMap,
    pub node: u16,
    /// Whether an earlier process has spawned this node's first entities already.
    pub is_replacement: bool,
    /// What has come since the last tick, with the ticks that each has missed.
    pub arrivals: Vec<(Entity, u64)>,
    pub ghosts: &'a Ghosts,
}

impl Part<'_> {
    pub fn has(&self, Metres([x, y, _]): Metres) -> bool {
        self.map.node_at([x, y]) == Some(self.node)
    }
}

/// Moves entities by writing their `Metres`.
pub trait Simulation {
    /// Brings the world to the next tick, and returns that tick's number. Only one with an
    /// [`extent`](Self::extent) is given a `part`.
    fn advance(&mut self, world: &mut World, part: Option<&Part<'_>>) -> u64;

    /// Goes some way through the ticks before the `part`'s. Returns whether it is through.
    fn catch_up(&mut self, _: &mut World, _: &Part<'_>) -> bool {
        true
    }

    fn extent(&self) -> Option<Extent> {
        None
    }

    /// How many ticks it has in all.
    fn length(&self) -> u64 {
        u64::MAX
    }

    /// How far apart their numbers are.
    fn stride(&self) -> u64 {
        1
    }

    /// The entity that an observer looks from and how far it sees, where the source has views.
    fn viewer(&self, _observer: usize) -> Option<(Entity, f64)> {
        None
    }
}
