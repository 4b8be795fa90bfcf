//! One connection: its handshake, its limits and its time-outs.

use std::time::Duration;

use super::session::Session;
use super::settings::{Approval, ConnectionRequest, ServerSettings};
use crate::error::{DisconnectReason, Limit};
use crate::ids::{ConnectionId, PacketSeq};
use crate::link::{Channel, InboundMessage, Link, LinkSettings, TransportTraits};
use crate::observer::Observer;
use crate::protocol::{ComponentInfo, Registry};
use crate::token_bucket::TokenBucket;
use crate::wire::{
    Bytes, ClientKind, Hello, MAX_ENVELOPE, ToClient, ToServer, View, WRITES_PER_TICK, WireFormat,
};

/// The largest hello, with its approval payload.
const MAX_HELLO_BYTES: usize = 64 << 10;
/// The message rate is averaged over this many seconds.
const RATE_WINDOW: f64 = 10.0;

/// A written value of this size costs as much as another message of writes.
const WRITE_BYTES_PER_TOKEN: f64 = 65_536.0;

enum Status {
    AwaitingHello,
    /// With the components that a spectator takes, unless it takes all.
    AwaitingApproval(Hello, Option<Vec<usize>>),
    Accepted(Box<Session>),
    /// Ended at this time, but owed the calls that wait for the next frame.
    AwaitingFrame(Box<Session>, DisconnectReason, Duration),
    /// Ended, and perhaps still telling the peer so.
    Ending,
}

/// What a connection is still sent when it ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Abrupt,
    /// What its link holds.
    AfterLink,
    /// That, and the calls that wait for the next frame.
    AfterFrame,
}

pub(crate) struct Connection {
    pub id: ConnectionId,
    pub(super) link: Link,
    pub opened: Duration,
    status: Status,
    messages: TokenBucket,
    writes: TokenBucket,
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
            limits: settings.limits,
            is_server: true,
        };
        let mut link = Link::new(now, link_settings, MAX_HELLO_BYTES);
        link.sender.start_at(PacketSeq(settings.first_number));
        Self {
            id,
            link,
            opened: now,
            status: Status::AwaitingHello,
            messages: TokenBucket::default(),
            writes: TokenBucket::default(),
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

    /// Its observer, which outlasts its end while it awaits a frame.
    pub(super) fn observer_mut(&mut self) -> Option<&mut Observer> {
        match &mut self.status {
            Status::Accepted(session) | Status::AwaitingFrame(session, ..) => {
                Some(&mut session.observer)
            }
            _ => None,
        }
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.status, Status::AwaitingFrame(..) | Status::Ending)
    }

    /// When it was ended, if it is still owed a frame.
    pub fn awaits_frame_since(&self) -> Option<Duration> {
        match self.status {
            Status::AwaitingFrame(.., since) => Some(since),
            _ => None,
        }
    }

    /// Checks the client's protocol and asks the approver. On a mismatch it sends the server's
    /// description, so that the client can name the difference, and returns nothing.
    pub(super) fn handle_hello(
        &mut self,
        (hello, resumes): (Hello, Option<ConnectionId>),
        registry: &Registry,
        settings: &ServerSettings,
    ) -> Option<(ConnectionRequest, Approval)> {
        let subset = match &hello.kind {
            ClientKind::Tool | ClientKind::UntypedPlayer => Some(None),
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
            resumes,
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
        (settings, registry): (&ServerSettings, &Registry),
    ) -> Option<View> {
        let Status::AwaitingApproval(hello, subset) = &mut self.status else {
            return None;
        };
        let observer = Observer::new(self.id, hello, subset.take(), registry);
        let (session, view) = (Session::new(observer, loads, hello), hello.view);
        let budget = settings.budget.filter(|_| self.id != ConnectionId::HOST);
        session.set_budget(&mut self.link, budget);
        let payload = settings.max_message_bytes;
        self.link.max_message = payload + MAX_ENVELOPE.min(payload / 8 + 64);
        self.link.send(Channel::Control, &welcome.encode());
        self.status = Status::Accepted(Box::new(session));
        tracing::info!(connection = %self.id, "connected");
        view
    }

    /// The next message, or the limit if the client exceeds `rate` messages a second. Writes and
    /// inputs are the engine's own doing, so too many of them only wait.
    pub(super) fn next_message(
        &mut self,
        now: Duration,
        rate: u32,
        tick_rate: f64,
    ) -> Option<Result<InboundMessage, Limit>> {
        while self.is_ending() && self.link.pop_message().is_some() {}
        let is_paced = ToServer::is_paced(&self.link.peek_message()?.bytes);
        let (bucket, rate) = match is_paced {
            true => (
                &mut self.writes,
                f64::from(rate) + 2.0 * WRITES_PER_TICK * tick_rate,
            ),
            false => (&mut self.messages, f64::from(rate)),
        };
        if bucket.has_token(now, rate, rate * RATE_WINDOW) {
            bucket.spend(1.0);
        } else if !is_paced && self.id != ConnectionId::HOST {
            return Some(Err(Limit::MessageRate));
        } else if is_paced && self.link.ended.is_none() {
            return None;
        }
        self.link.pop_message().map(Ok)
    }

    pub(super) fn charge_write(&mut self, value_bytes: usize) {
        self.writes
            .spend(value_bytes as f64 / WRITE_BYTES_PER_TOKEN);
    }

    /// Whether the client has left in order, lately, with messages that are not handled yet.
    fn left_with_unread(&self, now: Duration, settings: &ServerSettings) -> bool {
        self.link.ended == Some(DisconnectReason::Left)
            && self.session().is_some()
            && self.link.peek_message().is_some()
            && now.saturating_sub(self.link.last_heard) < settings.timeout
    }

    /// Whether the peer has ended the connection, or has been silent for too long.
    pub(super) fn is_over(&self, now: Duration, settings: &ServerSettings) -> bool {
        let is_silent = now.saturating_sub(self.link.last_heard) >= settings.timeout;
        self.link.ended.is_some() || is_silent && self.id != ConnectionId::HOST
    }

    /// Why the connection cannot go on, if it cannot.
    pub(super) fn failure(
        &mut self,
        now: Duration,
        settings: &ServerSettings,
    ) -> Option<DisconnectReason> {
        let (link, since) = (&self.link, |then| now.saturating_sub(then));
        let has_unread = self.left_with_unread(now, settings);
        let is_silent = self.is_over(now, settings) && !self.awaits_hello();
        match &mut self.status {
            Status::AwaitingFrame(..) | Status::Ending => None,
            _ if has_unread => None,
            _ if link.ended.is_some() || self.id == ConnectionId::HOST => link.ended.clone(),
            _ if is_silent => Some(DisconnectReason::TimedOut),
            Status::Accepted(_) if since(link.last_ack) >= settings.ack_timeout => {
                Some(DisconnectReason::Unresponsive)
            }
            Status::Accepted(session) => {
                let (observer, max) = (&mut session.observer, settings.max_backlog_bytes);
                (session.backlog.is_too_slow(now, link, observer, max))
                    .then_some(DisconnectReason::TooSlow)
            }
            _ => (since(self.opened) >= settings.handshake_timeout)
                .then_some(DisconnectReason::HandshakeTimedOut),
        }
    }

    /// Returns whether the game had heard of the connection.
    pub(super) fn end(&mut self, now: Duration, reason: DisconnectReason, ending: Ending) -> bool {
        tracing::info!(connection = %self.id, %reason, "disconnected");
        match std::mem::replace(&mut self.status, Status::Ending) {
            Status::Accepted(session) if ending == Ending::AfterFrame => {
                self.status = Status::AwaitingFrame(session, reason, now);
                true
            }
            before => {
                self.link.close(now, reason, ending != Ending::Abrupt);
                !matches!(before, Status::AwaitingHello)
            }
        }
    }

    /// Closes the link of a connection that awaits a frame, once `send` has given it its calls.
    pub(super) fn finish_ending(
        &mut self,
        now: Duration,
        send: impl FnOnce(&mut Link, &mut Session),
    ) {
        if self.awaits_frame_since().is_some()
            && let Status::AwaitingFrame(mut session, reason, _) =
                std::mem::replace(&mut self.status, Status::Ending)
        {
            send(&mut self.link, &mut session);
            self.link.close(now, reason, true);
        }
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
