//! A seeded network on virtual time, and a checker of the guarantees.

pub mod bench;
pub mod workload;

mod checker;
mod comparer;
mod network;
mod simulation;

pub use checker::{Checker, Violation};
// For the `hecsync` program, and not part of the stable interface.
#[doc(hidden)]
pub use comparer::Comparer;
pub use network::{Conditions, Pipe};
pub use simulation::{Peer, Simulation, Unsettled};
