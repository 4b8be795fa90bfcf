//! What clients see of several nodes and regions.

use std::time::Duration;

use hecsync::{ClientEvent, Delivery, Replicated, Viewpoint, Visibility};

use crate::game::{Position, Text};
use crate::rig::{Rig, player, positions, spectator};

const TIMEOUT: Duration = Duration::from_secs(20);

#[test]
#[ignore = "needs nats-server"]
fn an_observer_on_the_border_sees_both_nodes_and_its_rpc_reaches_the_right_one() {
    let mut rig = Rig::new(2, 2, TIMEOUT);
    let near = [
        rig.spawn(0, Position(-10, 0)),
        rig.spawn(1, Position(10, 0)),
    ];
    rig.spawn(0, Position(-500, 0));
    rig.spawn(1, Position(60, 0));
    rig.connect(0, player());
    rig.connect(1, player());
    rig.until("both see the two near entities and the players", |rig| {
        rig.peers.iter().all(|peer| peer.world.len() == 4)
    });
    rig.converge();

    let senders = [0, 1].map(|peer| rig.peers[peer].client.connection());
    assert_ne!(senders[0], senders[1]);
    for (caller, peer) in rig.peers.iter_mut().enumerate() {
        for (node, &(_, id)) in near.iter().enumerate() {
            let entity = peer.copy(id);
            Position::push(&mut *peer.client, entity, (10 * node + caller) as i32).unwrap();
        }
    }
    rig.until("all are answered", |rig| {
        rig.peers.iter().all(|peer| peer.calls.len() == 4)
    });
    rig.converge();
    for (node, process) in rig.nodes.iter_mut().enumerate() {
        process.calls.sort_by_key(|call| call.2);
        let expected =
            [0, 1].map(|caller| (near[node].0, senders[caller], (10 * node + caller) as i32));
        assert_eq!(process.calls, expected);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn g9_every_tick_is_exact_and_nothing_flickers_at_a_region_border() {
    let mut rig = Rig::new(1, 1, TIMEOUT);
    rig.populate(0);
    rig.connect(0, spectator().delivery(Delivery::EveryTick));
    rig.converge();
    let mut peer = rig.peers.remove(0);
    let mut truths = Vec::new();
    for _ in 0..60 {
        rig.walk(1);
        truths.push((rig.nodes[0].node.current_tick(), rig.truth()));
    }
    let (mut truths, mut before) = (truths.into_iter().peekable(), None);
    rig.until("all ticks have come", |_| {
        let events = peer
            .client
            .receive_tick_with(&mut peer.world, &mut peer.calls);
        let is_tick = |tick| {
            events
                .iter()
                .any(|e| matches!(*e, ClientEvent::Tick(t) if t == tick))
        };
        if let Some((tick, truth)) = truths.next_if(|(tick, _)| is_tick(*tick)) {
            assert_eq!(positions(&peer.world), truth, "tick {tick}");
            for event in &events {
                if let ClientEvent::Despawned(_, remains) = event {
                    assert!(!truth.contains_key(&remains.id()), "a flicker at {tick}");
                }
            }
            before = Some(tick);
        }
        truths.peek().is_none()
    });
    assert!(before.is_some());
}

#[test]
#[ignore = "needs nats-server"]
fn only_watched_regions_are_published_and_they_follow_the_viewpoint() {
    let mut rig = Rig::new(1, 1, TIMEOUT);
    let (_, home) = rig.spawn(0, Position(1, 1));
    let (far, far_id) = rig.spawn(0, Position(5000, 5000));
    rig.connect(0, spectator());
    rig.converge();
    assert_eq!(rig.relays[0].relay.server().stats().entities, 1);

    let connection = rig.peers[0].client.connection().unwrap();
    rig.nodes[0]
        .node
        .set_viewpoints(connection, [Viewpoint::entity(far)])
        .unwrap();
    rig.until("the view has moved", |rig| {
        positions(&rig.peers[0].world).into_keys().eq([far_id])
    });
    rig.until("the old regions are dropped", |rig| {
        rig.relays[0].relay.server().stats().entities == 1
    });

    let process = &mut rig.nodes[0];
    let entity = process.node.entity(&process.world, home).unwrap();
    process
        .node
        .set_visibility_for(&process.world, entity, connection, Visibility::Shown)
        .unwrap();
    process
        .node
        .set_visibility_for(&process.world, far, connection, Visibility::Hidden)
        .unwrap();
    rig.until("the exceptions hold", |rig| {
        positions(&rig.peers[0].world).into_keys().eq([home])
    });
}

#[test]
#[ignore = "needs nats-server"]
fn a_frame_over_the_brokers_limit_is_split() {
    let mut rig = Rig::new(1, 1, TIMEOUT);
    let mut random = fastrand::Rng::with_seed(1);
    let text = Text((0..2_500_000).map(|_| random.alphanumeric()).collect());
    rig.nodes[0].world.spawn((Replicated::new(), text.clone()));
    rig.connect(0, spectator());
    rig.until("the text has come", |rig| rig.peers[0].world.len() == 1);
    assert!(
        rig.peers[0]
            .world
            .query_mut::<&Text>()
            .into_iter()
            .eq([&text])
    );
}
