//! A node's role: frames, calls and what the game has set on connections go to relays, not links.
//!
//! Nothing here visits a connection unless the game has just changed it, has it look from an
//! entity, or shows it entities by hand.

use std::any::Any;
use std::collections::BTreeSet;

use hecs::Entity;
use rustc_hash::FxHashMap;

use super::publisher::Publisher;
use super::relays::{NodeOutput, Relays};
use crate::capture::{Capture, Point, ZoneKey};
use crate::cluster::messages::{
    Many, RemoteViewpoint, RemoteViewpoints, Rpc, SessionUpdate, ToRelay,
};
use crate::cluster::region::relay_of;
use crate::error::{DisconnectReason, Error};
use crate::ids::ConnectionId;
use crate::interest::{Origin, Viewpoint, WorldView};
use crate::observer::{Envelope, Frame, Outgoing, RpcCall};
use crate::replicated::Replicated;
use crate::rpc::Target;
use crate::schema::NetId;
use crate::server::connections::Connections;
use crate::server::replication::Replication;
use crate::server::role::Role;
use crate::wire::{Bytes, RpcId};

/// What relays have yet to be told of connections.
#[derive(Default)]
struct Unsent {
    sessions: BTreeSet<ConnectionId>,
    budgets: FxHashMap<ConnectionId, Option<u32>>,
    messages: Vec<Envelope>,
    /// With whether reliable messages go first, and how many of `messages` came before.
    ends: Vec<(ConnectionId, DisconnectReason, bool, usize)>,
}

pub(super) struct NodeState {
    pub publisher: Publisher,
    pub relays: Relays,
    /// Whether a connection has ended since the server last removed any.
    pub has_ended: bool,
    unsent: Unsent,
    /// The connections that look from an entity, and what their relay was last told.
    followers: FxHashMap<ConnectionId, RemoteViewpoints>,
    /// The entities that each connection is shown by hand.
    shown: FxHashMap<ConnectionId, Vec<NetId>>,
    /// Where the entities were that despawned since the last frame.
    despawned: FxHashMap<NetId, (Option<Point>, ZoneKey)>,
    /// For each call of this frame, the relays that held its entity before it.
    audiences: Vec<Vec<u16>>,
    /// The frames that have begun since the server stopped.
    stopped_frames: u64,
}

impl NodeState {
    pub fn new(publisher: Publisher) -> Self {
        Self {
            publisher,
            relays: Relays::default(),
            has_ended: false,
            unsent: Unsent::default(),
            followers: FxHashMap::default(),
            shown: FxHashMap::default(),
            despawned: FxHashMap::default(),
            audiences: Vec::new(),
            stopped_frames: 0,
        }
    }

    pub fn of(role: &dyn Role) -> &Self {
        ((role as &dyn Any).downcast_ref()).expect("a node's server stays a node")
    }

    pub fn of_mut(role: &mut dyn Role) -> &mut Self {
        ((role as &mut dyn Any).downcast_mut()).expect("a node's server stays a node")
    }

    /// Drops all that is meant for a relay, as none of it may reach a later link to it.
    pub fn remove_relay(&mut self, relay: u16) {
        self.relays.remove(relay);
        self.publisher.watch(relay, &BTreeSet::new());
        self.unsent.ends.retain(|end| relay_of(end.0) != relay);
        (self.unsent.messages).retain(|message| message.to.map(relay_of) != Some(relay));
    }

    /// Notes that a connection's relay knows of its end.
    pub fn forget_end(&mut self, connection: ConnectionId) {
        self.unsent.ends.retain(|end| end.0 != connection);
    }

    /// Tells the relays what the game has done to connections, then its messages for them.
    pub fn send_sessions(&mut self, connections: &mut Connections, view: WorldView<'_>) {
        for connection in std::mem::take(&mut self.unsent.sessions) {
            let viewpoints = game_viewpoints(connections, view, connection);
            let Ok((_, session)) = connections.session_mut(connection) else {
                continue;
            };
            let observer = &mut session.observer;
            let is_entity = |viewpoint: &Viewpoint| matches!(viewpoint.origin, Origin::Entity(_));
            self.followers.remove(&connection);
            if observer.viewpoints.iter().any(is_entity) {
                self.followers.insert(connection, viewpoints.clone());
            }
            let overrides = observer.exceptions.overrides(view.capture);
            let shown = Vec::from_iter(overrides.iter().filter(|o| o.1).map(|o| o.0));
            self.shown.remove(&connection);
            if !shown.is_empty() {
                self.shown.insert(connection, shown);
            }
            let update = SessionUpdate {
                connection,
                ready: observer.recipient.ready,
                budget: self.unsent.budgets.remove(&connection),
                viewpoints: Many(viewpoints),
                overrides: Many(overrides),
            };
            (self.relays).send([relay_of(connection)], &ToRelay::Session(update));
        }
        for (index, message) in std::mem::take(&mut self.unsent.messages)
            .into_iter()
            .enumerate()
        {
            // An end that waits for a frame has no reliable message after it here.
            self.send_ends_where(|_, before| message.reliable && before <= index);
            self.relays.send_message(message);
        }
    }

    pub fn send_ends(&mut self) {
        self.send_ends_where(|_, _| true);
    }

    fn send_ends_where(&mut self, is_due: impl Fn(ConnectionId, usize) -> bool) {
        for (id, reason, flush, _) in (self.unsent.ends).extract_if(.., |end| is_due(end.0, end.3))
        {
            (self.relays).send([relay_of(id)], &ToRelay::End(id, reason, flush));
        }
    }

    /// The relays that hold the entity. For one that lived between two frames, all may need it.
    fn holders(&self, capture: &Capture, id: NetId, is_despawned: bool) -> Vec<u16> {
        match capture.place(id) {
            Some(place) => self.publisher.holders(place).collect(),
            None if is_despawned => self.relays.numbers(),
            None => Vec::new(),
        }
    }

    /// Publishes the watched regions.
    fn publish(&mut self, capture: &Capture) {
        let shown = self.shown.iter().flat_map(|(&connection, ids)| {
            (ids.iter()).filter_map(move |&id| Some((relay_of(connection), capture.place(id)?)))
        });
        (self.publisher).publish(capture, shown, |region, is_key, relays, bytes| {
            for &relay in relays {
                (self.relays.by_number.entry(relay))
                    .and_modify(|r| r.published.push((region, is_key)));
            }
            self.relays.outputs.push(NodeOutput::Region {
                region,
                frame: capture.frame.0,
                bytes,
            });
        });
    }

    /// `relays` held the call's entity before this frame.
    fn send_call(&mut self, capture: &Capture, outgoing: &Outgoing, mut relays: Vec<u16>) {
        match outgoing {
            Outgoing::End(ended) => self.send_ends_where(|id, _| id == *ended),
            Outgoing::Message(message, _) => self.relays.send_message(message.clone()),
            Outgoing::Rpc(call) => {
                relays.extend(self.holders(capture, call.entity.id, false));
                self.send_rpc(call, relays);
            }
            Outgoing::FinalState(last) => {
                if let Some((point, zone)) =
                    self.despawned.get(&last.id).filter(|_| last.state.fits())
                {
                    let row = (self.publisher.schema).encode_entity(&last.state, *point, zone);
                    self.relays.send(relays, &ToRelay::FinalState(Bytes(row)));
                }
            }
        }
    }

    fn send_rpc(&mut self, call: &RpcCall, mut relays: Vec<u16>) {
        // A relay may run the call a few of this node's ticks later, under another owner.
        let target = match &call.target {
            Target::Owner => Target::Connections(call.owner.into_iter().collect()),
            target => target.clone(),
        };
        if let Target::Connections(list) = &target {
            relays.retain(|&relay| list.iter().any(|&to| relay_of(to) == relay));
        }
        let rpc = Rpc {
            id: call.entity.id,
            rpc: RpcId(call.rpc),
            target,
            sender: call.sender,
            hidden_from: Many(call.hidden_from.clone()),
            arguments: Bytes(call.arguments.clone()),
        };
        self.relays.send(relays, &ToRelay::Rpc(rpc));
    }
}

impl Role for NodeState {
    fn check_feature(&self, feature: &'static str) -> Result<(), Error> {
        Err(Error::NotInCluster(feature))
    }

    fn serves_clients(&self) -> bool {
        false
    }

    fn session_changed(&mut self, id: ConnectionId) {
        self.unsent.sessions.insert(id);
    }

    fn budget_changed(&mut self, id: ConnectionId, budget: Option<u32>) {
        self.unsent.budgets.insert(id, budget);
        self.session_changed(id);
    }

    fn connection_ended(&mut self, id: ConnectionId, reason: &DisconnectReason, flush: bool) {
        self.unsent.budgets.remove(&id);
        self.followers.remove(&id);
        self.shown.remove(&id);
        self.has_ended = true;
        // Clients outlast one node of several.
        if *reason != DisconnectReason::ServerStopped {
            let before = self.unsent.messages.len();
            self.unsent.ends.push((id, reason.clone(), flush, before));
        }
    }

    fn send(&mut self, _: &mut Connections, message: Envelope) {
        self.unsent.messages.push(message);
    }

    /// Relays choose the audience, from where the entity was.
    fn final_audience(
        &mut self,
        _: &mut Connections,
        view: WorldView<'_>,
        entity: Entity,
        id: NetId,
    ) -> Vec<ConnectionId> {
        self.despawned.insert(id, view.locate(entity));
        Vec::new()
    }

    fn begin_frame(
        &mut self,
        connections: &mut Connections,
        view: WorldView<'_>,
        outgoing: &mut Vec<Outgoing>,
        running: bool,
    ) -> bool {
        for (&connection, sent) in &self.followers {
            if *sent != game_viewpoints(connections, view, connection) {
                self.unsent.sessions.insert(connection);
            }
        }
        self.send_sessions(connections, view);
        if !running {
            // Relays keep the last tick of a stopped node, not the empty world that it leaves.
            outgoing.clear();
            self.stopped_frames += 1;
        }
        let audience = |outgoing: &Outgoing| match outgoing {
            Outgoing::Message(..) | Outgoing::End(_) => Vec::new(),
            Outgoing::Rpc(call) => self.holders(
                view.capture,
                call.entity.id,
                call.entity.final_state.is_some(),
            ),
            Outgoing::FinalState(last) => self.holders(view.capture, last.id, true),
        };
        self.audiences = outgoing.iter().map(audience).collect();
        running
    }

    fn distribute(
        &mut self,
        _: &mut Connections,
        replication: &mut Replication,
        frame: &Frame<'_>,
    ) {
        let start = frame.elapsed();
        self.publish(frame.capture);
        for (outgoing, relays) in (frame.outgoing.iter()).zip(std::mem::take(&mut self.audiences)) {
            self.send_call(frame.capture, outgoing, relays);
        }
        self.despawned.clear();
        self.relays.end_frame(frame);
        self.send_ends();
        if self.stopped_frames == 1 {
            self.relays.send(self.relays.numbers(), &ToRelay::Stopped);
        }
        replication.times.pack_time = frame.elapsed().saturating_sub(start);
    }
}

/// The viewpoints that the game has given a connection.
fn game_viewpoints(all: &Connections, view: WorldView<'_>, id: ConnectionId) -> RemoteViewpoints {
    let owner = |entity| view.capture.attributes_of(view.world, entity)?.meta.owner;
    let convert = |viewpoint: &Viewpoint| {
        let from = match viewpoint.origin {
            Origin::Everywhere => RemoteViewpoint::Everywhere,
            Origin::Point(point) => RemoteViewpoint::At(point),
            Origin::Entity(entity) if !view.world.contains(entity) => return None,
            Origin::Entity(entity) if owner(entity) == Some(id) => {
                RemoteViewpoint::Owned(Replicated::id_of(view.world, entity)?)
            }
            Origin::Entity(entity) => {
                let (point, zone) = view.locate(entity);
                RemoteViewpoint::Proxy(point, zone.scope)
            }
        };
        Some((from, viewpoint.range))
    };
    let session = all.session(id).ok().filter(|s| s.has_game_viewpoints);
    let viewpoints = session.into_iter().flat_map(|s| &s.observer.viewpoints);
    viewpoints.filter_map(convert).collect()
}
