//! From a client to its node and back, under a server's checks.

use std::time::Duration;

use hecsync::{Approval, ClientEvent, DisconnectReason, Error, ServerEvent};

use crate::game::{self, Chat, Position, Purse, Throttle};
use crate::rig::{Rig, player, spectator};

const TIMEOUT: Duration = Duration::from_secs(20);

fn two_players() -> Rig {
    let mut rig = Rig::new(1, 2, TIMEOUT);
    rig.connect(0, player());
    rig.connect(1, player());
    rig.until("each sees both players", |rig| {
        rig.peers.iter().all(|peer| peer.world.len() == 2)
    });
    rig
}

#[test]
#[ignore = "needs nats-server"]
fn every_node_must_approve() {
    let mut rig = Rig::new(1, 1, TIMEOUT);
    rig.add_node(
        game::settings(1).approver(|request| match &request.payload[..] {
            b"sesame" => Approval::Accept,
            _ => Approval::Refuse("wrong word".into()),
        }),
    );
    rig.until("the relay knows both", |rig| {
        rig.relays[0].relay.nodes().count() == 2
    });
    rig.connect(0, player().payload("barley"));
    rig.connect(0, player().payload("sesame"));
    rig.until("both are judged", |rig| {
        rig.peers[0].ended().is_some() && rig.peers[1].client.player().is_some()
    });
    assert_eq!(
        rig.peers[0].ended(),
        Some(&DisconnectReason::Refused("wrong word".into()))
    );
    assert_eq!(rig.truth().len(), 1);
}

#[test]
#[ignore = "needs nats-server"]
fn owner_only_data_reaches_its_owner_alone_and_goes_with_it() {
    let mut rig = two_players();
    for peer in &rig.peers {
        for (_, entity) in peer.client.entities() {
            let purse = peer.world.get::<&Purse>(entity).ok().map(|purse| *purse);
            assert_eq!(
                purse,
                (peer.client.player() == Some(entity)).then_some(Purse(7))
            );
        }
    }
    let mut leaver = rig.peers.remove(0);
    leaver.client.disconnect();
    leaver.client.flush(&leaver.world);
    rig.until("its player is gone", |rig| rig.peers[0].world.len() == 1);
    let has_left =
        |event: &ServerEvent| matches!(event, ServerEvent::Disconnected(_, DisconnectReason::Left));
    assert!(rig.nodes[0].events.iter().any(has_left));
}

#[test]
#[ignore = "needs nats-server"]
fn an_owners_writes_are_validated_and_can_be_overridden() {
    let mut rig = two_players();
    let own = rig.peers[0].client.player().unwrap();
    let id = rig.peers[0].client.id(own).unwrap();
    let entity = rig.nodes[0].node.entity(&rig.nodes[0].world, id).unwrap();
    let all_have = |value| {
        move |rig: &mut Rig| {
            let copies = rig.peers.iter().map(|peer| (&peer.world, peer.copy(id)));
            let mut all = copies.chain([(&rig.nodes[0].world, entity)]);
            all.all(|(world, entity)| *world.get::<&Throttle>(entity).unwrap() == Throttle(value))
        }
    };
    let write =
        |rig: &mut Rig, value| rig.peers[0].world.get::<&mut Throttle>(own).unwrap().0 = value;
    write(&mut rig, 40);
    rig.until("the write is everywhere", all_have(40));
    write(&mut rig, 999);
    rig.until("the bad write is undone", all_have(40));
    let is_rejection =
        |event: &ServerEvent| matches!(event, ServerEvent::Report(_, Error::WriteRejected(_)));
    assert!(rig.nodes[0].events.iter().any(is_rejection));
    rig.nodes[0].world.get::<&mut Throttle>(entity).unwrap().0 = 5;
    rig.until("the node's value is everywhere", all_have(5));
    write(&mut rig, 6);
    rig.until("the owner writes again", all_have(6));
}

#[test]
#[ignore = "needs nats-server"]
fn a_player_takes_its_view_along_and_the_node_checks_ownership() {
    let mut rig = two_players();
    let (_, beacon) = rig.spawn(0, Position(9000, 0));
    let own = rig.peers[0].client.player().unwrap();
    Position::steer(&mut *rig.peers[0].client, own, 9010).unwrap();
    rig.until("it sees the beacon, and is not seen", |rig| {
        rig.peers[0].client.entity(beacon).is_some() && rig.peers[1].world.len() == 1
    });
    assert_eq!(rig.peers[0].client.player(), Some(own));

    let (owner, process) = (rig.peers[0].client.connection(), &mut rig.nodes[0]);
    let entity = process.node.entity(&process.world, beacon).unwrap();
    process
        .node
        .set_owner(&process.world, entity, owner)
        .unwrap();
    let copy = rig.peers[0].copy(beacon);
    rig.until("it owns the beacon", |rig| rig.peers[0].client.owns(copy));
    let process = &mut rig.nodes[0];
    process
        .node
        .set_owner(&process.world, entity, None)
        .unwrap();
    Position::steer(&mut *rig.peers[0].client, copy, 1).unwrap();
    let is_refusal = |event: &ServerEvent| matches!(event, ServerEvent::Report(from, Error::NotOwner(_)) if *from == owner);
    rig.until("the stale call is refused", |rig| {
        rig.nodes[0].events.iter().any(is_refusal)
    });
    assert_eq!(rig.nodes[0].calls.len(), 1);
}

#[test]
#[ignore = "needs nats-server"]
fn g6_an_rpc_on_an_entity_of_one_tick_runs_before_its_despawn() {
    let mut rig = two_players();
    let (entity, _) = rig.spawn(0, Position(3, 4));
    let process = &mut rig.nodes[0];
    Position::pushed(&mut *process.node, entity, 4).unwrap();
    process.node.despawn(&mut process.world, entity).unwrap();
    rig.until("both have run it", |rig| {
        rig.peers.iter().all(|peer| peer.calls.len() == 1)
    });
    rig.converge();
}

#[test]
#[ignore = "needs nats-server"]
fn messages_go_both_ways_and_come_before_a_kick() {
    let mut rig = two_players();
    let first = rig.peers[0].client.connection().unwrap();
    rig.peers[0].client.send(&Chat(1)).unwrap();
    let is_chat = |event: &ServerEvent| matches!(event, ServerEvent::Message(from, chat) if *from == first && chat.get() == Some(&Chat(1)));
    rig.until("the node has it", |rig| {
        rig.nodes[0].events.iter().any(is_chat)
    });
    rig.nodes[0].node.broadcast(&Chat(2)).unwrap();
    rig.nodes[0].node.send(first, &Chat(3)).unwrap();
    rig.nodes[0].node.kick(first, "bye").unwrap();
    rig.until("it is gone", |rig| {
        rig.peers[0].ended().is_some() && rig.peers[1].world.len() == 1
    });
    let chats = [0, 1].map(|peer| {
        let chats = rig.peers[peer]
            .events
            .iter()
            .filter_map(|event| match event {
                ClientEvent::Message(message) => message.get::<Chat>().map(|chat| chat.0),
                _ => None,
            });
        chats.collect::<Vec<_>>()
    });
    assert_eq!(chats, [vec![2, 3], vec![2]]);
    assert_eq!(
        rig.peers[0].ended(),
        Some(&DisconnectReason::Kicked("bye".into()))
    );
}

#[test]
#[ignore = "needs nats-server"]
fn clients_outlast_every_node_but_the_last() {
    let mut rig = Rig::new(2, 1, TIMEOUT);
    (0..2).for_each(|index| rig.populate(index));
    rig.connect(0, spectator());
    for _ in 0..2 {
        rig.converge();
        let mut process = rig.nodes.remove(0);
        let stopper =
            std::thread::spawn(move || process.node.shutdown(&mut process.world, TIMEOUT).unwrap());
        rig.until("the node has stopped", |_| stopper.is_finished());
        assert!(stopper.join().unwrap());
    }
    rig.until("the client is told", |rig| rig.peers[0].ended().is_some());
    assert_eq!(rig.peers[0].ended(), Some(&DisconnectReason::ServerStopped));
}

#[test]
#[ignore = "needs nats-server"]
fn f44_a_kicked_client_gets_what_was_sent_before_its_kick_and_nothing_later() {
    for with_call in [false, true] {
        let mut rig = two_players();
        let connection = rig.peers[0].client.connection().unwrap();
        let node = &mut rig.nodes[0];
        if with_call {
            let player = node.node.player(&node.world, connection).unwrap();
            Position::pushed(&mut node.node, player, i32::MIN).unwrap();
        }
        node.node.broadcast(&Chat(1)).unwrap();
        node.node.kick(connection, "out").unwrap();
        node.node.broadcast(&Chat(2)).unwrap();
        let chats = |rig: &Rig, peer: usize| {
            let is_chat = |event: &&ClientEvent| matches!(event, ClientEvent::Message(_));
            rig.peers[peer].events.iter().filter(is_chat).count()
        };
        rig.until("one is kicked", |rig| {
            rig.peers[0].ended().is_some() && chats(rig, 1) == 2
        });
        assert_eq!(
            (chats(&rig, 0), rig.peers[0].calls.len()),
            (1, usize::from(with_call))
        );
    }
}

#[test]
#[ignore = "needs nats-server"]
fn f44_a_message_before_a_leave_reaches_the_node_while_the_client_is_still_joining() {
    let mut rig = Rig::new(1, 1, TIMEOUT);
    rig.connect(0, player());
    rig.until("it is accepted", |rig| {
        rig.peers[0].client.connection().is_some()
    });
    rig.peers[0].client.send(&Chat(1)).unwrap();
    rig.peers[0].client.disconnect();
    let count = |rig: &Rig, is: fn(&ServerEvent) -> bool| {
        rig.nodes[0].events.iter().filter(|e| is(e)).count()
    };
    rig.until("it has left", |rig| {
        count(rig, |e| matches!(e, ServerEvent::Disconnected(..))) == 1
    });
    assert_eq!(count(&rig, |e| matches!(e, ServerEvent::Message(..))), 1);
}
