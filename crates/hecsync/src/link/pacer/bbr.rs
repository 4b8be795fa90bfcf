//! Congestion control after BBR: send at the bottleneck's measured bandwidth, and probe for more.
//!
//! `docs/rate-control.md` says where it departs from BBR. Times are in seconds, and rates in bytes
//! a second.

use std::time::Duration;

use super::cadence::Cadence;
use super::congestion::{Congestion, Context};
use super::drain::Drain;
use super::loss::Tally;
use super::sampler::{Arrival, Epoch, MIN_DATAGRAMS, Sample, Sampler, SendState};
use super::{FIRST_RATE, FULL_DATAGRAM};

const FIRST_BURST: f64 = 25.6e3;
const MIN_BANDWIDTH: f64 = 12e3;
const MAX_RATE: f64 = 64e6;
const MIN_WINDOW: usize = 8 * FULL_DATAGRAM;
const WINDOW_GAIN: f64 = 1.5;
/// With no answer for this long beyond two round trips, the path is taken to be down.
const SILENCE: f64 = 1.0;
/// For how long after it was last limited a sender counts as one that sends in bursts.
const BURST_MEMORY: f64 = 3.0;

const STARTUP_GAIN: f64 = 2.77;
/// The time constant of the fastest growth, so that a short path sees no sudden burst.
const STARTUP_RISE: f64 = 0.075;
/// The gain of a probe, by how many in a row have found more bandwidth.
const UP_GAINS: [f64; 3] = [1.25, 1.5, 2.0];
/// The part of a probe's extra rate that must get through for it to count as a success.
const PROBE_SUCCESS: f64 = 0.6;
const DOWN_GAIN: f64 = 0.75;
const CRUISE_GAIN: f64 = 0.95;
/// The least time between a probe that failed and the next.
const CRUISE_SECONDS: f64 = 0.4;
/// What each second of standing queue takes off the cruising gain, and the most that it does.
const QUEUE_HEADROOM: f64 = 4.0;
const MAX_HEADROOM: f64 = 0.1;
/// How far jitter lifts the highest sample above the bandwidth, for noise as long as a sample.
const JITTER_BIAS: f64 = 0.3;
/// Cruising may lose datagrams to a bandwidth that is too high, so it counts less as random loss.
const CRUISE_LOSS_WEIGHT: f64 = 0.3;

/// The least length of a sample and of a phase.
const SPAN: f64 = 0.1;
const STARTUP_SPAN: f64 = 0.03;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Startup,
    Drain,
    Cruise,
    Up,
    Down,
}

#[derive(Debug)]
struct Phase {
    kind: Kind,
    epoch: Epoch,
    start: f64,
    datagrams: f64,
    /// The bytes that it has queued at the bottleneck, if the bandwidth is right.
    excess: f64,
}

impl Phase {
    fn new(kind: Kind, epoch: Epoch, start: f64) -> Self {
        Self {
            kind,
            epoch,
            start,
            datagrams: 0.0,
            excess: 0.0,
        }
    }
}

#[derive(Debug)]
pub(super) struct Bbr {
    phase: Phase,
    last_down: Option<Epoch>,
    /// The probe whose result is not in yet, and the bandwidth that would make it a success.
    probe: Option<(Epoch, f64)>,
    successes: usize,
    /// The highest sample in this probing cycle, and in the two before.
    max_bandwidth: [f64; 3],
    sampler: Sampler,
    congestion: Congestion,
    acks: Cadence,

    now: f64,
    /// The time between polls, and between the sender's turns to pack.
    poll: f64,
    turn: f64,
    /// When the sender last had more than it could send, and the rate at that time.
    limited_at: f64,
    limited_rate: f64,
    unanswered_since: Option<f64>,
    rate: f64,
    window: usize,
}

impl Bbr {
    pub fn new(now: f64) -> Self {
        let mut bbr = Self {
            phase: Phase::new(Kind::Startup, Epoch::default(), now),
            last_down: None,
            probe: None,
            successes: 0,
            max_bandwidth: [0.0; 3],
            sampler: Sampler::default(),
            congestion: Congestion::default(),
            acks: Cadence::default(),
            now,
            poll: 0.0,
            turn: 0.0,
            limited_at: f64::MIN,
            limited_rate: 0.0,
            unanswered_since: None,
            rate: FIRST_RATE,
            window: 0,
        };
        bbr.window = bbr.next_window();
        bbr
    }

    /// The pacing rate.
    pub fn rate(&self) -> f64 {
        self.rate
    }

    /// The most bytes that may be unacknowledged.
    pub fn window(&self) -> usize {
        self.window
    }

    pub fn jitter(&self) -> Duration {
        Duration::from_micros((self.congestion.delay.noise() / 2.0 * 1e6) as u64)
    }

    /// What may leave at once after a pause, however short the polls.
    pub fn min_burst(&self) -> f64 {
        match self.phase.kind {
            Kind::Startup => FIRST_BURST,
            _ => 0.0,
        }
    }

    fn bandwidth(&self) -> f64 {
        (self.max_bandwidth.into_iter().fold(MIN_BANDWIDTH, f64::max)).min(MAX_RATE)
    }

    fn up_gain(&self) -> f64 {
        UP_GAINS[self.successes]
    }

    /// Long enough for whole polls and datagrams, and for jitter to matter little.
    fn span(&self) -> f64 {
        let least = match self.phase.kind {
            Kind::Startup => STARTUP_SPAN,
            _ => SPAN.max(MIN_DATAGRAMS * FULL_DATAGRAM as f64 / self.bandwidth()),
        };
        (least.max(0.9 * self.poll)).max(4.0 * self.congestion.delay.noise())
    }

    fn is_silent(&self) -> bool {
        let patience = SILENCE + 2.0 * self.congestion.delay.base() + self.poll;
        (self.unanswered_since).is_some_and(|since| self.now - since > patience)
    }

    fn context(&self) -> Context {
        let is_recent = self.now - self.limited_at < BURST_MEMORY + self.congestion.delay.base();
        Context {
            now: self.now,
            bandwidth: self.bandwidth(),
            starting: self.phase.kind == Kind::Startup,
            burst_rate: if is_recent { self.limited_rate } else { 0.0 },
            span: self.span(),
            poll: self.poll,
            next_epoch: self.phase.epoch.next(),
        }
    }

    fn enter(&mut self, kind: Kind) {
        self.phase = Phase::new(kind, self.phase.epoch.next(), self.now);
        let (epoch, gain) = (self.phase.epoch, self.up_gain());
        match kind {
            Kind::Up => {
                self.probe = Some((
                    epoch,
                    self.bandwidth() * (1.0 + PROBE_SUCCESS * (gain - 1.0)),
                ));
            }
            Kind::Down => self.last_down = Some(epoch),
            _ => {}
        }
    }

    /// Moves on to the phase that is due, and renews the rate and the window.
    pub fn advance(&mut self, now: f64, poll: f64, turn: f64) {
        let elapsed = (now - self.now).max(0.0);
        (self.now, self.poll, self.turn) = (self.now.max(now), poll, turn);
        if elapsed > 0.0 {
            self.phase.excess = (self.phase.excess - self.bandwidth() * elapsed).max(0.0);
            if let Some(kind) = self.next_phase() {
                self.enter(kind);
            }
        }
        self.rate = self.next_rate(elapsed).min(MAX_RATE);
        self.window = self.next_window();
    }

    fn next_phase(&mut self) -> Option<Kind> {
        let (at, seconds) = (self.context(), self.now - self.phase.start);
        match self.phase.kind {
            Kind::Startup => None,
            Kind::Drain => {
                let (datagrams, outstanding) = (self.phase.datagrams, self.sampler.outstanding());
                let is_over = (self.congestion).end_drain(seconds, datagrams, outstanding, &at);
                is_over.then_some(Kind::Cruise)
            }
            // A sender with little to send builds no excess, and so keeps the probe's headroom.
            Kind::Up => {
                let enough = (self.up_gain() - 1.0) * at.bandwidth * at.span;
                (self.phase.excess >= enough && seconds >= at.span).then_some(Kind::Down)
            }
            Kind::Down => (seconds >= at.span).then_some(Kind::Cruise),
            Kind::Cruise => {
                let is_known = self.probe.is_none() && self.congestion.drain().is_none();
                let is_due = self.successes > 0 || seconds >= CRUISE_SECONDS;
                (is_known && is_due).then_some(Kind::Up)
            }
        }
    }

    fn next_rate(&self, elapsed: f64) -> f64 {
        let (bandwidth, congestion) = (self.bandwidth(), &self.congestion);
        // Only a rate below what arrives is sure to leave no loss but the random one.
        let delivery = bandwidth * (1.0 - congestion.loss.random());
        match self.phase.kind {
            Kind::Startup => (STARTUP_GAIN * bandwidth)
                .min(self.rate * (1.0 + elapsed / STARTUP_RISE))
                .max(FIRST_RATE),
            Kind::Drain => delivery * congestion.drain().map_or(DOWN_GAIN, Drain::gain),
            Kind::Cruise => {
                let queue = (QUEUE_HEADROOM * congestion.standing_queue()).min(MAX_HEADROOM);
                let jitter = JITTER_BIAS * congestion.delay.noise() / self.span();
                bandwidth * (CRUISE_GAIN - queue.max(jitter))
            }
            Kind::Up => bandwidth * self.up_gain(),
            Kind::Down => delivery * DOWN_GAIN,
        }
    }

    fn next_window(&self) -> usize {
        if self.is_silent() {
            return MIN_WINDOW;
        }
        let delay = &self.congestion.delay;
        let waits = self.turn + self.poll + self.acks.interval() + 2.0 * delay.noise() + SPAN;
        let window = self.rate.max(self.bandwidth()) * (WINDOW_GAIN * delay.base() + waits);
        (window as usize).max(MIN_WINDOW)
    }

    /// Says that there was more to send than the rate or the window allowed.
    pub fn note_limited(&mut self) {
        (self.limited_at, self.limited_rate) = (self.now, self.rate);
    }

    pub fn on_send(&mut self, size: usize) -> SendState {
        self.phase.excess += size as f64;
        self.phase.datagrams += 1.0;
        self.unanswered_since.get_or_insert(self.now);
        let limited = self.now - self.limited_at <= 1.5 * self.turn;
        self.sampler.on_send(size, self.phase.epoch, limited)
    }

    pub fn on_delivery(&mut self, size: usize, state: SendState, reordered: bool) {
        self.sampler.on_delivery(size, state);
        if reordered {
            self.congestion.delay.observe_reordering();
        }
    }

    pub fn on_arrival(&mut self, now: Duration, arrival: &Arrival) {
        if self.is_silent() {
            // An outage says nothing about the bandwidth.
            self.sampler.restart();
        }
        self.unanswered_since = None;
        self.acks.note(now);
        (self.congestion.delay).observe(now.as_secs_f64(), arrival.round_trip);
        let reordering = 1.5 * self.congestion.delay.noise();
        if let Some(sample) = self.sampler.on_arrival(arrival, self.span(), reordering) {
            self.on_sample(&sample);
        }
        let sampled = self.sampler.oldest_epoch();
        if let Some((_, target)) = self.probe.take_if(|(epoch, _)| sampled.is_after(*epoch)) {
            self.end_cycle(target);
        }
    }

    fn end_cycle(&mut self, target: f64) {
        let [newest, older, _] = self.max_bandwidth;
        self.successes = match newest >= target {
            true => (self.successes + 1).min(UP_GAINS.len() - 1),
            false => 0,
        };
        if newest > 0.0 {
            self.max_bandwidth = [0.0, newest, older];
        }
        self.congestion.confirm();
    }

    fn on_sample(&mut self, sample: &Sample) {
        if let Some(prior) = self.congestion.judge(sample, &self.context()) {
            self.max_bandwidth[1] = prior.bandwidth;
            self.enter(if prior.starting {
                Kind::Startup
            } else {
                Kind::Cruise
            });
        }
        if self.congestion.drain().is_some() {
            return;
        }
        self.max_bandwidth[0] = self.max_bandwidth[0].max(self.congestion.loss.bandwidth(sample));
        if !sample.limited {
            self.successes = 0;
            self.congestion.loss.forget(sample.seconds);
        }
        let weight = if sample.rate < MIN_BANDWIDTH / 2.0 && !sample.limited {
            // A trickle congests nothing, so its loss is the path's.
            1.0
        } else if let Some(cut) = self.congestion.detect(sample, &self.context()) {
            // A saturated path delivers its bandwidth, so no higher sample is true any more.
            (self.max_bandwidth, self.probe, self.successes) = ([0.0, cut, 0.0], None, 0);
            return self.enter(Kind::Drain);
        } else {
            match self.last_down {
                Some(down) if sample.epoch == down => 1.0,
                Some(down) if sample.epoch == down.next() => CRUISE_LOSS_WEIGHT,
                _ => return,
            }
        };
        self.congestion.loss.learn(Tally::of(sample), weight);
    }
}
