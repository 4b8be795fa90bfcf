//! What the two ends of the session layer share. The layer reads no clock and owns no socket.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use super::cipher::Cipher;
use super::format::{CloseReason, Control, Kind, MAX_DATAGRAM};
use super::{PublicKey, UdpError, UdpStats};
use crate::DisconnectReason;

/// Nothing acknowledges a close, so it goes this many times.
const CLOSE_COPIES: usize = 3;

/// Carries datagrams: a UDP socket, or queues in memory.
pub trait Wire {
    /// Sends without blocking. An error loses this datagram only.
    fn send(&mut self, to: SocketAddr, datagram: &[u8]) -> io::Result<()>;

    /// Takes a waiting datagram, cut to fit `buffer`. An error ends the transport.
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<(usize, SocketAddr)>>;
}

/// Names a session. An endpoint never reuses one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PeerId(pub(super) u64);

/// What the handshake settled.
#[derive(Clone, Copy, Debug)]
pub struct PeerInfo {
    /// Where the peer is.
    pub addr: SocketAddr,
    /// The server's key, on both ends.
    pub server_key: PublicKey,
    /// Whether laminar resends reliable datagrams.
    pub ordered: bool,
}

/// Why a session ended.
#[derive(Debug)]
pub enum End {
    /// This end closed it.
    Local,
    /// The peer closed it.
    Remote,
    /// One end heard nothing from the other.
    TimedOut,
    /// One end left too much of laminar's reliable stream unacknowledged.
    Backlog,
    /// A client's handshake failed.
    Failed(Box<UdpError>),
}

impl End {
    pub(super) fn close_reason(&self) -> CloseReason {
        match self {
            Self::TimedOut => CloseReason::TimedOut,
            Self::Backlog => CloseReason::Backlog,
            Self::Local | Self::Remote | Self::Failed(_) => CloseReason::Done,
        }
    }

    pub(super) fn from_peer(reason: CloseReason) -> Self {
        match reason {
            CloseReason::Done => Self::Remote,
            CloseReason::TimedOut => Self::TimedOut,
            CloseReason::Backlog => Self::Backlog,
            CloseReason::Full => Self::Failed(Box::new(UdpError::ServerFull)),
        }
    }

    /// `closed` is what a plain close means on this end.
    pub(super) fn into_reason(self, closed: DisconnectReason) -> DisconnectReason {
        match self {
            Self::Local | Self::Remote => closed,
            Self::TimedOut => DisconnectReason::TimedOut,
            Self::Backlog => DisconnectReason::TooSlow,
            Self::Failed(error) if matches!(*error, UdpError::ServerFull) => {
                DisconnectReason::ServerFull
            }
            Self::Failed(error) => DisconnectReason::Transport(error.to_string()),
        }
    }
}

pub(super) enum SessionEvent {
    Opened(PeerId, PeerInfo),
    Moved(PeerId, SocketAddr),
    Ended(PeerId, End),
}

/// Everything that the session layer acts on.
pub(super) struct Port<W: ?Sized> {
    pub stats: UdpStats,
    pub notices: Vec<SessionEvent>,
    pub wire: W,
}

pub(super) type AnyPort<'a> = Port<dyn Wire + 'a>;

impl AnyPort<'_> {
    pub fn send(&mut self, to: SocketAddr, datagram: &[u8]) {
        if self.wire.send(to, datagram).is_ok() {
            self.stats.datagrams_sent += 1;
            self.stats.bytes_sent += datagram.len() as u64;
        } else {
            self.stats.send_failures += 1;
        }
    }

    pub fn send_sealed(&mut self, cipher: &mut Cipher, to: SocketAddr, kind: Kind, plain: &[u8]) {
        match cipher.seal(kind, plain, &mut [0; MAX_DATAGRAM]) {
            Some(datagram) => self.send(to, datagram),
            None => self.stats.send_failures += 1,
        }
    }

    pub fn send_close(&mut self, cipher: &mut Cipher, to: SocketAddr, reason: CloseReason) {
        for _ in 0..CLOSE_COPIES {
            self.send_sealed(
                cipher,
                to,
                Kind::Control,
                &Control::Close(reason).to_bytes(),
            );
        }
    }
}

/// An authentic datagram for the layer above, decrypted into the caller's buffer.
pub(super) struct Accepted {
    pub peer: PeerId,
    pub kind: Kind,
    pub len: usize,
}

/// The server's or the client's end of the session layer.
pub(super) trait Sessions: Send {
    fn handle_datagram(
        &mut self,
        now: Duration,
        from: SocketAddr,
        datagram: &[u8],
        plain: &mut [u8],
        port: &mut AnyPort<'_>,
    ) -> Option<Accepted>;

    /// `unread_ends` counts ended sessions that the game has yet to hear of.
    fn handle_time(&mut self, now: Duration, unread_ends: usize, port: &mut AnyPort<'_>);

    /// Does nothing for a session that has ended.
    fn send(&mut self, peer: PeerId, kind: Kind, plain: &[u8], port: &mut AnyPort<'_>);

    /// Tells the peer and forgets its keys.
    fn close(&mut self, peer: PeerId, end: End, port: &mut AnyPort<'_>);
}
