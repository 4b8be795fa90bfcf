//! One seeded history: entities cross borders under faults, and all must then come to rest.

use std::collections::BTreeMap;
use std::time::Duration;

use hecsync::{ClientSettings, Delivery, DisconnectReason, Error};
use hecsync_cluster::RelayEvent;
use hecsync_sim::Conditions;

use super::faults::{Faults, Severity};
use super::play::{Play, Role};
use super::watcher::Watcher;
use crate::hand_over::client::SimClient;
use crate::hand_over::cluster::{Cluster, SimNode, TIMEOUT, all_seeing, seconds};
use crate::hand_over::game::{self, Diary, Position, RANGE};

const PLAY: Duration = Duration::from_secs(8);
/// How long all must stay in order, so that a late time-out cannot go unseen.
const REST: Duration = Duration::from_millis(2500);
const MAX_HEALING: Duration = Duration::from_secs(60);
const CLIENTS: usize = 3;

pub struct History {
    cluster: Cluster,
    faults: Faults,
    play: Play,
    /// One for each client.
    watchers: Vec<Watcher>,
    /// Until then, a node may still send entities to one that has died.
    unsettled_until: Duration,
}

impl History {
    pub fn new(seed: u64) -> Self {
        let severity = [
            Severity::Delays,
            Severity::Cuts,
            Severity::LongCuts,
            Severity::Kills,
        ][seed as usize % 4];
        let mut random = fastrand::Rng::with_seed(!seed);
        let (nodes, is_lockstep) = (random.u8(2..=4), severity == Severity::Delays);
        let max_wait = if is_lockstep {
            1.0
        } else {
            [0.0, 0.25, 1.0][random.usize(..3)]
        };
        let settings = game::strips(nodes).max_wait(seconds(max_wait));
        let mut cluster = Cluster::empty(seed, game::protocol(), settings);
        cluster.broker.repeats = 0.1;
        let mut play = Play::new(nodes.into(), is_lockstep, random);
        (0..nodes).for_each(|number| play.populate(cluster.start_node(number.into())));
        cluster.start_relay(1);
        Self {
            faults: Faults::new(severity, &mut cluster),
            cluster,
            play,
            watchers: Vec::new(),
            unsettled_until: Duration::ZERO,
        }
    }

    /// Panics if a rule is broken.
    pub fn run(mut self) {
        while self.cluster.now < PLAY {
            self.faults.inject(&mut self.cluster);
            self.act_as_client();
            self.step();
        }
        self.play.is_playing = false;
        let mut last_unrest = self.cluster.now;
        while self.cluster.now < last_unrest + REST {
            (0..10).for_each(|_| self.step());
            if let Some(unrest) = self.unrest() {
                assert!(self.cluster.now < PLAY + MAX_HEALING, "{unrest}");
                last_unrest = self.cluster.now;
            }
        }
        let ledger = &self.play.ledger;
        assert!(ledger.hand_overs > 0, "the history has tested nothing");
        assert!(
            self.faults.severity > Severity::Delays || !ledger.has_late_parcel,
            "M8: a parcel came late"
        );
    }

    fn step(&mut self) {
        for number in self.faults.restart(&mut self.cluster) {
            self.play.populate(self.cluster.node(number));
        }
        self.connect_client();
        self.cluster.step(&mut self.play);
        let severity = self.faults.severity;
        for (relay, event) in self.cluster.relay_events.drain(..) {
            let has_left = matches!(event, RelayEvent::NodeLeft(..));
            assert!(!has_left || severity >= Severity::LongCuts, "{event}");
            if has_left {
                self.unsettled_until = self.cluster.now + 3 * TIMEOUT;
            }
            for (peer, watcher) in self.cluster.clients.iter().zip(&mut self.watchers) {
                let is_new =
                    matches!(event, RelayEvent::NodeJoined(_)) && severity >= Severity::LongCuts;
                watcher.has_lost_node |= peer.link.relay == relay && (has_left || is_new);
            }
        }
        for (peer, watcher) in self.cluster.clients.iter_mut().zip(&mut self.watchers) {
            watcher.check(peer, &self.play, severity == Severity::Delays);
            let is_expected = match &peer.ending {
                None | Some(DisconnectReason::Left) => true,
                Some(DisconnectReason::Transport(why) | DisconnectReason::Refused(why)) => {
                    severity >= Severity::LongCuts && why.contains("node")
                }
                Some(DisconnectReason::TimedOut | DisconnectReason::HandshakeTimedOut) => {
                    severity >= Severity::LongCuts
                }
                Some(reason) => {
                    *reason == DisconnectReason::ServerStopped && severity == Severity::Kills
                }
            };
            assert!(
                is_expected,
                "{} ended: {:?}",
                peer.link.connection, peer.ending
            );
        }
        for error in self
            .cluster
            .nodes
            .values_mut()
            .flat_map(|node| node.reports.drain(..))
        {
            let is_lost =
                matches!(error, Error::UnknownEntity(_)) && severity >= Severity::LongCuts;
            assert!(is_lost, "a node reports: {error}");
        }
    }

    fn live_clients(&self) -> impl Iterator<Item = (&SimClient, &Watcher)> {
        (self.cluster.clients.iter().zip(&self.watchers)).filter(|(peer, _)| peer.ending.is_none())
    }

    /// Now and then replaces a client that has ended.
    fn connect_client(&mut self) {
        let (is_short, cluster) = (self.live_clients().count() < CLIENTS, &mut self.cluster);
        if is_short && cluster.random.u8(..8) == 0 && !cluster.relays.is_empty() {
            let random = &mut cluster.random;
            let sees_all = !cluster.clients.len().is_multiple_of(3);
            let delivery = [Delivery::Latest, Delivery::EveryTick][random.usize(..2)];
            let settings = if sees_all {
                all_seeing()
            } else {
                ClientSettings::default()
            };
            let link = [Conditions::default(), Conditions::rough()][random.usize(..2)];
            let relay = random.usize(..cluster.relays.len());
            let nodes = cluster.relays[relay].upstream.core.nodes().count();
            let has_lost_node = self.faults.severity >= Severity::LongCuts
                && (nodes < self.play.nodes.into() || cluster.now < self.unsettled_until);
            cluster.connect(relay, settings.delivery(delivery), link);
            self.watchers.push(Watcher::new(sees_all, has_lost_node));
        }
    }

    fn act_as_client(&mut self) {
        let Cluster {
            clients, random, ..
        } = &mut self.cluster;
        let live = Vec::from_iter(
            clients
                .iter_mut()
                .enumerate()
                .filter(|(_, peer)| peer.ending.is_none()),
        );
        let Some((index, peer)) = random
            .choice(live)
            .filter(|(_, peer)| peer.client.has_joined())
        else {
            return;
        };
        match (random.u8(..150), peer.client.player()) {
            (0, _) => peer.client.disconnect(),
            (1..20, Some(_)) => _ = peer.client.request_player(),
            (20..60, Some(player)) => peer
                .world
                .get::<&mut Diary>(player)
                .unwrap()
                .0
                .push(random.u32(..)),
            (60.., _) => {
                let mut traders = Vec::from_iter(peer.client.entities());
                traders.retain(|(id, _)| self.play.roles.get(id) == Some(&Role::Trader));
                if let Some((id, trader)) = random.choice(traders) {
                    let call = self.play.ledger.call(index as u64, id, 0);
                    Position::pay(&mut peer.client, trader, call, 0).unwrap();
                }
            }
            _ => {}
        }
    }

    /// The first thing that is not as it must be once all has healed.
    fn unrest(&self) -> Option<String> {
        let nodes = || self.cluster.nodes.values();
        if !self.faults.is_over()
            || self.live_clients().count() < CLIENTS
            || nodes().any(|node| !node.node.is_running())
        {
            return Some("a process or a client keeps ending".into());
        }
        let ticks = Vec::from_iter(nodes().map(|node| node.node.current_tick()));
        if ticks
            .iter()
            .any(|tick| tick.abs_diff(ticks[0]) > 2 * ticks.len() as u64)
        {
            return Some(format!("M8: the nodes are at ticks {ticks:?}"));
        }
        let mut players = BTreeMap::<_, Vec<_>>::new();
        for node in nodes() {
            for id in node
                .ids()
                .into_iter()
                .filter(|id| !self.play.roles.contains_key(id))
            {
                let owner = node.node.owner(&node.world, node.entity(id).unwrap());
                players.entry(owner).or_default().push((node, id));
            }
        }
        let of_clients = self.live_clients().find_map(|(peer, watcher)| {
            let own = players
                .remove(&Some(peer.link.connection))
                .unwrap_or_default();
            let unrest = self.client_unrest(peer, watcher, &own)?;
            Some(format!("client {}: {unrest}", peer.link.connection))
        });
        let stray = players
            .keys()
            .next()
            .map(|owner| format!("M9: {owner:?} has left a player behind"));
        (of_clients.or(stray)).or_else(|| {
            self.play
                .ledger
                .loss(&self.cluster, self.faults.severity == Severity::Kills)
        })
    }

    fn client_unrest(
        &self,
        peer: &SimClient,
        watcher: &Watcher,
        players: &[(&SimNode, hecsync::NetId)],
    ) -> Option<String> {
        let viewpoint = match (players, watcher.sees_all) {
            ([], true) => None,
            (&[(node, id)], false) => {
                let written = (peer.client.entity(id))
                    .map(|copy| Diary::clone(&peer.world.get::<&Diary>(copy).unwrap()));
                if written != node.get::<Diary>(id) {
                    return Some(format!(
                        "M5: it has written {written:?}, and not {:?}",
                        node.get::<Diary>(id)
                    ));
                }
                node.get::<Position>(id)
            }
            _ => return Some(format!("M9: it has {} players", players.len())),
        };
        let view = peer.view();
        let mut expected = 0;
        for node in self.cluster.nodes.values() {
            for id in node.ids() {
                let at = node.get::<Position>(id).unwrap();
                let held = view.get(&id).map(|held| held.0);
                expected += usize::from(held.is_some());
                // Nodes forget what they hid from a connection of this id when that ended.
                if self.play.hidden.contains(&(peer.link.connection, id))
                    && (held.is_none() || self.faults.severity >= Severity::LongCuts)
                {
                    continue;
                }
                let is_visible = viewpoint.is_none_or(|from| (from.0 - at.0).abs() < RANGE)
                    && !self.play.hidden.contains(&(peer.link.connection, id));
                if held != is_visible.then_some(at) {
                    return Some(format!(
                        "G1: it has {id} at {held:?}, which is at {at:?}, seen from {viewpoint:?}"
                    ));
                }
            }
        }
        (view.len() != expected)
            .then(|| "G1: it has an entity that no node has".into())
            .or_else(|| watcher.missing(&self.play))
    }
}
