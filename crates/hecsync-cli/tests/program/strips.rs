//! `serve --of`: one source on several processes, around a real `nats-server`.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use hecsync::hecs::World;
use hecsync::udp::UdpSettings;
use hecsync::{ClientEvent, ClientSettings, Delivery, Protocol, UdpClient};
use hecsync_cluster::LocalBroker;

use crate::cluster::relay;
use crate::support::{Process, Ticks, assert_ticks_match, parse_clean};

fn nodes(broker: &LocalBroker, count: u16, flags: &str) -> Vec<Process> {
    let url = broker.url();
    let start = |node| {
        Process::start(
            &format!("serve --nats {url} --world test --node {node} --of {count} {flags}"),
            &[],
        )
    };
    (0..count).map(start).collect()
}

fn dump(address: impl std::fmt::Display, flags: &str) -> Ticks {
    parse_clean(&Process::start(&format!("watch {address} {flags} --dump -"), &[]).succeed())
}

/// What one server makes of a source.
fn on_one_server(source: &str, watch: &str) -> Ticks {
    let (server, address) = Process::serve(&format!("--rate 1000 --wait-for 1 {source}"), &[]);
    let ticks = dump(address, watch);
    server.succeed();
    ticks
}

/// Returns how many entities the nodes handed over.
fn finish(nodes: Vec<Process>) -> u64 {
    let count = |node: Process| {
        let ended = node.end();
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        let (_, rest) = ended.stderr.split_once("handed over ").unwrap();
        rest.split(' ').next().unwrap().parse::<u64>().unwrap()
    };
    nodes.into_iter().map(count).sum()
}

/// Asserts that a client holds the same entities at each of the first ticks, and no others.
fn assert_steady(address: std::net::SocketAddr, ticks: u64, entities: usize) {
    let settings = ClientSettings::default()
        .spectator()
        .delivery(Delivery::EveryTick)
        .timeout(Duration::from_secs(60));
    let client = UdpClient::connect_with(
        address,
        Protocol::builder().build().unwrap(),
        settings,
        UdpSettings::default(),
    );
    let (mut client, mut world, start) = (client.unwrap(), World::new(), Instant::now());
    let (mut seen, mut spawned) = (BTreeSet::new(), 0);
    while seen.last() != Some(&(ticks - 1)) {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "it has had ticks {seen:?}"
        );
        let events = client.receive_tick(&mut world);
        for event in &events {
            match event {
                ClientEvent::Spawned(_) => spawned += 1,
                ClientEvent::Tick(tick) if spawned > 0 => {
                    let held = client.entities().count();
                    assert_eq!((held, spawned), (entities, entities), "at tick {tick}");
                    seen.insert(*tick);
                }
                ClientEvent::Despawned(..) | ClientEvent::Disconnected(_) => panic!("{event:?}"),
                _ => {}
            }
        }
        if events.is_empty() {
            client.wait(Duration::from_millis(20));
        }
    }
    assert!(seen.into_iter().eq(0..ticks), "a tick is missing");
}

#[test]
#[ignore = "needs nats-server"]
fn m7_m8_m12_the_flock_on_two_and_on_four_nodes_flies_as_on_one_server() {
    const TICKS: u64 = 41;
    // Without ghosts, the boids at a border would be off by more than a step within ten ticks.
    let (source, watch) = (format!("--ticks {TICKS}"), "--every 10");
    let whole = on_one_server(&source, watch);
    for count in [2, 4] {
        let broker = LocalBroker::start().unwrap();
        let (_relay, address) = relay(&broker, "127.0.0.1:0");
        let nodes = nodes(
            &broker,
            count,
            &format!("--rate 1000 --wait-for 2 {source}"),
        );
        let steady = thread::spawn(move || assert_steady(address, TICKS, 10_000));
        let split = dump(address, watch);
        steady.join().unwrap();
        assert_eq!(Vec::from_iter(split.keys()), Vec::from_iter(whole.keys()));
        // Sums are taken in another order, which can tip the rounding.
        assert_ticks_match(&split, &whole, 0.021);
        assert!(finish(nodes) > 20);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_workload_is_the_same_on_three_nodes_as_on_one_server() {
    for workload in ["noise --ticks 6", "hot --ticks 60"] {
        let (source, watch) = (format!("--workload {workload}"), "--every 60");
        let broker = LocalBroker::start().unwrap();
        let (_relay, address) = relay(&broker, "127.0.0.1:0");
        let nodes = nodes(&broker, 3, &format!("--rate 1000 --wait-for 1 {source}"));
        let split = dump(address, watch);
        assert!(
            finish(nodes) > 0 && split == on_one_server(&source, watch),
            "{workload}"
        );
    }
}

#[test]
fn a_strip_that_cannot_be_is_named() {
    let serve = |flags| Process::start(&format!("serve --nats nats://127.0.0.1:1 {flags}"), &[]);
    serve("--node 2 --of 2").fail(2, "which are 0 to 1");
    serve("--of 0").fail(2, "--of");
    serve("--of 2 --trace walkers.csv").fail(2, "--trace");
}
