//! Why a listener cannot start.

use std::io;
use std::net::SocketAddr;

/// Why a [`WebListener`](super::WebListener) cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WebError {
    /// The address is none, or its name is unknown.
    #[error("cannot resolve the address: {0}")]
    Resolve(io::Error),
    /// One of the two ports cannot be opened.
    #[error("cannot listen for browsers on {addr} ({protocol}): {cause}")]
    #[non_exhaustive]
    Bind {
        /// `TCP` or `UDP`.
        protocol: &'static str,
        /// The address that was asked for.
        addr: SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
    /// An entry of the allow-list is no origin.
    #[error(
        "`{0}` is not an origin: write it as https://game.example or http://localhost:5173, with no path"
    )]
    Origin(String),
    /// The certificate or its key cannot be read or used. The text names the file.
    #[error("cannot use the certificate: {0}")]
    Certificate(String),
    /// The system gave no thread, or no means to wait for sockets.
    #[error("cannot start the listener: {0}")]
    Start(io::Error),
}
