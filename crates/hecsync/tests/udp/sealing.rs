//! Open sessions: what a datagram costs, what it hides, and which ones get through.

use hecsync::udp::testing::{End, Kind, MAX_PAYLOAD};

use super::virtual_net::{Link, Net, ms};

fn idle() -> Net {
    let mut net = Net::connected(0, false, Link::default());
    net.run(ms(20));
    net
}

fn sealed_by_client(net: &mut Net, payload: &[u8]) -> Vec<u8> {
    net.client.send(payload, false);
    net.client.poll(net.now).remove(0).1
}

#[test]
fn a_datagram_grows_by_24_bytes_from_the_server_and_27_from_a_client() {
    let mut net = idle();
    let secret = [b's'; MAX_PAYLOAD];
    for (node, overhead) in [(&mut net.server, 24), (&mut net.client, 27)] {
        node.send(&secret, false);
        let datagram = node.poll(net.now).remove(0).1;
        assert_eq!(datagram.len(), MAX_PAYLOAD + overhead);
        assert!(!datagram.windows(4).any(|window| window == b"ssss"));
    }
}

#[test]
fn every_flipped_bit_and_every_cut_is_dropped_and_counted() {
    let mut net = idle();
    let datagram = sealed_by_client(&mut net, b"intact");
    let heard = net.server.log.heard;
    let flips = (0..datagram.len() * 8).map(|bit| {
        let mut altered = datagram.clone();
        altered[bit / 8] ^= 1 << (bit % 8);
        altered
    });
    let cuts = (0..datagram.len()).map(|len| datagram[..len].to_vec());
    for bad in flips.chain(cuts) {
        assert_eq!(net.server.answer(net.now, net.client.addr, &bad), []);
    }
    assert_eq!(
        net.server.endpoint.stats().dropped.total(),
        datagram.len() as u64 * 9
    );
    assert_eq!(net.server.log.heard, heard, "none counts as a sign of life");

    net.server.answer(net.now, net.client.addr, &datagram);
    assert_eq!(net.server.payloads(), [b"intact"]);
}

#[test]
fn a_datagram_is_taken_once_and_at_most_2048_late() {
    let mut net = idle();
    let datagrams: Vec<_> = (0..2050)
        .map(|_| sealed_by_client(&mut net, b"x"))
        .collect();
    for datagram in datagrams.iter().rev().chain(&datagrams) {
        net.server.answer(net.now, net.client.addr, datagram);
    }
    assert_eq!(net.server.log.datagrams.len(), 2048);
    assert_eq!(net.server.endpoint.stats().dropped.replayed, 2 + 2050);
}

#[test]
fn laminar_sees_no_packet_but_a_plain_one_unless_its_reliable_mode_is_on() {
    let mut net = idle();
    let peer = net.client.peer();
    let reliable_ordered = [0x54, 9, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 7];
    net.client
        .endpoint
        .send_raw(peer, Kind::Plain, &reliable_ordered);
    net.client.endpoint.send_raw(peer, Kind::Plain, &[]);
    net.client.endpoint.send_raw(peer, Kind::Ordered, &[0; 11]);
    net.client.endpoint.send_raw(peer, Kind::Control, &[9]);
    net.run(ms(20));
    assert_eq!(net.server.endpoint.stats().dropped.malformed, 4);
    assert!(net.server.log.datagrams.is_empty());
}

#[test]
fn c7_keep_alives_hold_an_idle_session_and_silence_ends_it() {
    let mut net = idle();
    (net.server.log.blocked, net.client.log.blocked) = (true, true);
    net.run(ms(30_000));
    assert!(net.server.log.heard >= 120 && net.client.log.heard >= 120);

    net.link.cut = [true, true];
    net.run(ms(9_700));
    assert!(net.server.log.ended.is_empty());
    net.run(ms(400));
    assert!(matches!(net.server.log.ended[..], [(_, End::TimedOut)]));
    assert!(matches!(net.client.log.ended[..], [(_, End::TimedOut)]));
}

#[test]
fn an_end_that_times_out_tells_the_other_why() {
    let mut net = idle();
    net.link.cut = [true, false];
    net.run(ms(10_100));
    assert!(matches!(net.client.log.ended[..], [(_, End::TimedOut)]));
}

#[test]
fn a_close_follows_the_last_datagram_and_is_the_last_word() {
    let mut net = idle();
    net.server.send(b"last", false);
    net.server.endpoint.close(net.server.peer());
    net.run(ms(20));
    assert_eq!(net.client.payloads(), [b"last"]);
    assert!(matches!(net.client.log.ended[..], [(_, End::Remote)]));
    assert!(matches!(net.server.log.ended[..], [(_, End::Local)]));

    let before = net.wire_bytes;
    net.run(ms(15_000));
    assert_eq!(net.wire_bytes, before);
}
