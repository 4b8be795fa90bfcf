//! The motion that a benchmark replicates.

use hecsync::{
    Server, Viewpoint,
    hecs::{Entity, World},
};

/// A world's motion. Any `FnMut(&mut World)` is one.
pub trait Scenario {
    /// Fills the world when first called, and from then on advances it by one tick.
    fn step(&mut self, world: &mut World);

    /// The entity that an observer looks from, under [`Bench::views`](super::Bench::views).
    /// It is asked for once.
    fn viewer(&self, _observer: usize) -> Option<Entity> {
        None
    }

    /// Where an observer looks from, under [`Bench::interest`](super::Bench::interest): by default
    /// from its viewer. It is asked for once.
    fn viewpoints(&self, observer: usize) -> Vec<Viewpoint> {
        Vec::from_iter(self.viewer(observer).map(Viewpoint::entity))
    }

    /// Makes the game's calls on the server after each step, such as marks and RPCs. They count
    /// as the server's work.
    fn call_server(&mut self, _server: &mut Server, _world: &World) -> Result<(), hecsync::Error> {
        Ok(())
    }

    /// The entities on which the last [`call_server`](Self::call_server) sent a reliable client
    /// RPC, in order. Each observer of one must then [record](super::CallLog::record) that call.
    fn called(&self) -> &[Entity] {
        &[]
    }
}

impl<F: FnMut(&mut World)> Scenario for F {
    fn step(&mut self, world: &mut World) {
        self(world);
    }
}
