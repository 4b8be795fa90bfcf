//! Which zones an observer can see into, kept between frames.

use bitvec::vec::BitVec;

use super::frame::Frame;
use crate::capture::Place;
use crate::interest::{ViewerState, ZoneVisibility};

#[derive(Debug, Default, Clone)]
pub(super) struct Coverage {
    /// The generation of the zones that it is for; nothing before the first frame.
    generation: Option<u64>,
    zones: Vec<ZoneVisibility>,
    /// The zones that are visible, wholly or where they are near.
    open: BitVec,
    /// How many are seen only where they are near.
    near: usize,
    /// The blocks in view, in order, whose masks change when the observer moves.
    pub nearby: Vec<u32>,
    /// By block, in order, the slots whose roots are in view.
    with_roots: Vec<(u32, u64)>,
}

impl Coverage {
    pub fn is_evaluated(&self) -> bool {
        self.generation.is_some()
    }

    pub fn reset(&mut self) {
        self.generation = None;
    }

    /// Whether what the observer sees depends on where it stands.
    pub fn is_local(&self) -> bool {
        self.near > 0
    }

    #[inline(always)]
    pub fn of(&self, zone: u32) -> ZoneVisibility {
        (self.zones.get(zone as usize).copied()).unwrap_or(ZoneVisibility::Hidden)
    }

    pub fn has_descendants(&self) -> bool {
        !self.with_roots.is_empty()
    }

    /// The slots of a block whose roots are in view.
    pub fn with_roots(&self, block: u32) -> u64 {
        let found = self
            .with_roots
            .binary_search_by_key(&block, |&(block, _)| block);
        found.map_or(0, |index| self.with_roots[index].1)
    }

    /// Takes the descendants of the roots in view. Adds their blocks, and the last frame's, to
    /// `blocks`.
    pub fn set_descendants(&mut self, places: impl Iterator<Item = Place>, blocks: &mut Vec<u32>) {
        blocks.extend(self.with_roots.drain(..).map(|(block, _)| block));
        self.with_roots
            .extend(places.map(|place| (place.block(), place.bit())));
        self.with_roots.sort_unstable();
        self.with_roots.dedup_by(|next, kept| {
            let is_same_block = next.0 == kept.0;
            kept.1 |= if is_same_block { next.1 } else { 0 };
            is_same_block
        });
        blocks.extend(self.with_roots.iter().map(|&(block, _)| block));
    }

    pub fn open_zones(&self) -> impl Iterator<Item = u32> {
        self.open.iter_ones().map(|zone| zone as u32)
    }

    /// Evaluates the zones that came or went, or with `all` every one. Returns how many.
    pub fn update(&mut self, frame: &Frame<'_>, viewer: &ViewerState, all: bool) -> usize {
        let zones = &frame.capture.zones;
        let known = self.generation.replace(zones.generation()).filter(|_| !all);
        if let Some(replaced) = known.and_then(|generation| zones.replaced_since(generation)) {
            replaced
                .iter()
                .for_each(|&zone| self.evaluate(frame, viewer, zone));
            return replaced.len();
        }
        self.zones.clear();
        self.open.clear();
        self.near = 0;
        zones
            .numbers()
            .for_each(|zone| self.evaluate(frame, viewer, zone));
        zones.numbers().count()
    }

    fn evaluate(&mut self, frame: &Frame<'_>, viewer: &ViewerState, zone: u32) {
        let key = frame.capture.zones.get(zone).map(|(key, _)| key);
        let new = key.map_or(ZoneVisibility::Hidden, |key| {
            viewer.zone_visibility(frame.interest, key)
        });
        let old = self.of(zone);
        if new == old {
            return;
        }
        let len = self.zones.len().max(zone as usize + 1);
        self.zones.resize(len, ZoneVisibility::Hidden);
        self.open.resize(len, false);
        self.zones[zone as usize] = new;
        let is_open = matches!(new, ZoneVisibility::Visible | ZoneVisibility::WhereNear);
        self.open.set(zone as usize, is_open);
        self.near += usize::from(new == ZoneVisibility::WhereNear);
        self.near -= usize::from(old == ZoneVisibility::WhereNear);
    }
}
