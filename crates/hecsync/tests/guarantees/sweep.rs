//! G1 to G10 over many seeds. `HECSYNC_SEEDS=A..B` picks others; a failure names its seed.

use crate::history::{Codec, History, pressure};
use crate::seeds::sweep;
use crate::support::{on_threads, payloads};

const SEEDS: u64 = 60;

/// Each history runs on the parallel path, and must send what it sends on one thread with the
/// portable codec.
#[test]
fn seeded_histories_keep_the_guarantees() {
    let seeds = sweep(0..SEEDS, |seed| {
        let threads = 2 + seed as usize % 2;
        let mut parallel =
            History::new(seed, on_threads(threads).always_parallel(), Codec::Fastest);
        parallel.check_each_step();
        parallel.run();
        let mut serial = History::new(seed, on_threads(1), Codec::Portable);
        serial.run();
        assert!(
            payloads(&mut parallel.sim) == payloads(&mut serial.sim),
            "seed {seed}: G8, {threads} threads sent other payloads than one with the portable codec"
        );
    });
    let counts = pressure::counts();
    println!("reached: {counts:?}");
    // A few seeds, run to look into a failure, need not reach everything.
    let missed = Vec::from_iter(counts.iter().filter(|(_, count)| *count == 0));
    assert!(
        seeds < SEEDS || missed.is_empty(),
        "never reached: {missed:?}"
    );
}
