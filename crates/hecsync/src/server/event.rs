//! What a server tells the game.

use hecs::Entity;

use super::settings::ConnectionRequest;
use crate::error::{DisconnectReason, Error};
use crate::ids::ConnectionId;
use crate::protocol::Message;
use crate::request::IncomingRequest;

/// Reports that may wait for a `receive` call; later ones are dropped.
const MAX_WAITING_REPORTS: usize = 65_536;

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
    /// A scene load has lasted for [`slow_load`](crate::ServerSettings::slow_load): this
    /// connection's, or with `None` the server's own. A call to `scene_loaded` may be missing.
    SlowLoad(Option<ConnectionId>),
    /// A connection sent a message.
    Message(ConnectionId, Message),
    /// Something was dropped or refused, because of a connection or of the game itself.
    Report(Option<ConnectionId>, Error),
    /// A connection asks something, and waits for [`Server::answer`](crate::Server::answer).
    Request(IncomingRequest),
    /// A connection that was just accepted has taken over an earlier one's player, team and entities.
    #[non_exhaustive]
    Resumed {
        /// The new one.
        connection: ConnectionId,
        /// The one that has ended.
        previous: ConnectionId,
    },
    /// This connection has ended and will not be resumed. Its player, and all else that it owns,
    /// can be read until the next `receive`. It needs
    /// [`player_grace`](crate::ServerSettings::player_grace).
    PlayerLeaving(ConnectionId, Entity),
}

/// The events that wait for the game's next `receive` call.
#[derive(Default)]
pub(crate) struct Events(Vec<ServerEvent>);

impl Events {
    pub(super) fn push(&mut self, event: ServerEvent) {
        self.0.push(event);
    }

    pub fn report(&mut self, connection: Option<ConnectionId>, error: Error) {
        tracing::debug!(?connection, %error, "reported");
        if self.0.len() < MAX_WAITING_REPORTS {
            self.0.push(ServerEvent::Report(connection, error));
        }
    }

    /// Reports a connection that ended before the game heard of it, unless it only went away.
    pub(super) fn report_rejection(&mut self, id: ConnectionId, why: DisconnectReason) {
        use DisconnectReason::{LimitExceeded, Malformed, ProtocolMismatch, Refused, ServerFull};
        if let Malformed(_) | LimitExceeded(_) | ProtocolMismatch(_) | Refused(_) | ServerFull = why
        {
            self.report(Some(id), Error::TurnedAway(why));
        }
    }

    pub fn take(&mut self) -> Vec<ServerEvent> {
        std::mem::take(&mut self.0)
    }
}
