//! The sending half of a link: which datagrams may leave now, and what became of those that did.

use std::time::Duration;

use super::datagram::{self, Ack, DATA_HEADER, Probe};
use super::ledger::{Content, Ledger};
use super::outbox::{Datagram, Outbox, TransportTraits};
use super::pacer::Pacer;
use super::payloads::PayloadQueue;
use super::received::Received;
use super::round_trip::RoundTrip;
use crate::error::DisconnectReason;
use crate::ids::PacketSeq;

pub(crate) const KEEP_ALIVE: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(crate) struct Sender {
    transport: TransportTraits,
    ledger: Ledger,
    network_round_trip: RoundTrip,
    pacer: Pacer,
    /// Datagrams that are packed and not yet released. The pacer's allowance and the ledger's
    /// limit bound it.
    queue: PayloadQueue,
    outbox: Outbox,
    /// Whether a poll is under way: from its first `mark_sent` to its `drain`.
    polling: bool,
    last_sent: Duration,
    scratch: Vec<u8>,
    bytes_sent: u64,
    datagrams_sent: u64,
}

impl Sender {
    pub(super) fn new(now: Duration, transport: TransportTraits, rate_control: bool) -> Self {
        Self {
            transport,
            ledger: Ledger::default(),
            network_round_trip: RoundTrip::default(),
            pacer: Pacer::new(now, rate_control),
            queue: PayloadQueue::default(),
            outbox: Outbox::new(transport),
            polling: false,
            last_sent: now,
            scratch: Vec::new(),
            bytes_sent: 0,
            datagrams_sent: 0,
        }
    }

    /// Numbers datagrams from `sequence` on. Only before the first is sent.
    pub fn start_at(&mut self, sequence: PacketSeq) {
        self.ledger.start_at(sequence);
    }

    pub fn set_budget(&mut self, bytes_per_second: Option<u32>) {
        self.pacer.set_budget(bytes_per_second);
    }

    pub fn has_budget(&self) -> bool {
        self.pacer.has_budget()
    }

    /// How long an acknowledgement takes, with the time that the peer holds it.
    pub fn round_trip(&self) -> Duration {
        self.ledger.round_trip()
    }

    /// The same without that time.
    pub fn network_round_trip(&self) -> Duration {
        self.network_round_trip.get().unwrap_or(self.round_trip())
    }

    pub fn max_payload(&self) -> usize {
        self.transport.max_payload()
    }

    /// What a datagram holds after its header.
    pub(super) fn max_segment(&self) -> usize {
        self.max_payload() - DATA_HEADER
    }

    pub fn loss(&self) -> f32 {
        self.ledger.loss()
    }

    /// Bytes a second, or nothing if the rate is unlimited.
    pub fn rate(&self) -> Option<u64> {
        self.pacer.rate()
    }

    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent
    }

    pub fn datagrams_sent(&self) -> u64 {
        self.datagrams_sent
    }

    pub fn next_sequence(&self) -> PacketSeq {
        self.ledger.next_sequence()
    }

    /// Datagrams sent since the newest acknowledged one, if there is one.
    pub fn unacknowledged_run(&self) -> Option<u64> {
        self.ledger.unacknowledged_run()
    }

    /// The payload bytes that may be sent now, in any number of datagrams.
    pub fn allowance(&self) -> usize {
        if self.ledger.is_full() || self.outbox.is_full() {
            return 0;
        }
        let room = self.pacer.room(self.ledger.bytes_in_flight());
        room.saturating_sub(self.outbox.overhead())
    }

    /// The size of the largest datagram that may be sent now.
    pub fn room(&self) -> usize {
        self.allowance().min(self.max_payload())
    }

    /// The payload after which a datagram should end, so that the next need not wait long.
    pub fn credit(&self) -> usize {
        self.pacer.credit().saturating_sub(self.outbox.overhead())
    }

    /// Says that there was more to send than the rate allowed.
    pub(super) fn note_limited(&mut self) {
        self.pacer.note_limited(self.ledger.bytes_in_flight());
    }

    /// The payload of a received datagram, if it is intact.
    pub(super) fn verify<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        self.outbox.verify(bytes)
    }

    /// Calls `settle` for each newly acknowledged datagram, saying whether it was still in
    /// flight. Returns false if the peer names one that was never sent.
    pub(super) fn acknowledge(
        &mut self,
        now: Duration,
        ack: &Ack<'_>,
        settle: impl FnMut(PacketSeq, Content, bool),
    ) -> bool {
        let observers = (&mut self.pacer, &mut self.network_round_trip);
        self.ledger.acknowledge(now, ack, observers, settle)
    }

    pub(super) fn handle_probe(&mut self, now: Duration, probe: Probe) {
        self.network_round_trip.handle(now, probe);
    }

    /// Calls `lose` for what has waited too long for its acknowledgement, and renews the allowance.
    /// Each call outside a poll counts as a frame, whose allowance lasts until the next.
    pub(super) fn advance(&mut self, now: Duration, lose: impl FnMut(PacketSeq, Content)) {
        self.ledger.expire(now, self.pacer.jitter(), lose);
        if !self.polling {
            self.pacer.begin_frame(now);
        }
    }

    /// Sends the payload that `write` appends under the next number, and returns its size on the
    /// wire. A transport that resends is left to do so if `reliable`.
    pub(super) fn send(
        &mut self,
        now: Duration,
        content: Content,
        reliable: bool,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> usize {
        let overhead = self.outbox.overhead();
        let size = if self.queue.len() == 0 && self.pacer.may_release(self.max_payload() + overhead)
        {
            let size = self.outbox.push(reliable, write);
            self.pacer.admit(size);
            self.pacer.release(size);
            self.count(now, size);
            size
        } else {
            self.scratch.clear();
            write(&mut self.scratch);
            self.queue.push(&self.scratch, reliable);
            self.pacer.admit(self.scratch.len() + overhead);
            self.scratch.len() + overhead
        };
        let delegated = reliable && self.transport.resends();
        self.ledger.record(now, size, content, delegated);
        size
    }

    /// Sends the acknowledgement that is due, if any. After a silence one is, as a keep-alive.
    pub(super) fn send_ack(&mut self, now: Duration, received: &mut Received) {
        let quiet = now.saturating_sub(self.last_sent) >= KEEP_ALIVE;
        let probe =
            (quiet && !received.has_news()).then(|| self.network_round_trip.take_keep_alive(now));
        if let Some(probe) = probe.flatten() {
            self.send_unnumbered(now, |out| datagram::write_probe(out, probe));
        } else if let Some(ack) = received.ack(now, quiet, self.max_segment())
            && self.send_unnumbered(now, |out| datagram::write_ack(out, ack))
        {
            received.ack_sent(now);
        }
    }

    /// Tells the peer the round trip, if that has changed.
    pub(super) fn report_round_trip(&mut self, now: Duration) {
        if let Some(report) = self
            .network_round_trip
            .take_report(now, self.ledger.loss() > 0.001)
        {
            self.send_unnumbered(now, |out| datagram::write_probe(out, report));
        }
    }

    /// Sends a datagram ahead of those that wait, unless the budget has no room for it.
    fn send_unnumbered(&mut self, now: Duration, write: impl FnOnce(&mut Vec<u8>)) -> bool {
        self.scratch.clear();
        write(&mut self.scratch);
        let fits = self
            .pacer
            .within_budget(self.scratch.len() + self.outbox.overhead());
        if fits {
            let size = self
                .outbox
                .push(false, |out| out.extend_from_slice(&self.scratch));
            self.pacer.spend_on_ack(size);
            self.count(now, size);
        }
        fits
    }

    /// Sends a closing datagram, which has no number and ignores the rate.
    pub(super) fn send_close(&mut self, reason: &DisconnectReason) {
        // The last snapshots must not be left behind it.
        self.release(self.last_sent, Pacer::within_budget);
        let max = self.max_payload();
        self.outbox
            .push(false, |out| datagram::write_close(out, reason, max));
    }

    /// Moves datagrams from the queue to the outbox, for as long as `may_leave` accepts their size.
    fn release(&mut self, now: Duration, may_leave: fn(&Pacer, usize) -> bool) {
        while let Some((len, reliable)) = self.queue.peek() {
            let size = len + self.outbox.overhead();
            if may_leave(&self.pacer, size) {
                self.outbox.push(reliable, |out| self.queue.pop_into(out));
                self.pacer.release(size);
                self.count(now, size);
            } else if self.pacer.exceeds_budget(size) {
                // The budget was lowered after it was packed. It will count as lost.
                self.queue.discard();
                self.pacer.discard(size);
            } else {
                break;
            }
        }
    }

    fn count(&mut self, now: Duration, size: usize) {
        self.bytes_sent += size as u64;
        self.datagrams_sent += 1;
        self.last_sent = now;
    }

    /// Releases the datagrams whose turn it is, and dates all that waits for the transport from
    /// `now`, when it really leaves.
    pub(super) fn mark_sent(&mut self, now: Duration) {
        if !std::mem::replace(&mut self.polling, true) {
            self.pacer.begin_poll(now);
        }
        self.release(now, Pacer::may_release);
        self.pacer.mark_sent(now);
        self.ledger
            .mark_sent(now, self.queue.len(), &mut self.pacer);
    }

    /// Whether datagrams wait for their turn, and whether any wait for their acknowledgement.
    #[cfg(feature = "cluster")]
    pub(super) fn waits(&self) -> (bool, bool) {
        (self.queue.len() > 0, self.ledger.bytes_in_flight() > 0)
    }

    pub(super) fn trim(&mut self) {
        self.ledger.trim();
        self.queue.trim();
        self.outbox.trim();
    }

    /// Hands every finished datagram to the transport.
    pub(super) fn drain(&mut self, send: impl FnMut(Datagram<'_>)) {
        self.polling = false;
        self.outbox.drain(!self.has_budget(), send);
    }
}
