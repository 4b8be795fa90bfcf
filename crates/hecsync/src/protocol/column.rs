//! The loops that need a component's Rust type: between `hecs` columns and lanes.

use std::any::Any;
use std::marker::PhantomData;

use hecs::{Component, Entity, EntityBuilder, World};

use super::exact::{ExactColumn, TypedExact};
use super::rows::{RowWriter, TypedRows};
use crate::schema::{Blob, DecodeError, Field};
use crate::snapshot::State;

pub(crate) trait TypedColumn: Send + Sync {
    fn state(&self, world: &World, entity: Entity) -> Option<State>;
    fn boxed(&self, state: &State) -> Result<Box<dyn Any>, DecodeError>;
    /// Updates the component in place, or inserts it.
    fn set(&self, world: &mut World, entity: Entity, state: &State) -> Result<(), DecodeError>;
    fn remove(&self, world: &mut World, entity: Entity);
    fn add(&self, builder: &mut EntityBuilder, state: &State) -> Result<(), DecodeError>;
    /// Writes many values at once. A column with no Rust type cannot.
    fn rows(&self) -> Option<&dyn RowWriter> {
        None
    }
    /// Nor has it an exact form.
    fn exact(&self) -> Option<&dyn ExactColumn> {
        None
    }
}

pub(super) struct Column<T, M>(PhantomData<fn() -> (T, M)>);

impl<T, M> Column<T, M> {
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

// These two need no type, so they are compiled once and not for each component.
fn blank_state(lanes: usize, blobs: usize) -> State {
    let (lanes, blobs) = (vec![0; lanes], vec![Blob::default(); blobs]);
    State { lanes, blobs }
}

fn insert(
    column: &dyn TypedColumn,
    world: &mut World,
    entity: Entity,
    state: &State,
) -> Result<(), DecodeError> {
    let mut builder = EntityBuilder::new();
    column.add(&mut builder, state)?;
    // An entity that is gone needs no value.
    let _ = world.insert(entity, builder.build());
    Ok(())
}

pub(crate) fn state_of<T: Field<M>, M>(value: &T) -> State {
    let mut state = blank_state(T::LANES, T::BLOBS);
    value.write(&mut state.lanes);
    value.write_blobs(&mut state.blobs);
    state
}

/// A value that does not decode stays as it is.
pub(crate) fn round<T: Field<M>, M>(value: &mut T) {
    let state = state_of::<T, M>(value);
    let _ = value.update(&state.lanes, &state.blobs);
}

impl<T: Component + Field<M>, M: 'static> TypedColumn for Column<T, M> {
    fn state(&self, world: &World, entity: Entity) -> Option<State> {
        Some(state_of::<T, M>(&*world.get::<&T>(entity).ok()?))
    }

    fn boxed(&self, state: &State) -> Result<Box<dyn Any>, DecodeError> {
        Ok(Box::new(T::read(&state.lanes[..T::LANES], &state.blobs)?))
    }

    fn set(&self, world: &mut World, entity: Entity, state: &State) -> Result<(), DecodeError> {
        if let Ok(mut value) = world.get::<&mut T>(entity) {
            return T::update(&mut value, &state.lanes[..T::LANES], &state.blobs);
        }
        insert(self, world, entity, state)
    }

    fn remove(&self, world: &mut World, entity: Entity) {
        let _ = world.remove_one::<T>(entity);
    }

    fn add(&self, builder: &mut EntityBuilder, state: &State) -> Result<(), DecodeError> {
        builder.add(T::read(&state.lanes[..T::LANES], &state.blobs)?);
        Ok(())
    }

    fn rows(&self) -> Option<&dyn RowWriter> {
        Some(&TypedRows::<T, M>(PhantomData))
    }

    fn exact(&self) -> Option<&dyn ExactColumn> {
        Some(&TypedExact::<T, M>(PhantomData))
    }
}
