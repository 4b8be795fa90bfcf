//! The `hecsync` program.

fn main() {}
