//! What a seed puts the engine under, and how often each limit and each kind of end was reached.

use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use hecsync::__private::{QueueLimit, QueueLimits};

/// One seed in this many has a crowd: an archetype whose columns are scanned by several tasks, as
/// each task takes 8,192 rows.
const CROWD_INTERVAL: u64 = 20;

pub static SMALL: QueueLimits = QueueLimits {
    inbox_messages: QueueLimit::new(12),
    inbox_bytes: QueueLimit::new(6000),
    downstream_segments: QueueLimit::new(8),
    upstream_segments: QueueLimit::new(4),
    queued_unreliable: QueueLimit::new(16),
    held_unreliable: QueueLimit::new(8),
    waiting_snapshots: QueueLimit::new(24),
    bulk_bytes: QueueLimit::new(2000),
    unsent_records: QueueLimit::new(24),
    tombstones: QueueLimit::new(400),
    write_backlog_bytes: QueueLimit::new(2000),
    write_batch_bytes: QueueLimit::new(70),
};

#[derive(Debug, Clone, Copy)]
pub struct Pressure {
    pub crowd: bool,
    /// Whether the engine's queues have the [`SMALL`] sizes.
    pub small_limits: bool,
    /// The entities that are replaced in each tick, and that change archetype. Every client then
    /// has a budget that this passes.
    pub churn: usize,
    /// Whether `max_backlog_bytes` is low enough to drop clients.
    pub short_backlog: bool,
    pub scenes: bool,
    /// Whether the history ends with a stop in mid-play.
    pub stop: bool,
}

impl Pressure {
    pub fn new(seed: u64, random: &mut Rng) -> Self {
        let crowd = seed % CROWD_INTERVAL == CROWD_INTERVAL - 1;
        let mut one_in = |n| random.u8(..n) == 0 && !crowd;
        let (small_limits, churns) = (one_in(2), one_in(4));
        Self {
            crowd,
            small_limits,
            short_backlog: one_in(6),
            scenes: one_in(5),
            stop: one_in(5),
            churn: if churns { random.usize(10..30) } else { 0 },
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum End {
    Left,
    Kicked,
    Stopped,
    TooSlow,
}

static ENDS: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

impl End {
    pub fn count(self) {
        ENDS[self as usize].fetch_add(1, Ordering::Relaxed);
    }
}

/// How often each was reached by all histories so far.
pub fn counts() -> Vec<(String, u64)> {
    macro_rules! each_limit {
        ($($name:ident)*) => {{
            // A new limit must be listed before this compiles.
            let QueueLimits { $($name),* } = &SMALL;
            [$((stringify!($name).to_string(), $name.times_reached())),*]
        }};
    }
    let limits = each_limit!(
        inbox_messages inbox_bytes downstream_segments upstream_segments queued_unreliable
        held_unreliable waiting_snapshots bulk_bytes unsent_records tombstones
        write_backlog_bytes write_batch_bytes
    );
    let ends = [End::Left, End::Kicked, End::Stopped, End::TooSlow].map(|end| {
        (
            format!("{end:?}"),
            ENDS[end as usize].load(Ordering::Relaxed),
        )
    });
    limits.into_iter().chain(ends).collect()
}
