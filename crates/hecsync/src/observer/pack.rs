//! The pack stage: a frame's views and records, as datagrams or as one whole frame.

use std::cell::RefCell;

use super::chunk::{ChunkEncoder, reliable_snapshot, write_record};
use super::in_flight::{BulkContent, SentDatagram, resolve_chunk};
use super::retained::Size;
use super::view::View;
use super::{Frame, FrameKind, Observer};
use crate::bits::BitWriter;
use crate::delivery::Delivery;
use crate::ids::FrameNumber;
use crate::link::{KEEP_ALIVE, Link, MAX_DATAGRAM};
use crate::prefetch::prefetch;
use crate::snapshot::{
    Addressing, Header, MAX_HEADER_BYTES, MAX_UNACKNOWLEDGED_CHUNKS, Stamp, finish, put_keep_list,
};
use crate::wire::{ToClient, WireFormat};

/// The bits that are left for chunks in a datagram of `room` bytes.
const fn chunk_bits(room: usize) -> usize {
    (room.saturating_sub(MAX_HEADER_BYTES) * 8).saturating_sub(Addressing::MAX_BITS)
}

#[derive(Default)]
struct Scratch {
    encoder: ChunkEncoder,
    body: BitWriter,
    datagram: BitWriter,
    item: BitWriter,
    upcoming: Vec<u32>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// The datagram that is being filled.
struct OpenDatagram<'a> {
    body: &'a mut BitWriter,
    /// Scratch space: the finished datagram, and a record or keep list that may not fit.
    out: &'a mut BitWriter,
    item: &'a mut BitWriter,
    addressing: Addressing,
    capacity: usize,
    credit_bytes: usize,
}

impl OpenDatagram<'_> {
    fn is_full(&self) -> bool {
        self.capacity == 0 || self.body.len() / 8 > self.credit_bytes
    }
}

enum PackOutcome {
    Redundant,
    Packed { moving: u64, bits: usize },
    Bulk { moving: u64, bytes: Vec<u8> },
    NoBulkRoom,
    NoRoom,
}

/// What became of a frame's views.
#[derive(Default)]
struct Packed {
    progressed: bool,
    starved: bool,
    /// A view waits for the bulk stream, or for records to go first.
    held_back: bool,
}

/// Whether a pending view cannot go in this frame, however much room there is.
fn must_wait(frame: &Frame<'_>, view: &View) -> bool {
    // A collection that is sent whole twice would reach its hooks as a clear and adds.
    let first_under_way = view.base.is_none() && view.in_flight > 0 && view.mask != 0;
    view.in_bulk
        || view.due > frame.number()
        || view.last_sent == frame.number()
        || usize::from(view.in_flight) >= MAX_UNACKNOWLEDGED_CHUNKS
        || first_under_way
            && frame.capture.blocks[view.block as usize]
                .layout
                .has_collection
}

/// Whether its chunk would add to what the client must later be told to remove.
fn has_spawns(view: &View) -> bool {
    view.mask & !view.sent != 0 && !view.forced
}

impl Observer {
    /// Takes in acknowledgements and losses. Must come before the frame's `update_interest`.
    pub fn process_acks(&mut self, link: &mut Link, frame: FrameNumber) {
        (self.in_flight).process_acks(link, &mut self.views, &mut self.retained, frame);
    }

    pub fn pack(&mut self, frame: &Frame<'_>, link: &mut Link) {
        if self.in_flight.offset.0 != frame.tick_offset() {
            self.in_flight.offset = (frame.tick_offset(), frame.number());
        }
        let (is_flush, by_chunk) = (frame.kind == FrameKind::Flush, !self.takes_whole_ticks());
        self.send_calls(frame, link);
        if is_flush && self.ready && (by_chunk || self.loading) {
            self.await_persistent(frame);
        }
        (self.retained).update(frame.capture, &self.views, link, by_chunk);
        let is_served = self.ready && !self.loading;
        if is_served {
            self.in_flight.acknowledged_tick.get_or_insert(frame.tick);
        } else {
            link.set_snapshots_waiting(false, false);
        }
        if is_served && !by_chunk && self.wants_whole_frame(frame) {
            SCRATCH.with_borrow_mut(|scratch| self.pack_whole_frame(frame, link, scratch));
        }
        if is_served && by_chunk {
            self.announce_join(frame, link);
            SCRATCH.with_borrow_mut(|scratch| self.pack_datagrams(frame, link, scratch));
        }
        if is_flush {
            self.flush(link, frame.registry, frame.time());
        }
    }

    /// Sends more of the last frame, now that the link has room again.
    pub fn resume(&mut self, frame: &Frame<'_>, link: &mut Link) {
        self.in_flight.resume(frame.number());
        SCRATCH.with_borrow_mut(|scratch| self.pack_datagrams(frame, link, scratch));
    }

    /// Sends a connection that has ended the calls from before its end, and all that they need.
    pub fn pack_last_calls(&mut self, frame: &Frame<'_>, link: &mut Link) {
        self.send_calls(frame, link);
        let by_chunk = !self.takes_whole_ticks();
        (self.retained).update(frame.capture, &self.views, link, by_chunk);
        self.flush(link, frame.registry, frame.time());
    }

    fn announce_join(&mut self, frame: &Frame<'_>, link: &mut Link) {
        if (self.join).advance(&self.views, self.retained.for_join, frame.number()) {
            self.send_in_order(link, &ToClient::Joined.encode());
        }
    }

    fn wants_whole_frame(&self, frame: &Frame<'_>) -> bool {
        let Some((at, tick)) = self.in_flight.last_sent else {
            return true;
        };
        let has_news = tick != frame.tick || self.has_pending() || !self.deferred.is_empty();
        has_news
            && match self.delivery {
                _ if frame.may_be_last() => true,
                // No nth tick is coming for these calls to go with.
                Delivery::EveryNth(_) if frame.kind == FrameKind::Idle && self.has_deferred() => {
                    true
                }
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
        let is_news = self.in_flight.acknowledged_frame < Some(self.in_flight.offset.1);
        Stamp {
            frame: number,
            tick_offset: is_news.then_some(frame.tick_offset()),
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
        let (connection, subset) = (self.connection, self.subset.as_deref());
        self.retained.take_for_stream(false, |record| {
            write_record(out, record, frame.time(), |l| {
                l.shape(frame.registry, connection, subset)
            });
        });
        self.retained.clear();
        if out.len() > header_bits || !self.deferred.is_empty() {
            (self.in_flight.at_rest, self.in_flight.last_content_tick) = (false, frame.tick);
        }
        let end = self.send_with_deferred(link, out, true);
        self.in_flight.frames.push_back((end, frame.tick));
        self.in_flight.whole_tick = None;
        self.in_flight.acknowledged_frame = Some(number);
        self.in_flight.last_sent = Some((frame.now, frame.tick));
    }

    fn pack_datagrams(&mut self, frame: &Frame<'_>, link: &mut Link, scratch: &mut Scratch) {
        link.flush_messages(frame.now);
        scratch.body.clear();
        let open = &mut OpenDatagram {
            body: &mut scratch.body,
            out: &mut scratch.datagram,
            item: &mut scratch.item,
            addressing: Addressing::default(),
            capacity: chunk_bits(link.sender.room()),
            credit_bytes: link.sender.credit(),
        };
        let share = self.schedule.record_bytes(open.credit_bytes);
        let mut record_bytes = self.pack_records(frame, link, open, share);
        let mut packed = self.pack_views(
            frame,
            link,
            &mut scratch.encoder,
            open,
            &mut scratch.upcoming,
        );
        if !packed.starved {
            record_bytes += self.pack_records(frame, link, open, usize::MAX);
            packed.starved = self.retained.peek(Size::Small).is_some();
        }
        let has_records = self.retained.unsent() > 0;
        self.schedule.records_sent(record_bytes, has_records);
        let progressed = packed.progressed || record_bytes > 0;
        let complete = self.views.pending.is_empty() && !has_records && !self.in_flight.has_bulk();
        if progressed || !complete {
            (self.in_flight.at_rest, self.in_flight.whole_tick) = (false, None);
            self.in_flight.last_content_frame = frame.number();
        }
        if !open.body.is_empty() || complete && open.capacity > 0 && self.is_marker_due(frame) {
            self.send_datagram(frame, link, open, complete);
        }
        self.starved = packed.starved || packed.held_back;
        link.set_snapshots_waiting(packed.starved, progressed);
    }

    /// Packs the records that wait, until they have taken `share` bytes. Returns how many they took.
    fn pack_records(
        &mut self,
        frame: &Frame<'_>,
        link: &mut Link,
        open: &mut OpenDatagram<'_>,
        share: usize,
    ) -> usize {
        let (now, mut bits) = (frame.time(), 0);
        while bits / 8 < share
            && let Some(record) = self.retained.peek(Size::Small)
        {
            let (key, subset) = (record.key, self.subset.as_deref());
            open.item.clear();
            write_record(open.item, record, now, |l| {
                l.shape(frame.registry, self.connection, subset)
            });
            if open.item.len() > chunk_bits(MAX_DATAGRAM) {
                self.retained.defer_as_large();
                continue;
            }
            let fits = |open: &OpenDatagram<'_>| {
                !open.is_full() && open.body.len() + open.item.len() <= open.capacity
            };
            if !fits(open) && !open.body.is_empty() {
                self.send_datagram(frame, link, open, false);
            }
            if !fits(open) {
                break;
            }
            open.body.append(open.item);
            bits += open.item.len();
            self.in_flight
                .record_entity(link.sender.next_sequence(), key);
            self.retained.pop(Size::Small, false);
        }
        while let Some(record) = self
            .retained
            .peek(Size::Large)
            .filter(|_| link.wants_bulk())
        {
            let (mut out, subset) = (reliable_snapshot(now), self.subset.as_deref());
            write_record(&mut out, record, now, |l| {
                l.shape(frame.registry, self.connection, subset)
            });
            finish(&mut out);
            let content = BulkContent::Records(vec![record.key]);
            self.in_flight
                .send_bulk(link, &out.to_bytes(), content, true);
            self.retained.pop(Size::Large, true);
        }
        bits.div_ceil(8)
    }

    fn pack_views(
        &mut self,
        frame: &Frame<'_>,
        link: &mut Link,
        encoder: &mut ChunkEncoder,
        open: &mut OpenDatagram<'_>,
        upcoming: &mut Vec<u32>,
    ) -> Packed {
        let (number, mut packed) = (frame.number(), Packed::default());
        let mut pending = std::mem::take(&mut self.views.pending);
        let spawns_wait = (link.limits().unsent_records).is_reached(self.retained.unsent());
        if self.starved || link.sender.has_budget() {
            let large_wait = !link.wants_bulk();
            let waits = |view: &View| {
                must_wait(frame, view)
                    || view.is_large && large_wait
                    || spawns_wait && has_spawns(view)
            };
            let observer = (self.connection, &self.viewer);
            (self.schedule).order(frame, observer, &mut self.views, &mut pending, waits);
        } else {
            pending.sort_unstable();
        }
        // Those that see by distance have few chunks in common, and read most from memory.
        let encodes_alone = self.visibility.is_local || !frame.share;
        upcoming.clear();
        upcoming.extend((pending.iter().filter(|_| encodes_alone)).map(|&(_, index)| index));
        let mut position = 0;
        (upcoming.iter().take(3))
            .for_each(|&index| self.views[index].baselines().for_each(prefetch));
        pending.retain(|&(block, index)| {
            position += 1;
            if packed.starved {
                return true;
            }
            if let Some(next) = upcoming.get(position..).filter(|next| !next.is_empty()) {
                self.prefetch_views(frame, next);
            }
            let (view, block) = (&self.views[index], &frame.capture.blocks[block as usize]);
            if must_wait(frame, view) {
                return true;
            }
            if view.is_large && !link.wants_bulk() || spawns_wait && has_spawns(view) {
                packed.held_back = true;
                return true;
            }
            let outcome = loop {
                match self.pack_view(frame, link, encoder, open, index) {
                    PackOutcome::NoRoom if !open.body.is_empty() => {
                        self.send_datagram(frame, link, open, false)
                    }
                    outcome => break outcome,
                }
            };
            let view = &mut self.views[index];
            match outcome {
                PackOutcome::NoRoom => packed.starved = true,
                PackOutcome::NoBulkRoom => {
                    (view.is_large, packed.held_back) = (true, true);
                    return true;
                }
                PackOutcome::Redundant => {
                    view.clear_pending();
                    self.views.free_if_done(index);
                }
                PackOutcome::Packed { moving, bits } => {
                    packed.progressed = true;
                    self.schedule.chunk_sent(view.urgent, bits / 8);
                    (self.in_flight)
                        .record_chunk(self.views.dispatch(index, block, number, moving));
                }
                PackOutcome::Bulk { moving, bytes } => {
                    view.in_bulk = true;
                    self.schedule.chunk_sent(view.urgent, 0);
                    let chunk = self.views.dispatch(index, block, number, moving);
                    (self.in_flight).send_bulk(link, &bytes, BulkContent::Chunk(chunk), true);
                }
            }
            packed.starved
        });
        self.views.pending = pending;
        packed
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
        if open.is_full() {
            return PackOutcome::NoRoom;
        }
        let view = &self.views[index];
        let (age, keep_list) = (view.age(frame.number()), &mut *open.item);
        keep_list.clear();
        if let Some(entities) = self.retained.keep_list(view.block) {
            let base = view.base.as_ref().filter(|_| age != 0);
            put_keep_list(keep_list, entities, base.map(|b| (b.mask, &*b.version)));
        }
        encoder.with_chunk(frame, view, |chunk| {
            let write = |out: &mut BitWriter, addressing: &mut Addressing| {
                if keep_list.is_empty() {
                    addressing.write(out, view.block, age);
                } else {
                    Addressing::announce_keep_list(out);
                    addressing.write(out, view.block, age);
                    out.append(keep_list);
                }
                out.append(&chunk.bits);
            };
            let (start, moving) = (open.body.len(), chunk.moving);
            let bits = keep_list.len() + chunk.bits.len();
            if view.makes_redundant(chunk) {
                PackOutcome::Redundant
            } else if bits > chunk_bits(MAX_DATAGRAM) {
                if !link.wants_bulk() {
                    return PackOutcome::NoBulkRoom;
                }
                let mut out = reliable_snapshot(frame.time());
                write(&mut out, &mut Addressing::default());
                finish(&mut out);
                self.stats.count(frame, view, chunk, bits);
                PackOutcome::Bulk {
                    moving,
                    bytes: out.to_bytes(),
                }
            } else if start + bits > open.capacity {
                PackOutcome::NoRoom
            } else {
                write(open.body, &mut open.addressing);
                let bits = open.body.len() - start;
                self.stats.count(frame, view, chunk, bits);
                PackOutcome::Packed { moving, bits }
            }
        })
    }

    fn send_datagram(
        &mut self,
        frame: &Frame<'_>,
        link: &mut Link,
        open: &mut OpenDatagram<'_>,
        complete: bool,
    ) {
        let out = &mut *open.out;
        let (sequence, number, in_flight) = (
            link.sender.next_sequence(),
            frame.number(),
            &mut self.in_flight,
        );
        let is_news = in_flight.acknowledged_frame < Some(in_flight.offset.1);
        let stamp = Stamp {
            frame: number,
            tick_offset: is_news.then_some(frame.tick_offset()),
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
            suffices: completes == 1,
        });
        in_flight.last_sent = Some((frame.now, frame.tick));
        open.body.clear();
        open.credit_bytes = link.sender.credit();
        (open.addressing, open.capacity) = (Addressing::default(), chunk_bits(link.sender.room()));
    }
}
