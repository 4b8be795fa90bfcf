//! A seeded network on virtual time, and a checker of the guarantees.

pub mod bench;
pub mod workload;

mod checker;
mod comparer;
mod network;
mod simulation;

pub use checker::{Checker, Violation};
pub use comparer::Comparer;
pub use network::{Conditions, Pipe};
pub use simulation::{Peer, Simulation, Unsettled};
