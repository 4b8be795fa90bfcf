//! Datagrams that wait for room in the socket. Connections take turns, one datagram each.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::session::PeerId;
use super::wire::Path;

/// The most that may wait behind the first datagram of each flow.
const MAX_DATAGRAMS: usize = 8192;
/// By then the layer above has sent the data again, or has newer.
const MAX_AGE: Duration = Duration::from_secs(1);

/// Who shares a turn.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Flow {
    Session(PeerId),
    /// All that is sent outside a session, so that strangers get one share between them.
    Handshakes,
}

pub(super) struct Queued {
    pub path: Path,
    pub bytes: Vec<u8>,
    pub since: Duration,
}

#[derive(Default)]
pub(super) struct Backlog {
    /// None is empty.
    queues: FxHashMap<Flow, VecDeque<Queued>>,
    /// Each flow of `queues`, once.
    turns: VecDeque<Flow>,
    len: usize,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    /// Returns how many datagrams were dropped to make room.
    pub fn push(&mut self, flow: Flow, datagram: Queued) -> usize {
        let queue = self.queues.entry(flow).or_default();
        if queue.is_empty() {
            self.turns.push_back(flow);
        }
        queue.push_back(datagram);
        self.len += 1;
        if self.len - self.turns.len() > MAX_DATAGRAMS {
            self.trim_longest()
        } else {
            0
        }
    }

    /// Drops several at a time, as finding the longest queue is linear in the flows.
    fn trim_longest(&mut self) -> usize {
        let Some(longest) = self.queues.values_mut().max_by_key(|queue| queue.len()) else {
            return 0;
        };
        let count = (longest.len() / 2).min(64);
        longest.drain(..count);
        longest.shrink_to(2 * longest.len());
        self.len -= count;
        count
    }

    /// The datagram whose turn it is.
    pub fn front(&self) -> Option<&Queued> {
        self.queues.get(self.turns.front()?)?.front()
    }

    /// Removes the [`front`](Self::front), and passes the turn on.
    pub fn pop(&mut self) {
        if let Some(flow) = self.turns.pop_front()
            && let Some(queue) = self.queues.get_mut(&flow)
        {
            queue.pop_front();
            self.len -= 1;
            if queue.is_empty() {
                self.queues.remove(&flow);
            } else {
                self.turns.push_back(flow);
            }
        }
    }

    /// Drops what has waited too long, and returns how many. Linear in the flows.
    pub fn expire(&mut self, now: Duration) -> usize {
        let (before, flows) = (self.len, self.queues.len());
        self.queues.retain(|_, queue| {
            while queue.pop_front_if(|d| now >= d.since + MAX_AGE).is_some() {
                self.len -= 1;
            }
            !queue.is_empty()
        });
        if self.queues.len() < flows {
            self.turns.retain(|flow| self.queues.contains_key(flow));
        }
        before - self.len
    }
}
