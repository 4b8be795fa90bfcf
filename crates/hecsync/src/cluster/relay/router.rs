//! A relay's role: sorts what its clients send by the nodes that it is for.

use std::any::Any;

use rustc_hash::FxHashSet;

use crate::error::Error;
use crate::ids::ConnectionId;
use crate::link::InboundMessage;
use crate::schema::NetId;
use crate::server::Server;
use crate::server::connection::Connection;
use crate::server::role::Role;
use crate::wire::{OwnerWrite, ToServer, WireFormat};

/// Where a client's message goes.
pub(super) enum Route {
    /// To each node, once that node's regions are there.
    Ready,
    /// To each node, and to those that come later.
    View,
    AllNodes,
    /// To the node that has its player, and with whether it asks for one.
    Home(bool),
    /// To the node that has this entity.
    Entity(NetId),
}

#[derive(Default)]
pub(super) struct RelayRouter {
    /// Whether a node is running, so that hellos can be answered.
    pub open: bool,
    /// Whether entities move between nodes, so that those of one message may be on several.
    pub has_hand_over: bool,
    /// The clients whose messages wait until every node has their session.
    pub held: FxHashSet<ConnectionId>,
    pub routed: Vec<(ConnectionId, Route, InboundMessage)>,
}

impl RelayRouter {
    pub fn of(server: &mut Server) -> &mut Self {
        let role: &mut dyn Any = &mut *server.role;
        role.downcast_mut().expect("a relay's server stays a relay")
    }
}

impl Role for RelayRouter {
    fn check_feature(&self, feature: &'static str) -> Result<(), Error> {
        Err(Error::NotInCluster(feature))
    }

    fn is_authoritative(&self) -> bool {
        false
    }

    fn holds_messages(&self, from: &Connection) -> bool {
        from.awaits_hello() && !self.open || self.held.contains(&from.id)
    }

    fn intercept(&mut self, from: ConnectionId, message: &ToServer, raw: &InboundMessage) -> bool {
        let route = match message {
            ToServer::Hello { .. } | ToServer::Loaded => return false,
            ToServer::Ready { .. } => {
                self.held.insert(from);
                Route::Ready
            }
            ToServer::View(_) => Route::View,
            ToServer::Inputs(_) => Route::AllNodes,
            ToServer::AddPlayer { .. } => Route::Home(true),
            ToServer::User { .. } | ToServer::Request { .. } => Route::Home(false),
            ToServer::Rpc(call) => Route::Entity(call.id),
            // The node refuses writes that are out of order, which it can tell only if they stay together.
            ToServer::Writes(writes) if self.has_hand_over && OwnerWrite::are_in_order(writes) => {
                for same in writes.chunk_by(|a, b| a.id == b.id) {
                    let bytes = ToServer::Writes(same.to_vec()).encode();
                    let reliable = raw.reliable;
                    (self.routed).push((
                        from,
                        Route::Entity(same[0].id),
                        InboundMessage { bytes, reliable },
                    ));
                }
                return true;
            }
            ToServer::Writes(writes) => match writes.first() {
                Some(write) => Route::Entity(write.id),
                None => return true,
            },
        };
        self.routed.push((from, route, raw.clone()));
        !matches!(message, ToServer::View(_) | ToServer::Inputs(_))
    }
}
