//! The server: no socket, no clock, no thread of its own.
//!
//! Each part owns its state, and none knows [`Server`], which hands data from one to the next.
//! This file has the loop, `api` the game's calls, and `dispatch` what clients send.

mod api;
mod calls;
pub(crate) mod connection;
pub(crate) mod connections;
mod dispatch;
pub(crate) mod entities;
mod event;
mod players;
pub(crate) mod replication;
pub(crate) mod role;
mod scenes;
mod session;
pub(crate) mod settings;
mod stats;
mod timeline;

use std::any::Any;
use std::fmt;
use std::time::Duration;

use hecs::World;

pub use event::ServerEvent;
pub use players::OldPlayer;
pub use settings::{Approval, ConnectionRequest, ServerSettings, StartOrder};
pub use stats::{ConnectionStats, ServerStats};

use crate::error::{DisconnectReason, Error};
use crate::ids::{ConnectionId, FrameNumber, Tick};
use crate::interest::WorldView;
use crate::link::{Datagram, Link, TransportTraits};
use crate::observer::{Envelope, Frame, FrameKind};
use crate::protocol::Protocol;
use crate::rpc::{HandlerEnv, Net};
use crate::wire::{TickSchedule, ToClient};
use calls::Calls;
use connection::Connection;
use connections::Connections;
use entities::Entities;
use event::Events;
use players::StartPositions;
use replication::{Replication, ThreadPlan, limit_history};
use role::{Role, Standalone};
use scenes::Scenes;
use timeline::Timeline;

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
    pub(crate) protocol: Protocol,
    pub(crate) settings: ServerSettings,
    pub(crate) timeline: Timeline,
    pub(crate) connections: Connections,
    pub(crate) entities: Entities,
    pub(crate) calls: Calls,
    pub(crate) events: Events,
    pub(crate) role: Box<dyn Role>,
    replication: Replication,
    scenes: Scenes,
    starts: StartPositions,
}

impl Server {
    /// A server with no connections.
    pub fn new(protocol: Protocol, settings: ServerSettings) -> Self {
        Self {
            timeline: Timeline::new(&settings),
            connections: Connections::new(settings.max_connections),
            entities: Entities::new(&protocol, &settings, FrameNumber(settings.first_number)),
            calls: Calls::default(),
            events: Events::default(),
            role: Box::new(Standalone),
            replication: Replication::new(settings.stopwatch),
            scenes: Scenes::default(),
            starts: StartPositions::default(),
            protocol,
            settings,
        }
    }

    /// Opens a connection for a new peer of the transport. If the server is full or stopped, the
    /// connection only tells the peer so.
    pub fn accept(&mut self, now: Duration) -> ConnectionId {
        self.timeline.now = self.timeline.now.max(now);
        let (id, is_full) = self.connections.accept(now, &self.settings);
        if !self.is_running() {
            self.end(id, DisconnectReason::ServerStopped, false);
        } else if is_full {
            self.end(id, DisconnectReason::ServerFull, false);
        }
        id
    }

    /// Opens the connection of a host's own client.
    pub(crate) fn attach_host(&mut self, transport: TransportTraits) -> Result<(), Error> {
        self.timeline.check_running()?;
        self.role.check_feature("host mode")?;
        let now = self.timeline.now;
        let host = Connection::new(now, ConnectionId::HOST, transport, &self.settings);
        let is_new = self.connections.insert(host);
        is_new.then_some(()).ok_or(Error::AlreadyHosting)
    }

    /// Takes in a datagram that arrived at `now`. Bad ones are dropped and counted.
    pub fn handle_datagram(&mut self, now: Duration, connection: ConnectionId, bytes: &[u8]) {
        self.connections.handle_datagram(now, connection, bytes);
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
        self.timeline.now = now;
        let env = &mut HandlerEnv { world, game };
        self.run_local_handlers(env);
        self.read_messages(env);
        self.end_failed_connections(world);
        if self.timeline.is_idle() && self.is_running() && self.has_idle_work() {
            self.run_frame(world, FrameKind::Idle);
        }
        self.events.take()
    }

    /// Captures the world as the next tick, and packs each observer's changes.
    ///
    /// It reads every replicated column once; the rest follows what changed and what is seen.
    pub fn tick(&mut self, now: Duration, world: &mut World) {
        self.tick_at(now, world, self.current_tick().wrapping_add(1));
    }

    /// Like [`tick`](Self::tick), for a game that numbers its ticks itself. They should rise.
    pub fn tick_at(&mut self, now: Duration, world: &mut World, tick: u64) {
        if self.is_running() {
            (self.timeline.now, self.timeline.tick) = (now, Tick(tick));
            self.run_frame(world, FrameKind::Tick);
        }
    }

    /// Hands over every datagram that is due.
    pub fn transmit(&mut self, now: Duration, send: impl FnMut(ConnectionId, Datagram<'_>)) {
        self.connections.transmit(now, send);
        self.connections.remove_ended(Link::is_closed);
    }

    /// The next connection that has had its last datagram, and whose peer the transport can forget.
    pub fn poll_closed(&mut self) -> Option<ConnectionId> {
        self.connections.pop_closed()
    }

    /// Says that the transport has lost a peer.
    pub fn transport_closed(&mut self, connection: ConnectionId, reason: DisconnectReason) {
        if let Some(connection) = self.connections.get_mut(connection) {
            connection.link.abort(reason);
        }
    }

    /// Disconnects everyone, once their reliable data is through, and despawns every replicated
    /// entity. Keep transmitting until [`is_drained`](Self::is_drained). A new server can then
    /// take the world.
    pub fn stop(&mut self, now: Duration, world: &mut World) {
        if !self.is_running() {
            return;
        }
        self.timeline.now = now;
        self.run_frame(world, FrameKind::Flush);
        self.end_where(|_| true, &DisconnectReason::ServerStopped, true);
        self.timeline.stop();
        self.end_failed_connections(world);
        self.remove_where(world, |_| true);
        self.entities.release_lingering(world);
        self.run_frame(world, FrameKind::Flush);
    }

    /// Whether it has not been stopped.
    pub fn is_running(&self) -> bool {
        self.timeline.check_running().is_ok()
    }

    /// Whether every remote connection has ended and has had its last datagram.
    pub fn is_drained(&self) -> bool {
        let mut connections = self.connections.all().iter();
        connections.all(|c| c.id == ConnectionId::HOST || c.link.is_closed())
    }

    /// Whether the world may have changed although no tick ran.
    pub(crate) fn may_have_changed(&self) -> bool {
        self.entities.is_edited() || self.is_paused()
    }

    fn has_idle_work(&self) -> bool {
        self.calls.has_outgoing()
            || self.connections.sessions().any(|(link, session)| {
                session.observer.ready && self.may_have_changed()
                    || session.observer.has_work(self.timeline.tick)
                    || !link.outcomes.is_empty()
            })
    }

    /// The one frame loop: resolves the queued calls, captures the world, and distributes both.
    pub(crate) fn run_frame(&mut self, world: &World, kind: FrameKind) {
        let _span = tracing::debug_span!("frame", tick = self.current_tick()).entered();
        let plan = ThreadPlan::new(&self.settings, &self.entities.capture, &self.connections);
        plan.run(|| self.run_stages(world, kind, &plan));
    }

    fn run_stages(&mut self, world: &World, kind: FrameKind, plan: &ThreadPlan) {
        let (start, running) = (self.replication.elapsed(Duration::ZERO), self.is_running());
        self.timeline.begin_frame(kind);
        let reads = kind != FrameKind::Idle || self.may_have_changed() || self.calls.has_outgoing();
        let (capture, interest) = (&mut self.entities.capture, &self.settings.interest);
        let (connections, role) = (&mut self.connections, &mut self.role);
        let mut outgoing = self.calls.resolve(world, capture, &mut self.events);
        let view = WorldView::new(world, capture, interest);
        let may_read = role.begin_frame(connections, view, &mut outgoing, running);

        let span = tracing::debug_span!("capture").entered();
        capture.begin_frame();
        if reads && may_read {
            let faults = self.entities.read(world, plan.task_blocks).into_iter();
            (faults.rev()).for_each(|fault| self.events.report(None, fault));
            connections.forget_players(|id| self.entities.capture.handle(id).is_none());
        }
        let capture = &self.entities.capture;
        limit_history(capture, connections, self.settings.max_history_bytes);
        self.replication.times.capture_time = self.replication.elapsed(start);
        span.exit();

        let frame = Frame {
            now: self.timeline.now,
            tick: self.timeline.tick,
            kind,
            capture,
            world,
            interest,
            registry: &self.protocol.0,
            outgoing: &outgoing,
            paused: self.timeline.schedule().paused,
            loading: self.scenes.is_loading(),
            parallel: plan.observers,
            share: connections.all().len() > 1,
            count_components: self.settings.component_stats,
        };
        role.distribute(connections, &mut self.replication, &frame);
    }

    pub(crate) fn set_schedule(&mut self, schedule: TickSchedule) {
        if self.timeline.set_schedule(schedule) {
            self.post(Envelope::control(None, &ToClient::Schedule(schedule)));
        }
    }

    /// Sends a message. A reliable one keeps its place behind calls that wait for the next frame.
    fn post(&mut self, message: Envelope) {
        if message.reliable && self.calls.has_outgoing() {
            self.calls.queue_message(message);
        } else {
            self.role.send(&mut self.connections, message);
        }
    }

    /// Like [`post`](Self::post), but fails if too much is waiting.
    pub(crate) fn try_post(&mut self, message: Envelope) -> Result<(), Error> {
        if message.reliable && self.calls.has_outgoing() {
            self.calls.reserve(message.bytes.0.len())?;
        }
        self.post(message);
        Ok(())
    }

    /// Ends a connection, if it is open. `flush` lets what its link holds through first.
    pub(crate) fn end(&mut self, id: ConnectionId, reason: DisconnectReason, flush: bool) {
        let Some(was_known) = self.connections.end(self.timeline.now, id, &reason, flush) else {
            return;
        };
        self.role.connection_ended(id, &reason, flush);
        if was_known {
            self.events.push(ServerEvent::Disconnected(id, reason));
        } else {
            self.events.report_rejection(id, reason);
        }
    }

    /// Ends a connection after all its reliable messages, also those that wait for the next frame.
    pub(crate) fn end_after_messages(&mut self, id: ConnectionId, reason: DisconnectReason) {
        if let Ok((link, session)) = self.connections.session_mut(id)
            && !session.observer.spectator
        {
            self.calls.flush_messages(id, link);
        }
        self.end(id, reason, true);
    }

    pub(crate) fn end_where(
        &mut self,
        matches: impl Fn(&Connection) -> bool,
        reason: &DisconnectReason,
        flush: bool,
    ) {
        let matching = self.connections.all().iter().filter(|c| matches(c));
        for id in matching.map(|c| c.id).collect::<Vec<_>>() {
            self.end(id, reason.clone(), flush);
        }
    }

    fn end_failed_connections(&mut self, world: &mut World) {
        let failure = |c: &Connection| Some((c.id, c.failure(self.timeline.now, &self.settings)?));
        for (id, reason) in Vec::from_iter(self.connections.all().iter().filter_map(failure)) {
            self.end(id, reason, false);
        }
        self.release_owned(world);
        self.connections.remove_ended(Link::is_closed);
    }

    /// Despawns, or takes over, the entities of the connections that have ended.
    pub(crate) fn release_owned(&mut self, world: &mut World) {
        while let Some(owner) = self.connections.pop_unreleased() {
            let owned = self.entities.capture.owned(owner);
            for id in Vec::from_iter(owned.filter(|_| self.role.is_authoritative())) {
                if let Some(entity) = self.entities.disown(world, id) {
                    // It fails only on a stopped server, which despawns everything anyway.
                    let _ = self.despawn(world, entity);
                }
            }
            if owner == ConnectionId::HOST {
                self.entities.release_lingering(world);
            }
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
            .field("tick", &self.current_tick())
            .field("connections", &self.connections.all().len())
            .finish_non_exhaustive()
    }
}
