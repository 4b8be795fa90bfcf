//! Rules I1 to I9, and pitfalls F15 to F17.

use std::collections::BTreeSet;

use hecsync::hecs::{Entity, World};
use hecsync::{Interest, Policy, Replicated, Scope, ServerSettings, Viewer, Viewpoint, Visibility};
use hecsync_sim::Conditions;

use crate::model::*;
use crate::support::*;

fn within(range: f64) -> Interest {
    Interest::new().distance_2d(range, |p: &Position| [p.x, p.y])
}

/// Runs a scenario with a player at the origin.
fn with_player(interest: impl Fn() -> Interest, scenario: impl Fn(&mut Sim, Entity)) {
    for link in links() {
        let mut sim = start(ServerSettings::default().interest(interest()), None, link);
        let player = spawn_at(&mut sim, 0.0, 0.0);
        sim.server
            .add_player(&mut sim.world, sim.peers[0].connection, player)
            .unwrap();
        scenario(&mut sim, player);
    }
}

fn seen<const N: usize>(sim: &mut Sim, entities: [Entity; N]) -> [bool; N] {
    sim.settle().unwrap();
    entities.map(|entity| sim.replica(0, entity).is_some())
}

fn scoped(sim: &mut Sim, scope: Scope) -> Entity {
    sim.world
        .spawn((Replicated::new(), Position { x: 1.0, y: 1.0 }, scope))
}

#[test]
fn i1_without_a_policy_all_is_seen_and_without_a_viewpoint_only_what_none_limits() {
    for link in links() {
        for (interest, expected) in [
            (Interest::new(), [true; 3]),
            (within(9.0).teams(), [false, true, false]),
        ] {
            let mut sim = start(ServerSettings::default().interest(interest), None, link);
            let placed = spawn_at(&mut sim, 0.0, 0.0);
            let [free, in_team] = [Scope::new(), Scope::new().team(1)]
                .map(|scope| sim.world.spawn((Replicated::new(), scope)));
            assert_eq!(seen(&mut sim, [placed, free, in_team]), expected);
        }
    }
}

#[test]
fn i1_viewpoints_replace_the_player_and_policies_combine() {
    struct NotFrozen;
    impl Policy for NotFrozen {
        fn sees(&self, world: &World, _: &Viewer, entity: Entity) -> bool {
            !world.satisfies::<&Frozen>(entity)
        }
    }
    with_player(
        || within(10.0).teams().policy(NotFrozen),
        |sim, _| {
            let entities @ [_, _, _, in_team, frozen] =
                [1.0, 100.0, 225.0, 101.0, 102.0].map(|x| spawn_at(sim, x, 0.0));
            set(sim, in_team, Scope::new().team(1));
            set(sim, frozen, Frozen);
            let viewpoints = [
                Viewpoint::at([100.0, 0.0, 50.0]),
                Viewpoint::at([200.0, 0.0, 0.0]).range(30.0),
            ];
            sim.server
                .set_viewpoints(sim.peers[0].connection, viewpoints)
                .unwrap();
            assert_eq!(seen(sim, entities), [false, true, true, false, false]);
            sim.server
                .set_viewpoints(sim.peers[0].connection, [Viewpoint::everywhere()])
                .unwrap();
            assert_eq!(seen(sim, entities), [true, true, true, false, false]);
        },
    );
}

#[test]
fn i2_the_owner_sees_what_it_owns_whatever_is_set() {
    with_player(
        || within(10.0).matches(),
        |sim, player| {
            let (far, us) = (spawn_at(sim, 500.0, 0.0), sim.peers[0].connection);
            sim.server.set_owner(&sim.world, far, Some(us)).unwrap();
            sim.server
                .set_visibility(&sim.world, far, Visibility::Hidden)
                .unwrap();
            sim.server
                .set_visibility_for(&sim.world, far, us, Visibility::Hidden)
                .unwrap();
            assert_eq!(seen(sim, [player, far]), [true, true]);
            sim.server.set_owner(&sim.world, far, None).unwrap();
            assert_eq!(seen(sim, [player, far]), [true, false]);
        },
    );
}

#[test]
fn i3_f16_an_entity_that_returns_has_its_id_and_whole_state() {
    for away in [1, 30] {
        with_player(
            || within(10.0),
            |sim, _| {
                let entity = sim.world.spawn((
                    Replicated::new(),
                    Position { x: 1.0, y: 0.0 },
                    Health(1),
                    Label("same".into()),
                ));
                assert_eq!(seen(sim, [entity]), [true]);
                set(sim, entity, Position { x: 50.0, y: 0.0 });
                sim.run(away);
                assert!(away == 1 || sim.replica(0, entity).is_none());
                set(sim, entity, Health(2));
                set(sim, entity, Position { x: 1.0, y: 0.0 });
                sim.settle().unwrap();
                assert_eq!(
                    (copy(sim, entity), copy(sim, entity)),
                    (Some(Health(2)), Some(Label("same".into())))
                );
                assert_eq!(sim.peers[0].world.len(), 2);
            },
        );
    }
}

#[test]
fn i4_distance_is_strict_and_an_entity_may_have_its_own_range() {
    with_player(
        || within(5.0),
        |sim, _| {
            let entities @ [.., tower, mouse] = [(3.0, 3.999), (3.0, 4.0), (80.0, 0.0), (2.0, 0.0)]
                .map(|(x, y)| spawn_at(sim, x, y));
            set(sim, tower, Scope::new().range(81.0));
            set(sim, mouse, Scope::new().range(2.0));
            assert_eq!(seen(sim, entities), [true, false, true, false]);
        },
    );
}

#[test]
fn i4_distance_in_space_counts_height_and_needs_no_bounds() {
    struct Place([f64; 3]);
    with_player(
        || Interest::new().distance_3d(3.0, |place: &Place| place.0),
        |sim, player| {
            set(sim, player, Place([1e12, -1e12, 0.0]));
            let entities = [1.99, 2.0, f64::NAN].map(|z| {
                sim.world
                    .spawn((Replicated::new(), Place([1e12 + 1.0, 2.0 - 1e12, z])))
            });
            assert_eq!(seen(sim, entities), [true, false, false]);
        },
    );
}

#[test]
fn i5_a_grid_shows_the_nine_cells_around() {
    with_player(
        || Interest::new().grid(10.0, |p: &Position| [p.x, p.y]),
        |sim, player| {
            set(sim, player, Position { x: 1.0, y: -1.0 });
            let entities = [
                (19.9, 9.9),
                (-10.0, -20.0),
                (20.0, 0.0),
                (-10.1, 0.0),
                (0.0, 10.0),
            ]
            .map(|(x, y)| spawn_at(sim, x, y));
            assert_eq!(seen(sim, entities), [true, true, false, false, false]);
        },
    );
}

#[test]
fn i6_a_scene_is_seen_from_within() {
    with_player(
        || Interest::new().scenes(),
        |sim, player| {
            sim.server
                .load_additive_scene(&mut sim.world, "cave")
                .unwrap();
            let entities @ [_, bat] = [0.0, 1.0].map(|x| spawn_at(sim, x, 0.0));
            sim.server.set_scene(&sim.world, bat, "cave").unwrap();
            sim.server.scene_loaded().unwrap();
            while sim.peers[0].client.scene_loaded().is_err() {
                sim.step();
            }
            assert_eq!(seen(sim, entities), [true, false]);
            sim.server.set_scene(&sim.world, player, "cave").unwrap();
            assert_eq!(seen(sim, entities), [false, true]);
        },
    );
}

#[test]
fn i7_i8_matches_hide_the_unmatched_and_teams_show_the_teamless() {
    for (interest, expected) in [
        (Interest::new().matches(), [true, false, false]),
        (Interest::new().teams(), [true, false, true]),
    ] {
        with_player(
            || interest.clone(),
            |sim, player| {
                let scope = |number: u32| Scope::new().in_match(number.into()).team(number);
                set(sim, player, scope(1));
                let entities = [scope(1), scope(2), Scope::new()].map(|scope| scoped(sim, scope));
                assert_eq!(seen(sim, entities), expected);
            },
        );
    }
}

#[test]
fn i9_spawns_moves_and_changes_of_team_count_from_the_next_tick() {
    let mut sim = start(
        ServerSettings::default().interest(within(10.0).teams()),
        None,
        (Conditions::default(), 0),
    );
    let (eye, entity) = (
        scoped(&mut sim, Scope::new().team(1)),
        scoped(&mut sim, Scope::new().team(1)),
    );
    sim.server
        .set_viewpoints(sim.peers[0].connection, [Viewpoint::entity(eye)])
        .unwrap();
    let expect = |sim: &mut Sim, visible: bool| {
        sim.step();
        assert_eq!(sim.replica(0, entity).is_some(), visible);
    };
    expect(&mut sim, true);
    set(&mut sim, eye, Scope::new().team(2));
    expect(&mut sim, false);
    set(&mut sim, entity, Scope::new().team(2));
    expect(&mut sim, true);
    set(&mut sim, eye, Position { x: 99.0, y: 0.0 });
    expect(&mut sim, false);
}

#[test]
fn i9_a_margin_keeps_an_entity_on_the_border_even_as_it_changes_block() {
    with_player(
        || within(10.0).margin(2.0),
        |sim, _| {
            let entities @ [wavering, _] = [9.5, 11.0].map(|x| spawn_at(sim, x, 0.0));
            sim.settle().unwrap();
            for tick in 0..30 {
                set(
                    sim,
                    wavering,
                    Position {
                        x: if tick % 2 == 0 { 9.5 } else { 11.5 },
                        y: 0.0,
                    },
                );
                sim.step();
            }
            set(sim, wavering, Frozen);
            assert_eq!(
                (seen(sim, entities), spawns_and_despawns(sim)),
                ([true, false], (2, 0))
            );
            set(sim, wavering, Position { x: 12.0, y: 0.0 });
            assert_eq!(seen(sim, entities), [false, false]);
        },
    );
}

#[test]
fn f15_of_hiding_and_showing_in_one_tick_the_last_call_wins() {
    with_player(Interest::new, |sim, _| {
        let entities = [0.0, 1.0].map(|x| spawn_at(sim, x, 0.0));
        sim.settle().unwrap();
        for (entity, order) in entities.into_iter().zip([[false, true], [true, false]]) {
            for visible in order {
                sim.server
                    .set_visibility_for(
                        &sim.world,
                        entity,
                        sim.peers[0].connection,
                        visibility(Some(visible)),
                    )
                    .unwrap();
            }
        }
        assert_eq!(
            (seen(sim, entities), spawns_and_despawns(sim)),
            ([true, false], (3, 1))
        );
    });
}

#[test]
fn f17_an_entity_that_leaves_one_of_two_shared_rooms_stays() {
    with_player(
        || Interest::new().rooms(),
        |sim, player| {
            set(sim, player, Scope::new().rooms([1, 2]));
            let entity = scoped(sim, Scope::new().rooms([2, 1]));
            sim.settle().unwrap();
            set(sim, entity, Scope::new().rooms([2, 3]));
            assert_eq!(
                (seen(sim, [entity]), spawns_and_despawns(sim)),
                ([true], (2, 0))
            );
            set(sim, entity, Scope::new().rooms([3]));
            assert_eq!(seen(sim, [entity]), [false]);
        },
    );
}

/// Fast enough that blocks split, merge and trade entities all the time, then in one clump.
#[test]
fn moving_observers_hold_the_brute_force_set_and_nothing_flickers() {
    let near = |world: &World, eye: Entity, entity: Entity| {
        let [a, b] = [eye, entity].map(|entity| *world.get::<&Position>(entity).unwrap());
        (f64::from(a.x) - f64::from(b.x)).powi(2) + (f64::from(a.y) - f64::from(b.y)).powi(2)
            < 60.0 * 60.0
    };
    for (link, seed) in links().skip(1).take(1) {
        let mut sim = Sim::new(
            protocol(),
            ServerSettings::default().interest(within(60.0)),
            seed,
        );
        sim.check_with(
            checker().visibility(move |server, world, connection, entity| {
                server
                    .player(world, connection)
                    .is_some_and(|eye| near(world, eye, entity))
            }),
        );
        (0..3).for_each(|_| _ = sim.connect(hecsync::ClientSettings::default(), link));
        scatter(&mut sim, 800, 300.0);
        for phase in 0..3 {
            for _ in 0..70 {
                jiggle(&mut sim, 6.0);
                for position in sim
                    .world
                    .query_mut::<&mut Position>()
                    .into_iter()
                    .filter(|_| phase == 1)
                {
                    (position.x, position.y) =
                        ((position.x * 0.9).trunc(), (position.y * 0.9).trunc());
                }
                sim.step();
            }
            sim.settle().unwrap();
            for (index, peer) in sim.peers.iter().enumerate() {
                let eye = sim.server.player(&sim.world, peer.connection).unwrap();
                let expected = replicated(&sim.world)
                    .into_iter()
                    .filter(|&entity| near(&sim.world, eye, entity));
                let expected: BTreeSet<_> = expected
                    .map(|entity| sim.replica(index, entity).unwrap())
                    .collect();
                assert!(
                    expected.len() > 20
                        && expected == replicated(&peer.world).into_iter().collect()
                );
            }
        }
    }
}

#[test]
fn g6_a_call_before_a_despawn_reaches_an_observer_that_loses_its_viewpoint_in_that_tick() {
    let settings = ServerSettings::default().interest(within(10.0));
    let mut sim = start(settings, None, (Conditions::default(), 0));
    let eye = spawn_at(&mut sim, 0.0, 0.0);
    let bell = spawn_at(&mut sim, 1.0, 0.0);
    set(&mut sim, bell, Bell(0));
    let connection = sim.peers[0].connection;
    sim.server
        .set_viewpoints(connection, [Viewpoint::entity(eye)])
        .unwrap();
    sim.settle().unwrap();
    sim.world.despawn(eye).unwrap();
    // Judging an entity that no tick has seen updates the observer's cached viewpoints.
    let brief = spawn_at(&mut sim, 0.0, 0.0);
    sim.despawn(brief).unwrap();
    Bell::ring(&mut sim.server, bell, 1).unwrap();
    sim.despawn(bell).unwrap();
    sim.settle().unwrap();
    assert_eq!(sim.peers[0].game.rings, [1]);
}

#[test]
fn f61_entities_with_similar_ranges_are_each_seen_from_exactly_their_own() {
    let interest = Interest::new().distance_2d(5.0, |p: &Position| [p.x, p.y]);
    let mut sim = start(
        ServerSettings::default().interest(interest),
        None,
        links().next().unwrap(),
    );
    let range = |number: usize| 100.0 + number as f64 / 8.0;
    let entities = Vec::from_iter((0..200).map(|_| spawn_at(&mut sim, 0.0, 0.0)));
    for (x, offset) in [(110.0, 0), (99.0, 0), (110.0, 40), (125.0, 40)] {
        for (number, &entity) in entities.iter().enumerate() {
            set(&mut sim, entity, Scope::new().range(range(number + offset)));
        }
        (sim.server)
            .set_viewpoints(sim.peers[0].connection, [Viewpoint::at([x, 0.0, 0.0])])
            .unwrap();
        sim.settle().unwrap();
        for (number, &entity) in entities.iter().enumerate() {
            assert_eq!(sim.replica(0, entity).is_some(), x < range(number + offset));
        }
    }
}
