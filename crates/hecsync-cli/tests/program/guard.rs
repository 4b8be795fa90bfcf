//! Guards on the figures that do not depend on the clock: bytes, bits, heap and allocations.

use std::path::Path;

use serde_json::Value;

use crate::support::{GUARD_MARGIN, Process, shared_data};

fn bench(flags: &str, paths: &[&Path]) -> Vec<Value> {
    let out = Process::start(&format!("bench --json {flags}"), paths).succeed();
    let runs: Vec<Value> = out
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(runs.iter().all(|run| run["verified"] == true), "{out}");
    runs
}

#[track_caller]
fn assert_at_most(run: &Value, figure: &str, limit: f64) {
    assert!(
        run[figure].as_f64().unwrap() <= limit,
        "{figure} is over {limit} in {run}"
    );
}

/// `bytes` is what these flags measure today, for an observer and a tick.
#[track_caller]
fn assert_bytes(flags: &str, bytes: f64) -> Value {
    let run = bench(flags, &[]).remove(0);
    assert_at_most(&run, "bytes_per_observer_tick", bytes * GUARD_MARGIN);
    run
}

#[test]
fn broadcast_bytes() {
    let run = assert_bytes("broadcast --ticks 20", 1_241.7);
    for figure in [
        "threads",
        "server_ms",
        "server_ms_p99",
        "client_ms",
        "server_heap_mib",
    ] {
        assert!(run[figure].as_f64().unwrap() > 0.0, "{figure} in {run}");
    }
}

#[test]
fn hot_bytes() {
    assert_bytes("hot --ticks 20", 8_239.4);
}

#[test]
fn idle_bytes() {
    assert_bytes("idle --ticks 10", 377.9);
}

#[test]
fn join_bytes() {
    assert_bytes("join --ticks 1", 981_663.0);
}

#[test]
fn the_portable_path_sends_as_many_bytes() {
    let [usual, portable] = ["", "--portable"]
        .map(|flag| bench(&format!("hot --entities 1000 --ticks 5 {flag}"), &[]).remove(0));
    assert_eq!(portable["portable"], true);
    let bytes = "bytes_per_observer_tick";
    assert_eq!(usual[bytes], portable[bytes]);
}

#[test]
fn f95_heavy_loss_is_reported_as_staleness_and_age() {
    let run = bench("rough --loss 0.6 --observers 2 --ticks 5", &[]).remove(0);
    for figure in ["staleness_ticks", "worst_staleness_ticks", "age_ticks"] {
        assert!(run[figure].as_f64().unwrap() > 1.0, "{figure} in {run}");
    }
}

#[test]
#[ignore = "slow without --release"]
fn mixed_is_under_a_tick_old() {
    let run = bench("mixed --entities 20000 --observers 24", &[]).remove(0);
    assert_at_most(&run, "age_ticks", 1.0);
}

#[test]
#[ignore = "slow without --release"]
fn crowd_bytes_and_heap() {
    let run = assert_bytes("crowd --ticks 20", 987.6);
    assert_at_most(&run, "server_heap_mib", 150.0);
}

#[test]
#[ignore = "slow without --release"]
fn rough_bytes() {
    assert_bytes("rough --ticks 40", 16_081.6);
}

#[test]
#[ignore = "slow without --release"]
fn a_steady_tick_allocates_nothing() {
    let crowd = bench("crowd --entities 20000 --observers 32 --ticks 200", &[]);
    for run in bench("broadcast hot idle marked --ticks 60", &[])
        .into_iter()
        .chain(crowd)
    {
        // A buffer may still grow now and then, but nothing may allocate at every tick.
        assert_at_most(&run, "allocations_per_tick", 0.5);
    }
}

#[test]
#[ignore = "slow without --release"]
fn the_heap_stays_flat_over_10_000_ticks() {
    for flags in ["crowd --observers 4", "rough --observers 2"] {
        let run = bench(&format!("{flags} --entities 2000 --ticks 10000"), &[]).remove(0);
        let heap_bytes = run["server_heap_mib"].as_f64().unwrap() * f64::from(1 << 20);
        assert_at_most(&run, "server_heap_growth_bytes", heap_bytes / 20.0);
    }
}

#[test]
#[ignore = "needs the traces in ../shared"]
fn bits_on_real_motion() {
    for (name, every_tick, latest) in [
        ("crowd-bottleneck.csv", 4.295, 7.666),
        ("quake-4on4.csv", 2.982, 4.970),
        ("road-traffic.csv", 7.364, 9.867),
        ("football.csv", 12.612, 18.093),
    ] {
        let runs = bench("--trace", &[&shared_data(name)]);
        assert_at_most(&runs[0], "bits_per_entity", every_tick * GUARD_MARGIN);
        assert_at_most(&runs[1], "bits_per_entity", latest * GUARD_MARGIN);
    }
}
