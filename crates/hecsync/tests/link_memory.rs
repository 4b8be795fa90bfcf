//! What a link allocates: nothing in a steady tick, and nothing for long after a burst.

use std::time::Duration;

use hecsync::hecs::World;
use hecsync::{
    Client, ClientSettings, ConnectionId, Protocol, Replicate, Replicated, Server, ServerSettings,
};

use crate::process::{allocations, alone, heap_bytes};

const SECOND: u32 = 30;

#[derive(Replicate, Clone)]
struct Letter(String);

#[derive(Replicate, Clone)]
struct Noise(u32);

struct Pair {
    server: Server,
    connection: ConnectionId,
    client: Client,
    world: World,
    copy: World,
    random: fastrand::Rng,
    now: Duration,
    /// Those of the server's `transmit` and `handle_datagram`, which run only its link.
    link_allocations: usize,
}

impl Pair {
    fn new(settings: ServerSettings) -> Self {
        let builder = Protocol::builder().component::<Noise>();
        let protocol = builder.message::<Letter>().build().unwrap();
        let mut server = Server::new(protocol.clone(), settings);
        let mut world = World::new();
        world.spawn_batch((0..500).map(|_| (Replicated::new(), Noise(0))));
        Self {
            connection: server.accept(Duration::ZERO),
            server,
            client: Client::new(protocol, ClientSettings::default()),
            world,
            copy: World::new(),
            random: fastrand::Rng::with_seed(1),
            now: Duration::ZERO,
            link_allocations: 0,
        }
    }

    fn send(&mut self, len: usize, reliable: bool) {
        let letter = Letter("x".repeat(len));
        match reliable {
            true => self.server.send(self.connection, &letter).unwrap(),
            false => (self.server.send_unreliable(self.connection, &letter)).unwrap(),
        }
    }

    /// Ticks with a few snapshots and two messages each.
    fn run(&mut self, ticks: u32) {
        for _ in 0..ticks {
            self.now += Duration::from_secs(1) / SECOND;
            let now = self.now;
            self.server.receive(now, &mut self.world);
            for noise in self.world.query_mut::<&mut Noise>() {
                noise.0 = self.random.u32(..);
            }
            if self.server.is_ready(self.connection) {
                self.send(100, true);
                self.send(100, false);
            }
            self.server.tick(now, &mut self.world);

            let (before, mut of_client) = (allocations(), 0);
            self.server.transmit(now, |_, datagram| {
                let before = allocations();
                self.client.handle_datagram(now, datagram.bytes);
                of_client += allocations() - before;
            });
            self.link_allocations += allocations() - before - of_client;

            self.client.receive(now, &mut self.copy);
            self.client.flush(now, &self.copy);
            self.client.transmit(now, |datagram| {
                let before = allocations();
                (self.server).handle_datagram(now, self.connection, datagram.bytes);
                self.link_allocations += allocations() - before;
            });
        }
        assert!(self.server.is_ready(self.connection));
    }

    /// What the server holds.
    fn heap(self) -> isize {
        let before = heap_bytes();
        drop(self.server);
        before - heap_bytes()
    }
}

#[test]
fn a_link_gives_back_the_memory_of_a_burst_and_allocates_nothing_to_do_so() {
    alone(|| {
        for rate_control in [false, true] {
            let heap_after = |burst, seconds| {
                let mut pair = Pair::new(ServerSettings::default().rate_control(rate_control));
                pair.run(3 * SECOND);
                (0..burst).for_each(|_| pair.send(1000, true));
                pair.run(2 * SECOND);
                pair.link_allocations = 0;
                pair.run(seconds * SECOND);
                assert_eq!(pair.link_allocations, 0, "after {burst} messages");
                pair.heap()
            };
            let steady = heap_after(0, 10);
            let (soon, later) = (heap_after(1000, 0) - steady, heap_after(1000, 10) - steady);
            assert!(soon > 1 << 20 && later < 64 << 10, "{soon}, then {later}");
        }
    });
}
