//! What a server gives away, and keeps, before a client has proved its address.

use hecsync::udp::UdpError;
use hecsync::udp::testing::{self, End, MemoryWire};

use super::virtual_net::{Link, Net, Node, address, converse, ms};

fn failure(client: &Node) -> &UdpError {
    match &client.log.ended[..] {
        [(_, End::Failed(error))] => error,
        other => panic!("expected one failure, got {other:?}"),
    }
}

/// Takes a new client as far as its welcome, which leaves it pending. Says whether it got one.
fn reach_welcome(server: &mut Node, seed: u64, host: u16, now_ms: u64) -> bool {
    let mut client = Node::client(seed, address(host, seed as u16));
    converse(server, &mut client, ms(now_ms), 4).len() == 4
}

#[test]
fn a_handshake_finishes_at_40_percent_loss_and_tells_the_client_the_mode() {
    for seed in 0..40 {
        let ordered = seed % 2 == 0;
        let net = Net::connected(seed, ordered, Link::lossy(0.4));
        assert_eq!(net.client.log.opened[0].1.ordered, ordered);
        assert_eq!(
            net.server.endpoint.stats().handshakes,
            1,
            "resent hellos share one exchange"
        );
    }
}

#[test]
fn no_answer_to_any_cut_or_altered_hello_is_longer_than_it() {
    let mut client = Node::client(1, address(2, 2));
    let hellos = converse(&mut Node::server(8, false), &mut client, ms(0), 3);
    let mut server = Node::server(8, false);
    let mut answers = 0;
    for hello in [&hellos[0], &hellos[2]] {
        for len in 0..=hello.len() {
            for version in [0, 1, 2, 3] {
                let mut datagram = hello.clone();
                datagram[4] = version;
                let sent = server.answer(ms(0), client.addr, &datagram[..len]);
                assert!(sent.iter().map(|(_, answer)| answer.len()).sum::<usize>() <= len);
                answers += sent.len();
            }
        }
    }
    assert!(answers > 400);
    assert_eq!(server.poll(ms(5000)), [], "nothing is sent unasked");
}

#[test]
fn a_cookie_holds_only_for_its_address_key_and_time() {
    let mut client = Node::client(1, address(2, 2));
    let hello = converse(&mut Node::server(8, false), &mut client, ms(0), 3).remove(2);
    let mut other_key = hello.clone();
    other_key[30] ^= 1;

    let mut server = Node::server(8, false);
    server.answer(ms(0), address(3, 2), &hello);
    server.answer(ms(0), address(2, 3), &hello);
    server.answer(ms(0), client.addr, &other_key);
    server.answer(ms(20_000), client.addr, &hello);
    let stats = server.endpoint.stats();
    assert_eq!((stats.dropped.bad_cookie, stats.handshakes), (4, 0));

    let mut server = Node::server(8, false);
    server.answer(ms(19_999), client.addr, &hello);
    assert_eq!(server.endpoint.stats().handshakes, 1);
}

#[test]
fn a_replayed_handshake_opens_nothing() {
    let (mut server, mut client) = (Node::server(8, false), Node::client(1, address(2, 2)));
    let recorded = converse(&mut server, &mut client, ms(0), 6);
    for close_first in [false, true] {
        if close_first {
            server.endpoint.close(server.peer());
            server.poll(ms(1));
        }
        for datagram in recorded.iter().step_by(2) {
            server.answer(ms(1), client.addr, datagram);
        }
        assert_eq!(server.log.opened.len(), 1);
    }
}

#[test]
fn a_pin_admits_its_server_and_names_both_keys_for_another() {
    let (right, wrong) = (
        testing::server_key(0).public_key(),
        testing::server_key(1).public_key(),
    );
    for pin in [right, wrong] {
        let (mut server, mut client) = (Node::server(8, false), Node::client(1, address(2, 2)));
        client.endpoint = testing::client(MemoryWire::default(), 1, server.addr, Some(pin));
        let carried = converse(&mut server, &mut client, ms(0), 6);
        assert_eq!(server.log.opened.len(), usize::from(pin == right));
        if pin == wrong {
            assert_eq!(
                carried.len(),
                4,
                "the client says nothing after the welcome"
            );
            assert_eq!(
                failure(&client).to_string(),
                format!("the server's key is {right}, not the pinned {wrong}")
            );
        }
    }
}

#[test]
fn another_wire_version_is_told_so() {
    let (mut server, mut client) = (Node::server(8, false), Node::client(1, address(2, 2)));
    let mut hello = client.poll(ms(0)).remove(0).1;
    hello[4] = 9;
    let mut answer = server.answer(ms(0), client.addr, &hello).remove(0).1;
    assert_eq!(answer[4..6], [2, 0xff]);
    assert_eq!(server.endpoint.stats().dropped.wire_version, 1);

    answer[4] = 9;
    client.answer(ms(0), server.addr, &answer);
    assert_eq!(
        failure(&client).to_string(),
        "the server speaks wire version 9, and this client version 2"
    );
}

#[test]
fn version_1_is_told_so_and_is_understood_when_it_says_so() {
    let (mut server, mut client) = (Node::server(8, false), Node::client(1, address(2, 2)));
    let old_hello = [&b"\0hsy\x01\0"[..], &[7; 32], &[0; 90]].concat();
    let answer = server.answer(ms(0), client.addr, &old_hello).remove(0).1;
    assert_eq!(answer, [&b"\0hsy\x02\xff"[..], &[7; 16]].concat());

    let hello = client.poll(ms(0)).remove(0).1;
    let old_answer = [&b"\0hsy\x01\xff"[..], &hello[6..22]].concat();
    client.answer(ms(0), server.addr, &old_answer);
    assert_eq!(
        failure(&client).to_string(),
        "the server speaks wire version 1, and this client version 2"
    );
}

#[test]
fn forged_answers_do_not_derail_a_client() {
    let (mut server, mut client) = (Node::server(8, false), Node::client(1, address(2, 2)));
    let hello = converse(&mut server, &mut client, ms(0), 3).remove(2);
    let welcome = server.answer(ms(0), client.addr, &hello).remove(0).1;
    for message in [3, 4, 6, 0xff] {
        client.answer(
            ms(0),
            server.addr,
            &[&b"\0hsy\x02"[..], &[message], &[0; 16]].concat(),
        );
    }
    for index in 0..welcome.len() {
        let mut altered = welcome.clone();
        altered[index] ^= 0x10;
        client.answer(ms(0), server.addr, &altered);
    }
    assert!(client.log.opened.is_empty() && client.log.ended.is_empty());
    client.answer(ms(0), server.addr, &welcome);
    assert_eq!(client.log.opened.len(), 1);
}

#[test]
fn a_full_server_says_so_until_the_game_has_read_an_end() {
    let mut server = Node::server(1, false);
    let join = |server: &mut Node, seed| {
        let mut client = Node::client(seed, address(2, seed as u16));
        converse(server, &mut client, ms(0), 6);
        client
    };
    join(&mut server, 1);
    assert!(matches!(
        failure(&join(&mut server, 2)),
        UdpError::ServerFull
    ));

    server.log.blocked = true;
    server.endpoint.close(server.peer());
    server.poll(ms(0));
    assert!(matches!(
        failure(&join(&mut server, 3)),
        UdpError::ServerFull
    ));

    server.log.blocked = false;
    assert_eq!(join(&mut server, 4).log.opened.len(), 1);
}

#[test]
fn one_host_holds_64_pending_handshakes_for_10_seconds() {
    let mut server = Node::server(8, false);
    assert_eq!(
        (1..=70)
            .filter(|&seed| reach_welcome(&mut server, seed, 2, 0))
            .count(),
        64
    );
    assert!(
        reach_welcome(&mut server, 71, 3, 0),
        "another host is unaffected"
    );
    server.poll(ms(10_000));
    assert!(reach_welcome(&mut server, 72, 2, 10_000));
}

#[test]
fn handshakes_are_bounded_in_rate_and_number() {
    let mut server = Node::server(8, false);
    let at_once = (1..=300)
        .filter(|&seed| reach_welcome(&mut server, seed, seed as u16, 0))
        .count();
    assert_eq!(at_once, 256);
    let paced = (301..=1100)
        .filter(|&seed| reach_welcome(&mut server, seed, seed as u16, seed))
        .count();
    assert_eq!(at_once + paced, 1024);
    assert_eq!(server.endpoint.stats().dropped.over_limit, 1100 - 1024);
}

#[test]
fn c7_an_unanswered_handshake_fails_after_10_seconds() {
    let mut client = Node::client(1, address(2, 2));
    client.poll(ms(0));
    client.poll(ms(9_999));
    assert!(client.log.ended.is_empty());
    client.poll(ms(10_000));
    assert!(matches!(failure(&client), UdpError::NoAnswer { .. }));
}
