//! F62: a client's work is linear in the number of archetypes.

use std::time::Duration;

use hecsync::hecs::{EntityBuilder, World};
use hecsync::{
    Client, ClientSettings, Protocol, ProtocolBuilder, Replicate, Replicated, Server,
    ServerSettings,
};

use crate::process::{allocated_bytes, alone};

#[derive(Replicate)]
struct Count(u32);

macro_rules! optional {
    ($($name:ident)*) => {
        $(#[derive(Replicate)] struct $name(u8);)*

        fn register(protocol: ProtocolBuilder) -> ProtocolBuilder {
            protocol$(.component::<$name>())*
        }

        /// Adds one component for each bit.
        fn add(entity: &mut EntityBuilder, bits: u32) {
            let mut bits = (0..).map(|bit| bits >> bit & 1 != 0);
            $(if bits.next() == Some(true) { entity.add($name(1)); })*
        }
    };
}
optional!(A B C D E F G H I);

/// What the client allocates to apply a change to one entity of each archetype. A view of a world
/// allocates an entry for each archetype that it visits, so this counts the visits.
fn bytes_to_apply(archetypes: u32) -> usize {
    let protocol = register(Protocol::builder().component::<Count>())
        .build()
        .unwrap();
    let settings = ServerSettings::default().rate_control(false);
    let (mut server, mut world) = (Server::new(protocol.clone(), settings), World::new());
    let (mut client, mut copy) = (
        Client::new(protocol, ClientSettings::default()),
        World::new(),
    );
    for bits in 0..archetypes {
        let mut entity = EntityBuilder::new();
        add(entity.add(Replicated::new()).add(Count(0)), bits);
        world.spawn(entity.build());
    }
    let (connection, mut bytes) = (server.accept(Duration::ZERO), 0);
    for tick in 0..30 {
        let now = Duration::from_secs(tick.into()) / 30;
        client.transmit(now, |datagram| {
            server.handle_datagram(now, connection, datagram.bytes)
        });
        server.receive(now, &mut world);
        for count in world.query_mut::<&mut Count>() {
            count.0 = tick;
        }
        server.tick(now, &mut world);
        server.transmit(now, |_, datagram| {
            client.handle_datagram(now, datagram.bytes)
        });
        let before = allocated_bytes();
        client.receive(now, &mut copy);
        bytes = allocated_bytes() - before;
    }
    let current = copy
        .query_mut::<&Count>()
        .into_iter()
        .filter(|count| count.0 == 29);
    assert_eq!(current.count(), archetypes as usize);
    bytes
}

#[test]
fn f62_eight_times_the_archetypes_is_not_sixty_four_times_the_work() {
    alone(|| {
        let [few, many] = [64, 512].map(bytes_to_apply);
        assert!(many <= 12 * few.max(4096), "{few} and {many} bytes");
    });
}
