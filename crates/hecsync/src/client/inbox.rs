//! The server's messages, until they can be handled.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::limits::QueueLimit;
use crate::link::Link;
use crate::schema::{DecodeError, NetId};
use crate::wire::{ToClient, WireFormat};

/// How long an unreliable message may wait for its entity or a scene.
const UNRELIABLE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Inbox {
    /// With their sizes.
    reliable: VecDeque<(ToClient, usize)>,
    /// How many have left that queue, and the size of those still in it.
    handled: u64,
    bytes: usize,
    /// For each entity that a waiting message needs, the number of the last such message.
    last_calls: FxHashMap<NetId, u64>,
    /// With the times at which they came.
    unreliable: VecDeque<(Duration, ToClient)>,
}

impl Inbox {
    pub fn collect(&mut self, now: Duration, link: &mut Link) -> Result<(), DecodeError> {
        while let Some(raw) = link.pop_message() {
            let message = match ToClient::decode(&raw.bytes)? {
                ToClient::Frame(bytes) => ToClient::Snapshot {
                    bytes,
                    is_whole: true,
                    calls: 0,
                },
                other => other,
            };
            if !raw.reliable {
                if matches!(
                    message,
                    ToClient::Rpc(_) | ToClient::User { .. } | ToClient::InputReport(_)
                ) {
                    self.unreliable.push_back((now, message));
                }
                continue;
            }
            let number = self.handled + self.reliable.len() as u64 + 1;
            (self.last_calls).extend(message.awaited().map(|(id, _)| (id, number)));
            self.bytes += raw.bytes.len();
            self.reliable.push_back((message, raw.bytes.len()));
        }
        Ok(())
    }

    /// The reliable messages that wait, and their bytes.
    pub fn backlog(&self) -> (usize, usize) {
        (self.reliable.len(), self.bytes)
    }

    /// The number of the last reliable message that was handled. They count from 1.
    pub fn handled(&self) -> u64 {
        self.handled
    }

    /// The number of the last waiting message that needs the entity, or zero.
    pub fn last_call(&self, id: NetId) -> u64 {
        self.last_calls.get(&id).copied().unwrap_or(0)
    }

    /// Takes the next reliable message, if it `is_due`.
    pub fn pop_reliable(&mut self, is_due: impl FnOnce(&ToClient) -> bool) -> Option<ToClient> {
        let (message, size) = self.reliable.pop_front_if(|(next, _)| is_due(next))?;
        (self.handled, self.bytes) = (self.handled + 1, self.bytes - size);
        for (id, _) in message.awaited() {
            if self.last_call(id) == self.handled {
                self.last_calls.remove(&id);
            }
        }
        Some(message)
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

    /// The next unreliable message that has waited too long, or is one more than `limit`.
    pub fn pop_expired(&mut self, now: Duration, limit: &QueueLimit) -> Option<ToClient> {
        let is_full = limit.is_reached(self.unreliable.len().checked_sub(1)?);
        let is_old = |since| now.saturating_sub(since) >= UNRELIABLE_TIMEOUT;
        let expired = (self.unreliable).pop_front_if(|(since, _)| is_full || is_old(*since));
        expired.map(|(_, message)| message)
    }
}
