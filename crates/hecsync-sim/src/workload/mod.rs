//! The benchmark workloads, and their seeded motion.
//!
//! Nothing here depends on an ECS or on the rest of this crate, so another engine can compile
//! this module and run the very same motion.

mod motion;
mod spec;

pub use motion::{Body, Motion};
pub use spec::{Link, TICK_RATE_HZ, Workload};
