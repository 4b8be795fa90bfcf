//! Messages and RPCs on their way out, and the handlers that run on the server itself.

use std::collections::VecDeque;
use std::sync::Arc;

use hecs::{Entity, World};
use rustc_hash::FxHashMap;

use super::Server;
use super::connection::Connection;
use crate::error::Error;
use crate::ids::ConnectionId;
use crate::link::{Channel, MAX_UNRELIABLE};
use crate::observer::{Farewell, Outgoing, RpcCall, Subject};
use crate::rpc::{Endpoint, OutgoingRpc, RpcKind, RpcSender, Stage, Target, check_size};
use crate::schema::{NetId, Replicate};
use crate::wire::{Bytes, MAX_LIST, ToClient, Wire};

/// What may wait for the next frame.
const MAX_QUEUED: usize = 1 << 20;
const MAX_QUEUED_BYTES: usize = 256 << 20;

enum Queued {
    Ready(Outgoing),
    Rpc {
        call: OutgoingRpc,
        sender: Option<ConnectionId>,
    },
}

#[derive(Default)]
pub(super) struct Calls {
    queued: Vec<Queued>,
    queued_bytes: usize,
    /// The entities that the engine despawned since the last frame, and how much was queued then.
    farewells: FxHashMap<Entity, (usize, Arc<Farewell>)>,
    /// Likewise those that were hidden, and from whom.
    hidden: FxHashMap<NetId, Vec<(usize, Option<ConnectionId>)>>,
    /// The server's own calls whose target may include the server.
    local: VecDeque<OutgoingRpc>,
}

impl Calls {
    pub fn has_outgoing(&self) -> bool {
        !self.queued.is_empty()
    }

    fn make_room(&mut self, bytes: usize) -> Result<(), Error> {
        if self.queued.len().max(self.local.len()) >= MAX_QUEUED
            || self.queued_bytes + bytes > MAX_QUEUED_BYTES
        {
            return Err(Error::QueueFull);
        }
        self.queued_bytes += bytes;
        Ok(())
    }

    pub fn note_farewell(&mut self, entity: Entity, farewell: Farewell) {
        let farewell = Arc::new(farewell);
        self.farewells
            .insert(entity, (self.queued.len(), farewell.clone()));
        self.queued
            .push(Queued::Ready(Outgoing::Farewell(farewell)));
    }

    pub fn note_hidden(&mut self, id: NetId, from: Option<ConnectionId>) {
        let hidden = self.hidden.entry(id).or_default();
        if hidden.iter().all(|&(_, known)| known != from) {
            hidden.push((self.queued.len(), from));
        }
    }

    pub fn relay(&mut self, call: OutgoingRpc, sender: Option<ConnectionId>) -> Result<(), Error> {
        self.make_room(call.arguments.len())?;
        self.queued.push(Queued::Rpc { call, sender });
        Ok(())
    }
}

impl Server {
    /// Sends a message reliably, in order with other reliable messages and RPCs. At most 16 MiB.
    pub fn send<T: Replicate>(&mut self, to: ConnectionId, message: &T) -> Result<(), Error> {
        self.send_message(Some(to), message, true)
    }

    /// Sends a message that may be lost or overtaken. It must fit a datagram: about 1,100 bytes.
    pub fn send_unreliable<T: Replicate>(
        &mut self,
        to: ConnectionId,
        message: &T,
    ) -> Result<(), Error> {
        self.send_message(Some(to), message, false)
    }

    /// Sends a message reliably to every accepted connection but spectators.
    pub fn broadcast<T: Replicate>(&mut self, message: &T) -> Result<(), Error> {
        self.send_message(None, message, true)
    }

    /// Sends a message unreliably to every accepted connection but spectators.
    pub fn broadcast_unreliable<T: Replicate>(&mut self, message: &T) -> Result<(), Error> {
        self.send_message(None, message, false)
    }

    fn send_message<T: Replicate>(
        &mut self,
        to: Option<ConnectionId>,
        message: &T,
        reliable: bool,
    ) -> Result<(), Error> {
        self.listening()?;
        if let Some(to) = to
            && self.session(to)?.1.observer.spectator
        {
            return Err(Error::Spectator);
        }
        let (index, bytes) = self.protocol.0.pack_message(message)?;
        check_size(bytes.len(), reliable)?;
        let message = ToClient::User {
            index,
            bytes: Bytes(bytes),
        };
        self.send_encoded(to, true, reliable, message.encode())
    }

    /// Spectators get none of the `game`'s own.
    pub(super) fn send_encoded(
        &mut self,
        to: Option<ConnectionId>,
        game: bool,
        reliable: bool,
        bytes: Vec<u8>,
    ) -> Result<(), Error> {
        debug_assert!(reliable || bytes.len() <= MAX_UNRELIABLE);
        if reliable && self.calls.has_outgoing() {
            self.calls.make_room(bytes.len())?;
            self.calls
                .queued
                .push(Queued::Ready(Outgoing::Message { to, game, bytes }));
            return Ok(());
        }
        if self.part.post(to, game, reliable, &bytes) {
            return Ok(());
        }
        let range = to
            .and_then(|to| self.index_of(to))
            .map_or(0..self.connections.len(), |index| index..index + 1);
        for (link, session) in self.connections[range]
            .iter_mut()
            .filter_map(Connection::session)
        {
            match reliable {
                _ if game && session.observer.spectator => {}
                true => session.observer.send_in_order(link, &bytes),
                false => link.send_unreliable(&bytes),
            }
        }
        Ok(())
    }

    /// Sends one of the engine's own messages, behind the RPCs that wait for the next frame.
    pub(super) fn send_in_order(&mut self, to: Option<ConnectionId>, message: &ToClient) {
        let bytes = message.encode();
        if self.calls.has_outgoing() {
            return self.calls.queued.push(Queued::Ready(Outgoing::Message {
                to,
                game: false,
                bytes,
            }));
        }
        if self.part.post(to, false, true, &bytes) {
            return;
        }
        let recipients = self
            .connections
            .iter_mut()
            .filter(|c| to.is_none_or(|to| to == c.id));
        for (link, session) in recipients.filter_map(Connection::session) {
            session.observer.send_in_order(link, &bytes);
        }
    }

    /// Sends a connection that is about to end the messages that wait for the next frame.
    pub(super) fn forward_messages_to(&mut self, index: usize) {
        let id = self.connections[index].id;
        let Some((link, session)) = self.connections[index].session() else {
            return;
        };
        for queued in &self.calls.queued {
            if let Queued::Ready(Outgoing::Message { to, bytes, .. }) = queued
                && to.is_none_or(|to| to == id)
                && !session.observer.spectator
            {
                link.send(Channel::Control, bytes);
            }
        }
    }

    /// Turns handles into network ids, before capture forgets the entities that are gone.
    pub(super) fn resolve_calls(&mut self, world: &World) -> Vec<Outgoing> {
        let queued = std::mem::take(&mut self.calls.queued);
        let by_id: FxHashMap<_, _> = self
            .calls
            .farewells
            .values()
            .map(|entry| (entry.1.id, entry.clone()))
            .collect();
        let mut outgoing = Vec::with_capacity(queued.len());
        for (position, queued) in queued.into_iter().enumerate() {
            match queued {
                Queued::Ready(ready) => outgoing.push(ready),
                Queued::Rpc { call, sender } => {
                    match self.resolve_rpc(world, call, sender, position, &by_id) {
                        Ok(call) => outgoing.push(Outgoing::Rpc(Box::new(call))),
                        Err(error) => self.report(sender, error),
                    }
                }
            }
        }
        self.calls.queued_bytes = 0;
        self.calls.farewells.clear();
        self.calls.hidden.clear();
        outgoing
    }

    fn resolve_rpc(
        &mut self,
        world: &World,
        call: OutgoingRpc,
        sender: Option<ConnectionId>,
        position: usize,
        farewells: &FxHashMap<NetId, (usize, Arc<Farewell>)>,
    ) -> Result<RpcCall, Error> {
        let id = match self.calls.farewells.get(&call.entity) {
            Some((queued, farewell)) if position < *queued => farewell.id,
            Some(_) if !world.contains(call.entity) => {
                return Err(Error::NotReplicated(call.entity));
            }
            _ => self.capture.adopt(world, call.entity).or_else(|error| {
                self.capture
                    .last_id(call.entity)
                    .filter(|id| !farewells.contains_key(id))
                    .ok_or(error)
            })?,
        };
        let (capture, (info, _)) = (&self.capture, self.protocol.0.rpc(call.rpc)?);
        let subject = |id: NetId| Subject {
            id,
            before: (capture.place(id)).map(|place| {
                (
                    place,
                    capture.blocks[place.block() as usize].pin(place.slot(), capture.frame),
                )
            }),
            farewell: farewells
                .get(&id)
                .filter(|(queued, _)| position < *queued)
                .map(|entry| entry.1.clone()),
        };
        let references = if info.arguments.has_ids() {
            info.arguments.packed_ids(&call.arguments)
        } else {
            Vec::new()
        };
        let hidden = self.calls.hidden.get(&id).into_iter().flatten();
        Ok(RpcCall {
            rpc: call.rpc,
            reliable: info.reliable,
            target: call.target.unwrap_or(Target::ClientsAndHost),
            sender,
            owner: capture.meta(id).owner,
            subject: subject(id),
            references: references.into_iter().take(MAX_LIST).map(subject).collect(),
            hidden_from: hidden
                .filter(|(queued, _)| *queued <= position)
                .map(|&(_, from)| from)
                .collect(),
            arguments: call.arguments,
        })
    }

    /// Runs the hooks of captured changes, and the server's calls to itself.
    pub(crate) fn run_local_handlers(&mut self, stage: &mut Stage<'_>) {
        let protocol = self.protocol.clone();
        for change in std::mem::take(&mut self.capture.variables.changes) {
            let invocation = stage.invocation(self, change.entity, None);
            if let Err(error) = protocol.0.behaviours[change.component].changed(
                invocation,
                &change.old,
                &change.new,
            ) {
                self.report(None, error);
            }
        }
        for call in std::mem::take(&mut self.calls.local) {
            let owner = self.owner(stage.world, call.entity);
            if self.running
                && call
                    .target
                    .as_ref()
                    .is_some_and(|target| target.includes(None, None, owner))
                && let Err(error) = self.run_rpc(stage, &call, None)
            {
                self.report(None, error);
            }
        }
    }

    pub(super) fn run_rpc(
        &mut self,
        stage: &mut Stage<'_>,
        call: &OutgoingRpc,
        sender: Option<ConnectionId>,
    ) -> Result<(), Error> {
        let protocol = self.protocol.clone();
        protocol.0.run_rpc(
            call.rpc,
            stage.invocation(self, call.entity, sender),
            &call.arguments,
        )
    }
}

impl Endpoint for Server {
    fn queue_rpc(&mut self, call: OutgoingRpc) -> Result<(), Error> {
        self.listening()?;
        let (info, _) = self.protocol.0.rpc(call.rpc)?;
        if info.kind == RpcKind::Server {
            return Err(Error::WrongSide(info.name().into()));
        }
        call.check_size(info.reliable)?;
        self.calls.make_room(call.arguments.len())?;
        if call.target.is_some() {
            self.calls.local.push_back(call.clone());
        }
        if call.target != Some(Target::Server) {
            self.calls.queued.push(Queued::Rpc { call, sender: None });
        }
        Ok(())
    }
}

impl RpcSender for Server {
    fn endpoint(&mut self) -> &mut dyn Endpoint {
        self
    }
}
