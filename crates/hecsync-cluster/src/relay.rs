//! A relay: the nodes of a world behind one UDP port.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::net::ToSocketAddrs;
use std::time::{Duration, Instant};

use hecsync::__cluster::{MAX_RELAY, RelayCore, RelayOutput};
use hecsync::udp::UdpSettings;
use hecsync::{ConnectionId, DisconnectReason, Protocol, ServerEvent, ServerSettings, UdpServer};

use crate::bus::{Bus, Incoming, Subject, random};
use crate::packet::{Member, Packet};
use crate::pipe::Pipe;
use crate::{ClusterError, ClusterSettings};

/// A node's frame wakes a relay at once; a client's datagram waits this long at most.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How long a relay that is behind handles frames before it turns to its clients again.
const MAX_BURST: Duration = Duration::from_millis(10);
/// Node processes that are remembered after their link has closed.
const MAX_FORMER: usize = 1024;
/// How far a relay reads ahead, to see whether it is behind.
const MAX_LOOKAHEAD_BYTES: usize = 16 << 20;
const NUMBER_ATTEMPTS: usize = 8;

/// Something that happened on a [`Relay`]. It is for logs: none needs an answer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum RelayEvent {
    /// The broker has become unreachable.
    BrokerLost,
    /// It is reachable again.
    BrokerBack,
    /// A node is part of the world.
    NodeJoined(u16),
    /// A node is no longer, and why.
    NodeLeft(u16, String),
    /// A node does not fit the world, and why.
    NodeRefused(u16, String),
    /// Frames of a node were lost. Its entities stand still until a key frame comes.
    FramesLost(u16),
    /// Every node has accepted a client.
    Connected(ConnectionId),
    /// A client's connection has ended, or was refused by a node.
    Disconnected(ConnectionId, DisconnectReason),
}

impl fmt::Display for RelayEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BrokerLost => f.write_str("the broker is unreachable; reconnecting"),
            Self::BrokerBack => f.write_str("the broker is back"),
            Self::NodeJoined(node) => write!(f, "node {node} joined"),
            Self::NodeLeft(node, why) => write!(f, "node {node} {why}"),
            Self::NodeRefused(node, why) => write!(f, "node {node} was refused: {why}"),
            Self::FramesLost(node) => write!(f, "frames of node {node} were lost; resynchronising"),
            Self::Connected(client) => write!(f, "client {client} connected"),
            Self::Disconnected(client, why) => write!(f, "client {client} is gone: {why}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// It was lost, and may come back.
    Lost,
    /// It has stopped, or was refused.
    Finished,
}

struct Link {
    pipe: Pipe,
    /// Whether it only waits for the node to take its last message.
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

/// Serves a world to ordinary clients over UDP.
///
/// It needs none of the game's code: the nodes tell it the protocol, the interest policies, the
/// budget and the limits on clients' messages.
///
/// ```no_run
/// use std::time::Duration;
/// use hecsync_cluster::{ClusterSettings, Relay};
///
/// let cluster = ClusterSettings::new("nats://127.0.0.1:4222").world("arena");
/// let mut relay = Relay::bind(cluster, "0.0.0.0:7777")?;
/// loop {
///     for event in relay.poll(Duration::from_millis(100))? {
///         eprintln!("{event}");
///     }
/// }
/// # Ok::<(), hecsync_cluster::ClusterError>(())
/// ```
pub struct Relay {
    server: UdpServer,
    core: RelayCore,
    bus: Bus,
    timeout: Duration,
    /// By node number.
    links: BTreeMap<u16, Link>,
    next_link: u64,
    former: VecDeque<(u64, Fate)>,
    was_connected: bool,
    events: Vec<RelayEvent>,
}

impl Relay {
    /// Joins a world, which need have no node yet, and listens on `addr`.
    ///
    /// # Errors
    ///
    /// If the broker cannot be reached, or the address cannot be bound.
    pub fn bind(cluster: ClusterSettings, addr: impl ToSocketAddrs) -> Result<Self, ClusterError> {
        Self::bind_with(
            cluster,
            addr,
            ServerSettings::default(),
            UdpSettings::default(),
        )
    }

    /// Like [`bind`](Self::bind). Of `settings` it uses the cap on connections, the time-outs, rate
    /// control, the history's memory and the thread pool; the nodes set the rest.
    pub fn bind_with(
        cluster: ClusterSettings,
        addr: impl ToSocketAddrs,
        settings: ServerSettings,
        udp: UdpSettings,
    ) -> Result<Self, ClusterError> {
        let nothing = Protocol::builder()
            .build()
            .expect("the empty protocol is valid");
        let mut server = UdpServer::bind_with(addr, nothing, settings, udp)?;
        let (process, timeout, wanted) = (random()?, cluster.timeout, cluster.relay_number);
        let mut bus = Bus::connect(cluster, Member { process, number: 0 }, None)?;
        let number = claim_number(&mut bus, wanted)?;
        Ok(Self {
            core: RelayCore::new(&mut server, number),
            server,
            bus,
            timeout,
            links: BTreeMap::new(),
            next_link: process,
            former: VecDeque::new(),
            was_connected: true,
            events: Vec::new(),
        })
    }

    /// The server that faces the clients, for its address, its key and its figures.
    pub fn server(&self) -> &UdpServer {
        &self.server
    }

    /// The numbers of the nodes that are part of the world.
    pub fn nodes(&self) -> impl Iterator<Item = u16> {
        self.core.nodes()
    }

    /// Relays for `duration`, or once if that is zero. Returns sooner if something has happened.
    ///
    /// # Errors
    ///
    /// If the socket has failed, or the broker's client has given up. A broker that is merely away
    /// is no error: the client reconnects.
    pub fn poll(&mut self, duration: Duration) -> Result<Vec<RelayEvent>, ClusterError> {
        let start = Instant::now();
        loop {
            self.step()?;
            let left = duration.saturating_sub(start.elapsed());
            if !self.events.is_empty() || left.is_zero() {
                return Ok(std::mem::take(&mut self.events));
            }
            if self.links.values().all(|link| link.waiting.is_empty()) {
                self.bus.wait(left.min(POLL_INTERVAL));
            }
        }
    }

    /// Disconnects the clients, once their reliable data is through or after `deadline`.
    pub fn shutdown(mut self, deadline: Duration) -> Result<(), ClusterError> {
        self.server.shutdown(self.core.world(), deadline)?;
        Ok(())
    }

    fn step(&mut self) -> Result<(), ClusterError> {
        let events = self.server.receive(self.core.world())?;
        self.core.attend(&mut self.server, &events);
        self.events
            .extend(events.into_iter().filter_map(|event| match event {
                ServerEvent::Connected(client) => Some(RelayEvent::Connected(client)),
                ServerEvent::Disconnected(client, why) => {
                    Some(RelayEvent::Disconnected(client, why))
                }
                _ => None,
            }));
        self.route_outputs();
        let now = self.server.now();
        for _ in 0..=self.bus.backlog() {
            for incoming in self.bus.next_batch()?.unwrap_or_default() {
                self.handle(now, incoming);
            }
        }
        self.close_spent_links(now);
        for node in self.links.keys().copied().collect::<Vec<_>>() {
            self.work_off(node, MAX_BURST);
        }
        self.core.advance(&mut self.server);
        self.route_outputs();
        for Link { pipe, .. } in self.links.values_mut() {
            let subject = Subject::Process(pipe.peer);
            pipe.transmit(now, |segment| {
                self.bus.send(subject, Packet::Segment(segment))
            });
        }
        self.bus.flush();
        self.server.flush();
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
    fn work_off(&mut self, node: u16, limit: Duration) {
        let start = Instant::now();
        while start.elapsed() < limit
            && let Some(link) = self.links.get_mut(&node)
            && let Some(message) = link.next_message()
        {
            if !link.is_finished {
                let is_return = || {
                    self.former
                        .iter()
                        .any(|&(known, _)| known == link.pipe.peer)
                };
                let is_behind = link.waiting_frames > 0;
                self.core
                    .handle_message(&mut self.server, node, is_return, is_behind, &message);
                self.route_outputs();
            }
            if RelayCore::ends_frame(&message) {
                self.server.flush();
            }
        }
    }

    fn fate(&self, process: u64) -> Option<Fate> {
        let mut former = self.former.iter().rev();
        former
            .find(|(known, _)| *known == process)
            .map(|&(_, fate)| fate)
    }

    fn handle(
        &mut self,
        now: Duration,
        Incoming {
            subject,
            from,
            packet,
        }: Incoming,
    ) {
        let (node, fate) = (from.number, || self.fate(from.process));
        let link = self.links.get(&node);
        let own = link.filter(|link| link.pipe.peer == from.process);
        match (packet, subject, own.map(|link| link.pipe.link)) {
            (Packet::Region { frame, bytes }, Subject::Region(region), Some(_)) => {
                self.core.handle_region(node, region, frame, bytes)
            }
            (
                Packet::Presence {
                    asks: false,
                    charter: Some(_),
                },
                _,
                None,
            ) if fate() != Some(Fate::Finished)
                && link.is_none_or(|link| link.is_finished || link.pipe.may_be_replaced(now)) =>
            {
                self.close(node, "was restarted");
                self.next_link = self.next_link.wrapping_add(1);
                let pipe = Pipe::new(now, self.next_link, from.process);
                self.links.insert(node, Link::new(pipe));
            }
            (Packet::Reset { link }, _, Some(own)) if link == own => {
                self.work_off(node, Duration::MAX);
                self.close(node, "closed its link to this relay");
            }
            (Packet::Segment(segment), _, Some(own)) if segment.link == own => {
                self.links
                    .entry(node)
                    .and_modify(|link| link.pipe.handle(now, &segment));
            }
            (Packet::Segment(segment), ..) => self.bus.send(
                Subject::Process(from.process),
                Packet::Reset { link: segment.link },
            ),
            _ => {}
        }
    }

    fn close_spent_links(&mut self, now: Duration) {
        let verdicts = self.links.iter().filter_map(|(&node, link)| {
            let is_over = link.is_finished && link.pipe.is_drained();
            Some((
                node,
                link.pipe
                    .verdict(now, self.timeout)
                    .or(is_over.then_some(""))?,
            ))
        });
        for (node, why) in verdicts.collect::<Vec<_>>() {
            self.close(node, why);
        }
    }

    fn close(&mut self, node: u16, why: &str) {
        let Some(Link {
            pipe, is_finished, ..
        }) = self.links.remove(&node)
        else {
            return;
        };
        self.bus.send(
            Subject::Process(pipe.peer),
            Packet::Reset { link: pipe.link },
        );
        if self.core.nodes().any(|known| known == node) {
            self.events.push(RelayEvent::NodeLeft(node, why.into()));
        }
        self.core.lose_node(&mut self.server, node);
        self.former.retain(|&(known, _)| known != pipe.peer);
        self.former.truncate(MAX_FORMER - 1);
        (self.former).push_front((
            pipe.peer,
            if is_finished {
                Fate::Finished
            } else {
                Fate::Lost
            },
        ));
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

/// Takes the wanted number or a random one, unless another relay answers to it.
fn claim_number(bus: &mut Bus, wanted: Option<u16>) -> Result<u16, ClusterError> {
    let (mut taken, mut number) = (Vec::new(), 0);
    // Relays that start together must hear each other.
    bus.set_present(true);
    for _ in 0..wanted.map_or(NUMBER_ATTEMPTS, |_| 1) {
        let start = (random()? % u64::from(MAX_RELAY)) as u16;
        let mut numbers = (0..MAX_RELAY).map(|step| (start + step) % MAX_RELAY + 1);
        number = wanted.or(numbers.find(|n| !taken.contains(n))).unwrap_or(1);
        bus.set_number(number);
        let relays = (bus.roll_call()?.into_iter()).filter(|(_, charter)| charter.is_none());
        taken = relays.map(|(number, _)| number).collect();
        if !taken.contains(&number) {
            return Ok(number);
        }
    }
    Err(ClusterError::NumberInUse {
        world: bus.world.clone(),
        role: "relay",
        number,
    })
}

/// Tells the nodes, which end its clients' sessions at once.
impl Drop for Relay {
    fn drop(&mut self) {
        for Link { pipe, .. } in self.links.values() {
            self.bus.send(
                Subject::Process(pipe.peer),
                Packet::Reset { link: pipe.link },
            );
        }
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Relay")
            .field("world", &self.bus.world)
            .field("server", &self.server))
        .finish_non_exhaustive()
    }
}
