//! Unreliable messages that go in two datagrams, on a transport whose own are small.

use std::collections::VecDeque;

use crate::ids::PacketSeq;

/// More halves than this do not wait for their other ones.
const MAX_WAITING: usize = 16;

/// The two halves of a message have consecutive numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Half {
    First,
    Second,
}

#[derive(Debug, Default)]
pub(super) struct Reassembly {
    waiting: VecDeque<(u64, Half, Vec<u8>)>,
}

impl Reassembly {
    /// Returns the message, if this completes it.
    pub fn insert(
        &mut self,
        PacketSeq(number): PacketSeq,
        half: Half,
        bytes: &[u8],
    ) -> Option<Vec<u8>> {
        let wanted = match half {
            Half::First => (number + 1, Half::Second),
            Half::Second => (number.checked_sub(1)?, Half::First),
        };
        let found = (self.waiting.iter()).position(|&(number, half, _)| (number, half) == wanted);
        let Some((.., other)) = found.and_then(|index| self.waiting.remove(index)) else {
            if self.waiting.len() == MAX_WAITING {
                self.waiting.pop_front();
            }
            self.waiting.push_back((number, half, bytes.to_vec()));
            return None;
        };
        Some(match half {
            Half::First => [bytes, &other].concat(),
            Half::Second => [&other, bytes].concat(),
        })
    }
}
