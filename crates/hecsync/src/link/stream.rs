//! Reliable, ordered messages of any size, cut into numbered segments.

use std::collections::{BTreeMap, VecDeque};

use super::elastic::Elastic;
use super::payloads::copy_range;
use crate::limits::QueueLimit;
use crate::varint::{read_varint, write_varint};

/// After this many losses of the oldest segment with none acknowledged, the receiver is taken to be
/// full, and only that segment is repeated.
const LOSSES_BEFORE_PROBING: u8 = 3;
/// The most that the length before a message takes.
const MAX_LENGTH_BYTES: usize = 10;
/// A receiver's buffer that grew for a large message shrinks back to this.
const RESTING_CAPACITY: usize = 16 << 10;

/// Large entities have a stream of their own, so that they hold up no message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Channel {
    Control,
    Bulk,
}

/// A message's place in its stream.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct StreamPosition {
    /// Counts from 1.
    pub number: u64,
    /// The byte at which it ends.
    pub end: u64,
}

#[derive(Debug)]
struct Segment {
    start: u64,
    len: usize,
    acknowledged: bool,
}

#[derive(Debug, Default)]
pub(super) struct SendStream {
    /// Everything from `delivered` on.
    bytes: Elastic<VecDeque<u8>>,
    delivered: u64,
    segmented: u64,
    first_segment: u64,
    segments: Elastic<VecDeque<Segment>>,
    lost: Elastic<VecDeque<u64>>,
    messages: u64,
    /// Losses of the oldest segment since any was acknowledged.
    head_losses: u8,
}

impl SendStream {
    pub fn push(&mut self, message: &[u8]) -> StreamPosition {
        let bytes = self.bytes.room_for(MAX_LENGTH_BYTES + message.len());
        write_varint(bytes, message.len() as u64);
        bytes.extend(message);
        self.messages += 1;
        self.last()
    }

    pub fn last(&self) -> StreamPosition {
        StreamPosition {
            number: self.messages,
            end: self.delivered + self.bytes.len() as u64,
        }
    }

    /// The bytes that have not been sent once.
    pub fn unsent(&self) -> usize {
        self.bytes.len() - (self.segmented - self.delivered) as usize
    }

    pub fn delivered(&self) -> u64 {
        self.delivered
    }

    pub fn backlog(&self) -> usize {
        self.bytes.len()
    }

    fn unacknowledged(&mut self, number: u64) -> Option<&mut Segment> {
        let index = usize::try_from(number.checked_sub(self.first_segment)?).ok()?;
        self.segments
            .get_mut(index)
            .filter(|segment| !segment.acknowledged)
    }

    #[cfg(feature = "cluster")]
    pub fn has_unsent(&self) -> bool {
        self.unsent() > 0 || !self.lost.is_empty()
    }

    /// The size of the segment that is next to go, if there is one.
    pub fn next_size(&mut self, max: usize, window: &QueueLimit) -> Option<usize> {
        let is_probing = self.head_losses >= LOSSES_BEFORE_PROBING;
        while let Some(&number) = self.lost.front() {
            let may_go = !is_probing || number == self.first_segment;
            if let Some(segment) = self.unacknowledged(number) {
                return may_go.then_some(segment.len);
            }
            self.lost.pop_front();
        }
        let may_go = self.unsent() > 0 && !is_probing && !window.is_reached(self.segments.len());
        may_go.then(|| self.unsent().min(max))
    }

    /// Takes the segment that `next_size` measured. Returns its number, and whether it was sent
    /// before.
    pub fn take(&mut self, len: usize) -> (u64, bool) {
        let again = self.lost.pop_front();
        let number = again.unwrap_or_else(|| {
            self.segments.room_for(1).push_back(Segment {
                start: self.segmented,
                len,
                acknowledged: false,
            });
            self.segmented += len as u64;
            self.first_segment + self.segments.len() as u64 - 1
        });
        (number, again.is_some())
    }

    /// Appends the bytes of a segment that has just been taken.
    pub fn copy_segment(&self, number: u64, out: &mut Vec<u8>) {
        let segment = &self.segments[(number - self.first_segment) as usize];
        let start = (segment.start - self.delivered) as usize;
        copy_range(&self.bytes, start..start + segment.len, out);
    }

    pub fn acknowledge(&mut self, number: u64) {
        let Some(segment) = self.unacknowledged(number) else {
            return;
        };
        segment.acknowledged = true;
        self.head_losses = 0;
        while let Some(segment) = self.segments.pop_front_if(|segment| segment.acknowledged) {
            self.bytes.drain(..segment.len);
            self.delivered += segment.len as u64;
            self.first_segment += 1;
        }
    }

    pub fn trim(&mut self) {
        self.bytes.trim();
        self.segments.trim();
        self.lost.trim();
    }

    pub fn lose(&mut self, number: u64) {
        if number == self.first_segment && !self.segments.is_empty() {
            self.head_losses = self.head_losses.saturating_add(1);
            self.lost.room_for(1).push_front(number);
        } else if self.unacknowledged(number).is_some() {
            self.lost.room_for(1).push_back(number);
        }
    }
}

/// The peer announced a message over the limit.
pub(super) struct TooLarge;

#[derive(Debug, Default)]
pub(super) struct RecvStream {
    next: u64,
    early: BTreeMap<u64, Vec<u8>>,
    bytes: Vec<u8>,
    consumed: usize,
    broken: bool,
}

impl RecvStream {
    /// Returns false for a segment that no honest sender could have under way.
    pub fn insert(&mut self, number: u64, bytes: &[u8], window: usize) -> bool {
        if number >= self.next + window as u64 || self.broken {
            return false;
        }
        if number > self.next {
            self.early.entry(number).or_insert_with(|| bytes.to_vec());
        } else if number == self.next {
            self.bytes.extend_from_slice(bytes);
            self.next += 1;
            while let Some(bytes) = self.early.remove(&self.next) {
                self.bytes.extend_from_slice(&bytes);
                self.next += 1;
            }
        }
        true
    }

    pub fn pop(&mut self, max_message: usize) -> Result<Option<Vec<u8>>, TooLarge> {
        let mut rest = &self.bytes[self.consumed..];
        let waiting = rest.len();
        let len = read_varint(&mut rest);
        if len.map_or(waiting > 9, |len| len > max_message as u64) {
            *self = Self {
                broken: true,
                ..Self::default()
            };
            return Err(TooLarge);
        }
        if let Some(message) = len.and_then(|len| rest.split_off(..len as usize)) {
            let message = message.to_vec();
            self.consumed = self.bytes.len() - rest.len();
            return Ok(Some(message));
        }
        if self.consumed > 0 {
            self.bytes.drain(..std::mem::take(&mut self.consumed));
            self.bytes.shrink_to(RESTING_CAPACITY);
        }
        Ok(None)
    }
}
