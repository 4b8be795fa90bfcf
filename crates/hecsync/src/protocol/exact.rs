//! A component in its exact form, for checkpoints and for recordings of an older version.

use std::marker::PhantomData;

use hecs::{ColumnBatchType, Component, EntityBuilder, EntityRef};

use super::column::state_of;
use crate::bits::BitWriter;
use crate::schema::{DecodeError, Field, Stored, load};
use crate::snapshot::State;

pub(crate) trait ExactColumn: Send + Sync {
    fn stored(&self) -> Stored;
    fn declare(&self, batch: &mut ColumnBatchType);
    /// Writes nothing if the entity lacks the component.
    fn save(&self, entity: EntityRef<'_>, out: &mut BitWriter);
    fn load(&self, bytes: &[u8], builder: &mut EntityBuilder) -> Result<(), DecodeError>;
    /// The value as it would be sent.
    fn to_state(&self, bytes: &[u8]) -> Result<State, DecodeError>;
}

pub(super) struct TypedExact<T, M>(pub PhantomData<fn() -> (T, M)>);

impl<T: Component + Field<M>, M: 'static> ExactColumn for TypedExact<T, M> {
    fn stored(&self) -> Stored {
        T::stored()
    }

    fn declare(&self, batch: &mut ColumnBatchType) {
        batch.add::<T>();
    }

    fn save(&self, entity: EntityRef<'_>, out: &mut BitWriter) {
        if let Some(value) = entity.get::<&T>() {
            T::save(&value, out);
        }
    }

    fn load(&self, bytes: &[u8], builder: &mut EntityBuilder) -> Result<(), DecodeError> {
        builder.add(load::<M, T>(bytes)?);
        Ok(())
    }

    fn to_state(&self, bytes: &[u8]) -> Result<State, DecodeError> {
        Ok(state_of::<T, M>(&load::<M, T>(bytes)?))
    }
}
