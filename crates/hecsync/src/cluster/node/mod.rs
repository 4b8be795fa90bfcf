//! A node: a server whose connections are on relays.

mod publisher;
mod relays;
mod state;

use std::any::Any;
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use hecs::World;

pub use relays::NodeOutput;

use super::config::WorldConfig;
use super::messages::{ToNode, ToRelay};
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
use crate::wire::{Bytes, WIRE_VERSION, WireFormat};
use publisher::Publisher;
use relays::RemoteRelay;
use state::NodeState;

/// More than any relay asks for.
const MAX_WATCHED: usize = 16_384;

/// What sets a node apart from a server.
#[derive(Debug, Clone, Copy)]
pub struct NodeOptions {
    /// Differs at each start, and decides where the network ids begin.
    pub incarnation: u64,
    /// By default, twice the range of interest.
    pub region_size: Option<f64>,
    /// Whether relays may ask it for players.
    pub players: bool,
}

/// What the broker's side tells a node, by relay number.
#[derive(Debug)]
pub enum NodeInput {
    /// A link to the relay has opened.
    Joined(u16),
    /// It has closed, for this reason.
    Left(u16, String),
    /// The relay's next message.
    Message(u16, Vec<u8>),
}

/// A server whose connections are on relays.
#[derive(Debug)]
pub struct NodeCore {
    /// Tick it as usual, but receive with [`receive_with`](Self::receive_with).
    pub server: Server,
    config: Vec<u8>,
    players: bool,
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
        let config = WorldConfig::new(&protocol, &settings, options.region_size)?;
        let publisher = Publisher::new(RegionSchema::new(&protocol.0), config.grid());
        // Half of the node's ids are left above any start.
        let first_id = NetId(u64::from(settings.node) << 48 | options.incarnation >> 17 | 1);
        let mut server = Server::new(protocol, settings);
        server.entities.capture.number_from(first_id);
        server.role = Box::new(NodeState::new(publisher));
        Ok(Self {
            server,
            config: config.to_bytes(),
            players: options.players,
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

    /// The regions that it publishes.
    pub fn watched_regions(&self) -> usize {
        self.state().publisher.watched_regions()
    }

    /// The frames that the relay has yet to handle, and its observers' largest backlog in bytes.
    pub fn lag(&self, relay: u16) -> (u64, u64) {
        (self.state().relays.by_number.get(&relay)).map_or((0, 0), |relay| {
            let frames = relay.frames_sent.saturating_sub(relay.frames_handled);
            (frames, relay.backlog_bytes)
        })
    }

    /// Whether every relay has all that this stopped node had to give.
    pub fn is_done(&self) -> bool {
        self.state().relays.by_number.values().all(|r| r.is_done)
    }

    /// Takes what is to be sent.
    pub fn take_outputs(&mut self) -> Vec<NodeOutput> {
        std::mem::take(&mut self.state_mut().relays.outputs)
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
        inputs: impl IntoIterator<Item = NodeInput>,
    ) -> Vec<ServerEvent> {
        self.server.timeline.now = now;
        self.server.check_viewpoints(world);
        self.send_changes(world);
        let env = &mut HandlerEnv { world, game };
        self.server.run_local_handlers(env);
        for input in inputs {
            match input {
                NodeInput::Joined(relay) => self.add_relay(relay),
                NodeInput::Left(relay, why) => self.remove_relay(env.world, relay, &why),
                NodeInput::Message(relay, bytes) => match ToNode::decode(&bytes) {
                    Ok(message) => self.handle(env, relay, message),
                    Err(error) => self.server.events.report(None, error.into()),
                },
            }
        }
        self.state_mut().relays.send_receipts();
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

    fn add_relay(&mut self, relay: u16) {
        if self.server.is_running() {
            let (config, schedule) = (Bytes(self.config.clone()), self.server.timeline.schedule());
            let join = ToRelay::Join(config, schedule, self.players);
            let relays = &mut self.state_mut().relays;
            relays.by_number.insert(relay, RemoteRelay::default());
            relays.send([relay], &join);
        }
    }

    fn remove_relay(&mut self, world: &mut World, relay: u16, why: &str) {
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
                (relay.frames_handled, relay.backlog_bytes) = (frames, bytes)
            }
            ToNode::Watch(regions) => {
                let mut watched = BTreeSet::new();
                watched.extend(regions.0.into_iter().take(MAX_WATCHED));
                state.publisher.watch(number, &watched);
            }
            ToNode::Resync(region) => state.publisher.request_key(region),
            ToNode::Refuse(why) => self.refusal = Some(String::from_utf8_lossy(&why.0).into()),
            ToNode::Open(id, _) | ToNode::Message(id, _) | ToNode::Close(id, _)
                if relay_of(id) != number || !running => {}
            ToNode::Open(id, hello) => self.open(id, &hello.0),
            ToNode::Message(id, Bytes(bytes)) => {
                relay.needs_receipt = true;
                if self.server.connections.get(id).is_some() {
                    let reliable = true;
                    (self.server).dispatch(env, id, &InboundMessage { bytes, reliable });
                }
            }
            ToNode::Close(id, reason) if self.server.connections.get(id).is_some() => {
                self.server.end(id, reason, false);
                self.state_mut().forget_end(id);
            }
            ToNode::Close(..) => {}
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
