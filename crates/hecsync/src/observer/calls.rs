//! Reliable messages about entities, and their place among the snapshots.
//!
//! An RPC names the frame that its entity must reach, and the client holds it until then. The
//! server *watches* the entity until that state is acknowledged, and sends it reliably if the
//! entity leaves view first. Removals wait on the client for their frame's messages.

use std::sync::Arc;

use super::chunk::encode_alone;
use super::{Frame, Observer};
use crate::capture::{Pinned, Place};
use crate::delivery::Delivery;
use crate::ids::ConnectionId;
use crate::link::{Channel, Link};
use crate::rpc::Target;
use crate::schema::NetId;
use crate::wire::{Bytes, Call, MAX_LIST, RpcId, ToClient, Wire};

/// A buffer that a larger message grew is not kept for the next.
const MAX_KEPT_BUFFER: usize = 4096;

/// An entity that the engine despawned, as it was then.
#[derive(Debug)]
pub(crate) struct Farewell {
    pub id: NetId,
    pub state: Pinned,
    /// Sorted.
    pub audience: Vec<ConnectionId>,
}

/// An entity that an RPC is called on, or is given.
#[derive(Debug)]
pub(crate) struct Subject {
    pub id: NetId,
    /// Where and how it was in the frame before.
    pub before: Option<(Place, Pinned)>,
    pub farewell: Option<Arc<Farewell>>,
}

#[derive(Debug)]
pub(crate) struct RpcCall {
    pub rpc: u32,
    pub reliable: bool,
    pub target: Target,
    pub sender: Option<ConnectionId>,
    pub owner: Option<ConnectionId>,
    pub subject: Subject,
    pub references: Vec<Subject>,
    /// Those that it was hidden from before the call; `None` stands for all.
    pub hidden_from: Vec<Option<ConnectionId>>,
    pub arguments: Vec<u8>,
}

/// What the game sent since the last frame, in order.
#[derive(Debug)]
pub(crate) enum Outgoing {
    /// Spectators get none of the `game`'s own.
    Message {
        to: Option<ConnectionId>,
        game: bool,
        bytes: Vec<u8>,
    },
    Rpc(Box<RpcCall>),
    Farewell(Arc<Farewell>),
}

/// An entity that the client must be known to have at `frame` or later.
#[derive(Debug)]
pub(super) struct Watch {
    frame: u64,
    /// The state that an RPC waits for.
    state: Option<Pinned>,
}

impl Observer {
    pub(super) fn note_who_saw_subjects(&mut self, frame: &Frame<'_>) {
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
                .subject
                .before
                .as_ref()
                .is_some_and(|(place, _)| self.sees(*place));
            self.was_visible.push(saw && !hidden);
        }
    }

    /// Sends a reliable message, behind any that wait for a whole frame.
    pub fn send_in_order(&mut self, link: &mut Link, bytes: &[u8]) {
        if self.deferred.is_empty() {
            link.send(Channel::Control, bytes);
            if self.delivery != Delivery::Latest {
                self.flights.await_next_frame();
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
            self.needs_mark = true;
        } else {
            self.defer(message.encode());
        }
    }

    pub(super) fn send_calls(&mut self, frame: &Frame<'_>, link: &mut Link) {
        self.announce_moves(frame, link);
        let mut rpcs = 0;
        for outgoing in frame.outgoing {
            match outgoing {
                Outgoing::Message { to, game, bytes }
                    if to.is_none_or(|to| to == self.connection) && !(*game && self.spectator) =>
                {
                    self.send_in_order(link, bytes);
                }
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
                Outgoing::Farewell(farewell) if self.attends(farewell) => {
                    self.watches.remove(&farewell.id);
                    self.send_last(frame, link, farewell.id, Some(&farewell.state), true);
                }
                _ => {}
            }
        }
        if frame.flushing && self.ready && self.delivery == Delivery::Latest {
            // A scene change may follow, and the client must know by then what outlasts it.
            frame
                .capture
                .persistent()
                .for_each(|id| _ = self.watch(frame, id, true));
        }
        self.check_watches(frame, link);
        if std::mem::take(&mut self.needs_mark) {
            let end = self.send_now(link, &ToClient::Mark(frame.number()));
            self.fence = Some((frame.number(), end));
        }
    }

    fn attends(&self, farewell: &Farewell) -> bool {
        self.ready && farewell.audience.binary_search(&self.connection).is_ok()
    }

    /// Without notice, a client that heard of a move's first half alone would remove the replica.
    fn announce_moves(&mut self, frame: &Frame<'_>, link: &mut Link) {
        let mut ids = std::mem::take(&mut self.sight.moved);
        if self.delivery == Delivery::Latest {
            ids.retain(|&id| self.watch(frame, id, false));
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
        self.sight.moved = ids;
    }

    /// Has the entity sent in this frame and watched, if it is in view.
    fn watch(&mut self, frame: &Frame<'_>, id: NetId, for_rpc: bool) -> bool {
        let Some(place) = frame.capture.place(id).filter(|&place| self.sees(place)) else {
            return false;
        };
        let watch = self.watches.entry(id).or_insert(Watch {
            frame: 0,
            state: None,
        });
        watch.frame = frame.number();
        if for_rpc {
            watch.state = Some(
                frame.capture.blocks[place.block() as usize].pin(place.slot(), frame.number()),
            );
        }
        if let Some(index) = self
            .views
            .index_of(place.block())
            .filter(|_| self.delivery == Delivery::Latest)
        {
            self.views[index].forced = true;
            self.views.schedule(index, frame.number(), 0);
        }
        true
    }

    /// Makes sure that the client gets the subject. Returns the frame that it will reach.
    fn secure(&mut self, frame: &Frame<'_>, subject: &Subject, was_visible: bool) -> Option<u64> {
        if let Some(farewell) = &subject.farewell {
            return self.attends(farewell).then_some(farewell.state.frame);
        }
        if self.watch(frame, subject.id, true) {
            return Some(frame.number());
        }
        let (_, before) = subject.before.as_ref().filter(|_| was_visible)?;
        let state = match frame.capture.place(subject.id) {
            Some(place) => {
                frame.capture.blocks[place.block() as usize].pin(place.slot(), frame.number())
            }
            None => before.clone(),
        };
        let reached = state.frame;
        self.watches.insert(
            subject.id,
            Watch {
                frame: reached,
                state: Some(state),
            },
        );
        Some(reached)
    }

    fn send_rpc(&mut self, frame: &Frame<'_>, link: &mut Link, call: &RpcCall, was_visible: bool) {
        let id = call.subject.id;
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
                link.send_unreliable(&message(0, Vec::new()).encode());
            }
        } else if let Some(reached) = self.secure(frame, &call.subject, was_visible) {
            let secured = call
                .references
                .iter()
                .filter(|other| self.secure(frame, other, false).is_some());
            let awaits = secured.map(|other| other.id).collect();
            self.post(link, &message(reached, awaits));
        }
    }

    fn send_last(
        &mut self,
        frame: &Frame<'_>,
        link: &mut Link,
        id: NetId,
        state: Option<&Pinned>,
        gone: bool,
    ) {
        let state = state.map(|state| {
            let shape = state
                .layout
                .shape(frame.registry, self.connection, self.subset.as_deref());
            Bytes(encode_alone(state, &shape, frame.tick_offset()))
        });
        self.post(
            link,
            &ToClient::Last {
                id,
                state,
                gone: gone.then_some(frame.number()),
            },
        );
    }

    fn check_watches(&mut self, frame: &Frame<'_>, link: &mut Link) {
        if self.watches.is_empty() {
            return;
        }
        // No snapshots go to an observer that is about to load a scene.
        let release = (frame.flushing || self.waiting) && self.delivery == Delivery::Latest;
        let mut watches = std::mem::take(&mut self.watches);
        watches.retain(|&id, watch| {
            let Some(place) = frame.capture.place(id).filter(|&place| self.sees(place)) else {
                self.send_last(frame, link, id, watch.state.as_ref(), true);
                return false;
            };
            let base = self
                .views
                .find(place.block())
                .and_then(|view| view.base.as_ref());
            let arrived = base.is_some_and(|base| {
                base.frame >= watch.frame
                    && base.mask & place.bit() != 0
                    && base.version.id(place.slot()) == id
            });
            if let Some(state) = watch.state.take_if(|_| release && !arrived) {
                self.send_last(frame, link, id, Some(&state), false);
            }
            !arrived
        });
        self.watches = watches;
    }
}
