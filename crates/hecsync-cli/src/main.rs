//! The `hecsync` program.

mod commands;
mod failure;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Replicates a hecs world to many observers over UDP.
#[derive(Parser)]
#[command(name = "hecsync", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Clean(commands::clean::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Clean(args) => commands::clean::run(args),
    };
    failure::exit_code(result)
}
