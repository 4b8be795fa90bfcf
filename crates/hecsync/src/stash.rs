//! Components that are out of the world for a while, so that no query finds their entity.

use hecs::{Entity, EntityBuilder, World};
use rustc_hash::FxHashMap;

use crate::replicated::Replicated;

/// Left on the entity, which tells it from a later one with the same handle.
struct Stashed;

/// An entity keeps its handle and its [`Replicated`] marker meanwhile.
#[derive(Default)]
pub(crate) struct Stash(FxHashMap<Entity, EntityBuilder>);

impl Stash {
    pub fn contains(&self, entity: Entity) -> bool {
        self.0.contains_key(&entity)
    }

    pub fn hide(&mut self, world: &mut World, entity: Entity) {
        if self.contains(entity) {
            return;
        }
        let marker = world.remove_one::<Replicated>(entity);
        let mut components = EntityBuilder::new();
        let Ok(taken) = world.take(entity) else {
            return;
        };
        components.add_bundle(taken);
        match marker {
            Ok(marker) => world.spawn_at(entity, (Stashed, marker)),
            Err(_) => world.spawn_at(entity, (Stashed,)),
        }
        self.0.insert(entity, components);
    }

    pub fn show(&mut self, world: &mut World, entity: Entity) {
        if let Some(components) = self.0.remove(&entity) {
            put_back(world, entity, components);
        }
    }

    pub fn show_all(&mut self, world: &mut World) {
        (self.0.drain()).for_each(|(entity, components)| put_back(world, entity, components));
    }
}

fn put_back(world: &mut World, entity: Entity, mut components: EntityBuilder) {
    // The game may have despawned it.
    if world.remove_one::<Stashed>(entity).is_ok() {
        let _ = world.insert(entity, components.build());
    }
}
