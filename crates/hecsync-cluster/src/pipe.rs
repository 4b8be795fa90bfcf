//! Reliable, ordered messages between two members, over a broker that may lose any.
//!
//! The broker keeps the order and loses only in bursts, so going back to the last acknowledged
//! byte is enough.

use std::collections::VecDeque;
use std::time::Duration;

use crate::packet::Segment;

const MAX_SEGMENT_BYTES: usize = 256 << 10;
/// The bytes that may be unacknowledged: well below the 64 MB at which a broker drops a slow reader.
const WINDOW_BYTES: u64 = 8 << 20;
/// A peer that has been sent this much since it was last heard is sent no more. A broker stalls
/// all who publish to a client that is frozen, once it holds half of its `max_pending` for that.
const MAX_UNANSWERED_BYTES: usize = 256 << 10;
/// A link that has more waiting, either way, is broken.
const MAX_BACKLOG_BYTES: usize = 256 << 20;
const RESEND_AFTER: Duration = Duration::from_millis(250);
pub(crate) const HEARTBEAT: Duration = Duration::from_millis(100);
/// After this much silence, another process may take the peer's number.
pub(crate) const REPLACEABLE_AFTER: Duration = Duration::from_millis(500);

pub(crate) struct Pipe {
    pub link: u64,
    /// The process at the other end.
    pub peer: u64,
    /// The outgoing bytes from offset `acknowledged` on.
    outbox: VecDeque<u8>,
    acknowledged: u64,
    sent: u64,
    /// When the oldest unacknowledged byte began to wait.
    waiting_since: Duration,
    inbox: VecDeque<u8>,
    received: u64,
    /// The value of `received` that the peer was last sent.
    reported: u64,
    last_sent: Option<Duration>,
    last_heard: Duration,
    /// What the peer was sent since then, here or on a subject that it listens to.
    unanswered_bytes: usize,
}

impl Pipe {
    pub fn new(now: Duration, link: u64, peer: u64) -> Self {
        Self {
            link,
            peer,
            outbox: VecDeque::new(),
            acknowledged: 0,
            sent: 0,
            waiting_since: now,
            inbox: VecDeque::new(),
            received: 0,
            reported: 0,
            last_sent: None,
            last_heard: now,
            unanswered_bytes: 0,
        }
    }

    pub fn send(&mut self, message: &[u8]) {
        self.outbox.extend((message.len() as u32).to_le_bytes());
        self.outbox.extend(message);
    }

    pub fn is_drained(&self) -> bool {
        self.outbox.is_empty()
    }

    /// Counts bytes that the peer is sent beside this link.
    pub fn note_sent(&mut self, bytes: usize) {
        self.unanswered_bytes += bytes;
    }

    pub fn is_congested(&self) -> bool {
        self.unanswered_bytes >= MAX_UNANSWERED_BYTES
    }

    pub fn is_overfull(&self) -> bool {
        self.outbox.len().max(self.inbox.len()) > MAX_BACKLOG_BYTES
    }

    pub fn may_be_replaced(&self, now: Duration) -> bool {
        now.saturating_sub(self.last_heard) >= REPLACEABLE_AFTER
    }

    /// Why the link cannot go on, if it cannot, as a phrase about the peer.
    pub fn failure(&self, now: Duration, timeout: Duration) -> Option<&'static str> {
        if now.saturating_sub(self.last_heard) >= timeout {
            Some("fell silent")
        } else {
            self.is_overfull().then_some("fell too far behind")
        }
    }

    pub fn handle(&mut self, now: Duration, segment: &Segment) {
        (self.last_heard, self.unanswered_bytes) = (now, 0);
        let newly_acked = segment.received.saturating_sub(self.acknowledged);
        if (1..=self.outbox.len() as u64).contains(&newly_acked) {
            self.outbox.drain(..newly_acked as usize);
            (self.acknowledged, self.waiting_since) = (segment.received, now);
            self.sent = self.sent.max(self.acknowledged);
        }
        let known = self.received.checked_sub(segment.offset);
        if let Some(fresh) = known.and_then(|known| segment.bytes.get(known.try_into().ok()?..)) {
            self.inbox.extend(fresh);
            self.received += fresh.len() as u64;
        }
    }

    pub fn next_message(&mut self) -> Option<Vec<u8>> {
        let byte = |index| self.inbox.get(index).copied();
        let len = u32::from_le_bytes([byte(0)?, byte(1)?, byte(2)?, byte(3)?]) as usize;
        (self.inbox.len() - 4 >= len).then(|| self.inbox.drain(..4 + len).skip(4).collect())
    }

    /// Hands over the segments that are due.
    pub fn transmit(&mut self, now: Duration, mut send: impl FnMut(Segment)) {
        if self.sent == self.acknowledged || now.saturating_sub(self.waiting_since) >= RESEND_AFTER
        {
            (self.sent, self.waiting_since) = (self.acknowledged, now);
        }
        let end = match self.is_congested() {
            true => self.sent,
            false => self.acknowledged + WINDOW_BYTES.min(self.outbox.len() as u64),
        };
        let mut is_due = (self.last_sent).is_none_or(|then| now.saturating_sub(then) >= HEARTBEAT)
            || self.received - self.reported >= MAX_UNANSWERED_BYTES as u64 / 4;
        while self.sent < end || is_due {
            let start = (self.sent - self.acknowledged) as usize;
            let len = MAX_SEGMENT_BYTES.min((end - self.sent) as usize);
            let bytes = self.outbox.range(start..start + len).copied().collect();
            send(Segment {
                link: self.link,
                received: self.received,
                offset: self.sent,
                bytes,
            });
            (self.sent, self.unanswered_bytes) =
                (self.sent + len as u64, self.unanswered_bytes + len);
            (self.reported, self.last_sent, is_due) = (self.received, Some(now), false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_arrive_once_and_in_order_whatever_is_lost() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut ends = [0, 1].map(|peer| Pipe::new(Duration::ZERO, 1, peer));
            let size = |n: usize| if n % 50 == 7 { 600_000 } else { n % 9 };
            let messages: Vec<_> = (0..100).map(|n| vec![n as u8; size(n)]).collect();
            let mut arrived = Vec::new();
            for step in 0..2000 {
                let (now, [near, far]) = (Duration::from_millis(20) * step, &mut ends);
                (messages.get(step as usize).into_iter()).for_each(|message| near.send(message));
                let mut carry = |from: &mut Pipe, to: &mut Pipe| {
                    from.transmit(now, |segment| {
                        (0..random.u8(..3)).for_each(|_| to.handle(now, &segment))
                    });
                };
                carry(near, far);
                carry(far, near);
                arrived.extend(std::iter::from_fn(|| far.next_message()));
            }
            assert!(arrived == messages && ends[0].is_drained(), "seed {seed}");
        }
    }
}
