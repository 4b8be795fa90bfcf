//! A session byte for byte, as `docs/protocol.md` specifies it.

use hecsync::{ClientSettings, Protocol, Replicated, ServerSettings, TransportTraits};
use hecsync_sim::Conditions;

use crate::model::*;
use crate::support::*;

#[test]
fn the_wire_is_as_specified() {
    let transport = TransportTraits::default().authenticated(true);
    let protocol = Protocol::builder().component::<Health>().build().unwrap();
    let mut sim = Sim::new(protocol, ServerSettings::default().transport(transport), 0);
    sim.connect(
        ClientSettings::default().transport(transport),
        Conditions::default(),
    );
    sim.peers[0].down.start_log();
    sim.peers[0].up.start_log();
    let entities = [100, 103].map(|health| sim.world.spawn((Replicated::new(), Health(health))));
    sim.run(2);
    for health in [110, 120] {
        set(&mut sim, entities[0], Health(health));
        sim.step();
    }
    sim.world.despawn(entities[1]).unwrap();
    sim.step();
    sim.server.kick(sim.peers[0].connection, "bye").unwrap();
    sim.step();
    let hex = |log: Vec<(_, Vec<u8>)>| {
        let lines = log
            .iter()
            .map(|(_, bytes)| bytes.iter().map(|byte| format!("{byte:02x}")).collect());
        let mut lines: Vec<String> = lines.collect();
        lines.dedup();
        lines.join(" ")
    };
    let (up, down) = (
        hex(sim.peers[0].up.take_log()),
        hex(sim.peers[0].down.take_log()),
    );
    let up: Vec<_> = up.split(' ').take(3).collect();
    // Hello, the acknowledgement of Welcome, and Ready.
    assert_eq!(
        up,
        [
            "0400000f41640c60d05588b72417110e030a00",
            "02011001",
            "0401010112"
        ]
    );
    let down: Vec<_> = down
        .split(' ')
        .filter(|datagram| !datagram.starts_with("02"))
        .collect();
    let expected = [
        "0400000e210000000000001f205001000004", // Welcome
        "c9d6a36d720cd21c",                     // both entities, with a long header
        "040201010a",                           // Joined
        "0f000600a52623",                       // a delta
        "13000800c503",                         // a predicted delta
        "17000a005527",                         // a despawn
        "0a02627965",                           // the kick
    ];
    assert_eq!(down, expected);
}
