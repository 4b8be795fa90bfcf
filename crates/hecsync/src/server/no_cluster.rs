//! The cluster's hooks in a build without that feature, where every server stands alone.

use hecs::{Entity, World};

use super::Server;
use super::connection::Connection;
use super::frame::Occasion;
use crate::error::{DisconnectReason, Error};
use crate::ids::ConnectionId;
use crate::link::Arrival;
use crate::schema::NetId;
use crate::wire::ToServer;

pub(super) enum Part {
    Alone,
}

impl Part {
    pub fn is_node(&self) -> bool {
        false
    }

    pub fn is_relay(&self) -> bool {
        false
    }

    pub fn alone(&self, _: &'static str) -> Result<(), Error> {
        Ok(())
    }

    pub fn note_session(&mut self, _: ConnectionId) {}

    pub fn note_budget(&mut self, _: ConnectionId, _: Option<u32>) {}

    pub fn note_end(&mut self, _: ConnectionId, _: &DisconnectReason, _: bool) {}

    pub fn post(&mut self, _: Option<ConnectionId>, _: bool, _: bool, _: &[u8]) -> bool {
        false
    }

    pub fn holds_messages(&self, _: &Connection) -> bool {
        false
    }

    pub fn divert(&mut self, _: &Connection, _: &ToServer, _: &Arrival) -> bool {
        false
    }
}

impl Server {
    pub(super) fn note_despawn(&mut self, _: &World, _: Entity, _: NetId) -> bool {
        false
    }

    pub(super) fn run_node_frame(&mut self, _: &World, _: Occasion) {}
}
