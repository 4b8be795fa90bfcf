//! What keeps a checkpoint's entities from existing twice (M13).
//!
//! A restored node claims them at their stored epochs, and drops those that any node knows at a
//! later one. Only then does it tick, with the rest at an epoch above all that they have had. A
//! node that it could not ask is sent that epoch later, and drops its own copies.

use std::collections::BTreeSet;
use std::time::Duration;

use super::messages::ToPeer;
use super::peers::Peers;
use crate::cluster::location::{Epoch, NodeId};
use crate::cluster::messages::Many;
use crate::schema::NetId;

pub(super) struct Restore {
    pub claims: Vec<(NetId, Epoch)>,
    pub since: Duration,
    pub is_settled: bool,
    asked: BTreeSet<NodeId>,
    answered: BTreeSet<NodeId>,
}

impl Restore {
    pub fn new(since: Duration, claims: Vec<(NetId, Epoch)>) -> Self {
        Self {
            claims,
            since,
            is_settled: false,
            asked: BTreeSet::new(),
            answered: BTreeSet::new(),
        }
    }

    /// Sends the claims to the nodes that have not had them. Returns whether all have answered.
    pub fn ask(&mut self, peers: &mut Peers) -> bool {
        let known = BTreeSet::from_iter(peers.by_number.values().map(|peer| peer.id));
        for node in known.difference(&self.asked) {
            peers.send(node.number, ToPeer::Claim(Many(self.claims.clone())));
        }
        self.asked = known;
        self.asked.is_subset(&self.answered)
    }

    /// Returns whether the answer still counts.
    pub fn note_answer(&mut self, from: NodeId) -> bool {
        !self.is_settled && self.answered.insert(from)
    }

    /// Ends the asking, with the claims that stand from now on.
    pub fn settle(&mut self, claims: Vec<(NetId, Epoch)>) {
        (self.claims, self.is_settled) = (claims, true);
        self.asked = std::mem::take(&mut self.answered);
    }
}
