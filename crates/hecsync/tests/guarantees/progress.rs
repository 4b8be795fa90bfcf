//! G10: every wait ends, and what waits for an observer is bounded by what it may see.

use std::time::Duration;

use hecsync::hecs::Entity;
use hecsync::{
    ClientEvent, ClientSettings, ConnectionStats, Delivery, DisconnectReason, Replicated,
    ServerEvent, ServerSettings,
};
use hecsync_sim::Conditions;

use crate::model::*;
use crate::support::*;

/// A clean link, and a lossy, reordering one.
fn two_links() -> impl Iterator<Item = (Conditions, u64)> {
    links().take(2)
}

fn join(settings: ServerSettings, client: ClientSettings, (link, seed): (Conditions, u64)) -> Sim {
    let mut sim = Sim::new(protocol(), settings, seed);
    sim.connect(client, link);
    sim.settle().unwrap();
    sim
}

fn stats(sim: &Sim) -> ConnectionStats {
    (sim.server.connection_stats(sim.peers[0].connection)).expect("it was dropped")
}

fn seconds_until(sim: &mut Sim, mut step: impl FnMut(&mut Sim) -> bool) -> f64 {
    let start = sim.now;
    while !step(sim) {
        assert!(
            sim.now - start < Duration::from_secs(200),
            "it never happened"
        );
        sim.step();
    }
    (sim.now - start).as_secs_f64()
}

fn seconds_to_rest(sim: &mut Sim) -> f64 {
    sim.step();
    seconds_until(sim, |sim| stats(sim).at_rest)
}

fn send_megabytes(sim: &mut Sim, count: u32) {
    for number in 0..count {
        let letter = Letter(number, vec![7; 1 << 20]);
        sim.server.send(sim.peers[0].connection, &letter).unwrap();
    }
}

fn letters(sim: &Sim) -> usize {
    let is_letter = |event: &&ClientEvent| matches!(event, ClientEvent::Message(_));
    sim.peers[0].events.iter().filter(is_letter).count()
}

fn bells(sim: &mut Sim, count: u32) -> Vec<Entity> {
    Vec::from_iter((0..count).map(|_| sim.world.spawn((Replicated::new(), Bell(0)))))
}

#[test]
fn f31_a_call_waits_for_nothing_that_is_behind_it() {
    // Each fills the client's inbox, with bytes or with calls, before the entities go.
    for (calls, megabytes, plainly) in [(1, 9, false), (1, 9, true), (70_000, 0, false)] {
        for (delivery, link) in [Delivery::Latest, Delivery::EveryTick]
            .into_iter()
            .flat_map(|d| two_links().map(move |l| (d, l)))
        {
            let mut sim = join(
                ServerSettings::default(),
                observer().delivery(delivery),
                link,
            );
            let entities = bells(&mut sim, calls);
            sim.settle().unwrap();
            for (number, &entity) in (0..).zip(&entities) {
                Bell::ring(&mut sim.server, entity, number * 2 + 1).unwrap();
            }
            send_megabytes(&mut sim, megabytes);
            if plainly {
                intercept(&mut sim);
            }
            for entity in entities {
                match plainly {
                    true => sim.world.despawn(entity).unwrap(),
                    false => sim.despawn(entity).unwrap(),
                }
            }
            sim.settle().unwrap();
            let peer = &sim.peers[0];
            assert!(
                peer.game
                    .rings
                    .iter()
                    .copied()
                    .eq((0..calls).map(|n| n * 2 + 1))
            );
            assert_eq!((letters(&sim), peer.world.len()), (megabytes as usize, 0));
        }
    }
}

#[test]
fn f32_churn_under_a_budget_leaves_no_backlog_and_converges_like_a_join() {
    const WORLD: usize = 2000;
    for (replaces, link) in two_links().flat_map(|link| [(false, link), (true, link)]) {
        let mut sim = join(ServerSettings::default().budget(6000), observer(), link);
        let mut entities = scatter(&mut sim, WORLD, 1000.0);
        let join_seconds = seconds_to_rest(&mut sim);
        let mut random = fastrand::Rng::with_seed(link.1);
        for _ in 0..900 {
            for _ in 0..40 {
                let entity = &mut entities[random.usize(..WORLD)];
                if replaces {
                    sim.despawn(*entity).unwrap();
                    *entity = spawn_at(&mut sim, random.f32() * 1000.0, 0.0);
                } else if sim.world.remove_one::<Frozen>(*entity).is_err() {
                    set(&mut sim, *entity, Frozen);
                }
            }
            sim.step();
            let stats = stats(&sim);
            assert!(stats.link.backlog_bytes < 100 && stats.unacknowledged_entities <= WORLD);
            assert!(sim.peers[0].world.len() as usize <= WORLD * 3 / 2);
        }
        assert!(replaces || spawns_and_despawns(&sim).1 == 0);
        let seconds = seconds_to_rest(&mut sim);
        assert!(
            seconds <= 3.0 * join_seconds,
            "{seconds} s, and a join {join_seconds}"
        );
        assert_eq!(sim.peers[0].world.len() as usize, WORLD);
    }
}

#[test]
fn f32_a_final_state_goes_only_to_an_observer_that_was_sent_the_entity() {
    on_every_link(|sim| {
        let unseen = sim.world.spawn((Replicated::new(), Health(1)));
        sim.despawn(unseen).unwrap();
        sim.settle().unwrap();
        assert_eq!(spawns_and_despawns(sim), (0, 0));
    });
}

#[test]
fn f33_no_number_of_moves_despawns_what_stays_in_view() {
    for link in two_links() {
        let mut sim = join(ServerSettings::default(), observer(), link);
        let entities = scatter(&mut sim, 70_000, 1000.0);
        sim.settle().unwrap();
        let connection = sim.peers[0].connection;
        sim.server.set_budget(connection, Some(200_000)).unwrap();
        entities
            .iter()
            .for_each(|&entity| set(&mut sim, entity, Frozen));
        sim.run(5);
        (entities.iter().step_by(2)).for_each(|&entity| set(&mut sim, entity, Health(1)));
        sim.settle().unwrap();
        assert_eq!(spawns_and_despawns(&sim), (70_000, 0));
        assert_eq!(
            sim.peers[0].world.query_mut::<&Frozen>().into_iter().len(),
            70_000
        );
    }
}

#[test]
fn f34_a_join_that_is_larger_than_the_backlog_limit_completes() {
    const LIMIT: usize = 200_000;
    for delivery in [Delivery::Latest, Delivery::EveryTick] {
        for (link, seed) in two_links() {
            let mut sim = Sim::new(
                protocol(),
                ServerSettings::default().max_backlog_bytes(LIMIT),
                seed,
            );
            for _ in 0..1000 {
                sim.world
                    .spawn((Replicated::new(), Label("x".repeat(4096))));
            }
            let link = link.bottleneck(500_000, ms(100));
            sim.connect(observer().delivery(delivery), link);
            seconds_until(&mut sim, |sim| sim.server.is_ready(sim.peers[0].connection));
            seconds_until(&mut sim, |sim| {
                // A whole tick is one piece, but single values go only as the link has room.
                assert!(stats(sim).link.backlog_bytes < 1_500_000 || delivery != Delivery::Latest);
                sim.peers[0].client.has_joined()
            });
            assert_eq!(sim.peers[0].world.len(), 1000);
        }
    }
}

#[test]
fn too_slow_is_for_a_peer_that_makes_no_progress_or_a_game_that_outruns_its_link() {
    for (link, seed) in two_links() {
        let run = |burst: u32, bytes_per_tick: usize, stalls: bool| {
            let settings = ServerSettings::default().max_backlog_bytes(1 << 20);
            let mut sim = join(
                settings,
                observer(),
                (link.bottleneck(500_000, ms(100)), seed),
            );
            sim.peers[0].stalled = stalls;
            send_megabytes(&mut sim, burst);
            for _ in 0..if stalls { 200 } else { 900 } {
                let _ =
                    (sim.server).send(sim.peers[0].connection, &Letter(0, vec![7; bytes_per_tick]));
                sim.step();
            }
            let is_end = |e: &ServerEvent| {
                matches!(e, ServerEvent::Disconnected(_, DisconnectReason::TooSlow))
            };
            sim.events.iter().any(is_end)
        };
        assert!(!run(3, 1000, false), "a burst that it works off");
        assert!(run(3, 0, true), "no progress");
        assert!(run(0, 20_000, false), "more than the link carries");
        assert!(run(5, 0, false), "more than four times the limit");
    }
}

#[test]
fn f35_a_removal_waits_only_for_calls_on_its_own_entity() {
    for (link, seed) in two_links() {
        let link = link.bottleneck(500_000, ms(100));
        let mut sim = join(ServerSettings::default(), observer(), (link, seed));
        let [speaker, plain, with_state, called] = bells(&mut sim, 4)[..] else {
            unreachable!()
        };
        sim.settle().unwrap();
        send_megabytes(&mut sim, 4);
        Bell::ring(&mut sim.server, called, 1).unwrap();
        set(&mut sim, with_state, Bell(5));
        sim.world.despawn(plain).unwrap();
        [with_state, called]
            .into_iter()
            .for_each(|entity| sim.despawn(entity).unwrap());
        let seconds = seconds_until(&mut sim, |sim| {
            Bell::ring(&mut sim.server, speaker, 3).unwrap();
            sim.peers[0].world.len() <= 2
        });
        assert!(seconds < 2.0 && letters(&sim) == 0, "{seconds} s");
        seconds_until(&mut sim, |sim| sim.peers[0].world.len() == 1);
        assert_eq!(
            (letters(&sim), sim.peers[0].game.rings.first()),
            (4, Some(&1))
        );
    }
}

#[test]
fn f41_what_an_observer_owns_or_is_called_on_leaves_a_share_for_the_rest() {
    for (count, link) in two_links().flat_map(|link| [(200, link), (1000, link)]) {
        let mut sim = join(ServerSettings::default().budget(1600), observer(), link);
        let connection = sim.peers[0].connection;
        for entity in scatter(&mut sim, count, 100.0) {
            (sim.server.set_owner(&sim.world, entity, Some(connection))).unwrap();
        }
        sim.settle().unwrap();
        for _ in 0..60 {
            jiggle(&mut sim, 1.0);
            sim.step();
        }
        let other = sim.world.spawn((Replicated::new(), Health(1)));
        let seconds = seconds_until(&mut sim, |sim| {
            jiggle(sim, 1.0);
            sim.replica(0, other).is_some()
        });
        assert!(seconds < 5.0, "{seconds} s");
    }
}

#[test]
fn g10_a_move_is_settled_by_a_chunk_that_is_too_old_to_become_a_baseline() {
    // A baseline is given up after 64 losses. One of these outages ends just before that is known.
    for outage in 55..70 {
        let link = Conditions::default().delay(ms(80));
        let mut sim = join(
            ServerSettings::default().rate_control(false),
            observer(),
            (link, 0),
        );
        let [mover, walker] = [0.0, 1.0].map(|x| spawn_at(&mut sim, x, 0.0));
        set(&mut sim, walker, Frozen);
        sim.settle().unwrap();
        set(&mut sim, mover, Frozen);
        for tick in 0..=outage {
            sim.peers[0].down.conditions = link.loss(f64::from(tick < outage));
            jiggle(&mut sim, 1.0);
            sim.step();
        }
        sim.settle().unwrap();
    }
}
