//! The messages that wait to be sent, and how they share the send rate.

use std::time::Duration;

use super::datagram::{self, MAX_UNRELIABLE};
use super::fragments::Half;
use super::ledger::Content;
use super::payloads::PayloadQueue;
use super::sender::Sender;
use super::stream::{Channel, SendStream};
use crate::limits::{QueueLimit, QueueLimits};

/// They take turns, so that none waits for another to empty. `None` is the unreliable messages.
const SOURCES: [Option<Channel>; 3] = [Some(Channel::Control), None, Some(Channel::Bulk)];

#[derive(Debug)]
pub(super) struct SendQueues {
    limits: &'static QueueLimits,
    window: &'static QueueLimit,
    pub streams: [SendStream; 2],
    unreliable: PayloadQueue,
    /// The source whose turn it is.
    turn: usize,
    /// Bytes that messages must leave for waiting snapshots.
    pub reserve: Option<usize>,
}

impl SendQueues {
    pub fn new(limits: &'static QueueLimits, window: &'static QueueLimit) -> Self {
        Self {
            limits,
            window,
            streams: Default::default(),
            unreliable: PayloadQueue::default(),
            turn: 0,
            reserve: None,
        }
    }

    /// Returns false if an older message was dropped for it.
    pub fn push_unreliable(&mut self, now: Duration, sender: &mut Sender, message: &[u8]) -> bool {
        debug_assert!(message.len() <= MAX_UNRELIABLE);
        let limit = &self.limits.queued_unreliable;
        if self.unreliable.len() >= limit.max() {
            self.flush(now, sender);
        }
        let is_full = limit.is_reached(self.unreliable.len());
        if is_full {
            self.unreliable.discard();
        }
        self.unreliable.push(message, false);
        !is_full
    }

    /// Turns messages into datagrams, as far as the send rate allows.
    pub fn flush(&mut self, now: Duration, sender: &mut Sender) {
        let mut empty = 0;
        while empty < SOURCES.len() {
            let source = SOURCES[self.turn];
            empty += 1;
            if let Some(size) = self.next_size(source, sender.max_segment()) {
                if sender.allowance() < size + datagram::DATA_HEADER + self.reserve.unwrap_or(0) {
                    return sender.note_limited();
                }
                let sent = match source {
                    Some(channel) => self.send_segment(now, sender, channel, size),
                    None => self.send_unreliable(now, sender),
                };
                // Against snapshots, large values get half of the rate, and messages three quarters.
                let share = if source == Some(Channel::Bulk) { 1 } else { 3 };
                self.reserve = self.reserve.map(|reserve| reserve + sent / share);
                empty = 0;
            }
            self.turn = (self.turn + 1) % SOURCES.len();
        }
        self.turn = 0;
    }

    #[cfg(feature = "cluster")]
    pub fn has_unsent(&self) -> bool {
        self.unreliable.len() > 0 || self.streams.iter().any(SendStream::has_unsent)
    }

    pub fn trim(&mut self) {
        self.streams.iter_mut().for_each(SendStream::trim);
        self.unreliable.trim();
    }

    fn next_size(&mut self, source: Option<Channel>, max: usize) -> Option<usize> {
        match source {
            Some(channel) => self.streams[channel as usize].next_size(max, self.window),
            None => (self.unreliable_batch(max).last()).or(self.unreliable.lengths().next()),
        }
    }

    /// The size of the next datagram of unreliable messages after each one that fits in `max`.
    fn unreliable_batch(&self, max: usize) -> impl Iterator<Item = usize> {
        self.unreliable.lengths().scan(0, move |size, len| {
            *size += len + 2;
            (*size <= max).then_some(*size)
        })
    }

    fn send_segment(
        &mut self,
        now: Duration,
        sender: &mut Sender,
        channel: Channel,
        size: usize,
    ) -> usize {
        let stream = &mut self.streams[channel as usize];
        let (number, again) = stream.take(size);
        let sequence = sender.next_sequence();
        sender.send(now, Content::Segment(channel, number), !again, |out| {
            datagram::write_segment_header(out, sequence, channel, number);
            stream.copy_segment(number, out);
        })
    }

    fn send_unreliable(&mut self, now: Duration, sender: &mut Sender) -> usize {
        let count = self.unreliable_batch(sender.max_segment()).count();
        if count == 0 {
            return self.send_halves(now, sender);
        }
        let sequence = sender.next_sequence();
        sender.send(now, Content::Messages, false, |out| {
            datagram::write_messages(out, sequence, &mut self.unreliable, count);
        })
    }

    #[cold]
    fn send_halves(&mut self, now: Duration, sender: &mut Sender) -> usize {
        let mut message = Vec::new();
        self.unreliable.pop_into(&mut message);
        let (first, second) = message.split_at(message.len() / 2);
        let send = |(half, bytes)| {
            let sequence = sender.next_sequence();
            sender.send(now, Content::Messages, false, |out| {
                datagram::write_fragment(out, sequence, half, bytes);
            })
        };
        [(Half::First, first), (Half::Second, second)]
            .into_iter()
            .map(send)
            .sum()
    }
}
