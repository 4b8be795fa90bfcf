//! The other nodes of a world, and the messages to and from each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::ghost_rows::GhostRows;
use super::messages::ToPeer;
use super::parcel::Parcel;
use crate::cluster::location::{Directory, Epoch, Location, Move, NodeId};
use crate::cluster::messages::Many;
use crate::ids::{ConnectionId, Tick};
use crate::schema::NetId;
use crate::wire::WireFormat;

/// No more parcels go to a node that has yet to answer for this much.
const MAX_UNANSWERED_BYTES: usize = 16 << 20;

struct Unanswered {
    message: Vec<u8>,
    /// The connections that it names, and that have not ended.
    connections: Vec<(ConnectionId, u64)>,
}

#[derive(Default)]
pub(super) struct Peer {
    pub id: NodeId,
    /// Its last sign of life, and the last on its link. Only the latter needs its game to run.
    pub seen: Duration,
    pub heard: Option<Duration>,
    /// Whether it has been sent the first message, and whether its own has come.
    is_open: bool,
    pub has_greeted: bool,
    /// Whether the game was last told that it answers.
    pub is_linked: bool,
    /// Whether the two tell each other of each tick.
    pub is_partner: bool,
    /// Whether it is a partner by the map or by its number, and not only because entities went there.
    pub is_near: bool,
    /// Whether this node waits for it.
    pub is_awaited: bool,
    /// Whether it has begun to wait for this node. A parcel could come too late before that.
    pub follows: bool,
    /// What it has sent, until this node has reached the tick of each.
    pub inbox: VecDeque<(Tick, ToPeer)>,
    /// The last tick that it has finished, and the last whose messages were handled here.
    pub newest_tick: Option<Tick>,
    pub handled_tick: Option<Tick>,
    pub calls_sent: u64,
    pub calls_handled: u64,
    pub needs_receipt: bool,
    unanswered: BTreeMap<(NetId, Epoch), Unanswered>,
    unanswered_bytes: usize,
    /// The ghosts that it has of this node, and that this node has of it.
    pub sent_rows: GhostRows,
    pub rows: GhostRows,
    /// What has arrived there since its last tick.
    pub arrivals: Vec<(NetId, Location)>,
}

impl Peer {
    pub fn new(id: NodeId, seen: Duration) -> Self {
        Self {
            id,
            seen,
            ..Self::default()
        }
    }

    pub fn is_seen(&self, now: Duration, within: Duration) -> bool {
        now.saturating_sub(self.seen) < within
    }

    pub fn is_heard(&self, now: Duration, within: Duration) -> bool {
        self.has_greeted && (self.heard).is_some_and(|then| now.saturating_sub(then) < within)
    }

    /// Whether it takes a parcel after `more` bytes of others.
    pub fn has_room(&self, more: usize) -> bool {
        self.unanswered_bytes + more < MAX_UNANSWERED_BYTES
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered.len()
    }

    /// Takes its word on an entity. Any word on a parcel's root answers that parcel.
    pub fn note_move(&mut self, id: NetId, location: Location) {
        let answered = self.unanswered.remove(&(id, location.epoch));
        self.unanswered_bytes -= answered.map_or(0, |parcel| parcel.message.len());
        if self.is_partner && location.to.is_none() {
            self.arrivals.push((id, location));
        }
    }

    pub fn forget_unanswered(&mut self) {
        (self.unanswered, self.unanswered_bytes) = Default::default();
    }

    pub fn into_unanswered(self) -> impl Iterator<Item = Parcel> {
        let parcel = |sent: Unanswered| match WireFormat::decode(&sent.message) {
            Ok((Tick(_), ToPeer::Parcel(parcel))) => Some(parcel),
            _ => None,
        };
        self.unanswered.into_values().filter_map(parcel)
    }
}

#[derive(Default)]
pub(super) struct Peers {
    pub by_number: BTreeMap<u16, Peer>,
    /// The numbers of the nodes that had ticked, and are gone.
    pub departed: BTreeSet<u16>,
    /// This node's own moves of late, which each new link is told.
    pub moves: Directory,
    /// What messages are stamped with.
    pub tick: Tick,
    pub is_stopped: bool,
    pub outputs: Vec<(NodeId, Vec<u8>)>,
}

impl Peers {
    pub fn get(&self, node: NodeId) -> Option<&Peer> {
        self.by_number
            .get(&node.number)
            .filter(|peer| peer.id == node)
    }

    pub fn partners(&self) -> impl Iterator<Item = &Peer> + Clone {
        self.by_number.values().filter(|peer| peer.is_partner)
    }

    pub fn recent_moves(&self) -> Many<Move> {
        let notice = |(id, Location { epoch, to, .. })| Move { id, epoch, to };
        self.moves.iter().map(notice).collect()
    }

    /// Starts the link, if that has not been done.
    pub fn open(&mut self, number: u16) {
        let peer = self.by_number.get_mut(&number);
        if peer.is_some_and(|peer| !std::mem::replace(&mut peer.is_open, true)) {
            self.send(number, ToPeer::Hello(self.departed.contains(&number)));
            self.send(number, ToPeer::Moves(self.recent_moves()));
            if self.is_stopped {
                self.send(number, ToPeer::Stopped);
            }
        }
    }

    /// Neighbours in the map are partners, and so are the next nodes by number, which keeps the
    /// ticks of all together where the map or a death leaves a gap.
    pub fn choose_partners(
        &mut self,
        me: u16,
        (now, timeout): (Duration, Duration),
        is_neighbour: impl Fn(u16) -> bool,
    ) {
        let is_seen = |(_, peer): &(_, &Peer)| peer.is_seen(now, timeout);
        let lower = self.by_number.range(..me).rev().find(is_seen);
        let higher = self.by_number.range(me..).find(is_seen);
        let neighbours = self.by_number.iter().filter(|peer| is_neighbour(*peer.0));
        let new = (neighbours.chain(lower).chain(higher)).filter(|(_, peer)| !peer.is_near);
        for number in Vec::from_iter(new.map(|(&number, _)| number)) {
            self.make_partner(number);
            self.by_number
                .entry(number)
                .and_modify(|peer| peer.is_near = true);
        }
    }

    pub fn make_partner(&mut self, number: u16) {
        self.open(number);
        self.by_number
            .entry(number)
            .and_modify(|peer| peer.is_partner = true);
    }

    pub fn send(&mut self, number: u16, message: ToPeer) {
        self.open(number);
        let Some(peer) = self.by_number.get_mut(&number) else {
            return;
        };
        let parcel = match &message {
            ToPeer::Parcel(parcel) => parcel.key().map(|key| (key, parcel.connections.0.clone())),
            _ => None,
        };
        let bytes = (self.tick, message).encode();
        if let Some((key, connections)) = parcel {
            peer.unanswered_bytes += bytes.len();
            peer.unanswered.insert(
                key,
                Unanswered {
                    message: bytes.clone(),
                    connections,
                },
            );
        }
        self.outputs.push((peer.id, bytes));
    }

    /// Sends to each node that has a link.
    pub fn broadcast(&mut self, message: ToPeer) {
        let bytes = (self.tick, message).encode();
        let open = self.by_number.values().filter(|peer| peer.is_open);
        self.outputs
            .extend(open.map(|peer| (peer.id, bytes.clone())));
    }

    /// A parcel waits for the connections that it names, so its node is told of those that end.
    pub fn report_ends(&mut self, has_ended: impl Fn((ConnectionId, u64)) -> bool) {
        let mut ends = Vec::new();
        for (&number, peer) in &mut self.by_number {
            for parcel in peer.unanswered.values_mut() {
                let ended = parcel.connections.extract_if(.., |named| has_ended(*named));
                ends.extend(ended.map(|(connection, _)| (number, connection)));
            }
        }
        (ends.into_iter())
            .for_each(|(number, connection)| self.send(number, ToPeer::Ended(connection)));
    }

    pub fn send_receipts(&mut self) {
        let due = self.by_number.values_mut().filter_map(|peer| {
            std::mem::take(&mut peer.needs_receipt).then_some((peer.id.number, peer.calls_handled))
        });
        for (number, count) in Vec::from_iter(due) {
            self.send(number, ToPeer::Handled(count));
        }
    }
}
