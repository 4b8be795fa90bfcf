//! What capture keeps for one entity.

use std::sync::Arc;

use hecs::Entity;

use crate::snapshot::Meta;

/// A slot of a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place(u32);

impl Place {
    pub(super) const NONE: Self = Self(u32::MAX);

    pub fn new(block: u32, slot: usize) -> Self {
        Self(block << 6 | slot as u32)
    }

    pub fn block(self) -> u32 {
        self.0 >> 6
    }

    pub fn slot(self) -> usize {
        self.0 as usize & 63
    }

    pub fn bit(self) -> u64 {
        1 << self.slot()
    }

    pub(super) fn known(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Record {
    pub(super) entity: Entity,
    pub(super) table: u32,
    pub(super) row: u32,
    pub(super) place: Place,
}

pub(super) const NO_TABLE: u32 = u32::MAX;

/// What the server has set on an entity. Most entities have none.
#[derive(Debug, Default, Clone)]
pub(crate) struct EntityAttributes {
    pub meta: Meta,
    pub scene: Option<Arc<str>>,
    pub shown: Option<bool>,
    pub outlives_owner: bool,
    pub name: Option<String>,
}
