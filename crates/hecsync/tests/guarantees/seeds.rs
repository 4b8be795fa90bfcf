//! Runs a sweep's seeds on every core. `HECSYNC_SEEDS=A..B` picks other seeds than the default.

use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::{env, thread};

/// Runs `history` for each seed, and fails with all the seeds for which it panicked. Returns
/// how many there were.
pub fn sweep(default: Range<u64>, history: impl Fn(u64) + Sync + RefUnwindSafe) -> u64 {
    let seeds = env::var("HECSYNC_SEEDS").map_or(default, |text| {
        let (first, end) = text
            .split_once("..")
            .expect("HECSYNC_SEEDS looks like 0..10000");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (count, seeds) = (seeds.end - seeds.start, Mutex::new(seeds));
    let (next, failed) = (|| seeds.lock().unwrap().next(), Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    if catch_unwind(|| history(seed)).is_err() {
                        eprintln!("in seed {seed}");
                        failed.lock().unwrap().push(seed);
                    }
                }
            });
        }
    });
    let mut failed = failed.into_inner().unwrap();
    failed.sort_unstable();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    count
}
