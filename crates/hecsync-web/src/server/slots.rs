//! A cap on what peers may hold before the server knows of them, in all and for each host.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hecsync::__private::{Host, HostCounts};

/// Loopback has no such cap, as a proxy connects from there.
const MAX_PER_HOST: usize = 64;

pub(super) struct Slots {
    counts: Arc<Mutex<HostCounts>>,
    max: usize,
}

/// Dropping it frees the place.
pub(super) struct Slot(Arc<Mutex<HostCounts>>, Host);

/// These locks guard plain values, which a panic cannot leave half written.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Slots {
    pub fn new(max: usize) -> Self {
        Self {
            counts: Arc::default(),
            max,
        }
    }

    pub fn take(&self, from: SocketAddr) -> Option<Slot> {
        let (host, mut counts) = (Host::of(from), lock(&self.counts));
        if counts.total() >= self.max || counts.get(host) >= MAX_PER_HOST && !host.is_loopback() {
            return None;
        }
        counts.add(host);
        Some(Slot(Arc::clone(&self.counts), host))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        lock(&self.0).remove(self.1);
    }
}
