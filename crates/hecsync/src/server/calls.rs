//! The RPCs and messages that wait for the next frame, in the order in which the game sent them.

use std::sync::Arc;

use hecs::{Entity, World};
use rustc_hash::FxHashMap;

use super::event::Events;
use crate::capture::Capture;
use crate::error::Error;
use crate::ids::ConnectionId;
use crate::link::{Channel, Link};
use crate::observer::{Envelope, FinalState, Outgoing, RpcCall, RpcEntity};
use crate::protocol::RpcInfo;
use crate::rpc::{OutgoingRpc, RpcKind, Target};
use crate::schema::NetId;
use crate::wire::MAX_LIST;

/// What may wait for the next frame.
const MAX_QUEUED: usize = 1 << 20;
const MAX_QUEUED_BYTES: usize = 256 << 20;

enum Queued {
    Ready(Outgoing),
    /// A call and its sender. Its entity is still a handle.
    Rpc(OutgoingRpc, Option<ConnectionId>),
}

#[derive(Default)]
pub(crate) struct Calls {
    queued: Vec<Queued>,
    queued_bytes: usize,
    /// The entities that the engine despawned since the last frame.
    despawned: FxHashMap<Entity, NetId>,
    /// Their final states, each with its place in `queued`.
    final_states: FxHashMap<NetId, (usize, Arc<FinalState>)>,
    /// The entities hidden since the last frame: at which place in `queued`, and from whom.
    hidden: FxHashMap<NetId, Vec<(usize, Option<ConnectionId>)>>,
    /// The server's own calls whose target may include the server.
    local: Vec<OutgoingRpc>,
}

impl Calls {
    pub fn has_outgoing(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Counts `bytes` more against the queue's limits.
    pub(super) fn reserve(&mut self, bytes: usize) -> Result<(), Error> {
        let count = self.queued.len().max(self.local.len());
        if count >= MAX_QUEUED || self.queued_bytes + bytes > MAX_QUEUED_BYTES {
            return Err(Error::QueueFull);
        }
        self.queued_bytes += bytes;
        Ok(())
    }

    pub(super) fn queue_message(&mut self, message: Envelope) {
        self.queued.push(Queued::Ready(Outgoing::Message(message)));
    }

    /// Queues a call that the server's own game made.
    pub(super) fn queue_rpc(&mut self, info: &RpcInfo, call: OutgoingRpc) -> Result<(), Error> {
        if info.kind == RpcKind::Server {
            return Err(Error::WrongSide(info.name().into()));
        }
        call.check_size(info.reliable)?;
        self.reserve(call.arguments.len())?;
        if call.target.is_some() {
            self.local.push(call.clone());
        }
        if call.target != Some(Target::Server) {
            self.queued.push(Queued::Rpc(call, None));
        }
        Ok(())
    }

    /// Queues a call that was made elsewhere, and is only passed on to clients.
    pub fn forward(&mut self, call: OutgoingRpc, by: Option<ConnectionId>) -> Result<(), Error> {
        self.reserve(call.arguments.len())?;
        self.queued.push(Queued::Rpc(call, by));
        Ok(())
    }

    pub(super) fn queue_final_state(&mut self, entity: Entity, state: FinalState) {
        let (id, state) = (state.id, Arc::new(state));
        self.despawned.insert(entity, id);
        (self.final_states).insert(id, (self.queued.len(), state.clone()));
        self.queued.push(Queued::Ready(Outgoing::FinalState(state)));
    }

    /// Keeps later calls on this entity from `from`, or with `None` from everyone.
    pub fn note_hidden(&mut self, id: NetId, from: Option<ConnectionId>) {
        let hidden = self.hidden.entry(id).or_default();
        if hidden.iter().all(|&(_, known)| known != from) {
            hidden.push((self.queued.len(), from));
        }
    }

    pub(super) fn take_local(&mut self) -> Vec<OutgoingRpc> {
        std::mem::take(&mut self.local)
    }

    /// Sends a connection that is about to end the messages that wait for the next frame.
    pub(super) fn flush_messages(&self, to: ConnectionId, link: &mut Link) {
        for queued in &self.queued {
            if let Queued::Ready(Outgoing::Message(message)) = queued
                && message.to.is_none_or(|recipient| recipient == to)
            {
                link.send(Channel::Control, &message.bytes.0);
            }
        }
    }

    /// Empties the queue, turning handles into network ids. It must come before the capture, which
    /// forgets the entities that are gone.
    pub(super) fn resolve(
        &mut self,
        world: &World,
        capture: &mut Capture,
        events: &mut Events,
    ) -> Vec<Outgoing> {
        let mut outgoing = Vec::with_capacity(self.queued.len());
        for (position, queued) in std::mem::take(&mut self.queued).into_iter().enumerate() {
            match queued {
                Queued::Ready(ready) => outgoing.push(ready),
                Queued::Rpc(call, sender) => {
                    match self.bind(position, world, capture, call, sender) {
                        Ok(call) => outgoing.push(Outgoing::Rpc(Box::new(call))),
                        Err(error) => events.report(sender, error),
                    }
                }
            }
        }
        self.queued_bytes = 0;
        self.despawned.clear();
        self.final_states.clear();
        self.hidden.clear();
        outgoing
    }

    /// Adds to the call at this place in the queue what observers need to know of its entities.
    fn bind(
        &self,
        position: usize,
        world: &World,
        capture: &mut Capture,
        call: OutgoingRpc,
        sender: Option<ConnectionId>,
    ) -> Result<RpcCall, Error> {
        let despawned_later = |id| {
            let (queued, state) = self.final_states.get(&id)?;
            (position < *queued).then_some(state)
        };
        let id = match self.despawned.get(&call.entity) {
            Some(&id) if despawned_later(id).is_some() => id,
            Some(_) if !world.contains(call.entity) => {
                return Err(Error::NotReplicated(call.entity));
            }
            _ => capture.ensure_id(world, call.entity).or_else(|error| {
                let last = capture.last_id(call.entity);
                (last.filter(|id| !self.final_states.contains_key(id))).ok_or(error)
            })?,
        };
        let entity = |id: NetId| RpcEntity {
            id,
            before: capture.place(id).map(|place| (place, capture.pin(place))),
            final_state: despawned_later(id).cloned(),
        };
        let (info, _) = capture.protocol.0.rpc(call.rpc)?;
        let ids = (info.arguments.has_ids()).then(|| info.arguments.packed_ids(&call.arguments));
        let references = ids.into_iter().flatten().take(MAX_LIST);
        let hidden = self.hidden.get(&id).into_iter().flatten();
        let hidden = hidden.filter(|(queued, _)| *queued <= position);
        Ok(RpcCall {
            rpc: call.rpc,
            reliable: info.reliable,
            target: call.target.unwrap_or(Target::ClientsAndHost),
            sender,
            owner: capture.meta(id).owner,
            entity: entity(id),
            references: references.map(entity).collect(),
            hidden_from: hidden.map(|&(_, from)| from).collect(),
            arguments: call.arguments,
        })
    }
}
