//! What the server has set on entities. Most have nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::audience::Audiences;
use crate::ids::ConnectionId;
use crate::schema::NetId;
use crate::snapshot::Meta;

#[derive(Debug, Default, Clone)]
pub(crate) struct EntityAttributes {
    pub meta: Meta,
    pub scene: Option<Arc<str>>,
    pub shown: Option<bool>,
    pub outlives_owner: bool,
    pub name: Option<String>,
    /// Whether it has a parent, and is seen with its root.
    pub follows_root: bool,
    pub audiences: Audiences,
}

#[derive(Debug, Default)]
pub(super) struct Attributes {
    by_entity: FxHashMap<NetId, EntityAttributes>,
    owned: FxHashMap<ConnectionId, BTreeSet<NetId>>,
}

impl Attributes {
    pub fn get(&self, id: NetId) -> Option<&EntityAttributes> {
        self.by_entity.get(&id)
    }

    pub fn meta(&self, id: NetId) -> Meta {
        self.get(id).map(|found| found.meta).unwrap_or_default()
    }

    pub fn get_mut(&mut self, id: NetId) -> &mut EntityAttributes {
        self.by_entity.entry(id).or_default()
    }

    /// Returns whether the owner changed.
    pub fn set_owner(&mut self, id: NetId, owner: Option<ConnectionId>) -> bool {
        let old = std::mem::replace(&mut self.get_mut(id).meta.owner, owner);
        if old != owner {
            self.disown(id, old);
            if let Some(owner) = owner {
                self.owned.entry(owner).or_default().insert(id);
            }
        }
        old != owner
    }

    pub fn remove(&mut self, id: NetId) {
        if let Some(attributes) = self.by_entity.remove(&id) {
            self.disown(id, attributes.meta.owner);
        }
    }

    fn disown(&mut self, id: NetId, owner: Option<ConnectionId>) {
        let Some(owner) = owner else { return };
        let owned = self.owned.get_mut(&owner);
        if owned.is_some_and(|owned| owned.remove(&id) && owned.is_empty()) {
            self.owned.remove(&owner);
        }
    }

    pub fn owned(&self, owner: ConnectionId) -> Option<&BTreeSet<NetId>> {
        self.owned.get(&owner)
    }

    pub fn all_owned(&self) -> impl Iterator<Item = NetId> {
        self.owned.values().flatten().copied()
    }

    /// Returns the entities concerned.
    pub fn replace_in_audiences(
        &mut self,
        old: ConnectionId,
        new: ConnectionId,
    ) -> impl Iterator<Item = NetId> {
        (self.by_entity.iter_mut())
            .filter_map(move |(&id, set)| set.audiences.replace(old, new).then_some(id))
    }

    pub fn persistent(&self) -> impl Iterator<Item = NetId> {
        let persistent = self.by_entity.iter().filter(|(_, a)| a.meta.persistent);
        persistent.map(|(&id, _)| id)
    }
}
