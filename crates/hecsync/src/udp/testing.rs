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
use super::{PublicKey, ServerKey};

pub use super::dialer::SERVER;
pub use super::format::{Kind, MAX_DATAGRAM, MAX_PAYLOAD};
pub use super::laminar::{Endpoint, Sink};
pub use super::session::{End, PeerId, PeerInfo, Wire};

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
    let acceptor = Acceptor::new(server_key(seed), max_peers, ordered, Entropy::Seeded(seed));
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
}

impl Wire for MemoryWire {
    fn send(&mut self, to: SocketAddr, datagram: &[u8]) -> io::Result<()> {
        self.leaving.push((to, datagram.to_vec()));
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<(usize, SocketAddr)>> {
        Ok(self.arriving.pop_front().map(|(from, datagram)| {
            let len = datagram.len().min(buffer.len());
            buffer[..len].copy_from_slice(&datagram[..len]);
            (len, from)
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
    /// The thread panics.
    Panic,
}

impl Fault {
    pub(super) fn inject(self, wire: &mut UdpWire) {
        match self {
            Self::SocketError => wire.injected_error = Some(io::Error::other("injected fault")),
            Self::Panic => panic!("injected fault"),
        }
    }
}
