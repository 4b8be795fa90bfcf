//! The schedule stage: what goes first when bytes are short.
//!
//! Records, urgent views and other views each have a share, so that none of them starves.

use super::Observer;
use super::frame::Frame;
use super::view::{View, Views};
use crate::link::MAX_DATAGRAM;
use crate::snapshot::MAX_HEADER_BYTES;

/// The urgent views that go before each other one.
const URGENT_RUN: usize = 3;
/// The bytes of records that may go for each byte of chunks.
const RECORD_SHARE: usize = 3;
const FIRST_RECORD_CREDIT: usize = 4 * MAX_DATAGRAM;

/// Whether the pending views are likely to fit `room` bytes with some to spare, so that their
/// order does not matter.
pub(super) fn fits(frame: &Frame<'_>, views: &Views, room: usize) -> bool {
    let mut bits = 0;
    for &(block, index) in &views.pending {
        let view = &views[index];
        let known = if view.has_baseline() { view.sent } else { 0 };
        bits += 64 * usize::from(view.last_words);
        if view.mask & !known != 0 {
            let new = (view.mask & !known).count_ones() as usize;
            bits += new * frame.capture.blocks[block].entity_bits();
        }
    }
    bits / 8 + bits / 64 + MAX_HEADER_BYTES <= room
}

#[derive(Debug, Default, Clone)]
pub(super) struct Schedule {
    /// The urgent views that have gone since the last other one.
    urgent_run: usize,
    /// The bytes of records that may go ahead of waiting views.
    record_credit: usize,
    /// Scratch space.
    sorted: Vec<(u32, u32)>,
}

impl Schedule {
    /// Raises each waiting view's priority, and puts the views in the order of their turns. What
    /// the observer owns, and what a call waits for, is urgent.
    pub fn order(
        &mut self,
        frame: &Frame<'_>,
        observer: &Observer,
        views: &mut Views,
        pending: &mut Vec<(u32, u32)>,
        must_wait: impl Fn(&View) -> bool,
    ) {
        let capture = frame.capture;
        for place in capture
            .owned(observer.recipient.connection)
            .filter_map(|id| capture.place(id))
        {
            if let Some(index) = views.index_of(place.block()) {
                views[index].urgent = views[index].is_pending();
            }
        }
        for &(block, index) in &*pending {
            let (view, block) = (&mut views[index], &capture.blocks[block]);
            view.urgent |= view.forced;
            view.priority += if view.urgent || view.mask == 0 {
                1.0
            } else {
                let (chosen, priority) = observer.detail.priority_in(view.block, view.mask);
                let weight = capture.zones.key(block.zone).scope.weight();
                match view.mask & !chosen {
                    0 => priority,
                    others => priority
                        .max(observer.viewer.nearness(frame.interest, block, others) * weight),
                }
            };
        }
        let class = |&(_, index): &(u32, u32)| match &views[index] {
            view if must_wait(view) => 2,
            view => u8::from(!view.urgent),
        };
        pending.sort_unstable_by_key(|v| (class(v), !views[v.1].priority.to_bits(), v.0));
        let [urgent, ready] = [1, 2].map(|end| pending.partition_point(|v| class(v) < end));
        self.interleave(&mut pending[..ready], urgent);
    }

    /// Deals out the views after the first `urgent` among those.
    fn interleave(&mut self, views: &mut [(u32, u32)], urgent: usize) {
        self.sorted.clear();
        self.sorted.extend_from_slice(views);
        let (mut urgent, mut others) = self.sorted.split_at(urgent);
        let mut run = self.urgent_run;
        for place in views {
            let is_urgent = others.is_empty() || run < URGENT_RUN && !urgent.is_empty();
            let from = if is_urgent { &mut urgent } else { &mut others };
            *place = *from.split_off_first().unwrap_or(place);
            run = if is_urgent { run + 1 } else { 0 };
        }
    }

    #[inline(always)]
    pub fn chunk_sent(&mut self, urgent: bool, bytes: usize) {
        self.urgent_run = if urgent {
            URGENT_RUN.min(self.urgent_run + 1)
        } else {
            0
        };
        self.record_credit = self.record_credit.saturating_add(bytes * RECORD_SHARE);
    }

    /// The bytes of records that go before this frame's views, where `credit` may be sent in all.
    pub fn record_bytes(&self, credit: usize) -> usize {
        // A frame with room for little goes to one side whole, or a large chunk would never fit.
        let share = credit / (RECORD_SHARE + 1) * RECORD_SHARE;
        self.record_credit.min(share.max(MAX_DATAGRAM))
    }

    pub fn records_sent(&mut self, bytes: usize, any_left: bool) {
        self.record_credit = match any_left {
            true => self.record_credit.saturating_sub(bytes),
            false => FIRST_RECORD_CREDIT,
        };
    }
}
