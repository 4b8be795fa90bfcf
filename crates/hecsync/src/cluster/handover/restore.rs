//! What keeps a checkpoint's entities from existing twice (M13).
//!
//! A restored node claims them at their stored epochs, and drops those that any node knows at a
//! later one. Only then does it tick, with the rest at an epoch above all that they have had. A
//! node that it could not ask is sent that epoch later, and drops its own copies.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hecs::World;
use rustc_hash::FxHashMap;

use super::messages::ToPeer;
use super::peers::Peers;
use super::transit::{Mover, Transit};
use crate::cluster::location::{Epoch, NodeId};
use crate::cluster::messages::Many;
use crate::cluster::node::state::NodeState;
use crate::schema::NetId;
use crate::server::Server;

/// Without a map, how long a restored node listens for others: two of their announcements.
const DISCOVERY_TIME: Duration = Duration::from_millis(600);

pub(super) struct Restore {
    claims: BTreeMap<NetId, Epoch>,
    since: Duration,
    is_settled: bool,
    asked: BTreeSet<NodeId>,
    answered: BTreeSet<NodeId>,
}

impl Restore {
    pub fn new(since: Duration, claims: Vec<(NetId, Epoch)>) -> Self {
        Self {
            claims: claims.into_iter().collect(),
            since,
            is_settled: false,
            asked: BTreeSet::new(),
            answered: BTreeSet::new(),
        }
    }

    /// Sends the claims to the nodes that have not had them. Returns whether it is time to settle.
    /// `has_found_all` is of the nodes in the map, if there is one.
    pub fn ask(
        &mut self,
        peers: &mut Peers,
        (now, timeout): (Duration, Duration),
        has_found_all: Option<bool>,
    ) -> bool {
        let known = BTreeSet::from_iter(peers.by_number.values().map(|peer| peer.id));
        for node in known.difference(&self.asked) {
            let claims = self.claims.iter().map(|(&id, &epoch)| (id, epoch));
            peers.send(node.number, ToPeer::Claim(claims.collect()));
        }
        self.asked = known;
        let waited = now.saturating_sub(self.since);
        let is_complete = has_found_all.unwrap_or(waited >= DISCOVERY_TIME)
            && self.asked.is_subset(&self.answered);
        !self.is_settled && (is_complete || waited >= timeout)
    }

    /// Drops the entities that another node knows at a later epoch.
    pub fn take_answer(&mut self, mover: &mut Mover<'_>, from: NodeId, known: Vec<NetId>) {
        if self.is_settled || !self.answered.insert(from) {
            return;
        }
        for id in known {
            // It may have come back in a parcel since.
            if mover.held(id) == self.claims.get(&id).copied() {
                mover.supersede(id);
            }
        }
    }

    /// Ends the asking, and raises the epochs of the entities that are left.
    pub fn settle(&mut self, server: &mut Server, world: &World, unix_seconds: u64) {
        let (capture, state) = (server.entities.edit(), NodeState::of_mut(&mut *server.role));
        (self.claims).retain(|&id, epoch| {
            capture.entity(world, id).is_some() && state.epochs.of(id) == *epoch
        });
        for (&id, epoch) in &mut self.claims {
            *epoch = epoch.restored(unix_seconds);
            state.epochs.set(id, *epoch);
        }
        // What is set for connections names the epochs.
        for connection in state.sessions.tied() {
            state.sessions.mark(connection);
        }
        (state.epochs.is_restoring, self.is_settled) = (false, true);
        self.asked = std::mem::take(&mut self.answered);
    }
}

/// Tells a restored node which of its entities are known at a later epoch, and drops those here
/// that are at an earlier one.
pub(super) fn answer_claims(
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
        let moved = moved.map(|at| at.to.map_or(at.epoch, |_| at.epoch.next()));
        let elsewhere = [moved, coming.get(&id).copied(), mover.ghosts.epoch(id)];
        match mover.held(id) {
            Some(held) if (held, from) > (claimed, me) => known.push(id),
            Some(_) => mover.supersede(id),
            None => known.extend((elsewhere.into_iter().max() > Some(Some(claimed))).then_some(id)),
        }
    }
    mover.peers.send(from.number, ToPeer::Known(Many(known)));
}
