//! The two ways to run a benchmark.

use super::{Bench, Error, Report, Scenario, harness::Harness};

impl Bench {
    /// Joins the observers to the world at rest, then measures its ticks.
    pub fn run(&self, mut scenario: impl Scenario) -> Result<Report, Error> {
        let mut harness = Harness::new(self, &mut scenario)?;
        harness.join(&scenario)?;
        harness.set_loss(self.link.loss);
        for _ in 0..self.warm_up {
            harness.step(&mut scenario, false)?;
        }
        let samples = (0..self.ticks).map(|_| harness.step(&mut scenario, true));
        let samples = samples.collect::<Result<Vec<_>, _>>()?;
        harness.finish()?;
        Ok(harness.report(&samples))
    }

    /// Measures the whole of joining a world at rest, as if it were one tick. Each of the
    /// [`ticks`](Self::ticks) is a join of a fresh server.
    pub fn run_join<S: Scenario>(&self, mut scenario: impl FnMut() -> S) -> Result<Report, Error> {
        let mut samples = Vec::new();
        loop {
            let mut scenario = scenario();
            let mut harness = Harness::new(self, &mut scenario)?;
            harness.set_loss(self.link.loss);
            samples.push(harness.join(&scenario)?);
            harness.finish()?;
            if harness.failure.is_some() || samples.len() == self.ticks as usize {
                return Ok(harness.report(&samples));
            }
        }
    }
}
