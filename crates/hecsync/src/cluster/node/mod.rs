//! A node: a server whose connections are on relays.

mod epochs;
mod pacing;
mod publisher;
mod relays;
mod sessions;
pub(super) mod state;

use std::any::Any;
use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::time::Duration;

use hecs::{Entity, World};

pub use relays::NodeOutput;

use super::config::WorldConfig;
use super::handover::{
    Exchange, ExchangeStats, Ghosts, HandOverError, HandOverSettings, NodeEvent, Parcel, PeerInput,
};
use super::location::{Epoch, NodeId};
use super::messages::{Join, ToNode, ToRelay};
use super::region::relay_of;
use super::schema::RegionSchema;
use crate::error::{DisconnectReason, Error};
use crate::ids::ConnectionId;
use crate::interest::WorldView;
use crate::link::InboundMessage;
use crate::observer::FrameKind;
use crate::protocol::Protocol;
use crate::rpc::HandlerEnv;
use crate::schema::NetId;
use crate::server::connection::Connection;
use crate::server::{Server, ServerEvent, ServerSettings};
use crate::wire::{Bytes, ToServer, WIRE_VERSION, WireFormat};
use pacing::Pacing;
use publisher::Publisher;
use relays::RemoteRelay;
use state::NodeState;

/// More than any relay asks for.
const MAX_WATCHED: usize = 16_384;
/// How long a broker keeps the subscriptions of a client that is frozen: three of its pings.
const BROKER_TIMEOUT: Duration = Duration::from_secs(6 * 60);

/// What sets a node apart from a server.
#[derive(Debug, Clone)]
pub struct NodeOptions {
    /// Differs at each start, and decides where the network ids begin.
    pub incarnation: u64,
    /// By default, twice the range of interest.
    pub region_size: Option<f64>,
    /// Whether relays may ask it for players.
    pub players: bool,
    /// How its world is shared, if it is.
    pub hand_over: Option<HandOverSettings>,
    /// How long another member may be silent.
    pub timeout: Duration,
    /// The date of its start, which puts restores in order.
    pub unix_seconds: u64,
}

/// What the broker's side tells a node, by relay number.
#[derive(Debug)]
pub enum NodeInput {
    /// A link to the relay has opened, which is this process.
    Joined(u16, u64),
    /// It has closed, for this reason. With whether the relay may still have its subscriptions.
    Left(u16, String, bool),
    /// The relay's next message.
    Message(u16, Vec<u8>),
}

/// A server whose connections are on relays.
pub struct NodeCore {
    /// It receives and ticks through [`receive_with`](Self::receive_with) and [`tick_at`](Self::tick_at).
    pub server: Server,
    /// Empty without hand-over.
    pub ghosts: Ghosts,
    config: Vec<u8>,
    options: NodeOptions,
    pacing: Pacing,
    exchange: Option<Exchange>,
    /// Connections that may still await approval, oldest first.
    approving: VecDeque<(Duration, ConnectionId)>,
    refusal: Option<String>,
}

impl NodeCore {
    /// Fails if the settings need what a cluster cannot do.
    pub fn new(
        protocol: Protocol,
        settings: ServerSettings,
        options: NodeOptions,
    ) -> Result<Self, Error> {
        let config = WorldConfig::new(&protocol, &settings, &options)?;
        let publisher = Publisher::new(
            RegionSchema::new(&protocol.0, options.hand_over.is_some()),
            config.grid(),
        );
        // Half of the node's ids are left above any start.
        let first_id = NetId(u64::from(settings.node) << 48 | options.incarnation >> 17 | 1);
        let me = NodeId {
            number: settings.node,
            process: options.incarnation,
        };
        let exchange =
            (options.hand_over.as_ref()).map(|shared| Exchange::new(me, shared, &options));
        let mut server = Server::new(protocol.clone(), settings);
        server.entities.capture.number_from(first_id);
        server.role = Box::new(NodeState::new(
            publisher,
            exchange.is_some().then_some(first_id),
        ));
        Ok(Self {
            server,
            ghosts: Ghosts::new(protocol),
            config: config.to_bytes(),
            options,
            pacing: Pacing::default(),
            exchange,
            approving: VecDeque::new(),
            refusal: None,
        })
    }

    /// The node's number.
    pub fn number(&self) -> u16 {
        self.server.settings.node
    }

    /// What it must agree on with the other nodes.
    pub fn config(&self) -> &[u8] {
        &self.config
    }

    /// Why a relay will not take this node, if one has said so.
    pub fn take_refusal(&mut self) -> Option<String> {
        self.refusal.take()
    }

    fn state(&self) -> &NodeState {
        NodeState::of(&*self.server.role)
    }

    fn state_mut(&mut self) -> &mut NodeState {
        NodeState::of_mut(&mut *self.server.role)
    }

    /// What it was made with.
    pub fn options(&self) -> &NodeOptions {
        &self.options
    }

    /// The regions that it publishes, and the bytes of all their frames so far.
    pub fn published(&self) -> (usize, u64) {
        let state = self.state();
        (
            state.publisher.watched_regions(),
            state.relays.published_bytes,
        )
    }

    /// The figures of its hand-overs.
    pub fn exchange_stats(&self) -> ExchangeStats {
        self.exchange
            .as_ref()
            .map(Exchange::stats)
            .unwrap_or_default()
    }

    /// Says whether a relay has yet to answer for as much as a broker will hold for it.
    pub fn set_congested(&mut self, relay: u16, is_congested: bool) {
        let relays = &mut self.state_mut().relays.by_number;
        relays
            .entry(relay)
            .and_modify(|relay| relay.is_congested = is_congested);
    }

    /// Has an entity go to another node after the next tick.
    pub fn hand_over(
        &mut self,
        world: &World,
        entity: Entity,
        to: u16,
    ) -> Result<(), HandOverError> {
        let exchange = self.exchange.as_mut().ok_or(HandOverError::Off)?;
        exchange.request(&mut self.server, world, entity, to)
    }

    /// Spawns a parcel's entities under new ids.
    pub fn spawn_parcel(
        &mut self,
        world: &mut World,
        parcel: Parcel,
    ) -> Result<Vec<Entity>, HandOverError> {
        let exchange = self.exchange.as_mut().ok_or(HandOverError::Off)?;
        exchange.spawn_parcel(&mut self.server, world, &mut self.ghosts, parcel)
    }

    /// What has happened between the nodes since the last call.
    pub fn take_events(&mut self) -> Vec<NodeEvent> {
        self.exchange
            .as_mut()
            .map(Exchange::take_events)
            .unwrap_or_default()
    }

    /// Whether another node knew an earlier process of this number.
    pub fn replaces_another(&self) -> bool {
        self.exchange
            .as_ref()
            .is_some_and(Exchange::replaces_another)
    }

    /// Whether it has all that other nodes have sent it up to its tick.
    pub fn is_in_step(&self) -> bool {
        (self.exchange.as_ref()).is_none_or(|exchange| exchange.is_in_step(&self.server))
    }

    fn period(&self) -> Duration {
        Duration::from_secs_f64(1.0 / self.server.tick_rate())
    }

    /// How long it is until the next tick, as far as the last `receive_with` knows.
    pub fn time_until_tick(&self, now: Duration) -> Duration {
        let due = match &self.exchange {
            _ if self.server.is_paused() || !self.server.is_running() => return self.period(),
            Some(exchange) => exchange.due(&self.server, now, self.pacing.due()),
            None => self.pacing.due(),
        };
        due.saturating_sub(now)
    }

    /// Stands in for [`Server::tick_at`].
    pub fn tick_at(&mut self, now: Duration, world: &mut World, tick: u64) {
        let before = self.server.timeline.tick;
        self.server.tick_at(now, world, tick);
        self.pacing.note_tick(now, self.period());
        if let Some(exchange) = self.exchange.as_mut().filter(|_| self.server.is_running()) {
            exchange.end_tick(&mut self.server, world, &mut self.ghosts, before);
        }
    }

    /// The frames that the relay has yet to handle, and its observers' largest backlog in bytes.
    pub fn lag(&self, relay: u16) -> (u64, u64) {
        (self.state().relays.by_number.get(&relay)).map_or((0, 0), |relay| {
            let frames = relay.frames_sent.saturating_sub(relay.frames_handled);
            (frames, relay.backlog_bytes)
        })
    }

    /// Whether every relay and node has all that this stopped node had to give.
    pub fn is_done(&self) -> bool {
        self.state().relays.by_number.values().all(|r| r.is_done)
            && self.exchange_stats().unanswered == 0
    }

    /// Takes what is to be sent.
    pub fn take_outputs(&mut self) -> Vec<NodeOutput> {
        let mut outputs = std::mem::take(&mut self.state_mut().relays.outputs);
        let for_peers = self.exchange.iter_mut().flat_map(Exchange::take_outputs);
        outputs.extend(for_peers.map(|(peer, bytes)| NodeOutput::Peer(peer, bytes)));
        outputs
    }

    /// Stands in for [`Server::receive_with`].
    ///
    /// Relays hear of a connection's progress at the next call or tick, together with what the
    /// game did about the event, so that a client never sees what the game hides at once.
    pub fn receive_with<G: Any>(
        &mut self,
        now: Duration,
        world: &mut World,
        game: &mut G,
        (inputs, from_peers): (Vec<NodeInput>, Vec<PeerInput>),
    ) -> Vec<ServerEvent> {
        self.server.timeline.now = now;
        self.server.check_viewpoints(world);
        self.send_changes(world);
        let env = &mut HandlerEnv { world, game };
        if let Some(exchange) = &mut self.exchange {
            exchange.receive(&mut self.server, env, &mut self.ghosts, from_peers);
        }
        self.server.run_local_handlers(env);
        if let Some(exchange) = &mut self.exchange {
            exchange.send_waiting_calls(&mut self.server, env, &mut self.ghosts);
        }
        for input in inputs {
            match input {
                NodeInput::Joined(relay, process) => self.add_relay(relay, process),
                NodeInput::Left(relay, why, may_listen) => {
                    self.remove_relay(env.world, (relay, may_listen), &why)
                }
                NodeInput::Message(relay, bytes) => match ToNode::decode(&bytes) {
                    Ok(message) => self.handle(env, relay, message),
                    Err(error) => self.server.events.report(None, error.into()),
                },
            }
        }
        let (timeout, relays) = (self.options.timeout, &mut self.state_mut().relays);
        relays.send_receipts();
        relays.expire(now, timeout);
        self.expire_approvals();
        self.remove_ended(world);
        self.server.events.take()
    }

    /// Sends what the game has done since the last call: in an idle frame, if one is due.
    fn send_changes(&mut self, world: &World) {
        let (server, state) = (&self.server, self.state());
        let (is_watched, has_calls) = (
            !state.relays.by_number.is_empty(),
            server.calls.has_outgoing(),
        );
        let has_news = server.is_running() && is_watched && server.may_have_changed();
        let has_work = has_news || has_calls || state.publisher.needs_key_frames();
        let server = &mut self.server;
        if server.timeline.is_idle() && has_work {
            return server.run_frame(world, FrameKind::Idle);
        }
        let view = WorldView::new(world, &server.entities.capture, &server.settings.interest);
        let state = NodeState::of_mut(&mut *server.role);
        state.send_sessions(&mut server.connections, view);
        // A kick comes after the messages that wait for the next frame.
        if !has_calls {
            state.send_ends();
        }
    }

    fn add_relay(&mut self, number: u16, process: u64) {
        if self.server.is_running() {
            let join = ToRelay::Join(Join {
                process: self.options.incarnation,
                config: Bytes(self.config.clone()),
                schedule: self.server.timeline.schedule(),
                has_players: self.options.players,
            });
            let moves = self.exchange.as_ref().map(Exchange::recent_moves);
            let relays = &mut self.state_mut().relays;
            relays.abandoned.remove(&number);
            relays.by_number.insert(
                number,
                RemoteRelay {
                    process,
                    ..RemoteRelay::default()
                },
            );
            relays.send([number], &join);
            (moves.iter()).for_each(|moves| relays.send([number], moves));
        }
    }

    fn remove_relay(&mut self, world: &mut World, (relay, may_listen): (u16, bool), why: &str) {
        if may_listen {
            let (until, state) = (self.server.timeline.now + BROKER_TIMEOUT, self.state_mut());
            let regions = state.publisher.watched_by(relay).collect();
            state.relays.abandoned.insert(relay, (regions, until));
        }
        let reason = DisconnectReason::Transport(format!("relay {relay} {why}"));
        (self.server).end_where(|c| relay_of(c.id) == relay, &reason, false);
        self.remove_ended(world);
        self.state_mut().remove_relay(relay);
    }

    fn handle(&mut self, env: &mut HandlerEnv<'_>, number: u16, message: ToNode) {
        let (running, state) = (self.server.is_running(), self.state_mut());
        let Some(relay) = state.relays.by_number.get_mut(&number) else {
            return;
        };
        relay.handled += u64::from(running);
        match message {
            ToNode::Done => relay.is_done = true,
            ToNode::Progress(frames, bytes) => {
                (relay.frames_handled, relay.backlog_bytes) = (frames, bytes);
                relay.players_away.retain(|_, needed| *needed > frames);
            }
            ToNode::Watch(regions) => {
                let mut watched = BTreeSet::new();
                watched.extend(regions.0.into_iter().take(MAX_WATCHED));
                state.publisher.watch(number, &watched);
            }
            ToNode::Resync(region) => state.publisher.request_key(region),
            ToNode::Refuse(why) => self.refusal = Some(String::from_utf8_lossy(&why.0).into()),
            ToNode::Open(id, _)
            | ToNode::Message(id, _)
            | ToNode::Call(id, ..)
            | ToNode::Close(id, _)
                if relay_of(id) != number || !running => {}
            ToNode::Open(id, hello) => self.open(id, &hello.0),
            ToNode::Message(id, Bytes(bytes)) => {
                relay.needs_receipt = true;
                // A relay that knows of a player on any node does not pass this on (M9).
                let is_for_second_player = relay.players_away.contains_key(&id)
                    && matches!(ToServer::decode(&bytes), Ok(ToServer::AddPlayer { .. }));
                if !is_for_second_player {
                    self.dispatch(env, id, bytes);
                }
            }
            ToNode::Call(id, entity, Bytes(bytes)) => {
                relay.needs_receipt = true;
                if !self.has_passed_on(env.world, entity) {
                    self.dispatch(env, id, bytes);
                }
            }
            ToNode::Close(id, reason) => {
                relay.closed.insert(id, ());
                if self.server.connections.get(id).is_some() {
                    self.server.end(id, reason, false);
                    self.state_mut().sessions.forget_end(id);
                }
            }
        }
    }

    fn dispatch(&mut self, env: &mut HandlerEnv<'_>, from: ConnectionId, bytes: Vec<u8>) {
        if self.server.connections.get(from).is_some() {
            let reliable = true;
            (self.server).dispatch(env, from, &InboundMessage { bytes, reliable });
        }
    }

    /// Whether a call for this epoch is one that its relay will send again (M5).
    fn has_passed_on(&self, world: &World, (id, epoch): (NetId, Epoch)) -> bool {
        match self.server.entity(world, id) {
            Some(_) => self.state().epochs.of(id) != epoch || self.state().epochs.is_restoring,
            None => {
                (self.exchange.as_ref()).is_some_and(|exchange| exchange.has_passed_on(id, epoch))
            }
        }
    }

    fn open(&mut self, id: ConnectionId, hello: &[u8]) {
        let (now, server) = (self.server.timeline.now, &mut self.server);
        let is_full = server.connections.all().len() >= server.settings.max_connections;
        let connection = Connection::new(now, id, Default::default(), &server.settings);
        if !server.connections.insert(connection) {
            return;
        }
        if is_full {
            server.end(id, DisconnectReason::ServerFull, false);
        } else if let Err(error) = server.handle_hello(id, WIRE_VERSION, hello) {
            server.end(id, DisconnectReason::Malformed(error.to_string()), false);
        } else if self.awaits_approval(id) {
            self.approving.push_back((now, id));
        }
    }

    fn awaits_approval(&self, id: ConnectionId) -> bool {
        (self.server.connections.get(id)).is_some_and(|c| c.pending_hello().is_some())
    }

    fn expire_approvals(&mut self) {
        let (now, settings) = (self.server.timeline.now, &self.server.settings);
        let deadline = now.checked_sub(settings.handshake_timeout);
        while let Some((_, id)) = (self.approving).pop_front_if(|entry| Some(entry.0) <= deadline) {
            if self.awaits_approval(id) {
                (self.server).end(id, DisconnectReason::HandshakeTimedOut, false);
            }
        }
    }

    /// The links of a node's connections carry nothing, so nothing waits for them to close.
    fn remove_ended(&mut self, world: &mut World) {
        if std::mem::take(&mut self.state_mut().has_ended) {
            self.server.release_owned(world);
            self.server.connections.remove_ended(|_| true);
            self.state_mut().has_ended = self.server.connections.awaits_frame_since().is_some();
        }
    }
}

impl fmt::Debug for NodeCore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("NodeCore").field("server", &self.server)).finish_non_exhaustive()
    }
}
