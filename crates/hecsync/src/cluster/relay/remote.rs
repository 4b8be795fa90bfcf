//! The world as a relay has it: its nodes, their configuration, and the mirror of their entities.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::feed::Feed;
use super::mirror::Mirror;
use super::watchlist::regions_for;
use crate::cluster::config::WorldConfig;
use crate::cluster::messages::{ToNode, ToRelay};
use crate::cluster::region::Region;
use crate::observer::Observer;
use crate::wire::{TickSchedule, WireFormat};

/// A node counts as ticking until it has not done so for this long, and for three periods.
const MIN_TICK_TIMEOUT: Duration = Duration::from_millis(250);

/// What a relay has for the broker's side.
#[derive(Debug)]
pub enum RelayOutput {
    /// The regions to subscribe to, before anything later is sent.
    Watch(BTreeSet<Region>),
    /// For a node, reliably.
    Message(u16, Vec<u8>),
    /// The node is part of the world.
    Joined(u16),
    /// The node has stopped, and its link can go once it is drained.
    Stopped(u16),
    /// The node cannot be part of the world, for this reason, and has been told.
    Refused(u16, String),
    /// Frames of this node were lost, and a key frame is asked for.
    Gap(u16),
}

/// A node, as a relay sees it.
#[derive(Default)]
pub(super) struct RemoteNode {
    pub feed: Feed,
    pub has_players: bool,
    /// The messages sent to it, and those that its game has handled.
    pub sent: u64,
    pub handled: u64,
    pub schedule: TickSchedule,
    pub last_tick: Option<Duration>,
    /// What must keep its place behind the frame that is under way, and its size.
    pub pending: Vec<ToRelay>,
    pub pending_bytes: usize,
    pub frames: u64,
    /// The frames and the backlog that it was last told of.
    pub reported: (u64, u64),
    pub is_stopping: bool,
}

impl RemoteNode {
    pub fn is_ticking(&self, now: Duration) -> bool {
        let timeout = Duration::from_secs_f64(3.0 / self.schedule.tick_rate).max(MIN_TICK_TIMEOUT);
        !self.schedule.paused
            && (self.last_tick).is_some_and(|then| now.saturating_sub(then) < timeout)
    }
}

#[derive(Default)]
pub(super) struct RemoteWorld {
    /// This relay's own number.
    pub relay: u16,
    /// With the bytes that it came as.
    pub config: Option<(WorldConfig, Vec<u8>)>,
    pub nodes: BTreeMap<u16, RemoteNode>,
    pub mirror: Mirror,
    pub outputs: Vec<RelayOutput>,
}

impl RemoteWorld {
    pub fn send(&mut self, node: u16, message: &ToNode) {
        self.nodes.entry(node).and_modify(|node| node.sent += 1);
        (self.outputs).push(RelayOutput::Message(node, message.encode()));
    }

    pub fn running_nodes(&self) -> impl Iterator<Item = u16> {
        let running = self.nodes.iter().filter(|(_, node)| !node.is_stopping);
        running.map(|(&number, _)| number)
    }

    /// Calls `need` with each region that may hold what the observer sees.
    pub fn regions_for(&self, observer: &Observer, need: impl FnMut(Region)) {
        if let Some((config, _)) = &self.config {
            regions_for(config, &self.mirror.world, self.relay, observer, need);
        }
    }

    /// Whether the mirror has, from every node, all the regions that the observer needs.
    pub fn covers(&self, observer: &Observer) -> bool {
        let feeds = || self.nodes.values().map(|node| &node.feed);
        let mut covered = self.config.is_some() && !feeds().any(Feed::has_gap);
        self.regions_for(observer, |region| {
            covered &= feeds().all(|feed| feed.covers(region))
        });
        covered
    }
}
