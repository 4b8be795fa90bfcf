//! hecsync's workloads on bevy_replicon.

mod client;
mod components;
mod link;
mod run;
mod server;
mod visibility;
// Compiled from hecsync's own source, so that both engines run the same motion.
#[path = "../../../crates/hecsync-sim/src/workload/mod.rs"]
pub mod workload;

pub use components::Encoding;
pub use run::{Report, run};
