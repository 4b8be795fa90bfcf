//! Sorts what a relay's clients send by the nodes that it is for.

use rustc_hash::FxHashSet;

use super::Part;
use crate::ids::ConnectionId;
use crate::link::Arrival;
use crate::server::Server;
use crate::wire::ToServer;

/// Where a client's message goes.
pub(super) enum Route {
    Ready,
    Everywhere,
    /// To the node that has its player.
    Home {
        asks_for_player: bool,
    },
    Node(u16),
}

/// What the server's hooks need of a relay.
#[derive(Default)]
pub(in crate::server) struct Door {
    /// Whether there is a world to greet clients with.
    pub(super) open: bool,
    pub(super) held: FxHashSet<ConnectionId>,
    pub(super) diverted: Vec<(ConnectionId, Route, Arrival)>,
}

impl Door {
    pub(super) fn divert(
        &mut self,
        from: ConnectionId,
        message: &ToServer,
        arrival: &Arrival,
    ) -> bool {
        let route = match message {
            ToServer::Hello { .. } | ToServer::Loaded => return false,
            ToServer::Ready { .. } => {
                self.held.insert(from);
                Route::Ready
            }
            ToServer::View(_) => Route::Everywhere,
            ToServer::AddPlayer { .. } => Route::Home {
                asks_for_player: true,
            },
            ToServer::User { .. } => Route::Home {
                asks_for_player: false,
            },
            ToServer::Rpc { id, .. } | ToServer::Write { id, .. } => Route::Node(id.node()),
        };
        let (bytes, reliable) = (arrival.bytes.clone(), arrival.reliable);
        self.diverted
            .push((from, route, Arrival { bytes, reliable }));
        !matches!(message, ToServer::View(_))
    }
}

pub(super) fn door(server: &mut Server) -> &mut Door {
    let Part::Relay(door) = &mut server.part else {
        unreachable!("a relay's server stays a relay");
    };
    door
}
