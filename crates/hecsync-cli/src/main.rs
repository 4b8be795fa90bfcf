//! The `hecsync` program.

/// Writes a line to standard error. Unlike `eprintln!`, it survives a reader that has gone.
macro_rules! log {
    ($($message:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($message)*);
    }};
}

mod allocator;
mod broker;
mod browsers;
mod commands;
mod dump;
mod export;
mod failure;
mod http;
mod inspector;
mod interrupt;
mod metrics;
mod observer;
mod output;
mod pages;
mod position;
mod record;
mod recorded;
mod source;
mod source_server;
mod strip;
mod transport;
mod values;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use hecsync_cli::{components, trace, verify};

/// Replicates a hecs world to many observers over UDP. With no command, it does `run`.
#[derive(Parser)]
#[command(
    name = "hecsync",
    version,
    propagate_version = true,
    args_conflicts_with_subcommands = true
)]
#[command(after_help = "Examples:
  hecsync
  hecsync run --trace walkers.csv --loss 0.2
  hecsync serve --wait-for 1
  hecsync serve --browsers 127.0.0.1:8080
  hecsync watch 127.0.0.1:7777 --dump copy.csv
  hecsync watch 127.0.0.1:7777 --record flock.hrec
  hecsync play flock.hrec --web 127.0.0.1:8080
  hecsync export flock.hrec --out tables
  hecsync bench hot crowd

Exit codes: 0 for success, 1 for a failed run, 2 for bad usage or input.")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: commands::run::Args,
}

#[derive(Subcommand)]
enum Command {
    Run(commands::run::Args),
    Serve(Box<commands::serve::Args>),
    Relay(commands::relay::Args),
    Watch(commands::watch::Args),
    Play(commands::play::Args),
    Export(commands::export::Args),
    Bench(commands::bench::Args),
    Clean(commands::clean::Args),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = match cli.command.unwrap_or(Command::Run(cli.run)) {
        Command::Run(args) => commands::run::run(&args),
        Command::Serve(args) => commands::serve::run(&args),
        Command::Relay(args) => commands::relay::run(&args),
        Command::Watch(args) => commands::watch::run(&args),
        Command::Play(args) => commands::play::run(&args),
        Command::Export(args) => commands::export::run(&args),
        Command::Bench(args) => commands::bench::run(&args),
        Command::Clean(args) => commands::clean::run(&args),
    };
    failure::exit_code(result)
}
