//! Where an entity is among the nodes, and the tables that remember that for a while.

use std::hash::Hash;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::bits::{BitReader, BitWriter};
use crate::schema::NetId;
use crate::wire::{WireFormat, wire_struct};

/// What a [`Recent`] takes in before it forgets early.
const MAX_RECENT: usize = 1 << 20;

/// One run of a node.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId {
    /// The node's number.
    pub number: u16,
    /// Random, and new at each start.
    pub process: u64,
}
wire_struct!(NodeId: number, process);

/// Rises with each hand-over of an entity, so that any two places of it can be put in order.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Epoch(pub u64);

impl Epoch {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// Above any that the entity has reached since a checkpoint had it at this one. The time of
    /// the restore keeps two restores of one checkpoint in order.
    pub fn restored(self, unix_seconds: u64) -> Self {
        Self(unix_seconds.max((self.0 >> 32) + 1).saturating_mul(1 << 32))
    }
}

impl WireFormat for Epoch {
    fn write(&self, out: &mut BitWriter) {
        self.0.write(out);
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        Self(WireFormat::read(input))
    }
}

/// The node that has an entity for one epoch, and the node that it has sent it to, if it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Location {
    pub epoch: Epoch,
    pub node: NodeId,
    pub to: Option<NodeId>,
}

impl Location {
    pub fn at(node: NodeId, epoch: Epoch) -> Self {
        let to = None;
        Self { epoch, node, to }
    }

    /// The later of the two, or else this.
    pub fn or_later(self, other: Option<Self>) -> Self {
        let order = |location: &Self| (location.epoch, location.to.is_some());
        other
            .filter(|other| order(other) > order(&self))
            .unwrap_or(self)
    }

    /// Like [`or_later`](Self::or_later), where neither need be known.
    pub fn latest(first: Option<Self>, other: Option<Self>) -> Option<Self> {
        first.map(|first| first.or_later(other)).or(other)
    }

    /// The number of the node that has the entity, or that it is on its way to.
    pub fn destination(self) -> u16 {
        self.to.unwrap_or(self.node).number
    }

    /// Whether the entity has left the node that had it in `epoch`.
    pub fn is_past(self, epoch: Epoch) -> bool {
        (self.epoch, self.to.is_some()) > (epoch, false)
    }

    /// The nodes that the entity's future depends on.
    pub fn nodes(self) -> impl Iterator<Item = NodeId> {
        std::iter::once(self.node).chain(self.to)
    }
}

/// A node's word that an entity has arrived there, or has departed `to` another.
#[derive(Debug, Clone, Copy)]
pub(super) struct Move {
    pub id: NetId,
    pub epoch: Epoch,
    pub to: Option<NodeId>,
}
wire_struct!(Move: id, epoch, to);

impl Move {
    pub fn said_by(self, node: NodeId) -> Location {
        let Self { epoch, to, .. } = self;
        Location { epoch, node, to }
    }
}

/// A table that keeps each entry for two to four time-outs. A link that is silent for one is
/// given up, so no message about an entry comes later than that.
#[derive(Debug)]
pub(super) struct Recent<K, V> {
    newer: FxHashMap<K, V>,
    older: FxHashMap<K, V>,
    turned: Duration,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self {
            newer: FxHashMap::default(),
            older: FxHashMap::default(),
            turned: Duration::ZERO,
        }
    }
}

impl<K: Copy + Eq + Hash, V: Copy> Recent<K, V> {
    pub fn get(&self, key: K) -> Option<V> {
        (self.newer.get(&key).or_else(|| self.older.get(&key))).copied()
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.older.remove(&key);
        self.newer.insert(key, value);
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, V)> {
        (self.older.iter().chain(&self.newer)).map(|(&key, &value)| (key, value))
    }

    pub fn expire(&mut self, now: Duration, timeout: Duration) {
        if now.saturating_sub(self.turned) / 2 >= timeout || self.newer.len() >= MAX_RECENT {
            (self.older, self.turned) = (std::mem::take(&mut self.newer), now);
        }
    }
}

/// The latest place of each entity that has moved of late, in whichever order the news came.
pub(super) type Directory = Recent<NetId, Location>;

impl Directory {
    pub fn note(&mut self, id: NetId, location: Location) {
        self.insert(id, location.or_later(self.get(id)));
    }
}
