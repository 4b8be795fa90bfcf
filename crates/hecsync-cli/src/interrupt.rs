//! Ctrl-C as a flag that loops look at between ticks.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// From now on the first Ctrl-C or SIGTERM asks for a clean stop, and a second ends the process.
pub fn catch() -> anyhow::Result<()> {
    ctrlc::set_handler(|| {
        if REQUESTED.swap(true, Ordering::Relaxed) {
            std::process::exit(130);
        }
    })
    .context("cannot catch Ctrl-C")
}

pub fn is_requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}
