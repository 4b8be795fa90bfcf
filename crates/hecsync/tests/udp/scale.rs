//! What many connections, and many come and gone, cost in memory.

use hecsync::hecs::World;
use hecsync::{Replicated, ServerEvent, UdpServer};

use super::loopback::{Counter, counters, eventually, protocol};
use super::manual_client::ManualClient;
use super::virtual_net::{Node, address, converse, ms};
use crate::process::{alone, heap_bytes};

#[test]
fn a_server_holds_1024_connections_at_under_100_kib_each() {
    const CLIENTS: isize = 1024;
    alone(|| {
        rlimit::increase_nofile_limit(2 * CLIENTS as u64).unwrap();
        let mut server = UdpServer::bind("127.0.0.1:0", protocol()).unwrap();
        let mut world = World::new();
        let entity = world.spawn((Replicated::new(), Counter(0)));
        let mut frame = |server: &mut UdpServer, count| {
            let events = server.receive(&mut world).unwrap();
            assert!(
                !events
                    .iter()
                    .any(|event| matches!(event, ServerEvent::Disconnected(..))),
                "{events:?}"
            );
            world.insert_one(entity, Counter(count)).unwrap();
            server.tick(&mut world);
        };
        let mut clients = Vec::new();
        for count in 0..26 {
            // They join in waves, as one host may have only so many handshakes pending.
            let seeds = clients.len()..(clients.len() + 64).min(CLIENTS as usize);
            clients.extend(seeds.map(|seed| ManualClient::new(seed as u64, server.local_addr())));
            eventually("every copy is equal", || {
                frame(&mut server, count);
                clients.iter_mut().for_each(ManualClient::frame);
                clients
                    .iter()
                    .all(|client| counters(&client.copy) == [Counter(count)])
            });
        }
        assert_eq!(server.connections().count(), CLIENTS as usize);

        let before = heap_bytes();
        drop(server);
        let each = (before - heap_bytes()) / CLIENTS;
        println!("{each} bytes a connection, the replication layer's included");
        assert!((1..100 << 10).contains(&each));
    });
}

#[test]
fn a_day_of_churn_leaves_the_transports_heap_flat() {
    const VISITS: u64 = 2_880;
    alone(|| {
        let mut server = Node::server(8, true);
        let mut early = 0;
        for visit in 1..=VISITS {
            let now = ms(visit * 30_000);
            server.poll(now);
            let mut client = Node::client(visit, address(visit as u16, 1));
            // In turn: abandoned half way, left to time out, and closed.
            converse(
                &mut server,
                &mut client,
                now,
                if visit % 3 == 0 { 4 } else { 6 },
            );
            if visit % 3 != 0 {
                server.send(b"never acknowledged", true);
            }
            if visit % 3 == 2 {
                server.endpoint.close(server.peer());
            }
            server.poll(now);
            server.log = Default::default();
            if visit == VISITS / 24 {
                early = heap_bytes();
            }
        }
        assert_eq!(server.endpoint.stats().handshakes, VISITS);
        let growth = heap_bytes() - early;
        assert!(
            growth < 4096,
            "{growth} bytes more than after the first hour"
        );
    });
}
