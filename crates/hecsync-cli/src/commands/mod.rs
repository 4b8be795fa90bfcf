//! One module for each subcommand.

pub mod bench;
pub mod clean;
pub mod export;
pub mod play;
pub mod relay;
pub mod run;
pub mod serve;
pub mod watch;
