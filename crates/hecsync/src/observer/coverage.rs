//! Which zones an observer can see into, kept between frames.

use bitvec::vec::BitVec;

use super::frame::Frame;
use crate::interest::{ViewerState, ZoneVisibility};

#[derive(Debug, Default, Clone)]
pub(super) struct Coverage {
    /// The generation of the zones that it is for; nothing before the first frame.
    generation: Option<u64>,
    zones: Vec<ZoneVisibility>,
    /// The zones that are not hidden.
    open: BitVec,
    /// How many are seen only where they are near.
    near: usize,
    /// The blocks in view, in order, whose masks change when the observer moves.
    pub nearby: Vec<u32>,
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
        self.open.set(zone as usize, new != ZoneVisibility::Hidden);
        self.near += usize::from(new == ZoneVisibility::WhereNear);
        self.near -= usize::from(old == ZoneVisibility::WhereNear);
    }
}
