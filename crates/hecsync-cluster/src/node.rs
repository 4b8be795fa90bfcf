//! A simulation node: a server that publishes its world to relays.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant, SystemTime};

use hecsync::__cluster::{NodeCore, NodeOptions, NodeOutput, config_difference, config_digest};
use hecsync::hecs::{Entity, World};
use hecsync::{Protocol, Server, ServerEvent, ServerSettings};

use crate::bus::Bus;
use crate::packet::{Incoming, Member, Packet, Subject, random};
use crate::peer_links::PeerLinks;
use crate::relay_links::RelayLinks;
use crate::{ClusterError, ClusterSettings, Ghosts, HandOverError, NodeEvent, Parcel, nats};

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
    /// The payload of all messages to the broker so far.
    pub sent_bytes: u64,
    /// That of all messages from it.
    pub received_bytes: u64,
    /// With hand-over, the other nodes that it has a link to, and that answer.
    pub nodes: usize,
    /// The entities that it has handed over so far.
    pub departures: u64,
    /// The entities that it has been handed.
    pub arrivals: u64,
    /// The parcels that it has sent, and that have not been answered.
    pub unanswered_parcels: usize,
}

/// A [`Server`] whose clients are on the relays of a world.
///
/// It has the calls of a `UdpServer`, and dereferences to the server, so the game's code stays as
/// it is. Give each node its own [`ServerSettings::node`]. `max_connections` counts the clients of
/// all relays. A tick's cost follows the entities and the watched regions, not the observers.
///
/// See the [crate's example](crate). With [hand-over](ClusterSettings::hand_over), the nodes tick
/// together, so the loop asks when:
///
/// ```no_run
/// use std::time::Duration;
/// use hecsync::{Interest, Protocol, Replicate, ServerSettings, hecs::World};
/// use hecsync_cluster::{ClusterSettings, HandOverSettings, Node, NodeMap};
///
/// #[derive(Replicate)]
/// struct Position(f32, f32);
///
/// let halves = NodeMap::grid([0.0, 0.0], [1000.0, 1000.0], [2, 1]);
/// let cluster = ClusterSettings::new("nats://127.0.0.1:4222")
///     .hand_over(HandOverSettings::new().map(halves).ghosts(10.0));
/// let interest = Interest::new().distance_2d(50.0, |at: &Position| [at.0, at.1]);
/// let protocol = Protocol::builder().component::<Position>().build()?;
/// let mut node = Node::connect(cluster, protocol, ServerSettings::default().interest(interest))?;
/// let mut world = World::new();
/// loop {
///     node.receive(&mut world)?;
///     match node.time_until_tick() {
///         Duration::ZERO => {
///             world.query_mut::<&mut Position>().into_iter().for_each(|at| at.0 += 0.1);
///             node.tick(&mut world);
///         }
///         time => _ = node.wait(time),
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Node {
    core: NodeCore,
    bus: Bus,
    clock: Box<dyn Fn() -> Duration + Send + Sync>,
    /// Of its config.
    digest: u64,
    relays: RelayLinks,
    peers: PeerLinks,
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
        let process = random()?;
        let options = NodeOptions {
            incarnation: process,
            region_size: cluster.region_size,
            players: cluster.players,
            hand_over: cluster.hand_over.clone(),
            timeout: cluster.timeout,
            unix_seconds: SystemTime::UNIX_EPOCH
                .elapsed()
                .map_or(0, |time| time.as_secs()),
        };
        let core = NodeCore::new(protocol, settings, options)?;
        let me = Member {
            process,
            number: core.number(),
        };
        let mut bus = nats::connect(cluster, me, Some(core.config().to_vec()))?;
        let members = bus.discover_members()?;
        for announcement in &members {
            let (number, world) = (announcement.from.number, bus.world.clone());
            let Some(config) = &announcement.config else {
                continue;
            };
            if let Some(difference) = config_difference(core.config(), config) {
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
        let mut node = Self::on_bus(core, bus, move || started.elapsed());
        for running in members
            .iter()
            .filter(|one| !one.asks && one.config.is_some())
        {
            node.see(running.from, node.digest);
        }
        Ok(node)
    }

    /// A node on any bus and clock, which has not checked that it fits the world.
    #[doc(hidden)]
    pub fn on_bus(
        core: NodeCore,
        mut bus: Bus,
        clock: impl Fn() -> Duration + Send + Sync + 'static,
    ) -> Self {
        bus.hears_nodes(core.options().hand_over.is_some());
        bus.set_present(true);
        Self {
            peers: PeerLinks::new(core.options().incarnation),
            relays: RelayLinks::default(),
            digest: config_digest(core.config()),
            core,
            bus,
            clock: Box::new(clock),
        }
    }

    /// Handles what clients sent, and returns what happened. See [`Server::receive`].
    ///
    /// # Errors
    ///
    /// If a relay finds that this node does not fit the world, the broker refuses something, or
    /// its client has given up. A broker that is merely away is no error: the client reconnects.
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
        let inputs = (
            std::mem::take(&mut self.relays.inputs),
            std::mem::take(&mut self.peers.inputs),
        );
        let events = self.core.receive_with(self.now(), world, game, inputs);
        self.flush();
        Ok(events)
    }

    /// How long it is until the next tick, at the server's tick rate. It is zero when that is due.
    ///
    /// With hand-over, it is due only when the last [`receive`](Self::receive) has brought the
    /// neighbours' last tick, or they have had their [time](crate::HandOverSettings::max_wait).
    /// The first tick waits for the nodes of the map, for the time-out at most. None is due while
    /// the server is paused.
    pub fn time_until_tick(&self) -> Duration {
        self.core.time_until_tick(self.now())
    }

    /// Whether every partner has finished this node's last tick, and all that they sent is here.
    /// Checkpoints that all nodes take at one tick, each while this holds, lack no entity.
    pub fn is_in_step(&self) -> bool {
        self.core.is_in_step()
    }

    /// Captures the world as the next tick, and publishes it. See [`Server::tick`].
    ///
    /// With hand-over, it then takes out of the world the entities that go to other nodes.
    pub fn tick(&mut self, world: &mut World) {
        self.tick_at(world, self.current_tick().wrapping_add(1));
    }

    /// Like [`tick`](Self::tick), for a game that numbers its ticks itself. With hand-over, they
    /// must rise by one.
    pub fn tick_at(&mut self, world: &mut World, tick: u64) {
        let now = self.now();
        self.core.tick_at(now, world, tick);
        self.flush();
    }

    /// Has an entity and its children go to node `to` at the end of the next [`tick`](Self::tick).
    /// They keep their ids, exact values, owners and pending calls, and observers notice nothing.
    ///
    /// If there is a map and the entity is outside that node's area, the map sends it on from there.
    ///
    /// # Errors
    ///
    /// If it cannot go whole, or that node is not there. Nothing has changed then. What is found
    /// only at the tick is a [`NodeEvent::Stayed`].
    pub fn hand_over(
        &mut self,
        world: &World,
        entity: Entity,
        to: u16,
    ) -> Result<(), HandOverError> {
        self.core.hand_over(world, entity, to)
    }

    /// Spawns the entities of a parcel [in doubt](NodeEvent::InDoubt) under new ids, and returns
    /// them, the root first. Those whose owner has left despawn as usual.
    pub fn spawn_parcel(
        &mut self,
        world: &mut World,
        parcel: Parcel,
    ) -> Result<Vec<Entity>, HandOverError> {
        self.core.spawn_parcel(world, parcel)
    }

    /// What has happened between this node and the others since the last call.
    pub fn take_events(&mut self) -> Vec<NodeEvent> {
        self.core.take_events()
    }

    /// The other nodes' entities near this node's border.
    pub fn ghosts(&self) -> &Ghosts {
        &self.core.ghosts
    }

    /// The same, as the sender of an RPC. It allows no other change.
    pub fn ghosts_mut(&mut self) -> &mut Ghosts {
        &mut self.core.ghosts
    }

    /// Whether a neighbour knew an earlier process with this node's number. The entities that such
    /// a node starts with may live on elsewhere. It is known when the first tick is due.
    pub fn replaces_another(&self) -> bool {
        self.core.replaces_another()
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
    /// their clients, and disconnect them as a stopped server does. With hand-over it also waits
    /// until its parcels are answered, and those that come now go back.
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
            let is_done = self.core.is_done() && self.peers.are_drained(self.now());
            if is_done || left.is_zero() {
                return Ok(is_done);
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
        let heard = (self.relays.pipes.iter()).filter(|(_, pipe)| !pipe.may_be_replaced(now));
        let lags = heard.map(|(&relay, _)| self.core.lag(relay));
        let (regions, published_bytes) = self.core.published();
        let [sent_bytes, received_bytes] = self.bus.traffic();
        let exchange = self.core.exchange_stats();
        NodeStats {
            is_connected: self.bus.is_connected(),
            relays: self.relays.pipes.len(),
            regions,
            published_bytes,
            relay_lag_ticks: lags.clone().map(|lag| lag.0).max().unwrap_or(0),
            observer_backlog_bytes: lags.map(|lag| lag.1).max().unwrap_or(0),
            sent_bytes,
            received_bytes,
            nodes: exchange.nodes,
            departures: exchange.departures,
            arrivals: exchange.arrivals,
            unanswered_parcels: exchange.unanswered,
        }
    }

    /// Takes another node's announcement.
    fn see(&mut self, from: Member, digest: u64) {
        let is_other = from.number != self.core.number() && self.core.options().hand_over.is_some();
        if is_other && digest == self.digest {
            self.peers.see((self.clock)(), &mut self.bus, from);
        }
    }

    fn read_bus(&mut self) -> Result<(), ClusterError> {
        // Messages for the present links go out first, so that none reaches a replacement link.
        self.route_outputs();
        let (now, is_running) = (self.now(), self.is_running());
        // The batches are counted first, so that a stream of arrivals cannot keep the game here.
        for _ in 0..=self.bus.backlog() {
            for Incoming { from, packet, .. } in self.bus.next_batch()?.unwrap_or_default() {
                let bus = &mut self.bus;
                match packet {
                    Packet::Segment(segment) => {
                        self.relays
                            .handle_segment(now, bus, (from, &segment), is_running)
                    }
                    Packet::PeerSegment(segment) => {
                        self.peers.handle_segment(now, bus, from, &segment)
                    }
                    Packet::Reset { link } if !self.peers.handle_reset(bus, from) => {
                        self.relays.handle_reset(bus, from, link)
                    }
                    Packet::Beacon { digest } => self.see(from, digest),
                    _ => {}
                }
            }
        }
        (self.relays).close_failed(now, &mut self.bus, self.core.options().timeout);
        self.report_congestion();
        Ok(())
    }

    fn report_congestion(&mut self) {
        for (&relay, pipe) in &self.relays.pipes {
            self.core.set_congested(relay, pipe.is_congested());
        }
    }

    /// Returns the bytes that each relay was sent on regions' subjects.
    fn route_outputs(&mut self) -> Vec<(Vec<u16>, usize)> {
        let (now, mut published) = (self.now(), Vec::new());
        for output in self.core.take_outputs() {
            match output {
                NodeOutput::Region {
                    region,
                    frame,
                    bytes,
                    relays,
                } => {
                    published.push((relays, bytes.len()));
                    (self.bus).send(Subject::Region(region), Packet::Region { frame, bytes });
                }
                NodeOutput::Message(relays, bytes) => {
                    self.relays.for_each(relays, |pipe| pipe.send(&bytes))
                }
                NodeOutput::Peer(to, bytes) => self.peers.send(now, to, &bytes),
            }
        }
        published
    }

    fn flush(&mut self) {
        let (published, now) = (self.route_outputs(), self.now());
        // Relays first: a parcel that gets through then comes after the word of its departure.
        self.relays.transmit(now, &mut self.bus);
        self.peers.transmit(now, &mut self.bus);
        // A large frame must not hold back its own end.
        for (relays, bytes) in published {
            self.relays.for_each(relays, |pipe| pipe.note_sent(bytes));
        }
        self.report_congestion();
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
        self.relays.close_all(&mut self.bus);
        self.peers.close_all(&mut self.bus);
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
