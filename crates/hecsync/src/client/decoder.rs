//! The unpack stage: decodes snapshots as they arrive, and knows when a tick is complete.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::replicas::Timestamp;
use super::store::{Staged, Store, Unreadable};
use crate::bits::BitReader;
use crate::ids::{FrameNumber, PacketSeq, Tick};
use crate::link::Link;
use crate::snapshot::{Decoded, Header, Stamp, end_of_chunks};

/// Datagrams that may wait for a `receive` call; later ones count as lost.
const MAX_WAITING: usize = 8192;
const MAX_SPARE_BUFFERS: usize = 64;
const MAX_OFFSETS: usize = 64;

/// How a snapshot came.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Datagram,
    Bulk,
    WholeFrame,
}

/// A decoded snapshot, whose chunks wait for [`Decoder::drain`].
#[derive(Debug, Clone, Copy)]
pub(super) struct Snapshot {
    pub time: Timestamp,
    /// Its removals wait until the reliable messages of this frame are handled.
    pub fence: FrameNumber,
    pub route: Route,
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
    staged: Vec<Staged>,
    /// Frames that stated their tick's offset, oldest first.
    offsets: VecDeque<(FrameNumber, u64)>,
    /// The newest snapshot that completes its frame, given a run of datagrams: the last of them,
    /// and their number.
    completing: Option<(Snapshot, Option<(PacketSeq, u64)>)>,
}

impl Decoder {
    /// Forgets all but what the fields have cost.
    pub fn clear(&mut self) {
        self.store = std::mem::take(self).store;
        self.store.clear();
    }

    pub fn queue(&mut self, now: Duration, bytes: &[u8]) {
        if self.waiting.len() < MAX_WAITING {
            let mut buffer = self.spare.pop().unwrap_or_default();
            bytes.clone_into(&mut buffer);
            self.waiting.push_back((now, buffer));
        }
    }

    /// Decodes the next snapshot that waits. The inner result is nothing for a duplicate, and for
    /// one from before `floor`. The messages of frames up to `fence` have arrived.
    pub fn decode_next(
        &mut self,
        link: &mut Link,
        floor: FrameNumber,
        fence: FrameNumber,
    ) -> Option<Result<Option<Snapshot>, Unreadable>> {
        // Later datagrams may build on a large chunk as soon as its last segment is acknowledged.
        if let Some(bytes) = link.bulk.pop_front() {
            let (stamp, chunks) = split_stamp(&bytes);
            let snapshot = self.decode(&stamp, chunks, link.last_heard, Route::Bulk, fence);
            return Some(snapshot.map(Some));
        }
        let (arrived, bytes) = self.waiting.pop_front()?;
        let result = self.decode_datagram(link, arrived, &bytes, floor, fence);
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
        fence: FrameNumber,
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
        let snapshot = self.decode(&header.stamp, chunks, arrived, Route::Datagram, fence)?;
        received.insert(arrived, header.sequence);
        let is_newer = (self.completing).is_none_or(|(known, _)| known.time < snapshot.time);
        if header.completes > 0 && is_newer {
            self.completing = Some((snapshot, Some((header.sequence, header.completes))));
        }
        Ok(Some(snapshot))
    }

    pub fn decode_frame(&mut self, bytes: &[u8], at: Duration) -> Result<Snapshot, Unreadable> {
        let (stamp, chunks) = split_stamp(bytes);
        let snapshot = self.decode(&stamp, chunks, at, Route::WholeFrame, FrameNumber::NONE)?;
        self.completing = Some((snapshot, None));
        Ok(snapshot)
    }

    /// Decodes the state of an entity that came by itself, and is no baseline.
    pub fn decode_entity(
        &mut self,
        bytes: &[u8],
    ) -> Result<(Timestamp, Vec<Arc<Decoded>>), Unreadable> {
        let (stamp, chunks) = split_stamp(bytes);
        let time = self.stage(&stamp, chunks)?;
        let chunks = self.staged.drain(..).filter_map(|staged| staged.chunk);
        Ok((time, chunks.collect()))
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
        (self.store).decode(&mut input, end, frame, &mut self.staged)?;
        Ok(Timestamp { frame, tick })
    }

    fn decode(
        &mut self,
        stamp: &Stamp,
        chunks: Chunks<'_>,
        arrived: Duration,
        route: Route,
        received_fence: FrameNumber,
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
        // The server leaves a fence out once its messages have arrived, handled or not.
        let fence = stamp.fence.unwrap_or_default().max(received_fence);
        Ok(Snapshot { time, fence, route })
    }

    /// Hands over the snapshot's chunks by block, and keeps them as baselines.
    pub fn drain(&mut self, snapshot: Snapshot, mut apply: impl FnMut(u32, Option<&Arc<Decoded>>)) {
        let in_order = snapshot.route == Route::WholeFrame;
        for staged in self.staged.drain(..) {
            apply(staged.block, staged.chunk.as_ref());
            self.store.keep(snapshot.time.frame, &staged, in_order);
        }
    }

    /// The frame that has become complete, given that messages are handled up to `fence`.
    pub fn take_complete(&mut self, link: &Link, fence: FrameNumber) -> Option<Timestamp> {
        let complete = self.completing.take_if(|(snapshot, run)| {
            snapshot.fence <= fence && run.is_none_or(|(last, n)| link.received.has_run(last, n))
        });
        complete.map(|(snapshot, _)| snapshot.time)
    }
}

/// A reader at the first chunk, and the bit at which the last one ends.
type Chunks<'a> = (BitReader<'a>, Option<usize>);

fn split_stamp(bytes: &[u8]) -> (Stamp, Chunks<'_>) {
    let mut input = BitReader::new(bytes);
    (Stamp::read(&mut input), (input, end_of_chunks(bytes)))
}
