//! A real node, and the game that edits its world.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use hecsync::hecs::{Entity, World};
use hecsync::{ConnectionId, NetId, Replicated, ServerEvent, Visibility};
use hecsync_cluster::__testing::Member;
use hecsync_cluster::Node;

use super::client::SimClient;
use super::game::{self, Call, Cargo, Kind, LastCall, Position, Run, Secret, TICK};
use super::states::{State, States};
use crate::memory::{Broker, Clock, start_node};

/// Entities are put within this of the origin, which spans several regions.
const EXTENT: i32 = 130;

pub struct SimNode {
    pub me: Member,
    pub node: Node,
    pub world: World,
    /// Until then its game's thread does not run.
    pub stalled_until: Duration,
    next_tick: Duration,
    /// The index of the client behind each session.
    sessions: BTreeMap<ConnectionId, usize>,
    by_hand: BTreeMap<(ConnectionId, Entity), bool>,
    rpcs_sent: u32,
    random: Rng,
}

impl SimNode {
    pub fn start(me: Member, on: (&mut Broker, &Clock), timeout: Duration) -> Self {
        let game = (game::protocol(), game::settings(me.number));
        let mut node = Self {
            me,
            node: start_node(on, (me.process, timeout), game, None),
            world: World::new(),
            stalled_until: Duration::ZERO,
            next_tick: Duration::ZERO,
            sessions: BTreeMap::new(),
            by_hand: BTreeMap::new(),
            rpcs_sent: 0,
            random: Rng::with_seed(me.process),
        };
        node.spawn(Kind::Beacon);
        (0..node.random.usize(10..70)).for_each(|_| node.spawn_any());
        node
    }

    /// Receives, and ticks if it is time. The game changes nothing unless it `is_playing`.
    pub fn step(&mut self, is_playing: bool, clients: &mut [SimClient], states: &mut States) {
        self.receive(clients, states);
        let now = self.node.now();
        if now < self.next_tick || !self.node.is_running() {
            return;
        }
        self.next_tick = now + TICK;
        if is_playing {
            self.walk();
            for _ in 0..self.random.u8(..12) {
                self.edit(clients, states);
            }
        }
        self.record(states, 1);
        self.node.tick(&mut self.world);
    }

    /// Starts what `Node::shutdown` does. Later steps do the rest.
    pub fn stop(&mut self) {
        let now = self.node.now();
        self.node.stop(now, &mut self.world);
    }

    fn record(&mut self, states: &mut States, ticks_ahead: u64) {
        let tick = self.node.current_tick() + ticks_ahead;
        states.record(self.me.process, &mut self.node, &mut self.world, tick);
    }

    fn receive(&mut self, clients: &mut [SimClient], states: &mut States) {
        let mut rpcs = Vec::<Run>::new();
        let events = self.node.receive_with(&mut self.world, &mut rpcs).unwrap();
        for Run { sender, call, .. } in rpcs {
            let peer = &mut clients[call.from as usize];
            assert_eq!(
                sender,
                Some(peer.link.connection),
                "{call:?} has a false sender"
            );
            let stream = peer.calls.rpcs_up.entry(self.me.process).or_default();
            stream.arrive(call);
        }
        for event in events {
            match event {
                ServerEvent::Message(sender, message) => {
                    let call: Call = *message.get().unwrap();
                    let peer = &mut clients[call.from as usize];
                    assert_eq!(sender, peer.link.connection, "{call:?} has a false sender");
                    peer.calls.messages_up.arrive(call);
                }
                // A restarted relay gives out the same ids again, so the newest client is meant.
                ServerEvent::Connected(connection) => {
                    let index = clients
                        .iter()
                        .rposition(|c| c.link.connection == connection);
                    let index = index.unwrap();
                    self.sessions.insert(connection, index);
                    clients[index].calls.begin_session(self.me.process);
                }
                ServerEvent::Disconnected(connection, _) => {
                    self.sessions.remove(&connection);
                    self.by_hand.retain(|key, _| key.0 != connection);
                }
                ServerEvent::PlayerAdded(..) if self.node.is_running() => self.record(states, 0),
                _ => {}
            }
        }
    }

    fn position(&mut self) -> Position {
        let [x, y] = [(); 2].map(|()| self.random.i32(-EXTENT..EXTENT));
        Position(x, y)
    }

    fn spawn(&mut self, kind: Kind) {
        let components = (Replicated::new(), kind, self.position());
        let entity = self.world.spawn(components);
        let visibility = match kind {
            Kind::Hidden => Visibility::Hidden,
            Kind::Shown | Kind::Beacon => Visibility::Shown,
            _ => return,
        };
        (self.node.set_visibility(&self.world, entity, visibility)).unwrap();
    }

    fn spawn_any(&mut self) {
        let kind = match self.random.u8(..8) {
            0 => Kind::Hidden,
            1 => Kind::Shown,
            2 | 3 => Kind::Special,
            _ => Kind::Plain,
        };
        self.spawn(kind);
    }

    /// Moves the players and about half of the rest, so that some regions stay as they are.
    fn walk(&mut self) {
        for (entity, &kind, at) in self.world.query_mut::<(Entity, &Kind, &mut Position)>() {
            if kind == Kind::Player || entity.id() % 2 == 0 {
                let [x, y] = [(); 2].map(|()| self.random.i32(-8..=8));
                *at = Position(at.0 + x, at.1 + y);
            }
        }
    }

    fn edit(&mut self, clients: &mut [SimClient], states: &mut States) {
        let entities = self.world.query_mut::<(Entity, &Kind)>().into_iter();
        let (entity, &kind) = self.random.choice(entities).unwrap();
        let session = self
            .random
            .choice(&self.sessions)
            .map(|(&id, &index)| (id, index));
        let player = session.filter(|&(_, index)| clients[index].view.is_none());
        let number = self.random.u32(..);
        match (self.random.u8(..12), kind) {
            (0, _) => self.spawn_any(),
            (1, Kind::Plain | Kind::Hidden) => self.world.despawn(entity).unwrap(),
            (1, Kind::Special | Kind::Shown) => {
                self.call(entity, kind, clients);
                self.record(states, 1);
                self.node.despawn(&mut self.world, entity).unwrap();
            }
            (2, _) => {
                let position = self.position();
                self.world.insert_one(entity, position).unwrap();
            }
            (3, _) => self.world.insert_one(entity, Secret(number)).unwrap(),
            (4, _) if number.is_multiple_of(4) => _ = self.world.remove_one::<Cargo>(entity),
            (4, _) => {
                let empty = Cargo(Default::default());
                let mut cargo = self.world.remove_one(entity).unwrap_or(empty);
                cargo.0.push(number);
                self.world.insert_one(entity, cargo).unwrap();
            }
            (5, Kind::Plain | Kind::Hidden) => {
                let owner = player.map(|(connection, _)| connection);
                self.node.set_owner(&self.world, entity, owner).unwrap();
            }
            (5 | 6, Kind::Special) => {
                let Some((to, _)) = session else { return };
                let is_shown = self.random.bool();
                let visibility = [Visibility::Hidden, Visibility::Shown][usize::from(is_shown)];
                (self
                    .node
                    .set_visibility_for(&self.world, entity, to, visibility))
                .unwrap();
                self.by_hand.insert((to, entity), is_shown);
            }
            (7, _) => {
                let Some((to, index)) = player else { return };
                let streams = &mut clients[index].calls.messages_down;
                let call = streams
                    .entry(self.me.process)
                    .or_default()
                    .send(self.me.process);
                self.node.send(to, &call).unwrap();
            }
            (8.., Kind::Player | Kind::Special | Kind::Shown | Kind::Beacon) => {
                self.call(entity, kind, clients)
            }
            _ => {}
        }
    }

    fn call(&mut self, entity: Entity, kind: Kind, clients: &mut [SimClient]) {
        self.rpcs_sent += 1;
        let (from, number) = (self.me.process, self.rpcs_sent);
        self.world.insert_one(entity, LastCall(number)).unwrap();
        Kind::on_client(&mut *self.node, entity, Call { from, number }).unwrap();
        let id = self.node.id(&self.world, entity).unwrap();
        for peer in clients.iter_mut().filter(|peer| peer.view.is_none()) {
            if let Some(replica) = peer.client.entity(id)
                && (matches!(kind, Kind::Shown | Kind::Beacon) || peer.client.owns(replica))
            {
                peer.calls.owed_rpcs.insert(Call { from, number });
            }
        }
    }

    /// The position of the connection's player, if that is on this node.
    pub fn player(&self, connection: ConnectionId) -> Option<Position> {
        let player = self.node.player(&self.world, connection)?;
        Some(*self.world.get::<&Position>(player).unwrap())
    }

    /// The entities that a connection may see from `viewpoint`, by brute force.
    pub fn visible(&self, connection: ConnectionId, viewpoint: Position) -> Vec<NetId> {
        let sees = |entity| {
            let state = State::read(&self.world, entity, self.node.owner(&self.world, entity));
            let by_rule = match state.kind {
                Kind::Hidden => false,
                Kind::Shown | Kind::Beacon => true,
                _ => viewpoint.sees(state.position),
            };
            let by_hand = self.by_hand.get(&(connection, entity)).copied();
            state.owner == Some(connection) || by_hand.unwrap_or(by_rule)
        };
        let mut query = self.world.query::<(Entity, &Replicated)>();
        let seen = query.iter().filter(|&(entity, _)| sees(entity));
        seen.filter_map(|(_, marker)| marker.id()).collect()
    }
}
