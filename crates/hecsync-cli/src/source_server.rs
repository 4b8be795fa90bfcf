//! A source on a server: when it ticks, whom it waits for, and how it ends.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use hecsync::{
    Approval, ConnectionId, ConnectionRequest, Delivery, Interest, ServerEvent, ServerSettings,
    UdpServer, Viewpoint, hecs::World,
};

use crate::{
    components::{Metres, SourceInfo},
    metrics::MetricsPage,
    source::Source,
    transport::ServerTransport,
};

/// The longest that a loop sleeps before it looks at the network again.
pub const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A node wakes for all that arrives, and at this interval to look for Ctrl-C.
const NODE_WAKE_INTERVAL: Duration = Duration::from_millis(50);
/// The rate that is announced for a source that runs as fast as it can.
const FASTEST_RATE: f64 = 1_000.0;
/// An observer is dropped at this backlog, and waited for from an eighth of it.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// An observer whose backlog has not shrunk for this long is no longer waited for.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);
/// How far an unpaced source runs ahead of its observers.
const MAX_LAG_TICKS: u64 = 64;
/// Only sizes the server's grid: each view has a range of its own.
const TYPICAL_VIEW_METRES: f64 = 113.0;

/// The settings that the server of a [`SourceServer`] needs.
pub fn settings(rate: Option<f64>) -> ServerSettings {
    ServerSettings::default()
        .tick_rate(rate.unwrap_or(FASTEST_RATE))
        .max_backlog_bytes(MAX_BACKLOG_BYTES)
        .interest(
            Interest::new().distance_2d(TYPICAL_VIEW_METRES, |at: &Metres| [at.0[0], at.0[1]]),
        )
        // The request is the only place that shows an observer's delivery.
        .approver(|_| Approval::Later)
}

/// What decides whether the source waits for an observer.
struct ObserverBacklog {
    is_reliable: bool,
    backlog_bytes: usize,
    progressed: Instant,
}

pub struct SourceServer<S = UdpServer> {
    pub server: S,
    pub source: Source,
    pub world: World,
    /// The token that observers must present, if any.
    pub token: Option<String>,
    pub metrics: Option<MetricsPage>,
    period: Option<Duration>,
    due: Option<Instant>,
    backlogs: BTreeMap<ConnectionId, ObserverBacklog>,
    has_ended: bool,
    is_cut_short: bool,
}

impl<S: ServerTransport> SourceServer<S> {
    /// Without a rate, the source runs as fast as its observers keep up.
    pub fn new(server: S, source: Source, rate: Option<f64>) -> Self {
        Self {
            server,
            source,
            world: World::new(),
            token: None,
            metrics: None,
            period: rate.map(|rate| Duration::from_secs_f64(1.0 / rate)),
            due: None,
            backlogs: BTreeMap::new(),
            has_ended: false,
            is_cut_short: false,
        }
    }

    /// Admits observers and takes their acks. Returns what happened.
    pub fn receive(&mut self) -> anyhow::Result<Vec<ServerEvent>> {
        let events = self.server.receive(&mut self.world)?;
        (self.metrics.iter_mut()).for_each(|page| page.refresh(|| self.server.metrics()));
        // An observer that has already left again makes these calls fail, which is no harm.
        for event in &events {
            match *event {
                ServerEvent::ApprovalNeeded(ref request) => drop(self.admit(request)),
                ServerEvent::ViewRequested {
                    connection,
                    point,
                    range,
                    ..
                } => {
                    let _ = self
                        .server
                        .set_viewpoints(connection, [Viewpoint::at(point).range(range)]);
                }
                ServerEvent::Disconnected(connection, _) => drop(self.backlogs.remove(&connection)),
                _ => {}
            }
        }
        Ok(events)
    }

    fn admit(&mut self, request: &ConnectionRequest) -> Result<(), hecsync::Error> {
        let connection = request.connection;
        if self
            .token
            .as_ref()
            .is_some_and(|token| token.as_bytes() != request.payload)
        {
            return self.server.kick(connection, "wrong or missing --token");
        }
        self.server.approve(connection)?;
        let is_reliable = request.delivery != Delivery::Latest;
        self.backlogs.insert(
            connection,
            ObserverBacklog {
                is_reliable,
                backlog_bytes: 0,
                progressed: Instant::now(),
            },
        );
        // A view that the observer asked for arrives as the next event, and replaces this.
        self.server
            .set_viewpoints(connection, [Viewpoint::everywhere()])
    }

    pub fn ready_observers(&self) -> usize {
        self.server
            .connections()
            .filter(|&connection| self.server.is_ready(connection))
            .count()
    }

    /// Whether the source's last tick has been played.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// How long it is until the next tick may be played, or until it must look again.
    pub fn wait(&mut self) -> Duration {
        let own = self
            .due
            .map(|due| due.saturating_duration_since(Instant::now()));
        let (left, limit) = match self.server.time_until_tick() {
            Some(left) => (left, NODE_WAKE_INTERVAL),
            None => (own.unwrap_or_default(), POLL_INTERVAL),
        };
        if self.has_ended || (left.is_zero() && self.is_held_back()) {
            POLL_INTERVAL
        } else {
            left.min(limit)
        }
    }

    fn is_held_back(&mut self) -> bool {
        if let Some(is_relay_behind) = self.server.is_relay_behind(MAX_BACKLOG_BYTES / 8) {
            return is_relay_behind;
        }
        let mut is_held_back = false;
        for (&connection, observer) in &mut self.backlogs {
            let is_awaited = observer.is_reliable || self.period.is_none();
            let Some(stats) = is_awaited
                .then(|| self.server.connection_stats(connection))
                .flatten()
            else {
                continue;
            };
            let backlog = stats.link.backlog_bytes;
            let is_far_behind = backlog > MAX_BACKLOG_BYTES / 8;
            if backlog < std::mem::replace(&mut observer.backlog_bytes, backlog) || !is_far_behind {
                observer.progressed = Instant::now();
            }
            is_held_back |= is_far_behind && observer.progressed.elapsed() < STALL_TIMEOUT;
            is_held_back |=
                self.period.is_none() && stats.lag_ticks > MAX_LAG_TICKS * self.source.stride();
        }
        is_held_back
    }

    /// Whether the source has reached the tick before the next. If not, it has come closer.
    pub fn catch_up(&mut self) -> bool {
        (self.server.next_part()).is_none_or(|part| self.source.catch_up(&mut self.world, &part))
    }

    /// Brings the world to the source's next tick, and returns that tick's number.
    pub fn advance(&mut self) -> anyhow::Result<u64> {
        let tick = (self.source).advance(&mut self.world, self.server.next_part().as_ref());
        let is_last = self.source.has_ended() && !(self.is_cut_short && self.server.is_outlived());
        let info = SourceInfo {
            step: self.source.step(),
            last_tick: is_last.then_some(tick),
        };
        if SourceInfo::of(&self.world) != Some(info) {
            self.server.set_global(&mut self.world, info)?;
        }
        Ok(tick)
    }

    /// Sends the world as `tick`, and returns the server's time for that.
    pub fn publish(&mut self, tick: u64) -> Duration {
        self.has_ended = self.source.has_ended();
        // The first and the last tick are sent paused, so that `EveryNth` observers get them too.
        // After the last, the pause makes the server go on resending under that tick's number.
        self.server.set_paused(self.has_ended || self.due.is_none());
        let start = Instant::now();
        self.server.tick_at(&mut self.world, tick);
        let time = start.elapsed();
        self.server.set_paused(self.has_ended);

        // Short delays are made up for, so that the rate holds. Long ones are not, or ticks would burst.
        let period = self.period.unwrap_or_default();
        let slack = period.max(10 * POLL_INTERVAL);
        let due = self
            .due
            .filter(|&due| start.saturating_duration_since(due) < slack);
        self.due = Some(due.unwrap_or(start) + period);
        time
    }

    /// Makes the next tick the last, and due now.
    pub fn end_soon(&mut self) {
        self.source.end_after(1);
        self.is_cut_short = true;
        self.due = self.due.map(|_| Instant::now());
        self.backlogs.clear();
    }
}
