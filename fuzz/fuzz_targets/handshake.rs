//! The transport's two ends, in memory, with the input as a script for the network between them.
//!
//! It can lose, alter, replay and redirect datagrams, invent its own, and seal any bytes with
//! either end's keys, which reaches path validation and laminar's reliable mode. It can also
//! restart the server, fill either wire, and move the client between hosts that have a cap.
#![no_main]

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use hecsync::udp::UdpSettings;
use hecsync::udp::testing::{self, End, Endpoint, Kind, Log, MAX_DATAGRAM, MemoryWire, PeerId};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

/// Made up, on three hosts that are not loopback, so that the cap applies.
const fn address(port: u16) -> SocketAddr {
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, (port % 3) as u8)), port)
}

const SERVER: SocketAddr = address(1);
/// Nothing sent here is ever delivered, so this address can never be proved.
const SPOOFED: SocketAddr = address(2);
const MAX_PEERS: usize = 2;
const MAX_PER_ADDRESS: usize = 1;
const MAX_STEPS: usize = 200;

struct Side {
    endpoint: Endpoint<MemoryWire>,
    log: Log,
    /// Everything that it has sent, for replays.
    history: Vec<Vec<u8>>,
    delivered: usize,
}

impl Side {
    fn new(endpoint: Endpoint<MemoryWire>) -> Self {
        Self {
            endpoint,
            log: Log::default(),
            history: Vec::new(),
            delivered: 0,
        }
    }

    fn peer(&self) -> Option<PeerId> {
        self.log.opened.last().map(|&(peer, _)| peer)
    }
}

struct Network {
    /// The server, then the client.
    sides: [Side; 2],
    client_addr: SocketAddr,
    now: Duration,
    /// Bytes from the spoofed address, less the bytes sent to it.
    credit: usize,
    settings: UdpSettings,
    restarts: u64,
}

impl Network {
    fn inject(&mut self, to: usize, spoofed: bool, datagram: Vec<u8>) {
        let from = match (to, spoofed) {
            (0, true) => SPOOFED,
            (0, false) => self.client_addr,
            _ => SERVER,
        };
        self.credit += if from == SPOOFED { datagram.len() } else { 0 };
        self.sides[to]
            .endpoint
            .wire()
            .arriving
            .push_back((from, datagram));
    }

    fn deliver(&mut self, from: usize) {
        let side = &mut self.sides[from];
        let waiting = side.history[side.delivered..].to_vec();
        side.delivered = side.history.len();
        for datagram in waiting {
            self.inject(1 - from, false, datagram);
        }
    }

    fn poll(&mut self) {
        for side in &mut self.sides {
            side.endpoint
                .poll(self.now, &mut side.log)
                .expect("memory does not fail");
            for (to, datagram) in side.endpoint.wire().leaving.drain(..) {
                assert!(datagram.len() <= MAX_DATAGRAM);
                if to == SPOOFED {
                    self.credit = self
                        .credit
                        .checked_sub(datagram.len())
                        .expect("no amplification");
                } else {
                    side.history.push(datagram);
                }
            }
        }
        let server = &self.sides[0].log;
        assert!(server.opened.len() - server.ended.len() <= MAX_PEERS);
        let opened = server.opened.iter().map(|&(peer, info)| (peer, info.addr));
        let mut open: HashMap<_, _> = opened.chain(server.moved.iter().copied()).collect();
        open.retain(|peer, _| server.ended.iter().all(|(ended, _)| ended != peer));
        for addr in open.values() {
            let neighbours = open.values().filter(|other| other.ip() == addr.ip());
            assert!(neighbours.count() <= MAX_PER_ADDRESS);
        }
        let mut ends = self.sides[1].log.ended.iter();
        assert!(
            self.restarts > 0 || !ends.any(|(_, end)| matches!(end, End::Restarted)),
            "no reset without a restart"
        );
    }

    fn step(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        let code: u8 = input.arbitrary()?;
        let (index, flag) = (usize::from(code & 1), code & 2 != 0);
        let side = &mut self.sides[index];
        match ((code >> 2) % 14, side.peer()) {
            (0, _) => {
                self.now += Duration::from_millis(input.arbitrary::<u8>()?.into())
                    .mul_f32(if flag { 50.0 } else { 1.0 })
            }
            (1, _) => side.delivered = side.history.len(),
            (2, _) => self.inject(index, flag, take_bytes(input)?),
            (3, _) => {
                let mut datagram = input.choose(&side.history)?.clone();
                let at = input.choose_index(datagram.len())?;
                datagram[at] ^= input.arbitrary::<u8>()?;
                datagram.truncate(
                    datagram
                        .len()
                        .saturating_sub(input.arbitrary::<u8>()?.saturating_sub(128).into()),
                );
                self.inject(1 - index, flag, datagram);
            }
            (4, Some(peer)) => {
                let kind = *input.choose(&[Kind::Plain, Kind::Ordered, Kind::Control])?;
                side.endpoint.send_raw(peer, kind, &take_bytes(input)?);
            }
            (5, Some(peer)) => {
                let bytes = take_bytes(input)?;
                (0..input.int_in_range(1..=40)?)
                    .for_each(|_| side.endpoint.send(peer, &bytes, flag));
            }
            (6, Some(peer)) if flag => side.endpoint.close(peer),
            (6, _) => side.log.blocked ^= true,
            (7, _) if flag => self.sides[1] = client(input.arbitrary::<u8>()?),
            (7, _) => self.client_addr = address(3 + u16::from(input.arbitrary::<u8>()?)),
            (8, _) if flag => {
                self.restarts += 1;
                self.sides[0] = server(self.restarts, &self.settings);
            }
            (8, _) => {
                let capacity = input.arbitrary::<Option<u8>>()?;
                side.endpoint.wire().capacity = capacity.map(|room| usize::from(room % 4));
            }
            _ => {
                self.deliver(0);
                self.deliver(1);
            }
        }
        Ok(())
    }
}

fn take_bytes(input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let given = usize::from(input.arbitrary::<u8>()?);
    let mut bytes = input.bytes(given % 64)?.to_vec();
    if given >= 192 {
        bytes.resize(input.int_in_range(0..=MAX_DATAGRAM + 8)?, 0);
    }
    Ok(bytes)
}

fn server(run: u64, settings: &UdpSettings) -> Side {
    let wire = MemoryWire {
        local: Some(SERVER),
        ..MemoryWire::default()
    };
    // Apart from the clients' seeds.
    Side::new(testing::server_with(wire, run << 16, MAX_PEERS, settings))
}

fn client(seed: u8) -> Side {
    let pinned = (seed >= 128).then(|| testing::server_key((seed & 1).into()).public_key());
    Side::new(testing::client(
        MemoryWire::default(),
        1 + u64::from(seed),
        SERVER,
        pinned,
    ))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&mode, script)) = bytes.split_first() else {
        return;
    };
    let settings = UdpSettings::default()
        .key(testing::server_key(0))
        .laminar_reliable(mode & 1 == 1)
        .max_connections_per_address(MAX_PER_ADDRESS);
    let mut network = Network {
        sides: [server(0, &settings), client(0)],
        client_addr: address(3),
        now: Duration::ZERO,
        credit: 0,
        settings,
        restarts: 0,
    };
    // The input chooses how far the handshake has come when the script takes over.
    for _ in 0..mode >> 5 {
        network.poll();
        network.deliver(0);
        network.deliver(1);
    }
    let mut input = Unstructured::new(script);
    for _ in 0..MAX_STEPS {
        network.poll();
        if input.is_empty() || network.step(&mut input).is_err() {
            break;
        }
    }
});
