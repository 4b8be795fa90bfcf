//! `hecsync run`

use std::fs;

use crate::support::{Process, assert_ticks_match, parse_clean, scratch, walkers};

#[test]
fn with_no_command_the_flock_is_replicated_and_equal() {
    let out = Process::start("--ticks 20", &[]).succeed();
    for part in [
        "20 ticks of 10000 entities",
        "time per tick",
        "bytes per observer",
        "bits per entity",
        "every copy is equal",
    ] {
        assert!(out.contains(part), "{out}");
    }
}

#[test]
fn g3_a_dump_has_every_tick_at_the_chosen_step_over_a_bad_link() {
    let (trace, source) = walkers();
    let flags = "run --observers 2 --loss 0.2 --duplication 0.1 --latency 2 --jitter 4 --step 0.001 --dump - --trace";
    let dump = parse_clean(&Process::start(flags, &[&trace]).succeed());
    assert!(dump.keys().eq(source.keys()));
    assert_ticks_match(&dump, &source, 0.001);
}

#[test]
fn a_long_gap_between_ticks_is_skipped_and_the_numbers_kept() {
    let (trace, text) = (
        scratch("gap.csv"),
        "tick,id,x,y,z\n0,1,1,2,3\n1700000000000,1,4,5,6\n",
    );
    fs::write(&trace, text).unwrap();
    assert_eq!(
        Process::start("run --dump - --trace", &[&trace]).succeed(),
        text
    );
}

#[test]
fn workloads_with_views_and_with_replacement_are_equal() {
    for workload in ["crowd", "rough"] {
        let out = Process::start(
            &format!("run --observers 2 --ticks 5 --workload {workload}"),
            &[],
        )
        .succeed();
        assert!(out.contains("every copy is equal"), "{out}");
    }
}
