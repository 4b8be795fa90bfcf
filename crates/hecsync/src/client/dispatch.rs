//! Routes the server's messages and snapshots to the client's parts and to the game's handlers.
//!
//! Handlers are given the whole client, so no part is borrowed while one runs.

use super::Client;
use super::apply::{Apply, ApplyTarget};
use super::decoder::{Decoder, Route, Snapshot};
use super::event::{ClientEvent, SceneChange};
use super::replicas::EntityState;
use super::session::{Loading, Status};
use super::store::{Store, Unreadable};
use crate::bits::ones;
use crate::error::{DisconnectReason, Error};
use crate::protocol::Protocol;
use crate::wire::{Call, SceneOperation, ToClient, ToServer};

fn malformed(error: impl ToString) -> DisconnectReason {
    DisconnectReason::Malformed(error.to_string())
}

impl Client {
    /// Lends the apply stage its parts, and the decoder that feeds it.
    pub(super) fn apply<'a>(
        &'a mut self,
        target: &'a mut ApplyTarget<'_>,
    ) -> (Apply<'a>, &'a mut Decoder) {
        let apply = Apply {
            world: target.env.world,
            host: target.host,
            registry: &self.protocol.0,
            connection: self.session.id,
            replicas: &mut self.replicas,
            writes: &mut self.writes,
            events: &mut self.events,
            builder: &mut self.builder,
        };
        (apply, &mut self.decoder)
    }

    pub(super) fn run_hooks(&mut self, target: &mut ApplyTarget<'_>) {
        for change in self.events.take_hooks() {
            if let Err(error) = (self.protocol.0.clone()).run_hook(&mut target.env, self, &change) {
                self.events.push(ClientEvent::Report(error));
            }
        }
    }

    /// Applies the next waiting snapshot. Returns false if there is none.
    pub(super) fn apply_next_snapshot(&mut self, target: &mut ApplyTarget<'_>) -> bool {
        let (link, fence) = (&mut self.session.link, self.inbox.received_fence);
        match self.decoder.decode_next(link, self.replicas.floor, fence) {
            None => return false,
            Some(Ok(None)) => {}
            Some(Ok(Some(snapshot))) => self.apply_snapshot(target, snapshot),
            Some(Err(cause @ Unreadable::TooLarge)) => self.session.fail(cause.into()),
            Some(Err(_)) => link.counters.datagrams_dropped += 1,
        }
        true
    }

    fn apply_snapshot(&mut self, target: &mut ApplyTarget<'_>, snapshot: Snapshot) {
        let (Snapshot { time, fence, .. }, handled) = (snapshot, self.inbox.handled_fence);
        let (mut apply, decoder) = self.apply(target);
        decoder.drain(snapshot, |block, new| apply.chunk(block, new, time, fence));
        if snapshot.route == Route::WholeFrame {
            self.replicas.reach(time);
        }
        self.run_hooks(target);
        self.apply(target).0.removals(handled);
    }

    fn apply_entity(
        &mut self,
        target: &mut ApplyTarget<'_>,
        bytes: &[u8],
    ) -> Result<(), Unreadable> {
        let (mut apply, decoder) = self.apply(target);
        let (time, chunks) = decoder.decode_entity(bytes)?;
        apply.replicas.newest = apply.replicas.newest.max(time);
        for chunk in &chunks {
            ones(chunk.mask)
                .for_each(|slot| apply.entity(EntityState::new(chunk, slot, time), None));
        }
        self.run_hooks(target);
        Ok(())
    }

    /// Says whether the world has just become exactly one of the server's ticks.
    pub(super) fn reaches_whole_tick(&mut self) -> bool {
        let (link, handled) = (&self.session.link, self.inbox.handled_fence);
        if !self.replicas.has_pending_removals()
            && let Some(time) = self.decoder.take_complete(link, handled)
        {
            self.replicas.reach(time);
            if self.replicas.complete(time) {
                self.events.push(ClientEvent::Tick(time.tick.0));
                return true;
            }
        }
        false
    }

    /// Handles the next reliable message, once the entities that it needs are there.
    pub(super) fn handle_next_message(&mut self, target: &mut ApplyTarget<'_>) -> bool {
        if self.session.loading.is_some() {
            return false;
        }
        let mut present = 0;
        while let Some((id, frame)) = self.inbox.awaited(present) {
            if self.replicas.frame(id) >= Some(frame) {
                present += 1;
            } else if let Some(state) = self.inbox.take_final_state(id) {
                if let Err(cause) = self.apply_entity(target, &state.0) {
                    self.session.fail(cause.into());
                }
            } else {
                return false;
            }
        }
        let message = self.inbox.pop_reliable();
        (message.map(|message| self.dispatch(target, message))).is_some()
    }

    pub(super) fn handle_unreliable_messages(&mut self, target: &mut ApplyTarget<'_>) {
        if self.session.status() == Status::Connected && self.session.loading.is_none() {
            let is_there = |id| self.replicas.entity(id).is_some();
            for message in self.inbox.take_unreliable(is_there) {
                self.dispatch(target, message);
            }
        }
        while let Some(message) = self.inbox.pop_expired(self.session.now()) {
            if let ToClient::Rpc(call) = message {
                let error = match self.protocol.0.rpc(call.rpc.0) {
                    Ok((info, _)) => Error::RpcExpired(info.name().into()),
                    Err(unknown) => unknown,
                };
                self.events.push(ClientEvent::Report(error));
            }
        }
    }

    fn dispatch(&mut self, target: &mut ApplyTarget<'_>, message: ToClient) {
        if let Err(reason) = self.handle_message(target, message) {
            self.session.fail(reason);
        }
    }

    fn handle_message(
        &mut self,
        target: &mut ApplyTarget<'_>,
        message: ToClient,
    ) -> Result<(), DisconnectReason> {
        let is_handshake = matches!(message, ToClient::Welcome { .. } | ToClient::Mismatch(_));
        if is_handshake != (self.session.status() == Status::Connecting) {
            return Err(malformed("a message came out of turn"));
        }
        match message {
            ToClient::Welcome {
                connection,
                schedule,
                description,
                scene,
                operation,
            } => {
                if let Some(description) = description.filter(|_| self.settings.any_protocol) {
                    self.protocol = Protocol::from_bytes(&description.0).map_err(malformed)?;
                    self.decoder.store = Store::new(&self.protocol, &self.settings);
                }
                self.session.accept(connection, schedule);
                self.events.push(ClientEvent::Connected(connection));
                self.begin_scene(target, scene, operation);
            }
            ToClient::Mismatch(description) => {
                let server = Protocol::from_bytes(&description.0).map_err(malformed)?;
                let (ours, theirs) = (&self.protocol.0.description, &server.0.description);
                let difference = ours.difference(theirs, self.settings.spectator);
                let difference = difference.unwrap_or("their hashes differ".into());
                return Err(DisconnectReason::ProtocolMismatch(difference));
            }
            ToClient::MadeReady => self.session.ready = true,
            ToClient::Schedule(schedule) => self.session.schedule = schedule,
            ToClient::Scene { scene, operation } => self.begin_scene(target, scene, operation),
            ToClient::User { index, bytes } => {
                let message = self.protocol.0.unpack_message(index, &bytes.0);
                (self.events).push(ClientEvent::Message(message.map_err(malformed)?));
            }
            ToClient::Rpc(call) => match self.run_rpc(target, &call) {
                Err(Error::Decode(error)) => return Err(malformed(error)),
                Err(error) => self.events.push(ClientEvent::Report(error)),
                Ok(()) => {}
            },
            ToClient::Frame(chunks) => {
                let arrived = self.session.link.last_heard;
                let snapshot = self.decoder.decode_frame(&chunks.0, arrived)?;
                self.apply_snapshot(target, snapshot);
            }
            ToClient::Fence(frame) => self.apply(target).0.removals(frame),
            ToClient::Moved { frame, ids } => {
                (ids.into_iter()).for_each(|id| self.replicas.note_move(id, frame));
            }
            ToClient::FinalState { id, state, gone } => {
                if let Some(state) = state {
                    self.apply_entity(target, &state.0)?;
                }
                if let Some(frame) = gone {
                    self.apply(target).0.removal(id, frame);
                }
            }
        }
        Ok(())
    }

    fn run_rpc(&mut self, target: &mut ApplyTarget<'_>, call: &Call) -> Result<(), Error> {
        let entity = self.entity(call.id).ok_or(Error::UnknownEntity(call.id))?;
        let registry = self.protocol.0.clone();
        let invocation = target.env.invocation(self, entity, call.sender);
        registry.run_rpc(call.rpc.0, invocation, &call.arguments.0)
    }

    fn begin_scene(&mut self, target: &mut ApplyTarget<'_>, scene: u32, operation: SceneOperation) {
        self.session.scene = scene;
        let (loading, change) = match operation {
            SceneOperation::Nothing => return self.enter_scene(Loading::Normal),
            SceneOperation::Load(name) => (Loading::Additive, SceneChange::LoadAdditive(name)),
            SceneOperation::Unload(name) => (Loading::Additive, SceneChange::UnloadAdditive(name)),
            SceneOperation::Change {
                frame,
                main,
                additive,
            } => {
                self.session.ready = false;
                self.replicas.change_scene(frame);
                let is_old = |s: EntityState| s.time.frame < frame && !s.meta().persistent;
                self.apply(target).0.despawn_where(is_old);
                let names = main.into_iter().chain(additive).collect();
                (Loading::Normal, SceneChange::Normal(names))
            }
        };
        if target.host.is_some() {
            // The server reads this only when its own load is done, which the host shares.
            self.finish_loading(loading);
        } else {
            self.session.loading = Some(loading);
            self.events.push(ClientEvent::Scene(change));
        }
    }

    pub(super) fn finish_loading(&mut self, loading: Loading) {
        self.session.send(&ToServer::Loaded);
        self.enter_scene(loading);
    }

    /// Sends Ready and AddPlayer, as the settings say. Both fail exactly where they are not due.
    fn enter_scene(&mut self, loaded: Loading) {
        if self.settings.auto_ready {
            let _ = self.send_ready();
        }
        let has_prefab = self.protocol.0.player_prefab.is_some();
        if self.settings.auto_player.unwrap_or(has_prefab) && loaded == Loading::Normal {
            let _ = self.request_player();
        }
    }
}
