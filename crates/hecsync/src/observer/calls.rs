//! Reliable messages and RPCs, and their place among the snapshots.
//!
//! A call names the entities that it needs, and the client holds it until they are there. Their
//! state never travels behind the call on its stream, so that wait always ends. Their removal
//! waits on the client for the call.

use super::chunk::{reliable_snapshot, write_record};
use super::in_flight::BulkContent;
use super::outgoing::{CalledEntity, Envelope, FinalState, Outgoing, RpcCall};
use super::retained::RecordKey;
use super::{Frame, Observer};
use crate::bits::BitWriter;
use crate::capture::PinnedEntity;
use crate::ids::{FrameNumber, Timestamp};
use crate::link::{Channel, Link, StreamPosition};
use crate::protocol::Registry;
use crate::schema::NetId;
use crate::snapshot::finish;
use crate::wire::{Bytes, Call, RpcId, ToClient, WireFormat};

/// A buffer that a larger message grew is not kept for the next.
const MAX_KEPT_BUFFER: usize = 4096;
/// Past this size, records go on in another message of the bulk stream.
const RECORD_BATCH_BITS: usize = 8 << 14;

/// What an observer saw of an RPC's entity before the call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PriorSight {
    Visible,
    Unseen,
    /// The game has hidden it since the last frame.
    Hidden,
}

impl Observer {
    /// Notes what the client has of this frame's called and despawned entities, before the views
    /// change.
    pub(super) fn note_called_entities(&mut self, frame: &Frame<'_>) {
        self.prior_sights.clear();
        for outgoing in frame.outgoing {
            match outgoing {
                Outgoing::Rpc(call) => {
                    let place = call.entity.before.as_ref().map(|&(place, _)| place);
                    let place = place.filter(|&place| self.sees(place));
                    let sight = match place {
                        _ if self.is_hidden(call) => PriorSight::Hidden,
                        Some(_) => PriorSight::Visible,
                        None => PriorSight::Unseen,
                    };
                    self.prior_sights.push(sight);
                    if let Some(place) = place.filter(|_| call.reliable && self.is_target(call))
                        && self.views.has_sent(place)
                    {
                        self.retained.note_sent(call.entity.id, place);
                    }
                }
                Outgoing::FinalState(last) => {
                    let view = last.place.and_then(|place| self.views.find(place.block()));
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
        if let Some(place) = last.place.filter(|&place| self.views.has_sent(place))
            && self.is_in_audience(last)
        {
            self.retained.note_sent(last.id, place);
        }
    }

    /// Whether the game hid the call's entity before the call, and nothing stronger shows it.
    fn is_hidden(&self, call: &RpcCall) -> bool {
        let is_named = call.hidden_from.contains(&Some(self.connection));
        let is_shown = || self.overrides.get(&call.entity.id) == Some(&true);
        call.owner != Some(self.connection)
            && (is_named || call.hidden_from.contains(&None) && !is_shown())
    }

    fn is_target(&self, call: &RpcCall) -> bool {
        let is_included = (call.target).includes(Some(self.connection), call.sender, call.owner);
        self.ready && !self.spectator && is_included
    }

    fn is_in_audience(&self, final_state: &FinalState) -> bool {
        self.ready && final_state.audience.binary_search(&self.connection).is_ok()
    }

    fn is_recipient(&self, message: &Envelope) -> bool {
        message.to.is_none_or(|to| to == self.connection) && !(message.from_game && self.spectator)
    }

    /// Sends a message that waits for no entity, if it is for this observer.
    pub fn send_message(&mut self, link: &mut Link, message: &Envelope) {
        match (self.is_recipient(message), message.reliable) {
            (false, _) => {}
            (_, true) => self.send_in_order(link, &message.bytes.0),
            (_, false) => link.send_unreliable(&message.bytes.0),
        }
    }

    /// Sends a reliable message, behind any that wait for a whole frame.
    pub fn send_in_order(&mut self, link: &mut Link, bytes: &[u8]) {
        if self.deferred.is_empty() {
            link.send(Channel::Control, bytes);
            if self.takes_whole_ticks() {
                self.in_flight.await_next_frame();
            }
        } else {
            self.defer(bytes.to_vec());
        }
    }

    fn defer(&mut self, bytes: Vec<u8>) {
        self.deferred_bytes += bytes.len() + size_of::<Vec<u8>>();
        self.deferred.push_back(bytes);
    }

    /// Sends a message that waits for entities, and holds back their removal.
    fn post(&mut self, link: &mut Link, message: &ToClient) {
        if self.takes_whole_ticks() {
            return self.defer(message.encode());
        }
        let (bits, bytes) = &mut self.message_buffers;
        bits.clear();
        bytes.clear();
        message.write(bits);
        bits.finish_into(bytes);
        let position = link.send(Channel::Control, bytes);
        if bytes.len() > MAX_KEPT_BUFFER {
            self.message_buffers = Default::default();
        }
        (message.awaited()).for_each(|(id, _)| self.retained.note_call(id, position));
    }

    pub(super) fn send_calls(&mut self, frame: &Frame<'_>, link: &mut Link) {
        let mut rpcs = 0;
        for outgoing in frame.outgoing {
            match outgoing {
                Outgoing::Message(message, named) => self.send_naming(frame, link, message, named),
                Outgoing::Rpc(call) => {
                    if self.is_target(call) {
                        self.send_rpc(frame, link, call, self.prior_sights[rpcs]);
                    }
                    rpcs += 1;
                }
                Outgoing::FinalState(last) => {
                    if self.is_in_audience(last) && self.retained.contains(last.id) {
                        self.send_last(frame, last.state.clone(), frame.time());
                    }
                }
                Outgoing::End(connection) if *connection == self.connection => return,
                Outgoing::End(_) => {}
            }
        }
    }

    fn send_last(
        &mut self,
        frame: &Frame<'_>,
        state: PinnedEntity,
        time: Timestamp,
    ) -> FrameNumber {
        self.retained.send_last(state, time, frame.number());
        time.frame
    }

    /// Has the entity sent in this frame, and awaits its acknowledgement, if it is in view.
    fn await_entity(&mut self, frame: &Frame<'_>, id: NetId) -> bool {
        let Some(place) = frame.capture.place(id).filter(|&place| self.sees(place)) else {
            return false;
        };
        let (is_sent, state) = (self.views.has_sent(place), frame.capture.pin(place));
        (self.retained).await_state(place, is_sent, state, frame.time());
        if !self.takes_whole_ticks() {
            self.views.force(place, frame.number());
        }
        true
    }

    /// Makes sure that the client gets the entity. Returns the frame that it will reach.
    fn ensure_delivery(
        &mut self,
        frame: &Frame<'_>,
        entity: &CalledEntity,
        was_visible: bool,
    ) -> Option<FrameNumber> {
        if let Some(last) = &entity.final_state {
            let is_seen = self.is_in_audience(last);
            return is_seen.then(|| self.send_last(frame, last.state.clone(), frame.time()));
        }
        if self.await_entity(frame, entity.id) {
            return Some(frame.number());
        }
        let (_, before) = entity.before.as_ref().filter(|_| was_visible)?;
        Some(match frame.capture.find(entity.id) {
            Some((_, state)) => self.send_last(frame, state, frame.time()),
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
        if self.ready
            && !named.is_empty()
            && self.is_recipient(message)
            && let Ok(ToClient::User { index, bytes, .. }) = ToClient::decode(&message.bytes.0)
            && let awaits = self.deliver_named(frame, named)
            && !awaits.is_empty()
        {
            return self.post(
                link,
                &ToClient::User {
                    index,
                    awaits,
                    bytes,
                },
            );
        }
        self.send_message(link, message);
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
            if (frame.capture.place(id)).is_some_and(|place| self.sees(place)) {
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
    pub(super) fn await_persistent(&mut self, frame: &Frame<'_>) {
        for id in frame.capture.persistent() {
            let view = (frame.capture.place(id)).and_then(|place| self.views.find(place.block()));
            if view.is_some_and(|view| !view.is_up_to_date()) {
                self.await_entity(frame, id);
            }
        }
    }

    /// Sends a snapshot on the control stream, and then the messages that waited for it.
    pub(super) fn send_with_deferred(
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

    /// Snapshots are about to stop, for a scene or for good. Puts all that calls wait for, and
    /// every final state, on a reliable stream. `now` is the time of the last frame.
    pub fn flush(&mut self, link: &mut Link, registry: &Registry, now: Timestamp) {
        if self.retained.is_empty() && self.deferred.is_empty() {
            return;
        }
        let (connection, subset) = (self.connection, self.subset.as_deref());
        let mut batches = vec![(reliable_snapshot(now), Vec::<RecordKey>::new())];
        let is_split = !self.takes_whole_ticks();
        self.retained.take_for_stream(true, |record| {
            if is_split
                && batches
                    .last()
                    .is_some_and(|(out, _)| out.len() > RECORD_BATCH_BITS)
            {
                batches.push((reliable_snapshot(now), Vec::new()));
            }
            if let Some((out, keys)) = batches.last_mut() {
                write_record(out, record, now, |l| l.shape(registry, connection, subset));
                keys.push(record.key);
            }
        });
        if self.takes_whole_ticks() {
            // These states take their replicas out of their slots, until a chunk has them again.
            (self.retained.places()).for_each(|place| self.views.force(place, now.frame));
            self.send_with_deferred(link, &mut batches[0].0, false);
            return self.in_flight.await_next_frame();
        }
        for (mut out, keys) in batches.into_iter().filter(|(_, keys)| !keys.is_empty()) {
            finish(&mut out);
            self.largest_snapshot += out.len() / 8;
            (self.in_flight).send_bulk(link, &out.to_bytes(), BulkContent::Records(keys), false);
        }
        if self.retained.has_any_on_stream() {
            link.require_bulk();
            let count = link.last_sent(Channel::Bulk).number;
            link.send(Channel::Control, &ToClient::AwaitBulk(count).encode());
        }
    }
}
