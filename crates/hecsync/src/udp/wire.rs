//! What the transport needs from a socket.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;

/// The most runs that one send is given.
pub(super) const MAX_RUNS: usize = 32;
/// The most datagrams in a run. A queue on the way may drop a run as a whole, so it stays well
/// under the system's limit.
pub(super) const MAX_SEGMENTS: usize = 16;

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

/// Datagrams for one path, end to end in a buffer.
#[derive(Clone, Debug)]
pub struct Run {
    /// Where they go.
    pub path: Path,
    /// Where they are in the buffer.
    pub range: Range<usize>,
    /// The length of each. The last may be shorter.
    pub segment: usize,
}

impl Run {
    pub(super) fn datagrams(&self) -> usize {
        self.range.len().div_ceil(self.segment)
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

    /// Sends the first of `runs`, and more if one call can. Returns how many of them it has taken,
    /// or why it did not take the first.
    fn send_runs(&mut self, runs: &[Run], bytes: &[u8]) -> Result<usize, Sent> {
        let Some(run) = runs.first() else {
            return Ok(0);
        };
        match self.send(run.path, &bytes[run.range.clone()], run.segment) {
            Sent::Taken => Ok(1),
            refusal => Err(refusal),
        }
    }

    /// Takes a waiting datagram, cut to fit `buffer`. An error ends the transport.
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<(usize, Path)>>;
}
