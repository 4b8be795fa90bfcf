//! Pitfalls F1 to F11 and F27 to F30.

use std::time::Duration;

use hecsync::hecs::World;
use hecsync::{ClientEvent, DisconnectReason, Protocol, Replicate, Replicated, ServerSettings};
use hecsync_sim::{Conditions, Simulation};

use crate::model::*;
use crate::support::*;

#[test]
fn f1_a_lost_last_change_arrives_with_no_further_write() {
    on_every_link(|sim| {
        let entity = sim.world.spawn((Replicated::new(), Health(1)));
        sim.settle().unwrap();
        set(sim, entity, Health(2));
        assert!(!intercept(sim).is_empty());
        assert_eq!(copy(sim, entity), Some(Health(1)));
        sim.settle().unwrap();
        assert_eq!(copy(sim, entity), Some(Health(2)));
    });
}

#[test]
fn f2_a_delta_whose_baseline_is_gone_is_dropped() {
    on_every_link(|sim| {
        let entity = sim.world.spawn((Replicated::new(), Health(0)));
        sim.settle().unwrap();
        set(sim, entity, Health(1));
        let late = intercept(sim);
        for health in 2..60 {
            set(sim, entity, Health(health));
            sim.step();
        }
        sim.settle().unwrap();
        let dropped = sim.peers[0].client.stats().datagrams_dropped;
        deliver(sim, &late);
        sim.step();
        assert_eq!(sim.peers[0].client.stats().datagrams_dropped, dropped + 1);
        assert_eq!(copy(sim, entity), Some(Health(59)));
    });
}

#[test]
fn lost_acknowledgements_age_the_baseline_out_and_the_copy_goes_on() {
    on_every_link(|sim| {
        let entity = sim.world.spawn((Replicated::new(), Health(0)));
        sim.settle().unwrap();
        let link = sim.peers[0].up.conditions;
        sim.peers[0].up.conditions = link.loss(1.0);
        for health in 1..200 {
            set(sim, entity, Health(health));
            sim.step();
        }
        assert!(copy::<Health>(sim, entity).unwrap().0 > 180);
        sim.peers[0].up.conditions = link;
    });
}

#[test]
fn f3_a_delayed_update_does_not_undo_an_insert_or_a_removal() {
    on_every_link(|sim| {
        let entity = sim.world.spawn((Replicated::new(), Health(1)));
        sim.settle().unwrap();
        set(sim, entity, Health(2));
        let late = intercept(sim);
        sim.world.exchange_one::<Health, _>(entity, Frozen).unwrap();
        sim.run(3);
        deliver(sim, &late);
        sim.settle().unwrap();
        assert_eq!(
            (copy::<Health>(sim, entity), copy(sim, entity)),
            (None, Some(Frozen))
        );
        assert_eq!(spawns_and_despawns(sim), (1, 0));
    });
}

#[test]
fn f4_a_component_removed_and_inserted_in_one_tick_has_the_new_value() {
    on_every_link(|sim| {
        let entity = sim.world.spawn((Replicated::new(), Health(1)));
        sim.settle().unwrap();
        sim.world.remove_one::<Health>(entity).unwrap();
        set(sim, entity, Health(9));
        sim.settle().unwrap();
        assert_eq!(copy(sim, entity), Some(Health(9)));
    });
}

#[test]
fn f5_a_reused_hecs_id_is_another_entity() {
    on_every_link(|sim| {
        let first = sim.world.spawn((Replicated::new(), Health(1), Frozen));
        sim.settle().unwrap();
        let first_id = sim.server.id(&sim.world, first).unwrap();
        sim.world.despawn(first).unwrap();
        let second = sim.world.spawn((Replicated::new(), Health(1)));
        assert_eq!(first.id(), second.id());
        sim.settle().unwrap();
        assert_ne!(sim.server.id(&sim.world, second).unwrap(), first_id);
        assert_eq!(
            (copy::<Frozen>(sim, second), spawns_and_despawns(sim)),
            (None, (2, 1))
        );
    });
}

#[test]
fn f6_teleports_and_jumps_across_the_range_are_exact() {
    on_every_link(|sim| {
        let entities = scatter(sim, 70, 10.0);
        for tick in 0..60u16 {
            jiggle(sim, 0.1);
            let x = [0.5, -9e4, 1.6e5, f32::MAX, -1e30][usize::from(tick / 4 % 5)];
            set(
                sim,
                entities[3],
                Position {
                    x,
                    y: f32::from(tick),
                },
            );
            set(
                sim,
                entities[4],
                Health(if tick % 2 == 0 { 0 } else { u16::MAX }),
            );
            sim.step();
        }
        sim.settle().unwrap();
        assert_eq!(copy(sim, entities[3]), Some(Position { x: -1e30, y: 59.0 }));
    });
}

#[test]
fn f7_numbers_pass_their_wraps_on_a_clock_at_thirty_days() {
    for (first, (link, seed)) in [13, 15, 16, 32, 48]
        .map(|bits| (1 << bits) - 30)
        .into_iter()
        .cycle()
        .zip(links().chain(links().skip(1)))
    {
        let mut sim = Sim::new(
            protocol(),
            ServerSettings::default().first_number(first),
            seed,
        );
        sim.now = Duration::from_secs(30 * 86_400);
        sim.check_with(checker());
        sim.connect(observer(), link.delay(ms(50)));
        let entity = scatter(&mut sim, 5, 10.0)[0];
        for _ in 0..120 {
            jiggle(&mut sim, 1.0);
            sim.step();
        }
        let tick = sim.peers[0]
            .client
            .entity_tick(sim.replica(0, entity).unwrap())
            .unwrap();
        assert!(tick > first + 105, "stalled at {tick} from {first}");
        let round_trip = sim
            .server
            .connection_stats(sim.peers[0].connection)
            .unwrap()
            .link
            .round_trip;
        assert!((ms(100)..ms(320)).contains(&round_trip), "{round_trip:?}");
        sim.settle().unwrap();
    }
}

#[test]
fn an_hour_at_rest_costs_keep_alives_and_keeps_the_baseline() {
    let mut sim = start(ServerSettings::default(), None, (Conditions::default(), 0));
    let entities = scatter(&mut sim, 64, 1000.0);
    sim.settle().unwrap();
    let before = sim.peers[0].down.bytes_offered();
    sim.run(30 * 3600);
    let rested = sim.peers[0].down.bytes_offered();
    assert!(
        rested - before <= 123_900,
        "{} bytes in an hour",
        rested - before
    );
    set(&mut sim, entities[0], Position { x: 1.0, y: 2.0 });
    sim.step();
    assert_eq!(copy(&sim, entities[0]), Some(Position { x: 1.0, y: 2.0 }));
    assert!(sim.peers[0].down.bytes_offered() - rested <= 20);
}

#[test]
fn f8_a_large_join_is_paced_and_delays_nobody_else() {
    for (link, seed) in links().take(2) {
        let mut sim = start(
            ServerSettings::default(),
            None,
            (Conditions::default(), seed),
        );
        let clock = sim.world.spawn((Replicated::new(), Health(0)));
        scatter(&mut sim, 60_000, 5000.0);
        sim.settle().unwrap();
        sim.connect(observer(), link);
        let mut ticks_with_arrivals = 0;
        for tick in 1..300 {
            let (entities, bytes) = (sim.peers[1].world.len(), sim.peers[1].down.bytes_offered());
            set(&mut sim, clock, Health(tick));
            sim.step();
            assert_eq!(copy(&sim, clock), Some(Health(tick)));
            assert!(sim.peers[1].down.bytes_offered() - bytes <= 104_500);
            ticks_with_arrivals += u32::from(sim.peers[1].world.len() > entities);
        }
        assert!(ticks_with_arrivals > 3);
        assert_eq!(sim.peers[1].world.len(), 60_001);
    }
}

#[test]
fn f9_a_replica_that_the_game_despawns_returns_at_its_next_change() {
    for link in links() {
        let mut sim = start(ServerSettings::default(), None, link);
        let [entity, doomed] =
            [1, 2].map(|health| sim.world.spawn((Replicated::new(), Health(health), Frozen)));
        sim.settle().unwrap();
        // Clearing makes handles repeat, so the game's own entities must not be taken for replicas.
        sim.peers[0].world.clear();
        let own = [7, 8].map(|health| sim.peers[0].world.spawn((Health(health),)));
        set(&mut sim, entity, Health(3));
        sim.world.despawn(doomed).unwrap();
        sim.settle().unwrap();
        assert_eq!(
            (copy(&sim, entity), copy(&sim, entity)),
            (Some(Health(3)), Some(Frozen))
        );
        assert_eq!(
            own.map(|own| sim.peers[0].world.get::<&Health>(own).unwrap().0),
            [7, 8]
        );
    }
}

#[test]
fn f10_a_reconnecting_client_has_no_ghosts_and_no_duplicates() {
    on_every_link(|sim| {
        let entities = scatter(sim, 100, 50.0);
        sim.settle().unwrap();
        sim.peers[0].client.disconnect();
        entities[..40]
            .iter()
            .for_each(|&entity| sim.world.despawn(entity).unwrap());
        sim.settle().unwrap();
        sim.connect(observer(), sim.peers[0].down.conditions);
        sim.peers[1].world = std::mem::take(&mut sim.peers[0].world);
        sim.settle().unwrap();
        assert_eq!(sim.peers[1].world.len(), 60);
    });
}

#[test]
fn f11_order_of_registration_is_free_and_a_mismatch_names_type_and_field() {
    #[derive(Replicate)]
    #[replicate(name = "Position")]
    struct Coarse {
        #[replicate(step = 0.01)]
        x: f32,
        #[replicate(step = 0.5)]
        y: f32,
    }
    for (link, seed) in links() {
        let server = Protocol::builder()
            .component::<Position>()
            .component::<Health>()
            .build()
            .unwrap();
        let reordered = Protocol::builder()
            .component::<Health>()
            .component::<Position>()
            .build()
            .unwrap();
        let different = Protocol::builder()
            .component::<Health>()
            .component::<Coarse>()
            .build()
            .unwrap();
        let mut sim: Sim = Simulation::new(server, ServerSettings::default(), seed);
        sim.connect_with(reordered, observer(), link);
        sim.connect_with(different, observer(), link);
        let entity = sim
            .world
            .spawn((Replicated::new(), Position { x: 1.0, y: 2.0 }, Health(3)));
        sim.settle().unwrap();
        assert_eq!(
            (copy(&sim, entity), copy(&sim, entity)),
            (Some(Position { x: 1.0, y: 2.0 }), Some(Health(3)))
        );
        let [ClientEvent::Disconnected(DisconnectReason::ProtocolMismatch(text))] =
            &sim.peers[1].events[..]
        else {
            panic!("{:?}", sim.peers[1].events);
        };
        assert!(
            text.contains("`Position`") && text.contains("`y`"),
            "{text}"
        );
    }
}

#[test]
fn f27_changes_undone_within_a_round_trip_leave_no_trace() {
    on_every_link(|sim| {
        let entity = sim.world.spawn((Replicated::new(), Health(100)));
        sim.settle().unwrap();
        let link = sim.peers[0].up.conditions;
        sim.peers[0].up.conditions = link.loss(1.0);
        set(sim, entity, Health(90));
        let brief = spawn_at(sim, 0.0, 0.0);
        let first = intercept(sim);
        deliver(sim, &first);
        set(sim, entity, Health(100));
        sim.world.despawn(brief).unwrap();
        intercept(sim);
        assert_eq!(
            (copy(sim, entity), sim.peers[0].world.len()),
            (Some(Health(90)), 2)
        );
        sim.peers[0].up.conditions = link;
        sim.settle().unwrap();
        assert_eq!(
            (copy(sim, entity), sim.peers[0].world.len()),
            (Some(Health(100)), 1)
        );
    });
}

#[test]
fn f28_either_half_of_a_move_may_be_lost_or_late() {
    for (lost, despawns) in (0..4).flat_map(|lost| [(lost, false), (lost, true)]) {
        on_every_link(|sim| {
            // A datagram's worth of noise between the two blocks puts the halves into two.
            let entity = sim.world.spawn((Replicated::new(), Health(1)));
            sim.step();
            scatter(sim, 300, 10.0);
            sim.settle().unwrap();
            set(sim, entity, Frozen);
            jiggle(sim, 1e4);
            let datagrams = intercept(sim);
            assert!(datagrams.len() >= 2, "both halves travel apart");
            let (late, prompt): (Vec<_>, Vec<_>) = (0..)
                .zip(datagrams)
                .partition(|(index, _)| lost >> (*index as u32).min(1) & 1 == 1);
            deliver(
                sim,
                &prompt
                    .into_iter()
                    .map(|(_, bytes)| bytes)
                    .collect::<Vec<_>>(),
            );
            if despawns {
                sim.world.despawn(entity).unwrap();
            }
            sim.run(4);
            deliver(
                sim,
                &late.into_iter().map(|(_, bytes)| bytes).collect::<Vec<_>>(),
            );
            sim.settle().unwrap();
            assert_eq!(spawns_and_despawns(sim), (301, usize::from(despawns)));
        });
    }
}

#[test]
fn f29_a_cleared_replaced_or_restored_world_gets_fresh_ids() {
    on_every_link(|sim| {
        let mut newest = 0;
        let mut expect_fresh = |sim: &mut Sim, count: usize| {
            sim.settle().unwrap();
            let ids: Vec<_> = sim.peers[0]
                .client
                .entities()
                .map(|(id, _)| id.to_bits())
                .collect();
            assert!(
                ids.len() == count && ids.iter().all(|&id| id > newest),
                "{ids:?} after {newest}"
            );
            newest = ids.into_iter().max().unwrap();
        };
        scatter(sim, 70, 9.0);
        expect_fresh(sim, 70);
        sim.world.clear();
        scatter(sim, 70, 9.0);
        expect_fresh(sim, 70);
        let saved = std::mem::replace(&mut sim.world, World::new());
        sim.world.spawn((Replicated::new(), Health(1)));
        scatter(sim, 4, 9.0);
        expect_fresh(sim, 5);
        sim.world = saved;
        expect_fresh(sim, 70);
    });
}

#[test]
fn f30_a_large_entity_advances_in_whole_states_and_holds_up_no_small_one() {
    for link in [
        (Conditions::default(), 0),
        (Conditions::rough(), 1),
        (Conditions::rough(), 2),
    ] {
        let mut sim = start(ServerSettings::default(), Some(checker()), link);
        let [large, small] = [0, 0].map(|_| {
            sim.world
                .spawn((Replicated::new(), Health(0), Label(String::new())))
        });
        let (mut random, mut states) = (
            fastrand::Rng::with_seed(1),
            std::collections::BTreeSet::new(),
        );
        for tick in 1..=240 {
            set(
                &mut sim,
                large,
                Label((0..100_000).map(|_| random.alphabetic()).collect()),
            );
            [large, small]
                .into_iter()
                .for_each(|entity| set(&mut sim, entity, Health(tick)));
            sim.step();
            states.extend(copy::<Health>(&sim, large).map(|health| health.0));
            assert!(
                tick < 30 || copy::<Health>(&sim, small).unwrap().0 + 15 > tick,
                "held up at tick {tick}"
            );
        }
        assert!(states.len() >= 4, "it advanced only to {states:?}");
        sim.settle().unwrap();
    }
}
