//! The two types that laminar's `ConnectionManager` runs on.
//!
//! laminar builds a connection for any address that it hears from, so the handshake and every
//! check sit below it, and it hears only from open sessions. It knows each by a made-up address,
//! which stays the same when the real one changes.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};
use std::{fmt, io};

use laminar::{
    Connection, ConnectionMessenger, DatagramSocket, OrderingGuarantee, Packet, SocketEvent,
};

use super::burst;
use crate::udp::format::{self, Kind, LAMINAR_PLAIN, MAX_DATAGRAM};
use crate::udp::port::Port;
use crate::udp::session::{Accepted, PeerId, Sessions};
use crate::udp::wire::Wire;

/// How often an endpoint with several peers runs its timers.
pub(super) const TIMER_INTERVAL: Duration = Duration::from_millis(50);
/// With the timer's lag, a peer hears from us at least every 250 ms.
pub(super) const KEEP_ALIVE_AFTER: Duration = Duration::from_millis(200);

pub(super) fn address_of(peer: PeerId) -> SocketAddr {
    (Ipv6Addr::from_bits(peer.0.into()), 0).into()
}

pub(super) fn peer_at(address: SocketAddr) -> PeerId {
    match address.ip() {
        IpAddr::V6(ip) => PeerId(ip.to_bits() as u64),
        IpAddr::V4(_) => unreachable!("laminar sees only addresses from `address_of`"),
    }
}

/// Makes laminar drop a peer. It has no call for that, so a packet that is never sent says it.
pub(super) fn forget(peer: PeerId) -> Packet {
    Packet::unreliable_sequenced(address_of(peer), Vec::new(), None)
}

/// The session layer, as a socket.
pub(super) struct SecureSocket<W> {
    pub sessions: Box<dyn Sessions>,
    pub port: Port<W>,
    /// When laminar last sent to any peer.
    pub last_sent: Duration,
    /// Datagrams that this poll may still read. laminar would read until the socket is dry.
    pub budget: usize,
    /// Frames for the reliable streams, which run beside the manager.
    pub ordered_frames: Vec<(PeerId, Vec<u8>)>,
    pub failure: Option<io::Error>,
}

impl<W: Wire> SecureSocket<W> {
    pub fn send(&mut self, peer: PeerId, kind: Kind, plain: &[u8]) {
        self.sessions.send(peer, kind, plain, &mut self.port);
    }

    fn next_plain_packet(&mut self, plain: &mut [u8]) -> io::Result<Option<(PeerId, usize)>> {
        // The spare byte shows that a datagram was too long, where the socket would cut it.
        let mut buffer = [0; MAX_DATAGRAM + 1];
        while self.budget > 0 {
            let Some((len, from)) = self.port.wire.receive(&mut buffer)? else {
                break;
            };
            self.budget -= 1;
            self.port.stats.datagrams_received += 1;
            self.port.stats.bytes_received += len as u64;
            // Nothing can be sent to port 0, and the attempt would turn segmentation offload off.
            if len > MAX_DATAGRAM || from.remote.port() == 0 {
                self.port.stats.dropped.foreign += 1;
                continue;
            }
            let accepted = self.sessions.handle_datagram(
                self.port.now,
                from,
                &buffer[..len],
                plain,
                &mut self.port,
            );
            let Some(Accepted { peer, kind, len }) = accepted else {
                continue;
            };
            if kind == Kind::Ordered {
                self.ordered_frames.push((peer, plain[..len].to_vec()));
            } else if let Some(len) = format::unpad(&mut plain[..len]) {
                return Ok(Some((peer, len)));
            } else {
                self.port.stats.dropped.malformed += 1;
            }
        }
        Ok(None)
    }
}

impl<W: Wire> DatagramSocket for SecureSocket<W> {
    fn send_packet(&mut self, address: &SocketAddr, packet: &[u8]) -> io::Result<usize> {
        self.last_sent = self.port.now;
        self.send(peer_at(*address), Kind::Plain, packet);
        Ok(packet.len())
    }

    fn receive_packet<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<(&'a [u8], SocketAddr)> {
        match self.next_plain_packet(buffer) {
            Ok(Some((peer, len))) => return Ok((&buffer[..len], address_of(peer))),
            Ok(None) => {}
            // laminar would only log it.
            Err(error) => self.failure = Some(error),
        }
        Err(io::ErrorKind::WouldBlock.into())
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn is_blocking_mode(&self) -> bool {
        false
    }
}

impl<W> fmt::Debug for SecureSocket<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecureSocket").finish_non_exhaustive()
    }
}

/// Unreliable framing, keep-alives and the idle timeout, without the 1.8 MB of laminar's own type.
#[derive(Debug)]
pub(super) struct LightConnection {
    address: SocketAddr,
    /// Each poll looks at both for every peer, and a comparison costs less than a difference.
    /// `None` is a timeout too long for the clock.
    times_out_at: Option<Instant>,
    keep_alive_at: Instant,
    forgotten: bool,
}

impl LightConnection {
    fn send(
        &mut self,
        messenger: &mut impl ConnectionMessenger<SocketEvent>,
        packet: &[u8],
        time: Instant,
    ) {
        messenger.send_packet(&self.address, packet);
        self.keep_alive_at = time + KEEP_ALIVE_AFTER;
    }
}

impl Connection for LightConnection {
    type SendEvent = Packet;
    type ReceiveEvent = SocketEvent;

    fn create_connection(
        messenger: &mut impl ConnectionMessenger<SocketEvent>,
        address: SocketAddr,
        time: Instant,
    ) -> Self {
        Self {
            address,
            times_out_at: time.checked_add(messenger.config().idle_connection_timeout),
            keep_alive_at: time + KEEP_ALIVE_AFTER,
            forgotten: false,
        }
    }

    fn is_established(&self) -> bool {
        true
    }

    fn should_drop(
        &mut self,
        messenger: &mut impl ConnectionMessenger<SocketEvent>,
        time: Instant,
    ) -> bool {
        let silent = self.times_out_at.is_some_and(|at| time >= at);
        if silent {
            messenger.send_event(&self.address, SocketEvent::Timeout(self.address));
        }
        silent || self.forgotten
    }

    fn process_packet(
        &mut self,
        messenger: &mut impl ConnectionMessenger<SocketEvent>,
        packet: &[u8],
        time: Instant,
    ) {
        self.times_out_at = time.checked_add(messenger.config().idle_connection_timeout);
        let payload = packet[LAMINAR_PLAIN.len()..].to_vec();
        messenger.send_event(
            &self.address,
            SocketEvent::Packet(Packet::unreliable(self.address, payload)),
        );
    }

    fn process_event(
        &mut self,
        messenger: &mut impl ConnectionMessenger<SocketEvent>,
        packet: Packet,
        time: Instant,
    ) {
        match packet.order_guarantee() {
            OrderingGuarantee::None => {
                for packet in burst::packets(packet.payload()) {
                    self.send(messenger, packet, time);
                }
            }
            _ => self.forgotten = true,
        }
    }

    fn update(&mut self, messenger: &mut impl ConnectionMessenger<SocketEvent>, time: Instant) {
        if time >= self.keep_alive_at {
            self.send(messenger, &LAMINAR_PLAIN, time);
        }
    }
}
