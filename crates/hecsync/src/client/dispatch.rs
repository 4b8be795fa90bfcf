//! Routes the server's messages and snapshots to the client's parts and to the game's handlers.
//!
//! Handlers are given the whole client, so no part is borrowed while one runs.

use super::Client;
use super::apply::{Apply, ApplyTarget};
use super::decoder::{Decoder, Snapshot};
use super::event::{ClientEvent, SceneChange};
use super::replicas::EntityState;
use super::session::{Loading, Status};
use super::store::{Store, Unreadable};
use crate::error::{DisconnectReason, Error};
use crate::protocol::{HookKind, MessageKind, Protocol};
use crate::replicated::Replicated;
use crate::server::settings::is_tick_rate;
use crate::untyped::ReceivedCall;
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
            limits: self.settings.limits,
            inbox: &self.inbox,
            replicas: &mut self.replicas,
            writes: &mut self.writes,
            predictor: &self.predictor,
            drawn: &mut self.drawn,
            events: &mut self.events,
            buffers: &mut self.buffers,
            instructions: self.settings.instructions,
        };
        (apply, &mut self.decoder)
    }

    pub(super) fn run_hooks(&mut self, target: &mut ApplyTarget<'_>) {
        // On a host, the server runs the others.
        let kinds = &[HookKind::Everywhere, HookKind::Client][usize::from(target.host.is_some())..];
        for change in self.events.take_hooks() {
            for &kind in kinds {
                if let Err(error) =
                    (self.protocol.0.clone()).run_hook(&mut target.env, self, (kind, &change))
                {
                    self.events.push(ClientEvent::Report(error));
                }
            }
        }
    }

    /// Handles what has come, in the manual's order: state, hooks, calls, despawns. Returns
    /// whether it stopped at a whole tick.
    pub(super) fn handle_arrivals(
        &mut self,
        target: &mut ApplyTarget<'_>,
        is_ending: bool,
        stop_at_tick: bool,
    ) -> bool {
        self.session.is_ending = is_ending;
        while !self.session.has_failed() {
            let before = self.inbox.handled();
            // A message that needs no state came before the state that arrived with it.
            self.handle_messages(target, false);
            let has_applied = self.apply_state(target);
            self.apply(target).0.parents();
            self.run_hooks(target);
            self.handle_messages(target, true);
            self.handle_unreliable_messages(target);
            if self.session.has_failed() {
                break;
            }
            self.apply(target).0.removals();
            if self
                .snapshot_end
                .is_some_and(|end| self.inbox.handled() < end)
            {
                break;
            }
            let has_ended_snapshot = self.snapshot_end.take().is_some();
            if let Some(tick) = self.replicas.take_whole_tick() {
                self.note_joined();
                self.events.push(ClientEvent::Tick(tick.0));
                if stop_at_tick {
                    return true;
                }
            }
            if !has_applied && !has_ended_snapshot && self.inbox.handled() == before {
                break;
            }
        }
        false
    }

    fn note_joined(&mut self) {
        if self.session.ready && !std::mem::replace(&mut self.session.joined, true) {
            self.events.push(ClientEvent::Joined);
        }
    }

    /// Applies the snapshots that have come, up to one that makes a tick's state whole. Returns
    /// whether there was any.
    fn apply_state(&mut self, target: &mut ApplyTarget<'_>) -> bool {
        if self.session.status() != Status::Connected || self.snapshot_end.is_some() {
            return false;
        }
        let is_due = |next: &ToClient| {
            matches!(next, ToClient::Snapshot { .. }) && self.session.takes_messages()
        };
        if let Some(ToClient::Snapshot {
            bytes,
            is_whole,
            calls,
        }) = self.inbox.pop_reliable(is_due)
        {
            let end = self.inbox.handled().saturating_add(calls);
            match (self.decoder).decode_in_order(&bytes.0, self.session.link.last_heard) {
                Ok(snapshot) => {
                    self.apply_snapshot(target, snapshot, end);
                    if is_whole {
                        self.replicas.reach(snapshot.time);
                    }
                }
                Err(cause) => self.session.fail(cause.into()),
            }
            self.snapshot_end = Some(end);
            return true;
        }
        let mut has_applied = false;
        while !self.session.has_failed() {
            let link = &mut self.session.link;
            match (self.decoder).decode_next(link, self.replicas.tombstones.floor) {
                None => break,
                Some(Ok(None)) => {}
                Some(Ok(Some(snapshot))) => self.apply_snapshot(target, snapshot, 0),
                Some(Err(cause @ Unreadable::TooLarge)) => self.session.fail(cause.into()),
                Some(Err(_)) => link.counters.datagrams_dropped += 1,
            }
            has_applied = true;
            let complete = self.decoder.take_complete(&self.session.link);
            if complete.is_some_and(|time| self.replicas.reach(time)) {
                break;
            }
        }
        has_applied
    }

    fn apply_snapshot(&mut self, target: &mut ApplyTarget<'_>, snapshot: Snapshot, last_call: u64) {
        let (mut apply, decoder) = self.apply(target);
        apply.snapshot(&mut decoder.staged, snapshot.time, last_call);
        decoder.keep(snapshot);
    }

    /// Handles reliable messages in order. One that needs state stops it, unless this is
    /// `after_state` and that state is there.
    fn handle_messages(&mut self, target: &mut ApplyTarget<'_>, after_state: bool) {
        while self.session.takes_messages() && self.snapshot_end != Some(self.inbox.handled()) {
            let is_connected = self.session.status() == Status::Connected;
            let is_due = |next: &ToClient| match next {
                ToClient::Snapshot { .. } => !is_connected || self.snapshot_end.is_some(),
                ToClient::AwaitBulk(count) => after_state && self.decoder.bulk_count >= *count,
                ToClient::Joined => after_state,
                _ => (next.awaited())
                    .all(|(id, frame)| after_state && self.replicas.frame(id) >= Some(frame)),
            };
            let Some(message) = self.inbox.pop_reliable(is_due) else {
                return;
            };
            self.dispatch(target, message);
        }
    }

    fn handle_unreliable_messages(&mut self, target: &mut ApplyTarget<'_>) {
        if self.session.status() == Status::Connected && self.session.takes_messages() {
            let is_there = |id| self.replicas.handle(id).is_some();
            for message in self.inbox.take_unreliable(is_there) {
                self.dispatch(target, message);
            }
        }
    }

    /// Raises the events for a slow scene load, and for unreliable messages that were dropped.
    pub(super) fn report_delays(&mut self) {
        let (session, mut dropped) = (&mut self.session, 0);
        let (now, is_loading) = (session.now(), session.loading.is_some());
        if (session.load_timer).becomes_slow(now, is_loading, self.settings.slow_load) {
            self.events.push(ClientEvent::SlowLoad);
        }
        while let Some(message) =
            (self.inbox).pop_expired(now, &self.settings.limits.held_unreliable)
        {
            let ToClient::Rpc(call) = message else {
                dropped += u64::from(!matches!(message, ToClient::InputReport(_)));
                continue;
            };
            let error = match self.protocol.0.rpc(call.rpc.0) {
                Ok((info, _)) => Error::RpcExpired(info.name().into()),
                Err(unknown) => unknown,
            };
            self.events.push(ClientEvent::Report(error));
        }
        dropped += session.link.take_drops().unwrap_or(0);
        if dropped > 0 {
            (self.events).push(ClientEvent::Report(Error::UnreliableDropped(dropped)));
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
        if let ToClient::Welcome { schedule, .. } | ToClient::Schedule(schedule) = &message
            && !is_tick_rate(schedule.tick_rate)
        {
            return Err(malformed("the server's tick rate is out of range"));
        }
        match message {
            ToClient::Welcome {
                connection,
                schedule,
                max_message_bytes,
                description,
                scene,
                operation,
            } => {
                if let Some(description) = description.filter(|_| self.settings.any_protocol) {
                    self.protocol = Protocol::from_bytes(&description.0).map_err(malformed)?;
                    self.decoder.store = Store::new(&self.protocol, &self.settings);
                }
                self.session.accept(connection, schedule);
                self.session.max_message_bytes = max_message_bytes as usize;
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
            ToClient::Schedule(schedule) => {
                self.session.schedule = schedule;
                self.predictor.interrupt();
            }
            ToClient::InputReport(report) => self.predictor.take_report(&report),
            ToClient::Token(token) => self.session.token = Some(token),
            ToClient::Answer {
                number,
                refusal,
                bytes,
                ..
            } => {
                let answer = self.requests.answer(
                    &self.protocol.0,
                    number,
                    refusal.map_or(Ok(&bytes.0), Err),
                );
                if let Some(answer) = answer.map_err(malformed)? {
                    self.events.push(ClientEvent::Answer(Box::new(answer)));
                }
            }
            ToClient::Scene { scene, operation } => self.begin_scene(target, scene, operation),
            ToClient::User { index, bytes, .. } => {
                let message = self
                    .protocol
                    .0
                    .unpack_message(MessageKind::Plain, index, &bytes.0);
                (self.events).push(ClientEvent::Message(message.map_err(malformed)?));
            }
            ToClient::Rpc(call) => match self.run_rpc(target, &call) {
                Err(Error::Decode(error)) => return Err(malformed(error)),
                Err(error) => self.events.push(ClientEvent::Report(error)),
                Ok(()) => {}
            },
            ToClient::Frame(_) | ToClient::Snapshot { .. } => {
                return Err(malformed("a snapshot came out of turn"));
            }
            ToClient::AwaitBulk(_) => {}
            ToClient::Joined => self.note_joined(),
            ToClient::Granted(grant) => {
                let known = self.protocol.components().len();
                if grant
                    .components
                    .iter()
                    .flatten()
                    .any(|id| id.index() >= known)
                {
                    return Err(malformed("an unknown component is granted"));
                }
                self.session.granted = Some(grant.clone());
                self.events.push(ClientEvent::Granted(Box::new(grant)));
            }
        }
        Ok(())
    }

    fn run_rpc(&mut self, target: &mut ApplyTarget<'_>, call: &Call) -> Result<(), Error> {
        let entity = (self.replicas.handle(call.id)).ok_or(Error::UnknownEntity(call.id))?;
        if Replicated::is_other(target.env.world, entity, call.id) {
            return Err(Error::StaleHandle(entity));
        }
        let registry = self.protocol.0.clone();
        if self.settings.any_protocol {
            let message = ReceivedCall::read(&registry, call)?;
            self.events.push(ClientEvent::Message(message));
            return Ok(());
        }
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
                (self.session.ready, self.session.joined) = (false, false);
                self.replicas.change_scene(frame);
                self.predictor.interrupt();
                let is_old = |s: EntityState| s.time.frame < frame && !s.meta().persistent;
                self.apply(target).0.despawn_where(is_old);
                let names = main.into_iter().chain(additive).collect();
                (Loading::Normal, SceneChange::Normal(names))
            }
        };
        if target.host.is_some() {
            // The server reads this only when its own load is done, which the host shares.
            self.finish_loading(loading);
        } else if !self.session.is_ending {
            self.session.loading = Some(loading);
            self.events.push(ClientEvent::Scene(change));
        }
    }

    pub(super) fn finish_loading(&mut self, loading: Loading) {
        self.session.load_timer = Default::default();
        self.session.send(&ToServer::Loaded);
        self.enter_scene(loading);
    }

    /// Sends Ready and AddPlayer, as the settings say. Both fail exactly where they are not due.
    fn enter_scene(&mut self, loaded: Loading) {
        if self.settings.auto_ready {
            let _ = self.send_ready();
        }
        // A description does not say which prefab is the player's.
        let has_prefab = match self.settings.any_protocol {
            true => !self.protocol.0.description.prefabs.is_empty(),
            false => self.protocol.0.player_prefab.is_some(),
        };
        if self.settings.auto_player.unwrap_or(has_prefab) && loaded == Loading::Normal {
            let _ = self.request_player();
        }
    }
}
