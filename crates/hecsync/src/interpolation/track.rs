//! The recent values of one component of one replica, and the path through them.
//!
//! Only values that the server sent are ever extrapolated from. What was guessed is never fed back,
//! so no error can grow.

use std::collections::VecDeque;

use super::Interpolate;
use crate::schema::NetId;

/// A second of delay at the highest tick rate.
const MAX_SAMPLES: usize = 1024;
/// The share of its speed that an entity gives up, or gains, to change its lag.
const LAG_SLEW: f64 = 0.25;
/// A gap of more ticks than this after a rest was more of the rest, and no run of losses.
const LOST_TICKS: f64 = 4.0;
/// The share of the longest gap that is remembered at each update.
const GAP_MEMORY: f64 = 0.9;
/// The least time in which a wrong guess is made up.
const RECOVERY_TICKS: f64 = 2.0;

/// One frame's times, in ticks.
#[derive(Debug, Clone, Copy)]
pub(super) struct Frame {
    pub tick: f64,
    pub elapsed: f64,
    pub max_extrapolation: f64,
    pub max_lag: f64,
    /// Updates that are further apart than this are rare by design, and not by loss.
    pub rare: f64,
    /// Nothing changed from the snapshot before this tick up to it, although none says so.
    pub rested_until: f64,
}

/// How a sample is reached from the one before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Approach {
    /// At an even speed, which may be taken to go on.
    Steady,
    /// At a speed that is itself a guess.
    Uncertain,
    Jump,
}

#[derive(Debug)]
struct Sample<T> {
    tick: f64,
    value: T,
    parent: Option<NetId>,
    approach: Approach,
}

/// What a replica is known to be.
#[derive(Debug, Clone, Copy)]
pub(super) struct Observation<'a, T> {
    pub tick: f64,
    pub value: &'a T,
    pub parent: Option<NetId>,
    /// It had its last value up to this tick, although no snapshot says so.
    pub rested_until: f64,
    /// Whether it would be heard of if it stopped.
    pub may_extrapolate: bool,
}

/// A guess that was on screen when the truth came, and until when it is left behind.
#[derive(Debug)]
struct Recovery<T> {
    value: T,
    start: f64,
    end: f64,
}

pub(super) struct Point<T> {
    pub value: T,
    pub parent: Option<NetId>,
    pub is_guess: bool,
}

#[derive(Debug)]
pub(super) struct Track<T> {
    /// Never empty. Ticks rise, and the last is the newest at which the value is known.
    samples: VecDeque<Sample<T>>,
    is_resting: bool,
    /// About the longest recent gap between two changes.
    gap: f64,
    /// How far behind the clock it is drawn, as it is updated less often than the rest.
    lag: f64,
    /// The lag that would have lasted until each of the last two updates.
    shortfalls: [f64; 2],
    drawn_at: f64,
    /// The furthest tick that it has been extrapolated to. It does not go back from there.
    reached: f64,
    recovery: Option<Recovery<T>>,
}

impl<T: Interpolate> Track<T> {
    pub fn new(tick: f64, value: T, parent: Option<NetId>) -> Self {
        Self {
            samples: [Sample {
                tick,
                value,
                parent,
                approach: Approach::Jump,
            }]
            .into(),
            is_resting: false,
            gap: 1.0,
            lag: 0.0,
            shortfalls: [0.0; 2],
            drawn_at: f64::NEG_INFINITY,
            reached: f64::NEG_INFINITY,
            recovery: None,
        }
    }

    fn last(&self) -> &Sample<T> {
        &self.samples[self.samples.len() - 1]
    }

    pub fn first_tick(&self) -> f64 {
        self.samples[0].tick
    }

    pub fn newest(&self) -> (f64, &T, Option<NetId>) {
        (self.last().tick, &self.last().value, self.last().parent)
    }

    /// The tick that the last frame showed.
    pub fn drawn_tick(&self) -> f64 {
        self.drawn_at
            .max(self.first_tick())
            .min(self.last().tick.max(self.reached))
    }

    /// `shown` is what was last drawn.
    pub fn observe(&mut self, seen: Observation<'_, T>, shown: &T, frame: &Frame) {
        let known = self.last().tick;
        let rests = (&self.last().value, self.last().parent) == (seen.value, seen.parent);
        if seen.tick <= known {
            // An edit during a pause has no tick of its own.
            if !rests {
                self.samples.pop_back();
                self.push(known, seen.value, seen.parent, Approach::Jump);
                self.recovery = None;
            }
            return;
        }
        let approach = if rests {
            Approach::Uncertain
        } else {
            self.approach(&seen, frame)
        };
        let was_guessed = self.drawn_at > self.last().tick && (!rests || shown != seen.value);
        if approach == Approach::Jump {
            self.recovery = None;
        } else if was_guessed || self.recovery.is_some() {
            let under_way = self.recovery.take().filter(|_| !was_guessed);
            let end = under_way.map_or(seen.tick.max(self.drawn_at + RECOVERY_TICKS), |recovery| {
                recovery.end
            });
            self.recovery = Some(Recovery {
                value: shown.clone(),
                start: self.drawn_at,
                end,
            });
        }
        if rests {
            self.shortfalls = [self.shortfalls[1], 0.0];
        }
        // A rest needs only its two ends.
        if std::mem::replace(&mut self.is_resting, rests) && rests {
            self.samples.pop_back();
        }
        self.push(seen.tick, seen.value, seen.parent, approach);
    }

    fn push(&mut self, tick: f64, value: &T, parent: Option<NetId>, approach: Approach) {
        self.samples.push_back(Sample {
            tick,
            value: value.clone(),
            parent,
            approach,
        });
        self.samples
            .drain(..self.samples.len().saturating_sub(MAX_SAMPLES));
    }

    /// Judges a change, and ends the rest before it.
    fn approach(&mut self, seen: &Observation<'_, T>, frame: &Frame) -> Approach {
        let (known, span) = (self.last().tick, seen.tick - self.last().tick);
        let rest_end = match seen.rested_until {
            until if known < until && until < seen.tick => Some(until),
            _ => (self.is_resting && span > LOST_TICKS).then_some(seen.tick - 1.0),
        };
        // Most of a long gap may have been a rest, over which any jump would look slow.
        let ticks = match self.is_resting || rest_end.is_some() {
            true => 1.0,
            false if span <= frame.rare.max(2.0 * self.gap) => span.max(1.0),
            false => self.gap,
        };
        let last = self.last();
        let is_jump = last.parent != seen.parent || last.value.is_teleport(seen.value, ticks);
        if let Some(tick) = rest_end {
            let (value, parent) = (last.value.clone(), last.parent);
            self.push(tick, &value, parent, Approach::Uncertain);
        } else if !is_jump {
            self.gap = span.max(self.gap * GAP_MEMORY).max(1.0);
            self.shortfalls = [self.shortfalls[1], frame.tick - known];
        }
        match is_jump {
            true => Approach::Jump,
            false if rest_end.is_none() && seen.may_extrapolate && span >= 1.0 => Approach::Steady,
            false => Approach::Uncertain,
        }
    }

    /// The value for this frame.
    pub fn draw(&mut self, frame: &Frame) -> Point<T> {
        let [before, last] = self.shortfalls;
        // One late update is a loss; two in a row are a pattern.
        let wanted = if self.gap > frame.rare && !self.is_resting {
            before.max(last) + 1.0
        } else {
            before.min(last)
        };
        let most = frame.elapsed * LAG_SLEW;
        self.lag += (wanted.max(0.0).min(frame.max_lag) - self.lag)
            .max(-most)
            .min(most);
        let tick = frame.tick - self.lag;
        self.drawn_at = tick;
        while self.samples.len() > 2 && self.samples[1].tick <= tick {
            self.samples.pop_front();
        }
        // In a pause the clock rests, so what is left of a recovery would stay.
        self.recovery
            .take_if(|recovery| tick >= recovery.end || frame.max_lag == 0.0);
        let Some(Recovery { start, end, .. }) = self.recovery else {
            return self.point(tick, frame);
        };
        let (mut target, t) = (self.point(end, frame), (tick - start) / (end - start));
        if let Some(from) = self
            .recovery
            .as_ref()
            .filter(|from| from.value != target.value)
        {
            target.value = from.value.interpolate(&target.value, t.max(0.0));
        }
        target.is_guess &= tick > self.last().tick;
        target
    }

    fn point(&mut self, tick: f64, frame: &Frame) -> Point<T> {
        let index = self
            .samples
            .partition_point(|sample| sample.tick < tick)
            .min(self.samples.len() - 1);
        let (from, to) = (&self.samples[index.saturating_sub(1)], &self.samples[index]);
        let exactly = |sample: &Sample<T>| Point {
            value: sample.value.clone(),
            parent: sample.parent,
            is_guess: false,
        };
        if tick < to.tick && (to.approach == Approach::Jump || from.value == to.value) {
            return exactly(from);
        }
        let (overrun, most) = (tick - to.tick, frame.max_extrapolation);
        // An entity that is seldom heard of waits, as it could not know when to turn back.
        let allowed = if self.gap > frame.rare {
            (self.reached - to.tick).max(0.0).min(most)
        } else {
            most
        };
        // When the next update is long overdue, the entity has likely stopped: glide back to it.
        let left = (frame.max_lag + self.gap + 2.0 * most - overrun).max(0.0);
        let beyond = overrun.min(if to.approach == Approach::Steady && index > 0 {
            allowed.min(left)
        } else {
            0.0
        });
        if beyond == 0.0 {
            return exactly(to);
        }
        self.reached = self.reached.max(to.tick + beyond);
        let value = from
            .value
            .interpolate(&to.value, 1.0 + beyond / (to.tick - from.tick));
        Point {
            value,
            parent: to.parent,
            is_guess: beyond > 0.0,
        }
    }
}
