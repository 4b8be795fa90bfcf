//! A node's role: frames, calls and what the game has set on connections go to relays, not links.

use std::any::Any;
use std::collections::BTreeSet;

use hecs::Entity;
use rustc_hash::FxHashMap;

use super::epochs::Epochs;
use super::publisher::Publisher;
use super::relays::Relays;
use super::sessions::Sessions;
use crate::capture::{Capture, Point, ZoneKey};
use crate::checkpoint::{Header, RestoredWorld};
use crate::cluster::messages::{Many, Rpc, ToRelay};
use crate::cluster::region::relay_of;
use crate::error::{DisconnectReason, Error};
use crate::ids::ConnectionId;
use crate::interest::WorldView;
use crate::observer::{Envelope, Frame, Outgoing, RpcCall};
use crate::rpc::Target;
use crate::schema::NetId;
use crate::server::connections::Connections;
use crate::server::replication::Replication;
use crate::server::role::Role;
use crate::wire::{Bytes, RpcId};

pub(in crate::cluster) struct NodeState {
    pub publisher: Publisher,
    pub relays: Relays,
    pub sessions: Sessions,
    pub epochs: Epochs,
    /// Whether a connection has ended since the server last removed any.
    pub has_ended: bool,
    /// The first id of this process, if its entities may move, and so may be restored.
    first_id: Option<NetId>,
    /// Where the entities were that despawned since the last frame.
    despawned: FxHashMap<NetId, (Option<Point>, ZoneKey)>,
    /// For each call of this frame, the relays that held its entity before it.
    audiences: Vec<Vec<u16>>,
    /// The frames that have begun since the server stopped.
    stopped_frames: u64,
}

impl NodeState {
    pub fn new(publisher: Publisher, first_id: Option<NetId>) -> Self {
        Self {
            publisher,
            relays: Relays::default(),
            has_ended: false,
            sessions: Sessions::default(),
            epochs: Epochs::default(),
            first_id,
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
        self.sessions.remove_relay(relay);
    }

    pub fn send_sessions(&mut self, connections: &mut Connections, view: WorldView<'_>) {
        (self.sessions).send(connections, (view, &self.epochs), &mut self.relays);
    }

    pub fn send_ends(&mut self) {
        self.sessions.send_ends(&mut self.relays, |_, _| true);
    }

    /// Sends the captured row of an entity that departs to the relays that hold it.
    pub fn send_last_state(&mut self, capture: &Capture, id: NetId) {
        let relays = self.holders(capture, id, false);
        if let Some((place, state)) = capture.find(id).filter(|_| !relays.is_empty()) {
            let (block, slot) = (&capture.blocks[place.block()], place.slot());
            let mut zone = capture.zones.key(block.zone).clone();
            if let Some(ranges) = block.positions.ranges() {
                zone.scope = zone.scope.range(ranges[slot]);
            }
            let place = (self.epochs.of(id), Some(block.positions.point(slot)));
            let row = self.publisher.schema.encode_entity(&state, place, &zone);
            self.relays.send(relays, &ToRelay::LastState(Bytes(row)));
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
        let shown = (self.sessions.shown())
            .filter_map(|(connection, id)| Some((relay_of(connection), capture.place(id)?)));
        (self.publisher).publish(
            (capture, &self.epochs),
            shown,
            |region, is_key, relays, bytes| {
                let relays = relays.iter().copied().collect();
                self.relays
                    .publish((region, capture.frame), is_key, relays, bytes);
            },
        );
    }

    /// `relays` held the call's entity before this frame.
    fn send_call(&mut self, capture: &Capture, outgoing: &Outgoing, mut relays: Vec<u16>) {
        match outgoing {
            Outgoing::End(ended) => self
                .sessions
                .send_ends(&mut self.relays, |id, _| id == *ended),
            Outgoing::Message(message, _) => self.relays.send_message(message.clone()),
            Outgoing::Rpc(call) => {
                relays.extend(self.holders(capture, call.entity.id, false));
                self.send_rpc(call, relays);
            }
            Outgoing::FinalState(last) => {
                if let Some((point, zone)) =
                    self.despawned.get(&last.id).filter(|_| last.state.fits())
                {
                    let row = (self.publisher.schema).encode_entity(
                        &last.state,
                        (self.epochs.of(last.id), *point),
                        zone,
                    );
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

    fn save(&self, header: &mut Header) {
        self.epochs.save(header);
    }

    fn restore(&mut self, capture: &mut Capture, restored: &RestoredWorld) -> Result<(), Error> {
        let without = Error::NotInCluster("restoring a checkpoint without hand-over");
        // The last process has given out more ids since, and this one's begin elsewhere.
        capture.number_from(self.first_id.ok_or(without)?);
        self.epochs.restore(&restored.header, &restored.world);
        Ok(())
    }

    fn session_changed(&mut self, id: ConnectionId) {
        self.sessions.mark(id);
    }

    fn budget_changed(&mut self, id: ConnectionId, budget: Option<u32>) {
        self.sessions.set_budget(id, budget);
    }

    fn connection_ended(&mut self, id: ConnectionId, reason: &DisconnectReason, flush: bool) {
        self.has_ended = true;
        self.sessions.end(id, reason, flush);
    }

    fn send(&mut self, _: &mut Connections, message: Envelope) {
        self.sessions.messages.push(message);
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
        self.sessions.follow(connections, view, &self.epochs);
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
        running && !self.epochs.is_restoring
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
        if frame.has_read {
            self.epochs.changed.clear();
            (frame.capture.removed.iter()).for_each(|&id| self.epochs.remove(id));
        }
        self.relays.end_frame(frame);
        self.send_ends();
        if self.stopped_frames == 1 {
            self.relays.send(self.relays.numbers(), &ToRelay::Stopped);
        }
        replication.times.pack_time = frame.elapsed().saturating_sub(start);
    }
}
