//! What can be set about the transport itself.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use super::{PublicKey, ServerKey, UdpError};

/// Keep-alives come four times a second, so a shorter timeout would end healthy sessions.
pub(super) const MIN_TIMEOUT: Duration = Duration::from_secs(1);

/// The transport's settings. Timeouts and the cap on connections come from
/// [`ServerSettings`](crate::ServerSettings) and [`ClientSettings`](crate::ClientSettings).
///
/// ```
/// use hecsync::udp::{ServerKey, UdpSettings};
///
/// let key = ServerKey::generate()?;
/// let for_clients = UdpSettings::default().pin(key.public_key());
/// let for_the_server = UdpSettings::default().key(key);
/// # Ok::<(), hecsync::udp::UdpError>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct UdpSettings {
    pub(super) key: Option<ServerKey>,
    pub(super) pinned: Option<PublicKey>,
    pub(super) laminar_reliable: bool,
    pub(super) socket_buffer_bytes: usize,
    pub(super) max_connections_per_address: usize,
    pub(super) linger: Duration,
}

impl Default for UdpSettings {
    fn default() -> Self {
        Self {
            key: None,
            pinned: None,
            laminar_reliable: false,
            socket_buffer_bytes: 4 << 20,
            max_connections_per_address: 256,
            linger: Duration::from_secs(2),
        }
    }
}

impl UdpSettings {
    /// On a server, the key that identifies it. By default each server draws a new one.
    pub fn key(mut self, key: ServerKey) -> Self {
        self.key = Some(key);
        self
    }

    /// On a client, the only server key to accept. Without a pin the traffic is still encrypted,
    /// but whoever can intercept the handshake can pose as the server.
    pub fn pin(mut self, server_key: PublicKey) -> Self {
        self.pinned = Some(server_key);
        self
    }

    /// On a server, has laminar's reliable-ordered mode resend reliable data in place of the
    /// engine; clients follow. Off by default: it recovers from loss more slowly, carries about
    /// 1 MB a second at most, and takes about 2 MB for each connection.
    pub fn laminar_reliable(mut self, enabled: bool) -> Self {
        self.laminar_reliable = enabled;
        self
    }

    /// The size to ask for each of the socket's two buffers: 4 MiB by default. The system may
    /// give less.
    pub fn socket_buffer_bytes(mut self, bytes: usize) -> Self {
        self.socket_buffer_bytes = bytes;
        self
    }

    /// On a server, the most connections from one IPv4 address or IPv6 /64: 256 by default.
    /// Loopback addresses have no cap. A client past it gets [`UdpError::TooManyConnections`], and
    /// one that moves to an address at its cap is disconnected with that error's text. The peers of
    /// [other transports](crate::transport) have a count of their own.
    pub fn max_connections_per_address(mut self, connections: usize) -> Self {
        self.max_connections_per_address = connections;
        self
    }

    /// How long dropping a server or a client may block to get its reliable data through: 2 s by
    /// default. With zero, what is due is sent once.
    pub fn linger(mut self, limit: Duration) -> Self {
        self.linger = limit;
        self
    }
}

/// At least one address.
pub(super) fn resolve(addr: impl ToSocketAddrs) -> Result<Vec<SocketAddr>, UdpError> {
    let found: Vec<_> = addr.to_socket_addrs().map_err(UdpError::Resolve)?.collect();
    if found.is_empty() {
        return Err(UdpError::Resolve(io::Error::other(
            "the name has no address",
        )));
    }
    Ok(found)
}
