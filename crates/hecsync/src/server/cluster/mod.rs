//! A server as part of a cluster, without the broker: bytes in, bytes out.
//!
//! A *node* is a server whose connections are on relays. It has a session for each, but packs no
//! snapshot for them: it publishes each watched region once. A *relay* is a server whose world
//! mirrors the nodes' entities, and which passes on what its clients send.
//!
//! Between a node and a relay, messages are reliable and ordered. Region frames may be lost.
//! This file has the hooks by which the rest of the server reaches both.

mod charter;
mod door;
mod feed;
mod guests;
mod messages;
mod mirror;
mod node;
mod outpost;
mod publisher;
mod region;
mod relay;
mod rows;
mod watchlist;

pub(crate) mod exports {
    pub use super::charter::charter_difference;
    pub use super::node::{NodeCore, NodeInput, NodeOptions, NodeOutput};
    pub use super::region::{MAX_RELAY, Region};
    pub use super::relay::{RelayCore, RelayOutput};
}

use hecs::{Entity, World};

use super::Server;
use super::connection::{Connection, Status};
use crate::error::{DisconnectReason, Error};
use crate::ids::ConnectionId;
use crate::link::Arrival;
use crate::schema::NetId;
use crate::wire::{Bytes, ToServer};
use door::Door;
use messages::Post;
use outpost::Outpost;

/// The part that a server plays.
pub(super) enum Part {
    Alone,
    Node(Box<Outpost>),
    Relay(Door),
}

impl Part {
    pub fn is_node(&self) -> bool {
        matches!(self, Self::Node(_))
    }

    pub fn is_relay(&self) -> bool {
        matches!(self, Self::Relay(_))
    }

    /// Fails unless the server stands alone, which `what` needs.
    pub fn alone(&self, what: &'static str) -> Result<(), Error> {
        match self {
            Self::Alone => Ok(()),
            _ => Err(Error::NotInCluster(what)),
        }
    }

    /// Says that the session may have changed.
    pub fn note_session(&mut self, connection: ConnectionId) {
        if let Self::Node(outpost) = self {
            outpost.touched.insert(connection);
        }
    }

    pub fn note_budget(&mut self, connection: ConnectionId, budget: Option<u32>) {
        if let Self::Node(outpost) = self {
            outpost.budgets.insert(connection, budget);
        }
    }

    pub fn note_end(&mut self, connection: ConnectionId, reason: &DisconnectReason, flush: bool) {
        if let Self::Node(outpost) = self {
            outpost.note_end(connection, reason, flush);
        }
    }

    /// Takes a message for clients, if they are on relays.
    pub fn post(
        &mut self,
        to: Option<ConnectionId>,
        game: bool,
        reliable: bool,
        bytes: &[u8],
    ) -> bool {
        if let Self::Node(outpost) = self {
            let bytes = Bytes(bytes.to_vec());
            outpost.posts.push(Post {
                to,
                game,
                reliable,
                bytes,
            });
        }
        self.is_node()
    }

    /// Whether the connection's messages must stay in its link for now.
    pub fn holds_messages(&self, connection: &Connection) -> bool {
        match (self, &connection.status) {
            (Self::Relay(door), Status::Greeting) => !door.open,
            (Self::Relay(door), _) => door.held.contains(&connection.id),
            _ => false,
        }
    }

    /// Takes a client's message, if it is for the nodes alone.
    pub fn divert(&mut self, from: &Connection, message: &ToServer, arrival: &Arrival) -> bool {
        match (self, &from.status) {
            (Self::Relay(door), Status::Accepted(_)) => door.divert(from.id, message, arrival),
            _ => false,
        }
    }
}

impl Server {
    /// Notes where an entity is as it despawns, and returns true, if this is a node.
    pub(super) fn note_despawn(&mut self, world: &World, entity: Entity, id: NetId) -> bool {
        if let Part::Node(outpost) = &mut self.part {
            let place =
                rows::Whereabouts::of(&self.settings.interest, &self.capture, world, entity);
            outpost.despawned.insert(id, place);
        }
        self.part.is_node()
    }
}
