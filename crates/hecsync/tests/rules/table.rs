//! Runs a scenario on each kind of link, with remote clients and with a host.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};

use hecsync::hecs::{Component, DynamicBundle, Entity, World};
use hecsync::{
    Client, ClientEvent, ClientSettings, ConnectionId, Delivery, DisconnectReason, Error, NetId,
    Protocol, Replicated, SceneChange, ServerEvent, ServerSettings, TransportTraits, Visibility,
};
use hecsync_sim::{Conditions, Simulation};

use super::game::{self, Chat, Log, Run};

pub const SECOND: u32 = 30;
const ROUGH_SEEDS: u64 = 4;

/// How many of the events match.
macro_rules! count {
    ($events:expr, $($pattern:tt)+) => {
        $events.iter().filter(|event| matches!(event, $($pattern)+)).count()
    };
}

#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub rough: bool,
    pub delivery: Delivery,
    /// Whether the first client to join is the host's own.
    pub host: bool,
    pub seed: u64,
}

fn run_cases(hosts: &[bool], scenario: impl Fn(Case)) {
    for &host in hosts {
        for delivery in [Delivery::Latest, Delivery::EveryTick] {
            for seed in 0..=ROUGH_SEEDS {
                let case = Case {
                    rough: seed > 0,
                    delivery,
                    host,
                    seed,
                };
                // The output is shown only on failure, where its last line names the case.
                println!("{case:?}");
                scenario(case);
            }
        }
    }
}

/// A clean link and rough ones, with both deliveries.
pub fn each_link(scenario: impl Fn(Case)) {
    run_cases(&[false], scenario);
}

/// Likewise, with a host.
pub fn each_hosted(scenario: impl Fn(Case)) {
    run_cases(&[true], scenario);
}

/// Likewise, without a host and with one.
pub fn each_mode(scenario: impl Fn(Case)) {
    run_cases(&[false, true], scenario);
}

impl Case {
    pub fn conditions(self) -> Conditions {
        if self.rough {
            Conditions::rough()
        } else {
            Conditions::default()
        }
    }

    pub fn table(self) -> Table {
        self.table_with(game::protocol(), ServerSettings::default())
    }

    pub fn with_players(self) -> Table {
        self.table_with(game::with_players(), ServerSettings::default())
    }

    pub fn table_with(self, protocol: Protocol, settings: ServerSettings) -> Table {
        Table {
            sim: Simulation::new(protocol, settings, self.seed),
            case: self,
            transport: TransportTraits::default(),
            slow: Vec::new(),
            starved: None,
        }
    }

    /// A table whose transport needs no checksum, so that datagrams can be written by hand.
    pub fn authenticated(self, protocol: Protocol, settings: ServerSettings) -> Table {
        let transport = TransportTraits::default().authenticated(true);
        Table {
            transport,
            ..self.table_with(protocol, settings.transport(transport))
        }
    }
}

/// Where a client runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    /// The host's own client, which shares its world and its log with the server.
    Host,
    Remote(usize),
}

/// The server's world and log.
pub const SERVER: Machine = Machine::Host;

impl Machine {
    pub fn index(self) -> usize {
        match self {
            Self::Remote(index) => index,
            Self::Host => panic!("a host has no link"),
        }
    }
}

/// A server and its clients in one [`Case`].
pub struct Table {
    sim: Simulation<Log>,
    pub case: Case,
    pub transport: TransportTraits,
    /// Clients that do not finish their scene loads. The others do so at once.
    pub slow: Vec<Machine>,
    /// A client that gets messages, but no snapshots.
    pub starved: Option<Machine>,
}

impl Deref for Table {
    type Target = Simulation<Log>;

    fn deref(&self) -> &Self::Target {
        &self.sim
    }
}

impl DerefMut for Table {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.sim
    }
}

/// Calls a method of the server that takes its world first.
macro_rules! server {
    ($table:ident.$method:ident($($argument:expr),*)) => {{
        let sim: &mut hecsync_sim::Simulation<$crate::rules::game::Log> = &mut *$table;
        let world = &mut sim.world;
        sim.server.$method(world, $($argument),*)
    }};
}

impl Table {
    /// Starts to connect a client.
    pub fn dial(&mut self, settings: ClientSettings) -> Machine {
        if self.case.host && self.host.is_none() {
            self.attach_host(settings).unwrap();
            return Machine::Host;
        }
        self.dial_with(self.server.protocol().clone(), settings)
    }

    pub fn dial_with(&mut self, protocol: Protocol, settings: ClientSettings) -> Machine {
        let settings = settings
            .delivery(self.case.delivery)
            .transport(self.transport);
        Machine::Remote(
            self.sim
                .connect_with(protocol, settings, self.case.conditions()),
        )
    }

    pub fn join_with(&mut self, settings: ClientSettings) -> Machine {
        let machine = self.dial(settings);
        self.until(|t| t.client_ref(machine).connection().is_some());
        self.rest();
        machine
    }

    pub fn join(&mut self) -> Machine {
        self.join_with(ClientSettings::default())
    }

    pub fn step(&mut self) {
        match self.starved {
            Some(machine) => self.step_starving(machine.index()),
            None => self.sim.step(),
        }
        for (index, peer) in self.sim.peers.iter_mut().enumerate() {
            if !self.slow.contains(&Machine::Remote(index)) {
                let _ = peer.client.scene_loaded();
            }
        }
    }

    fn step_starving(&mut self, index: usize) {
        self.peers[index].stalled = true;
        self.sim.step();
        let (now, peer) = (self.sim.now, &mut self.sim.peers[index]);
        peer.stalled = false;
        while let Some((arrived, bytes)) = peer.down.receive(now) {
            let is_snapshot = bytes[0] & 1 == 1;
            if !is_snapshot {
                peer.client.handle_datagram(arrived, &bytes);
            }
        }
        peer.events.extend(
            peer.client
                .receive_with(now, &mut peer.world, &mut peer.game),
        );
        peer.client
            .transmit(now, |datagram| peer.up.send(now, datagram.bytes));
    }

    pub fn run(&mut self, ticks: u32) {
        (0..ticks).for_each(|_| self.step());
    }

    /// Runs for long enough that what can happen has happened. It is for a test that holds
    /// something up on purpose, or has a client edit its replicas.
    pub fn run_unsettled(&mut self) {
        self.run(6 * SECOND);
    }

    /// Runs for as long, and asserts that the world is then at rest: nothing is pending, and each
    /// ready client holds exactly what it may see.
    #[track_caller]
    pub fn rest(&mut self) {
        self.run_unsettled();
        if let Some(unrest) = super::rest::unrest(&self.sim) {
            panic!("not at rest: {unrest}");
        }
    }

    #[track_caller]
    pub fn until(&mut self, done: impl Fn(&Self) -> bool) {
        for _ in 0..60 * SECOND {
            if done(self) {
                return;
            }
            self.step();
        }
        panic!("it did not happen within a minute");
    }

    /// Loses all that the client sends, or stops doing so.
    pub fn mute(&mut self, machine: Machine, muted: bool) {
        let conditions = self.case.conditions();
        self.peers[machine.index()].up.conditions = if muted {
            conditions.loss(1.0)
        } else {
            conditions
        };
    }

    pub fn client(&mut self, machine: Machine) -> &mut Client {
        match machine {
            Machine::Host => self.host.as_mut().unwrap(),
            Machine::Remote(index) => &mut self.peers[index].client,
        }
    }

    pub fn client_ref(&self, machine: Machine) -> &Client {
        match machine {
            Machine::Host => self.host.as_ref().unwrap(),
            Machine::Remote(index) => &self.peers[index].client,
        }
    }

    pub fn connection(&self, machine: Machine) -> ConnectionId {
        match machine {
            Machine::Host => ConnectionId::HOST,
            Machine::Remote(index) => self.peers[index].connection,
        }
    }

    pub fn world_of(&self, machine: Machine) -> &World {
        match machine {
            Machine::Host => &self.world,
            Machine::Remote(index) => &self.peers[index].world,
        }
    }

    pub fn events_of(&self, machine: Machine) -> &[ClientEvent] {
        match machine {
            Machine::Host => &self.host_events,
            Machine::Remote(index) => &self.peers[index].events,
        }
    }

    /// The runs of one handler or hook on a machine.
    pub fn runs(&self, machine: Machine, name: &str) -> Vec<Run> {
        let log = match machine {
            Machine::Host => &self.game,
            Machine::Remote(index) => &self.peers[index].game,
        };
        log.iter()
            .filter(|run| run.text.split(' ').next() == Some(name))
            .cloned()
            .collect()
    }

    /// The arguments of those runs.
    pub fn heard(&self, machine: Machine, name: &str) -> Vec<String> {
        self.runs(machine, name)
            .iter()
            .map(|run| run.text[name.len()..].trim().into())
            .collect()
    }

    pub fn spawn(&mut self, components: impl DynamicBundle) -> Entity {
        let entity = self.world.spawn(components);
        self.world.insert_one(entity, Replicated::new()).unwrap();
        entity
    }

    /// Spawns an entity for a client, and waits until everyone has it.
    pub fn spawn_for(&mut self, owner: Machine, components: impl DynamicBundle) -> Entity {
        let entity = self.spawn(components);
        self.give(entity, owner);
        self.rest();
        entity
    }

    pub fn give(&mut self, entity: Entity, owner: Machine) {
        let owner = self.connection(owner);
        server!(self.set_owner(entity, Some(owner))).unwrap();
    }

    pub fn show(&mut self, entity: Entity, machine: Machine, visibility: Visibility) {
        let connection = self.connection(machine);
        server!(self.set_visibility_for(entity, connection, visibility)).unwrap();
    }

    pub fn change_scene(&mut self, name: &str) {
        server!(self.change_scene(name)).unwrap();
        self.server.scene_loaded().unwrap();
    }

    pub fn load_additive_scene(&mut self, name: &str) {
        server!(self.load_additive_scene(name)).unwrap();
        self.server.scene_loaded().unwrap();
    }

    pub fn id(&self, entity: Entity) -> NetId {
        self.world.get::<&Replicated>(entity).unwrap().id().unwrap()
    }

    pub fn player(&self, machine: Machine) -> Option<Entity> {
        self.server.player(&self.world, self.connection(machine))
    }

    pub fn owner(&self, entity: Entity) -> Option<ConnectionId> {
        self.server.owner(&self.world, entity)
    }

    pub fn sees(&self, machine: Machine, entity: Entity) -> bool {
        self.client_ref(machine).entity(self.id(entity)).is_some()
    }

    #[track_caller]
    pub fn replica(&self, machine: Machine, entity: Entity) -> Entity {
        self.client_ref(machine)
            .entity(self.id(entity))
            .expect("the client lacks the entity")
    }

    /// The server's entity, or a remote client's replica of it.
    #[track_caller]
    fn copy(&self, machine: Machine, entity: Entity) -> Entity {
        if machine == SERVER {
            entity
        } else {
            self.replica(machine, entity)
        }
    }

    #[track_caller]
    pub fn get<T: Component + Clone>(&self, machine: Machine, entity: Entity) -> Option<T> {
        let value = self.world_of(machine).get::<&T>(self.copy(machine, entity));
        value.ok().map(|value| T::clone(&value))
    }

    #[track_caller]
    pub fn set<T: Component>(&mut self, machine: Machine, entity: Entity, value: T) {
        *self
            .world_of(machine)
            .get::<&mut T>(self.copy(machine, entity))
            .unwrap() = value;
    }

    /// The client and its replica, to call an RPC with.
    #[track_caller]
    pub fn caller(&mut self, machine: Machine, entity: Entity) -> (&mut Client, Entity) {
        let replica = self.replica(machine, entity);
        (self.client(machine), replica)
    }

    pub fn replica_count(&self, machine: Machine) -> usize {
        self.client_ref(machine).entities().count()
    }

    /// Asserts that the client has one replica of each of the server's entities, and no other.
    #[track_caller]
    pub fn assert_holds_world(&self, machine: Machine) {
        let ids: BTreeSet<_> = self
            .world
            .query::<&Replicated>()
            .iter()
            .map(Replicated::id)
            .collect();
        let held: BTreeSet<_> = self
            .client_ref(machine)
            .entities()
            .map(|(id, _)| Some(id))
            .collect();
        assert_eq!(held, ids);
        assert_eq!(self.world_of(machine).len(), self.world.len());
    }

    pub fn reports(&self, machine: Machine) -> Vec<Error> {
        let report = |event: &ClientEvent| match event {
            ClientEvent::Report(error) => Some(error.clone()),
            _ => None,
        };
        self.events_of(machine).iter().filter_map(report).collect()
    }

    pub fn server_reports(&self) -> Vec<Error> {
        let report = |event: &ServerEvent| match event {
            ServerEvent::Report(_, error) => Some(error.clone()),
            _ => None,
        };
        self.events.iter().filter_map(report).collect()
    }

    pub fn endings(&self, machine: Machine) -> Vec<DisconnectReason> {
        let ending = |event: &ClientEvent| match event {
            ClientEvent::Disconnected(reason) => Some(reason.clone()),
            _ => None,
        };
        self.events_of(machine).iter().filter_map(ending).collect()
    }

    pub fn server_endings(&self) -> Vec<(ConnectionId, DisconnectReason)> {
        let ending = |event: &ServerEvent| match event {
            ServerEvent::Disconnected(id, reason) => Some((*id, reason.clone())),
            _ => None,
        };
        self.events.iter().filter_map(ending).collect()
    }

    pub fn scene_changes(&self, machine: Machine) -> Vec<SceneChange> {
        let change = |event: &ClientEvent| match event {
            ClientEvent::Scene(change) => Some(change.clone()),
            _ => None,
        };
        self.events_of(machine).iter().filter_map(change).collect()
    }

    pub fn chats(&self, machine: Machine) -> Vec<i32> {
        let chat = |event: &ClientEvent| match event {
            ClientEvent::Message(message) => message.get::<Chat>().map(|chat| chat.0),
            _ => None,
        };
        self.events_of(machine).iter().filter_map(chat).collect()
    }

    pub fn server_chats(&self) -> Vec<i32> {
        let chat = |event: &ServerEvent| match event {
            ServerEvent::Message(_, message) => message.get::<Chat>().map(|chat| chat.0),
            _ => None,
        };
        self.events.iter().filter_map(chat).collect()
    }

    /// The bytes that a client is sent while `act` runs.
    pub fn cost(&mut self, machine: Machine, act: impl FnOnce(&mut Self)) -> u64 {
        let before = self.peers[machine.index()].down.bytes_offered();
        act(self);
        self.peers[machine.index()].down.bytes_offered() - before
    }
}

/// Calls an RPC of `Gun` from a client, on its replica of the server's entity.
macro_rules! call {
    ($table:ident, $machine:expr, $rpc:ident($entity:expr $(, $argument:expr)*)) => {{
        let (client, replica) = $table.caller($machine, $entity);
        $crate::rules::game::Gun::$rpc(client, replica $(, $argument)*)
    }};
}

/// Whether any of the datagrams holds `text`, starting at any bit.
pub fn carries<T>(datagrams: &[(T, Vec<u8>)], text: &str) -> bool {
    datagrams.iter().any(|(_, bytes)| {
        (0..8).any(|shift| {
            let next = bytes.iter().skip(1).chain([&0]);
            let shifted: Vec<u8> = (bytes.iter().zip(next))
                .map(|(&low, &high)| (u16::from_le_bytes([low, high]) >> shift) as u8)
                .collect();
            shifted
                .windows(text.len())
                .any(|window| window == text.as_bytes())
        })
    })
}

pub fn numbers(range: std::ops::Range<i32>) -> Vec<String> {
    range.map(|n| n.to_string()).collect()
}
