//! Removals that wait for their entity's calls, and the ones that late chunks must not undo.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use super::inbox::Inbox;
use crate::ids::FrameNumber;
use crate::limits::QueueLimit;
use crate::schema::NetId;

/// For how many frames a removal is remembered.
const TOMBSTONE_FRAMES: u64 = 1024;

#[derive(Debug, Clone, Copy)]
pub(super) struct Removal {
    pub id: NetId,
    /// A replica that is at a later frame has come back into view, and stays.
    pub frame: FrameNumber,
    /// The number of the last message that must be handled first.
    pub last_call: u64,
}

#[derive(Debug, Default)]
pub(super) struct Removals {
    /// Those that have come since the last look.
    new: VecDeque<Removal>,
    /// Those that wait, one for each entity, and their order.
    held: FxHashMap<NetId, Removal>,
    order: BTreeSet<(u64, NetId)>,
}

impl Removals {
    pub fn is_empty(&self) -> bool {
        self.new.is_empty() && self.held.is_empty()
    }

    pub fn push(&mut self, removal: Removal) {
        self.new.push_back(removal);
    }

    /// The next removal whose entity's calls have all been handled.
    pub fn pop(&mut self, inbox: &Inbox) -> Option<Removal> {
        while let Some(mut removal) = self.new.pop_front() {
            removal.last_call = removal.last_call.max(inbox.last_call(removal.id));
            if let Some(earlier) = self.held.remove(&removal.id) {
                self.order.remove(&(earlier.last_call, earlier.id));
                removal.frame = removal.frame.max(earlier.frame);
                removal.last_call = removal.last_call.max(earlier.last_call);
            }
            if removal.last_call <= inbox.handled() {
                return Some(removal);
            }
            self.order.insert((removal.last_call, removal.id));
            self.held.insert(removal.id, removal);
        }
        self.order
            .first()
            .filter(|next| next.0 <= inbox.handled())?;
        self.held.remove(&self.order.pop_first()?.1)
    }

    /// Drops the removal that waits for a replica which has gone in another way.
    pub fn forget(&mut self, id: NetId) {
        if let Some(removal) = self.held.remove(&id) {
            self.order.remove(&(removal.last_call, id));
        }
    }
}

/// The last frame at which each recently removed entity may have been in view.
#[derive(Debug, Default)]
pub(super) struct Tombstones {
    frames: FxHashMap<NetId, FrameNumber>,
    order: VecDeque<(NetId, FrameNumber)>,
    /// State from before this frame could bring back what was forgotten.
    pub floor: FrameNumber,
}

impl Tombstones {
    pub fn frame(&self, id: NetId) -> FrameNumber {
        self.frames.get(&id).copied().unwrap_or_default()
    }

    pub fn insert(
        &mut self,
        id: NetId,
        frame: FrameNumber,
        newest: FrameNumber,
        limit: &QueueLimit,
    ) {
        let known = self.frames.entry(id).or_default();
        *known = frame.max(*known);
        self.order.push_back((id, frame));
        while let Some(&(id, frame)) = self.order.front() {
            let is_recent = frame.0.saturating_add(TOMBSTONE_FRAMES) > newest.0;
            if is_recent && !limit.is_reached(self.order.len() - 1) {
                break;
            }
            self.order.pop_front();
            if self.frame(id) <= frame {
                self.frames.remove(&id);
                self.floor = self.floor.max(frame);
            }
        }
    }
}
