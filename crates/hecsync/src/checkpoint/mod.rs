//! A server's world in a file, exactly, and its restoration. `docs/checkpoints.md` has the format.

mod catalog;
mod container;
mod entity;
mod error;
#[cfg(not(target_family = "wasm"))]
mod file;
mod world;

pub use container::Checkpoint;
pub(crate) use entity::{Attributes, Identity};
pub use error::CheckpointError;
pub(crate) use world::{Header, RestoredWorld, restore, save};
#[cfg(feature = "cluster")]
pub(crate) use {
    catalog::{Catalog, StoredCatalog},
    entity::Composition,
};
