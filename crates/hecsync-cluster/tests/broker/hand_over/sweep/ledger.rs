//! The account of entities, of their money, and of the calls that nodes run.

use std::collections::{BTreeMap, BTreeSet};

use hecsync::NetId;
use hecsync_cluster::NodeEvent;

use crate::hand_over::cluster::{Cluster, SimNode};
use crate::hand_over::game::{Call, Purse, Run};

/// Calls of one caller on one entity, numbered from 0.
#[derive(Debug, Default, Clone, Copy)]
pub struct Stream {
    pub sent: u32,
    pub ran: u32,
    /// The lowest number that may still run.
    next: u32,
}

/// The last that was seen of an entity with a purse.
#[derive(Debug)]
struct Account {
    /// The node's process that had it, or that sent it.
    process: u64,
    money: u64,
}

#[derive(Default)]
pub struct Ledger {
    minted: u64,
    /// What went with the entities that the game despawned.
    burned: u64,
    accounts: BTreeMap<NetId, Account>,
    /// By caller, which is a client's index or a node's process.
    pub streams: BTreeMap<(u64, NetId), Stream>,
    /// The amounts of the calls that have not run.
    payments: BTreeMap<(NetId, Call), u64>,
    in_doubt: BTreeSet<NetId>,
    reported_calls: BTreeSet<(u64, NetId)>,
    pub has_late_parcel: bool,
    pub hand_overs: usize,
}

impl Ledger {
    pub fn mint(&mut self, node: &SimNode, id: NetId, money: u64) {
        let process = node.me.process;
        self.minted += money;
        self.accounts.insert(id, Account { process, money });
    }

    pub fn burn(&mut self, id: NetId) {
        self.burned += self.accounts.remove(&id).unwrap().money;
    }

    pub fn call(&mut self, from: u64, id: NetId, amount: u64) -> Call {
        let stream = self.streams.entry((from, id)).or_default();
        let call = Call {
            from,
            number: stream.sent,
        };
        stream.sent += 1;
        self.payments.insert((id, call), amount);
        call
    }

    /// Follows what a node has done. Returns the entities that have arrived there.
    pub fn observe(&mut self, node: &mut SimNode) -> Vec<NetId> {
        let (process, mut arrived) = (node.me.process, Vec::new());
        for run in node.runs.drain(..) {
            let Run::Pay { id, call, .. } = run else {
                continue;
            };
            let stream = self.streams.get_mut(&(call.from, id)).unwrap();
            assert!(
                call.number >= stream.next,
                "M5: {call:?} on {id} ran again, or out of order"
            );
            (stream.next, stream.ran) = (call.number + 1, stream.ran + 1);
            self.payments.remove(&(id, call));
        }
        for event in std::mem::take(&mut node.events) {
            match event {
                NodeEvent::Arrived {
                    entity,
                    missed_ticks,
                    ..
                } => {
                    arrived.extend(node.node.id(&node.world, entity));
                    self.has_late_parcel |= missed_ticks > 0;
                    self.hand_overs += 1;
                }
                NodeEvent::InDoubt(parcel) => self.in_doubt.extend(parcel.ids()),
                NodeEvent::CallsLost { id, .. } => _ = self.reported_calls.insert((process, id)),
                NodeEvent::Superseded(id) => panic!("M3: {id} came to a node that had it"),
                _ => {}
            }
        }
        self.count(node);
        arrived
    }

    /// Notes what a node's entities hold.
    pub fn count(&mut self, node: &SimNode) {
        for (marker, &Purse(money)) in node.world.query::<(&hecsync::Replicated, &Purse)>().iter() {
            let id = marker.id().unwrap();
            let account = self.accounts.get_mut(&id);
            *account.unwrap_or_else(|| panic!("M3: {id} is back from the dead")) = Account {
                process: node.me.process,
                money,
            };
        }
    }

    /// The first thing that is lost without a cause. Where nothing was killed, nothing has one.
    pub fn loss(&self, cluster: &Cluster, has_kills: bool) -> Option<String> {
        let is_dead = |process| {
            has_kills
                && cluster
                    .nodes
                    .values()
                    .all(|node| node.me.process != process)
        };
        let (mut living, mut excused) = (0, 0);
        for (&id, account) in &self.accounts {
            match cluster.holder(id) {
                Some(number) => living += cluster.nodes[&number].get::<Purse>(id).unwrap().0,
                None if is_dead(account.process) || has_kills && self.in_doubt.contains(&id) => {
                    excused += account.money
                }
                None => return Some(format!("M1: no node has {id}, {account:?}")),
            }
        }
        for (&(id, call), amount) in &self.payments {
            let client = cluster.clients.get(call.from as usize);
            let has_cause = match client {
                Some(client) => client.ending.is_some(),
                None => {
                    is_dead(call.from)
                        || has_kills && self.reported_calls.contains(&(call.from, id))
                }
            };
            if !(has_cause || has_kills && cluster.holder(id).is_none()) {
                return Some(format!("M5: {call:?} on {id} has not run"));
            }
            excused += amount;
        }
        let sum = living + self.burned + excused;
        (sum != self.minted)
            .then(|| format!("{} was minted, and {sum} is accounted for", self.minted))
    }
}
