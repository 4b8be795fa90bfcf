//! How often something happens.

use std::time::Duration;

/// A longer gap is a pause, and earns no larger burst.
const MAX_GAP: f32 = 1.1;

#[derive(Debug, Default)]
pub(super) struct Cadence {
    last: Option<Duration>,
    gaps: [f32; 8],
    next: u8,
    interval: f32,
}

impl Cadence {
    pub fn note(&mut self, now: Duration) {
        let last = *self.last.get_or_insert(now);
        if now <= last {
            return;
        }
        self.last = Some(now);
        self.gaps[usize::from(self.next)] = (now - last).as_secs_f32().min(MAX_GAP);
        self.next = (self.next + 1) % self.gaps.len() as u8;
        let (longest, second) = self
            .gaps
            .iter()
            .fold((0f32, 0f32), |(a, b), &gap| (a.max(gap), b.max(a.min(gap))));
        self.interval = if second > 0.0 { second } else { longest };
    }

    /// The second longest of the recent gaps in seconds, so that one stall does not count.
    pub fn interval(&self) -> f64 {
        self.interval.into()
    }

    /// Seconds until the next time is due; zero if it is overdue.
    pub fn remaining(&self, now: Duration) -> f64 {
        let since = now.saturating_sub(self.last.unwrap_or(now));
        (self.interval() - since.as_secs_f64()).max(0.0)
    }
}
