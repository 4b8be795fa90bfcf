//! The entities that one observer sees, or does not see, whatever the policies say.

use rustc_hash::FxHashMap;

use crate::capture::Capture;
use crate::ids::{ConnectionId, FrameNumber};
use crate::schema::NetId;

/// The exceptions within one block. Vacant slots may have any bits.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(super) struct ExceptedSlots {
    pub shown: u64,
    pub hidden: u64,
}

/// What the game has shown or hidden by hand, and what the observer owns.
#[derive(Debug, Default)]
pub(crate) struct Exceptions {
    overrides: FxHashMap<NetId, bool>,
    /// The overrides that changed since the last frame.
    edited: Vec<NetId>,
    by_block: FxHashMap<u32, ExceptedSlots>,
    /// The frame that `by_block` is for; nothing if it must be made anew.
    frame: Option<FrameNumber>,
}

impl Exceptions {
    /// Whether the game has shown, or hidden, the entity.
    pub fn get(&self, id: NetId) -> Option<bool> {
        self.overrides.get(&id).copied()
    }

    pub fn set(&mut self, id: NetId, shown: Option<bool>) {
        let old = match shown {
            Some(shown) => self.overrides.insert(id, shown),
            None => self.overrides.remove(&id),
        };
        if old != shown && self.edited.len() < self.overrides.len() {
            self.edited.push(id);
        } else if old != shown {
            self.frame = None;
        }
    }

    #[cfg(feature = "cluster")]
    pub fn clear(&mut self) {
        self.overrides.clear();
        self.frame = None;
    }

    /// The overrides of the entities that still exist.
    #[cfg(feature = "cluster")]
    pub fn overrides(&mut self, capture: &Capture) -> Vec<(NetId, bool)> {
        self.overrides.retain(|&id, _| capture.handle(id).is_some());
        Vec::from_iter(self.overrides.iter().map(|(&id, &shown)| (id, shown)))
    }

    /// Whether it has none, and had none in the last frame.
    pub(super) fn is_empty(&self, capture: &Capture, connection: ConnectionId) -> bool {
        self.overrides.is_empty()
            && self.by_block.is_empty()
            && capture.owned_count(connection) == 0
    }

    #[inline(always)]
    pub(super) fn of(&self, block: u32) -> Option<ExceptedSlots> {
        self.by_block.get(&block).copied()
    }

    /// Follows this frame's changes, and adds the blocks with exceptions that changed to `changed`.
    /// Returns how many entities it looked at.
    pub(super) fn update(
        &mut self,
        capture: &Capture,
        connection: ConnectionId,
        changed: &mut Vec<u32>,
    ) -> usize {
        let is_current = self
            .frame
            .replace(capture.frame)
            .is_some_and(|last| last + 1 >= capture.frame);
        let count = self.overrides.len() + capture.owned_count(connection);
        let events = capture.reassigned().len() + capture.removed.len() + self.edited.len();
        if !is_current || events >= count && events > 0 || count == 0 {
            self.edited.clear();
            self.rebuild(capture, connection, changed);
            return count;
        }
        capture
            .removed
            .iter()
            .for_each(|id| _ = self.overrides.remove(id));
        let mut edited = std::mem::take(&mut self.edited);
        for &id in capture.reassigned().iter().chain(&edited) {
            if capture.handle(id).is_none() {
                self.overrides.remove(&id);
            }
            changed.extend(self.locate(capture, id, capture.meta(id).owner == Some(connection)));
        }
        edited.clear();
        self.edited = edited;
        let touched = capture.blocks.changed();
        if touched.len() < self.by_block.len() {
            changed.extend(
                touched
                    .iter()
                    .filter(|block| self.by_block.contains_key(block)),
            );
        } else {
            let is_touched = |block: &&u32| capture.blocks[**block].is_touched(capture.frame);
            changed.extend(self.by_block.keys().filter(is_touched));
        }
        events
    }

    fn rebuild(&mut self, capture: &Capture, connection: ConnectionId, changed: &mut Vec<u32>) {
        changed.extend(self.by_block.drain().map(|(block, _)| block));
        let mut except = |id: NetId, shown: bool| {
            if let Some(place) = capture.place(id) {
                let slots = self.by_block.entry(place.block()).or_default();
                *(if shown {
                    &mut slots.shown
                } else {
                    &mut slots.hidden
                }) |= place.bit();
            }
        };
        capture.owned(connection).for_each(|id| except(id, true));
        self.overrides.retain(|&id, &mut shown| {
            except(id, shown);
            capture.handle(id).is_some()
        });
        changed.extend(self.by_block.keys());
    }

    /// Sets the bits of an entity's slot. Returns its block if they changed.
    fn locate(&mut self, capture: &Capture, id: NetId, is_owned: bool) -> Option<u32> {
        let (place, forced) = (capture.place(id)?, self.get(id));
        let old = self.of(place.block()).unwrap_or_default();
        let with =
            |slots: u64, is_set: bool| slots & !place.bit() | u64::from(is_set) << place.slot();
        let new = ExceptedSlots {
            shown: with(old.shown, is_owned || forced == Some(true)),
            hidden: with(old.hidden, forced == Some(false)),
        };
        if new == ExceptedSlots::default() {
            self.by_block.remove(&place.block());
        } else {
            self.by_block.insert(place.block(), new);
        }
        (new != old).then_some(place.block())
    }
}
