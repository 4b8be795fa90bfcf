//! Datagrams that are packed, and wait for their turn to leave.

use std::collections::VecDeque;

/// Its bounds are the pacer's allowance and the ledger's limit.
#[derive(Debug, Default)]
pub(in crate::link) struct PacingQueue {
    bytes: VecDeque<u8>,
    /// Each payload's length, and whether it is reliable.
    entries: VecDeque<(usize, bool)>,
}

impl PacingQueue {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn push(&mut self, payload: &[u8], reliable: bool) {
        self.bytes.extend(payload);
        self.entries.push_back((payload.len(), reliable));
    }

    /// The oldest payload's length, and whether it is reliable.
    pub fn peek(&self) -> Option<(usize, bool)> {
        self.entries.front().copied()
    }

    /// Moves the oldest payload to the end of `out`.
    pub fn pop_into(&mut self, out: &mut Vec<u8>) {
        let len = self.entries.pop_front().map_or(0, |(len, _)| len);
        let (front, back) = self.bytes.as_slices();
        let split = len.min(front.len());
        out.extend_from_slice(&front[..split]);
        out.extend_from_slice(&back[..len - split]);
        self.bytes.drain(..len);
    }
}
