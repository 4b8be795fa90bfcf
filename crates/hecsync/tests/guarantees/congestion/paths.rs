//! Paths that are fast, shallow, shared, very long, or that change.

use hecsync::{ClientEvent, Replicated, ServerSettings, TransportTraits};
use hecsync_sim::Conditions;

use super::bottleneck::Bottleneck;
use super::flow::{Flow, Load};
use super::run;
use crate::model::{Label, Letter, protocol};
use crate::support::*;

/// A clean link, and a lossy, reordering one with several seeds. Each with the share that arrives.
fn paths(delay_ms: u64) -> impl Iterator<Item = (Conditions, u64, f64)> {
    links().map(move |(link, seed)| {
        let arrives = if link == Conditions::default() {
            1.0
        } else {
            0.8
        };
        (link.delay(ms(delay_ms)), seed, arrives)
    })
}

/// The seconds that it takes to get this many reliable bytes to the client.
fn download(sim: &mut Sim, bytes: usize) -> f64 {
    let (start, us) = (sim.now, sim.peers[0].connection);
    sim.server.send(us, &Letter(0, vec![7; bytes])).unwrap();
    let is_message = |event: ClientEvent| matches!(event, ClientEvent::Message(_));
    while !sim.peers[0].events.drain(..).any(is_message) {
        assert!(sim.now - start < ms(120_000));
        sim.step();
    }
    (sim.now - start).as_secs_f64()
}

#[test]
fn f36_a_download_uses_the_link_at_every_queue_depth_and_floods_none() {
    const RATE: u32 = 500_000;
    const BYTES: usize = 10 << 20;
    for (link, seed, arrives) in paths(40).take(3) {
        for queue in [20, 100, 500, 2000] {
            let link = link.bottleneck(RATE, ms(queue));
            let mut sim = start(ServerSettings::default(), None, (link, seed));
            let capacity = download(&mut sim, BYTES) * f64::from(RATE);
            let share = BYTES as f64 / arrives / capacity;
            let offered = sim.peers[0].down.bytes_offered() as f64 / capacity;
            println!("seed {seed}, {queue} ms: {share:.2} of the link, {offered:.2} offered");
            assert!(share > 0.7 && offered < 1.3, "{link:?}: {share}, {offered}");
        }
    }
}

#[test]
fn f37_the_rate_is_back_within_three_seconds_of_a_longer_round_trip() {
    for (link, seed, _) in paths(20) {
        for delay in [45, 150] {
            let mut sim = start(ServerSettings::default(), None, (link, seed));
            scatter(&mut sim, 1500, 400.0);
            run(&mut sim, 5);
            let (before, ..) = run(&mut sim, 3);
            let peer = &mut sim.peers[0];
            (peer.down.conditions, peer.up.conditions) =
                (link.delay(ms(delay)), link.delay(ms(delay)));
            run(&mut sim, 3);
            let (after, ..) = run(&mut sim, 3);
            assert!(
                after * 10 > before * 9,
                "seed {seed}, {delay} ms: {after} of {before}"
            );
        }
    }
}

#[test]
fn f38_beside_a_loss_based_flow_it_gets_what_it_needs() {
    for (link, seed, _) in paths(40).take(3) {
        for queue in [100, 500] {
            let flow = Flow::new(Load::Snapshots, 60_000, seed);
            let forward = link.bottleneck(500_000, ms(queue));
            let mut path = Bottleneck::join(flow, (forward, link), seed);
            let delivered = |path: &mut Bottleneck, seconds| {
                path.run(seconds)
                    .iter()
                    .map(|second| second.delivered)
                    .sum::<usize>()
                    / seconds
            };
            path.run(3);
            let needed = delivered(&mut path, 5);
            path.start_reno(ms(80));
            path.run(5);
            let got = delivered(&mut path, 20);
            assert!(
                got * 10 > needed * 8,
                "seed {seed}, {queue} ms: {got} of {needed}"
            );
        }
    }
}

#[test]
fn f42_a_very_long_round_trip_comes_to_rest() {
    for (link, seed, _) in paths(0).take(3) {
        for delay in [2000, 3500] {
            let patient = ms(60_000);
            let settings = ServerSettings::default().timeout(patient);
            let mut sim = Sim::new(protocol(), settings.handshake_timeout(patient), seed);
            sim.connect(observer().timeout(patient), link.delay(ms(delay)));
            scatter(&mut sim, 200, 400.0);
            run(&mut sim, 40);
            sim.settle().unwrap();
            let stats = sim.server.connection_stats(sim.peers[0].connection);
            assert!(stats.unwrap().at_rest && sim.peers[0].world.len() == 200);
        }
    }
}

#[test]
fn a_join_on_a_fast_link_doubles_its_rate_each_round_trip() {
    for delay in [10, 40, 150] {
        let link = Conditions::default().delay(ms(delay));
        let mut sim = start(ServerSettings::default(), None, (link, 0));
        let (start, labels) = (sim.now, (0..20_000).map(|n| Label(format!("{n:200}"))));
        sim.world
            .spawn_batch(labels.map(|label| (Replicated::new(), label)));
        while sim.peers[0].world.len() < 20_000 {
            sim.step();
        }
        // From 256 kB/s, with two rounds for the first and the last datagram to arrive.
        let round = (2 * delay + 33).max(66) as f64 / 1e3;
        let rounds = (sim.peers[0].down.bytes_offered() as f64 / (256e3 * round)).log2() + 2.0;
        let seconds = (sim.now - start).as_secs_f64();
        assert!(seconds < rounds * round, "{delay} ms: {seconds} s");
    }
}

#[test]
fn random_loss_does_not_cut_a_sender_of_bursts_to_its_mean_rate() {
    for seed in 0..20 {
        let mut sim = start(ServerSettings::default(), None, (Conditions::rough(), seed));
        let us = sim.peers[0].connection;
        for tick in 0..300 {
            if tick % 30 == 0 {
                sim.server.send(us, &Letter(0, vec![7; 60_000])).unwrap();
            }
            sim.step();
            let rate = sim.server.connection_stats(us).unwrap().link.send_rate;
            assert!(rate > Some(20_000), "seed {seed}, tick {tick}: {rate:?}");
        }
    }
}

#[test]
fn an_outage_is_not_flooded_and_the_rate_comes_back() {
    for (link, seed, _) in paths(25).take(3) {
        let mut sim = super::overloaded(link, seed);
        run(&mut sim, 6);
        let (before, ..) = run(&mut sim, 2);
        sim.peers[0].down.conditions = link.loss(1.0);
        run(&mut sim, 2);
        let (during, ..) = run(&mut sim, 3);
        sim.peers[0].down.conditions = link;
        run(&mut sim, 3);
        let (after, ..) = run(&mut sim, 2);
        assert!(
            during * 4 < before && after * 10 > before * 7,
            "seed {seed}: {before}, {during}, {after}"
        );
    }
}

#[test]
fn forged_acknowledgements_leave_the_rate_within_bounds() {
    let transport = TransportTraits::default().authenticated(true);
    for seed in 0..20 {
        let mut sim = Sim::new(
            protocol(),
            ServerSettings::default().transport(transport),
            seed,
        );
        sim.connect(observer().transport(transport), Conditions::default());
        scatter(&mut sim, 500, 400.0);
        sim.settle().unwrap();
        sim.peers[0].stalled = true;
        let (us, mut random) = (sim.peers[0].connection, fastrand::Rng::with_seed(seed));
        let mut end = 1;
        for _ in 0..300 {
            jiggle(&mut sim, 8.0);
            sim.peers[0].down.start_log();
            sim.step();
            let is_numbered = |bytes: &&Vec<u8>| bytes[0] != 2;
            end += payloads(&mut sim).iter().filter(is_numbered).count() as u64;
            let named = end.saturating_sub(random.u64(..20)).max(1);
            let mut ack = vec![2];
            for mut value in [named, random.u64(..) >> random.u32(..64)] {
                while value >= 0x80 {
                    ack.push(value as u8 | 0x80);
                    value >>= 7;
                }
                ack.push(value as u8);
            }
            ack.extend((0..random.usize(..12)).map(|_| random.u8(..)));
            sim.server
                .handle_datagram(sim.now + ms(random.u64(..50)), us, &ack);
            let rate = sim.server.connection_stats(us).unwrap().link.send_rate;
            assert!(
                (1000..=64_000_000).contains(&rate.unwrap()),
                "seed {seed}: {rate:?}"
            );
        }
    }
}
