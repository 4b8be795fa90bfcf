//! What goes wrong in a history, and when the processes that were ended start again.

use std::time::Duration;

use crate::hand_over::cluster::{Cluster, TIMEOUT};
use crate::memory::log;

/// Each has the faults of those before it too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Delays, repeated segments, and relays that join late. Nodes wait for each other.
    Delays,
    /// Cuts, partitions and stalls within the time-out.
    Cuts,
    /// Longer ones, which overlap.
    LongCuts,
    /// Processes that crash, are dropped or shut down.
    Kills,
}

pub struct Faults {
    pub severity: Severity,
    next: Duration,
    /// Whether each is a node, its number, and when it starts.
    down: Vec<(bool, u16, Duration)>,
}

impl Faults {
    pub fn new(severity: Severity, cluster: &mut Cluster) -> Self {
        let second_relay = (false, 2, Duration::from_millis(cluster.random.u64(..6000)));
        Self {
            severity,
            next: Duration::from_millis(cluster.random.u64(1000..2500)),
            down: Vec::from_iter(cluster.random.bool().then_some(second_relay)),
        }
    }

    pub fn is_over(&self) -> bool {
        self.down.is_empty()
    }

    /// Starts the processes that are due. Returns the nodes among them.
    pub fn restart(&mut self, cluster: &mut Cluster) -> Vec<u16> {
        let now = cluster.now;
        let has_shut_down =
            |node: &hecsync_cluster::Node| !node.is_running() && node.cluster_stats().relays == 0;
        let stopped = cluster
            .nodes
            .extract_if(.., |_, node| has_shut_down(&node.node));
        self.down
            .extend(stopped.map(|(number, _)| (true, number, now)));
        let mut nodes = Vec::new();
        for (is_node, number, _) in self.down.extract_if(.., |down| down.2 <= now) {
            match is_node {
                true => nodes.push(cluster.start_node(number).me.number),
                false => cluster.start_relay(number),
            }
        }
        nodes
    }

    pub fn inject(&mut self, cluster: &mut Cluster) {
        let (now, random) = (cluster.now, &mut cluster.random);
        if now < self.next {
            return;
        }
        let is_long = self.severity >= Severity::LongCuts && random.u8(..3) == 0;
        let length = Duration::from_millis(random.u64(if is_long { 1800..5000 } else { 0..800 }));
        let until = now + length;
        // A mild history lets the links recover from one fault before it has the next.
        let earliest = match self.severity {
            Severity::Cuts => until + Duration::from_millis(600),
            _ => now,
        };
        self.next = earliest + Duration::from_millis(random.u64(..1000));
        let nodes = cluster.nodes.values().map(|node| (true, node.me));
        let members =
            Vec::from_iter(nodes.chain(cluster.relays.iter().map(|relay| (false, relay.me))));
        let [Some(&(is_node, me)), Some(&(_, other))] = [(); 2].map(|()| random.choice(&members))
        else {
            return;
        };
        let relay = cluster.relays.iter().position(|relay| relay.me == me);
        let kinds = [1, 7, 7, 11][self.severity as usize];
        let fault = match (random.u8(..kinds), relay) {
            (0, _) => {
                (cluster.broker).set_delay(me.process, length.min(TIMEOUT / 2) / 8);
                "a new delay"
            }
            (1, _) => {
                cluster.broker.cut(me.process, until);
                "a cut"
            }
            (2, _) => {
                cluster.broker.restart(until);
                "a restart of the broker"
            }
            (3, _) => {
                cluster.broker.partition(me.process, other.process, until);
                "a partition one way"
            }
            (4 | 5, _) => {
                cluster.separate([me.process, other.process], length);
                "a partition"
            }
            (6, Some(index)) => {
                cluster.relays[index].stalled_until = until;
                "a stall"
            }
            (6, None) => {
                cluster.node(me.number).stalled_until = until;
                "a stall"
            }
            (_, Some(index)) => {
                cluster.kill_relay(index);
                self.down.push((false, me.number, until));
                "a crash"
            }
            (7, None) => {
                let node = cluster.node(me.number);
                let now = node.node.now();
                node.node.stop(now, &mut node.world);
                "a shutdown"
            }
            (8, None) => {
                cluster.nodes.remove(&me.number);
                self.down.push((true, me.number, until));
                "a drop"
            }
            (_, None) => {
                cluster.kill(me.number);
                self.down.push((true, me.number, until));
                "a crash"
            }
        };
        let role = if is_node { "node" } else { "relay" };
        log(
            now,
            format_args!(
                "{role} {}: {fault}, {length:?} (other: {other:?})",
                me.number
            ),
        );
    }
}
