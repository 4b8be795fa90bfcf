//! The path's own round trip, and how much of a longer one is noise. Times are in seconds.

/// For how long after a reordering the path counts as one that reorders.
const REORDER_MEMORY: f64 = 5.0;
/// Jitter is a mean over this many changes, each of which counts for `MAX_JITTER` at most.
const JITTER_MEMORY: f64 = 32.0;
const MAX_JITTER: f64 = 0.25;
/// How long it takes to get used to a round trip that has risen.
const SETTLING: f64 = 20.0;

#[derive(Debug, Default)]
pub(super) struct Delay {
    /// The least round trip since the last `rebase`.
    base: Option<f64>,
    /// The least round trip of late. It is below `base` while other flows keep a queue.
    floor: f64,
    last: f64,
    observed_at: f64,
    /// The mean change from one round trip to the next.
    jitter: f64,
    /// How many changes that mean is over.
    changes: f64,
    reordered_at: Option<f64>,
}

impl Delay {
    pub fn observe(&mut self, now: f64, round_trip: f64) {
        if let Some(base) = self.base {
            self.changes = (self.changes + 1.0).min(JITTER_MEMORY);
            let change = (round_trip - self.last).abs().min(MAX_JITTER);
            self.jitter += (change - self.jitter) / self.changes;
            let step = ((now - self.observed_at) / SETTLING).clamp(0.0, 1.0);
            self.floor = round_trip.min(self.floor + (base - self.floor) * step);
        } else {
            self.floor = round_trip;
        }
        self.base = Some(self.base.map_or(round_trip, |base| base.min(round_trip)));
        (self.last, self.observed_at) = (round_trip, now);
    }

    pub fn observe_reordering(&mut self) {
        self.reordered_at = Some(self.observed_at);
    }

    /// Accepts a longer round trip as the path's own.
    pub fn rebase(&mut self, round_trip: f64) {
        self.base = Some(round_trip);
    }

    pub fn base(&self) -> f64 {
        self.base.unwrap_or(0.0)
    }

    /// The delay that was lately added by something other than this sender.
    pub fn foreign(&self) -> f64 {
        (self.base() - self.floor).max(0.0)
    }

    /// A queue keeps order, so on a path that reorders, delay varies for other reasons too.
    pub fn noise(&self) -> f64 {
        match self.reordered_at {
            Some(at) if self.observed_at - at < REORDER_MEMORY => 2.0 * self.jitter,
            _ => 0.0,
        }
    }
}
