//! One world on several nodes, on virtual time. M1 to M13 are the rules in `docs/hand-over.md`.

mod borders;
mod calls;
mod client;
mod cluster;
mod crashes;
mod damage;
mod game;
mod ghosts;
mod parcels;
mod partitions;
mod players;
mod restores;
mod sweep;
mod ticks;
