//! What a partition does to entities.

use hecsync::DisconnectReason;

use super::client::Sighting;
use super::cluster::{Cluster, STEP, TIMEOUT, seconds};
use super::game::{Call, Position, Purse, Velocity};

fn pay(cluster: &mut Cluster, id: hecsync::NetId, number: u32) {
    cluster.clients[0].pay(id, Call { from: 0, number }, 1);
}

#[test]
fn m1_m3_m7_a_cut_at_each_step_of_a_hand_over_loses_nothing_and_shows_nothing() {
    // The relay is the third process. It gives a node up after the time-out, so its cuts are short.
    let cuts = [
        (0, 1, 1.0),
        (1, 0, 1.0),
        (0, 1, 5.0),
        (1, 0, 5.0),
        (0, 2, 1.0),
        (2, 0, 1.0),
        (1, 2, 1.0),
        (2, 1, 1.0),
    ];
    for (from, to, length) in cuts {
        for steps in 0..9 {
            let (mut cluster, id) = Cluster::with_entity((Purse(0), Velocity(0.25, 0.0)));
            let processes =
                [cluster.node(0).me, cluster.node(1).me, cluster.relays[0].me].map(|me| me.process);
            cluster.finish_tick();
            cluster.node(0).hand_over(id, 1);
            for step in 0..20 {
                if step == steps {
                    (cluster.broker).partition(
                        processes[from],
                        processes[to],
                        cluster.now + seconds(length),
                    );
                }
                pay(&mut cluster, id, step);
                cluster.run(STEP);
            }
            cluster.run(seconds(length + 1.0));
            let what = format!("from {from} to {to} for {length} s, after {steps} steps");
            assert_eq!(cluster.node(1).get(id), Some(Purse(20)), "{what}");
            assert_eq!(
                (&cluster.clients[0].sightings, &cluster.clients[0].ending),
                (&vec![], &None),
                "{what}"
            );
        }
    }
}

#[test]
fn m1_in_a_partition_an_entity_in_transit_has_no_node_and_stands_still() {
    let (mut cluster, id) = Cluster::with_entity((Purse(0), Velocity(0.25, 0.0)));
    cluster.separate_nodes([0, 1], 10 * TIMEOUT);
    cluster.node(0).hand_over(id, 1);
    cluster.run(seconds(1.0));
    let last = cluster.clients[0].view()[&id];
    pay(&mut cluster, id, 0);
    cluster.run(9 * TIMEOUT);
    assert_eq!(
        (cluster.holder(id), cluster.clients[0].view()[&id]),
        (None, last)
    );
    cluster.run(TIMEOUT);
    assert_eq!(cluster.node(1).get(id), Some(Purse(1)));
    assert!(cluster.clients[0].view()[&id].1 > last.1 && cluster.clients[0].sightings.is_empty());
}

#[test]
fn m5_a_call_that_waits_too_long_for_its_entity_ends_its_connection_with_the_reason() {
    let (mut cluster, id) = Cluster::with_entity(());
    cluster.separate_nodes([0, 1], 20 * TIMEOUT);
    cluster.node(0).hand_over(id, 1);
    cluster.run(seconds(1.0));
    pay(&mut cluster, id, 0);
    cluster.run(13 * TIMEOUT);
    assert!(
        matches!(&cluster.clients[0].ending, Some(DisconnectReason::Transport(why)) if why.contains("on its way to node 1"))
    );
}

#[test]
fn m7_a_node_that_is_cut_off_keeps_its_entities_and_observers_lose_them_meanwhile() {
    let mut cluster = Cluster::new(2, super::game::strips(2));
    let id = cluster.node(1).spawn(Position(110.0, 0.0), (Purse(7),));
    let index = cluster.join(
        hecsync::ClientSettings::default()
            .spectator()
            .view([100.0, 0.0, 0.0], 50.0),
    );
    let process = cluster.node(1).me.process;
    cluster.broker.cut(process, cluster.now + 2 * TIMEOUT);
    cluster.run(3 * TIMEOUT);
    assert_eq!(
        cluster.clients[index].sightings,
        [Sighting::Despawned(id), Sighting::Spawned(id)]
    );
    assert_eq!(cluster.node(1).get(id), Some(Purse(7)));
}

#[test]
fn a_client_whose_player_goes_to_a_node_that_its_relay_cannot_reach_is_told() {
    let mut cluster = Cluster::new(1, hecsync_cluster::HandOverSettings::new());
    let index = cluster.join(hecsync::ClientSettings::default());
    let (id, newcomer) = (cluster.node(0).ids()[0], cluster.start_node(1).me.process);
    cluster.separate([newcomer, cluster.relays[0].me.process], 10 * TIMEOUT);
    cluster.run(seconds(0.5));
    cluster.node(0).hand_over(id, 1);
    cluster.run(2 * TIMEOUT);
    assert!(
        matches!(&cluster.clients[index].ending, Some(DisconnectReason::Transport(why)) if why.contains("on its way to node 1"))
    );
    assert_eq!(
        (
            cluster.holder(id),
            cluster.node(1).node.cluster_stats().arrivals
        ),
        (None, 1)
    );
}
