//! What a node's game has set on its connections, and what their relays have yet to be told of it.
//!
//! Nothing here visits a connection unless the game has just changed it, has it look from an
//! entity, or shows it entities by hand.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::epochs::Epochs;
use super::relays::Relays;
use crate::cluster::messages::{
    Many, Override, RemoteViewpoint, SentViewpoint, SessionUpdate, ToRelay,
};
use crate::cluster::region::relay_of;
use crate::error::DisconnectReason;
use crate::ids::ConnectionId;
use crate::interest::{Origin, Viewpoint, WorldView};
use crate::observer::Envelope;
use crate::replicated::Replicated;
use crate::schema::NetId;
use crate::server::connections::Connections;

#[derive(Default)]
pub(in crate::cluster) struct Sessions {
    changed: BTreeSet<ConnectionId>,
    budgets: FxHashMap<ConnectionId, Option<u32>>,
    pub(super) messages: Vec<Envelope>,
    /// With whether reliable messages go first, and how many of `messages` came before.
    ends: Vec<(ConnectionId, DisconnectReason, bool, usize)>,
    /// The connections that look from an entity, and what their relay was last told.
    followers: FxHashMap<ConnectionId, Vec<SentViewpoint>>,
    /// The connections that anything is set for by hand, and the entities that each is shown.
    shown: BTreeMap<ConnectionId, Vec<NetId>>,
}

impl Sessions {
    pub fn mark(&mut self, id: ConnectionId) {
        self.changed.insert(id);
    }

    pub fn set_budget(&mut self, id: ConnectionId, budget: Option<u32>) {
        self.budgets.insert(id, budget);
        self.mark(id);
    }

    /// The connections that had a viewpoint on an entity, or visibility set by hand, in the last frame.
    pub fn tied(&self) -> BTreeSet<ConnectionId> {
        self.followers
            .keys()
            .chain(self.shown.keys())
            .copied()
            .collect()
    }

    pub fn shown(&self) -> impl Iterator<Item = (ConnectionId, NetId)> {
        (self.shown.iter())
            .flat_map(|(&connection, ids)| ids.iter().map(move |&id| (connection, id)))
    }

    pub fn end(&mut self, id: ConnectionId, reason: &DisconnectReason, flush: bool) {
        self.budgets.remove(&id);
        self.followers.remove(&id);
        self.shown.remove(&id);
        // Clients outlast one node of several.
        if *reason != DisconnectReason::ServerStopped {
            self.ends
                .push((id, reason.clone(), flush, self.messages.len()));
        }
    }

    /// Notes that a connection's relay knows of its end.
    pub fn forget_end(&mut self, connection: ConnectionId) {
        self.ends.retain(|end| end.0 != connection);
    }

    pub fn remove_relay(&mut self, relay: u16) {
        self.ends.retain(|end| relay_of(end.0) != relay);
        (self.messages).retain(|message| message.to.map(relay_of) != Some(relay));
    }

    /// Marks those whose viewpoints have moved with their entities.
    pub fn follow(&mut self, connections: &Connections, view: WorldView<'_>, epochs: &Epochs) {
        for (&connection, sent) in &self.followers {
            if *sent != game_viewpoints(connections, (view, epochs), connection) {
                self.changed.insert(connection);
            }
        }
    }

    /// Tells the relays what the game has done to connections, then its messages for them.
    pub(super) fn send(
        &mut self,
        connections: &mut Connections,
        (view, epochs): (WorldView<'_>, &Epochs),
        relays: &mut Relays,
    ) {
        for connection in std::mem::take(&mut self.changed) {
            let viewpoints = game_viewpoints(connections, (view, epochs), connection);
            let Ok((_, session)) = connections.session_mut(connection) else {
                continue;
            };
            let observer = &mut session.observer;
            let is_entity = |viewpoint: &Viewpoint| matches!(viewpoint.origin, Origin::Entity(_));
            self.followers.remove(&connection);
            if observer.viewpoints.iter().any(is_entity) {
                self.followers.insert(connection, viewpoints.clone());
            }
            let overrides = observer.exceptions.overrides(view.capture);
            self.shown.remove(&connection);
            if !overrides.is_empty() {
                let shown = overrides.iter().filter(|o| o.1).map(|o| o.0);
                self.shown.insert(connection, shown.collect());
            }
            let with_epoch = |(id, is_shown)| Override {
                id,
                epoch: epochs.of(id),
                is_shown,
            };
            let update = SessionUpdate {
                connection,
                ready: observer.recipient.ready,
                budget: self.budgets.remove(&connection),
                viewpoints: Many(viewpoints),
                overrides: overrides.into_iter().map(with_epoch).collect(),
            };
            relays.send([relay_of(connection)], &ToRelay::Session(update));
        }
        for (index, message) in std::mem::take(&mut self.messages).into_iter().enumerate() {
            // An end that waits for a frame has no reliable message after it here.
            self.send_ends(relays, |_, before| message.reliable && before <= index);
            relays.send_message(message);
        }
    }

    /// `is_due` is given each end's connection, and how many messages came before it.
    pub(super) fn send_ends(
        &mut self,
        relays: &mut Relays,
        is_due: impl Fn(ConnectionId, usize) -> bool,
    ) {
        for (id, reason, flush, _) in self.ends.extract_if(.., |end| is_due(end.0, end.3)) {
            relays.send([relay_of(id)], &ToRelay::End(id, reason, flush));
        }
    }
}

/// The viewpoints that the game has given a connection.
fn game_viewpoints(
    all: &Connections,
    (view, epochs): (WorldView<'_>, &Epochs),
    id: ConnectionId,
) -> Vec<SentViewpoint> {
    let owner = |entity| view.capture.attributes_of(view.world, entity)?.meta.owner;
    let convert = |&Viewpoint { origin, range }: &Viewpoint| {
        let (from, entity) = match origin {
            Origin::Everywhere => (RemoteViewpoint::Everywhere, None),
            Origin::Point(point) => (RemoteViewpoint::At(point), None),
            Origin::Entity(entity) if !view.world.contains(entity) => return None,
            Origin::Entity(entity) if owner(entity) == Some(id) => {
                (RemoteViewpoint::Owned, Some(entity))
            }
            Origin::Entity(entity) => {
                let (point, zone) = view.locate(entity);
                (RemoteViewpoint::Proxy(point, zone.scope), Some(entity))
            }
        };
        let id = entity.and_then(|entity| Replicated::id_of(view.world, entity));
        let entity = id.map(|id| (id, epochs.of(id)));
        Some(SentViewpoint {
            from,
            range,
            entity,
        })
    };
    let session = all.session(id).ok().filter(|s| s.has_game_viewpoints);
    let viewpoints = session.into_iter().flat_map(|s| &s.observer.viewpoints);
    viewpoints.filter_map(convert).collect()
}
