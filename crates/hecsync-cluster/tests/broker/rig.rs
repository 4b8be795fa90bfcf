//! A whole cluster, stepped by one thread.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hecsync::hecs::{Entity, World};
use hecsync::udp::UdpSettings;
use hecsync::{
    ClientEvent, ClientSettings, DisconnectReason, NetId, Replicated, ServerEvent, ServerSettings,
    UdpClient,
};
use hecsync_cluster::{ClusterSettings, LocalBroker, Node, Relay, RelayEvent};

use crate::game::{self, Calls, Position, RANGE};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Sim {
    pub node: Node,
    pub world: World,
    pub calls: Calls,
    pub events: Vec<ServerEvent>,
    /// Its process is as good as dead: it neither runs nor says goodbye.
    pub is_frozen: bool,
}

pub struct Edge {
    pub relay: Relay,
    pub events: Vec<RelayEvent>,
    pub is_frozen: bool,
}

pub struct Peer {
    pub client: UdpClient,
    pub world: World,
    pub calls: Calls,
    pub events: Vec<ClientEvent>,
}

impl Peer {
    pub fn ended(&self) -> Option<&DisconnectReason> {
        self.events.iter().find_map(|event| match event {
            ClientEvent::Disconnected(reason) => Some(reason),
            _ => None,
        })
    }

    pub fn copy(&self, id: NetId) -> Entity {
        self.client.entity(id).expect("the entity is in view")
    }
}

pub struct Rig {
    pub sims: Vec<Sim>,
    pub edges: Vec<Edge>,
    pub peers: Vec<Peer>,
    pub timeout: Duration,
    pub broker: LocalBroker,
}

pub fn positions(world: &World) -> BTreeMap<NetId, Position> {
    let mut query = world.query::<(&Replicated, &Position)>();
    query
        .iter()
        .filter_map(|(marker, &at)| Some((marker.id()?, at)))
        .collect()
}

pub fn spectator() -> ClientSettings {
    ClientSettings::default().spectator().view([0.0; 3], RANGE)
}

pub fn player() -> ClientSettings {
    ClientSettings::default().auto_player(true)
}

impl Rig {
    /// Nodes 0 and up, and relays that know them all.
    pub fn new(nodes: u16, relays: usize, timeout: Duration) -> Self {
        let broker = LocalBroker::start().unwrap();
        let mut rig = Self {
            sims: Vec::new(),
            edges: Vec::new(),
            peers: Vec::new(),
            timeout,
            broker,
        };
        (0..relays).for_each(|_| rig.add_relay());
        (0..nodes).for_each(|node| rig.add_node(game::settings(node)));
        rig.until("relays know the nodes", |rig| {
            rig.edges
                .iter()
                .all(|edge| edge.relay.nodes().count() == usize::from(nodes))
        });
        rig
    }

    pub fn cluster(&self) -> ClusterSettings {
        ClusterSettings::new(self.broker.url()).timeout(self.timeout)
    }

    pub fn add_node(&mut self, settings: ServerSettings) {
        let node = Node::connect(self.cluster(), game::protocol(), settings).unwrap();
        self.sims.push(Sim {
            node,
            world: World::new(),
            calls: Vec::new(),
            events: Vec::new(),
            is_frozen: false,
        });
    }

    pub fn add_relay(&mut self) {
        let relay = Relay::bind(self.cluster(), "127.0.0.1:0").unwrap();
        self.edges.push(Edge {
            relay,
            events: Vec::new(),
            is_frozen: false,
        });
    }

    pub fn connect(&mut self, relay: usize, settings: ClientSettings) {
        let addr = self.edges[relay].relay.server().local_addr();
        let client =
            UdpClient::connect_with(addr, game::protocol(), settings, UdpSettings::default());
        self.peers.push(Peer {
            client: client.unwrap(),
            world: World::new(),
            calls: Vec::new(),
            events: Vec::new(),
        });
    }

    pub fn spawn(&mut self, sim: usize, at: Position) -> (Entity, NetId) {
        let Sim { node, world, .. } = &mut self.sims[sim];
        let entity = world.spawn((Replicated::new(), at));
        (entity, node.id(world, entity).unwrap())
    }

    pub fn step(&mut self) {
        for sim in self.sims.iter_mut().filter(|sim| !sim.is_frozen) {
            sim.events.extend(
                sim.node
                    .receive_with(&mut sim.world, &mut sim.calls)
                    .unwrap(),
            );
            sim.node.tick(&mut sim.world);
        }
        std::thread::sleep(Duration::from_millis(10));
        self.step_edges();
    }

    pub fn step_edges(&mut self) {
        for edge in self.edges.iter_mut().filter(|edge| !edge.is_frozen) {
            edge.events.extend(edge.relay.poll(Duration::ZERO).unwrap());
        }
        for peer in &mut self.peers {
            peer.events
                .extend(peer.client.receive_with(&mut peer.world, &mut peer.calls));
            peer.client.flush(&peer.world);
        }
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, mut is_done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            if start.elapsed() > PATIENCE {
                let relays: Vec<_> = self.edges.iter().map(|edge| &edge.events).collect();
                let ends: Vec<_> = self
                    .peers
                    .iter()
                    .map(|peer| (peer.world.len(), peer.ended()))
                    .collect();
                panic!("waited in vain until {what}; relays: {relays:?}; clients: {ends:?}");
            }
            self.step();
        }
    }

    /// What the running nodes have within range of the origin.
    pub fn truth(&self) -> BTreeMap<NetId, Position> {
        let running = self.sims.iter().filter(|sim| !sim.is_frozen);
        let all = running.flat_map(|sim| positions(&sim.world));
        all.filter(|(_, at)| f64::from(at.0).hypot(at.1.into()) < RANGE)
            .collect()
    }

    /// Until every client, looking from the origin, has just that.
    #[track_caller]
    pub fn converge(&mut self) {
        self.step();
        self.until("all clients are equal to the nodes", |rig| {
            let truth = rig.truth();
            (rig.peers.iter())
                .all(|peer| peer.client.whole_tick().is_some() && positions(&peer.world) == truth)
        });
    }

    /// Fills a node with walkers around the origin, where four regions meet.
    pub fn populate(&mut self, sim: usize) {
        for n in 0..300 {
            self.spawn(sim, Position(n * 7 % 160 - 80, n * 13 % 160 - 80));
        }
    }

    /// Runs for `ticks`, in which the unowned entities walk, and some come and go.
    pub fn walk(&mut self, ticks: u64) {
        for tick in 0..ticks {
            for Sim { node, world, .. } in &mut self.sims {
                let mut random = fastrand::Rng::with_seed(node.current_tick() + tick);
                let walkers = world.query_mut::<(Entity, &mut Position)>();
                let mut last = None;
                for (entity, at) in walkers.without::<&game::Purse>() {
                    *at = Position(at.0 + random.i32(-2..=2), at.1 + random.i32(-2..=2));
                    last = Some((entity, *at));
                }
                if let Some((entity, at)) = last {
                    world.despawn(entity).unwrap();
                    world.spawn((Replicated::new(), Position(at.1 / 2, at.0 / 2)));
                }
            }
            self.step();
        }
    }
}
