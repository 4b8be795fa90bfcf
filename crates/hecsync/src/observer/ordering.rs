//! Reliable messages and RPCs, and their place among the snapshots.
//!
//! A call names the entities that it needs, and the client holds it until they are there. Their
//! state never travels behind the call on its stream, so that wait always ends. Their removal
//! waits on the client for the call.

use std::collections::VecDeque;

use super::encoder::{reliable_snapshot, write_record};
use super::exceptions::Exceptions;
use super::frame::Frame;
use super::in_flight::BulkContent;
use super::outgoing::{CalledEntity, Envelope, FinalState, Outgoing, RpcCall};
use super::progress::Progress;
use super::recipient::Recipient;
use super::retained::RecordKey;
use super::state::ViewState;
use crate::bits::BitWriter;
use crate::capture::{PinnedEntity, Place};
use crate::ids::{FrameNumber, Timestamp};
use crate::link::{Channel, Link, StreamPosition};
use crate::protocol::Registry;
use crate::reuse::clear_and_trim;
use crate::schema::NetId;
use crate::snapshot::finish;
use crate::wire::{Bytes, Call, RpcId, ToClient, WireFormat};

/// A buffer that a larger message grew is not kept for the next.
const MAX_KEPT_BUFFER: usize = 4096;
/// Past this size, records go on in another message of the bulk stream.
const RECORD_BATCH_BITS: usize = 8 << 14;

/// What an observer saw of an RPC's entity before the call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PriorSight {
    Visible,
    /// The game has hidden it since the last frame.
    Hidden,
    Unseen,
}

/// What waits for its place among one observer's snapshots.
#[derive(Debug, Default)]
pub(super) struct Ordering {
    /// The positions of this frame's calls that may concern it.
    selected: Vec<(u32, PriorSight)>,
    /// Messages that wait for the next whole frame.
    deferred: VecDeque<Vec<u8>>,
    pub deferred_bytes: usize,
    buffers: (BitWriter, Vec<u8>),
    /// The most that one frame has put on a stream at once, since the server last asked.
    pub largest_snapshot: usize,
}

impl Ordering {
    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// Sends a message that waits for no entity, if it is for this recipient.
    pub fn send_message(
        &mut self,
        link: &mut Link,
        message: &Envelope,
        to: (&Recipient, &mut Progress),
    ) {
        match (to.0.gets(message), message.reliable) {
            (false, _) => {}
            (_, true) => self.send_in_order(link, &message.bytes.0, to),
            (_, false) => link.send_unreliable(&message.bytes.0),
        }
    }

    /// Sends a reliable message, behind any that wait for a whole frame.
    pub fn send_in_order(
        &mut self,
        link: &mut Link,
        bytes: &[u8],
        (recipient, progress): (&Recipient, &mut Progress),
    ) {
        if self.has_deferred() {
            return self.defer(bytes.to_vec());
        }
        link.send(Channel::Control, bytes);
        if recipient.takes_whole_ticks() {
            progress.await_next_frame();
        }
    }

    fn defer(&mut self, bytes: Vec<u8>) {
        self.deferred_bytes += bytes.len() + size_of::<Vec<u8>>();
        self.deferred.push_back(bytes);
    }

    /// Sends a snapshot on the control stream, and then the messages that waited for it.
    pub fn send_snapshot(
        &mut self,
        link: &mut Link,
        out: &mut BitWriter,
        is_whole: bool,
    ) -> StreamPosition {
        finish(out);
        let (bytes, calls) = (Bytes(out.to_bytes()), self.deferred.len() as u64);
        self.largest_snapshot = self.largest_snapshot.max(bytes.0.len());
        let snapshot = match (is_whole, calls) {
            (true, 0) => ToClient::Frame(bytes),
            _ => ToClient::Snapshot {
                bytes,
                is_whole,
                calls,
            },
        };
        link.send(Channel::Control, &snapshot.encode());
        (self.deferred.drain(..)).for_each(|message| _ = link.send(Channel::Control, &message));
        self.deferred_bytes = 0;
        link.last_sent(Channel::Control)
    }
}

/// The parts of one observer that calls touch.
pub(super) struct Calls<'a> {
    pub recipient: &'a Recipient,
    pub exceptions: &'a Exceptions,
    pub ordering: &'a mut Ordering,
    pub progress: &'a mut Progress,
    pub state: &'a mut ViewState,
}

impl Calls<'_> {
    /// Adds the calls that may concern it with its present views.
    fn select(&mut self, frame: &Frame<'_>) {
        if !frame.outgoing.is_empty() {
            let selected = &mut self.ordering.selected;
            (frame.calls).select(&self.state.views, |call| {
                selected.push((call, PriorSight::Unseen))
            });
            selected.sort_unstable();
            selected.dedup_by_key(|&mut (call, _)| call);
        }
    }

    /// Notes what the client has of this frame's called and despawned entities, before the views
    /// change.
    pub fn note_called_entities(&mut self, frame: &Frame<'_>) {
        self.select(frame);
        for index in 0..self.ordering.selected.len() {
            let outgoing = &frame.outgoing[self.ordering.selected[index].0 as usize];
            match outgoing {
                Outgoing::Rpc(call) => {
                    let place = call.entity.before.as_ref().map(|&(place, _)| place);
                    let place = place.filter(|&place| self.state.views.sees(place));
                    let sight = match place {
                        _ if self.is_hidden(call) => PriorSight::Hidden,
                        Some(_) => PriorSight::Visible,
                        None => PriorSight::Unseen,
                    };
                    self.ordering.selected[index].1 = sight;
                    if let Some(place) =
                        place.filter(|_| call.reliable && self.recipient.is_target_of(call))
                        && self.state.views.has_sent(place)
                    {
                        self.state.retained.note_sent(call.entity.id, place);
                    }
                }
                Outgoing::FinalState(last) => {
                    let view = last
                        .place
                        .and_then(|place| self.state.views.find(place.block()));
                    if !(last.is_unchanged && view.is_some_and(|view| view.is_up_to_date())) {
                        self.note_despawn(last);
                    }
                }
                _ => {}
            }
            let despawned = outgoing.called().filter_map(|e| e.final_state.as_deref());
            despawned.for_each(|last| self.note_despawn(last));
        }
    }

    /// Only a client that was sent the entity is owed its final state.
    fn note_despawn(&mut self, last: &FinalState) {
        if let Some(place) = last.place.filter(|&place| self.state.views.has_sent(place))
            && self.recipient.is_in_audience_of(last)
        {
            self.state.retained.note_sent(last.id, place);
        }
    }

    /// Whether the game hid the call's entity before the call, and nothing stronger shows it.
    fn is_hidden(&self, call: &RpcCall) -> bool {
        let is_named = call.hidden_from.contains(&Some(self.recipient.connection));
        let is_shown = || self.exceptions.get(call.entity.id) == Some(true);
        call.owner != Some(self.recipient.connection)
            && (is_named || call.hidden_from.contains(&None) && !is_shown())
    }

    /// Sends a message that waits for entities, and holds back their removal.
    fn post(&mut self, link: &mut Link, message: &ToClient) {
        if self.recipient.takes_whole_ticks() {
            return self.ordering.defer(message.encode());
        }
        let (bits, bytes) = &mut self.ordering.buffers;
        bits.clear();
        bytes.clear();
        message.write(bits);
        bits.finish_into(bytes);
        let position = link.send(Channel::Control, bytes);
        if bytes.len() > MAX_KEPT_BUFFER {
            self.ordering.buffers = Default::default();
        }
        (message.awaited()).for_each(|(id, _)| self.state.retained.note_call(id, position));
    }

    pub fn send_all(&mut self, frame: &Frame<'_>, link: &mut Link) {
        self.select(frame);
        for index in 0..self.ordering.selected.len() {
            let (position, sight) = self.ordering.selected[index];
            match &frame.outgoing[position as usize] {
                Outgoing::Message(message, named) => self.send_naming(frame, link, message, named),
                Outgoing::Rpc(call) => {
                    if self.recipient.is_target_of(call) {
                        self.send_rpc(frame, link, call, sight);
                    }
                }
                Outgoing::FinalState(last) => {
                    if self.recipient.is_in_audience_of(last)
                        && self.state.retained.contains(last.id)
                    {
                        self.send_last(frame, last.state.clone(), frame.time());
                    }
                }
                Outgoing::End(connection) if *connection == self.recipient.connection => break,
                Outgoing::End(_) => {}
            }
        }
        clear_and_trim(&mut self.ordering.selected);
    }

    fn send_last(
        &mut self,
        frame: &Frame<'_>,
        state: PinnedEntity,
        time: Timestamp,
    ) -> FrameNumber {
        self.state.retained.send_last(state, time, frame.number());
        time.frame
    }

    /// Has an entity in view sent in this frame, and awaits its acknowledgement.
    fn await_entity(&mut self, frame: &Frame<'_>, place: Place, state: PinnedEntity) {
        let is_sent = self.state.views.has_sent(place);
        (self.state.retained).await_state(place, is_sent, state, frame.time());
        if !self.recipient.takes_whole_ticks() {
            self.state.views.force(place, frame.number());
        }
    }

    /// Makes sure that the client gets the entity. Returns the frame that it will reach.
    fn ensure_delivery(
        &mut self,
        frame: &Frame<'_>,
        entity: &CalledEntity,
        was_visible: bool,
    ) -> Option<FrameNumber> {
        if let Some(last) = &entity.final_state {
            let is_seen = self.recipient.is_in_audience_of(last);
            return is_seen.then(|| self.send_last(frame, last.state.clone(), frame.time()));
        }
        if let Some(place) =
            (entity.place(frame.capture)).filter(|&place| self.state.views.sees(place))
        {
            self.await_entity(frame, place, entity.state(frame.capture)?);
            return Some(frame.number());
        }
        let (_, before) = entity.before.as_ref().filter(|_| was_visible)?;
        Some(match entity.state(frame.capture) {
            Some(state) => self.send_last(frame, state, frame.time()),
            None => self.send_last(frame, before.clone(), frame.previous_time()),
        })
    }

    /// Those of the entities that the client will get.
    fn deliver_named(&mut self, frame: &Frame<'_>, named: &[CalledEntity]) -> Vec<NetId> {
        let delivered = (named.iter()).filter(|e| self.ensure_delivery(frame, e, false).is_some());
        delivered.map(|entity| entity.id).collect()
    }

    fn send_naming(
        &mut self,
        frame: &Frame<'_>,
        link: &mut Link,
        message: &Envelope,
        named: &[CalledEntity],
    ) {
        if self.recipient.ready && !named.is_empty() && self.recipient.gets(message) {
            let mut decoded = ToClient::decode(&message.bytes.0);
            match &mut decoded {
                Ok(ToClient::User { awaits, .. }) => *awaits = self.deliver_named(frame, named),
                Ok(ToClient::Answer { awaits, .. }) => {
                    let reached = |entity: &CalledEntity| {
                        Some((entity.id, self.ensure_delivery(frame, entity, false)?))
                    };
                    *awaits = named.iter().filter_map(reached).collect();
                }
                _ => {}
            }
            if let Some(decoded) = decoded
                .ok()
                .filter(|decoded| decoded.awaited().next().is_some())
            {
                return self.post(link, &decoded);
            }
        }
        (self.ordering).send_message(link, message, (self.recipient, self.progress));
    }

    fn send_rpc(&mut self, frame: &Frame<'_>, link: &mut Link, call: &RpcCall, sight: PriorSight) {
        let id = call.entity.id;
        let message = |frame, awaits| {
            ToClient::Rpc(Call {
                id,
                rpc: RpcId(call.rpc),
                sender: call.sender,
                frame,
                awaits,
                arguments: Bytes(call.arguments.clone()),
            })
        };
        // A final state's audience is that of the last frame, from before the entity was hidden.
        if call.entity.final_state.is_some() && sight == PriorSight::Hidden {
            return;
        }
        if !call.reliable {
            if (call.entity.place(frame.capture)).is_some_and(|place| self.state.views.sees(place))
            {
                link.send_unreliable(&message(FrameNumber::NONE, Vec::new()).encode());
            }
        } else if let Some(reached) =
            self.ensure_delivery(frame, &call.entity, sight == PriorSight::Visible)
        {
            let awaits = self.deliver_named(frame, &call.references);
            self.post(link, &message(reached, awaits));
        }
    }

    /// A scene change may follow, and the client must know by then what outlasts it.
    pub fn await_persistent(&mut self, frame: &Frame<'_>) {
        for place in frame
            .capture
            .persistent()
            .filter_map(|id| frame.capture.place(id))
        {
            let view = self.state.views.find(place.block());
            if view.is_some_and(|view| view.mask & place.bit() != 0 && !view.is_up_to_date()) {
                self.await_entity(frame, place, frame.capture.pin(place));
            }
        }
    }

    /// Snapshots are about to stop, for a scene or for good. Puts all that calls wait for, and
    /// every final state, on a reliable stream. `now` is the time of the last frame.
    pub fn flush(&mut self, link: &mut Link, registry: &Registry, now: Timestamp) {
        if self.state.retained.is_empty() && !self.ordering.has_deferred() {
            return;
        }
        let mut batches = vec![(reliable_snapshot(now), Vec::<RecordKey>::new())];
        let is_split = !self.recipient.takes_whole_ticks();
        self.state.retained.take_for_stream(true, |record| {
            if is_split
                && batches
                    .last()
                    .is_some_and(|(out, _)| out.len() > RECORD_BATCH_BITS)
            {
                batches.push((reliable_snapshot(now), Vec::new()));
            }
            if let Some((out, keys)) = batches.last_mut() {
                write_record(out, record, now, (self.recipient, registry));
                keys.push(record.key);
            }
        });
        if self.recipient.takes_whole_ticks() {
            // These states take their replicas out of their slots, until a chunk has them again.
            (self.state.retained.places())
                .for_each(|place| self.state.views.force(place, now.frame));
            self.ordering.send_snapshot(link, &mut batches[0].0, false);
            return self.progress.await_next_frame();
        }
        for (mut out, keys) in batches.into_iter().filter(|(_, keys)| !keys.is_empty()) {
            finish(&mut out);
            self.ordering.largest_snapshot += out.len() / 8;
            (self.state.in_flight).send_bulk(
                link,
                &out.to_bytes(),
                BulkContent::Records(keys),
                false,
            );
        }
        if self.state.retained.has_any_on_stream() {
            link.require_bulk();
            let count = link.last_sent(Channel::Bulk).number;
            link.send(Channel::Control, &ToClient::AwaitBulk(count).encode());
        }
    }
}
