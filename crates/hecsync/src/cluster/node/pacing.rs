//! When a node's next tick is due by its own clock.

use std::time::Duration;

/// Delays up to this are made up for, so that the rate holds. Longer ones would end in a burst.
const MAX_CATCH_UP: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(super) struct Pacing {
    /// Nothing before the first tick.
    due: Option<Duration>,
}

impl Pacing {
    pub fn due(&self) -> Duration {
        self.due.unwrap_or_default()
    }

    /// A tick that comes early, as a neighbour has run it already, moves the later ones too. So
    /// nodes fall in with the one that is first.
    pub fn note_tick(&mut self, now: Duration, period: Duration) {
        let next = self.due.map_or(now, |due| due.min(now)) + period;
        self.due = Some(next.max(now.saturating_sub(MAX_CATCH_UP)));
    }
}
