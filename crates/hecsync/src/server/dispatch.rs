//! Routes what clients send to the server's parts and to the game's handlers.
//!
//! Every check that a client makes of itself is made again here. Handlers are given the whole
//! server, so no part is borrowed while one runs.

use hecs::World;

use super::Server;
use super::calls::QueuedRpc;
use super::connection::Connection;
use super::event::ServerEvent;
use super::settings::Approval;
use crate::error::{DisconnectReason, Error, Limit};
use crate::ids::ConnectionId;
use crate::link::InboundMessage;
use crate::prediction::Inputs;
use crate::protocol::{HookKind, MessageKind};
use crate::replicated::Replicated;
use crate::request::IncomingRequest;
use crate::rpc::{HandlerEnv, OutgoingRpc, RpcKind, Target, check_size};
use crate::schema::DecodeError;
use crate::wire::{ClientRpc, Hello, OwnerWrite, ToServer, View, WIRE_VERSION, WireFormat};

pub(super) const UNKNOWN_TOKEN: &str = "the resume token is unknown, or its time is up";

impl Server {
    /// Runs the hooks of captured changes, and the server's calls to itself.
    pub(crate) fn run_local_handlers(&mut self, env: &mut HandlerEnv<'_>) {
        let registry = self.protocol.0.clone();
        self.entities.show_lingering(env.world);
        for change in self.entities.take_changes() {
            if let Err(error) = registry.run_hook(env, self, (HookKind::Everywhere, &change)) {
                self.events.report(None, error);
            }
        }
        // A stop leaves only a host's calls, and those still run.
        let was_running = self.is_running();
        for QueuedRpc { call, id, .. } in std::mem::take(&mut self.calls.local) {
            let owner = self.owner(env.world, call.entity);
            let runs_here = |target: &Target| target.includes(None, None, owner);
            let result = if self.is_running() != was_running
                || !call.target.as_ref().is_some_and(runs_here)
            {
                Ok(())
            } else if id.is_some_and(|id| Replicated::is_other(env.world, call.entity, id)) {
                Err(Error::StaleHandle(call.entity))
            } else {
                registry.run_rpc(
                    call.rpc,
                    env.invocation(self, call.entity, None),
                    &call.arguments,
                )
            };
            if let Err(error) = result {
                self.events.report(None, error);
            }
        }
        self.entities.hide_lingering(env.world);
    }

    /// At a stop, drops the server's calls to itself, but for those that a host gets as a client.
    pub(super) fn keep_local_calls_for_host(&mut self, world: &World) {
        let mut local = std::mem::take(&mut self.calls.local);
        local.retain_mut(|QueuedRpc { call, .. }| {
            let owner = self.owner(world, call.entity);
            // The stop takes the owner away, so the target is settled now.
            let target = call.target.replace(Target::Everyone);
            target.is_some_and(|t| t != Target::Server && t.includes(None, None, owner))
                && self.connections.session(ConnectionId::HOST).is_ok()
        });
        let ids = (local.iter()).filter_map(|rpc| Replicated::id_of(world, rpc.call.entity));
        self.entities.called_on_host.extend(ids);
        self.calls.local = local;
    }

    pub(super) fn read_messages(&mut self, env: &mut HandlerEnv<'_>) {
        // Handlers can end connections but not remove them, so indices hold.
        for index in 0..self.connections.all().len() {
            let from = self.connections.all()[index].id;
            while let Some(message) = self.next_message(from) {
                match message {
                    Ok(message) => self.dispatch(env, from, &message),
                    Err(limit) => self.end(from, DisconnectReason::LimitExceeded(limit), false),
                }
            }
        }
    }

    fn next_message(&mut self, from: ConnectionId) -> Option<Result<InboundMessage, Limit>> {
        let (now, tick_rate) = (self.timeline.now, self.tick_rate());
        let connection = self.connections.get_mut(from)?;
        // What waits for the server's scene load is handled at the latest when its sender is gone.
        let is_loading = self.scenes.is_loading() && !connection.is_over(now, &self.settings);
        let is_held = is_loading && connection.session().is_some()
            || !connection.is_ending() && self.role.holds_messages(connection);
        let rate = self.settings.max_message_rate;
        (!is_held).then(|| connection.next_message(now, rate, tick_rate))?
    }

    /// Handles one message. A malformed one ends its connection, and any other fault is reported.
    pub(crate) fn dispatch(
        &mut self,
        env: &mut HandlerEnv<'_>,
        from: ConnectionId,
        message: &InboundMessage,
    ) {
        match self.handle_message(env, from, message) {
            Ok(()) => {}
            Err(Error::Decode(error)) => {
                if !self.connections.get(from).is_none_or(|c| c.awaits_hello()) {
                    self.events.report(Some(from), error.clone().into());
                }
                self.end(from, DisconnectReason::Malformed(error.to_string()), false);
            }
            Err(error) => self.events.report(Some(from), error),
        }
    }

    fn handle_message(
        &mut self,
        env: &mut HandlerEnv<'_>,
        from: ConnectionId,
        raw: &InboundMessage,
    ) -> Result<(), Error> {
        let (message, connection) = (ToServer::decode(&raw.bytes)?, self.connections.get(from));
        let observer = match (&message, connection.and_then(Connection::session)) {
            (ToServer::Hello { version, hello }, _) => {
                return self.handle_hello(from, *version, &hello.0);
            }
            (_, Some((_, session))) if !self.role.intercept(from, &message, raw) => {
                &session.observer
            }
            _ => return Ok(()),
        };
        let (ready, spectator, current) = (
            observer.recipient.ready,
            observer.recipient.spectator,
            self.scenes.counter(),
        );
        match message {
            ToServer::Loaded => {
                let (_, session) = self.connections.session_mut(from)?;
                session.loads = session.loads.saturating_sub(1);
                session.load_timer = Default::default();
            }
            ToServer::View(view) => self.handle_view(from, view),
            ToServer::Ready { scene } if scene == current || spectator => self.make_ready(from),
            ToServer::Hello { .. } | ToServer::Ready { .. } => {}
            _ if spectator => return Err(Error::Spectator),
            ToServer::AddPlayer { scene } if scene != current || !ready => {}
            ToServer::AddPlayer { .. } => self.handle_add_player(env.world, from)?,
            ToServer::User { index, bytes } => {
                let message =
                    self.protocol
                        .0
                        .unpack_message(MessageKind::Plain, index, &bytes.0)?;
                self.events.push(ServerEvent::Message(from, message));
            }
            ToServer::Request {
                number,
                index,
                bytes,
            } => {
                let request =
                    self.protocol
                        .0
                        .unpack_message(MessageKind::Request, index, &bytes.0)?;
                self.events.push(ServerEvent::Request(IncomingRequest {
                    from,
                    number,
                    request,
                }));
            }
            ToServer::Inputs(inputs) => self.handle_inputs(from, &inputs)?,
            ToServer::Rpc(_) if !ready => return Err(Error::NotReady),
            ToServer::Rpc(call) => self.handle_rpc(env, from, call)?,
            ToServer::Writes(writes) => self.handle_writes(env, from, &writes)?,
        }
        Ok(())
    }

    pub(crate) fn handle_hello(
        &mut self,
        from: ConnectionId,
        version: u32,
        hello: &[u8],
    ) -> Result<(), Error> {
        let connection = self.connections.get_mut(from).filter(|c| c.awaits_hello());
        let connection = connection.ok_or(DecodeError::new("a second greeting"))?;
        if version != WIRE_VERSION {
            let text = format!("the client has wire version {version}, the server {WIRE_VERSION}");
            self.end(from, DisconnectReason::ProtocolMismatch(text), false);
            return Ok(());
        }
        let hello = Hello::decode(hello)?;
        let resumes = hello.resume.and_then(|token| self.seats.holder(token));
        if hello.resume.is_some() && (resumes.is_none() || hello.is_spectator()) {
            self.end(from, DisconnectReason::Refused(UNKNOWN_TOKEN.into()), false);
            return Ok(());
        }
        match connection.handle_hello((hello, resumes), &self.protocol.0, &self.settings) {
            None => {
                let reason = DisconnectReason::ProtocolMismatch("their hashes differ".into());
                self.end(from, reason, true);
            }
            Some((_, Approval::Accept)) => self.approve(from)?,
            Some((_, Approval::Refuse(why))) => {
                self.end(from, DisconnectReason::Refused(why), false)
            }
            Some((request, _)) => self.events.push(ServerEvent::ApprovalNeeded(request)),
        }
        Ok(())
    }

    pub(super) fn handle_view(&mut self, connection: ConnectionId, view: View) {
        let reach = self.settings.interest.positions.as_ref().map(|p| p.reach);
        if let Ok((_, session)) = self.connections.session_mut(connection)
            && session.request_view(view, reach)
        {
            self.role.session_changed(connection);
            self.events.push(ServerEvent::ViewRequested {
                connection,
                point: view.point,
                range: view.range,
            });
        }
    }

    fn handle_inputs(&mut self, from: ConnectionId, inputs: &Inputs) -> Result<(), Error> {
        let (tick_rate, is_paused) = (self.tick_rate(), self.is_paused());
        let (_, session) = self.connections.session_mut(from)?;
        (session.observer.confirmations).set(self.timeline.now, inputs.predicted());
        // A relay has no types, and has passed the inputs on.
        let Some(ops) = self
            .protocol
            .0
            .prediction
            .input
            .as_ref()
            .filter(|_| !is_paused)
        else {
            return Ok(());
        };
        let ring = session.input_ring(ops, tick_rate);
        Ok(ring.accept(ops, inputs, self.timeline.next_step())?)
    }

    fn handle_add_player(&mut self, world: &mut World, from: ConnectionId) -> Result<(), Error> {
        if self.player(world, from).is_some() {
            return Ok(());
        }
        if self.settings.custom_players {
            self.events.push(ServerEvent::PlayerRequested(from));
            return Ok(());
        }
        let registry = self.protocol.0.clone();
        let prefab = &registry.prefabs[registry.player_prefab.ok_or(Error::NoPlayerPrefab)?];
        let mut start = self.next_start_position();
        let entity = self.spawn_prefab(world, &prefab.name, start.build())?;
        self.add_player(world, from, entity)
    }

    fn handle_rpc(
        &mut self,
        env: &mut HandlerEnv<'_>,
        from: ConnectionId,
        call: ClientRpc,
    ) -> Result<(), Error> {
        let (registry, id, rpc) = (self.protocol.0.clone(), call.id, call.rpc.0);
        let (info, handler) = registry.rpc(rpc)?;
        let entity = self.entity(env.world, id).ok_or(Error::UnknownEntity(id))?;
        let is_universal = info.kind == RpcKind::Universal;
        if !info.kind.clients_may_call() || call.target.is_some() != is_universal {
            return Err(Error::WrongSide(info.name().into()));
        }
        let owner = self.entities.capture.meta(id).owner;
        info.check_owner(from, owner)?;
        let (target, arguments) = (call.target.unwrap_or(Target::Server), call.arguments.0);
        let runs_here = target.includes(None, Some(from), owner);
        if target != Target::Server {
            // What is passed on must not get another client disconnected.
            check_size(arguments.len(), info.reliable)?;
            if let Some(handler) = handler {
                (handler.check)(&arguments)?;
                if !handler.applies_to(&env.invocation(self, entity, Some(from))) {
                    return Err(Error::MissingComponent(info.name().into()));
                }
            }
            let call = OutgoingRpc {
                rpc,
                entity,
                target: Some(target),
                arguments: arguments.clone(),
            };
            self.calls
                .forward(call, Some(from), &self.entities.capture)?;
        }
        if runs_here {
            registry.run_rpc(rpc, env.invocation(self, entity, Some(from)), &arguments)?;
        }
        Ok(())
    }

    fn handle_writes(
        &mut self,
        env: &mut HandlerEnv<'_>,
        from: ConnectionId,
        writes: &[OwnerWrite],
    ) -> Result<(), Error> {
        if !OwnerWrite::are_in_order(writes) {
            return Err(DecodeError::new("writes are out of order").into());
        }
        for write in writes {
            match self.handle_write(env, from, write) {
                Err(error @ Error::Decode(_)) => return Err(error),
                Err(error) => self.events.report(Some(from), error),
                Ok(()) => {}
            }
            // A validator may have ended the connection.
            if self.connections.session(from).is_err() {
                break;
            }
        }
        Ok(())
    }

    fn handle_write(
        &mut self,
        env: &mut HandlerEnv<'_>,
        from: ConnectionId,
        write: &OwnerWrite,
    ) -> Result<(), Error> {
        let (registry, component) = (self.protocol.0.clone(), write.component as usize);
        let checked = (self.entities).check_write(env.world, &registry, from, write)?;
        let Some((entity, old, new)) = checked else {
            return Ok(());
        };
        let (ops, size) = (&registry.ops[component], new.blob_bytes());
        if let Some(connection) = self.connections.get_mut(from) {
            connection.charge_write(size);
        }
        // Edits must not build up what no message could have brought.
        let limit = self.settings.max_message_bytes.max(old.blob_bytes());
        if size > limit {
            self.entities.capture.mark(component, write.id);
            return Err(Error::TooLarge { size, limit });
        }
        let is_valid = ops.validate(env.invocation(self, entity, Some(from)), &old, &new);
        if is_valid != Ok(true) {
            self.entities.capture.mark(component, write.id);
            is_valid?;
            return Err(Error::WriteRejected(registry.component_name(component)));
        }
        // An update in place can fail half-way, so the whole value is read first.
        ops.column.boxed(&new)?;
        if !Replicated::holds(env.world, entity, write.id) {
            return Err(Error::UnknownEntity(write.id));
        }
        ops.column.set(env.world, entity, &new)?;
        match ops.column.state(env.world, entity) {
            Some(stored) => {
                (self.entities.capture).accept_write((write.id, component), new, stored, write.time)
            }
            None => self.entities.capture.mark(component, write.id),
        }
        Ok(())
    }
}
