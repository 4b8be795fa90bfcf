//! What the two ends of the session layer share. The layer reads no clock and owns no socket.

use std::net::SocketAddr;
use std::time::Duration;

use super::format::{CloseReason, Kind};
use super::port::AnyPort;
use super::wire::Path;
use super::{PublicKey, UdpError};
use crate::DisconnectReason;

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
    /// The server has restarted, and has lost the session.
    Restarted,
    /// A client's handshake failed, or the server has no place for it.
    Failed(Box<UdpError>),
}

impl End {
    pub(super) fn close_reason(&self) -> CloseReason {
        match self {
            Self::TimedOut => CloseReason::TimedOut,
            Self::Backlog => CloseReason::Backlog,
            Self::Failed(error) if matches!(**error, UdpError::TooManyConnections) => {
                CloseReason::AddressFull
            }
            Self::Local | Self::Remote | Self::Restarted | Self::Failed(_) => CloseReason::Done,
        }
    }

    pub(super) fn from_peer(reason: CloseReason) -> Self {
        match reason {
            CloseReason::Done => Self::Remote,
            CloseReason::TimedOut => Self::TimedOut,
            CloseReason::Backlog => Self::Backlog,
            CloseReason::Full => Self::Failed(Box::new(UdpError::ServerFull)),
            CloseReason::AddressFull => Self::Failed(Box::new(UdpError::TooManyConnections)),
        }
    }

    /// `closed` is what a plain close means on this end.
    pub(super) fn into_reason(self, closed: DisconnectReason) -> DisconnectReason {
        match self {
            Self::Local | Self::Remote => closed,
            Self::TimedOut => DisconnectReason::TimedOut,
            Self::Backlog => DisconnectReason::TooSlow,
            Self::Restarted => DisconnectReason::Transport("the server has restarted".into()),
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
        from: Path,
        datagram: &[u8],
        plain: &mut [u8],
        port: &mut AnyPort<'_>,
    ) -> Option<Accepted>;

    /// `unread_ends` counts ended sessions that the game has yet to hear of. Returns the
    /// time of the next call, if the endpoint's own timers may come too late.
    fn handle_time(
        &mut self,
        now: Duration,
        unread_ends: usize,
        port: &mut AnyPort<'_>,
    ) -> Option<Duration>;

    /// Does nothing for a session that has ended.
    fn send(&mut self, peer: PeerId, kind: Kind, plain: &[u8], port: &mut AnyPort<'_>);

    /// Tells the peer and forgets its keys.
    fn close(&mut self, peer: PeerId, end: End, port: &mut AnyPort<'_>);
}
