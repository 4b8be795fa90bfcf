//! Measures what a world costs to replicate, and checks every copy while it does.
//!
//! [`Bench`] runs your own protocol and motion, and [`run_workload`] one of the standard
//! [workloads](crate::workload). Both drive the sans-IO server and real clients in memory, so the
//! times leave out the simulation, encryption and sockets.

mod audience;
mod calls;
mod column;
mod deferred;
mod error;
mod freshness;
mod gameplay;
mod harness;
mod markers;
mod meter;
mod observer;
mod outbox;
mod owner_only;
mod report;
mod run;
mod scenario;
pub mod scene;
mod settings;
mod standard;
mod views;

pub use calls::CallLog;
pub use error::Error;
pub use report::Report;
pub use scenario::Scenario;
pub use settings::Bench;
pub use standard::{Options, run_workload};
pub use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

pub use crate::workload::Link;
