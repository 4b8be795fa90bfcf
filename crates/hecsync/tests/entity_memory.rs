//! F61: the heap of either end follows the content of the entities.

use std::time::Duration;

use hecsync::hecs::{DynamicBundle, World};
use hecsync::{
    Client, ClientSettings, Interest, Protocol, Replicate, Replicated, Scope, Server,
    ServerSettings, SyncList, Viewpoint,
};

use crate::process::{alone, heap_bytes};

#[derive(Replicate)]
struct Position(#[replicate(step = 0.01)] [f32; 2]);

#[derive(Replicate)]
struct Text(String);

#[derive(Replicate)]
struct List(SyncList<u32>);

#[derive(Replicate)]
struct Wide([u32; 128]);

/// The heap for each entity of the server, and of the client with its world, after all have
/// rested from the join and then moved for a while. The client acknowledges three ticks late.
fn bytes_each<B: DynamicBundle>(
    count: u32,
    interest: Interest,
    extra: impl Fn(u32) -> B,
) -> [isize; 2] {
    let protocol = Protocol::builder()
        .component::<Position>()
        .component::<Text>();
    let protocol = protocol
        .component::<List>()
        .component::<Wide>()
        .build()
        .unwrap();
    let settings = ServerSettings::default()
        .rate_control(false)
        .interest(interest);
    let (mut server, mut world) = (Server::new(protocol.clone(), settings), World::new());
    let (mut client, mut copy) = (
        Client::new(protocol, ClientSettings::default()),
        World::new(),
    );
    for number in 0..count {
        let position = Position([(number % 50) as f32, (number / 50) as f32]);
        let entity = world.spawn((Replicated::new(), position));
        world.insert(entity, extra(number)).unwrap();
    }
    let (connection, mut acks) = (server.accept(Duration::ZERO), Vec::new());
    for tick in 0..330 {
        let now = Duration::from_secs(tick) / 30;
        client.receive(now, &mut copy);
        client.transmit(now, |datagram| {
            acks.push((tick + 2, datagram.bytes.to_vec()))
        });
        for (_, bytes) in acks.extract_if(.., |(due, _)| *due <= tick) {
            server.handle_datagram(now, connection, &bytes);
        }
        server.receive(now, &mut world);
        let _ = server.set_viewpoints(connection, [Viewpoint::at([0.0; 3])]);
        for position in world
            .query_mut::<&mut Position>()
            .into_iter()
            .filter(|_| tick > 310)
        {
            position.0 = position.0.map(|at| at + 0.1);
        }
        server.tick(now, &mut world);
        server.transmit(now, |_, datagram| {
            client.handle_datagram(now, datagram.bytes)
        });
    }
    assert_eq!(copy.len(), count);
    drop(world);
    let with_both = heap_bytes();
    drop(server);
    let with_client = heap_bytes();
    drop((client, copy));
    [with_both - with_client, with_client - heap_bytes()].map(|bytes| bytes / count as isize)
}

#[test]
fn f61_an_entity_costs_either_end_little_more_than_its_content() {
    alone(|| {
        let (all, near) = (Interest::new, || {
            Interest::new().distance_2d(500.0, |p: &Position| p.0)
        });
        for count in [3000, 5000] {
            let sizes = [
                bytes_each(count, all(), |_| ()),
                bytes_each(count, all(), |_| (List((0..4).collect()),)),
                bytes_each(count, all(), |_| (Text("x".repeat(300)),)),
                bytes_each(count, near(), |n| {
                    (Scope::new().range(500.0 + f64::from(n)),)
                }),
                bytes_each(count, all(), |n| (Wide([n; 128]),)),
            ];
            let limits = [300, 1200, 2000, 1200, 5000];
            assert!(
                sizes
                    .iter()
                    .zip(limits)
                    .all(|(ends, limit)| ends[0].max(ends[1]) <= limit),
                "{sizes:?}"
            );
        }
    });
}
