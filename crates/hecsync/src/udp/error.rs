//! What can go wrong below the replication layer.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::PublicKey;

/// A failure of the transport. The message includes the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UdpError {
    /// The text is no address, or the name did not resolve.
    #[error("cannot resolve the address (expected host:port): {0}")]
    Resolve(io::Error),
    /// The local address is in use, or is not this machine's.
    #[error("cannot bind UDP address {addr}: {cause}")]
    Bind {
        /// The address asked for.
        addr: SocketAddr,
        /// What the operating system said.
        cause: io::Error,
    },
    /// Nothing listens at the address, or no route leads there.
    #[error("server {addr} is unreachable: {cause}")]
    Unreachable {
        /// The server's address.
        addr: SocketAddr,
        /// What the operating system said.
        cause: io::Error,
    },
    /// The handshake timed out.
    #[error("server {addr} is unreachable: no answer to the handshake within {waited:?}")]
    NoAnswer {
        /// The server's address.
        addr: SocketAddr,
        /// How long the client tried.
        waited: Duration,
    },
    /// The server holds as many connections as it will.
    #[error("the server is full")]
    ServerFull,
    /// The two ends were built from releases that cannot talk to each other.
    #[error("the server speaks wire version {server}, and this client version {client}")]
    WireVersion {
        /// The server's version.
        server: u8,
        /// This client's version.
        client: u8,
    },
    /// Whoever answered does not hold the pinned key. Nothing of the game's was sent to it.
    #[error("the server's key is {presented}, not the pinned {pinned}")]
    KeyMismatch {
        /// The key that the client was told to expect.
        pinned: PublicKey,
        /// The key that it met.
        presented: PublicKey,
    },
    /// A key file cannot be read, understood or written.
    #[error("key file {}: {cause}", path.display())]
    KeyFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: io::Error,
    },
    /// Keys could not be made, as when the operating system gives no random numbers.
    #[error("cannot set up encryption: {0}")]
    Crypto(String),
    /// The socket failed for good, or its thread could not start.
    #[error("the UDP socket failed: {0}")]
    Socket(io::Error),
    /// The network thread panicked, with this message.
    #[error("the network thread died: {0}")]
    ThreadDied(String),
    /// The transport failed earlier, in this way, and carries nothing any more.
    #[error("the transport is down: {0}")]
    Down(String),
    /// The server holds as many connections from the client's address as it
    /// [will](super::UdpSettings::max_connections_per_address).
    #[error("the server has too many connections from the client's address")]
    TooManyConnections,
}

impl UdpError {
    pub(super) fn crypto(error: snow::Error) -> Self {
        Self::Crypto(error.to_string())
    }
}
