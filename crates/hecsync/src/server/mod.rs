//! The server: no socket, no clock, no thread of its own.
//!
//! Each part owns its state, and none knows [`Server`], which hands data from one to the next.
//! This file has the loop, `api` the game's calls, and `dispatch` what clients send.

mod api;
mod backlog;
mod calls;
pub(crate) mod connection;
pub(crate) mod connections;
mod dispatch;
pub(crate) mod entities;
pub(crate) mod event;
mod metrics;
mod parents;
mod players;
pub(crate) mod replication;
pub(crate) mod role;
mod scenes;
mod seats;
pub(crate) mod session;
pub(crate) mod settings;
mod stats;
mod threads;
mod timeline;
mod viewpoints;

use std::any::Any;
use std::fmt;
use std::time::Duration;

use hecs::World;

pub use event::ServerEvent;
pub use metrics::Metrics;
pub use players::OldPlayer;
pub use seats::ResumeToken;
pub use settings::{Approval, ConnectionRequest, ServerSettings, StartOrder};
pub use stats::{ConnectionStats, ServerStats};
#[cfg(feature = "cluster")]
pub(crate) use viewpoints::is_own_type;

use crate::error::{DisconnectReason, Error};
use crate::ids::{ConnectionId, FrameNumber, Tick, Timestamp};
use crate::interest::WorldView;
use crate::link::{Datagram, Link, TransportTraits};
use crate::observer::{CallIndex, Envelope, Frame, FrameKind, Outgoing};
use crate::prediction::{HostInput, round_stepped, step_world};
use crate::protocol::Protocol;
use crate::rewind::{Histories, kept_ticks};
use crate::rpc::{HandlerEnv, Net};
use crate::wire::{TickSchedule, ToClient};
use calls::Calls;
use connection::{Connection, Ending};
use connections::Connections;
use entities::Entities;
use event::Events;
use players::StartPositions;
use replication::{Replication, limit_history};
use role::{Role, Standalone};
use scenes::Scenes;
use seats::Seats;
use threads::{ThreadPlan, Threads};
use timeline::Timeline;

/// The frame that the capture is at. A macro, as the parts that it leaves alone stay borrowable.
macro_rules! last_frame {
    ($server:ident, $world:expr, $outgoing:expr, $kind:expr) => {
        Frame {
            now: $server.timeline.now,
            tick: $server.timeline.tick,
            previous_tick: $server.timeline.previous_tick(),
            kind: $kind,
            capture: &$server.entities.capture,
            world: $world,
            interest: &$server.settings.interest,
            registry: &$server.protocol.0,
            outgoing: $outgoing,
            calls: &CallIndex::new($outgoing, &$server.entities.capture),
            has_read: false,
            paused: $server.timeline.schedule().paused,
            loading: $server.scenes.is_loading(),
            parallel: false,
            observers: $server.connections.all().len(),
            stopwatch: $server.settings.stopwatch,
            count_components: $server.settings.component_stats,
            instructions: $server.settings.instructions,
        }
    };
}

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
    pub(crate) host_input: HostInput,
    pub(crate) histories: Histories,
    seats: Seats,
    replication: Replication,
    threads: Threads,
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
            host_input: HostInput::default(),
            histories: Histories::new(&protocol.0),
            seats: Seats::default(),
            replication: Replication::default(),
            threads: Threads::default(),
            scenes: Scenes::default(),
            starts: StartPositions::default(),
            protocol,
            settings,
        }
    }

    /// Opens a connection for a new peer of the transport. If the server is full or stopped, the
    /// connection only tells the peer so.
    pub fn accept(&mut self, now: Duration) -> ConnectionId {
        self.accept_with(now, self.settings.transport)
    }

    /// Like [`accept`](Self::accept), for a peer whose transport is not the one in the settings.
    pub fn accept_with(&mut self, now: Duration, transport: TransportTraits) -> ConnectionId {
        self.timeline.now = self.timeline.now.max(now);
        let (id, is_full) = self.connections.accept(now, transport, &self.settings);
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
        for owner in self.seats.take_announced() {
            self.release(env.world, owner);
        }
        self.run_local_handlers(env);
        self.read_messages(env);
        self.end_failed_connections(world);
        for (owner, seat) in self.seats.announce(now) {
            let player = seat.player.and_then(|id| self.entity(world, id));
            (player.into_iter())
                .for_each(|player| self.events.push(ServerEvent::PlayerLeaving(owner, player)));
        }
        self.report_delays();
        // Where ticks are far apart, an end does not wait for one for long.
        let is_end_due = (self.connections.awaits_frame_since())
            .is_some_and(|since| now.saturating_sub(since) >= self.settings.timeout / 2);
        if is_end_due || self.timeline.is_idle() && self.is_running() && self.has_idle_work() {
            self.despawn_orphans(world);
            self.run_frame(world, FrameKind::Idle);
        } else if self.timeline.takes_resume() {
            let frame = last_frame!(self, world, &[], FrameKind::Idle);
            self.replication.resume(&mut self.connections, &frame);
        }
        self.check_viewpoints(world);
        self.events.take()
    }

    pub(crate) fn check_viewpoints(&mut self, world: &mut World) {
        self.connections.check_handles(world, &mut self.events);
        self.connections.bind_viewpoints(world);
    }

    /// Raises the events for slow scene loads, and for unreliable messages that found no room.
    fn report_delays(&mut self) {
        let (now, limit) = (self.timeline.now, self.settings.slow_load);
        let is_loading = self.scenes.is_loading();
        if self.scenes.load_timer.becomes_slow(now, is_loading, limit) {
            self.events.push(ServerEvent::SlowLoad(None));
        }
        for (link, session) in self.connections.sessions_mut() {
            let id = Some(session.observer.recipient.connection);
            // A client's answer is not read while the server loads.
            if (session.load_timer).becomes_slow(now, session.loads > 0 && !is_loading, limit) {
                self.events.push(ServerEvent::SlowLoad(id));
            }
            if let Some(count) = link.take_drops() {
                self.events.report(id, Error::UnreliableDropped(count));
            }
        }
    }

    /// Takes each connection's input for the next tick, and runs the [step function](crate::prediction)
    /// on what they own. Call it once before each [`tick`](Self::tick); a second call does nothing.
    pub fn step(&mut self, world: &mut World) {
        self.step_with(world, &mut ());
    }

    /// Like [`step`](Self::step), with the game state that the step function is given.
    pub fn step_with<G: Any>(&mut self, world: &mut World, game: &mut G) {
        if let Some(tick) = self.timeline.begin_step() {
            step_world(self, world, game, tick);
        }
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
            self.despawn_orphans(world);
            round_stepped(self, world);
            self.run_frame(world, FrameKind::Tick);
            self.record_for_rewinds(world);
            self.connections.bind_viewpoints(world);
        }
    }

    fn despawn_orphans(&mut self, world: &mut World) {
        for id in self.entities.take_orphans(world) {
            // It may have gone with an earlier one.
            let _ = self
                .entity(world, id)
                .map(|orphan| self.despawn(world, orphan));
        }
    }

    fn record_for_rewinds(&mut self, world: &mut World) {
        if self.histories.is_empty() {
            return;
        }
        let tick = self.timeline.tick;
        let kept = kept_ticks(self.settings.max_rewind, self.tick_rate());
        self.histories
            .record(world, &self.entities.capture, tick, kept);
        for (_, session) in self.connections.sessions_mut() {
            if !session.observer.recipient.spectator && self.role.serves_clients() {
                session
                    .sight
                    .record(tick, session.observer.visible_slots(), kept);
            }
        }
    }

    /// Hands over every datagram that is due.
    pub fn transmit(&mut self, now: Duration, send: impl FnMut(ConnectionId, Datagram<'_>)) {
        self.connections.transmit(now, self.settings.timeout, send);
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
        self.keep_local_calls_for_host(world);
        self.end_where(|_| true, &DisconnectReason::ServerStopped, true);
        self.timeline.stop();
        self.seats = Seats::default();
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

    /// Like [`is_drained`](Self::is_drained), but the clients need not have answered the close.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn is_flushed(&self) -> bool {
        let mut connections = self.connections.all().iter();
        connections.all(|c| c.id == ConnectionId::HOST || c.link.is_flushed())
    }

    /// Whether the world may have changed although no tick ran.
    pub(crate) fn may_have_changed(&self) -> bool {
        self.entities.is_edited() || self.is_paused()
    }

    /// How long it can go without a `receive` and a `transmit` if nothing arrives, keep-alives and
    /// time-outs aside.
    #[cfg(feature = "cluster")]
    pub(crate) fn idle_time(&self) -> Option<Duration> {
        let connections = self.connections.all().iter();
        let has_work = |c: &Connection| match c.session() {
            Some((_, session)) => {
                session.observer.recipient.ready && self.entities.is_edited()
                    || session.observer.has_work(self.timeline.tick)
            }
            None => c.is_ending(),
        };
        let is_busy = self.calls.has_outgoing() || connections.clone().any(has_work);
        let links = connections.filter_map(|c| c.link.idle_time());
        links
            .chain(is_busy.then_some(timeline::MIN_IDLE_INTERVAL))
            .min()
    }

    fn has_idle_work(&self) -> bool {
        self.calls.has_outgoing()
            || self.connections.sessions().any(|(link, session)| {
                session.observer.recipient.ready && self.may_have_changed()
                    || session.observer.has_work(self.timeline.tick)
                    || !link.outcomes.is_empty()
            })
    }

    /// The one frame loop: resolves the queued calls, captures the world, and distributes both.
    pub(crate) fn run_frame(&mut self, world: &World, kind: FrameKind) {
        let _span = tracing::debug_span!("frame", tick = self.current_tick()).entered();
        self.connections.check_handles(world, &mut self.events);
        let plan = (self.threads).plan(&self.settings, &self.entities.capture, &self.connections);
        plan.run(|| self.run_stages(world, kind, &plan));
    }

    fn run_stages(&mut self, world: &World, kind: FrameKind, plan: &ThreadPlan) {
        let stopwatch = self.settings.stopwatch.unwrap_or(|| Duration::ZERO);
        let (start, running) = (stopwatch(), self.is_running());
        self.timeline.begin_frame(kind);
        let reads = kind != FrameKind::Idle || self.may_have_changed() || self.calls.has_outgoing();
        let (capture, interest) = (&mut self.entities.capture, &self.settings.interest);
        let (connections, role) = (&mut self.connections, &mut self.role);
        let mut outgoing = self.calls.resolve(world, capture, &mut self.events);
        let view = WorldView::new(world, capture, interest);
        let has_read = role.begin_frame(connections, view, &mut outgoing, running) && reads;
        let host = connections.get(ConnectionId::HOST);
        if host.is_some_and(|host| !host.is_ending() || host.awaits_frame_since().is_some()) {
            let called = outgoing.iter().flat_map(Outgoing::called);
            (self.entities.called_on_host).extend(called.map(|entity| entity.id));
        }

        let span = tracing::debug_span!("capture").entered();
        capture.begin_frame();
        if has_read {
            let faults = self.entities.read(world, plan.task_blocks).into_iter();
            (faults.rev()).for_each(|fault| self.events.report(None, fault));
        }
        limit_history(
            &mut self.entities.capture,
            connections,
            self.settings.max_history_bytes,
        );
        self.replication.times.capture_time = stopwatch().saturating_sub(start);
        span.exit();

        let mut frame = last_frame!(self, world, &outgoing, kind);
        (frame.has_read, frame.parallel) = (has_read, plan.observers);
        (self.role).distribute(&mut self.connections, &mut self.replication, &frame);
        self.replication
            .finish_endings(&mut self.connections, &frame);
        self.replication.totals.add(&self.replication.times);
        if has_read {
            (self.entities.capture.blocks).set_needs(self.replication.needs());
        }
    }

    /// For a transport that is going away, and has no world to run a frame on: the connections
    /// that await one get their calls with the state of the last.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn finish_endings_without_world(&mut self) {
        if self.connections.awaits_frame_since().is_some() {
            let (world, capture) = (&World::new(), &mut self.entities.capture);
            let outgoing = self.calls.resolve(world, capture, &mut self.events);
            capture.begin_frame();
            self.timeline.begin_frame(FrameKind::Idle);
            let frame = last_frame!(self, world, &outgoing, FrameKind::Idle);
            self.replication
                .finish_endings(&mut self.connections, &frame);
        }
    }

    pub(crate) fn set_schedule(&mut self, schedule: TickSchedule) {
        if self.timeline.set_schedule(schedule) {
            self.post(Envelope::control(None, &ToClient::Schedule(schedule)));
            self.drop_inputs();
        }
    }

    /// What clients have sent was meant for ticks that will not run as they thought.
    fn drop_inputs(&mut self) {
        if let Some(ops) = &self.protocol.0.prediction.input {
            let rings = self
                .connections
                .sessions_mut()
                .filter_map(|(_, session)| session.inputs.as_mut());
            rings.for_each(|ring| ring.close(ops, self.timeline.schedule().tick_rate));
        }
    }

    /// A reliable message keeps its place behind the calls that wait for the next frame, and one
    /// that names entities goes with their state.
    fn must_queue(&self, message: &Envelope) -> bool {
        message.reliable && (self.calls.has_outgoing() || !message.names.is_empty())
    }

    pub(crate) fn post(&mut self, message: Envelope) {
        if self.must_queue(&message) {
            self.calls.queue_message(message);
        } else {
            self.role.send(&mut self.connections, message);
        }
    }

    /// Like [`post`](Self::post), but fails if too much is waiting.
    pub(crate) fn try_post(&mut self, message: Envelope) -> Result<(), Error> {
        if self.must_queue(&message) {
            self.calls.reserve(message.bytes.0.len())?;
        }
        self.post(message);
        Ok(())
    }

    /// Ends a connection, if it is open. With `flush`, all that was sent reliably goes first.
    pub(crate) fn end(&mut self, id: ConnectionId, reason: DisconnectReason, flush: bool) {
        let ending = match self.connections.session_mut(id) {
            _ if !flush => Ending::Abrupt,
            Ok(_) if self.calls.has_outgoing() => {
                self.calls.queue_end(id);
                Ending::AfterFrame
            }
            Ok((link, session)) => {
                let (frame, tick) = (self.entities.capture.frame, self.timeline.tick);
                (session.observer).flush(link, &self.protocol.0, Timestamp { frame, tick });
                Ending::AfterLink
            }
            Err(_) => Ending::AfterLink,
        };
        if let Some(grace) = self.grace_of(id)
            && let Ok(session) = self.connections.session(id)
        {
            let until = self.timeline.now.saturating_add(grace);
            (self.seats).hold(
                (id, session.seat()),
                &reason,
                until,
                self.settings.max_connections,
            );
        }
        let Some(was_known) = self.connections.end(self.timeline.now, id, &reason, ending) else {
            return;
        };
        self.role.connection_ended(id, &reason, flush);
        if was_known {
            self.events.push(ServerEvent::Disconnected(id, reason));
        } else {
            self.events.report_rejection(id, reason);
        }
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
        let failure =
            |c: &mut Connection| Some((c.id, c.failure(self.timeline.now, &self.settings)?));
        for (id, reason) in
            Vec::from_iter(self.connections.all_mut().iter_mut().filter_map(failure))
        {
            self.end(id, reason, false);
        }
        self.release_owned(world);
        self.connections.remove_ended(Link::is_closed);
    }

    /// Despawns, or takes over, the entities of the connections that have ended.
    pub(crate) fn release_owned(&mut self, world: &mut World) {
        while let Some(owner) = self.connections.pop_unreleased() {
            if !self.seats.keeps(owner) {
                self.release(world, owner);
            }
        }
    }

    fn release(&mut self, world: &mut World, owner: ConnectionId) {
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

    /// Only a remote player has one.
    fn grace_of(&self, id: ConnectionId) -> Option<Duration> {
        let grace = self.settings.player_grace?;
        (id != ConnectionId::HOST && self.connections.check_player(id).is_ok()).then_some(grace)
    }

    /// Gives a connection that was just accepted its token, and the seat that it has one for.
    fn seat(&mut self, connection: ConnectionId, token: Option<ResumeToken>) {
        if let Some(previous) = token.and_then(|token| self.seats.holder(token)) {
            self.end(previous, DisconnectReason::Replaced, false);
            self.entities.transfer(previous, connection);
            let seat = self.seats.take(previous);
            let player = seat
                .and_then(|seat| seat.player)
                .and_then(|id| Some((id, self.entities.capture.handle(id)?)));
            if let Some((id, _)) = player {
                (self.entities).make_player(id, connection, &self.protocol.0.prefabs);
            }
            if let Ok((_, session)) = self.connections.session_mut(connection) {
                session.observer.team = seat.and_then(|seat| seat.team);
                session.set_player(player);
            }
            self.events.push(ServerEvent::Resumed {
                connection,
                previous,
            });
        }
        let grace = self.grace_of(connection);
        if grace.is_some_and(|grace| !grace.is_zero())
            && let Some(token) = self.seats.issue(connection, token)
            && let Ok((_, session)) = self.connections.session_mut(connection)
        {
            session.token = Some(token);
            self.post(Envelope::control(Some(connection), &ToClient::Token(token)));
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
