//! What each snapshot carried. Only an acknowledgement moves a baseline.

use std::collections::VecDeque;
use std::time::Duration;

use super::view::{SentState, Views};
use crate::ids::{FrameNumber, PacketSeq, Tick};
use crate::link::{Channel, Link};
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
    /// Chunks on the bulk stream, and whole frames on the control stream, by where they end.
    pub bulk: VecDeque<(u64, SentChunk)>,
    pub frames: VecDeque<(u64, Tick)>,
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
            if !is_outdated && chunks.iter().flatten().any(is_newest) {
                return Some(datagram.sequence);
            }
            self.relied_on = datagram.sequence + 1;
        }
        None
    }

    /// Takes in what the link has learned.
    pub fn process_acks(&mut self, link: &mut Link, views: &mut Views, frame: FrameNumber) {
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
        while self
            .datagrams
            .pop_front_if(|(_, chunks)| chunks.is_none())
            .is_some()
        {}
        while let Some((_, chunk)) = self
            .bulk
            .pop_front_if(|(end, _)| link.has_delivered(Channel::Bulk, *end))
        {
            views[chunk.view].in_bulk = false;
            resolve_chunk(views, chunk, true, frame);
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
