//! When datagrams may leave: within a budget, and at the rate that congestion control sets.
//!
//! A frame packs all its snapshots at once, and the transport may be polled several times before
//! the next. So a frame may pack what the rate allows until then, and each poll releases its part.

mod bbr;
mod budget;
mod cadence;
mod congestion;
mod delay;
mod drain;
mod loss;
mod sampler;

use std::time::Duration;

pub(super) use sampler::{Arrival, SendState};

use bbr::Bbr;
use budget::Budget;
use cadence::Cadence;

/// Room for one full datagram with any transport's framing.
const FULL_DATAGRAM: usize = 1300;
/// Bytes a second, before anything is known of the path.
const FIRST_RATE: f64 = 256e3;
/// What a socket's buffers take in one go. Rare polls may send more, up to `MAX_BURST_RATE`.
const MAX_BURST_BYTES: f64 = 256e3;
const MAX_BURST_RATE: f64 = 16e6;
/// A burst covers this many poll intervals, so that a late poll loses nothing.
const BURST_POLLS: f64 = 1.25;
const MIN_BURST_SECONDS: f64 = 0.004;

#[derive(Debug)]
pub(super) struct Pacer {
    control: Option<Bbr>,
    budget: Option<Budget>,
    frames: Cadence,
    polls: Cadence,
    refilled: Duration,
    /// The bytes that congestion control lets leave now. Any credit allows one whole datagram.
    tokens: f64,
    /// Seconds from now to the last poll before the next frame.
    lookahead: f64,
    /// Bytes that are packed and not yet released.
    queued: usize,
}

impl Pacer {
    pub fn new(now: Duration, rate_control: bool) -> Self {
        let control = rate_control.then(|| Bbr::new(now.as_secs_f64()));
        Self {
            tokens: control.as_ref().map_or(0.0, Bbr::min_burst),
            control,
            budget: None,
            frames: Cadence::default(),
            polls: Cadence::default(),
            refilled: now,
            lookahead: 0.0,
            queued: 0,
        }
    }

    pub fn set_budget(&mut self, bytes_per_second: Option<u32>) {
        match (&mut self.budget, bytes_per_second) {
            (Some(budget), Some(limit)) => budget.set_limit(limit),
            (budget, limit) => *budget = limit.map(Budget::new),
        }
    }

    pub fn has_budget(&self) -> bool {
        self.budget.is_some()
    }

    /// Bytes a second, or nothing if the rate is unlimited.
    pub fn rate(&self) -> Option<u64> {
        let control = self.control.as_ref().map(|control| control.rate() as u64);
        let budget = self.budget.as_ref().map(Budget::rate);
        control.into_iter().chain(budget).min()
    }

    /// How much later than usual a datagram may be, because the path reorders.
    pub fn jitter(&self) -> Duration {
        (self.control.as_ref()).map_or(Duration::ZERO, Bbr::jitter)
    }

    /// Renews the allowance for a frame, which is when snapshots are packed.
    pub fn begin_frame(&mut self, now: Duration) {
        self.advance(now, |pacer| &mut pacer.frames);
    }

    /// Renews the allowance for a poll, which is when datagrams leave.
    pub fn begin_poll(&mut self, now: Duration) {
        self.advance(now, |pacer| &mut pacer.polls);
    }

    fn advance(&mut self, now: Duration, cadence: impl FnOnce(&mut Self) -> &mut Cadence) {
        if self.control.is_none() && self.budget.is_none() {
            return;
        }
        cadence(self).note(now);
        let elapsed = now.saturating_sub(self.refilled).as_secs_f64();
        self.refilled = self.refilled.max(now);
        let poll = self.polls.interval();
        let turn = self.frames.interval().max(poll);
        self.lookahead = (self.frames.remaining(now) - poll).max(0.0);
        if let Some(budget) = &mut self.budget {
            budget.refill(elapsed, turn);
            budget.slide(now, poll, self.lookahead);
        }
        if let Some(control) = &mut self.control {
            control.advance(now.as_secs_f64(), poll, turn);
            let burst = (control.rate() * (poll * BURST_POLLS).max(MIN_BURST_SECONDS))
                .min(MAX_BURST_BYTES.max(MAX_BURST_RATE * poll))
                .max(control.min_burst());
            self.tokens = (self.tokens + control.rate() * elapsed).min(burst);
        }
    }

    /// The bytes that may be packed now. Any credit allows one whole datagram, to be paid off later.
    pub fn room(&self, bytes_in_flight: usize) -> usize {
        self.control_room(bytes_in_flight).min(self.budget_room())
    }

    fn control_room(&self, bytes_in_flight: usize) -> usize {
        let Some(control) = &self.control else {
            return usize::MAX;
        };
        match self.control_credit(control) {
            0 => 0,
            credit => {
                (credit + FULL_DATAGRAM).min(control.window().saturating_sub(bytes_in_flight))
            }
        }
    }

    fn control_credit(&self, control: &Bbr) -> usize {
        (self.tokens + control.rate() * self.lookahead - self.queued as f64) as usize
    }

    fn budget_room(&self) -> usize {
        (self.budget.as_ref()).map_or(usize::MAX, |budget| budget.room(self.queued))
    }

    /// The bytes that can be packed without going into debt.
    pub fn credit(&self) -> usize {
        let control = (self.control.as_ref()).map_or(usize::MAX, |c| self.control_credit(c));
        control.min(self.budget.as_ref().map_or(usize::MAX, Budget::credit))
    }

    pub fn within_budget(&self, size: usize) -> bool {
        (self.budget.as_ref()).is_none_or(|budget| budget.allows(size))
    }

    /// Whether the budget is so low that a datagram of this size could never leave.
    pub fn exceeds_budget(&self, size: usize) -> bool {
        (self.budget.as_ref()).is_some_and(|budget| size > budget.limit())
    }

    /// Whether a datagram of this size may leave now.
    pub fn may_release(&self, size: usize) -> bool {
        (self.control.is_none() || self.tokens > 0.0) && self.within_budget(size)
    }

    /// Counts a numbered datagram that was packed. `release` or `discard` follows.
    pub fn admit(&mut self, size: usize) {
        self.queued += size;
        if let Some(budget) = &mut self.budget {
            budget.reserve(size);
        }
    }

    pub fn release(&mut self, size: usize) {
        self.queued -= size;
        if self.control.is_some() {
            self.tokens -= size as f64;
        }
        if let Some(budget) = &mut self.budget {
            budget.spend(size);
        }
    }

    pub fn discard(&mut self, size: usize) {
        self.queued -= size;
    }

    /// Counts an acknowledgement, which only a budget can hold back.
    pub fn spend_on_ack(&mut self, size: usize) {
        if let Some(budget) = &mut self.budget {
            budget.reserve(size);
            budget.spend(size);
        }
    }

    /// Dates what was released from `now`, when it really leaves.
    pub fn mark_sent(&mut self, now: Duration) {
        if let Some(budget) = &mut self.budget {
            budget.mark_sent(now);
        }
    }

    /// Says that there was more to send than `room` allowed.
    pub fn note_limited(&mut self, bytes_in_flight: usize) {
        let is_congestion = self.control_room(bytes_in_flight) <= self.budget_room();
        if let Some(control) = self.control.as_mut().filter(|_| is_congestion) {
            control.note_limited();
        }
    }

    /// Says that a numbered datagram leaves. Its `Arrival` brings the result back.
    pub fn observe_send(&mut self, size: usize) -> SendState {
        (self.control.as_mut()).map_or_else(SendState::default, |control| control.on_send(size))
    }

    /// Says that a datagram arrived, and whether a later one was acknowledged before it.
    pub fn observe_delivery(&mut self, size: usize, state: SendState, reordered: bool) {
        if let Some(control) = &mut self.control {
            control.on_delivery(size, state, reordered);
        }
    }

    /// Takes in an acknowledgement's newest datagram, after all its deliveries.
    pub fn observe_arrival(&mut self, now: Duration, arrival: &Arrival) {
        if let Some(control) = &mut self.control {
            control.on_arrival(now, arrival);
        }
    }
}
