//! The pack stage: a frame's views and records, as datagrams to each observer of a cohort.

use super::Member;
use super::encoder::{ChunkEncoder, PackStats, reliable_snapshot, write_record};
use super::frame::Frame;
use super::in_flight::BulkContent;
use super::progress::Payload;
use super::retained::Size;
use super::state::ViewState;
use super::view::View;
use crate::bits::BitWriter;
use crate::link::MAX_DATAGRAM;
use crate::simd::{Simd, dispatch};
use crate::snapshot::{
    Addressing, MAX_HEADER_BYTES, MAX_UNACKNOWLEDGED_CHUNKS, finish, put_keep_list,
};

/// A view's versions are prefetched this many views before its lanes, and those as many before it.
const PREFETCH_STEP: usize = 2;

/// The bits that are left for chunks in a datagram of `room` bytes.
const fn chunk_bits(room: usize) -> usize {
    (room.saturating_sub(MAX_HEADER_BYTES) * 8).saturating_sub(Addressing::MAX_BITS)
}

/// One thread's buffers.
#[derive(Debug, Default)]
pub(super) struct PackScratch {
    pub encoder: ChunkEncoder,
    /// The body that is being filled.
    pub body: BitWriter,
    datagram: BitWriter,
    /// A record or keep list that may not fit.
    item: BitWriter,
    pub stats: PackStats,
}

/// Whether a cohort's frame is done.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Packed {
    Done,
    /// The rest depends on each link, so each observer must go on alone.
    Interrupted,
}

/// What became of one view.
enum Outcome {
    Sent,
    Waits,
    /// It waits for the bulk stream, or for records to go first.
    HeldBack,
    NoRoom,
}

/// Whether a pending view cannot go in this frame, however much room there is.
#[inline(always)]
fn must_wait(frame: &Frame<'_>, view: &View) -> bool {
    // A collection that is sent whole twice would reach its hooks as a clear and adds.
    let first_under_way = !view.has_baseline() && view.in_flight > 0 && view.mask != 0;
    view.in_bulk
        || view.due > frame.number()
        || view.last_sent == frame.number()
        || usize::from(view.in_flight) >= MAX_UNACKNOWLEDGED_CHUNKS
        || first_under_way && frame.capture.blocks[view.block].layout.has_collection
}

/// Whether its chunk would add to what the client must later be told to remove.
fn has_spawns(view: &View) -> bool {
    view.mask & !view.sent != 0 && !view.forced
}

pub(super) struct Packer<'a, 'm> {
    frame: &'a Frame<'a>,
    members: &'a mut [Member<'m>],
    state: &'a mut ViewState,
    scratch: &'a mut PackScratch,
    addressing: Addressing,
    /// The bits that the open body has room for, and the bytes after which it should end.
    capacity: usize,
    credit: usize,
    /// The bits of the largest body. What is larger goes on the bulk stream.
    max_bits: usize,
    progressed: bool,
    /// Bit n says whether the view n places before the last that was looked ahead to is prefetched.
    prefetching: u32,
}

impl<'a, 'm> Packer<'a, 'm> {
    pub fn new(
        frame: &'a Frame<'a>,
        members: &'a mut [Member<'m>],
        state: &'a mut ViewState,
        scratch: &'a mut PackScratch,
    ) -> Self {
        members
            .iter_mut()
            .for_each(|member| member.link.flush_messages(frame.now));
        scratch.stats.clear();
        scratch.item.reserve(8 * MAX_DATAGRAM);
        let mut packer = Self {
            frame,
            max_bits: chunk_bits(members[0].link.sender.max_payload()),
            members,
            state,
            scratch,
            addressing: Addressing::default(),
            capacity: 0,
            credit: 0,
            progressed: false,
            prefetching: 0,
        };
        packer.open_body();
        packer
    }

    pub fn run(mut self) -> Packed {
        let (is_cohort, must_order) = (self.members.len() > 1, self.is_short_of_room());
        if is_cohort && must_order {
            return Packed::Interrupted;
        }
        let mut record_bytes = self.pack_records(self.state.schedule.record_bytes(self.credit));
        let (mut starved, held_back) = self.pack_views(must_order);
        if !starved {
            record_bytes += self.pack_records(usize::MAX);
            starved = self.state.retained.peek(Size::Small).is_some();
        }
        let has_records = self.state.retained.unsent() > 0;
        self.state.schedule.records_sent(record_bytes, has_records);
        let progressed = self.progressed || record_bytes > 0;
        let complete =
            self.state.views.pending.is_empty() && !has_records && !self.state.in_flight.has_bulk();
        for Member { observer, .. } in self.members.iter_mut() {
            observer.stats.add(&self.scratch.stats);
            if progressed || !complete {
                observer.progress.note_content(self.frame.number());
            }
        }
        if !self.scratch.body.is_empty() || complete {
            self.send_body(complete);
        }
        if is_cohort && (starved || held_back || has_records) {
            return Packed::Interrupted;
        }
        self.state.starved = starved || held_back;
        for member in self.members {
            member.link.set_snapshots_waiting(starved, progressed);
        }
        Packed::Done
    }

    /// Whether the views may not all fit, so that the most important must go first.
    fn is_short_of_room(&self) -> bool {
        let budgeted = self
            .members
            .iter()
            .map(|m| &m.link.sender)
            .filter(|s| s.has_budget());
        let room = budgeted
            .map(|sender| sender.allowance().min(sender.credit()))
            .min();
        self.state.starved
            || room.is_some_and(|room| !super::schedule::fits(self.frame, &self.state.views, room))
    }

    fn open_body(&mut self) {
        let senders = || self.members.iter().map(|member| &member.link.sender);
        self.capacity = chunk_bits(senders().map(|sender| sender.room()).min().unwrap_or(0));
        self.credit = senders().map(|sender| sender.credit()).min().unwrap_or(0);
        self.addressing = Addressing::default();
        self.scratch.body.clear();
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.capacity == 0 || self.scratch.body.len() / 8 > self.credit
    }

    /// The bulk stream belongs to one link, so a cohort has none.
    fn has_bulk_room(&self) -> bool {
        matches!(&*self.members, [only] if only.link.wants_bulk())
    }

    /// An empty body goes only to those that must be told that their tick is whole.
    fn send_body(&mut self, complete: bool) {
        let (
            ViewState {
                in_flight, views, ..
            },
            number,
        ) = (&mut *self.state, self.frame.number());
        let PackScratch { body, datagram, .. } = &mut *self.scratch;
        let payload = Payload {
            bits: body,
            body: in_flight.next_body(),
            completes: complete.then(|| in_flight.oldest_needed(views, number)),
        };
        for Member { link, observer, .. } in self.members.iter_mut() {
            let progress = &mut observer.progress;
            if !body.is_empty()
                || progress.is_marker_due(self.frame) && chunk_bits(link.sender.room()) > 0
            {
                progress.send(self.frame, link, payload, datagram);
            }
        }
        if !body.is_empty() {
            in_flight.close_body(number);
        }
    }

    fn next_body(&mut self) {
        self.send_body(false);
        self.open_body();
    }

    /// Packs the records that wait, until they have taken `share` bytes. Returns how many they took.
    fn pack_records(&mut self, share: usize) -> usize {
        let (now, registry, mut bits) = (self.frame.time(), self.frame.registry, 0);
        while bits / 8 < share
            && let Some(record) = self.state.retained.peek(Size::Small)
        {
            let (key, item) = (record.key, &mut self.scratch.item);
            item.clear();
            write_record(
                item,
                record,
                now,
                (&self.members[0].observer.recipient, registry),
            );
            let len = item.len();
            if len > self.max_bits {
                self.state.retained.defer_as_large();
                continue;
            }
            let fits = |packer: &Self| {
                !packer.is_full() && packer.scratch.body.len() + len <= packer.capacity
            };
            if !fits(self) && !self.scratch.body.is_empty() {
                self.next_body();
            }
            if !fits(self) {
                break;
            }
            self.scratch.body.append(&self.scratch.item);
            bits += len;
            self.state.in_flight.record_entity(key);
            self.state.retained.pop(Size::Small, false);
        }
        while self.state.retained.peek(Size::Large).is_some()
            && self.has_bulk_room()
            && let Some(record) = self.state.retained.peek(Size::Large)
        {
            let (mut out, Member { link, observer, .. }) =
                (reliable_snapshot(now), &mut self.members[0]);
            write_record(&mut out, record, now, (&observer.recipient, registry));
            finish(&mut out);
            let content = BulkContent::Records(vec![record.key]);
            (self.state.in_flight).send_bulk(link, &out.to_bytes(), content, true);
            self.state.retained.pop(Size::Large, true);
        }
        bits.div_ceil(8)
    }

    /// Returns whether room ran out, and whether a view was held back.
    fn pack_views(&mut self, must_order: bool) -> (bool, bool) {
        let (frame, mut pending) = (self.frame, std::mem::take(&mut self.state.views.pending));
        let unsent_records = &self.members[0].link.limits().unsent_records;
        let spawns_wait = unsent_records.is_reached(self.state.retained.unsent());
        if must_order {
            let large_wait = !self.has_bulk_room();
            let waits = |view: &View| {
                must_wait(frame, view)
                    || view.is_large && large_wait
                    || spawns_wait && has_spawns(view)
            };
            let observer = &self.members[0].observer;
            (self.state.schedule).order(
                frame,
                observer,
                &mut self.state.views,
                &mut pending,
                waits,
            );
        } else {
            pending.sort_unstable();
        }
        let (mut starved, mut held_back, mut kept) = (false, false, 0);
        dispatch!(
            frame.instructions,
            |simd| for position in 0..pending.len() {
                let mut outcome = Outcome::NoRoom;
                if !starved {
                    let ahead = position + 2 * PREFETCH_STEP;
                    for ahead in if position == 0 { 0 } else { ahead }..ahead + 1 {
                        self.prefetch(simd, &pending, ahead);
                    }
                    outcome = self.pack_view(pending[position].1, spawns_wait);
                }
                match outcome {
                    Outcome::Sent => continue,
                    Outcome::Waits => {}
                    Outcome::HeldBack => held_back = true,
                    Outcome::NoRoom => starved = true,
                }
                pending[kept] = pending[position];
                kept += 1;
            }
        );
        pending.truncate(kept);
        self.state.views.pending = pending;
        (starved, held_back)
    }

    /// Starts on the view at `ahead`, and takes an earlier one a step further into the cache.
    #[inline(always)]
    fn prefetch(&mut self, simd: impl Simd, pending: &[(u32, u32)], ahead: usize) {
        let (blocks, views) = (&self.frame.capture.blocks, &self.state.views);
        let is_alone = self.frame.observers == self.members.len();
        self.prefetching <<= 1;
        if let Some(&(block, index)) = pending.get(ahead)
            && (is_alone || self.scratch.encoder.note_prefetch(&views[index]))
            && views[index].mask != 0
        {
            let history = &blocks[block].history;
            let [then, before] = views[index].base.versions;
            for version in [history.current_id(), then, before] {
                history.prefetch_version(version);
            }
            self.prefetching |= 1;
        }
        if self.prefetching >> PREFETCH_STEP & 1 != 0 {
            let (block, index) = pending[ahead - PREFETCH_STEP];
            let (block, view) = (&blocks[block], &views[index]);
            if view.mask & !view.base.mask != 0 {
                block.history.current().prefetch_all();
            }
            if let Some(base) = view.base.baseline(block) {
                (block.history.current()).prefetch_changes(simd, &base.version, &base.before);
            }
        }
    }

    #[inline(always)]
    fn pack_view(&mut self, index: u32, spawns_wait: bool) -> Outcome {
        let view = &self.state.views[index];
        if must_wait(self.frame, view) {
            return Outcome::Waits;
        }
        if view.is_large && !self.has_bulk_room() || spawns_wait && has_spawns(view) {
            return Outcome::HeldBack;
        }
        loop {
            match self.pack_chunk(index) {
                Outcome::NoRoom if !self.scratch.body.is_empty() => self.next_body(),
                outcome => return outcome,
            }
        }
    }

    #[inline(always)]
    fn pack_chunk(&mut self, index: u32) -> Outcome {
        if self.is_full() {
            return Outcome::NoRoom;
        }
        let (frame, number) = (self.frame, self.frame.number());
        let ViewState {
            views,
            retained,
            in_flight,
            schedule,
            ..
        } = &mut *self.state;
        let PackScratch {
            encoder,
            body,
            item: keep_list,
            stats,
            ..
        } = &mut *self.scratch;
        let (view, age) = (&views[index], views[index].age(number));
        keep_list.clear();
        if let Some(entities) = retained.keep_list(view.block) {
            let block = &frame.capture.blocks[view.block];
            let base = (age != 0).then(|| (view.base.mask, view.base.values(block)));
            put_keep_list(keep_list, entities, base);
        }
        let chunk = encoder.chunk(frame, view, frame.observers > self.members.len());
        let write = |out: &mut BitWriter, addressing: &mut Addressing| {
            if keep_list.is_empty() {
                addressing.write(out, view.block, age);
            } else {
                Addressing::announce_keep_list(out);
                addressing.write(out, view.block, age);
                out.append(keep_list);
            }
            chunk.write(out);
        };
        let (start, bits) = (body.len(), keep_list.len() + chunk.bits);
        if view.makes_redundant(chunk.differs) {
            views[index].clear_pending();
            views.free_if_done(index);
        } else if bits > self.max_bits {
            let link = match &mut *self.members {
                [only] if only.link.wants_bulk() => &mut *only.link,
                _ => {
                    views[index].is_large = true;
                    return Outcome::HeldBack;
                }
            };
            let mut out = reliable_snapshot(frame.time());
            write(&mut out, &mut Addressing::default());
            finish(&mut out);
            stats.count(frame, view, &chunk, bits);
            schedule.chunk_sent(view.urgent, 0);
            views[index].in_bulk = true;
            let content = BulkContent::Chunk(views.dispatch(index, frame.capture, chunk.moving));
            in_flight.send_bulk(link, &out.to_bytes(), content, true);
        } else if start + bits > self.capacity {
            return Outcome::NoRoom;
        } else {
            write(body, &mut self.addressing);
            let bits = body.len() - start;
            stats.count(frame, view, &chunk, bits);
            schedule.chunk_sent(view.urgent, bits / 8);
            views[index].last_words = ((bits + 32) / 64) as u8;
            in_flight.record_chunk(views.dispatch(index, frame.capture, chunk.moving));
            self.progressed = true;
        }
        Outcome::Sent
    }
}
