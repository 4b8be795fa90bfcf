//! What clients send. Every check that a client makes of itself is made again here.

use super::connection::Status;
use super::{Server, ServerEvent};
use crate::error::{DisconnectReason, Error, Limit};
use crate::ids::ConnectionId;
use crate::link::Arrival;
use crate::rpc::{OutgoingRpc, RpcKind, Stage, Target, check_size};
use crate::schema::{DecodeError, NetId};
use crate::snapshot::State;
use crate::wire::{ToServer, Wire};

/// The message rate is averaged over this many seconds.
const RATE_WINDOW: f64 = 10.0;

impl Server {
    pub(super) fn read_inboxes(&mut self, stage: &mut Stage<'_>) {
        // Handlers can end connections but not remove them, so indices hold.
        for index in 0..self.connections.len() {
            while let Some(arrival) = self.next_message(index) {
                self.take_message(stage, index, &arrival);
            }
        }
    }

    pub(super) fn take_message(&mut self, stage: &mut Stage<'_>, index: usize, arrival: &Arrival) {
        let id = self.connections[index].id;
        match self.handle_message(stage, index, arrival) {
            Ok(()) => {}
            Err(Error::Decode(error)) => {
                if !matches!(self.connections[index].status, Status::Greeting) {
                    self.report(Some(id), error.clone().into());
                }
                self.end(index, DisconnectReason::Malformed(error.to_string()), false);
            }
            Err(error) => self.report(Some(id), error),
        }
    }

    fn next_message(&mut self, index: usize) -> Option<Arrival> {
        let (connection, rate) = (
            &mut self.connections[index],
            f64::from(self.settings.max_message_rate),
        );
        match connection.status {
            Status::Ending { .. } => while connection.link.pop_message().is_some() {},
            _ if self.part.holds_messages(connection) => return None,
            Status::Accepted(_) if self.scenes.loading > 0 => return None,
            _ => {}
        }
        let arrival = connection.link.pop_message()?;
        let (allowance, counted) = connection.allowance;
        let earned = self.now.saturating_sub(counted).as_secs_f64() * rate;
        connection.allowance = ((allowance + earned).min(rate * RATE_WINDOW) - 1.0, self.now);
        if connection.allowance.0 < 0.0 && connection.id != ConnectionId::HOST {
            self.end(
                index,
                DisconnectReason::LimitExceeded(Limit::MessageRate),
                false,
            );
            return None;
        }
        Some(arrival)
    }

    fn handle_message(
        &mut self,
        stage: &mut Stage<'_>,
        index: usize,
        arrival: &Arrival,
    ) -> Result<(), Error> {
        let message = ToServer::decode(&arrival.bytes)?;
        let connection = &mut self.connections[index];
        let from = connection.id;
        if self.part.divert(connection, &message, arrival) {
            return Ok(());
        }
        let session = match (&mut connection.status, &message) {
            (Status::Greeting, ToServer::Hello { version, hello }) => {
                return self.greet(index, *version, &hello.0);
            }
            (_, ToServer::Hello { .. }) => return Err(DecodeError::new("a second greeting").into()),
            (Status::Accepted(session), _) => session,
            _ => return Ok(()),
        };
        let (ready, spectator) = (session.observer.ready, session.observer.spectator);
        match message {
            ToServer::Hello { .. } => {}
            ToServer::Loaded => session.loads = session.loads.saturating_sub(1),
            ToServer::View(view) => self.request_view(from, view),
            ToServer::Ready { scene } if scene == self.scenes.counter || spectator => {
                self.make_ready(from)
            }
            ToServer::Ready { .. } => {}
            _ if spectator => return Err(Error::Spectator),
            ToServer::AddPlayer { scene } if scene == self.scenes.counter && ready => {
                return self.request_player(stage.world, from);
            }
            ToServer::AddPlayer { .. } => {}
            ToServer::User { index, bytes } => {
                let message = self.protocol.0.unpack_message(index, &bytes.0)?;
                self.events.push(ServerEvent::Message(from, message));
            }
            ToServer::Rpc { .. } if !ready => return Err(Error::NotReady),
            ToServer::Rpc {
                id,
                rpc,
                target,
                arguments,
            } => {
                self.protocol.0.rpc(rpc.0)?;
                let entity = self
                    .capture
                    .entity(stage.world, id)
                    .ok_or(Error::UnknownEntity(id))?;
                let call = OutgoingRpc {
                    rpc: rpc.0,
                    entity,
                    target,
                    arguments: arguments.0,
                };
                return self.handle_rpc(stage, from, id, call);
            }
            ToServer::Write {
                id,
                component,
                assignment,
                state,
            } => {
                return self.handle_write(
                    stage,
                    from,
                    (id, component as usize),
                    assignment,
                    &state,
                );
            }
        }
        Ok(())
    }

    fn handle_rpc(
        &mut self,
        stage: &mut Stage<'_>,
        from: ConnectionId,
        id: NetId,
        call: OutgoingRpc,
    ) -> Result<(), Error> {
        let protocol = self.protocol.clone();
        let (info, handler) = protocol.0.rpc(call.rpc)?;
        if !info.kind.clients_may_call()
            || call.target.is_some() != (info.kind == RpcKind::Universal)
        {
            return Err(Error::WrongSide(info.name().into()));
        }
        let owner = self.capture.meta(id).owner;
        let hosts_it = from == ConnectionId::HOST && owner.is_none();
        if info.needs_owner && owner != Some(from) && !hosts_it {
            return Err(Error::NotOwner(info.name().into()));
        }
        let target = call.target.clone().unwrap_or(Target::Server);
        if target != Target::Server {
            // What is passed on must not get another client disconnected.
            check_size(call.arguments.len(), info.reliable)?;
            if let Some(handler) = handler {
                (handler.check)(&call.arguments)?;
                if !handler.applies_to(&stage.invocation(self, call.entity, Some(from))) {
                    return Err(Error::MissingComponent(info.name().into()));
                }
            }
            self.calls.relay(call.clone(), Some(from))?;
        }
        if target.includes(None, Some(from), owner) {
            self.run_rpc(stage, &call, Some(from))
        } else {
            Ok(())
        }
    }

    fn handle_write(
        &mut self,
        stage: &mut Stage<'_>,
        from: ConnectionId,
        (id, component): (NetId, usize),
        assignment: u32,
        new: &State,
    ) -> Result<(), Error> {
        let protocol = self.protocol.clone();
        let behaviour = protocol
            .0
            .behaviours
            .get(component)
            .filter(|_| protocol.0.wire[component].fits(new));
        let behaviour = behaviour.ok_or(DecodeError::new("a write fits no component"))?;
        let name = || protocol.0.component_name(component);
        let entity = self
            .capture
            .entity(stage.world, id)
            .ok_or(Error::UnknownEntity(id))?;
        if !protocol.0.wire[component].owner_writes || self.capture.meta(id).owner != Some(from) {
            return Err(Error::NotOwner(name()));
        }
        let old = behaviour
            .column
            .state(stage.world, entity)
            .ok_or_else(|| Error::MissingComponent(name()))?;
        if !self
            .capture
            .variables
            .is_assignment(id, component, assignment)
        {
            return Ok(());
        }
        self.edited = true;
        if !self.capture.variables.is_agreed(id, component, &old) {
            // The server wrote since its last tick, and wins.
            self.capture.mark(component, id);
            return Ok(());
        }
        if !behaviour.validate(stage.invocation(self, entity, Some(from)), &old, new)? {
            self.capture.mark(component, id);
            return Err(Error::WriteRejected(name()));
        }
        // An update in place can fail half-way, so the whole value is read first.
        behaviour.column.boxed(new)?;
        behaviour.column.set(stage.world, entity, new)?;
        if let Some(stored) = behaviour.column.state(stage.world, entity) {
            self.capture.accept_write(component, id, stored);
        }
        Ok(())
    }
}
