//! One end of a connection: numbering, acknowledgements, reliable streams and the send rate.

mod closing;
mod datagram;
mod ledger;
mod outbox;
mod pacer;
mod received;
mod sender;
mod stream;

use std::collections::VecDeque;
use std::time::Duration;

pub(crate) use datagram::{MAX_DATAGRAM, MAX_UNRELIABLE, is_snapshot};
pub use outbox::{Datagram, TransportTraits};
pub(crate) use sender::KEEP_ALIVE;
pub(crate) use stream::Channel;

use crate::error::{DisconnectReason, Limit};
use crate::ids::PacketSeq;
use closing::Phase;
use datagram::{Data, MAX_SEGMENT};
use ledger::Content;
use received::Received;
use sender::Sender;
use stream::{RecvStream, SendStream};

/// Unreliable messages that may wait for the send rate; past it the oldest is dropped.
const MAX_QUEUED_UNRELIABLE: usize = 1024;
/// Messages that may wait for the game; past it, datagrams are left unacknowledged.
const MAX_INBOX_MESSAGES: usize = 65_536;
const MAX_INBOX_BYTES: usize = 8 << 20;

#[derive(Debug, Clone, Copy)]
pub(crate) struct LinkSettings {
    pub transport: TransportTraits,
    pub rate_control: bool,
    pub timeout: Duration,
}

#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Counters {
    pub bytes_received: u64,
    pub datagrams_dropped: u64,
}

/// A whole message from the peer.
#[derive(Debug, Clone)]
pub(crate) struct InboundMessage {
    pub bytes: Vec<u8>,
    pub reliable: bool,
}

#[derive(Debug)]
pub(crate) struct Link {
    settings: LinkSettings,
    phase: Phase,
    pub sender: Sender,
    sending: [SendStream; 2],
    receiving: [RecvStream; 2],
    unreliable: VecDeque<Vec<u8>>,
    inbox: VecDeque<InboundMessage>,
    inbox_bytes: usize,
    /// Bytes that the streams must leave for waiting snapshots.
    reserve: Option<usize>,
    scratch: Vec<u8>,
    pub received: Received,
    pub bulk: VecDeque<Vec<u8>>,
    /// What became of snapshot datagrams: their number, and whether they were acknowledged.
    pub outcomes: Vec<(PacketSeq, bool)>,
    /// Messages and bytes that the owner took from the inbox and still holds.
    pub held: (usize, usize),
    pub max_message: usize,
    pub last_heard: Duration,
    pub last_ack: Duration,
    /// Why the peer ended the connection, or must be dropped.
    pub ended: Option<DisconnectReason>,
    pub counters: Counters,
}

impl Link {
    pub fn new(now: Duration, settings: LinkSettings, max_message: usize) -> Self {
        Self {
            settings,
            phase: Phase::Open,
            sender: Sender::new(now, settings.transport, settings.rate_control),
            sending: Default::default(),
            receiving: Default::default(),
            unreliable: VecDeque::new(),
            inbox: VecDeque::new(),
            inbox_bytes: 0,
            reserve: None,
            scratch: Vec::new(),
            received: Received::default(),
            bulk: VecDeque::new(),
            outcomes: Vec::new(),
            held: (0, 0),
            max_message,
            last_heard: now,
            last_ack: now,
            ended: None,
            counters: Counters::default(),
        }
    }

    /// Queues a reliable message. Returns the position at which it ends in its stream.
    pub fn send(&mut self, channel: Channel, message: &[u8]) -> u64 {
        self.sending[channel as usize].push(message)
    }

    pub fn send_unreliable(&mut self, message: &[u8]) {
        debug_assert!(message.len() <= MAX_UNRELIABLE);
        if self.unreliable.len() == MAX_QUEUED_UNRELIABLE {
            self.unreliable.pop_front();
        }
        self.unreliable.push_back(message.to_vec());
    }

    /// Whether the peer has everything up to `position` of the stream.
    pub fn has_delivered(&self, channel: Channel, position: u64) -> bool {
        self.sending[channel as usize].delivered() >= position
    }

    /// Reliable bytes not yet acknowledged.
    pub fn backlog(&self) -> usize {
        self.sending.iter().map(SendStream::backlog).sum()
    }

    pub fn pop_message(&mut self) -> Option<InboundMessage> {
        let message = self.inbox.pop_front()?;
        self.inbox_bytes -= message.bytes.len();
        Some(message)
    }

    /// Takes in a datagram. A snapshot's bytes are handed back for the owner to decode.
    pub fn handle<'a>(&mut self, now: Duration, bytes: &'a [u8]) -> Option<&'a [u8]> {
        if bytes.is_empty() {
            if self.settings.transport.is_authenticated() {
                self.last_heard = self.last_heard.max(now);
            } else {
                self.counters.datagrams_dropped += 1;
            }
            return None;
        }
        let payload = self.sender.verify(bytes);
        let snapshot = payload.filter(|payload| is_snapshot(payload));
        if snapshot.is_none() {
            let Some(data) = payload.and_then(Data::parse) else {
                self.counters.datagrams_dropped += 1;
                return None;
            };
            self.handle_data(now, data);
        }
        self.last_heard = self.last_heard.max(now);
        self.counters.bytes_received += bytes.len() as u64;
        snapshot
    }

    fn handle_data(&mut self, now: Duration, data: Data<'_>) {
        if let Some(reason) = data.close {
            self.phase.peer_closed();
            self.ended.get_or_insert(reason);
            return;
        }
        if let Some(ack) = data.ack {
            let (sending, outcomes) = (&mut self.sending, &mut self.outcomes);
            let settle = |sequence, content, on_time| match content {
                Content::Snapshot if on_time => outcomes.push((sequence, true)),
                Content::Segment(channel, number) => sending[channel as usize].acknowledge(number),
                _ => {}
            };
            if !self.sender.acknowledge(now, &ack, settle) {
                let what = "it acknowledged a datagram that was never sent";
                self.ended
                    .get_or_insert(DisconnectReason::Malformed(what.into()));
                return;
            }
            self.last_ack = self.last_ack.max(now);
        }
        let Some(sequence) = data.sequence else {
            return;
        };
        let full = self.inbox.len() + self.held.0 >= MAX_INBOX_MESSAGES
            || self.inbox_bytes + self.held.1 >= MAX_INBOX_BYTES;
        let pushed_back = match data.segment {
            Some((Channel::Bulk, ..)) => self.bulk.len() >= MAX_INBOX_MESSAGES,
            _ => full,
        };
        if pushed_back || !self.received.is_new(sequence) {
            return;
        }
        if let Some((channel, number, bytes)) = data.segment {
            if !self.receiving[channel as usize].insert(number, bytes) {
                self.counters.datagrams_dropped += 1;
                return;
            }
            self.collect_messages(channel);
        }
        for message in data.messages {
            self.deliver(message.to_vec(), false);
        }
        self.received.insert(now, sequence);
    }

    fn collect_messages(&mut self, channel: Channel) {
        loop {
            match self.receiving[channel as usize].pop(self.max_message) {
                Ok(Some(message)) if channel == Channel::Bulk => self.bulk.push_back(message),
                Ok(Some(message)) => self.deliver(message, true),
                Ok(None) => return,
                Err(stream::TooLarge) => {
                    self.ended
                        .get_or_insert(DisconnectReason::LimitExceeded(Limit::MessageSize));
                    return;
                }
            }
        }
    }

    fn deliver(&mut self, bytes: Vec<u8>, reliable: bool) {
        self.inbox_bytes += bytes.len();
        self.inbox.push_back(InboundMessage { bytes, reliable });
    }

    /// Declares lost what has waited too long for its acknowledgement.
    pub fn expire(&mut self, now: Duration) {
        let (sending, outcomes) = (&mut self.sending, &mut self.outcomes);
        self.sender.advance(now, |sequence, content| match content {
            Content::Snapshot => outcomes.push((sequence, false)),
            Content::Segment(channel, number) => sending[channel as usize].lose(number),
            Content::Messages => {}
        });
    }

    /// Says whether snapshots were left waiting, so that the streams leave them a share.
    pub fn set_snapshots_waiting(&mut self, waiting: bool, made_progress: bool) {
        if waiting {
            self.sender.note_limited();
        }
        let kept = self.reserve.filter(|_| !made_progress);
        self.reserve = waiting.then(|| kept.unwrap_or(0));
    }

    /// Sends the snapshot that `write` appends, under the next sequence number.
    pub fn send_snapshot(&mut self, now: Duration, write: impl FnOnce(&mut Vec<u8>)) {
        self.sender.send(now, Content::Snapshot, false, write);
    }

    /// Turns queued messages into datagrams, as far as the send rate allows.
    pub fn flush_messages(&mut self, now: Duration) {
        while self.send_segment(now, Channel::Control) {}
        while self.send_unreliable_batch(now) {}
        while self.send_segment(now, Channel::Bulk) {}
    }

    fn has_room_for_message(&mut self, size: usize) -> bool {
        let wanted = size + datagram::DATA_HEADER;
        let fits = self.sender.allowance() >= wanted + self.reserve.unwrap_or(0);
        if !fits {
            self.sender.note_limited();
        }
        fits
    }

    fn send_segment(&mut self, now: Duration, channel: Channel) -> bool {
        let Some(size) = self.sending[channel as usize].next_size(MAX_SEGMENT) else {
            return false;
        };
        if !self.has_room_for_message(size) {
            return false;
        }
        let mut bytes = std::mem::take(&mut self.scratch);
        let (number, again) = self.sending[channel as usize].take(size, &mut bytes);
        let sequence = self.sender.next_sequence();
        let content = Content::Segment(channel, number);
        let size = self.sender.send(now, content, !again, |out| {
            datagram::write_segment(out, sequence, channel, number, &bytes);
        });
        self.scratch = bytes;
        if let Some(reserve) = &mut self.reserve {
            *reserve += if channel == Channel::Bulk {
                size
            } else {
                size / 3
            };
        }
        true
    }

    fn send_unreliable_batch(&mut self, now: Duration) -> bool {
        let (mut count, mut size) = (0, 0);
        for message in &self.unreliable {
            if size + message.len() + 2 > MAX_SEGMENT {
                break;
            }
            (count, size) = (count + 1, size + message.len() + 2);
        }
        if count == 0 || !self.has_room_for_message(size) {
            return false;
        }
        let mut queue = std::mem::take(&mut self.unreliable);
        let sequence = self.sender.next_sequence();
        self.sender.send(now, Content::Messages, false, |out| {
            datagram::write_messages(out, sequence, queue.drain(..count));
        });
        self.unreliable = queue;
        true
    }

    /// Hands over every datagram that is due.
    pub fn transmit(&mut self, now: Duration, send: impl FnMut(Datagram<'_>)) {
        if self.phase.is_sending() {
            self.sender.mark_sent(now);
            self.expire(now);
            self.sender.send_ack(now, &mut self.received);
            self.flush_messages(now);
            self.sender.mark_sent(now);
        }
        let delivered = self.sending[Channel::Control as usize].backlog() == 0;
        if let Some((reason, copies)) = self.phase.close_packet(now, delivered) {
            for _ in 0..copies {
                self.sender
                    .send_close(|out| datagram::write_close(out, &reason));
            }
        }
        self.sender.drain(send);
    }

    /// Ends the connection: after the queued reliable messages if `flush`, else at once.
    pub fn close(&mut self, now: Duration, reason: DisconnectReason, flush: bool) {
        let linger = if flush {
            self.settings.timeout
        } else {
            Duration::ZERO
        };
        self.phase.close(reason, now + linger);
        self.reserve = None;
        if !flush {
            self.sending = Default::default();
        }
    }

    /// Ends the connection without telling the peer, as its transport is gone.
    pub fn abort(&mut self, reason: DisconnectReason) {
        self.phase = Phase::Closed;
        self.ended.get_or_insert(reason);
    }

    /// Whether nothing more will be sent.
    pub fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed)
    }
}
