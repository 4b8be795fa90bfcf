//! `serve --nats`, `relay` and `watch` as processes around a real `nats-server`.

use std::{fs, net::SocketAddr, path::Path};

use hecsync_cluster::LocalBroker;

use crate::support::{Process, Ticks, assert_ticks_match, parse_clean, shared_data, walkers};

pub fn relay(broker: &LocalBroker, listen: &str) -> (Process, SocketAddr) {
    let flags = format!(
        "relay --nats {} --world test --listen {listen}",
        broker.url()
    );
    let mut relay = Process::start(&flags, &[]);
    let line = relay.line();
    let address = line.strip_prefix("listening on ").expect(&line);
    (relay, address.trim().parse().unwrap())
}

fn node(broker: &LocalBroker, flags: &str, trace: &Path) -> Process {
    let flags = format!("serve --nats {} --world test {flags} --trace", broker.url());
    let mut node = Process::start(&flags, &[trace]);
    assert_eq!(node.line(), "publishing to test\n");
    node
}

fn watch(address: SocketAddr, flags: &str) -> Process {
    Process::start(&format!("watch {address} {flags} --dump -"), &[])
}

/// Reads a dump until it has begun, which it does with the first whole tick.
fn await_first_tick(watch: &mut Process) -> String {
    watch.line() + &watch.line()
}

#[test]
#[ignore = "needs nats-server and the shared traces"]
fn a_real_trace_comes_out_of_two_relays_exact() {
    let (broker, trace) = (
        LocalBroker::start().unwrap(),
        shared_data("crowd-bottleneck.csv"),
    );
    let source = parse_clean(&fs::read_to_string(&trace).unwrap());
    let node = node(&broker, "--rate 1000 --wait-for 2", &trace);
    let relays = [(); 2].map(|()| relay(&broker, "127.0.0.1:0"));
    let watches = [
        watch(relays[0].1, "--delivery every-tick"),
        watch(relays[1].1, ""),
    ];
    let dumps = watches.map(|watch| std::thread::spawn(|| parse_clean(&watch.succeed())));
    let dumps = dumps.map(|dump| dump.join().unwrap());
    assert!(dumps[0].keys().eq(source.keys()), "a tick is missing");
    dumps
        .iter()
        .for_each(|dump| assert_ticks_match(dump, &source, 0.01));
    node.succeed();
}

#[test]
#[ignore = "needs nats-server"]
fn a_relay_serves_metrics() {
    let broker = LocalBroker::start().unwrap();
    let (mut relay, _) = relay(&broker, "127.0.0.1:0 --metrics 127.0.0.1:0");
    let page = crate::metrics::get(&relay.line(), "/metrics");
    assert!(page.contains("\nhecsync_connections 0\n"), "{page}");
}

#[test]
#[ignore = "needs nats-server"]
fn a_view_through_a_relay_is_exact_from_the_first_tick() {
    let (broker, (trace, mut source)) = (LocalBroker::start().unwrap(), walkers());
    for walkers in source.values_mut() {
        walkers.retain(|_, [x, y, _]| (*x - 500_020.0).hypot(*y) < 45.5);
    }
    let (_relay, address) = relay(&broker, "127.0.0.1:0");
    let node = node(&broker, "--rate 200 --wait-for 1", &trace);
    let watch = watch(address, "--delivery every-tick --view 500020,0,45.5");
    let dump = parse_clean(&watch.succeed());
    assert!(dump.keys().eq(source.keys()), "a tick is missing");
    assert_ticks_match(&dump, &source, 0.01);
    node.succeed();
}

#[test]
#[ignore = "needs nats-server"]
fn a_killed_broker_costs_ticks_but_never_exactness() {
    let (mut broker, (trace, source)) = (LocalBroker::start().unwrap(), walkers());
    let (_relay, address) = relay(&broker, "127.0.0.1:0");
    let node = node(&broker, "--wait-for 1", &trace);
    let mut watch = watch(address, "--delivery every-tick");
    let start = await_first_tick(&mut watch);
    broker.restart().unwrap();
    let dump = parse_clean(&(start + &watch.succeed()));
    assert_ticks_match(&dump, &source, 0.01);
    node.succeed();
}

#[test]
#[ignore = "needs nats-server"]
fn an_observer_of_a_killed_relay_can_reconnect_to_its_successor() {
    let (broker, (trace, source)) = (LocalBroker::start().unwrap(), walkers());
    let (first, address) = relay(&broker, "127.0.0.1:0");
    let node = node(&broker, "--rate 15 --wait-for 1", &trace);
    await_first_tick(&mut watch(address, ""));
    drop(first);
    let (_second, address) = relay(&broker, &address.to_string());
    assert_ticks_match(&parse_clean(&watch(address, "").succeed()), &source, 0.01);
    node.succeed();
}

#[test]
#[ignore = "needs nats-server"]
fn a_killed_and_restarted_node_leaves_no_ghosts() {
    let (broker, (trace, source)) = (LocalBroker::start().unwrap(), walkers());
    let (_relay, address) = relay(&broker, "127.0.0.1:0");
    let first = node(&broker, "--node 3 --wait-for 1", &trace);
    let mut watch = watch(address, "--delivery every-tick");
    let start = await_first_tick(&mut watch);
    drop(first);
    let second = node(&broker, "--node 3 --rate 200 --wait-for 1", &trace);
    // The source starts over, and a ghost would repeat an id within a tick.
    let text = start + &watch.succeed();
    let last: String = text
        .lines()
        .filter(|row| row.starts_with("213,"))
        .flat_map(|row| [row, "\n"])
        .collect();
    let dump: Ticks = parse_clean(&format!("tick,id,x,y,z\n{last}"));
    assert_ticks_match(&dump, &source, 0.01);
    second.succeed();
}

#[test]
#[ignore = "needs nats-server"]
fn a_taken_number_and_a_dead_broker_are_named() {
    let (mut broker, (trace, _)) = (LocalBroker::start().unwrap(), walkers());
    let url = broker.url();
    let _first = node(&broker, "--wait-for 1", &trace);
    Process::start(&format!("serve --nats {url} --world test"), &[])
        .fail(1, "already has a node with number 0");
    Process::start(&format!("serve --nats {url} --world a.b"), &[]).fail(2, "a world's name");
    broker.kill();
    let cause = format!("cannot connect to the NATS broker at {}", broker.addr());
    for command in ["serve", "relay --listen 127.0.0.1:0"] {
        Process::start(&format!("{command} --nats {url}"), &[]).fail(1, &cause);
    }
}
