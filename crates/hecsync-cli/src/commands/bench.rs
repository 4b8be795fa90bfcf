//! `hecsync bench`

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::bail;
use hecsync::{Delivery, Protocol, hecs::World};
use hecsync_sim::{
    bench::{self, Bench, Link, Report},
    workload::{Motion, Workload},
};
use serde_json::{Value, json};

use crate::{
    allocator,
    components::Position,
    source::{self, Source},
    trace::ColumnNames,
    values,
};

const MIB: f64 = (1 << 20) as f64;

/// Measure the server's time, bytes and heap, with every run checked by real clients
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hecsync bench
  hecsync bench crowd --threads 2 --json
  hecsync bench hot --entities 50000 --loss 0.1
  hecsync bench --trace walkers.csv")]
pub struct Args {
    /// The workloads [default: broadcast, hot, idle, crowd, join, rough, mixed and marked]
    #[arg(value_name = "WORKLOAD", value_parser = values::any_workload())]
    workloads: Vec<Workload>,
    /// Measure bits per entity on a trace, in both deliveries; may be repeated
    #[arg(long, value_name = "FILE")]
    trace: Vec<PathBuf>,
    /// The trace's names or numbers for tick (or time), id, x, y and z, such as time=t,x=Local_X
    #[arg(long, value_name = "NAMES", requires = "trace")]
    columns: Option<ColumnNames>,
    /// Play the ticks between a trace's samples, as an empty world
    #[arg(long, requires = "trace")]
    keep_gaps: bool,
    /// The trace's position step in metres
    #[arg(long, value_name = "M", default_value_t = 0.01, value_parser = values::step, requires = "trace")]
    step: f64,
    /// Threads for the server
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: u16,
    /// Ticks to measure, or joins for `join`
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    ticks: Option<u32>,
    /// Entities, in place of the workload's; a world with views keeps its density
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    entities: Option<u32>,
    /// Observers, in place of the workload's
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    observers: Option<u16>,
    /// The share of entities that move, in place of the workload's
    #[arg(long, value_name = "P", value_parser = values::share)]
    moving: Option<f64>,
    /// The share of datagrams lost each way, in place of the workload's
    #[arg(long, value_name = "P", value_parser = values::loss)]
    loss: Option<f64>,
    /// How many ticks late acks arrive, in place of the workload's
    #[arg(long, value_name = "TICKS", value_parser = clap::value_parser!(u32).range(1..=60))]
    ack_delay: Option<u32>,
    /// Seeds the motion and the losses
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Send a workload's floats bit for bit, not quantised
    #[arg(long, conflicts_with = "trace")]
    lossless: bool,
    /// Time the codec without vector or BMI2 instructions
    #[arg(long)]
    portable: bool,
    /// Print one JSON object for each run
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut workloads = args.workloads.clone();
    if workloads.is_empty() && args.trace.is_empty() {
        let usual = Workload::STANDARD
            .into_iter()
            .filter(|&name| name != "million")
            .chain(Workload::GAMES.iter().copied());
        workloads.extend(usual.filter_map(Workload::named));
    }
    let mut printer = Printer {
        is_json: args.json,
        has_header: false,
        failures: Vec::new(),
    };
    for path in &args.trace {
        measure_trace(args, path, &mut printer)?;
    }
    for workload in workloads {
        measure_workload(args, workload, &mut printer)?;
    }
    if !printer.failures.is_empty() {
        bail!(
            "a copy differed from the server's world: {}",
            printer.failures.join("; ")
        );
    }
    Ok(())
}

impl Args {
    fn adjust(&self, mut link: Link) -> Link {
        link.loss = self.loss.unwrap_or(link.loss);
        match self.ack_delay {
            Some(ticks) => link.ack_delay_ticks(ticks..=ticks),
            None => link,
        }
    }
}

fn measure_workload(
    args: &Args,
    mut workload: Workload,
    printer: &mut Printer,
) -> anyhow::Result<()> {
    if let Some(entities) = args.entities {
        workload = workload.with_entities(entities as usize);
    }
    workload.observers = args.observers.map_or(workload.observers, usize::from);
    workload.moving = args.moving.unwrap_or(workload.moving);
    workload.link = args.adjust(workload.link);
    workload.seed = args.seed;

    let mut options = bench::Options::default();
    options.threads = args.threads.into();
    options.ticks = args.ticks;
    options.is_lossless = args.lossless;
    options.is_portable = args.portable;
    options.allocator = Some(allocator::count());
    let report = bench::run_workload(&workload, options)?;

    let mut motion = Motion::new(&workload);
    motion.step();
    let setting = json!({
        "workload": workload.name,
        "threads": args.threads,
        "entities": workload.entities,
        "observers": workload.observers,
        "loss": workload.link.loss,
        "lossless": args.lossless,
        "portable": args.portable,
        "seed": args.seed,
        "motion": format!("{:016x}", motion.fingerprint()),
    });
    Ok(printer.print(workload.name, setting, &report)?)
}

fn measure_trace(args: &Args, path: &Path, printer: &mut Printer) -> anyhow::Result<()> {
    let trace = source::read_playable(path, args.columns.as_ref(), args.step)?;
    let stride = source::stride(path, &trace, args.keep_gaps);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let length = Source::replay(trace.clone(), stride, args.step).ticks_left();
    let length = length.min(args.ticks.unwrap_or(u32::MAX).into()) as u32;
    let observers = args.observers.map_or(2, usize::from);
    for delivery in [Delivery::EveryTick, Delivery::Latest] {
        // The engine's own id names an entity, so the trace's id is not sent besides.
        let mut bench = Bench::new(Protocol::builder().component::<Position>().build()?)
            .check(Position::eq)
            .delivery(delivery)
            .link(args.adjust(Link::default()))
            .observers(observers)
            .threads(args.threads.into())
            .seed(args.seed)
            .warm_up(0)
            .ticks(length)
            .allocator(allocator::count());
        if args.portable {
            bench = bench.portable();
        }
        let mut source = Source::replay(trace.clone(), stride, args.step);
        let mut has_joined = false;
        // The observers join an empty world, so that every spawn is counted.
        let report = bench.run(|world: &mut World| {
            if std::mem::replace(&mut has_joined, true) {
                source.advance(world, None);
            }
        })?;
        let delivery = values::delivery_name(delivery);
        let setting = json!({
            "workload": name,
            "delivery": delivery,
            "threads": args.threads,
            "observers": observers,
            "step": args.step,
            "portable": args.portable,
        });
        printer.print(&format!("{name} {delivery}"), setting, &report)?;
    }
    Ok(())
}

struct Printer {
    is_json: bool,
    has_header: bool,
    failures: Vec<String>,
}

impl Printer {
    fn print(&mut self, name: &str, setting: Value, report: &Report) -> io::Result<()> {
        self.failures.extend(
            report
                .failure
                .iter()
                .map(|failure| format!("{name}, {failure}")),
        );
        let ms = |time: Duration| time.as_secs_f64() * 1e3;
        let heap_mib = report.server_heap_bytes.unwrap_or(0) as f64 / MIB;
        let mut out = io::stdout().lock();
        if self.is_json {
            let mut figures = json!({
                "ticks": report.ticks,
                "server_ms": ms(report.server_time),
                "server_ms_p99": ms(report.server_time_p99),
                "floor_ms": ms(report.floor_time),
                "client_ms": ms(report.client_time),
                "bytes_per_observer_tick": report.bytes_per_observer_tick,
                "datagrams_per_observer_tick": report.datagrams_per_observer_tick,
                "bits_per_entity": report.bits_per_entity,
                "bits_per_field": report.bits_per_field,
                "staleness_ticks": report.staleness_ticks,
                "worst_staleness_ticks": report.worst_staleness_ticks,
                "age_ticks": report.age_ticks,
                "server_heap_mib": heap_mib,
                "server_heap_growth_bytes": report.server_heap_growth_bytes,
                "allocations_per_tick": report.allocations_per_tick,
                "real_clients": report.real_clients,
                "verified": report.is_verified(),
            });
            for (key, value) in setting.as_object().into_iter().flatten() {
                figures[key] = value.clone();
            }
            return writeln!(out, "{figures}");
        }
        if !std::mem::replace(&mut self.has_header, true) {
            writeln!(
                out,
                "server ms     p99  floors  client ms  bytes/observer  bits/entity  heap MiB  allocs  stale    age  verified  workload"
            )?;
        }
        writeln!(
            out,
            "{:9.3} {:7.2} {:7.1} {:10.3} {:15.0} {:12.2} {heap_mib:9.1} {:7.1} {:6.1} {:6.2} {:>9}  {name}",
            ms(report.server_time),
            ms(report.server_time_p99),
            report.server_time.div_duration_f64(report.floor_time),
            ms(report.client_time),
            report.bytes_per_observer_tick,
            report.bits_per_entity,
            report.allocations_per_tick.unwrap_or(0.0),
            report.staleness_ticks,
            report.age_ticks,
            if report.is_verified() { "yes" } else { "NO" },
        )
    }
}
