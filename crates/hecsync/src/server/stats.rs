//! What a server can say about itself and its connections.

use std::time::Duration;

use crate::ids::{FrameNumber, Tick};
use crate::link::Link;
use crate::observer::Observer;
use crate::stats::LinkStats;

/// A server's state, and the cost of its last tick.
#[derive(Debug, Default, Clone, PartialEq)]
#[non_exhaustive]
pub struct ServerStats {
    /// Replicated entities.
    pub entities: usize,
    /// Datagrams that were dropped as truncated, corrupt or for no connection.
    pub datagrams_dropped: u64,
    /// The zones, blocks and exceptions that interest looked at, over all observers. It follows
    /// what changed and what is seen, and unlike a time it is the same on every machine.
    pub interest_checks: u64,
    /// The time of each stage; zero without a [stopwatch](crate::ServerSettings::stopwatch).
    pub capture_time: Duration,
    /// See `capture_time`. This and the next are summed over the threads.
    pub interest_time: Duration,
    /// See `capture_time`. It includes acknowledgements and scheduling.
    pub pack_time: Duration,
}

/// One connection, as the server sees it. Counts run from its start.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ConnectionStats {
    /// Its round trip, loss and bytes.
    pub link: LinkStats,
    /// The ticks by which its newest acknowledged snapshot is behind. A simulation that runs
    /// faster than real time can wait for this to fall.
    pub lag_ticks: u64,
    /// Whether it is known to hold the whole of the last tick.
    pub settled: bool,
    /// Whether it is known to have every change, although perhaps not the last tick's number.
    pub at_rest: bool,
    /// The entities that it sees.
    pub visible_entities: usize,
    /// Those of the link's `backlog_bytes` that are values too large for a datagram. They are queued
    /// only as the link has room, and do not count against `max_backlog_bytes`.
    pub large_value_bytes: usize,
    /// The entities whose change of block, reliable call or final state it has yet to acknowledge.
    pub unacknowledged_entities: usize,
    /// The ticks for which its longest-waiting change has been held back.
    pub staleness_ticks: u64,
    /// The longest that any change waited for its last send, losses included.
    pub worst_staleness_ticks: u64,
    /// Snapshot bits, without the datagrams' headers.
    pub snapshot_bits: u64,
    /// Those bits by [`ComponentId::index`](crate::ComponentId::index), if
    /// [`component_stats`](crate::ServerSettings::component_stats) is set.
    pub component_bits: Vec<u64>,
}

impl ConnectionStats {
    pub(super) fn of(link: &Link, observer: &Observer, frame: FrameNumber, tick: Tick) -> Self {
        let staleness_ticks = observer.staleness(frame);
        Self {
            link: LinkStats::of(link),
            lag_ticks: observer.lag(tick),
            settled: observer.holds(tick),
            at_rest: observer.is_at_rest(),
            visible_entities: observer.visible_entities(),
            large_value_bytes: observer.paced_bytes(),
            unacknowledged_entities: observer.retained_entities(),
            staleness_ticks,
            worst_staleness_ticks: observer.stats.worst_staleness.max(staleness_ticks),
            snapshot_bits: observer.stats.snapshot_bits,
            component_bits: observer.stats.component_bits.clone(),
        }
    }
}
