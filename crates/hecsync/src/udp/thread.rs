//! The network thread. It sleeps until the socket, the game thread or a timer needs it.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::TryRecvError;
use mio::{Events, Poll};

use super::laminar::Endpoint;
use super::moderation::Moderation;
use super::queue::{Batch, Consumer, Inbox, Outgoing, lock};
use super::socket::{SOCKET_TOKEN, UdpWire, is_address_lost};
use super::{UdpError, UdpStats};

/// Datagrams sent between two looks at the socket, so that a large tick does not starve it.
const SEND_SLICE: usize = 256;
const REBIND_INTERVAL: Duration = Duration::from_secs(1);
/// How often the last datagrams are tried again, if the socket gives no event.
const FLUSH_INTERVAL: Duration = Duration::from_millis(50);

/// What the game thread can read at any time.
pub(super) struct Status {
    pub stats: UdpStats,
    pub local_addr: SocketAddr,
}

pub(super) struct NetworkThread {
    pub endpoint: Endpoint<UdpWire>,
    pub poll: Poll,
    pub origin: Instant,
    pub inbox: Inbox,
    pub outgoing: Consumer<Outgoing>,
    pub status: Arc<Mutex<Status>>,
    pub next_rebind: Duration,
    pub moderation: Moderation,
}

impl NetworkThread {
    /// Runs until the game thread drops its end of the queues, or the socket fails.
    pub fn run(mut self) -> Result<(), UdpError> {
        let mut events = Events::with_capacity(4);
        let served = self.serve(&mut events);
        self.endpoint.close_all();
        served.and(self.flush(&mut events))
    }

    /// Waits for the socket to take the last datagrams. It ends, as they expire.
    fn flush(&mut self, events: &mut Events) -> Result<(), UdpError> {
        loop {
            let now = self.advance();
            if self.endpoint.flush(now) {
                return Ok(());
            }
            self.wait(events, FLUSH_INTERVAL)?;
        }
    }

    fn serve(&mut self, events: &mut Events) -> Result<(), UdpError> {
        let mut next = None;
        loop {
            if let Some(batch) = next.or_else(|| self.outgoing.filled.try_recv().ok()) {
                self.queue_batch(batch)?;
            }
            let mut timeout = self.step()?;
            next = match self.outgoing.filled.try_recv() {
                Ok(batch) => Some(batch),
                Err(TryRecvError::Empty) => None,
                Err(TryRecvError::Disconnected) => return Ok(()),
            };
            if next.is_some() {
                timeout = Duration::ZERO;
            }
            let received = self.endpoint.stats().datagrams_received;
            let peers = self.endpoint.peer_count();
            if let Some(pause) = self.moderation.pause(self.inbox.now, received, peers) {
                // The game thread ends it, so nothing waits to be sent.
                thread::park_timeout(pause.min(timeout));
                timeout = timeout.saturating_sub(pause);
            }
            self.wait(events, timeout)?;
        }
    }

    fn wait(&mut self, events: &mut Events, timeout: Duration) -> Result<(), UdpError> {
        let wire = self.endpoint.wire();
        let limit = (wire.prepare_to_wait(self.poll.registry())).map_err(UdpError::Socket)?;
        match self.poll.poll(events, Some(timeout.min(limit))) {
            Err(error) if error.kind() != ErrorKind::Interrupted => Err(UdpError::Socket(error)),
            _ => {
                let ours = events.iter().filter(|event| event.token() == SOCKET_TOKEN);
                ours.for_each(|event| wire.handle_event(event));
                Ok(())
            }
        }
    }

    fn advance(&mut self) -> Duration {
        let now = self.origin.elapsed();
        self.inbox.now = now;
        self.endpoint.wire().set_time(now);
        now
    }

    fn queue_batch(&mut self, batch: Batch<Outgoing>) -> Result<(), UdpError> {
        let mut bytes = &batch.bytes[..];
        for (index, item) in batch.items.iter().enumerate() {
            match *item {
                Outgoing::Datagram {
                    peer,
                    len,
                    reliable,
                    may_pad,
                } => {
                    let datagram;
                    (datagram, bytes) = bytes.split_at(len);
                    self.endpoint.send_with(peer, datagram, reliable, may_pad);
                }
                Outgoing::Close(peer) => self.endpoint.close(peer),
                Outgoing::Rebind => self.rebind(),
                #[cfg(feature = "fuzzing")]
                Outgoing::Fault(fault) => fault.inject(self.endpoint.wire()),
            }
            if (index + 1) % SEND_SLICE == 0 {
                self.endpoint.wire().assume_readable();
                self.step()?;
            }
        }
        self.outgoing.recycle(batch);
        Ok(())
    }

    fn step(&mut self) -> Result<Duration, UdpError> {
        let now = self.advance();
        let polled = self.endpoint.poll(now, &mut self.inbox);
        lock(&self.status).stats = UdpStats {
            path_errors: self.endpoint.wire().path_errors(),
            ..self.endpoint.stats()
        };
        self.inbox.publish();

        let wire = self.endpoint.wire();
        if let (Some(cause), Some(addr)) = (wire.take_path_error(), wire.server()) {
            // This fails one attempt at a handshake, and `connect` makes another.
            if !self.inbox.has_opened() {
                return Err(UdpError::Unreachable { addr, cause });
            }
            if is_address_lost(&cause) && now >= self.next_rebind {
                self.next_rebind = now + REBIND_INTERVAL;
                self.rebind();
            }
        }
        polled.map_err(UdpError::Socket)
    }

    /// On failure the old socket stays, and the session lives until it times out.
    fn rebind(&mut self) {
        let wire = self.endpoint.wire();
        match wire.reconnect(self.poll.registry()) {
            Ok(()) => lock(&self.status).local_addr = wire.local_addr(),
            Err(error) => tracing::warn!(%error, "cannot move to a new socket"),
        }
    }
}
