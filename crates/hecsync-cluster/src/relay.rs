//! A relay: the nodes of a world behind one UDP port.

use std::fmt;
use std::net::ToSocketAddrs;
use std::time::{Duration, Instant};

use hecsync::__cluster::{MAX_RELAY, RelayCore};
use hecsync::udp::UdpSettings;
use hecsync::{Protocol, ServerSettings, UdpServer};

use crate::bus::Bus;
use crate::packet::{Member, random};
use crate::upstream::{Frontend, Upstream};
use crate::{ClusterError, ClusterSettings, RelayEvent, nats};

/// Clients' datagrams are taken in at most this often, as each round goes through all clients.
const MIN_INTERVAL: Duration = Duration::from_millis(1);
const NUMBER_ATTEMPTS: usize = 8;

/// Serves a world to ordinary clients over UDP.
///
/// It needs none of the game's code: the nodes tell it the protocol, the interest policies, the
/// budget and the limits on clients' messages.
///
/// ```no_run
/// use std::time::Duration;
/// use hecsync_cluster::{ClusterSettings, Relay};
///
/// let cluster = ClusterSettings::new("nats://127.0.0.1:4222").world("arena");
/// let mut relay = Relay::bind(cluster, "0.0.0.0:7777")?;
/// loop {
///     for event in relay.poll(Duration::from_millis(100))? {
///         eprintln!("{event}");
///     }
/// }
/// # Ok::<(), hecsync_cluster::ClusterError>(())
/// ```
pub struct Relay {
    server: UdpServer,
    upstream: Upstream,
}

impl Relay {
    /// Joins a world, which need have no node yet, and listens on `addr`.
    ///
    /// # Errors
    ///
    /// If the broker cannot be reached, or the address cannot be bound.
    pub fn bind(cluster: ClusterSettings, addr: impl ToSocketAddrs) -> Result<Self, ClusterError> {
        Self::bind_with(
            cluster,
            addr,
            ServerSettings::default(),
            UdpSettings::default(),
        )
    }

    /// Like [`bind`](Self::bind). Of `settings` it uses the cap on connections, the time-outs, rate
    /// control, the history's memory and the thread pool; the nodes set the rest.
    pub fn bind_with(
        cluster: ClusterSettings,
        addr: impl ToSocketAddrs,
        settings: ServerSettings,
        udp: UdpSettings,
    ) -> Result<Self, ClusterError> {
        let nothing = Protocol::builder()
            .build()
            .expect("the empty protocol is valid");
        let mut server = UdpServer::bind_with(addr, nothing, settings, udp)?;
        let (process, timeout, wanted) = (random()?, cluster.timeout, cluster.relay_number);
        let mut bus = nats::connect(cluster, Member { process, number: 0 }, None)?;
        let number = claim_number(&mut bus, wanted)?;
        let upstream = Upstream::new(
            RelayCore::new(&mut server, number, timeout),
            bus,
            timeout,
            process,
        );
        Ok(Self { server, upstream })
    }

    /// The server that faces the clients, for its address, its key and its figures.
    pub fn server(&self) -> &UdpServer {
        &self.server
    }

    /// The numbers of the nodes that are part of the world.
    pub fn nodes(&self) -> impl Iterator<Item = u16> {
        self.upstream.core.nodes()
    }

    /// Relays for `duration`, or once if that is zero. Returns sooner if something has happened.
    /// It sleeps until a node or a client sends something, or a timer of a link is due.
    ///
    /// # Errors
    ///
    /// If the socket has failed, the broker refuses something, or its client has given up. A broker
    /// that is merely away is no error: the client reconnects.
    pub fn poll(&mut self, duration: Duration) -> Result<Vec<RelayEvent>, ClusterError> {
        let start = Instant::now();
        loop {
            let round = Instant::now();
            let events = self.server.receive(self.upstream.core.world())?;
            self.upstream.step(&mut self.server, events)?;
            let left = duration.saturating_sub(start.elapsed());
            if !self.upstream.events.is_empty() || left.is_zero() {
                return Ok(std::mem::take(&mut self.upstream.events));
            }
            let idle_time = self.upstream.idle_time(&self.server).min(left);
            self.upstream.bus.wait_with(&self.server, idle_time);
            if let Some(rest) = MIN_INTERVAL.min(idle_time).checked_sub(round.elapsed()) {
                self.upstream.bus.wait(rest);
            }
        }
    }

    /// Disconnects the clients, once their reliable data is through or after `deadline`.
    pub fn shutdown(mut self, deadline: Duration) -> Result<(), ClusterError> {
        self.server.shutdown(self.upstream.core.world(), deadline)?;
        Ok(())
    }
}

impl Frontend for UdpServer {
    fn now(&self) -> Duration {
        UdpServer::now(self)
    }

    fn flush(&mut self) {
        UdpServer::flush(self);
    }
}

/// Takes the wanted number or a random one, unless another relay answers to it.
fn claim_number(bus: &mut Bus, wanted: Option<u16>) -> Result<u16, ClusterError> {
    let (mut taken, mut number) = (Vec::new(), 0);
    // Relays that start together must hear each other.
    bus.set_present(true);
    for _ in 0..wanted.map_or(NUMBER_ATTEMPTS, |_| 1) {
        let start = (random()? % u64::from(MAX_RELAY)) as u16;
        let mut numbers = (0..MAX_RELAY).map(|step| (start + step) % MAX_RELAY + 1);
        number = wanted.or(numbers.find(|n| !taken.contains(n))).unwrap_or(1);
        bus.set_number(number);
        let relays = (bus.discover_members()?.into_iter()).filter(|one| one.config.is_none());
        taken = relays.map(|one| one.from.number).collect();
        if !taken.contains(&number) {
            return Ok(number);
        }
    }
    Err(ClusterError::NumberInUse {
        world: bus.world.clone(),
        role: "relay",
        number,
    })
}

/// Tells the nodes, which end its clients' sessions at once.
impl Drop for Relay {
    fn drop(&mut self) {
        self.upstream.reset_links();
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Relay")
            .field("world", &self.upstream.bus.world)
            .field("server", &self.server))
        .finish_non_exhaustive()
    }
}
