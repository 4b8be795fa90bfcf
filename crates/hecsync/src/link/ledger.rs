//! What each datagram carried, until it is acknowledged or given up.

use std::collections::VecDeque;
use std::time::Duration;

use super::datagram::Ack;
use super::elastic::Elastic;
use super::pacer::{Arrival, Pacer, SendState};
use super::round_trip::RoundTrip;
use super::stream::Channel;
use crate::bits::BitReader;
use crate::ids::PacketSeq;

const MAX_IN_FLIGHT: usize = 16_000;
/// Lost datagrams are remembered, as a late acknowledgement corrects the round trip.
const MAX_REMEMBERED_LOST: usize = 1024;
const LOST_MEMORY: Duration = Duration::from_secs(6);
const FIRST_ROUND_TRIP: Duration = Duration::from_millis(250);
/// Covers a peer that acknowledges once a frame.
const ACK_SLACK: Duration = Duration::from_millis(40);
/// A longer round trip is believed only step by step, as the peer may have been blocked.
const LONG_ROUND_TRIP: Duration = Duration::from_secs(3);
const MAX_ROUND_TRIP: Duration = Duration::from_secs(30);
/// How long a transport that resends is trusted to do so.
const DELEGATED_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy)]
pub(super) enum Content {
    Snapshot,
    Segment(Channel, u64),
    Messages,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Status {
    InFlight,
    Acknowledged,
    Lost,
}

#[derive(Debug)]
struct Sent {
    at: Duration,
    size: u32,
    content: Content,
    status: Status,
    state: SendState,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    first: u64,
    start: u64,
    sent: Elastic<VecDeque<Sent>>,
    /// How many entries at the front are no longer in flight.
    settled: usize,
    /// Segments left to the transport, and when to resend them after all.
    delegated: Elastic<VecDeque<(Duration, u64, Content)>>,
    bytes_in_flight: usize,
    /// How many entries at the back have not been handed to the transport.
    waiting: usize,
    acknowledged_end: Option<u64>,
    /// The smoothed round trip and its mean deviation.
    estimate: Option<(Duration, Duration)>,
    loss: f32,
}

impl Ledger {
    pub fn start_at(&mut self, PacketSeq(sequence): PacketSeq) {
        (self.first, self.start) = (sequence, sequence);
    }

    pub fn next_sequence(&self) -> PacketSeq {
        PacketSeq(self.first + self.sent.len() as u64)
    }

    pub fn unacknowledged_run(&self) -> Option<u64> {
        self.acknowledged_end
            .map(|end| self.next_sequence().0 - end)
    }

    pub fn is_full(&self) -> bool {
        self.sent.len() - self.settled + self.delegated.len() >= MAX_IN_FLIGHT
    }

    pub fn bytes_in_flight(&self) -> usize {
        self.bytes_in_flight
    }

    pub fn round_trip(&self) -> Duration {
        self.estimate
            .map_or(FIRST_ROUND_TRIP, |(smoothed, _)| smoothed)
    }

    pub fn loss(&self) -> f32 {
        self.loss
    }

    pub fn trim(&mut self) {
        self.sent.trim();
        self.delegated.trim();
    }

    pub fn record(&mut self, now: Duration, size: usize, content: Content, delegated: bool) {
        if delegated {
            let entry = (now + DELEGATED_TIMEOUT, self.next_sequence().0, content);
            self.delegated.room_for(1).push_back(entry);
        }
        self.bytes_in_flight += size;
        self.waiting += 1;
        self.sent.room_for(1).push_back(Sent {
            at: now,
            size: size as u32,
            content,
            status: Status::InFlight,
            state: SendState::default(),
        });
    }

    /// Dates what waits, but for the newest `held`, from `now`, when it really leaves. A long tick
    /// would otherwise pass for a queue in the network.
    pub fn mark_sent(&mut self, now: Duration, held: usize, pacer: &mut Pacer) {
        let len = self.sent.len();
        for sent in self.sent.range_mut(len - self.waiting..len - held) {
            sent.at = sent.at.max(now);
            sent.state = pacer.observe_send(sent.size as usize);
        }
        self.waiting = held;
    }

    /// Calls `settle` for each newly acknowledged datagram, saying whether it was still in
    /// flight. Returns false if the peer names one that was never sent.
    pub fn acknowledge(
        &mut self,
        now: Duration,
        ack: &Ack<'_>,
        (pacer, network): (&mut Pacer, &mut RoundTrip),
        mut settle: impl FnMut(PacketSeq, Content, bool),
    ) -> bool {
        if ack.end == 0 {
            return true;
        }
        if ack.end > self.next_sequence().0 || ack.end <= self.start {
            return false;
        }
        let passed = self.acknowledged_end.unwrap_or(0);
        let mut newest = None;
        if self.acknowledged_end < Some(ack.end) {
            self.acknowledged_end = Some(ack.end);
            if let Some(index) = (ack.end - 1).checked_sub(self.first) {
                let Sent { at, state, .. } = self.sent[index as usize];
                let elapsed = now.saturating_sub(at);
                self.observe(elapsed);
                let has_left = (index as usize) < self.sent.len() - self.waiting;
                if has_left {
                    network.observe(now, elapsed.saturating_sub(ack.delay));
                }
                newest = has_left.then(|| Arrival {
                    sequence: ack.end - 1,
                    sent_at: at.as_secs_f64(),
                    round_trip: elapsed.saturating_sub(ack.delay).as_secs_f64(),
                    state,
                });
            }
        }
        let mut runs = BitReader::new(ack.runs);
        let (mut top, mut arrived) = (ack.end, true);
        while top > self.first {
            let run = u64::from(runs.small()) + 1;
            if runs.failed() {
                break;
            }
            let bottom = top.saturating_sub(run).max(self.first);
            for sequence in (bottom..top).filter(|_| arrived) {
                let sent = &mut self.sent[(sequence - self.first) as usize];
                let status = std::mem::replace(&mut sent.status, Status::Acknowledged);
                if status == Status::InFlight {
                    self.bytes_in_flight -= sent.size as usize;
                    self.loss -= self.loss / 64.0;
                }
                if status != Status::Acknowledged {
                    pacer.observe_delivery(sent.size as usize, sent.state, sequence < passed);
                    settle(
                        PacketSeq(sequence),
                        sent.content,
                        status == Status::InFlight,
                    );
                }
            }
            (top, arrived) = (bottom, !arrived);
        }
        if let Some(arrival) = newest {
            pacer.observe_arrival(now, &arrival);
        }
        true
    }

    fn observe(&mut self, sample: Duration) {
        let sample = sample.min((self.round_trip() * 2).clamp(LONG_ROUND_TRIP, MAX_ROUND_TRIP));
        self.estimate = Some(match self.estimate {
            None => (sample, sample / 4),
            Some((smoothed, deviation)) => (
                (smoothed * 7 + sample) / 8,
                (deviation * 3 + smoothed.abs_diff(sample)) / 4,
            ),
        });
    }

    /// Gives up what is overdue, allowing for the `jitter` of a path that reorders.
    pub fn expire(
        &mut self,
        now: Duration,
        jitter: Duration,
        mut lose: impl FnMut(PacketSeq, Content),
    ) {
        let (smoothed, deviation) = self.estimate.unwrap_or((FIRST_ROUND_TRIP, Duration::ZERO));
        let timeout = smoothed + (smoothed / 4).max(deviation * 2) + jitter + ACK_SLACK;
        while self.settled < self.sent.len() - self.waiting {
            let sent = &mut self.sent[self.settled];
            if sent.status == Status::InFlight {
                if now.saturating_sub(sent.at) < timeout {
                    break;
                }
                sent.status = Status::Lost;
                self.bytes_in_flight -= sent.size as usize;
                self.loss += (1.0 - self.loss) / 64.0;
                let sequence = self.first + self.settled as u64;
                if self
                    .delegated
                    .binary_search_by_key(&sequence, |entry| entry.1)
                    .is_err()
                {
                    lose(PacketSeq(sequence), sent.content);
                }
            }
            self.settled += 1;
        }
        while let Some(&(deadline, sequence, content)) = self.delegated.front() {
            let sent = sequence
                .checked_sub(self.first)
                .map(|index| &self.sent[index as usize]);
            if sent.is_none_or(|sent| sent.status != Status::Acknowledged) {
                if now < deadline {
                    break;
                }
                lose(PacketSeq(sequence), content);
            }
            self.delegated.pop_front();
        }
        while let Some(front) = self.sent.front().filter(|_| self.settled > 0) {
            // Until a later one is acknowledged, the round trip may be longer than the timeout.
            let (memory, limit) = match self.acknowledged_end {
                Some(end) if end > self.first => (LOST_MEMORY, MAX_REMEMBERED_LOST),
                _ => (MAX_ROUND_TRIP, MAX_IN_FLIGHT),
            };
            let recent = now.saturating_sub(front.at) < memory;
            if front.status == Status::Lost && recent && self.settled <= limit {
                break;
            }
            self.sent.pop_front();
            (self.first, self.settled) = (self.first + 1, self.settled - 1);
        }
    }
}
