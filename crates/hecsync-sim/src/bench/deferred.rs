//! Acknowledges for a client that decodes later.
//!
//! Hundreds of clients that decode between two ticks push the server out of the processor's
//! cache, which clients on other machines do not. So most keep their datagrams, and decode them
//! in bursts. A wrong acknowledgement would leave them without a baseline, and fail the run.

use std::{collections::VecDeque, time::Duration};

use hecsync::__private::write_varint;

/// The first byte of an acknowledgement. Every other datagram of an open connection is numbered.
const ACK: u8 = 2;
/// A real client names each arrival in this many acknowledgements.
const REPEATS: usize = 4;
/// A real client states how long the newest datagram waited, which is 0 if it came in this tick.
const ACK_DELAY_MS: u64 = 0;
const BURST_TICKS: usize = 64;

#[derive(Default)]
pub(super) struct Deferral {
    pub is_active: bool,
    next_number: u64,
    /// The numbers that arrived in each of the last ticks.
    recent: VecDeque<Vec<u64>>,
    waiting: Vec<(Duration, Vec<Vec<u8>>)>,
}

impl Deferral {
    pub fn begin_tick(&mut self, now: Duration) {
        if self.recent.len() == REPEATS {
            self.recent.pop_front();
        }
        self.recent.push_back(Vec::new());
        self.waiting.push((now, Vec::new()));
    }

    /// Notes a datagram that the server sent in this tick.
    pub fn note(&mut self, bytes: &[u8], arrives: bool) {
        let is_numbered = bytes.first() != Some(&ACK);
        if let Some((numbers, (_, datagrams))) = self
            .recent
            .back_mut()
            .zip(self.waiting.last_mut())
            .filter(|_| arrives)
        {
            numbers.extend(is_numbered.then_some(self.next_number));
            datagrams.push(bytes.to_vec());
        }
        self.next_number += u64::from(is_numbered);
    }

    /// The ticks' datagrams that are due for decoding.
    pub fn take_due(&mut self) -> Vec<(Duration, Vec<Vec<u8>>)> {
        let is_due = !self.is_active || self.waiting.len() >= BURST_TICKS;
        if is_due {
            std::mem::take(&mut self.waiting)
        } else {
            Vec::new()
        }
    }

    /// The acknowledgement that the client would send, in the format of `docs/protocol.md`.
    pub fn ack(&self) -> Option<Vec<u8>> {
        let numbers: Vec<u64> = self.recent.iter().flatten().rev().copied().collect();
        let mut datagram = vec![ACK];
        write_varint(&mut datagram, numbers.first()? + 1);
        write_varint(&mut datagram, ACK_DELAY_MS);
        let (mut bits, mut above) = (Vec::new(), None);
        // Runs of received and missing numbers alternate, each in Elias gamma code.
        let mut put_run = |len: u64| {
            bits.extend((0..=len.ilog2()).map(|bit| bit == len.ilog2()));
            bits.extend((0..len.ilog2()).map(|bit| len >> bit & 1 == 1));
        };
        for run in numbers.chunk_by(|a, b| *a == b + 1) {
            if let Some(above) = above.replace(run[run.len() - 1]) {
                put_run(above - run[0] - 1);
            }
            put_run(run.len() as u64);
        }
        datagram.extend(bits.chunks(8).map(|byte| {
            byte.iter()
                .rfold(0, |value, &bit| value << 1 | u8::from(bit))
        }));
        Some(datagram)
    }
}
