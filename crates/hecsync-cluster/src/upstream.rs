//! A relay's links to the nodes of its world. It has no socket and no clock of its own.

use std::collections::{BTreeMap, VecDeque};
use std::ops::DerefMut;
use std::time::Duration;

use hecsync::__cluster::{RelayCore, RelayOutput};
use hecsync::{Server, ServerEvent};

use crate::bus::Bus;
use crate::packet::{Incoming, Packet, Subject};
use crate::pipe::{HEARTBEAT, Pipe};
use crate::{ClusterError, RelayEvent};

/// How long a relay that is behind handles frames before it turns to its clients again.
const MAX_BURST: Duration = Duration::from_millis(10);
/// Node processes that are remembered after their link has closed.
const MAX_CLOSED: usize = 1024;
/// How far a relay reads ahead, to see whether it is behind.
const MAX_LOOKAHEAD_BYTES: usize = 16 << 20;

/// The server that faces a relay's clients, with its transport and its clock.
pub trait Frontend: DerefMut<Target = Server> {
    fn now(&self) -> Duration;
    /// Sends the datagrams that are due.
    fn flush(&mut self);
}

struct Link {
    pipe: Pipe,
    /// Whether the node has stopped or was refused, so that the link only has to drain.
    is_finished: bool,
    /// Messages that wait their turn, their size, and how many of them end a frame.
    waiting: VecDeque<Vec<u8>>,
    waiting_bytes: usize,
    waiting_frames: usize,
}

impl Link {
    fn new(pipe: Pipe) -> Self {
        Self {
            pipe,
            is_finished: false,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            waiting_frames: 0,
        }
    }

    fn next_message(&mut self) -> Option<Vec<u8>> {
        while self.waiting_bytes < MAX_LOOKAHEAD_BYTES
            && let Some(message) = self.pipe.next_message()
        {
            self.waiting_bytes += message.len() + size_of_val(&message);
            self.waiting_frames += usize::from(RelayCore::ends_frame(&message));
            self.waiting.push_back(message);
        }
        let message = self.waiting.pop_front()?;
        self.waiting_bytes -= message.len() + size_of_val(&message);
        self.waiting_frames -= usize::from(RelayCore::ends_frame(&message));
        Some(message)
    }
}

pub struct Upstream {
    pub core: RelayCore,
    pub(crate) bus: Bus,
    timeout: Duration,
    /// By node number.
    links: BTreeMap<u16, Link>,
    next_link: u64,
    /// The process of each closed link, and whether it had finished. One that had not may return.
    closed: VecDeque<(u64, bool)>,
    was_connected: bool,
    /// Whether the last step ran out of time while it served frames.
    has_frames_due: bool,
    /// What has happened, for the caller to take.
    pub events: Vec<RelayEvent>,
}

impl Upstream {
    /// Link ids start at `process`, so that they differ from those of an earlier relay.
    pub fn new(core: RelayCore, bus: Bus, timeout: Duration, process: u64) -> Self {
        Self {
            core,
            bus,
            timeout,
            links: BTreeMap::new(),
            next_link: process,
            closed: VecDeque::new(),
            was_connected: true,
            has_frames_due: false,
            events: Vec::new(),
        }
    }

    /// How long it has nothing to do unless something arrives.
    pub fn idle_time(&self, server: &Server) -> Duration {
        let has_unread =
            |(&node, link): (_, &Link)| !link.waiting.is_empty() && self.core.has_room(node);
        match self.has_frames_due || self.links.iter().any(has_unread) {
            true => Duration::ZERO,
            false => self.core.idle_time(server, HEARTBEAT),
        }
    }

    /// Tells the nodes that the relay is going.
    pub fn reset_links(&mut self) {
        for Link { pipe, .. } in self.links.values() {
            self.bus.reset(pipe.peer, pipe.link);
        }
    }

    /// Passes on the `events` of the server's last `receive`, then handles what the nodes sent.
    pub fn step(
        &mut self,
        server: &mut impl Frontend,
        events: Vec<ServerEvent>,
    ) -> Result<(), ClusterError> {
        self.core.route_client_events(server, &events);
        self.events
            .extend(events.into_iter().filter_map(|event| match event {
                ServerEvent::Connected(client) => Some(RelayEvent::Connected(client)),
                ServerEvent::Disconnected(client, why) => {
                    Some(RelayEvent::Disconnected(client, why))
                }
                _ => None,
            }));
        self.route_outputs();
        let now = server.now();
        for _ in 0..=self.bus.backlog() {
            for incoming in self.bus.next_batch()?.unwrap_or_default() {
                self.handle(server, now, incoming);
            }
        }
        self.close_dead_links(server, now);
        for node in self.links.keys().copied().collect::<Vec<_>>() {
            self.handle_messages(server, node, MAX_BURST);
        }
        self.serve_frames(server, MAX_BURST);
        self.core.advance(server);
        self.route_outputs();
        for Link { pipe, .. } in self.links.values_mut() {
            let subject = Subject::Process(pipe.peer);
            pipe.transmit(now, |segment| {
                self.bus.send(subject, Packet::Segment(segment))
            });
        }
        self.bus.flush();
        server.flush();
        match (
            std::mem::replace(&mut self.was_connected, self.bus.is_connected()),
            self.was_connected,
        ) {
            (true, false) => self.events.push(RelayEvent::BrokerLost),
            (false, true) => self.events.push(RelayEvent::BrokerBack),
            _ => {}
        }
        Ok(())
    }

    /// Handles a node's waiting messages, for about `limit` at most.
    fn handle_messages(&mut self, server: &mut impl Frontend, node: u16, limit: Duration) {
        let start = server.now();
        while server.now() - start < limit
            && self.core.has_room(node)
            && let Some(link) = self.links.get_mut(&node)
            && let Some(message) = link.next_message()
        {
            if !link.is_finished {
                let is_return = || self.closed.iter().any(|known| known.0 == link.pipe.peer);
                let is_behind = link.waiting_frames > 0;
                self.core
                    .handle_message(server, node, is_return, is_behind, &message);
                self.route_outputs();
            }
            if RelayCore::ends_frame(&message) {
                server.flush();
            }
        }
    }

    /// Serves the ticks that all nodes have sent, for about `limit` at most.
    fn serve_frames(&mut self, server: &mut impl Frontend, limit: Duration) {
        let start = server.now();
        self.has_frames_due = false;
        while !self.has_frames_due && self.core.serve_next(server) {
            server.flush();
            self.has_frames_due = server.now() - start >= limit;
        }
    }

    fn has_finished(&self, process: u64) -> bool {
        self.closed.contains(&(process, true))
    }

    fn handle(&mut self, server: &mut impl Frontend, now: Duration, incoming: Incoming) {
        let (from, node) = (incoming.from, incoming.from.number);
        let link = self.links.get(&node);
        let own = link.filter(|link| link.pipe.peer == from.process);
        let own = own.map(|link| link.pipe.link);
        match (incoming.packet, incoming.subject, own) {
            (Packet::Region { frame, bytes }, Subject::Region(region), Some(_)) => {
                self.core.handle_region(node, region, frame, bytes)
            }
            (Packet::Beacon { .. }, _, None)
                if !self.has_finished(from.process)
                    && link
                        .is_none_or(|link| link.is_finished || link.pipe.may_be_replaced(now)) =>
            {
                self.close(server, node, "was restarted");
                self.next_link = self.next_link.wrapping_add(1);
                let pipe = Pipe::new(now, self.next_link, from.process);
                self.links.insert(node, Link::new(pipe));
            }
            (Packet::Reset { link }, _, Some(own)) if link == own => {
                self.handle_messages(server, node, Duration::MAX);
                self.serve_frames(server, Duration::MAX);
                self.close(server, node, "closed its link to this relay");
            }
            (Packet::Segment(segment), _, Some(own)) if segment.link == own => {
                self.links
                    .entry(node)
                    .and_modify(|link| link.pipe.handle(now, &segment));
            }
            (Packet::Segment(segment), ..) => self.bus.reset(from.process, segment.link),
            _ => {}
        }
    }

    fn close_dead_links(&mut self, server: &mut Server, now: Duration) {
        let failed = self.links.iter().filter_map(|(&node, link)| {
            let is_over = link.is_finished && link.pipe.is_drained();
            Some((
                node,
                link.pipe
                    .failure(now, self.timeout)
                    .or(is_over.then_some(""))?,
            ))
        });
        for (node, why) in failed.collect::<Vec<_>>() {
            self.close(server, node, why);
        }
    }

    fn close(&mut self, server: &mut Server, node: u16, why: &str) {
        let Some(Link {
            pipe, is_finished, ..
        }) = self.links.remove(&node)
        else {
            return;
        };
        self.bus.reset(pipe.peer, pipe.link);
        if self.core.nodes().any(|known| known == node) {
            self.events.push(RelayEvent::NodeLeft(node, why.into()));
        }
        self.core.lose_node(server, node);
        self.closed.retain(|&(known, _)| known != pipe.peer);
        self.closed.truncate(MAX_CLOSED - 1);
        self.closed.push_front((pipe.peer, is_finished));
    }

    fn route_outputs(&mut self) {
        for output in self.core.take_outputs() {
            let mut finish = |node| {
                self.links
                    .entry(node)
                    .and_modify(|link| link.is_finished = true);
            };
            match output {
                RelayOutput::Watch(regions) => self.bus.watch(regions),
                RelayOutput::Message(node, bytes) => {
                    self.links
                        .entry(node)
                        .and_modify(|link| link.pipe.send(&bytes));
                }
                RelayOutput::Joined(node) => self.events.push(RelayEvent::NodeJoined(node)),
                RelayOutput::Gap(node) => self.events.push(RelayEvent::FramesLost(node)),
                RelayOutput::Stopped(node) => {
                    finish(node);
                    self.events
                        .push(RelayEvent::NodeLeft(node, "has stopped".into()));
                }
                RelayOutput::Refused(node, why) => {
                    finish(node);
                    self.events.push(RelayEvent::NodeRefused(node, why));
                }
            }
        }
    }
}
