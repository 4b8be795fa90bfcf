//! References, collections and world-level values: F12 to F14.

use hecsync::{Replicated, ServerSettings, Visibility};
use hecsync_sim::Conditions;

use crate::model::*;
use crate::support::*;

#[test]
fn f12_a_reference_resolves_once_its_entity_is_there_even_in_a_circle() {
    for link in links() {
        let mut sim = start(ServerSettings::default(), None, link);
        let [first, second] = [0.0, 1.0].map(|x| spawn_at(&mut sim, x, 0.0));
        for (from, to) in [(first, second), (second, first)] {
            let id = sim.server.id(&sim.world, to).unwrap();
            set(&mut sim, from, Order::Follow(id));
        }
        let followed = |sim: &Sim, from| match copy(sim, from) {
            Some(Order::Follow(id)) => sim.peers[0].client.entity(id),
            other => panic!("{other:?}"),
        };
        sim.server
            .set_visibility(&sim.world, second, Visibility::Hidden)
            .unwrap();
        sim.settle().unwrap();
        assert_eq!((followed(&sim, first), sim.peers[0].world.len()), (None, 1));
        sim.server
            .set_visibility(&sim.world, second, Visibility::ByPolicy)
            .unwrap();
        sim.settle().unwrap();
        assert_eq!(
            [first, second].map(|from| followed(&sim, from)),
            [second, first].map(|to| Some(sim.replica(0, to).unwrap()))
        );
    }
}

#[test]
fn f13_a_list_changed_as_it_comes_into_view_has_each_element_once() {
    for link in links() {
        let mut sim = start(ServerSettings::default(), None, link);
        let entity = sim
            .world
            .spawn((Replicated::new(), Cargo([1].into_iter().collect())));
        sim.server
            .set_visibility(&sim.world, entity, Visibility::Hidden)
            .unwrap();
        sim.run(3);
        sim.server
            .set_visibility(&sim.world, entity, Visibility::ByPolicy)
            .unwrap();
        for item in 2..5 {
            sim.world.get::<&mut Cargo>(entity).unwrap().0.push(item);
            sim.step();
        }
        sim.settle().unwrap();
        assert_eq!(
            copy::<Cargo>(&sim, entity).unwrap().0.to_vec(),
            [1, 2, 3, 4]
        );
    }
}

#[test]
fn v8_one_element_of_ten_thousand_costs_under_64_bytes() {
    let mut sim = start(
        ServerSettings::default(),
        Some(checker()),
        (Conditions::default(), 0),
    );
    let entity = sim
        .world
        .spawn((Replicated::new(), Cargo((0..10_000).collect())));
    sim.settle().unwrap();
    sim.world
        .get::<&mut Cargo>(entity)
        .unwrap()
        .0
        .set(7777, u32::MAX);
    let datagrams = intercept(&mut sim);
    // The UDP transport's 24 bytes take the place of this one's 4-byte checksum.
    let bytes: usize = datagrams.iter().map(|datagram| datagram.len() + 20).sum();
    assert!(bytes <= 41, "{bytes}");
    deliver(&mut sim, &datagrams);
    sim.wait();
    assert_eq!(copy::<Cargo>(&sim, entity).unwrap().0[7777], u32::MAX);
}

#[test]
fn world_level_values_reach_everyone_and_raise_no_spawn() {
    for link in links() {
        let mut sim = start(
            ServerSettings::default().interest(hecsync::Interest::new().matches()),
            None,
            link,
        );
        for score in [3, 4] {
            sim.server
                .set_global(&mut sim.world, Health(score))
                .unwrap();
            sim.settle().unwrap();
            assert_eq!(
                sim.peers[0]
                    .client
                    .global::<Health>(&sim.peers[0].world)
                    .as_deref(),
                Some(&Health(score))
            );
        }
        assert_eq!(
            sim.server.global::<Health>(&sim.world).as_deref(),
            Some(&Health(4))
        );
        assert_eq!((spawns_and_despawns(&sim), sim.world.len()), ((0, 0), 1));
    }
}
