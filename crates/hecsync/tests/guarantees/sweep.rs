//! G1 to G9 over many seeds. `HECSYNC_SEEDS=A..B` picks others; a failure names its seed.

use hecsync::ServerSettings;

use crate::history::History;

#[test]
fn seeded_histories_keep_the_guarantees() {
    let seeds = std::env::var("HECSYNC_SEEDS").unwrap_or("0..60".into());
    let (first, end) = seeds
        .split_once("..")
        .expect("HECSYNC_SEEDS looks like 0..10000");
    let run =
        |seed| std::panic::catch_unwind(|| History::new(seed, ServerSettings::default()).run());
    let failed: Vec<u64> = (first.parse().unwrap()..end.parse().unwrap())
        .filter(|&seed| run(seed).is_err())
        .collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
