//! The workloads, and the harness that measures them.

mod acks;
mod checks;
mod own_worlds;
// No report shows the acks, so their writer is compiled in here.
#[path = "../../../hecsync-sim/src/bench/deferred.rs"]
mod deferred;
mod figures;
mod games;
mod harness;
mod motion;
mod support;
