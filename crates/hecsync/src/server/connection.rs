//! One connection: its handshake, its limits and its time-outs.

use std::time::Duration;

use super::session::Session;
use super::settings::{Approval, ConnectionRequest, ServerSettings};
use crate::error::{DisconnectReason, Limit};
use crate::ids::{ConnectionId, PacketSeq};
use crate::link::{Channel, InboundMessage, Link, LinkSettings, TransportTraits};
use crate::observer::Observer;
use crate::protocol::{ComponentInfo, Registry};
use crate::wire::{Bytes, ClientKind, Hello, MAX_ENVELOPE, ToClient, View, WireFormat};

/// The largest hello, with its approval payload.
const MAX_HELLO_BYTES: usize = 64 << 10;
/// The message rate is averaged over this many seconds.
const RATE_WINDOW: f64 = 10.0;

enum Status {
    AwaitingHello,
    /// With the components that a spectator takes, unless it takes all.
    AwaitingApproval(Hello, Option<Vec<usize>>),
    Accepted(Box<Session>),
    /// Ended, and perhaps still telling the peer so.
    Ending,
}

pub(crate) struct Connection {
    pub id: ConnectionId,
    pub(super) link: Link,
    pub opened: Duration,
    status: Status,
    /// The message rate's token bucket: its tokens, and when they were counted.
    tokens: (f64, Duration),
}

impl Connection {
    pub fn new(
        now: Duration,
        id: ConnectionId,
        transport: TransportTraits,
        settings: &ServerSettings,
    ) -> Self {
        let link_settings = LinkSettings {
            transport,
            rate_control: settings.rate_control && id != ConnectionId::HOST,
            timeout: settings.timeout,
        };
        let mut link = Link::new(now, link_settings, MAX_HELLO_BYTES);
        link.sender.start_at(PacketSeq(settings.first_number));
        Self {
            id,
            link,
            opened: now,
            status: Status::AwaitingHello,
            tokens: (f64::INFINITY, now),
        }
    }

    pub fn awaits_hello(&self) -> bool {
        matches!(self.status, Status::AwaitingHello)
    }

    /// The client's hello, while it awaits approval.
    pub fn pending_hello(&self) -> Option<&Hello> {
        match &self.status {
            Status::AwaitingApproval(hello, _) => Some(hello),
            _ => None,
        }
    }

    pub fn session(&self) -> Option<(&Link, &Session)> {
        match &self.status {
            Status::Accepted(session) => Some((&self.link, session)),
            _ => None,
        }
    }

    pub(super) fn session_mut(&mut self) -> Option<(&mut Link, &mut Session)> {
        match &mut self.status {
            Status::Accepted(session) => Some((&mut self.link, session)),
            _ => None,
        }
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.status, Status::Ending)
    }

    /// Checks the client's protocol and asks the approver. On a mismatch it sends the server's
    /// description, so that the client can name the difference, and returns nothing.
    pub(super) fn handle_hello(
        &mut self,
        hello: Hello,
        registry: &Registry,
        settings: &ServerSettings,
    ) -> Option<(ConnectionRequest, Approval)> {
        let subset = match &hello.kind {
            ClientKind::Tool => Some(None),
            ClientKind::Player { hash } => (*hash == registry.hash).then_some(None),
            ClientKind::Spectator { components } => find_subset(registry, components).map(Some),
        };
        let Some(subset) = subset else {
            let mismatch = ToClient::Mismatch(Bytes(registry.bytes.clone()));
            self.link.send(Channel::Control, &mismatch.encode());
            return None;
        };
        let request = ConnectionRequest {
            connection: self.id,
            payload: hello.payload.0.clone(),
            spectator: hello.is_spectator(),
            delivery: hello.delivery,
        };
        let approval = match &settings.approver {
            Some(approver) if self.id != ConnectionId::HOST => approver(&request),
            _ => Approval::Accept,
        };
        if !matches!(approval, Approval::Refuse(_)) {
            self.status = Status::AwaitingApproval(hello, subset);
        }
        Some((request, approval))
    }

    /// Starts the session of a connection that awaits approval, with `loads` scene operations to
    /// finish. Returns the view that it asked for.
    pub(super) fn accept(
        &mut self,
        welcome: &ToClient,
        loads: u32,
        settings: &ServerSettings,
    ) -> Option<View> {
        let Status::AwaitingApproval(hello, subset) = &mut self.status else {
            return None;
        };
        let observer = Observer::new(self.id, hello.delivery, hello.is_spectator(), subset.take());
        let (session, view) = (Session::new(observer, loads, hello.budget), hello.view);
        let budget = settings.budget.filter(|_| self.id != ConnectionId::HOST);
        session.set_budget(&mut self.link, budget);
        let payload = settings.max_message_bytes;
        self.link.max_message = payload + MAX_ENVELOPE.min(payload / 8 + 64);
        self.link.send(Channel::Control, &welcome.encode());
        self.status = Status::Accepted(Box::new(session));
        view
    }

    /// The next message, or the limit if the client exceeds `rate` messages a second.
    pub(super) fn next_message(
        &mut self,
        now: Duration,
        rate: u32,
    ) -> Option<Result<InboundMessage, Limit>> {
        while self.is_ending() && self.link.pop_message().is_some() {}
        let message = self.link.pop_message()?;
        let ((tokens, counted), rate) = (self.tokens, f64::from(rate));
        let earned = now.saturating_sub(counted).as_secs_f64() * rate;
        self.tokens = ((tokens + earned).min(rate * RATE_WINDOW) - 1.0, now);
        let is_allowed = self.tokens.0 >= 0.0 || self.id == ConnectionId::HOST;
        Some(is_allowed.then_some(message).ok_or(Limit::MessageRate))
    }

    /// Why the connection cannot go on, if it cannot.
    pub(super) fn failure(
        &self,
        now: Duration,
        settings: &ServerSettings,
    ) -> Option<DisconnectReason> {
        let (link, since) = (&self.link, |then| now.saturating_sub(then));
        let is_silent = since(link.last_heard) >= settings.timeout;
        match &self.status {
            Status::Ending => None,
            _ if link.ended.is_some() || self.id == ConnectionId::HOST => link.ended.clone(),
            _ if is_silent && !self.awaits_hello() => Some(DisconnectReason::TimedOut),
            Status::Accepted(_) if since(link.last_ack) >= settings.ack_timeout => {
                Some(DisconnectReason::Unresponsive)
            }
            Status::Accepted(session) => {
                let behind = link.backlog() + session.observer.deferred_bytes();
                (behind > settings.max_backlog_bytes).then_some(DisconnectReason::TooSlow)
            }
            _ => (since(self.opened) >= settings.handshake_timeout)
                .then_some(DisconnectReason::HandshakeTimedOut),
        }
    }

    /// Returns whether the game had heard of the connection.
    pub(super) fn end(&mut self, now: Duration, reason: DisconnectReason, flush: bool) -> bool {
        tracing::debug!(connection = %self.id, %reason, "disconnected");
        self.link.close(now, reason, flush);
        let before = std::mem::replace(&mut self.status, Status::Ending);
        !matches!(before, Status::AwaitingHello)
    }
}

/// The indices of a spectator's components, if the server has them all, in the same order.
fn find_subset(registry: &Registry, hashes: &[u64]) -> Option<Vec<usize>> {
    let components = registry.description.components.iter();
    let ours: Vec<_> = components.map(ComponentInfo::hash).collect();
    let find = |hash| ours.iter().position(|ours| ours == hash);
    let subset: Vec<_> = hashes.iter().map(find).collect::<Option<_>>()?;
    subset.is_sorted_by(|a, b| a < b).then_some(subset)
}
