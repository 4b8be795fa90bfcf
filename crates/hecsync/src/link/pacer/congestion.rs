//! Finds signs of congestion in samples, and judges each by the drain that follows it.
//! Times are in seconds, and rates in bytes a second.

use super::delay::Delay;
use super::drain::{Drain, Prior, Signs};
use super::loss::Loss;
use super::sampler::{Epoch, Sample};
use super::{FIRST_RATE, FULL_DATAGRAM};

/// Delay that stays above this is a sign of congestion.
const MAX_QUEUE: f64 = 0.03;
/// The loss beyond random loss that is one. A rate that still grows has had no chance to learn
/// the random loss, and its overshoot loses far more.
const LOSS_TOLERANCE: f64 = 0.08;
const STARTUP_LOSS_TOLERANCE: f64 = 0.45;
/// How often startup goes on after loss that chance could explain.
const MAX_RESTARTS: u8 = 2;
/// For how long delay is no sign after a queue proved to be another flow's: seconds, or round
/// trips if that is longer.
const COMPETING_SECONDS: f64 = 3.0;
const COMPETING_ROUND_TRIPS: f64 = 4.0;
/// What loss leaves of the bandwidth, at least, while another flow keeps a queue.
const COMPETING_BETA: f64 = 0.8;
/// The most of another flow's queue that counts towards `standing_queue`.
const MAX_FOREIGN_QUEUE: f64 = 0.01;
/// A sample that left at less than this share of the sender's bursts is mostly pauses.
const BURSTY: f64 = 0.35;
/// A queue grows fast if it adds this share of the time that passes.
const FAST_GROWTH: f64 = 0.3;

/// The controller's state at the time of a sample.
#[derive(Debug, Clone, Copy)]
pub(super) struct Context {
    pub now: f64,
    pub bandwidth: f64,
    pub starting: bool,
    /// The rate at which the sender has lately sent its bursts.
    pub burst_rate: f64,
    /// The length of a sample, and the time between polls.
    pub span: f64,
    pub poll: f64,
    /// The number that the next phase would have.
    pub next_epoch: Epoch,
}

impl Context {
    /// What a datagram waits at an idle bottleneck, for itself and for a rare poll's burst.
    fn own_delay(&self) -> f64 {
        FULL_DATAGRAM as f64 / self.bandwidth + (self.poll - MAX_QUEUE).max(0.0)
    }
}

#[derive(Debug, Default)]
pub(super) struct Congestion {
    pub delay: Delay,
    pub loss: Loss,
    /// The last sample's bandwidth, and whether it met a queue.
    previous: (f64, bool),
    /// From a sign until the first sample after its drain.
    drain: Option<Drain>,
    /// What stood before a drain that left the question open. The next drain may still undo to it.
    unconfirmed: Option<Prior>,
    /// The first phase after a cut was undone, until a sample of it is in.
    undone: Option<Epoch>,
    competing_until: f64,
    restarts: u8,
    standing_queue: f64,
}

impl Congestion {
    pub fn drain(&self) -> Option<&Drain> {
        self.drain.as_ref()
    }

    /// Whether the drain may end after `seconds`, having sent `datagrams`, with `outstanding`
    /// bytes under way.
    pub fn end_drain(
        &mut self,
        seconds: f64,
        datagrams: f64,
        outstanding: f64,
        at: &Context,
    ) -> bool {
        let path = self.delay.base() + self.delay.noise() + 2.0 * at.poll + MAX_QUEUE;
        let is_backed_up = outstanding > at.bandwidth * path + FULL_DATAGRAM as f64;
        (self.drain.as_mut()).is_none_or(|drain| drain.try_end(seconds, datagrams, is_backed_up))
    }

    /// The queue that the last sample met throughout.
    pub fn standing_queue(&self) -> f64 {
        self.standing_queue
    }

    /// Says that a probe has passed without a sign, so that all cuts before it stand.
    pub fn confirm(&mut self) {
        self.unconfirmed = None;
    }

    /// The delay above the base that is no sign of congestion.
    fn max_queue(&self, at: &Context) -> f64 {
        MAX_QUEUE + at.own_delay() + self.delay.noise() + self.delay.foreign() / 2.0
    }

    /// Takes in a sample while no drain is open. After a sign it opens one for the next phase, and
    /// returns the bandwidth to cut to.
    pub fn detect(&mut self, sample: &Sample, at: &Context) -> Option<f64> {
        let standing = sample.min_round_trip - self.delay.base() - at.own_delay();
        self.standing_queue = standing.max(0.0) + self.delay.foreign().min(MAX_FOREIGN_QUEUE);
        if at.now < self.competing_until {
            self.delay.rebase(sample.min_round_trip);
        }
        // What left before a cut was undone would make for too deep a cut.
        self.undone.take_if(|epoch| !epoch.is_after(sample.epoch));
        if self.undone.is_some() {
            return None;
        }
        let tolerance = match at.starting && sample.limited {
            true => STARTUP_LOSS_TOLERANCE,
            false => LOSS_TOLERANCE,
        };
        let loss = self.loss.detect_excess(sample, tolerance);
        let queue = sample.min_round_trip - self.delay.base();
        let (latest, is_queued) = (self.loss.bandwidth(sample), queue > self.max_queue(at));
        let (before, was_queued) = std::mem::replace(&mut self.previous, (latest, is_queued));
        let round_trip =
            (is_queued && (was_queued || loss.is_some())).then_some(sample.min_round_trip);
        if round_trip.is_none() && loss.is_none() {
            return None;
        }
        self.open_drain(Signs { round_trip, loss }, at);
        // One sample is noisy, but after a steep fall only the latest is of the new path.
        let measured = match latest < before / 2.0 {
            true => latest,
            false => latest.max(before),
        };
        // The mean over bursts and pauses is no measure of the path, but the share that got
        // through is. Only loss can be due to a rate that no sample has shown yet.
        let bursts = match round_trip {
            None if at.starting => at.burst_rate.min(at.bandwidth.max(FIRST_RATE)),
            _ => at.burst_rate.min(at.bandwidth),
        };
        let measured = match sample.send_rate < BURSTY * bursts {
            true => measured.max(bursts * latest / sample.send_rate),
            false => measured,
        };
        // Beside a loss-based flow, loss comes in bursts that say little about a fair share.
        Some(
            match round_trip.is_none() && self.delay.foreign() > MAX_QUEUE {
                true => measured.max(COMPETING_BETA * at.bandwidth),
                false => measured,
            },
        )
    }

    fn open_drain(&mut self, signs: Signs, at: &Context) {
        let prior = self.unconfirmed.take().unwrap_or(Prior {
            bandwidth: at.bandwidth,
            starting: at.starting,
            retried: false,
        });
        self.previous = (0.0, false);
        self.loss.end_run();
        self.drain = Some(Drain::new(
            at.next_epoch,
            prior,
            signs,
            self.delay.base(),
            at.span,
        ));
    }

    /// Gives the open drain a sample. The first from after it decides: if the drain relieved
    /// nothing, this returns what the next phase should go back to.
    pub fn judge(&mut self, sample: &Sample, at: &Context) -> Option<Prior> {
        let noise = self.delay.noise() + at.poll / 2.0;
        let Some(drain) = (self.drain).take_if(|drain| sample.epoch.is_after(drain.epoch())) else {
            self.drain.as_mut()?.observe(sample, noise);
            return None;
        };
        let (prior, round_trip) = (drain.prior(), sample.min_round_trip);
        let delay_fell = drain.relieved_delay(self.delay.base(), round_trip);
        let loss_fell = drain.relieved_loss(self.loss.random());

        // The cut may have come before a fall in the bandwidth was seen in full.
        let is_growing = sample.last_round_trip - round_trip > FAST_GROWTH * sample.seconds + noise;
        let is_open = !drain.is_conclusive(sample)
            || delay_fell == Some(false) && is_growing && !prior.retried;
        let is_left =
            delay_fell == Some(true) && round_trip - self.delay.base() > self.max_queue(at);
        if is_open || is_left {
            self.unconfirmed = Some(Prior {
                retried: true,
                ..prior
            });
            return None;
        }
        if delay_fell == Some(false) {
            self.delay.rebase(round_trip);
            self.competing_until =
                at.now + COMPETING_SECONDS.max(COMPETING_ROUND_TRIPS * round_trip);
        }
        self.learn_loss(&drain, loss_fell);

        // An early end of startup costs much, so the first few times loss must be beyond doubt.
        let starting = prior.starting && delay_fell.is_none();
        if starting
            && loss_fell == Some(true)
            && !drain.proves_loss()
            && self.restarts < MAX_RESTARTS
        {
            self.restarts += 1;
        } else if delay_fell == Some(true) || loss_fell == Some(true) {
            return None;
        }
        self.undone = Some(at.next_epoch);
        Some(Prior { starting, ..prior })
    }

    fn learn_loss(&mut self, drain: &Drain, loss_fell: Option<bool>) {
        let during = drain.loss_during();
        match loss_fell {
            Some(false) => self.loss.relearn(drain.all_loss()),
            // In startup, nothing has measured the random loss before.
            Some(true) if drain.prior().starting => self.loss.relearn(during),
            _ => self.loss.learn(during, 1.0),
        }
    }
}
