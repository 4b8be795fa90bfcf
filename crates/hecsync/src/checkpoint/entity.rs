//! The exact form of one entity: its values, its scope, its id and what the server has set on it.
//!
//! It has forms of its own, and none of the wire's, as those may change with each version.

use std::any::TypeId;

use hecs::{ColumnBatchType, EntityBuilder, EntityRef};

use super::catalog::{Catalog, StoredCatalog};
use super::error::CheckpointError;
use crate::bits::{BitReader, BitWriter};
use crate::ids::ConnectionId;
use crate::protocol::{read_text, write_text};
use crate::replicated::Replicated;
use crate::schema::{DecodeError, NetId};
use crate::scope::Scope;

/// What the server has set on an entity, with names in place of one program's numbers.
#[derive(Debug, Default)]
pub(crate) struct Attributes {
    pub owner: Option<ConnectionId>,
    pub parent: Option<NetId>,
    pub prefab: Option<String>,
    pub scene: Option<String>,
    pub name: Option<String>,
    pub shown: Option<bool>,
    /// The component whose world-level value it holds.
    pub global: Option<TypeId>,
    pub player: bool,
    pub persistent: bool,
    pub outlives_owner: bool,
}

/// An entity that the server has given an id.
#[derive(Debug)]
pub(crate) struct Identity {
    pub id: NetId,
    pub attributes: Option<Box<Attributes>>,
}

/// Which of the things that are kept an entity has.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Composition {
    is_replicated: bool,
    has_scope: bool,
    /// Numbers in the catalog, rising.
    components: Vec<usize>,
}

fn put<T>(out: &mut BitWriter, value: Option<T>, write: impl FnOnce(&mut BitWriter, T)) {
    out.flag(value.is_some());
    if let Some(value) = value {
        write(out, value);
    }
}

fn get_text(input: &mut BitReader<'_>) -> Result<Option<String>, DecodeError> {
    input.flag().then(|| read_text(input)).transpose()
}

fn get_number(input: &mut BitReader<'_>) -> Option<u64> {
    input.flag().then(|| input.number())
}

/// Reads the length of a list whose items take a bit at least.
pub(super) fn get_count(input: &mut BitReader<'_>) -> Result<usize, DecodeError> {
    let count = usize::try_from(input.number()).ok();
    count
        .filter(|&count| count <= input.remaining() && !input.failed())
        .ok_or(DecodeError::TRUNCATED)
}

impl Composition {
    /// `unknown` is given the types that are not kept.
    pub fn of(
        catalog: &Catalog<'_>,
        types: impl Iterator<Item = TypeId>,
        mut unknown: impl FnMut(TypeId),
    ) -> Self {
        let mut composition = Self::default();
        for type_id in types {
            match catalog.number(type_id) {
                Some(number) => composition.components.push(number),
                None if type_id == TypeId::of::<Replicated>() => composition.is_replicated = true,
                None if type_id == TypeId::of::<Scope>() => composition.has_scope = true,
                None => unknown(type_id),
            }
        }
        composition.components.sort_unstable();
        composition
    }

    pub fn write(&self, out: &mut BitWriter) {
        out.flag(self.is_replicated);
        out.flag(self.has_scope);
        out.number(self.components.len() as u64);
        self.components
            .iter()
            .for_each(|&number| out.number(number as u64));
    }

    pub fn read(
        catalog: &StoredCatalog<'_>,
        input: &mut BitReader<'_>,
    ) -> Result<Self, DecodeError> {
        let (is_replicated, has_scope) = (input.flag(), input.flag());
        let numbers =
            (0..get_count(input)?).map(|_| input.number().try_into().unwrap_or(usize::MAX));
        let components = Vec::from_iter(numbers);
        if !components.is_sorted_by(|a, b| a < b) || components.last() >= Some(&catalog.len()) {
            return Err(DecodeError::new("an entity has an unknown component"));
        }
        Ok(Self {
            is_replicated,
            has_scope,
            components,
        })
    }

    /// The archetype of such entities in the program.
    pub fn archetype(&self, catalog: &StoredCatalog<'_>) -> ColumnBatchType {
        let mut types = ColumnBatchType::new();
        if self.is_replicated {
            types.add::<Replicated>();
        }
        if self.has_scope {
            types.add::<Scope>();
        }
        (self.components.iter()).for_each(|&number| catalog.declare(number, &mut types));
        types
    }

    pub fn write_entity(
        &self,
        catalog: &Catalog<'_>,
        (entity, identity): (EntityRef<'_>, Option<Identity>),
        scratch: &mut BitWriter,
        out: &mut BitWriter,
    ) {
        if self.is_replicated {
            put(out, identity, |out, Identity { id, attributes }| {
                out.number(id.0);
                put(out, attributes, |out, attributes| {
                    attributes.write(catalog, out)
                });
            });
        }
        if let Some(scope) = entity.get::<&Scope>() {
            write_scope(&scope, out);
        }
        for &number in &self.components {
            scratch.clear();
            catalog.save(number, entity, scratch);
            scratch.put(0, scratch.len().wrapping_neg() as u32 % 8);
            out.number(scratch.len() as u64 / 8);
            out.append(scratch);
        }
    }

    /// Adds an entity's components to `builder`. Its marker has the id, if it had one.
    pub fn read_entity(
        &self,
        catalog: &StoredCatalog<'_>,
        input: &mut BitReader<'_>,
        scratch: &mut Vec<u8>,
        builder: &mut EntityBuilder,
    ) -> Result<Option<Identity>, CheckpointError> {
        let mut identity = None;
        if self.is_replicated {
            let id = get_number(input).map(NetId);
            builder.add(id.map_or_else(Replicated::new, Replicated::with_id));
            if let Some(id) = id {
                let attributes = input
                    .flag()
                    .then(|| Attributes::read(catalog, input).map(Box::new));
                identity = Some(Identity {
                    id,
                    attributes: attributes.transpose()?,
                });
            }
        }
        if self.has_scope {
            builder.add(read_scope(input)?);
        }
        for &number in &self.components {
            let len = get_count(input)?;
            scratch.clear();
            input.bytes(len, scratch);
            if input.failed() {
                return Err(DecodeError::TRUNCATED.into());
            }
            catalog.load(number, scratch, builder)?;
        }
        Ok(identity)
    }
}

impl Attributes {
    fn write(&self, catalog: &Catalog<'_>, out: &mut BitWriter) {
        let global = self.global.and_then(|type_id| catalog.number(type_id));
        let owner = self.owner.map(|owner| owner.0.into());
        for number in [owner, self.parent.map(|id| id.0), global.map(|n| n as u64)] {
            put(out, number, BitWriter::number);
        }
        for text in [&self.prefab, &self.scene, &self.name] {
            put(out, text.as_deref(), write_text);
        }
        put(out, self.shown, BitWriter::flag);
        for flag in [self.player, self.persistent, self.outlives_owner] {
            out.flag(flag);
        }
    }

    fn read(catalog: &StoredCatalog<'_>, input: &mut BitReader<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            owner: get_number(input).map(|owner| ConnectionId(owner as u32)),
            parent: get_number(input).map(NetId),
            global: get_number(input).and_then(|number| catalog.type_id(number.try_into().ok()?)),
            prefab: get_text(input)?,
            scene: get_text(input)?,
            name: get_text(input)?,
            shown: input.flag().then(|| input.flag()),
            player: input.flag(),
            persistent: input.flag(),
            outlives_owner: input.flag(),
        })
    }
}

fn write_scope(scope: &Scope, out: &mut BitWriter) {
    put(out, scope.team.map(u64::from), BitWriter::number);
    put(out, scope.match_id, BitWriter::number);
    put(out, scope.own_range().map(f64::to_bits), BitWriter::number);
    put(out, scope.rooms.as_deref(), |out, rooms| {
        out.number(rooms.len() as u64);
        rooms.iter().for_each(|&room| out.number(room.into()));
    });
    out.number(scope.every.into());
    out.put(scope.weight().to_bits().into(), 32);
}

fn read_scope(input: &mut BitReader<'_>) -> Result<Scope, DecodeError> {
    let mut scope = Scope::new();
    (scope.team, scope.match_id) = (get_number(input).map(|team| team as u32), get_number(input));
    if let Some(range) = get_number(input) {
        scope = scope.range(f64::from_bits(range));
    }
    if input.flag() {
        scope = scope.rooms((0..get_count(input)?).map(|_| input.number() as u32));
    }
    let scope = scope.every(input.number() as u32);
    Ok(scope.priority(f32::from_bits(input.get(32) as u32)))
}
