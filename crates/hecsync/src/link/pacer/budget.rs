//! A limit on the bytes that leave in any second.

use std::collections::VecDeque;
use std::time::Duration;

use super::FULL_DATAGRAM;

const SECOND: Duration = Duration::from_secs(1);
/// The transport's own keep-alives, which count against a budget.
const KEEP_ALIVE_BYTES_PER_SECOND: usize = 128;
/// Sending a little under the limit avoids the stalls that reaching it would cause.
const TARGET_PERCENT: u64 = 95;
const MIN_BURST_SECONDS: f64 = 0.1;
/// Polls further apart than this would lose too much by waiting out a second's last instant.
const RARE_POLL_SECONDS: f64 = 0.125;
/// Sends closer together than this share an entry, which bounds the table.
const RESOLUTION: Duration = Duration::from_millis(1);

/// A token bucket spreads the bytes over the second, and a sliding window enforces the limit.
#[derive(Debug)]
pub(super) struct Budget {
    limit: usize,
    tokens: f64,
    /// What left in the last second, and when.
    spent: VecDeque<(Duration, usize)>,
    /// When the newest entry was begun.
    newest_since: Duration,
    /// The sum of `spent` and `undated`.
    spent_bytes: usize,
    /// What waits for the transport, and is dated when that takes it.
    undated: usize,
    /// The part of `spent` that leaves the window before the next frame.
    expiring: usize,
}

impl Budget {
    pub fn new(bytes_per_second: u32) -> Self {
        let mut budget = Self {
            limit: 0,
            tokens: 0.0,
            spent: VecDeque::new(),
            newest_since: Duration::ZERO,
            spent_bytes: 0,
            undated: 0,
            expiring: 0,
        };
        budget.set_limit(bytes_per_second);
        budget.tokens = budget.rate() as f64 * MIN_BURST_SECONDS;
        budget
    }

    pub fn set_limit(&mut self, bytes_per_second: u32) {
        self.limit = (bytes_per_second as usize).saturating_sub(KEEP_ALIVE_BYTES_PER_SECOND);
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn rate(&self) -> u64 {
        self.limit as u64 * TARGET_PERCENT / 100
    }

    /// Adds `elapsed` seconds of tokens, for a sender that gets its turn every `interval` seconds.
    pub fn refill(&mut self, elapsed: f64, interval: f64) {
        let rate = self.rate() as f64;
        self.tokens = (self.tokens + rate * elapsed).min(rate * interval.max(MIN_BURST_SECONDS));
    }

    /// Moves the window to `now`. `lookahead` is how long a datagram may wait for it to move on.
    pub fn slide(&mut self, now: Duration, poll_interval: f64, lookahead: f64) {
        let has_left = |at: Duration| match now.saturating_sub(at) {
            SECOND => poll_interval > RARE_POLL_SECONDS,
            age => age > SECOND,
        };
        while let Some((_, size)) = self.spent.pop_front_if(|(at, _)| has_left(*at)) {
            self.spent_bytes -= size;
        }
        // When the next frame is near, it can pack fresher data instead.
        let lookahead = if lookahead > MIN_BURST_SECONDS {
            lookahead
        } else {
            0.0
        };
        self.expiring = (self.spent.iter())
            .take_while(|(at, _)| now.saturating_sub(*at).as_secs_f64() + lookahead > 1.0)
            .map(|(_, size)| size)
            .sum();
    }

    /// The bytes that may be packed now, beyond the `queued` ones.
    pub fn room(&self, queued: usize) -> usize {
        if self.tokens <= 0.0 {
            return 0;
        }
        let used = self.spent_bytes - self.expiring + queued;
        (self.credit().saturating_add(FULL_DATAGRAM)).min(self.limit.saturating_sub(used))
    }

    pub fn credit(&self) -> usize {
        self.tokens as usize
    }

    /// Whether `size` bytes may leave now.
    pub fn allows(&self, size: usize) -> bool {
        size <= self.limit.saturating_sub(self.spent_bytes)
    }

    /// Counts a datagram that was packed.
    pub fn reserve(&mut self, size: usize) {
        self.tokens -= size as f64;
    }

    /// Counts a datagram that goes to the transport.
    pub fn spend(&mut self, size: usize) {
        self.spent_bytes += size;
        self.undated += size;
    }

    pub fn mark_sent(&mut self, now: Duration) {
        let size = std::mem::take(&mut self.undated);
        match self.spent.back_mut() {
            _ if size == 0 => {}
            Some((at, bytes)) if now.saturating_sub(self.newest_since) < RESOLUTION => {
                (*at, *bytes) = (now.max(*at), *bytes + size);
            }
            _ => {
                self.spent.push_back((now, size));
                self.newest_since = now;
            }
        }
    }
}
