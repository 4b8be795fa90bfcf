//! The exact form: a value with nothing rounded, and with the skipped fields that ask to be kept.
//!
//! It is the packed form of the schema that [`Stored`] gives.

use super::{Budget, DecodeError, Field, Schema, Unpacker};
use crate::bits::BitWriter;

/// A type's exact form, and how it may be read from that of an older version.
#[derive(Debug, Clone)]
pub struct Stored {
    pub(crate) schema: Schema,
    pub(crate) hints: Hints,
}

/// What the derive says of one node of a schema.
#[derive(Debug, Default, Clone)]
pub(crate) struct Hints {
    /// The names that the field, variant or component had before.
    pub aliases: &'static [&'static str],
    /// Writes the field's default in the exact form.
    pub default: Option<fn(&mut BitWriter)>,
    /// For the node's item, or for each of its parts. Those that say nothing may be left out.
    pub parts: Vec<Hints>,
}

impl Hints {
    pub fn part(&self, index: usize) -> &Self {
        static NONE: Hints = Hints {
            aliases: &[],
            default: None,
            parts: Vec::new(),
        };
        self.parts.get(index).unwrap_or(&NONE)
    }
}

impl Stored {
    pub(crate) fn plain(schema: Schema) -> Self {
        let hints = Hints::default();
        Self { schema, hints }
    }

    /// A container of this.
    pub(crate) fn inside(self, container: impl FnOnce(Box<Schema>) -> Schema) -> Self {
        let mut outer = Self::plain(container(Box::new(self.schema)));
        outer.hints.parts.push(self.hints);
        outer
    }

    /// A struct or an enum, as `node` says.
    pub fn of_parts(
        node: fn(String, Vec<(String, Schema)>) -> Schema,
        name: &str,
        parts: Vec<(&str, Self)>,
    ) -> Self {
        let split = |(name, part): (&str, Self)| ((name.into(), part.schema), part.hints);
        let (schemas, hints) = parts.into_iter().map(split).unzip();
        let mut outer = Self::plain(node(name.into(), schemas));
        outer.hints.parts = hints;
        outer
    }

    /// Sets the earlier names. Those of a field replace those of its type.
    #[must_use]
    pub fn aliases(mut self, aliases: &'static [&'static str]) -> Self {
        self.hints.aliases = aliases;
        self
    }

    /// Sets what a field is where a file lacks it.
    #[must_use]
    pub fn or(mut self, default: fn(&mut BitWriter)) -> Self {
        self.hints.default = Some(default);
        self
    }
}

/// Reads a value that fills `bytes`.
pub(crate) fn load<M, T: Field<M>>(bytes: &[u8]) -> Result<T, DecodeError> {
    // What was saved must load, however large. Each item takes a bit, which bounds their number.
    let mut budget = Budget::unlimited();
    let mut reader = Unpacker::new(bytes, &mut budget);
    let value = T::load(&mut reader)?;
    reader.finish()?;
    Ok(value)
}
