//! The client's end of its connection: the link, the handshake, readiness, and what it sends.

use std::time::Duration;

use super::settings::ClientSettings;
use crate::delivery::Delivery;
use crate::detail::Grant;
use crate::error::{DisconnectReason, Error, Limit};
use crate::ids::ConnectionId;
use crate::link::{Channel, Link, LinkSettings};
use crate::protocol::{ComponentInfo, Protocol};
use crate::server::ResumeToken;
use crate::slow_load::LoadTimer;
use crate::wire::{Bytes, ClientKind, Hello, TickSchedule, ToServer, WIRE_VERSION, WireFormat};

/// The largest message from the server, unless it is a whole tick that may take more memory.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
const MAX_APPROVAL_BYTES: usize = 32 << 10;
/// Reliable bytes that may await acknowledgement.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

/// How long a leave waits for a call that brings the world, and with it the last writes.
const LAST_WRITES_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Connecting,
    Connected,
    Disconnected,
}

/// The scene operation that the game is busy with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Loading {
    Normal,
    Additive,
}

pub(super) struct Session {
    pub link: Link,
    /// The id that the server gave it, which outlasts the connection.
    pub id: Option<ConnectionId>,
    pub schedule: TickSchedule,
    pub ready: bool,
    /// Whether all that it could see when it became ready has arrived.
    pub joined: bool,
    pub granted: Option<Grant>,
    pub token: Option<ResumeToken>,
    /// Whether the game's step is run again, so that what it sends was sent before.
    pub is_replaying: bool,
    pub loading: Option<Loading>,
    pub load_timer: LoadTimer,
    /// Whether the server is gone, so that no message waits for a scene any longer.
    pub is_ending: bool,
    /// The largest message that the server takes.
    pub max_message_bytes: usize,
    /// The server's count of scene changes, which Ready and AddPlayer name.
    pub scene: u32,
    status: Status,
    /// Why this end gives up, until the next `receive` acts on it.
    failure: Option<DisconnectReason>,
    /// When the game left, while that waits for its last writes.
    leaving: Option<Duration>,
    /// Nothing before the first call that gives a time.
    now: Option<Duration>,
    /// Calls and messages wait here for the next flush, so that the writes go first. Each has
    /// whether it is reliable.
    held: Vec<(Vec<u8>, bool)>,
    held_bytes: usize,
}

impl Session {
    /// Queues the hello.
    pub fn new(protocol: &Protocol, settings: &ClientSettings) -> Self {
        let link = LinkSettings {
            transport: settings.transport,
            rate_control: settings.rate_control,
            timeout: settings.timeout,
            limits: settings.limits,
            is_server: false,
        };
        let max_message = match settings.delivery {
            Delivery::Latest => MAX_MESSAGE_BYTES,
            _ => MAX_MESSAGE_BYTES.max(settings.max_snapshot_bytes),
        };
        let mut session = Self {
            link: Link::new(Duration::ZERO, link, max_message),
            id: None,
            schedule: TickSchedule::running(30.0),
            ready: false,
            joined: false,
            granted: None,
            token: settings.resume,
            is_replaying: false,
            loading: None,
            load_timer: LoadTimer::default(),
            is_ending: false,
            max_message_bytes: 0,
            leaving: None,
            scene: 0,
            status: Status::Connecting,
            failure: None,
            now: None,
            held: Vec::new(),
            held_bytes: 0,
        };
        if settings.payload.len() > MAX_APPROVAL_BYTES {
            session.fail(DisconnectReason::LimitExceeded(Limit::MessageSize));
        } else {
            let (version, hello) = (WIRE_VERSION, Bytes(hello(protocol, settings).encode()));
            session.send(&ToServer::Hello { version, hello });
        }
        session
    }

    pub fn status(&self) -> Status {
        self.status
    }

    pub fn now(&self) -> Duration {
        self.now.unwrap_or_default()
    }

    pub fn advance(&mut self, now: Duration) {
        if self.now.is_none() {
            self.link.last_heard = now;
        }
        self.now = self.now.max(Some(now));
    }

    pub fn accept(&mut self, id: ConnectionId, schedule: TickSchedule) {
        (self.status, self.id, self.schedule) = (Status::Connected, Some(id), schedule);
    }

    pub fn fail(&mut self, reason: DisconnectReason) {
        self.failure.get_or_insert(reason);
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn takes_messages(&self) -> bool {
        !self.has_failed() && (self.loading.is_none() || self.is_ending)
    }

    pub fn check_connected(&self) -> Result<(), Error> {
        let is_connected = self.status == Status::Connected && !self.has_failed();
        is_connected.then_some(()).ok_or(Error::NotListening)
    }

    /// Leaves, after all that was sent reliably. With `has_writes`, the link closes only at the
    /// next flush.
    pub fn leave(&mut self, has_writes: bool) {
        if has_writes && self.check_connected().is_ok() {
            self.leaving = Some(self.now());
        }
        self.fail(DisconnectReason::Left);
        if self.leaving.is_none() {
            self.finish_leaving();
        }
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.is_some()
    }

    /// Whether a leave has waited too long for its flush.
    pub fn is_leave_overdue(&self) -> bool {
        (self.leaving).is_some_and(|since| self.now().saturating_sub(since) >= LAST_WRITES_TIMEOUT)
    }

    pub fn finish_leaving(&mut self) {
        self.leaving = None;
        self.send_held();
        self.link.close(self.now(), DisconnectReason::Left, true);
    }

    /// Why the connection is over, if the server has ended it or was silent for `timeout`.
    pub fn remote_end(&self, timeout: Option<Duration>) -> Option<DisconnectReason> {
        let silence = self.now().saturating_sub(self.link.last_heard);
        let timed_out = timeout
            .filter(|&t| silence >= t)
            .map(|_| match self.status {
                Status::Connecting => DisconnectReason::HandshakeTimedOut,
                _ => DisconnectReason::TimedOut,
            });
        self.link.ended.clone().or(timed_out)
    }

    /// Ends the connection if this end has given up, or for the `remote` reason.
    pub fn end_if_over(&mut self, remote: Option<DisconnectReason>) -> Option<DisconnectReason> {
        let reason = self.failure.take().or(remote)?;
        tracing::debug!(%reason, "disconnected");
        let flush = reason == DisconnectReason::Left;
        self.link.close(self.now(), reason.clone(), flush);
        (self.status, self.ready, self.loading) = (Status::Disconnected, false, None);
        self.joined = false;
        Some(reason)
    }

    pub fn send_ready(&mut self) -> Result<(), Error> {
        self.check_connected()?;
        if self.ready {
            return Err(Error::AlreadyReady);
        } else if self.loading.is_some() {
            return Err(Error::Loading);
        }
        self.ready = true;
        self.send(&ToServer::Ready { scene: self.scene });
        Ok(())
    }

    /// Fails if `more` bytes would put too much under way.
    pub fn check_backlog(&self, more: usize) -> Result<(), Error> {
        let fits = self.link.backlog() + self.held_bytes + more <= MAX_BACKLOG_BYTES;
        fits.then_some(()).ok_or(Error::QueueFull)
    }

    /// Sends a message reliably, behind any that are held.
    pub fn send(&mut self, message: &ToServer) {
        if self.has_held() {
            self.hold(message, true);
        } else {
            self.link.send(Channel::Control, &message.encode());
        }
    }

    pub fn hold(&mut self, message: &ToServer, reliable: bool) {
        let bytes = message.encode();
        self.held_bytes += bytes.len();
        self.held.push((bytes, reliable));
    }

    pub fn has_held(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn holds_reliable(&self) -> bool {
        self.held.iter().any(|&(_, reliable)| reliable)
    }

    pub fn send_held(&mut self) {
        self.held_bytes = 0;
        for (bytes, reliable) in self.held.drain(..) {
            if reliable {
                self.link.send(Channel::Control, &bytes);
            } else {
                self.link.send_unreliable(&bytes);
            }
        }
    }
}

fn hello(protocol: &Protocol, settings: &ClientSettings) -> Hello {
    let (hash, hashes) = (
        protocol.0.hash,
        protocol.components().iter().map(ComponentInfo::hash),
    );
    let kind = match (settings.any_protocol, settings.spectator) {
        (true, true) => ClientKind::Tool,
        (true, false) => ClientKind::UntypedPlayer,
        (_, true) => ClientKind::Spectator {
            components: hashes.collect(),
        },
        _ => ClientKind::Player { hash },
    };
    Hello {
        kind,
        delivery: settings.delivery,
        budget: settings.budget,
        view: settings.view,
        bands: settings.bands.clone(),
        components: settings.components.clone(),
        payload: Bytes(settings.payload.clone()),
        resume: settings.resume,
    }
}
