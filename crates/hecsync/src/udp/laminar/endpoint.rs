//! The whole transport but for its socket, thread and clock.

use std::io;
use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use laminar::{Config, ConnectionManager, Packet, SocketEvent};
use rustc_hash::FxHashMap;

use super::burst::{self, Burst};
use super::framing::{
    self, KEEP_ALIVE_AFTER, LightConnection, SecureSocket, TIMER_INTERVAL, address_of, peer_at,
};
use super::ordered::{OrderedStream, UPDATE_INTERVAL};
use crate::udp::UdpStats;
use crate::udp::format::{Kind, MAX_DATAGRAM, MAX_PAYLOAD};
use crate::udp::port::Port;
use crate::udp::session::{End, PeerId, PeerInfo, SessionEvent, Sessions};
use crate::udp::wire::Wire;

/// Datagrams read in one poll, so that a flood cannot hold up sending.
const READ_BUDGET: usize = 256;
/// How long a closed session stays to finish laminar's reliable stream.
const LINGER: Duration = Duration::from_secs(2);

/// Takes what an [`Endpoint`] receives. A peer's calls come between its `opened` and `ended`.
pub trait Sink {
    /// A handshake has finished.
    fn opened(&mut self, peer: PeerId, info: PeerInfo);
    /// A client has proved a new address.
    fn moved(&mut self, peer: PeerId, addr: SocketAddr);
    /// The peer has shown that it is alive.
    fn heard(&mut self, peer: PeerId);
    /// Whether the peer's next datagram is wanted.
    fn has_room(&self, peer: PeerId) -> bool;
    /// A datagram of 1 to 1,168 bytes. It must not be lost: it may have been acknowledged.
    fn datagram(&mut self, peer: PeerId, bytes: &[u8]);
    /// A session is over, or a client's handshake has failed.
    fn ended(&mut self, peer: PeerId, end: End);
    /// Ends that the game has yet to read. They hold their places, which bounds their number.
    fn unread_ends(&self) -> usize;
}

/// Encrypted sessions with any number of peers over one [`Wire`].
pub struct Endpoint<W: Wire> {
    manager: ConnectionManager<SecureSocket<W>, LightConnection>,
    /// laminar wants an `Instant`. Only distances from this one matter.
    origin: Instant,
    peers: FxHashMap<PeerId, PeerInfo>,
    /// Made at the first reliable packet, since each is large.
    streams: FxHashMap<PeerId, OrderedStream>,
    closing: Vec<(PeerId, Duration)>,
    burst: Burst,
}

impl<W: Wire> Endpoint<W> {
    pub(in crate::udp) fn new(
        wire: W,
        sessions: impl Sessions + 'static,
        timeout: Duration,
        origin: Instant,
    ) -> Self {
        let socket = SecureSocket {
            sessions: Box::new(sessions),
            port: Port::new(wire),
            last_sent: Duration::ZERO,
            budget: 0,
            ordered_frames: Vec::new(),
            failure: None,
        };
        let config = Config {
            idle_connection_timeout: timeout,
            max_unestablished_connections: 0,
            receive_buffer_max_size: MAX_DATAGRAM,
            ..Config::default()
        };
        Self {
            manager: ConnectionManager::new(socket, config),
            origin,
            peers: FxHashMap::default(),
            streams: FxHashMap::default(),
            closing: Vec::new(),
            burst: Burst::default(),
        }
    }

    /// The wire that it runs on.
    pub fn wire(&mut self) -> &mut W {
        &mut self.manager.socket_mut().port.wire
    }

    /// The counters so far.
    pub fn stats(&self) -> UdpStats {
        self.manager.socket().port.stats
    }

    pub(in crate::udp) fn peer_count(&self) -> usize {
        self.peers.len()
    }

    /// Queues a datagram for the next poll. `reliable` counts only where laminar resends. If they
    /// `may_pad`, a peer's datagrams grow by up to 1% in all, where that saves sends.
    pub fn send_with(&mut self, peer: PeerId, bytes: &[u8], reliable: bool, may_pad: bool) {
        let Some(info) = self.peers.get(&peer) else {
            return;
        };
        if !(1..=MAX_PAYLOAD).contains(&bytes.len()) {
            self.manager.socket_mut().port.stats.send_failures += 1;
        } else if reliable && info.ordered {
            let time = self.origin + self.manager.socket().port.now;
            self.streams
                .entry(peer)
                .or_insert_with(|| OrderedStream::new(time))
                .push(bytes);
        } else {
            if !self.burst.accepts(peer) {
                self.queue_burst();
            }
            let may_pad = may_pad && self.wire().max_segments() > 1;
            self.burst.push(peer, bytes, may_pad);
        }
    }

    /// Ends a session once what was queued for it has gone.
    pub fn close(&mut self, peer: PeerId) {
        if self.peers.contains_key(&peer) {
            self.closing
                .push((peer, self.manager.socket().port.now + LINGER));
        }
    }

    /// Tells every peer at once that its session is over.
    pub(in crate::udp) fn close_all(&mut self) {
        let socket = self.manager.socket_mut();
        for &peer in self.peers.keys() {
            socket.sessions.close(peer, End::Local, &mut socket.port);
        }
    }

    /// Sends what waits for the wire, and nothing new. Returns whether nothing is left.
    pub(in crate::udp) fn flush(&mut self, now: Duration) -> bool {
        let port = &mut self.manager.socket_mut().port;
        port.now = now;
        port.flush();
        !port.has_backlog()
    }

    /// Reads, writes and runs the timers. Returns how long the next call can wait if nothing
    /// arrives, nothing is queued and a full wire stays full. Linear in the peers and the datagrams.
    pub fn poll(&mut self, now: Duration, sink: &mut impl Sink) -> io::Result<Duration> {
        self.queue_burst();
        let time = self.origin + now;
        let socket = self.manager.socket_mut();
        (socket.port.now, socket.budget) = (now, READ_BUDGET);
        self.manager.manual_poll(time);

        let opened = self.report_openings(sink);
        self.receive_ordered(time, sink);
        self.receive_plain(sink);
        self.transmit_ordered(time);
        self.finish_closing(now);
        self.report_ends(sink);

        let socket = self.manager.socket_mut();
        let due = (socket.sessions).handle_time(now, sink.unread_ends(), &mut socket.port);
        socket.port.flush();
        let wait = match socket.failure.take() {
            Some(error) => return Err(error),
            None if opened || socket.budget == 0 || !socket.port.notices.is_empty() => {
                Duration::ZERO
            }
            None if !self.streams.is_empty() => UPDATE_INTERVAL,
            // With one peer, as on a client, it is known when the next keep-alive is due.
            None if self.peers.len() == 1 => (socket.last_sent + KEEP_ALIVE_AFTER)
                .saturating_sub(now)
                .max(TIMER_INTERVAL),
            None => TIMER_INTERVAL,
        };
        Ok(due.map_or(wait, |due| wait.min(due.saturating_sub(now))))
    }

    fn queue(&self, packet: Packet) {
        self.manager
            .event_sender()
            .send(packet)
            .expect("the manager holds the receiver");
    }

    fn queue_burst(&mut self) {
        if let Some((peer, packets)) = self.burst.take() {
            self.queue(Packet::unreliable(address_of(peer), packets));
        }
    }

    fn report_openings(&mut self, sink: &mut impl Sink) -> bool {
        let mut opened = false;
        for notice in &self.manager.socket().port.notices {
            match *notice {
                SessionEvent::Opened(peer, info) => {
                    // The first send makes laminar's connection, and confirms a client's keys.
                    self.queue(Packet::unreliable(address_of(peer), burst::empty_packet()));
                    self.peers.insert(peer, info);
                    sink.opened(peer, info);
                    opened = true;
                }
                SessionEvent::Moved(peer, addr) => sink.moved(peer, addr),
                SessionEvent::Ended(..) => {}
            }
        }
        opened
    }

    fn receive_ordered(&mut self, time: Instant, sink: &mut impl Sink) {
        let socket = self.manager.socket_mut();
        let dropped = &mut socket.port.stats.dropped;
        for (peer, frame) in socket.ordered_frames.drain(..) {
            if !self.peers.get(&peer).is_some_and(|info| info.ordered) {
                dropped.malformed += 1;
                continue;
            }
            sink.heard(peer);
            // Refused before laminar acknowledges it, so that it comes again.
            if OrderedStream::carries_data(&frame) && !sink.has_room(peer) {
                dropped.queue_full += 1;
                continue;
            }
            let stream = self
                .streams
                .entry(peer)
                .or_insert_with(|| OrderedStream::new(time));
            if stream
                .handle_frame(time, &frame, |bytes| sink.datagram(peer, bytes))
                .is_err()
            {
                dropped.malformed += 1;
            }
        }
    }

    fn receive_plain(&mut self, sink: &mut impl Sink) {
        while let Ok(event) = self.manager.event_receiver().try_recv() {
            let socket = self.manager.socket_mut();
            match event {
                SocketEvent::Packet(packet) => {
                    let peer = peer_at(packet.addr());
                    sink.heard(peer);
                    match packet.payload() {
                        [] => {}
                        bytes if sink.has_room(peer) => sink.datagram(peer, bytes),
                        _ => socket.port.stats.dropped.queue_full += 1,
                    }
                }
                SocketEvent::Timeout(address) => {
                    socket
                        .sessions
                        .close(peer_at(address), End::TimedOut, &mut socket.port);
                }
                SocketEvent::Connect(_) | SocketEvent::Disconnect(_) => {}
            }
        }
    }

    fn transmit_ordered(&mut self, time: Instant) {
        let socket = self.manager.socket_mut();
        for (&peer, stream) in &mut self.streams {
            stream.transmit(time, |frame| socket.send(peer, Kind::Ordered, frame));
            if stream.is_overrun() {
                socket.sessions.close(peer, End::Backlog, &mut socket.port);
            }
        }
    }

    fn finish_closing(&mut self, now: Duration) {
        let socket = self.manager.socket_mut();
        self.closing.retain(|&(peer, deadline)| {
            let done = now >= deadline
                || self
                    .streams
                    .get(&peer)
                    .is_none_or(OrderedStream::is_flushed);
            if done {
                socket.sessions.close(peer, End::Local, &mut socket.port);
            }
            !done
        });
    }

    fn report_ends(&mut self, sink: &mut impl Sink) {
        for notice in mem::take(&mut self.manager.socket_mut().port.notices) {
            if let SessionEvent::Ended(peer, end) = notice {
                self.peers.remove(&peer);
                self.streams.remove(&peer);
                self.queue(framing::forget(peer));
                sink.ended(peer, end);
            }
        }
    }
}

#[cfg(feature = "fuzzing")]
impl<W: Wire> Endpoint<W> {
    /// Like [`send_with`](Self::send_with), with no padding.
    pub fn send(&mut self, peer: PeerId, bytes: &[u8], reliable: bool) {
        self.send_with(peer, bytes, reliable, false);
    }

    /// Seals and sends any bytes at all, as a misbehaving peer could.
    pub fn send_raw(&mut self, peer: PeerId, kind: Kind, plain: &[u8]) {
        self.manager.socket_mut().send(peer, kind, plain);
    }
}
