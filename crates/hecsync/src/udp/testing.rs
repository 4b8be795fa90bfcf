//! The transport on queues in memory and a made-up clock, for tests and fuzzers.
//!
//! Keys here come from a seed, so nothing is secret. None of this is a stable interface.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::acceptor::Acceptor;
use super::dialer::Dialer;
use super::noise::Entropy;
use super::socket::UdpWire;
use super::{PublicKey, ServerKey, UdpSettings};

pub use super::dialer::SERVER;
pub use super::format::{Kind, MAX_DATAGRAM, MAX_PAYLOAD};
pub use super::laminar::{Endpoint, Sink};
pub use super::session::{End, PeerId, PeerInfo};
pub use super::wire::{Path, Run, Sent, Wire};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The key of the server that [`server`] makes from the same seed.
pub fn server_key(seed: u64) -> ServerKey {
    ServerKey::from_secret(
        Entropy::Seeded(!seed)
            .bytes()
            .expect("a seed never runs dry"),
    )
}

/// A server's endpoint. `ordered` turns laminar's reliable mode on.
pub fn server<W: Wire>(wire: W, seed: u64, max_peers: usize, ordered: bool) -> Endpoint<W> {
    let settings = UdpSettings::default().laminar_reliable(ordered);
    server_with(wire, seed, max_peers, &settings)
}

/// Like [`server`], with settings. Their key takes the place of the seed's.
pub fn server_with<W: Wire>(
    wire: W,
    seed: u64,
    max_peers: usize,
    settings: &UdpSettings,
) -> Endpoint<W> {
    let key = settings.key.clone().unwrap_or_else(|| server_key(seed));
    let acceptor = Acceptor::new(key, max_peers, settings, Entropy::Seeded(seed));
    Endpoint::new(
        wire,
        acceptor.expect("a seed never runs dry"),
        TIMEOUT,
        Instant::now(),
    )
}

/// A client's endpoint, which starts its handshake at the first poll.
pub fn client<W: Wire>(
    wire: W,
    seed: u64,
    server: SocketAddr,
    pinned: Option<PublicKey>,
) -> Endpoint<W> {
    let dialer = Dialer::new(server, pinned, TIMEOUT, Entropy::Seeded(seed));
    Endpoint::new(
        wire,
        dialer.expect("a seed never runs dry"),
        TIMEOUT,
        Instant::now(),
    )
}

/// A wire whose owner carries the datagrams.
#[derive(Debug, Default)]
pub struct MemoryWire {
    /// Waiting to be read, with their senders.
    pub arriving: VecDeque<(SocketAddr, Vec<u8>)>,
    /// Sent, with their destinations.
    pub leaving: Vec<(SocketAddr, Vec<u8>)>,
    /// The address at which datagrams arrive.
    pub local: Option<SocketAddr>,
    /// It is full while `leaving` holds this many.
    pub capacity: Option<usize>,
    /// Sends to these addresses fail.
    pub unreachable: Vec<SocketAddr>,
}

impl Wire for MemoryWire {
    fn max_segments(&self) -> usize {
        if self.capacity.is_some() { 1 } else { 64 }
    }

    fn send(&mut self, path: Path, bytes: &[u8], segment: usize) -> Sent {
        if self.unreachable.contains(&path.remote) {
            return Sent::Failed;
        } else if self.capacity.is_some_and(|most| self.leaving.len() >= most) {
            return Sent::Full;
        }
        let datagrams = bytes.chunks(segment);
        (self.leaving).extend(datagrams.map(|datagram| (path.remote, datagram.to_vec())));
        Sent::Taken
    }

    /// As Linux does, it stops before a run that it refuses, and says why only if that is the first.
    fn send_runs(&mut self, runs: &[Run], bytes: &[u8]) -> Result<usize, Sent> {
        for (index, run) in runs.iter().enumerate() {
            match self.send(run.path, &bytes[run.range.clone()], run.segment) {
                Sent::Taken => {}
                refusal if index == 0 => return Err(refusal),
                _ => return Ok(index),
            }
        }
        Ok(runs.len())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<(usize, Path)>> {
        Ok(self.arriving.pop_front().map(|(remote, datagram)| {
            let (len, local) = (datagram.len().min(buffer.len()), self.local);
            buffer[..len].copy_from_slice(&datagram[..len]);
            (len, Path { remote, local })
        }))
    }
}

/// A sink that keeps everything.
#[derive(Debug, Default)]
pub struct Log {
    /// Sessions opened.
    pub opened: Vec<(PeerId, PeerInfo)>,
    /// Addresses proved.
    pub moved: Vec<(PeerId, SocketAddr)>,
    /// Signs of life.
    pub heard: u64,
    /// Datagrams delivered.
    pub datagrams: Vec<(PeerId, Vec<u8>)>,
    /// Sessions ended.
    pub ended: Vec<(PeerId, End)>,
    /// Set it to play a game thread that has stopped reading.
    pub blocked: bool,
}

impl Sink for Log {
    fn opened(&mut self, peer: PeerId, info: PeerInfo) {
        self.opened.push((peer, info));
    }

    fn moved(&mut self, peer: PeerId, addr: SocketAddr) {
        self.moved.push((peer, addr));
    }

    fn heard(&mut self, _: PeerId) {
        self.heard += 1;
    }

    fn has_room(&self, _: PeerId) -> bool {
        !self.blocked
    }

    fn datagram(&mut self, peer: PeerId, bytes: &[u8]) {
        self.datagrams.push((peer, bytes.to_vec()));
    }

    fn ended(&mut self, peer: PeerId, end: End) {
        self.ended.push((peer, end));
    }

    fn unread_ends(&self) -> usize {
        if self.blocked { self.ended.len() } else { 0 }
    }
}

/// A failure to provoke on a real network thread.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The next read of the socket fails.
    SocketError,
    /// The next reads fail with this code of the system's, this many times.
    Receive(i32, u64),
    /// The next sends do.
    Send(i32, u64),
    /// The thread panics.
    Panic,
}

impl Fault {
    pub(super) fn inject(self, wire: &mut UdpWire) {
        match self {
            Self::SocketError => {
                wire.injected.receive = Failures {
                    code: None,
                    left: 1,
                }
            }
            Self::Receive(code, left) => {
                wire.injected.receive = Failures {
                    code: Some(code),
                    left,
                }
            }
            Self::Send(code, left) => {
                wire.injected.send = Failures {
                    code: Some(code),
                    left,
                }
            }
            Self::Panic => panic!("injected fault"),
        }
        wire.assume_readable();
    }
}

/// Errors that take the place of a socket's system calls.
#[derive(Default)]
pub(super) struct Injected {
    pub receive: Failures,
    pub send: Failures,
}

#[derive(Default)]
pub(super) struct Failures {
    code: Option<i32>,
    left: u64,
}

impl Failures {
    pub fn next_result(&mut self) -> io::Result<()> {
        let Some(left) = self.left.checked_sub(1) else {
            return Ok(());
        };
        self.left = left;
        Err(match self.code {
            Some(code) => io::Error::from_raw_os_error(code),
            None => io::Error::other("injected fault"),
        })
    }
}
