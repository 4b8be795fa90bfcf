//! Nodes, relays and clients around a real `nats-server`. Run them with `--ignored`.

mod border;
mod faults;
mod game;
mod refusals;
mod rig;
mod way_back;
