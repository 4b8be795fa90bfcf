//! The client: no socket, no clock, no thread of its own.
//!
//! Each part owns its state, and none knows [`Client`], which hands data from one to the next.
//! This file has the loop, `api` the game's calls, and `dispatch` what the server sends.

mod api;
mod apply;
mod decoder;
mod dispatch;
mod drawn;
mod event;
mod handles;
mod hierarchy;
mod inbox;
mod removals;
mod replicas;
mod session;
mod settings;
mod spawner;
mod store;
mod updates;
mod writes;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hecs::World;

pub(crate) use apply::ApplyTarget;
pub use drawn::Departed;
pub use event::{ClientEvent, Remains, SceneChange};
pub use settings::ClientSettings;
pub use store::FieldBits;

use crate::error::{DisconnectReason, Error};
use crate::ids::{Tick, Timestamp};
use crate::link::Datagram;
use crate::prediction::Predictor;
use crate::protocol::Protocol;
use crate::request::Requests;
use crate::rpc::{HandlerEnv, Net};
use crate::snapshot::Decoded;
use crate::wire::{ToServer, WireFormat};
use apply::Buffers;
use decoder::Decoder;
use drawn::DrawnTimeline;
use event::Events;
use inbox::Inbox;
use replicas::Departures;
pub(crate) use replicas::Replicas;
use session::Session;
use store::{StagedChunk, Store};
use writes::Writes;

/// Keeps a copy of what it may see of a server's world, over any datagram transport.
///
/// Most programs use [`UdpClient`](crate::UdpClient), which dereferences to this. See
/// [`Server`](crate::Server) for an example with a transport of your own. A client connects once;
/// to reconnect, make another.
pub struct Client {
    protocol: Protocol,
    settings: ClientSettings,
    session: Session,
    inbox: Inbox,
    decoder: Decoder,
    replicas: Replicas,
    writes: Writes,
    predictor: Predictor,
    drawn: DrawnTimeline,
    requests: Requests,
    events: Events,
    /// Tells it from the other clients of the process.
    pub(crate) serial: u64,
    /// The last message of the reliable snapshot that is being handled. Nothing after it is, until
    /// that snapshot's removals are done.
    snapshot_end: Option<u64>,
    buffers: Buffers,
}

impl Client {
    /// A client that greets the server with its first datagram.
    pub fn new(protocol: Protocol, settings: ClientSettings) -> Self {
        static CLIENTS: AtomicU64 = AtomicU64::new(0);
        let mut decoder = Decoder::default();
        decoder.store = Store::new(&protocol, &settings);
        Self {
            session: Session::new(&protocol, &settings),
            inbox: Inbox::default(),
            decoder,
            replicas: Replicas::default(),
            writes: Writes::default(),
            predictor: Predictor::default(),
            drawn: DrawnTimeline::new(settings.drawn_timeline),
            requests: Requests::default(),
            events: Events::default(),
            serial: CLIENTS.fetch_add(1, Ordering::Relaxed),
            snapshot_end: None,
            buffers: Buffers::default(),
            protocol,
            settings,
        }
    }

    /// Takes in a datagram that arrived at `now`. Bad ones are dropped and counted.
    pub fn handle_datagram(&mut self, now: Duration, bytes: &[u8]) {
        self.session.advance(now);
        let snapshot = self.session.link.handle(now, bytes);
        if let Some(snapshot) = snapshot.filter(|_| !self.is_disconnected()) {
            self.decoder
                .queue(now, snapshot, &self.settings.limits.waiting_snapshots);
        }
    }

    /// Applies all that has come to `world`, runs handlers, and returns what happened.
    ///
    /// If the game despawns a replica, that is no error: it comes back, as a new spawn, when the
    /// entity next changes.
    pub fn receive(&mut self, now: Duration, world: &mut World) -> Vec<ClientEvent> {
        self.receive_with(now, world, &mut ())
    }

    /// Like [`receive`](Self::receive), with the game state that handlers and hooks are given.
    pub fn receive_with<G: Any>(
        &mut self,
        now: Duration,
        world: &mut World,
        game: &mut G,
    ) -> Vec<ClientEvent> {
        let env = HandlerEnv { world, game };
        self.run(now, &mut ApplyTarget { env, host: None }, false)
    }

    /// Like [`receive`](Self::receive), but stops as soon as the world is one of the server's
    /// ticks. The last event is then [`ClientEvent::Tick`], and more may be waiting.
    pub fn receive_tick(&mut self, now: Duration, world: &mut World) -> Vec<ClientEvent> {
        self.receive_tick_with(now, world, &mut ())
    }

    /// Like [`receive_tick`](Self::receive_tick), with game state.
    pub fn receive_tick_with<G: Any>(
        &mut self,
        now: Duration,
        world: &mut World,
        game: &mut G,
    ) -> Vec<ClientEvent> {
        let env = HandlerEnv { world, game };
        self.run(now, &mut ApplyTarget { env, host: None }, true)
    }

    pub(crate) fn run(
        &mut self,
        now: Duration,
        target: &mut ApplyTarget<'_>,
        stop_at_tick: bool,
    ) -> Vec<ClientEvent> {
        let _span = tracing::debug_span!("apply").entered();
        self.session.advance(now);
        if self.is_disconnected() {
            return Vec::new();
        }
        if target.host.is_none() {
            (self.predictor).withdraw(&self.protocol.0, &self.replicas, target.env.world);
            self.replicas.check_handles(target.env.world);
        }
        self.flush_if_due(target.env.world);
        self.run_hooks(target);
        if let Err(error) = (self.inbox).collect(self.session.now(), &mut self.session.link) {
            (self.session).fail(DisconnectReason::Malformed(error.to_string()));
        }
        let timeout = target.host.is_none().then_some(self.settings.timeout);
        let remote_end = self.session.remote_end(timeout);
        let stopped = self.handle_arrivals(target, remote_end.is_some(), stop_at_tick);
        // The link stops acknowledging while too much is waiting.
        self.session.link.held = self.inbox.backlog();
        self.flush_if_due(target.env.world);
        if !stopped {
            self.report_delays();
            (self.drawn).release(Some(self.session.now()), target.env.world, &mut self.events);
            self.end_requests(Some(self.settings.request_timeout));
            self.end_if_over(target, remote_end);
        }
        self.events.take()
    }

    fn end_if_over(&mut self, target: &mut ApplyTarget<'_>, remote: Option<DisconnectReason>) {
        if let Some(reason) = self.session.end_if_over(remote) {
            self.end_requests(None);
            (self.predictor.stop(target.env.world).into_iter())
                .for_each(|event| self.events.push(event));
            self.apply(target).0.despawn_where(|_| true);
            (self.inbox, self.replicas) = Default::default();
            self.decoder.clear();
            self.events.push(ClientEvent::Disconnected(reason));
        }
    }

    fn end_requests(&mut self, timeout: Option<Duration>) {
        for answer in self.requests.expire(self.session.now(), timeout) {
            self.events.push(ClientEvent::Answer(Box::new(answer)));
        }
    }

    /// Runs the [step function](crate::prediction) for the ticks that are due, with the
    /// [input](Self::input_mut) as it is now, and sends that. If the server's state has differed,
    /// it first goes back to that and replays. Returns the effects and the predicted spawns.
    ///
    /// Call it in each frame, after `receive`. That leaves the server's values in the world, and
    /// this the predicted ones. On a host it only hands the input to the server's next step.
    pub fn predict(&mut self, now: Duration, world: &mut World) -> Vec<ClientEvent> {
        self.predict_with(now, world, &mut ())
    }

    /// Like [`predict`](Self::predict), with the game state that the step function is given.
    pub fn predict_with<G: Any>(
        &mut self,
        now: Duration,
        world: &mut World,
        game: &mut G,
    ) -> Vec<ClientEvent> {
        self.session.advance(now);
        // The step function is given the whole client.
        let mut predictor = std::mem::take(&mut self.predictor);
        let (events, inputs) = predictor.run(self, self.session.now(), (world, game));
        self.predictor = predictor;
        if let Some(inputs) = inputs {
            self.session
                .link
                .send_unreliable(&ToServer::Inputs(inputs).encode());
        }
        events
    }

    /// Sends the components that this client has written, then its RPCs and messages.
    ///
    /// [`receive`](Self::receive) does this too; calling it at the end of a frame saves the wait.
    pub fn flush(&mut self, now: Duration, world: &World) {
        let (session, registry) = (&mut self.session, &self.protocol.0);
        session.advance(now);
        let is_open = session.check_connected().is_ok();
        // Nothing may overtake a write, so whatever follows one takes it along.
        if session.is_leaving()
            || is_open && (session.holds_reliable() || self.writes.has_room(session))
        {
            (self.writes).send(world, registry, &self.replicas, session, &mut self.events);
        }
        session.send_held();
        if session.is_leaving() {
            session.finish_leaving();
        }
    }

    fn flush_if_due(&mut self, world: &World) {
        let session = &self.session;
        if session.has_held() || session.is_leaving() || self.writes.is_due(session) {
            self.flush(session.now(), world);
        }
    }

    /// Hands over every datagram that is due.
    pub fn transmit(&mut self, now: Duration, send: impl FnMut(Datagram<'_>)) {
        self.session.advance(now);
        if self.session.is_leave_overdue() {
            self.session.finish_leaving();
        }
        self.session.link.transmit(now, send);
    }

    /// Leaves, after all that was sent reliably. The next `receive` sends the last writes and
    /// despawns the replicas; keep transmitting until [`is_drained`](Self::is_drained).
    pub fn disconnect(&mut self) {
        self.session.leave(!self.writes.is_empty());
    }

    /// Leaves without waiting for a world to read the last writes from.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn disconnect_without_world(&mut self) {
        self.session.leave(false);
        self.session.finish_leaving();
    }

    /// Says that the transport has lost the server.
    pub fn transport_closed(&mut self, reason: DisconnectReason) {
        self.session.link.abort(reason);
    }

    /// Whether the connection has ended and has had its last datagram.
    pub fn is_drained(&self) -> bool {
        self.session.link.is_closed()
    }

    /// Like [`is_drained`](Self::is_drained), but the server need not have answered the close.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn is_flushed(&self) -> bool {
        self.session.link.is_flushed()
    }

    /// Takes the `blocks` of a recording that changed, which make the world that of `tick`. That
    /// may be before the last.
    pub(crate) fn replay(
        &mut self,
        world: &mut World,
        (tick, tick_rate): (u64, f64),
        blocks: Vec<(u32, Option<Arc<Decoded>>)>,
    ) -> Vec<ClientEvent> {
        let (frame, tick, game) = (self.replicas.newest.frame + 1, Tick(tick), &mut ());
        let (time, env) = (Timestamp { frame, tick }, HandlerEnv { world, game });
        let target = &mut ApplyTarget { env, host: None };
        self.replicas.check_handles(target.env.world);
        let (mut apply, _) = self.apply(target);
        let chunks = blocks
            .into_iter()
            .map(|(block, chunk)| StagedChunk::replayed(block, chunk));
        apply.chunks(&Vec::from_iter(chunks), time, Departures::default());
        apply.removals();
        // Hooks act on a live game: they may need its state, or call the server.
        self.events.take_hooks();
        self.replicas.reach(time);
        self.replicas.take_whole_tick();
        self.session.schedule.tick_rate = tick_rate;
        self.events.push(ClientEvent::Tick(tick.0));
        self.events.take()
    }
}

impl Net<'_> {
    /// The client, if the handler runs on one.
    pub fn client(&mut self) -> Result<&mut Client, Error> {
        self.downcast().ok_or(Error::NotClient)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("status", &self.session.status())
            .field("connection", &self.session.id)
            .finish_non_exhaustive()
    }
}
