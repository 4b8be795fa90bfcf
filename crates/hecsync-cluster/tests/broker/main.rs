//! Nodes, relays and clients around a broker. The sweep and the tests of hand-over have theirs in
//! memory. The others need a real `nats-server`: run them with `--ignored`.

mod border;
mod broker_faults;
mod client_calls;
mod faults;
mod game;
mod hand_over;
mod memory;
mod proxy;
mod refusals;
mod rig;
mod sweep;
