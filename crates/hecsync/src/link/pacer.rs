//! The send rate: a budget that is never passed, and congestion control below it.
//!
//! Delay is the main signal, as a radio link loses datagrams however slowly they are sent. Loss
//! lowers the rate only when it is heavier than such links produce.

use std::collections::VecDeque;
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
const FIRST_RATE: f64 = 256e3;
const MIN_RATE: f64 = 12e3;
const MAX_RATE: f64 = 64e6;
/// Room for one full datagram with any transport's framing.
const FULL_DATAGRAM: usize = 1300;
/// What a socket's buffers take in one go.
const MAX_BURST_BYTES: f64 = 256e3;
const BURST_SECONDS: f64 = 0.1;
const MIN_ROUND: Duration = Duration::from_millis(50);
/// Queueing delays above which the rate falls: whatever it is, and if it is used up.
const HIGH_DELAY: Duration = Duration::from_millis(40);
const LOW_DELAY: Duration = Duration::from_millis(20);
/// What a round may multiply the rate by.
const PROBING: f64 = 1.02;
const ACCELERATION: f64 = 0.01;
const CALM: Duration = Duration::from_millis(1500);
const MAX_GROWTH: f64 = 1.5;
const REORDER_MEMORY: Duration = Duration::from_secs(3);
/// A pause that empties any queue, so that a new period sees the path's own delay.
const DRAIN_SECONDS: f64 = 0.06;
/// Sending a little under a budget avoids the stalls that its hard limit would cause.
const BUDGET_PERCENT: u64 = 95;
const HEAVY_LOSS: f64 = 0.55;
/// The path's own delay is the least seen over two such periods.
const BASE_PERIOD: Duration = Duration::from_secs(15);
/// The transport's own keep-alives, which count against a budget.
const KEEP_ALIVE_BYTES_PER_SECOND: usize = 128;

#[derive(Debug, Default)]
struct Round {
    start: Duration,
    least_delay: Option<Duration>,
    delivered: usize,
    lost: usize,
    limited: bool,
}

#[derive(Debug)]
struct Control {
    rate: f64,
    starting: bool,
    was_limited: bool,
    was_late: bool,
    round: Round,
    base: [Option<Duration>; 2],
    base_since: Duration,
    /// Decaying sums of the bytes delivered and lost.
    fates: (f64, f64),
    /// What the path delivered when it last queued.
    capacity: f64,
    /// Rounds in a row with no queue, beyond that capacity.
    streak: f64,
    queued_at: Duration,
    /// The mean change from one delay to the next.
    jitter: Duration,
    last_delay: Option<Duration>,
    reordered_at: Option<Duration>,
}

impl Control {
    fn base_delay(&self) -> Duration {
        self.base
            .iter()
            .flatten()
            .min()
            .copied()
            .unwrap_or_default()
    }

    fn finish_round(&mut self, now: Duration) {
        let round = std::mem::replace(
            &mut self.round,
            Round {
                start: now,
                ..Round::default()
            },
        );
        self.was_limited = round.limited;
        let delivery = round.delivered as f64 / (now - round.start).as_secs_f64();
        self.fates.0 = self.fates.0 * 0.8 + round.delivered as f64;
        self.fates.1 = self.fates.1 * 0.8 + round.lost as f64;
        let settled = self.fates.0 + self.fates.1;
        let loss = if settled > 16.0 * FULL_DATAGRAM as f64 {
            self.fates.1 / settled
        } else {
            0.0
        };
        let base = self.base_delay();
        // A queue keeps order, so on a path that reorders, delay varies for other reasons too.
        let reorders = self
            .reordered_at
            .is_some_and(|at| now.saturating_sub(at) < REORDER_MEMORY);
        let noise = if reorders {
            self.jitter * 2
        } else {
            Duration::ZERO
        };
        let streak = std::mem::take(&mut self.streak);
        let queue = round
            .least_delay
            .map(|least| least.saturating_sub(base + noise));
        // A trickle builds no queue, and where delay is noisy, one round proves none.
        let is_busy = round.limited || round.delivered > 3 * FULL_DATAGRAM;
        let limit = if round.limited { LOW_DELAY } else { HIGH_DELAY };
        let is_late = is_busy && queue.is_some_and(|queue| queue > limit);
        let was_late = std::mem::replace(&mut self.was_late, is_late);
        match queue {
            Some(queue) if is_late && (was_late || !reorders) => {
                // One round's delivery is noisy, so only a collapse replaces what was known.
                let collapsed =
                    self.starting || delivery < self.capacity / 2.0 && queue > HIGH_DELAY;
                self.capacity = if collapsed {
                    delivery
                } else {
                    self.capacity + (delivery - self.capacity) / 4.0
                };
                (self.starting, self.queued_at) = (false, now);
                let drain = (1.0 - queue.as_secs_f64() * 3.0).max(0.6);
                self.rate = (self.capacity * drain).max(self.rate / 4.0);
            }
            _ if loss > HEAVY_LOSS && round.lost > round.delivered => {
                (self.starting, self.queued_at) = (false, now);
                self.rate *= 0.75;
            }
            Some(_) if round.limited && self.starting => self.rate *= 2.0,
            Some(_) if round.limited => {
                // Word of a queue comes late, so the rate creeps past where the last one
                // began, and speeds up only when it is well beyond.
                let calm =
                    now.saturating_sub(self.queued_at) > CALM && self.rate > self.capacity * 1.1;
                self.streak = if calm { streak + 1.0 } else { 0.0 };
                self.rate *= (PROBING + self.streak * self.streak * ACCELERATION).min(MAX_GROWTH);
            }
            _ => {}
        }
        self.rate = self.rate.clamp(MIN_RATE, MAX_RATE);
    }

    /// The most that may be unacknowledged, which stops a sender whose path has gone dark.
    fn window(&self) -> usize {
        let seconds = 1.5 * self.base_delay().as_secs_f64() + 2.0 * BURST_SECONDS;
        ((self.rate * seconds) as usize).max(8 * FULL_DATAGRAM)
    }
}

#[derive(Debug)]
pub(super) struct Pacer {
    control: Option<Control>,
    budget: Option<usize>,
    /// What was sent in the last second, kept only under a budget.
    spent: VecDeque<(Duration, usize)>,
    spent_bytes: usize,
    tokens: f64,
    refilled: Duration,
}

impl Pacer {
    pub fn new(now: Duration, rate_control: bool) -> Self {
        let control = rate_control.then(|| Control {
            rate: FIRST_RATE,
            starting: true,
            was_limited: false,
            was_late: false,
            round: Round {
                start: now,
                ..Round::default()
            },
            base: [None; 2],
            base_since: now,
            fates: (0.0, 0.0),
            capacity: 0.0,
            streak: 0.0,
            queued_at: now,
            jitter: Duration::ZERO,
            last_delay: None,
            reordered_at: None,
        });
        let tokens = FIRST_RATE * BURST_SECONDS / 2.0;
        Self {
            control,
            budget: None,
            spent: VecDeque::new(),
            spent_bytes: 0,
            tokens,
            refilled: now,
        }
    }

    pub fn set_budget(&mut self, bytes_per_second: Option<u32>) {
        self.budget =
            bytes_per_second.map(|b| (b as usize).saturating_sub(KEEP_ALIVE_BYTES_PER_SECOND));
    }

    pub fn has_budget(&self) -> bool {
        self.budget.is_some()
    }

    /// Bytes a second, or nothing if the rate is unlimited.
    pub fn rate(&self) -> Option<u64> {
        let control = self.control.as_ref().map(|control| control.rate as u64);
        control
            .into_iter()
            .chain(
                self.budget
                    .map(|budget| budget as u64 * BUDGET_PERCENT / 100),
            )
            .min()
    }

    pub fn advance(&mut self, now: Duration) {
        if let Some(control) = &mut self.control {
            // Rounds follow the path's own delay, or a long queue would slow the answer to it.
            let has_news = control.round.least_delay.is_some() || control.round.lost > 0;
            if has_news
                && now.saturating_sub(control.round.start) >= control.base_delay().max(MIN_ROUND)
            {
                control.finish_round(now);
            }
        }
        while let Some((_, size)) = self
            .spent
            .pop_front_if(|(at, _)| now.saturating_sub(*at) > SECOND)
        {
            self.spent_bytes -= size;
        }
        let elapsed = now.saturating_sub(self.refilled).as_secs_f64();
        self.refilled = self.refilled.max(now);
        if let Some(rate) = self
            .rate()
            .map(|rate| rate as f64)
            .filter(|_| elapsed > 0.0)
        {
            let burst = (rate * BURST_SECONDS).min(MAX_BURST_BYTES);
            self.tokens = (self.tokens + rate * elapsed).min(burst);
        }
    }

    /// The bytes that may be sent now. Any credit allows one whole datagram, to be paid off later.
    pub fn room(&self, bytes_in_flight: usize) -> usize {
        let paced = match self.rate() {
            None => return usize::MAX,
            Some(_) if self.tokens <= 0.0 => return 0,
            Some(_) => self.tokens as usize + FULL_DATAGRAM,
        };
        let window = self.control.as_ref().map_or(usize::MAX, Control::window);
        paced
            .min(window.saturating_sub(bytes_in_flight))
            .min(self.budget_left())
    }

    /// The bytes that can be sent without going into debt.
    pub fn credit(&self) -> usize {
        self.rate().map_or(usize::MAX, |_| self.tokens as usize)
    }

    fn budget_left(&self) -> usize {
        self.budget
            .map_or(usize::MAX, |budget| budget.saturating_sub(self.spent_bytes))
    }

    pub fn within_budget(&self, size: usize) -> bool {
        size <= self.budget_left()
    }

    pub fn spend(&mut self, now: Duration, size: usize) {
        if self.rate().is_some() {
            self.tokens -= size as f64;
        }
        if self.budget.is_some() {
            self.spent_bytes += size;
            match self.spent.back_mut() {
                Some((at, bytes)) if *at == now => *bytes += size,
                _ => self.spent.push_back((now, size)),
            }
        }
    }

    /// Says that there was more to send than the rate allowed.
    pub fn note_limited(&mut self) {
        if let Some(control) = &mut self.control {
            control.round.limited |= self
                .budget
                .is_none_or(|budget| control.rate < budget as f64);
        }
    }

    pub fn observe_delay(&mut self, now: Duration, delay: Duration) {
        let Some(control) = &mut self.control else {
            return;
        };
        if now.saturating_sub(control.base_since) >= BASE_PERIOD {
            (control.base, control.base_since) = ([None, control.base[0]], now);
            if control.was_limited {
                self.tokens = self.tokens.min(0.0) - control.rate * DRAIN_SECONDS;
            }
        }
        let change = control
            .last_delay
            .replace(delay)
            .map_or(Duration::ZERO, |last| last.abs_diff(delay));
        control.jitter = (control.jitter * 7 + change.min(SECOND)) / 8;
        for least in [&mut control.base[0], &mut control.round.least_delay] {
            *least = Some(least.map_or(delay, |least| least.min(delay)));
        }
    }

    pub fn observe_reordering(&mut self, now: Duration) {
        if let Some(control) = &mut self.control {
            control.reordered_at = Some(now);
        }
    }

    pub fn observe_delivery(&mut self, size: usize) {
        if let Some(control) = &mut self.control {
            control.round.delivered += size;
        }
    }

    pub fn observe_loss(&mut self, size: usize) {
        if let Some(control) = &mut self.control {
            control.round.lost += size;
        }
    }
}
