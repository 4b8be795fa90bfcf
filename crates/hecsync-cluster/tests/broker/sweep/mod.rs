//! What `docs/cluster.md` promises, over many seeds, on virtual time and a broker in memory.
//! `HECSYNC_SEEDS=A..B` picks others; a failure names its seed.

mod broker;
mod calls;
mod client;
mod game;
mod history;
mod node;
mod relay;
mod states;

use history::History;

#[test]
fn seeded_faults_keep_the_clusters_promises() {
    let seeds = std::env::var("HECSYNC_SEEDS").unwrap_or("0..30".into());
    let (first, end) = seeds
        .split_once("..")
        .expect("HECSYNC_SEEDS looks like 0..10000");
    let fails = |&seed: &u64| {
        let outcome = std::panic::catch_unwind(|| History::new(seed).run());
        outcome
            .inspect_err(|_| eprintln!("in seed {seed}"))
            .is_err()
    };
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let failed: Vec<_> = seeds.filter(fails).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

#[test]
fn g8_a_seed_repeats_byte_for_byte() {
    for seed in 0..2 {
        let [first, second] = [(); 2].map(|()| History::new(seed).run());
        assert!(first.len() > 100 && first == second, "seed {seed}");
    }
}
