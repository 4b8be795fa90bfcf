//! Calls on entities that may move, which their sender keeps until a node has handled them (M5).
//!
//! A node never forwards a call: it skips one for an epoch that it does not hold. It reports what
//! it has handled before it reports a departure, so the rest are those to send again.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::location::{Epoch, Location, Move, NodeId};
use crate::ids::ConnectionId;
use crate::schema::NetId;

/// How many time-outs a call waits for its entity to turn up.
const MAX_WAIT_TIMEOUTS: u32 = 12;

/// An entity and its caller, which is no connection for a node. Calls keep their order for each.
pub(super) type CallKey = (NetId, Option<ConnectionId>);

#[derive(Debug)]
pub(super) struct KeptCall {
    pub bytes: Vec<u8>,
    pub reliable: bool,
}

impl KeptCall {
    fn size(&self) -> usize {
        self.bytes.len() + size_of::<Sent>()
    }
}

#[derive(Debug)]
struct Sent {
    /// Among all that its node was sent.
    number: u64,
    key: CallKey,
    epoch: Epoch,
    call: KeptCall,
}

#[derive(Debug)]
struct Waiting {
    calls: VecDeque<KeptCall>,
    location: Location,
    since: Duration,
}

#[derive(Debug, Default)]
pub(super) struct KeptCalls {
    waiting: BTreeMap<CallKey, Waiting>,
    /// By node.
    sent: BTreeMap<u16, VecDeque<Sent>>,
    /// The epoch and the number of the calls in `sent`.
    unhandled: FxHashMap<CallKey, (Epoch, usize)>,
    /// By caller.
    bytes: FxHashMap<Option<ConnectionId>, usize>,
}

impl KeptCalls {
    pub fn bytes(&self, caller: Option<ConnectionId>) -> usize {
        self.bytes.get(&caller).copied().unwrap_or(0)
    }

    /// Adds a call on an entity that was last known at `location`.
    pub fn push(&mut self, now: Duration, key: CallKey, location: Location, call: KeptCall) {
        *self.bytes.entry(key.1).or_default() += call.size();
        self.queue(now, key, location).push_back(call);
    }

    fn queue(
        &mut self,
        since: Duration,
        key: CallKey,
        location: Location,
    ) -> &mut VecDeque<KeptCall> {
        let calls = VecDeque::new();
        let waiting = self.waiting.entry(key).or_insert(Waiting {
            calls,
            location,
            since,
        });
        waiting.location = location.or_later(Some(waiting.location));
        &mut waiting.calls
    }

    /// Those that have calls to send.
    pub fn waiting(&self) -> Vec<CallKey> {
        self.waiting.keys().copied().collect()
    }

    /// Where the waiting calls are to go, given the latest `news`, and how long they have waited.
    pub fn locate(
        &mut self,
        now: Duration,
        key: CallKey,
        news: Option<Location>,
    ) -> Option<(Location, Duration)> {
        let waiting = self.waiting.get_mut(&key)?;
        waiting.location = waiting.location.or_later(news);
        Some((waiting.location, now.saturating_sub(waiting.since)))
    }

    pub fn is_overdue(waited: Duration, timeout: Duration) -> bool {
        waited / MAX_WAIT_TIMEOUTS >= timeout
    }

    /// Whether the entity has arrived, and no earlier call may still come back from another node.
    pub fn may_send(&self, key: CallKey, location: Location) -> bool {
        let unhandled = self.unhandled.get(&key);
        location.to.is_none() && unhandled.is_none_or(|&(epoch, _)| epoch == location.epoch)
    }

    /// Takes the waiting calls for good.
    pub fn take(&mut self, key: CallKey) -> VecDeque<KeptCall> {
        let calls = self
            .waiting
            .remove(&key)
            .map(|waiting| waiting.calls)
            .unwrap_or_default();
        calls.iter().for_each(|call| self.release(key, call));
        calls
    }

    /// Sends the waiting calls. `send` returns each one's number.
    pub fn send(&mut self, key: CallKey, to: Location, mut send: impl FnMut(&KeptCall) -> u64) {
        let (epoch, sent) = (to.epoch, self.sent.entry(to.node.number).or_default());
        for call in self
            .waiting
            .remove(&key)
            .into_iter()
            .flat_map(|waiting| waiting.calls)
        {
            self.unhandled.entry(key).or_insert((epoch, 0)).1 += 1;
            let number = send(&call);
            sent.push_back(Sent {
                number,
                key,
                epoch,
                call,
            });
        }
    }

    /// Drops the calls that a node has been through.
    pub fn handled(&mut self, node: u16, count: u64) {
        while let Some(sent) = self.sent.get_mut(&node)
            && let Some(Sent { key, call, .. }) = sent.pop_front_if(|sent| sent.number <= count)
        {
            self.settle(key);
            self.release(key, &call);
        }
    }

    /// Takes back the calls on the entities that have departed from a node.
    pub fn departed(&mut self, now: Duration, node: NodeId, moves: &[Move]) {
        let Some(sent) = self
            .sent
            .get_mut(&node.number)
            .filter(|sent| !sent.is_empty())
        else {
            return;
        };
        let departures = moves.iter().filter(|notice| notice.to.is_some());
        let left = FxHashMap::from_iter(departures.map(|notice| (notice.id, notice.said_by(node))));
        let has_left = |sent: &Sent| {
            left.get(&sent.key.0)
                .is_some_and(|now| now.is_past(sent.epoch))
        };
        let (back, staying): (VecDeque<_>, _) = sent.drain(..).partition(has_left);
        *sent = staying;
        for Sent { key, call, .. } in back.into_iter().rev() {
            self.settle(key);
            self.queue(now, key, left[&key.0]).push_front(call);
        }
    }

    /// Takes the calls that a node which is gone may or may not have run.
    pub fn lose_node(&mut self, node: u16) -> Vec<(CallKey, KeptCall)> {
        let sent = self.sent.remove(&node).into_iter().flatten();
        let lost = Vec::from_iter(sent.map(|sent| (sent.key, sent.call)));
        for (key, call) in &lost {
            self.settle(*key);
            self.release(*key, call);
        }
        lost
    }

    fn settle(&mut self, key: CallKey) {
        if let Some((_, count)) = self.unhandled.get_mut(&key) {
            *count -= 1;
            if *count == 0 {
                self.unhandled.remove(&key);
            }
        }
    }

    fn release(&mut self, (_, caller): CallKey, call: &KeptCall) {
        if let Some(bytes) = self.bytes.get_mut(&caller) {
            *bytes -= call.size();
            if *bytes == 0 {
                self.bytes.remove(&caller);
            }
        }
    }
}
