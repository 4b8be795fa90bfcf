//! Clients' RPCs and writes, where their entities move between nodes (M5).

use std::collections::BTreeMap;

use super::client::{MAX_UNHANDLED_BYTES, RelayClient};
use super::remote::{RemoteWorld, Standing};
use crate::cluster::kept_calls::{CallKey, KeptCall, KeptCalls};
use crate::ids::ConnectionId;
use crate::link::InboundMessage;
use crate::schema::NetId;
use crate::server::Server;

pub(super) struct CallRouter<'a> {
    pub server: &'a mut Server,
    pub remote: &'a mut RemoteWorld,
    pub clients: &'a mut BTreeMap<ConnectionId, RelayClient>,
    pub calls: &'a mut KeptCalls,
}

impl CallRouter<'_> {
    pub fn call(&mut self, from: ConnectionId, id: NetId, message: InboundMessage) {
        let (key, InboundMessage { bytes, reliable }) = ((id, Some(from)), message);
        let location = self
            .remote
            .locate(id)
            .or_else(|| self.remote.birthplace(id));
        let Some(location) = location else {
            if reliable
                && self
                    .clients
                    .get(&from)
                    .is_some_and(|c| c.has_lost(id.node()))
            {
                self.end(
                    from,
                    format!(
                        "node {} was lost, with the entity of a reliable call",
                        id.node()
                    ),
                );
            }
            return;
        };
        (self.calls).push(
            self.server.timeline.now,
            key,
            location,
            KeptCall { bytes, reliable },
        );
        self.send(key);
        if self.calls.bytes(Some(from)) > MAX_UNHANDLED_BYTES {
            self.end(
                from,
                "the nodes are too far behind with this client's calls".into(),
            );
        }
    }

    pub fn send_waiting(&mut self) {
        self.calls
            .waiting()
            .into_iter()
            .for_each(|key| self.send(key));
    }

    fn send(&mut self, key @ (id, from): CallKey) {
        let found = self
            .calls
            .locate(self.server.timeline.now, key, self.remote.locate(id));
        let is_open = |from: &_| {
            self.clients
                .get(from)
                .is_some_and(|client| !client.is_cut_off)
        };
        let Some(((location, waited), from)) = found.zip(from.filter(is_open)) else {
            return drop(self.calls.take(key));
        };
        let node = location.destination();
        if location.to.is_none() && self.remote.standing(location.node) == Standing::Stopped {
            // The entity has gone with its node, and a call on it is dropped as on a server.
            self.calls.take(key);
        } else if !self.remote.may_turn_up(location, waited)
            || KeptCalls::is_overdue(waited, self.remote.timeout)
        {
            if self.calls.take(key).iter().any(|call| call.reliable) {
                self.end(from, format!("the entity of a reliable call was lost on its way to node {node}, or with it"));
            }
        } else if let Some(client) = self.clients.get(&from)
            && self.remote.standing(location.node) == Standing::Linked
            && self.calls.may_send(key, location)
            && client.may_call(node)
        {
            (self.calls).send(key, location, |call| {
                client.send_call(self.remote, (id, location), call)
            });
        }
    }

    fn end(&mut self, client: ConnectionId, why: String) {
        self.clients
            .entry(client)
            .and_modify(|client| client.cut_off(self.server, why));
    }
}
