//! Typed messages: G5, and their size limits.

use hecsync::{ClientEvent, Error, ServerEvent, ServerSettings};
use hecsync_sim::Conditions;

use crate::model::*;
use crate::support::*;

fn letters(sim: &Sim) -> [Vec<Letter>; 2] {
    let down = sim.peers[0].events.iter().filter_map(|event| match event {
        ClientEvent::Message(message) => message.get().cloned(),
        _ => None,
    });
    let up = sim.events.iter().filter_map(|event| match event {
        ServerEvent::Message(_, message) => message.get().cloned(),
        _ => None,
    });
    [down.collect(), up.collect()]
}

#[test]
fn g5_sixteen_mebibytes_arrive_in_both_directions_and_keep_their_place() {
    let mut sim = start(
        ServerSettings::default(),
        None,
        (Conditions::rough().jitter(ms(10)), 1),
    );
    let mut bytes = vec![0; 16 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let sent = [
        Letter(1, Vec::new()),
        Letter(2, bytes),
        Letter(3, Vec::new()),
    ];
    for letter in &sent {
        sim.server.send(sim.peers[0].connection, letter).unwrap();
        sim.peers[0].client.send(letter).unwrap();
    }
    sim.settle().unwrap();
    assert!(letters(&sim) == [sent.clone(), sent]);
}

#[test]
fn g5_a_last_message_arrives_on_a_link_that_then_falls_quiet() {
    for seed in 0..30 {
        let mut sim = start(
            ServerSettings::default(),
            None,
            (Conditions::rough().loss(0.4), seed),
        );
        sim.server.set_paused(true);
        sim.server.broadcast(&Letter(1, Vec::new())).unwrap();
        sim.peers[0].client.send(&Letter(2, Vec::new())).unwrap();
        (0..150).for_each(|_| sim.wait());
        assert_eq!(
            letters(&sim),
            [[Letter(1, Vec::new())], [Letter(2, Vec::new())]],
            "seed {seed}"
        );
    }
}

#[test]
fn unreliable_messages_arrive_at_most_once() {
    let mut sim = start(
        ServerSettings::default(),
        None,
        (Conditions::rough().duplication(0.5), 1),
    );
    for number in 0..200 {
        sim.server
            .broadcast_unreliable(&Letter(number, Vec::new()))
            .unwrap();
        sim.peers[0]
            .client
            .send_unreliable(&Letter(number, Vec::new()))
            .unwrap();
        sim.step();
    }
    for letters in letters(&sim) {
        let distinct: std::collections::BTreeSet<_> =
            letters.iter().map(|letter| letter.0).collect();
        assert!((130..190).contains(&letters.len()) && distinct.len() == letters.len());
    }
}

#[test]
fn oversized_and_unregistered_messages_fail_at_the_call() {
    let mut sim = start(ServerSettings::default(), None, (Conditions::default(), 0));
    assert!(matches!(
        sim.server.broadcast(&Letter(0, vec![0; 17 << 20])),
        Err(Error::TooLarge { .. })
    ));
    assert!(matches!(
        sim.peers[0]
            .client
            .send_unreliable(&Letter(0, vec![0; 1200])),
        Err(Error::TooLarge { .. })
    ));
    assert_eq!(
        sim.server.broadcast(&Health(1)),
        Err(Error::NotRegistered("Health"))
    );
}
