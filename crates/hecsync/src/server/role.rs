//! The server's one extension point: where its clients are, and who has the say over its world.

use std::any::Any;

use hecs::Entity;

use super::connection::Connection;
use super::connections::Connections;
use super::replication::Replication;
use crate::capture::Capture;
use crate::checkpoint::{Header, RestoredWorld};
use crate::error::{DisconnectReason, Error};
use crate::ids::ConnectionId;
use crate::interest::WorldView;
use crate::link::InboundMessage;
use crate::observer::{Envelope, Frame, Outgoing};
use crate::schema::NetId;
use crate::wire::ToServer;

/// The provided methods are those of a server that runs the game and serves its own links.
pub(crate) trait Role: Any + Send + Sync {
    /// Fails if the role rules out a feature, such as "a scene".
    fn check_feature(&self, _feature: &'static str) -> Result<(), Error> {
        Ok(())
    }

    /// Adds what the role keeps in a checkpoint.
    fn save(&self, _: &mut Header) {}

    /// Sees a checkpoint that is about to be the server's world. It may refuse.
    fn restore(&mut self, _: &mut Capture, _: &RestoredWorld) -> Result<(), Error> {
        self.check_feature("restoring a checkpoint")
    }

    /// Whether this server decides what becomes of a departed owner's entities.
    fn is_authoritative(&self) -> bool {
        true
    }

    /// Whether its connections' links and views are here.
    fn serves_clients(&self) -> bool {
        true
    }

    /// The connection was accepted, or its readiness, player, viewpoints or visibility were set.
    fn session_changed(&mut self, _: ConnectionId) {}

    fn budget_changed(&mut self, _: ConnectionId, _bytes_per_second: Option<u32>) {}

    fn connection_ended(&mut self, _: ConnectionId, _: &DisconnectReason, _flush: bool) {}

    /// Whether the connection's messages must stay in its link for now.
    fn holds_messages(&self, _: &Connection) -> bool {
        false
    }

    /// Sees an accepted client's message first. Returns true if the server must not handle it.
    fn intercept(&mut self, _from: ConnectionId, _: &ToServer, _raw: &InboundMessage) -> bool {
        false
    }

    /// Sends a message that need not wait for a frame.
    fn send(&mut self, connections: &mut Connections, message: Envelope) {
        connections.send(&message);
    }

    /// The connections, in order, that are sent the final state of an entity that despawns now.
    fn final_audience(
        &mut self,
        connections: &mut Connections,
        view: WorldView<'_>,
        entity: Entity,
        id: NetId,
    ) -> Vec<ConnectionId> {
        let observers = connections.observers_owed_calls();
        let seeing = observers.filter_map(|observer| {
            (observer.recipient.ready && observer.would_see(view, entity, id))
                .then_some(observer.recipient.connection)
        });
        seeing.collect()
    }

    /// Sees a frame's calls while the capture is still that of the frame before. Returns whether
    /// the frame may read the world.
    fn begin_frame(
        &mut self,
        _: &mut Connections,
        _: WorldView<'_>,
        _: &mut Vec<Outgoing>,
        _running: bool,
    ) -> bool {
        true
    }

    /// Sends the captured frame on its way.
    fn distribute(
        &mut self,
        to: &mut Connections,
        replication: &mut Replication,
        frame: &Frame<'_>,
    ) {
        replication.pack(to, frame);
    }
}

/// The role that every server starts with.
pub(super) struct Standalone;

impl Role for Standalone {}
