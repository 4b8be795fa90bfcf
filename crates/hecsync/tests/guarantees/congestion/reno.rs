//! A loss-based flow that shares a pipe: Reno's window, clocked by its acknowledgements.

use std::collections::VecDeque;
use std::time::Duration;

use hecsync_sim::Pipe;

/// Longer than any datagram of the engine, which tells the two apart.
pub const SEGMENT: usize = 1400;

pub struct Reno {
    window: f64,
    threshold: f64,
    /// For each segment under way: when its fate is known, when it left, and whether it arrives.
    under_way: VecDeque<(Duration, Duration, bool)>,
    halved_at: Duration,
}

impl Reno {
    pub fn new() -> Self {
        Self {
            window: 10.0,
            threshold: f64::MAX,
            under_way: VecDeque::new(),
            halved_at: Duration::ZERO,
        }
    }

    /// Runs from `start` to `end`, on a path with this round trip when its queue is empty.
    pub fn run(&mut self, start: Duration, end: Duration, round_trip: Duration, pipe: &mut Pipe) {
        self.fill_window(start, round_trip, pipe);
        while let Some((now, sent, arrived)) = self.under_way.pop_front_if(|next| next.0 <= end) {
            if arrived && self.window < self.threshold {
                self.window += 1.0;
            } else if arrived {
                self.window += 1.0 / self.window;
            } else if sent > self.halved_at {
                self.window = (self.window / 2.0).max(2.0);
                (self.threshold, self.halved_at) = (self.window, now);
            }
            self.fill_window(now.max(start), round_trip, pipe);
        }
    }

    fn fill_window(&mut self, now: Duration, round_trip: Duration, pipe: &mut Pipe) {
        while self.under_way.len() < self.window as usize {
            let before = pipe.in_flight();
            pipe.send(now, &[0xff; SEGMENT]);
            let known = now + pipe.queueing_delay(now) + round_trip;
            (self.under_way).push_back((known, now, pipe.in_flight() > before));
        }
    }
}
