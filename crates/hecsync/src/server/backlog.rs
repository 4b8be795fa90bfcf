//! Tells a client that is working off a burst from one that will never catch up.

use std::time::Duration;

use crate::link::{Channel, Link};
use crate::observer::Observer;

/// However well a backlog shrinks, it may not pass this many times its limit.
const BURST_FACTOR: usize = 4;
/// A backlog over its limit is measured at this interval, plus two round trips.
const INTERVAL: Duration = Duration::from_secs(1);
/// It may fail to shrink in this many intervals in a row, as a burst can span several ticks.
const MAX_STRIKES: u8 = 2;

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// What the engine itself queued in one piece, such as a whole large world, and is still owed.
    excused: usize,
    /// How much of the streams had arrived when that last rose, and when that was.
    progress: (u64, Duration),
    /// While it is over its limit: the last measurement, its time, and the strikes so far.
    excess: Option<(usize, Duration, u8)>,
}

impl Backlog {
    pub fn is_too_slow(
        &mut self,
        now: Duration,
        link: &Link,
        observer: &mut Observer,
        max: usize,
    ) -> bool {
        let behind = observer.backlog(link);
        let delivered = link.delivered(Channel::Control) + link.delivered(Channel::Bulk);
        if delivered > self.progress.0 || link.backlog() == 0 {
            self.progress = (delivered, now);
        }
        self.excused = self
            .excused
            .max(observer.take_largest_snapshot())
            .min(behind);
        let limit = max.saturating_add(self.excused);
        if behind <= limit {
            self.excess = None;
            return false;
        }
        let interval = INTERVAL + link.sender.round_trip() * 2;
        let (before, since, strikes) = self.excess.get_or_insert((behind, now, 0));
        if now.saturating_sub(*since) >= interval {
            *strikes = if behind < *before {
                0
            } else {
                strikes.saturating_add(1)
            };
            (*before, *since) = (behind, now);
        }
        let is_stalled = now.saturating_sub(self.progress.1) >= interval * 2;
        is_stalled || *strikes > MAX_STRIKES || behind > limit.saturating_mul(BURST_FACTOR)
    }
}
