//! The acks that the harness writes for a deferred client are those of a real one.

use std::time::Duration;

use hecsync::{
    Client, ClientSettings, Protocol, Replicate, Replicated, Server, ServerSettings,
    TransportTraits, hecs::World,
};

use super::deferred::Deferral;

#[derive(Replicate)]
struct Noise(u32);

const ACK: u8 = 2;

/// An ack without its delay, which is its second varint.
fn without_delay(ack: Vec<u8>) -> Vec<u8> {
    let after_varint = |at: usize| at + 1 + ack[at..].iter().position(|&byte| byte < 0x80).unwrap();
    let start = after_varint(1);
    [&ack[..start], &ack[after_varint(start)..]].concat()
}

/// Gives a real client and the harness the same datagrams, and compares their acks at each tick.
fn assert_same_acks(entities: usize, is_lost: &mut dyn FnMut(u64) -> bool) {
    let protocol = Protocol::builder().component::<Noise>().build().unwrap();
    let transport = TransportTraits::default().authenticated(true);
    let settings = ServerSettings::default()
        .rate_control(false)
        .transport(transport);
    let mut server = Server::new(protocol.clone(), settings);
    let settings = ClientSettings::default()
        .rate_control(false)
        .transport(transport);
    let mut client = Client::new(protocol, settings);
    let (mut world, mut copy) = (World::new(), World::new());
    world.spawn_batch((0..entities).map(|_| (Replicated::new(), Noise(0))));
    let connection = server.accept(Duration::ZERO);
    let (mut deferral, mut rng) = (Deferral::default(), fastrand::Rng::with_seed(1));

    for tick in 1..200 {
        let now = Duration::from_secs(tick) / 30;
        // As in a benchmark, the client first joins over a clean link.
        let has_joined = tick > 10;
        for noise in world.query_mut::<&mut Noise>() {
            noise.0 = rng.u32(..);
        }
        server.receive(now, &mut world);
        server.tick(now, &mut world);
        deferral.begin_tick(now);
        let mut has_new_number = false;
        server.transmit(now, |_, datagram| {
            let arrives = !(has_joined && is_lost(tick));
            has_new_number |= arrives && datagram.bytes[0] != ACK;
            deferral.note(datagram.bytes, arrives);
        });
        for (then, datagrams) in deferral.take_due() {
            datagrams
                .iter()
                .for_each(|bytes| client.handle_datagram(then, bytes));
        }
        client.receive(now, &mut copy);
        let mut real = None;
        client.transmit(now, |datagram| {
            server.handle_datagram(now, connection, datagram.bytes);
            if datagram.bytes[0] == ACK {
                assert_eq!(real.replace(datagram.bytes.to_vec()), None);
            }
        });
        if has_joined && has_new_number {
            assert_eq!(deferral.ack(), real, "tick {tick}");
        } else if has_joined {
            // In a repeat, only a real client states how long ago the newest datagram came.
            assert_eq!(
                deferral.ack().map(without_delay),
                real.map(without_delay),
                "tick {tick}"
            );
        }
    }
    assert_eq!(copy.len() as usize, entities);
}

#[test]
fn on_a_clean_link() {
    assert_same_acks(3_000, &mut |_| false);
}

#[test]
fn under_loss() {
    let mut rng = fastrand::Rng::with_seed(2);
    for loss in [0.05, 0.4] {
        assert_same_acks(3_000, &mut |_| rng.f64() < loss);
    }
}

#[test]
fn through_outages_that_outlast_the_repeats() {
    assert_same_acks(300, &mut |tick| tick % 20 >= 14);
}
