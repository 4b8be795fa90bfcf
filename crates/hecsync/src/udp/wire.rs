//! What the transport needs from a socket.

use std::io;
use std::net::SocketAddr;

/// The two addresses between which a datagram travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// The peer's address.
    pub remote: SocketAddr,
    /// The address that the peer dialled, and so the only one that it takes answers from.
    /// `None` on a client.
    pub local: Option<SocketAddr>,
}

impl From<SocketAddr> for Path {
    fn from(remote: SocketAddr) -> Self {
        Self {
            remote,
            local: None,
        }
    }
}

/// What became of a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// The wire took every datagram.
    Taken,
    /// It has no room now, and took none.
    Full,
    /// It refused them. Other datagrams may still go.
    Failed,
}

/// Carries datagrams: a UDP socket, or queues in memory.
pub trait Wire {
    /// How many datagrams one send may hold.
    fn max_segments(&self) -> usize {
        1
    }

    /// Sends `bytes` without blocking, as datagrams of `segment` bytes. The last may be shorter.
    fn send(&mut self, path: Path, bytes: &[u8], segment: usize) -> Sent;

    /// Takes a waiting datagram, cut to fit `buffer`. An error ends the transport.
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<(usize, Path)>>;
}
