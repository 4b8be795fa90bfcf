//! A node that simulates one strip of a source.

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use hecsync::{
    Server, ServerEvent,
    hecs::{Entity, World},
};
use hecsync_cluster::{HandOverSettings, Node, NodeEvent, NodeMap};

use crate::{
    source::{Extent, Part},
    transport::ServerTransport,
};

/// An exact world matters more to a simulation than an even pace, so this is long.
const MAX_WAIT: Duration = Duration::from_secs(3);

/// The strips of a source, and how their nodes share it.
pub fn split(extent: Extent, nodes: u8) -> (NodeMap, HandOverSettings) {
    let map = NodeMap::grid([0.0; 2], [extent.side_metres; 2], [nodes, 1]);
    let settings = HandOverSettings::new().map(map.clone()).max_wait(MAX_WAIT);
    (
        map,
        (extent.interaction_metres.into_iter()).fold(settings, HandOverSettings::ghosts),
    )
}

pub struct Strip {
    pub node: Node,
    number: u16,
    map: NodeMap,
    /// Each with the last tick that it was simulated for.
    arrivals: Vec<(Entity, u64)>,
    has_ticked: bool,
}

impl Strip {
    pub fn new(node: Node, number: u16, map: NodeMap) -> Self {
        Self {
            node,
            number,
            map,
            arrivals: Vec::new(),
            has_ticked: false,
        }
    }

    fn handle(&mut self, event: NodeEvent) {
        match event {
            NodeEvent::Arrived {
                entity,
                missed_ticks,
                ..
            } => {
                self.arrivals.push((
                    entity,
                    self.node.current_tick().saturating_sub(missed_ticks),
                ));
            }
            NodeEvent::NodeLinked(node) => log!("node {node} is linked"),
            NodeEvent::NodeSilent(node) => log!("node {node} has fallen silent"),
            NodeEvent::NodeLeft(node) => log!("node {node} has left"),
            NodeEvent::TicksSkipped(ticks) => {
                log!("warning: this node was behind, and has left out {ticks} ticks")
            }
            // It may live on elsewhere, and no `SourceId` may exist twice.
            NodeEvent::InDoubt(parcel) => log!(
                "warning: an entity that left after tick {} may be lost",
                parcel.tick()
            ),
            _ => {}
        }
    }
}

impl ServerTransport for Strip {
    fn receive(&mut self, world: &mut World) -> anyhow::Result<Vec<ServerEvent>> {
        let events = self.node.receive(world)?;
        (self.node.take_events().into_iter()).for_each(|event| self.handle(event));
        Ok(events)
    }

    fn tick_at(&mut self, world: &mut World, tick: u64) {
        self.has_ticked = true;
        self.arrivals.clear();
        self.node.tick_at(world, tick);
    }

    fn wait(&mut self, timeout: Duration) {
        self.node.wait(timeout);
    }

    fn is_relay_behind(&self, max_backlog_bytes: usize) -> Option<bool> {
        self.node.is_relay_behind(max_backlog_bytes)
    }

    fn time_until_tick(&self) -> Option<Duration> {
        Some(self.node.time_until_tick())
    }

    fn is_outlived(&self) -> bool {
        self.node.cluster_stats().nodes > 0
    }

    fn next_part(&self) -> Option<Part<'_>> {
        let last = self.node.current_tick();
        let arrivals = self.arrivals.iter().copied();
        Some(Part {
            // A source counts from zero.
            tick: last + u64::from(self.has_ticked || last > 0),
            map: &self.map,
            node: self.number,
            is_replacement: self.node.replaces_another(),
            arrivals: arrivals
                .map(|(entity, tick)| (entity, last.saturating_sub(tick)))
                .collect(),
            ghosts: self.node.ghosts(),
        })
    }
}

impl Deref for Strip {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.node
    }
}

impl DerefMut for Strip {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.node
    }
}
