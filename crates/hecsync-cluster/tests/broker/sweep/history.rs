//! One seeded history: a cluster plays under faults, heals, and must then come to rest.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use hecsync::DisconnectReason;
use hecsync_cluster::__testing::Member;
use hecsync_cluster::RelayEvent;

use super::client::SimClient;
use super::game::Kind;
use super::node::SimNode;
use super::states::States;
use crate::memory::{Broker, Clock, SimRelay, log};

const STEP: Duration = Duration::from_millis(20);
const PLAY: Duration = Duration::from_secs(10);
/// The cluster's time-out.
const TIMEOUT: Duration = Duration::from_secs(2);
/// How long all must stay equal, so that a late time-out cannot go unseen.
const REST: Duration = Duration::from_millis(2500);
const MAX_HEALING: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Exit {
    /// The process dies, and tells nobody.
    Crash,
    /// The `Node` or `Relay` is dropped, and closes its links.
    Drop,
    /// A node shuts down, and a relay is dropped.
    Shutdown,
}

pub struct History {
    broker: Broker,
    nodes: Vec<SimNode>,
    relays: Vec<SimRelay>,
    /// Those that have ended stay, so that an index names a client for good.
    clients: Vec<SimClient>,
    states: States,
    /// The numbers of the nodes and relays that are down, and when they start again.
    down_nodes: Vec<(u16, Duration)>,
    down_relays: Vec<(u16, Duration)>,
    /// The processes of a relay and a live node whose link has closed at some time.
    closed_links: BTreeSet<(u64, u64)>,
    wanted_clients: usize,
    /// Whether processes end, and faults overlap and outlast the time-out. If not, no connection
    /// may end.
    is_severe: bool,
    next_fault: Duration,
    now: Duration,
    clock: Clock,
    random: Rng,
}

impl History {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let at_once = |number| (number, Duration::ZERO);
        Self {
            broker: Broker::new(random.fork()),
            nodes: Vec::new(),
            relays: Vec::new(),
            clients: Vec::new(),
            states: States::default(),
            down_nodes: (0..random.u16(1..=3)).map(at_once).collect(),
            down_relays: (1..=random.u16(1..=2)).map(at_once).collect(),
            closed_links: BTreeSet::new(),
            wanted_clients: random.usize(3..=5),
            is_severe: !seed.is_multiple_of(3),
            next_fault: Duration::from_millis(random.u64(..2000)),
            now: Duration::ZERO,
            clock: Clock::default(),
            random,
        }
    }

    /// Panics if a promise is broken. Returns the datagrams that the clients were sent.
    pub fn run(mut self) -> Vec<(Duration, Vec<u8>)> {
        while self.now < PLAY {
            if self.now >= self.next_fault {
                self.inject_fault();
            }
            self.act_as_client();
            self.step(true);
        }
        let mut last_unrest = self.now;
        while self.now < last_unrest + REST {
            (0..5).for_each(|_| self.step(false));
            if let Some(unrest) = self.unrest() {
                assert!(self.now < PLAY + MAX_HEALING, "{unrest}");
                last_unrest = self.now;
            }
        }
        let logs = self
            .clients
            .iter_mut()
            .map(|peer| peer.link.down.take_log());
        logs.flatten().collect()
    }

    fn step(&mut self, is_playing: bool) {
        self.now += STEP;
        let now = self.now;
        self.clock.set(now);
        self.start_processes();
        self.connect_client();
        for node in self.nodes.iter_mut().filter(|n| now >= n.stalled_until) {
            node.step(is_playing, &mut self.clients, &mut self.states);
        }
        let has_shut_down =
            |node: &mut SimNode| !node.node.is_running() && node.node.cluster_stats().relays == 0;
        for node in self.nodes.extract_if(.., has_shut_down) {
            self.down_nodes.push((node.me.number, now));
        }
        self.broker.step(now);
        for index in 0..self.relays.len() {
            let relay = &mut self.relays[index];
            if now >= relay.stalled_until {
                let Member { process, number } = relay.me;
                for event in relay.step(now, self.clients.iter_mut().map(|c| &mut c.link)) {
                    log(self.now, format_args!("relay {number}: {event}"));
                    if let RelayEvent::NodeLeft(left, _) = event
                        && let Some(node) = self.nodes.iter().find(|n| n.me.number == left)
                    {
                        self.closed_links.insert((process, node.me.process));
                    }
                }
            }
        }
        let shares_ticks = self.nodes.len() == 1 && !self.is_severe;
        for peer in self.clients.iter_mut().filter(|peer| peer.ending.is_none()) {
            peer.step(now, |peer, rpcs| {
                let lives = |id| (self.nodes.iter()).any(|n| n.node.entity(&n.world, id).is_some());
                self.states.check(peer, shares_ticks, lives);
                for run in rpcs {
                    let has_lost_node = self
                        .closed_links
                        .contains(&(peer.link.relay, run.call.from))
                        || self.nodes.iter().all(|n| n.me.process != run.call.from);
                    self.states.check_rpc(peer, run, has_lost_node);
                }
            });
            let has_lost_relay = self.relays.iter().all(|r| r.me.process != peer.link.relay);
            let is_expected = match &peer.ending {
                None | Some(DisconnectReason::Left) => true,
                Some(DisconnectReason::TimedOut | DisconnectReason::HandshakeTimedOut) => {
                    has_lost_relay
                }
                Some(DisconnectReason::Transport(why) | DisconnectReason::Refused(why)) => {
                    self.is_severe && why.contains("node")
                }
                Some(DisconnectReason::ServerStopped) => self.is_severe,
                Some(_) => false,
            };
            assert!(
                is_expected,
                "{} ended: {:?}",
                peer.link.connection, peer.ending
            );
        }
    }

    fn start_processes(&mut self) {
        let is_due = |&mut (_, due): &mut (u16, Duration)| due <= self.now;
        for (number, _) in self.down_nodes.extract_if(.., is_due) {
            let process = self.random.u64(..);
            let me = Member { process, number };
            (self.nodes).push(SimNode::start(me, (&mut self.broker, &self.clock), TIMEOUT));
        }
        for (number, _) in self.down_relays.extract_if(.., is_due) {
            let process = self.random.u64(..);
            let me = Member { process, number };
            (self.relays).push(SimRelay::start(me, &mut self.broker, TIMEOUT));
        }
    }

    /// Now and then replaces a client that has ended.
    fn connect_client(&mut self) {
        if self.live_clients().count() < self.wanted_clients
            && self.random.u8(..10) == 0
            && let Some(relay) = self.random.choice(&mut self.relays)
        {
            let connection = relay.server.accept(self.now);
            let peer = SimClient::new(relay.me.process, connection, &mut self.random);
            self.clients.push(peer);
        }
    }

    fn live_clients(&self) -> impl Iterator<Item = &SimClient> {
        self.clients.iter().filter(|peer| peer.ending.is_none())
    }

    fn act_as_client(&mut self) {
        let Some((index, peer)) = self.random.choice(self.clients.iter_mut().enumerate()) else {
            return;
        };
        // Half of the clients seldom call, and so outlast faults that end one with a call under way.
        let is_silent = index % 2 == 1 && self.random.u8(..16) > 0;
        if is_silent || peer.client.connection().is_none() {
            return;
        }
        match (self.random.u16(..200), &mut peer.view) {
            (0, _) => peer.client.disconnect(),
            (1..40, None) => {
                let call = peer.calls.messages_up.send(index as u64);
                peer.client.send(&call).unwrap();
            }
            (40..120, None) => {
                let is_beacon = |entity| *peer.world.get::<&Kind>(entity).unwrap() == Kind::Beacon;
                let mut beacons: Vec<_> = peer.client.entities().collect();
                beacons.retain(|&(_, entity)| is_beacon(entity));
                if let Some((id, beacon)) = self.random.choice(beacons) {
                    let stream = peer.calls.rpcs_up.entry(self.states.process(id));
                    let call = stream.or_default().send(index as u64);
                    Kind::on_node(&mut peer.client, beacon, call).unwrap();
                }
            }
            _ => {}
        }
    }

    fn inject_fault(&mut self) {
        let is_long = self.is_severe && self.random.u8(..3) == 0;
        let millis = if is_long { 1800..3200 } else { 0..800 };
        let length = Duration::from_millis(self.random.u64(millis));
        let (until, gap) = (self.now + length, self.random.u64(..1000));
        // A mild history lets the links recover from one fault before it has the next.
        let earliest = if self.is_severe {
            self.now
        } else {
            until + Duration::from_millis(600)
        };
        self.next_fault = earliest + Duration::from_millis(gap);

        let nodes = self
            .nodes
            .iter_mut()
            .map(|n| (true, n.me, &mut n.stalled_until));
        let relays = self
            .relays
            .iter_mut()
            .map(|r| (false, r.me, &mut r.stalled_until));
        let members: Vec<_> = nodes.chain(relays).collect();
        let Some((is_node, me, stalled_until)) = self.random.choice(members) else {
            return;
        };
        let fault = match self.random.u8(..if self.is_severe { 8 } else { 5 }) {
            0 => {
                self.broker
                    .set_delay(me.process, length.min(TIMEOUT / 2) / 8);
                "a new delay"
            }
            1 | 2 => {
                self.broker.cut(me.process, until);
                "a cut"
            }
            3 => {
                self.broker.restart(until);
                "a restart of the broker"
            }
            4 => {
                *stalled_until = until;
                "a stall"
            }
            5 => {
                self.restart(me, Exit::Crash, until);
                "a crash"
            }
            6 => {
                self.restart(me, Exit::Drop, until);
                "a drop"
            }
            _ => {
                self.restart(me, Exit::Shutdown, until);
                "a shutdown"
            }
        };
        let role = if is_node { "node" } else { "relay" };
        log(
            self.now,
            format_args!("{role} {}: {fault}, {length:?}", me.number),
        );
    }

    fn restart(&mut self, me: Member, exit: Exit, back_at: Duration) {
        if exit == Exit::Crash {
            self.broker.kill(me.process);
        }
        if let Some(index) = self.relays.iter().position(|relay| relay.me == me) {
            self.relays.remove(index).upstream.reset_links();
            self.down_relays.push((me.number, back_at));
        } else if exit == Exit::Shutdown {
            let node = self.nodes.iter_mut().find(|node| node.me == me).unwrap();
            node.stop();
        } else {
            self.nodes.retain(|node| node.me != me);
            self.down_nodes.push((me.number, back_at));
        }
    }

    /// The first thing that is not as it must be once all has healed.
    fn unrest(&self) -> Option<String> {
        let mut connections: Vec<_> = self
            .live_clients()
            .map(|peer| peer.link.connection)
            .collect();
        connections.sort();
        let is_down = !self.down_nodes.is_empty() || !self.down_relays.is_empty();
        if is_down || connections.len() < self.wanted_clients {
            return Some("a process or a client keeps ending".into());
        }
        for SimNode { me, node, .. } in &self.nodes {
            let mut sessions: Vec<_> = node.connections().collect();
            sessions.sort();
            if sessions != connections {
                return Some(format!("{me:?} has {sessions:?}, not {connections:?}"));
            }
        }
        self.live_clients().find_map(|peer| {
            let unrest = self.client_unrest(peer)?;
            Some(format!("client {}: {unrest}", peer.link.connection))
        })
    }

    fn client_unrest(&self, peer: &SimClient) -> Option<String> {
        let nodes = self.nodes.iter();
        let players = nodes.clone().filter_map(|n| n.player(peer.link.connection));
        let viewpoints: Vec<_> = players.chain(peer.view).collect();
        let [viewpoint] = viewpoints[..] else {
            return Some(format!("it has {} viewpoints", viewpoints.len()));
        };
        let visible = nodes.flat_map(|node| node.visible(peer.link.connection, viewpoint));
        let is_alive = |process| self.nodes.iter().any(|node| node.me.process == process);
        (self.states.difference(peer, &visible.collect::<Vec<_>>()))
            .or_else(|| peer.calls.missing(is_alive))
    }
}
