//! The `hecsync` program, as its users meet it.

mod trace_errors;
mod trace_forms;
