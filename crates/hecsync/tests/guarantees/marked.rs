//! A server that reads only the entities that the game declares.

use fastrand::Rng;
use hecsync::{Interest, Replicated, ServerSettings, Viewpoint};

use crate::model::*;
use crate::support::*;

fn marked() -> ServerSettings {
    ServerSettings::default().marked()
}

#[test]
fn declared_writes_insertions_removals_spawns_and_despawns_arrive() {
    for link in links() {
        let (mut sim, mut random) = (
            start(marked(), Some(checker()), link),
            Rng::with_seed(link.1),
        );
        let mut entities = scatter(&mut sim, 300, 100.0);
        entities
            .iter()
            .for_each(|&entity| sim.server.mark_entity(entity));
        for _ in 0..300 {
            let index = random.usize(..entities.len());
            let entity = entities[index];
            match random.u8(..7) {
                0 => set(&mut sim, entity, Health(random.u16(..))),
                1 => set(&mut sim, entity, Label("x".repeat(random.usize(..200)))),
                2 => _ = sim.world.remove_one::<Health>(entity),
                3 => {
                    sim.world.despawn(entity).unwrap();
                    entities[index] = spawn_at(&mut sim, 3.0, 4.0);
                    sim.server.mark_entity(entities[index]);
                }
                _ => sim.world.get::<&mut Position>(entity).unwrap().x += 1.0,
            }
            sim.server.mark_entity(entity);
            if random.bool() {
                sim.step();
            }
        }
        sim.settle().unwrap();
    }
}

#[test]
fn a_write_waits_for_its_declaration() {
    let mut sim = start(marked(), None, links().next().unwrap());
    let entity = sim.world.spawn((Replicated::new(), Health(1)));
    sim.server.mark_entity(entity);
    sim.settle().unwrap();
    set(&mut sim, entity, Health(2));
    sim.run(10);
    assert_eq!(copy(&sim, entity), Some(Health(1)));
    sim.server.mark_entity(entity);
    sim.settle().unwrap();
    assert_eq!(copy(&sim, entity), Some(Health(2)));
}

/// A despawn moves the last entity into the empty row, and a spawn then takes the last row, so the
/// archetype has the same size as before.
#[test]
fn g4_a_despawn_that_is_not_declared_never_gives_one_entity_the_values_of_another() {
    let interest = Interest::new().distance_2d(1e4, |p: &Position| [p.x, p.y]);
    let mut sim = start(marked().interest(interest), None, links().next().unwrap());
    (sim.server)
        .set_viewpoints(sim.peers[0].connection, [Viewpoint::at([0.0; 3])])
        .unwrap();
    let mut entities = scatter(&mut sim, 500, 300.0);
    (0..)
        .zip(&entities)
        .for_each(|(number, &entity)| set(&mut sim, entity, Health(number)));
    sim.settle().unwrap();
    for number in 0..200 {
        let (gone, mover) = (entities[number], entities[200 + number]);
        sim.world.despawn(gone).unwrap();
        let values = (Position { x: 0.0, y: 0.0 }, Health(number as u16));
        entities[number] = sim.world.spawn((Replicated::new(), values.0, values.1));
        // Those that stray make full blocks hand other entities on, which are then read.
        sim.world.get::<&mut Position>(mover).unwrap().x = number as f32 / 100.0;
        sim.server.mark_entity(mover);
        sim.run(2);
        for (number, &entity) in (0..).zip(&entities) {
            let held =
                Some(entity).filter(|&e| sim.world.get::<&Replicated>(e).unwrap().id().is_some());
            let held = held.and_then(|entity| copy::<Health>(&sim, entity));
            assert!(held.is_none_or(|health| health == Health(number)));
        }
    }
}
