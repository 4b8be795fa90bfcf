//! What each snapshot carried. Only an acknowledgement moves a baseline.

use std::collections::VecDeque;
use std::time::Duration;

use super::view::{Sent, Views};
use crate::link::{Channel, Link};
use crate::prefetch::prefetch;

/// A baseline is given up after this many losses in a row, in case the client lacks it.
const MAX_LOSSES: u8 = 64;
const MAX_SPARE_LISTS: usize = 32;

/// One chunk under way.
#[derive(Debug)]
pub(super) struct Carried {
    pub view: u32,
    pub frame: u64,
    pub dirty_since: u64,
    /// Nothing for a chunk that empties its view.
    pub sent: Option<Sent>,
}

/// One snapshot datagram under way.
#[derive(Debug, Clone, Copy)]
pub(super) struct Flight {
    pub sequence: u64,
    pub frame: u64,
    pub tick: u64,
    /// Whether a client that has it holds its whole tick.
    pub suffices: bool,
}

#[derive(Debug, Default)]
pub(super) struct Flights {
    /// Each with its chunks, until it is settled.
    datagrams: VecDeque<(Flight, Option<Vec<Carried>>)>,
    /// The chunks of the datagram that is being filled.
    loading: Vec<Carried>,
    /// Lists that were just emptied, and so are still in the cache.
    spare: Vec<Vec<Carried>>,
    /// No datagram before this one holds a chunk that is the newest of its view.
    relied_on: u64,
    /// The newest frame with chunks, and how many it has.
    loaded: (u64, usize),
    /// Chunks on the bulk stream, and whole frames on the control stream, by where they end.
    pub bulk: VecDeque<(u64, Carried)>,
    pub frames: VecDeque<(u64, u64)>,
    /// The frame and tick of the newest acknowledged datagram.
    pub acknowledged_frame: Option<u64>,
    pub acknowledged_tick: Option<u64>,
    pub whole_tick: Option<u64>,
    /// The tick's offset from the frame, and the frame since which it has held.
    pub offset: (u64, u64),
    /// The client holds a whole tick, and nothing was sent since.
    pub at_rest: bool,
    /// The last frame with something to say; for whole frames, its tick.
    pub last_content: u64,
    /// When the last datagram or whole frame went, and with which tick.
    pub last_sent: Option<(Duration, u64)>,
}

impl Flights {
    #[inline(always)]
    pub fn load(&mut self, chunk: Carried) {
        if self.loading.is_empty() {
            self.loading = self.spare.pop().unwrap_or_default();
        }
        if self.loaded.0 != chunk.frame {
            self.loaded = (chunk.frame, 0);
        }
        self.loaded.1 += 1;
        self.loading.push(chunk);
    }

    /// Sends off the chunks that were loaded.
    pub fn launch(&mut self, flight: Flight) {
        let chunks = std::mem::take(&mut self.loading);
        self.datagrams.push_back((flight, Some(chunks)));
    }

    /// The oldest datagram under way that the client needs in order to be up to date.
    pub fn oldest_needed(&mut self, views: &Views, frame: u64) -> Option<u64> {
        let is_all_renewed = self.loaded == (frame, views.busy);
        let first =
            (self.datagrams).partition_point(|(flight, _)| flight.sequence < self.relied_on);
        for (flight, chunks) in self.datagrams.range(first..) {
            let is_newest = |chunk: &Carried| views[chunk.view].last_sent == chunk.frame;
            let is_outdated = is_all_renewed && flight.frame < frame;
            if !is_outdated && chunks.iter().flatten().any(is_newest) {
                return Some(flight.sequence);
            }
            self.relied_on = flight.sequence + 1;
        }
        None
    }

    /// Takes in what the link has learned.
    pub fn settle(&mut self, link: &mut Link, views: &mut Views, frame: u64) {
        for (sequence, acknowledged) in link.outcomes.drain(..) {
            let found =
                (self.datagrams).binary_search_by_key(&sequence, |(flight, _)| flight.sequence);
            let Ok(index) = found else { continue };
            let (flight, chunks) = &mut self.datagrams[index];
            let (flight, mut chunks) = (*flight, chunks.take().unwrap_or_default());
            prefetch(&chunks[..]);
            chunks.iter().for_each(|chunk| prefetch(&views[chunk.view]));
            for chunk in chunks.drain(..) {
                settle_chunk(views, chunk, acknowledged, frame);
            }
            if chunks.capacity() > 0 && self.spare.len() < MAX_SPARE_LISTS {
                self.spare.push(chunks);
            }
            if acknowledged && self.acknowledged_frame <= Some(flight.frame) {
                (self.acknowledged_frame, self.acknowledged_tick) =
                    (Some(flight.frame), Some(flight.tick));
            }
            if acknowledged && flight.suffices && flight.frame >= self.last_content {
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
            settle_chunk(views, chunk, true, frame);
        }
        self.settle_frames(link);
    }

    /// Says that the stream holds something that only a later whole frame will vouch for.
    pub fn await_next_frame(&mut self) {
        (self.at_rest, self.last_content) = (
            false,
            self.last_sent.map_or(0, |(_, tick)| tick.wrapping_add(1)),
        );
    }

    fn settle_frames(&mut self, link: &Link) {
        while let Some((_, tick)) = self
            .frames
            .pop_front_if(|(end, _)| link.has_delivered(Channel::Control, *end))
        {
            self.acknowledged_tick = Some(tick);
            self.at_rest |= tick >= self.last_content;
            self.whole_tick = Some(tick).filter(|_| self.frames.is_empty());
        }
    }
}

#[inline(always)]
pub(super) fn settle_chunk(views: &mut Views, chunk: Carried, acknowledged: bool, frame: u64) {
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
            views.schedule(chunk.view, frame, 0);
            views[chunk.view].dirty_since = chunk.dirty_since;
        }
    }
    views.free_if_done(chunk.view);
}
