//! The ways in which an observer can take snapshots.

use std::time::Duration;

/// How an observer takes its snapshots.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// Unreliably. Lost data is not sent again as it was: the next delta covers it.
    #[default]
    Latest,
    /// Each tick whole, reliably and in order. An observer that falls too far behind is
    /// disconnected with [`TooSlow`](crate::DisconnectReason::TooSlow).
    EveryTick,
    /// Like [`EveryTick`](Self::EveryTick), for each Nth tick, and for the one at which the server
    /// pauses or stops.
    EveryNth(u32),
    /// Whole ticks, reliably, at most one in this period, and none while the last is under way.
    Dashboard(Duration),
}
