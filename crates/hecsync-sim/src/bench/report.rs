//! The figures of a run.

use std::time::Duration;

use super::{Bench, freshness::Lag};

/// What was measured in one tick. Counts are sums over the observers.
#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub server: Duration,
    /// The first observer's time to decode and apply.
    pub client: Duration,
    pub floor: Duration,
    pub allocations: usize,
    pub heap_bytes: isize,
    pub bytes: u64,
    pub datagrams: u64,
    pub snapshot_bits: u64,
    /// Entities and fields in the observers' worlds.
    pub entities: u64,
    pub fields: u64,
}

impl Sample {
    /// Two ticks as one: costs add up, and the state is the later one's.
    pub fn followed_by(self, next: Self) -> Self {
        Self {
            server: self.server + next.server,
            client: self.client + next.client,
            allocations: self.allocations + next.allocations,
            heap_bytes: self.heap_bytes.max(next.heap_bytes),
            bytes: self.bytes + next.bytes,
            datagrams: self.datagrams + next.datagrams,
            snapshot_bits: self.snapshot_bits + next.snapshot_bits,
            ..next
        }
    }
}

/// The figures of a run. Times are medians over the measured ticks; counts are means.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The number of ticks measured.
    pub ticks: usize,
    /// All the server's replication work in a tick: acks, capture, interest and packing.
    pub server_time: Duration,
    /// The 99th percentile of that.
    pub server_time_p99: Duration,
    /// One read of the replicated columns and one copy of the bytes sent.
    pub floor_time: Duration,
    /// One client's decoding and applying of a tick.
    pub client_time: Duration,
    /// UDP payload bytes to one observer in a tick, every header and the tag included.
    pub bytes_per_observer_tick: f64,
    /// Datagrams to one observer in a tick.
    pub datagrams_per_observer_tick: f64,
    /// Snapshot bits for each entity that an observer holds, in a tick, without datagram headers.
    pub bits_per_entity: f64,
    /// The same for each field. An array counts as its items, and a string or collection as one.
    pub bits_per_field: f64,
    /// How many ticks ago an observer last held a whole tick.
    pub staleness_ticks: f64,
    /// The most that this ever was.
    pub worst_staleness_ticks: u64,
    /// The server's tick less a replica's, as a mean over the ticks and all observers' replicas.
    pub age_ticks: f64,
    /// The most that the server and its world held at the end of any measured tick.
    /// It needs [`Bench::allocator`].
    pub server_heap_bytes: Option<usize>,
    /// How much that heap grew from the middle measured tick to the last.
    pub server_heap_growth_bytes: Option<isize>,
    /// The server's allocations in a tick. It needs [`Bench::allocator`].
    pub allocations_per_tick: Option<f64>,
    /// How many observers decoded their bytes. Each of the others was sent the same bytes as one
    /// of these, and answered as that one did.
    pub real_clients: usize,
    /// The first difference between a client and the server.
    pub failure: Option<String>,
}

impl Report {
    pub(super) fn new(
        bench: &Bench,
        samples: &[Sample],
        lag: Lag,
        real_clients: usize,
        failure: Option<String>,
    ) -> Self {
        let quantile = |share: f64, time: fn(&Sample) -> Duration| {
            let mut times: Vec<_> = samples.iter().map(time).collect();
            times.sort_unstable();
            times[((times.len() - 1) as f64 * share).round() as usize]
        };
        let total = |count: fn(&Sample) -> u64| samples.iter().map(count).sum::<u64>() as f64;
        let observer_ticks = (samples.len() * bench.observers) as f64;
        let bits = total(|sample| sample.snapshot_bits);
        let heap = |index: usize| samples[index].heap_bytes;
        let is_counted = bench.allocator.is_some();
        Self {
            ticks: samples.len(),
            server_time: quantile(0.5, |sample| sample.server),
            server_time_p99: quantile(0.99, |sample| sample.server),
            floor_time: quantile(0.5, |sample| sample.floor),
            client_time: quantile(0.5, |sample| sample.client),
            bytes_per_observer_tick: total(|sample| sample.bytes) / observer_ticks,
            datagrams_per_observer_tick: total(|sample| sample.datagrams) / observer_ticks,
            bits_per_entity: bits / total(|sample| sample.entities).max(1.0),
            bits_per_field: bits / total(|sample| sample.fields).max(1.0),
            staleness_ticks: lag.staleness as f64 / observer_ticks,
            worst_staleness_ticks: lag.worst_staleness,
            age_ticks: lag.age as f64 / lag.replicas.max(1) as f64,
            server_heap_bytes: is_counted
                .then(|| (0..samples.len()).map(heap).fold(0, isize::max) as usize),
            server_heap_growth_bytes: is_counted
                .then(|| heap(samples.len() - 1) - heap(samples.len() / 2)),
            allocations_per_tick: is_counted
                .then(|| total(|sample| sample.allocations as u64) / samples.len() as f64),
            real_clients,
            failure,
        }
    }

    /// Whether the clients equalled the server: at every tick on a clean link, under loss or a
    /// budget at every tick that they held whole, and at the end. They also ran the right RPCs.
    pub fn is_verified(&self) -> bool {
        self.failure.is_none()
    }
}
