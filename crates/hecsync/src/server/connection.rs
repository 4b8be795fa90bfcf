//! A connection's life: greeting, approval, time-outs and its end.

use std::time::Duration;

use hecs::World;

use super::settings::{Approval, ConnectionRequest};
use super::{Server, ServerEvent};
use crate::error::{DisconnectReason, Error};
use crate::ids::ConnectionId;
use crate::interest::Viewpoint;
use crate::link::{Channel, Link, LinkSettings, TransportTraits};
use crate::observer::Observer;
use crate::schema::NetId;
use crate::wire::{
    Bytes, Hello, MAX_ENVELOPE, MIN_BUDGET, Role, ToClient, View, WIRE_VERSION, Wire,
};

/// The largest greeting, with its approval payload.
const MAX_HELLO_BYTES: usize = 64 << 10;

/// An accepted connection.
pub(super) struct Session {
    pub observer: Observer,
    pub player: Option<NetId>,
    /// Scene operations that the client has yet to finish.
    pub loads: u32,
    /// Whether the game has set its viewpoints, which a spectator's wish does not replace.
    pub directed: bool,
    /// The budget that the client asked for.
    pub own_budget: Option<u32>,
}

pub(super) enum Status {
    Greeting,
    Approving {
        hello: Hello,
        subset: Option<Vec<usize>>,
    },
    Accepted(Box<Session>),
    /// Ended, and saying so. What it owned is dealt with at the next `receive`.
    Ending {
        reaped: bool,
    },
}

pub(super) struct Connection {
    pub id: ConnectionId,
    pub link: Link,
    pub status: Status,
    pub opened: Duration,
    /// Messages that it may still send at once, and when that was counted.
    pub allowance: (f64, Duration),
}

impl Connection {
    pub fn session(&mut self) -> Option<(&mut Link, &mut Session)> {
        match &mut self.status {
            Status::Accepted(session) => Some((&mut self.link, session)),
            _ => None,
        }
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.status, Status::Ending { .. })
    }
}

impl Server {
    /// Opens a connection for a new peer of the transport. If the server is full or stopped, the
    /// connection only tells the peer so.
    pub fn accept(&mut self, now: Duration) -> ConnectionId {
        self.now = self.now.max(now);
        let id = ConnectionId(self.next_connection);
        let open = self
            .connections
            .iter()
            .filter(|c| !c.is_ending() && c.id != ConnectionId::HOST)
            .count();
        // The largest id is not given out, so that a server that has had them all stays full.
        let full = open >= self.settings.max_connections || id.0 == u32::MAX - 1;
        self.next_connection = (id.0 + 1).min(u32::MAX - 1);
        if self.connections.len()
            > self
                .settings
                .max_connections
                .saturating_mul(2)
                .saturating_add(64)
            || self.index_of(id).is_some()
        {
            self.closed.push_back(id);
            return id;
        }
        let (transport, rate_control) = (self.settings.transport, self.settings.rate_control);
        let index = self.open(now, id, transport, rate_control);
        if !self.running {
            self.end(index, DisconnectReason::ServerStopped, false);
        } else if full {
            self.end(index, DisconnectReason::ServerFull, false);
        }
        id
    }

    pub(super) fn open(
        &mut self,
        now: Duration,
        id: ConnectionId,
        transport: TransportTraits,
        rate_control: bool,
    ) -> usize {
        let mut link = Link::new(
            now,
            LinkSettings {
                transport,
                rate_control,
                timeout: self.settings.timeout,
            },
            MAX_HELLO_BYTES,
        );
        link.start_at(self.settings.first_number);
        let index = self
            .connections
            .partition_point(|connection| connection.id < id);
        let allowance = (f64::INFINITY, now);
        self.connections.insert(
            index,
            Connection {
                id,
                link,
                status: Status::Greeting,
                opened: now,
                allowance,
            },
        );
        index
    }

    /// The next connection that has had its last datagram, and whose peer the transport can forget.
    pub fn poll_closed(&mut self) -> Option<ConnectionId> {
        self.closed.pop_front()
    }

    /// Says that the transport has lost a peer.
    pub fn transport_closed(&mut self, connection: ConnectionId, reason: DisconnectReason) {
        if let Some(connection) = self.connection_mut(connection) {
            connection.link.sever(reason);
        }
    }

    /// The accepted connections, in the order in which they came.
    pub fn connections(&self) -> impl Iterator<Item = ConnectionId> + use<'_> {
        self.connections
            .iter()
            .filter(|c| matches!(c.status, Status::Accepted(_)))
            .map(|c| c.id)
    }

    /// Whether the connection has said that it is ready, and so observes entities.
    pub fn is_ready(&self, connection: ConnectionId) -> bool {
        self.session(connection)
            .is_ok_and(|(_, session)| session.observer.ready)
    }

    /// Accepts a connection whose approval was put off.
    pub fn approve(&mut self, connection: ConnectionId) -> Result<(), Error> {
        let waiting =
            |&index: &usize| matches!(self.connections[index].status, Status::Approving { .. });
        self.welcome(
            self.index_of(connection)
                .filter(waiting)
                .ok_or(Error::UnknownConnection(connection))?,
        );
        Ok(())
    }

    /// Ends a connection, or refuses one that waits for approval. The client reads `reason`, of
    /// which 1,024 bytes are sent, after the reliable messages that are under way.
    pub fn kick(
        &mut self,
        connection: ConnectionId,
        reason: impl Into<String>,
    ) -> Result<(), Error> {
        let index = self
            .index_of(connection)
            .filter(|&index| !self.connections[index].is_ending());
        let index = index.ok_or(Error::UnknownConnection(connection))?;
        let reason = match self.connections[index].status {
            Status::Accepted(_) => DisconnectReason::Kicked(reason.into()),
            _ => DisconnectReason::Refused(reason.into()),
        };
        self.forward_messages_to(index);
        self.end(index, reason, true);
        Ok(())
    }

    /// Sets a connection's byte budget, in place of the server's. What the client asked for still
    /// holds if it is lower.
    pub fn set_budget(
        &mut self,
        connection: ConnectionId,
        bytes_per_second: Option<u32>,
    ) -> Result<(), Error> {
        if bytes_per_second.is_some_and(|budget| budget < MIN_BUDGET) {
            return Err(Error::InvalidSetting(
                "a budget is 1,600 bytes a second or more",
            ));
        }
        let (link, session) = self.session_mut(connection)?;
        link.set_budget(bytes_per_second.into_iter().chain(session.own_budget).min());
        self.part.note_budget(connection, bytes_per_second);
        Ok(())
    }

    /// Sets where a connection looks from. With none, that is its player.
    pub fn set_viewpoints(
        &mut self,
        connection: ConnectionId,
        viewpoints: impl IntoIterator<Item = Viewpoint>,
    ) -> Result<(), Error> {
        let (_, session) = self.session_mut(connection)?;
        session.observer.viewpoints.clear();
        session.observer.viewpoints.extend(viewpoints);
        session.observer.look_again();
        session.directed = !session.observer.viewpoints.is_empty();
        Ok(())
    }

    pub(super) fn index_of(&self, id: ConnectionId) -> Option<usize> {
        self.connections
            .binary_search_by_key(&id, |connection| connection.id)
            .ok()
    }

    pub(super) fn connection_mut(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.index_of(id).map(|index| &mut self.connections[index])
    }

    pub(super) fn session(&self, id: ConnectionId) -> Result<(&Link, &Session), Error> {
        match self.index_of(id).map(|index| &self.connections[index]) {
            Some(Connection {
                link,
                status: Status::Accepted(session),
                ..
            }) => Ok((link, session)),
            _ => Err(Error::UnknownConnection(id)),
        }
    }

    pub(super) fn session_mut(
        &mut self,
        id: ConnectionId,
    ) -> Result<(&mut Link, &mut Session), Error> {
        self.part.note_session(id);
        self.connection_mut(id)
            .and_then(Connection::session)
            .ok_or(Error::UnknownConnection(id))
    }

    pub(super) fn greet(&mut self, index: usize, version: u32, hello: &[u8]) -> Result<(), Error> {
        if version != WIRE_VERSION {
            let text = format!("the client has wire version {version}, the server {WIRE_VERSION}");
            self.end(index, DisconnectReason::ProtocolMismatch(text), false);
            return Ok(());
        }
        let hello = Hello::decode(hello)?;
        let (registry, connection) = (&self.protocol.0, &mut self.connections[index]);
        let subset = match &hello.role {
            Role::Tool => Some(None),
            Role::Player { hash } => (*hash == registry.hash).then_some(None),
            Role::Spectator { components } => {
                let ours: Vec<_> = registry
                    .description
                    .components
                    .iter()
                    .map(|info| info.hash())
                    .collect();
                let found = components
                    .iter()
                    .map(|hash| ours.iter().position(|ours| ours == hash));
                found
                    .collect::<Option<Vec<_>>>()
                    .filter(|subset| subset.is_sorted_by(|a, b| a < b))
                    .map(Some)
            }
        };
        let Some(subset) = subset else {
            connection.link.send(
                Channel::Control,
                &ToClient::Mismatch(Bytes(registry.bytes.clone())).encode(),
            );
            self.end(
                index,
                DisconnectReason::ProtocolMismatch("their hashes differ".into()),
                true,
            );
            return Ok(());
        };
        let request = ConnectionRequest {
            connection: connection.id,
            payload: hello.payload.0.clone(),
            spectator: !matches!(hello.role, Role::Player { .. }),
            delivery: hello.delivery,
        };
        let approver = self
            .settings
            .approver
            .as_ref()
            .filter(|_| connection.id != ConnectionId::HOST);
        let approval = approver.map_or(Approval::Accept, |approver| approver(&request));
        if let Approval::Refuse(reason) = approval {
            self.end(index, DisconnectReason::Refused(reason), false);
            return Ok(());
        }
        connection.status = Status::Approving { hello, subset };
        match approval {
            Approval::Later => self.events.push(ServerEvent::ApprovalNeeded(request)),
            _ => self.welcome(index),
        }
        Ok(())
    }

    fn welcome(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        let Status::Approving { hello, subset } =
            std::mem::replace(&mut connection.status, Status::Greeting)
        else {
            unreachable!("only a connection that awaits approval is welcomed");
        };
        let (id, spectator) = (connection.id, !matches!(hello.role, Role::Player { .. }));
        let own_budget = hello.budget.map(|budget| budget.max(MIN_BUDGET));
        let budget = self.settings.budget.filter(|_| id != ConnectionId::HOST);
        connection
            .link
            .set_budget(own_budget.into_iter().chain(budget).min());
        connection.link.max_message = self.settings.max_message_bytes
            + MAX_ENVELOPE.min(self.settings.max_message_bytes / 8 + 64);
        let (operation, loads) = self.scenes.for_newcomer(spectator);
        let description = matches!(hello.role, Role::Tool).then(|| Bytes(self.protocol.to_bytes()));
        let welcome = ToClient::Welcome {
            connection: id,
            pace: self.pace,
            description,
            scene: self.scenes.counter,
            operation,
        };
        connection.link.send(Channel::Control, &welcome.encode());
        let observer = Observer::new(id, hello.delivery, spectator, subset);
        let session = Session {
            observer,
            player: None,
            loads,
            directed: false,
            own_budget,
        };
        connection.status = Status::Accepted(Box::new(session));
        self.part.note_session(id);
        self.events.push(ServerEvent::Connected(id));
        if let Some(view) = hello.view {
            self.request_view(id, view);
        }
    }

    pub(super) fn request_view(&mut self, connection: ConnectionId, View { x, y, z, range }: View) {
        let limit = self
            .settings
            .interest
            .locator
            .as_ref()
            .map_or(range, |locator| locator.reach);
        let Ok((_, session)) = self.session_mut(connection) else {
            return;
        };
        if !session.observer.spectator || ![x, y, z].iter().all(|c| c.is_finite()) || range.is_nan()
        {
            return;
        }
        if !session.directed {
            session.observer.viewpoints = vec![Viewpoint::at([x, y, z]).range(range.min(limit))];
            session.observer.look_again();
        }
        self.events.push(ServerEvent::ViewRequested {
            connection,
            point: [x, y, z],
            range,
        });
    }

    /// Ends a connection. `flush` lets its reliable messages through first.
    pub(super) fn end(&mut self, index: usize, reason: DisconnectReason, flush: bool) {
        let connection = &mut self.connections[index];
        if connection.is_ending() {
            return;
        }
        tracing::debug!(connection = %connection.id, %reason, "disconnected");
        self.part.note_end(connection.id, &reason, flush);
        connection.link.close(self.now, reason.clone(), flush);
        let known = !matches!(connection.status, Status::Greeting);
        connection.status = Status::Ending { reaped: !known };
        if known {
            self.events
                .push(ServerEvent::Disconnected(connection.id, reason));
        } else if matches!(
            reason,
            DisconnectReason::Malformed(_)
                | DisconnectReason::LimitExceeded(_)
                | DisconnectReason::ProtocolMismatch(_)
                | DisconnectReason::Refused(_)
                | DisconnectReason::ServerFull
        ) {
            let id = connection.id;
            self.report(Some(id), Error::TurnedAway(reason));
        }
    }

    /// Why the connection cannot go on, if it cannot.
    fn verdict(&self, connection: &Connection) -> Option<DisconnectReason> {
        let (link, settings) = (&connection.link, &self.settings);
        let since = |then: Duration| self.now.saturating_sub(then);
        if link.ended.is_some() || connection.id == ConnectionId::HOST {
            return link.ended.clone();
        }
        match &connection.status {
            _ if since(link.last_heard) >= settings.timeout
                && !matches!(connection.status, Status::Greeting) =>
            {
                Some(DisconnectReason::TimedOut)
            }
            Status::Accepted(_) if since(link.last_ack) >= settings.ack_timeout => {
                Some(DisconnectReason::Unresponsive)
            }
            Status::Accepted(session) => {
                let behind = link.backlog() + session.observer.deferred_bytes();
                (behind > settings.max_backlog_bytes).then_some(DisconnectReason::TooSlow)
            }
            _ => (since(connection.opened) >= settings.handshake_timeout)
                .then_some(DisconnectReason::HandshakeTimedOut),
        }
    }

    /// Ends the connections that cannot go on, and deals with what ended ones owned.
    pub(super) fn reap(&mut self, world: &mut World) {
        for index in 0..self.connections.len() {
            if let Some(reason) = self.verdict(&self.connections[index]) {
                self.end(index, reason, false);
            }
            let connection = &mut self.connections[index];
            if let Status::Ending {
                reaped: reaped @ false,
            } = &mut connection.status
            {
                *reaped = true;
                let id = connection.id;
                self.release_possessions(world, id);
            }
        }
        self.drop_closed();
    }

    pub(super) fn drop_closed(&mut self) {
        self.connections.retain(|connection| {
            let done = connection.link.is_closed()
                && matches!(connection.status, Status::Ending { reaped: true });
            if done && connection.id != ConnectionId::HOST {
                self.closed.push_back(connection.id);
            }
            self.stats.datagrams_dropped += if done {
                connection.link.counters.datagrams_dropped
            } else {
                0
            };
            !done
        });
        // A caller that never asks which connections closed does not keep their ids for ever.
        let excess = self
            .closed
            .len()
            .saturating_sub(self.settings.max_connections.max(1024).saturating_mul(4));
        self.closed.drain(..excess);
    }

    /// Opens the connection of a host's own client.
    pub(crate) fn attach_host(&mut self, transport: TransportTraits) -> Result<(), Error> {
        self.listening()?;
        self.part.alone("host mode")?;
        if self.index_of(ConnectionId::HOST).is_some() {
            return Err(Error::AlreadyHosting);
        }
        self.open(self.now, ConnectionId::HOST, transport, false);
        Ok(())
    }

    pub(crate) fn transmit_to_host(&mut self, mut send: impl FnMut(&[u8])) {
        let now = self.now;
        if let Some(connection) = self.connection_mut(ConnectionId::HOST) {
            connection
                .link
                .transmit(now, |datagram| send(datagram.bytes));
        }
    }

    pub(crate) fn now(&self) -> Duration {
        self.now
    }
}
