//! A node's relays, and what waits to be sent to them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::cluster::location::{NodeId, Recent};
use crate::cluster::messages::{FrameEnd, Many, ToRelay};
use crate::cluster::region::{Region, relay_of};
use crate::ids::{ConnectionId, FrameNumber};
use crate::observer::{Envelope, Frame};
use crate::wire::{Bytes, WireFormat};

/// What a node sends, in this order.
#[derive(Debug)]
pub enum NodeOutput {
    /// For all who watch the region. It may be lost.
    Region {
        /// Which.
        region: Region,
        /// The frame's number.
        frame: u64,
        /// Its contents.
        bytes: Vec<u8>,
        /// The relays that watch it.
        relays: Vec<u16>,
    },
    /// For these relays, reliably.
    Message(Vec<u16>, Vec<u8>),
    /// For another node, reliably.
    Peer(NodeId, Vec<u8>),
}

/// A relay, as its node sees it.
#[derive(Default)]
pub(in crate::cluster) struct RemoteRelay {
    pub process: u64,
    /// Whether it has yet to answer for as much as a broker will hold for it.
    pub is_congested: bool,
    /// The connections whose player has gone to another node, each with the frames that this relay
    /// must have handled to know of that player.
    pub players_away: BTreeMap<ConnectionId, u64>,
    /// The connections that it has closed of late, which a parcel may still name.
    pub closed: Recent<ConnectionId, ()>,
    /// Its messages that the game has handled, and whether it has yet to be told so.
    pub handled: u64,
    pub needs_receipt: bool,
    /// Its regions that this frame has published, and whether as key frames.
    pub published: Vec<(Region, bool)>,
    pub frames_sent: u64,
    pub frames_handled: u64,
    pub backlog_bytes: u64,
    pub is_done: bool,
}

#[derive(Default)]
pub(in crate::cluster) struct Relays {
    pub by_number: BTreeMap<u16, RemoteRelay>,
    pub outputs: Vec<NodeOutput>,
    /// By relay, the regions that one which fell silent may still be subscribed to, and until when.
    pub abandoned: BTreeMap<u16, (BTreeSet<Region>, Duration)>,
    pub published_bytes: u64,
}

impl Relays {
    pub fn numbers(&self) -> Vec<u16> {
        self.by_number.keys().copied().collect()
    }

    pub fn send(&mut self, relays: impl IntoIterator<Item = u16>, message: &ToRelay) {
        let (wanted, mut relays) = (Vec::from_iter(relays), self.numbers());
        relays.retain(|relay| wanted.contains(relay));
        if !relays.is_empty() {
            (self.outputs).push(NodeOutput::Message(relays, message.encode()));
        }
    }

    pub fn process_of(&self, connection: ConnectionId) -> Option<u64> {
        Some(self.by_number.get(&relay_of(connection))?.process)
    }

    pub fn has_closed(&self, connection: ConnectionId) -> bool {
        let relay = self.by_number.get(&relay_of(connection));
        relay.is_some_and(|relay| relay.closed.get(connection).is_some())
    }

    pub fn expire(&mut self, now: Duration, timeout: Duration) {
        self.abandoned.retain(|_, (_, until)| now < *until);
        (self.by_number.values_mut()).for_each(|relay| relay.closed.expire(now, timeout));
    }

    pub fn note_player_left(&mut self, connection: ConnectionId) {
        if let Some(relay) = self.by_number.get_mut(&relay_of(connection)) {
            relay.players_away.insert(connection, relay.frames_sent);
        }
    }

    /// Sends a region's frame to those that watch it. A broker stalls all who publish to a
    /// subscriber that does not read, so while there may be one, the frame takes their links.
    pub fn publish(
        &mut self,
        (region, frame): (Region, FrameNumber),
        is_key: bool,
        mut relays: Vec<u16>,
        bytes: Vec<u8>,
    ) {
        let mut is_unsafe = (self.abandoned.values()).any(|(regions, _)| regions.contains(&region));
        relays.sort_unstable();
        for number in &relays {
            if let Some(relay) = self.by_number.get_mut(number) {
                relay.published.push((region, is_key));
                is_unsafe |= relay.is_congested;
            }
        }
        self.published_bytes += bytes.len() as u64;
        match is_unsafe {
            true => self.send(relays, &ToRelay::Region(region, frame, Bytes(bytes))),
            false => self.outputs.push(NodeOutput::Region {
                region,
                frame: frame.0,
                bytes,
                relays,
            }),
        }
    }

    /// Sends a message for clients to the relays that have them.
    pub fn send_message(&mut self, message: Envelope) {
        let relays = (message.to).map_or_else(|| self.numbers(), |to| vec![relay_of(to)]);
        self.send(relays, &ToRelay::Message(message));
    }

    /// Tells each relay that the frame is over, and which of its regions it had.
    pub fn end_frame(&mut self, frame: &Frame<'_>) {
        for (&number, relay) in &mut self.by_number {
            let end = ToRelay::Frame(FrameEnd {
                frame: frame.number(),
                tick: frame.tick,
                kind: frame.kind,
                regions: Many(std::mem::take(&mut relay.published)),
            });
            self.outputs
                .push(NodeOutput::Message(vec![number], end.encode()));
            relay.frames_sent += 1;
        }
    }

    pub fn send_receipts(&mut self) {
        for (&number, relay) in &mut self.by_number {
            if std::mem::take(&mut relay.needs_receipt) {
                let bytes = ToRelay::Handled(relay.handled).encode();
                self.outputs.push(NodeOutput::Message(vec![number], bytes));
            }
        }
    }

    /// Forgets a relay, and all that waits for it.
    pub fn remove(&mut self, relay: u16) {
        self.by_number.remove(&relay);
        for output in &mut self.outputs {
            if let NodeOutput::Message(relays, _) = output {
                relays.retain(|&known| known != relay);
            }
        }
    }
}
