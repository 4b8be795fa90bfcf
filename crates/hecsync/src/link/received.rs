//! Which datagrams arrived, and when to say so.

use std::time::Duration;

use bitvec::prelude::{BitArr, BitArray};

use super::datagram::Ack;
use crate::bits::BitWriter;
use crate::ids::PacketSeq;

/// Datagrams older than this many numbers are taken for duplicates.
const WINDOW: u64 = 16_384;
/// Each arrival is named in this many acknowledgements, so that losing one costs nothing.
const REPEATS: usize = 4;
const REPEAT_INTERVAL: Duration = Duration::from_millis(15);
const LOSS_SAMPLE: u64 = 256;
/// What an acknowledgement leaves unused of its datagram, which covers its last run.
const RUN_MARGIN_BYTES: usize = 144;

#[derive(Debug, Default)]
pub(crate) struct Received {
    seen: Box<BitArr!(for WINDOW as usize)>,
    /// One past the newest number.
    end: u64,
    first: Option<u64>,
    newest_at: Duration,
    /// The lowest number that arrived before each of the last acknowledgements, newest first.
    lowest: [Option<u64>; REPEATS],
    last_ack: Duration,
    runs: BitWriter,
    run_bytes: Vec<u8>,
}

impl Received {
    /// One past the newest number received.
    pub fn end(&self) -> PacketSeq {
        PacketSeq(self.end)
    }

    fn contains(&self, sequence: u64) -> bool {
        sequence < self.end
            && self.end - sequence <= WINDOW
            && self.seen[(sequence % WINDOW) as usize]
    }

    pub fn is_new(&self, PacketSeq(sequence): PacketSeq) -> bool {
        sequence >= self.end || (self.end - sequence <= WINDOW && !self.contains(sequence))
    }

    /// Whether the `count` numbers that end with `last` have all arrived.
    pub fn has_run(&self, PacketSeq(last): PacketSeq, count: u64) -> bool {
        count <= WINDOW.min(last + 1) && (0..count).all(|back| self.contains(last - back))
    }

    /// The share of recent numbers that has not arrived.
    pub fn loss(&self) -> f32 {
        let recent = self
            .first
            .unwrap_or(0)
            .max(self.end.saturating_sub(LOSS_SAMPLE))..self.end;
        let count = recent.clone().count().max(1);
        recent.filter(|&sequence| !self.contains(sequence)).count() as f32 / count as f32
    }

    pub fn insert(&mut self, now: Duration, PacketSeq(sequence): PacketSeq) {
        self.first.get_or_insert(sequence);
        if sequence >= self.end {
            if sequence - self.end >= WINDOW {
                *self.seen = BitArray::ZERO;
            } else {
                for skipped in self.end..sequence {
                    self.seen.set((skipped % WINDOW) as usize, false);
                }
            }
            (self.end, self.newest_at) = (sequence + 1, now);
        }
        self.seen.set((sequence % WINDOW) as usize, true);
        self.lowest[0] = Some(self.lowest[0].map_or(sequence, |lowest| lowest.min(sequence)));
    }

    /// The acknowledgement that is due, if any. A keep-alive makes one due.
    pub(super) fn ack(
        &mut self,
        now: Duration,
        keep_alive: bool,
        max_bytes: usize,
    ) -> Option<Ack<'_>> {
        let lowest = self.lowest.iter().flatten().min().copied();
        let repeat = lowest.is_some() && now.saturating_sub(self.last_ack) >= REPEAT_INTERVAL;
        if self.lowest[0].is_none() && !repeat && !keep_alive {
            return None;
        }
        let floor = lowest
            .unwrap_or(self.end.saturating_sub(1))
            .max(self.end.saturating_sub(WINDOW));
        self.runs.clear();
        let (mut top, mut arrived) = (self.end, true);
        while top > floor && self.runs.len() < 8 * (max_bytes - RUN_MARGIN_BYTES) {
            let run = (floor..top)
                .rev()
                .take_while(|&n| self.contains(n) == arrived)
                .count();
            self.runs.small(run as u32 - 1);
            (top, arrived) = (top - run as u64, !arrived);
        }
        self.run_bytes.clear();
        self.runs.finish_into(&mut self.run_bytes);
        Some(Ack {
            end: self.end,
            delay: now.saturating_sub(self.newest_at),
            runs: &self.run_bytes,
        })
    }

    /// Whether an arrival is yet to be named, or named again.
    pub(super) fn has_news(&self) -> bool {
        self.lowest.iter().any(Option::is_some)
    }

    /// How soon an acknowledgement is to be repeated, if one is.
    #[cfg(feature = "cluster")]
    pub(super) fn repeats_in(&self) -> Option<Duration> {
        self.has_news().then_some(REPEAT_INTERVAL)
    }

    pub(super) fn ack_sent(&mut self, now: Duration) {
        self.lowest.rotate_right(1);
        self.lowest[0] = None;
        self.last_ack = now;
    }
}
