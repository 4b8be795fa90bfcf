//! A node's dealings with the other nodes: it hands their messages and its own ticks to the parts.

use std::time::Duration;

use hecs::{Entity, World};
use rustc_hash::FxHashMap;

use super::border::{Border, Survey};
use super::event::{HandOverError, NodeEvent, NodeEvents};
use super::exact::ExactReader;
use super::ghost_calls::{self, Caller};
use super::ghost_rows::GhostRows;
use super::ghosts::Ghosts;
use super::lockstep::Lockstep;
use super::messages::ToPeer;
use super::packing::Packer;
use super::parcel::Parcel;
use super::peers::{Peer, Peers};
use super::restore::Restore;
use super::settings::HandOverSettings;
use super::transit::{Mover, Transit};
use super::unpacking::{Ids, is_connected};
use crate::cluster::kept_calls::KeptCalls;
use crate::cluster::location::{Directory, Epoch, Location, Move, NodeId};
use crate::cluster::messages::Many;
use crate::cluster::node::NodeOptions;
use crate::cluster::node::state::NodeState;
use crate::ids::Tick;
use crate::rpc::HandlerEnv;
use crate::schema::NetId;
use crate::server::Server;
use crate::wire::{Bytes, WireFormat};

/// Without a map, how long a restored node listens for others: two of their announcements.
const DISCOVERY_TIME: Duration = Duration::from_millis(600);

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

    pub fn recent_moves(&self) -> Many<Move> {
        self.peers.recent_moves()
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
            true => now + DISCOVERY_TIME / 8,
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
        let is_seen = |peer: &&Peer| self.now.saturating_sub(peer.seen) < self.timeout;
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
        self.take_calls(ghosts);
        for input in inputs {
            self.handle_input(server, env, ghosts, input);
        }
        self.choose_partners();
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
            ToPeer::Claim(claims) => answer_claims(
                &mut mover!(self, server, world, ghosts),
                &self.transit,
                [self.me, from],
                &claims.0,
            ),
            ToPeer::Known(ids) => {
                if (self.restore.as_mut()).is_some_and(|restore| restore.note_answer(from)) {
                    let claims = self.restore.iter().flat_map(|restore| &restore.claims);
                    let claims = FxHashMap::from_iter(claims.copied());
                    let mover = &mut mover!(self, server, world, ghosts);
                    for id in ids.0 {
                        // It may have come back in a parcel since.
                        if mover.held(id) == claims.get(&id).copied() {
                            mover.supersede(id);
                        }
                    }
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

    /// Neighbours in the map are partners, and so are the next nodes by number, which keeps the
    /// ticks of all together where the map or a death leaves a gap.
    fn choose_partners(&mut self) {
        let is_seen = |peer: &&Peer| self.now.saturating_sub(peer.seen) < self.timeout;
        let (all, me) = (&self.peers.by_number, self.me.number);
        let lower = all.range(..me).rev().map(|(_, peer)| peer).find(is_seen);
        let higher = all.range(me..).map(|(_, peer)| peer).find(is_seen);
        let is_neighbour = |peer: &&Peer| {
            (self.border.as_ref()).is_none_or(|border| border.neighbours.contains(&peer.id.number))
        };
        let wanted = all.values().filter(is_neighbour).chain(lower).chain(higher);
        let new = wanted
            .filter(|peer| !peer.is_partner)
            .map(|peer| peer.id.number);
        Vec::from_iter(new)
            .into_iter()
            .for_each(|number| self.peers.make_partner(number));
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
                ToPeer::Stopped => self.remove_peer(server, ghosts, number, true),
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
                    let rows = GhostRows::decode(&changes.0, &peer.rows).unwrap_or_default();
                    let place = |id, row: Location| {
                        let is_past = |table: &Directory| {
                            table.get(id).is_some_and(|at| at.epoch > row.epoch)
                        };
                        let is_stale = is_past(&self.arrived) || is_past(&self.peers.moves);
                        let later = self.directory.get(id).filter(|at| at.is_past(row.epoch));
                        let to = later
                            .map(|at| at.to.filter(|_| at.epoch == row.epoch).unwrap_or(at.node));
                        (!is_stale && server.entity(env.world, id).is_none())
                            .then_some(Location { to, ..row })
                    };
                    let reader = &mut ExactReader::new(&server.protocol.0);
                    ghosts.update(reader, (peer.id, tick), [&peer.rows, &rows], place);
                    peer.rows = rows;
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
        let has_answers = restore.ask(&mut self.peers);
        let waited = self.now.saturating_sub(restore.since);
        let has_found_all = match self.border {
            Some(_) => self.lockstep.has_found_all(&self.peers),
            None => waited >= DISCOVERY_TIME,
        };
        if restore.is_settled || !(has_answers && has_found_all || waited >= self.timeout) {
            return;
        }
        let mut claims = std::mem::take(&mut restore.claims);
        let capture = server.entities.edit();
        let epochs = &mut NodeState::of_mut(&mut *server.role).epochs;
        claims.retain(|&(id, epoch)| capture.entity(world, id).is_some() && epochs.of(id) == epoch);
        for (id, epoch) in &mut claims {
            *epoch = epoch.restored(self.unix_seconds + self.now.as_secs());
            epochs.set(*id, *epoch);
        }
        epochs.is_restoring = false;
        let sessions = &mut NodeState::of_mut(&mut *server.role).sessions;
        sessions
            .tied()
            .into_iter()
            .for_each(|connection| sessions.mark(connection));
        restore.settle(claims);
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
            peer.is_partner
                && self.now.saturating_sub(peer.heard.unwrap_or(peer.seen)) < self.timeout
        };
        for peer in self.peers.by_number.values_mut().filter(is_told) {
            let (mut rows, epochs) = (GhostRows::default(), &NodeState::of(&*server.role).epochs);
            for &id in near.get(&peer.id.number).into_iter().flatten() {
                if let Some(entity) = server.entity(world, id) {
                    let write = |out: &mut _| {
                        _ = packer.writer.write((world, &server.entities), entity, out)
                    };
                    rows.push((id, epochs.of(id)), true, write);
                }
            }
            ends.push((
                peer.id.number,
                ToPeer::Tick(
                    Bytes(rows.encode(&peer.sent_rows)),
                    peer.is_awaited || peer.handled_tick.is_some(),
                ),
            ));
            peer.sent_rows = rows;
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
        self.transit.depart(
            &mut mover!(self, server, world, ghosts),
            packer,
            crossed,
            is_in_band,
        );
        ends.into_iter()
            .for_each(|(number, end)| self.peers.send(number, end));
    }
}

/// Tells a restored node which of its entities are known at a later epoch, and drops those here
/// that are at an earlier one.
fn answer_claims(
    mover: &mut Mover<'_>,
    transit: &Transit,
    [me, from]: [NodeId; 2],
    claims: &[(NetId, Epoch)],
) {
    let inboxes = mover.peers.by_number.values().flat_map(|peer| &peer.inbox);
    let unread = inboxes.filter_map(|(_, message)| match message {
        ToPeer::Parcel(parcel) => Some(parcel),
        _ => None,
    });
    let packed = unread
        .chain(transit.arriving())
        .flat_map(|parcel| &parcel.entities.0);
    let coming = FxHashMap::from_iter(packed.map(|one| (one.id, one.epoch)));
    let mut known = Vec::new();
    for &(id, claimed) in claims {
        // What was last with the claimant's earlier process has died with that.
        let moved = mover
            .directory
            .get(id)
            .filter(|at| at.node.number != from.number);
        let moved = moved.map(|at| {
            if at.to.is_some() {
                at.epoch.next()
            } else {
                at.epoch
            }
        });
        let elsewhere = [moved, coming.get(&id).copied(), mover.ghosts.epoch(id)];
        match mover.held(id) {
            Some(held) if (held, from) > (claimed, me) => known.push(id),
            Some(_) => mover.supersede(id),
            None => known.extend((elsewhere.into_iter().max() > Some(Some(claimed))).then_some(id)),
        }
    }
    mover.peers.send(from.number, ToPeer::Known(Many(known)));
}
