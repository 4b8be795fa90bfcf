//! The `hecsync` program, as its users meet it.

mod broker_security;
mod cluster;
mod exit_codes;
mod export;
mod guard;
mod inspector;
#[cfg(unix)]
mod interrupt;
mod metrics;
mod own_server;
mod real_traces;
mod recordings;
mod run;
mod serve_watch;
mod strips;
mod support;
mod trace_errors;
mod trace_forms;
mod trace_samples;
mod verify;
