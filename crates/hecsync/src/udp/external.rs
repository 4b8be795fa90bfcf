//! Peers of other transports: the handles that those hold, and the queue to the game thread.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use crossbeam_channel::{Receiver, Sender, bounded};
use rustc_hash::FxHashMap;

use super::UdpError;
use super::driver::CLIENT_QUEUE_BYTES;
use super::hosts::{Host, HostCounts};
use super::queue::{Batch, charge, has_room, lock};
use crate::{ConnectionId, Datagram, DisconnectReason, Server, TransportTraits};

/// Where the server puts one peer's datagrams. It is called on the game thread, so it must not block.
///
/// It is dropped once the connection has had its last datagram, or the server is gone. The
/// transport should then send what it holds, and close.
pub trait Sink: Send + 'static {
    /// Takes a datagram. Drop it rather than hold it for long: the server sends again what is still
    /// needed, with the newest state.
    fn send(&mut self, datagram: Datagram<'_>);

    /// Follows each run of datagrams.
    fn flush(&mut self) {}
}

/// Adds peers to a server, from any thread. See [the module](crate::transport) for an example.
#[derive(Clone)]
pub struct Acceptor(Arc<Shared>);

/// One peer of a transport. Dropping it tells the server that the peer is lost.
pub struct Peer {
    shared: Arc<Shared>,
    key: u64,
}

struct Shared {
    queue: Mutex<Queue>,
    wake: Sender<()>,
    origin: Instant,
    max_peers: usize,
    max_per_host: usize,
}

#[derive(Default)]
struct Queue {
    batch: Batch<Arrival>,
    /// What the batch's datagrams are charged.
    charged: usize,
    /// A peer stays until the game thread is done with it, which bounds opens and ends too.
    peers: FxHashMap<u64, Gauge>,
    hosts: HostCounts,
    last_key: u64,
    dropped: u64,
    is_stopped: bool,
}

struct Gauge {
    host: Option<Host>,
    charged: usize,
    /// When a datagram came that was empty, or had no room.
    heard: Option<Duration>,
}

enum Arrival {
    Opened(TransportTraits, Route),
    Datagram { key: u64, at: Duration, len: usize },
    Ended(u64, DisconnectReason),
}

struct Route {
    key: u64,
    addr: Option<SocketAddr>,
    /// Never locked: it only keeps the server `Sync`.
    sink: Mutex<Box<dyn Sink>>,
    needs_flush: bool,
}

impl Route {
    fn sink(&mut self) -> &mut dyn Sink {
        &mut **self.sink.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shared {
    fn push(&self, queue: &mut Queue, arrival: Arrival) {
        queue.batch.items.push(arrival);
        // If it is full, the game thread has been woken already.
        let _ = self.wake.try_send(());
    }
}

impl Acceptor {
    /// Opens a connection. With an `addr`, the peer counts against
    /// [the cap for its address](super::UdpSettings::max_connections_per_address).
    ///
    /// # Errors
    ///
    /// With the reason to give the peer, if the server is gone or a cap is reached.
    pub fn accept(
        &self,
        addr: Option<SocketAddr>,
        traits: TransportTraits,
        sink: impl Sink,
    ) -> Result<Peer, DisconnectReason> {
        let (shared, host) = (
            &*self.0,
            addr.map(Host::of).filter(|host| !host.is_loopback()),
        );
        let mut queue = lock(&shared.queue);
        if queue.is_stopped {
            return Err(DisconnectReason::ServerStopped);
        } else if queue.peers.len() >= shared.max_peers {
            return Err(DisconnectReason::ServerFull);
        } else if host.is_some_and(|host| queue.hosts.get(host) >= shared.max_per_host) {
            return Err(DisconnectReason::Transport(
                UdpError::TooManyConnections.to_string(),
            ));
        }
        queue.last_key += 1;
        let key = queue.last_key;
        host.into_iter().for_each(|host| queue.hosts.add(host));
        queue.peers.insert(
            key,
            Gauge {
                host,
                charged: 0,
                heard: None,
            },
        );
        let route = Route {
            key,
            addr,
            sink: Mutex::new(Box::new(sink)),
            needs_flush: false,
        };
        shared.push(&mut queue, Arrival::Opened(traits, route));
        Ok(Peer {
            shared: Arc::clone(&self.0),
            key,
        })
    }
}

impl Peer {
    /// Queues a datagram for the server. It never waits: past the peer's share of the queue, the
    /// datagram is dropped and counted. On an [authenticated](TransportTraits::authenticated)
    /// transport, an empty one says that the peer is alive.
    pub fn deliver(&self, bytes: &[u8]) {
        let (key, at, len) = (self.key, self.shared.origin.elapsed(), bytes.len());
        let queue = &mut *lock(&self.shared.queue);
        let Some(gauge) = queue.peers.get_mut(&key) else {
            return;
        };
        if len == 0 || !has_room((gauge.charged + len, CLIENT_QUEUE_BYTES), queue.charged) {
            gauge.heard = Some(at);
            queue.dropped += u64::from(len > 0);
            return;
        }
        gauge.charged += charge(len);
        queue.charged += charge(len);
        queue.batch.bytes.extend_from_slice(bytes);
        self.shared.push(queue, Arrival::Datagram { key, at, len });
    }

    /// Tells the server that the peer is gone, and why.
    pub fn close(mut self, reason: DisconnectReason) {
        self.end(reason);
    }

    fn end(&mut self, reason: DisconnectReason) {
        // No peer has the key zero, so this happens once.
        let (key, queue) = (mem::take(&mut self.key), &mut *lock(&self.shared.queue));
        if queue.peers.contains_key(&key) {
            self.shared.push(queue, Arrival::Ended(key, reason));
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.end(DisconnectReason::Transport(
            "the connection was lost".into(),
        ));
    }
}

/// The game thread's end.
pub(super) struct ExternalPeers {
    shared: Arc<Shared>,
    /// Has a message while something waits in the queue.
    pub woken: Receiver<()>,
    connections: FxHashMap<u64, ConnectionId>,
    routes: FxHashMap<ConnectionId, Route>,
}

impl ExternalPeers {
    pub fn new(origin: Instant, max_peers: usize, max_per_host: usize) -> Self {
        let (wake, woken) = bounded(1);
        let queue = Mutex::default();
        Self {
            shared: Arc::new(Shared {
                queue,
                wake,
                origin,
                max_peers,
                max_per_host,
            }),
            woken,
            connections: FxHashMap::default(),
            routes: FxHashMap::default(),
        }
    }

    pub fn acceptor(&self) -> Acceptor {
        Acceptor(Arc::clone(&self.shared))
    }

    pub fn addr(&self, connection: ConnectionId) -> Option<SocketAddr> {
        self.routes.get(&connection)?.addr
    }

    /// The datagrams that found no room in the queue.
    pub fn dropped(&self) -> u64 {
        lock(&self.shared.queue).dropped
    }

    /// Gives the server what has arrived, and returns whether anything had.
    pub fn feed(&mut self, server: &mut Server, now: Duration) -> bool {
        let (batch, heard) = {
            let queue = &mut *lock(&self.shared.queue);
            let _ = self.woken.try_recv();
            queue.charged = 0;
            let heard = queue.peers.iter_mut().filter_map(|(&key, gauge)| {
                gauge.charged = 0;
                Some((key, gauge.heard.take()?))
            });
            (mem::take(&mut queue.batch), Vec::from_iter(heard))
        };
        let (mut bytes, has_arrivals) = (&batch.bytes[..], !batch.items.is_empty());
        for arrival in batch.items {
            match arrival {
                Arrival::Opened(traits, route) => {
                    let connection = server.accept_with(now, traits);
                    self.connections.insert(route.key, connection);
                    self.routes.insert(connection, route);
                }
                Arrival::Datagram { key, at, len } => {
                    let datagram;
                    (datagram, bytes) = bytes.split_at(len);
                    if let Some(&connection) = self.connections.get(&key) {
                        server.handle_datagram(at, connection, datagram);
                    }
                }
                Arrival::Ended(key, reason) => {
                    if let Some(&connection) = self.connections.get(&key) {
                        server.transport_closed(connection, reason);
                        self.remove(connection);
                    }
                }
            }
        }
        for (key, at) in heard {
            if let Some(&connection) = self.connections.get(&key) {
                server.handle_datagram(at, connection, &[]);
            }
        }
        has_arrivals
    }

    pub fn send(&mut self, connection: ConnectionId, datagram: Datagram<'_>) {
        if let Some(route) = self.routes.get_mut(&connection) {
            route.sink().send(datagram);
            route.needs_flush = true;
        }
    }

    pub fn flush(&mut self) {
        for route in self.routes.values_mut() {
            if mem::take(&mut route.needs_flush) {
                route.sink().flush();
            }
        }
    }

    pub fn remove(&mut self, connection: ConnectionId) {
        // The sink may own its peer, so it is dropped after the lock is given back.
        if let Some(route) = self.routes.remove(&connection) {
            self.connections.remove(&route.key);
            let queue = &mut *lock(&self.shared.queue);
            let host = queue.peers.remove(&route.key).and_then(|gauge| gauge.host);
            host.into_iter().for_each(|host| queue.hosts.remove(host));
        }
    }

    pub fn connections(&self) -> impl Iterator<Item = ConnectionId> {
        self.routes.keys().copied()
    }
}

impl Drop for ExternalPeers {
    fn drop(&mut self) {
        let stopped = Queue {
            is_stopped: true,
            ..Queue::default()
        };
        // As in `remove`, its sinks outlive the lock.
        let unread = mem::replace(&mut *lock(&self.shared.queue), stopped);
        drop(unread);
    }
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acceptor").finish_non_exhaustive()
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peer").finish_non_exhaustive()
    }
}
