//! What a server tells the game.

use hecs::Entity;

use super::settings::ConnectionRequest;
use crate::error::{DisconnectReason, Error};
use crate::ids::ConnectionId;
use crate::protocol::Message;

/// Something that happened on a [`Server`](crate::Server).
#[derive(Debug)]
#[non_exhaustive]
pub enum ServerEvent {
    /// The approver put this request off.
    ApprovalNeeded(ConnectionRequest),
    /// A connection was accepted.
    Connected(ConnectionId),
    /// A connection is ready, and gets entities from now on.
    Ready(ConnectionId),
    /// A connection that the game knew of has ended.
    Disconnected(ConnectionId, DisconnectReason),
    /// A connection asks for a player, and [`custom_players`](crate::ServerSettings::custom_players)
    /// is set.
    PlayerRequested(ConnectionId),
    /// A connection got a player, or another one.
    PlayerAdded(ConnectionId, Entity),
    /// A spectator asks to look from a point. Unless the game has given it viewpoints, it does so
    /// already, no farther than the policy's range.
    #[non_exhaustive]
    ViewRequested {
        /// The spectator.
        connection: ConnectionId,
        /// Where from.
        point: [f64; 3],
        /// How far.
        range: f64,
    },
    /// A connection sent a message.
    Message(ConnectionId, Message),
    /// Something was dropped or refused, because of a connection or of the game itself.
    Report(Option<ConnectionId>, Error),
}
