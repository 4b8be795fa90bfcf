//! One client of a relay, and its session on each node.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::mirror::Mishap;
use super::remote::RemoteWorld;
use super::router::Route;
use super::ties::{Settings, Ties};
use crate::cluster::kept_calls::KeptCall;
use crate::cluster::location::Location;
use crate::cluster::messages::{SessionUpdate, ToNode};
use crate::error::DisconnectReason;
use crate::ids::ConnectionId;
use crate::link::{InboundMessage, MAX_UNRELIABLE};
use crate::observer::Envelope;
use crate::schema::NetId;
use crate::server::Server;
use crate::wire::{Bytes, ToServer, WireFormat};

/// What one client may have under way to one node, or waiting for its own approval.
pub(super) const MAX_UNHANDLED_BYTES: usize = 20 << 20;
const MAX_LOST_ENTITIES: usize = 4096;
/// An observer whose backlog has not shrunk for this long holds no node back.
const STALL: Duration = Duration::from_secs(3);

#[derive(Default)]
struct NodeSession {
    is_accepted: bool,
    was_sent_ready: bool,
    is_ready: bool,
    /// The numbers, among all for this node, of its last message and its last reliable one.
    last_message: u64,
    last_reliable: u64,
    /// The bytes that the node may not have handled: up to a marked message, and since.
    unhandled: (usize, usize, u64),
}

pub(super) struct RelayClient {
    id: ConnectionId,
    hello: Bytes,
    is_spectator: bool,
    is_accepted: bool,
    sessions: BTreeMap<u16, NodeSession>,
    /// The node that has its player, and gets its messages.
    home: Option<u16>,
    /// The nodes that fell silent while it had a session there.
    lost: Vec<u16>,
    wants_ready: bool,
    wants_player: bool,
    /// Whether its player was on a node that was lost, and none has come in its place.
    has_lost_player: bool,
    /// Its last request for a view, for nodes that come later.
    view: Option<InboundMessage>,
    /// A budget that a node has set, until the link has it.
    budget: Option<Option<u32>>,
    /// Messages from the nodes that accepted it before the last one did, and their size.
    early: (Vec<Envelope>, usize),
    ties: Ties,
    /// Its entities that went with a lost node, the latest first.
    lost_entities: VecDeque<NetId>,
    /// Whether a reliable call of its was lost, so that no later one may run.
    pub is_cut_off: bool,
    /// Its backlog, and when that was last seen to shrink.
    progress: (usize, Duration),
}

impl RelayClient {
    pub fn new(id: ConnectionId, hello: Bytes, is_spectator: bool) -> Self {
        Self {
            id,
            hello,
            is_spectator,
            is_accepted: false,
            sessions: BTreeMap::new(),
            home: None,
            lost: Vec::new(),
            wants_ready: false,
            wants_player: false,
            has_lost_player: false,
            view: None,
            budget: None,
            early: Default::default(),
            ties: Ties::default(),
            lost_entities: VecDeque::new(),
            is_cut_off: false,
            progress: Default::default(),
        }
    }

    /// Closes its sessions, as it has disconnected.
    pub fn close(self, remote: &mut RemoteWorld, reason: &DisconnectReason) {
        for node in self.sessions.into_keys() {
            remote.send(node, &ToNode::Close(self.id, reason.clone()));
        }
        self.ties.close(&mut remote.mirror);
    }

    pub fn route(
        &mut self,
        server: &mut Server,
        remote: &mut RemoteWorld,
        route: Route,
        mut message: InboundMessage,
    ) {
        match route {
            Route::Ready => self.wants_ready = true,
            Route::View | Route::AllNodes => {
                message.reliable = false;
                for node in self.sessions.keys().copied().collect::<Vec<_>>() {
                    self.forward(server, remote, node, message.clone());
                }
                if matches!(route, Route::View) {
                    self.view = Some(message);
                }
            }
            // An entity whose node is gone is gone too, and a call on it is dropped as on a server.
            Route::Entity(id) => self.forward(server, remote, id.node(), message),
            // Its home node does not know of a player that has left it (M9).
            Route::Home(true) if self.has_travelling_player(remote) => self.wants_player = true,
            Route::Home(asks_for_player) => {
                self.wants_player |= asks_for_player;
                self.choose_home(remote);
                match self.home.filter(|home| self.sessions.contains_key(home)) {
                    Some(home) => self.forward(server, remote, home, message),
                    None if message.reliable => {
                        let why =
                            "no simulation node is there for this client's player and messages";
                        server.end(self.id, DisconnectReason::Transport(why.into()), true);
                    }
                    None => {}
                }
            }
        }
    }

    fn choose_home(&mut self, remote: &RemoteWorld) {
        let has_players = |n: &&u16| remote.nodes.get(n).is_some_and(|node| node.has_players);
        let homes: Vec<_> = self.sessions.keys().filter(has_players).collect();
        if self.home.is_none() && !homes.is_empty() {
            self.home = Some(*homes[self.id.0 as usize % homes.len()]);
        }
    }

    fn has_travelling_player(&self, remote: &RemoteWorld) -> bool {
        remote.hand_over().is_some() && remote.mirror.player(self.id).is_some()
    }

    /// Ends it, as a reliable call of its was lost.
    pub fn cut_off(&mut self, server: &mut Server, why: String) {
        self.is_cut_off = true;
        server.end(self.id, DisconnectReason::Transport(why), true);
    }

    /// An owner is not sent its own writes, so it could not go on with a new copy of an entity. Nor
    /// can anyone tell whether a player that was given up needs replacing.
    pub fn note_mishap(&mut self, server: &mut Server, mishap: Mishap) {
        let why = match mishap {
            Mishap::Lost(id) => {
                self.lost_entities.truncate(MAX_LOST_ENTITIES - 1);
                return self.lost_entities.push_front(id);
            }
            Mishap::Found(id) if !self.lost_entities.contains(&id) => return,
            Mishap::Found(id) => format!("its entity {id} has turned up after its node was lost"),
            Mishap::GivenUp(node) => {
                format!("an entity of its own was lost on its way to node {node}")
            }
        };
        self.cut_off(server, why);
    }

    /// Whether a node fell silent while this client had a session there.
    pub fn has_lost(&self, node: u16) -> bool {
        self.lost.contains(&node)
    }

    /// Whether a node has had all that must come before this client's calls.
    pub fn may_call(&self, node: u16) -> bool {
        (self.sessions.get(&node))
            .is_some_and(|s| s.is_accepted && (s.was_sent_ready || !self.wants_ready))
    }

    /// Sends a call on an entity to where that is. Returns its number among the node's messages.
    pub fn send_call(
        &self,
        remote: &mut RemoteWorld,
        (id, at): (NetId, Location),
        call: &KeptCall,
    ) -> u64 {
        let node = at.node.number;
        remote.send(
            node,
            &ToNode::Call(self.id, (id, at.epoch), Bytes(call.bytes.clone())),
        );
        remote.nodes.get(&node).map_or(0, |node| node.sent)
    }

    fn forward(
        &mut self,
        server: &mut Server,
        remote: &mut RemoteWorld,
        node: u16,
        message: InboundMessage,
    ) {
        let Some((session, peer)) = self.sessions.get_mut(&node).zip(remote.nodes.get(&node))
        else {
            return;
        };
        let (older, newer, marker) = &mut session.unhandled;
        if peer.handled >= session.last_message {
            (*older, *newer) = (0, 0);
        } else if peer.handled >= *marker {
            (*older, *newer, *marker) = (*newer, 0, session.last_message);
        }
        *newer += message.bytes.len();
        if *older + *newer > MAX_UNHANDLED_BYTES {
            let why = format!("node {node} is too far behind with this client's messages");
            return server.end(self.id, DisconnectReason::Transport(why), false);
        }
        session.last_message = peer.sent + 1;
        if message.reliable {
            session.last_reliable = session.last_message;
        }
        remote.send(node, &ToNode::Message(self.id, Bytes(message.bytes)));
    }

    /// Takes what a node's game has set on it. Returns false if it has no session there.
    pub fn update_session(
        &mut self,
        server: &mut Server,
        remote: &mut RemoteWorld,
        node: u16,
        update: SessionUpdate,
    ) -> bool {
        let Some(session) = self.sessions.get_mut(&node) else {
            return false;
        };
        let is_new = !std::mem::replace(&mut session.is_accepted, true);
        let (viewpoints, overrides) = (update.viewpoints.0, update.overrides.0);
        (self.ties).update(
            node,
            Settings {
                viewpoints,
                overrides,
            },
            &remote.directory,
        );
        session.is_ready = update.ready;
        // A node that gives out a player makes the client ready by itself.
        self.wants_ready |= update.ready;
        self.budget = update.budget.or(self.budget);
        if let Some(view) = self.view.clone().filter(|_| is_new) {
            self.forward(server, remote, node, view);
        }
        if let Ok((_, session)) = server.connections.session_mut(self.id) {
            session.observer.exceptions.clear();
            session.observer.invalidate_interest();
        }
        true
    }

    /// Keeps a node's message if it is for this client, which other nodes have yet to accept.
    pub fn keep_early(&mut self, server: &mut Server, node: u16, message: &Envelope) -> bool {
        let is_accepted_there = self.sessions.get(&node).is_some_and(|s| s.is_accepted);
        if self.is_accepted || !message.to.map_or(is_accepted_there, |to| to == self.id) {
            return false;
        }
        let (to, (messages, bytes)) = (Some(self.id), &mut self.early);
        *bytes += message.bytes.0.len() + size_of::<Envelope>();
        messages.push(Envelope {
            to,
            ..message.clone()
        });
        if *bytes > MAX_UNHANDLED_BYTES {
            messages.clear();
            server.end(self.id, DisconnectReason::TooSlow, false);
        }
        true
    }

    /// Ends it, as a node has.
    pub fn end(&mut self, server: &mut Server, node: u16, reason: DisconnectReason, flush: bool) {
        // A client that was accepted and kicked at once still gets what it was sent in between.
        if self.sessions.remove(&node).is_some() && matches!(reason, DisconnectReason::Kicked(_)) {
            self.accept(server);
        }
        server.end(self.id, reason, flush);
    }

    /// Drops its session on a node that had handled this many messages, and says whether it had
    /// one. `is_lost` if the node may live on without this relay, and `has_lost_call` if it had
    /// not handled a reliable call on an entity that it still had.
    pub fn node_left(
        &mut self,
        server: &mut Server,
        remote: &RemoteWorld,
        (node, handled): (u16, u64),
        (is_lost, has_lost_call): (bool, bool),
    ) -> bool {
        let Some(session) = self.sessions.remove(&node) else {
            return false;
        };
        (self.ties).remove_node(node, self.sessions.is_empty(), &remote.directory);
        let player = remote
            .mirror
            .player(self.id)
            .and_then(|(id, _)| remote.locate(id));
        self.has_lost_player |= remote.hand_over().is_some()
            && player.is_some_and(|at| at.nodes().any(|on| on.number == node));
        // Where a node has handed over its entities and stopped, their players carry on.
        self.home
            .take_if(|home| *home == node && !is_lost && remote.hand_over().is_some());
        if session.last_reliable > handled || has_lost_call {
            let why = format!("node {node} was lost before it had handled a reliable message");
            self.cut_off(server, why);
        } else if is_lost && session.is_accepted && !self.is_spectator {
            self.lost.push(node);
        }
        true
    }

    /// Ends it if the node is a process that had given it up, as it may have missed calls.
    pub fn node_joined(&mut self, server: &mut Server, node: u16, is_return: bool) {
        if self.lost.extract_if(.., |lost| *lost == node).count() > 0 && is_return {
            let why = format!("the relay lost touch with node {node} for longer than the time-out");
            server.end(self.id, DisconnectReason::Transport(why), true);
        }
    }

    /// Moves it on towards being approved and ready on every node. Returns whether its messages
    /// may go to the nodes now.
    pub fn advance_join(&mut self, server: &mut Server, remote: &mut RemoteWorld) -> bool {
        for node in remote.running_nodes().collect::<Vec<_>>() {
            self.sessions.entry(node).or_insert_with(|| {
                remote.send(node, &ToNode::Open(self.id, self.hello.clone()));
                NodeSession::default()
            });
        }
        let is_approved = self.sessions.values().all(|session| session.is_accepted);
        if is_approved && !self.sessions.is_empty() {
            self.accept(server);
        }
        self.sync_observer(server, remote);
        // A game that waits for this client must find its regions watched from its first tick.
        let session = server.connections.session(self.id);
        let is_covered = session.is_ok_and(|session| remote.covers(&session.observer));
        let needs_player = self.wants_player && !self.has_travelling_player(remote);
        if needs_player {
            self.choose_home(remote);
        }
        let (id, mut asks_again) = (self.id, false);
        let mut send = |node, message: ToServer| {
            remote.send(node, &ToNode::Message(id, Bytes(message.encode())))
        };
        for (&node, session) in &mut self.sessions {
            let is_due = self.wants_ready && session.is_accepted && is_covered;
            if is_due && !std::mem::replace(&mut session.was_sent_ready, true) {
                send(node, ToServer::Ready { scene: 0 });
                asks_again |= std::mem::take(&mut self.has_lost_player) || self.home == Some(node);
            }
        }
        if let Some(home) = self
            .home
            .filter(|&home| needs_player && asks_again && self.may_call(home))
        {
            send(home, ToServer::AddPlayer { scene: 0 });
        }
        // A player cannot wait, as any node may call its entities from now on.
        let sessions = || self.sessions.values();
        if sessions().any(|session| session.is_ready)
            && (!self.is_spectator || is_covered && sessions().all(|session| session.is_ready))
        {
            server.make_ready(self.id);
        }
        is_approved && (!self.wants_ready || sessions().all(|session| session.was_sent_ready))
    }

    pub fn has_joined(&self, server: &Server) -> bool {
        self.is_accepted && (!self.wants_ready || server.is_ready(self.id))
    }

    fn accept(&mut self, server: &mut Server) {
        if !self.is_accepted && server.approve(self.id).is_ok() {
            self.is_accepted = true;
            for message in std::mem::take(&mut self.early.0) {
                deliver(server, message);
            }
        }
    }

    /// Gives its observer the player, viewpoints and overrides, as the mirror has them now.
    pub fn sync_observer(&mut self, server: &mut Server, remote: &mut RemoteWorld) {
        if let Some(budget) = self.budget.take_if(|_| self.is_accepted) {
            // The node has checked it.
            let _ = server.set_budget(self.id, budget);
        }
        let Ok((_, session)) = server.connections.session_mut(self.id) else {
            return;
        };
        session.set_player(remote.mirror.player(self.id));
        self.ties
            .apply(session, &mut remote.mirror, &remote.directory);
    }

    /// Its reliable backlog, if it takes whole ticks and still makes progress.
    pub fn backlog(&mut self, server: &Server) -> Option<usize> {
        let (link, session) = server.connections.get(self.id)?.session()?;
        let (backlog, (before, shrank)) = (link.backlog(), &mut self.progress);
        if backlog < std::mem::replace(before, backlog) || backlog == 0 {
            *shrank = server.timeline.now;
        }
        let is_alive = server.timeline.now.saturating_sub(*shrank) < STALL;
        (is_alive && session.observer.recipient.takes_whole_ticks()).then_some(backlog)
    }
}

/// Sends on a message that a node has encoded.
pub(super) fn deliver(server: &mut Server, message: Envelope) {
    if (message.reliable || message.bytes.0.len() <= MAX_UNRELIABLE)
        && (message.to).is_none_or(|to| server.connections.session(to).is_ok())
        && let Err(error) = server.try_post(message)
    {
        end_players(server, format!("the relay lost a message: {error}"));
    }
}

/// Ends every connection that may have missed something reliable.
pub(super) fn end_players(server: &mut Server, why: String) {
    let reason = DisconnectReason::Transport(why);
    server.end_where(
        |c| {
            c.session()
                .is_some_and(|(_, s)| !s.observer.recipient.spectator)
        },
        &reason,
        true,
    );
}
