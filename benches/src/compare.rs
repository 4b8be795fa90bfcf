//! hecsync against bevy_replicon, in one interleaved run.

use std::path::PathBuf;

use anyhow::ensure;
use clap::builder::PossibleValuesParser;
use serde::Serialize;

use crate::{
    chart,
    output::{Output, Table, figure},
    programs::{Figures, Program},
};

/// A workload, and how long the peer is run on it.
struct Case {
    name: &'static str,
    peer_length: &'static str,
}

const fn case(name: &'static str, peer_length: &'static str) -> Case {
    Case { name, peer_length }
}

/// The peer's ticks are all alike once its first acks are in, and some take over a second.
const CASES: [Case; 6] = [
    case("broadcast", "--ticks 21"),
    case("hot", "--ticks 15"),
    case("idle", "--warm-up 4 --ticks 9"),
    case("crowd", "--warm-up 4 --ticks 5"),
    case("join", "--ticks 7"),
    case("rough", "--ticks 15"),
];

/// Run hecsync and bevy_replicon interleaved, and write the table, JSON and charts
#[derive(clap::Args)]
pub struct Args {
    /// The workloads to compare [default: all, and `million` for hecsync alone]
    #[arg(value_parser = PossibleValuesParser::new(CASES.map(|case| case.name)))]
    workloads: Vec<String>,
    /// Runs of each engine at its best; the median run is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The peer's executable, if it is built already
    #[arg(long, value_name = "FILE")]
    peer: Option<PathBuf>,
    /// The `hecsync` executable, if it is built already
    #[arg(long, value_name = "FILE")]
    hecsync: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Comparison {
    workload: &'static str,
    hecsync: Vec<Figures>,
    peer_best: Vec<Figures>,
    hecsync_lossless: Figures,
    peer_default: Figures,
    /// Only on `crowd`.
    hecsync_two_threads: Vec<Figures>,
}

impl Comparison {
    fn measure(
        case: &Case,
        rounds: u32,
        hecsync: &Program,
        peer: &Program,
    ) -> anyhow::Result<Self> {
        let Case {
            name, peer_length, ..
        } = case;
        let mut runs = Self {
            workload: name,
            hecsync: Vec::new(),
            peer_best: Vec::new(),
            hecsync_lossless: hecsync.measure(&format!("{name} --threads 1 --lossless"))?,
            peer_default: peer.measure(&format!("{name} --encoding default {peer_length}"))?,
            hecsync_two_threads: Vec::new(),
        };
        for _ in 0..rounds {
            runs.hecsync
                .push(hecsync.measure(&format!("{name} --threads 1"))?);
            if *name == "crowd" {
                runs.hecsync_two_threads
                    .push(hecsync.measure("crowd --threads 2")?);
            }
            runs.peer_best
                .push(peer.measure(&format!("{name} --encoding best {peer_length}"))?);
        }
        ensure!(
            runs.ours().motion == runs.best().motion,
            "the engines ran different motion on {name}"
        );
        Ok(runs)
    }

    fn ours(&self) -> &Figures {
        Figures::median(&self.hecsync)
    }

    fn best(&self) -> &Figures {
        Figures::median(&self.peer_best)
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (hecsync, peer) = (
        Program::hecsync(args.hecsync.as_deref())?,
        Program::peer(args.peer.as_deref())?,
    );
    let is_everything = args.workloads.is_empty();
    let is_chosen =
        |case: &&Case| is_everything || args.workloads.iter().any(|name| name == case.name);
    let cases: Vec<_> = CASES.iter().filter(is_chosen).collect();
    let comparisons = cases
        .iter()
        .map(|case| Comparison::measure(case, args.rounds, &hecsync, &peer));
    let comparisons = comparisons.collect::<anyhow::Result<Vec<_>>>()?;
    let mut million = Vec::new();
    if is_everything {
        million.push(hecsync.measure("million --threads 1")?);
        million.push(hecsync.measure("million --threads 2")?);
    }

    let tables = [
        against_best(&comparisons),
        against_default(&comparisons),
        details(&comparisons, &million),
    ];
    let results = serde_json::json!({ "comparisons": comparisons, "million": million });
    args.output.report("compare", &tables, &results)?;

    let names: Vec<_> = cases.iter().map(|case| case.name).collect();
    let chart = |title, value: fn(&Figures) -> f64| {
        let of =
            |pick: fn(&Comparison) -> &Figures| comparisons.iter().map(pick).map(value).collect();
        let series = [
            ("hecsync", of(Comparison::ours)),
            ("bevy_replicon at its best", of(Comparison::best)),
            (
                "bevy_replicon at its defaults",
                of(|runs| &runs.peer_default),
            ),
        ];
        chart::bars(title, &names, &series)
    };
    let time = chart("Server milliseconds per tick, one thread", |run| {
        run.server_ms
    })?;
    let bytes = chart("Bytes per observer and tick", |run| {
        run.bytes_per_observer_tick
    })?;
    args.output.write("compare-time.svg", &time)?;
    args.output.write("compare-bytes.svg", &bytes)
}

fn times(ratio: f64) -> String {
    format!("{}×", figure(ratio))
}

fn against_best(comparisons: &[Comparison]) -> Table {
    let mut table = Table::new(&[
        "Workload",
        "hecsync: ms",
        "Floors",
        "Peer's best: ms",
        "Faster by",
        "hecsync: bytes",
        "Peer's best: bytes",
        "Fewer by",
    ]);
    for runs in comparisons {
        let (ours, peer) = (runs.ours(), runs.best());
        let faster = peer.server_ms / ours.server_ms;
        let smaller = peer.bytes_per_observer_tick / ours.bytes_per_observer_tick;
        table.row(&[
            format!("`{}`", runs.workload),
            figure(ours.server_ms),
            figure(ours.server_ms / ours.get("floor_ms")),
            figure(peer.server_ms),
            times(faster),
            figure(ours.bytes_per_observer_tick),
            figure(peer.bytes_per_observer_tick),
            times(smaller),
        ]);
    }
    table
}

fn against_default(comparisons: &[Comparison]) -> Table {
    let mut table = Table::new(&[
        "Unquantised floats",
        "hecsync: ms",
        "Peer's default: ms",
        "Faster by",
        "hecsync: bytes",
        "Peer's default: bytes",
        "Fewer by",
    ]);
    for runs in comparisons {
        let (ours, peer) = (&runs.hecsync_lossless, &runs.peer_default);
        table.row(&[
            format!("`{}`", runs.workload),
            figure(ours.server_ms),
            figure(peer.server_ms),
            times(peer.server_ms / ours.server_ms),
            figure(ours.bytes_per_observer_tick),
            figure(peer.bytes_per_observer_tick),
            times(peer.bytes_per_observer_tick / ours.bytes_per_observer_tick),
        ]);
    }
    table
}

fn details(comparisons: &[Comparison], million: &[Figures]) -> Table {
    let mut table = Table::new(&[
        "Workload",
        "Threads",
        "Server: ms",
        "99th percentile",
        "Floors",
        "Heap: MiB",
        "Peer's process: MiB",
        "Client: ms",
        "Peer's client: ms",
    ]);
    let mut row = |name: &str, ours: &Figures, peer: Option<&Figures>| {
        table.row(&[
            format!("`{name}`"),
            ours.get("threads").to_string(),
            figure(ours.server_ms),
            figure(ours.server_ms_p99),
            figure(ours.server_ms / ours.get("floor_ms")),
            figure(ours.get("server_heap_mib")),
            peer.map_or(String::new(), |peer| figure(peer.get("process_peak_mib"))),
            figure(ours.client_ms),
            peer.map_or(String::new(), |peer| figure(peer.client_ms)),
        ]);
    };
    for runs in comparisons {
        row(runs.workload, runs.ours(), Some(runs.best()));
        if !runs.hecsync_two_threads.is_empty() {
            row(
                runs.workload,
                Figures::median(&runs.hecsync_two_threads),
                None,
            );
        }
    }
    million.iter().for_each(|ours| row("million", ours, None));
    table
}
