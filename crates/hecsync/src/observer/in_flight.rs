//! What each snapshot under way carried.
//!
//! A *body* is the chunks and records of one datagram. Bodies have numbers of their own, as the
//! observers of a cohort send the same one under different packet numbers.

use std::collections::VecDeque;

use super::retained::{RecordKey, Retained};
use super::view::{SentChunk, USUAL_VIEWS, Views};
use crate::capture::{Capture, Needs};
use crate::ids::FrameNumber;
use crate::link::{Channel, Link, StreamPosition};
use crate::prefetch::prefetch_start;

/// A list of chunks that a burst left larger than this is cut down.
const RESTING_CHUNKS: usize = 1024;
/// Beyond a few chunks, it makes room at once for the usual views over a short round trip.
const FEW_CHUNKS: usize = 16;
const USUAL_CHUNKS: usize = 3 * USUAL_VIEWS;

#[derive(Debug, Clone, Copy)]
struct Body {
    frame: FrameNumber,
    /// The oldest frame that its chunks need as baselines.
    oldest: FrameNumber,
    /// The number of its first chunk, counted from the first that was ever sent.
    first_chunk: u64,
    chunks: usize,
    is_settled: bool,
}

/// One message of the bulk stream under way.
#[derive(Debug, Clone)]
pub(super) enum BulkContent {
    Chunk(SentChunk),
    Records(Vec<RecordKey>),
}

#[derive(Debug, Default, Clone)]
pub(super) struct InFlight {
    bodies: VecDeque<Body>,
    first_body: u64,
    /// Those of the bodies, and then those of the one that is being filled.
    chunks: VecDeque<SentChunk>,
    first_chunk: u64,
    /// How many are in the one that is being filled, and the most frames that any looks back.
    filling: (usize, u64),
    /// No body before this one holds a chunk that is the newest of its view.
    relied_on: u64,
    /// The newest frame with chunks, and how many it has.
    newest_chunks: (FrameNumber, usize),
    /// The records in the bodies, each with its body's number.
    records: VecDeque<(u64, RecordKey)>,
    /// Each with the bytes that it counts for in `paced_bytes`.
    bulk: VecDeque<(StreamPosition, BulkContent, usize)>,
    /// The bytes on the bulk stream that were let in only as the link had room.
    pub paced_bytes: usize,
}

impl InFlight {
    /// The number of the body that is being filled.
    pub fn next_body(&self) -> u64 {
        self.first_body + self.bodies.len() as u64
    }

    #[inline(always)]
    pub fn record_chunk(&mut self, chunk: SentChunk) {
        let state = &chunk.state;
        if self.newest_chunks.0 != state.frame {
            self.newest_chunks = (state.frame, 0);
        }
        self.newest_chunks.1 += 1;
        self.filling = (
            self.filling.0 + 1,
            self.filling.1.max(state.frame - state.oldest()),
        );
        if self.chunks.len() == self.chunks.capacity() {
            self.grow();
        }
        self.chunks.push_back(chunk);
    }

    #[cold]
    fn grow(&mut self) {
        let len = self.chunks.len();
        self.chunks.reserve(if len < FEW_CHUNKS {
            1
        } else {
            USUAL_CHUNKS.saturating_sub(len).max(1)
        });
        self.bodies.reserve(FEW_CHUNKS);
        self.records.reserve(FEW_CHUNKS);
    }

    /// Notes a record in the body that is being filled.
    pub fn record_entity(&mut self, key: RecordKey) {
        self.records.push_back((self.next_body(), key));
    }

    /// Notes that the recorded chunks and records have gone out.
    pub fn close_body(&mut self, frame: FrameNumber) {
        let (chunks, reach) = std::mem::take(&mut self.filling);
        self.bodies.push_back(Body {
            frame,
            oldest: FrameNumber(frame.0 - reach),
            first_chunk: self.first_chunk + (self.chunks.len() - chunks) as u64,
            chunks,
            is_settled: false,
        });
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
        (self.bulk).push_back((link.send(Channel::Bulk, bytes), content, paced));
    }

    /// Asks for the chunks that are likely to be acknowledged next.
    pub fn prefetch(&self) {
        if let Some(body) = self
            .bodies
            .front()
            .filter(|_| self.chunks.len() <= RESTING_CHUNKS)
        {
            self.chunks_of(body).for_each(|chunk| prefetch_start(chunk));
        }
    }

    pub fn has_bulk(&self) -> bool {
        !self.bulk.is_empty()
    }

    /// Says that a frame's packing goes on after acknowledgements may have come.
    pub fn resume(&mut self, frame: FrameNumber) {
        // Its count of chunks no longer compares with the views that are busy.
        self.newest_chunks = (frame, usize::MAX / 2);
    }

    fn records_in(&self, body: u64) -> std::ops::Range<usize> {
        let before = |end| self.records.partition_point(|record| record.0 < end);
        before(body)..before(body + 1)
    }

    fn chunks_of(&self, body: &Body) -> impl Iterator<Item = &SentChunk> {
        let first = (body.first_chunk - self.first_chunk) as usize;
        self.chunks.range(first..first + body.chunks)
    }

    /// The oldest body under way that the client needs in order to be up to date.
    pub fn oldest_needed(&mut self, views: &Views, frame: FrameNumber) -> Option<u64> {
        let is_all_renewed = self.newest_chunks == (frame, views.busy);
        self.relied_on = self.relied_on.max(self.first_body);
        while let Some(body) = self.bodies.get((self.relied_on - self.first_body) as usize) {
            let is_newest = |chunk: &SentChunk| views[chunk.view].last_sent == body.frame;
            let is_outdated = is_all_renewed && body.frame < frame;
            if !body.is_settled
                && (!self.records_in(self.relied_on).is_empty()
                    || !is_outdated && self.chunks_of(body).any(is_newest))
            {
                return Some(self.relied_on);
            }
            self.relied_on += 1;
        }
        None
    }

    /// Takes in which bodies were acknowledged, and which lost.
    pub fn settle(
        &mut self,
        outcomes: &[(u64, bool)],
        (views, retained): (&mut Views, &mut Retained),
        frame: FrameNumber,
    ) {
        for &(number, acknowledged) in outcomes {
            let index = (number - self.first_body) as usize;
            self.bodies[index].is_settled = true;
            let chunks = self.chunks_of(&self.bodies[index]);
            chunks.for_each(|chunk| views.resolve(chunk, acknowledged, frame));
            for &(_, key) in self.records.range(self.records_in(number)) {
                retained.resolve(key, acknowledged);
            }
        }
        let before = self.chunks.len();
        while let Some(body) = self.bodies.pop_front_if(|body| body.is_settled) {
            self.records.drain(self.records_in(self.first_body));
            self.chunks.drain(..body.chunks);
            self.first_body += 1;
            self.first_chunk += body.chunks as u64;
        }
        if self.chunks.capacity() > RESTING_CHUNKS.max(8 * before) {
            self.chunks.shrink_to(4 * before);
            self.bodies.shrink_to(4 * self.bodies.len());
        }
    }

    /// Takes in what has arrived of the bulk stream.
    pub fn settle_bulk(
        &mut self,
        link: &Link,
        (views, retained): (&mut Views, &mut Retained),
        frame: FrameNumber,
    ) {
        while let Some((_, content, paced)) =
            (self.bulk).pop_front_if(|(end, ..)| link.has_delivered(Channel::Bulk, *end))
        {
            self.paced_bytes -= paced;
            match content {
                BulkContent::Chunk(chunk) => {
                    views[chunk.view].in_bulk = false;
                    views.resolve(&chunk, true, frame);
                }
                BulkContent::Records(keys) => {
                    keys.into_iter().for_each(|key| retained.resolve(key, true));
                }
            }
        }
    }

    /// Names the versions that are too old for their views to know that chunks need them.
    pub fn report(&self, views: &Views, capture: &Capture, needs: &mut Needs) {
        let is_old = |body: &&Body| !body.is_settled && capture.frame - body.oldest >= 64;
        let in_bodies = self
            .bodies
            .iter()
            .filter(is_old)
            .flat_map(|body| self.chunks_of(body));
        let in_bulk = self
            .bulk
            .iter()
            .filter_map(|(_, content, _)| match content {
                BulkContent::Chunk(chunk) => Some(chunk),
                BulkContent::Records(_) => None,
            });
        for chunk in in_bodies.chain(in_bulk) {
            let view = &views[chunk.view];
            if chunk.state.frame >= view.floor
                && capture.blocks[view.block].is_touched(capture.frame)
            {
                chunk.state.report(view.block, needs);
            }
        }
    }

    /// The frame of the oldest body, or one after all.
    pub fn oldest_frame(&self) -> FrameNumber {
        self.bodies
            .front()
            .map_or(FrameNumber(u64::MAX), |body| body.frame)
    }

    /// Equal for those that [`equals`](Self::equals) finds alike.
    pub fn fingerprint(&self) -> (FrameNumber, usize) {
        (self.oldest_frame(), self.chunks.len())
    }

    /// Whether both have the same chunks under way, under whatever numbers, and nothing else.
    pub fn equals(&self, other: &Self) -> bool {
        let is_plain = |of: &Self| of.records.is_empty() && of.bulk.is_empty();
        let body = |body: &Body| (body.frame, body.chunks, body.is_settled);
        let chunk = |chunk: &SentChunk| (chunk.view, chunk.state);
        is_plain(self)
            && is_plain(other)
            && (self.bodies.iter().map(body)).eq(other.bodies.iter().map(body))
            && (self.chunks.iter().map(chunk)).eq(other.chunks.iter().map(chunk))
    }
}
