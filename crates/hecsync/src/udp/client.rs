//! A [`Client`] joined to a socket and a clock.

use std::any::Any;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use hecs::World;

use super::dialer::{Dialer, SERVER};
use super::driver::{Driver, Event, SHUTDOWN_POLL};
use super::format::{CLIENT_HEADER, LAMINAR_PLAIN, TAG};
use super::noise::Entropy;
use super::queue::Outgoing;
use super::session::{End, PeerInfo};
use super::settings::{MIN_TIMEOUT, resolve};
use super::socket::UdpWire;
use super::{PublicKey, UdpError, UdpSettings, UdpStats};
use crate::{Client, ClientEvent, ClientSettings, DisconnectReason, Protocol, TransportTraits};

const OVERHEAD: usize = CLIENT_HEADER + LAMINAR_PLAIN.len() + TAG;
/// How long a closed port is tried again, for a server that is just starting.
const REFUSAL_GRACE: Duration = Duration::from_secs(2);
const REFUSAL_PAUSE: Duration = Duration::from_millis(50);

/// A [`Client`] on UDP, with a thread that encrypts, sends and keeps the connection alive.
///
/// It dereferences to the client, and supplies the time to the calls that need it. Once
/// connected, any failure comes as [`ClientEvent::Disconnected`]. Dropping it is a
/// [`shutdown`](Self::shutdown) within the [linger](UdpSettings::linger), and ends the thread.
///
/// ```no_run
/// use hecsync::{Protocol, UdpClient, hecs::World};
/// use std::time::Duration;
///
/// let mut client = UdpClient::connect("127.0.0.1:7777", Protocol::builder().build()?)?;
/// let mut world = World::new();
/// while !client.is_disconnected() {
///     client.wait(Duration::from_millis(16));
///     for event in client.receive(&mut world) {
///         println!("{event:?}");
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct UdpClient {
    client: Client,
    driver: Driver,
    server: PeerInfo,
    released: bool,
    linger: Duration,
}

impl UdpClient {
    /// Connects with the default settings.
    ///
    /// It blocks for the key exchange, two round trips, which the server's network thread answers
    /// whatever its game thread does. Approval follows, as [`ClientEvent::Connected`] or
    /// [`ClientEvent::Disconnected`].
    ///
    /// # Errors
    ///
    /// If the port stays closed for 2 s, nothing answers within the client's
    /// [timeout](ClientSettings::timeout), or the server has another wire version or key.
    pub fn connect(addr: impl ToSocketAddrs, protocol: Protocol) -> Result<Self, UdpError> {
        Self::connect_with(
            addr,
            protocol,
            ClientSettings::default(),
            UdpSettings::default(),
        )
    }

    /// Like [`connect`](Self::connect), with settings. A name's addresses are tried in turn.
    pub fn connect_with(
        addr: impl ToSocketAddrs,
        protocol: Protocol,
        settings: ClientSettings,
        udp: UdpSettings,
    ) -> Result<Self, UdpError> {
        let (driver, server) = dial_any(&resolve(addr)?, settings.timeout, &udp)?;
        let traits = TransportTraits::default()
            .authenticated(true)
            .resending(server.ordered)
            .overhead_bytes(OVERHEAD as u16);
        let client = Client::new(protocol, settings.transport(traits));
        let mut connected = Self {
            client,
            driver,
            server,
            released: false,
            linger: udp.linger,
        };
        connected.send_due();
        Ok(connected)
    }

    /// Applies all that has come to `world`, acknowledges it, and returns what happened.
    /// See [`Client::receive`].
    pub fn receive(&mut self, world: &mut World) -> Vec<ClientEvent> {
        self.receive_with(world, &mut ())
    }

    /// Like [`receive`](Self::receive), with the game state that handlers and hooks are given.
    pub fn receive_with<G: Any>(&mut self, world: &mut World, game: &mut G) -> Vec<ClientEvent> {
        self.feed();
        let events = self.client.receive_with(self.driver.now(), world, game);
        self.send_due();
        events
    }

    /// Like [`receive`](Self::receive), but stops at the next whole tick. If the last event is
    /// [`ClientEvent::Tick`], call it again before waiting. See [`Client::receive_tick`].
    pub fn receive_tick(&mut self, world: &mut World) -> Vec<ClientEvent> {
        self.receive_tick_with(world, &mut ())
    }

    /// Like [`receive_tick`](Self::receive_tick), with game state.
    pub fn receive_tick_with<G: Any>(
        &mut self,
        world: &mut World,
        game: &mut G,
    ) -> Vec<ClientEvent> {
        self.feed();
        let events = self
            .client
            .receive_tick_with(self.driver.now(), world, game);
        self.send_due();
        events
    }

    /// Runs the ticks that are due, and sends their input. See [`Client::predict`].
    pub fn predict(&mut self, world: &mut World) -> Vec<ClientEvent> {
        self.predict_with(world, &mut ())
    }

    /// Like [`predict`](Self::predict), with the game state that the step function is given.
    pub fn predict_with<G: Any>(&mut self, world: &mut World, game: &mut G) -> Vec<ClientEvent> {
        let events = self.client.predict_with(self.driver.now(), world, game);
        self.send_due();
        events
    }

    /// Sends its writes, calls and messages now. See [`Client::flush`].
    pub fn flush(&mut self, world: &World) {
        self.client.flush(self.driver.now(), world);
        self.send_due();
    }

    /// Blocks until something has arrived for [`receive`](Self::receive), or for `timeout` at
    /// most. Returns whether something has.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        self.driver.wait(timeout)
    }

    /// [Disconnects](Client::disconnect), and blocks until the server has had the reliable data
    /// and been told, or for `deadline` at most. Returns whether the connection had ended by then.
    /// The next `receive` despawns the replicas. Dropping it afterwards waits no more.
    pub fn shutdown(&mut self, world: &World, deadline: Duration) -> bool {
        self.flush(world);
        self.linger = Duration::ZERO;
        self.leave(deadline, Client::is_drained)
    }

    /// Moves to a new socket and keeps the connection. Call it when the system reports a change of
    /// network; it happens by itself if the old socket can no longer send.
    pub fn rebind(&mut self) {
        self.driver.push(Outgoing::Rebind);
        self.driver.flush();
    }

    /// The time since it began to connect: the `now` that the client is given.
    pub fn now(&self) -> Duration {
        self.driver.now()
    }

    /// The address of its socket.
    pub fn local_addr(&self) -> SocketAddr {
        self.driver.local_addr()
    }

    /// The address that it connected to.
    pub fn server_addr(&self) -> SocketAddr {
        self.server.addr
    }

    /// The key that the server proved it holds, which can be kept to [pin](UdpSettings::pin).
    pub fn server_key(&self) -> PublicKey {
        self.server.server_key
    }

    /// What the transport has sent, received and dropped.
    pub fn transport_stats(&self) -> UdpStats {
        self.driver.stats()
    }

    /// Makes the network thread fail.
    #[cfg(feature = "fuzzing")]
    #[doc(hidden)]
    pub fn inject_fault(&mut self, fault: super::testing::Fault) {
        self.driver.push(Outgoing::Fault(fault));
        self.driver.flush();
    }

    /// Disconnects, and keeps the link going until it is `done` or `limit` has passed.
    fn leave(&mut self, limit: Duration, done: fn(&Client) -> bool) -> bool {
        let start = self.now();
        // The link's own deadline counts from the last time that the client was given.
        self.feed();
        self.client.disconnect_without_world();
        loop {
            self.send_due();
            let left = limit.saturating_sub(self.now() - start);
            if done(&self.client) || left.is_zero() {
                return done(&self.client);
            }
            self.driver.wait(left.min(SHUTDOWN_POLL));
            self.feed();
        }
    }

    /// Gives the client all that has arrived, so that a blocked game thread does not time out.
    fn feed(&mut self) {
        let drained = self.driver.drain(|_, event| match event {
            Event::Opened(_) => {}
            Event::Datagram(at, bytes) => self.client.handle_datagram(at, bytes),
            Event::Ended(end) => self
                .client
                .transport_closed(end.into_reason(DisconnectReason::ServerStopped)),
        });
        if let Err(error) = drained {
            self.client
                .transport_closed(DisconnectReason::Transport(error.to_string()));
        }
    }

    fn send_due(&mut self) {
        self.client.transmit(self.driver.now(), |datagram| {
            self.driver.push_datagram(SERVER, datagram);
        });
        if self.client.is_drained() && !std::mem::replace(&mut self.released, true) {
            self.driver.push(Outgoing::Close(SERVER));
        }
        self.driver.flush();
    }
}

fn dial_any(
    addrs: &[SocketAddr],
    timeout: Duration,
    udp: &UdpSettings,
) -> Result<(Driver, PeerInfo), UdpError> {
    let start = Instant::now();
    let connect_timeout = timeout / u32::try_from(addrs.len()).unwrap_or(u32::MAX);
    let mut attempt = 0;
    loop {
        let result = dial(addrs[attempt % addrs.len()], connect_timeout, timeout, udp);
        let unanswered = matches!(
            result,
            Err(UdpError::Unreachable { .. } | UdpError::NoAnswer { .. } | UdpError::Bind { .. })
        );
        attempt += 1;
        let tried_all = attempt % addrs.len() == 0;
        if !unanswered || tried_all && start.elapsed() >= REFUSAL_GRACE.min(timeout) {
            return result;
        }
        if tried_all {
            thread::sleep(REFUSAL_PAUSE);
        }
    }
}

fn dial(
    addr: SocketAddr,
    connect_timeout: Duration,
    timeout: Duration,
    udp: &UdpSettings,
) -> Result<(Driver, PeerInfo), UdpError> {
    let wire = UdpWire::connect(addr, udp.socket_buffer_bytes)?;
    let dialer = Dialer::new(addr, udp.pinned, connect_timeout, Entropy::System)
        .map_err(UdpError::crypto)?;
    let mut driver = Driver::spawn(wire, dialer, timeout.max(MIN_TIMEOUT))?;
    // The first batch holds the outcome, which the dialer's timeout bounds. The server sends
    // nothing until the client has answered its welcome, so its datagrams come in later batches.
    let cause = std::io::ErrorKind::ConnectionAborted.into();
    let mut outcome = Err(UdpError::Unreachable { addr, cause });
    driver.read_next(|_, event| match event {
        Event::Opened(info) => outcome = Ok(info),
        Event::Ended(End::Failed(error)) => outcome = Err(*error),
        Event::Ended(_) | Event::Datagram(..) => {}
    })?;
    Ok((driver, outcome?))
}

impl Deref for UdpClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for UdpClient {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

impl Drop for UdpClient {
    fn drop(&mut self) {
        if !thread::panicking() {
            // Before it is accepted, a client has sent nothing of the game's.
            let linger = (self.client.connection()).map_or(Duration::ZERO, |_| self.linger);
            self.leave(linger, Client::is_flushed);
        }
    }
}

impl fmt::Debug for UdpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UdpClient")
            .field("server_addr", &self.server.addr)
            .field("client", &self.client)
            .finish_non_exhaustive()
    }
}
