//! Single entities in the exact form that checkpoints have. Nodes agree on their types at the
//! start, so none are named here.

use hecs::{Entity, EntityBuilder, World};

use crate::bits::{BitReader, BitWriter};
use crate::checkpoint::{Catalog, CheckpointError, Composition, Identity, StoredCatalog};
use crate::protocol::Registry;
use crate::schema::DecodeError;
use crate::server::entities::Entities;

pub(super) struct ExactWriter<'a> {
    catalog: Catalog<'a>,
    scratch: BitWriter,
    out: BitWriter,
}

impl<'a> ExactWriter<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        Self {
            catalog: Catalog::new(registry),
            scratch: BitWriter::default(),
            out: BitWriter::default(),
        }
    }

    /// Appends the entity's registered components. Returns whether it has no others.
    pub fn write(
        &mut self,
        (world, entities): (&World, &Entities),
        entity: Entity,
        bytes: &mut Vec<u8>,
    ) -> bool {
        let Ok(values) = world.entity(entity) else {
            return false;
        };
        let mut is_complete = true;
        let composition = Composition::of(&self.catalog, values.component_types(), |type_id| {
            is_complete &= crate::server::is_own_type(type_id)
        });
        self.out.clear();
        composition.write(&mut self.out);
        let identity = entities.identity(world, entity);
        composition.write_entity(
            &self.catalog,
            (values, identity),
            &mut self.scratch,
            &mut self.out,
        );
        self.out.finish_into(bytes);
        is_complete
    }
}

pub(super) struct ExactReader<'a> {
    catalog: StoredCatalog<'a>,
    scratch: Vec<u8>,
}

impl<'a> ExactReader<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        Self {
            catalog: StoredCatalog::same(registry),
            scratch: Vec::new(),
        }
    }

    /// Puts an entity's components into `builder`, in place of what that held.
    pub fn read(
        &mut self,
        bytes: &[u8],
        builder: &mut EntityBuilder,
    ) -> Result<(Composition, Identity), CheckpointError> {
        builder.clear();
        let input = &mut BitReader::new(bytes);
        let composition = Composition::read(&self.catalog, input)?;
        let identity = composition.read_entity(&self.catalog, input, &mut self.scratch, builder)?;
        let identity = identity.filter(|_| !input.failed());
        Ok((composition, identity.ok_or(DecodeError::TRUNCATED)?))
    }
}
