//! Runs a flow through a pipe, perhaps beside Reno, and polls it twice a tick.

use std::time::Duration;

use hecsync_sim::{Conditions, Pipe};

use super::flow::{Flow, TICK_RATE};
use super::reno::{Reno, SEGMENT};

pub const POLL_RATE: u32 = 2 * TICK_RATE;

/// What the bottleneck saw in one second.
#[derive(Default)]
pub struct Second {
    pub offered: u64,
    pub delivered: usize,
    pub reno_delivered: usize,
    /// The queue just after each poll.
    pub queues: Vec<Duration>,
}

pub struct Bottleneck {
    flow: Flow,
    forward: Pipe,
    back: Pipe,
    reno: Option<(Reno, Duration)>,
    polls: u32,
}

impl Bottleneck {
    /// Runs until the client is ready. The conditions are those of the way there and the way back.
    pub fn join(flow: Flow, (forward, back): (Conditions, Conditions), seed: u64) -> Self {
        let mut path = Self {
            flow,
            forward: Pipe::new(forward, seed),
            back: Pipe::new(back, !seed),
            reno: None,
            polls: 0,
        };
        while !path.flow.is_ready() {
            assert!(path.polls < 30 * POLL_RATE, "seed {seed} did not join");
            path.poll(&mut Second::default());
        }
        path
    }

    pub fn set_conditions(&mut self, conditions: (Conditions, Conditions)) {
        (self.forward.conditions, self.back.conditions) = conditions;
    }

    pub fn start_reno(&mut self, round_trip: Duration) {
        self.reno = Some((Reno::new(), round_trip));
    }

    fn poll(&mut self, second: &mut Second) {
        let [now, next] =
            [0, 1].map(|ahead| Duration::from_secs(1) * (self.polls + ahead) / POLL_RATE);
        while let Some((arrived, bytes)) = self.forward.receive(now) {
            if bytes.len() == SEGMENT {
                second.reno_delivered += SEGMENT;
            } else {
                second.delivered += bytes.len();
                self.flow.handle(arrived, &bytes, true);
            }
        }
        while let Some((arrived, bytes)) = self.back.receive(now) {
            self.flow.handle(arrived, &bytes, false);
        }
        let (before, ticks) = (self.forward.bytes_offered(), self.polls.is_multiple_of(2));
        (self.flow).poll(now, ticks, &mut self.forward, &mut self.back);
        second.offered += self.forward.bytes_offered() - before;
        second.queues.push(self.forward.queueing_delay(now));
        if let Some((reno, round_trip)) = &mut self.reno {
            reno.run(now, next, *round_trip, &mut self.forward);
        }
        self.polls += 1;
    }

    pub fn run(&mut self, seconds: usize) -> Vec<Second> {
        let run_one = |_| {
            let mut second = Second::default();
            (0..POLL_RATE).for_each(|_| self.poll(&mut second));
            second
        };
        (0..seconds).map(run_one).collect()
    }
}
