//! The interest stage: a visibility mask for each block that the observer can see.

use super::detail::Detail;
use super::exceptions::Exceptions;
use super::frame::Frame;
use super::recipient::Recipient;
use super::state::ViewState;
use super::view::View;
use crate::capture::{Block, Place};
use crate::ids::FrameNumber;
use crate::interest::{ViewerChanges, ViewerState, ZoneVisibility};
use crate::prefetch::{prefetch, prefetch_bytes};
use crate::simd::{Simd, dispatch};

/// More blocks than this would push each other out of the cache before their turn.
const MAX_PREFETCHED: usize = 256;

/// One thread's buffers.
#[derive(Debug, Default)]
pub(super) struct InterestScratch {
    /// The blocks whose masks may have changed.
    candidates: Vec<u32>,
    /// The new slots, in order, of the entities in view that changed block.
    carried: Vec<Place>,
    inherited: Vec<Wait>,
    /// The blocks that are seen with their roots, whose turn comes after those.
    descendants: Vec<u32>,
}

/// What an entity brings into `block` from a view that was waiting to be sent.
#[derive(Debug)]
struct Wait {
    block: u32,
    due: FrameNumber,
    priority: f32,
}

pub(super) struct InterestStage<'a> {
    pub frame: &'a Frame<'a>,
    pub recipient: &'a Recipient,
    pub viewer: &'a ViewerState,
    pub detail: &'a Detail,
    pub exceptions: &'a mut Exceptions,
    pub state: &'a mut ViewState,
}

impl InterestStage<'_> {
    /// Returns how many zones, exceptions and blocks it looked at.
    pub fn run(&mut self, mut changes: ViewerChanges, scratch: &mut InterestScratch) -> usize {
        let InterestScratch {
            candidates,
            carried,
            inherited,
            descendants,
        } = scratch;
        changes.membership |= !self.state.coverage.is_evaluated();
        let zones = (self.state.coverage).update(self.frame, self.viewer, changes.membership);
        let has_policies = ViewerState::has_own_policies(self.frame.interest);
        candidates.clear();
        let exceptions =
            (self.exceptions).update(self.frame.capture, self.recipient.connection, candidates);
        self.find_candidates(changes, has_policies, candidates);
        if !candidates.is_sorted_by(|a, b| a < b) {
            candidates.sort_unstable();
            candidates.dedup();
        }
        let (capture, coverage) = (self.frame.capture, &self.state.coverage);
        let has_families = !capture.families.is_empty() || coverage.has_descendants();
        descendants.clear();
        if has_families {
            let waits = |block: &mut u32| {
                coverage.of(capture.blocks[*block].zone) == ZoneVisibility::WithRoot
            };
            descendants.extend(candidates.extract_if(.., waits));
        }
        self.prefetch(candidates);
        self.note_departures(carried, inherited);
        let is_local = self.state.coverage.is_local();
        let is_plain = !has_policies && !changes.membership && self.recipient.chosen.is_none();
        dispatch!(self.frame.instructions, |simd| {
            for (position, &block) in candidates.iter().enumerate() {
                if let Some(&next) = candidates.get(position + 2).filter(|_| is_local) {
                    self.frame.capture.blocks[next].positions.prefetch();
                }
                if !(is_plain && self.follow_whole_block(simd, block)) {
                    self.evaluate_block(simd, block, carried, changes);
                }
            }
        });
        if has_families {
            self.follow_roots(descendants, changes);
        }
        // An entity that has waited in one block must not wait again in the next.
        for Wait {
            block,
            due,
            priority,
        } in inherited.drain(..)
        {
            if let Some(index) = self.state.views.index_of(block)
                && let view = &mut self.state.views[index]
                && view.is_pending()
            {
                (view.due, view.priority) = (view.due.min(due), view.priority.max(priority));
            }
        }
        let nearby = &mut self.state.coverage.nearby;
        if !nearby.is_sorted_by(|a, b| a < b) {
            nearby.sort_unstable();
            nearby.dedup();
        }
        zones + exceptions + candidates.len() + descendants.len()
    }

    /// Evaluates `blocks`, and those with descendants of the roots that are in view or just were.
    #[cold]
    fn follow_roots(&mut self, blocks: &mut Vec<u32>, changes: ViewerChanges) {
        let (
            families,
            ViewState {
                views, coverage, ..
            },
        ) = (&self.frame.capture.families, &mut *self.state);
        let places = views
            .iter()
            .flat_map(|view| families.descendants(view.block, view.mask));
        coverage.set_descendants(places, blocks);
        blocks.sort_unstable();
        blocks.dedup();
        dispatch!(self.frame.instructions, |simd| for &block in &*blocks {
            // A block's number can have gone to another zone, which was evaluated already.
            if self
                .state
                .coverage
                .of(self.frame.capture.blocks[block].zone)
                == ZoneVisibility::WithRoot
                || self.frame.capture.blocks[block].occupied == 0
            {
                self.evaluate_block(simd, block, &[], changes);
            }
        });
    }

    fn find_candidates(
        &mut self,
        changes: ViewerChanges,
        has_policies: bool,
        found: &mut Vec<u32>,
    ) {
        let Frame {
            capture, interest, ..
        } = *self.frame;
        let ViewState {
            coverage, views, ..
        } = &mut *self.state;
        let everything = changes.membership || has_policies;
        let all_near = everything || changes.position;
        for (number, (key, zone)) in coverage
            .open_zones()
            .filter_map(|n| Some((n, capture.zones.get(n)?)))
        {
            if coverage.of(number) == ZoneVisibility::WhereNear {
                if all_near || !zone.changed.is_empty() {
                    (self.viewer.areas(interest, key)).for_each(|area| zone.search(&area, found));
                }
            } else if everything {
                found.extend(&zone.blocks);
            } else {
                found.extend(&zone.changed);
            }
        }
        coverage.nearby.retain(|&block| {
            let is_due = all_near || capture.blocks[block].is_touched(capture.frame);
            found.extend(is_due.then_some(block));
            !is_due
        });
        if changes.membership {
            found.extend(views.iter().map(|view| view.block));
        }
    }

    fn prefetch(&self, candidates: &[u32]) {
        let (blocks, views) = (&self.frame.capture.blocks, &self.state.views);
        // A pass over most views reads them in order, which needs no hints.
        let is_local = self.state.coverage.is_local();
        if !is_local && candidates.len() * 2 >= views.len() || candidates.len() > MAX_PREFETCHED {
            return;
        }
        for &number in candidates {
            prefetch_bytes(&blocks[number], Block::OBSERVED_BYTES);
            if !is_local {
                views.find(number).inspect(|view| prefetch(*view));
            }
        }
    }

    /// Notes the entities in view that changed block, which the client must not take for gone.
    fn note_departures(&mut self, carried: &mut Vec<Place>, inherited: &mut Vec<Wait>) {
        let Frame {
            capture, interest, ..
        } = *self.frame;
        let ViewState {
            views,
            retained,
            join,
            ..
        } = &mut *self.state;
        let by_chunk = !self.recipient.takes_whole_ticks();
        carried.clear();
        let mut note = |view: &View, from: Place, id| {
            if view.mask & from.bit() == 0 {
                return;
            }
            if interest.margin > 0.0 {
                carried.extend(capture.place(id));
            }
            if by_chunk && view.is_pending() {
                inherited.extend(capture.place(id).map(|place| Wait {
                    block: place.block(),
                    due: view.due,
                    priority: view.priority,
                }));
            }
            let (is_sent, for_join) = (view.sent & from.bit() != 0, join.awaits(view.block));
            if by_chunk && (is_sent || for_join) {
                retained.note_move(id, from, is_sent, for_join, capture.frame);
            }
        };
        let departures = capture.blocks.departures();
        if departures.len() < views.len() {
            for &(from, id) in departures {
                views
                    .find(from.block())
                    .inspect(|view| note(view, from, id));
            }
        } else if !departures.is_empty() {
            let has_left = |view: &&View| {
                capture.blocks[view.block].changes(capture.frame).departed & view.mask != 0
            };
            for view in views.iter().filter(has_left) {
                (capture.blocks.departures_from(view.block))
                    .for_each(|(from, id)| note(view, from, id));
            }
        }
        carried.sort_unstable();
    }

    /// The common case of `evaluate_block`: all of a block stays in view, and nothing came or went.
    #[inline(always)]
    fn follow_whole_block(&mut self, simd: impl Simd, number: u32) -> bool {
        let block = &self.frame.capture.blocks[number];
        let is_open = self.state.coverage.of(block.zone) == ZoneVisibility::Visible;
        if !is_open || block.occupied == 0 || block.changes(self.frame.number()).arrived != 0 {
            return false;
        }
        let Some(index) = self.state.views.index_of(number) else {
            return false;
        };
        let view = &self.state.views[index];
        if view.mask != block.occupied
            || view.born != block.born
            || self.exceptions.of(number).is_some()
        {
            return false;
        }
        self.schedule_changes(simd, index, block);
        true
    }

    #[inline(always)]
    fn evaluate_block(
        &mut self,
        simd: impl Simd,
        number: u32,
        carried: &[Place],
        changes: ViewerChanges,
    ) {
        let (block, now) = (&self.frame.capture.blocks[number], self.frame.number());
        let index = self.state.views.index_of(number);
        let before = index.map_or(0, |index| self.state.views[index].mask);
        let mask = self.mask_of(simd, number, before, carried);
        if mask == 0 && before == 0 {
            return;
        }
        let index = index.unwrap_or_else(|| self.state.views.insert(number));
        let (view, arrived) = (&mut self.state.views[index], block.changes(now).arrived);
        // Its team may have changed, and with that what is revealed to it.
        let is_doubtful = !block.layout.audiences.is_empty() && (changes.membership || before == 0);
        let mut is_reshaped = false;
        if mask != 0 && (view.born != block.born || is_doubtful) {
            let shape = self.recipient.shape(self.frame.registry, &block.layout);
            is_reshaped = view.born != block.born
                || view
                    .shape
                    .as_ref()
                    .is_none_or(|old| old.parts != shape.parts);
            if is_reshaped {
                (view.born, view.shape) = (block.born, Some(shape));
                view.drop_baseline(now);
            }
        }
        view.mask = mask;
        view.sent &= mask & !arrived;
        if mask != before || arrived & mask != 0 || is_reshaped {
            view.reshaped = true;
            let due = self.due_by_band(simd, index, block);
            return self.state.views.schedule(index, now, due);
        }
        self.schedule_changes(simd, index, block);
    }

    #[inline(always)]
    fn schedule_changes(&mut self, simd: impl Simd, index: u32, block: &Block) {
        let (view, now) = (&self.state.views[index], self.frame.number());
        let Some(shape) = &view.shape else { return };
        if let Some(interval) = block.interval_of_changes(now, shape, view.mask) {
            let due = match self.recipient.takes_whole_ticks() {
                true => FrameNumber::NONE,
                false => {
                    (view.last_sent + u64::from(interval)).max(self.due_by_band(simd, index, block))
                }
            };
            self.state.views.schedule(index, now, due);
        }
    }

    /// The frame that a view's changes wait for, as it is far away.
    #[inline(always)]
    fn due_by_band(&self, simd: impl Simd, index: u32, block: &Block) -> FrameNumber {
        let (view, now, bands) = (
            &self.state.views[index],
            self.frame.number(),
            self.detail.bands(),
        );
        if bands.is_empty()
            || self.recipient.takes_whole_ticks()
            || view.last_sent == FrameNumber::NONE
            || view.mask == 0
            || self.detail.priority_in(view.block, view.mask).1 >= 1.0
            || (self.exceptions.of(view.block)).is_some_and(|slots| slots.shown & view.mask != 0)
        {
            return FrameNumber::NONE;
        }
        // Quadrants take turns, which spreads the bytes over ticks. Finer turns would cost more:
        // a block goes in the turn of each block that it took an entity from, too.
        let ticks = u64::from(self.viewer.band(simd, bands, block, view.mask));
        let quadrant = self
            .viewer
            .quadrant(block, view.mask.trailing_zeros() as usize);
        now + (ticks - 1 - (now.0 + quadrant * ticks / 4) % ticks)
    }

    /// `before` is the mask of the last frame.
    #[inline(always)]
    fn mask_of(&mut self, simd: impl Simd, number: u32, before: u64, carried: &[Place]) -> u64 {
        let Frame {
            capture, interest, ..
        } = *self.frame;
        let block = &capture.blocks[number];
        if block.occupied == 0 {
            return 0;
        }
        let zone = self.state.coverage.of(block.zone);
        let mut mask = match zone {
            ZoneVisibility::Hidden => 0,
            ZoneVisibility::Visible => block.occupied,
            ZoneVisibility::WithRoot => self.state.coverage.with_roots(number) & block.occupied,
            ZoneVisibility::WhereNear => {
                let mut in_view = before & !block.changes(capture.frame).arrived;
                let first = carried.partition_point(|place| place.block() < number);
                for place in carried[first..]
                    .iter()
                    .take_while(|place| place.block() == number)
                {
                    in_view |= place.bit();
                }
                self.viewer.near(simd, interest, block, in_view)
            }
        };
        if ViewerState::has_own_policies(interest) && capture.zones.key(block.zone).shown.is_none()
        {
            mask = self.viewer.filter(self.frame.view(), block, mask, before);
        }
        if let Some(slots) = self.exceptions.of(number) {
            mask = (mask & !slots.hidden | slots.shown) & block.occupied;
        }
        if self.recipient.chosen.is_some() {
            mask = self.recipient.with_chosen(block, mask);
        }
        if zone == ZoneVisibility::WhereNear && mask != 0 {
            self.state.coverage.nearby.push(number);
        }
        mask
    }
}
