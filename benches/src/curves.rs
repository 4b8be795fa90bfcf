//! How the costs grow, and the worst cases.

use std::path::PathBuf;

use hecsync_sim::workload::Workload;
use serde_json::{Map, json};

use crate::{
    chart,
    output::{Output, Table, cores, figure},
    programs::{Figures, Program},
};

/// Measure time, heap and bytes against one setting at a time, and the worst cases
#[derive(clap::Args)]
pub struct Args {
    /// Ticks to measure at each point
    #[arg(long, default_value_t = 30)]
    ticks: u32,
    /// The `hecsync` executable, if it is built already
    #[arg(long, value_name = "FILE")]
    hecsync: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy)]
struct Measure {
    name: &'static str,
    title: &'static str,
    of: fn(&Figures) -> f64,
}

const TIME: Measure = Measure {
    name: "time",
    title: "Server ms per tick",
    of: |run| run.server_ms,
};
const HEAP: Measure = Measure {
    name: "heap",
    title: "Server heap in MiB",
    of: |run| run.get("server_heap_mib"),
};
const BYTES: Measure = Measure {
    name: "bytes",
    title: "Bytes per observer and tick",
    of: |run| run.bytes_per_observer_tick,
};

/// One flag of `hecsync bench`, swept over some values.
struct Curve {
    flag: &'static str,
    label: &'static str,
    values: Vec<f64>,
    workloads: [&'static str; 2],
    measures: &'static [Measure],
}

fn curves() -> [Curve; 6] {
    let costs = |flag, label, values: &[f64]| Curve {
        flag,
        label,
        values: values.to_vec(),
        workloads: ["hot", "crowd"],
        measures: &[TIME, HEAP],
    };
    let bytes = |flag, label, values: &[f64]| Curve {
        workloads: ["hot", "broadcast"],
        measures: &[BYTES],
        ..costs(flag, label, values)
    };
    let threads = (0..).map(|power| f64::from(1 << power));
    let threads: Vec<_> = threads
        .take_while(|&count| count <= cores().max(2) as f64)
        .collect();
    [
        costs("entities", "Entities", &[1e3, 1e4, 1e5, 1e6]),
        costs(
            "observers",
            "Observers",
            &[1.0, 4.0, 16.0, 64.0, 256.0, 1024.0],
        ),
        costs("moving", "Share that moves", &[0.001, 0.01, 0.1, 1.0]),
        costs("threads", "Threads", &threads),
        bytes(
            "loss",
            "Share of datagrams lost",
            &[0.0, 0.05, 0.1, 0.2, 0.4],
        ),
        bytes(
            "ack-delay",
            "Round trip in ticks",
            &[1.0, 2.0, 3.0, 6.0, 12.0, 24.0],
        ),
    ]
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let hecsync = Program::hecsync(args.hecsync.as_deref())?;
    let (mut tables, mut results) = (Vec::new(), Map::new());
    for curve in curves() {
        let Curve { flag, label, .. } = curve;
        eprintln!("{label}");
        let mut sweeps = Vec::new();
        for workload in curve.workloads {
            let threads = if flag == "threads" { "" } else { "--threads 1" };
            let point = |value| {
                hecsync.measure(&format!(
                    "{workload} --ticks {} {threads} --{flag} {value}",
                    args.ticks
                ))
            };
            sweeps.push(
                curve
                    .values
                    .iter()
                    .map(point)
                    .collect::<anyhow::Result<Vec<_>>>()?,
            );
        }
        for measure in curve.measures {
            let values = sweeps
                .iter()
                .map(|runs| runs.iter().map(measure.of).collect());
            let series: Vec<_> = curve.workloads.into_iter().zip(values).collect();
            let svg = chart::lines(measure.title, label, &curve.values, &series)?;
            args.output
                .write_chart(&format!("{}-by-{flag}.svg", measure.name), &svg)?;
        }
        let mut table = costs_table(label);
        for (workload, runs) in curve.workloads.iter().zip(&sweeps) {
            for (value, run) in curve.values.iter().zip(runs) {
                add_row(&mut table, format!("`{workload}`, {value}"), run);
            }
        }
        tables.push(table);
        results.insert(
            flag.into(),
            json!({ "values": curve.values, "runs": sweeps }),
        );
    }

    let mut table = costs_table("Worst case");
    for name in Workload::WORST_CASES {
        let run = hecsync.measure(&format!("{name} --ticks {} --threads 1", args.ticks))?;
        add_row(&mut table, format!("`{name}`"), &run);
        results.insert(name.into(), json!(run));
    }
    tables.push(table);
    args.output.report("curves", &tables, &results.into())
}

fn costs_table(label: &str) -> Table {
    Table::new(&[label, TIME.title, "Floors", HEAP.title, BYTES.title])
}

fn add_row(table: &mut Table, name: String, run: &Figures) {
    let [time, heap, bytes] = [TIME, HEAP, BYTES].map(|measure| figure((measure.of)(run)));
    table.row(&[
        name,
        time,
        figure(run.server_ms / run.get("floor_ms")),
        heap,
        bytes,
    ]);
}
