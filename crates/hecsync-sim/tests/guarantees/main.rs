//! The guarantees, over seeded histories and in the situations that break other engines.

mod history;
mod model;
mod sweep;
