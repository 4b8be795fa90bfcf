//! The broker as it really fails: frozen, refusing, slow, or held up by a frozen relay.

use std::fs;
use std::io::{ErrorKind, Read};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use hecsync::{ClientEvent, Delivery};
use hecsync_cluster::{
    ClusterError, ClusterSettings, HandOverSettings, LocalBroker, Node, Relay, RelayEvent,
};

use crate::game::{self, Position, Text};
use crate::proxy::Proxy;
use crate::rig::{Rig, spectator};

const LONG: Duration = Duration::from_secs(20);

fn config_file(name: &str, text: &str) -> PathBuf {
    let path =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{}.conf", std::process::id()));
    fs::write(&path, text).unwrap();
    path
}

fn broker_with(name: &str, config: &str) -> LocalBroker {
    LocalBroker::start_with([
        "--config".into(),
        config_file(name, config).into_os_string(),
    ])
    .unwrap()
}

/// Runs `step` until it fails, and returns the words of that refusal.
#[track_caller]
fn refusal(mut step: impl FnMut() -> Result<(), ClusterError>) -> String {
    let start = Instant::now();
    while start.elapsed() < LONG {
        if let Err(error) = step() {
            assert!(matches!(error, ClusterError::Refused { .. }), "{error}");
            return error.to_string();
        }
    }
    panic!("nothing was refused");
}

#[test]
#[cfg(unix)]
#[ignore = "needs nats-server"]
fn f85_members_leave_a_frozen_broker_for_another_within_the_time_out() {
    let routes = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let routes = routes.map(|listener| format!("nats://{}", listener.local_addr().unwrap()));
    let [frozen, spare] = [0, 1].map(|own| {
        LocalBroker::start_with([
            "--cluster_name",
            "pair",
            "--cluster",
            &routes[own],
            "--routes",
            &routes[1 - own],
        ])
        .unwrap()
    });
    let mut rig = Rig::around(frozen, Duration::from_secs(8));
    // In this order each tries the frozen one again first, which is the worst case.
    let (urls, timeout) = (format!("{},{}", rig.broker.url(), spare.url()), rig.timeout);
    let cluster = || {
        ClusterSettings::new(&urls)
            .timeout(timeout)
            .nats(|options| options.retain_servers_order())
    };
    rig.add_node_with(cluster(), game::settings(0));
    rig.add_relay_with(cluster());
    rig.populate(0);
    rig.connect(0, spectator());
    rig.converge();
    let stop = Command::new("kill")
        .args(["-STOP", &rig.broker.process_id().to_string()])
        .status();
    assert!(stop.unwrap().success());
    rig.walk(20);
    rig.converge();
    let events = &rig.relays[0].events;
    assert!(events.contains(&RelayEvent::BrokerLost), "{events:?}");
    assert!(
        !events
            .iter()
            .any(|event| matches!(event, RelayEvent::NodeLeft(..))),
        "{events:?}"
    );
}

#[test]
#[ignore = "needs nats-server"]
fn f86_a_subject_that_is_not_allowed_is_an_error_with_the_brokers_words() {
    let broker = broker_with(
        "permissions",
        r#"authorization { users = [
        { user: ann, password: a, permissions: { publish: "hecsync.other.>", subscribe: "hecsync.other.>" } }
        { user: bob, password: b, permissions: { publish: { deny: "hecsync.*.region.>" } } }
    ] }"#,
    );
    let cluster = |user| ClusterSettings::new(format!("nats://{user}@{}", broker.addr()));
    let mut world = Default::default();
    let words = refusal(|| {
        Relay::bind(cluster("ann:a"), "127.0.0.1:0")?
            .poll(LONG)
            .map(drop)
    });
    assert!(
        words.contains("Permissions Violation") && words.contains("hecsync.default."),
        "{words}"
    );
    Relay::bind(cluster("ann:a").world("other"), "127.0.0.1:0").unwrap();

    // This one is found only once a relay asks for a region.
    let mut node = Node::connect(cluster("bob:b"), game::protocol(), game::settings(0)).unwrap();
    let mut relay = Relay::bind(cluster("bob:b"), "127.0.0.1:0").unwrap();
    let words = refusal(|| {
        relay.poll(Duration::from_millis(10)).unwrap();
        node.receive(&mut world).map(drop)
    });
    assert!(
        words.contains("Permissions Violation for Publish to \"hecsync.default.region."),
        "{words}"
    );
}

#[test]
#[ignore = "needs nats-server"]
fn f86_too_many_subscriptions_are_an_error_with_the_brokers_words() {
    let mut rig = Rig::around(broker_with("subscriptions", "max_subs: 10"), LONG);
    rig.add_node(game::settings(0));
    rig.add_relay();
    // Four of its own, and the four cells around the origin.
    rig.connect(0, spectator());
    rig.converge();
    rig.connect(0, spectator().view([1000.0, 0.0, 0.0], game::RANGE));
    let mut relay = rig.relays.remove(0).relay;
    let words = refusal(|| {
        rig.step();
        relay.poll(Duration::ZERO).map(drop)
    });
    assert!(words.contains("maximum subscriptions exceeded"), "{words}");
}

#[test]
#[ignore = "needs nats-server"]
fn f86_a_changed_password_is_an_error_with_the_brokers_words() {
    let mut broker = broker_with("password", "authorization { user: ann, password: old }");
    let cluster = ClusterSettings::new(format!("nats://ann:old@{}", broker.addr()));
    let mut relay = Relay::bind(cluster, "127.0.0.1:0").unwrap();
    config_file("password", "authorization { user: ann, password: new }");
    broker.restart().unwrap();
    let words = refusal(|| relay.poll(LONG).map(drop));
    assert!(words.contains("authorization violation"), "{words}");
}

#[test]
#[ignore = "needs nats-server"]
fn f87_a_node_stops_feeding_a_frozen_relay_before_the_broker_stalls_it() {
    let mut rig = Rig::around(
        broker_with("pending", "max_pending: 2MB"),
        Duration::from_secs(3),
    );
    let proxy = Proxy::start(rig.broker.addr(), Duration::ZERO);
    rig.add_node(game::settings(0));
    rig.add_relay();
    rig.add_relay_with(ClusterSettings::new(proxy.url()).timeout(rig.timeout));
    let (entity, id) = rig.spawn(0, Position(0, 0));
    (0..2).for_each(|relay| rig.connect(relay, spectator().delivery(Delivery::EveryTick)));
    rig.converge();
    let mut frozen = proxy.freeze();
    (rig.relays[1].is_frozen, _) = (true, rig.peers.pop());

    // Before the node gives the relay up and after, it publishes more than the broker would hold.
    let mut random = fastrand::Rng::with_seed(1);
    for relays in [2, 1] {
        rig.until("the node has given it up", |rig| {
            rig.nodes[0].node.cluster_stats().relays <= relays
        });
        for _ in 0..30 {
            let text = Text(
                std::iter::repeat_with(|| random.alphanumeric())
                    .take(100_000)
                    .collect(),
            );
            rig.nodes[0].world.insert_one(entity, text.clone()).unwrap();
            rig.until("the healthy relay has it", |rig| {
                (rig.peers[0].world.get::<&Text>(rig.peers[0].copy(id)))
                    .is_ok_and(|held| *held == text)
            });
        }
    }
    let mut sent = Vec::new();
    frozen
        .set_read_timeout(Some(Duration::from_millis(50)))
        .unwrap();
    drop(rig.nodes.pop());
    let end = frozen
        .read_to_end(&mut sent)
        .expect_err("the broker has dropped the relay");
    assert!(
        matches!(end.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut),
        "{end}"
    );
    assert!(
        sent.len() < 1 << 20,
        "the broker stalls from 1 MB on, and had {}",
        sent.len()
    );
    assert!(
        !rig.relays[0]
            .events
            .iter()
            .any(|event| matches!(event, RelayEvent::FramesLost(_)))
    );
}

#[test]
#[ignore = "needs nats-server"]
fn m7_an_entity_goes_back_and_forth_over_a_slow_broker_and_no_observer_notices() {
    let mut rig = Rig::around(LocalBroker::start().unwrap(), LONG);
    for number in 0..2 {
        let proxy = Proxy::start(
            rig.broker.addr(),
            Duration::from_millis(40 * u64::from(number)),
        );
        let cluster = ClusterSettings::new(proxy.url())
            .timeout(LONG)
            .hand_over(HandOverSettings::new());
        rig.add_node_with(cluster, game::settings(number));
    }
    rig.add_relay();
    let (_, id) = rig.spawn(0, Position(0, 0));
    rig.connect(0, spectator());
    rig.until("all know each other", |rig| {
        rig.relays[0].relay.nodes().count() == 2
            && rig
                .nodes
                .iter()
                .all(|process| process.node.cluster_stats().nodes == 1)
    });
    rig.converge();
    for (from, to) in [(0, 1), (1, 0)].repeat(4) {
        let process = &mut rig.nodes[from];
        let entity = process.node.entity(&process.world, id).unwrap();
        process.world.get::<&mut Position>(entity).unwrap().0 += 1;
        process
            .node
            .hand_over(&process.world, entity, to as u16)
            .unwrap();
        rig.until("it arrives", |rig| rig.nodes[to].world.len() == 1);
    }
    rig.converge();
    assert_eq!(rig.truth()[&id], Position(8, 0));
    assert!(
        !rig.peers[0]
            .events
            .iter()
            .any(|event| matches!(event, ClientEvent::Despawned(..)))
    );
}
