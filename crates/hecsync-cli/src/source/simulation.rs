//! What moves the entities of a source.

use hecsync::hecs::{Entity, World};

/// Moves entities by writing their `Metres`.
pub trait Simulation {
    /// Brings the world to the next tick, and returns that tick's number.
    fn advance(&mut self, world: &mut World) -> u64;

    /// How many ticks it has in all.
    fn length(&self) -> u64 {
        u64::MAX
    }

    /// How far apart their numbers are.
    fn stride(&self) -> u64 {
        1
    }

    /// The entity that an observer looks from and how far it sees, where the source has views.
    fn viewer(&self, _observer: usize) -> Option<(Entity, f64)> {
        None
    }
}
