//! The measurements behind `docs/performance.md`.

mod chart;
mod colyseus;
mod compare;
mod curves;
mod end_to_end;
mod output;
mod programs;

use clap::Parser;

/// Measures hecsync. Build it with --release.
#[derive(Parser)]
enum Command {
    Compare(compare::Args),
    Curves(curves::Args),
    EndToEnd(end_to_end::Args),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Compare(args) => compare::run(&args),
        Command::Curves(args) => curves::run(&args),
        Command::EndToEnd(args) => end_to_end::run(&args),
    }
}
