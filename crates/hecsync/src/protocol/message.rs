//! A typed message, as it arrives.

use std::any::Any;
use std::borrow::Cow;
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

impl MessageKind {
    /// What follows the name of the type in the description.
    pub const fn suffix(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Request => " (request)",
            Self::Answer => " (answer)",
            Self::Input => " (input)",
        }
    }

    /// The kind of the description's message with this name, and the name of its type.
    pub fn of(name: &str) -> (Self, &str) {
        let found = [Self::Request, Self::Answer, Self::Input]
            .into_iter()
            .find_map(|kind| Some((kind, name.strip_suffix(kind.suffix())?)));
        found.unwrap_or((Self::Plain, name))
    }
}

/// A received message of one of the protocol's message types.
pub struct Message {
    name: Cow<'static, str>,
    value: Box<dyn Any + Send + Sync>,
}

impl Message {
    pub(super) fn read<T: Replicate>(bytes: &[u8]) -> Result<Self, DecodeError> {
        Ok(Self::new(T::NAME, unpack::<T>(bytes)?))
    }

    pub(crate) fn new(name: impl Into<Cow<'static, str>>, value: impl Any + Send + Sync) -> Self {
        Self {
            name: name.into(),
            value: Box::new(value),
        }
    }

    /// The name of its type.
    pub fn name(&self) -> &str {
        &self.name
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
