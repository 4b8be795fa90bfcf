//! What is predicted, when it is corrected, and what a replay touches.

use hecsync::hecs::Entity;
use hecsync::prediction::{Predicted, Step, Stepped};
use hecsync::*;
use hecsync_sim::Checker;

use super::game::*;

fn push(sim: &mut Sim, entity: Entity, metres: f64) {
    sim.world.get::<&mut X>(entity).unwrap().0 += metres;
}

#[test]
fn n8_n12_with_no_missed_input_ten_thousand_ticks_replay_nothing() {
    for (link, ticks) in links().into_iter().zip([10_000, 1000, 1000]) {
        let (mut sim, mut random) = (start(link), fastrand::Rng::with_seed(link.1));
        let (mut last_miss, mut checked) = (None, 0);
        for tick in 0..ticks {
            (controls(&mut sim).walk, controls(&mut sim).lean) =
                (random.i8(-1..=1), random.f32() * 3.0);
            let before = sim.peers[0].client.prediction_stats();
            let missed = input_stats(&sim).missed;
            sim.step();
            forget(&mut sim);
            last_miss = if input_stats(&sim).missed > missed {
                Some(tick)
            } else {
                last_miss
            };
            if last_miss.is_none_or(|miss| tick > miss + 20) && (link.1 == 1 || tick > 20) {
                let after = sim.peers[0].client.prediction_stats();
                assert_eq!(
                    (after.corrections, after.replayed_ticks),
                    (before.corrections, before.replayed_ticks)
                );
                checked += 1;
            }
        }
        assert!(
            checked == ticks || link.1 > 1 && checked > ticks / 2,
            "{checked}"
        );
    }
}

#[test]
fn n9_skipped_fields_and_local_state_roll_back() {
    for link in links() {
        let mut sim = start(link);
        let counted = |sim: &Sim| {
            let world = &sim.peers[0].world;
            [
                get::<Gun>(world, me(sim)).ticks,
                get::<Age>(world, me(sim)).0,
            ]
            .map(|count| predicted_tick(sim) - count)
        };
        let (before, entity) = (counted(&sim), player(&sim, 0));
        for _ in 0..10 {
            push(&mut sim, entity, 1.0);
            sim.run(6);
        }
        assert!(
            sim.peers[0]
                .game
                .steps
                .iter()
                .filter(|step| step.is_replay)
                .count()
                > 20
        );
        assert_eq!(counted(&sim), before);
    }
}

#[test]
fn n9_rounding_swallows_motion_of_under_half_a_step() {
    let creep = |step: &mut Step<Controls>| {
        step.world.get::<&mut X>(step.entity).unwrap().0 += 0.14 * step.seconds
    };
    let protocol = Protocol::builder()
        .component_with(ComponentSettings::<X>::new().predicted())
        .input(creep);
    let mut sim: hecsync_sim::Simulation =
        hecsync_sim::Simulation::new(protocol.build().unwrap(), ServerSettings::default(), 1);
    let entity = sim.world.spawn((Replicated::new(), X(0.0), Stepped));
    sim.run(300);
    assert_eq!(get::<X>(&sim.world, entity), X(0.0));
}

#[test]
fn n10_g2_the_checker_hooks_and_recordings_see_only_confirmed_values() {
    for (link, seed) in links() {
        let mut sim = Sim::new(protocol(), ServerSettings::default(), seed);
        sim.check_with(Checker::new().exact::<X>().exact::<Spin>());
        join(
            &mut sim,
            ClientSettings::default().delivery(Delivery::EveryTick),
            link,
        );
        let mut recorder = Recorder::new(Vec::new());
        controls(&mut sim).walk = 1;
        for _ in 0..40 {
            controls(&mut sim).fire.press();
            sim.step();
            recorder.record(&sim.peers[0].client).unwrap();
            let shots = get::<Gun>(&sim.world, player(&sim, 0)).shots;
            assert!(sim.peers[0].game.hooks.iter().all(|&seen| seen <= shots));
        }
        let Sim { peers, world, .. } = &sim;
        let confirmed = peers[0].client.confirmed::<X>(me(&sim)).unwrap();
        let predicted = get::<X>(&peers[0].world, me(&sim));
        assert!(
            confirmed.0 <= get::<X>(world, player(&sim, 0)).0
                && predicted.0 > get::<X>(world, player(&sim, 0)).0
        );
        assert!(peers[0].game.hooks.len() > 5);

        let file = std::io::Cursor::new(recorder.finish(&peers[0].client).unwrap());
        let mut playback =
            Playback::open(file, PlaybackSettings::default().protocol(protocol())).unwrap();
        let mut played = hecs::World::new();
        while playback.next_tick(&mut played).unwrap().is_some() {}
        assert_eq!(Vec::from_iter(played.query_mut::<&X>()), [&confirmed]);
    }
}

#[test]
fn n10_prediction_is_chosen_for_each_entity() {
    for link in links() {
        let mut sim = start(link);
        let ball = sim.world.spawn((Replicated::new(), X(0.0), Ball, Stepped));
        sim.run(30);
        let (replica, own) = (sim.replica(0, ball).unwrap(), me(&sim));
        let is_ahead =
            |sim: &Sim| get::<X>(&sim.peers[0].world, replica).0 > get::<X>(&sim.world, ball).0;
        assert!(!is_ahead(&sim) && count::<Predicted>(&sim.peers[0].world) == 1);
        sim.peers[0]
            .client
            .set_predicted(replica, Some(true))
            .unwrap();
        sim.peers[0].client.set_predicted(own, Some(false)).unwrap();
        sim.run(3);
        assert!(is_ahead(&sim) && !sim.peers[0].world.satisfies::<&Predicted>(own));
        sim.peers[0].client.set_predicted(replica, None).unwrap();
        sim.step();
        assert!(!is_ahead(&sim) && count::<Predicted>(&sim.peers[0].world) == 0);
    }
}

#[test]
fn n11_a_player_that_is_blocked_is_corrected_although_no_tick_is_whole() {
    for (link, most) in links().into_iter().zip([14, 20, 40]) {
        let mut sim = start_with(
            ServerSettings::default().budget(8000),
            ClientSettings::default(),
            link,
        );
        let movers = Vec::from_iter(
            sim.world
                .spawn_batch((0..3000).map(|n| (Replicated::new(), X(n.into())))),
        );
        let (entity, mut random) = (player(&sim, 0), fastrand::Rng::with_seed(1));
        sim.world.remove_one::<Spin>(entity).unwrap();
        set(&mut sim.world, entity, Stuck);
        let mut step = |sim: &mut Sim| {
            movers
                .iter()
                .for_each(|&mover| push(sim, mover, random.f64()));
            sim.step();
        };
        (0..30).for_each(|_| step(&mut sim));
        controls(&mut sim).walk = 1;
        for _ in 0..120 {
            step(&mut sim);
            assert!(get::<X>(&sim.peers[0].world, me(&sim)).0 < SPEED * f64::from(most));
            assert_eq!(sim.peers[0].client.whole_tick(), None);
        }
    }
}

#[test]
fn n12_a_rollback_steps_the_predicted_entities_alone() {
    let steps = [1000, 20_000].map(|replicas| {
        let mut sim = Sim::new(protocol(), ServerSettings::default().rate_control(false), 1);
        sim.world
            .spawn_batch((0..replicas).map(|n| (Replicated::new(), X(n.into()))))
            .for_each(drop);
        join(&mut sim, ClientSettings::default(), clean());
        let (entity, before) = (player(&sim, 0), sim.peers[0].client.prediction_stats());
        push(&mut sim, entity, 1.0);
        sim.run(20);
        let after = sim.peers[0].client.prediction_stats();
        assert!(
            sim.peers[0]
                .game
                .steps
                .iter()
                .all(|step| step.entity == me(&sim))
        );
        (
            after.corrections - before.corrections,
            after.replayed_steps - before.replayed_steps,
            sim.peers[0].world.len() as i32 - replicas,
        )
    });
    assert!(
        steps
            .iter()
            .all(|&(corrections, steps, others)| corrections == 1
                && (4..=9).contains(&steps)
                && others == 1),
        "{steps:?}"
    );
}

#[test]
fn n13_n14_a_rider_and_its_vehicle_agree_at_every_frame() {
    for link in links() {
        let mut sim = Sim::new(protocol(), ServerSettings::default(), link.1);
        // It has the lower id, and so is stepped first.
        let vehicle = sim.world.spawn((Replicated::new(), X(50.0)));
        join(&mut sim, ClientSettings::default(), link.0);
        let (rider, id) = (player(&sim, 0), sim.server.id(&sim.world, vehicle).unwrap());
        sim.server
            .set_owner(&sim.world, vehicle, Some(sim.peers[0].connection))
            .unwrap();
        set(&mut sim.world, rider, Riding(id));
        controls(&mut sim).walk = 1;
        sim.run(40);
        for tick in 0..200 {
            if tick % 11 == 0 {
                push(&mut sim, vehicle, 0.5);
            }
            sim.step();
            let world = &sim.peers[0].world;
            assert_eq!(
                get::<X>(world, me(&sim)),
                get::<X>(world, sim.replica(0, vehicle).unwrap())
            );
        }
        assert!(corrections(&sim) >= 18);
    }
}

#[test]
fn n13_an_entity_is_replayed_from_its_first_state_only() {
    for link in links() {
        let mut sim = start(link);
        let (entity, first) = (player(&sim, 0), sim.server.current_tick() + 3);
        push(&mut sim, entity, 1.0);
        sim.run(2);
        let ball = sim.world.spawn((Replicated::new(), X(0.0), Ball));
        sim.server
            .set_owner(&sim.world, ball, Some(sim.peers[0].connection))
            .unwrap();
        for _ in 0..30 {
            push(&mut sim, entity, 1.0);
            sim.step();
            if let Some(replica) = sim.replica(0, ball) {
                assert_eq!(
                    get::<X>(&sim.peers[0].world, replica).0,
                    (predicted_tick(&sim) + 1 - first) as f64
                );
            }
        }
        assert!(
            sim.peers[0]
                .game
                .steps
                .iter()
                .all(|step| step.entity == me(&sim) || step.tick > first)
        );
    }
}

#[test]
fn n14_an_unpredicted_entity_is_read_at_its_latest_state() {
    for link in links() {
        let mut sim = start(link);
        let lift = sim.world.spawn((Replicated::new(), X(0.0), Ball, Stepped));
        let rider = player(&sim, 0);
        sim.run(30);
        let id = sim.server.id(&sim.world, lift).unwrap();
        set(&mut sim.world, rider, Riding(id));
        sim.run(30);
        for _ in 0..60 {
            sim.step();
            let (peer, replica) = (&sim.peers[0], sim.replica(0, lift).unwrap());
            assert_eq!(
                Some(get::<X>(&peer.world, replica)),
                peer.client.confirmed(replica)
            );
            assert!(get::<X>(&peer.world, me(&sim)).0 <= get::<X>(&peer.world, replica).0);
        }
        assert!(corrections(&sim) > 20);
    }
}

#[test]
fn n15_a_confirmation_from_outside_the_history_is_taken() {
    for link in links() {
        // The server's numbers leap past all that was predicted.
        let mut sim = start(link);
        let entity = player(&sim, 0);
        push(&mut sim, entity, 60.0);
        sim.server
            .tick_at(sim.now, &mut sim.world, sim.server.current_tick() + 500);
        until(&mut sim, |sim| {
            sim.peers[0].client.confirmed(me(sim)) == Some(X(60.0))
        });
        assert_eq!(get::<X>(&sim.peers[0].world, me(&sim)), X(60.0));

        // Whole ticks come so seldom that each is older than the history by the next.
        let settings = ClientSettings::default().delivery(Delivery::Dashboard(ms(1500)));
        let mut sim = start_with(ServerSettings::default(), settings, link);
        let ball = sim.world.spawn((Replicated::new(), X(7.0)));
        until(&mut sim, |sim| sim.replica(0, ball).is_some());
        sim.run(35);
        let replica = sim.replica(0, ball).unwrap();
        sim.peers[0]
            .client
            .set_predicted(replica, Some(true))
            .unwrap();
        forget(&mut sim);
        sim.step();
        let replayed = sim.peers[0]
            .game
            .steps
            .iter()
            .filter(|step| step.entity == replica && step.is_replay);
        assert!((1..=30).contains(&replayed.count()));
        assert_eq!(get::<X>(&sim.peers[0].world, replica), X(7.0));
    }
}

#[test]
fn n20_the_old_owners_waiting_inputs_stop_with_its_ownership() {
    for link in links() {
        let mut sim = start(link);
        let other = join(&mut sim, ClientSettings::default(), link.0);
        let jeep = sim.world.spawn((Replicated::new(), X(0.0)));
        sim.server
            .set_owner(&sim.world, jeep, Some(sim.peers[0].connection))
            .unwrap();
        controls(&mut sim).walk = 1;
        sim.run(30);
        let at = get::<X>(&sim.world, jeep);
        sim.server
            .set_owner(&sim.world, jeep, Some(sim.peers[other].connection))
            .unwrap();
        sim.run(40);
        assert!(at.0 > 2.0 && get::<X>(&sim.world, jeep) == at);
        for (peer, is_predicted) in [(0, false), (other, true)] {
            let (world, replica) = (&sim.peers[peer].world, sim.replica(peer, jeep).unwrap());
            assert_eq!(
                (
                    get::<X>(world, replica),
                    world.satisfies::<&Predicted>(replica)
                ),
                (at, is_predicted)
            );
        }
    }
}

#[test]
fn n20_a_component_cannot_be_both_predicted_and_written_by_its_owner() {
    let both = ComponentSettings::<X>::new().predicted().owner_writes();
    let error = Protocol::builder()
        .component_with(both)
        .input(|_: &mut Step<Controls>| {})
        .build()
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "`X` cannot be both predicted and written by its owner"
    );
}
