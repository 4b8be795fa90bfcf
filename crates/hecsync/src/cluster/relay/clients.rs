//! The table of a relay's clients: their ids, and which of them are still joining.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::client::{RelayClient, deliver};
use super::client_calls::CallRouter;
use super::remote::RemoteWorld;
use super::router::{RelayRouter, Route};
use crate::cluster::kept_calls::KeptCalls;
use crate::cluster::messages::SessionUpdate;
use crate::cluster::region::{CONNECTION_BITS, relay_of};
use crate::error::DisconnectReason;
use crate::ids::ConnectionId;
use crate::observer::Envelope;
use crate::server::connection::Connection;
use crate::server::{Server, ServerEvent};
use crate::wire::{Bytes, WireFormat};

/// How long a client may wait for the world's first node.
const NODE_TIMEOUT: Duration = Duration::from_secs(5);
/// Connection ids move to another range when fewer than this are left in theirs.
const SPARE_IDS: u32 = 2048;

#[derive(Default)]
pub(super) struct RelayClients {
    pub by_id: BTreeMap<ConnectionId, RelayClient>,
    /// Those that are not yet approved and ready on every node.
    joining: BTreeSet<ConnectionId>,
    /// Their calls, where entities move between nodes.
    pub calls: KeptCalls,
    /// Where the range of ids that are being given out ends.
    end_id: u32,
}

impl RelayClients {
    /// Follows the events of the relay's own server, and passes on what clients sent.
    pub fn route(&mut self, server: &mut Server, remote: &mut RemoteWorld, events: &[ServerEvent]) {
        for (id, route, message) in std::mem::take(&mut RelayRouter::of(server).routed) {
            if let Route::Entity(entity) = route
                && remote.hand_over().is_some()
            {
                self.call_router(server, remote).call(id, entity, message);
            } else if let Some(client) = self.by_id.get_mut(&id) {
                (self.joining).extend(matches!(route, Route::Ready).then_some(id));
                client.route(server, remote, route, message);
            }
        }
        for event in events {
            match event {
                ServerEvent::ApprovalNeeded(asked) => self.add(server, remote, asked.connection),
                ServerEvent::Disconnected(id, reason) => {
                    RelayRouter::of(server).held.remove(id);
                    (self.by_id.remove(id).into_iter()).for_each(|gone| gone.close(remote, reason));
                }
                _ => {}
            }
        }
        let (now, is_open) = (server.timeline.now, remote.running_nodes().next().is_some());
        RelayRouter::of(server).open = is_open;
        if !is_open {
            let why = "no simulation node is publishing to this relay's world";
            let has_waited = |c: &Connection| {
                c.session().is_none() && now.saturating_sub(c.opened) >= NODE_TIMEOUT
            };
            server.end_where(has_waited, &DisconnectReason::Refused(why.into()), false);
        }
        self.renumber(server, remote.relay);
    }

    pub fn call_router<'a>(
        &'a mut self,
        server: &'a mut Server,
        remote: &'a mut RemoteWorld,
    ) -> CallRouter<'a> {
        let (clients, calls) = (&mut self.by_id, &mut self.calls);
        CallRouter {
            server,
            remote,
            clients,
            calls,
        }
    }

    /// Tells owners what has become of their entities.
    pub fn report_mishaps(&mut self, server: &mut Server, remote: &mut RemoteWorld) {
        let mishaps = std::mem::take(&mut remote.mirror.mishaps).into_iter();
        for (owner, mishap) in mishaps.filter(|_| remote.hand_over().is_some()) {
            (self.by_id.entry(owner)).and_modify(|client| client.note_mishap(server, mishap));
        }
    }

    /// Keeps new connection ids within the relay's own, and clear of those in use.
    pub fn renumber(&mut self, server: &mut Server, relay: u16) {
        if server.connections.last_id.saturating_add(SPARE_IDS + 2) < self.end_id {
            return;
        }
        let first = u32::from(relay) << CONNECTION_BITS;
        let in_use = server.connections.all().iter().map(|c| c.id);
        let mut edges = vec![first];
        edges.extend(in_use.filter(|&id| relay_of(id) == relay).map(|id| id.0));
        edges.push(first + (1 << CONNECTION_BITS));
        if let Some(gap) = edges.windows(2).max_by_key(|gap| gap[1] - gap[0]) {
            (server.connections.last_id, self.end_id) = (gap[0], gap[1]);
        }
    }

    fn add(&mut self, server: &mut Server, remote: &RemoteWorld, id: ConnectionId) {
        let hello = (server.connections.get(id)).and_then(Connection::pending_hello);
        let Some(hello) = hello.filter(|_| relay_of(id) == remote.relay) else {
            return server.end(id, DisconnectReason::ServerFull, false);
        };
        let client = RelayClient::new(id, Bytes(hello.encode()), hello.is_spectator());
        self.by_id.insert(id, client);
        self.joining.insert(id);
    }

    pub fn update_session(
        &mut self,
        server: &mut Server,
        remote: &mut RemoteWorld,
        node: u16,
        update: SessionUpdate,
    ) {
        let (id, client) = (update.connection, self.by_id.get_mut(&update.connection));
        if client.is_some_and(|client| client.update_session(server, remote, node, update)) {
            self.joining.insert(id);
            // The calls of the next frame may already be for it.
            self.advance_join(server, remote, id);
        }
    }

    /// Sends on a node's message, or keeps it for the clients that cannot be sent it yet.
    pub fn deliver(&mut self, server: &mut Server, node: u16, message: Envelope) {
        let mut is_kept = false;
        for id in &self.joining {
            is_kept |=
                (self.by_id.get_mut(id)).is_some_and(|c| c.keep_early(server, node, &message));
        }
        if !is_kept || message.to.is_some() {
            return deliver(server, message);
        }
        // A broadcast may wait for the next frame, and would then reach those a second time.
        for to in server.connections().map(Some).collect::<Vec<_>>() {
            deliver(
                server,
                Envelope {
                    to,
                    ..message.clone()
                },
            );
        }
    }

    pub fn node_left(
        &mut self,
        server: &mut Server,
        remote: &RemoteWorld,
        node: (u16, u64),
        is_lost: bool,
    ) {
        let unhandled = self.calls.lose_node(node.0).into_iter();
        // Clients of the last node are about to be told that it has stopped.
        let unhandled = unhandled.filter(|(_, call)| call.reliable && node.1 != u64::MAX);
        let callers = BTreeSet::from_iter(unhandled.filter_map(|((_, caller), _)| caller));
        for (&id, client) in &mut self.by_id {
            let had_session =
                client.node_left(server, remote, node, (is_lost, callers.contains(&id)));
            self.joining.extend(had_session.then_some(id));
        }
    }

    /// Holds every client's messages until it has a session on the new node.
    pub fn node_joined(&mut self, server: &mut Server, node: u16, is_return: bool) {
        for (&id, client) in &mut self.by_id {
            client.node_joined(server, node, is_return);
            self.joining.insert(id);
            RelayRouter::of(server).held.insert(id);
        }
    }

    pub fn advance_joins(&mut self, server: &mut Server, remote: &mut RemoteWorld) {
        for id in self.joining.clone() {
            self.advance_join(server, remote, id);
        }
    }

    fn advance_join(&mut self, server: &mut Server, remote: &mut RemoteWorld, id: ConnectionId) {
        let is_open = server.connections.get(id).is_some_and(|c| !c.is_ending());
        if let Some(client) = self.by_id.get_mut(&id).filter(|_| is_open) {
            if !client.advance_join(server, remote) {
                return;
            }
            RelayRouter::of(server).held.remove(&id);
            if !client.has_joined(server) {
                return;
            }
        }
        self.joining.remove(&id);
    }
}
