//! A server's figures in the text format of Prometheus.

use std::fmt;
use std::time::Duration;

use super::connections::Connections;
use super::stats::ServerStats;
use crate::error::DisconnectReason;
use crate::ids::{FrameNumber, Tick};
use crate::link::Link;
use crate::observer::Observer;
use crate::stats::LinkStats;

/// By the code that a [`DisconnectReason`] has on the wire.
const REASONS: [&str; 16] = [
    "left",
    "server_stopped",
    "kicked",
    "refused",
    "server_full",
    "protocol_mismatch",
    "handshake_timed_out",
    "timed_out",
    "unresponsive",
    "too_slow",
    "malformed",
    "transport",
    "message_size",
    "message_rate",
    "snapshot_memory",
    "replaced",
];

/// Counts that outlast the connections they come from.
#[derive(Debug, Default, Clone)]
pub(super) struct ConnectionTotals {
    pub opened: u64,
    ended: [u64; REASONS.len()],
    bytes: [u64; 2],
    datagrams_sent: u64,
    unreliable_dropped: u64,
}

impl ConnectionTotals {
    pub fn add_ending(&mut self, reason: &DisconnectReason) {
        self.ended[usize::from(reason.to_wire().0)] += 1;
    }

    pub fn add_link(&mut self, link: &Link) {
        let stats = LinkStats::of(link);
        self.bytes = [
            self.bytes[0] + stats.bytes_sent,
            self.bytes[1] + stats.bytes_received,
        ];
        self.datagrams_sent += stats.datagrams_sent;
        self.unreliable_dropped += stats.unreliable_dropped;
    }
}

/// The frames so far, and the time of each stage in all of them.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct FrameTotals {
    frames: u64,
    stages: [Duration; 3],
}

impl FrameTotals {
    pub fn add(&mut self, last: &ServerStats) {
        self.frames += 1;
        let times = [last.capture_time, last.interest_time, last.pack_time];
        (self.stages.iter_mut().zip(times)).for_each(|(sum, time)| *sum += time);
    }
}

#[derive(Debug, Clone)]
struct Family {
    /// That of a counter ends in `_total`.
    name: &'static str,
    help: &'static str,
    label: &'static str,
    samples: Vec<(&'static str, f64)>,
}

/// A server's figures at one time. They display as the text that Prometheus scrapes.
///
/// Every series is there from the start, and none is for a single connection, so their number is
/// fixed. `docs/metrics.md` lists them.
///
/// ```
/// use hecsync::{Protocol, Server, ServerSettings};
///
/// let server = Server::new(Protocol::builder().build()?, ServerSettings::default());
/// assert!(server.metrics().to_string().contains("\nhecsync_connections 0\n"));
/// # Ok::<(), hecsync::ProtocolError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Metrics(Vec<Family>);

impl Metrics {
    /// The `Content-Type` to serve them with.
    pub const CONTENT_TYPE: &'static str = "text/plain; version=0.0.4; charset=utf-8";

    pub(super) fn new(
        connections: &Connections,
        frames: FrameTotals,
        stats: &ServerStats,
        (frame, tick): (FrameNumber, Tick),
    ) -> Self {
        let (mut metrics, totals) = (Self(Vec::new()), connections.totals());
        let counts = |names: &[&'static str], counts: &[u64]| {
            Vec::from_iter(
                names
                    .iter()
                    .zip(counts)
                    .map(|(&name, &count)| (name, count as f64)),
            )
        };
        metrics.single("tick", "The number of the last tick.", tick.0);
        metrics.single("entities", "Replicated entities.", stats.entities as u64);
        metrics.single(
            "frames_total",
            "Ticks, and the idle frames between them.",
            frames.frames,
        );
        let stages = ["capture", "interest", "pack"]
            .into_iter()
            .zip(frames.stages.map(|time| time.as_secs_f64()));
        metrics.add(
            "stage_seconds_total",
            "Time in each stage of all frames.",
            "stage",
            stages.collect(),
        );

        metrics.single(
            "connections",
            "Accepted connections.",
            connections.sessions().count() as u64,
        );
        metrics.single(
            "connections_opened_total",
            "Connections opened, accepted or not.",
            totals.opened,
        );
        metrics.add(
            "connections_ended_total",
            "Connections ended.",
            "reason",
            counts(&REASONS, &totals.ended),
        );
        metrics.single(
            "sent_bytes_total",
            "Bytes sent, with the transport's overhead.",
            totals.bytes[0],
        );
        metrics.single(
            "received_bytes_total",
            "Bytes received, without it.",
            totals.bytes[1],
        );
        metrics.single(
            "sent_datagrams_total",
            "Datagrams sent.",
            totals.datagrams_sent,
        );

        let mut spread = |name, help, figure: &dyn Fn(&Link, &Observer) -> f64| {
            let mut values = Vec::from_iter(
                connections
                    .sessions()
                    .map(|(link, session)| figure(link, &session.observer)),
            );
            values.sort_by(f64::total_cmp);
            let [median, max] = [values.get(values.len() / 2), values.last()]
                .map(|value| value.copied().unwrap_or(0.0));
            metrics.add(
                name,
                help,
                "statistic",
                vec![("median", median), ("max", max)],
            );
        };
        spread(
            "round_trip_seconds",
            "A connection's smoothed round trip.",
            &|link, _| link.sender.network_round_trip().as_secs_f64(),
        );
        spread(
            "loss_ratio",
            "The share of a connection's recent datagrams that was lost.",
            &|link, _| link.sender.loss().into(),
        );
        spread(
            "backlog_bytes",
            "A connection's reliable bytes that await acknowledgement.",
            &|link, _| link.backlog() as f64,
        );
        spread(
            "staleness_ticks",
            "How long a connection's oldest change has been held back.",
            &|_, observer| observer.staleness(frame) as f64,
        );
        spread(
            "lag_ticks",
            "How far behind a connection's newest acknowledged snapshot is.",
            &|_, observer| observer.lag(tick) as f64,
        );

        let drops = counts(
            &["undecodable", "unreliable_overflow"],
            &[stats.datagrams_dropped, totals.unreliable_dropped],
        );
        metrics.add(
            "dropped_total",
            "Datagrams and unreliable messages that were dropped.",
            "cause",
            drops,
        );
        metrics
    }

    /// Adds a transport's own causes of drops.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn with_drops(
        mut self,
        causes: impl IntoIterator<Item = (&'static str, u64)>,
    ) -> Self {
        if let Some(drops) = self.0.last_mut() {
            (drops.samples).extend(
                causes
                    .into_iter()
                    .map(|(cause, count)| (cause, count as f64)),
            );
        }
        self
    }

    fn single(&mut self, name: &'static str, help: &'static str, value: u64) {
        self.add(name, help, "", vec![("", value as f64)]);
    }

    fn add(
        &mut self,
        name: &'static str,
        help: &'static str,
        label: &'static str,
        samples: Vec<(&'static str, f64)>,
    ) {
        self.0.push(Family {
            name,
            help,
            label,
            samples,
        });
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Family {
            name,
            help,
            label,
            samples,
        } in &self.0
        {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            writeln!(
                f,
                "# HELP hecsync_{name} {help}\n# TYPE hecsync_{name} {kind}"
            )?;
            for (case, value) in samples {
                match *label {
                    "" => writeln!(f, "hecsync_{name} {value}")?,
                    _ => writeln!(f, "hecsync_{name}{{{label}=\"{case}\"}} {value}")?,
                }
            }
        }
        Ok(())
    }
}
