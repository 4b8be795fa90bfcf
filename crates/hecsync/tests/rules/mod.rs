//! The rules of connections, players, scenes, entities, variables, ownership, RPCs and host mode.
//! Each test names the rules and pitfalls that it covers.

#[macro_use]
mod table;
mod game;
mod raw_client;
mod rest;

mod collections;
mod connections;
mod detail;
mod diagnostics;
mod endings;
mod entities;
mod handles;
mod host;
mod metrics;
mod modified_client;
mod order;
mod owner_writes;
mod ownership;
mod parents;
mod players;
mod rpc_order;
mod rpcs;
mod scenes;
mod threads;
mod variables;
mod visibility;
