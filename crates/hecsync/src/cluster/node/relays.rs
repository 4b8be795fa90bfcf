//! A node's relays, and what waits to be sent to them.

use std::collections::BTreeMap;

use crate::cluster::messages::{FrameEnd, Many, ToRelay};
use crate::cluster::region::{Region, relay_of};
use crate::observer::{Envelope, Frame};
use crate::wire::WireFormat;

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
    },
    /// For these relays, reliably.
    Message(Vec<u16>, Vec<u8>),
}

/// A relay, as its node sees it.
#[derive(Default)]
pub(super) struct RemoteRelay {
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
pub(super) struct Relays {
    pub by_number: BTreeMap<u16, RemoteRelay>,
    pub outputs: Vec<NodeOutput>,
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
