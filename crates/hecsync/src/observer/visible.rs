//! The interest stage: a visibility mask for each block that the observer can see.

use hecs::Entity;

use super::view::View;
use super::visibility_cache::{Exceptions, VisibilityCache};
use super::{Frame, Observer};
use crate::capture::{Block, Capture, Place};
use crate::delivery::Delivery;
use crate::ids::FrameNumber;
use crate::interest::{ViewerState, Viewpoint, WorldView, ZoneVisibility};
use crate::prefetch::prefetch;
use crate::schema::NetId;

/// More blocks than this would push each other out of the cache before their turn.
const MAX_PREFETCHED: usize = 256;

impl Observer {
    fn update_viewer(&mut self, view: WorldView<'_>) -> bool {
        let player = self.player.map(Viewpoint::entity);
        let from = if self.viewpoints.is_empty() {
            player.as_slice()
        } else {
            &self.viewpoints
        };
        self.viewer.update(view, from)
    }

    /// Whether the observer sees an entity that may not have been captured yet.
    pub fn would_see(&mut self, view: WorldView<'_>, entity: Entity, id: NetId) -> bool {
        let capture = view.capture;
        if capture.meta(id).owner == Some(self.connection) {
            return true;
        }
        if let Some(place) = capture
            .place(id)
            .filter(|_| self.visibility.generation.is_some())
        {
            return self.sees(place);
        }
        self.visibility.viewer_changed |= self.update_viewer(view);
        self.overrides
            .get(&id)
            .copied()
            .unwrap_or_else(|| self.viewer.sees(view, entity))
    }

    pub fn update_interest(&mut self, frame: &Frame<'_>) {
        if !self.ready && self.views.len() == 0 {
            self.visibility.generation = None;
            return;
        }
        self.note_called_entities(frame);
        let Frame {
            capture, interest, ..
        } = *frame;
        let rescan = self.update_viewer(frame.view())
            | std::mem::take(&mut self.visibility.viewer_changed)
            | self.visibility.generation.is_none();
        self.visibility.stale = false;
        if rescan || self.visibility.generation != Some(capture.zones.generation()) {
            self.evaluate_zones(frame);
        }
        self.collect_exceptions(capture);

        let everything = rescan || ViewerState::has_own_policies(interest);
        let mut candidates = std::mem::take(&mut self.visibility.candidates);
        for number in self
            .visibility
            .open_zones
            .iter_ones()
            .map(|zone| zone as u32)
        {
            let zone = &capture.zones[number];
            if self.visibility.zones[number as usize] == ZoneVisibility::WhereNear {
                let areas = self.viewer.areas(interest, capture.zones.key(number));
                areas.for_each(|area| zone.search(&area, &mut candidates));
            } else {
                candidates.extend(if everything {
                    &zone.blocks
                } else {
                    &zone.changed
                });
            }
        }
        candidates.append(&mut self.visibility.volatile);
        candidates.extend(self.visibility.exceptions.keys());
        if rescan {
            candidates.extend(self.views.iter().map(|view| view.block));
        }
        if self.visibility.is_local {
            candidates.sort_unstable();
            candidates.dedup();
        }
        // A pass over most views reads them in order, which needs no hints.
        let is_scattered = self.visibility.is_local || candidates.len() * 2 < self.views.len();
        if is_scattered && candidates.len() <= MAX_PREFETCHED {
            self.prefetch_candidates(capture, &candidates);
        }
        let is_plain = !everything && self.visibility.exceptions.is_empty();
        for block in candidates.drain(..) {
            if !(is_plain && self.follow_whole_block(frame, block)) {
                self.evaluate_block(frame, block);
            }
        }
        self.visibility.candidates = candidates;
        // A block without a view cannot note that it was evaluated, so it may have been twice.
        self.visibility.volatile.sort_unstable();
        self.visibility.volatile.dedup();
    }

    fn prefetch_candidates(&self, capture: &Capture, candidates: &[u32]) {
        for &number in candidates {
            self.views.find(number).inspect(|view| prefetch(*view));
            prefetch(&capture.blocks[number as usize].positions);
            prefetch(&capture.blocks[number as usize].current);
        }
        if self.visibility.is_local {
            for block in candidates
                .iter()
                .map(|&number| &capture.blocks[number as usize])
            {
                block.prefetch_header();
                prefetch(&block.positions[..]);
            }
        }
    }

    fn evaluate_zones(&mut self, frame: &Frame<'_>) {
        let visibility = &mut self.visibility;
        visibility.generation = Some(frame.capture.zones.generation());
        visibility.zones.clear();
        for (number, key) in frame.capture.zones.keys() {
            (visibility.zones).resize(number as usize, ZoneVisibility::Hidden);
            visibility
                .zones
                .push(self.viewer.zone_visibility(frame.interest, key));
        }
        let is_open = visibility
            .zones
            .iter()
            .map(|&zone| zone != ZoneVisibility::Hidden);
        visibility.open_zones.clear();
        visibility.open_zones.extend(is_open);
        visibility.is_local = visibility.zones.contains(&ZoneVisibility::WhereNear);
    }

    fn collect_exceptions(&mut self, capture: &Capture) {
        let VisibilityCache {
            exceptions, moved, ..
        } = &mut self.visibility;
        moved.clear();
        let by_chunk = self.delivery == Delivery::Latest;
        let mut note_departures = |view: &View| {
            let departures = capture.blocks[view.block as usize].departures.iter();
            for &(slot, id) in departures.filter(|(slot, _)| view.mask >> slot & 1 != 0) {
                moved.push(id);
                let (is_sent, for_join) =
                    (view.sent >> slot & 1 != 0, self.join.awaits(view.block));
                if by_chunk && (is_sent || for_join) {
                    let from = Place::new(view.block, slot);
                    (self.retained).note_move(id, from, is_sent, for_join, capture.frame);
                }
            }
        };
        if capture.departed.len() < self.views.len() {
            let views = capture
                .departed
                .iter()
                .filter_map(|&block| self.views.find(block));
            views.for_each(&mut note_departures);
        } else if !capture.departed.is_empty() {
            self.views.iter().for_each(&mut note_departures);
        }

        exceptions.clear();
        let mut except = |id: NetId, field: fn(&mut Exceptions) -> &mut u64| {
            if let Some(place) = capture.place(id) {
                *field(exceptions.entry(place.block()).or_default()) |= place.bit();
            }
        };
        moved.iter().for_each(|&id| except(id, |e| &mut e.carried));
        capture
            .owned(self.connection)
            .for_each(|id| except(id, |e| &mut e.shown));
        self.overrides.retain(|&id, &mut shown| {
            except(
                id,
                if shown {
                    |e| &mut e.shown
                } else {
                    |e| &mut e.hidden
                },
            );
            capture.handle(id).is_some()
        });
    }

    /// The common case of `evaluate_block`: all of a block stays in view, and nothing came or went.
    #[inline(always)]
    fn follow_whole_block(&mut self, frame: &Frame<'_>, number: u32) -> bool {
        let block = &frame.capture.blocks[number as usize];
        let is_open = block.occupied != 0
            && self.visibility.zones[block.zone as usize] == ZoneVisibility::Visible;
        if !is_open || block.arrived != 0 {
            return false;
        }
        let Some(index) = self.views.index_of(number) else {
            return false;
        };
        let view = &self.views[index];
        if view.mask != block.occupied || view.born != block.born {
            return false;
        }
        self.schedule_changes(frame, index, block);
        true
    }

    #[inline(never)]
    fn evaluate_block(&mut self, frame: &Frame<'_>, number: u32) {
        let block = &frame.capture.blocks[number as usize];
        let index = self.views.index_of(number);
        let view = index.map(|index| &self.views[index]);
        if view.is_some_and(|view| view.evaluated_at == frame.number()) {
            return;
        }
        let before = view.map_or(0, |view| view.mask);
        let mask = self.mask_of(frame, number, block, before);
        if mask == 0 && before == 0 {
            return;
        }
        let index = index.unwrap_or_else(|| self.views.insert(number));
        let view = &mut self.views[index];
        if mask != 0 && view.born != block.born {
            view.born = block.born;
            view.shape = Some(block.layout.shape(
                frame.registry,
                self.connection,
                self.subset.as_deref(),
            ));
            view.drop_baseline(frame.number());
        }
        (view.mask, view.evaluated_at) = (mask, frame.number());
        view.sent &= mask & !block.arrived;
        if mask != before || block.arrived & mask != 0 {
            view.reshaped = true;
            return self
                .views
                .schedule(index, frame.number(), FrameNumber::NONE);
        }
        self.schedule_changes(frame, index, block);
    }

    #[inline(always)]
    fn schedule_changes(&mut self, frame: &Frame<'_>, index: u32, block: &Block) {
        let view = &self.views[index];
        if let Some(interval) =
            (view.shape.as_ref()).and_then(|shape| block.interval_of_changes(shape, view.mask))
        {
            let due = if self.delivery == Delivery::Latest {
                view.last_sent + u64::from(interval)
            } else {
                FrameNumber::NONE
            };
            self.views.schedule(index, frame.number(), due);
        }
    }

    #[inline]
    fn mask_of(&mut self, frame: &Frame<'_>, number: u32, block: &Block, before: u64) -> u64 {
        if block.occupied == 0 {
            return 0;
        }
        let Frame {
            capture, interest, ..
        } = *frame;
        let exceptions = self.visibility.exceptions.get(&number).copied();
        let zone = self.visibility.zones[block.zone as usize];
        let mut mask = match zone {
            ZoneVisibility::Hidden => 0,
            ZoneVisibility::Visible => block.occupied,
            ZoneVisibility::WhereNear => {
                let in_view = before & !block.arrived | exceptions.map_or(0, |e| e.carried);
                self.viewer
                    .near(interest, capture.zones.key(block.zone), block, in_view)
            }
        };
        if ViewerState::has_own_policies(interest) && capture.zones.key(block.zone).shown.is_none()
        {
            mask = self.viewer.filter(frame.view(), block, mask, before);
        }
        if let Some(exceptions) = exceptions {
            mask = mask & !exceptions.hidden | exceptions.shown;
        }
        if exceptions.is_some() || zone == ZoneVisibility::WhereNear && mask != 0 {
            self.visibility.volatile.push(number);
        }
        mask
    }
}
