//! What `docs/cluster.md` promises, over many seeds, on virtual time and a broker in memory.
//! `HECSYNC_SEEDS=A..B` picks others; a failure names its seed.

mod calls;
mod client;
mod game;
mod history;
mod node;
mod states;

use crate::memory::seeds;
use history::History;

#[test]
fn seeded_faults_keep_the_clusters_promises() {
    seeds::sweep(0..30, |seed| drop(History::new(seed).run()));
}

#[test]
fn g8_a_seed_repeats_byte_for_byte() {
    for seed in 0..2 {
        let [first, second] = [(); 2].map(|()| History::new(seed).run());
        assert!(first.len() > 100 && first == second, "seed {seed}");
    }
}
