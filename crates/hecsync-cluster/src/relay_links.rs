//! A node's links to the relays. A relay opens each, and either end gives it up after the time-out.

use std::collections::BTreeMap;
use std::time::Duration;

use hecsync::__cluster::NodeInput;

use crate::bus::Bus;
use crate::packet::{Member, Packet, Segment, Subject};
use crate::pipe::Pipe;

#[derive(Default)]
pub(crate) struct RelayLinks {
    /// By relay number.
    pub pipes: BTreeMap<u16, Pipe>,
    pub inputs: Vec<NodeInput>,
}

impl RelayLinks {
    /// A new link opens only if the node `is_running`.
    pub fn handle_segment(
        &mut self,
        now: Duration,
        bus: &mut Bus,
        (from, segment): (Member, &Segment),
        is_running: bool,
    ) {
        let (relay, link) = (from.number, segment.link);
        match self.pipes.get(&relay) {
            Some(pipe) if pipe.link == link => {}
            _ if segment.received > 0 || !is_running => return bus.reset(from.process, link),
            Some(pipe) if pipe.peer != from.process && !pipe.may_be_replaced(now) => return,
            _ => {
                self.close(bus, relay, "started over", false);
                self.pipes.insert(relay, Pipe::new(now, link, from.process));
                self.inputs.push(NodeInput::Joined(relay, from.process));
            }
        }
        if let Some(pipe) = self.pipes.get_mut(&relay) {
            pipe.handle(now, segment);
            let messages = std::iter::from_fn(|| pipe.next_message());
            (self.inputs).extend(messages.map(|bytes| NodeInput::Message(relay, bytes)));
        }
    }

    pub fn handle_reset(&mut self, bus: &mut Bus, from: Member, link: u64) {
        if self
            .pipes
            .get(&from.number)
            .is_some_and(|pipe| pipe.link == link)
        {
            self.close(bus, from.number, "closed its link to this node", false);
        }
    }

    pub fn close_failed(&mut self, now: Duration, bus: &mut Bus, timeout: Duration) {
        let failed = (self.pipes.iter())
            .filter_map(|(&relay, pipe)| Some((relay, pipe.failure(now, timeout)?)));
        for (relay, why) in failed.collect::<Vec<_>>() {
            self.close(bus, relay, why, true);
        }
    }

    pub fn close_all(&mut self, bus: &mut Bus) {
        while let Some(&relay) = self.pipes.keys().next() {
            self.close(bus, relay, "", false);
        }
    }

    /// `may_listen` if the relay may be frozen, with its subscriptions still on the broker.
    fn close(&mut self, bus: &mut Bus, relay: u16, why: &str, may_listen: bool) {
        if let Some(Pipe { link, peer, .. }) = self.pipes.remove(&relay) {
            bus.reset(peer, link);
            self.inputs
                .push(NodeInput::Left(relay, why.into(), may_listen));
        }
    }

    pub fn for_each(&mut self, relays: Vec<u16>, mut visit: impl FnMut(&mut Pipe)) {
        for relay in relays {
            self.pipes.entry(relay).and_modify(&mut visit);
        }
    }

    pub fn transmit(&mut self, now: Duration, bus: &mut Bus) {
        for pipe in self.pipes.values_mut() {
            let subject = Subject::Process(pipe.peer);
            pipe.transmit(now, |segment| bus.send(subject, Packet::Segment(segment)));
        }
    }
}
