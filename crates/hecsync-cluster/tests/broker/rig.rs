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

/// How long a test waits for a condition. Only a hang takes this long.
const MAX_WAIT: Duration = Duration::from_secs(30);

pub struct NodeProcess {
    pub node: Node,
    pub world: World,
    pub calls: Calls,
    pub events: Vec<ServerEvent>,
    /// Whether the rig has stopped calling the node, as if its process had died.
    pub is_frozen: bool,
}

pub struct RelayProcess {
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
    pub nodes: Vec<NodeProcess>,
    pub relays: Vec<RelayProcess>,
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
    /// One with no node and no relay yet.
    pub fn around(broker: LocalBroker, timeout: Duration) -> Self {
        Self {
            nodes: Vec::new(),
            relays: Vec::new(),
            peers: Vec::new(),
            timeout,
            broker,
        }
    }

    /// Nodes 0 and up, and relays that know them all.
    pub fn new(nodes: u16, relays: usize, timeout: Duration) -> Self {
        let mut rig = Self::around(LocalBroker::start().unwrap(), timeout);
        (0..relays).for_each(|_| rig.add_relay());
        (0..nodes).for_each(|node| rig.add_node(game::settings(node)));
        rig.until("relays know the nodes", |rig| {
            rig.relays
                .iter()
                .all(|process| process.relay.nodes().count() == usize::from(nodes))
        });
        rig
    }

    pub fn cluster(&self) -> ClusterSettings {
        ClusterSettings::new(self.broker.url()).timeout(self.timeout)
    }

    pub fn add_node(&mut self, settings: ServerSettings) {
        self.add_node_with(self.cluster(), settings);
    }

    pub fn add_node_with(&mut self, cluster: ClusterSettings, settings: ServerSettings) {
        let node = Node::connect(cluster, game::protocol(), settings).unwrap();
        self.nodes.push(NodeProcess {
            node,
            world: World::new(),
            calls: Vec::new(),
            events: Vec::new(),
            is_frozen: false,
        });
    }

    pub fn add_relay(&mut self) {
        self.add_relay_with(self.cluster());
    }

    pub fn add_relay_with(&mut self, cluster: ClusterSettings) {
        let relay = Relay::bind(cluster, "127.0.0.1:0").unwrap();
        self.relays.push(RelayProcess {
            relay,
            events: Vec::new(),
            is_frozen: false,
        });
    }

    pub fn connect(&mut self, relay: usize, settings: ClientSettings) {
        let addr = self.relays[relay].relay.server().local_addr();
        let client =
            UdpClient::connect_with(addr, game::protocol(), settings, UdpSettings::default());
        self.peers.push(Peer {
            client: client.unwrap(),
            world: World::new(),
            calls: Vec::new(),
            events: Vec::new(),
        });
    }

    pub fn spawn(&mut self, index: usize, at: Position) -> (Entity, NetId) {
        let NodeProcess { node, world, .. } = &mut self.nodes[index];
        let entity = world.spawn((Replicated::new(), at));
        (entity, node.id(world, entity).unwrap())
    }

    pub fn step(&mut self) {
        for process in self.nodes.iter_mut().filter(|process| !process.is_frozen) {
            process.events.extend(
                process
                    .node
                    .receive_with(&mut process.world, &mut process.calls)
                    .unwrap(),
            );
            process.node.tick(&mut process.world);
        }
        std::thread::sleep(Duration::from_millis(10));
        self.step_relays_and_clients();
    }

    pub fn step_relays_and_clients(&mut self) {
        for process in self.relays.iter_mut().filter(|process| !process.is_frozen) {
            process
                .events
                .extend(process.relay.poll(Duration::ZERO).unwrap());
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
            if start.elapsed() > MAX_WAIT {
                let relays: Vec<_> = self.relays.iter().map(|process| &process.events).collect();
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
        let running = self.nodes.iter().filter(|process| !process.is_frozen);
        let all = running.flat_map(|process| positions(&process.world));
        all.filter(|(_, at)| f64::from(at.0).hypot(at.1.into()) < RANGE)
            .collect()
    }

    /// Runs until every client, looking from the origin, holds exactly `truth`.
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
    pub fn populate(&mut self, index: usize) {
        for n in 0..300 {
            self.spawn(index, Position(n * 7 % 160 - 80, n * 13 % 160 - 80));
        }
    }

    /// Runs for `ticks`, in which the unowned entities walk, and some come and go.
    pub fn walk(&mut self, ticks: u64) {
        for tick in 0..ticks {
            for NodeProcess { node, world, .. } in &mut self.nodes {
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
