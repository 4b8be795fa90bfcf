//! One end of a connection: numbering, acknowledgements, reliable streams and the send rate.

mod closing;
mod datagram;
mod elastic;
mod fragments;
mod ledger;
mod outbox;
mod pacer;
mod payloads;
mod queues;
mod received;
mod round_trip;
mod sender;
mod stream;

use std::collections::VecDeque;
use std::time::Duration;

pub(crate) use datagram::{MAX_DATAGRAM, MAX_UNRELIABLE, is_snapshot};
pub use outbox::{Datagram, TransportTraits};
pub(crate) use sender::KEEP_ALIVE;
pub(crate) use stream::{Channel, StreamPosition};

use crate::error::{DisconnectReason, Limit};
use crate::ids::PacketSeq;
use crate::limits::{QueueLimit, QueueLimits};
use closing::Phase;
use datagram::Data;
use elastic::{Elastic, Spares};
use fragments::Reassembly;
use ledger::Content;
use queues::SendQueues;
use received::Received;
use sender::Sender;
use stream::{RecvStream, SendStream};

/// The bulk stream is filled for this share of a second, which outlasts a frame.
const BULK_FILLS_PER_SECOND: u64 = 5;
/// Memory that has gone unused for this long is given back, within as long again.
const TRIM_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy)]
pub(crate) struct LinkSettings {
    pub transport: TransportTraits,
    pub rate_control: bool,
    pub timeout: Duration,
    pub limits: &'static QueueLimits,
    pub is_server: bool,
}

impl LinkSettings {
    /// The segments that may be under way from this end, and to it.
    fn windows(&self) -> [&'static QueueLimit; 2] {
        let (down, up) = (
            &self.limits.downstream_segments,
            &self.limits.upstream_segments,
        );
        if self.is_server {
            [down, up]
        } else {
            [up, down]
        }
    }
}

#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Counters {
    pub bytes_received: u64,
    pub datagrams_dropped: u64,
    pub unreliable_dropped: u64,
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
    queues: SendQueues,
    receiving: [RecvStream; 2],
    fragments: Reassembly,
    inbox: Elastic<VecDeque<InboundMessage>>,
    inbox_bytes: usize,
    /// Whole messages of the bulk stream, and their bytes.
    bulk: (VecDeque<Vec<u8>>, usize),
    /// The time of the last call that sent.
    now: Duration,
    next_trim: Duration,
    /// How much of the bulk stream must arrive before an orderly end.
    needed_bulk: u64,
    /// The dropped unreliable messages that the game has been told of.
    reported_drops: u64,
    pub received: Received,
    /// What became of snapshot datagrams: their number, and whether they were acknowledged.
    pub outcomes: Vec<(PacketSeq, bool)>,
    outcome_spares: Spares<Vec<(PacketSeq, bool)>>,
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
            queues: SendQueues::new(settings.limits, settings.windows()[0]),
            receiving: Default::default(),
            fragments: Reassembly::default(),
            inbox: Elastic::default(),
            inbox_bytes: 0,
            now,
            next_trim: now + TRIM_INTERVAL,
            needed_bulk: 0,
            reported_drops: 0,
            received: Received::default(),
            bulk: Default::default(),
            outcomes: Vec::new(),
            outcome_spares: Spares::default(),
            held: (0, 0),
            max_message,
            last_heard: now,
            last_ack: now,
            ended: None,
            counters: Counters::default(),
        }
    }

    pub fn limits(&self) -> &'static QueueLimits {
        self.settings.limits
    }

    fn stream(&self, channel: Channel) -> &SendStream {
        &self.queues.streams[channel as usize]
    }

    /// Queues a reliable message.
    pub fn send(&mut self, channel: Channel, message: &[u8]) -> StreamPosition {
        self.queues.streams[channel as usize].push(message)
    }

    /// The place of the stream's last message.
    pub fn last_sent(&self, channel: Channel) -> StreamPosition {
        self.stream(channel).last()
    }

    pub fn send_unreliable(&mut self, message: &[u8]) {
        let all_kept = (self.queues).push_unreliable(self.now, &mut self.sender, message);
        self.counters.unreliable_dropped += u64::from(!all_kept);
    }

    /// How many unreliable messages were dropped since the last call, if any were.
    pub fn take_drops(&mut self) -> Option<u64> {
        let total = self.counters.unreliable_dropped;
        Some(total - std::mem::replace(&mut self.reported_drops, total)).filter(|&count| count > 0)
    }

    /// How many of the stream's bytes the peer has, with no gap.
    pub fn delivered(&self, channel: Channel) -> u64 {
        self.stream(channel).delivered()
    }

    pub fn has_delivered(&self, channel: Channel, position: StreamPosition) -> bool {
        self.delivered(channel) >= position.end
    }

    /// Reliable bytes not yet acknowledged.
    pub fn backlog(&self) -> usize {
        self.queues.streams.iter().map(SendStream::backlog).sum()
    }

    /// Whether the bulk stream would run dry soon without another message.
    pub fn wants_bulk(&self) -> bool {
        let unsent = self.stream(Channel::Bulk).unsent();
        let is_short = |rate| unsent as u64 <= rate / BULK_FILLS_PER_SECOND;
        !self.settings.limits.bulk_bytes.is_reached(unsent)
            && (self.sender.rate().is_none_or(is_short) || unsent < self.sender.allowance())
    }

    /// Has an orderly end wait for all that is on the bulk stream now.
    pub fn require_bulk(&mut self) {
        self.needed_bulk = self.last_sent(Channel::Bulk).end;
    }

    pub fn pop_bulk(&mut self) -> Option<Vec<u8>> {
        let message = self.bulk.0.pop_front()?;
        self.bulk.1 -= message.len();
        Some(message)
    }

    pub fn peek_message(&self) -> Option<&InboundMessage> {
        self.inbox.front()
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
        if let Some(probe) = data.probe {
            self.sender.handle_probe(now, probe);
        }
        if let Some(ack) = data.ack {
            let (sending, outcomes) = (&mut self.queues.streams, &mut self.outcomes);
            let spares = &mut self.outcome_spares;
            let settle = |sequence, content, on_time| match content {
                Content::Snapshot if on_time => {
                    spares.make_room(outcomes, 1);
                    outcomes.push((sequence, true));
                }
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
        // State is never refused because of messages, as those may be waiting for it.
        let limits = self.settings.limits;
        let pushed_back = match data.segment {
            Some((Channel::Bulk, ..)) if self.settings.is_server => {
                let what = "a client has no bulk stream";
                (self.ended).get_or_insert(DisconnectReason::Malformed(what.into()));
                true
            }
            Some((Channel::Bulk, ..)) => {
                limits.inbox_messages.is_reached(self.bulk.0.len())
                    || limits.inbox_bytes.is_reached(self.bulk.1)
            }
            _ => {
                (limits.inbox_messages).is_reached(self.inbox.len() + self.held.0)
                    || (limits.inbox_bytes).is_reached(self.inbox_bytes + self.held.1)
            }
        };
        if pushed_back || !self.received.is_new(sequence) {
            return;
        }
        if let Some((channel, number, bytes)) = data.segment {
            let window = self.settings.windows()[1].max();
            if !self.receiving[channel as usize].insert(number, bytes, window) {
                self.counters.datagrams_dropped += 1;
                return;
            }
            self.collect_messages(channel);
        }
        for message in data.messages {
            self.deliver(message.to_vec(), false);
        }
        if let Some((half, bytes)) = data.fragment
            && let Some(message) = self.fragments.insert(sequence, half, bytes)
        {
            // A relay passes such a message on as it is.
            if message.len() <= MAX_UNRELIABLE {
                self.deliver(message, false);
            } else {
                self.counters.datagrams_dropped += 1;
            }
        }
        self.received.insert(now, sequence);
    }

    fn collect_messages(&mut self, channel: Channel) {
        loop {
            match self.receiving[channel as usize].pop(self.max_message) {
                Ok(Some(message)) if channel == Channel::Bulk => {
                    self.bulk.1 += message.len();
                    self.bulk.0.push_back(message)
                }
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
        self.inbox
            .room_for(1)
            .push_back(InboundMessage { bytes, reliable });
    }

    /// Declares lost what has waited too long for its acknowledgement.
    pub fn expire(&mut self, now: Duration) {
        self.now = now;
        let (sending, outcomes) = (&mut self.queues.streams, &mut self.outcomes);
        self.sender.advance(now, |sequence, content| match content {
            Content::Snapshot => {
                self.outcome_spares.make_room(outcomes, 1);
                outcomes.push((sequence, false));
            }
            Content::Segment(channel, number) => sending[channel as usize].lose(number),
            Content::Messages => {}
        });
    }

    /// Says whether snapshots were left waiting, so that the streams leave them a share.
    pub fn set_snapshots_waiting(&mut self, waiting: bool, made_progress: bool) {
        if waiting {
            self.sender.note_limited();
        }
        let kept = self.queues.reserve.filter(|_| !made_progress);
        self.queues.reserve = waiting.then(|| kept.unwrap_or(0));
    }

    /// Sends the snapshot that `write` appends, under the next sequence number.
    pub fn send_snapshot(&mut self, now: Duration, write: impl FnOnce(&mut Vec<u8>)) {
        self.sender.send(now, Content::Snapshot, false, write);
    }

    /// Turns queued messages into datagrams, as far as the send rate allows.
    pub fn flush_messages(&mut self, now: Duration) {
        self.queues.flush(now, &mut self.sender);
    }

    /// Hands over every datagram that is due.
    pub fn transmit(&mut self, now: Duration, send: impl FnMut(Datagram<'_>)) {
        if self.phase.is_sending() {
            self.sender.mark_sent(now);
            self.expire(now);
            self.sender.send_ack(now, &mut self.received);
            if self.settings.is_server {
                self.sender.report_round_trip(now);
            }
            self.flush_messages(now);
            self.sender.mark_sent(now);
        }
        let delivered = self.stream(Channel::Control).backlog() == 0
            && self.delivered(Channel::Bulk) >= self.needed_bulk;
        if let Some((reason, copies)) = self.phase.close_packet(now, delivered) {
            for _ in 0..copies {
                self.sender.send_close(&reason);
            }
        }
        self.sender.drain(send);
        if now >= self.next_trim {
            self.next_trim = now + TRIM_INTERVAL;
            self.trim();
        }
    }

    /// How long it can go without a `transmit` if nothing arrives, keep-alives aside.
    #[cfg(feature = "cluster")]
    pub fn idle_time(&self) -> Option<Duration> {
        const PACING_INTERVAL: Duration = Duration::from_millis(1);
        const RESEND_INTERVAL: Duration = Duration::from_millis(15);
        let (is_paced, is_unacknowledged) = self.sender.waits();
        if is_paced || self.queues.has_unsent() || self.peek_message().is_some() {
            return Some(PACING_INTERVAL);
        }
        (is_unacknowledged.then_some(RESEND_INTERVAL)).or(self.received.repeats_in())
    }

    #[cold]
    fn trim(&mut self) {
        self.sender.trim();
        self.queues.trim();
        self.inbox.trim();
        self.outcome_spares.trim(&mut self.outcomes);
    }

    /// Ends the connection: after the queued reliable messages if `flush`, else at once.
    pub fn close(&mut self, now: Duration, reason: DisconnectReason, flush: bool) {
        let linger = if flush {
            self.settings.timeout
        } else {
            Duration::ZERO
        };
        self.phase.close(reason, now + linger);
        self.queues.reserve = None;
        if !flush {
            self.queues = SendQueues::new(self.settings.limits, self.settings.windows()[0]);
        }
    }

    /// Ends the connection without telling the peer, as its transport is gone.
    pub fn abort(&mut self, reason: DisconnectReason) {
        self.phase = Phase::Closed;
        self.ended.get_or_insert(reason);
    }

    /// Whether it has ended, and has no reliable data left to send.
    #[cfg(not(target_family = "wasm"))]
    pub fn is_flushed(&self) -> bool {
        !self.phase.is_sending()
    }

    /// Whether nothing more will be sent.
    pub fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed)
    }
}
