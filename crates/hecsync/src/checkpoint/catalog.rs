//! The types that exact entities are written with, and how they match the reader's own.

use std::any::TypeId;

use hecs::{ColumnBatchType, EntityBuilder, EntityRef};
use rustc_hash::FxHashMap;

use super::error::CheckpointError;
use crate::bits::{BitReader, BitWriter};
use crate::protocol::{ComponentOps, ExactColumn, Registry, read_text, write_text};
use crate::schema::{DecodeError, Migration, Schema, Unmatched, find_by_name};

/// A protocol's components and its server-only ones.
const MAX_TYPES: u64 = 8192;

/// Each type that has an exact form, with its name: the components, then the server-only ones.
fn types(registry: &Registry) -> impl Iterator<Item = (&str, &ComponentOps, &dyn ExactColumn)> {
    let replicated = registry.description.components.iter().zip(&registry.ops);
    let all = replicated.chain(registry.server_only.iter().map(|(info, ops)| (info, ops)));
    all.filter_map(|(info, ops)| Some((info.name(), ops, ops.column.exact()?)))
}

/// Numbers a program's types for writing.
pub(crate) struct Catalog<'a> {
    columns: Vec<&'a dyn ExactColumn>,
    by_type: FxHashMap<TypeId, usize>,
}

impl<'a> Catalog<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        Self {
            columns: types(registry).map(|(.., column)| column).collect(),
            by_type: types(registry)
                .map(|(_, ops, _)| ops.type_id)
                .zip(0..)
                .collect(),
        }
    }

    /// Also writes the name and schema of each.
    pub fn write(registry: &'a Registry, out: &mut BitWriter) -> Result<Self, CheckpointError> {
        out.number(types(registry).count() as u64);
        for (name, _, column) in types(registry) {
            let mut schema = BitWriter::default();
            column.stored().schema.encode(&mut schema);
            // What could not be read again is refused now, while the world still exists.
            Schema::decode(&mut BitReader::new(&schema.to_bytes())).map_err(|error| {
                CheckpointError::Mismatch(format!("`{name}`: {}", error.cause()))
            })?;
            write_text(out, name);
            out.append(&schema);
        }
        Ok(Self::new(registry))
    }

    pub fn number(&self, type_id: TypeId) -> Option<usize> {
        self.by_type.get(&type_id).copied()
    }

    pub fn save(&self, number: usize, entity: EntityRef<'_>, out: &mut BitWriter) {
        self.columns[number].save(entity, out);
    }
}

/// The program's type for a stored one.
struct Target<'a> {
    name: &'a str,
    type_id: TypeId,
    column: &'a dyn ExactColumn,
    /// With the stored schema. Nothing if the two are the same.
    migration: Option<(Schema, Migration)>,
}

/// A catalog that was read.
pub(crate) struct StoredCatalog<'a> {
    targets: Vec<Option<Target<'a>>>,
}

impl<'a> StoredCatalog<'a> {
    /// For what a program with the same types has written.
    #[cfg(feature = "cluster")]
    pub fn same(registry: &'a Registry) -> Self {
        let target = |(name, ops, column): (_, &ComponentOps, _)| Target {
            name,
            type_id: ops.type_id,
            column,
            migration: None,
        };
        Self {
            targets: types(registry).map(target).map(Some).collect(),
        }
    }

    pub fn read(
        registry: &'a Registry,
        input: &mut BitReader<'_>,
        unmatched: &mut Vec<Unmatched>,
    ) -> Result<Self, CheckpointError> {
        let count = input.number();
        if count > MAX_TYPES {
            return Err(DecodeError::new("it has too many types").into());
        }
        let mut stored = Vec::new();
        for _ in 0..count {
            stored.push((read_text(input)?, Schema::decode(input)?, None));
        }
        for (name, ops, column) in types(registry) {
            let (own, names) = (
                column.stored(),
                stored.iter().map(|(name, ..)| name.as_str()),
            );
            let Some(place) = find_by_name(names, name, ops.aliases(&own)) else {
                continue;
            };
            let (old_name, schema, target) = &mut stored[place];
            if let Some(Target { name: other, .. }) = target {
                let cause = format!("both `{other}` and `{name}` are stored as `{old_name}`");
                return Err(CheckpointError::Mismatch(cause));
            }
            let migration =
                (*schema != own.schema).then(|| Migration::new(name, schema, &own, unmatched));
            let migration = migration.transpose().map_err(CheckpointError::Mismatch)?;
            *target = Some(Target {
                name,
                type_id: ops.type_id,
                column,
                migration: migration.map(|migration| (schema.clone(), migration)),
            });
        }
        let dropped = stored.iter().filter(|(.., target)| target.is_none());
        unmatched.extend(dropped.map(|(name, ..)| Unmatched::Dropped(name.clone())));
        Ok(Self {
            targets: stored.into_iter().map(|(.., target)| target).collect(),
        })
    }

    pub fn len(&self) -> usize {
        self.targets.len()
    }

    fn target(&self, number: usize) -> Option<&Target<'a>> {
        self.targets.get(number)?.as_ref()
    }

    pub fn type_id(&self, number: usize) -> Option<TypeId> {
        self.target(number).map(|target| target.type_id)
    }

    pub fn declare(&self, number: usize, batch: &mut ColumnBatchType) {
        self.target(number)
            .inspect(|target| target.column.declare(batch));
    }

    /// Adds a stored value as the program's type, if it has one.
    pub fn load(
        &self,
        number: usize,
        bytes: &[u8],
        builder: &mut EntityBuilder,
    ) -> Result<(), CheckpointError> {
        let Some(Target {
            name,
            column,
            migration,
            ..
        }) = self.target(number)
        else {
            return Ok(());
        };
        let loaded = match migration {
            None => column.load(bytes, builder),
            Some((schema, migration)) => {
                let value = schema.unpack_value(bytes)?;
                column.load(
                    &migration.apply(&value).map_err(CheckpointError::Mismatch)?,
                    builder,
                )
            }
        };
        // The checksum held, so the likely cause is a `serde` type or a key that has changed.
        loaded.map_err(|error| CheckpointError::Mismatch(format!("`{name}`: {}", error.cause())))
    }
}
