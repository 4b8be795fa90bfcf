//! One server and one client of the transport, joined by a seeded link on virtual time.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use hecsync::udp::UdpSettings;
use hecsync::udp::testing::{self, Endpoint, Log, MemoryWire, PeerId};
use hecsync_sim::{Conditions, Pipe};

pub const STEP: Duration = Duration::from_millis(4);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A made-up address; no socket is involved.
pub fn address(host: u16, port: u16) -> SocketAddr {
    let [high, low] = host.to_be_bytes();
    ([127, 0, high, low], port).into()
}

pub struct Node {
    pub addr: SocketAddr,
    pub endpoint: Endpoint<MemoryWire>,
    pub log: Log,
}

impl Node {
    pub fn server(max_peers: usize, ordered: bool) -> Self {
        Self::serving(testing::server(
            MemoryWire::default(),
            0,
            max_peers,
            ordered,
        ))
    }

    pub fn server_with(seed: u64, settings: &UdpSettings) -> Self {
        Self::serving(testing::server_with(
            MemoryWire::default(),
            seed,
            1024,
            settings,
        ))
    }

    fn serving(mut endpoint: Endpoint<MemoryWire>) -> Self {
        let addr = address(1, 1);
        endpoint.wire().local = Some(addr);
        Self {
            addr,
            endpoint,
            log: Log::default(),
        }
    }

    pub fn client(seed: u64, addr: SocketAddr) -> Self {
        let endpoint = testing::client(MemoryWire::default(), seed, address(1, 1), None);
        Self {
            addr,
            endpoint,
            log: Log::default(),
        }
    }

    pub fn peer(&self) -> PeerId {
        self.log.opened.last().expect("a session is open").0
    }

    pub fn send(&mut self, bytes: &[u8], reliable: bool) {
        self.endpoint.send(self.peer(), bytes, reliable);
    }

    /// Runs until idle, and returns what it sent.
    pub fn poll(&mut self, now: Duration) -> Vec<(SocketAddr, Vec<u8>)> {
        while self.endpoint.poll(now, &mut self.log).unwrap().is_zero() {}
        std::mem::take(&mut self.endpoint.wire().leaving)
    }

    pub fn answer(
        &mut self,
        now: Duration,
        from: SocketAddr,
        datagram: &[u8],
    ) -> Vec<(SocketAddr, Vec<u8>)> {
        self.endpoint
            .wire()
            .arriving
            .push_back((from, datagram.to_vec()));
        self.poll(now)
    }

    pub fn payloads(&self) -> Vec<&[u8]> {
        self.log
            .datagrams
            .iter()
            .map(|(_, bytes)| &bytes[..])
            .collect()
    }
}

/// Carries up to `count` datagrams of a handshake, in turn and at once, and returns them.
pub fn converse(server: &mut Node, client: &mut Node, now: Duration, count: usize) -> Vec<Vec<u8>> {
    let mut carried = Vec::new();
    let mut next = client.poll(now);
    while carried.len() < count {
        let Some((_, datagram)) = next.pop() else {
            break;
        };
        next = match carried.len() % 2 {
            0 => server.answer(now, client.addr, &datagram),
            _ => client.answer(now, server.addr, &datagram),
        };
        carried.push(datagram);
    }
    carried
}

#[derive(Clone, Copy, Default)]
pub struct Link {
    pub loss: f64,
    pub duplication: f64,
    pub delay_ms: u64,
    pub jitter_ms: u64,
    /// Loses everything towards the server, and towards the client.
    pub cut: [bool; 2],
}

impl Link {
    /// 50 to 80 ms each way, which reorders, and 5% duplicates.
    pub fn lossy(loss: f64) -> Self {
        Self {
            loss,
            duplication: 0.05,
            delay_ms: 50,
            jitter_ms: 30,
            cut: [false; 2],
        }
    }

    fn conditions(self, is_cut: bool) -> Conditions {
        Conditions::default()
            .loss(if is_cut { 1.0 } else { self.loss })
            .duplication(self.duplication)
            .delay(ms(self.delay_ms))
            .jitter(ms(self.jitter_ms))
    }
}

pub struct Net {
    pub server: Node,
    pub client: Node,
    pub link: Link,
    pub now: Duration,
    /// Both ways, with 28 bytes of IPv4 and UDP headers for each datagram.
    pub wire_bytes: usize,
    pub longest: usize,
    rng: fastrand::Rng,
    /// One for each source and destination, as a client may change its address.
    pipes: BTreeMap<(SocketAddr, SocketAddr), Pipe>,
}

impl Net {
    pub fn connected(seed: u64, ordered: bool, link: Link) -> Self {
        let client = Node::client(seed + 1, address(2, 2));
        Self::between(Node::server(8, ordered), client, seed, link)
    }

    /// Runs until the server has opened the client's session.
    pub fn between(server: Node, client: Node, seed: u64, link: Link) -> Self {
        let mut net = Self {
            server,
            client,
            link,
            now: Duration::ZERO,
            wire_bytes: 0,
            longest: 0,
            rng: fastrand::Rng::with_seed(seed),
            pipes: BTreeMap::new(),
        };
        assert!(
            net.run_until(ms(10_000), |net| !net.server.log.opened.is_empty()),
            "seed {seed}"
        );
        net
    }

    pub fn step(&mut self) {
        self.now += STEP;
        for (&(from, to), pipe) in &mut self.pipes {
            while let Some((_, datagram)) = pipe.receive(self.now) {
                if let Some(node) = [&mut self.server, &mut self.client]
                    .into_iter()
                    .find(|node| node.addr == to)
                {
                    node.endpoint.wire().arriving.push_back((from, datagram));
                }
            }
        }
        for (node, cut) in [&mut self.client, &mut self.server]
            .into_iter()
            .zip(self.link.cut)
        {
            for (to, datagram) in node.poll(self.now) {
                self.wire_bytes += datagram.len() + 28;
                self.longest = self.longest.max(datagram.len());
                let pipe = self
                    .pipes
                    .entry((node.addr, to))
                    .or_insert_with(|| Pipe::new(Conditions::default(), self.rng.u64(..)));
                pipe.conditions = self.link.conditions(cut);
                pipe.send(self.now, &datagram);
            }
        }
    }

    pub fn run(&mut self, span: Duration) {
        self.run_until(span, |_| false);
    }

    pub fn run_until(&mut self, limit: Duration, mut done: impl FnMut(&mut Self) -> bool) -> bool {
        let end = self.now + limit;
        while self.now < end {
            self.step();
            if done(self) {
                return true;
            }
        }
        false
    }
}
