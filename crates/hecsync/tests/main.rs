//! The suites share one binary, so that what they have in common is compiled and linked once.

mod bench;
mod flat_memory;
mod link_memory;
mod process;
mod rules;
mod schema;
mod server_memory;
mod udp;
mod viewing;
