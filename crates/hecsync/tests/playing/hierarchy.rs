//! Children are seen with their root, and despawn with it.

use hecsync::hecs::Entity;
use hecsync::*;
use hecsync_sim::Checker;

use super::game::*;

fn settings() -> ServerSettings {
    ServerSettings::default().interest(
        Interest::new()
            .distance_2d(25.0, |x: &X| [x.0, 0.0])
            .teams()
            .children_with_root(),
    )
}

fn spawn(sim: &mut Sim, x: f64, parent: Option<Entity>) -> Entity {
    let entity = sim.world.spawn((Replicated::new(), X(x)));
    sim.server.set_parent(&sim.world, entity, parent).unwrap();
    entity
}

#[test]
fn f82_a_rider_sees_its_jeep_and_what_is_near_that() {
    for link in links() {
        let mut sim = start_with(settings(), ClientSettings::default(), link);
        let (jeep, near_origin) = (spawn(&mut sim, 90.0, None), spawn(&mut sim, 1.0, None));
        let cargo = spawn(&mut sim, 0.5, Some(jeep));
        let flag = spawn(&mut sim, 0.5, Some(jeep));
        set(&mut sim.world, flag, Scope::new().team(3));
        let seen = |sim: &mut Sim| {
            sim.settle().unwrap();
            [jeep, cargo, flag, near_origin].map(|entity| sim.replica(0, entity).is_some())
        };
        assert_eq!(seen(&mut sim), [false, false, false, true]);
        sim.server
            .set_parent(&sim.world, player(&sim, 0), Some(jeep))
            .unwrap();
        assert_eq!(seen(&mut sim), [true, true, false, false]);
        assert!(
            sim.server
                .children(&sim.world, jeep)
                .eq([player(&sim, 0), cargo, flag])
        );
    }
}

#[test]
fn f82_g4_through_any_change_a_child_is_seen_exactly_when_its_root_is() {
    for (link, seed) in links()
        .into_iter()
        .flat_map(|(link, seed)| [(link, seed), (link, seed + 3)])
    {
        let mut sim = Sim::new(protocol(), settings(), seed);
        let mut random = fastrand::Rng::with_seed(seed);
        sim.check_with(
            Checker::new()
                .within(|a: &X, b| (a.0 - b.0).abs() < 0.0051)
                .visibility(|server, world, connection, entity| {
                    let root = |entity| {
                        std::iter::successors(Some(entity), |&entity| server.parent(world, entity))
                            .last()
                            .unwrap()
                    };
                    let x = |entity| get::<X>(world, root(entity)).0;
                    let owns = |entity| server.owner(world, entity) == Some(connection);
                    let is_near = server
                        .player(world, connection)
                        .is_some_and(|player| (x(player) - x(entity)).abs() < 25.0);
                    is_near || owns(entity) || owns(root(entity))
                }),
        );
        for delivery in [Delivery::Latest, Delivery::EveryTick] {
            join(&mut sim, ClientSettings::default().delivery(delivery), link);
        }
        let mut entities =
            Vec::from_iter((0..150).map(|_| spawn(&mut sim, random.f64() * 100.0 - 50.0, None)));
        for _ in 0..150 {
            for _ in 0..6 {
                let (index, other) = (random.usize(..150), entities[random.usize(..150)]);
                let entity = if random.u8(..30) == 0 {
                    player(&sim, index % 2)
                } else {
                    entities[index]
                };
                match random.u8(..10) {
                    0..4 => _ = sim.server.set_parent(&sim.world, entity, Some(other)),
                    4 | 5 => sim.server.set_parent(&sim.world, entity, None).unwrap(),
                    6 => {
                        sim.world.despawn(entities[index]).unwrap();
                        entities[index] = spawn(&mut sim, 0.5, None);
                    }
                    _ => set(
                        &mut sim.world,
                        entity,
                        X((random.f64() * 100.0 - 50.0).round()),
                    ),
                }
            }
            sim.step();
        }
        sim.settle().unwrap();
    }
}

#[test]
fn f82_descendants_despawn_with_their_root_but_for_players() {
    for (link, is_plain) in links()
        .into_iter()
        .flat_map(|link| [(link, false), (link, true)])
    {
        let mut sim = start_with(
            settings().despawn_children(true),
            ClientSettings::default(),
            link,
        );
        let (jeep, rider) = (spawn(&mut sim, 5.0, None), player(&sim, 0));
        let chain = (0..3000).fold(jeep, |parent, _| spawn(&mut sim, 0.0, Some(parent)));
        sim.server
            .set_parent(&sim.world, rider, Some(chain))
            .unwrap();
        let hat = spawn(&mut sim, 0.0, Some(rider));
        sim.settle().unwrap();
        assert_eq!(sim.peers[0].world.len(), 3003);
        match is_plain {
            true => sim.world.despawn(jeep).unwrap(),
            false => sim.server.despawn(&mut sim.world, jeep).unwrap(),
        }
        sim.step();
        assert_eq!(sim.world.len(), 2);
        sim.settle().unwrap();
        assert!(sim.peers[0].world.len() == 2 && sim.replica(0, hat).is_some());
    }
}
