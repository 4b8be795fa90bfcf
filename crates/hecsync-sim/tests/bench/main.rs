//! The workloads, and the harness that measures them.

mod motion;
