//! Replicates a `hecs` world to many observers.

mod bits;

pub use hecs;
