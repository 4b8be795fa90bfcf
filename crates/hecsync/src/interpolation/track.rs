//! The recent values of one component of one replica.

use std::collections::VecDeque;

use super::Interpolate;

/// A second of delay at the highest tick rate.
const MAX_SAMPLES: usize = 1024;
/// The share of its speed that an entity gives up, or gains, to change its lag.
const LAG_SLEW: f64 = 0.25;

/// One frame's times, in ticks.
#[derive(Debug, Clone, Copy)]
pub(super) struct Frame {
    pub tick: f64,
    pub elapsed: f64,
    pub max_extrapolation: f64,
    pub max_lag: f64,
    /// Nothing changed from the snapshot before this tick up to it, although none says so.
    pub rested_until: f64,
}

#[derive(Debug)]
pub(super) struct Track<T> {
    /// Never empty. Ticks rise, and the last is the newest at which the value is known.
    samples: VecDeque<(f64, T)>,
    /// How far behind the clock it is drawn, as it is updated less often than the rest.
    lag: f64,
    /// The lag that would have lasted until each of the last two updates.
    shortfalls: [f64; 2],
    drawn_at: f64,
}

impl<T: Interpolate> Track<T> {
    pub fn new(tick: f64, value: T) -> Self {
        Self {
            samples: [(tick, value)].into(),
            lag: 0.0,
            shortfalls: [0.0; 2],
            drawn_at: f64::NEG_INFINITY,
        }
    }

    /// Notes that the replica has `value` at `tick`. `shown` is what was last drawn.
    pub fn observe(&mut self, tick: f64, value: &T, shown: &T, frame: &Frame) {
        if let Some((known, held)) = self.samples.back()
            && *known < frame.rested_until
            && frame.rested_until < tick
        {
            self.add(frame.rested_until, &held.clone(), shown, frame);
        }
        self.add(tick, value, shown, frame);
    }

    fn add(&mut self, tick: f64, value: &T, shown: &T, frame: &Frame) {
        let last = self.samples.len() - 1;
        let (known, held) = &mut self.samples[last];
        if tick <= *known {
            // An edit during a pause has no tick of its own.
            if held != value {
                *held = value.clone();
            }
            return;
        }
        let (known, rests) = (*known, held == value);
        self.shortfalls = [self.shortfalls[1], frame.tick - known];
        if self.drawn_at > known && self.drawn_at < tick {
            // Go on from the guess that is on screen, in place of jumping to the true path.
            self.samples.push_back((self.drawn_at, shown.clone()));
        } else if rests && last > 0 && self.samples[last - 1].1 == *value {
            // A rest needs only its two ends.
            self.samples[last].0 = tick;
            return;
        }
        self.samples.push_back((tick, value.clone()));
        self.samples
            .drain(..self.samples.len().saturating_sub(MAX_SAMPLES));
    }

    /// The value for this frame, and whether it is a guess.
    pub fn draw(&mut self, frame: &Frame) -> (T, bool) {
        // One late update is a loss; two in a row are a pattern.
        let wanted = self.shortfalls[0]
            .min(self.shortfalls[1])
            .max(0.0)
            .min(frame.max_lag);
        let most = frame.elapsed * LAG_SLEW;
        self.lag += (wanted - self.lag).max(-most).min(most);
        let tick = frame.tick - self.lag;
        self.drawn_at = tick;
        while self.samples.len() > 2 && self.samples[1].0 <= tick {
            self.samples.pop_front();
        }
        let (start, from) = &self.samples[0];
        let Some((end, to)) = self.samples.get(1).filter(|_| tick > *start) else {
            return (from.clone(), false);
        };
        let span = end - start;
        if tick == *end || from == to || from.is_teleport(to, span.max(1.0)) {
            return (if tick < *end { from } else { to }.clone(), false);
        }
        // When the next update is long overdue, the entity has likely stopped: glide back to it.
        let (overrun, most) = (tick - end, frame.max_extrapolation);
        let beyond = overrun
            .min(most)
            .min((2.0 * most + span - overrun).max(0.0));
        if beyond == 0.0 {
            return (to.clone(), false);
        }
        let t = 1.0 + beyond / span;
        (from.interpolate(to, t), t > 1.0)
    }
}
