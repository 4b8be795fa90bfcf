//! A seeded network on virtual time, and a checker of the guarantees.

pub mod workload;
