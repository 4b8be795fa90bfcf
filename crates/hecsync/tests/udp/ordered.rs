//! The guards around laminar's reliable-ordered mode.

use std::ops::Range;

use hecsync::udp::testing::{End, Kind, MAX_DATAGRAM, MAX_PAYLOAD};

use super::virtual_net::{Link, Net, Node, ms};

fn send_numbers(node: &mut Node, numbers: Range<u32>) {
    numbers.for_each(|number| node.send(&number.to_le_bytes(), true));
}

fn assert_arrival(net: &mut Net, count: u32) {
    net.run_until(ms(200_000), |net| {
        net.server.log.datagrams.len() >= count as usize
    });
    net.run(ms(1_000));
    let numbers = net
        .server
        .payloads()
        .into_iter()
        .map(|bytes| u32::from_le_bytes(bytes.try_into().unwrap()));
    assert!(
        numbers.eq(0..count),
        "{} of {count} arrived",
        net.server.log.datagrams.len()
    );
    assert!(net.server.log.ended.is_empty() && net.client.log.ended.is_empty());
}

#[test]
fn g5_a_one_way_stream_survives_packet_513_and_the_wrap_at_65536() {
    let mut net = Net::connected(1, true, Link::lossy(0.01));
    send_numbers(&mut net.client, 0..70_000);
    assert_arrival(&mut net, 70_000);
}

#[test]
fn g5_a_lost_last_packet_is_resent_on_a_quiet_link() {
    let mut net = Net::connected(1, true, Link::default());
    net.link.cut = [true, false];
    send_numbers(&mut net.client, 0..1);
    net.run(ms(100));
    net.link.cut = [false, false];
    assert_arrival(&mut net, 1);
}

#[test]
fn g5_heavy_loss_jitter_and_one_way_outages_lose_nothing() {
    for seed in 0..6 {
        let mut net = Net::connected(
            seed,
            true,
            Link {
                jitter_ms: 200,
                ..Link::lossy(0.4)
            },
        );
        send_numbers(&mut net.client, 0..600);
        net.run(ms(500));
        net.link.cut = [seed % 2 == 0, seed % 2 == 1];
        net.run(ms(5_000));
        net.link.cut = [false, false];
        assert_arrival(&mut net, 600);
    }
}

#[test]
fn g5_what_a_full_queue_refuses_is_not_acknowledged() {
    let mut net = Net::connected(1, true, Link::lossy(0.0));
    net.server.log.blocked = true;
    send_numbers(&mut net.client, 0..500);
    net.run(ms(30_000));
    assert!(net.server.log.datagrams.is_empty());
    net.server.log.blocked = false;
    assert_arrival(&mut net, 500);
}

#[test]
fn the_largest_payload_goes_whole_within_1200_bytes() {
    let mut net = Net::connected(1, true, Link::lossy(0.2));
    let payloads: Vec<_> = (0..50).map(|byte| vec![byte; MAX_PAYLOAD]).collect();
    payloads
        .iter()
        .for_each(|payload| net.client.send(payload, true));
    net.run(ms(20_000));
    assert_eq!(net.server.payloads(), payloads);
    assert_eq!(net.longest, MAX_DATAGRAM);
}

#[test]
fn a_close_waits_for_the_stream() {
    let mut net = Net::connected(1, true, Link::lossy(0.05));
    send_numbers(&mut net.client, 0..100);
    net.client.endpoint.close(net.client.peer());
    net.run(ms(3_000));
    assert_eq!(net.server.log.datagrams.len(), 100);
    assert!(matches!(net.server.log.ended[..], [(_, End::Remote)]));
}

#[test]
fn g7_only_a_window_of_packets_is_held_behind_a_gap() {
    let mut net = Net::connected(1, true, Link::default());
    for place in (1..1000_u16).chain([0]) {
        let frame = [
            &place.to_be_bytes()[..],
            &[0xff, 0xff, 0, 0, 0, 0],
            &place.to_be_bytes(),
            b"x",
        ]
        .concat();
        net.client
            .endpoint
            .send_raw(net.client.peer(), Kind::Ordered, &frame);
    }
    net.run(ms(20));
    assert_eq!(net.server.log.datagrams.len(), 256);
    assert_eq!(net.server.endpoint.stats().dropped.malformed, 1000 - 256);
}

#[test]
fn g7_a_peer_that_takes_nothing_is_dropped_when_32_mib_wait_for_it() {
    let mut net = Net::connected(1, true, Link::default());
    net.client.log.blocked = true;
    let mut queued = 0;
    assert!(net.run_until(ms(5_000), |net| {
        (0..100).for_each(|_| net.server.send(&[1; 1000], true));
        queued += 100_000;
        !net.server.log.ended.is_empty()
    }));
    assert!(matches!(net.server.log.ended[..], [(_, End::Backlog)]));
    assert!((30 << 20..33 << 20).contains(&queued));
}
