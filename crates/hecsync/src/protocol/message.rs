//! A typed message, as it arrives.

use std::any::Any;
use std::fmt;

use crate::schema::{DecodeError, Replicate, unpack};

pub(crate) type MessageReader = fn(&[u8]) -> Result<Message, DecodeError>;

/// What one of the description's messages is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum MessageKind {
    Plain,
    Request,
    /// To the request of this type.
    Answer,
    /// It is listed so that both ends must agree on it.
    Input,
}

/// A received message of one of the protocol's message types.
pub struct Message {
    name: &'static str,
    value: Box<dyn Any + Send + Sync>,
}

impl Message {
    pub(super) fn read<T: Replicate>(bytes: &[u8]) -> Result<Self, DecodeError> {
        Ok(Self {
            name: T::NAME,
            value: Box::new(unpack::<T>(bytes)?),
        })
    }

    /// The name of its type.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The message, if it is a `T`.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.value.downcast_ref()
    }

    /// Takes the message out if it is a `T`, or gives it back.
    pub fn take<T: Any>(self) -> Result<T, Self> {
        self.value
            .downcast()
            .map(|value| *value)
            .map_err(|value| Self {
                name: self.name,
                value,
            })
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message").field(&self.name).finish()
    }
}
