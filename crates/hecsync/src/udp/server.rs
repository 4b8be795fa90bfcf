//! A [`Server`] joined to a socket and a clock.

use std::any::Any;
use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crossbeam_channel::Select;
use hecs::World;
use rustc_hash::FxHashMap;

use super::acceptor::Acceptor;
use super::driver::{Driver, Event, SHUTDOWN_POLL};
use super::external::ExternalPeers;
use super::format::{LAMINAR_PLAIN, SERVER_HEADER, TAG};
use super::noise::Entropy;
use super::queue::Outgoing;
use super::session::PeerId;
use super::settings::{MIN_TIMEOUT, resolve};
use super::socket::UdpWire;
use super::{PublicKey, ServerKey, UdpError, UdpSettings, UdpStats};
use crate::{
    ConnectionId, DisconnectReason, Metrics, Protocol, Server, ServerEvent, ServerSettings,
    TransportTraits, transport,
};

const OVERHEAD: usize = SERVER_HEADER + LAMINAR_PLAIN.len() + TAG;
/// Sessions beyond the cap on connections, for those that are being told why they end.
const SPARE_PEERS: usize = 64;

/// A [`Server`] on a UDP port, with a thread that encrypts, sends and keeps connections alive.
///
/// It dereferences to the server, and supplies the time to the calls that need it. Dropping it
/// gets the clients' reliable data through within the [linger](UdpSettings::linger), tells them,
/// ends the thread and frees the port. [`shutdown`](Self::shutdown) also sends the calls that wait
/// for a tick, and clears the world.
///
/// ```
/// use hecsync::{Protocol, Replicated, UdpClient, UdpServer, hecs::World};
/// use std::time::Duration;
///
/// let protocol = Protocol::builder().build()?;
/// let mut server = UdpServer::bind("127.0.0.1:0", protocol.clone())?;
/// let mut client = UdpClient::connect(server.local_addr(), protocol)?;
/// let (mut world, mut copy) = (World::new(), World::new());
/// world.spawn((Replicated::new(),));
///
/// while copy.is_empty() {
///     server.receive(&mut world)?;
///     server.tick(&mut world);
///     client.wait(Duration::from_millis(33));
///     client.receive(&mut copy);
/// #   assert!(client.now() < Duration::from_secs(30));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct UdpServer {
    server: Server,
    driver: Driver,
    public_key: PublicKey,
    connections: FxHashMap<PeerId, ConnectionId>,
    peers: FxHashMap<ConnectionId, PeerId>,
    external: ExternalPeers,
    /// Whether the server has been given datagrams since the last `receive`.
    unread: bool,
    health: Health,
    linger: Duration,
}

enum Health {
    Working,
    Failed(UdpError),
    Reported(String),
}

impl UdpServer {
    /// Listens on `addr` with the default settings. Port 0 picks a free port, and `[::]` takes
    /// both IPv4 and IPv6 where the system allows.
    pub fn bind(addr: impl ToSocketAddrs, protocol: Protocol) -> Result<Self, UdpError> {
        Self::bind_with(
            addr,
            protocol,
            ServerSettings::default(),
            UdpSettings::default(),
        )
    }

    /// Like [`bind`](Self::bind), with settings. Of a name's addresses it takes the first that
    /// this machine has.
    pub fn bind_with(
        addr: impl ToSocketAddrs,
        protocol: Protocol,
        mut settings: ServerSettings,
        udp: UdpSettings,
    ) -> Result<Self, UdpError> {
        let addrs = resolve(addr)?;
        let mut wire = UdpWire::bind(addrs[0], udp.socket_buffer_bytes);
        for &addr in &addrs[1..] {
            // A port in use stays an error, or two servers would split the name between them.
            if matches!(&wire, Err(UdpError::Bind { cause, .. }) if cause.kind() != std::io::ErrorKind::AddrInUse)
            {
                wire = UdpWire::bind(addr, udp.socket_buffer_bytes);
            }
        }
        let key = udp.key.clone().map_or_else(ServerKey::generate, Ok)?;
        let public_key = key.public_key();
        let max_peers = settings.max_connections.saturating_add(SPARE_PEERS);
        let acceptor =
            Acceptor::new(key, max_peers, &udp, Entropy::System).map_err(UdpError::crypto)?;
        let driver = Driver::spawn(wire?, acceptor, settings.timeout.max(MIN_TIMEOUT))?;

        settings.stopwatch.get_or_insert(stopwatch);
        let traits = TransportTraits::default()
            .authenticated(true)
            .resending(udp.laminar_reliable)
            .overhead_bytes(OVERHEAD as u16);
        Ok(Self {
            server: Server::new(protocol, settings.transport(traits)),
            external: ExternalPeers::new(
                driver.origin(),
                max_peers,
                udp.max_connections_per_address,
            ),
            driver,
            public_key,
            connections: FxHashMap::default(),
            peers: FxHashMap::default(),
            unread: false,
            health: Health::Working,
            linger: udp.linger,
        })
    }

    /// Handles what clients sent, answers them, and returns what happened. See [`Server::receive`].
    ///
    /// # Errors
    ///
    /// If the socket or the network thread has failed, which ends every connection. The next call
    /// returns their events, and later ones fail again.
    pub fn receive(&mut self, world: &mut World) -> Result<Vec<ServerEvent>, UdpError> {
        self.receive_with(world, &mut ())
    }

    /// Like [`receive`](Self::receive), with the game state that handlers and hooks are given.
    pub fn receive_with<G: Any>(
        &mut self,
        world: &mut World,
        game: &mut G,
    ) -> Result<Vec<ServerEvent>, UdpError> {
        self.feed();
        self.unread = false;
        self.take_failure()?;
        let events = self.server.receive_with(self.driver.now(), world, game);
        self.flush();
        match &self.health {
            Health::Reported(cause) if events.is_empty() => Err(UdpError::Down(cause.clone())),
            _ => Ok(events),
        }
    }

    /// Captures the world as the next tick, and sends it. See [`Server::tick`].
    pub fn tick(&mut self, world: &mut World) {
        self.feed();
        self.server.tick(self.driver.now(), world);
        self.flush();
    }

    /// Like [`tick`](Self::tick), for a game that numbers its ticks itself.
    pub fn tick_at(&mut self, world: &mut World, tick: u64) {
        self.feed();
        self.server.tick_at(self.driver.now(), world, tick);
        self.flush();
    }

    /// Sends the datagrams that are due. The calls above end with this.
    pub fn flush(&mut self) {
        self.server
            .transmit(self.driver.now(), |connection, datagram| {
                match self.peers.get(&connection) {
                    Some(&peer) => self.driver.push_datagram(peer, datagram),
                    None => self.external.send(connection, datagram),
                }
            });
        self.external.flush();
        while let Some(connection) = self.server.poll_closed() {
            if let Some(peer) = self.peers.remove(&connection) {
                self.connections.remove(&peer);
                self.driver.push(Outgoing::Close(peer));
            }
            self.external.remove(connection);
        }
        self.driver.flush();
    }

    /// Blocks until something has arrived for [`receive`](Self::receive), or for `timeout` at
    /// most. Returns whether something has.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        self.unread || self.wait_for(Select::new(), timeout)
    }

    /// Like [`wait`](Self::wait), but also returns once `other` has a message.
    #[cfg(feature = "cluster")]
    #[doc(hidden)]
    pub fn wait_with<T>(&self, other: &crossbeam_channel::Receiver<T>, timeout: Duration) {
        if !self.unread {
            let mut others = Select::new();
            others.recv(other);
            self.wait_for(others, timeout);
        }
    }

    fn wait_for<'a>(&'a self, mut others: Select<'a>, timeout: Duration) -> bool {
        others.recv(&self.external.woken);
        self.driver.wait_with(others, timeout)
    }

    /// What [another transport](transport) adds its peers with.
    pub fn acceptor(&self) -> transport::Acceptor {
        self.external.acceptor()
    }

    /// Starts to stop the server without blocking. See [`Server::stop`].
    pub fn stop(&mut self, world: &mut World) {
        self.feed();
        self.server.stop(self.driver.now(), world);
        self.flush();
    }

    /// [Stops](Server::stop) the server, and blocks until every client has had its reliable data
    /// and been told, or for `deadline` at most. Returns whether no connection was left by then.
    /// Dropping it afterwards waits no more.
    pub fn shutdown(&mut self, world: &mut World, deadline: Duration) -> Result<bool, UdpError> {
        let end = self.now().saturating_add(deadline);
        self.linger = Duration::ZERO;
        self.stop(world);
        self.run_links(end, Server::is_drained)
    }

    /// The time since it was bound: the `now` that the server is given.
    pub fn now(&self) -> Duration {
        self.driver.now()
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.driver.local_addr()
    }

    /// The key that clients can [pin](UdpSettings::pin).
    pub fn public_key(&self) -> PublicKey {
        self.public_key
    }

    /// The latest address that a connection has proved, or the one that its transport gave.
    pub fn peer_addr(&self, connection: ConnectionId) -> Option<SocketAddr> {
        match self.peers.get(&connection) {
            Some(&peer) => self.driver.peer_addr(peer),
            None => self.external.addr(connection),
        }
    }

    /// What the UDP transport has sent, received and dropped.
    pub fn transport_stats(&self) -> UdpStats {
        self.driver.stats()
    }

    /// Like [`Server::metrics`], with the transport's own causes of drops.
    pub fn metrics(&self) -> Metrics {
        let UdpStats {
            dropped,
            send_failures,
            ..
        } = self.transport_stats();
        Server::metrics(self).with_drops([
            ("foreign", dropped.foreign),
            ("wire_version", dropped.wire_version),
            ("bad_cookie", dropped.bad_cookie),
            ("over_limit", dropped.over_limit),
            ("unknown_connection", dropped.unknown_connection),
            ("unauthentic", dropped.unauthentic),
            ("replayed", dropped.replayed),
            ("malformed", dropped.malformed),
            ("queue_full", dropped.queue_full + self.external.dropped()),
            ("send_failed", send_failures),
        ])
    }

    /// Makes the network thread fail.
    #[cfg(feature = "fuzzing")]
    #[doc(hidden)]
    pub fn inject_fault(&mut self, fault: super::testing::Fault) {
        self.driver.push(Outgoing::Fault(fault));
        self.driver.flush();
    }

    /// Keeps the links going until they are `done`, or until the time `end`.
    fn run_links(
        &mut self,
        end: Duration,
        done: impl Fn(&Server) -> bool,
    ) -> Result<bool, UdpError> {
        loop {
            self.take_failure()?;
            let left = end.saturating_sub(self.now());
            if done(&self.server) || left.is_zero() {
                return Ok(done(&self.server));
            }
            self.wait_for(Select::new(), left.min(SHUTDOWN_POLL));
            self.feed();
            self.flush();
        }
    }

    /// Gives the server all that has arrived, so that a blocked game thread times nobody out.
    fn feed(&mut self) {
        let now = self.driver.now();
        self.unread |= self.external.feed(&mut self.server, now);
        let drained = self.driver.drain(|peer, event| {
            self.unread |= !matches!(event, Event::Datagram(_, []));
            match (event, self.connections.get(&peer).copied()) {
                (Event::Opened(_), _) => {
                    let connection = self.server.accept(now);
                    self.connections.insert(peer, connection);
                    self.peers.insert(connection, peer);
                }
                (Event::Datagram(at, bytes), Some(connection)) => {
                    self.server.handle_datagram(at, connection, bytes)
                }
                (Event::Ended(end), Some(connection)) => {
                    self.connections.remove(&peer);
                    self.peers.remove(&connection);
                    self.server
                        .transport_closed(connection, end.into_reason(DisconnectReason::Left));
                }
                (_, None) => {}
            }
        });
        if let Err(error) = drained {
            self.connections.clear();
            let external = Vec::from_iter(self.external.connections());
            for connection in self
                .peers
                .drain()
                .map(|(connection, _)| connection)
                .chain(external)
            {
                self.external.remove(connection);
                self.server
                    .transport_closed(connection, DisconnectReason::Transport(error.to_string()));
            }
            (self.health, self.unread) = (Health::Failed(error), true);
        }
    }

    fn take_failure(&mut self) -> Result<(), UdpError> {
        match std::mem::replace(&mut self.health, Health::Working) {
            Health::Failed(error) => {
                self.health = Health::Reported(error.to_string());
                Err(error)
            }
            health => {
                self.health = health;
                Ok(())
            }
        }
    }
}

fn stopwatch() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

impl Deref for UdpServer {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for UdpServer {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}

impl Drop for UdpServer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        self.feed();
        // The transport's close says that the server stopped. Only a link's can give another reason.
        // Another transport has no such close, and its thread may end with the process.
        let is_ending = self.server.connections.all().iter().any(|c| c.is_ending());
        let done = match is_ending || self.external.connections().next().is_some() {
            true => Server::is_drained,
            false => Server::is_flushed,
        };
        // The links' own deadlines count from this time.
        self.server.timeline.now = self.now();
        for connection in self
            .peers
            .keys()
            .copied()
            .chain(self.external.connections())
        {
            (self.server).end(connection, DisconnectReason::ServerStopped, true);
        }
        self.server.finish_endings_without_world();
        self.flush();
        let end = self.now().saturating_add(self.linger);
        if let Err(error) = self.run_links(end, done) {
            tracing::warn!(%error, "the transport had failed");
        }
    }
}

impl fmt::Debug for UdpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UdpServer")
            .field("local_addr", &self.local_addr())
            .field("server", &self.server)
            .finish_non_exhaustive()
    }
}
