//! How clients learn that their server has restarted, and who else cannot make them think so.

use hecsync::udp::testing::{self, End, Fault};
use hecsync::udp::{ServerKey, UdpSettings};
use hecsync::{DisconnectReason, UdpServer};

use super::loopback::{Game, client_ending, eventually, protocol, run_out};
use super::virtual_net::{Link, Net, Node, address, ms};

/// Another run of the server that `Net::connected` makes.
fn next_run() -> Node {
    Node::server_with(7, &UdpSettings::default().key(testing::server_key(0)))
}

/// What the client sends once it has heard nothing for a while.
fn probe(net: &mut Net) -> Vec<u8> {
    let sent = net.client.poll(net.now + ms(400)).into_iter();
    let mut datagrams = sent.map(|(_, datagram)| datagram);
    datagrams.find(|d| d.starts_with(b"\0hsy")).unwrap()
}

fn idle() -> Net {
    let mut net = Net::connected(0, false, Link::default());
    net.run(ms(20));
    net
}

#[test]
fn f59_a_client_learns_of_a_restart_within_a_second() {
    for seed in 0..40 {
        let link = [Link::default(), Link::lossy(0.1)][seed as usize / 20];
        let mut net = Net::connected(seed, seed % 2 == 1, link);
        net.run(ms(1_000 + 13 * seed));
        net.server = next_run();
        net.run(ms(1_000));
        let ended = &net.client.log.ended;
        assert!(matches!(ended[..], [(_, End::Restarted)]), "seed {seed}");
    }
}

#[test]
fn f59_a_client_on_a_real_socket_is_given_the_reason() {
    let udp = UdpSettings::default().key(ServerKey::generate().unwrap());
    let mut game = Game::start_with(
        "127.0.0.1:0",
        Default::default(),
        Default::default(),
        udp.clone(),
    );
    let addr = game.server.local_addr();
    // A thread that has died tells nobody.
    game.server.inject_fault(Fault::Panic);
    let mut restarted = None;
    eventually("the port is free", || {
        restarted = UdpServer::bind_with(addr, protocol(), Default::default(), udp.clone()).ok();
        restarted.is_some()
    });
    let reason = DisconnectReason::Transport("the server has restarted".into());
    let events = run_out(&mut game.client, &mut game.copy);
    assert_eq!(client_ending(&events), Some(reason));
}

#[test]
fn f59_a_live_server_gives_a_token_to_nobody_and_a_live_client_is_not_asking() {
    let mut net = idle();
    let before = net.client.endpoint.stats().datagrams_sent;
    net.run(ms(2_000));
    let sent = net.client.endpoint.stats().datagrams_sent - before;
    assert_eq!(sent, 10, "keep-alives alone");

    let probe = probe(&mut net);
    for from in [net.client.addr, address(9, 9)] {
        assert_eq!(net.server.answer(net.now, from, &probe), []);
    }
}

#[test]
fn f59_no_token_that_a_stranger_can_get_ends_a_session() {
    let mut net = idle();
    net.link.cut = [true, true];
    let (probe, stranger) = (probe(&mut net), address(9, 9));
    let mut resets = Vec::new();
    // From the live server, for each ticket that is nearly the client's.
    for bit in 6 * 8..22 * 8 {
        let mut altered = probe.clone();
        altered[bit / 8] ^= 1 << (bit % 8);
        resets.extend(net.server.answer(net.now, stranger, &altered));
    }
    // From a server with another key, and from those with the same key elsewhere.
    let mut other_key = Node::server_with(7, &UdpSettings::default());
    resets.extend(other_key.answer(net.now, stranger, &probe));
    for elsewhere in [address(1, 2), address(3, 1)] {
        let mut sibling = next_run();
        sibling.endpoint.wire().local = Some(elsewhere);
        resets.extend(sibling.answer(net.now, stranger, &probe));
    }
    for (_, reset) in &resets {
        net.client.answer(net.now, net.server.addr, reset);
    }
    assert!(net.client.log.ended.is_empty());
    assert_eq!(net.client.endpoint.stats().dropped.unauthentic, 64 + 3);

    let reset = next_run().answer(net.now, stranger, &probe).remove(0).1;
    net.client.answer(net.now, net.server.addr, &reset);
    assert!(matches!(net.client.log.ended[..], [(_, End::Restarted)]));
}

#[test]
fn f59_a_reset_is_shorter_than_its_probe_and_draws_no_answer() {
    let (probe, stranger, mut server) = (probe(&mut idle()), address(9, 9), next_run());
    for len in 0..probe.len() {
        assert_eq!(server.answer(ms(0), stranger, &probe[..len]), []);
    }
    let [(_, reset)] = &server.answer(ms(0), stranger, &probe)[..] else {
        panic!("expected one answer");
    };
    assert!(reset.len() < probe.len());
    assert_eq!(server.answer(ms(0), stranger, reset), []);
}
