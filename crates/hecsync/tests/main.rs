//! The suites share one binary, so that what they have in common is compiled and linked once.

mod bench;
mod entity_memory;
mod flat_memory;
mod keeping;
mod link_memory;
mod many_archetypes;
mod playing;
mod process;
mod rules;
mod schema;
mod udp;
mod viewing;
