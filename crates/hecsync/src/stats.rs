//! The figures that both ends have of a link.

use std::time::Duration;

use crate::link::Link;

/// One end's measurements of its link. Counts run from the connection's start.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct LinkStats {
    /// The network's round trip, without the time that the peer takes to answer: the mean of recent
    /// samples. It is 250 ms until there is one.
    pub round_trip: Duration,
    /// The share of recent datagrams from the server that was lost.
    pub loss: f32,
    /// Bytes sent, with the transport's overhead.
    pub bytes_sent: u64,
    /// Bytes received, without it.
    pub bytes_received: u64,
    /// Datagrams sent.
    pub datagrams_sent: u64,
    /// Datagrams that were dropped as truncated, corrupt or undecodable.
    pub datagrams_dropped: u64,
    /// Unreliable messages and RPCs that were dropped unsent, as too many waited for the send rate.
    pub unreliable_dropped: u64,
    /// Reliable bytes that await acknowledgement.
    pub backlog_bytes: usize,
    /// The bytes a second that may be sent now, if there is a limit.
    pub send_rate: Option<u64>,
}

impl LinkStats {
    pub(crate) fn of(link: &Link) -> Self {
        Self {
            round_trip: link.sender.network_round_trip(),
            loss: link.sender.loss(),
            bytes_sent: link.sender.bytes_sent(),
            bytes_received: link.counters.bytes_received,
            datagrams_sent: link.sender.datagrams_sent(),
            datagrams_dropped: link.counters.datagrams_dropped,
            unreliable_dropped: link.counters.unreliable_dropped,
            backlog_bytes: link.backlog(),
            send_rate: link.sender.rate(),
        }
    }
}
