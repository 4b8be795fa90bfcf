//! The server's end of the session layer: admits clients, and follows them between addresses.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::ServerKey;
use super::cipher::Cipher;
use super::cookie::Cookies;
use super::format::{
    self, CLIENT_HEADER, CloseReason, Control, Cookie, Ephemeral, Handshake, Kind, PathToken,
    SERVER_HEADER, SessionId, SessionParams, TAG, WELCOME_BODY,
};
use super::noise::Entropy;
use super::session::{Accepted, AnyPort, End, PeerId, PeerInfo, SessionEvent, Sessions};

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
    entropy: Entropy,
    cookies: Cookies,
    sessions: FxHashMap<SessionId, Session>,
    // Peers choose the keys of these two, so they keep the default, seeded hasher.
    hellos: HashMap<(SocketAddr, Ephemeral), SessionId>,
    pending_by_host: HashMap<IpAddr, usize>,
    pending: usize,
    unread_ends: usize,
    serial: u64,
    /// When the key exchanges done so far will have been paid for.
    handshakes_paid_at: Duration,
    next_sweep: Duration,
}

struct Session {
    peer: PeerId,
    addr: SocketAddr,
    hello: (SocketAddr, Ephemeral),
    cipher: Cipher,
    /// Set until the client shows that it has the keys.
    pending: Option<Box<Pending>>,
    probe: Option<Probe>,
}

struct Pending {
    since: Duration,
    welcome: [u8; WELCOME_BODY],
}

/// A new address under test.
struct Probe {
    addr: SocketAddr,
    token: PathToken,
    sent_at: Duration,
}

impl Session {
    /// Asks `addr` for proof. Until it comes, everything else still goes to the old address.
    fn challenge(
        &mut self,
        now: Duration,
        addr: SocketAddr,
        entropy: &mut Entropy,
        port: &mut AnyPort<'_>,
    ) {
        let token = match &self.probe {
            Some(probe) if now < probe.sent_at + CHALLENGE_INTERVAL => return,
            Some(probe) if probe.addr == addr => Ok(probe.token),
            _ => entropy.bytes(),
        };
        if let Ok(token) = token {
            self.probe = Some(Probe {
                addr,
                token,
                sent_at: now,
            });
            port.send_sealed(
                &mut self.cipher,
                addr,
                Kind::Control,
                &Control::Challenge(token).to_bytes(),
            );
        }
    }
}

impl Acceptor {
    pub fn new(
        key: ServerKey,
        max_peers: usize,
        ordered: bool,
        mut entropy: Entropy,
    ) -> Result<Self, snow::Error> {
        Ok(Self {
            key,
            ordered,
            max_peers: max_peers.min(MAX_PEERS),
            cookies: Cookies::new(entropy.bytes()?),
            entropy,
            sessions: FxHashMap::default(),
            hellos: HashMap::new(),
            pending_by_host: HashMap::new(),
            pending: 0,
            unread_ends: 0,
            serial: 0,
            handshakes_paid_at: Duration::ZERO,
            next_sweep: Duration::ZERO,
        })
    }

    fn handle_hello(
        &mut self,
        now: Duration,
        from: SocketAddr,
        ephemeral: Ephemeral,
        cookie: Cookie,
        port: &mut AnyPort<'_>,
    ) {
        let echo = format::echo_of(&ephemeral);
        let blank = cookie == Cookie::default();
        if blank || !self.cookies.verify(now, from, &ephemeral, &cookie) {
            port.stats.dropped.bad_cookie += u64::from(!blank);
            let cookie = self.cookies.issue(now, from, &ephemeral);
            return port.send(from, &format::retry(&echo, &cookie));
        }
        if let Some(id) = self.hellos.get(&(from, ephemeral)) {
            match &self.sessions[id].pending {
                Some(pending) => port.send(from, &format::welcome(&pending.welcome)),
                None => port.stats.dropped.replayed += 1,
            }
        } else if self.is_full() {
            port.stats.dropped.over_limit += 1;
            port.send(from, &format::full(&echo));
        } else if self.is_busy(now, from) {
            port.stats.dropped.over_limit += 1;
        } else if let Err(error) = self.welcome(now, from, ephemeral, port) {
            port.stats.dropped.malformed += 1;
            tracing::debug!(%from, %error, "key exchange failed");
        }
    }

    fn is_full(&self) -> bool {
        self.sessions.len() - self.pending + self.unread_ends >= self.max_peers
    }

    fn is_busy(&self, now: Duration, from: SocketAddr) -> bool {
        self.pending >= MAX_PENDING
            || self.pending_by_host.get(&host_of(from)) >= Some(&MAX_PENDING_PER_HOST)
            || self.handshakes_paid_at >= now + HANDSHAKE_SPACING * HANDSHAKE_BURST
    }

    fn welcome(
        &mut self,
        now: Duration,
        from: SocketAddr,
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
        let params = SessionParams {
            session: id,
            ordered: self.ordered,
        };
        let mut welcome = [0; WELCOME_BODY];
        noise.write_message(&params.to_bytes(), &mut welcome)?;

        self.serial += 1;
        let session = Session {
            peer: peer_id(self.serial, id),
            addr: from,
            hello: (from, ephemeral),
            cipher: Cipher::new(noise.into_stateless_transport_mode()?, None),
            pending: Some(Box::new(Pending {
                since: now,
                welcome,
            })),
            probe: None,
        };
        self.hellos.insert(session.hello, id);
        self.sessions.insert(id, session);
        self.pending += 1;
        *self.pending_by_host.entry(host_of(from)).or_default() += 1;
        port.send(from, &format::welcome(&welcome));
        Ok(())
    }

    fn handle_sealed(
        &mut self,
        now: Duration,
        from: SocketAddr,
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
            self.confirm(id, port);
            session = self.sessions.get_mut(&id)?;
        }
        let peer = session.peer;
        if kind != Kind::Control {
            // Answering a shorter datagram would amplify it towards an unproven address.
            if from != session.addr && opened.newest && datagram.len() >= CHALLENGE_LEN {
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
                if session
                    .probe
                    .take_if(|probe| probe.addr == from && probe.token == token)
                    .is_some()
                {
                    session.addr = from;
                    port.stats.migrations += 1;
                    port.notices.push(SessionEvent::Moved(peer, from));
                }
            }
            Some(Control::Challenge(_)) | None => port.stats.dropped.malformed += 1,
        }
        None
    }

    /// Opens a pending session, unless others took the last places since its welcome.
    fn confirm(&mut self, id: SessionId, port: &mut AnyPort<'_>) {
        let full = self.is_full();
        let Some(session) = self.sessions.get_mut(&id) else {
            return;
        };
        let addr = session.addr;
        if full {
            port.stats.dropped.over_limit += 1;
            port.send_close(&mut session.cipher, addr, CloseReason::Full);
            self.remove(id);
        } else {
            session.pending = None;
            let info = PeerInfo {
                addr,
                server_key: self.key.public_key(),
                ordered: self.ordered,
            };
            port.notices.push(SessionEvent::Opened(session.peer, info));
            self.release_pending(addr);
        }
    }

    fn release_pending(&mut self, addr: SocketAddr) {
        self.pending -= 1;
        let host = host_of(addr);
        match self.pending_by_host.get_mut(&host) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.pending_by_host.remove(&host)),
        }
    }

    fn remove(&mut self, id: SessionId) -> Option<Session> {
        let session = self.sessions.remove(&id)?;
        self.hellos.remove(&session.hello);
        if session.pending.is_some() {
            self.release_pending(session.addr);
        }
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
        from: SocketAddr,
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
            Some(Handshake::AlienHello { echo }) => {
                port.stats.dropped.wire_version += 1;
                port.send(from, &format::other_version(&echo));
            }
            _ => port.stats.dropped.foreign += 1,
        }
        None
    }

    fn handle_time(&mut self, now: Duration, unread_ends: usize, _: &mut AnyPort<'_>) {
        self.unread_ends = unread_ends;
        if self.pending == 0 || now < self.next_sweep {
            return;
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
    }

    fn send(&mut self, peer: PeerId, kind: Kind, plain: &[u8], port: &mut AnyPort<'_>) {
        if let Some(session) = self.session_of(peer) {
            port.send_sealed(&mut session.cipher, session.addr, kind, plain);
        }
    }

    fn close(&mut self, peer: PeerId, end: End, port: &mut AnyPort<'_>) {
        if let Some(session) = self.session_of(peer) {
            port.send_close(&mut session.cipher, session.addr, end.close_reason());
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

/// One IPv6 host commonly owns a whole /64.
fn host_of(addr: SocketAddr) -> IpAddr {
    match addr.ip().to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}
