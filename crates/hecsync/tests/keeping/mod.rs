//! Checkpoints, and files that outlast their program's types.

mod checkpoint_files;
mod checkpoints;
mod evolution;
mod herd;
