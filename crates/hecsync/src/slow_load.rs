//! Notices a scene load that does not end, as when a game forgets to say that it has.

use std::time::Duration;

pub(crate) const DEFAULT_SLOW_LOAD: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct LoadTimer {
    /// When the load was first seen, and whether it has been called slow.
    load: Option<(Duration, bool)>,
}

impl LoadTimer {
    /// Returns true once for each load that has lasted `limit`.
    pub fn becomes_slow(&mut self, now: Duration, is_loading: bool, limit: Duration) -> bool {
        if !is_loading {
            self.load = None;
            return false;
        }
        let (since, was_slow) = self.load.get_or_insert((now, false));
        now.saturating_sub(*since) >= limit && !std::mem::replace(was_slow, true)
    }
}
