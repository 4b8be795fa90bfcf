//! When a busy server lets datagrams gather in its socket, in place of waking for each.

use std::time::Duration;

/// The most that this adds to a datagram's delay, but for the system's timer slack.
const PAUSE: Duration = Duration::from_millis(1);
/// With fewer peers there is little to save, and a quick exchange with one would be slowed.
const MIN_PEERS: usize = 16;

#[derive(Default)]
pub(super) struct Moderation {
    received: u64,
    /// Datagrams that are read before this time show a steady stream.
    busy_until: Duration,
}

impl Moderation {
    /// How long to leave the socket alone, after a poll that brought the total to `received`.
    pub fn pause(&mut self, now: Duration, received: u64, peers: usize) -> Option<Duration> {
        // A timer on Windows can take 16 ms.
        if std::mem::replace(&mut self.received, received) == received || cfg!(windows) {
            return None;
        }
        let pause = (peers >= MIN_PEERS && now < self.busy_until).then_some(PAUSE);
        self.busy_until = now + pause.unwrap_or_default() + PAUSE / 2;
        pause
    }
}

#[cfg(all(test, not(windows)))]
mod tests {
    use super::*;

    /// The polls that read 1,000 datagrams, one every `gap`, and the longest that one waited.
    fn polls(gap: Duration, peers: usize) -> (u32, Duration) {
        let (mut moderation, mut awake_at) = (Moderation::default(), Duration::ZERO);
        let (mut read, mut polls, mut longest) = (0, 0, Duration::ZERO);
        while read < 1000 {
            let arrival = gap * (read + 1);
            let now = awake_at.max(arrival);
            longest = longest.max(now - arrival);
            (read, polls) = ((now.as_nanos() / gap.as_nanos()) as u32, polls + 1);
            awake_at = now + (moderation.pause(now, read.into(), peers)).unwrap_or_default();
        }
        (polls, longest)
    }

    #[test]
    fn only_a_steady_stream_from_many_peers_waits_and_never_for_over_a_pause() {
        let (dense, sparse) = (Duration::from_micros(50), Duration::from_millis(2));
        let (count, longest) = polls(dense, 256);
        assert!(count <= 52 && longest <= PAUSE, "{count}, {longest:?}");
        assert_eq!(polls(sparse, 256), (1000, Duration::ZERO));
        assert_eq!(polls(dense, 2), (1000, Duration::ZERO));
    }
}
