//! Nodes, relays and clients that one thread steps on virtual time.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use hecsync::hecs::{Component, DynamicBundle, Entity, World};
use hecsync::{ClientSettings, Delivery, NetId, Protocol, Replicated, ServerEvent, Viewpoint};
use hecsync_cluster::__testing::Member;
use hecsync_cluster::{HandOverSettings, Node, NodeEvent, RelayEvent};
use hecsync_sim::Conditions;

use super::client::SimClient;
use super::game::{self, Position, Run, Stamp, Velocity};
use crate::memory::{Broker, ClientLink, Clock, SimRelay, log, start_node};

pub const STEP: Duration = Duration::from_millis(20);
/// The cluster's time-out.
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// What a client presents to be shown the whole world.
const ALL_SEEING: &[u8] = b"all";

pub fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// A player that sees everywhere, and has no entity.
pub fn all_seeing() -> ClientSettings {
    ClientSettings::default()
        .auto_player(false)
        .payload(ALL_SEEING)
}

pub fn every_tick() -> ClientSettings {
    all_seeing().delivery(Delivery::EveryTick)
}

pub struct SimNode {
    pub me: Member,
    pub node: Node,
    pub world: World,
    pub runs: Vec<Run>,
    pub events: Vec<NodeEvent>,
    pub messages: usize,
    pub reports: Vec<hecsync::Error>,
    /// Until then its game's thread does not run.
    pub stalled_until: Duration,
    /// Whether it has a checkpoint's entities, and has yet to tick.
    pub is_restoring: bool,
}

impl SimNode {
    pub fn spawn(&mut self, at: Position, rest: impl DynamicBundle) -> NetId {
        let stamp = Stamp(self.node.current_tick());
        let entity = self.world.spawn((Replicated::new(), at, stamp));
        self.world.insert(entity, rest).unwrap();
        self.node.id(&self.world, entity).unwrap()
    }

    pub fn entity(&self, id: NetId) -> Option<Entity> {
        self.node.entity(&self.world, id)
    }

    pub fn get<T: Component + Clone>(&self, id: NetId) -> Option<T> {
        Some(T::clone(&*self.world.get::<&T>(self.entity(id)?).ok()?))
    }

    pub fn ids(&self) -> Vec<NetId> {
        let mut markers = self.world.query::<&Replicated>();
        markers.iter().filter_map(Replicated::id).collect()
    }

    pub fn set_parent(&mut self, child: NetId, parent: NetId) {
        let [child, parent] = [child, parent].map(|id| self.entity(id));
        (self.node.set_parent(&self.world, child.unwrap(), parent)).unwrap();
    }

    #[track_caller]
    pub fn hand_over(&mut self, id: NetId, to: u16) {
        let entity = self.entity(id).expect("the node has the entity");
        self.node.hand_over(&self.world, entity, to).unwrap();
    }

    fn receive(&mut self, now: Duration) {
        for event in self
            .node
            .receive_with(&mut self.world, &mut self.runs)
            .unwrap()
        {
            match event {
                ServerEvent::Connected(client) if self.node.payload(client) == Some(ALL_SEEING) => {
                    self.node
                        .set_viewpoints(client, [Viewpoint::everywhere()])
                        .unwrap();
                }
                ServerEvent::Message(..) => self.messages += 1,
                ServerEvent::Report(_, error) => self.reports.push(error),
                _ => {}
            }
        }
        self.take_events(now);
    }

    fn take_events(&mut self, now: Duration) {
        for event in self.node.take_events() {
            let id = match event {
                NodeEvent::Arrived { entity, .. } => self.node.id(&self.world, entity).ok(),
                _ => None,
            };
            log(
                now,
                format_args!(
                    "node {} at {}: {event:?} {id:?}",
                    self.me.number,
                    self.node.current_tick()
                ),
            );
            self.events.push(event);
        }
    }

    fn simulate(&mut self) {
        self.node.step(&mut self.world);
        let tick = self.node.current_tick() + 1;
        for (at, stamp, velocity) in self
            .world
            .query_mut::<(&mut Position, &mut Stamp, Option<&Velocity>)>()
        {
            let Velocity(x, y) = velocity.copied().unwrap_or(Velocity(0.0, 0.0));
            (*at, *stamp) = (Position(at.0 + x, at.1 + y), Stamp(tick));
        }
    }
}

/// What a test does on the nodes.
pub trait Game {
    /// Follows each `receive` and each tick.
    fn observe(&mut self, _: &mut SimNode) {}
    /// Comes before each tick, when the entities have moved.
    fn play(&mut self, _: &mut SimNode) {}
}

impl<F: FnMut(&mut SimNode)> Game for F {
    fn play(&mut self, node: &mut SimNode) {
        self(node);
    }
}

pub struct Cluster {
    pub broker: Broker,
    /// By number.
    pub nodes: BTreeMap<u16, SimNode>,
    pub relays: Vec<SimRelay>,
    /// With their relay's process.
    pub relay_events: Vec<(u64, RelayEvent)>,
    /// Those that have ended stay, so that an index names a client for good.
    pub clients: Vec<SimClient>,
    pub now: Duration,
    pub random: Rng,
    /// Only a restore during a partition may lead to that.
    pub allows_two_owners: bool,
    protocol: Protocol,
    settings: HandOverSettings,
    clock: Clock,
}

impl Cluster {
    /// One with no process yet.
    pub fn empty(seed: u64, protocol: Protocol, settings: HandOverSettings) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            broker: Broker::new(random.fork()),
            nodes: BTreeMap::new(),
            relays: Vec::new(),
            relay_events: Vec::new(),
            clients: Vec::new(),
            now: Duration::ZERO,
            random,
            allows_two_owners: false,
            protocol,
            settings,
            clock: Clock::default(),
        }
    }

    /// Nodes that tick together, and one relay.
    pub fn new(nodes: u16, settings: HandOverSettings) -> Self {
        Self::with(nodes, game::protocol(), settings)
    }

    pub fn with(nodes: u16, protocol: Protocol, settings: HandOverSettings) -> Self {
        let mut cluster = Self::empty(1, protocol, settings);
        (0..nodes).for_each(|number| _ = cluster.start_node(number));
        cluster.start_relay(1);
        cluster.run(seconds(1.0));
        cluster
    }

    /// Three nodes without a map, an entity on the first, and an observer of every tick.
    pub fn with_entity(rest: impl DynamicBundle) -> (Self, NetId) {
        let mut cluster = Self::new(3, HandOverSettings::new());
        let id = cluster.node(0).spawn(Position(10.0, 0.0), rest);
        cluster.join(every_tick());
        (cluster, id)
    }

    pub fn start_node(&mut self, number: u16) -> &mut SimNode {
        let (process, on) = (self.random.u64(..), (&mut self.broker, &self.clock));
        let game = (self.protocol.clone(), game::settings(number));
        let node = SimNode {
            me: Member { process, number },
            node: start_node(on, (process, TIMEOUT), game, Some(self.settings.clone())),
            world: World::new(),
            runs: Vec::new(),
            events: Vec::new(),
            messages: 0,
            reports: Vec::new(),
            stalled_until: Duration::ZERO,
            is_restoring: false,
        };
        self.nodes.entry(number).insert_entry(node).into_mut()
    }

    pub fn start_relay(&mut self, number: u16) {
        let process = self.random.u64(..);
        (self.relays).push(SimRelay::start(
            Member { process, number },
            &mut self.broker,
            TIMEOUT,
        ));
    }

    /// The node dies without a word.
    pub fn kill(&mut self, number: u16) -> SimNode {
        self.broker.kill(self.nodes[&number].me.process);
        self.nodes.remove(&number).unwrap()
    }

    pub fn kill_relay(&mut self, index: usize) {
        self.broker.kill(self.relays.remove(index).me.process);
    }

    /// Nothing gets from one process to the other, either way, for so long.
    pub fn separate(&mut self, [a, b]: [u64; 2], time: Duration) {
        self.broker.partition(a, b, self.now + time);
        self.broker.partition(b, a, self.now + time);
    }

    pub fn separate_nodes(&mut self, numbers: [u16; 2], time: Duration) {
        self.separate(numbers.map(|number| self.nodes[&number].me.process), time);
    }

    pub fn connect(
        &mut self,
        relay: usize,
        settings: ClientSettings,
        conditions: Conditions,
    ) -> usize {
        let relay = &mut self.relays[relay];
        let link = ClientLink::new(
            relay.me.process,
            relay.server.accept(self.now),
            conditions,
            self.random.u64(..),
        );
        self.clients
            .push(SimClient::new(self.protocol.clone(), settings, link));
        self.clients.len() - 1
    }

    /// Connects a client to the last relay, and runs until it has settled in.
    pub fn join(&mut self, settings: ClientSettings) -> usize {
        let index = self.connect(self.relays.len() - 1, settings, Conditions::default());
        self.until("the client joins", |cluster| {
            cluster.clients[index].client.has_joined()
        });
        self.run(seconds(0.6));
        self.clients[index].sightings.clear();
        self.clients[index].ticks.clear();
        index
    }

    #[track_caller]
    pub fn node(&mut self, number: u16) -> &mut SimNode {
        self.nodes.get_mut(&number).expect("the node runs")
    }

    /// The node that has an entity.
    pub fn holder(&self, id: NetId) -> Option<u16> {
        let holder = self.nodes.values().find(|node| node.entity(id).is_some());
        holder.map(|node| node.me.number)
    }

    /// Hands an entity over, and runs until it is there.
    #[track_caller]
    pub fn send(&mut self, id: NetId, to: u16) {
        let from = self.holder(id).expect("a node has the entity");
        self.node(from).hand_over(id, to);
        self.until("it arrives", |cluster| cluster.holder(id) == Some(to));
    }

    /// Runs until the first node has just ticked.
    pub fn finish_tick(&mut self) {
        let tick = |cluster: &Self| cluster.nodes.values().next().unwrap().node.current_tick();
        let before = tick(self);
        self.until("a tick runs", |cluster| tick(cluster) != before);
    }

    pub fn run(&mut self, time: Duration) {
        self.play(time, |_| {});
    }

    pub fn play(&mut self, time: Duration, mut game: impl FnMut(&mut SimNode)) {
        let end = self.now + time;
        while self.now < end {
            self.step(&mut game);
        }
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, mut is_done: impl FnMut(&mut Self) -> bool) {
        let end = self.now + seconds(60.0);
        while !is_done(self) {
            assert!(self.now < end, "waited in vain until {what}");
            self.run(STEP);
        }
    }

    pub fn step(&mut self, game: &mut impl Game) {
        self.now += STEP;
        let now = self.now;
        self.clock.set(now);
        for node in self
            .nodes
            .values_mut()
            .filter(|node| now >= node.stalled_until)
        {
            node.receive(now);
            game.observe(node);
            if node.node.time_until_tick().is_zero() {
                node.is_restoring = false;
                node.simulate();
                game.play(node);
                node.node.tick(&mut node.world);
                node.take_events(now);
                game.observe(node);
            }
        }
        self.check_owners();
        self.broker.step(now);
        for relay in self
            .relays
            .iter_mut()
            .filter(|relay| now >= relay.stalled_until)
        {
            for event in relay.step(now, self.clients.iter_mut().map(|peer| &mut peer.link)) {
                log(now, format_args!("relay {}: {event}", relay.me.number));
                self.relay_events.push((relay.me.process, event));
            }
        }
        // One that has left still says so.
        self.clients
            .iter_mut()
            .filter(|peer| !peer.client.is_drained() || peer.ending.is_none())
            .for_each(|peer| peer.step(now));
    }

    fn check_owners(&self) {
        let nodes = self.nodes.values().filter(|node| !node.is_restoring);
        let mut ids = Vec::from_iter(nodes.flat_map(SimNode::ids));
        ids.sort_unstable();
        let twice = ids.windows(2).find(|pair| pair[0] == pair[1]);
        assert!(
            twice.is_none() || self.allows_two_owners,
            "M1: two nodes have {twice:?}"
        );
    }
}
