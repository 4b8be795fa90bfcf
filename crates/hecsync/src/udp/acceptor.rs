//! The server's end of the session layer: admits clients, and follows them between addresses.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::cipher::Cipher;
use super::cookie::Cookies;
use super::format::{
    self, CLIENT_HEADER, CloseReason, Control, Cookie, Ephemeral, Handshake, Kind, PathToken,
    SERVER_HEADER, SessionId, SessionParams, TAG, Ticket, WELCOME_BODY,
};
use super::hosts::{Host, HostCounts};
use super::noise::Entropy;
use super::port::AnyPort;
use super::reset::Resets;
use super::session::{Accepted, End, PeerId, PeerInfo, SessionEvent, Sessions};
use super::wire::Path;
use super::{ServerKey, UdpError, UdpSettings};

/// Keeps the 24-bit session ids sparse, so that a free one is found at once.
const MAX_PEERS: usize = 1 << 20;
const MAX_PENDING: usize = 1024;
const MAX_PENDING_PER_HOST: usize = 64;
const PENDING_TIMEOUT: Duration = Duration::from_secs(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Key exchanges are costly, and share a thread with the open connections.
const HANDSHAKE_SPACING: Duration = Duration::from_millis(1);
const HANDSHAKE_BURST: u32 = 256;
const CHALLENGE_INTERVAL: Duration = Duration::from_millis(100);
const CHALLENGE_LEN: usize = SERVER_HEADER + 1 + size_of::<PathToken>() + TAG;

pub(super) struct Acceptor {
    key: ServerKey,
    ordered: bool,
    max_peers: usize,
    max_per_host: usize,
    entropy: Entropy,
    cookies: Cookies,
    resets: Resets,
    sessions: FxHashMap<SessionId, Session>,
    // Peers choose the keys, so it keeps the default, seeded hasher.
    hellos: HashMap<(SocketAddr, Ephemeral), SessionId>,
    /// Each session is in one of these two, under the host of its `path`.
    pending: HostCounts,
    open: HostCounts,
    unread_ends: usize,
    serial: u64,
    /// When the key exchanges done so far will have been paid for.
    handshakes_paid_at: Duration,
    next_sweep: Duration,
}

struct Session {
    peer: PeerId,
    /// The latest that the client has proved.
    path: Path,
    hello: (SocketAddr, Ephemeral),
    cipher: Cipher,
    /// Set until the client shows that it has the keys.
    pending: Option<Box<Pending>>,
    candidate: Option<Candidate>,
}

struct Pending {
    since: Duration,
    welcome: [u8; WELCOME_BODY],
}

/// A new path under test.
struct Candidate {
    path: Path,
    token: PathToken,
    sent_at: Duration,
}

impl Session {
    /// Asks for proof of `path`. Until it comes, everything else still takes the old one.
    fn challenge(
        &mut self,
        now: Duration,
        path: Path,
        entropy: &mut Entropy,
        port: &mut AnyPort<'_>,
    ) {
        let token = match &self.candidate {
            Some(candidate) if now < candidate.sent_at + CHALLENGE_INTERVAL => return,
            Some(candidate) if candidate.path == path => Ok(candidate.token),
            _ => entropy.bytes(),
        };
        if let Ok(token) = token {
            self.candidate = Some(Candidate {
                path,
                token,
                sent_at: now,
            });
            let challenge = Control::Challenge(token).to_bytes();
            port.send_sealed(self.peer, &mut self.cipher, path, Kind::Control, &challenge);
        }
    }

    fn send_close(&mut self, reason: CloseReason, port: &mut AnyPort<'_>) {
        port.send_close(self.peer, &mut self.cipher, self.path, reason);
    }
}

impl Acceptor {
    pub fn new(
        key: ServerKey,
        max_peers: usize,
        settings: &UdpSettings,
        mut entropy: Entropy,
    ) -> Result<Self, snow::Error> {
        Ok(Self {
            ordered: settings.laminar_reliable,
            max_peers: max_peers.min(MAX_PEERS),
            max_per_host: settings.max_connections_per_address,
            cookies: Cookies::new(entropy.bytes()?),
            resets: Resets::new(&key, &mut entropy)?,
            key,
            entropy,
            sessions: FxHashMap::default(),
            hellos: HashMap::new(),
            pending: HostCounts::default(),
            open: HostCounts::default(),
            unread_ends: 0,
            serial: 0,
            handshakes_paid_at: Duration::ZERO,
            next_sweep: Duration::ZERO,
        })
    }

    fn handle_hello(
        &mut self,
        now: Duration,
        from: Path,
        ephemeral: Ephemeral,
        cookie: Cookie,
        port: &mut AnyPort<'_>,
    ) {
        let echo = format::echo_of(&ephemeral);
        let host = Host::of(from.remote);
        let blank = cookie == Cookie::default();
        if blank || !self.cookies.verify(now, from.remote, &ephemeral, &cookie) {
            port.stats.dropped.bad_cookie += u64::from(!blank);
            let cookie = self.cookies.issue(now, from.remote, &ephemeral);
            return port.send_handshake(from, &format::retry(&echo, &cookie));
        }
        if let Some(id) = self.hellos.get(&(from.remote, ephemeral)) {
            match &self.sessions[id].pending {
                Some(pending) => port.send_handshake(from, &format::welcome(&pending.welcome)),
                None => port.stats.dropped.replayed += 1,
            }
        } else if self.is_full() {
            port.stats.dropped.over_limit += 1;
            port.send_handshake(from, &format::full(&echo));
        } else if self.is_at_cap(host) {
            port.stats.dropped.over_limit += 1;
            port.send_handshake(from, &format::address_full(&echo));
        } else if self.is_busy(now, host) {
            port.stats.dropped.over_limit += 1;
        } else if let Err(error) = self.welcome(now, from, ephemeral, port) {
            port.stats.dropped.malformed += 1;
            tracing::debug!(from = %from.remote, %error, "key exchange failed");
        }
    }

    fn handle_probe(&self, from: Path, ticket: &Ticket, port: &mut AnyPort<'_>) {
        if let Some(token) = self.resets.redeem(from.local, ticket) {
            port.stats.dropped.unknown_connection += 1;
            port.send_handshake(from, &format::reset(&token));
        }
    }

    fn is_full(&self) -> bool {
        self.open.total() + self.unread_ends >= self.max_peers
    }

    fn is_at_cap(&self, host: Host) -> bool {
        !host.is_loopback() && self.open.get(host) >= self.max_per_host
    }

    fn is_busy(&self, now: Duration, host: Host) -> bool {
        self.pending.total() >= MAX_PENDING
            || self.pending.get(host) >= MAX_PENDING_PER_HOST
            || self.handshakes_paid_at >= now + HANDSHAKE_SPACING * HANDSHAKE_BURST
    }

    fn welcome(
        &mut self,
        now: Duration,
        from: Path,
        ephemeral: Ephemeral,
        port: &mut AnyPort<'_>,
    ) -> Result<(), snow::Error> {
        self.handshakes_paid_at = self.handshakes_paid_at.max(now) + HANDSHAKE_SPACING;
        port.stats.handshakes += 1;
        let mut id = self.entropy.bytes()?;
        while self.sessions.contains_key(&id) {
            id = self.entropy.bytes()?;
        }
        let mut noise = self
            .entropy
            .handshake()?
            .local_private_key(&self.key.secret)?
            .build_responder()?;
        noise.read_message(&ephemeral, &mut [])?;
        let (ticket, reset_token) = self.resets.issue(from.local, &mut self.entropy)?;
        let params = SessionParams {
            session: id,
            ordered: self.ordered,
            ticket,
            reset_token,
        };
        let mut welcome = [0; WELCOME_BODY];
        noise.write_message(&params.to_bytes(), &mut welcome)?;

        self.serial += 1;
        let session = Session {
            peer: peer_id(self.serial, id),
            path: from,
            hello: (from.remote, ephemeral),
            cipher: Cipher::new(noise.into_stateless_transport_mode()?, None),
            pending: Some(Box::new(Pending {
                since: now,
                welcome,
            })),
            candidate: None,
        };
        self.hellos.insert(session.hello, id);
        self.sessions.insert(id, session);
        self.pending.add(Host::of(from.remote));
        port.send_handshake(from, &format::welcome(&welcome));
        Ok(())
    }

    fn handle_sealed(
        &mut self,
        now: Duration,
        from: Path,
        kind: Kind,
        datagram: &[u8],
        plain: &mut [u8],
        port: &mut AnyPort<'_>,
    ) -> Option<Accepted> {
        let Some(&[.., a, b, c]) = datagram.first_chunk::<CLIENT_HEADER>() else {
            port.stats.dropped.foreign += 1;
            return None;
        };
        let id = [a, b, c];
        let Some(mut session) = self.sessions.get_mut(&id) else {
            port.stats.dropped.unknown_connection += 1;
            return None;
        };
        let opened = session
            .cipher
            .open(datagram, plain, &mut port.stats.dropped)?;
        if session.pending.is_some() {
            let host = Host::of(session.path.remote);
            self.confirm(id, host, port);
            session = self.sessions.get_mut(&id)?;
        }
        let peer = session.peer;
        if kind != Kind::Control {
            // Answering a shorter datagram would amplify it towards an unproven address.
            if from != session.path && opened.newest && datagram.len() >= CHALLENGE_LEN {
                session.challenge(now, from, &mut self.entropy, port);
            }
            return Some(Accepted {
                peer,
                kind,
                len: opened.len,
            });
        }
        match Control::parse(&plain[..opened.len]) {
            Some(Control::Close(reason)) => self.end(id, End::from_peer(reason), port),
            Some(Control::Response(token)) => {
                let is_proof = |c: &mut Candidate| c.path == from && c.token == token;
                if session.candidate.take_if(is_proof).is_some() {
                    self.migrate(id, from, port);
                }
            }
            Some(Control::Challenge(_)) | None => port.stats.dropped.malformed += 1,
        }
        None
    }

    /// Moves a session to a path that it has proved, and ends it if that host has no place left.
    fn migrate(&mut self, id: SessionId, path: Path, port: &mut AnyPort<'_>) {
        let Some(session) = self.sessions.get_mut(&id) else {
            return;
        };
        let (peer, host) = (session.peer, Host::of(path.remote));
        self.open.remove(Host::of(session.path.remote));
        session.path = path;
        let refused = self.is_at_cap(host);
        self.open.add(host);
        if refused {
            port.stats.dropped.over_limit += 1;
            let end = End::Failed(Box::new(UdpError::TooManyConnections));
            self.close(peer, end, port);
        } else {
            port.stats.migrations += 1;
            port.notices.push(SessionEvent::Moved(peer, path.remote));
        }
    }

    /// Opens a pending session, unless others took the last places since its welcome.
    fn confirm(&mut self, id: SessionId, host: Host, port: &mut AnyPort<'_>) {
        let refusal = (self.is_full().then_some(CloseReason::Full))
            .or(self.is_at_cap(host).then_some(CloseReason::AddressFull));
        let Some(session) = self.sessions.get_mut(&id) else {
            return;
        };
        if let Some(reason) = refusal {
            port.stats.dropped.over_limit += 1;
            session.send_close(reason, port);
            self.remove(id);
        } else {
            session.pending = None;
            let info = PeerInfo {
                addr: session.path.remote,
                server_key: self.key.public_key(),
                ordered: self.ordered,
            };
            port.notices.push(SessionEvent::Opened(session.peer, info));
            self.pending.remove(host);
            self.open.add(host);
        }
    }

    fn remove(&mut self, id: SessionId) -> Option<Session> {
        let session = self.sessions.remove(&id)?;
        self.hellos.remove(&session.hello);
        let counts = match session.pending {
            Some(_) => &mut self.pending,
            None => &mut self.open,
        };
        counts.remove(Host::of(session.path.remote));
        Some(session)
    }

    fn end(&mut self, id: SessionId, end: End, port: &mut AnyPort<'_>) {
        if let Some(session) = self.remove(id) {
            self.unread_ends += 1;
            port.notices.push(SessionEvent::Ended(session.peer, end));
        }
    }

    fn session_of(&mut self, peer: PeerId) -> Option<&mut Session> {
        self.sessions
            .get_mut(&session_id(peer))
            .filter(|session| session.peer == peer)
    }
}

impl Sessions for Acceptor {
    fn handle_datagram(
        &mut self,
        now: Duration,
        from: Path,
        datagram: &[u8],
        plain: &mut [u8],
        port: &mut AnyPort<'_>,
    ) -> Option<Accepted> {
        if let Some(kind) = Kind::of(datagram) {
            return self.handle_sealed(now, from, kind, datagram, plain, port);
        }
        match Handshake::parse(datagram) {
            Some(Handshake::Hello { ephemeral, cookie }) => {
                self.handle_hello(now, from, ephemeral, cookie, port)
            }
            Some(Handshake::Probe(ticket)) => self.handle_probe(from, &ticket, port),
            Some(Handshake::AlienHello { echo }) => {
                port.stats.dropped.wire_version += 1;
                port.send_handshake(from, &format::other_version(&echo));
            }
            _ => port.stats.dropped.foreign += 1,
        }
        None
    }

    fn handle_time(
        &mut self,
        now: Duration,
        unread_ends: usize,
        _: &mut AnyPort<'_>,
    ) -> Option<Duration> {
        self.unread_ends = unread_ends;
        if self.pending.total() == 0 || now < self.next_sweep {
            return None;
        }
        self.next_sweep = now + SWEEP_INTERVAL;
        let expired: Vec<SessionId> = self
            .sessions
            .iter()
            .filter(|(_, session)| {
                session
                    .pending
                    .as_ref()
                    .is_some_and(|pending| now >= pending.since + PENDING_TIMEOUT)
            })
            .map(|(&id, _)| id)
            .collect();
        for id in expired {
            self.remove(id);
        }
        None
    }

    fn send(&mut self, peer: PeerId, kind: Kind, plain: &[u8], port: &mut AnyPort<'_>) {
        if let Some(session) = self.session_of(peer) {
            port.send_sealed(peer, &mut session.cipher, session.path, kind, plain);
        }
    }

    fn close(&mut self, peer: PeerId, end: End, port: &mut AnyPort<'_>) {
        if let Some(session) = self.session_of(peer) {
            session.send_close(end.close_reason(), port);
            self.end(session_id(peer), end, port);
        }
    }
}

/// Session ids are reused; the serial number above them tells their holders apart.
fn peer_id(serial: u64, [a, b, c]: SessionId) -> PeerId {
    PeerId(serial << 24 | u64::from(u32::from_be_bytes([0, a, b, c])))
}

fn session_id(peer: PeerId) -> SessionId {
    let [.., a, b, c] = peer.0.to_be_bytes();
    [a, b, c]
}
