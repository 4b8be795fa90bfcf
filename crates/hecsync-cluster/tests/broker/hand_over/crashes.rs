//! What the end of a process does to entities.

use std::time::Duration;

use hecsync::{ClientSettings, DisconnectReason};
use hecsync_cluster::{HandOverSettings, NodeEvent, Parcel};

use super::client::Sighting;
use super::cluster::{Cluster, STEP, SimNode, all_seeing, seconds};
use super::game::{self, Call, Position, Purse, Run};

fn take_in_doubt(node: &mut SimNode) -> Vec<Parcel> {
    let in_doubt = node.events.drain(..).filter_map(|event| match event {
        NodeEvent::InDoubt(parcel) => Some(parcel),
        _ => None,
    });
    in_doubt.collect()
}

#[test]
fn m11_a_kill_at_each_step_of_a_hand_over_loses_only_what_the_dead_had_or_is_reported() {
    for victim in [Some(0), Some(1), None] {
        for steps in 0..10 {
            let (mut cluster, id) = Cluster::with_entity((Purse(0),));
            cluster.finish_tick();
            cluster.node(0).hand_over(id, 1);
            for number in 0..steps {
                let (peer, call) = (&mut cluster.clients[0], Call { from: 0, number });
                peer.pay(id, call, 1);
                cluster.run(STEP);
            }
            let dead = victim.map(|number| cluster.kill(number));
            match victim {
                Some(number) => _ = cluster.start_node(number),
                None => {
                    cluster.kill_relay(0);
                    cluster.start_relay(1);
                }
            }
            cluster.run(seconds(7.0));
            let what = format!("{victim:?} after {steps} steps");
            let was_held = dead.iter().any(|dead| dead.entity(id).is_some());
            let is_reported = !take_in_doubt(cluster.node(0)).is_empty();
            assert_eq!(
                cluster.holder(id).is_none(),
                was_held || is_reported,
                "{what}"
            );
            let nodes = [0, 1].map(|number| {
                dead.as_ref()
                    .filter(|dead| dead.me.number == number)
                    .unwrap_or(&cluster.nodes[&number])
            });
            let runs = nodes.into_iter().flat_map(|node| &node.runs);
            let ran = Vec::from_iter(runs.map(|run| match run {
                Run::Pay { call, .. } => call.number,
                _ => panic!("{run:?}"),
            }));
            assert!(
                ran.iter().copied().eq(0..ran.len() as u32),
                "{what}: {ran:?}"
            );
            // A client whose call is lost is told.
            assert!(
                ran.len() == steps as usize || cluster.clients[0].ending.is_some(),
                "{what}"
            );
            let late = cluster.join(all_seeing());
            assert_eq!(
                cluster.clients[late].holds(id),
                cluster.holder(id).is_some(),
                "{what}"
            );
        }
    }
}

#[test]
fn m11_a_parcel_in_doubt_goes_to_the_game_which_spawns_it_under_new_ids() {
    let (mut cluster, id) = Cluster::with_entity((Purse(5),));
    let first = cluster.node(0);
    let child = first.spawn(Position(1.0, 0.0), ());
    first.set_parent(child, id);
    cluster.kill(1);
    cluster.node(0).hand_over(id, 1);
    // Silence alone proves nothing.
    cluster.run(seconds(10.0));
    assert!(take_in_doubt(cluster.node(0)).is_empty() && !cluster.clients[0].holds(id));
    cluster.start_node(1);
    cluster.run(seconds(1.0));
    assert!(cluster.node(1).node.replaces_another());
    let first = cluster.node(0);
    let parcel = take_in_doubt(first).pop().unwrap();
    assert!(parcel.ids().eq([id, child]));
    let entities = first.node.spawn_parcel(&mut first.world, parcel).unwrap();
    assert_eq!(
        first.node.parent(&first.world, entities[1]),
        Some(entities[0])
    );
    let new = first.node.id(&first.world, entities[0]).unwrap();
    assert!(new != id && first.get(new) == Some(Purse(5)));
    cluster.run(seconds(0.5));
    assert_eq!(cluster.clients[0].view().len(), 2);
}

#[test]
fn m11_a_client_whose_call_the_sender_dies_with_is_disconnected() {
    let (mut cluster, id) = Cluster::with_entity(());
    cluster.kill(0);
    cluster.clients[0].pay(id, Call { from: 0, number: 0 }, 0);
    cluster.run(seconds(3.0));
    assert!(
        matches!(&cluster.clients[0].ending, Some(DisconnectReason::Transport(why)) if why.contains("node 0"))
    );
}

#[test]
fn m2_a_crash_takes_what_the_node_has_and_not_what_was_born_there() {
    let (mut cluster, emigrant) = Cluster::with_entity(());
    let immigrant = cluster.node(1).spawn(Position(0.0, 0.0), ());
    cluster.send(emigrant, 1);
    cluster.send(immigrant, 0);
    cluster.run(seconds(0.5));
    cluster.clients[0].sightings.clear();
    cluster.kill(0);
    cluster.run(seconds(3.0));
    assert_eq!(
        cluster.clients[0].sightings,
        [Sighting::Despawned(immigrant)]
    );
}

#[test]
fn a_client_gets_a_new_player_when_the_node_that_had_its_own_is_replaced() {
    let mut cluster = Cluster::new(2, HandOverSettings::new());
    let index = cluster.join(ClientSettings::default());
    let player = |cluster: &Cluster| {
        cluster.clients[index]
            .client
            .player()
            .and_then(|entity| cluster.clients[index].client.id(entity))
    };
    let id = player(&cluster).unwrap();
    let home = cluster.holder(id).unwrap();
    cluster.send(id, 1 - home);
    for (victim, keeps) in [(home, true), (1 - home, false)] {
        cluster.run(seconds(0.5));
        cluster.kill(victim);
        cluster.start_node(victim);
        cluster.run(seconds(3.0));
        assert_eq!(player(&cluster).map(|now| now == id), Some(keeps));
        assert_eq!(
            cluster
                .nodes
                .values()
                .map(|node| node.ids().len())
                .sum::<usize>(),
            1
        );
    }
}

#[test]
fn calls_on_the_ghosts_of_a_dead_node_are_reported() {
    let mut cluster = Cluster::new(2, game::strips(2));
    let id = cluster.node(0).spawn(Position(95.0, 0.0), ());
    cluster.run(seconds(0.3));
    cluster.kill(0);
    let ghosts = cluster.node(1).node.ghosts_mut();
    let ghost = ghosts.entity(id).unwrap();
    (0..3).for_each(|number| Position::pay(ghosts, ghost, Call { from: 1, number }, 0).unwrap());
    cluster.start_node(0);
    cluster.run(seconds(2.0));
    let mut events = cluster.node(1).events.iter();
    assert!(events.any(
        |event| matches!(event, NodeEvent::CallsLost { id: lost, count: 3, .. } if *lost == id)
    ));
}

#[test]
fn m1_a_node_that_stops_hands_back_what_comes_and_passes_on_what_it_had_sent() {
    let (mut cluster, refused) = Cluster::with_entity((Purse(3),));
    let saved = cluster.node(1).spawn(Position(0.0, 0.0), (Purse(4),));
    cluster.run(seconds(0.5));
    cluster.clients[0].sightings.clear();
    cluster.finish_tick();
    cluster.node(0).hand_over(refused, 1);
    cluster.node(1).hand_over(saved, 2);
    cluster.until("both have left", |cluster| cluster.node(1).ids().is_empty());
    let second = cluster.node(1);
    let now = second.node.now();
    second.node.stop(now, &mut second.world);
    cluster.run(seconds(3.0));
    assert_eq!(
        (cluster.node(0).get(refused), cluster.node(2).get(saved)),
        (Some(Purse(3)), Some(Purse(4)))
    );
    assert!(cluster.clients[0].sightings.is_empty());
}

#[test]
fn a_node_that_hands_over_its_entities_and_stops_loses_no_player_and_no_call() {
    let mut cluster = Cluster::new(2, HandOverSettings::new());
    let index = cluster.join(ClientSettings::default());
    let id = (cluster.nodes.values().flat_map(SimNode::ids).next()).unwrap();
    let home = cluster.holder(id).unwrap();
    // The other node reads the parcel and the stop at once, and a call is under way.
    cluster.node(1 - home).stalled_until = cluster.now + seconds(0.2);
    cluster.node(home).hand_over(id, 1 - home);
    cluster.until("it has left", |cluster| cluster.holder(id).is_none());
    let node = cluster.node(home);
    let now = node.node.now();
    node.node.stop(now, &mut node.world);
    cluster.clients[index].pay(id, Call { from: 0, number: 0 }, 0);
    cluster.run(seconds(1.0));
    let node = cluster.node(home);
    assert_eq!(
        node.node.shutdown(&mut node.world, Duration::ZERO).ok(),
        Some(true)
    );
    cluster.clients[index]
        .client
        .send(&Call { from: 0, number: 1 })
        .unwrap();
    cluster.run(seconds(0.5));
    assert_eq!(
        (
            cluster.node(1 - home).runs.len(),
            cluster.node(1 - home).messages
        ),
        (1, 1)
    );
    assert!(cluster.clients[index].ending.is_none() && cluster.clients[index].sightings.is_empty());
}
