//! The entities that a client must not remove only because they are missing from their block.
//!
//! Those are the ones that changed block, and the ones that a reliable call or a final state is
//! under way for. Each has one entry, which newer events overwrite, so the table is bounded by
//! what the client was sent. Blocks that such an entity leaves name it in their keep lists, and
//! if it leaves view, a record says so.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::view::Views;
use crate::capture::{Capture, PinnedEntity, Place};
use crate::ids::{FrameNumber, Timestamp};
use crate::link::{Channel, Link, StreamPosition};
use crate::prefetch::prefetch;
use crate::schema::NetId;

/// A table that grew beyond this for one burst is freed once it is empty.
const RESTING_CAPACITY: usize = 1024;
/// Where one entity changes block, this many are likely to be doing so at some time.
const USUAL_MOVES: usize = 112;
const MAX_PREFETCHED: usize = 128;

/// A frame or none, in the size of a frame.
#[derive(Debug, Default, Clone, Copy)]
struct OptionalFrame(FrameNumber);

impl OptionalFrame {
    fn get(self) -> Option<FrameNumber> {
        Some(self.0).filter(|&frame| frame != FrameNumber::NONE)
    }

    fn set(&mut self, frame: Option<FrameNumber>) {
        self.0 = frame.unwrap_or(FrameNumber::NONE);
    }
}

/// What a call or a final state needs of an entity.
#[derive(Debug, Default, Clone)]
struct Call {
    /// What a record would bring, until the client is known to have as much.
    state: Option<(PinnedEntity, Timestamp)>,
    /// The last reliable message that needs it, until that has arrived.
    message: Option<StreamPosition>,
}

#[derive(Debug, Default, Clone)]
struct Entry {
    /// Its slot while it is in view, and the frame from which that view's chunks hold it.
    place: Option<Place>,
    since: FrameNumber,
    /// The client is not yet known to have it in that slot at this frame, or a later one.
    awaited: OptionalFrame,
    /// Apart, as most entries are for moves alone.
    call: Option<Box<Call>>,
    /// The frame at which it left view, until the client is known to have heard.
    gone: OptionalFrame,
    /// Changes with `state` and `gone`, so that an older record's fate does not count.
    serial: u64,
    is_queued: bool,
    /// Whether its record is on a reliable stream.
    is_on_stream: bool,
    /// Whether the client's join is not complete without it.
    for_join: bool,
}

impl Entry {
    fn state(&self) -> Option<&(PinnedEntity, Timestamp)> {
        self.call.as_ref()?.state.as_ref()
    }

    fn message(&self) -> Option<StreamPosition> {
        self.call.as_ref()?.message
    }

    fn set_state(&mut self, state: PinnedEntity, time: Timestamp) {
        self.call.get_or_insert_default().state = Some((state, time));
    }

    fn clear_state(&mut self) {
        if let Some(call) = &mut self.call {
            call.state = None;
        }
    }

    fn is_gone(&self) -> bool {
        self.gone.get().is_some()
    }

    fn supersede(&mut self, serials: &mut u64) {
        *serials += 1;
        (self.serial, self.is_on_stream) = (*serials, false);
    }

    fn record(&self, id: NetId) -> Record<'_> {
        let last_call = self.message().map_or(0, |call| call.number);
        Record {
            key: RecordKey(id, self.serial),
            state: self.state(),
            gone: self.gone.get().map(|frame| (frame, last_call)),
        }
    }
}

/// Names one version of an entity's record.
#[derive(Debug, Clone, Copy)]
pub(super) struct RecordKey(pub NetId, u64);

/// What to tell the client of one entity.
#[derive(Debug, Clone, Copy)]
pub(super) struct Record<'a> {
    pub key: RecordKey,
    pub state: Option<&'a (PinnedEntity, Timestamp)>,
    /// With the number of the message that the removal must wait for, or zero.
    pub gone: Option<(FrameNumber, u64)>,
}

/// An entity that left a block whose chunks had held it.
#[derive(Debug, Clone, Copy)]
struct Departure {
    id: NetId,
    from: Place,
    frame: FrameNumber,
}

/// Records wait apart by size, as the large ones go on the bulk stream.
#[derive(Debug, Clone, Copy)]
pub(super) enum Size {
    Small,
    Large,
}

#[derive(Debug, Default, Clone)]
pub(super) struct Retained {
    entries: FxHashMap<NetId, Entry>,
    /// Sorted by block and id.
    departures: Vec<Departure>,
    /// The entities whose records wait to be sent. Some may have come back since.
    unsent: [VecDeque<NetId>; 2],
    serials: u64,
    /// How many entries were for the join at the last update.
    pub for_join: usize,
    /// How many had a call or a state then.
    calls: usize,
}

impl Retained {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn contains(&self, id: NetId) -> bool {
        self.entries.contains_key(&id)
    }

    /// Whether a call, or the state for one, is under way.
    pub fn has_calls(&self) -> bool {
        self.calls > 0
    }

    pub fn prefetch(&self) {
        if self.entries.len() <= MAX_PREFETCHED {
            self.entries.values().for_each(prefetch);
            prefetch(&self.departures[..]);
        }
    }

    pub fn unsent(&self) -> usize {
        self.unsent.iter().map(VecDeque::len).sum()
    }

    fn entry_at(&mut self, id: NetId, place: Place, is_sent: bool, now: FrameNumber) -> &mut Entry {
        self.entries.entry(id).or_insert_with(|| Entry {
            place: Some(place),
            since: if is_sent { FrameNumber::NONE } else { now },
            ..Entry::default()
        })
    }

    /// Notes the slot in which an entity was sent, before this frame may take it from there.
    pub fn note_sent(&mut self, id: NetId, place: Place) {
        self.entry_at(id, place, true, FrameNumber::NONE);
    }

    /// Notes that an entity in view leaves its slot for another block.
    pub fn note_move(
        &mut self,
        id: NetId,
        from: Place,
        is_sent: bool,
        for_join: bool,
        now: FrameNumber,
    ) {
        if self.departures.capacity() == 0 {
            self.entries.reserve(USUAL_MOVES);
            self.departures.reserve(USUAL_MOVES);
            self.unsent[Size::Small as usize].reserve(USUAL_MOVES / 8);
        }
        let entry = self.entry_at(id, from, is_sent, now);
        entry.awaited.set(Some(now));
        entry.for_join |= for_join;
    }

    /// Keeps the state of an entity in view until the client has it, or a newer one.
    pub fn await_state(
        &mut self,
        place: Place,
        is_sent: bool,
        state: PinnedEntity,
        now: Timestamp,
    ) {
        let id = state.id();
        self.entry_at(id, place, is_sent, now.frame);
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.awaited.set(Some(now.frame));
            entry.set_state(state, now);
            entry.supersede(&mut self.serials);
        }
    }

    /// Has an entity that leaves view in frame `now` brought to `state` before its removal.
    pub fn send_last(&mut self, state: PinnedEntity, time: Timestamp, now: FrameNumber) {
        let id = state.id();
        let entry = self.entries.entry(id).or_default();
        entry.set_state(state, time);
        entry.gone.set(Some(now));
        entry.supersede(&mut self.serials);
        if !std::mem::replace(&mut entry.is_queued, true) {
            self.unsent[Size::Small as usize].push_back(id);
        }
    }

    /// Notes a reliable message that the entity's removal must wait for.
    pub fn note_call(&mut self, id: NetId, call: StreamPosition) {
        (self.entries.entry(id))
            .and_modify(|entry| entry.call.get_or_insert_default().message = Some(call));
    }

    /// Follows each entity to where this frame has it, and forgets those that the client is done
    /// with. Without `by_chunk`, whole frames settle them all at once.
    pub fn update(&mut self, capture: &Capture, views: &Views, link: &Link, by_chunk: bool) {
        if self.entries.is_empty() && self.departures.is_empty() {
            return (self.for_join, self.calls) = (0, 0);
        }
        let (now, known_departures) = (capture.frame, self.departures.len());
        (self.for_join, self.calls) = (0, 0);
        self.entries.retain(|&id, entry| {
            if let Some(call) = &mut entry.call {
                (call.message).take_if(|message| link.has_delivered(Channel::Control, *message));
            }
            let in_view = |place: Place| {
                let view = views
                    .find(place.block())
                    .filter(|view| view.mask & place.bit() != 0)?;
                let block = &capture.blocks[place.block()];
                // It was there in the last frame, so only an arrival can have replaced it.
                let is_replaced =
                    block.changes(now).arrived & place.bit() != 0 && block.id(place.slot()) != id;
                debug_assert_eq!(is_replaced, block.id(place.slot()) != id);
                (!is_replaced).then_some((view, place))
            };
            if let Some((view, place)) = entry.place.and_then(in_view) {
                let has_arrived = |frame| view.has_acknowledged(place, frame);
                if by_chunk && entry.awaited.get().is_some_and(has_arrived) {
                    entry.awaited.set(None);
                    entry.clear_state();
                    entry.for_join = false;
                }
            } else if let to = capture.place(id).filter(|&place| views.sees(place))
                && (to.is_some() || entry.place.is_some())
            {
                let must_stay =
                    to.is_some() || entry.state().is_some() || entry.message().is_some();
                if let Some(from) = entry.place.filter(|_| must_stay && by_chunk)
                    && views
                        .find(from.block())
                        .is_some_and(|view| view.last_sent >= entry.since)
                {
                    self.departures.push(Departure {
                        id,
                        from,
                        frame: now,
                    });
                }
                (entry.place, entry.since) = (to, now);
                entry.awaited.set(to.map(|_| now));
                entry.gone.set(to.is_none().then_some(now));
                entry.for_join &= to.is_some();
                entry.supersede(&mut self.serials);
                if to.is_none() && !std::mem::replace(&mut entry.is_queued, true) {
                    self.unsent[Size::Small as usize].push_back(id);
                }
            }
            self.for_join += usize::from(entry.for_join);
            entry
                .call
                .take_if(|call| call.state.is_none() && call.message.is_none());
            self.calls += usize::from(entry.call.is_some());
            entry.awaited.get().is_some()
                || entry.is_gone()
                || entry.message().is_some()
                || entry.is_queued
        });
        self.update_departures(views, known_departures);
        if self.entries.is_empty() && self.entries.capacity() > RESTING_CAPACITY {
            self.clear();
        }
    }

    fn update_departures(&mut self, views: &Views, sorted: usize) {
        if self.departures.len() > sorted {
            let key = |d: &Departure| (d.from.block(), d.id);
            (self.departures).sort_unstable_by_key(|d| (key(d), std::cmp::Reverse(d.frame)));
            self.departures.dedup_by_key(|d| key(d));
        }
        self.departures.retain(|departure| {
            let view = views.find(departure.from.block());
            view.is_some_and(|view| view.acknowledged() < departure.frame)
                && self.entries.contains_key(&departure.id)
        });
    }

    /// The entities that the next chunk of `block` must not remove, and the slots that they had.
    #[inline]
    pub fn keep_list(&self, block: u32) -> Option<impl Iterator<Item = (NetId, usize)> + Clone> {
        let first = self.departures.partition_point(|d| d.from.block() < block);
        let rest = &self.departures[first..];
        let list = rest.iter().take_while(move |d| d.from.block() == block);
        (rest.first()?.from.block() == block).then(|| list.map(|d| (d.id, d.from.slot())))
    }

    /// The next record that waits.
    pub fn peek(&mut self, size: Size) -> Option<Record<'_>> {
        loop {
            let id = *self.unsent[size as usize].front()?;
            let is_due = |entry: &Entry| entry.is_gone() && !entry.is_on_stream;
            if self.entries.get(&id).is_some_and(is_due) {
                return Some(self.entries[&id].record(id));
            }
            self.pop(size, false);
        }
    }

    /// Notes that the record which [`peek`](Self::peek) gave has been sent.
    pub fn pop(&mut self, size: Size, on_stream: bool) {
        let id = self.unsent[size as usize].pop_front();
        if let Some(entry) = id.and_then(|id| self.entries.get_mut(&id)) {
            entry.is_queued = false;
            entry.is_on_stream |= on_stream;
        }
    }

    /// Moves the next small record to the large ones.
    pub fn defer_as_large(&mut self) {
        let [small, large] = &mut self.unsent;
        large.extend(small.pop_front());
    }

    /// Takes in a record's acknowledgement, or its loss.
    pub fn resolve(&mut self, RecordKey(id, serial): RecordKey, acknowledged: bool) {
        let Some(entry) = self.entries.get_mut(&id).filter(|e| e.serial == serial) else {
            return;
        };
        if acknowledged {
            entry.clear_state();
            entry.gone.set(None);
        } else if !std::mem::replace(&mut entry.is_queued, true) {
            self.unsent[Size::Small as usize].push_back(id);
        }
    }

    /// Hands over each record for a reliable stream, in the order of the ids. With `in_view`, the
    /// states that calls wait for are among them.
    pub fn take_for_stream(&mut self, in_view: bool, mut send: impl FnMut(Record<'_>)) {
        let has_record = |entry: &Entry| entry.is_gone() || in_view && entry.state().is_some();
        let due = self
            .entries
            .iter_mut()
            .filter(|(_, e)| has_record(e) && !e.is_on_stream);
        let mut due = Vec::from_iter(due);
        due.sort_unstable_by_key(|&(&id, _)| id);
        for (&id, entry) in due {
            entry.is_on_stream = true;
            send(entry.record(id));
        }
    }

    /// Whether a record is on a reliable stream, and not known to have arrived.
    pub fn has_any_on_stream(&self) -> bool {
        (self.entries.values()).any(|e| e.is_on_stream && (e.is_gone() || e.state().is_some()))
    }

    /// The slots of the entities in view.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.entries.values().filter_map(|entry| entry.place)
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.entries.shrink_to(RESTING_CAPACITY / 2);
        self.departures.clear();
        self.departures.shrink_to(RESTING_CAPACITY);
        for queue in &mut self.unsent {
            queue.clear();
            queue.shrink_to(RESTING_CAPACITY);
        }
    }
}
