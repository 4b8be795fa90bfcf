//! G1 to G9 over many seeds. `HECSYNC_SEEDS=A..B` picks others; a failure names its seed.

use crate::history::History;
use crate::support::{on_threads, payloads};

/// Each history runs on the parallel path, and must send what it sends on one thread.
#[test]
fn seeded_histories_keep_the_guarantees() {
    let seeds = std::env::var("HECSYNC_SEEDS").unwrap_or("0..60".into());
    let (first, end) = seeds
        .split_once("..")
        .expect("HECSYNC_SEEDS looks like 0..10000");
    let run = |seed| {
        let threads = 2 + seed as usize % 2;
        let mut parallel = History::new(seed, on_threads(threads).always_parallel());
        parallel.check_each_step();
        parallel.run();
        let mut serial = History::new(seed, on_threads(1));
        serial.run();
        assert!(
            payloads(&mut parallel.sim) == payloads(&mut serial.sim),
            "seed {seed}: G8, {threads} threads sent other payloads than one"
        );
    };
    let failed: Vec<u64> = (first.parse().unwrap()..end.parse().unwrap())
        .filter(|&seed| std::panic::catch_unwind(|| run(seed)).is_err())
        .collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
