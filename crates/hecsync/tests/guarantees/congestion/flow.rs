//! A server and a client, one of which has a set amount to send.

use std::time::Duration;

use hecsync::hecs::World;
use hecsync::{Client, ConnectionId, Protocol, Replicate, Replicated, Server, ServerSettings};
use hecsync_sim::Pipe;

use crate::support::observer;

pub const TICK_RATE: u32 = 30;

/// The size of an entity. Long text costs the test the least time for each byte.
fn text_bytes(demand: usize) -> usize {
    if demand > 1_000_000 { 1000 } else { 250 }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Load {
    Download,
    Snapshots,
    Upload,
}

#[derive(Replicate)]
struct Noise(String);

#[derive(Replicate)]
struct File(String);

pub struct Flow {
    load: Load,
    demand: usize,
    server: Server,
    world: World,
    client: Client,
    replicas: World,
    connection: ConnectionId,
    file: File,
    random: fastrand::Rng,
}

impl Flow {
    /// A flow that would send at least `demand` bytes a second.
    pub fn new(load: Load, demand: usize, seed: u64) -> Self {
        let protocol = Protocol::builder().component::<Noise>().message::<File>();
        let protocol = protocol.build().unwrap();
        let settings = ServerSettings::default().tick_rate(TICK_RATE.into());
        let mut server = Server::new(protocol.clone(), settings);
        let mut world = World::new();
        if load == Load::Snapshots {
            let count = demand / TICK_RATE as usize / text_bytes(demand) + 1;
            world.spawn_batch((0..count).map(|_| (Replicated::new(), Noise(String::new()))));
        }
        Self {
            load,
            demand,
            connection: server.accept(Duration::ZERO),
            server,
            world,
            client: Client::new(protocol, observer()),
            replicas: World::new(),
            file: File("x".repeat(demand / 8)),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.server.is_ready(self.connection)
    }

    /// Takes in a datagram that came through the bottleneck, or one that came back.
    pub fn handle(&mut self, arrived: Duration, bytes: &[u8], forward: bool) {
        if forward == (self.load == Load::Upload) {
            self.server.handle_datagram(arrived, self.connection, bytes);
        } else {
            self.client.handle_datagram(arrived, bytes);
        }
    }

    pub fn poll(&mut self, now: Duration, ticks: bool, forward: &mut Pipe, back: &mut Pipe) {
        self.client.receive(now, &mut self.replicas);
        self.server.receive(now, &mut self.world);
        if ticks {
            self.produce();
            self.server.tick(now, &mut self.world);
        }
        let (down, up) = match self.load {
            Load::Upload => (back, forward),
            _ => (forward, back),
        };
        self.server
            .transmit(now, |_, datagram| down.send(now, datagram.bytes));
        self.client
            .transmit(now, |datagram| up.send(now, datagram.bytes));
    }

    fn produce(&mut self) {
        // The backlog includes what is under way, which can be seconds' worth.
        let enough = self.demand * 3;
        let backlog = |server: &Server, to| server.connection_stats(to).unwrap().link.backlog_bytes;
        match self.load {
            _ if !self.is_ready() => {}
            Load::Download if backlog(&self.server, self.connection) < enough => {
                self.server.send(self.connection, &self.file).unwrap();
            }
            Load::Upload if self.client.stats().backlog_bytes < enough => {
                self.client.send(&self.file).unwrap();
            }
            _ => {
                let letters = std::iter::repeat_with(|| self.random.alphanumeric());
                let text: String = letters.take(text_bytes(self.demand)).collect();
                for noise in self.world.query_mut::<&mut Noise>() {
                    noise.0.clone_from(&text);
                }
            }
        }
    }
}
