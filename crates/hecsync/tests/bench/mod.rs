//! The workloads, and the harness that measures them.

mod acks;
// No report shows the acks, so their writer is compiled in here.
#[path = "../../../hecsync-sim/src/bench/deferred.rs"]
mod deferred;
mod harness;
mod motion;
