//! The cap on connections from one address. The addresses are made up; no socket is involved.

use std::net::SocketAddr;
use std::time::Duration;

use hecsync::udp::testing::End;
use hecsync::udp::{UdpError, UdpSettings};

use super::virtual_net::{Link, Net, Node, converse, ms};

fn capped(connections: usize) -> Node {
    let settings = UdpSettings::default().max_connections_per_address(connections);
    Node::server_with(0, &settings)
}

fn at(ip: &str, port: u16) -> SocketAddr {
    SocketAddr::new(ip.parse().unwrap(), port)
}

fn is_refused(node: &Node) -> bool {
    matches!(&node.log.ended[..], [(_, End::Failed(error))] if matches!(**error, UdpError::TooManyConnections))
}

/// Says whether a new client got in. If not, it must know why.
fn join(server: &mut Node, now: Duration, ip: &str, port: u16) -> bool {
    let before = server.log.opened.len();
    let mut client = Node::client(u64::from(port) + 100, at(ip, port));
    converse(server, &mut client, now, 6);
    let admitted = server.log.opened.len() > before;
    assert_eq!(is_refused(&client), !admitted);
    admitted
}

#[test]
fn f58_an_ipv4_address_or_an_ipv6_prefix_gets_its_places_and_loopback_has_no_cap() {
    let mut server = capped(2);
    let attempts = [
        ("192.0.2.1", true),
        ("::ffff:192.0.2.1", true),
        ("192.0.2.1", false),
        ("::ffff:192.0.2.1", false),
        ("::ffff:192.0.2.2", true),
        ("2001:db8::1", true),
        ("2001:db8::ffff:0:0:2", true),
        ("2001:db8::3", false),
        ("2001:db8:0:1::1", true),
    ];
    let loopback = ["127.0.0.1", "::1", "::ffff:127.0.0.2"].map(|ip| [(ip, true); 3]);
    for ((ip, admitted), port) in attempts.into_iter().chain(loopback.concat()).zip(1..) {
        assert_eq!(join(&mut server, ms(0), ip, port), admitted, "{ip}");
    }
    assert_eq!(server.endpoint.stats().handshakes, 15, "none for a refusal");

    server.endpoint.close(server.log.opened[0].0);
    server.poll(ms(0));
    assert!(join(&mut server, ms(0), "192.0.2.1", 50));
    assert!(!join(&mut server, ms(0), "192.0.2.1", 51));
}

#[test]
fn f58_the_default_is_256() {
    let mut server = Node::server_with(0, &UdpSettings::default());
    let admitted = (1..=260).filter(|&port| join(&mut server, ms(0), "192.0.2.1", port));
    assert_eq!(admitted.count(), 256);
}

#[test]
fn f58_handshakes_under_way_together_do_not_pass_the_cap() {
    let mut server = capped(1);
    let mut clients = [1, 2].map(|port| Node::client(port.into(), at("192.0.2.1", port)));
    let confirmations = clients.each_mut().map(|client| {
        let hello = converse(&mut server, client, ms(0), 3).remove(2);
        let welcome = server.answer(ms(0), client.addr, &hello).remove(0).1;
        client.answer(ms(0), server.addr, &welcome).remove(0).1
    });
    // Finishing from another address does not help.
    for (client, confirmation) in clients.iter_mut().zip(confirmations) {
        let answers = server.answer(ms(0), at("198.51.100.1", 1), &confirmation);
        for (_, answer) in answers {
            client.answer(ms(0), server.addr, &answer);
        }
    }
    assert_eq!(server.log.opened.len(), 1);
    assert_eq!(clients.each_ref().map(is_refused), [false, true]);
}

#[test]
fn f58_a_moving_client_takes_its_place_along_and_cannot_enter_a_full_address() {
    let reordering = (1..10).map(|seed| (seed, Link::lossy(0.1)));
    for (seed, link) in reordering.chain([(0, Link::default())]) {
        let client = Node::client(seed + 1, at("192.0.2.1", 1));
        let mut net = Net::between(capped(1), client, seed, link);
        for (moves, to) in [(1, at("192.0.2.1", 2)), (2, at("192.0.2.2", 1))] {
            net.client.addr = to;
            assert!(net.run_until(ms(5_000), |net| net.server.log.moved.len() == moves));
        }
        assert!(!join(&mut net.server, net.now, "192.0.2.2", 3));
        assert!(join(&mut net.server, net.now, "192.0.2.1", 4));

        net.client.addr = at("192.0.2.1", 5);
        net.run(ms(3_000));
        assert!(is_refused(&net.server) && is_refused(&net.client), "{seed}");
        assert_eq!(net.server.log.moved.len(), 2);
        assert!(!join(&mut net.server, net.now, "192.0.2.1", 6));
        assert!(join(&mut net.server, net.now, "192.0.2.2", 7));
    }
}
