//! The network id of each replica, by its handle.

use hecs::Entity;
use rustc_hash::FxHashMap;

use crate::protocol::Replica;
use crate::schema::NetId;

/// A world hands out its indices densely, so they index a table with no hashing.
#[derive(Debug, Default)]
pub(super) struct Handles {
    by_index: Vec<Replica>,
    /// Handles whose index the world has given out again, and that of an entity that is gone.
    displaced: FxHashMap<Entity, NetId>,
}

impl Handles {
    pub fn id(&self, entity: Entity) -> Option<NetId> {
        match self.by_index.get(entity.id() as usize) {
            Some(replica) if replica.entity == entity => Some(replica.id),
            _ => self.displaced.get(&entity).copied(),
        }
    }

    #[inline]
    pub fn insert(&mut self, replica: Replica) {
        if replica.entity == Entity::DANGLING {
            self.displaced.insert(replica.entity, replica.id);
            return;
        }
        let index = replica.entity.id() as usize;
        if self.by_index.len() <= index {
            self.by_index.resize(index + 1, Replica::NONE);
        }
        let old = std::mem::replace(&mut self.by_index[index], replica);
        if old.entity != Entity::DANGLING && old.entity != replica.entity {
            self.displaced.insert(old.entity, old.id);
        }
        if !self.displaced.is_empty() {
            self.displaced.remove(&replica.entity);
        }
    }

    /// Does nothing if the handle is another replica's by now.
    pub fn remove(&mut self, Replica { entity, id }: Replica) {
        if self.id(entity) == Some(id) {
            match self.by_index.get_mut(entity.id() as usize) {
                Some(replica) if replica.entity == entity => *replica = Replica::NONE,
                _ => _ = self.displaced.remove(&entity),
            }
        }
    }
}
