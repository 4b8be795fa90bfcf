//! The work of a tick follows what changed, and not the size of the world.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hecsync::{Interest, Replicated, Scope, ServerSettings, Viewpoint, Visibility};
use hecsync_sim::Conditions;

use crate::model::*;
use crate::support::*;

fn with_observers(settings: ServerSettings, count: usize) -> Sim {
    let mut sim = Sim::new(protocol(), settings, 0);
    (0..count).for_each(|_| _ = sim.connect(observer(), Conditions::default()));
    sim.settle().unwrap();
    sim
}

/// A block that came to rest is asked for its old versions once more, within 256 frames.
fn come_to_rest(sim: &mut Sim) {
    sim.settle().unwrap();
    sim.run(600);
}

fn checks_of_step(sim: &mut Sim) -> u64 {
    sim.step();
    sim.server.stats().interest_checks
}

#[test]
fn f63_a_room_that_comes_and_goes_costs_the_same_among_any_number() {
    let checks = |rooms: u32| {
        let mut sim = with_observers(
            ServerSettings::default().interest(Interest::new().rooms()),
            4,
        );
        let room = |number| (Replicated::new(), Health(1), Scope::new().rooms([number]));
        (0..rooms).for_each(|number| _ = sim.world.spawn(room(number)));
        for (number, peer) in (0..).zip(0..4) {
            let eye = sim
                .world
                .spawn((Scope::new().rooms([number, 7, u32::MAX]),));
            (sim.server)
                .set_viewpoints(sim.peers[peer].connection, [Viewpoint::entity(eye)])
                .unwrap();
        }
        sim.settle().unwrap();
        let newcomer = sim.world.spawn(room(u32::MAX));
        let coming = checks_of_step(&mut sim);
        sim.settle().unwrap();
        assert!(sim.peers.iter().all(|peer| peer.world.len() == 3));
        sim.world.despawn(newcomer).unwrap();
        let going = checks_of_step(&mut sim) + checks_of_step(&mut sim);
        sim.settle().unwrap();
        assert!(sim.peers.iter().all(|peer| peer.world.len() == 2));
        [coming, going]
    };
    assert_eq!([checks(10), checks(2000)], [[8, 8]; 2]);
}

#[test]
fn f64_entities_that_are_hidden_or_owned_cost_nothing_at_rest() {
    let mut sim = with_observers(ServerSettings::default(), 2);
    let [blind, owner] = [0, 1].map(|peer| sim.peers[peer].connection);
    let entities = scatter(&mut sim, 3000, 100.0);
    for &entity in &entities {
        (sim.server)
            .set_visibility_for(&sim.world, entity, blind, Visibility::Hidden)
            .unwrap();
        sim.server
            .set_owner(&sim.world, entity, Some(owner))
            .unwrap();
    }
    come_to_rest(&mut sim);
    assert!((0..50).all(|_| checks_of_step(&mut sim) == 0));

    (sim.server)
        .set_visibility_for(&sim.world, entities[5], blind, Visibility::ByPolicy)
        .unwrap();
    set(&mut sim, entities[900], Health(1));
    sim.world.despawn(entities[2000]).unwrap();
    assert!((1..20).contains(&checks_of_step(&mut sim)));
    sim.settle().unwrap();
    assert_eq!([0, 1].map(|peer| sim.peers[peer].world.len()), [1, 2999]);
}

#[test]
fn an_observer_that_stands_in_a_world_at_rest_costs_nothing() {
    let interest = Interest::new().distance_2d(40.0, |p: &Position| [p.x, p.y]);
    let mut sim = with_observers(ServerSettings::default().interest(interest), 1);
    scatter(&mut sim, 3000, 200.0);
    for x in [0.0, 30.0] {
        (sim.server)
            .set_viewpoints(sim.peers[0].connection, [Viewpoint::at([x, 0.0, 0.0])])
            .unwrap();
        assert!(checks_of_step(&mut sim) > 0);
        come_to_rest(&mut sim);
        assert!((0..50).all(|_| checks_of_step(&mut sim) == 0));
    }
}

#[test]
fn a_marked_server_reads_only_what_is_declared() {
    let reads_of_a_tick = |settings: ServerSettings| {
        let reads = Arc::new(AtomicUsize::new(0));
        let counter = reads.clone();
        let interest = Interest::new().distance_2d(40.0, move |p: &Position| {
            counter.fetch_add(1, Ordering::Relaxed);
            [p.x, p.y]
        });
        let mut sim = with_observers(settings.interest(interest), 1);
        let entities = scatter(&mut sim, 3000, 200.0);
        entities
            .iter()
            .for_each(|&entity| sim.server.mark_entity(entity));
        sim.run(70);
        reads.store(0, Ordering::Relaxed);
        set(&mut sim, entities[7], Position { x: 1.0, y: 1.0 });
        sim.server.mark_entity(entities[7]);
        sim.step();
        reads.load(Ordering::Relaxed)
    };
    assert_eq!(reads_of_a_tick(ServerSettings::default().marked()), 1);
    assert!(reads_of_a_tick(ServerSettings::default()) >= 3000);
}
