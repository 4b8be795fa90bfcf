//! The world as a relay has it: its nodes, their configuration, and the mirror of their entities.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::feed::Feed;
use super::inbox::Inbox;
use super::mirror::{Mirror, Released};
use super::watchlist::regions_for;
use crate::cluster::config::WorldConfig;
use crate::cluster::handover::HandOverSettings;
use crate::cluster::location::{Directory, Epoch, Location, NodeId, Recent};
use crate::cluster::messages::ToNode;
use crate::cluster::region::Region;
use crate::ids::{FrameNumber, Tick};
use crate::observer::Observer;
use crate::schema::NetId;
use crate::server::Server;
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
    pub id: NodeId,
    pub feed: Feed,
    pub inbox: Inbox,
    pub has_players: bool,
    /// The messages sent to it, and those that its game has handled.
    pub sent: u64,
    pub handled: u64,
    pub schedule: TickSchedule,
    pub last_tick: Option<Duration>,
    /// The last tick and frame of it that the mirror has, and how many frames that makes.
    pub tick: Option<Tick>,
    pub frame: FrameNumber,
    pub frames: u64,
    /// Whether the relay's ticks wait for it.
    pub is_awaited: bool,
    /// The frames and the backlog that it was last told of.
    pub reported: (u64, u64),
    pub is_stopping: bool,
}

impl RemoteNode {
    pub fn tick_timeout(&self) -> Duration {
        Duration::from_secs_f64(3.0 / self.schedule.tick_rate).max(MIN_TICK_TIMEOUT)
    }

    pub fn is_ticking(&self, now: Duration) -> bool {
        !self.schedule.paused
            && (self.last_tick).is_some_and(|then| now.saturating_sub(then) < self.tick_timeout())
    }
}

/// What a relay knows of one run of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Linked,
    /// It may be about to join.
    Unknown,
    Stopped,
    Lost,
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
    /// How long a node may be silent.
    pub timeout: Duration,
    /// The node whose schedule the relay has.
    pub lead: Option<u16>,
    /// The moves that nodes have told of, also in frames that the mirror has yet to get.
    pub directory: Directory,
    /// The nodes that have left of late.
    pub ended: Recent<NodeId, Standing>,
    /// Until when clients wait for the nodes of the map that have yet to join.
    pub gathers_until: Option<Duration>,
}

impl RemoteWorld {
    pub fn hand_over(&self) -> Option<&HandOverSettings> {
        self.config.as_ref()?.0.hand_over.as_ref()
    }

    pub fn node(&self, id: NodeId) -> Option<&RemoteNode> {
        self.nodes.get(&id.number).filter(|node| node.id == id)
    }

    pub fn standing(&self, node: NodeId) -> Standing {
        match self.node(node) {
            Some(_) => Standing::Linked,
            None => self.ended.get(node).unwrap_or(Standing::Unknown),
        }
    }

    /// Where an entity is, if the relay has it or has heard of it of late.
    pub fn locate(&self, id: NetId) -> Option<Location> {
        Location::latest(self.mirror.location(id), self.directory.get(id))
    }

    /// Where an entity is if it has never moved.
    pub fn birthplace(&self, id: NetId) -> Option<Location> {
        Some(Location::at(
            self.nodes.get(&id.node())?.id,
            Epoch::default(),
        ))
    }

    /// Whether an entity may still be heard of, after it has been `awaited` for so long.
    pub fn may_turn_up(&self, location: Location, awaited: Duration) -> bool {
        location.nodes().all(|node| match self.standing(node) {
            Standing::Linked => true,
            Standing::Unknown | Standing::Stopped => awaited < self.timeout,
            Standing::Lost => false,
        })
    }

    /// Removes the entities that are in no region any more. One stays until the calls of its last
    /// frame have run, and while it is between two nodes (M7).
    pub fn sweep(&mut self, server: &mut Server) {
        let stays = |released: &Released| {
            let Released {
                last,
                location,
                since,
                ..
            } = *released;
            self.node(last.node)
                .is_some_and(|node| node.inbox.done < last.frame)
                || location.to.is_some()
                    && self.may_turn_up(location, server.timeline.now.saturating_sub(since))
        };
        let gone = self.mirror.released().filter(|released| !stays(released));
        let gone = Vec::from_iter(gone.map(|released| released.id));
        self.mirror.sweep(server, gone);
    }

    /// Forgets what is too old to matter.
    pub fn expire(&mut self, now: Duration) {
        self.directory.expire(now, self.timeout);
        self.mirror.recent.expire(now, self.timeout);
        self.ended.expire(now, self.timeout);
        let map = self
            .gathers_until
            .and(self.hand_over())
            .and_then(|settings| settings.map.as_ref());
        let has_all =
            map.is_none_or(|map| map.areas().all(|(node, _)| self.nodes.contains_key(&node)));
        self.gathers_until.take_if(|until| has_all || now >= *until);
    }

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
        let nodes = || self.nodes.values();
        let mut covered = self.config.is_some()
            && self.gathers_until.is_none()
            && !nodes().any(|node| node.feed.has_gap());
        self.regions_for(observer, |region| {
            covered &= nodes().all(|node| node.feed.covers(region, node.frame))
        });
        covered
    }
}
