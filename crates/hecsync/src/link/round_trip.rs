//! The network's round trip, without the time that the peer takes to answer.
//!
//! Acknowledgements give samples, but only to the end that sends. So a server reports its figure when
//! that changes, and on a quiet link both ends ping in place of some keep-alives.

use std::time::Duration;

use super::datagram::{Probe, ProbeKind};

/// The figure is the mean of this many samples at most.
const WINDOW: usize = 16;
/// With fewer samples than this, none is taken for an outlier.
const SETTLED: usize = 8;
/// What a probe counts time in. Its sixteen bits then wrap after 16 s.
const UNIT: Duration = Duration::from_micros(250);
/// The time from a ping to the next, which leaves room for an answer and a plain keep-alive.
const PING_INTERVAL: Duration = Duration::from_millis(700);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const STEADY_SECONDS: u8 = 6;
/// Nothing confirms a report, so on a link that loses datagrams it is sent this often.
const REPORT_COPIES: u8 = 3;

fn units(time: Duration) -> u128 {
    time.as_micros() / UNIT.as_micros()
}

/// The last few samples, in seconds.
#[derive(Debug, Default)]
struct Window {
    ring: [f32; WINDOW],
    len: usize,
    next: usize,
    /// Whether the last one was far from the others. A second such shows that the path has changed.
    had_outlier: bool,
}

impl Window {
    fn mean_of(&self, term: impl Fn(f32) -> f32) -> f32 {
        self.ring[..self.len].iter().copied().map(term).sum::<f32>() / self.len as f32
    }

    fn mean(&self) -> f32 {
        self.mean_of(|sample| sample)
    }

    fn add(&mut self, sample: Duration) {
        let (sample, mean) = (sample.as_secs_f32(), self.mean());
        let (offset, margin) = ((sample - mean).abs(), 0.05 * mean + 0.002);
        let is_outlier = self.len >= SETTLED
            && offset > margin
            && offset > margin + 4.0 * self.mean_of(|other| (other - mean).abs());
        match (
            is_outlier,
            std::mem::replace(&mut self.had_outlier, is_outlier),
        ) {
            (true, false) => return,
            (true, true) => *self = Self::default(),
            (false, _) => {}
        }
        self.ring[self.next] = sample;
        (self.len, self.next) = (WINDOW.min(self.len + 1), (self.next + 1) % WINDOW);
    }
}

#[derive(Debug, Default)]
pub(super) struct RoundTrip {
    window: Window,
    /// When it last took a sample from an acknowledgement.
    acknowledged: Option<Duration>,
    next_ping: Duration,
    /// The peer's newest ping that has no answer yet, and when it came.
    unanswered: Option<(u16, Duration)>,
    /// The figure's own mean over a few seconds, so that jitter is not reported as change.
    steady: f32,
    /// The seconds since it last jumped, up to `STEADY_SECONDS`.
    steady_for: u8,
    /// The seconds that it last reported, how often it is yet to, and the earliest time for that.
    reported: Option<f32>,
    copies_left: u8,
    next_report: Duration,
}

impl RoundTrip {
    pub fn get(&self) -> Option<Duration> {
        Duration::try_from_secs_f32(self.window.mean()).ok()
    }

    /// Takes the sample of an acknowledgement.
    pub fn observe(&mut self, now: Duration, sample: Duration) {
        self.window.add(sample);
        (self.acknowledged, self.next_ping) = (Some(now), now + PING_INTERVAL);
    }

    fn is_sending(&self, now: Duration) -> bool {
        (self.acknowledged).is_some_and(|at| now.saturating_sub(at) < REPORT_INTERVAL)
    }

    pub fn handle(&mut self, now: Duration, Probe { kind, time }: Probe) {
        match kind {
            ProbeKind::Ping => self.unanswered = Some((time, now)),
            ProbeKind::Pong => {
                // The peer's clock may run fast, which on a short link passes the present.
                let elapsed = (units(now) as u16).wrapping_sub(time);
                self.window.add(
                    UNIT * if elapsed < u16::MAX - 64 {
                        elapsed.into()
                    } else {
                        0
                    },
                );
            }
            ProbeKind::Report if self.window.len >= SETTLED && self.is_sending(now) => {}
            ProbeKind::Report => {
                self.window = Window::default();
                (0..SETTLED).for_each(|_| self.window.add(UNIT * time.into()));
            }
        }
    }

    /// What goes in place of a keep-alive, if anything does.
    pub fn take_keep_alive(&mut self, now: Duration) -> Option<Probe> {
        if let Some((sent, arrived)) = self.unanswered.take() {
            let time = sent.wrapping_add(units(now.saturating_sub(arrived)) as u16);
            return Some(Probe {
                kind: ProbeKind::Pong,
                time,
            });
        }
        self.acknowledged.filter(|_| now >= self.next_ping)?;
        self.next_ping = now + PING_INTERVAL;
        Some(Probe {
            kind: ProbeKind::Ping,
            time: units(now) as u16,
        })
    }

    /// The report that is due, if one is.
    pub fn take_report(&mut self, now: Duration, is_lossy: bool) -> Option<Probe> {
        if now < self.next_report || self.window.len < SETTLED || !self.is_sending(now) {
            return None;
        }
        self.next_report = now + REPORT_INTERVAL;
        let change = self.window.mean() - self.steady;
        // The window may still hold samples from before a jump, so the mean starts a second after it.
        self.steady_for = match change.abs() > 0.15 * self.steady {
            true => 0,
            false => STEADY_SECONDS.min(self.steady_for + 1),
        };
        self.steady += change / f32::from(self.steady_for.max(1));
        let mean = self.steady;
        if self
            .reported
            .is_none_or(|told| (mean - told).abs() > 0.04 * mean + 0.001)
        {
            self.copies_left = if is_lossy { REPORT_COPIES } else { 1 };
        }
        self.copies_left = self.copies_left.checked_sub(1)?;
        self.reported = Some(mean);
        Some(Probe {
            kind: ProbeKind::Report,
            time: (mean / UNIT.as_secs_f32()).round() as u16,
        })
    }
}
