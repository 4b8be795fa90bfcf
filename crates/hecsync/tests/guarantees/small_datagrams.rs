//! Connections whose transports carry less than a full datagram.

use hecsync::{ClientEvent, DisconnectReason, ServerEvent, ServerSettings, TransportTraits};
use hecsync_sim::Conditions;

use crate::model::*;
use crate::support::*;

/// The first peer has the usual size, and then there are two of each of these.
const SIZES: [usize; 2] = [640, 1024];

fn mixed_sizes(link: (Conditions, u64)) -> Sim {
    let mut sim = start(ServerSettings::default(), Some(checker()), link);
    for size in [SIZES, SIZES].concat() {
        let traits = TransportTraits::default().max_datagram_bytes(size).unwrap();
        let index = sim.connect(observer().transport(traits), link.0);
        sim.server
            .transport_closed(sim.peers[index].connection, DisconnectReason::Left);
        sim.peers[index].connection = sim.server.accept_with(sim.now, traits);
    }
    sim.settle().unwrap();
    for peer in &mut sim.peers {
        peer.down.start_log();
        peer.up.start_log();
    }
    sim
}

/// The longest datagram of each peer, to it and from it.
fn longest(sim: &mut Sim) -> Vec<[usize; 2]> {
    let of = |log: Vec<(_, Vec<u8>)>| log.iter().map(|(_, bytes)| bytes.len()).max().unwrap();
    Vec::from_iter(
        (sim.peers.iter_mut()).map(|peer| [of(peer.down.take_log()), of(peer.up.take_log())]),
    )
}

fn assert_within_sizes(longest: &[[usize; 2]]) {
    assert!(longest[0][0] > 1024);
    for (&[down, up], size) in longest[1..].iter().zip([SIZES, SIZES].concat()) {
        assert!(
            (size / 2..=size).contains(&down) && up <= size,
            "{down} and {up} of {size}"
        );
    }
}

#[test]
fn each_connection_keeps_to_its_own_size_and_to_the_guarantees() {
    assert!(TransportTraits::default().max_datagram_bytes(639).is_err());
    for link in links() {
        let mut sim = mixed_sizes(link);
        let entities = scatter(&mut sim, 600, 100.0);
        for (tick, &entity) in entities.iter().enumerate().take(30) {
            jiggle(&mut sim, 50.0);
            set(&mut sim, entity, Label("x".repeat(500 + 25 * tick)));
            sim.despawn(entities[599 - tick]).unwrap();
            for peer in &mut sim.peers {
                peer.client.send(&Letter(0, vec![1; 3000])).unwrap();
            }
            sim.step();
        }
        sim.settle().unwrap();
        sim.server
            .kick(sim.peers[1].connection, "é".repeat(600))
            .unwrap();
        sim.run(90);
        let is_told = |event: &_| matches!(event, ClientEvent::Disconnected(DisconnectReason::Kicked(why)) if why.starts_with('é'));
        assert!(sim.peers[1].events.iter().any(is_told));
        assert_within_sizes(&longest(&mut sim));
    }
}

#[test]
fn an_unreliable_message_of_any_allowed_size_arrives_whole_and_once() {
    let reordering = Conditions::default().jitter(ms(20)).duplication(0.3);
    let mut sim = mixed_sizes((reordering, 1));
    let sent = Vec::from_iter(
        (560..1095)
            .step_by(6)
            .map(|len| Letter(len, Vec::from_iter((0..len).map(|byte| byte as u8)))),
    );
    for letter in &sent {
        for peer in &mut sim.peers {
            sim.server.send_unreliable(peer.connection, letter).unwrap();
            peer.client.send_unreliable(letter).unwrap();
        }
        sim.step();
    }
    sim.run(30);
    for peer in &sim.peers {
        let down = peer.events.iter().filter_map(|event| match event {
            ClientEvent::Message(message) => message.get().cloned(),
            _ => None,
        });
        let up = sim.events.iter().filter_map(|event| match event {
            ServerEvent::Message(from, message) if *from == peer.connection => {
                message.get().cloned()
            }
            _ => None,
        });
        for mut letters in [Vec::<Letter>::from_iter(down), up.collect()] {
            letters.sort_by_key(|letter| letter.0);
            assert!(letters == sent, "{} of {}", letters.len(), sent.len());
        }
    }
    assert_within_sizes(&longest(&mut sim));
}
