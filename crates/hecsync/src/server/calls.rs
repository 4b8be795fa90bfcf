//! The RPCs and messages that wait for the next frame, in the order in which the game sent them.

use std::ops::Range;
use std::sync::Arc;

use hecs::{Entity, World};
use rustc_hash::FxHashMap;

use super::event::Events;
use crate::capture::Capture;
use crate::error::Error;
use crate::ids::ConnectionId;
use crate::observer::{CalledEntity, Envelope, FinalState, Outgoing, RpcCall};
use crate::protocol::RpcInfo;
use crate::replicated::Replicated;
use crate::rpc::{OutgoingRpc, RpcKind, Target};
use crate::schema::NetId;
use crate::wire::MAX_LIST;

/// What may wait for the next frame.
const MAX_QUEUED: usize = 1 << 20;
const MAX_QUEUED_BYTES: usize = 256 << 20;

/// A call whose entity is still a handle.
#[derive(Clone)]
pub(super) struct QueuedRpc {
    pub call: OutgoingRpc,
    /// The id that the handle had at the time of the call, if it had one.
    pub id: Option<NetId>,
    sender: Option<ConnectionId>,
}

/// The places in the queue for which an entity is hidden, and from whom. `None` stands for all.
type Hiding = (Range<usize>, Option<ConnectionId>);

enum Queued {
    Ready(Outgoing),
    Message(Envelope),
    Rpc(QueuedRpc),
}

#[derive(Default)]
pub(crate) struct Calls {
    queued: Vec<Queued>,
    queued_bytes: usize,
    /// The entities that the engine despawned since the last frame.
    despawned: FxHashMap<Entity, NetId>,
    /// Their final states, each with its place in `queued`.
    final_states: FxHashMap<NetId, (usize, Arc<FinalState>)>,
    /// The entities hidden since the last frame.
    hidden: FxHashMap<NetId, Vec<Hiding>>,
    /// The server's own calls whose target may include the server.
    pub(super) local: Vec<QueuedRpc>,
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
        self.queued.push(Queued::Message(message));
    }

    /// Marks the place from which a connection gets nothing more.
    pub(super) fn queue_end(&mut self, id: ConnectionId) {
        self.queued.push(Queued::Ready(Outgoing::End(id)));
    }

    /// Queues a call that the server's own game made.
    pub(super) fn queue_rpc(
        &mut self,
        info: &RpcInfo,
        call: OutgoingRpc,
        capture: &Capture,
    ) -> Result<(), Error> {
        if info.kind == RpcKind::Server {
            return Err(Error::WrongSide(info.name().into()));
        }
        call.check_size(info.reliable)?;
        self.reserve(call.arguments.len())?;
        let rpc = self.identify(call, None, capture);
        if rpc.call.target.is_some() {
            self.local.push(rpc.clone());
        }
        if rpc.call.target != Some(Target::Server) {
            self.queued.push(Queued::Rpc(rpc));
        }
        Ok(())
    }

    /// Takes the server's calls to itself on the entities that match.
    #[cfg(feature = "cluster")]
    pub fn take_local(&mut self, matches: impl Fn(Entity) -> bool) -> Vec<OutgoingRpc> {
        let taken = self.local.extract_if(.., |rpc| matches(rpc.call.entity));
        taken.map(|rpc| rpc.call).collect()
    }

    /// Queues a call that another server had made to itself.
    #[cfg(feature = "cluster")]
    pub fn queue_local(&mut self, call: OutgoingRpc, capture: &Capture) {
        self.local.push(self.identify(call, None, capture));
    }

    /// Queues a call that was made elsewhere, and is only passed on to clients.
    pub fn forward(
        &mut self,
        call: OutgoingRpc,
        by: Option<ConnectionId>,
        capture: &Capture,
    ) -> Result<(), Error> {
        self.reserve(call.arguments.len())?;
        let rpc = self.identify(call, by, capture);
        self.queued.push(Queued::Rpc(rpc));
        Ok(())
    }

    fn identify(
        &self,
        call: OutgoingRpc,
        sender: Option<ConnectionId>,
        capture: &Capture,
    ) -> QueuedRpc {
        // A call cannot mean an entity that the engine has despawned already.
        let id = (capture.last_id(call.entity)).filter(|id| !self.final_states.contains_key(id));
        QueuedRpc { call, id, sender }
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
        if !(hidden.iter()).any(|(places, known)| *known == from && places.end == usize::MAX) {
            hidden.push((self.queued.len()..usize::MAX, from));
        }
    }

    /// Undoes [`note_hidden`](Self::note_hidden) for the calls from here on.
    pub(super) fn note_unhidden(&mut self, id: NetId, from: Option<ConnectionId>) {
        if let Some(hidden) = self.hidden.get_mut(&id) {
            hidden.retain_mut(|(places, known)| {
                if *known == from {
                    places.end = places.end.min(self.queued.len());
                }
                places.start < places.end
            });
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
                Queued::Message(message) => {
                    let named = message
                        .names
                        .iter()
                        .map(|&id| self.find(position, capture, id));
                    let named = named.collect();
                    outgoing.push(Outgoing::Message(message, named));
                }
                Queued::Rpc(rpc) => match self.subject(position, world, capture, &rpc) {
                    Ok(id) => outgoing.extend(self.bind(position, capture, rpc, id)),
                    Err(error) => events.report(rpc.sender, error),
                },
            }
        }
        self.queued_bytes = 0;
        self.despawned.clear();
        self.final_states.clear();
        self.hidden.clear();
        outgoing
    }

    /// The final state of an entity that despawned after this place in the queue.
    fn despawned_after(&self, position: usize, id: NetId) -> Option<&Arc<FinalState>> {
        let (queued, state) = self.final_states.get(&id)?;
        (position < *queued).then_some(state)
    }

    /// The entity that the call at this place in the queue was made on.
    fn subject(
        &self,
        position: usize,
        world: &World,
        capture: &mut Capture,
        rpc: &QueuedRpc,
    ) -> Result<NetId, Error> {
        let entity = rpc.call.entity;
        let known = rpc.id.or_else(|| self.despawned.get(&entity).copied());
        match (known, rpc.id) {
            (Some(id), _) if self.despawned_after(position, id).is_some() => Ok(id),
            (_, None) => capture.ensure_id(world, entity),
            (_, Some(id)) => match world.get::<&Replicated>(entity) {
                Ok(marker) if marker.get() == Replicated::LINGERING => {
                    Err(Error::NotReplicated(entity))
                }
                Ok(marker) if marker.get() != id => Err(Error::StaleHandle(entity)),
                _ => Ok(id),
            },
        }
    }

    fn find(&self, position: usize, capture: &Capture, id: NetId) -> CalledEntity {
        CalledEntity::new(id, capture, self.despawned_after(position, id).cloned())
    }

    /// Adds to the call at this place in the queue what observers need to know of its entities.
    fn bind(
        &self,
        position: usize,
        capture: &Capture,
        rpc: QueuedRpc,
        id: NetId,
    ) -> Option<Outgoing> {
        let QueuedRpc { call, sender, .. } = rpc;
        let (info, _) = capture.protocol.0.rpc(call.rpc).ok()?;
        let ids = (info.arguments.has_ids()).then(|| info.arguments.packed_ids(&call.arguments));
        let references = ids.into_iter().flatten().take(MAX_LIST);
        let hidden = self.hidden.get(&id).into_iter().flatten();
        let hidden = hidden.filter(|(places, _)| places.contains(&position));
        Some(Outgoing::Rpc(Box::new(RpcCall {
            rpc: call.rpc,
            reliable: info.reliable,
            target: call.target.unwrap_or(Target::ClientsAndHost),
            sender,
            owner: capture.meta(id).owner,
            entity: self.find(position, capture, id),
            references: references
                .map(|id| self.find(position, capture, id))
                .collect(),
            hidden_from: hidden.map(|&(_, from)| from).collect(),
            arguments: call.arguments,
        })))
    }
}
