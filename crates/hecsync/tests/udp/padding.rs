//! Padding, which lets a peer's datagrams of nearly one length share a segmented send.

use hecsync::udp::testing::{Kind, MAX_PAYLOAD};

use super::virtual_net::{Link, Net, ms};

const OVERHEAD: usize = 24;

fn idle() -> Net {
    let mut net = Net::connected(0, false, Link::default());
    net.run(ms(20));
    net
}

/// The fewest sends of one length each, but for a shorter last one, that keep the order.
fn sends(mut lengths: &[usize]) -> usize {
    let mut count = 0;
    while let Some(&first) = lengths.first() {
        let equal = lengths.iter().take_while(|&&len| len == first).count();
        let has_tail = lengths.get(equal).is_some_and(|&len| len < first);
        (lengths, count) = (&lengths[equal + usize::from(has_tail)..], count + 1);
    }
    count
}

#[test]
fn padding_adds_at_most_a_hundredth_saves_sends_and_never_reaches_the_peers_game() {
    let (mut net, mut random) = (idle(), fastrand::Rng::with_seed(1));
    for spread in [1, 50, MAX_PAYLOAD] {
        let (mut unpadded, mut padded) = (0, 0);
        for _ in 0..100 {
            let count = random.usize(1..40);
            let lengths = Vec::from_iter((0..count).map(|_| MAX_PAYLOAD - random.usize(..spread)));
            let payloads = Vec::from_iter(lengths.iter().map(|&len| vec![random.u8(..); len]));
            let peer = net.server.peer();
            for payload in &payloads {
                net.server.endpoint.send_with(peer, payload, false, true);
            }
            let sent = net.server.poll(net.now);
            let on_wire = Vec::from_iter(sent.iter().map(|(_, bytes)| bytes.len() - OVERHEAD));
            let [bytes, with_padding] = [&lengths, &on_wire].map(|all| all.iter().sum::<usize>());
            assert!(with_padding <= bytes + bytes / 100);
            (unpadded, padded) = (unpadded + sends(&lengths), padded + sends(&on_wire));

            net.client.endpoint.wire().arriving.extend(sent);
            net.client.poll(net.now);
            assert_eq!(net.client.payloads(), payloads);
            net.client.log.datagrams.clear();
        }
        let most = if spread == 50 {
            unpadded * 2 / 3
        } else {
            unpadded
        };
        assert!(padded <= most, "{padded} of {unpadded}");
    }
}

#[test]
fn padding_that_is_longer_than_its_packet_is_malformed() {
    let mut net = idle();
    let peer = net.client.peer();
    for last in [0x82, 0x84, 0xff, 0x02] {
        let packet = [0x54, 9, 0, 0, last, 7, 0, 0];
        net.client.endpoint.send_raw(peer, Kind::Plain, &packet);
    }
    net.run(ms(20));
    assert_eq!(net.server.payloads(), [[7]]);
    assert_eq!(net.server.endpoint.stats().dropped.malformed, 3);
}

#[test]
#[cfg(target_os = "linux")]
fn a_connection_with_a_budget_gets_no_padding() {
    use hecsync::udp::UdpSettings;
    use hecsync::{ClientEvent, ClientSettings, ServerSettings};

    use super::loopback::{Game, eventually};
    use super::stack::Note;

    let unlimited = ServerSettings::default().rate_control(false);
    for (settings, is_padded) in [
        (unlimited.clone(), true),
        (unlimited.budget(1 << 24), false),
    ] {
        let (client, udp) = (ClientSettings::default(), UdpSettings::default());
        let mut game = Game::start_with("127.0.0.1:0", settings, client, udp);
        // The link counts no padding. Keep-alives and the handshake are far shorter than it.
        let uncounted = |game: &Game| {
            let link = game
                .server
                .connection_stats(game.connection())
                .unwrap()
                .link;
            game.server.transport_stats().bytes_sent as i64 - link.bytes_sent as i64
        };
        let before = uncounted(&game);
        for round in 1..=200 {
            for len in [1000, 1005, 1010, 1015] {
                (game.server.broadcast_unreliable(&Note::new(0, len))).unwrap();
            }
            game.run_until("the notes are read", |game| {
                let is_note = |event: &&ClientEvent| matches!(event, ClientEvent::Message(_));
                game.client_events.iter().filter(is_note).count() == 4 * round
            });
        }
        eventually("the counts have settled", || {
            (uncounted(&game) - before > 3000) == is_padded
        });
    }
}
