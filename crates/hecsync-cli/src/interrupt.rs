//! Ctrl-C as a flag that loops look at between ticks.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// From now on the first Ctrl-C, SIGTERM or hang-up asks for a clean stop, and a second ends the
/// process. A hang-up that was ignored, as under `nohup`, stays so.
pub fn catch() -> anyhow::Result<()> {
    let was_ignored = ignore_hang_up();
    ctrlc::set_handler(|| {
        if REQUESTED.swap(true, Ordering::Relaxed) {
            std::process::exit(130);
        }
    })
    .context("cannot catch Ctrl-C")?;
    if was_ignored {
        ignore_hang_up();
    }
    Ok(())
}

/// Returns whether it was ignored before.
#[cfg(unix)]
#[allow(unsafe_code)]
fn ignore_hang_up() -> bool {
    use nix::sys::signal::{SIGHUP, SigHandler, signal};
    // SAFETY: no function is installed, and the one that this may return is never called.
    matches!(
        unsafe { signal(SIGHUP, SigHandler::SigIgn) },
        Ok(SigHandler::SigIgn)
    )
}

#[cfg(not(unix))]
fn ignore_hang_up() -> bool {
    false
}

pub fn is_requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}
