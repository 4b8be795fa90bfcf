//! A node's links to the other nodes.
//!
//! A link lasts as long as both processes, whatever the silence between them, so that its numbering
//! finds each repeat of a parcel (M3). It opens with the first message for it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hecsync::__cluster::{NodeId, PeerInput};

use crate::bus::Bus;
use crate::packet::{Member, Packet, Segment, Subject};
use crate::pipe::{Pipe, REPLACEABLE_AFTER};

/// Processes that are remembered after their link has closed.
const MAX_CLOSED: usize = 1024;

struct Peer {
    process: u64,
    seen: Duration,
    pipe: Option<Pipe>,
}

impl Peer {
    fn pipe(&mut self, now: Duration, me: u64) -> &mut Pipe {
        (self.pipe).get_or_insert_with(|| Pipe::new(now, me ^ self.process, self.process))
    }
}

pub(crate) struct PeerLinks {
    process: u64,
    /// By node number.
    peers: BTreeMap<u16, Peer>,
    /// They get no second link, which could not tell what the first had carried.
    closed: VecDeque<u64>,
    pub inputs: Vec<PeerInput>,
}

impl PeerLinks {
    pub fn new(process: u64) -> Self {
        Self {
            process,
            peers: BTreeMap::new(),
            closed: VecDeque::new(),
            inputs: Vec::new(),
        }
    }

    /// Takes the announcement of another node of this world.
    pub fn see(&mut self, now: Duration, bus: &mut Bus, Member { process, number }: Member) {
        match self.peers.get_mut(&number) {
            Some(peer) if peer.process == process => {
                peer.seen = now;
                self.inputs.push(PeerInput::Seen(number));
            }
            Some(peer) if now.saturating_sub(peer.seen) < REPLACEABLE_AFTER => {}
            _ if self.closed.contains(&process) => {}
            _ => {
                self.close(bus, number);
                let (seen, pipe) = (now, None);
                self.peers.insert(
                    number,
                    Peer {
                        process,
                        seen,
                        pipe,
                    },
                );
                self.inputs
                    .push(PeerInput::Found(NodeId { number, process }));
            }
        }
    }

    /// A segment from a node that has yet to announce itself is dropped, and comes again.
    pub fn handle_segment(
        &mut self,
        now: Duration,
        bus: &mut Bus,
        from: Member,
        segment: &Segment,
    ) {
        let peer = self.peers.get_mut(&from.number);
        if let Some(peer) = peer.filter(|peer| peer.process == from.process) {
            peer.seen = now;
            let pipe = peer.pipe(now, self.process);
            pipe.handle(now, segment);
            self.inputs.push(PeerInput::Heard(from.number));
            let messages = std::iter::from_fn(|| pipe.next_message());
            (self.inputs).extend(messages.map(|bytes| PeerInput::Message(from.number, bytes)));
        } else if self.closed.contains(&from.process) {
            bus.reset(from.process, segment.link);
        }
    }

    /// Returns whether the reset was from a node.
    pub fn handle_reset(&mut self, bus: &mut Bus, from: Member) -> bool {
        let is_peer =
            (self.peers.get(&from.number)).is_some_and(|peer| peer.process == from.process);
        if is_peer {
            self.close(bus, from.number);
        }
        is_peer
    }

    pub fn send(&mut self, now: Duration, to: NodeId, message: &[u8]) {
        let peer = self.peers.get_mut(&to.number);
        if let Some(peer) = peer.filter(|peer| peer.process == to.process) {
            peer.pipe(now, self.process).send(message);
        }
    }

    pub fn transmit(&mut self, now: Duration, bus: &mut Bus) {
        let mut overfull = Vec::new();
        for (&number, peer) in &mut self.peers {
            if let Some(pipe) = &mut peer.pipe {
                let subject = Subject::Process(peer.process);
                pipe.transmit(now, |segment| {
                    bus.send(subject, Packet::PeerSegment(segment))
                });
                overfull.extend(pipe.is_overfull().then_some(number));
            }
        }
        for number in overfull {
            tracing::error!(
                node = number,
                "too much waits for a silent node: restart it, or this one"
            );
            self.close(bus, number);
        }
    }

    /// Whether each node that answers has all that it was sent.
    pub fn are_drained(&self, now: Duration) -> bool {
        let mut pipes = self.peers.values().filter_map(|peer| peer.pipe.as_ref());
        pipes.all(|pipe| pipe.is_drained() || pipe.may_be_replaced(now))
    }

    pub fn close_all(&mut self, bus: &mut Bus) {
        while let Some(&number) = self.peers.keys().next() {
            self.close(bus, number);
        }
    }

    fn close(&mut self, bus: &mut Bus, number: u16) {
        if let Some(Peer { process, .. }) = self.peers.remove(&number) {
            bus.reset(process, self.process ^ process);
            self.closed.truncate(MAX_CLOSED - 1);
            self.closed.push_front(process);
            self.inputs.push(PeerInput::Gone(number));
        }
    }
}
