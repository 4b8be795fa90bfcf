//! What a protocol says of prediction, and the work on one entity that needs its types.

use std::any::{Any, TypeId};

use hecs::{Component, Entity, World};
use rustc_hash::FxHashMap;

use super::input::InputOps;
use crate::protocol::Registry;
use crate::snapshot::State;

/// A copy of a component, if the entity has it.
pub(super) type Saved = Option<Box<dyn Any + Send + Sync>>;

/// Saves and restores one type.
#[derive(Clone, Copy)]
pub(crate) struct RollbackOps {
    type_id: TypeId,
    is_on: fn(&World, Entity) -> bool,
    save: fn(&World, Entity) -> Saved,
    restore: fn(&mut World, Entity, &Saved),
}

impl RollbackOps {
    pub fn of<T: Component + Clone>() -> Self {
        Self {
            type_id: TypeId::of::<T>(),
            is_on: |world, entity| world.satisfies::<&T>(entity),
            save: |world, entity| Some(Box::new(T::clone(&*world.get::<&T>(entity).ok()?))),
            restore: |world, entity, saved| {
                let saved = saved.as_ref().and_then(|saved| saved.downcast_ref::<T>());
                // An entity that is gone needs nothing.
                match (saved, world.query_one_mut::<&mut T>(entity)) {
                    (Some(saved), Ok(value)) => value.clone_from(saved),
                    (Some(saved), Err(_)) => _ = world.insert_one(entity, saved.clone()),
                    (None, Ok(_)) => _ = world.remove_one::<T>(entity),
                    (None, Err(_)) => {}
                }
            },
        }
    }
}

#[derive(Default)]
pub(crate) struct PredictionOps {
    pub input: Option<InputOps>,
    /// The predicted components, by their places in the protocol.
    pub components: Vec<usize>,
    /// Those, and then the local ones.
    rollback: Vec<RollbackOps>,
    /// The RPC that carries each type of effect.
    pub effects: FxHashMap<TypeId, u32>,
}

impl PredictionOps {
    pub fn new(
        input: Option<InputOps>,
        predicted: impl Iterator<Item = (usize, RollbackOps)>,
        local: Vec<RollbackOps>,
        effects: FxHashMap<TypeId, u32>,
    ) -> Self {
        let (components, mut rollback): (Vec<_>, Vec<_>) = predicted.unzip();
        rollback.extend(local);
        Self {
            input,
            components,
            rollback,
            effects,
        }
    }

    /// Whether the entity has a predicted component.
    pub(super) fn applies_to(&self, world: &World, entity: Entity) -> bool {
        self.rollback[..self.components.len()]
            .iter()
            .any(|ops| (ops.is_on)(world, entity))
    }

    /// The place of a type among an entity's saved values.
    pub(super) fn place_of<T: Any>(&self) -> Option<usize> {
        self.rollback
            .iter()
            .position(|ops| ops.type_id == TypeId::of::<T>())
    }

    pub(super) fn save(&self, world: &World, entity: Entity) -> Vec<Saved> {
        self.rollback
            .iter()
            .map(|ops| (ops.save)(world, entity))
            .collect()
    }

    pub(super) fn restore(&self, world: &mut World, entity: Entity, values: &[Saved]) {
        (self.rollback.iter().zip(values))
            .for_each(|(ops, saved)| (ops.restore)(world, entity, saved));
    }
}

/// The wire value of each predicted component, if the entity has it.
pub(super) type States = Vec<Option<State>>;

pub(super) fn states(registry: &Registry, world: &World, entity: Entity) -> States {
    let components = registry.prediction.components.iter();
    components
        .map(|&index| registry.ops[index].column.state(world, entity))
        .collect()
}

/// Gives the predicted components these values. Skipped fields stay as they are.
pub(super) fn impose(
    registry: &Registry,
    world: &mut World,
    entity: Entity,
    states: &[Option<State>],
) {
    for (&index, state) in registry.prediction.components.iter().zip(states) {
        match state {
            // One that does not decode was reported when it came.
            Some(state) => _ = registry.ops[index].column.set(world, entity, state),
            None => registry.ops[index].column.remove(world, entity),
        }
    }
}

/// Makes the predicted components what they are once they have been sent.
pub(super) fn round(registry: &Registry, world: &mut World, entity: Entity) {
    let states = states(registry, world, entity);
    impose(registry, world, entity, &states);
}
