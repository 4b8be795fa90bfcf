//! What the server keeps for one observer and one block: masks and frames, never values.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::capture::{Block, Capture, Needs, Place};
use crate::ids::FrameNumber;
use crate::prefetch::{prefetch, prefetch_start};
use crate::snapshot::{Baseline, Columns, Shape, VersionId};

const NEVER: FrameNumber = FrameNumber(u64::MAX);
/// A baseline is given up after this many losses in a row, in case the client lacks it.
const MAX_LOSSES: u8 = 64;
/// One that has more than a few views gets room for the usual number at once, as one that moves
/// through a crowd would otherwise grow its lists again and again.
const FEW_VIEWS: usize = 4;
pub(super) const USUAL_VIEWS: usize = 64;
const MAX_PREFETCHED: usize = 128;

/// A chunk that was sent, as a baseline needs it.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(super) struct SentState {
    pub frame: FrameNumber,
    /// Empty for a chunk that empties its view, and in place of no baseline.
    pub mask: u64,
    /// The slots that differed from its own baseline, which was `span` frames older.
    pub moving: u64,
    pub span: u64,
    /// The block's versions at `frame` and at [`oldest`](Self::oldest).
    pub versions: [VersionId; 2],
}

impl SentState {
    /// The oldest frame whose values it needs as a baseline.
    #[inline(always)]
    pub fn oldest(&self) -> FrameNumber {
        FrameNumber(self.frame.0 - if self.moving == 0 { 0 } else { self.span })
    }

    #[inline(always)]
    pub fn values<'a>(&self, block: &'a Block) -> Columns<'a> {
        block.history.at(self.versions[0], self.frame)
    }

    #[inline(always)]
    pub fn baseline<'a>(&self, block: &'a Block) -> Option<Baseline<'a>> {
        if self.mask == 0 {
            return None;
        }
        Some(Baseline {
            frame: self.frame,
            mask: self.mask,
            version: self.values(block),
            moving: self.moving,
            before: block.history.at(self.versions[1], self.oldest()),
            span: self.span,
        })
    }

    #[inline(always)]
    pub fn report(&self, block: u32, needs: &mut Needs) {
        if self.mask != 0 {
            needs.add(block, self.frame);
            needs.add(block, self.oldest());
        }
    }
}

/// One chunk under way.
#[derive(Debug, Clone, Copy)]
pub(super) struct SentChunk {
    pub view: u32,
    /// What its view had gained by waiting, of which a loss gives some back.
    pub priority: f32,
    pub dirty_since: FrameNumber,
    pub state: SentState,
}

#[derive(Debug, Default, Clone)]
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
    /// The frame from which it wants sending; `NEVER` while it is not pending.
    pub due: FrameNumber,
    pub dirty_since: FrameNumber,
    pub priority: f32,
    pub urgent: bool,
    /// Send it even if nothing differs: the client must see its entities reach this frame.
    pub forced: bool,
    /// Entities came or went since the last chunk, perhaps only to undo that again.
    pub reshaped: bool,
    pub base: SentState,
    /// Chunks from before this frame cannot become the baseline.
    pub floor: FrameNumber,
    pub last_sent: FrameNumber,
    /// The frames that its chunks under way may need: bit n is n frames before `last_sent`.
    held: u64,
    /// The size of its last chunk, in words of 64 bits.
    pub last_words: u8,
    pub in_flight: u8,
    losses: u8,
    /// A chunk too large for a datagram is under way.
    pub in_bulk: bool,
    /// Its chunk was found too large for a datagram, and waits for room on the bulk stream.
    pub is_large: bool,
}

impl View {
    pub fn drop_baseline(&mut self, frame: FrameNumber) {
        (self.base, self.floor, self.losses) = (SentState::default(), frame, 0);
    }

    pub fn has_baseline(&self) -> bool {
        self.base.mask != 0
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
        self.base.frame
    }

    /// Whether the client is known to have all that it shows.
    pub fn is_up_to_date(&self) -> bool {
        // The loss of its last chunk makes it pending. That chunk need not have become its baseline.
        !self.is_pending() && (self.in_flight == 0 || self.acknowledged() == self.last_sent)
    }

    /// Whether the client is known to have the entity that has been in this slot since `frame`.
    pub fn has_acknowledged(&self, place: Place, frame: FrameNumber) -> bool {
        self.is_up_to_date() && self.last_sent >= frame
            || self.base.frame >= frame && self.base.mask & place.bit() != 0
    }

    /// The age of the baseline that its next chunk names; zero for none.
    #[inline(always)]
    pub fn age(&self, frame: FrameNumber) -> u64 {
        match self.has_baseline() && self.mask != 0 {
            true => frame - self.base.frame,
            false => 0,
        }
    }

    /// Whether the client is certain to have what a chunk says that `differs` from the baseline or not.
    #[inline(always)]
    pub fn makes_redundant(&self, differs: bool) -> bool {
        let has_last = self.acknowledged() == self.last_sent;
        !differs && has_last && (self.mask == 0 || !self.forced && !self.reshaped)
    }

    /// Names the versions that it needs, but for those of chunks under way for 64 frames or more.
    #[inline(always)]
    fn report(&self, frame: FrameNumber, needs: &mut Needs) {
        let rest = (frame - self.last_sent).min(64) as u32;
        needs.add_ages(self.block, 1 | self.held.unbounded_shl(rest));
        self.base.report(self.block, needs);
    }

    /// Whether two views that are not pending behave alike. `oldest` is the frame of the oldest
    /// chunk under way.
    fn equals(&self, other: &Self, oldest: FrameNumber) -> bool {
        let essence = |view: &Self| {
            let shape = view.shape.as_ref().map(Arc::as_ptr);
            let frames = (view.born, view.last_sent, view.floor.max(oldest));
            let counts = (view.in_flight, view.losses, view.last_words);
            (
                view.block, shape, view.mask, view.sent, view.base, frames, counts,
            )
        };
        essence(self) == essence(other)
    }
}

#[derive(Debug, Default, Clone)]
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

    #[inline(always)]
    pub fn find(&self, block: u32) -> Option<&View> {
        self.index_of(block).map(|index| &self[index])
    }

    /// Asks for all of them, if they are few.
    pub fn prefetch(&self) {
        if self.slots.len() <= MAX_PREFETCHED {
            self.by_block
                .values()
                .for_each(|index| prefetch_start(index));
            prefetch(&self.slots[..]);
        }
    }

    pub fn sees(&self, place: Place) -> bool {
        (self.find(place.block())).is_some_and(|view| view.mask & place.bit() != 0)
    }

    /// Whether the entity in this slot was in a chunk.
    pub fn has_sent(&self, place: Place) -> bool {
        (self.find(place.block())).is_some_and(|view| view.sent & place.bit() != 0)
    }

    /// Has this slot's view sent, even if nothing in it has changed.
    pub fn force(&mut self, place: Place, frame: FrameNumber) {
        if let Some(index) = self.index_of(place.block()) {
            self[index].forced = true;
            self.schedule(index, frame, FrameNumber::NONE);
        }
    }

    pub fn insert(&mut self, block: u32) -> u32 {
        let index = self.free.pop().unwrap_or_else(|| self.grow());
        self[index] = View {
            block,
            due: NEVER,
            ..View::default()
        };
        self.by_block.insert(block, index);
        index
    }

    /// Gives every list room for each view, so that they grow together and seldom.
    fn grow(&mut self) -> u32 {
        if self.slots.len() == FEW_VIEWS {
            self.slots.reserve(USUAL_VIEWS - FEW_VIEWS);
        }
        self.slots.push(View::default());
        let room = self.slots.capacity();
        self.free.reserve(room);
        self.pending.reserve(room - self.pending.len().min(room));
        // A table that is over half full grows when entries come and go.
        (self.by_block).reserve(2 * room - self.by_block.len());
        self.slots.len() as u32 - 1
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

    /// Notes that a chunk in which `moving` differed from the baseline is going out.
    #[inline(always)]
    pub fn dispatch(&mut self, index: u32, capture: &Capture, moving: u64) -> SentChunk {
        let (view, frame) = (&mut self.slots[index as usize], capture.frame);
        let current = capture.blocks[view.block].history.current_id();
        let versions = [
            current,
            if moving == 0 {
                current
            } else {
                view.base.versions[0]
            },
        ];
        self.busy += usize::from(view.in_flight == 0);
        let (mask, span) = (view.mask, view.age(frame));
        if mask == 0 {
            // The client frees what it has of the block when it reads this.
            view.drop_baseline(frame);
        }
        let since_last = (frame - view.last_sent).min(64) as u32;
        view.held =
            view.held.unbounded_shl(since_last) | 1 | 1u64.unbounded_shl(span.min(64) as u32);
        (view.last_sent, view.in_flight, view.sent) = (frame, view.in_flight + 1, mask);
        let priority = view.priority;
        view.clear_pending();
        SentChunk {
            view: index,
            priority,
            dirty_since: view.dirty_since,
            state: SentState {
                frame,
                mask,
                moving,
                span,
                versions,
            },
        }
    }

    /// Takes in a chunk's acknowledgement, or its loss. Only the first moves a baseline.
    #[inline(always)]
    pub fn resolve(&mut self, chunk: &SentChunk, acknowledged: bool, frame: FrameNumber) {
        let (view, sent) = (&mut self.slots[chunk.view as usize], &chunk.state);
        view.in_flight -= 1;
        if view.in_flight == 0 {
            (self.busy, view.held) = (self.busy - 1, 0);
        }
        if acknowledged {
            view.losses = 0;
            if sent.frame >= view.floor && view.base.frame < sent.frame {
                view.base = if sent.mask == 0 {
                    SentState::default()
                } else {
                    *sent
                };
                if sent.span != 0 {
                    // Later chunks have no older baseline than this one had.
                    let oldest = view.last_sent - sent.frame + sent.span;
                    view.held &= u64::MAX >> (63 - oldest.min(63));
                }
            }
        } else {
            view.losses += 1;
            if view.losses >= MAX_LOSSES {
                view.drop_baseline(frame);
            }
            if view.last_sent == sent.frame {
                self.schedule(chunk.view, frame, FrameNumber::NONE);
                let view = &mut self[chunk.view];
                view.dirty_since = chunk.dirty_since;
                // All of it would let a burst of losses push what is near aside.
                view.priority += chunk.priority / 2.0;
            }
        }
        self.free_if_done(chunk.view);
    }

    /// Names the versions that its views need of the blocks that this frame touched.
    pub fn report(&self, capture: &Capture, needs: &mut Needs) {
        let (frame, changed) = (capture.frame, capture.blocks.changed());
        if changed.len() < self.len() {
            let views = changed.iter().filter_map(|&block| self.find(block));
            views.for_each(|view| view.report(frame, needs));
        } else {
            let views = self
                .iter()
                .filter(|view| capture.blocks[view.block].is_touched(frame));
            views.for_each(|view| view.report(frame, needs));
        }
    }

    /// Drops the baselines from before `frame` that keep an old version alive.
    pub fn forget_before(&mut self, capture: &Capture, frame: FrameNumber) {
        for view in &mut self.slots {
            let block = &capture.blocks[view.block];
            if view.has_baseline()
                && view.base.frame < frame
                && (view.born != block.born || view.base.oldest() < block.history.changed_at())
            {
                view.drop_baseline(view.floor.max(view.base.frame + 1));
            }
        }
    }

    /// Whether neither has a pending view, and both behave alike from here on.
    pub fn equals(&self, other: &Self, oldest: FrameNumber) -> bool {
        let mut pairs = self.slots.iter().zip(&other.slots);
        self.pending.is_empty()
            && other.pending.is_empty()
            && (self.slots.len(), &self.free) == (other.slots.len(), &other.free)
            && pairs.all(|(a, b)| a.equals(b, oldest))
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
