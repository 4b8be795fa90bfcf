//! What can go wrong in a cluster.

use std::io;

use hecsync::udp::UdpError;

/// Why a node or a relay cannot start, or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClusterError {
    /// A setting is out of range.
    #[error("invalid setting: {0}")]
    InvalidSetting(String),
    /// The broker is not there, or does not let this client in.
    #[error("cannot connect to the NATS broker at {address}: {cause}")]
    Broker {
        /// Its host and port, without credentials.
        address: String,
        /// What the client said.
        cause: String,
    },
    /// The broker's client has given up, as after [`max_reconnects`](crate::ConnectOptions::max_reconnects).
    #[error("the connection to the NATS broker has closed for good")]
    BrokerClosed,
    /// The broker does not allow a subject or another subscription, or no longer takes the
    /// credentials. The client goes on, and tries again where it can.
    #[error("the NATS broker refused a member of world `{world}`: {cause}")]
    #[non_exhaustive]
    Refused {
        /// The world's name.
        world: String,
        /// The broker's words.
        cause: String,
    },
    /// The world has a member with another protocol, other settings or another version.
    #[error("cannot join world `{world}`: {cause}")]
    Mismatch {
        /// The world's name.
        world: String,
        /// The first difference.
        cause: String,
    },
    /// A running member has this number.
    #[error("world `{world}` already has a {role} with number {number}")]
    NumberInUse {
        /// The world's name.
        world: String,
        /// `node` or `relay`.
        role: &'static str,
        /// The number.
        number: u16,
    },
    /// The server's settings need what a cluster cannot do.
    #[error(transparent)]
    Server(#[from] hecsync::Error),
    /// A relay's socket failed.
    #[error(transparent)]
    Udp(#[from] UdpError),
    /// The system gave no thread, or no random numbers.
    #[error(transparent)]
    Io(#[from] io::Error),
}
