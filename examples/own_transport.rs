//! The server and client over a transport of your own:
//! `cargo run -p hecsync-examples --example own_transport`.
//!
//! Neither end has a socket or a clock. They take datagrams and the time, and give datagrams back.
//! The transport may lose, repeat, reorder or corrupt them; this one is a queue that does all four.

use std::collections::VecDeque;
use std::error::Error;
use std::time::Duration;

use hecsync::hecs::World;
use hecsync::{
    Client, ClientSettings, Protocol, Replicate, Replicated, Server, ServerEvent, ServerSettings,
};

const TICK: Duration = Duration::from_millis(33);
const MOVING_TICKS: u32 = 90;

#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
struct Odometer(u32);

/// One direction of the transport. Yours needs only to carry up to 1,168 bytes at a time.
#[derive(Default)]
struct Pipe {
    queue: VecDeque<Vec<u8>>,
    sent: u32,
}

impl Pipe {
    fn send(&mut self, bytes: &[u8]) {
        self.sent += 1;
        match self.sent % 7 {
            1 => {}
            2 => self.queue.extend([bytes.to_vec(), bytes.to_vec()]),
            3 => self.queue.push_front(bytes.to_vec()),
            4 => self
                .queue
                .push_back(bytes.iter().map(|byte| byte ^ 4).collect()),
            _ => self.queue.push_back(bytes.to_vec()),
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    // By default each datagram gets a checksum. A transport that authenticates can say so, on both
    // ends, with `settings.transport(TransportTraits::default().authenticated(true))`.
    let protocol = Protocol::builder().component::<Odometer>().build()?;
    let mut server = Server::new(protocol.clone(), ServerSettings::default());
    let mut client = Client::new(protocol, ClientSettings::default());
    let (mut up, mut down) = (Pipe::default(), Pipe::default());
    let (mut world, mut copy) = (World::new(), World::new());
    world.spawn_batch((0..1000).map(|start| (Replicated::new(), Odometer(start))));

    // Call this for each peer that your transport admits, and `transport_closed` if it loses one.
    let connection = server.accept(Duration::ZERO);
    let mut converged = false;
    for tick in 0..1000 {
        let now = TICK * tick;

        for bytes in up.queue.drain(..) {
            server.handle_datagram(now, connection, &bytes);
        }
        for event in server.receive(now, &mut world) {
            if let ServerEvent::Connected(_) | ServerEvent::Disconnected(..) = event {
                println!("tick {tick}: {event:?}");
            }
        }
        if tick < MOVING_TICKS {
            world
                .query_mut::<&mut Odometer>()
                .into_iter()
                .for_each(|odometer| odometer.0 += 3);
        }
        server.tick(now, &mut world);
        server.transmit(now, |_, datagram| down.send(datagram.bytes));
        if server.poll_closed() == Some(connection) {
            // The peer has had its last datagram, so the transport can forget it.
            break;
        }

        for bytes in down.queue.drain(..) {
            client.handle_datagram(now, &bytes);
        }
        client.receive(now, &mut copy);
        client.flush(now, &copy);
        client.transmit(now, |datagram| up.send(datagram.bytes));

        let equal = |(id, replica)| {
            let original = server
                .entity(&world, id)
                .and_then(|entity| world.get::<&Odometer>(entity).ok());
            original.as_deref() == copy.get::<&Odometer>(replica).ok().as_deref()
        };
        if !converged
            && tick >= MOVING_TICKS
            && copy.len() == world.len()
            && client.entities().all(equal)
        {
            let dropped = client.stats().datagrams_dropped;
            println!(
                "tick {tick}: all {} replicas are equal; {dropped} bad datagrams dropped",
                copy.len()
            );
            converged = true;
            client.disconnect();
        }
    }
    assert!(converged && server.is_drained());
    Ok(())
}
