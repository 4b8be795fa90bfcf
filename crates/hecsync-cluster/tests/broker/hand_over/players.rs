//! Players and other owned entities that leave their connection's home node.

use hecsync::{ClientSettings, ComponentSettings, NetId};
use hecsync_cluster::HandOverSettings;

use super::cluster::{Cluster, STEP, seconds};
use super::game::{self, Call, Controls, Diary, Position};

fn player_of(cluster: &Cluster, index: usize) -> NetId {
    let client = &cluster.clients[index].client;
    client.id(client.player().unwrap()).unwrap()
}

fn entities(cluster: &Cluster) -> usize {
    cluster.nodes.values().map(|node| node.ids().len()).sum()
}

#[test]
fn m9_the_home_node_makes_no_second_player() {
    let mut cluster = Cluster::new(2, HandOverSettings::new());
    let index = cluster.connect(
        0,
        ClientSettings::default().auto_player(false),
        Default::default(),
    );
    cluster.until("it joins", |cluster| {
        cluster.clients[index].client.has_joined()
    });
    // It asks all the time, and the player leaves with its very first tick.
    let mut home = None;
    for _ in 0..50 {
        let _ = cluster.clients[index].client.request_player();
        cluster.play(STEP, |node| {
            if let Some(&id) = node.ids().first().filter(|_| home.is_none()) {
                home = Some(node.me.number);
                node.hand_over(id, 1 - node.me.number);
            }
        });
        assert!(entities(&cluster) <= 1);
    }
    let id = player_of(&cluster, index);
    let connection = cluster.clients[index].link.connection;
    let away = cluster.node(1 - home.unwrap());
    assert_eq!(
        away.node.player(&away.world, connection),
        Some(away.entity(id).unwrap())
    );

    // Once that one has died, it makes another.
    let entity = away.entity(id).unwrap();
    away.node.despawn(&mut away.world, entity).unwrap();
    cluster.until("it is gone", |cluster| !cluster.clients[index].holds(id));
    cluster.clients[index].client.request_player().unwrap();
    cluster.run(seconds(0.5));
    assert_eq!(cluster.holder(player_of(&cluster, index)), home);
}

#[test]
fn m9_messages_go_to_the_home_node_wherever_the_player_is() {
    let mut cluster = Cluster::new(2, HandOverSettings::new());
    let index = cluster.join(ClientSettings::default());
    let id = player_of(&cluster, index);
    let home = cluster.holder(id).unwrap();
    cluster.send(id, 1 - home);
    cluster.clients[index]
        .client
        .send(&Call { from: 0, number: 0 })
        .unwrap();
    cluster.run(seconds(0.5));
    assert_eq!(
        [home, 1 - home].map(|number| cluster.node(number).messages),
        [1, 0]
    );
}

#[test]
fn m9_what_an_owner_leaves_in_transit_despawns_on_arrival_unless_it_outlives_its_owner() {
    for cut in [0.5, 12.0] {
        let mut cluster = Cluster::new(2, HandOverSettings::new());
        let index = cluster.join(ClientSettings::default().auto_player(false));
        let (owner, first) = (cluster.clients[index].link.connection, cluster.node(0));
        let [doomed, lasting] = [false, true].map(|outlives| {
            let id = first.spawn(Position(0.0, 0.0), (Diary::default(),));
            let entity = first.entity(id).unwrap();
            first
                .node
                .set_owner(&first.world, entity, Some(owner))
                .unwrap();
            first
                .node
                .set_outlives_owner(&first.world, entity, outlives)
                .unwrap();
            first.hand_over(id, 1);
            id
        });
        cluster.separate_nodes([0, 1], seconds(cut));
        cluster.finish_tick();
        cluster.clients[index].client.disconnect();
        cluster.run(seconds(cut + 1.0));
        let second = cluster.node(1);
        assert_eq!((second.ids(), second.entity(doomed)), (vec![lasting], None));
        assert_eq!(
            second
                .node
                .owner(&second.world, second.entity(lasting).unwrap()),
            None
        );
    }
}

#[test]
fn m9_a_player_waits_for_a_node_that_has_yet_to_meet_its_client() {
    let mut cluster = Cluster::new(1, HandOverSettings::new());
    let index = cluster.join(ClientSettings::default());
    let (id, newcomer) = (player_of(&cluster, index), cluster.start_node(1).me.process);
    cluster.separate([newcomer, cluster.relays[0].me.process], seconds(1.5));
    cluster.run(seconds(0.5));
    cluster.send(id, 1);
    cluster.run(seconds(1.0));
    assert_eq!(
        (player_of(&cluster, index), cluster.holder(id)),
        (id, Some(1))
    );
    assert!(cluster.clients[index].sightings.is_empty());
}

#[test]
fn m8_an_owners_prediction_goes_on_across_borders_without_a_correction() {
    let position = ComponentSettings::new().predicted();
    let protocol = game::builder(position).input(game::walk).build().unwrap();
    let mut cluster = Cluster::with(4, protocol, game::strips(4));
    let index = cluster.join(ClientSettings::default());
    cluster.clients[index].predicts = true;
    cluster.run(seconds(3.0));
    let id = player_of(&cluster, index);
    let before = cluster.clients[index].client.prediction_stats();
    let mut visited = Vec::new();
    for east in [1, -1] {
        cluster.clients[index]
            .client
            .input_mut::<Controls>()
            .unwrap()
            .east = east;
        for _ in 0..100 {
            cluster.run(game::TICK);
            visited.extend(cluster.holder(id));
        }
    }
    visited.dedup();
    assert_eq!(visited, [0, 1, 2, 3, 2, 1, 0]);
    let peer = &cluster.clients[index];
    assert_eq!(
        peer.client.prediction_stats().corrections,
        before.corrections
    );
    assert!(peer.sightings.is_empty());
}
