//! Reliable messages about entities, and their place among the snapshots.
//!
//! An RPC names the frame that its entity must reach, and the client holds it until then. The
//! server counts the entity as *awaited* until that state is acknowledged, and sends it reliably if
//! the entity leaves view first. Removals wait on the client for their frame's messages.

use super::chunk::encode_entity;
use super::outgoing::{AwaitedEntity, Envelope, FinalState, Outgoing, RpcCall, RpcEntity};
use super::{Frame, FrameKind, Observer};
use crate::capture::PinnedEntity;
use crate::delivery::Delivery;
use crate::ids::FrameNumber;
use crate::link::{Channel, Link};
use crate::schema::NetId;
use crate::wire::{Bytes, Call, MAX_LIST, RpcId, ToClient, WireFormat};

/// A buffer that a larger message grew is not kept for the next.
const MAX_KEPT_BUFFER: usize = 4096;

impl Observer {
    pub(super) fn note_visible_rpc_entities(&mut self, frame: &Frame<'_>) {
        self.was_visible.clear();
        for outgoing in frame.outgoing {
            let Outgoing::Rpc(call) = outgoing else {
                continue;
            };
            let hidden = call
                .hidden_from
                .iter()
                .any(|from| from.is_none_or(|from| from == self.connection));
            let saw = call
                .entity
                .before
                .as_ref()
                .is_some_and(|(place, _)| self.sees(*place));
            self.was_visible.push(saw && !hidden);
        }
    }

    /// Sends a message, if it is for this observer.
    pub fn send_message(&mut self, link: &mut Link, message: &Envelope) {
        match message.to {
            Some(to) if to != self.connection => {}
            _ if message.from_game && self.spectator => {}
            _ if message.reliable => self.send_in_order(link, &message.bytes.0),
            _ => link.send_unreliable(&message.bytes.0),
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

    /// Returns where the message ends in the stream.
    fn send_now(&mut self, link: &mut Link, message: &ToClient) -> u64 {
        let (bits, bytes) = &mut self.message_buffers;
        bits.clear();
        bytes.clear();
        message.write(bits);
        bits.finish_into(bytes);
        let end = link.send(Channel::Control, bytes);
        if bytes.len() > MAX_KEPT_BUFFER {
            self.message_buffers = Default::default();
        }
        end
    }

    fn post(&mut self, link: &mut Link, message: &ToClient) {
        if self.delivery == Delivery::Latest || !self.ready {
            self.send_now(link, message);
            self.needs_fence = true;
        } else {
            self.defer(message.encode());
        }
    }

    pub(super) fn send_calls(&mut self, frame: &Frame<'_>, link: &mut Link) {
        self.announce_moves(frame, link);
        let mut rpcs = 0;
        for outgoing in frame.outgoing {
            match outgoing {
                Outgoing::Message(message) => self.send_message(link, message),
                Outgoing::Rpc(call) => {
                    if self.ready
                        && !self.spectator
                        && call
                            .target
                            .includes(Some(self.connection), call.sender, call.owner)
                    {
                        self.send_rpc(frame, link, call, self.was_visible[rpcs]);
                    }
                    rpcs += 1;
                }
                Outgoing::FinalState(final_state) if self.is_in_audience(final_state) => {
                    self.awaited.remove(&final_state.id);
                    self.send_final_state(
                        frame,
                        link,
                        final_state.id,
                        Some(&final_state.state),
                        true,
                    );
                }
                _ => {}
            }
        }
        if frame.kind == FrameKind::Flush && self.ready && self.delivery == Delivery::Latest {
            // A scene change may follow, and the client must know by then what outlasts it.
            frame
                .capture
                .persistent()
                .for_each(|id| _ = self.await_entity(frame, id, true));
        }
        self.check_awaited(frame, link);
        if std::mem::take(&mut self.needs_fence) {
            let end = self.send_now(link, &ToClient::Fence(frame.number()));
            self.fence = Some((frame.number(), end));
        }
    }

    fn is_in_audience(&self, final_state: &FinalState) -> bool {
        self.ready && final_state.audience.binary_search(&self.connection).is_ok()
    }

    /// Without notice, a client that heard of a move's first half alone would remove the replica.
    fn announce_moves(&mut self, frame: &Frame<'_>, link: &mut Link) {
        let mut ids = std::mem::take(&mut self.visibility.moved);
        if self.delivery == Delivery::Latest {
            ids.retain(|&id| self.await_entity(frame, id, false));
            while !ids.is_empty() {
                let rest = if ids.len() > MAX_LIST {
                    ids.split_off(MAX_LIST)
                } else {
                    Vec::new()
                };
                let message = ToClient::Moved {
                    frame: frame.number(),
                    ids,
                };
                self.post(link, &message);
                ids = match message {
                    // The list's memory serves the next frame.
                    ToClient::Moved { mut ids, .. } if rest.is_empty() => {
                        ids.clear();
                        ids
                    }
                    _ => rest,
                };
            }
        }
        ids.clear();
        self.visibility.moved = ids;
    }

    /// Has the entity sent in this frame, and awaits its acknowledgement, if it is in view.
    fn await_entity(&mut self, frame: &Frame<'_>, id: NetId, for_rpc: bool) -> bool {
        let Some(place) = frame.capture.place(id).filter(|&place| self.sees(place)) else {
            return false;
        };
        let waiting = self.awaited.entry(id).or_insert(AwaitedEntity {
            frame: FrameNumber::NONE,
            state: None,
        });
        waiting.frame = frame.number();
        if for_rpc {
            waiting.state = Some(frame.capture.pin(place));
        }
        if let Some(index) = self
            .views
            .index_of(place.block())
            .filter(|_| self.delivery == Delivery::Latest)
        {
            self.views[index].forced = true;
            self.views
                .schedule(index, frame.number(), FrameNumber::NONE);
        }
        true
    }

    /// Makes sure that the client gets the entity. Returns the frame that it will reach.
    fn ensure_delivery(
        &mut self,
        frame: &Frame<'_>,
        entity: &RpcEntity,
        was_visible: bool,
    ) -> Option<FrameNumber> {
        if let Some(final_state) = &entity.final_state {
            return self
                .is_in_audience(final_state)
                .then_some(final_state.state.frame);
        }
        if self.await_entity(frame, entity.id, true) {
            return Some(frame.number());
        }
        let (_, before) = entity.before.as_ref().filter(|_| was_visible)?;
        let state = match frame.capture.place(entity.id) {
            Some(place) => frame.capture.pin(place),
            None => before.clone(),
        };
        let reached = state.frame;
        self.awaited.insert(
            entity.id,
            AwaitedEntity {
                frame: reached,
                state: Some(state),
            },
        );
        Some(reached)
    }

    fn send_rpc(&mut self, frame: &Frame<'_>, link: &mut Link, call: &RpcCall, was_visible: bool) {
        let id = call.entity.id;
        let message = |frame, awaits| {
            let arguments = Bytes(call.arguments.clone());
            ToClient::Rpc(Call {
                id,
                rpc: RpcId(call.rpc),
                sender: call.sender,
                frame,
                awaits,
                arguments,
            })
        };
        if !call.reliable {
            if frame
                .capture
                .place(id)
                .is_some_and(|place| self.sees(place))
            {
                link.send_unreliable(&message(FrameNumber::NONE, Vec::new()).encode());
            }
        } else if let Some(reached) = self.ensure_delivery(frame, &call.entity, was_visible) {
            let delivered = call
                .references
                .iter()
                .filter(|other| self.ensure_delivery(frame, other, false).is_some());
            let awaits = delivered.map(|other| other.id).collect();
            self.post(link, &message(reached, awaits));
        }
    }

    fn send_final_state(
        &mut self,
        frame: &Frame<'_>,
        link: &mut Link,
        id: NetId,
        state: Option<&PinnedEntity>,
        gone: bool,
    ) {
        let state = state.map(|state| {
            let shape = state
                .layout
                .shape(frame.registry, self.connection, self.subset.as_deref());
            Bytes(encode_entity(state, &shape, frame.tick_offset()))
        });
        self.post(
            link,
            &ToClient::FinalState {
                id,
                state,
                gone: gone.then_some(frame.number()),
            },
        );
    }

    fn check_awaited(&mut self, frame: &Frame<'_>, link: &mut Link) {
        if self.awaited.is_empty() {
            return;
        }
        // No snapshots go to an observer that is about to load a scene.
        let release =
            (frame.kind == FrameKind::Flush || self.loading) && self.delivery == Delivery::Latest;
        let mut awaited = std::mem::take(&mut self.awaited);
        awaited.retain(|&id, waiting| {
            let Some(place) = frame.capture.place(id).filter(|&place| self.sees(place)) else {
                self.send_final_state(frame, link, id, waiting.state.as_ref(), true);
                return false;
            };
            let base = self
                .views
                .find(place.block())
                .and_then(|view| view.base.as_ref());
            let arrived = base.is_some_and(|base| {
                base.frame >= waiting.frame
                    && base.mask & place.bit() != 0
                    && base.version.id(place.slot()) == id
            });
            if let Some(state) = waiting.state.take_if(|_| release && !arrived) {
                self.send_final_state(frame, link, id, Some(&state), false);
            }
            !arrived
        });
        self.awaited = awaited;
    }
}
