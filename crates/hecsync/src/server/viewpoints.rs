//! Checks that the entities a connection looks from are still the ones that the game meant.
//!
//! `World::clear` gives the same handles out again, so a handle alone proves nothing.

use hecs::{Entity, World};

use crate::capture::Capture;
use crate::interest::{Origin, Viewpoint};
use crate::replicated::Replicated;
use crate::schema::NetId;

/// Put on a viewpoint's entity that has no network id to be known by.
struct IsViewpoint;

/// Whether the engine puts this component on entities, and needs none of them kept.
pub(crate) fn is_own_type(type_id: std::any::TypeId) -> bool {
    type_id == std::any::TypeId::of::<IsViewpoint>()
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Identity {
    /// It is whatever the handle names when the server next has the world.
    Unbound,
    Id(NetId),
    Tagged,
    /// A point, or an entity that is gone.
    None,
}

/// One for each viewpoint that the game has set.
#[derive(Debug, Default)]
pub(super) struct Identities(Vec<Identity>);

impl Identities {
    pub fn reset(&mut self, viewpoints: &[Viewpoint], capture: &Capture) {
        self.0.clear();
        self.0.extend(viewpoints.iter().map(|viewpoint| {
            match viewpoint.origin {
                Origin::Entity(entity) => capture
                    .last_id(entity)
                    .map_or(Identity::Unbound, Identity::Id),
                _ => Identity::None,
            }
        }));
    }

    /// Blinds the viewpoints whose entity is gone. `stale` is given the handles that name another.
    pub fn check(
        &mut self,
        viewpoints: &mut [Viewpoint],
        world: &World,
        mut stale: impl FnMut(Entity),
    ) {
        for (identity, viewpoint) in self.0.iter_mut().zip(viewpoints) {
            let Origin::Entity(entity) = &mut viewpoint.origin else {
                continue;
            };
            let is_other = match *identity {
                Identity::Id(id) if Replicated::holds(world, *entity, id) => continue,
                Identity::Id(id) => Replicated::is_other(world, *entity, id),
                Identity::Tagged if world.satisfies::<&IsViewpoint>(*entity) => continue,
                Identity::Tagged => world.contains(*entity),
                Identity::Unbound | Identity::None => continue,
            };
            if is_other {
                stale(*entity);
            }
            (*identity, *entity) = (Identity::None, Entity::DANGLING);
        }
    }

    /// Gives each new viewpoint its identity. Every connection must have been checked before, as
    /// two can hold one handle for different entities.
    pub fn bind(&mut self, viewpoints: &mut [Viewpoint], world: &mut World) {
        let unbound = self
            .0
            .iter_mut()
            .zip(viewpoints)
            .filter(|(i, _)| **i == Identity::Unbound);
        for (identity, viewpoint) in unbound {
            let Origin::Entity(entity) = &mut viewpoint.origin else {
                continue;
            };
            if world.satisfies::<&Replicated>(*entity) {
                // It gets its id in the next frame.
                *identity = Replicated::id_of(world, *entity).map_or(*identity, Identity::Id);
            } else if world.insert_one(*entity, IsViewpoint).is_ok() {
                *identity = Identity::Tagged;
            } else {
                (*identity, *entity) = (Identity::None, Entity::DANGLING);
            }
        }
    }
}
