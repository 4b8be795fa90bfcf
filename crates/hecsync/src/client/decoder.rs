//! The unpack stage: decodes snapshots as they arrive, and knows when a tick is complete.

use std::collections::VecDeque;
use std::time::Duration;

use super::store::{Staged, Store, Unreadable};
use crate::bits::BitReader;
use crate::ids::{FrameNumber, PacketSeq, Tick, Timestamp};
use crate::limits::QueueLimit;
use crate::link::Link;
use crate::snapshot::{Header, Stamp, end_of_chunks};

const MAX_SPARE_BUFFERS: usize = 64;
const MAX_OFFSETS: usize = 64;

/// How a snapshot came.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Datagram,
    Bulk,
    /// On the control stream, in order with the messages.
    InOrder,
}

/// A decoded snapshot, whose content waits in [`Decoder::staged`].
#[derive(Debug, Clone, Copy)]
pub(super) struct Snapshot {
    pub time: Timestamp,
    route: Route,
}

#[derive(Default)]
pub(super) struct Decoder {
    pub store: Store,
    /// The newest frame of any snapshot, and when it arrived.
    pub newest: Option<(Timestamp, Duration)>,
    /// That frame had nothing to say, so the server may fall silent until something changes.
    pub resting: bool,
    waiting: VecDeque<(Duration, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
    pub staged: Staged,
    /// How many messages of the bulk stream have been decoded.
    pub bulk_count: u64,
    /// Frames that stated their tick's offset, oldest first.
    offsets: VecDeque<(FrameNumber, u64)>,
    /// The newest frame that a run of datagrams completes: the last of them, and their number.
    completing: Option<(Timestamp, PacketSeq, u64)>,
}

impl Decoder {
    /// Forgets all but what the fields have cost.
    pub fn clear(&mut self) {
        self.store = std::mem::take(self).store;
        self.store.clear();
    }

    pub fn queue(&mut self, now: Duration, bytes: &[u8], limit: &QueueLimit) {
        if !limit.is_reached(self.waiting.len()) {
            let mut buffer = self.spare.pop().unwrap_or_default();
            bytes.clone_into(&mut buffer);
            self.waiting.push_back((now, buffer));
        }
    }

    /// Decodes the next snapshot that waits. The inner result is nothing for a duplicate, and for
    /// one from before `floor`.
    pub fn decode_next(
        &mut self,
        link: &mut Link,
        floor: FrameNumber,
    ) -> Option<Result<Option<Snapshot>, Unreadable>> {
        // Later datagrams may build on a large chunk as soon as its last segment is acknowledged.
        if let Some(bytes) = link.pop_bulk() {
            let (stamp, chunks) = split_stamp(&bytes);
            let snapshot = self.decode(&stamp, chunks, link.last_heard, Route::Bulk);
            self.bulk_count += 1;
            return Some(snapshot.map(Some));
        }
        let (arrived, bytes) = self.waiting.pop_front()?;
        let result = self.decode_datagram(link, arrived, &bytes, floor);
        if self.spare.len() < MAX_SPARE_BUFFERS {
            self.spare.push(bytes);
        }
        Some(result)
    }

    fn decode_datagram(
        &mut self,
        link: &mut Link,
        arrived: Duration,
        bytes: &[u8],
        floor: FrameNumber,
    ) -> Result<Option<Snapshot>, Unreadable> {
        let (mut input, received) = (BitReader::new(bytes), &mut link.received);
        let (near, _) = self.newest.unwrap_or_default();
        let header = Header::read(&mut input, received.end(), near.frame);
        if input.failed() {
            return Err(Unreadable::Malformed);
        }
        if !received.is_new(header.sequence) || header.stamp.frame < floor {
            return Ok(None);
        }
        let chunks = (input, end_of_chunks(bytes));
        let snapshot = self.decode(&header.stamp, chunks, arrived, Route::Datagram)?;
        received.insert(arrived, header.sequence);
        if header.completes > 0 {
            let run = (snapshot.time, header.sequence, header.completes);
            self.completing = self.completing.max(Some(run));
        }
        Ok(Some(snapshot))
    }

    /// Decodes a snapshot of the control stream.
    pub fn decode_in_order(&mut self, bytes: &[u8], at: Duration) -> Result<Snapshot, Unreadable> {
        let (stamp, chunks) = split_stamp(bytes);
        self.decode(&stamp, chunks, at, Route::InOrder)
    }

    /// Decodes every chunk, so that a damaged snapshot is not applied in part.
    fn stage(
        &mut self,
        stamp: &Stamp,
        (mut input, end): Chunks<'_>,
    ) -> Result<Timestamp, Unreadable> {
        let (end, frame) = (end.filter(|_| !input.failed()), stamp.frame);
        let known = || self.offsets.iter().rev().find(|(since, _)| *since <= frame);
        let offset = stamp.tick_offset.or_else(|| Some(known()?.1));
        let tick = Tick(frame.0.wrapping_add(offset.ok_or(Unreadable::NoBaseline)?));
        let end = end.ok_or(Unreadable::Malformed)?;
        let time = Timestamp { frame, tick };
        (self.store).decode(&mut input, end, time, &mut self.staged)?;
        Ok(time)
    }

    fn decode(
        &mut self,
        stamp: &Stamp,
        chunks: Chunks<'_>,
        arrived: Duration,
        route: Route,
    ) -> Result<Snapshot, Unreadable> {
        let time = self.stage(stamp, chunks)?;
        let newest = self.newest.map(|(newest, _)| newest);
        if newest < Some(time) || newest == Some(time) && !self.staged.is_empty() {
            self.resting = self.staged.is_empty() && route == Route::Datagram;
        }
        if newest < Some(time) {
            self.newest = Some((time, arrived));
        }
        let offsets = &mut self.offsets;
        if let Some(offset) = stamp.tick_offset
            && let Err(index) = offsets.binary_search_by_key(&time.frame, |entry| entry.0)
        {
            offsets.insert(index, (time.frame, offset));
            offsets.drain(..offsets.len().saturating_sub(MAX_OFFSETS));
        }
        Ok(Snapshot { time, route })
    }

    /// Keeps the snapshot's chunks as baselines, once they are applied.
    pub fn keep(&mut self, snapshot: Snapshot) {
        let in_order = snapshot.route == Route::InOrder;
        for staged in self.staged.chunks.drain(..) {
            self.store.keep(snapshot.time.frame, &staged, in_order);
        }
    }

    /// The frame whose datagrams have now all been decoded.
    pub fn take_complete(&mut self, link: &Link) -> Option<Timestamp> {
        let complete =
            (self.completing).take_if(|&mut (_, last, n)| link.received.has_run(last, n));
        complete.map(|(time, ..)| time)
    }
}

/// A reader at the first chunk, and the bit at which the last one ends.
type Chunks<'a> = (BitReader<'a>, Option<usize>);

fn split_stamp(bytes: &[u8]) -> (Stamp, Chunks<'_>) {
    let mut input = BitReader::new(bytes);
    (Stamp::read(&mut input), (input, end_of_chunks(bytes)))
}
