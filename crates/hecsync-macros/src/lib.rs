//! The macros of `hecsync`. Use them through that crate.
