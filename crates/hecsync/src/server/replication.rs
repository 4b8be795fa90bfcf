//! Runs the observers' stages of a frame, on one thread or on several, and times the stages.

use std::time::Duration;

use rayon::prelude::*;
use tracing::{Span, debug_span};

use super::connections::Connections;
use super::session::Session;
use super::stats::ServerStats;
use crate::capture::Capture;
use crate::delivery::Delivery;
use crate::ids::FrameNumber;
use crate::link::Link;
use crate::observer::Frame;

/// The history's size is checked once in this many frames.
const HISTORY_INTERVAL: u64 = 16;

#[derive(Default)]
pub(crate) struct Replication {
    stopwatch: Option<fn() -> Duration>,
    /// The stage times of the last frame.
    pub times: ServerStats,
    /// Scratch space: each observer's rank, and its connection's index.
    order: Vec<(u64, usize)>,
}

impl Replication {
    pub(super) fn new(stopwatch: Option<fn() -> Duration>) -> Self {
        Self {
            stopwatch,
            ..Self::default()
        }
    }

    /// The time since `start`, which is an earlier result or zero.
    pub fn elapsed(&self, start: Duration) -> Duration {
        (self.stopwatch).map_or(Duration::ZERO, |now| now().saturating_sub(start))
    }

    /// Runs interest, schedule and pack for every observer, in an order that keeps the blocks
    /// that they share in the cache.
    pub(super) fn pack(&mut self, connections: &mut Connections, frame: &Frame<'_>) {
        let span = Span::current();
        let add = |a: [Duration; 2], b: [Duration; 2]| [a[0] + b[0], a[1] + b[1]];
        [self.times.interest_time, self.times.pack_time] = if frame.parallel {
            let mut sessions: Vec<_> = connections.sessions_mut().collect();
            sessions.sort_unstable_by_key(|(_, session)| session.observer.rank());
            let pack = |session| self.pack_one(session, frame, &span);
            (sessions.into_par_iter().map(pack)).reduce(Default::default, add)
        } else {
            self.order.clear();
            for (index, connection) in connections.all().iter().enumerate() {
                let rank = connection.session().map(|(_, s)| s.observer.rank());
                self.order.extend(rank.map(|rank| (rank, index)));
            }
            self.order.sort_unstable();
            let pack = |index| Some(self.pack_one(connections.session_at(index)?, frame, &span));
            let indices = self.order.iter().map(|&(_, index)| index);
            indices.filter_map(pack).fold(Default::default(), add)
        };
    }

    /// One observer goes through all its stages at once, while its views are in the cache.
    /// Returns the time of interest, and that of the rest.
    fn pack_one(
        &self,
        (link, session): (&mut Link, &mut Session),
        frame: &Frame<'_>,
        span: &Span,
    ) -> [Duration; 2] {
        let (observer, start) = (&mut session.observer, self.elapsed(Duration::ZERO));
        link.expire(frame.now);
        // Whole frames keep their order behind a scene, so they need not wait for the client.
        let is_client_loading = session.loads > 0 && observer.delivery == Delivery::Latest;
        observer.loading = frame.loading || is_client_loading;
        observer.process_acks(link, frame.number());
        let acked = self.elapsed(Duration::ZERO);
        debug_span!(parent: span, "interest").in_scope(|| observer.update_interest(frame));
        let interest = self.elapsed(acked);
        debug_span!(parent: span, "pack").in_scope(|| observer.pack(frame, link));
        [interest, self.elapsed(start + interest)]
    }
}

/// Sends more of the last frame to the observers that it had no room for.
pub(super) fn resume(connections: &mut Connections, frame: &Frame<'_>) {
    for (link, session) in connections
        .sessions_mut()
        .filter(|(_, s)| s.observer.is_starved())
    {
        link.expire(frame.now);
        session.observer.process_acks(link, frame.number());
        session.observer.resume(frame, link);
    }
}

/// Gives the connections that ended before this frame their last calls, and closes their links.
pub(super) fn finish_endings(connections: &mut Connections, frame: &Frame<'_>) {
    for connection in connections.all_mut() {
        connection.finish_ending(frame.now, |link, session| {
            session.observer.process_acks(link, frame.number());
            session.observer.update_interest(frame);
            session.observer.pack_last_calls(frame, link);
        });
    }
}

/// Drops old baselines while the versions that they keep alive take over `max_bytes`.
pub(super) fn limit_history(capture: &Capture, connections: &mut Connections, max_bytes: usize) {
    if capture.frame.0.is_multiple_of(HISTORY_INTERVAL) && capture.history_bytes() > max_bytes {
        let oldest = FrameNumber(capture.frame.0 - HISTORY_INTERVAL / 2);
        for (_, session) in connections.sessions_mut() {
            session.observer.forget_before(capture, oldest);
        }
    }
}
