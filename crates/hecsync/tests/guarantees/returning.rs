//! An entity that leaves view and comes back, while the news of both is late.

use hecsync::hecs::Entity;
use hecsync::{ServerSettings, Visibility};
use hecsync_sim::Conditions;

use crate::model::{Frozen, Position};
use crate::support::*;

fn with_one_entity() -> (Sim, Entity) {
    let link = (Conditions::default(), 0);
    let mut sim = start(ServerSettings::default(), None, link);
    let entity = spawn_at(&mut sim, 0.0, 0.0);
    sim.settle().unwrap();
    (sim, entity)
}

fn show(sim: &mut Sim, entity: Entity, visibility: Visibility) {
    let connection = sim.peers[0].connection;
    sim.server
        .set_visibility_for(&sim.world, entity, connection, visibility)
        .unwrap();
}

fn receive(sim: &mut Sim) {
    let peer = &mut sim.peers[0];
    peer.client.receive(sim.now, &mut peer.world);
}

#[test]
fn g1_a_late_removal_from_the_old_block_does_not_keep_it_out_of_the_new() {
    let (mut sim, entity) = with_one_entity();
    let neighbour = spawn_at(&mut sim, 1.0, 0.0);
    sim.settle().unwrap();
    show(&mut sim, entity, Visibility::Hidden);
    intercept(&mut sim);
    set(&mut sim, entity, Frozen);
    intercept(&mut sim);
    show(&mut sim, entity, Visibility::ByPolicy);
    let comeback = intercept(&mut sim);
    set(&mut sim, neighbour, Position { x: 2.0, y: 0.0 });
    let removal = intercept(&mut sim);
    deliver(&mut sim, &removal);
    deliver(&mut sim, &comeback);
    receive(&mut sim);
    assert!(copy::<Frozen>(&sim, entity).is_some());
}

#[test]
fn g9_the_notice_of_a_later_move_does_not_make_the_tick_without_it_whole() {
    let (mut sim, entity) = with_one_entity();
    show(&mut sim, entity, Visibility::Hidden);
    let (removal, hidden_at) = (intercept(&mut sim), sim.server.current_tick());
    show(&mut sim, entity, Visibility::ByPolicy);
    intercept(&mut sim);
    set(&mut sim, entity, Frozen);
    let notice_then_snapshot = intercept(&mut sim);
    deliver(&mut sim, &notice_then_snapshot[..1]);
    deliver(&mut sim, &removal);
    receive(&mut sim);
    let peer = &sim.peers[0];
    assert_eq!(peer.world.len(), 1);
    assert_ne!(peer.client.whole_tick(), Some(hidden_at));
    sim.settle().unwrap();
}
