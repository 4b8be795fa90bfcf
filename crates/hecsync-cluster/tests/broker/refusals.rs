//! What cannot work gets an error that names the cause.

use std::net::TcpListener;
use std::time::Duration;

use hecsync::{ComponentSettings, Error, Interest, Replicate, ServerSettings};
use hecsync_cluster::{
    ClusterError, ClusterSettings, HandOverError, HandOverSettings, LocalBroker, Node, NodeMap,
    Relay,
};

use crate::game;
use crate::rig::{Rig, spectator};

#[track_caller]
fn assert_names<T: std::fmt::Debug>(result: Result<T, ClusterError>, cause: &str) {
    let text = result.unwrap_err().to_string();
    assert!(text.contains(cause) && !text.contains("hunter2"), "{text}");
}

fn node(cluster: ClusterSettings) -> Result<Node, ClusterError> {
    Node::connect(cluster, game::protocol(), game::settings(0))
}

#[test]
fn what_is_no_broker_or_no_setting_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    let cluster = || ClusterSettings::new(format!("nats://ann:hunter2@{addr}"));
    let impatient =
        cluster().nats(|options| options.connection_timeout(Duration::from_millis(100)));
    assert_names(node(impatient), &format!("NATS broker at {addr}"));
    assert_names(node(cluster().world("a.b")), "not `a.b`");
    assert_names(node(cluster().region_size(0.0)), "a region's size");
    assert_names(
        Relay::bind(cluster().relay_number(0), "127.0.0.1:0"),
        "from 1 to 1,022",
    );
    let by_scene = game::settings(0).interest(Interest::new().scenes());
    assert_names(
        Node::connect(cluster(), game::protocol(), by_scene),
        "interest by scene",
    );
}

#[test]
#[ignore = "needs nats-server"]
fn credentials_come_from_the_url_or_the_options_and_a_dead_broker_is_named() {
    let mut broker = LocalBroker::start_with(["--user", "ann", "--pass", "p@ss"]).unwrap();
    let addr = broker.addr();
    let with = |credentials| ClusterSettings::new(format!("nats://{credentials}{addr}"));
    assert_names(node(with("ann:hunter2@")), "authorization violation");
    node(with("ann:p%40ss@")).unwrap();
    node(with("").nats(|options| options.user_and_password("ann".into(), "p@ss".into()))).unwrap();
    assert_names(
        node(with("ann:p%40ss@").nats(|options| options.require_tls(true))),
        "TLS",
    );
    broker.kill();
    assert_names(Relay::bind(with(""), "127.0.0.1:0"), "refused");
}

#[test]
#[ignore = "needs nats-server"]
fn a_node_that_does_not_fit_is_told_what_differs() {
    #[derive(Replicate)]
    struct Extra(u8);

    let mut rig = Rig::new(1, 1, Duration::from_secs(20));
    let other = game::builder()
        .component_with(ComponentSettings::<Extra>::new())
        .build()
        .unwrap();
    assert_names(
        Node::connect(rig.cluster(), other.clone(), game::settings(1)),
        "Extra",
    );
    let resized = rig.cluster().region_size(7.0);
    assert_names(
        Node::connect(resized, game::protocol(), game::settings(1)),
        "region sizes differ: 7 and 100",
    );
    Node::connect(rig.cluster().world("another"), other, game::settings(0)).unwrap();

    let process = &mut rig.nodes[0];
    assert_eq!(
        process.node.change_scene(&mut process.world, "cave"),
        Err(Error::NotInCluster("a scene"))
    );
}

#[test]
#[ignore = "needs nats-server"]
fn a_client_of_a_world_without_nodes_is_told_so() {
    let mut rig = Rig::new(0, 1, Duration::from_secs(20));
    rig.connect(0, spectator());
    rig.until("it is refused", |rig| rig.peers[0].ended().is_some());
    let reason = rig.peers[0].ended().unwrap().to_string();
    assert!(reason.contains("no simulation node"), "{reason}");
}

#[test]
fn hand_over_settings_that_cannot_work_are_named() {
    let area = |high| NodeMap::new().area(0, [0.0; 2], [1.0, high]);
    let with = |settings| ClusterSettings::new("nats://127.0.0.1:1").hand_over(settings);
    let plain = HandOverSettings::new;
    assert_names(node(with(plain().ghosts(5.0))), "ghosts need a map");
    assert_names(node(with(plain().margin(f64::NAN))), "a margin");
    assert_names(
        node(with(plain().map(area(0.0)))),
        "wider and higher than zero",
    );
    assert_names(
        node(with(plain().map(NodeMap::grid([0.0; 2], [1.0; 2], [0, 1])))),
        "a map has areas",
    );
    let nowhere = Node::connect(
        with(plain().map(area(1.0))),
        game::protocol(),
        ServerSettings::default(),
    );
    assert_names(nowhere, "interest by distance or grid");
}

#[test]
#[ignore = "needs nats-server"]
fn nodes_must_agree_on_hand_over_and_on_their_server_only_components() {
    #[derive(Replicate)]
    struct Mind(u8);

    let mut rig = Rig::new(1, 0, Duration::from_secs(20));
    let (entity, _) = rig.spawn(0, game::Position(0, 0));
    let process = &mut rig.nodes[0];
    assert_eq!(
        process.node.hand_over(&process.world, entity, 1),
        Err(HandOverError::Off)
    );
    let shared = |rig: &Rig| rig.cluster().hand_over(HandOverSettings::new());
    assert_names(
        Node::connect(shared(&rig), game::protocol(), game::settings(1)),
        "hand-over settings differ",
    );
    rig.add_node_with(shared(&rig).world("shared"), game::settings(0));
    let other = game::builder().server_only::<Mind>().build().unwrap();
    assert_names(
        Node::connect(shared(&rig).world("shared"), other, game::settings(1)),
        "server-only components",
    );
}
