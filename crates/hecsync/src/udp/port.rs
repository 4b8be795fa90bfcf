//! The session layer's way out: to the wire, and through a backlog while the wire is full.

use std::time::Duration;

use super::UdpStats;
use super::backlog::{Backlog, Flow, Queued};
use super::batch::SendBatch;
use super::cipher::Cipher;
use super::format::{CloseReason, Control, Kind};
use super::session::{PeerId, SessionEvent};
use super::wire::{Path, Sent, Wire};

/// Nothing acknowledges a close, so it goes this many times.
const CLOSE_COPIES: usize = 3;

/// Everything that the session layer acts on.
pub(super) struct Port<W: ?Sized> {
    pub now: Duration,
    pub stats: UdpStats,
    pub notices: Vec<SessionEvent>,
    /// In use only while the backlog is empty, so nothing overtakes what waits.
    batch: SendBatch,
    backlog: Backlog,
    pub wire: W,
}

pub(super) type AnyPort<'a> = Port<dyn Wire + 'a>;

impl<W> Port<W> {
    pub fn new(wire: W) -> Self {
        Self {
            now: Duration::ZERO,
            stats: UdpStats::default(),
            notices: Vec::new(),
            batch: SendBatch::default(),
            backlog: Backlog::default(),
            wire,
        }
    }
}

impl<W: Wire + ?Sized> Port<W> {
    pub fn send_handshake(&mut self, path: Path, datagram: &[u8]) {
        self.batch.spare()[..datagram.len()].copy_from_slice(datagram);
        self.send(Flow::Handshakes, path, datagram.len());
    }

    pub fn send_sealed(
        &mut self,
        peer: PeerId,
        cipher: &mut Cipher,
        path: Path,
        kind: Kind,
        plain: &[u8],
    ) {
        match cipher.seal(kind, plain, self.batch.spare()) {
            Some(len) => self.send(Flow::Session(peer), path, len),
            None => self.stats.send_failures += 1,
        }
    }

    pub fn send_close(
        &mut self,
        peer: PeerId,
        cipher: &mut Cipher,
        path: Path,
        reason: CloseReason,
    ) {
        let close = Control::Close(reason).to_bytes();
        for _ in 0..CLOSE_COPIES {
            self.send_sealed(peer, cipher, path, Kind::Control, &close);
        }
    }

    /// Gives the wire all that it has room for.
    pub fn flush(&mut self) {
        self.send_batch();
        if self.backlog.is_empty() {
            return;
        }
        self.stats.send_failures += self.backlog.expire(self.now) as u64;
        while let Some(Queued { path, bytes, .. }) = self.backlog.front() {
            match self.wire.send(*path, bytes, bytes.len()) {
                Sent::Taken => self.stats.count_sent(1, bytes.len()),
                Sent::Failed => self.stats.send_failures += 1,
                Sent::Full => break,
            }
            self.backlog.pop();
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Sends the `len` bytes that were written to the batch's spare room.
    fn send(&mut self, flow: Flow, path: Path, len: usize) {
        self.batch.push(flow, path, len, self.wire.max_segments());
        if self.batch.is_full() || self.has_backlog() {
            self.send_batch();
        }
    }

    fn send_batch(&mut self) {
        let (runs, mut next) = (self.batch.runs(), 0);
        while next < runs.len() && self.backlog.is_empty() {
            match self.wire.send_runs(&runs[next..], self.batch.bytes()) {
                Ok(count) => {
                    for run in &runs[next..][..count] {
                        self.stats.count_sent(run.datagrams(), run.range.len());
                    }
                    next += count;
                }
                Err(Sent::Failed) if runs[next].datagrams() == 1 => {
                    self.stats.send_failures += 1;
                    next += 1;
                }
                // Some interfaces refuse a run and take its datagrams singly.
                Err(_) => break,
            }
        }
        for (flow, path, bytes) in (next..runs.len()).flat_map(|run| self.batch.datagrams(run)) {
            let (bytes, since) = (bytes.to_vec(), self.now);
            let dropped = self.backlog.push(flow, Queued { path, bytes, since });
            self.stats.send_waits += 1;
            self.stats.send_failures += dropped as u64;
        }
        self.batch.clear();
    }
}
