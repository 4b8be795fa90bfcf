//! The epochs of a node's entities, and what a checkpoint keeps of them.

use hecs::World;
use rustc_hash::FxHashMap;

use crate::checkpoint::Header;
use crate::cluster::location::Epoch;
use crate::replicated::Replicated;
use crate::schema::NetId;

#[derive(Debug, Default)]
pub(in crate::cluster) struct Epochs {
    /// Those that were born here, and have never left, are at zero.
    by_id: FxHashMap<NetId, Epoch>,
    /// The entities whose epoch was set since the last frame.
    pub changed: Vec<NetId>,
    /// Whether the world is from a checkpoint, and other nodes may still have a part of it.
    pub is_restoring: bool,
    claims: Option<Vec<(NetId, Epoch)>>,
}

impl Epochs {
    pub fn of(&self, id: NetId) -> Epoch {
        self.by_id.get(&id).copied().unwrap_or_default()
    }

    pub fn set(&mut self, id: NetId, epoch: Epoch) {
        self.by_id.insert(id, epoch);
        self.changed.push(id);
    }

    pub fn remove(&mut self, id: NetId) {
        self.by_id.remove(&id);
    }

    pub fn save(&self, header: &mut Header) {
        header.epochs = self
            .by_id
            .iter()
            .map(|(&id, epoch)| (id, epoch.0))
            .collect();
        header.epochs.sort_unstable();
        // An earlier process of this node began its ids elsewhere, and they may have come back.
        let own = self
            .by_id
            .keys()
            .filter(|id| id.node() == header.next_id.node());
        header.next_id = own
            .map(|id| NetId(id.0.saturating_add(1)))
            .fold(header.next_id, NetId::max);
    }

    pub fn restore(&mut self, header: &Header, world: &World) {
        let stored = FxHashMap::from_iter(header.epochs.iter().copied());
        let mut markers = world.query::<&Replicated>();
        let ids = markers.iter().filter_map(Replicated::id);
        let claims =
            Vec::from_iter(ids.map(|id| (id, Epoch(stored.get(&id).copied().unwrap_or(0)))));
        self.by_id = claims.iter().copied().collect();
        (self.claims, self.is_restoring) = (Some(claims), true);
    }

    /// The entities of a checkpoint that was just restored.
    pub fn take_claims(&mut self) -> Option<Vec<(NetId, Epoch)>> {
        self.claims.take()
    }
}
