//! A client's link to its relay.

use std::time::Duration;

use hecsync::ConnectionId;
use hecsync_sim::{Conditions, Pipe};

/// On both ends of the link. It outlasts the 5 s after which a relay without nodes refuses.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(6);

pub struct ClientLink {
    /// The relay's process, and the connection's id there.
    pub relay: u64,
    pub connection: ConnectionId,
    pub up: Pipe,
    pub down: Pipe,
}

impl ClientLink {
    pub fn new(relay: u64, connection: ConnectionId, conditions: Conditions, seed: u64) -> Self {
        Self {
            relay,
            connection,
            up: Pipe::new(conditions, seed),
            down: Pipe::new(conditions, !seed),
        }
    }
}
