//! The broker, a relay or a node fails in mid-run.

use std::time::Duration;

use hecsync::{ClientEvent, Delivery, DisconnectReason, ServerEvent};
use hecsync_cluster::{ClusterError, Node, RelayEvent};

use crate::game::{self, Position};
use crate::rig::{Rig, player, positions, spectator};

const LONG: Duration = Duration::from_secs(20);
const SHORT: Duration = Duration::from_secs(2);

/// Two nodes, and two relays with a spectator each.
fn busy(timeout: Duration) -> Rig {
    let mut rig = Rig::new(2, 2, timeout);
    (0..2).for_each(|index| rig.populate(index));
    rig.connect(0, spectator());
    rig.connect(1, spectator().delivery(Delivery::EveryTick));
    rig.converge();
    rig.walk(10);
    rig
}

#[test]
#[ignore = "needs nats-server"]
fn g5_a_broker_restart_loses_no_rpc_and_ends_in_equal_worlds() {
    let mut rig = busy(LONG);
    let (entity, id) = rig.spawn(1, Position(0, -30));
    // `walk` leaves entities with a `Purse` where they are.
    rig.nodes[1]
        .world
        .insert_one(entity, game::Purse(0))
        .unwrap();
    rig.connect(0, player());
    rig.until("the player sees it", |rig| {
        rig.peers[2].client.entity(id).is_some()
    });
    for number in 0..60 {
        match number {
            10 | 40 => rig.broker.kill(),
            20 | 50 => rig.broker.restart().unwrap(),
            _ => {}
        }
        let copy = rig.peers[2].copy(id);
        Position::push(&mut *rig.peers[2].client, copy, number).unwrap();
        rig.walk(2);
    }
    rig.until("all are answered", |rig| rig.peers[2].calls.len() >= 60);
    rig.converge();
    assert!(rig.nodes[1].calls.iter().map(|call| call.2).eq(0..60));
    assert!(rig.peers[2].calls.iter().map(|call| call.2).eq(-29..=30));
    let has_had_gap = |event: &RelayEvent| matches!(event, RelayEvent::FramesLost(_));
    assert!(
        rig.relays
            .iter()
            .all(|process| process.events.iter().any(has_had_gap))
    );
}

#[test]
#[ignore = "needs nats-server"]
fn g5_an_outage_beyond_the_time_out_ends_players_with_a_reason_and_spares_spectators() {
    let mut rig = busy(SHORT);
    rig.connect(0, player());
    rig.until("it has a player", |rig| {
        rig.peers[2].client.player().is_some()
    });
    rig.broker.kill();
    rig.until("the silent nodes' entities are gone", |rig| {
        rig.peers.iter().all(|peer| peer.world.is_empty())
    });
    rig.broker.restart().unwrap();
    rig.until("the player is told", |rig| rig.peers[2].ended().is_some());
    let reason = rig.peers.remove(2).ended().unwrap().to_string();
    assert!(reason.contains("lost touch with node"), "{reason}");
    rig.walk(10);
    rig.converge();
}

#[test]
#[ignore = "needs nats-server"]
fn g5_a_call_that_a_dead_node_never_ran_ends_its_connection() {
    let mut rig = Rig::new(1, 1, SHORT);
    rig.connect(0, player());
    rig.until("it has a player", |rig| {
        rig.peers[0].client.player().is_some()
    });
    rig.nodes[0].is_frozen = true;
    let own = rig.peers[0].client.player().unwrap();
    Position::steer(&mut *rig.peers[0].client, own, 1).unwrap();
    rig.until("it is told", |rig| rig.peers[0].ended().is_some());
    let reason = rig.peers[0].ended().unwrap().to_string();
    assert!(reason.contains("node 0 was lost"), "{reason}");
}

#[test]
#[ignore = "needs nats-server"]
fn a_silent_nodes_entities_are_removed_and_a_restarted_one_has_new_ids() {
    let mut rig = busy(SHORT);
    let before = rig.truth();
    rig.nodes[0].is_frozen = true;
    rig.walk(10);
    rig.converge();
    assert!(rig.truth().keys().all(|id| id.node() == 1));

    let twin = Node::connect(rig.cluster(), game::protocol(), game::settings(0));
    assert!(matches!(
        twin,
        Err(ClusterError::NumberInUse { number: 0, .. })
    ));
    rig.nodes.remove(0);
    rig.add_node(game::settings(0));
    rig.populate(1);
    rig.walk(10);
    rig.converge();
    assert!(
        rig.truth()
            .keys()
            .all(|id| id.node() == 1 || !before.contains_key(id))
    );
}

#[test]
#[ignore = "needs nats-server"]
fn a_dead_relays_players_are_removed_and_its_clients_can_reconnect() {
    let mut rig = busy(SHORT);
    rig.connect(1, player());
    rig.until("it has a player", |rig| {
        rig.peers[2].client.player().is_some()
    });
    rig.relays[1].is_frozen = true;
    rig.peers.truncate(1);
    let is_loss = |event: &&ServerEvent| matches!(event, ServerEvent::Disconnected(_, DisconnectReason::Transport(why)) if why.contains("fell silent"));
    rig.until("the nodes have noticed", |rig| {
        rig.nodes
            .iter()
            .all(|process| process.events.iter().filter(is_loss).count() == 2)
    });
    assert!(
        rig.nodes.iter_mut().all(|process| process
            .world
            .query_mut::<&game::Purse>()
            .into_iter()
            .len()
            == 0)
    );
    rig.relays.pop();
    rig.add_relay();
    rig.connect(1, player());
    rig.until("it has a player again", |rig| {
        rig.peers[1].client.player().is_some()
    });
    rig.walk(10);
    rig.converge();
}

#[test]
#[ignore = "needs nats-server"]
fn a_relay_that_is_behind_skips_to_the_newest_tick() {
    let mut rig = Rig::new(1, 1, LONG);
    rig.populate(0);
    rig.connect(0, spectator());
    rig.converge();
    rig.relays[0].is_frozen = true;
    let first = rig.nodes[0].node.current_tick() + 1;
    rig.walk(50);
    rig.relays[0].is_frozen = false;
    rig.peers[0].events.clear();
    rig.until("it has caught up", |rig| {
        rig.step_relays_and_clients();
        positions(&rig.peers[0].world) == rig.truth()
    });
    let is_stale = |event: &ClientEvent| matches!(*event, ClientEvent::Tick(tick) if (first..first + 10).contains(&tick));
    assert!(!rig.peers[0].events.iter().any(is_stale));
}
