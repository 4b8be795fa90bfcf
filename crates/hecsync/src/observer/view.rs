//! What the server keeps for one observer and one block: masks and frames, never values.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::capture::{Capture, Place};
use crate::ids::FrameNumber;
use crate::schema::NetId;
use crate::snapshot::{Baseline, Shape, Version};

const NEVER: FrameNumber = FrameNumber(u64::MAX);

/// A chunk that was sent, as a baseline needs it.
#[derive(Debug)]
pub(super) struct SentState {
    pub frame: FrameNumber,
    pub mask: u64,
    pub moving: u64,
    pub version: Arc<Version>,
    /// Its own baseline's version, and how many frames older that was.
    pub before: Option<(Arc<Version>, u64)>,
}

impl SentState {
    pub fn baseline(&self) -> Baseline<'_> {
        let before = self
            .before
            .as_ref()
            .map(|(version, span)| (&**version, *span));
        Baseline {
            frame: self.frame,
            mask: self.mask,
            version: &self.version,
            moving: self.moving,
            before,
        }
    }
}

#[derive(Debug, Default)]
#[repr(align(64))]
pub(super) struct View {
    pub block: u32,
    /// The block's birth frame, as block numbers are reused.
    pub born: FrameNumber,
    /// Nothing while the view is unused.
    pub shape: Option<Arc<Shape>>,
    pub mask: u64,
    /// The slots whose present entity was in a chunk.
    pub sent: u64,
    pub evaluated_at: FrameNumber,
    /// The frame from which it wants sending; `NEVER` while it is not pending.
    pub due: FrameNumber,
    pub dirty_since: FrameNumber,
    pub priority: f32,
    pub urgent: bool,
    /// Send it even if nothing differs: the client must see its entities reach this frame.
    pub forced: bool,
    /// Entities came or went since the last chunk, perhaps only to undo that again.
    pub reshaped: bool,
    pub base: Option<SentState>,
    /// Chunks from before this frame cannot become the baseline.
    pub floor: FrameNumber,
    pub last_sent: FrameNumber,
    pub in_flight: u8,
    pub losses: u8,
    /// A chunk too large for a datagram is under way.
    pub in_bulk: bool,
    /// Its chunk was found too large for a datagram, and waits for room on the bulk stream.
    pub is_large: bool,
}

impl View {
    pub fn drop_baseline(&mut self, frame: FrameNumber) {
        (self.base, self.floor, self.losses) = (None, frame, 0);
    }

    /// The versions that its next chunk is coded against.
    pub fn baselines(&self) -> impl Iterator<Item = &Version> {
        self.base.iter().flat_map(|base| {
            base.before
                .iter()
                .map(|(version, _)| &**version)
                .chain([&*base.version])
        })
    }

    pub fn is_pending(&self) -> bool {
        self.due != NEVER
    }

    pub fn clear_pending(&mut self) {
        (self.due, self.forced, self.reshaped, self.priority) = (NEVER, false, false, 0.0);
        (self.urgent, self.is_large) = (false, false);
    }

    /// The frame of its baseline.
    pub fn acknowledged(&self) -> FrameNumber {
        (self.base.as_ref()).map_or(FrameNumber::NONE, |base| base.frame)
    }

    /// Whether the client is known to have all that it shows.
    pub fn is_up_to_date(&self) -> bool {
        // The loss of its last chunk makes it pending. That chunk need not have become its baseline.
        !self.is_pending() && (self.in_flight == 0 || self.acknowledged() == self.last_sent)
    }
}

#[derive(Debug, Default)]
pub(super) struct Views {
    slots: Vec<View>,
    by_block: FxHashMap<u32, u32>,
    free: Vec<u32>,
    /// How many views have a chunk under way.
    pub busy: usize,
    /// The views with something to send, each after its block's number.
    pub pending: Vec<(u32, u32)>,
}

impl Views {
    pub fn len(&self) -> usize {
        self.by_block.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &View> {
        self.slots.iter().filter(|view| view.shape.is_some())
    }

    #[inline(always)]
    pub fn index_of(&self, block: u32) -> Option<u32> {
        // One that sees everything mostly has each view at its block's number.
        let is_there = |view: &View| view.block == block && view.shape.is_some();
        if self.slots.get(block as usize).is_some_and(is_there) {
            return Some(block);
        }
        self.by_block.get(&block).copied()
    }

    pub fn find(&self, block: u32) -> Option<&View> {
        self.index_of(block).map(|index| &self[index])
    }

    pub fn sees(&self, place: Place) -> bool {
        (self.find(place.block())).is_some_and(|view| view.mask & place.bit() != 0)
    }

    /// Whether the entity in this slot was in a chunk.
    pub fn has_sent(&self, place: Place) -> bool {
        (self.find(place.block())).is_some_and(|view| view.sent & place.bit() != 0)
    }

    /// Whether the client is known to have had the entity in this slot at `frame`, or later.
    pub fn has_acknowledged(&self, place: Place, id: NetId, frame: FrameNumber) -> bool {
        let Some(view) = self.find(place.block()) else {
            return false;
        };
        view.is_up_to_date() && view.last_sent >= frame
            || view.base.as_ref().is_some_and(|base| {
                base.frame >= frame
                    && base.mask & place.bit() != 0
                    && base.version.id(place.slot()) == id
            })
    }

    /// Has this slot's view sent, even if nothing in it has changed.
    pub fn force(&mut self, place: Place, frame: FrameNumber) {
        if let Some(index) = self.index_of(place.block()) {
            self[index].forced = true;
            self.schedule(index, frame, FrameNumber::NONE);
        }
    }

    pub fn insert(&mut self, block: u32) -> u32 {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(View::default());
            self.slots.len() as u32 - 1
        });
        self[index] = View {
            block,
            due: NEVER,
            ..View::default()
        };
        self.by_block.insert(block, index);
        index
    }

    /// Frees the view if the client is known to hold nothing of its block.
    #[inline(always)]
    pub fn free_if_done(&mut self, index: u32) {
        let view = &mut self.slots[index as usize];
        if view.mask == 0
            && view.in_flight == 0
            && !view.is_pending()
            && view.shape.take().is_some()
        {
            view.base = None;
            self.by_block.remove(&view.block);
            self.free.push(index);
        }
    }

    /// Asks for the view to be sent in frame `due`, or earlier.
    #[inline(always)]
    pub fn schedule(&mut self, index: u32, frame: FrameNumber, due: FrameNumber) {
        let view = &mut self.slots[index as usize];
        if !view.is_pending() {
            view.dirty_since = frame;
            self.pending.push((view.block, index));
        }
        view.due = view.due.min(due);
    }

    pub fn forget_before(&mut self, capture: &Capture, frame: FrameNumber) {
        for view in &mut self.slots {
            let Some(base) = view.base.as_ref().filter(|base| base.frame < frame) else {
                continue;
            };
            let current = &capture.blocks[view.block as usize].current;
            if base.before.is_some() || !Arc::ptr_eq(&base.version, current) {
                view.drop_baseline(view.floor.max(base.frame + 1));
            }
        }
    }
}

impl Index<u32> for Views {
    type Output = View;

    #[inline(always)]
    fn index(&self, index: u32) -> &View {
        &self.slots[index as usize]
    }
}

impl IndexMut<u32> for Views {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut View {
        &mut self.slots[index as usize]
    }
}
