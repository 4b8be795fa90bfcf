//! A node's calls on other nodes' entities, and theirs on its own.

use std::time::Duration;

use super::event::{NodeEvent, NodeEvents};
use super::messages::ToPeer;
use super::peers::Peers;
use crate::cluster::kept_calls::{KeptCall, KeptCalls};
use crate::cluster::location::{Directory, Epoch, Location, NodeId};
use crate::cluster::node::state::NodeState;
use crate::error::Error;
use crate::rpc::HandlerEnv;
use crate::schema::NetId;
use crate::server::Server;
use crate::wire::{Bytes, RpcId, WireFormat};

/// What sending a node's calls takes.
pub(super) struct Caller<'a> {
    pub me: NodeId,
    pub now: Duration,
    pub timeout: Duration,
    pub calls: &'a mut KeptCalls,
    pub peers: &'a mut Peers,
    pub directory: &'a Directory,
    pub events: &'a mut NodeEvents,
}

impl Caller<'_> {
    pub fn call(&mut self, id: NetId, location: Location, bytes: Vec<u8>) {
        let call = KeptCall {
            bytes,
            reliable: true,
        };
        self.calls.push(self.now, (id, None), location, call);
        self.send(id);
    }

    /// Sends the calls that wait for an entity, if they can go. Returns its epoch if they can run
    /// here instead.
    pub fn send(&mut self, id: NetId) -> Option<Epoch> {
        let key = (id, None);
        let (location, waited) = self.calls.locate(self.now, key, self.directory.get(id))?;
        let number = location.destination();
        let is_there = |node| node == self.me || self.peers.get(node).is_some();
        let is_known = location.nodes().all(is_there);
        if is_known && self.calls.may_send(key, location) {
            if location.node == self.me {
                return Some(location.epoch);
            }
            self.calls.send(key, location, |call| {
                let message = ToPeer::Call(id, location.epoch, Bytes(call.bytes.clone()));
                self.peers.send(number, message);
                self.peers.by_number.get_mut(&number).map_or(0, |peer| {
                    peer.calls_sent += 1;
                    peer.calls_sent
                })
            });
        } else if !is_known && waited >= self.timeout || KeptCalls::is_overdue(waited, self.timeout)
        {
            let count = self.calls.take(key).len();
            self.events.push(NodeEvent::CallsLost { id, count });
        } else {
            // Its arrival is told to those that have a link.
            self.peers.open(number);
        }
        None
    }
}

/// Runs another node's call, unless its entity is not here in that epoch.
pub(super) fn run(
    server: &mut Server,
    env: &mut HandlerEnv<'_>,
    (id, epoch): (NetId, Epoch),
    call: &[u8],
) {
    let is_held = NodeState::of(&*server.role).epochs.of(id) == epoch;
    let Some(entity) = server.entity(env.world, id).filter(|_| is_held) else {
        return;
    };
    let registry = server.protocol.0.clone();
    let call = WireFormat::decode(call).map_err(Error::from);
    let result = call.and_then(|(RpcId(rpc), Bytes(arguments))| {
        registry.run_rpc(rpc, env.invocation(server, entity, None), &arguments)
    });
    if let Err(error) = result {
        server.events.report(None, error);
    }
}
