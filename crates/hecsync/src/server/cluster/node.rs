//! A node's way in: its relays, and what their clients send.

use std::any::Any;
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use hecs::World;

use super::Part;
use super::charter::Charter;
use super::messages::{ToNode, ToRelay};
use super::outpost::{Outpost, Peer};
use super::publisher::Publisher;
use super::region::{Region, relay_of};
use super::rows::Form;
use crate::error::{DisconnectReason, Error};
use crate::ids::ConnectionId;
use crate::link::{Arrival, TransportTraits};
use crate::protocol::Protocol;
use crate::rpc::Stage;
use crate::schema::NetId;
use crate::server::connection::Status;
use crate::server::frame::Occasion;
use crate::server::{Server, ServerEvent, ServerSettings};
use crate::wire::{Bytes, WIRE_VERSION, Wire};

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

/// What a node sends, in this order.
#[derive(Debug)]
pub enum NodeOutput {
    /// For all who watch the region. It may be lost.
    Region {
        /// Which.
        region: Region,
        /// The frame's number.
        frame: u64,
        /// Its contents.
        bytes: Vec<u8>,
    },
    /// For these relays, reliably.
    Message(Vec<u16>, Vec<u8>),
}

/// A server whose connections are on relays.
#[derive(Debug)]
pub struct NodeCore {
    /// Tick it as usual, but receive with [`receive_with`](Self::receive_with).
    pub server: Server,
    charter: Vec<u8>,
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
        let charter = Charter::new(&protocol, &settings, options.region_size)?;
        let publisher = Publisher::new(Form::new(&protocol.0), charter.grid());
        // Half of the node's ids are left above any start.
        let first_id = NetId(u64::from(settings.node) << 48 | options.incarnation >> 17 | 1);
        let mut server = Server::new(protocol, settings);
        server.capture.number_from(first_id);
        server.part = Part::Node(Box::new(Outpost::new(publisher)));
        Ok(Self {
            server,
            charter: charter.to_bytes(),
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
    pub fn charter(&self) -> &[u8] {
        &self.charter
    }

    /// Why a relay will not take this node, if one has said so.
    pub fn take_refusal(&mut self) -> Option<String> {
        self.refusal.take()
    }

    fn outpost(&self) -> &Outpost {
        let Part::Node(outpost) = &self.server.part else {
            unreachable!("a node's server stays a node");
        };
        outpost
    }

    fn outpost_mut(&mut self) -> &mut Outpost {
        let Part::Node(outpost) = &mut self.server.part else {
            unreachable!("a node's server stays a node");
        };
        outpost
    }

    /// The regions that it publishes.
    pub fn watched_regions(&self) -> usize {
        self.outpost().publisher.watched_regions()
    }

    /// The frames that the relay has yet to handle, and its observers' largest backlog in bytes.
    pub fn lag(&self, relay: u16) -> (u64, u64) {
        self.outpost().relays.get(&relay).map_or((0, 0), |peer| {
            (
                peer.frames_sent.saturating_sub(peer.frames_handled),
                peer.backlog_bytes,
            )
        })
    }

    /// Whether every relay has all that this stopped node had to give.
    pub fn is_done(&self) -> bool {
        self.outpost().relays.values().all(|peer| peer.is_done)
    }

    /// Takes what is to be sent.
    pub fn take_outputs(&mut self) -> Vec<NodeOutput> {
        std::mem::take(&mut self.outpost_mut().outputs)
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
        self.server.now = now;
        self.catch_up(world);
        let mut stage = Stage { world, game };
        self.server.run_local_handlers(&mut stage);
        for input in inputs {
            match input {
                NodeInput::Joined(relay) => self.introduce(relay),
                NodeInput::Left(relay, why) => self.drop_relay(stage.world, relay, &why),
                NodeInput::Message(relay, bytes) => match ToNode::decode(&bytes) {
                    Ok(message) => self.handle(&mut stage, relay, message),
                    Err(error) => self.server.report(None, error.into()),
                },
            }
        }
        self.send_receipts();
        self.expire_approvals();
        self.reap(world);
        std::mem::take(&mut self.server.events)
    }

    fn catch_up(&mut self, world: &World) {
        let owes_keys = self.outpost().publisher.owes_keys();
        let is_watched = !self.outpost().relays.is_empty();
        let server = &mut self.server;
        let has_news = server.running && is_watched && (server.edited || server.pace.paused);
        if server.is_idle() && (has_news || owes_keys || server.calls.has_outgoing()) {
            return server.run_node_frame(world, Occasion::Idle);
        }
        server.with_outpost(|outpost, server| {
            outpost.send_sessions(server, world);
            // A kick comes after the messages that wait for the next frame.
            if !server.calls.has_outgoing() {
                outpost.send_ends();
            }
        });
    }

    fn introduce(&mut self, relay: u16) {
        let message = ToRelay::Introduce {
            charter: Bytes(self.charter.clone()),
            pace: self.server.pace,
            players: self.players,
        };
        if self.server.running {
            self.outpost_mut().relays.insert(relay, Peer::default());
            self.outpost_mut().tell([relay], &message);
        }
    }

    fn drop_relay(&mut self, world: &mut World, relay: u16, why: &str) {
        for index in 0..self.server.connections.len() {
            if relay_of(self.server.connections[index].id) == relay {
                let reason = DisconnectReason::Transport(format!("relay {relay} {why}"));
                self.server.end(index, reason, false);
            }
        }
        self.reap(world);
        let outpost = self.outpost_mut();
        outpost.relays.remove(&relay);
        outpost.publisher.watch(relay, &BTreeSet::new());
        // None of this may reach a later link to the same relay.
        outpost.ends.retain(|&id, _| relay_of(id) != relay);
        outpost
            .posts
            .retain(|post| post.to.is_none_or(|to| relay_of(to) != relay));
        for output in &mut outpost.outputs {
            if let NodeOutput::Message(relays, _) = output {
                relays.retain(|&known| known != relay);
            }
        }
    }

    fn handle(&mut self, stage: &mut Stage<'_>, relay: u16, message: ToNode) {
        let running = self.server.running;
        let outpost = self.outpost_mut();
        let Some(peer) = outpost.relays.get_mut(&relay) else {
            return;
        };
        peer.heard += u64::from(running);
        match message {
            ToNode::Done => peer.is_done = true,
            ToNode::Progress {
                frames,
                backlog_bytes,
            } => (peer.frames_handled, peer.backlog_bytes) = (frames, backlog_bytes),
            ToNode::Watch(regions) => {
                let regions = regions.0.into_iter().take(MAX_WATCHED).collect();
                outpost.publisher.watch(relay, &regions);
            }
            ToNode::Resync(region) => outpost.publisher.request_key(region),
            ToNode::Refuse(why) => self.refusal = Some(String::from_utf8_lossy(&why.0).into()),
            ToNode::Open { connection, .. }
            | ToNode::Message { connection, .. }
            | ToNode::Close { connection, .. }
                if relay_of(connection) != relay || !running => {}
            ToNode::Open { connection, hello } => self.open(connection, &hello.0),
            ToNode::Message { connection, bytes } => {
                peer.owes_receipt = true;
                if let Some(index) = self.server.index_of(connection) {
                    let arrival = Arrival {
                        bytes: bytes.0,
                        reliable: true,
                    };
                    self.server.take_message(stage, index, &arrival);
                }
            }
            ToNode::Close { connection, reason } => {
                if let Some(index) = self.server.index_of(connection) {
                    self.server.end(index, reason, false);
                    self.outpost_mut().ends.remove(&connection);
                }
            }
        }
    }

    fn open(&mut self, connection: ConnectionId, hello: &[u8]) {
        let server = &mut self.server;
        if server.index_of(connection).is_some() {
            return;
        }
        let is_full = server.connections.len() >= server.settings.max_connections;
        let index = server.open(server.now, connection, TransportTraits::default(), false);
        if is_full {
            server.end(index, DisconnectReason::ServerFull, false);
        } else if let Err(error) = server.greet(index, WIRE_VERSION, hello) {
            server.end(index, DisconnectReason::Malformed(error.to_string()), false);
        } else if matches!(server.connections[index].status, Status::Approving { .. }) {
            self.approving.push_back((server.now, connection));
        }
    }

    fn send_receipts(&mut self) {
        let outpost = self.outpost_mut();
        for (&relay, peer) in &mut outpost.relays {
            if std::mem::take(&mut peer.owes_receipt) {
                let bytes = ToRelay::Handled(peer.heard).encode();
                outpost
                    .outputs
                    .push(NodeOutput::Message(vec![relay], bytes));
            }
        }
    }

    fn expire_approvals(&mut self) {
        let server = &mut self.server;
        let (now, timeout) = (server.now, server.settings.handshake_timeout);
        while let Some((_, id)) =
            (self.approving).pop_front_if(|(since, _)| now.saturating_sub(*since) >= timeout)
        {
            if let Some(index) = server.index_of(id)
                && matches!(server.connections[index].status, Status::Approving { .. })
            {
                server.end(index, DisconnectReason::HandshakeTimedOut, false);
            }
        }
    }

    fn reap(&mut self, world: &mut World) {
        let ended = std::mem::take(&mut self.outpost_mut().unreaped);
        if !ended.is_empty() {
            (ended.into_iter()).for_each(|id| self.server.release_possessions(world, id));
            self.server.connections.retain(|c| !c.is_ending());
        }
    }
}
