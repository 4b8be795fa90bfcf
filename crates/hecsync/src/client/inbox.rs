//! The server's messages, until they can be handled.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::ids::FrameNumber;
use crate::link::Link;
use crate::schema::{DecodeError, NetId};
use crate::wire::{Bytes, ToClient, WireFormat};

/// How many unreliable messages may wait for their entity or a scene, and for how long.
const MAX_HELD_UNRELIABLE: usize = 1024;
const UNRELIABLE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Inbox {
    /// With their sizes.
    reliable: VecDeque<(ToClient, usize)>,
    /// How many have left that queue, and the size of those still in it.
    popped: u64,
    bytes: usize,
    /// For each entity, the places in that queue of its final states, which an RPC may need first.
    final_states: FxHashMap<NetId, VecDeque<u64>>,
    /// With the times at which they came.
    unreliable: VecDeque<(Duration, ToClient)>,
    /// The newest frame whose messages have all arrived, and the newest whose have all left.
    pub received_fence: FrameNumber,
    pub handled_fence: FrameNumber,
}

impl Inbox {
    pub fn collect(&mut self, now: Duration, link: &mut Link) -> Result<(), DecodeError> {
        while let Some(raw) = link.pop_message() {
            let message = ToClient::decode(&raw.bytes)?;
            if !raw.reliable {
                if matches!(message, ToClient::Rpc(_) | ToClient::User { .. }) {
                    self.unreliable.push_back((now, message));
                }
                continue;
            }
            let place = self.popped + self.reliable.len() as u64;
            match &message {
                ToClient::Fence(frame) => self.received_fence = *frame,
                ToClient::FinalState { id, state, .. } if state.is_some() => {
                    self.final_states.entry(*id).or_default().push_back(place);
                }
                _ => {}
            }
            self.bytes += raw.bytes.len();
            self.reliable.push_back((message, raw.bytes.len()));
        }
        Ok(())
    }

    /// The reliable messages that wait, and their bytes.
    pub fn backlog(&self) -> (usize, usize) {
        (self.reliable.len(), self.bytes)
    }

    /// The `index`th entity that the next reliable message needs, and the frame that it must reach.
    pub fn awaited(&self, index: usize) -> Option<(NetId, FrameNumber)> {
        let (ToClient::Rpc(call), _) = self.reliable.front()? else {
            return None;
        };
        match index {
            0 => Some((call.id, call.frame)),
            _ => Some((*call.awaits.get(index - 1)?, FrameNumber::NONE)),
        }
    }

    pub fn pop_reliable(&mut self) -> Option<ToClient> {
        let (message, size) = self.reliable.pop_front()?;
        (self.popped, self.bytes) = (self.popped + 1, self.bytes - size);
        match &message {
            ToClient::Fence(frame) => self.handled_fence = *frame,
            ToClient::FinalState { id, state, .. } if state.is_some() => _ = self.pop_place(*id),
            _ => {}
        }
        Some(message)
    }

    /// Takes an entity's next final state out of its message, ahead of its turn.
    pub fn take_final_state(&mut self, id: NetId) -> Option<Bytes> {
        let index = self.pop_place(id)?.checked_sub(self.popped)?;
        match self.reliable.get_mut(index as usize)? {
            (ToClient::FinalState { state, .. }, _) => state.take(),
            _ => None,
        }
    }

    fn pop_place(&mut self, id: NetId) -> Option<u64> {
        let places = self.final_states.get_mut(&id)?;
        let place = places.pop_front();
        if places.is_empty() {
            self.final_states.remove(&id);
        }
        place
    }

    /// Takes the unreliable messages, but for RPCs whose entity is not there.
    pub fn take_unreliable(&mut self, is_there: impl Fn(NetId) -> bool) -> Vec<ToClient> {
        let mut due = Vec::new();
        for _ in 0..self.unreliable.len() {
            match self.unreliable.front() {
                Some((_, ToClient::Rpc(call))) if !is_there(call.id) => {
                    self.unreliable.rotate_left(1)
                }
                _ => due.extend(self.unreliable.pop_front().map(|(_, message)| message)),
            }
        }
        due
    }

    /// The next unreliable message that has waited too long, or is one too many.
    pub fn pop_expired(&mut self, now: Duration) -> Option<ToClient> {
        let is_full = self.unreliable.len() > MAX_HELD_UNRELIABLE;
        let is_old = |since| now.saturating_sub(since) >= UNRELIABLE_TIMEOUT;
        let expired = (self.unreliable).pop_front_if(|(since, _)| is_full || is_old(*since));
        expired.map(|(_, message)| message)
    }
}
