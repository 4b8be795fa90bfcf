//! One seeded history: every feature under changing faults, then healing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use hecsync::hecs::{Entity, World};
use hecsync::{
    ClientEvent, ClientSettings, ConnectionId, Delivery, DisconnectReason, Interest, NetId,
    Replicated, Scope, Server, ServerEvent, ServerSettings,
};
use hecsync_sim::{Checker, Conditions, Simulation};

use crate::model::*;
use crate::support::{scatter, visibility};

const RANGE: f64 = 40.0;
const TICKS: u32 = 90;
/// One seed in this many has a crowd: an archetype whose columns are scanned by several tasks, as
/// each task takes 8,192 rows.
const CROWD_INTERVAL: u64 = 20;
const CROWD: usize = 12_000;

/// The test's own account of what was set, for the brute-force visibility.
#[derive(Default)]
struct Rules {
    team: Option<u32>,
    for_all: Option<bool>,
    for_one: BTreeMap<ConnectionId, bool>,
}

struct Velocity(f32, f32);

fn sees(
    server: &Server,
    world: &World,
    connection: ConnectionId,
    entity: Entity,
    limited: bool,
) -> bool {
    let rules = world.get::<&Rules>(entity).ok();
    let by_hand = rules
        .as_ref()
        .and_then(|rules| rules.for_one.get(&connection).copied().or(rules.for_all));
    let by_policy = || {
        let player = server.player(world, connection);
        let team = player.and_then(|player| world.get::<&Rules>(player).ok()?.team);
        let eye = player.and_then(|player| world.get::<&Position>(player).ok());
        let near = world.get::<&Position>(entity).ok().is_none_or(|at| {
            eye.is_some_and(|eye| {
                let (dx, dy) = (
                    f64::from(at.x) - f64::from(eye.x),
                    f64::from(at.y) - f64::from(eye.y),
                );
                dx * dx + dy * dy < RANGE * RANGE
            })
        });
        near && rules
            .as_ref()
            .and_then(|rules| rules.team)
            .is_none_or(|theirs| Some(theirs) == team)
    };
    server.owner(world, entity) == Some(connection)
        || by_hand.unwrap_or_else(|| !limited || by_policy())
}

pub struct History {
    pub sim: Simulation<Game>,
    random: Rng,
    seed: u64,
    /// Whether interest policies limit what clients see.
    limited: bool,
    crowd: Vec<Entity>,
    counter: u32,
    /// For each connection, the calls on entities that it saw before and after them.
    owed: BTreeMap<ConnectionId, BTreeSet<u32>>,
    pending_rings: Vec<(u32, Entity, Vec<ConnectionId>)>,
    /// For each peer, the letters sent to it and by it.
    letters: BTreeMap<usize, [Vec<u32>; 2]>,
    left: BTreeSet<usize>,
}

impl History {
    pub fn new(seed: u64, settings: ServerSettings) -> Self {
        let mut random = Rng::with_seed(seed);
        let has_crowd = seed % CROWD_INTERVAL == CROWD_INTERVAL - 1;
        let limited = random.bool() || has_crowd;
        let interest = Interest::new()
            .distance_2d(RANGE, |p: &Position| [p.x, p.y])
            .teams();
        let mut settings = settings
            .rate_control(random.bool())
            .first_number(random.u64(..3) * ((1 << 15) - 40));
        if limited {
            settings = settings.interest(interest);
        }
        if random.u8(..8) == 0 {
            settings = settings.max_history_bytes(0);
        }
        let mut sim = Simulation::new(protocol(), settings, seed);
        let crowd = scatter(&mut sim, if has_crowd { CROWD } else { 0 }, 400.0);
        let (owed, pending_rings, letters, left) = Default::default();
        let mut history = Self {
            sim,
            random,
            seed,
            limited,
            crowd,
            counter: 0,
            owed,
            pending_rings,
            letters,
            left,
        };
        (0..history.random.usize(..260)).for_each(|_| _ = history.spawn());
        (0..3).for_each(|_| history.connect());
        history
    }

    fn checker(&self) -> Checker {
        let limited = self.limited;
        checker().visibility(move |server, world, connection, entity| {
            sees(server, world, connection, entity, limited)
        })
    }

    /// Checks the clients at each step, and not only at the end. That is too slow for a crowd.
    pub fn check_each_step(&mut self) {
        if self.crowd.is_empty() {
            self.sim.check_with(self.checker());
        }
    }

    fn conditions(&mut self) -> Conditions {
        let random = &mut self.random;
        let link = Conditions::default().delay(Duration::from_millis(random.u64(..80)));
        let link = link
            .jitter(Duration::from_millis(random.u64(..3) * 70))
            .duplication(random.f64() * 0.2);
        link.loss(f64::from(random.u8(..5)) * 0.1)
            .bursts(f64::from(random.u8(..5)))
    }

    fn connect(&mut self) {
        let delivery = match self.random.u8(..8) {
            0 | 1 => Delivery::EveryTick,
            2 if self.random.bool() => Delivery::EveryNth(4),
            2 => Delivery::Dashboard(Duration::from_millis(300)),
            _ => Delivery::Latest,
        };
        let mut settings = ClientSettings::default().delivery(delivery);
        if self.random.u8(..4) == 0 {
            settings = settings.budget(self.random.u32(6000..30_000));
        }
        let conditions = self.conditions();
        let peer = self.sim.connect(settings, conditions);
        self.sim.peers[peer].down.start_log();
    }

    fn position(&mut self) -> Position {
        Position {
            x: self.random.f32() * 160.0 - 80.0,
            y: self.random.f32() * 160.0 - 80.0,
        }
    }

    fn text(&mut self) -> Label {
        let len = if self.random.u8(..12) == 0 {
            self.random.usize(..3000)
        } else {
            self.random.usize(..20)
        };
        Label((0..len).map(|_| self.random.alphanumeric()).collect())
    }

    fn spawn(&mut self) -> Entity {
        let (position, health) = (self.position(), Health(self.random.u16(..)));
        let entity = self
            .sim
            .world
            .spawn((Replicated::new(), position, health, Bell(0)));
        if self.random.bool() {
            let velocity = Velocity(self.random.f32() * 2.0 - 1.0, self.random.f32() * 2.0 - 1.0);
            self.sim.world.insert_one(entity, velocity).unwrap();
        }
        entity
    }

    fn toggle<T: Send + Sync + 'static>(&mut self, entity: Entity, value: T) {
        if self.random.u8(..3) == 0 {
            let _ = self.sim.world.remove_one::<T>(entity);
        } else {
            self.sim.world.insert_one(entity, value).unwrap();
        }
    }

    fn rules(&mut self, entity: Entity, edit: impl FnOnce(&mut Rules)) {
        let mut rules = self
            .sim
            .world
            .remove_one::<Rules>(entity)
            .unwrap_or_default();
        edit(&mut rules);
        self.sim.world.insert_one(entity, rules).unwrap();
    }

    fn ring(&mut self, entity: Entity) {
        self.counter += 1;
        // Odd calls come with no write, and so with no snapshot of their own.
        if self.counter.is_multiple_of(2) {
            self.sim.world.get::<&mut Bell>(entity).unwrap().0 = self.counter;
        }
        Bell::ring(&mut self.sim.server, entity, self.counter).unwrap();
        let observers = self.sim.server.observers(&self.sim.world, entity).collect();
        self.pending_rings.push((self.counter, entity, observers));
    }

    /// An observer is owed the calls made before an entity's despawn, whichever way that goes.
    fn owe_rings(&mut self, entity: Entity) {
        for (number, _, observers) in self.pending_rings.extract_if(.., |ring| ring.1 == entity) {
            observers
                .into_iter()
                .for_each(|observer| _ = self.owed.entry(observer).or_default().insert(number));
        }
    }

    fn edit_world(&mut self) {
        // The crowd has no `Bell`, and would draw nearly all edits away from the rest.
        let entities = self.sim.world.query_mut::<Entity>().with::<&Bell>();
        let entities: Vec<_> = entities.into_iter().collect();
        let Some(&entity) = self.random.choice(&entities) else {
            self.spawn();
            return;
        };
        let connection = self
            .random
            .choice(self.sim.server.connections().collect::<Vec<_>>());
        let (number, visible) = (
            self.random.u64(..),
            [None, Some(true), Some(false)][self.random.usize(..3)],
        );
        match self.random.u8(..22) {
            0..=2 => _ = self.spawn(),
            3 if self.pending_rings.iter().all(|ring| ring.1 != entity) => {
                self.sim.world.despawn(entity).unwrap()
            }
            4 | 5 => {
                let entity = if self.random.u8(..4) == 0 {
                    self.spawn()
                } else {
                    entity
                };
                if self.random.bool() {
                    self.ring(entity);
                }
                self.owe_rings(entity);
                self.sim.despawn(entity).unwrap();
            }
            6 => self.toggle(entity, Health(number as u16 % 3)),
            7 => self.toggle(entity, Frozen),
            8 => self.toggle(entity, Local),
            9 => {
                let label = self.text();
                self.toggle(entity, label);
            }
            10 => {
                let patrol = Order::Patrol {
                    radius: visible.map(|_| number as i64),
                    corners: [number as u8; 3],
                };
                self.toggle(
                    entity,
                    [Order::Idle, Order::Follow(NetId::from_bits(number)), patrol]
                        [number as usize % 3],
                );
            }
            11 => {
                let position = self.position();
                self.toggle(entity, position);
            }
            12 => self.toggle(entity, Secret(number)),
            13 => self.toggle(entity, Steering(number as i32)),
            14 => self.toggle(entity, Cargo((0..number as u32 % 500).collect())),
            15 => {
                _ = self.sim.server.set_owner(
                    &self.sim.world,
                    entity,
                    connection.filter(|_| visible.is_some()),
                )
            }
            16 if self.limited => {
                let team = self.random.u32(..2);
                self.rules(entity, |rules| rules.team = Some(team));
                self.sim
                    .world
                    .insert_one(entity, Scope::new().team(team).every(team * 3))
                    .unwrap();
            }
            17 => {
                self.rules(entity, |rules| rules.for_all = visible);
                self.sim
                    .server
                    .set_visibility(&self.sim.world, entity, visibility(visible))
                    .unwrap();
            }
            18 => {
                let Some(connection) = connection else { return };
                self.rules(entity, |rules| match visible {
                    Some(visible) => _ = rules.for_one.insert(connection, visible),
                    None => _ = rules.for_one.remove(&connection),
                });
                self.sim
                    .server
                    .set_visibility_for(&self.sim.world, entity, connection, visibility(visible))
                    .unwrap();
            }
            _ => self.ring(entity),
        }
    }

    fn act_as_peer(&mut self) {
        let index = self.random.usize(..self.sim.peers.len());
        let (conditions, choice) = (self.conditions(), self.random.u8(..40));
        self.counter += 1;
        let letter = Letter(self.counter, vec![7; if choice < 2 { 5000 } else { 10 }]);
        let peer = &mut self.sim.peers[index];
        match choice {
            0 | 2..=6 if self.sim.server.send(peer.connection, &letter).is_ok() => {
                self.letters.entry(index).or_default()[0].push(letter.0);
            }
            1 | 7..=11 if peer.client.send(&letter).is_ok() => {
                self.letters.entry(index).or_default()[1].push(letter.0)
            }
            12..=15 => {
                (peer.down.conditions, peer.up.conditions, peer.stalled) =
                    (conditions, conditions, false)
            }
            16 => peer.down.conditions = conditions.loss(1.0),
            17 => peer.up.conditions = conditions.loss(1.0),
            18 => peer.stalled = true,
            19 if self.left.len() < 2 => {
                peer.client.disconnect();
                self.left.insert(index);
                self.connect();
            }
            _ => {
                let owned = replicated(&peer.world)
                    .into_iter()
                    .filter(|&entity| peer.client.owns(entity));
                for entity in owned.collect::<Vec<_>>() {
                    if let Ok(mut steering) = peer.world.get::<&mut Steering>(entity) {
                        steering.0 = self.random.i32(-20..20);
                    }
                }
            }
        }
    }

    fn simulate(&mut self) {
        for _ in 0..self.crowd.len() / 100 {
            let entity = self.crowd[self.random.usize(..self.crowd.len())];
            self.sim.world.get::<&mut Position>(entity).unwrap().x += self.random.f32() * 8.0 - 4.0;
        }
        for (position, velocity) in self.sim.world.query_mut::<(&mut Position, &Velocity)>() {
            (position.x, position.y) = (position.x + velocity.0, position.y + velocity.1);
        }
        for (position, _) in self.sim.world.query_mut::<(&mut Position, &Secret)>() {
            position.x += self.random.f32() * 8.0 - 4.0;
        }
        for cargo in self.sim.world.query_mut::<&mut Cargo>() {
            match (
                self.random.u8(..12),
                self.random.usize(..cargo.0.len().max(1)),
            ) {
                (0, _) => cargo.0.push(self.random.u32(..)),
                (1, index) => cargo.0.insert(index, 1),
                (2, index) if !cargo.0.is_empty() => _ = cargo.0.set(index, self.random.u32(..)),
                (3, index) if !cargo.0.is_empty() => _ = cargo.0.remove(index),
                _ => {}
            }
        }
    }

    /// Runs the faults, heals the links, and checks all that was promised.
    pub fn run(&mut self) {
        for _ in 0..TICKS {
            if self.random.u8(..8) > 0 {
                self.simulate();
            }
            (0..self.random.u8(..12)).for_each(|_| self.edit_world());
            self.act_as_peer();
            self.step();
        }
        let calm = self.conditions().bursts(0.0);
        for peer in &mut self.sim.peers {
            (peer.down.conditions, peer.up.conditions, peer.stalled) = (calm, calm, false);
        }
        self.sim.settle().unwrap();
        self.check_worlds();
        self.check_calls();
    }

    fn check_worlds(&self) {
        let mut checker = self.checker();
        checker.record(&self.sim.server, &self.sim.world);
        for peer in self.sim.peers.iter().filter(|peer| peer.client.is_ready()) {
            if let Err(violation) = checker.check_converged(&peer.client, &peer.world) {
                panic!("seed {}: {violation}", self.seed);
            }
        }
    }

    fn step(&mut self) {
        let (server, world) = (&self.sim.server, &self.sim.world);
        for (number, entity, observers) in self.pending_rings.drain(..) {
            for observer in observers
                .into_iter()
                .filter(|&observer| sees(server, world, observer, entity, self.limited))
            {
                self.owed.entry(observer).or_default().insert(number);
            }
        }
        self.sim.step();
    }

    fn check_calls(&self) {
        let seed = self.seed;
        for (index, peer) in self.sim.peers.iter().enumerate() {
            let (mut received, mut ending) = (Vec::new(), None);
            for event in &peer.events {
                match event {
                    ClientEvent::Message(message) => {
                        received.push(message.get::<Letter>().unwrap().0)
                    }
                    ClientEvent::Disconnected(reason) => ending = Some(reason.clone()),
                    ClientEvent::Report(error) => panic!("seed {seed}: {error}"),
                    _ => {}
                }
            }
            let heard = self.sim.events.iter().filter_map(|event| match event {
                ServerEvent::Message(from, message) if *from == peer.connection => {
                    Some(message.get::<Letter>()?.0)
                }
                _ => None,
            });
            let (heard, [to, by]): (Vec<_>, _) = (
                heard.collect(),
                self.letters.get(&index).cloned().unwrap_or_default(),
            );
            assert!(
                peer.game.rings.is_sorted_by(|a, b| a < b),
                "seed {seed}: G5, RPCs ran twice or out of order"
            );
            assert!(
                to.starts_with(&received) && by.starts_with(&heard),
                "seed {seed}: G5, letters out of order"
            );
            if self.left.contains(&index) {
                assert_eq!(
                    (ending, peer.world.len()),
                    (Some(DisconnectReason::Left), 0),
                    "seed {seed}"
                );
                continue;
            }
            assert_eq!(ending, None, "seed {seed}: G7, peer {index} was dropped");
            assert_eq!(
                (received, heard),
                (to, by),
                "seed {seed}: G5, letters were lost"
            );
            let rang: BTreeSet<_> = peer.game.rings.iter().copied().collect();
            let missed = self
                .owed
                .get(&peer.connection)
                .into_iter()
                .flat_map(|owed| owed.difference(&rang));
            assert_eq!(
                missed.collect::<Vec<_>>(),
                [&0; 0],
                "seed {seed}: G6, peer {index} missed RPCs"
            );
        }
    }
}
