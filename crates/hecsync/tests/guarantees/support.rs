//! Ways to set a scene.

use std::sync::Arc;
use std::time::Duration;

use hecsync::hecs::{Component, Entity};
use hecsync::{ClientEvent, ClientSettings, Replicated, ServerSettings, Visibility};
use hecsync_sim::{Checker, Conditions, Simulation};

use crate::model::{Game, Position, checker, protocol};

pub type Sim = Simulation<Game>;

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A client that asks for no player.
pub fn observer() -> ClientSettings {
    ClientSettings::default().auto_player(false)
}

pub fn on_threads(threads: usize) -> ServerSettings {
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .unwrap();
    ServerSettings::default().thread_pool(Arc::new(pool))
}

/// Ends each peer's log, and returns all that the server sent.
pub fn payloads(sim: &mut Sim) -> Vec<Vec<u8>> {
    sim.peers
        .iter_mut()
        .flat_map(|peer| peer.down.take_log())
        .map(|(_, bytes)| bytes)
        .collect()
}

/// A clean link once, and a lossy, reordering one with several seeds.
pub fn links() -> impl Iterator<Item = (Conditions, u64)> {
    (0..5).map(|seed| {
        (
            if seed == 0 {
                Conditions::default()
            } else {
                Conditions::rough()
            },
            seed,
        )
    })
}

/// A server with one ready observer.
pub fn start(
    settings: ServerSettings,
    checker: Option<Checker>,
    (link, seed): (Conditions, u64),
) -> Sim {
    let mut sim = Sim::new(protocol(), settings, seed);
    if let Some(checker) = checker {
        sim.check_with(checker);
    }
    sim.connect(observer(), link);
    sim.settle().unwrap();
    sim
}

/// Runs a scenario on every link, checked at each step and at its end.
pub fn on_every_link(scenario: impl Fn(&mut Sim)) {
    for link in links() {
        let mut sim = start(ServerSettings::default(), Some(checker()), link);
        scenario(&mut sim);
        sim.settle().unwrap();
        assert!(sim.peers.last().unwrap().client.connection().is_some());
    }
}

pub fn spawn_at(sim: &mut Sim, x: f32, y: f32) -> Entity {
    sim.world.spawn((Replicated::new(), Position { x, y }))
}

pub fn set<T: Component>(sim: &mut Sim, entity: Entity, value: T) {
    sim.world.insert_one(entity, value).unwrap();
}

/// The first peer's copy of a component.
pub fn copy<T: Component + Clone>(sim: &Sim, entity: Entity) -> Option<T> {
    sim.peers[0]
        .world
        .get::<&T>(sim.replica(0, entity)?)
        .ok()
        .map(|value| T::clone(&value))
}

/// Steps once, and returns what the server sent the first peer, none of which arrives.
pub fn intercept(sim: &mut Sim) -> Vec<Vec<u8>> {
    let link = sim.peers[0].down.conditions;
    sim.peers[0].down.conditions = link.loss(1.0);
    sim.peers[0].down.start_log();
    sim.step();
    sim.peers[0].down.conditions = link;
    sim.peers[0]
        .down
        .take_log()
        .into_iter()
        .map(|(_, bytes)| bytes)
        .collect()
}

pub fn deliver(sim: &mut Sim, datagrams: &[Vec<u8>]) {
    datagrams
        .iter()
        .for_each(|bytes| sim.peers[0].client.handle_datagram(sim.now, bytes));
}

/// How many spawns and despawns the first peer has seen.
pub fn spawns_and_despawns(sim: &Sim) -> (usize, usize) {
    let count =
        |is: fn(&ClientEvent) -> bool| sim.peers[0].events.iter().filter(|event| is(event)).count();
    (
        count(|e| matches!(e, ClientEvent::Spawned(_))),
        count(|e| matches!(e, ClientEvent::Despawned(..))),
    )
}

/// Spreads entities over a square of this side, centred on the origin.
pub fn scatter(sim: &mut Sim, count: usize, side: f32) -> Vec<Entity> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    (0..count)
        .map(|_| {
            spawn_at(
                sim,
                (random.f32() - 0.5) * side,
                (random.f32() - 0.5) * side,
            )
        })
        .collect()
}

/// Moves every entity unpredictably by up to `reach`.
pub fn jiggle(sim: &mut Sim, reach: f32) {
    let mut random = fastrand::Rng::with_seed(sim.server.current_tick());
    for position in sim.world.query_mut::<&mut Position>() {
        position.x += (random.f32() - 0.5) * 2.0 * reach;
        position.y += (random.f32() - 0.5) * 2.0 * reach;
    }
}

pub fn visibility(forced: Option<bool>) -> Visibility {
    match forced {
        Some(true) => Visibility::Shown,
        Some(false) => Visibility::Hidden,
        None => Visibility::ByPolicy,
    }
}
