//! Pauses that keep a failing call from being repeated in a busy loop.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Backoff {
    pause: Duration,
    until: Duration,
}

impl Backoff {
    /// Starts a pause, twice as long as the last.
    pub fn pause(&mut self, now: Duration) {
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.until = now + self.pause;
    }

    /// Says that the call has worked.
    pub fn reset(&mut self) {
        self.pause = Duration::ZERO;
    }

    /// What is left of the pause, if one is under way.
    pub fn remaining(&self, now: Duration) -> Option<Duration> {
        (now < self.until).then(|| self.until - now)
    }
}
