//! Byte budgets, priority and update rates.

use std::time::Duration;

use hecsync::hecs::Entity;
use hecsync::{ClientEvent, Interest, Replicated, Scope, ServerSettings, Viewpoint};
use hecsync_sim::Conditions;

use crate::model::*;
use crate::support::*;

fn crowd(link: (Conditions, u64)) -> (Sim, Vec<Entity>) {
    let interest = Interest::new().distance_2d(300.0, |p: &Position| [p.x, p.y]);
    let mut sim = start(
        ServerSettings::default()
            .interest(interest)
            .rate_control(false),
        None,
        link,
    );
    sim.server
        .set_viewpoints(sim.peers[0].connection, [Viewpoint::at([0.0; 3])])
        .unwrap();
    let entities = scatter(&mut sim, 3000, 400.0);
    sim.settle().unwrap();
    (sim, entities)
}

/// Runs with everything moving, and returns the mean and worst age of each group, in ticks.
fn ages<const N: usize>(sim: &mut Sim, ticks: u32, groups: [&[Entity]; N]) -> [(f64, u64); N] {
    let mut ages = [(0.0, 0); N];
    for _ in 0..ticks {
        jiggle(sim, 0.3);
        sim.step();
        sim.peers[0].events.clear();
        for (group, (mean, worst)) in groups.iter().zip(&mut ages) {
            for &entity in *group {
                let age = sim.server.current_tick()
                    - sim.peers[0]
                        .client
                        .entity_tick(sim.replica(0, entity).unwrap())
                        .unwrap();
                (*mean, *worst) = (
                    *mean + age as f64 / group.len() as f64 / f64::from(ticks),
                    age.max(*worst),
                );
            }
        }
    }
    ages
}

#[test]
fn a_tenth_of_the_bytes_is_kept_to_favours_the_near_and_starves_nothing() {
    for link in links().take(3) {
        let (mut sim, mut entities) = crowd(link);
        let (us, before) = (sim.peers[0].connection, sim.peers[0].down.bytes_offered());
        ages(&mut sim, 30, []);
        let budget = (sim.peers[0].down.bytes_offered() - before) / 10;
        sim.server.set_budget(us, Some(budget as u32)).unwrap();
        entities.sort_by_key(|&e| {
            sim.world
                .get::<&Position>(e)
                .map(|p| p.x.hypot(p.y) as u32)
                .unwrap()
        });
        sim.peers[0].down.start_log();
        let [near, far, all] = ages(
            &mut sim,
            400,
            [&entities[..150], &entities[2850..], &entities],
        );
        let reported = sim
            .server
            .connection_stats(us)
            .unwrap()
            .worst_staleness_ticks;
        println!("budget {budget}: near {near:?}, far {far:?}, all {all:?}, reported {reported}");
        assert!(near.0 * 2.0 < far.0);
        assert!(all.1 < 120 && reported <= all.1 && reported * 2 > all.1);

        sim.settle().unwrap();
        assert!(entities.iter().all(|&entity| {
            let (ours, theirs) = (
                copy::<Position>(&sim, entity).unwrap(),
                *sim.world.get::<&Position>(entity).unwrap(),
            );
            close(theirs.x, ours.x) && close(theirs.y, ours.y)
        }));
        let log = sim.peers[0].down.take_log();
        let second = |start| {
            log.iter()
                .filter(|(at, _)| (start..=start + ms(1000)).contains(at))
                .map(|(_, b)| b.len() as u64)
                .sum()
        };
        let busiest: u64 = log.iter().map(|&(at, _)| second(at)).max().unwrap();
        assert!(
            (budget * 9 / 10..=budget).contains(&busiest),
            "{busiest} of {budget}"
        );
    }
}

/// Ticks every `period` and polls every `poll` for `length`, and returns what the server sent.
fn run_slowly(sim: &mut Sim, [period, poll, length]: [Duration; 3]) -> Vec<(Duration, Vec<u8>)> {
    let (end, mut due) = (sim.now + length, sim.now);
    sim.peers[0].down.start_log();
    while sim.now < end {
        sim.server.receive(sim.now, &mut sim.world);
        if sim.now >= due {
            jiggle(sim, 8.0);
            sim.server.tick(sim.now, &mut sim.world);
            due += period;
        }
        let (peer, now) = (&mut sim.peers[0], sim.now);
        sim.server
            .transmit(now, |_, datagram| peer.down.send(now, datagram.bytes));
        for _ in 0..poll.as_millis() / 10 {
            sim.now += ms(10);
            while let Some((arrived, bytes)) = peer.down.receive(sim.now) {
                peer.client.handle_datagram(arrived, &bytes);
            }
            peer.client.receive(sim.now, &mut peer.world);
            peer.client
                .transmit(sim.now, |datagram| peer.up.send(sim.now, datagram.bytes));
        }
        while let Some((arrived, bytes)) = peer.up.receive(sim.now) {
            sim.server.handle_datagram(arrived, peer.connection, &bytes);
        }
    }
    sim.peers[0].down.take_log()
}

/// The mean bytes a second of a server with slow ticks, which may never exceed its budget.
fn slow_rate(link: (Conditions, u64), [period, poll]: [u64; 2], budget: usize) -> usize {
    let settings = ServerSettings::default().tick_rate(1e3 / period as f64);
    let mut sim = start(settings.budget(budget as u32), None, link);
    scatter(&mut sim, budget * period as usize / 2000, 400.0);
    run_slowly(&mut sim, [period, poll, 10_000].map(ms));
    let log = run_slowly(&mut sim, [period, poll, 20_000].map(ms));
    let bytes = |from: usize, length| -> usize {
        let is_inside = |(at, _): &&(Duration, _)| *at < log[from].0 + ms(length);
        let inside = log[from..].iter().take_while(is_inside);
        inside.map(|(_, bytes)| bytes.len()).sum()
    };
    let busiest = (0..log.len()).map(|from| bytes(from, 1000)).max().unwrap();
    assert!(
        busiest <= budget,
        "seed {}, every {period} and {poll} ms: {busiest} of {budget}",
        link.1
    );
    bytes(0, 20_000) / 20
}

#[test]
fn f39_slow_ticks_use_nearly_all_of_a_budget_and_never_more() {
    for link in links().take(2) {
        for (period, poll, budget) in [
            (1000, 10, 100_000),
            (1000, 10, 8000),
            (2500, 10, 30_000),
            (500, 250, 30_000),
            (500, 10, 400_000),
            (200, 200, 100_000),
            (200, 10, 100_000),
        ] {
            let mean = slow_rate(link, [period, poll], budget);
            assert!(
                mean * 100 > budget * 85,
                "seed {}, every {period} and {poll} ms: {mean} of {budget}",
                link.1
            );
        }
    }
}

#[test]
fn f39_so_does_a_server_that_polls_once_a_second() {
    let rates = Vec::from_iter(links().map(|link| slow_rate(link, [1000, 1000], 100_000)));
    // Twenty polls are few: one false sign of congestion on a rough link costs four of them.
    let rough = rates[1..].iter().sum::<usize>() / rates[1..].len();
    assert!(rates[0].min(rough) > 85_000, "{rates:?}");
}

#[test]
fn what_is_owned_or_weighty_and_reliable_messages_go_first() {
    let (mut sim, entities) = crowd((Conditions::default(), 0));
    let us = sim.peers[0].connection;
    let [owned, weighty, plain] = [0.0; 3].map(|y| spawn_at(&mut sim, 200.0, y));
    sim.server.set_owner(&sim.world, owned, Some(us)).unwrap();
    set(&mut sim, weighty, Scope::new().priority(20.0));
    sim.settle().unwrap();
    sim.server.set_budget(us, Some(12_000)).unwrap();
    let [owned, weighty, plain] = ages(&mut sim, 200, [&[owned], &[weighty], &[plain]]);
    assert!(
        owned.1 <= 2 && weighty.0 * 4.0 < plain.0,
        "{owned:?} {weighty:?} {plain:?}"
    );

    sim.server.send(us, &Letter(1, Vec::new())).unwrap();
    sim.run(3);
    assert!(
        sim.peers[0]
            .events
            .iter()
            .any(|event| matches!(event, ClientEvent::Message(_)))
    );
    // A long message takes most of the bytes, and still not all.
    sim.server.send(us, &Letter(2, vec![0; 1 << 20])).unwrap();
    assert!(ages(&mut sim, 900, [&entities])[0].1 < 600);
}

#[test]
fn a_lower_rate_causes_fewer_sends_and_rides_with_others() {
    let mut sim = start(
        ServerSettings::default(),
        Some(checker()),
        (Conditions::default(), 0),
    );
    let labelled = sim
        .world
        .spawn((Replicated::new(), Label(String::new()), Health(0)));
    let slow = sim
        .world
        .spawn((Replicated::new(), Health(0), Scope::new().every(10)));
    let run = |sim: &mut Sim, with_health: bool| {
        let (mut labels, mut healths) = (
            std::collections::BTreeSet::new(),
            std::collections::BTreeSet::new(),
        );
        for tick in 100..160 {
            set(sim, labelled, Label(tick.to_string()));
            set(sim, labelled, Health(if with_health { tick } else { 0 }));
            set(sim, slow, Health(tick));
            sim.step();
            labels.insert(copy::<Label>(sim, labelled).unwrap().0);
            healths.insert(copy::<Health>(sim, slow).unwrap().0);
        }
        sim.settle().unwrap();
        sim.run(10);
        (labels.len(), healths.len())
    };
    assert_eq!(run(&mut sim, false), (20, 6));
    assert_eq!(run(&mut sim, true), (60, 6));
}

#[test]
fn both_ends_count_bits_by_component() {
    let mut sim = start(
        ServerSettings::default().component_stats(true),
        None,
        (Conditions::default(), 0),
    );
    scatter(&mut sim, 100, 50.0);
    ages(&mut sim, 20, []);
    let position = sim.server.protocol().component_id::<Position>().unwrap();
    let stats = sim
        .server
        .connection_stats(sim.peers[0].connection)
        .unwrap();
    let fields: Vec<_> = sim.peers[0]
        .client
        .field_bits()
        .into_iter()
        .filter(|field| field.bits > 0)
        .collect();
    assert_eq!(
        fields
            .iter()
            .map(|field| (field.component, &*field.field))
            .collect::<Vec<_>>(),
        [(position, "x"), (position, "y")]
    );
    let (sent, received) = (
        stats.component_bits[position.index()],
        fields[0].bits + fields[1].bits,
    );
    assert!(
        received <= sent && sent < received + 50 && sent < stats.snapshot_bits,
        "{sent} {received}"
    );
}
