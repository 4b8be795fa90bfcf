//! This checkout against the release, Colyseus and bevy_replicon, in one interleaved run.

mod cases;
mod engines;
mod results;
mod tables;

use std::{path::PathBuf, time::Instant};

use anyhow::{Context, ensure};
use clap::{ValueEnum, builder::PossibleValuesParser};

use self::{
    cases::{CASES, Case, Entrant},
    engines::{Built, Engines},
    results::{BYTES, Results, Runs, SERVER},
};
use crate::{
    chart,
    output::{Output, Table, figure, machine},
};

/// Run this checkout, the release and both peers interleaved, and write tables, JSON and charts
#[derive(clap::Args)]
pub struct Args {
    /// The workloads to compare [default: all]
    #[arg(value_parser = PossibleValuesParser::new(CASES.map(|case| case.name)))]
    workloads: Vec<String>,
    /// What to compare this checkout with [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    with: Vec<Entrant>,
    /// Runs of each engine on each workload; the median is reported
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    turns: u32,
    /// Ticks that this checkout and the release measure, in place of each workload's own
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    ticks: Option<u32>,
    /// Traces whose bytes to compare with the release's
    #[arg(long, value_name = "FILE", num_args = 1..)]
    trace: Vec<PathBuf>,
    #[command(flatten)]
    built: Built,
    #[command(flatten)]
    output: Output,
}

impl Args {
    fn cases(&self) -> Vec<Case> {
        let is_chosen = |case: &Case| {
            self.workloads.is_empty() || self.workloads.iter().any(|name| name == case.name)
        };
        CASES.into_iter().filter(is_chosen).collect()
    }

    fn conditions(&self) -> Table {
        let mut table = Table::new(&["Machine", "Turns", "Ticks measured"]).named("conditions");
        let ticks = (self.ticks).map_or("each workload's own".into(), |ticks| ticks.to_string());
        table.row(&[machine(), self.turns.to_string(), ticks]);
        table
    }

    /// Those that are chosen, and have anything to run.
    fn entrants(&self) -> Vec<Entrant> {
        let is_chosen = |entrant: &Entrant| {
            *entrant == Entrant::Checkout || self.with.is_empty() || self.with.contains(entrant)
        };
        let has_work = |&entrant: &Entrant| {
            self.cases().iter().any(|case| case.has(entrant, 0))
                || entrant == Entrant::Release && !self.trace.is_empty()
        };
        let all = Entrant::value_variants().iter().copied();
        all.filter(is_chosen).filter(has_work).collect()
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (cases, mut entrants) = (args.cases(), args.entrants());
    let engines = Engines::build(&args.built, &entrants, args.ticks)?;
    let mut results = Results {
        workloads: cases.iter().map(|case| Runs::new(case.name)).collect(),
        traces: measure_traces(args, &engines, &entrants)?,
    };
    let (start, mut failures) = (Instant::now(), Vec::new());
    for turn in 0..args.turns {
        for (case, runs) in cases.iter().zip(&mut results.workloads) {
            for &entrant in entrants.iter().filter(|&&entrant| case.has(entrant, turn)) {
                let what = format!("{}, {}", case.name, entrant.title());
                let outcome = measure(&engines, entrant, case, runs);
                let seconds = start.elapsed().as_secs();
                match outcome {
                    Ok(ms) => eprintln!("[{seconds} s] {what}: {} ms", figure(ms)),
                    // The other runs are still worth having.
                    Err(error) => {
                        eprintln!("[{seconds} s] {what}: {error:#}");
                        failures.push(what);
                    }
                }
            }
        }
        // No engine always runs first, in case the machine's speed drifts.
        entrants.reverse();
    }
    let mut tables = tables::all(&results);
    tables.push(args.conditions());
    (args.output).report("compare", &tables, &serde_json::to_value(&results)?)?;
    ensure!(
        failures.is_empty(),
        "these runs failed: {}",
        failures.join("; ")
    );
    args.output.update_docs(&tables)?;
    write_charts(&args.output, &results)
}

/// Adds a run to `runs`, and returns its server's milliseconds.
fn measure(
    engines: &Engines,
    entrant: Entrant,
    case: &Case,
    runs: &mut Runs,
) -> anyhow::Result<f64> {
    let run = engines.measure(entrant, case)?;
    let is_same = (runs.runs.iter()).all(|(_, other)| other.motion == run.motion);
    ensure!(
        is_same && run.motion.is_some(),
        "it ran other motion than the rest"
    );
    let ms = run.server_ms;
    runs.runs.push((entrant, run));
    Ok(ms)
}

/// Bytes repeat exactly, so each trace is run once.
fn measure_traces(
    args: &Args,
    engines: &Engines,
    entrants: &[Entrant],
) -> anyhow::Result<Vec<Runs>> {
    let mut traces: Vec<Runs> = Vec::new();
    let ours = [Entrant::Checkout, Entrant::Release];
    for path in &args.trace {
        let first = traces.len();
        for &entrant in entrants.iter().filter(|entrant| ours.contains(entrant)) {
            for (index, run) in (first..).zip(engines.measure_trace(entrant, path)?) {
                if index == traces.len() {
                    let name = path.file_stem().unwrap_or_default().display();
                    let delivery = run.delivery.as_deref().context("a trace has no delivery")?;
                    traces.push(Runs::new(format!("{name} {delivery}")));
                }
                traces[index].runs.push((entrant, run));
            }
        }
    }
    Ok(traces)
}

fn write_charts(output: &Output, results: &Results) -> anyhow::Result<()> {
    let engines = [Entrant::Checkout, Entrant::Colyseus, Entrant::Replicon];
    let has_peer = |runs: &&Runs| runs.runs.iter().any(|(by, _)| engines[1..].contains(by));
    let workloads: Vec<_> = results.workloads.iter().filter(has_peer).collect();
    if workloads.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = workloads.iter().map(|runs| &*runs.name).collect();
    for (file, title, figure) in [
        (
            "compare-time.svg",
            "Server milliseconds per tick, one thread",
            SERVER,
        ),
        ("compare-bytes.svg", "Bytes per observer and tick", BYTES),
    ] {
        let series = engines.map(|engine| {
            let value = |runs: &&Runs| runs.median(engine, figure).unwrap_or(f64::NAN);
            (engine.title(), workloads.iter().map(value).collect())
        });
        output.write_chart(file, &chart::bars(title, &names, &series)?)?;
    }
    Ok(())
}
