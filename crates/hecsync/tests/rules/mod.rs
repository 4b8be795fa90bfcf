//! The rules of connections, players, scenes, entities, variables, ownership, RPCs and host mode.
//! Each test names the rules and pitfalls that it covers.

#[macro_use]
mod table;
mod game;
mod raw_client;
mod rest;

mod collections;
mod connections;
mod entities;
mod host;
mod modified_client;
mod ownership;
mod players;
mod rpc_order;
mod rpcs;
mod scenes;
mod variables;
mod visibility;
