//! The error of every decoder.

/// Bytes or lanes that stand for no value of the expected type.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("cannot decode: {cause}")]
pub struct DecodeError {
    cause: &'static str,
}

impl DecodeError {
    pub(crate) const TRUNCATED: Self = Self::new("the data ends early or holds an invalid code");

    #[doc(hidden)]
    pub const UNKNOWN_VARIANT: Self = Self::new("an enum tag names no variant");

    pub(crate) const fn new(cause: &'static str) -> Self {
        Self { cause }
    }

    /// What was wrong.
    pub fn cause(&self) -> &'static str {
        self.cause
    }
}
