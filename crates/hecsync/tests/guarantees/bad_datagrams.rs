//! Truncated, corrupt and foreign datagrams are dropped and counted, and change nothing.

use hecsync::{ClientEvent, ServerSettings};
use hecsync_sim::Conditions;

use crate::model::*;
use crate::support::*;

fn damaged(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let cut = (0..bytes.len()).map(|len| bytes[..len].to_vec());
    let flipped = (0..bytes.len() * 8).map(|bit| {
        let mut bytes = bytes.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    });
    cut.chain(flipped)
        .chain([b"GET / HTTP/1.1\r\n\r\n".to_vec(), vec![0xff; 2000]])
}

#[test]
fn each_end_drops_and_counts_them() {
    let mut sim = start(
        ServerSettings::default(),
        Some(checker()),
        (Conditions::default(), 0),
    );
    scatter(&mut sim, 20, 10.0);
    sim.peers[0].client.send(&Letter(1, vec![2; 30])).unwrap();
    sim.peers[0].up.start_log();
    let down: Vec<_> = intercept(&mut sim)
        .iter()
        .flat_map(|bytes| damaged(bytes))
        .collect();
    let up: Vec<_> = sim.peers[0]
        .up
        .take_log()
        .iter()
        .flat_map(|(_, bytes)| damaged(bytes))
        .collect();
    assert!(down.len() > 500 && up.len() > 300);

    deliver(&mut sim, &down);
    up.iter().for_each(|bytes| {
        sim.server
            .handle_datagram(sim.now, sim.peers[0].connection, bytes)
    });
    let peer = &mut sim.peers[0];
    let events: Vec<ClientEvent> = peer.client.receive(sim.now, &mut peer.world);
    assert!(
        events.is_empty()
            && peer.world.is_empty()
            && sim.server.receive(sim.now, &mut sim.world).is_empty()
    );
    assert_eq!(peer.client.stats().datagrams_dropped, down.len() as u64);
    assert_eq!(sim.server.stats().datagrams_dropped, up.len() as u64);
    sim.settle().unwrap();
    assert_eq!(sim.peers[0].world.len(), 20);
}
