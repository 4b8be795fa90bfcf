//! The client's predicted time, which runs just far enough ahead that its inputs come on time.
//!
//! Each report says which *offset* between that time and the local clock would have had an input
//! come exactly at its tick. That does not depend on the steering since, so the loop cannot swing.

use std::collections::VecDeque;
use std::time::Duration;

/// By how many ticks inputs should be early.
pub(super) const MARGIN: f64 = 2.0;
/// The reports that the lead is chosen from, and the share of them that it must cover.
const WINDOW: usize = 64;
const COVERED: f64 = 0.95;
/// This many reports in a row, all this many ticks below the choice, show a shorter route.
const SHORTER_REPORTS: usize = 8;
const SHORTER_TICKS: f64 = 3.0;
const MAX_STEER: f64 = 0.1;
/// A gap of more than both is jumped, if forwards, and waited out if not.
const JUMP_TICKS: f64 = 10.0;
const JUMP_SECONDS: f64 = 0.1;

/// What the snapshots say of the predicted time.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bounds {
    /// What it should be, until reports come.
    pub guess: f64,
    pub earliest: f64,
    pub latest: f64,
}

impl Bounds {
    fn limit(self, time: f64) -> f64 {
        time.min(self.latest).max(self.earliest)
    }
}

#[derive(Debug)]
pub(super) struct Lead {
    start: Duration,
    /// The local time and the predicted one, in ticks.
    local: f64,
    time: f64,
    offsets: VecDeque<f64>,
    /// The one that they ask for, and the least of them.
    needed: Option<(f64, f64)>,
    is_waiting: bool,
}

impl Lead {
    pub fn new(now: Duration, bounds: Bounds) -> Self {
        Self {
            start: now,
            local: 0.0,
            time: bounds.limit(bounds.guess),
            offsets: VecDeque::new(),
            needed: None,
            is_waiting: false,
        }
    }

    pub fn time(&self) -> f64 {
        self.time
    }

    pub fn offset(&self) -> f64 {
        self.time - self.local
    }

    /// The oldest tick whose input could still be on time, if it were sent now.
    pub fn oldest_on_time(&self) -> Option<i64> {
        self.needed
            .map(|(_, least)| (self.local + least - 1.0).floor() as i64)
    }

    /// Notes that an input which went at `offset` came `margin` ticks early.
    pub fn observe(&mut self, offset: f64, margin: i64) {
        self.offsets.push_back(offset - margin as f64);
        let is_below = |offset: &&f64| {
            self.needed
                .is_some_and(|(needed, _)| **offset < needed - SHORTER_TICKS)
        };
        let is_shorter = self.offsets.iter().rev().take_while(is_below).count() >= SHORTER_REPORTS;
        let kept = if is_shorter { SHORTER_REPORTS } else { WINDOW };
        self.offsets
            .drain(..self.offsets.len().saturating_sub(kept));
        let mut sorted = Vec::from(self.offsets.clone());
        sorted.sort_unstable_by(f64::total_cmp);
        self.needed = Some((sorted[(sorted.len() as f64 * COVERED) as usize], sorted[0]));
    }

    /// Moves on to `now`. Returns whether it jumped, or began to wait.
    pub fn advance(&mut self, now: Duration, tick_rate: f64, bounds: Bounds) -> bool {
        let local = (now.saturating_sub(self.start).as_secs_f64() * tick_rate).max(self.local);
        let elapsed = local - std::mem::replace(&mut self.local, local);
        let target = bounds.limit(
            self.needed
                .map_or(bounds.guess, |(needed, _)| local + needed + MARGIN),
        );
        let gap = target - (self.time + elapsed);
        let limit = JUMP_TICKS.max(JUMP_SECONDS * tick_rate);
        let was_waiting = self.is_waiting;
        self.is_waiting = gap < if was_waiting { 0.0 } else { -limit };
        let next = match (self.is_waiting, gap > limit) {
            (true, _) => self.time.max(target),
            (_, true) => target,
            _ => self.time + elapsed + gap.max(-MAX_STEER * elapsed).min(MAX_STEER * elapsed),
        };
        if next >= bounds.latest {
            // The server has stalled or is out of reach, so what it said no longer holds.
            (self.offsets, self.needed) = Default::default();
        }
        self.time = bounds.limit(next).max(self.time);
        gap > limit || self.is_waiting && !was_waiting
    }
}
