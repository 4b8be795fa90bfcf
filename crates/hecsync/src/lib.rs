//! Replicates a `hecs` world to many observers.

mod bits;
pub mod udp;

pub use hecs;
