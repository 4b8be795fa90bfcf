//! Nodes, relays and clients around a broker. The sweep's broker is in memory. The other tests need
//! a real `nats-server`: run them with `--ignored`.

mod border;
mod client_calls;
mod faults;
mod game;
mod refusals;
mod rig;
mod sweep;
