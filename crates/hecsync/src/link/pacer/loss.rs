//! Tells the loss that a path has at any rate from the loss that a full queue adds.

use super::sampler::Sample;

/// A path that loses more than this is taken to be overloaded.
pub(super) const MAX_RANDOM_LOSS: f64 = 0.55;
/// The datagrams over which random loss is averaged.
const MEMORY: f64 = 200.0;
/// The time constant in seconds with which an unchecked estimate falls.
const FORGETTING: f64 = 30.0;
/// Before anything is known, the path counts as having delivered this many without loss.
const MIN_EVIDENCE: f64 = 40.0;
/// How many standard deviations above the random loss count as more than chance.
const SIGNIFICANCE: f64 = 3.0;
/// A sample that loses no more than this above the random loss ends a run of lossy ones.
const MARGIN: f64 = 0.03;

/// A number of datagrams, and how many of them were lost.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Tally {
    datagrams: f64,
    lost: f64,
}

impl Tally {
    pub fn of(sample: &Sample) -> Self {
        Self {
            datagrams: sample.datagrams,
            lost: sample.datagrams * sample.loss,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.datagrams += other.datagrams;
        self.lost += other.lost;
    }

    fn scaled(self, weight: f64) -> Self {
        Self {
            datagrams: self.datagrams * weight,
            lost: self.lost * weight,
        }
    }

    /// By how many standard deviations its share is above the other's: a two-proportion z-test.
    pub fn deviations_above(&self, other: Self) -> f64 {
        let (ours, theirs) = (self.datagrams.max(1.0), other.datagrams.max(1.0));
        let pooled = ((self.lost + other.lost) / (ours + theirs)).clamp(MARGIN, 1.0 - MARGIN);
        let variance = pooled * (1.0 - pooled) * (1.0 / ours + 1.0 / theirs);
        (self.share() - other.share()) / variance.sqrt()
    }

    pub fn datagrams(&self) -> f64 {
        self.datagrams
    }

    pub fn share(&self) -> f64 {
        self.lost / self.datagrams.max(1.0)
    }
}

#[derive(Debug, Default)]
pub(super) struct Loss {
    /// What was sent well below the bandwidth.
    random: Tally,
    /// The latest samples in a row that lost more than that, and their number.
    run: (Tally, u8),
}

impl Loss {
    pub fn random(&self) -> f64 {
        self.random.share().min(MAX_RANDOM_LOSS)
    }

    /// Takes in what was sent too slowly to fill a queue. `weight` says how sure that is.
    pub fn learn(&mut self, tally: Tally, weight: f64) {
        match self.deviations(tally) {
            // The bandwidth may have fallen. A drain will tell.
            SIGNIFICANCE.. => return,
            deviations if deviations < -SIGNIFICANCE => self.random = Tally::default(),
            _ => {}
        }
        let kept = (MEMORY.max(3.0 * tally.datagrams) / self.random.datagrams.max(1.0)).min(1.0);
        self.random = self.random.scaled(kept);
        self.random.add(tally.scaled(weight));
    }

    /// Lets the estimate fall while nothing checks it, until the loss is put to the test again.
    pub fn forget(&mut self, seconds: f64) {
        self.random.lost /= 1.0 + seconds / FORGETTING;
    }

    /// Replaces what was known of the random loss.
    pub fn relearn(&mut self, tally: Tally) {
        self.random = tally;
    }

    /// The sample's rate without what a full queue dropped of it.
    pub fn bandwidth(&self, sample: &Sample) -> f64 {
        let random = self.random();
        let chance = 0.5 * (random * (1.0 - random) / sample.datagrams).sqrt();
        sample.rate * ((1.0 - sample.loss + chance) / (1.0 - random)).min(1.0)
    }

    /// Returns the latest samples' tally, if they lost over `tolerance` of what random loss leaves.
    pub fn detect_excess(&mut self, sample: &Sample, tolerance: f64) -> Option<Tally> {
        let random = self.random();
        if sample.loss <= random + MARGIN.max(tolerance / 2.0 * (1.0 - random)) {
            self.end_run();
            return None;
        }
        let (run, samples) = &mut self.run;
        run.add(Tally::of(sample));
        *samples = samples.saturating_add(1);
        let excess = run.share() - random;
        let (run, is_large) = (*run, *samples >= 2 && excess > tolerance * (1.0 - random));
        (is_large && self.deviations(run) > SIGNIFICANCE).then_some(run)
    }

    fn deviations(&self, tally: Tally) -> f64 {
        let datagrams = self.random.datagrams.max(MIN_EVIDENCE);
        let lost = self.random() * datagrams;
        tally.deviations_above(Tally { datagrams, lost })
    }

    pub fn end_run(&mut self) {
        self.run = Default::default();
    }
}
