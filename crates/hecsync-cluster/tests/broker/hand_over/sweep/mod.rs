//! M1 to M12 over many seeds. `HECSYNC_SEEDS=A..B` picks others; a failure names its seed.

mod faults;
mod history;
mod ledger;
mod play;
mod watcher;

use crate::memory::seeds;
use history::History;

#[test]
fn m1_to_m12_hold_under_seeded_cuts_repeats_and_kills() {
    seeds::sweep(0..40, |seed| History::new(seed).run());
}
