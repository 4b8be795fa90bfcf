//! The client's end of the session layer.

use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use snow::HandshakeState;

use super::cipher::Cipher;
use super::format::{
    self, Control, Cookie, Ephemeral, Handshake, Kind, PARAMS_LEN, ResetToken, SessionParams, TAG,
    Ticket, VERSION,
};
use super::noise::Entropy;
use super::port::AnyPort;
use super::reset::tokens_match;
use super::session::{Accepted, End, PeerId, PeerInfo, SessionEvent, Sessions};
use super::wire::Path;
use super::{PublicKey, UdpError};

/// A client's only peer.
pub const SERVER: PeerId = PeerId(0);

const HELLO_INTERVAL: Duration = Duration::from_millis(100);
/// A live server is heard every 250 ms.
const PROBE_AFTER: Duration = Duration::from_millis(350);
const PROBE_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Dialer {
    server: SocketAddr,
    pinned: Option<PublicKey>,
    timeout: Duration,
    state: State,
}

enum State {
    PendingHello(Box<PendingHello>),
    Open(Box<Session>),
    Ended,
}

struct PendingHello {
    noise: HandshakeState,
    ephemeral: Ephemeral,
    cookie: Cookie,
    started: Option<Duration>,
    next_hello: Duration,
}

struct Session {
    cipher: Cipher,
    ticket: Ticket,
    reset_token: ResetToken,
    next_probe: Duration,
}

impl Dialer {
    pub fn new(
        server: SocketAddr,
        pinned: Option<PublicKey>,
        timeout: Duration,
        mut entropy: Entropy,
    ) -> Result<Self, snow::Error> {
        let mut noise = entropy.handshake()?.build_initiator()?;
        // snow asks for room for a tag even where the message has none.
        let mut message = [0; size_of::<Ephemeral>() + TAG];
        noise.write_message(&[], &mut message)?;
        let pending = PendingHello {
            noise,
            ephemeral: std::array::from_fn(|i| message[i]),
            cookie: Cookie::default(),
            started: None,
            next_hello: Duration::ZERO,
        };
        Ok(Self {
            server,
            pinned,
            timeout,
            state: State::PendingHello(Box::new(pending)),
        })
    }

    fn handle_handshake(&mut self, now: Duration, datagram: &[u8], port: &mut AnyPort<'_>) {
        let message = Handshake::parse(datagram);
        let State::PendingHello(pending) = &mut self.state else {
            match (message, &self.state) {
                (Some(Handshake::Reset(token)), State::Open(session)) => {
                    if tokens_match(token, session.reset_token) {
                        self.end(End::Restarted, port);
                    } else {
                        port.stats.dropped.unauthentic += 1;
                    }
                }
                (Some(_), _) => port.stats.dropped.replayed += 1,
                (None, _) => port.stats.dropped.foreign += 1,
            }
            return;
        };
        let ours = format::echo_of(&pending.ephemeral);
        match message {
            Some(Handshake::Retry { echo, cookie }) if echo == ours => {
                // Only the first cookie is answered at once, or two ends could bounce for ever.
                if mem::replace(&mut pending.cookie, cookie) == Cookie::default() {
                    pending.next_hello = now;
                }
            }
            Some(Handshake::Full { echo }) if echo == ours => self.fail(UdpError::ServerFull, port),
            Some(Handshake::AddressFull { echo }) if echo == ours => {
                self.fail(UdpError::TooManyConnections, port);
            }
            Some(Handshake::OtherVersion { version, echo }) if echo == ours => {
                self.fail(
                    UdpError::WireVersion {
                        server: version,
                        client: VERSION,
                    },
                    port,
                );
            }
            Some(Handshake::Welcome(body)) => {
                let mut params = [0; PARAMS_LEN];
                if pending.noise.read_message(&body, &mut params).is_err() {
                    port.stats.dropped.unauthentic += 1;
                } else if let Err(error) = self.open(now, SessionParams::from_bytes(params), port) {
                    self.fail(error, port);
                }
            }
            _ => port.stats.dropped.foreign += 1,
        }
    }

    fn open(
        &mut self,
        now: Duration,
        params: SessionParams,
        port: &mut AnyPort<'_>,
    ) -> Result<(), UdpError> {
        let State::PendingHello(pending) = mem::replace(&mut self.state, State::Ended) else {
            return Ok(());
        };
        port.stats.handshakes += 1;
        let noise = pending
            .noise
            .into_stateless_transport_mode()
            .map_err(UdpError::crypto)?;
        let presented = noise
            .get_remote_static()
            .and_then(|key| key.try_into().ok())
            .map(PublicKey)
            .ok_or_else(|| UdpError::Crypto("the server presented no key".into()))?;
        if let Some(pinned) = self.pinned.filter(|&pinned| pinned != presented) {
            return Err(UdpError::KeyMismatch { pinned, presented });
        }
        self.state = State::Open(Box::new(Session {
            cipher: Cipher::new(noise, Some(params.session)),
            ticket: params.ticket,
            reset_token: params.reset_token,
            next_probe: now + PROBE_AFTER,
        }));
        let info = PeerInfo {
            addr: self.server,
            server_key: presented,
            ordered: params.ordered,
        };
        port.notices.push(SessionEvent::Opened(SERVER, info));
        Ok(())
    }

    fn fail(&mut self, error: UdpError, port: &mut AnyPort<'_>) {
        self.end(End::Failed(Box::new(error)), port);
    }

    fn end(&mut self, end: End, port: &mut AnyPort<'_>) {
        self.state = State::Ended;
        port.notices.push(SessionEvent::Ended(SERVER, end));
    }
}

impl Sessions for Dialer {
    fn handle_datagram(
        &mut self,
        now: Duration,
        _: Path,
        datagram: &[u8],
        plain: &mut [u8],
        port: &mut AnyPort<'_>,
    ) -> Option<Accepted> {
        let Some(kind) = Kind::of(datagram) else {
            self.handle_handshake(now, datagram, port);
            return None;
        };
        let State::Open(session) = &mut self.state else {
            port.stats.dropped.unknown_connection += 1;
            return None;
        };
        let cipher = &mut session.cipher;
        let len = cipher.open(datagram, plain, &mut port.stats.dropped)?.len;
        session.next_probe = now + PROBE_AFTER;
        if kind != Kind::Control {
            return Some(Accepted {
                peer: SERVER,
                kind,
                len,
            });
        }
        match Control::parse(&plain[..len]) {
            Some(Control::Close(reason)) => self.end(End::from_peer(reason), port),
            Some(Control::Challenge(token)) => {
                let response = Control::Response(token).to_bytes();
                port.send_sealed(SERVER, cipher, self.server.into(), kind, &response);
            }
            Some(Control::Response(_)) | None => port.stats.dropped.malformed += 1,
        }
        None
    }

    fn handle_time(&mut self, now: Duration, _: usize, port: &mut AnyPort<'_>) -> Option<Duration> {
        match &mut self.state {
            State::PendingHello(pending) => {
                if now.saturating_sub(*pending.started.get_or_insert(now)) >= self.timeout {
                    let (addr, waited) = (self.server, self.timeout);
                    self.fail(UdpError::NoAnswer { addr, waited }, port);
                } else if now >= pending.next_hello {
                    pending.next_hello = now + HELLO_INTERVAL;
                    let hello = format::hello(&pending.ephemeral, &pending.cookie);
                    port.send_handshake(self.server.into(), &hello);
                }
                None
            }
            State::Open(session) => {
                if now >= session.next_probe {
                    session.next_probe = now + PROBE_INTERVAL;
                    port.send_handshake(self.server.into(), &format::probe(&session.ticket));
                }
                Some(session.next_probe)
            }
            State::Ended => None,
        }
    }

    fn send(&mut self, _: PeerId, kind: Kind, plain: &[u8], port: &mut AnyPort<'_>) {
        if let State::Open(session) = &mut self.state {
            port.send_sealed(SERVER, &mut session.cipher, self.server.into(), kind, plain);
        }
    }

    fn close(&mut self, _: PeerId, end: End, port: &mut AnyPort<'_>) {
        if let State::Open(session) = &mut self.state {
            port.send_close(
                SERVER,
                &mut session.cipher,
                self.server.into(),
                end.close_reason(),
            );
            self.end(end, port);
        }
    }
}
