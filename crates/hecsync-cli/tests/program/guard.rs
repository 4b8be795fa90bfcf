//! The targets that do not depend on the clock: bytes, bits, heap and allocations.

use std::path::Path;

use serde_json::Value;

use crate::support::{Process, shared_data};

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

/// `peer_bytes` are those of bevy_replicon at its best, as `benches/peer` prints them.
#[track_caller]
fn assert_fewer_bytes(flags: &str, peer_bytes: f64, factor: f64) -> Value {
    let run = bench(flags, &[]).remove(0);
    assert_at_most(&run, "bytes_per_observer_tick", peer_bytes / factor);
    run
}

#[test]
fn broadcast_bytes() {
    let run = assert_fewer_bytes("broadcast --ticks 20", 12_225.0, 4.0);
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
    assert_fewer_bytes("hot --ticks 20", 122_383.0, 10.0);
}

#[test]
fn idle_bytes() {
    assert_fewer_bytes("idle --ticks 10", 1_306.0, 2.0);
}

#[test]
fn join_bytes() {
    assert_fewer_bytes("join --ticks 1", 1_691_870.0, 1.5);
}

#[test]
#[ignore = "slow without --release"]
fn crowd_bytes_and_heap() {
    let run = assert_fewer_bytes("crowd --ticks 20", 12_271.0, 6.0);
    assert_at_most(&run, "server_heap_mib", 150.0);
}

#[test]
#[ignore = "slow without --release"]
fn rough_bytes() {
    assert_fewer_bytes("rough --ticks 40", 124_801.0, 5.0);
}

#[test]
#[ignore = "slow without --release"]
fn a_steady_tick_allocates_nothing() {
    for run in bench("broadcast hot idle --ticks 60", &[]) {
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
fn bits_on_real_motion_are_within_a_tenth_of_a_plain_coder() {
    for (name, every_tick, latest) in [
        ("crowd-bottleneck.csv", 4.5, 7.6),
        ("quake-4on4.csv", 4.1, 5.7),
        ("road-traffic.csv", 7.3, 9.2),
        ("football.csv", 13.9, 19.8),
    ] {
        let runs = bench("--trace", &[&shared_data(name)]);
        assert_at_most(&runs[0], "bits_per_entity", every_tick * 1.1);
        assert_at_most(&runs[1], "bits_per_entity", latest * 1.1);
    }
}
