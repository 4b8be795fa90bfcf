//! A simulation node: a server that publishes its world to relays.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use hecsync::__cluster::{NodeCore, NodeInput, NodeOptions, NodeOutput, config_difference};
use hecsync::hecs::World;
use hecsync::{Protocol, Server, ServerEvent, ServerSettings};

use crate::bus::Bus;
use crate::packet::{Incoming, Member, Packet, Segment, Subject, random};
use crate::pipe::Pipe;
use crate::{ClusterError, ClusterSettings, nats};

/// How often a waiting node looks for heartbeats and resends that are due.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A node's figures.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeStats {
    /// Whether the broker was reachable a moment ago.
    pub is_connected: bool,
    /// The relays that it has a link to.
    pub relays: usize,
    /// The regions that they watch.
    pub regions: usize,
    /// The bytes of all region frames so far.
    pub published_bytes: u64,
    /// The ticks that the slowest relay has yet to handle. A simulation that runs faster than real
    /// time can wait for this to fall. Relays that have been silent for half a second do not count.
    pub relay_lag_ticks: u64,
    /// The reliable bytes by which the slowest observer is behind, among those that take whole
    /// ticks and still make progress.
    pub observer_backlog_bytes: u64,
}

/// A [`Server`] whose clients are on the relays of a world.
///
/// It has the calls of a `UdpServer`, and dereferences to the server, so the game's code stays as
/// it is. Give each node its own [`ServerSettings::node`]. `max_connections` counts the clients of
/// all relays. A tick's cost follows the entities and the watched regions, not the observers.
///
/// See the [crate's example](crate).
pub struct Node {
    core: NodeCore,
    bus: Bus,
    clock: Box<dyn Fn() -> Duration + Send + Sync>,
    timeout: Duration,
    /// By relay number.
    pipes: BTreeMap<u16, Pipe>,
    inputs: Vec<NodeInput>,
    published_bytes: u64,
}

impl Node {
    /// Joins a world, which takes a fifth of a second.
    ///
    /// # Errors
    ///
    /// If the broker cannot be reached; if a running node has this number, another protocol or
    /// other settings; or if the settings need scenes or a `Policy` of your own.
    pub fn connect(
        cluster: ClusterSettings,
        protocol: Protocol,
        settings: ServerSettings,
    ) -> Result<Self, ClusterError> {
        let (process, timeout) = (random()?, cluster.timeout);
        let options = NodeOptions {
            incarnation: process,
            region_size: cluster.region_size,
            players: cluster.players,
        };
        let core = NodeCore::new(protocol, settings, options)?;
        let me = Member {
            process,
            number: core.number(),
        };
        let mut bus = nats::connect(cluster, me, Some(core.config().to_vec()))?;
        for (number, config) in bus.discover_members()? {
            let (Some(config), world) = (config, bus.world.clone()) else {
                continue;
            };
            if let Some(difference) = config_difference(core.config(), &config) {
                let cause = format!("this node does not match node {number}: {difference}");
                return Err(ClusterError::Mismatch { world, cause });
            } else if number == me.number {
                return Err(ClusterError::NumberInUse {
                    world,
                    role: "node",
                    number,
                });
            }
        }
        let started = Instant::now();
        Ok(Self::on_bus(core, bus, timeout, move || started.elapsed()))
    }

    /// A node on any bus and clock, which has not checked that it fits the world.
    #[doc(hidden)]
    pub fn on_bus(
        core: NodeCore,
        mut bus: Bus,
        timeout: Duration,
        clock: impl Fn() -> Duration + Send + Sync + 'static,
    ) -> Self {
        bus.set_present(true);
        Self {
            core,
            bus,
            clock: Box::new(clock),
            timeout,
            pipes: BTreeMap::new(),
            inputs: Vec::new(),
            published_bytes: 0,
        }
    }

    /// Handles what clients sent, and returns what happened. See [`Server::receive`].
    ///
    /// # Errors
    ///
    /// If a relay finds that this node does not fit the world, or the broker's client has given
    /// up. A broker that is merely away is no error: the client reconnects.
    pub fn receive(&mut self, world: &mut World) -> Result<Vec<ServerEvent>, ClusterError> {
        self.receive_with(world, &mut ())
    }

    /// Like [`receive`](Self::receive), with the game state that handlers and hooks are given.
    pub fn receive_with<G: Any>(
        &mut self,
        world: &mut World,
        game: &mut G,
    ) -> Result<Vec<ServerEvent>, ClusterError> {
        if let Some(cause) = self.core.take_refusal() {
            let (world, cause) = (
                self.bus.world.clone(),
                format!("a relay refused this node: {cause}"),
            );
            self.bus.set_present(false);
            return Err(ClusterError::Mismatch { world, cause });
        }
        self.read_bus()?;
        let events = self
            .core
            .receive_with(self.now(), world, game, self.inputs.drain(..));
        self.flush();
        Ok(events)
    }

    /// Captures the world as the next tick, and publishes it. See [`Server::tick`].
    pub fn tick(&mut self, world: &mut World) {
        self.tick_at(world, self.current_tick().wrapping_add(1));
    }

    /// Like [`tick`](Self::tick), for a game that numbers its ticks itself.
    pub fn tick_at(&mut self, world: &mut World, tick: u64) {
        let now = self.now();
        self.core.server.tick_at(now, world, tick);
        self.flush();
    }

    /// Blocks until something has arrived for [`receive`](Self::receive), or for `timeout` at
    /// most. Returns whether something has.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        let start = Instant::now();
        loop {
            let left = timeout.saturating_sub(start.elapsed());
            let has_arrived = self.bus.wait(left.min(POLL_INTERVAL));
            if has_arrived || left <= POLL_INTERVAL {
                return has_arrived;
            }
            self.flush();
        }
    }

    /// [Stops](Server::stop) the server, and blocks until every relay has its last tick and its
    /// reliable data, or for `deadline` at most. Returns whether they do.
    ///
    /// Relays then remove its entities. If it was the last node, they first get the last tick to
    /// their clients, and disconnect them as a stopped server does.
    pub fn shutdown(
        &mut self,
        world: &mut World,
        deadline: Duration,
    ) -> Result<bool, ClusterError> {
        let start = self.now();
        self.core.server.stop(start, world);
        loop {
            self.receive(world)?;
            let left = deadline.saturating_sub(self.now() - start);
            if self.core.is_done() || left.is_zero() {
                return Ok(self.core.is_done());
            }
            self.wait(left.min(POLL_INTERVAL));
        }
    }

    /// The time since it connected: the `now` that the server is given.
    pub fn now(&self) -> Duration {
        (self.clock)()
    }

    /// Its figures. Linear in the relays.
    pub fn cluster_stats(&self) -> NodeStats {
        let now = self.now();
        let heard = self
            .pipes
            .iter()
            .filter(|(_, pipe)| !pipe.may_be_replaced(now));
        let lags = heard.map(|(&relay, _)| self.core.lag(relay));
        NodeStats {
            is_connected: self.bus.is_connected(),
            relays: self.pipes.len(),
            regions: self.core.watched_regions(),
            published_bytes: self.published_bytes,
            relay_lag_ticks: lags.clone().map(|lag| lag.0).max().unwrap_or(0),
            observer_backlog_bytes: lags.map(|lag| lag.1).max().unwrap_or(0),
        }
    }

    fn read_bus(&mut self) -> Result<(), ClusterError> {
        // Messages for the present links go out first, so that none reaches a replacement link.
        self.route_outputs();
        let now = self.now();
        // The batches are counted first, so that a stream of arrivals cannot keep the game here.
        for _ in 0..=self.bus.backlog() {
            for Incoming { from, packet, .. } in self.bus.next_batch()?.unwrap_or_default() {
                match packet {
                    Packet::Segment(segment) => self.handle_segment(now, from, &segment),
                    Packet::Reset { link }
                        if self.pipes.get(&from.number).is_some_and(|p| p.link == link) =>
                    {
                        self.close(from.number, "closed its link to this node");
                    }
                    _ => {}
                }
            }
        }
        let failed = (self.pipes.iter())
            .filter_map(|(&relay, pipe)| Some((relay, pipe.failure(now, self.timeout)?)));
        for (relay, why) in failed.collect::<Vec<_>>() {
            self.close(relay, why);
        }
        Ok(())
    }

    fn handle_segment(&mut self, now: Duration, from: Member, segment: &Segment) {
        let (relay, link) = (from.number, segment.link);
        match self.pipes.get(&relay) {
            Some(pipe) if pipe.link == link => {}
            _ if segment.received > 0 || !self.is_running() => {
                return self.bus.reset(from.process, link);
            }
            Some(pipe) if pipe.peer != from.process && !pipe.may_be_replaced(now) => return,
            _ => {
                self.close(relay, "started over");
                self.pipes.insert(relay, Pipe::new(now, link, from.process));
                self.inputs.push(NodeInput::Joined(relay));
            }
        }
        if let Some(pipe) = self.pipes.get_mut(&relay) {
            pipe.handle(now, segment);
            let messages = std::iter::from_fn(|| pipe.next_message());
            (self.inputs).extend(messages.map(|bytes| NodeInput::Message(relay, bytes)));
        }
    }

    fn close(&mut self, relay: u16, why: &str) {
        if let Some(Pipe { link, peer, .. }) = self.pipes.remove(&relay) {
            self.bus.reset(peer, link);
            self.inputs.push(NodeInput::Left(relay, why.into()));
        }
    }

    fn route_outputs(&mut self) {
        for output in self.core.take_outputs() {
            match output {
                NodeOutput::Region {
                    region,
                    frame,
                    bytes,
                } => {
                    self.published_bytes += bytes.len() as u64;
                    self.bus
                        .send(Subject::Region(region), Packet::Region { frame, bytes });
                }
                NodeOutput::Message(relays, bytes) => {
                    for relay in relays {
                        self.pipes.entry(relay).and_modify(|pipe| pipe.send(&bytes));
                    }
                }
            }
        }
    }

    fn flush(&mut self) {
        self.route_outputs();
        let now = self.now();
        for pipe in self.pipes.values_mut() {
            let subject = Subject::Process(pipe.peer);
            pipe.transmit(now, |segment| {
                self.bus.send(subject, Packet::Segment(segment))
            });
        }
        if !self.is_running() {
            self.bus.set_present(false);
        }
        self.bus.flush();
    }
}

impl Deref for Node {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.core.server
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.core.server
    }
}

/// Tells the relays, which remove its entities at once.
impl Drop for Node {
    fn drop(&mut self) {
        self.bus.set_present(false);
        while let Some(&relay) = self.pipes.keys().next() {
            self.close(relay, "");
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Node")
            .field("world", &self.bus.world)
            .field("server", &self.core.server))
        .finish_non_exhaustive()
    }
}
