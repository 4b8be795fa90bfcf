//! Time and heap, added up over the calls that belong to the server.

use std::{
    alloc::System,
    time::{Duration, Instant},
};

use stats_alloc::StatsAlloc;

/// What some calls cost.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub time: Duration,
    /// Bytes allocated less bytes freed.
    pub heap_growth: isize,
    pub allocations: usize,
}

impl Cost {
    /// Runs `work` and adds its cost to this one.
    pub fn add<R>(
        &mut self,
        allocator: Option<&StatsAlloc<System>>,
        work: impl FnOnce() -> R,
    ) -> R {
        let before = allocator.map(StatsAlloc::stats);
        let start = Instant::now();
        let result = work();
        self.time += start.elapsed();
        if let Some((allocator, before)) = allocator.zip(before) {
            let change = allocator.stats() - before;
            self.heap_growth += change.bytes_allocated as isize - change.bytes_deallocated as isize;
            self.allocations += change.allocations + change.reallocations;
        }
        result
    }

    /// Takes out a cost that arose within this one but is the harness's own.
    pub fn exclude(&mut self, inner: Self) {
        self.time -= inner.time;
        self.heap_growth -= inner.heap_growth;
        self.allocations -= inner.allocations;
    }
}
