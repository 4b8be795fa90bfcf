//! A comparison's tables, for `docs/performance.md` and the README.

use super::{
    cases::Entrant::{self, *},
    results::{BYTES, CLIENT, HEAP, Results, Runs, SERVER},
};
use crate::output::{Table, figure};

/// A column's title, and its cell for a row that has one.
type Column<'a> = (&'a str, &'a dyn Fn(&Runs) -> Option<String>);

pub fn all(results: &Results) -> Vec<Table> {
    let workloads = &results.workloads;
    let tables = [
        headline(results),
        own(workloads),
        peer_times("peers-server", workloads, SERVER),
        peer_times("peers-client", workloads, CLIENT),
        peer_bytes(workloads),
        lossless(workloads),
        release_times(workloads),
        release_sizes(workloads),
        threads(workloads),
        portable(workloads),
        traces(&results.traces),
        summary(results),
        losses(results),
    ];
    tables.into_iter().filter(Table::has_rows).collect()
}

/// A row for each of `rows` that any of `entrants` ran.
fn table<'a>(
    name: &'static str,
    rows: impl IntoIterator<Item = &'a Runs>,
    entrants: &[Entrant],
    columns: &[Column<'_>],
) -> Table {
    let titles = columns.iter().map(|&(title, _)| title);
    let header: Vec<_> = ["Workload"].into_iter().chain(titles).collect();
    let mut table = Table::new(&header).named(name);
    for runs in rows {
        if runs.runs.iter().any(|(by, _)| entrants.contains(by)) {
            let cells = (columns.iter()).map(|(_, cell)| cell(runs).unwrap_or_default());
            let name = format!("`{}`", runs.name);
            table.row(&[name].into_iter().chain(cells).collect::<Vec<_>>());
        }
    }
    table
}

fn times(ratio: f64) -> String {
    format!("{}×", figure(ratio))
}

fn percent(ratio: f64) -> String {
    format!("{:.1}%", ratio * 100.0)
}

fn value(entrant: Entrant, name: &str) -> impl Fn(&Runs) -> Option<String> {
    move |runs| runs.median(entrant, name).map(figure)
}

/// Milliseconds, and in brackets floors. Every entrant's floor is this checkout's.
fn time(entrant: Entrant, name: &str) -> impl Fn(&Runs) -> Option<String> {
    move |runs| {
        let (ms, floor) = (runs.median(entrant, name)?, runs.ours("floor_ms")?);
        Some(format!("{} ({})", figure(ms), figure(ms / floor)))
    }
}

/// How many times this checkout's figure the entrant's is.
fn lead(entrant: Entrant, name: &str) -> impl Fn(&Runs) -> Option<String> {
    move |runs| runs.ratio(entrant, name).map(times)
}

/// This checkout's figure as a share of the release's.
fn share(name: &str) -> impl Fn(&Runs) -> Option<String> {
    move |runs| Some(percent(runs.ratio(Release, name)?.recip()))
}

fn headline(results: &Results) -> Table {
    let names = ["mixed", "crowd", "hot", "broadcast", "idle", "marked"];
    let rows = names.into_iter().filter_map(|name| results.workload(name));
    let both = |peer| {
        move |runs: &Runs| Some([lead(peer, SERVER)(runs)?, lead(peer, BYTES)(runs)?].join(", "))
    };
    let columns: &[Column<'_>] = &[
        ("Server: ms (floors)", &time(Checkout, SERVER)),
        ("Bytes", &value(Checkout, BYTES)),
        ("Colyseus: time, bytes", &both(Colyseus)),
        ("bevy_replicon: time, bytes", &both(Replicon)),
    ];
    table("headline", rows, &[Checkout], columns)
}

fn own(workloads: &[Runs]) -> Table {
    let columns: &[Column<'_>] = &[
        ("Floor: ms", &value(Checkout, "floor_ms")),
        ("Server", &time(Checkout, SERVER)),
        ("99th percentile", &time(Checkout, "server_ms_p99")),
        ("Client", &time(Checkout, CLIENT)),
        ("Bytes", &value(Checkout, BYTES)),
        ("Heap: MiB", &value(Checkout, HEAP)),
        ("Allocations", &value(Checkout, "allocations_per_tick")),
        ("Age", &value(Checkout, "age_ticks")),
        ("Staleness", &value(Checkout, "staleness_ticks")),
    ];
    table("workloads", workloads, &[Checkout], columns)
}

fn peer_times(name: &'static str, workloads: &[Runs], figure: &str) -> Table {
    let columns: &[Column<'_>] = &[
        (Checkout.title(), &time(Checkout, figure)),
        (Colyseus.title(), &time(Colyseus, figure)),
        ("Faster by", &lead(Colyseus, figure)),
        (Replicon.title(), &time(Replicon, figure)),
        ("Faster by", &lead(Replicon, figure)),
    ];
    table(name, workloads, &[Colyseus, Replicon], columns)
}

fn peer_bytes(workloads: &[Runs]) -> Table {
    let columns: &[Column<'_>] = &[
        (Checkout.title(), &value(Checkout, BYTES)),
        (Colyseus.title(), &value(Colyseus, BYTES)),
        ("Fewer by", &lead(Colyseus, BYTES)),
        (Replicon.title(), &value(Replicon, BYTES)),
        ("Fewer by", &lead(Replicon, BYTES)),
    ];
    table("peers-bytes", workloads, &[Colyseus, Replicon], columns)
}

fn lossless(workloads: &[Runs]) -> Table {
    let lead = |name| {
        move |runs: &Runs| {
            Some(times(
                runs.median(RepliconDefault, name)? / runs.median(Lossless, name)?,
            ))
        }
    };
    let columns: &[Column<'_>] = &[
        ("hecsync: server", &time(Lossless, SERVER)),
        ("bevy_replicon: server", &time(RepliconDefault, SERVER)),
        ("Faster by", &lead(SERVER)),
        ("hecsync: bytes", &value(Lossless, BYTES)),
        ("bevy_replicon: bytes", &value(RepliconDefault, BYTES)),
        ("Fewer by", &lead(BYTES)),
    ];
    table("lossless", workloads, &[Lossless, RepliconDefault], columns)
}

fn release_times(workloads: &[Runs]) -> Table {
    let range = |runs: &Runs| {
        let (least, greatest) = runs.ratio_range(Release, SERVER)?;
        Some(format!("{} to {}", times(least), times(greatest)))
    };
    let columns: &[Column<'_>] = &[
        ("Its server", &time(Release, SERVER)),
        ("Faster by", &lead(Release, SERVER)),
        ("In single turns", &range),
        ("Its client", &time(Release, CLIENT)),
        ("Faster by", &lead(Release, CLIENT)),
    ];
    table("release-times", workloads, &[Release], columns)
}

fn release_sizes(workloads: &[Runs]) -> Table {
    let columns: &[Column<'_>] = &[
        ("Its bytes", &value(Release, BYTES)),
        ("Ours, of that", &share(BYTES)),
        ("Its heap: MiB", &value(Release, HEAP)),
        ("Ours, of that", &share(HEAP)),
    ];
    table("release-sizes", workloads, &[Release], columns)
}

fn threads(workloads: &[Runs]) -> Table {
    let gain = |runs: &Runs| Some(times(runs.ratio(TwoThreads, SERVER)?.recip()));
    let columns: &[Column<'_>] = &[
        ("One thread", &time(Checkout, SERVER)),
        (TwoThreads.title(), &time(TwoThreads, SERVER)),
        ("Faster by", &gain),
    ];
    table("threads", workloads, &[TwoThreads], columns)
}

fn portable(workloads: &[Runs]) -> Table {
    let columns: &[Column<'_>] = &[
        ("Portable server", &time(Portable, SERVER)),
        ("Slower by", &lead(Portable, SERVER)),
        ("Portable client", &time(Portable, CLIENT)),
        ("Slower by", &lead(Portable, CLIENT)),
    ];
    table("portable", workloads, &[Portable], columns)
}

fn traces(traces: &[Runs]) -> Table {
    let columns: &[Column<'_>] = &[
        ("Bits per entity", &value(Checkout, "bits_per_entity")),
        ("The release's", &value(Release, "bits_per_entity")),
        ("Bytes", &value(Checkout, BYTES)),
        ("Of the release's", &share(BYTES)),
    ];
    table("traces", traces, &[Checkout], columns)
}

fn summary(results: &Results) -> Table {
    let mut table = Table::new(&["Ratio", "Measured"]).named("summary");
    let server = |name| results.workload(name)?.ours(SERVER);
    for (name, base) in [("mixed", "crowd"), ("marked", "idle")] {
        if let Some((time, base_time)) = server(name).zip(server(base)) {
            let title = format!("Server time of `{name}` to that of `{base}`");
            table.row(&[title, times(time / base_time)]);
        }
    }
    let ratios = results.byte_ratios();
    if let Some((name, highest)) = ratios.iter().max_by(|a, b| a.1.total_cmp(&b.1)) {
        let (count, logs) = (ratios.len(), ratios.iter().map(|(_, ratio)| ratio.ln()));
        let title =
            format!("Bytes to the release's: the geometric mean of {count} workloads and traces");
        let mean = (logs.sum::<f64>() / count as f64).exp();
        table.row(&[title, format!("{:.2}%", mean * 100.0)]);
        let title = format!("Bytes to the release's: the highest, on `{name}`");
        table.row(&[title, format!("{:.2}%", highest * 100.0)]);
    }
    table
}

/// Every figure that another engine has lower by more than a rounding.
fn losses(results: &Results) -> Table {
    let header = [
        "Workload and figure",
        "hecsync",
        "Engine",
        "Its figure",
        "Behind by",
    ];
    let mut table = Table::new(&header).named("losses");
    let figures = [
        (SERVER, "server ms"),
        (CLIENT, "client ms"),
        (BYTES, "bytes"),
        (HEAP, "heap MiB"),
    ];
    for other in [Colyseus, Replicon, Release] {
        for runs in results.workloads.iter().chain(&results.traces) {
            for (name, title) in figures {
                let pair = runs.ours(name).zip(runs.median(other, name));
                // A trace's ticks are too short to time.
                let counts = name == BYTES || results.workload(&runs.name).is_some();
                if let Some((ours, theirs)) =
                    pair.filter(|(ours, theirs)| counts && ours / theirs >= 1.005)
                {
                    table.row(&[
                        format!("`{}`, {title}", runs.name),
                        figure(ours),
                        other.title().into(),
                        figure(theirs),
                        times(ours / theirs),
                    ]);
                }
            }
        }
    }
    table
}
