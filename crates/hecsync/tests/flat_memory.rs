//! Long runs leave the heap flat.

use std::collections::VecDeque;
use std::time::Duration;

use hecsync::hecs::World;
use hecsync::{
    Client, ClientSettings, Interest, Prefab, Protocol, Replicate, Replicated, Server,
    ServerSettings, SyncList, Visibility,
};

use crate::process::{alone, heap_bytes};

#[derive(Replicate)]
struct Position([f32; 2]);

#[derive(Replicate)]
struct Log(SyncList<u64>);

#[test]
fn f14_a_list_that_changes_unobserved_for_an_hour_leaves_the_heap_flat() {
    alone(|| {
        let protocol = Protocol::builder().component::<Log>().build().unwrap();
        let (mut server, mut world) = (
            Server::new(protocol, ServerSettings::default()),
            World::new(),
        );
        let entity = world.spawn((Replicated::new(), Log((0..50).collect())));
        let minutes = (0..60).map(|minute| {
            for tick in minute * 1800..(minute + 1) * 1800 {
                let log = world.query_one_mut::<&mut Log>(entity).unwrap();
                log.0.remove(0);
                log.0.push(tick);
                server.tick(Duration::from_secs(tick) / 30, &mut world);
            }
            heap_bytes()
        });
        let heap: Vec<_> = minutes.collect();
        let (early, late) = heap.split_at(10);
        assert!(
            *late.iter().max().unwrap() < early.iter().max().unwrap() + (32 << 10),
            "{heap:?}"
        );
    });
}

/// At one tick in two seconds. Clients leave or vanish, and entities and players come and go.
#[test]
fn a_day_of_churn_leaves_the_heap_flat() {
    alone(|| {
        let player = Prefab::new("Player").server(|| (Position([0.0; 2]),));
        let protocol = Protocol::builder()
            .component::<Position>()
            .player_prefab(player)
            .build()
            .unwrap();
        let interest = Interest::new().distance_2d(30.0, |p: &Position| p.0);
        let settings = ServerSettings::default().tick_rate(0.5).interest(interest);
        let (mut server, mut world) = (Server::new(protocol.clone(), settings), World::new());
        let (mut clients, mut entities) = (VecDeque::new(), VecDeque::new());
        let (mut random, mut seen) = (fastrand::Rng::with_seed(1), 0);
        let hours = (0..24).map(|hour| {
            for tick in hour * 1800..(hour + 1) * 1800 {
                let now = Duration::from_secs(2 * tick);
                let position = Position([random.f32() * 90.0, random.f32() * 30.0]);
                entities.push_back(world.spawn((Replicated::new(), position)));
                if entities.len() > 100 {
                    world.despawn(entities.pop_front().unwrap()).unwrap();
                }
                if tick % 10 == 0 {
                    let client = Client::new(protocol.clone(), ClientSettings::default());
                    clients.push_back((server.accept(now), client, World::new()));
                    clients.drain(..clients.len().saturating_sub(3));
                } else if tick % 20 == 8 {
                    clients[0].1.disconnect();
                }
                for (connection, client, copy) in &mut clients {
                    client.receive(now, copy);
                    client.transmit(now, |datagram| {
                        server.handle_datagram(now, *connection, datagram.bytes)
                    });
                    seen += copy.len();
                }
                server.receive(now, &mut world);
                server.tick(now, &mut world);
                server.transmit(now, |to, datagram| {
                    let client = clients.iter_mut().find(|client| client.0 == to);
                    if let Some((_, client, _)) = client.filter(|_| random.u8(..10) > 0) {
                        client.handle_datagram(now, datagram.bytes);
                    }
                });
                while server.poll_closed().is_some() {}
            }
            heap_bytes()
        });
        let heap: Vec<_> = hours.collect();
        assert!(
            seen > 24 * 1800 * 20,
            "the clients saw only {seen} entities"
        );
        let mean = |hours: &[isize]| hours.iter().sum::<isize>() / hours.len() as isize;
        assert!(
            mean(&heap[18..]) < mean(&heap[2..8]) + (64 << 10),
            "{heap:?}"
        );
    });
}

#[test]
fn an_entity_that_stays_hidden_from_one_client_leaves_the_heap_flat() {
    alone(|| {
        let protocol = Protocol::builder().component::<Position>().build().unwrap();
        let mut server = Server::new(protocol.clone(), ServerSettings::default());
        let mut client = Client::new(protocol, ClientSettings::default());
        let (mut world, mut copy) = (World::new(), World::new());
        let connection = server.accept(Duration::ZERO);
        let secret = world.spawn((Replicated::new(), Position([0.0; 2])));
        let mut heap = Vec::with_capacity(5000);
        for tick in 0..5000 {
            let now = Duration::from_secs(tick) / 30;
            client.receive(now, &mut copy);
            client.transmit(now, |datagram| {
                server.handle_datagram(now, connection, datagram.bytes)
            });
            server.receive(now, &mut world);
            if tick == 10 {
                assert_eq!(copy.len(), 1);
                server
                    .set_visibility_for(&world, secret, connection, Visibility::Hidden)
                    .unwrap();
            }
            server.tick(now, &mut world);
            server.transmit(now, |_, datagram| {
                client.handle_datagram(now, datagram.bytes)
            });
            heap.push(heap_bytes());
        }
        assert!(copy.is_empty() && server.is_ready(connection));
        let (early, late) = (heap[200], heap[4999]);
        assert!(late < early + (16 << 10), "{early} grew to {late}");
    });
}
