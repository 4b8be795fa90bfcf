//! The workloads, and the harness that measures them.

mod harness;
mod motion;
