//! What each snapshot carried. Only an acknowledgement moves a baseline.

use std::collections::VecDeque;
use std::time::Duration;

use super::view::{Sent, Views};
use crate::link::{Channel, Link};
use crate::prefetch::prefetch;

/// A baseline is given up after this many losses in a row, in case the client lacks it.
const MAX_LOSSES: u8 = 64;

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
    /// Where its chunks end among all that were carried.
    pub end: u64,
    pub chunks: u32,
    pub frame: u64,
    pub tick: u64,
    /// Whether a client that has it holds its whole tick.
    pub suffices: bool,
    pub settled: bool,
}

#[derive(Debug, Default)]
pub(super) struct Flights {
    datagrams: VecDeque<Flight>,
    /// With the sequence number of their datagram. Settled ones leave a gap.
    carried: VecDeque<(u64, Option<Carried>)>,
    first_carried: u64,
    /// No chunk before this one is both under way and the newest of its view.
    relied_on: u64,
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
    pub fn carry(&mut self, sequence: u64, chunk: Carried) {
        self.carried.push_back((sequence, Some(chunk)));
    }

    pub fn carried_end(&self) -> u64 {
        self.first_carried + self.carried.len() as u64
    }

    pub fn launch(&mut self, flight: Flight) {
        self.datagrams.push_back(flight);
    }

    /// The oldest datagram that the client needs in order to be up to date.
    pub fn oldest_needed(&mut self, views: &Views) -> Option<u64> {
        self.relied_on = self.relied_on.max(self.first_carried);
        while let Some((sequence, chunk)) = self
            .carried
            .get((self.relied_on - self.first_carried) as usize)
        {
            if chunk
                .as_ref()
                .is_some_and(|chunk| views[chunk.view].last_sent == chunk.frame)
            {
                return Some(*sequence);
            }
            self.relied_on += 1;
        }
        None
    }

    /// Takes in what the link has learned.
    pub fn settle(&mut self, link: &mut Link, views: &mut Views, frame: u64) {
        for (sequence, acknowledged) in link.outcomes.drain(..) {
            let Ok(index) = self
                .datagrams
                .binary_search_by_key(&sequence, |flight| flight.sequence)
            else {
                continue;
            };
            self.datagrams[index].settled = true;
            let flight = self.datagrams[index];
            let end = (flight.end - self.first_carried) as usize;
            let chunks = || {
                self.carried
                    .range(end - flight.chunks as usize..end)
                    .flat_map(|(_, chunk)| chunk)
            };
            chunks().for_each(|chunk| prefetch(&views[chunk.view]));
            // Letting go of a baseline writes to its count.
            chunks().for_each(|chunk| views[chunk.view].baselines().for_each(prefetch));
            for (_, chunk) in self.carried.range_mut(end - flight.chunks as usize..end) {
                if let Some(chunk) = chunk.take() {
                    settle_chunk(views, chunk, acknowledged, frame);
                }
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
        while let Some(flight) = self.datagrams.pop_front_if(|flight| flight.settled) {
            self.carried.drain(..flight.chunks as usize);
            self.first_carried = flight.end;
        }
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

#[inline]
pub(super) fn settle_chunk(views: &mut Views, chunk: Carried, acknowledged: bool, frame: u64) {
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
