//! What each snapshot carried. Only an acknowledgement moves a baseline.

use std::collections::VecDeque;
use std::time::Duration;

use super::retained::{RecordKey, Retained};
use super::view::{SentState, Views};
use crate::ids::{FrameNumber, PacketSeq, Tick};
use crate::link::{Channel, Link, StreamPosition};
use crate::prefetch::prefetch;

/// A baseline is given up after this many losses in a row, in case the client lacks it.
const MAX_LOSSES: u8 = 64;
const MAX_SPARE_LISTS: usize = 32;

/// One chunk under way.
#[derive(Debug)]
pub(super) struct SentChunk {
    pub view: u32,
    pub frame: FrameNumber,
    pub dirty_since: FrameNumber,
    /// Nothing for a chunk that empties its view.
    pub sent: Option<SentState>,
}

/// One snapshot datagram under way.
#[derive(Debug, Clone, Copy)]
pub(super) struct SentDatagram {
    pub sequence: PacketSeq,
    pub frame: FrameNumber,
    pub tick: Tick,
    /// Whether a client that has it holds its whole tick.
    pub suffices: bool,
}

/// One message of the bulk stream under way.
#[derive(Debug)]
pub(super) enum BulkContent {
    Chunk(SentChunk),
    Records(Vec<RecordKey>),
}

#[derive(Debug, Default)]
pub(super) struct InFlight {
    /// Each with its chunks, until it is settled.
    datagrams: VecDeque<(SentDatagram, Option<Vec<SentChunk>>)>,
    /// The chunks of the datagram that is being filled.
    filling: Vec<SentChunk>,
    /// Lists that were just emptied, and so are still in the cache.
    spare: Vec<Vec<SentChunk>>,
    /// No datagram before this one holds a chunk that is the newest of its view.
    relied_on: PacketSeq,
    /// The newest frame with chunks, and how many it has.
    newest_chunks: (FrameNumber, usize),
    /// The records in the datagrams, each with its datagram's number.
    records: VecDeque<(PacketSeq, RecordKey)>,
    /// Each with the bytes that it counts for in `paced_bytes`.
    bulk: VecDeque<(StreamPosition, BulkContent, usize)>,
    /// The bytes on the bulk stream that were let in only as the link had room.
    pub paced_bytes: usize,
    /// Whole frames on the control stream, each with its last message.
    pub frames: VecDeque<(StreamPosition, Tick)>,
    /// The frame and tick of the newest acknowledged datagram.
    pub acknowledged_frame: Option<FrameNumber>,
    pub acknowledged_tick: Option<Tick>,
    pub whole_tick: Option<Tick>,
    /// The tick's offset from the frame, and the frame since which it has held.
    pub offset: (u64, FrameNumber),
    /// The client holds a whole tick, and nothing was sent since.
    pub at_rest: bool,
    /// The last frame whose datagrams had something to say.
    pub last_content_frame: FrameNumber,
    /// For an observer that takes whole frames, the last tick that had.
    pub last_content_tick: Tick,
    /// When the last datagram or whole frame went, and with which tick.
    pub last_sent: Option<(Duration, Tick)>,
}

impl InFlight {
    #[inline(always)]
    pub fn record_chunk(&mut self, chunk: SentChunk) {
        if self.filling.is_empty() {
            self.filling = self.spare.pop().unwrap_or_default();
        }
        if self.newest_chunks.0 != chunk.frame {
            self.newest_chunks = (chunk.frame, 0);
        }
        self.newest_chunks.1 += 1;
        self.filling.push(chunk);
    }

    /// Notes a record in the datagram with this number, which is being filled.
    pub fn record_entity(&mut self, sequence: PacketSeq, key: RecordKey) {
        self.records.push_back((sequence, key));
    }

    /// Puts a snapshot on the bulk stream. One that `is_paced` waited for room there.
    pub fn send_bulk(
        &mut self,
        link: &mut Link,
        bytes: &[u8],
        content: BulkContent,
        is_paced: bool,
    ) {
        let paced = if is_paced { bytes.len() } else { 0 };
        self.paced_bytes += paced;
        self.bulk
            .push_back((link.send(Channel::Bulk, bytes), content, paced));
    }

    pub fn has_bulk(&self) -> bool {
        !self.bulk.is_empty()
    }

    /// Says that a frame's packing goes on after acknowledgements may have come.
    pub fn resume(&mut self, frame: FrameNumber) {
        // Its count of chunks no longer compares with the views that are busy.
        self.newest_chunks = (frame, usize::MAX / 2);
    }

    fn records_in(&self, sequence: PacketSeq) -> std::ops::Range<usize> {
        let before = |end| self.records.partition_point(|record| record.0 < end);
        before(sequence)..before(sequence + 1)
    }

    /// Notes that the recorded chunks have gone out in this datagram.
    pub fn record_datagram(&mut self, datagram: SentDatagram) {
        let chunks = std::mem::take(&mut self.filling);
        self.datagrams.push_back((datagram, Some(chunks)));
    }

    /// The oldest datagram under way that the client needs in order to be up to date.
    pub fn oldest_needed(&mut self, views: &Views, frame: FrameNumber) -> Option<PacketSeq> {
        let is_all_renewed = self.newest_chunks == (frame, views.busy);
        let first =
            (self.datagrams).partition_point(|(datagram, _)| datagram.sequence < self.relied_on);
        for (datagram, chunks) in self.datagrams.range(first..) {
            let is_newest = |chunk: &SentChunk| views[chunk.view].last_sent == chunk.frame;
            let is_outdated = is_all_renewed && datagram.frame < frame;
            let has_records = chunks.is_some() && !self.records_in(datagram.sequence).is_empty();
            if has_records || !is_outdated && chunks.iter().flatten().any(is_newest) {
                return Some(datagram.sequence);
            }
            self.relied_on = datagram.sequence + 1;
        }
        None
    }

    /// Takes in what the link has learned.
    pub fn process_acks(
        &mut self,
        link: &mut Link,
        views: &mut Views,
        retained: &mut Retained,
        frame: FrameNumber,
    ) {
        for (sequence, acknowledged) in link.outcomes.drain(..) {
            let found =
                (self.datagrams).binary_search_by_key(&sequence, |(datagram, _)| datagram.sequence);
            let Ok(index) = found else { continue };
            let (datagram, chunks) = &mut self.datagrams[index];
            let (datagram, mut chunks) = (*datagram, chunks.take().unwrap_or_default());
            prefetch(&chunks[..]);
            chunks.iter().for_each(|chunk| prefetch(&views[chunk.view]));
            for chunk in chunks.drain(..) {
                resolve_chunk(views, chunk, acknowledged, frame);
            }
            for &(_, key) in self.records.range(self.records_in(sequence)) {
                retained.resolve(key, acknowledged);
            }
            if chunks.capacity() > 0 && self.spare.len() < MAX_SPARE_LISTS {
                self.spare.push(chunks);
            }
            if acknowledged && self.acknowledged_frame <= Some(datagram.frame) {
                (self.acknowledged_frame, self.acknowledged_tick) =
                    (Some(datagram.frame), Some(datagram.tick));
            }
            if acknowledged && datagram.suffices && datagram.frame >= self.last_content_frame {
                self.whole_tick = self.acknowledged_tick;
                self.at_rest = true;
            }
        }
        while let Some((datagram, _)) = self.datagrams.pop_front_if(|(_, chunks)| chunks.is_none())
        {
            self.records.drain(self.records_in(datagram.sequence));
        }
        while let Some((_, content, paced)) =
            (self.bulk).pop_front_if(|(end, ..)| link.has_delivered(Channel::Bulk, *end))
        {
            self.paced_bytes -= paced;
            match content {
                BulkContent::Chunk(chunk) => {
                    views[chunk.view].in_bulk = false;
                    resolve_chunk(views, chunk, true, frame);
                }
                BulkContent::Records(keys) => {
                    keys.into_iter().for_each(|key| retained.resolve(key, true));
                }
            }
        }
        self.process_frame_acks(link);
    }

    /// Says that the stream holds something that only a later whole frame will vouch for.
    pub fn await_next_frame(&mut self) {
        let next = self.last_sent.map_or(0, |(_, tick)| tick.0.wrapping_add(1));
        (self.at_rest, self.last_content_tick) = (false, Tick(next));
    }

    fn process_frame_acks(&mut self, link: &Link) {
        while let Some((_, tick)) = self
            .frames
            .pop_front_if(|(end, _)| link.has_delivered(Channel::Control, *end))
        {
            self.acknowledged_tick = Some(tick);
            self.at_rest |= tick >= self.last_content_tick;
            self.whole_tick = Some(tick).filter(|_| self.frames.is_empty());
        }
    }
}

#[inline(always)]
pub(super) fn resolve_chunk(
    views: &mut Views,
    chunk: SentChunk,
    acknowledged: bool,
    frame: FrameNumber,
) {
    views.busy -= usize::from(views[chunk.view].in_flight == 1);
    let view = &mut views[chunk.view];
    view.in_flight -= 1;
    if acknowledged {
        view.losses = 0;
        if chunk.frame >= view.floor
            && view
                .base
                .as_ref()
                .is_none_or(|base| base.frame < chunk.frame)
        {
            view.base = chunk.sent;
        }
    } else {
        view.losses += 1;
        if view.losses >= MAX_LOSSES {
            view.drop_baseline(frame);
        }
        if view.last_sent == chunk.frame {
            views.schedule(chunk.view, frame, FrameNumber::NONE);
            views[chunk.view].dirty_since = chunk.dirty_since;
        }
    }
    views.free_if_done(chunk.view);
}
