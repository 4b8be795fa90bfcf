//! The schedule and pack stages: which views go in this frame, and into which datagrams.

use std::cell::RefCell;

use super::chunk::{ChunkEncoder, single_chunk};
use super::in_flight::{SentDatagram, resolve_chunk};
use super::{Frame, Observer};
use crate::bits::BitWriter;
use crate::delivery::Delivery;
use crate::ids::FrameNumber;
use crate::link::{Channel, KEEP_ALIVE, Link, MAX_DATAGRAM};
use crate::prefetch::prefetch;
use crate::snapshot::{
    Addressing, Header, MAX_HEADER_BYTES, MAX_UNACKNOWLEDGED_CHUNKS, Stamp, finish,
};
use crate::wire::{Bytes, ToClient, WireFormat};

/// What the observer owns, and what an RPC waits for, outranks any weight and distance, yet
/// what has waited long enough still passes it.
const URGENT: f32 = 1e3;

/// The bits that are left for chunks in a datagram of `room` bytes.
const fn chunk_bits(room: usize) -> usize {
    (room.saturating_sub(MAX_HEADER_BYTES) * 8).saturating_sub(Addressing::MAX_BITS)
}

#[derive(Default)]
struct Scratch {
    encoder: ChunkEncoder,
    body: BitWriter,
    datagram: BitWriter,
    upcoming: Vec<u32>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// The datagram that is being filled.
struct OpenDatagram<'a> {
    body: &'a mut BitWriter,
    addressing: Addressing,
    chunks: u32,
    capacity: usize,
    credit_bytes: usize,
}

enum PackOutcome {
    Redundant,
    Packed { moving: u64 },
    Bulk { moving: u64, end: u64 },
    NoRoom,
}

impl Observer {
    /// Takes in acknowledgements and losses. Must come before the frame's `update_interest`.
    pub fn process_acks(&mut self, link: &mut Link, frame: FrameNumber) {
        self.in_flight.process_acks(link, &mut self.views, frame);
    }

    pub fn pack(&mut self, frame: &Frame<'_>, link: &mut Link) {
        if self.in_flight.offset.0 != frame.tick_offset() {
            self.in_flight.offset = (frame.tick_offset(), frame.number());
        }
        self.send_calls(frame, link);
        if !self.ready || self.loading {
            return link.set_snapshots_waiting(false, false);
        }
        self.in_flight.acknowledged_tick.get_or_insert(frame.tick);
        SCRATCH.with_borrow_mut(|scratch| match self.delivery {
            Delivery::Latest => self.pack_datagrams(frame, link, scratch),
            _ if self.wants_whole_frame(frame) => self.pack_whole_frame(frame, link, scratch),
            _ => {}
        });
    }

    fn wants_whole_frame(&self, frame: &Frame<'_>) -> bool {
        let Some((at, tick)) = self.in_flight.last_sent else {
            return true;
        };
        let has_news =
            tick != frame.tick || !self.views.pending.is_empty() || !self.deferred.is_empty();
        has_news
            && match self.delivery {
                _ if frame.may_be_last() => true,
                Delivery::EveryNth(n) => frame.tick.0.wrapping_sub(tick.0) >= n.into(),
                Delivery::Dashboard(period) => {
                    frame.now.saturating_sub(at) >= period && self.in_flight.frames.is_empty()
                }
                _ => true,
            }
    }

    /// The stream is reliable and ordered, so each chunk is the next one's baseline at once.
    fn pack_whole_frame(&mut self, frame: &Frame<'_>, link: &mut Link, scratch: &mut Scratch) {
        let (number, out) = (frame.number(), &mut scratch.body);
        out.clear();
        let fence = (!self.deferred.is_empty()).then_some(number);
        let is_news = self.in_flight.acknowledged_frame < Some(self.in_flight.offset.1);
        Stamp {
            frame: number,
            tick_offset: is_news.then_some(frame.tick_offset()),
            fence,
        }
        .write(out);
        let (mut addressing, header_bits) = (Addressing::default(), out.len());
        let mut pending = std::mem::take(&mut self.views.pending);
        pending.sort_unstable();
        for (block, index) in pending.drain(..) {
            let view = &self.views[index];
            let moving = scratch.encoder.with_chunk(frame, view, |chunk| {
                (!view.makes_redundant(chunk)).then(|| {
                    let start = out.len();
                    addressing.write(out, block, view.age(number));
                    out.append(&chunk.bits);
                    self.stats.count(frame, view, chunk, out.len() - start);
                    chunk.moving
                })
            });
            self.views[index].clear_pending();
            if let Some(moving) = moving {
                let chunk = self.views.dispatch(
                    index,
                    &frame.capture.blocks[block as usize],
                    number,
                    moving,
                );
                resolve_chunk(&mut self.views, chunk, true, number);
            }
            self.views.free_if_done(index);
        }
        self.views.pending = pending;
        if out.len() > header_bits || fence.is_some() {
            (self.in_flight.at_rest, self.in_flight.last_content_tick) = (false, frame.tick);
        }
        finish(out);
        let mut end = link.send(
            Channel::Control,
            &ToClient::Frame(Bytes(out.to_bytes())).encode(),
        );
        if fence.is_some() {
            self.deferred
                .drain(..)
                .for_each(|message| _ = link.send(Channel::Control, &message));
            end = link.send(Channel::Control, &ToClient::Fence(number).encode());
        }
        self.deferred_bytes = 0;
        self.awaited.clear();
        self.in_flight.frames.push_back((end, frame.tick));
        self.in_flight.whole_tick = None;
        self.in_flight.acknowledged_frame = Some(number);
        self.in_flight.last_sent = Some((frame.now, frame.tick));
    }

    /// Raises each waiting view's priority, and puts the highest first.
    fn order_by_priority(&mut self, frame: &Frame<'_>, pending: &mut [(u32, u32)]) {
        for place in frame
            .capture
            .owned(self.connection)
            .filter_map(|id| frame.capture.place(id))
        {
            if let Some(index) = self
                .views
                .index_of(place.block())
                .filter(|&i| self.views[i].is_pending())
            {
                self.views[index].priority += URGENT;
            }
        }
        for &(block, index) in &*pending {
            let (view, block) = (
                &mut self.views[index],
                &frame.capture.blocks[block as usize],
            );
            view.priority += match view.mask {
                _ if view.forced => URGENT,
                0 => 1.0,
                mask => {
                    let nearness =
                        self.viewer
                            .nearness(frame.interest, block, mask.trailing_zeros() as usize);
                    nearness * frame.capture.zones.key(block.zone).scope.weight()
                }
            };
        }
        pending
            .sort_unstable_by_key(|&(block, index)| (!self.views[index].priority.to_bits(), block));
    }

    fn pack_datagrams(&mut self, frame: &Frame<'_>, link: &mut Link, scratch: &mut Scratch) {
        let number = frame.number();
        link.flush_messages(frame.now);
        let mut pending = std::mem::take(&mut self.views.pending);
        if self.starved || link.sender.has_budget() {
            self.order_by_priority(frame, &mut pending);
        } else {
            pending.sort_unstable();
        }
        let Scratch {
            encoder,
            body,
            datagram,
            upcoming,
        } = scratch;
        body.clear();
        let mut open = OpenDatagram {
            body,
            addressing: Addressing::default(),
            chunks: 0,
            capacity: chunk_bits(link.sender.room()),
            credit_bytes: link.sender.credit(),
        };
        let (mut progressed, mut starved) = (false, false);
        // Those that see by distance have few chunks in common, and read most from memory.
        let encodes_alone = self.visibility.is_local || !frame.share;
        upcoming.clear();
        upcoming.extend(
            pending
                .iter()
                .filter(|_| encodes_alone)
                .map(|&(_, index)| index),
        );
        let mut position = 0;
        upcoming
            .iter()
            .take(3)
            .for_each(|&index| self.views[index].baselines().for_each(prefetch));
        pending.retain(|&(block, index)| {
            position += 1;
            if !starved
                && let Some(next) = upcoming.get(position..)
                && !next.is_empty()
            {
                self.prefetch_views(frame, next);
            }
            let (view, block) = (&self.views[index], &frame.capture.blocks[block as usize]);
            // A collection that is sent whole twice would reach its hooks as a clear and adds.
            let first_under_way = view.base.is_none() && view.in_flight > 0 && view.mask != 0;
            let held_up = view.in_bulk
                || usize::from(view.in_flight) >= MAX_UNACKNOWLEDGED_CHUNKS
                || first_under_way && block.layout.has_collection;
            if starved || held_up || view.due > number {
                return true;
            }
            let outcome = loop {
                match self.pack_view(frame, link, encoder, &mut open, index) {
                    PackOutcome::NoRoom if open.chunks > 0 => {
                        self.send_datagram(frame, link, &mut open, datagram, false)
                    }
                    outcome => break outcome,
                }
            };
            let view = &mut self.views[index];
            match outcome {
                PackOutcome::NoRoom => starved = true,
                PackOutcome::Redundant => {
                    view.clear_pending();
                    self.views.free_if_done(index);
                }
                PackOutcome::Packed { moving } => {
                    progressed = true;
                    self.in_flight
                        .record_chunk(self.views.dispatch(index, block, number, moving));
                }
                PackOutcome::Bulk { moving, end } => {
                    view.in_bulk = true;
                    self.in_flight
                        .bulk
                        .push_back((end, self.views.dispatch(index, block, number, moving)));
                }
            }
            starved
        });
        let complete = pending.is_empty() && self.in_flight.bulk.is_empty();
        self.views.pending = pending;
        if progressed || !complete || self.fence.is_some_and(|(fence, _)| fence == number) {
            (
                self.in_flight.at_rest,
                self.in_flight.whole_tick,
                self.in_flight.last_content_frame,
            ) = (false, None, number);
        }
        if open.chunks > 0 || complete && open.capacity > 0 && self.is_marker_due(frame) {
            self.send_datagram(frame, link, &mut open, datagram, complete);
        }
        self.starved = starved;
        link.set_snapshots_waiting(starved, progressed);
    }

    /// Each of the views that come next is one step further on its way into the cache.
    fn prefetch_views(&self, frame: &Frame<'_>, next: &[u32]) {
        if let Some(&index) = next.get(2) {
            self.views[index].baselines().for_each(prefetch);
        }
        let view = &self.views[next[0]];
        view.prefetch_lanes(&frame.capture.blocks[view.block as usize]);
    }

    /// Whether to say that the tick is whole although there is nothing to send. A world at rest
    /// says so only in place of a keep-alive.
    fn is_marker_due(&self, frame: &Frame<'_>) -> bool {
        let quiet = self
            .in_flight
            .last_sent
            .is_none_or(|(at, _)| frame.now.saturating_sub(at) >= KEEP_ALIVE);
        !self.in_flight.at_rest
            || (quiet || frame.may_be_last()) && self.in_flight.whole_tick != Some(frame.tick)
    }

    #[inline(always)]
    fn pack_view(
        &mut self,
        frame: &Frame<'_>,
        link: &mut Link,
        encoder: &mut ChunkEncoder,
        open: &mut OpenDatagram<'_>,
        index: u32,
    ) -> PackOutcome {
        if open.capacity == 0 || open.body.len() / 8 > open.credit_bytes {
            return PackOutcome::NoRoom;
        }
        let view = &self.views[index];
        encoder.with_chunk(frame, view, |chunk| {
            let (start, age, moving) = (open.body.len(), view.age(frame.number()), chunk.moving);
            if view.makes_redundant(chunk) {
                PackOutcome::Redundant
            } else if chunk.bits.len() > chunk_bits(MAX_DATAGRAM) {
                let fence = self.fence.map(|(fence, _)| fence);
                let stamp = Stamp {
                    frame: frame.number(),
                    tick_offset: Some(frame.tick_offset()),
                    fence,
                };
                self.stats.count(frame, view, chunk, chunk.bits.len());
                PackOutcome::Bulk {
                    moving,
                    end: link.send(
                        Channel::Bulk,
                        &single_chunk(stamp, view.block, age, &chunk.bits),
                    ),
                }
            } else if start + chunk.bits.len() > open.capacity {
                PackOutcome::NoRoom
            } else {
                open.addressing.write(open.body, view.block, age);
                open.body.append(&chunk.bits);
                open.chunks += 1;
                self.stats
                    .count(frame, view, chunk, open.body.len() - start);
                PackOutcome::Packed { moving }
            }
        })
    }

    fn send_datagram(
        &mut self,
        frame: &Frame<'_>,
        link: &mut Link,
        open: &mut OpenDatagram<'_>,
        out: &mut BitWriter,
        complete: bool,
    ) {
        let (sequence, number, in_flight) = (
            link.sender.next_sequence(),
            frame.number(),
            &mut self.in_flight,
        );
        self.fence = self
            .fence
            .filter(|&(_, end)| !link.has_delivered(Channel::Control, end));
        let fence = self.fence.map(|(fence, _)| fence);
        let is_news = in_flight.acknowledged_frame < Some(in_flight.offset.1);
        let stamp = Stamp {
            frame: number,
            tick_offset: is_news.then_some(frame.tick_offset()),
            fence,
        };
        let completes = if complete {
            sequence + 1
                - in_flight
                    .oldest_needed(&self.views, number)
                    .unwrap_or(sequence)
        } else {
            0
        };
        let behind = link
            .sender
            .unacknowledged_run()
            .zip(in_flight.acknowledged_frame);
        let short =
            behind.is_some_and(|(datagrams, known)| Header::can_shorten(datagrams, number - known));
        out.clear();
        Header {
            sequence,
            stamp,
            completes,
        }
        .write(out, short);
        out.append(open.body);
        finish(out);
        link.send_snapshot(frame.now, |bytes| out.finish_into(bytes));
        in_flight.record_datagram(SentDatagram {
            sequence,
            frame: number,
            tick: frame.tick,
            suffices: completes == 1 && fence.is_none(),
        });
        in_flight.last_sent = Some((frame.now, frame.tick));
        open.body.clear();
        open.credit_bytes = link.sender.credit();
        (open.addressing, open.chunks, open.capacity) =
            (Addressing::default(), 0, chunk_bits(link.sender.room()));
    }
}
