//! A server whose wire takes less than it sends, or refuses one address.

use std::time::Duration;

use super::virtual_net::{Link, Net, Node, address, converse, ms};

fn server_with_clients(count: u16) -> (Node, Vec<Node>) {
    let mut server = Node::server(64, false);
    let clients = (0..count).map(|index| {
        let mut client = Node::client(u64::from(index) + 1, address(2, 2 + index));
        converse(&mut server, &mut client, ms(0), 6);
        client
    });
    let clients = clients.collect();
    (server, clients)
}

fn send(server: &mut Node, client: usize, count: usize) {
    let peer = server.log.opened[client].0;
    for number in 0..count {
        server.endpoint.send(peer, &number.to_le_bytes(), false);
    }
}

/// Lets `room` datagrams out of the server, and hands them to their clients.
fn carry(server: &mut Node, clients: &mut [Node], now: Duration, room: usize) {
    server.endpoint.wire().capacity = Some(room);
    for (to, datagram) in server.poll(now) {
        if let Some(client) = clients.iter_mut().find(|client| client.addr == to) {
            for (_, answer) in client.answer(now, server.addr, &datagram) {
                (server.endpoint.wire().arriving).push_back((client.addr, answer));
            }
        }
    }
}

#[test]
fn f57_a_burst_waits_for_the_wire_and_arrives_whole_and_in_order() {
    let (mut server, mut clients) = server_with_clients(10);
    (0..10).for_each(|client| send(&mut server, client, 20));
    (0..30).for_each(|step| carry(&mut server, &mut clients, ms(step), 7));
    let numbers: Vec<_> = (0..20).map(usize::to_le_bytes).collect();
    assert!(clients.iter().all(|client| client.payloads() == numbers));
    let stats = server.endpoint.stats();
    assert_eq!((stats.send_waits, stats.send_failures), (200 - 7, 0));
}

#[test]
fn f57_under_lasting_overload_the_first_and_the_last_get_equal_shares() {
    let (mut server, mut clients) = server_with_clients(10);
    // For longer than the timeout, with room for a quarter of it.
    for tick in 0..120 {
        (0..10).for_each(|client| send(&mut server, client, 8));
        carry(&mut server, &mut clients, ms(100 * tick), 19);
    }
    let shares = clients.iter().map(|client| client.log.datagrams.len());
    let (least, most) = (shares.clone().min().unwrap(), shares.max().unwrap());
    assert!(least > 200 && most - least <= 9, "{least} to {most}");
    assert!(server.log.ended.is_empty());
}

#[test]
fn f57_a_heavy_connection_and_strangers_cost_a_light_one_nothing() {
    let (mut server, mut clients) = server_with_clients(3);
    let hello = Node::client(9, address(9, 9)).poll(ms(0)).remove(0).1;
    send(&mut server, 0, 20_000);
    let hellos = (1..=500).map(|port| (address(9, port), hello.clone()));
    server.endpoint.wire().arriving.extend(hellos);
    carry(&mut server, &mut clients, ms(0), 0);
    let stats = server.endpoint.stats();
    let waiting = stats.send_waits - stats.send_failures;
    assert!((8000..=8192 + 2).contains(&waiting), "{waiting}");

    // The second gets its data in three rounds, and the third its keep-alive in one.
    send(&mut server, 1, 3);
    let heard = clients[2].log.heard;
    carry(&mut server, &mut clients, ms(200), 10);
    assert_eq!(clients[1].log.datagrams.len(), 3);
    assert_eq!(clients[2].log.heard, heard + 1);
}

#[test]
fn f57_a_wire_that_stays_full_is_still_read_and_what_waits_expires() {
    let mut net = Net::connected(0, false, Link::default());
    net.server.endpoint.wire().capacity = Some(0);
    net.server.send(b"stale", false);
    net.client.send(b"inbound", false);
    net.run(ms(1_100));
    assert_eq!(net.server.payloads(), [b"inbound"]);

    net.server.send(b"fresh", false);
    net.run(ms(800));
    net.server.endpoint.wire().capacity = None;
    net.run(ms(20));
    assert_eq!(net.client.payloads(), [b"fresh"]);
}

#[test]
fn f57_laminars_stream_gets_through_a_narrow_wire_and_a_lossy_link() {
    let mut net = Net::connected(1, true, Link::lossy(0.1));
    net.server.endpoint.wire().capacity = Some(1);
    let numbers: Vec<_> = (0..500).map(u32::to_le_bytes).collect();
    numbers
        .iter()
        .for_each(|bytes| net.server.send(bytes, true));
    net.run(ms(30_000));
    assert_eq!(net.client.payloads(), numbers);
    assert!(net.server.endpoint.stats().send_waits > 0);
}

#[test]
fn f56_an_unreachable_client_holds_up_no_other() {
    for capacity in [None, Some(2)] {
        let (mut server, clients) = server_with_clients(3);
        server.endpoint.wire().unreachable.push(clients[1].addr);
        server.endpoint.wire().capacity = capacity;
        (0..3).for_each(|client| send(&mut server, client, 5));
        let sent = (0..10).map(|step| server.poll(ms(step)).len());
        assert_eq!(sent.sum::<usize>(), 10);
        assert_eq!(server.endpoint.stats().send_failures, 5);
    }
}
