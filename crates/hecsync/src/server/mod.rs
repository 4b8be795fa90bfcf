//! The server: no socket, no clock, no thread of its own.

mod calls;
#[cfg_attr(not(feature = "cluster"), path = "no_cluster.rs")]
pub(crate) mod cluster;
mod connection;
mod entities;
mod event;
mod frame;
mod inbox;
mod players;
mod scenes;
mod settings;
mod stats;

use std::any::{Any, TypeId};
use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use hecs::{Entity, World};
use rustc_hash::FxHashMap;

pub use event::ServerEvent;
pub use players::OldPlayer;
pub use settings::{Approval, ConnectionRequest, ServerSettings, StartOrder};
pub use stats::{ConnectionStats, ServerStats};

use crate::capture::Capture;
use crate::error::{DisconnectReason, Error};
use crate::ids::ConnectionId;
use crate::link::Datagram;
use crate::protocol::Protocol;
use crate::rpc::{Net, Stage};
use crate::schema::NetId;
use crate::wire::{Pace, ToClient};
use calls::Calls;
use connection::Connection;
use frame::Occasion;
use players::StartPositions;
use scenes::Scenes;

/// Reports that may wait for a `receive` call; later ones are dropped.
const MAX_WAITING_REPORTS: usize = 65_536;

/// Replicates a world to its connections, over any datagram transport.
///
/// Most programs use [`UdpServer`](crate::UdpServer), which dereferences to this. With a transport of
/// your own, call [`accept`](Self::accept) for each new peer and
/// [`handle_datagram`](Self::handle_datagram) for what it sends, then [`receive`](Self::receive),
/// [`tick`](Self::tick) and [`transmit`](Self::transmit). Times count from any start.
///
/// ```
/// use std::time::Duration;
/// use hecsync::{Client, ClientSettings, Protocol, Replicated, Server, ServerSettings, hecs::World};
///
/// let protocol = Protocol::builder().build()?;
/// let mut server = Server::new(protocol.clone(), ServerSettings::default());
/// let mut client = Client::new(protocol, ClientSettings::default());
/// let (mut world, mut copy) = (World::new(), World::new());
/// world.spawn((Replicated::new(),));
///
/// let connection = server.accept(Duration::ZERO);
/// for now in (0..5).map(|tick| Duration::from_millis(33) * tick) {
///     client.receive(now, &mut copy);
///     client.transmit(now, |datagram| server.handle_datagram(now, connection, datagram.bytes));
///     server.receive(now, &mut world);
///     server.tick(now, &mut world);
///     server.transmit(now, |_, datagram| client.handle_datagram(now, datagram.bytes));
/// }
/// assert_eq!(copy.len(), 1);
/// # Ok::<(), hecsync::ProtocolError>(())
/// ```
pub struct Server {
    protocol: Protocol,
    settings: ServerSettings,
    capture: Capture,
    /// Sorted by id.
    connections: Vec<Connection>,
    /// Scratch space: the order in which a frame serves the connections.
    session_order: Vec<(u64, usize)>,
    next_connection: u32,
    closed: VecDeque<ConnectionId>,
    events: Vec<ServerEvent>,
    calls: Calls,
    scenes: Scenes,
    starts: StartPositions,
    globals: FxHashMap<TypeId, NetId>,
    /// Despawned entities that stay in the world until the host's client has seen them go.
    lingering: FxHashMap<NetId, Entity>,
    pace: Pace,
    running: bool,
    tick: u64,
    now: Duration,
    /// When the last tick ran or, before the first, when `receive` was first called.
    last_tick: Option<Duration>,
    last_frame: Option<Duration>,
    /// Whether the engine's own calls changed the world since the last capture.
    edited: bool,
    stats: ServerStats,
    part: cluster::Part,
}

impl Server {
    /// A server with no connections.
    pub fn new(protocol: Protocol, settings: ServerSettings) -> Self {
        let locator = settings.interest.locator.clone();
        Self {
            capture: Capture::new(
                protocol.clone(),
                locator,
                settings.node,
                settings.first_number,
            ),
            connections: Vec::new(),
            session_order: Vec::new(),
            next_connection: 1,
            closed: VecDeque::new(),
            events: Vec::new(),
            calls: Calls::default(),
            scenes: Scenes::default(),
            starts: StartPositions::new(settings.seed),
            globals: FxHashMap::default(),
            lingering: FxHashMap::default(),
            pace: Pace {
                tick_rate: settings.tick_rate,
                paused: false,
            },
            running: true,
            tick: settings.first_number,
            now: Duration::ZERO,
            last_tick: None,
            last_frame: None,
            edited: true,
            stats: ServerStats::default(),
            part: cluster::Part::Alone,
            protocol,
            settings,
        }
    }

    /// The protocol that it serves.
    pub fn protocol(&self) -> &Protocol {
        &self.protocol
    }

    /// The number of the last tick; 0 before the first.
    pub fn current_tick(&self) -> u64 {
        self.tick
    }

    /// Takes in a datagram that arrived at `now`. Bad ones are dropped and counted.
    pub fn handle_datagram(&mut self, now: Duration, connection: ConnectionId, bytes: &[u8]) {
        let snapshot = self
            .connection_mut(connection)
            .map(|c| c.link.handle(now, bytes).is_some());
        self.stats.datagrams_dropped += u64::from(snapshot != Some(false));
    }

    /// Handles what clients sent, and returns what happened. Call it also while no ticks run:
    /// joins, resends and RPCs go on from here.
    pub fn receive(&mut self, now: Duration, world: &mut World) -> Vec<ServerEvent> {
        self.receive_with(now, world, &mut ())
    }

    /// Like [`receive`](Self::receive), with the game state that handlers and hooks are given.
    pub fn receive_with<G: Any>(
        &mut self,
        now: Duration,
        world: &mut World,
        game: &mut G,
    ) -> Vec<ServerEvent> {
        self.now = now;
        let mut stage = Stage { world, game };
        self.run_local_handlers(&mut stage);
        self.read_inboxes(&mut stage);
        self.reap(world);
        self.keep_going(world);
        std::mem::take(&mut self.events)
    }

    /// Captures the world as the next tick, and packs each observer's changes.
    ///
    /// It reads every replicated column once; the rest follows what changed and what is seen.
    pub fn tick(&mut self, now: Duration, world: &mut World) {
        self.tick_at(now, world, self.tick.wrapping_add(1));
    }

    /// Like [`tick`](Self::tick), for a game that numbers its ticks itself. They should rise.
    pub fn tick_at(&mut self, now: Duration, world: &mut World, tick: u64) {
        if self.running {
            (self.now, self.tick, self.last_tick) = (now, tick, Some(now));
            self.run_frame(world, Occasion::Tick);
        }
    }

    /// Hands over every datagram that is due.
    pub fn transmit(&mut self, now: Duration, mut send: impl FnMut(ConnectionId, Datagram<'_>)) {
        let remote = self
            .connections
            .iter_mut()
            .filter(|c| c.id != ConnectionId::HOST);
        remote.for_each(|connection| {
            connection
                .link
                .transmit(now, |datagram| send(connection.id, datagram))
        });
        self.drop_closed();
    }

    /// Announces another tick rate.
    pub fn set_tick_rate(&mut self, ticks_per_second: f64) -> Result<(), Error> {
        if !settings::is_tick_rate(ticks_per_second) {
            return Err(Error::InvalidSetting(
                "a tick rate is between 0.001 and 1,000,000",
            ));
        }
        self.set_pace(Pace {
            tick_rate: ticks_per_second,
            ..self.pace
        });
        Ok(())
    }

    /// The announced ticks a second.
    pub fn tick_rate(&self) -> f64 {
        self.pace.tick_rate
    }

    /// Announces that ticks stop, or go on. In a pause [`receive`](Self::receive) replicates any
    /// writes under the last tick's number.
    pub fn set_paused(&mut self, paused: bool) {
        self.set_pace(Pace {
            paused,
            ..self.pace
        });
    }

    /// Whether a pause is announced.
    pub fn is_paused(&self) -> bool {
        self.pace.paused
    }

    fn set_pace(&mut self, pace: Pace) {
        if std::mem::replace(&mut self.pace, pace) != pace {
            self.send_in_order(None, &ToClient::Pace(pace));
        }
    }

    /// Disconnects everyone, once their reliable data is through, and despawns every replicated
    /// entity. Keep transmitting until [`is_drained`](Self::is_drained). A new server can then
    /// take the world.
    pub fn stop(&mut self, now: Duration, world: &mut World) {
        if !self.running {
            return;
        }
        self.now = now;
        self.run_frame(world, Occasion::Flush);
        for index in 0..self.connections.len() {
            self.end(index, DisconnectReason::ServerStopped, true);
        }
        self.running = false;
        self.reap(world);
        self.despawn_where(world, |_| true);
        self.release_lingering(world);
        self.run_frame(world, Occasion::Flush);
    }

    /// Whether it has not been stopped.
    pub fn is_running(&self) -> bool {
        self.running
    }

    /// Whether every remote connection has ended and has had its last datagram.
    pub fn is_drained(&self) -> bool {
        self.connections
            .iter()
            .all(|c| c.id == ConnectionId::HOST || c.link.is_closed())
    }

    fn listening(&self) -> Result<(), Error> {
        self.running.then_some(()).ok_or(Error::NotListening)
    }

    fn report(&mut self, connection: Option<ConnectionId>, error: Error) {
        tracing::debug!(?connection, %error, "reported");
        if self.events.len() < MAX_WAITING_REPORTS {
            self.events.push(ServerEvent::Report(connection, error));
        }
    }
}

impl Net<'_> {
    /// The server, if the handler runs there.
    pub fn server(&mut self) -> Result<&mut Server, Error> {
        self.downcast().ok_or(Error::NotServer)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Server");
        fields
            .field("tick", &self.tick)
            .field("connections", &self.connections.len())
            .finish_non_exhaustive()
    }
}
