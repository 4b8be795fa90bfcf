//! Strangers and bad clients on loopback, while a good client keeps converging.

use std::net::UdpSocket;

use hecsync::udp::testing::SERVER;
use hecsync::{DisconnectReason, Limit, ServerEvent, ServerSettings};

use super::loopback::{Counter, Game, client_ending, eventually, server_ending};
use super::manual_client::ManualClient;
use super::stack::Note;
use super::virtual_net::ms;
use crate::process::{alone, heap_bytes};

const HEAP_ALLOWANCE: isize = 10 << 20;

/// Lets `misbehave` act before each round of changes, until the server drops the manual client.
fn reason_for_dropping(
    settings: ServerSettings,
    mut misbehave: impl FnMut(&mut ManualClient),
) -> DisconnectReason {
    let mut game = Game::start_with(
        "127.0.0.1:0",
        settings,
        Default::default(),
        Default::default(),
    );
    let (mut manual, connection) = ManualClient::join(&mut game);
    let before = heap_bytes();
    eventually("the manual is dropped", || {
        misbehave(&mut manual);
        game.converge();
        assert!(heap_bytes() - before < HEAP_ALLOWANCE);
        server_ending(&game.server_events, connection).is_some()
    });
    game.run_until("the manual is told and released", |game| {
        manual.frame();
        manual.client.is_disconnected() && game.server.peer_addr(connection).is_none()
    });
    game.converge();
    let reason = server_ending(&game.server_events, connection);
    assert_eq!(client_ending(&manual.events), reason);
    reason.unwrap()
}

#[test]
fn g7_a_client_that_never_acks_is_dropped() {
    alone(|| {
        let reason =
            reason_for_dropping(ServerSettings::default().ack_timeout(ms(3_000)), |manual| {
                manual.run_transport();
                manual.log.datagrams.clear();
            });
        assert_eq!(reason, DisconnectReason::Unresponsive);
    });
}

#[test]
fn g7_a_client_that_acks_what_was_never_sent_is_dropped() {
    // The link's acknowledgement, of datagram 2^21 - 1.
    const ACK: [u8; 6] = [2, 0x80, 0x80, 0x80, 1, 0];
    alone(|| {
        let reason = reason_for_dropping(ServerSettings::default(), |manual| {
            manual.endpoint.send(SERVER, &ACK, false);
            manual.run_transport();
        });
        assert!(
            matches!(&reason, DisconnectReason::Malformed(text) if text.contains("never sent")),
            "{reason}"
        );
    });
}

#[test]
fn g7_a_client_that_floods_rpcs_is_dropped() {
    alone(|| {
        let reason = reason_for_dropping(ServerSettings::default(), |manual| {
            if let Some(entity) = manual.copy.iter().next().map(|entity| entity.entity()) {
                (0..1000)
                    .for_each(|amount| Counter::poke(&mut manual.client, entity, amount).unwrap());
            }
            manual.frame();
        });
        assert_eq!(reason, DisconnectReason::LimitExceeded(Limit::MessageRate));
    });
}

#[test]
fn g7_a_flood_at_a_blocked_game_thread_crowds_out_neither_a_neighbour_nor_its_own_end() {
    alone(|| {
        let mut game = Game::start();
        let (mut manual, connection) = ManualClient::join(&mut game);
        let before = heap_bytes();
        let received = |game: &Game| game.server.transport_stats().datagrams_received;
        // One at a time fills the queue with batches; the rest then overflow the manual client's share.
        for burst in [1; 600].into_iter().chain([50; 400]) {
            let goal = received(&game) + burst;
            (0..burst).for_each(|_| manual.endpoint.send(SERVER, &[0xfe; 1100], false));
            manual.run_transport();
            eventually("the burst is read", || received(&game) >= goal);
        }
        assert!(game.server.transport_stats().dropped.queue_full > 19_000);
        assert!(heap_bytes() - before < 3 << 20);

        game.client.send_unreliable(&Note::new(7, 1000)).unwrap();
        let goal = received(&game) + 4;
        game.client.flush(&game.copy);
        manual.endpoint.close(SERVER);
        manual.run_transport();
        eventually("the message and the close are read", || {
            received(&game) >= goal
        });
        game.run_until("both reach the game", |game| game.server_events.len() == 2);
        assert_eq!(
            server_ending(&game.server_events, connection),
            Some(DisconnectReason::Left)
        );
        assert!(
            game.server_events
                .iter()
                .any(|event| matches!(event, ServerEvent::Message(..)))
        );
    });
}

#[test]
fn f26_datagrams_of_other_programs_are_dropped_and_counted() {
    let mut game = Game::start();
    let before = game.server.transport_stats().dropped.total();
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    let strays: [&[u8]; 6] = [
        b"",
        b"\0",
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x54\x09\0\0\0laminar",
        b"\xff\xff\xff\xffgetstatus",
        &[0x40; 9000],
    ];
    for stray in strays {
        stranger.send_to(stray, game.server.local_addr()).unwrap();
    }
    game.run_until("all are counted", |game| {
        game.server.transport_stats().dropped.total() == before + 6
    });
    game.converge();
    assert!(game.server_events.is_empty());
    stranger.set_nonblocking(true).unwrap();
    assert!(stranger.recv(&mut [0; 64]).is_err(), "none is answered");
}

#[test]
fn a_hundred_thousand_stray_replayed_and_altered_datagrams_change_nothing() {
    alone(|| {
        let mut game = Game::start();
        let (mut manual, connection) = ManualClient::join(&mut game);
        manual.client.send(&Note::new(1, 500)).unwrap();
        game.run_until("the message to replay is read", |game| {
            manual.frame();
            !game.server_events.is_empty()
        });
        game.server_events.clear();
        // A hello with a blank cookie is no replay: anyone may ask for a cookie.
        let mut recorded = manual.endpoint.wire().sent.clone();
        recorded.retain(|datagram| datagram.len() != 144 || datagram[38..54] != [0; 16]);
        // Nor is a probe, which a pause of the server's thread may have drawn.
        recorded.retain(|datagram| !datagram.starts_with(b"\0hsy\x02\x05"));

        let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
        let (before, heap_before) = (game.server.transport_stats(), heap_bytes());
        let addr = game.server.peer_addr(connection);
        let mut rng = fastrand::Rng::with_seed(1);
        for sent in 1..=100_000 {
            let mut datagram = rng.choice(&recorded).unwrap().clone();
            let at = rng.usize(..datagram.len());
            match sent % 5 {
                0 => {}
                1 => datagram[at] ^= 1 << rng.u8(..8),
                2 => datagram.truncate(at),
                // A nonce not yet seen gets past the replay window, as far as the tag.
                3 => datagram[1] = rng.u8(0x80..),
                _ => datagram = (0..rng.usize(..1300)).map(|_| rng.u8(..)).collect(),
            }
            stranger
                .send_to(&datagram, game.server.local_addr())
                .unwrap();
            if sent % 50 == 0 {
                eventually("all are counted", || {
                    game.server.transport_stats().dropped.total() >= before.dropped.total() + sent
                });
            }
            if sent % 500 == 0 {
                manual.frame();
                game.converge();
                assert!(heap_bytes() - heap_before < HEAP_ALLOWANCE);
            }
        }
        let after = game.server.transport_stats();
        println!(
            "heap growth {} bytes, {:?}",
            heap_bytes() - heap_before,
            after.dropped
        );
        assert!(
            after.dropped.replayed > 10_000
                && after.dropped.unauthentic > 10_000
                && after.dropped.foreign > 10_000
        );
        assert_eq!((after.handshakes, after.migrations), (before.handshakes, 0));
        assert_eq!(game.server.peer_addr(connection), addr);
        assert_eq!(
            game.server.stats().datagrams_dropped,
            0,
            "none got past the transport"
        );
        assert!(game.server_events.is_empty() && manual.events.is_empty());
    });
}
