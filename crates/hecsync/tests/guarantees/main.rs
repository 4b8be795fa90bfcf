//! The guarantees, over seeded histories and in the situations that break other engines.

mod bad_datagrams;
mod budget;
mod checker;
mod cohorts;
mod collections;
mod components;
mod congestion;
mod costs;
mod delivery;
mod determinism;
mod golden;
mod history;
mod interest;
mod marked;
mod messages;
mod model;
mod privacy;
mod progress;
mod returning;
mod round_trip;
mod seeds;
mod small_datagrams;
mod state_pitfalls;
mod support;
mod sweep;
