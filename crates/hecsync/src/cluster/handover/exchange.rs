//! A node's dealings with the other nodes: it hands their messages and its own ticks to the parts.

use std::time::Duration;

use hecs::{Entity, World};

use super::border::{Border, Survey};
use super::event::{HandOverError, NodeEvent, NodeEvents};
use super::exact::ExactReader;
use super::ghost_calls::{self, Caller};
use super::ghost_sync::{self, KnownMoves};
use super::ghosts::Ghosts;
use super::lockstep::Lockstep;
use super::messages::ToPeer;
use super::packing::Packer;
use super::parcel::Parcel;
use super::peers::{Peer, Peers};
use super::restore::{self, Restore};
use super::settings::HandOverSettings;
use super::transit::{Mover, Transit};
use super::unpacking::{Ids, is_connected};
use crate::cluster::kept_calls::KeptCalls;
use crate::cluster::location::{Directory, Epoch, NodeId};
use crate::cluster::messages::{Many, ToRelay};
use crate::cluster::node::NodeOptions;
use crate::cluster::node::state::NodeState;
use crate::ids::Tick;
use crate::rpc::HandlerEnv;
use crate::schema::NetId;
use crate::server::Server;
use crate::wire::{Bytes, WireFormat};

/// How often a node that is restoring looks whether it may tick.
const RESTORE_POLL: Duration = Duration::from_millis(50);

/// What the broker's side tells a node of the others.
#[derive(Debug)]
pub enum PeerInput {
    /// A process that was not known. Any other of its number is gone.
    Found(NodeId),
    /// It has announced itself.
    Seen(u16),
    /// Its link has carried something.
    Heard(u16),
    /// Its next message.
    Message(u16, Vec<u8>),
    /// Its link has closed for good.
    Gone(u16),
}

/// The figures of hand-overs.
#[derive(Debug, Default, Clone, Copy)]
pub struct ExchangeStats {
    /// The other nodes that answer.
    pub nodes: usize,
    /// The entities that have left, and those that have come.
    pub departures: u64,
    /// See `departures`.
    pub arrivals: u64,
    /// The parcels that wait for their answer.
    pub unanswered: usize,
}

/// The parts of an [`Exchange`] that a move touches. A macro, as the others stay borrowable.
macro_rules! mover {
    ($exchange:ident, $server:expr, $world:expr, $ghosts:expr) => {
        Mover {
            server: $server,
            world: $world,
            ghosts: $ghosts,
            peers: &mut $exchange.peers,
            directory: &mut $exchange.directory,
            events: &mut $exchange.events,
        }
    };
}

pub(in crate::cluster) struct Exchange {
    me: NodeId,
    timeout: Duration,
    unix_seconds: u64,
    /// The time of the last `receive`. A long tick must not make the others look silent.
    now: Duration,
    peers: Peers,
    lockstep: Lockstep,
    border: Option<Border>,
    transit: Transit,
    /// All moves that it has heard of, and the arrivals that their node has had a tick with.
    directory: Directory,
    arrived: Directory,
    calls: KeptCalls,
    restore: Option<Restore>,
    events: NodeEvents,
    replaces_another: bool,
}

impl Exchange {
    pub fn new(me: NodeId, settings: &HandOverSettings, options: &NodeOptions) -> Self {
        Self {
            me,
            timeout: options.timeout,
            unix_seconds: options.unix_seconds,
            now: Duration::ZERO,
            peers: Peers::default(),
            lockstep: Lockstep::new(settings.clone(), me.number, options.timeout),
            border: Border::new(settings, me.number),
            transit: Transit::new(me),
            directory: Directory::default(),
            arrived: Directory::default(),
            calls: KeptCalls::default(),
            restore: None,
            events: NodeEvents::default(),
            replaces_another: false,
        }
    }

    pub fn take_events(&mut self) -> Vec<NodeEvent> {
        self.events.take()
    }

    pub fn take_outputs(&mut self) -> Vec<(NodeId, Vec<u8>)> {
        std::mem::take(&mut self.peers.outputs)
    }

    /// What a new relay is told first. It may know of an entity's departure, and have missed its
    /// arrival here.
    pub fn recent_moves(&self) -> ToRelay {
        let after = self.transit.origins.values().copied().collect();
        ToRelay::Moves(self.peers.recent_moves(), after)
    }

    /// Whether this node has sent on the entity that it had in `epoch`.
    pub fn has_passed_on(&self, id: NetId, epoch: Epoch) -> bool {
        self.peers
            .moves
            .get(id)
            .is_some_and(|now| now.is_past(epoch))
    }

    pub fn replaces_another(&self) -> bool {
        self.replaces_another
    }

    /// Whether it has all that was sent to it up to its tick.
    pub fn is_in_step(&self, server: &Server) -> bool {
        Lockstep::have_all_finished(&self.peers, server.timeline.tick)
            && self.transit.arriving().next().is_none()
    }

    pub fn stats(&self) -> ExchangeStats {
        let peers = self.peers.by_number.values();
        ExchangeStats {
            nodes: peers.clone().filter(|peer| peer.is_linked).count(),
            departures: self.transit.departures,
            arrivals: self.transit.arrivals,
            unanswered: peers.map(Peer::unanswered).sum(),
        }
    }

    /// When the next tick may run, if the node's own clock says `due`.
    pub fn due(&self, server: &Server, now: Duration, due: Duration) -> Duration {
        match NodeState::of(&*server.role).epochs.is_restoring {
            true => now + RESTORE_POLL,
            false => self
                .lockstep
                .due(&self.peers, (now, due), server.timeline.tick),
        }
    }

    pub fn request(
        &mut self,
        server: &mut Server,
        world: &World,
        entity: Entity,
        to: u16,
    ) -> Result<(), HandOverError> {
        let is_seen = |peer: &&Peer| peer.is_seen(self.now, self.timeout);
        let peer = self.peers.by_number.get(&to).filter(is_seen);
        if !peer.ok_or(HandOverError::UnknownNode(to))?.has_room(0) {
            return Err(HandOverError::QueueFull(to));
        }
        let id = server.id(world, entity)?;
        Packer::new(&server.protocol.0).pack(server, world, id)?;
        self.transit.requested.insert(id, to);
        self.peers.make_partner(to);
        Ok(())
    }

    pub fn spawn_parcel(
        &mut self,
        server: &mut Server,
        world: &mut World,
        ghosts: &mut Ghosts,
        parcel: Parcel,
    ) -> Result<Vec<Entity>, HandOverError> {
        server.timeline.check_running()?;
        let registry = server.protocol.0.clone();
        mover!(self, server, world, ghosts)
            .install(&mut ExactReader::new(&registry), (parcel, Ids::New))
    }

    /// Takes in what the others have sent, as far as this node's tick has come.
    pub fn receive(
        &mut self,
        server: &mut Server,
        env: &mut HandlerEnv<'_>,
        ghosts: &mut Ghosts,
        inputs: Vec<PeerInput>,
    ) {
        (self.now, self.peers.tick) = (server.timeline.now, server.timeline.tick);
        if !server.is_running() && !std::mem::replace(&mut self.peers.is_stopped, true) {
            self.peers.broadcast(ToPeer::Stopped);
        }
        if let Some(claims) = NodeState::of_mut(&mut *server.role).epochs.take_claims() {
            self.restore = Some(Restore::new(self.now, claims));
        }
        if server.is_paused() {
            self.lockstep.note_pause(self.now);
        }
        self.take_calls(ghosts);
        for input in inputs {
            self.handle_input(server, env, ghosts, input);
        }
        let is_neighbour = |number| {
            (self.border.as_ref()).is_none_or(|border| border.neighbours.contains(&number))
        };
        (self.peers).choose_partners(self.me.number, (self.now, self.timeout), is_neighbour);
        if let Some(tick) = self.lockstep.skip(&self.peers, server.timeline.tick) {
            if server.timeline.has_ticked() {
                let skipped = tick.since(server.timeline.tick);
                self.events.push(NodeEvent::TicksSkipped(skipped as u64));
            }
            (server.timeline.tick, self.peers.tick) = (tick, tick);
        }
        for number in Vec::from_iter(self.peers.by_number.keys().copied()) {
            let until = server.is_running().then_some(server.timeline.tick);
            self.read_inbox(server, env, ghosts, number, until);
        }
        if server.is_running() {
            self.transit
                .arrive(&mut mover!(self, server, env.world, ghosts), self.timeout);
            self.advance_restore(server, env.world);
        }
        self.follow_links(ghosts);
        self.peers.send_receipts();
        (self.peers).report_ends(|named| !is_connected(server, named));
        for table in [
            &mut self.directory,
            &mut self.arrived,
            &mut self.peers.moves,
        ] {
            table.expire(self.now, self.timeout);
        }
    }

    /// Sends the calls whose entities have turned up, or runs them if that is here.
    pub fn send_waiting_calls(
        &mut self,
        server: &mut Server,
        env: &mut HandlerEnv<'_>,
        ghosts: &mut Ghosts,
    ) {
        for key @ (id, _) in self.calls.waiting() {
            if let Some(epoch) = self.caller().send(id) {
                let calls = self.calls.take(key).into_iter();
                calls.for_each(|call| ghost_calls::run(server, env, (id, epoch), &call.bytes));
            }
        }
        ghosts.set_kept_bytes(self.calls.bytes(None));
    }

    fn caller(&mut self) -> Caller<'_> {
        Caller {
            me: self.me,
            now: self.now,
            timeout: self.timeout,
            calls: &mut self.calls,
            peers: &mut self.peers,
            directory: &self.directory,
            events: &mut self.events,
        }
    }

    fn take_calls(&mut self, ghosts: &mut Ghosts) {
        for (id, location, bytes) in ghosts.take_calls() {
            self.caller().call(id, location, bytes);
        }
    }

    fn handle_input(
        &mut self,
        server: &mut Server,
        env: &mut HandlerEnv<'_>,
        ghosts: &mut Ghosts,
        input: PeerInput,
    ) {
        let (now, peers) = (self.now, &mut self.peers.by_number);
        match input {
            PeerInput::Found(id) => {
                self.lose_peer(server, env, ghosts, id.number);
                self.peers.by_number.insert(id.number, Peer::new(id, now));
            }
            PeerInput::Seen(number) => _ = peers.entry(number).and_modify(|peer| peer.seen = now),
            PeerInput::Heard(number) => {
                peers
                    .entry(number)
                    .and_modify(|peer| (peer.seen, peer.heard) = (now, Some(now)));
            }
            PeerInput::Message(number, bytes) => match WireFormat::decode(&bytes) {
                Ok((tick, message)) => {
                    self.queue_message((server, env.world, ghosts), number, (tick, message))
                }
                Err(error) => server.events.report(None, error.into()),
            },
            PeerInput::Gone(number) => {
                // One that has stopped in order keeps its place among this node's ticks.
                let mut messages = peers.get(&number).into_iter().flat_map(|peer| &peer.inbox);
                if !messages.any(|(_, message)| matches!(message, ToPeer::Stopped)) {
                    self.lose_peer(server, env, ghosts, number);
                }
            }
        }
    }

    /// A restore's messages do not wait for a tick, as the node cannot tick until they are through.
    fn queue_message(
        &mut self,
        (server, world, ghosts): (&mut Server, &mut World, &mut Ghosts),
        number: u16,
        (tick, message): (Tick, ToPeer),
    ) {
        self.peers.open(number);
        let Some(peer) = self.peers.by_number.get_mut(&number) else {
            return;
        };
        let from = peer.id;
        match message {
            ToPeer::Claim(claims) => restore::answer_claims(
                &mut mover!(self, server, world, ghosts),
                &self.transit,
                [self.me, from],
                &claims.0,
            ),
            ToPeer::Known(Many(ids)) => {
                if let Some(restore) = &mut self.restore {
                    restore.take_answer(&mut mover!(self, server, world, ghosts), from, ids);
                }
            }
            message => {
                match message {
                    ToPeer::Hello(replaces) => {
                        peer.has_greeted = true;
                        self.replaces_another |= replaces;
                    }
                    ToPeer::Tick(_, follows) => {
                        (peer.newest_tick, peer.is_partner) = (Some(tick), true);
                        peer.follows = follows;
                    }
                    _ => {}
                }
                peer.inbox.push_back((tick, message));
            }
        }
    }

    /// Handles a peer's messages up to those of a tick, or all.
    fn read_inbox(
        &mut self,
        server: &mut Server,
        env: &mut HandlerEnv<'_>,
        ghosts: &mut Ghosts,
        number: u16,
        until: Option<Tick>,
    ) {
        let is_due = |(sent, _): &mut (Tick, _)| until.is_none_or(|tick| sent.since(tick) <= 0);
        while let Some(peer) = self.peers.by_number.get_mut(&number)
            && let Some((tick, message)) = peer.inbox.pop_front_if(is_due)
        {
            match message {
                ToPeer::Moves(Many(moves)) => {
                    self.calls.departed(self.now, peer.id, &moves);
                    for notice in moves {
                        let (id, location) = (notice.id, notice.said_by(peer.id));
                        self.directory.note(id, location);
                        if notice.to.is_some() {
                            ghosts.note_departure(id, location, tick);
                        }
                        peer.note_move(id, location);
                    }
                }
                ToPeer::Handled(count) => self.calls.handled(number, count),
                ToPeer::Taken => peer.forget_unanswered(),
                ToPeer::Stopped => {
                    if server.is_running() {
                        self.peers.send(number, ToPeer::Taken);
                    }
                    self.remove_peer(server, ghosts, number, true);
                }
                _ if !server.is_running() => {}
                ToPeer::Parcel(parcel) => self.transit.accept(self.now, parcel),
                ToPeer::Ended(connection) => self.transit.forget_connection(peer.id, connection),
                ToPeer::Call(id, epoch, call) => {
                    (peer.calls_handled, peer.needs_receipt) = (peer.calls_handled + 1, true);
                    ghost_calls::run(server, env, (id, epoch), &call.0);
                }
                ToPeer::Tick(changes, _) => {
                    (self.lockstep).note_finished(
                        peer,
                        [tick, server.timeline.tick],
                        server.tick_rate(),
                    );
                    (peer.arrivals.drain(..)).for_each(|(id, at)| self.arrived.note(id, at));
                    let known = KnownMoves {
                        all: &self.directory,
                        settled: [&self.arrived, &self.peers.moves],
                    };
                    ghost_sync::receive(
                        (server, env.world),
                        ghosts,
                        peer,
                        (tick, &changes.0),
                        known,
                    );
                }
                ToPeer::Hello(_) | ToPeer::Claim(_) | ToPeer::Known(_) => {}
            }
        }
    }

    fn lose_peer(
        &mut self,
        server: &mut Server,
        env: &mut HandlerEnv<'_>,
        ghosts: &mut Ghosts,
        number: u16,
    ) {
        self.read_inbox(server, env, ghosts, number, None);
        self.remove_peer(server, ghosts, number, false);
    }

    /// A peer that `has_stopped` has refused what it did not answer, which therefore comes back
    /// (M1). What a dead one did not answer is in doubt (M11).
    fn remove_peer(
        &mut self,
        server: &Server,
        ghosts: &mut Ghosts,
        number: u16,
        has_stopped: bool,
    ) {
        let Some(peer) = self.peers.by_number.remove(&number) else {
            return;
        };
        self.peers.departed.extend(peer.newest_tick.map(|_| number));
        ghosts.drop_node(peer.id);
        self.events.push(NodeEvent::NodeLeft(number));
        let lost = self.calls.lose_node(number);
        for same in lost.chunk_by(|a, b| a.0 == b.0) {
            let (id, count) = (same[0].0.0, same.len());
            self.events.push(NodeEvent::CallsLost { id, count });
        }
        for mut parcel in peer.into_unanswered() {
            if has_stopped && server.is_running() {
                (parcel.entities.0.iter_mut()).for_each(|one| one.epoch = one.epoch.next());
                self.transit.accept(self.now, parcel);
            } else {
                self.events.push(NodeEvent::InDoubt(parcel));
            }
        }
    }

    /// Tells the game which nodes answer, and drops the ghosts that no node stands for any more.
    fn follow_links(&mut self, ghosts: &mut Ghosts) {
        for peer in self.peers.by_number.values_mut() {
            let is_linked = peer.is_heard(self.now, self.timeout);
            match (std::mem::replace(&mut peer.is_linked, is_linked), is_linked) {
                (false, true) => self.events.push(NodeEvent::NodeLinked(peer.id.number)),
                (true, false) => {
                    self.events.push(NodeEvent::NodeSilent(peer.id.number));
                    ghosts.drop_node(peer.id);
                }
                _ => {}
            }
        }
        let sends_ticks = |peer: &Peer| peer.is_linked && peer.is_partner;
        ghosts.drop_passed(&self.arrived, |node| {
            node == self.me || self.peers.get(node).is_some_and(sends_ticks)
        });
    }

    fn advance_restore(&mut self, server: &mut Server, world: &World) {
        let Some(restore) = &mut self.restore else {
            return;
        };
        let has_found_all =
            (self.border.as_ref()).map(|_| self.lockstep.has_found_all(&self.peers));
        if restore.ask(&mut self.peers, (self.now, self.timeout), has_found_all) {
            restore.settle(server, world, self.unix_seconds + self.now.as_secs());
        }
    }

    /// Follows the frame of a tick, which came after `before`.
    pub fn end_tick(
        &mut self,
        server: &mut Server,
        world: &mut World,
        ghosts: &mut Ghosts,
        before: Tick,
    ) {
        let (tick, registry) = (server.timeline.tick, server.protocol.0.clone());
        self.peers.tick = tick;
        self.lockstep
            .note_tick(&mut self.peers, server.timeline.now, before);
        self.take_calls(ghosts);
        let Survey { mut crossed, near } = (self.border.as_ref())
            .map(|border| border.survey(world, &server.entities))
            .unwrap_or_default();
        let packer = &mut Packer::new(&registry);
        let mut ends = Vec::new();
        // A node that has yet to answer is told too, as it may be about to start.
        let is_told = |peer: &&mut Peer| {
            let last = peer.heard.unwrap_or(peer.seen);
            peer.is_partner && self.now.saturating_sub(last) < self.timeout
        };
        for peer in self.peers.by_number.values_mut().filter(is_told) {
            let ids = near.get(&peer.id.number).map_or(&[][..], Vec::as_slice);
            let changes = ghost_sync::send((server, world), &mut packer.writer, peer, ids);
            let follows = peer.is_awaited || peer.handled_tick.is_some();
            ends.push((peer.id.number, ToPeer::Tick(Bytes(changes), follows)));
        }
        crossed.retain(|_, &mut number| {
            self.peers.make_partner(number);
            let peer = self
                .peers
                .by_number
                .get(&number)
                .filter(|_| !server.is_paused());
            peer.is_some_and(|peer| {
                Lockstep::is_healthy(peer, (self.now, tick), server.tick_rate())
            })
        });
        let is_in_band =
            |point| (self.border.as_ref()).is_some_and(|border| border.is_in_band(point));
        if !NodeState::of(&*server.role).epochs.is_restoring {
            self.transit.depart(
                &mut mover!(self, server, world, ghosts),
                packer,
                crossed,
                is_in_band,
            );
        }
        ends.into_iter()
            .for_each(|(number, end)| self.peers.send(number, end));
    }
}
