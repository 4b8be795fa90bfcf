//! Puts an owner's writes on the server's timeline, as evenly as they were made.
//!
//! They reach the server with jitter, so the ticks that carry them are uneven. Each is placed by
//! the owner's own time instead, late enough that the next has nearly always come by then.

use super::track::Frame;
use crate::snapshot::WriteTime;

/// How fast the writes are put later when one comes too late, and earlier otherwise, as shares of
/// the time that passes.
const SLOWER: f64 = 0.2;
const FASTER: f64 = 0.005;
/// How long after its tick the first write is put.
const FIRST_CUSHION: f64 = 1.0;

#[derive(Debug, Clone, Copy)]
pub(super) struct WriteClock {
    time: WriteTime,
    /// The tick that brought the last write, and where it was put.
    arrived: f64,
    placed: f64,
    /// The newest tick at which that was still the last.
    unchanged: f64,
}

impl WriteClock {
    pub fn new(time: WriteTime, tick: f64) -> Self {
        Self {
            time,
            arrived: tick,
            placed: tick + FIRST_CUSHION,
            unchanged: tick,
        }
    }

    /// Where the last write is put.
    pub fn placed(&self) -> f64 {
        self.placed
    }

    /// How much later than its tick that is.
    pub fn cushion(&self) -> f64 {
        self.placed - self.arrived
    }

    /// Takes what a tick says. If that is a new write, returns until when the last one held.
    pub fn observe(&mut self, time: WriteTime, tick: f64, frame: &Frame) -> Option<f64> {
        if time == self.time {
            self.unchanged = tick;
            return None;
        }
        let passed = time.since(self.time, tick - self.arrived);
        let has_rested = passed > frame.rare
            && tick - self.unchanged.max(frame.rested_until) <= frame.rare / 2.0;
        let lateness = if has_rested {
            0.0
        } else {
            tick - 1.0 - self.placed
        };
        let placed = self.placed + passed + lateness.max(-FASTER * passed).min(SLOWER * passed);
        // Another owner has another clock.
        let is_plausible = passed > 0.0 && (placed - tick).abs() <= 2.0 * frame.rare;
        let fresh = Self::new(time, tick);
        *self = if is_plausible {
            Self { placed, ..fresh }
        } else {
            fresh
        };
        Some(if has_rested {
            self.placed - 1.0
        } else {
            f64::NEG_INFINITY
        })
    }
}
