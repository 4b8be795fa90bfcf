//! The loops that need a component's Rust type: between `hecs` columns and lanes.

use std::any::Any;
use std::marker::PhantomData;

use hecs::{Component, Entity, EntityBuilder, World};

use crate::bits::ones;
use crate::replicated::Replicated;
use crate::schema::{Blob, DecodeError, Field};
use crate::snapshot::{Part, SLOTS, State, Version};

/// Lanes that fit the scratch space on the stack.
const STACK_LANES: usize = 256;

/// Slots of a version, and the replicas that they go to.
pub(crate) struct Rows<'a> {
    pub version: &'a Version,
    pub part: &'a Part,
    pub slots: u64,
    pub entities: &'a [Entity; SLOTS],
}

pub(crate) trait TypedColumn: Send + Sync {
    fn state(&self, world: &World, entity: Entity) -> Option<State>;
    fn boxed(&self, state: &State) -> Result<Box<dyn Any>, DecodeError>;
    /// Updates the component in place, or inserts it.
    fn set(&self, world: &mut World, entity: Entity, state: &State) -> Result<(), DecodeError>;
    fn remove(&self, world: &mut World, entity: Entity);
    fn add(&self, builder: &mut EntityBuilder, state: &State) -> Result<(), DecodeError>;
    /// Returns the slots that could not be updated in place.
    fn update(&self, world: &mut World, rows: &Rows<'_>) -> u64;
}

pub(super) struct Column<T, M>(PhantomData<fn() -> (T, M)>);

impl<T, M> Column<T, M> {
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

/// Runs `body` with `len` words of scratch space, which the compiler can keep in registers.
#[inline(always)]
fn with_scratch<R>(len: usize, body: impl FnOnce(&mut [u32]) -> R) -> R {
    let (mut stack, mut heap) = ([0; STACK_LANES], Vec::new());
    body(if len <= STACK_LANES {
        &mut stack[..len]
    } else {
        heap.resize(len, 0);
        &mut heap
    })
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

impl<T: Component + Field<M>, M: 'static> TypedColumn for Column<T, M> {
    fn state(&self, world: &World, entity: Entity) -> Option<State> {
        let value = world.get::<&T>(entity).ok()?;
        let mut state = blank_state(T::LANES, T::BLOBS);
        T::write(&value, &mut state.lanes);
        T::write_blobs(&value, &mut state.blobs);
        Some(state)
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

    fn update(&self, world: &mut World, rows: &Rows<'_>) -> u64 {
        let mut replicas = world.view_mut::<(&Replicated, &mut T)>();
        let columns = &rows.version.lanes[rows.part.lanes.start..][..T::LANES];
        let mut blobs = Vec::new();
        with_scratch(T::LANES, |lanes| {
            let mut failed = 0;
            for slot in ones(rows.slots) {
                for (lane, column) in lanes.iter_mut().zip(columns) {
                    *lane = column[slot];
                }
                if const { T::BLOBS > 0 } {
                    blobs.clear();
                    blobs.extend(
                        rows.version.blobs[rows.part.blobs.clone()]
                            .iter()
                            .map(|c| c[slot].clone()),
                    );
                }
                let updated =
                    replicas
                        .get_mut(rows.entities[slot])
                        .is_some_and(|(marker, value)| {
                            marker.get() == rows.version.id(slot)
                                && value.update(lanes, &blobs).is_ok()
                        });
                failed |= u64::from(!updated) << slot;
            }
            failed
        })
    }
}
