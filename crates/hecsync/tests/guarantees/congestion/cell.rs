//! One cell of the matrix: a sender on a path, and how well it did.

use std::time::Duration;

use hecsync_sim::Conditions;

use super::bottleneck::{Bottleneck, POLL_RATE, Second};
use super::flow::{Flow, Load};

/// Seconds from the join to a change, and the seconds that a sender has to adapt to either.
const CHANGE_AT: usize = 5;
const ADAPTING: usize = 5;
const MEASURED: usize = 5;
const MEASURED_BESIDE_RENO: usize = 15;
const MIN_SHARE: f64 = 0.7;
const MAX_QUEUE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scenario {
    /// This percentage is lost at random, in both directions.
    Loss(u32),
    /// The loss, duplication and jitter of `Conditions::rough`, on top of the round trip.
    Rough,
    /// The link starts at a rate that is this many times lower.
    RateUp(u32),
    /// The link falls to a rate that is this many times lower.
    RateDown(u32),
    /// The round trip grows by this many milliseconds.
    DelayUp(u64),
    /// The round trip starts longer by this many milliseconds.
    DelayDown(u64),
    Reno,
}

#[derive(Debug, Clone, Copy)]
pub struct Cell {
    pub load: Load,
    pub scenario: Scenario,
    /// Bytes a second.
    pub rate: u32,
    pub round_trip_ms: u64,
    pub queue_ms: u64,
    pub seed: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Outcome {
    /// What arrived, of what the link can deliver or, beside Reno, of half that.
    pub share: f64,
    /// What was sent, of the link's rate.
    pub offered: f64,
    /// The 95th percentile of the queue just after a poll, if the sender is alone.
    pub queue: Option<Duration>,
    /// Seconds from the change to the end of the last second that missed either target.
    pub recovery: Option<usize>,
    /// What Reno got of half the link.
    pub reno_share: Option<f64>,
}

impl Outcome {
    pub fn passes(&self) -> bool {
        self.share >= MIN_SHARE
            && self.queue.is_none_or(|queue| queue < MAX_QUEUE)
            && self.recovery.is_none_or(|seconds| seconds <= ADAPTING)
    }
}

impl Cell {
    fn rate(&self, changed: bool) -> u32 {
        match (self.scenario, changed) {
            (Scenario::RateUp(factor), false) | (Scenario::RateDown(factor), true) => {
                self.rate / factor
            }
            _ => self.rate,
        }
    }

    /// The way through the bottleneck, and the way back.
    fn conditions(&self, changed: bool) -> (Conditions, Conditions) {
        let extra_ms = match (self.scenario, changed) {
            (Scenario::DelayUp(ms), true) | (Scenario::DelayDown(ms), false) => ms,
            _ => 0,
        };
        let back = match self.scenario {
            Scenario::Loss(percent) => Conditions::default().loss(f64::from(percent) / 100.0),
            Scenario::Rough => Conditions::rough(),
            _ => Conditions::default(),
        };
        let back = back.delay(Duration::from_millis(self.round_trip_ms + extra_ms) / 2);
        let queue = Duration::from_millis(self.queue_ms);
        (back.bottleneck(self.rate(changed), queue), back)
    }

    /// The bytes a second that reach the far end when the sender uses all that is its due.
    fn deliverable(&self) -> f64 {
        let share = match self.scenario {
            Scenario::Loss(percent) => 1.0 - f64::from(percent) / 100.0,
            Scenario::Rough => 0.8 * 1.05,
            Scenario::Reno => 0.5,
            _ => 1.0,
        };
        share * f64::from(self.rate(true))
    }

    pub fn measure(&self) -> Outcome {
        let flow = Flow::new(self.load, self.rate as usize * 3 / 2, self.seed);
        let mut path = Bottleneck::join(flow, self.conditions(false), self.seed);
        let is_step = self.conditions(false) != self.conditions(true);
        let is_shared = self.scenario == Scenario::Reno;
        if is_step || is_shared {
            path.run(CHANGE_AT);
        }
        path.set_conditions(self.conditions(true));
        if is_shared {
            path.start_reno(Duration::from_millis(self.round_trip_ms));
        }
        let length = if is_shared {
            MEASURED_BESIDE_RENO
        } else {
            MEASURED
        };
        let seconds = path.run(ADAPTING + length);

        let measured = &seconds[ADAPTING..];
        let mean = |of: fn(&Second) -> f64| measured.iter().map(of).sum::<f64>() / length as f64;
        let mut queues: Vec<_> = measured.iter().flat_map(|s| &s.queues).collect();
        queues.sort_unstable();
        let misses = |second: &Second| {
            (second.delivered as f64) < MIN_SHARE * self.deliverable()
                || second.queues.iter().sum::<Duration>() / POLL_RATE >= MAX_QUEUE
        };
        Outcome {
            share: mean(|s| s.delivered as f64) / self.deliverable(),
            offered: mean(|s| s.offered as f64) / f64::from(self.rate(true)),
            queue: (!is_shared).then(|| *queues[queues.len() * 95 / 100]),
            recovery: is_step.then(|| seconds.iter().rposition(misses).map_or(0, |last| last + 1)),
            reno_share: is_shared.then(|| mean(|s| s.reno_delivered as f64) / self.deliverable()),
        }
    }
}
