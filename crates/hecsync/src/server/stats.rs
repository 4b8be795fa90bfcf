//! What a server can say about itself and its connections.

use std::time::Duration;

use super::Server;
use crate::ids::ConnectionId;
use crate::stats::LinkStats;

/// A server's state, and the cost of its last tick.
#[derive(Debug, Default, Clone, PartialEq)]
#[non_exhaustive]
pub struct ServerStats {
    /// Replicated entities.
    pub entities: usize,
    /// Datagrams that were dropped as truncated, corrupt or for no connection.
    pub datagrams_dropped: u64,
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

impl Server {
    /// The server's own figures.
    pub fn stats(&self) -> ServerStats {
        let dropped: u64 = self
            .connections
            .iter()
            .map(|c| c.link.counters.datagrams_dropped)
            .sum();
        let datagrams_dropped = self.stats.datagrams_dropped + dropped;
        ServerStats {
            entities: self.capture.len(),
            datagrams_dropped,
            ..self.stats.clone()
        }
    }

    /// The figures of an accepted connection. Linear in what it sees.
    pub fn connection_stats(&self, connection: ConnectionId) -> Option<ConnectionStats> {
        let (link, session) = self.session(connection).ok()?;
        let observer = &session.observer;
        let staleness_ticks = observer.staleness(self.capture.frame);
        Some(ConnectionStats {
            link: LinkStats::of(link),
            lag_ticks: observer.lag(self.tick),
            settled: observer.holds(self.tick),
            at_rest: observer.is_at_rest(),
            visible_entities: observer.visible_entities(),
            staleness_ticks,
            worst_staleness_ticks: observer.tally.worst_staleness.max(staleness_ticks),
            snapshot_bits: observer.tally.snapshot_bits,
            component_bits: observer.tally.component_bits.clone(),
        })
    }
}
