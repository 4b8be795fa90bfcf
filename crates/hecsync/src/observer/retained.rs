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
use crate::schema::NetId;

/// A table that grew beyond this for one burst is freed once it is empty.
const RESTING_CAPACITY: usize = 1024;

#[derive(Debug, Default)]
struct Entry {
    /// Its slot while it is in view, and the frame from which that view's chunks hold it.
    place: Option<(Place, FrameNumber)>,
    /// The client is not yet known to have it in that slot at this frame, or a later one.
    awaited: Option<FrameNumber>,
    /// What a record would bring, until the client is known to have as much.
    state: Option<(PinnedEntity, Timestamp)>,
    /// The last reliable message that needs it, until that has arrived.
    last_call: Option<StreamPosition>,
    /// The frame at which it left view, until the client is known to have heard.
    gone: Option<FrameNumber>,
    /// Changes with `state` and `gone`, so that an older record's fate does not count.
    serial: u64,
    is_queued: bool,
    /// Whether its record is on a reliable stream.
    is_on_stream: bool,
    /// Whether the client's join is not complete without it.
    for_join: bool,
}

impl Entry {
    fn supersede(&mut self, serials: &mut u64) {
        *serials += 1;
        (self.serial, self.is_on_stream) = (*serials, false);
    }

    fn record(&self, id: NetId) -> Record<'_> {
        let last_call = self.last_call.map_or(0, |call| call.number);
        Record {
            key: RecordKey(id, self.serial),
            state: self.state.as_ref(),
            gone: self.gone.map(|frame| (frame, last_call)),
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

#[derive(Debug, Default)]
pub(super) struct Retained {
    entries: FxHashMap<NetId, Entry>,
    /// Sorted by block and id.
    departures: Vec<Departure>,
    /// The entities whose records wait to be sent. Some may have come back since.
    unsent: [VecDeque<NetId>; 2],
    serials: u64,
    /// How many entries were for the join at the last update.
    pub for_join: usize,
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

    pub fn unsent(&self) -> usize {
        self.unsent.iter().map(VecDeque::len).sum()
    }

    fn entry_at(&mut self, id: NetId, place: Place, is_sent: bool, now: FrameNumber) -> &mut Entry {
        self.entries.entry(id).or_insert_with(|| Entry {
            place: Some((place, if is_sent { FrameNumber::NONE } else { now })),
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
        let entry = self.entry_at(id, from, is_sent, now);
        entry.awaited = Some(now);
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
            (entry.awaited, entry.state) = (Some(now.frame), Some((state, now)));
            entry.supersede(&mut self.serials);
        }
    }

    /// Has an entity that leaves view in frame `now` brought to `state` before its removal.
    pub fn send_last(&mut self, state: PinnedEntity, time: Timestamp, now: FrameNumber) {
        let id = state.id();
        let entry = self.entries.entry(id).or_default();
        (entry.state, entry.gone) = (Some((state, time)), Some(now));
        entry.supersede(&mut self.serials);
        if !std::mem::replace(&mut entry.is_queued, true) {
            self.unsent[Size::Small as usize].push_back(id);
        }
    }

    /// Notes a reliable message that the entity's removal must wait for.
    pub fn note_call(&mut self, id: NetId, call: StreamPosition) {
        (self.entries.entry(id)).and_modify(|entry| entry.last_call = Some(call));
    }

    /// Follows each entity to where this frame has it, and forgets those that the client is done
    /// with. Without `by_chunk`, whole frames settle them all at once.
    pub fn update(&mut self, capture: &Capture, views: &Views, link: &Link, by_chunk: bool) {
        let (now, known_departures) = (capture.frame, self.departures.len());
        self.for_join = 0;
        self.entries.retain(|&id, entry| {
            entry
                .last_call
                .take_if(|call| link.has_delivered(Channel::Control, *call));
            let is_in = |place: Place| {
                let block = &capture.blocks[place.block() as usize];
                views.sees(place) && block.current.id(place.slot()) == id
            };
            if let Some((place, _)) = entry.place.filter(|&(place, _)| is_in(place)) {
                if by_chunk
                    && entry
                        .awaited
                        .is_some_and(|frame| views.has_acknowledged(place, id, frame))
                {
                    (entry.awaited, entry.state, entry.for_join) = (None, None, false);
                }
            } else if let to = capture.place(id).filter(|&place| views.sees(place))
                && (to.is_some() || entry.place.is_some())
            {
                let must_stay = to.is_some() || entry.state.is_some() || entry.last_call.is_some();
                if let Some((from, since)) = entry.place.filter(|_| must_stay && by_chunk)
                    && views
                        .find(from.block())
                        .is_some_and(|view| view.last_sent >= since)
                {
                    self.departures.push(Departure {
                        id,
                        from,
                        frame: now,
                    });
                }
                entry.place = to.map(|place| (place, now));
                (entry.awaited, entry.gone) = (to.map(|_| now), to.is_none().then_some(now));
                entry.for_join &= to.is_some();
                entry.supersede(&mut self.serials);
                if to.is_none() && !std::mem::replace(&mut entry.is_queued, true) {
                    self.unsent[Size::Small as usize].push_back(id);
                }
            }
            self.for_join += usize::from(entry.for_join);
            entry.awaited.is_some()
                || entry.gone.is_some()
                || entry.last_call.is_some()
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
            let is_due = |entry: &Entry| entry.gone.is_some() && !entry.is_on_stream;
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
            (entry.state, entry.gone) = (None, None);
        } else if !std::mem::replace(&mut entry.is_queued, true) {
            self.unsent[Size::Small as usize].push_back(id);
        }
    }

    /// Hands over each record for a reliable stream, in the order of the ids. With `in_view`, the
    /// states that calls wait for are among them.
    pub fn take_for_stream(&mut self, in_view: bool, mut send: impl FnMut(Record<'_>)) {
        let has_record = |entry: &Entry| entry.gone.is_some() || in_view && entry.state.is_some();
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
        (self.entries.values()).any(|e| e.is_on_stream && (e.gone.is_some() || e.state.is_some()))
    }

    /// The slots of the entities in view.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.entries
            .values()
            .filter_map(|entry| Some(entry.place?.0))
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
