//! The marker that makes an entity replicate.

use std::sync::atomic::{AtomicU64, Ordering};

use hecs::{Entity, World};

use crate::schema::NetId;

/// Marks an entity for replication, and holds its network id. Replicas carry it too.
///
/// Removing it from an entity on the server despawns the replicas. A clone has no id, so a copy
/// of an entity is a new one.
///
/// ```
/// use hecsync::{Replicated, hecs::World};
///
/// let mut world = World::new();
/// let entity = world.spawn((Replicated::new(),));
/// // The server gives it an id at its next tick.
/// assert_eq!(world.get::<&Replicated>(entity).unwrap().id(), None);
/// ```
#[derive(Debug)]
pub struct Replicated {
    /// Atomic, so that the server can give an id while the game has a query over the markers.
    id: AtomicU64,
}

impl Replicated {
    pub(crate) const UNASSIGNED: NetId = NetId(0);
    /// Despawned, but left in the world until the host's own client has seen that.
    pub(crate) const LINGERING: NetId = NetId(u64::MAX);

    /// A marker that has no id yet.
    pub const fn new() -> Self {
        Self::with_id(Self::UNASSIGNED)
    }

    pub(crate) const fn with_id(id: NetId) -> Self {
        let id = AtomicU64::new(id.0);
        Self { id }
    }

    /// The entity's network id, once the server has seen it.
    pub fn id(&self) -> Option<NetId> {
        Some(self.get()).filter(|&id| id != Self::UNASSIGNED && id != Self::LINGERING)
    }

    #[inline]
    pub(crate) fn get(&self) -> NetId {
        NetId(self.id.load(Ordering::Relaxed))
    }

    /// Like [`get`](Self::get), but a plain read, which a loop can vectorise.
    #[inline]
    pub(crate) fn get_exclusive(&mut self) -> NetId {
        NetId(*self.id.get_mut())
    }

    pub(crate) fn set(&self, id: NetId) {
        self.id.store(id.0, Ordering::Relaxed);
    }

    /// Whether a handle that was kept for `id` now names another entity, as after `World::clear`.
    pub(crate) fn is_other(world: &World, entity: Entity, id: NetId) -> bool {
        let marker = world.get::<&Self>(entity).map(|marker| marker.get());
        world.contains(entity) && !marker.is_ok_and(|held| held == id || held == Self::LINGERING)
    }

    /// Whether the entity's marker holds `id`.
    pub(crate) fn holds(world: &World, entity: Entity, id: NetId) -> bool {
        world
            .get::<&Self>(entity)
            .is_ok_and(|marker| marker.get() == id)
    }

    pub(crate) fn id_of(world: &World, entity: Entity) -> Option<NetId> {
        world.get::<&Self>(entity).ok()?.id()
    }
}

impl Default for Replicated {
    fn default() -> Self {
        Self::new()
    }
}

impl Clone for Replicated {
    fn clone(&self) -> Self {
        Self::new()
    }
}
