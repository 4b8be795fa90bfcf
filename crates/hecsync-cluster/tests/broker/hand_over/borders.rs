//! Hand-over by the map.

use hecsync::{Replicate, Replicated};
use hecsync_cluster::{HandOverError, HandOverSettings, NodeEvent, NodeMap};

use super::cluster::{Cluster, every_tick, seconds};
use super::game::{self, MARGIN, Position, STRIP, Velocity};

#[test]
fn m10_an_entity_goes_once_it_is_the_margin_past_the_border() {
    let mut cluster = Cluster::new(2, game::strips(2));
    let id = cluster.node(0).spawn(Position(0.0, 0.0), ());
    for (x, holder) in [
        (STRIP + MARGIN - 0.25, 0),
        (STRIP + MARGIN, 1),
        (STRIP - MARGIN, 1),
        (STRIP - MARGIN - 0.25, 0),
        (f64::NAN, 0),
        (1e300, 1),
    ] {
        let node = cluster.holder(id).unwrap();
        let node = cluster.node(node);
        node.world
            .insert_one(node.entity(id).unwrap(), Position(x, 0.0))
            .unwrap();
        cluster.run(seconds(0.5));
        assert_eq!(cluster.holder(id), Some(holder), "at {x}");
    }
}

#[test]
fn m10_an_entity_goes_straight_to_a_far_node_and_stays_where_no_node_has_an_area() {
    let islands = (0..4).fold(NodeMap::new(), |map, node| {
        let x = f64::from(node) * 1000.0;
        map.area(node, [x, 0.0], [x + 100.0, 100.0])
    });
    let mut cluster = Cluster::new(4, HandOverSettings::new().map(islands));
    let [far, adrift] = [3050.0, 500.0].map(|x| cluster.node(0).spawn(Position(x, 50.0), ()));
    cluster.run(seconds(1.0));
    assert_eq!(
        [far, adrift].map(|id| cluster.holder(id)),
        [Some(3), Some(0)]
    );
    assert_eq!(cluster.node(1).node.cluster_stats().arrivals, 0);
}

#[test]
fn m10_children_go_with_their_root_wherever_their_own_positions_are() {
    let mut cluster = Cluster::new(2, game::strips(2));
    let first = cluster.node(0);
    let root = first.spawn(Position(60.0, 0.0), (Velocity(2.0, 0.0),));
    let [child, grandchild] = [1.0, 500.0].map(|x| first.spawn(Position(x, 0.0), ()));
    for (below, above) in [(child, root), (grandchild, child)] {
        first.set_parent(below, above);
    }
    let index = cluster.join(every_tick());
    cluster.until("the root has crossed", |cluster| {
        assert!([child, grandchild].map(|id| cluster.holder(id)) == [cluster.holder(root); 2]);
        cluster.holder(root) == Some(1)
    });
    cluster.run(seconds(1.0));
    let second = cluster.node(1);
    for (below, above) in [(child, root), (grandchild, child)] {
        assert_eq!(
            second
                .node
                .parent(&second.world, second.entity(below).unwrap()),
            second.entity(above)
        );
    }
    let peer = &cluster.clients[index];
    assert!(
        peer.sightings.is_empty() && peer.client.parent(peer.copy(child)) == Some(peer.copy(root))
    );
}

#[test]
fn m10_an_entity_stays_while_the_link_is_not_healthy() {
    let mut cluster = Cluster::new(2, game::strips(2));
    let id = cluster
        .node(0)
        .spawn(Position(STRIP - 10.0, 0.0), (Velocity(1.0, 0.0),));
    cluster.separate_nodes([0, 1], seconds(4.0));
    cluster.run(seconds(3.9));
    assert!(cluster.node(0).get::<Position>(id).unwrap().0 > STRIP + 20.0);
    cluster.until("it goes", |cluster| cluster.holder(id) == Some(1));
}

#[test]
fn m10_entities_stay_while_the_queue_is_full() {
    #[derive(Replicate)]
    struct Cargo(String);

    let protocol = game::builder(Default::default()).server_only::<Cargo>();
    let mut cluster = Cluster::with(2, protocol.build().unwrap(), game::strips(2));
    cluster.broker.max_payload = 1 << 20;
    cluster.node(1).stalled_until = cluster.now + seconds(0.5);
    let ids = [(); 4].map(|()| {
        cluster
            .node(0)
            .spawn(Position(150.0, 0.0), (Cargo("x".repeat(6 << 20)),))
    });
    cluster.run(seconds(0.4));
    let first = cluster.node(0);
    let last = first.entity(ids[3]).unwrap();
    assert_eq!(first.ids(), [ids[3]]);
    assert_eq!(
        first.node.hand_over(&first.world, last, 1),
        Err(HandOverError::QueueFull(1))
    );
    cluster.until("all have gone", |cluster| cluster.node(1).ids().len() == 4);
}

#[test]
fn the_game_is_told_once_of_an_entity_that_the_map_cannot_send() {
    let mut cluster = Cluster::new(2, game::strips(2));
    cluster.node(0).events.clear();
    let stuck = cluster
        .node(0)
        .world
        .spawn((Replicated::new(), Position(150.0, 0.0), "a name"));
    cluster.run(seconds(1.0));
    assert!(
        matches!(cluster.node(0).events[..], [NodeEvent::Stayed { entity, cause: HandOverError::Unregistered(_), .. }] if entity == stuck)
    );
    cluster.node(0).world.remove_one::<&str>(stuck).unwrap();
    cluster.run(seconds(0.5));
    assert_eq!(cluster.node(1).world.len(), 1);
}
