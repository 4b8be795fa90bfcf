//! The server's messages, handled in order, each once its entities have arrived.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::snapshots::Route;
use super::store::{Store, Unreadable};
use super::{Client, ClientEvent, Site, Status};
use crate::error::{DisconnectReason, Error, Limit};
use crate::protocol::Protocol;
use crate::schema::NetId;
use crate::wire::{Bytes, Call, ToClient, Wire};

/// How many unreliable messages may wait for their entity or a scene, and for how long.
const MAX_HELD_UNRELIABLE: usize = 1024;
const UNRELIABLE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Inbox {
    /// With their sizes.
    reliable: VecDeque<(ToClient, usize)>,
    handled: u64,
    bytes: usize,
    /// For each entity, the places in that queue of its last states, which an RPC may need first.
    last_states: FxHashMap<NetId, VecDeque<u64>>,
    unreliable: VecDeque<(Duration, ToClient)>,
    pub received_mark: u64,
    pub handled_mark: u64,
}

impl From<Unreadable> for DisconnectReason {
    fn from(cause: Unreadable) -> Self {
        match cause {
            Unreadable::TooLarge => Self::LimitExceeded(Limit::SnapshotMemory),
            _ => Self::Malformed("a reliable snapshot does not decode".into()),
        }
    }
}

fn malformed(error: impl ToString) -> DisconnectReason {
    DisconnectReason::Malformed(error.to_string())
}

impl Client {
    pub(super) fn collect_messages(&mut self) {
        while let Some(arrival) = self.link.pop_message() {
            let message = match ToClient::decode(&arrival.bytes) {
                Ok(message) => message,
                Err(error) => return self.fail(malformed(error)),
            };
            let inbox = &mut self.inbox;
            if !arrival.reliable {
                inbox.unreliable.push_back((self.now, message));
                continue;
            }
            match &message {
                ToClient::Mark(frame) => inbox.received_mark = *frame,
                ToClient::Last {
                    id, state: Some(_), ..
                } => {
                    inbox
                        .last_states
                        .entry(*id)
                        .or_default()
                        .push_back(inbox.handled + inbox.reliable.len() as u64);
                }
                _ => {}
            }
            inbox.bytes += arrival.bytes.len();
            inbox.reliable.push_back((message, arrival.bytes.len()));
        }
    }

    /// Tells the link how much is waiting, so that it pushes back when that is too much.
    pub(super) fn report_backlog(&mut self) {
        self.link.held = (self.inbox.reliable.len(), self.inbox.bytes);
    }

    /// Handles the next reliable message, if it can be handled.
    pub(super) fn handle_next_message(&mut self, site: &mut Site<'_>) -> bool {
        if self.loading.is_some() {
            return false;
        }
        let Some((message, size)) = self.inbox.reliable.pop_front() else {
            return false;
        };
        self.inbox.handled += 1;
        if let ToClient::Rpc(call) = &message
            && !self.can_run(site, call)
        {
            self.inbox.handled -= 1;
            self.inbox.reliable.push_front((message, size));
            return false;
        }
        self.inbox.bytes -= size;
        if let Err(reason) = self.handle_message(site, message) {
            self.fail(reason);
        }
        true
    }

    fn can_run(&mut self, site: &mut Site<'_>, call: &Call) -> bool {
        let mut needed = [(call.id, call.frame)]
            .into_iter()
            .chain(call.awaits.iter().map(|&id| (id, 0)));
        needed.all(|(id, frame)| {
            let has_reached = |client: &Self| {
                client
                    .replicas
                    .source(id)
                    .is_some_and(|source| source.moment.frame >= frame)
            };
            while !has_reached(self) {
                let Some(state) = self.take_last_state(id) else {
                    return false;
                };
                if let Err(cause) = self.apply_alone(site, &state.0) {
                    self.fail(cause.into());
                }
            }
            true
        })
    }

    fn forget_last_state(&mut self, id: NetId) -> Option<u64> {
        let places = self.inbox.last_states.get_mut(&id)?;
        let place = places.pop_front();
        if places.is_empty() {
            self.inbox.last_states.remove(&id);
        }
        place
    }

    fn take_last_state(&mut self, id: NetId) -> Option<Bytes> {
        let index = self
            .forget_last_state(id)?
            .checked_sub(self.inbox.handled)?;
        match self.inbox.reliable.get_mut(index as usize)? {
            (ToClient::Last { state, .. }, _) => state.take(),
            _ => None,
        }
    }

    fn handle_message(
        &mut self,
        site: &mut Site<'_>,
        message: ToClient,
    ) -> Result<(), DisconnectReason> {
        let greeting = matches!(message, ToClient::Welcome { .. } | ToClient::Mismatch(_));
        if greeting != (self.status == Status::Connecting) {
            return Err(malformed("a message came out of turn"));
        }
        match message {
            ToClient::Welcome {
                connection,
                pace,
                description,
                scene,
                operation,
            } => {
                if let Some(description) = description.filter(|_| self.settings.any_protocol) {
                    self.protocol = Protocol::from_bytes(&description.0).map_err(malformed)?;
                    self.store =
                        Store::new(&self.protocol.0.wire, self.settings.max_snapshot_bytes);
                }
                (self.status, self.connection, self.pace) =
                    (Status::Connected, Some(connection), pace);
                self.events.push(ClientEvent::Connected(connection));
                self.begin_scene(site, scene, operation);
            }
            ToClient::Mismatch(description) => {
                let server = Protocol::from_bytes(&description.0).map_err(malformed)?;
                let difference = self
                    .protocol
                    .0
                    .description
                    .difference(&server.0.description, self.settings.spectator);
                return Err(DisconnectReason::ProtocolMismatch(
                    difference.unwrap_or("their hashes differ".into()),
                ));
            }
            ToClient::Readied => self.ready = true,
            ToClient::Pace(pace) => self.pace = pace,
            ToClient::Scene { scene, operation } => self.begin_scene(site, scene, operation),
            ToClient::User { index, bytes } => {
                let message = self
                    .protocol
                    .0
                    .unpack_message(index, &bytes.0)
                    .map_err(malformed)?;
                self.events.push(ClientEvent::Message(message));
            }
            ToClient::Rpc(call) => self.run_rpc(site, &call)?,
            ToClient::Frame(chunks) => self.apply_reliable(site, &chunks.0, Route::WholeFrame)?,
            ToClient::Mark(frame) => {
                self.inbox.handled_mark = frame;
                self.settle_absences(site);
            }
            ToClient::Moved { frame, ids } => ids
                .into_iter()
                .for_each(|id| self.replicas.note_move(id, frame)),
            ToClient::Last { id, state, gone } => {
                if let Some(state) = state {
                    self.forget_last_state(id);
                    self.apply_alone(site, &state.0)?;
                }
                if let Some(frame) = gone {
                    self.replicas.note_removal(id, frame);
                    // Even an entity that never came is now missing from every earlier tick.
                    self.replicas.newest.frame = self.replicas.newest.frame.max(frame);
                    if self
                        .replicas
                        .source(id)
                        .is_some_and(|source| source.moment.frame <= frame)
                    {
                        self.despawn_replica(site, id);
                    }
                }
            }
        }
        Ok(())
    }

    fn run_rpc(&mut self, site: &mut Site<'_>, call: &Call) -> Result<(), DisconnectReason> {
        let protocol = self.protocol.clone();
        let result = self
            .entity(call.id)
            .ok_or(Error::UnknownEntity(call.id))
            .and_then(|entity| {
                protocol.0.run_rpc(
                    call.rpc.0,
                    site.stage.invocation(self, entity, call.sender),
                    &call.arguments.0,
                )
            });
        match result {
            Err(Error::Decode(error)) => return Err(malformed(error)),
            Err(error) => self.events.push(ClientEvent::Report(error)),
            Ok(()) => {}
        }
        Ok(())
    }

    pub(super) fn handle_unreliable_messages(&mut self, site: &mut Site<'_>) {
        let open = self.status == Status::Connected && self.loading.is_none();
        for _ in 0..self.inbox.unreliable.len() {
            let Some((since, message)) = self.inbox.unreliable.pop_front() else {
                break;
            };
            match &message {
                ToClient::Rpc(call) if !open || self.entity(call.id).is_none() => {}
                ToClient::User { .. } if !open => {}
                ToClient::Rpc(_) | ToClient::User { .. } => {
                    if let Err(reason) = self.handle_message(site, message) {
                        self.fail(reason);
                    }
                    continue;
                }
                _ => continue,
            }
            self.inbox.unreliable.push_back((since, message));
        }
        while let Some((since, message)) = self.inbox.unreliable.front() {
            if self.inbox.unreliable.len() <= MAX_HELD_UNRELIABLE
                && self.now.saturating_sub(*since) < UNRELIABLE_PATIENCE
            {
                break;
            }
            if let ToClient::Rpc(call) = message {
                let expired = self
                    .protocol
                    .0
                    .rpc(call.rpc.0)
                    .map(|(info, _)| Error::RpcExpired(info.name().into()));
                self.events.push(ClientEvent::Report(
                    expired.unwrap_or_else(|unknown| unknown),
                ));
            }
            self.inbox.unreliable.pop_front();
        }
    }
}
