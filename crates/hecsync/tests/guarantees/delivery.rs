//! Whole ticks: `every-tick`, dashboards and lag.

use hecsync::{ClientEvent, Delivery, DisconnectReason, ServerSettings};
use hecsync_sim::Conditions;

use crate::model::*;
use crate::support::*;

fn moving(settings: ServerSettings, delivery: Delivery, (link, seed): (Conditions, u64)) -> Sim {
    let mut sim = Sim::new(protocol(), settings, seed);
    sim.check_with(checker());
    sim.connect(observer().delivery(delivery), link);
    scatter(&mut sim, 100, 50.0);
    sim.settle().unwrap();
    sim.peers[0].events.clear();
    sim
}

fn run(sim: &mut Sim, ticks: u32) -> Vec<u64> {
    for _ in 0..ticks {
        jiggle(sim, 1.0);
        sim.step();
    }
    let ticks = sim.peers[0]
        .events
        .drain(..)
        .filter_map(|event| match event {
            ClientEvent::Tick(tick) => Some(tick),
            _ => None,
        });
    ticks.collect()
}

#[test]
fn g9_every_tick_arrives_whole_and_in_order() {
    for link in links() {
        let ticks = run(
            &mut moving(ServerSettings::default(), Delivery::EveryTick, link),
            150,
        );
        assert!(
            ticks.len() > 110 && ticks.windows(2).all(|pair| pair[1] == pair[0] + 1),
            "{ticks:?}"
        );
    }
}

#[test]
fn every_nth_tick_arrives_and_so_does_the_last() {
    for link in links() {
        let mut sim = moving(ServerSettings::default(), Delivery::EveryNth(7), link);
        let ticks = run(&mut sim, 100);
        assert!(
            ticks.len() > 9 && ticks.windows(2).all(|pair| pair[1] == pair[0] + 7),
            "{ticks:?}"
        );
        sim.server.set_paused(true);
        (0..90).for_each(|_| sim.wait());
        assert_eq!(
            sim.peers[0].client.whole_tick(),
            Some(sim.server.current_tick())
        );
        assert!(
            sim.server
                .connection_stats(sim.peers[0].connection)
                .unwrap()
                .settled
        );
    }
}

#[test]
fn a_dashboard_keeps_its_own_rate_and_skips_what_it_misses() {
    let mut sim = moving(
        ServerSettings::default(),
        Delivery::Dashboard(ms(500)),
        (Conditions::default(), 0),
    );
    assert!((9..=10).contains(&run(&mut sim, 150).len()));
    sim.peers[0].stalled = true;
    run(&mut sim, 150);
    sim.peers[0].stalled = false;
    let ticks = run(&mut sim, 5);
    assert!(ticks.len() == 2 && ticks[1] - ticks[0] > 130, "{ticks:?}");
}

#[test]
fn g7_lag_is_exposed_and_an_observer_too_far_behind_is_dropped() {
    let settings = ServerSettings::default().max_backlog_bytes(20_000);
    let mut sim = moving(settings, Delivery::EveryTick, (Conditions::default(), 0));
    sim.connect(observer(), Conditions::default());
    sim.peers[0].up.conditions = Conditions::default().loss(1.0);
    run(&mut sim, 20);
    assert!(
        (20..=21).contains(
            &sim.server
                .connection_stats(sim.peers[0].connection)
                .unwrap()
                .lag_ticks
        )
    );
    for _ in 0..100 {
        jiggle(&mut sim, 1.0);
        sim.step();
    }
    assert!(matches!(
        sim.peers[0].events.last(),
        Some(ClientEvent::Disconnected(DisconnectReason::TooSlow))
    ));
    assert_eq!(
        sim.peers[1].client.whole_tick(),
        Some(sim.server.current_tick())
    );
}

#[test]
fn g9_a_tick_is_not_whole_without_an_entity_whose_end_was_heard_of_first() {
    let mut sim = start(
        ServerSettings::default(),
        Some(checker()),
        (Conditions::default(), 0),
    );
    let entity = spawn_at(&mut sim, 0.0, 0.0);
    let spawn = intercept(&mut sim);
    set(&mut sim, entity, Frozen);
    let moved = intercept(&mut sim);
    sim.world.despawn(entity).unwrap();
    let end = intercept(&mut sim);
    sim.peers[0].events.clear();
    deliver(&mut sim, &[end, spawn, moved].concat());
    let gone = sim.server.current_tick();
    let ticks = run(&mut sim, 3);
    assert!(!ticks.is_empty() && ticks[0] >= gone, "{ticks:?}");
}
