//! The motion that a benchmark replicates.

use hecsync::hecs::{Entity, World};

/// A world's motion. Any `FnMut(&mut World)` is one.
pub trait Scenario {
    /// Fills the world when first called, and from then on advances it by one tick.
    fn step(&mut self, world: &mut World);

    /// The entity that an observer looks from, under [`Bench::views`](super::Bench::views).
    /// It is asked for once.
    fn viewer(&self, _observer: usize) -> Option<Entity> {
        None
    }
}

impl<F: FnMut(&mut World)> Scenario for F {
    fn step(&mut self, world: &mut World) {
        self(world);
    }
}
