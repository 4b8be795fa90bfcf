//! A spell below the bandwidth after a sign of congestion, which also tests whether the sign was
//! true. Delay or loss that stays although the sender has slowed down is not of its making.

use super::loss::{MAX_RANDOM_LOSS, Tally};
use super::sampler::{Epoch, MIN_DATAGRAMS, Sample};

/// The datagrams that it takes to judge loss, and the longest wait for them in seconds.
const LOSS_DATAGRAMS: f64 = 24.0;
const MAX_LOSS_SECONDS: f64 = 1.0;
const MAX_SECONDS: f64 = 3.0;
/// The part of the expected fall in delay that shows a queue to be mostly this sender's.
const OWN_SHARE: f64 = 0.5;
/// The standard deviations by which loss must fall to leave no doubt.
const PROOF: f64 = 3.5;

#[derive(Debug, Clone, Copy)]
pub(super) struct Signs {
    /// The standing round trip in seconds, if it is too long.
    pub round_trip: Option<f64>,
    /// The latest datagrams, if too many of them were lost.
    pub loss: Option<Tally>,
}

/// What stood before a cut, and comes back if its sign was false.
#[derive(Debug, Clone, Copy)]
pub(super) struct Prior {
    pub bandwidth: f64,
    pub starting: bool,
    /// Whether a drain since then has left the question open.
    pub retried: bool,
}

#[derive(Debug)]
pub(super) struct Drain {
    epoch: Epoch,
    prior: Prior,
    /// Its round trip is kept at the longest that has stood since.
    signs: Signs,
    gain: f64,
    min_seconds: f64,
    seconds: f64,
    loss_during: Tally,
}

impl Drain {
    /// One that lasts at least `span` seconds, and until the queue above `base` should be gone.
    pub fn new(epoch: Epoch, prior: Prior, signs: Signs, base: f64, span: f64) -> Self {
        let queue = signs.round_trip.map(|round_trip| round_trip - base);
        let gain = match queue {
            None => 0.75,
            Some(..0.25) => 0.5,
            Some(_) => 0.25,
        };
        Self {
            epoch,
            prior,
            signs,
            gain,
            min_seconds: (queue.unwrap_or(0.0) / (1.0 - gain)).max(span),
            seconds: 0.0,
            loss_during: Tally::default(),
        }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn prior(&self) -> Prior {
        self.prior
    }

    pub fn gain(&self) -> f64 {
        self.gain
    }

    /// Whether it may end after `seconds` and `datagrams`. `is_backed_up` says that more is under
    /// way than the path holds.
    pub fn try_end(&mut self, seconds: f64, datagrams: f64, is_backed_up: bool) -> bool {
        self.seconds = seconds;
        let wanted = match self.signs.loss {
            Some(_) if seconds < MAX_LOSS_SECONDS => LOSS_DATAGRAMS,
            _ => MIN_DATAGRAMS,
        };
        // The queue went on growing for a round trip after the sign, which only this shows.
        let awaits_news = is_backed_up && self.loss_during.datagrams() == 0.0;
        seconds >= MAX_SECONDS || seconds >= self.min_seconds && datagrams >= wanted && !awaits_news
    }

    /// Takes in a sample from before its end, in which one round trip may be `noise` too long.
    pub fn observe(&mut self, sample: &Sample, noise: f64) {
        if let Some(peak) = &mut self.signs.round_trip {
            *peak = (peak.max(sample.min_round_trip)).max(sample.last_round_trip - noise);
        }
        if sample.epoch == self.epoch {
            self.loss_during.add(Tally::of(sample));
        }
    }

    /// Whether it sent slowly enough to prove anything. If most of it was lost, it may not have.
    pub fn is_conclusive(&self, after: &Sample) -> bool {
        let mut tally = self.loss_during;
        if tally.datagrams() < MIN_DATAGRAMS {
            tally.add(Tally::of(after));
        }
        tally.share() < MAX_RANDOM_LOSS
    }

    /// Whether the round trip fell to `after` as it would if the queue were this sender's.
    /// Nothing if delay was no sign.
    pub fn relieved_delay(&self, base: f64, after: f64) -> Option<bool> {
        let peak = self.signs.round_trip?;
        let expected = (self.seconds * (1.0 - self.gain)).min(peak - base);
        Some(peak - after >= OWN_SHARE * expected)
    }

    /// Whether loss fell at least half way to `random`. Nothing if loss was no sign.
    pub fn relieved_loss(&self, random: f64) -> Option<bool> {
        let before = self.signs.loss?.share();
        Some(self.loss_during.share() < (before + random) / 2.0)
    }

    /// Whether loss fell by more than chance explains.
    pub fn proves_loss(&self) -> bool {
        (self.signs.loss).is_some_and(|before| before.deviations_above(self.loss_during) > PROOF)
    }

    pub fn loss_during(&self) -> Tally {
        self.loss_during
    }

    /// The loss before it and during it.
    pub fn all_loss(&self) -> Tally {
        let mut tally = self.signs.loss.unwrap_or_default();
        tally.add(self.loss_during);
        tally
    }
}
