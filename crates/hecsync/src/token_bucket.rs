//! A limit on how often something happens.

use std::time::Duration;

/// It starts full.
#[derive(Debug, Default)]
pub(crate) struct TokenBucket {
    spent: f64,
    refilled: Duration,
}

impl TokenBucket {
    /// Refills at `rate` tokens a second up to `burst`, and says whether one is there.
    pub fn has_token(&mut self, now: Duration, rate: f64, burst: f64) -> bool {
        let earned = now.saturating_sub(self.refilled).as_secs_f64() * rate;
        (self.spent, self.refilled) = ((self.spent - earned).max(0.0), now);
        self.spent + 1.0 <= burst
    }

    pub fn spend(&mut self, tokens: f64) {
        self.spent += tokens;
    }
}
