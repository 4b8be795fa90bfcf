//! The marker that makes an entity replicate.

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
    pub(crate) id: NetId,
}

impl Replicated {
    pub(crate) const UNASSIGNED: NetId = NetId(0);
    /// Despawned, but left in the world until the host's own client has seen that.
    pub(crate) const LINGERING: NetId = NetId(u64::MAX);

    /// A marker that has no id yet.
    pub const fn new() -> Self {
        Self {
            id: Self::UNASSIGNED,
        }
    }

    /// The entity's network id, once the server has seen it.
    pub fn id(&self) -> Option<NetId> {
        (self.id != Self::UNASSIGNED && self.id != Self::LINGERING).then_some(self.id)
    }

    /// Whether the entity's marker holds `id`.
    pub(crate) fn holds(world: &World, entity: Entity, id: NetId) -> bool {
        world
            .get::<&Self>(entity)
            .is_ok_and(|marker| marker.id == id)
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
