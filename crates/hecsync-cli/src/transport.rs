//! Where a source's ticks go: to a port of its own, or to the relays of a cluster.

use std::{net::SocketAddr, ops::DerefMut, time::Duration};

use hecsync::{ConnectionId, Metrics, Server, ServerEvent, UdpServer, hecs::World};
use hecsync_cluster::Node;

use crate::source::Part;

/// A source waits for a relay that is this many ticks behind.
const MAX_RELAY_LAG_TICKS: u64 = 64;

pub trait ServerTransport: DerefMut<Target = Server> {
    fn receive(&mut self, world: &mut World) -> anyhow::Result<Vec<ServerEvent>>;
    fn tick_at(&mut self, world: &mut World, tick: u64);
    fn wait(&mut self, timeout: Duration);

    fn metrics(&self) -> Metrics {
        Server::metrics(self)
    }

    /// Where a connection comes from, if it is this process's own.
    fn peer_addr(&self, _: ConnectionId) -> Option<SocketAddr> {
        None
    }

    /// Whether a relay, or one of its observers, is far behind. `None` outside a cluster.
    fn is_relay_behind(&self, _max_backlog_bytes: usize) -> Option<bool> {
        None
    }

    /// How long it is until the next tick, if other nodes have a say in that.
    fn time_until_tick(&self) -> Option<Duration> {
        None
    }

    /// Whether the world goes on if this process stops.
    fn is_outlived(&self) -> bool {
        false
    }

    /// Its share of the next tick, if the source is split.
    fn next_part(&self) -> Option<Part<'_>> {
        None
    }
}

impl ServerTransport for UdpServer {
    fn receive(&mut self, world: &mut World) -> anyhow::Result<Vec<ServerEvent>> {
        Ok(Self::receive(self, world)?)
    }

    fn tick_at(&mut self, world: &mut World, tick: u64) {
        Self::tick_at(self, world, tick);
    }

    fn wait(&mut self, timeout: Duration) {
        Self::wait(self, timeout);
    }

    fn metrics(&self) -> Metrics {
        Self::metrics(self)
    }

    fn peer_addr(&self, connection: ConnectionId) -> Option<SocketAddr> {
        Self::peer_addr(self, connection)
    }
}

impl ServerTransport for Node {
    fn receive(&mut self, world: &mut World) -> anyhow::Result<Vec<ServerEvent>> {
        Ok(Self::receive(self, world)?)
    }

    fn tick_at(&mut self, world: &mut World, tick: u64) {
        Self::tick_at(self, world, tick);
    }

    fn wait(&mut self, timeout: Duration) {
        Self::wait(self, timeout);
    }

    fn is_relay_behind(&self, max_backlog_bytes: usize) -> Option<bool> {
        let stats = self.cluster_stats();
        Some(
            stats.relay_lag_ticks > MAX_RELAY_LAG_TICKS
                || stats.observer_backlog_bytes > max_backlog_bytes as u64,
        )
    }
}
