//! The account of one client's reliable RPCs and messages, in both directions (G5).

use std::collections::{BTreeMap, BTreeSet};

use super::game::Call;

/// A stream of calls that are numbered from 0, and must arrive without a gap.
#[derive(Debug, Default, Clone, Copy)]
pub struct Stream {
    sent: u32,
    arrived: u32,
}

impl Stream {
    pub fn send(&mut self, from: u64) -> Call {
        self.sent += 1;
        let number = self.sent - 1;
        Call { from, number }
    }

    #[track_caller]
    pub fn arrive(&mut self, call: Call) {
        assert_eq!(call.number, self.arrived, "G5: {call:?} is out of order");
        self.arrived += 1;
    }

    fn is_complete(&self) -> bool {
        self.sent == self.arrived
    }
}

/// The maps are by node process.
#[derive(Debug, Default)]
pub struct Calls {
    pub rpcs_up: BTreeMap<u64, Stream>,
    /// One stream, which goes on when its home node is restarted.
    pub messages_up: Stream,
    pub messages_down: BTreeMap<u64, Stream>,
    /// A node numbers its RPCs for all clients together, and each client gets some of them.
    last_rpc_down: BTreeMap<u64, u32>,
    /// RPCs on entities that the client held, and that cannot have left its view.
    pub owed_rpcs: BTreeSet<Call>,
}

impl Calls {
    /// A known fault: if a link is lost before the relay hears that the node accepted a player, the
    /// player is not disconnected, and misses that session's messages. It has then had none.
    pub fn begin_session(&mut self, process: u64) {
        (self.messages_down).retain(|&from, stream| from != process || stream.arrived > 0);
    }

    pub fn rpc_arrives(&mut self, call: Call) {
        let before = self.last_rpc_down.insert(call.from, call.number);
        assert!(
            before < Some(call.number),
            "G5: {call:?} ran after {before:?}"
        );
        self.owed_rpcs.remove(&call);
    }

    /// What has not arrived. Calls to and from a process that is gone may be lost with it.
    pub fn missing(&self, is_alive: impl Fn(u64) -> bool) -> Option<String> {
        let mut streams = self.rpcs_up.iter().chain(&self.messages_down);
        let is_complete = self.messages_up.is_complete()
            && streams.all(|(&process, stream)| stream.is_complete() || !is_alive(process))
            && !self.owed_rpcs.iter().any(|call| is_alive(call.from));
        (!is_complete).then(|| format!("G5: calls are missing: {self:?}"))
    }
}
