//! The sizes of the engine's own queues. Tests shrink them, and count how often each is full.

use std::sync::atomic::{AtomicU64, Ordering};

/// The size of one queue or table.
#[derive(Debug)]
pub struct QueueLimit {
    max: usize,
    reached: AtomicU64,
}

impl QueueLimit {
    /// A limit that has not been reached yet.
    pub const fn new(max: usize) -> Self {
        let reached = AtomicU64::new(0);
        Self { max, reached }
    }

    /// The most that is allowed.
    pub fn max(&self) -> usize {
        self.max
    }

    /// How often anything has waited, or was dropped, because of it.
    #[cfg(feature = "fuzzing")]
    pub fn times_reached(&self) -> u64 {
        self.reached.load(Ordering::Relaxed)
    }

    pub(crate) fn is_reached(&self, used: usize) -> bool {
        if cfg!(feature = "fuzzing") && used >= self.max {
            self.reached.fetch_add(1, Ordering::Relaxed);
        }
        used >= self.max
    }
}

/// The limits that are no settings.
#[derive(Debug)]
pub struct QueueLimits {
    /// Messages that wait for the game. Past it, datagrams are left unacknowledged.
    pub inbox_messages: QueueLimit,
    /// The same in bytes.
    pub inbox_bytes: QueueLimit,
    /// Segments of one stream that are under way to a client, and so what it holds out of order.
    pub downstream_segments: QueueLimit,
    /// The same to a server, which holds them for each of its clients.
    pub upstream_segments: QueueLimit,
    /// Unreliable messages that wait for the send rate. Past it, the oldest is dropped.
    pub queued_unreliable: QueueLimit,
    /// Unreliable messages that wait for their entity or a scene. Past it, the oldest is dropped.
    pub held_unreliable: QueueLimit,
    /// Snapshot datagrams that wait for a `receive` call. Later ones count as lost.
    pub waiting_snapshots: QueueLimit,
    /// Bytes of the bulk stream that are not sent yet. Past it, large values wait.
    pub bulk_bytes: QueueLimit,
    /// Entity records that are not sent yet. Past it, spawns wait.
    pub unsent_records: QueueLimit,
    /// Removals that a client remembers. Past it, older datagrams count as lost.
    pub tombstones: QueueLimit,
    /// Reliable bytes under way from a client. Past it, its writes wait.
    pub write_backlog_bytes: QueueLimit,
    /// One message of writes. Past it, another is begun.
    pub write_batch_bytes: QueueLimit,
}

/// What every server and client has outside tests.
pub static DEFAULT_LIMITS: QueueLimits = QueueLimits {
    inbox_messages: QueueLimit::new(65_536),
    inbox_bytes: QueueLimit::new(8 << 20),
    downstream_segments: QueueLimit::new(16_384),
    upstream_segments: QueueLimit::new(2048),
    queued_unreliable: QueueLimit::new(1024),
    held_unreliable: QueueLimit::new(1024),
    waiting_snapshots: QueueLimit::new(8192),
    bulk_bytes: QueueLimit::new(2 << 20),
    unsent_records: QueueLimit::new(1024),
    tombstones: QueueLimit::new(65_536),
    write_backlog_bytes: QueueLimit::new(16 << 10),
    write_batch_bytes: QueueLimit::new(32 << 10),
};
