//! The network thread. It sleeps until the socket, the game thread or a timer needs it.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::TryRecvError;
use mio::{Events, Poll};

use super::laminar::Endpoint;
use super::queue::{Batch, Consumer, Inbox, Outgoing, lock};
use super::socket::{SOCKET_TOKEN, UdpWire};
use super::{UdpError, UdpStats};

/// Datagrams sent between two looks at the socket, so that a large tick does not starve it.
const SEND_SLICE: usize = 256;
const REBIND_INTERVAL: Duration = Duration::from_secs(1);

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
}

impl NetworkThread {
    /// Runs until the game thread drops its end of the queues, or the socket fails.
    pub fn run(mut self) -> Result<(), UdpError> {
        let result = self.serve();
        self.endpoint.abort();
        result
    }

    fn serve(&mut self) -> Result<(), UdpError> {
        let mut events = Events::with_capacity(4);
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
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() != ErrorKind::Interrupted => {
                    return Err(UdpError::Socket(error));
                }
                _ => {}
            }
            self.endpoint.wire().readable |=
                events.iter().any(|event| event.token() == SOCKET_TOKEN);
        }
    }

    fn queue_batch(&mut self, batch: Batch<Outgoing>) -> Result<(), UdpError> {
        let mut bytes = &batch.bytes[..];
        for (index, item) in batch.items.iter().enumerate() {
            match *item {
                Outgoing::Datagram {
                    peer,
                    len,
                    reliable,
                } => {
                    let datagram;
                    (datagram, bytes) = bytes.split_at(len);
                    self.endpoint.send(peer, datagram, reliable);
                }
                Outgoing::Close(peer) => self.endpoint.close(peer),
                Outgoing::Rebind => self.rebind(),
                #[cfg(feature = "fuzzing")]
                Outgoing::Fault(fault) => fault.inject(self.endpoint.wire()),
            }
            if (index + 1) % SEND_SLICE == 0 {
                self.endpoint.wire().readable = true;
                self.step()?;
            }
        }
        self.outgoing.recycle(batch);
        Ok(())
    }

    fn step(&mut self) -> Result<Duration, UdpError> {
        let now = self.origin.elapsed();
        self.inbox.now = now;
        let polled = self.endpoint.poll(now, &mut self.inbox);
        lock(&self.status).stats = self.endpoint.stats();
        self.inbox.publish();

        let wire = self.endpoint.wire();
        if let (Some(cause), Some(addr)) = (wire.path_error.take(), wire.server()) {
            if !self.inbox.has_peers() {
                return Err(UdpError::Unreachable { addr, cause });
            }
            // These are how a socket says that its own address has gone.
            let stranded = matches!(
                cause.kind(),
                ErrorKind::NetworkUnreachable
                    | ErrorKind::NetworkDown
                    | ErrorKind::AddrNotAvailable
                    | ErrorKind::InvalidInput
            );
            if stranded && now >= self.next_rebind {
                self.next_rebind = now + REBIND_INTERVAL;
                self.rebind();
            }
        }
        polled.map_err(UdpError::Socket)
    }

    /// On failure the old socket stays, and the session lives until it times out.
    fn rebind(&mut self) {
        let wire = self.endpoint.wire();
        match wire
            .reconnect(self.poll.registry())
            .and_then(|()| wire.local_addr().map_err(UdpError::Socket))
        {
            Ok(addr) => lock(&self.status).local_addr = addr,
            Err(error) => tracing::warn!(%error, "cannot move to a new socket"),
        }
    }
}
