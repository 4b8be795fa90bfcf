//! Datagrams or messages that wait for their turn to leave, end to end in one buffer.

use std::collections::VecDeque;
use std::ops::Range;

use super::elastic::Elastic;

/// Its owner bounds it.
#[derive(Debug, Default)]
pub(super) struct PayloadQueue {
    bytes: Elastic<VecDeque<u8>>,
    /// Each payload's length, and whether it is reliable.
    entries: Elastic<VecDeque<(usize, bool)>>,
}

impl PayloadQueue {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn push(&mut self, payload: &[u8], reliable: bool) {
        self.bytes.room_for(payload.len()).extend(payload);
        self.entries
            .room_for(1)
            .push_back((payload.len(), reliable));
    }

    /// The oldest payload's length, and whether it is reliable.
    pub fn peek(&self) -> Option<(usize, bool)> {
        self.entries.front().copied()
    }

    /// The payloads' lengths, oldest first.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.entries.iter().map(|&(len, _)| len)
    }

    /// Moves the oldest payload to the end of `out`.
    pub fn pop_into(&mut self, out: &mut Vec<u8>) {
        let len = self.peek().map_or(0, |(len, _)| len);
        copy_range(&self.bytes, 0..len, out);
        self.discard();
    }

    /// Drops the oldest payload.
    pub fn discard(&mut self) {
        let len = self.entries.pop_front().map_or(0, |(len, _)| len);
        self.bytes.drain(..len);
    }

    pub fn trim(&mut self) {
        self.bytes.trim();
        self.entries.trim();
    }
}

/// Appends a part of `bytes` to `out`, by slices and not by bytes.
pub(super) fn copy_range(
    bytes: &VecDeque<u8>,
    Range { start, end }: Range<usize>,
    out: &mut Vec<u8>,
) {
    let (front, back) = bytes.as_slices();
    let split = front.len();
    out.extend_from_slice(&front[start.min(split)..end.min(split)]);
    out.extend_from_slice(&back[start.saturating_sub(split)..end.saturating_sub(split)]);
}
