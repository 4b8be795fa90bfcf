//! Runs one workload and prints one line of JSON. A process for each keeps the memory figure clean.

use std::process::ExitCode;

use clap::Parser;
use hecsync_peer::{Encoding, workload::Workload};

/// Runs one of hecsync's workloads on bevy_replicon.
#[derive(Parser)]
struct Args {
    /// broadcast, hot, idle, crowd, join, rough, noise, clump or churn
    #[arg(value_parser = workload)]
    workload: Workload,
    #[arg(long, value_enum, default_value = "best")]
    encoding: Encoding,
    /// Ticks to measure, or joins for `join`
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    ticks: u32,
    /// Ticks to run between the join and the first measurement
    #[arg(long, default_value_t = 8)]
    warm_up: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn workload(name: &str) -> Result<Workload, String> {
    match Workload::named(name) {
        None => Err("no such workload".into()),
        Some(_) if name == "million" => Err("its hidden pairs alone need over 30 GiB".into()),
        Some(workload) if workload.archetypes > 1 || workload.is_marked => {
            Err("it has no counterpart here".into())
        }
        Some(workload) => Ok(workload),
    }
}

fn main() -> Result<ExitCode, serde_json::Error> {
    let mut args = Args::parse();
    args.workload.seed = args.seed;
    let report = hecsync_peer::run(&args.workload, args.encoding, args.warm_up, args.ticks);
    println!("{}", serde_json::to_string(&report)?);
    Ok(ExitCode::from(u8::from(!report.verified)))
}
