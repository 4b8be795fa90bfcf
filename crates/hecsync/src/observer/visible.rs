//! The interest stage: a visibility mask for each block that the observer can see.

use hecs::{Entity, World};
use rustc_hash::FxHashMap;

use super::{Frame, Observer};
use crate::capture::{Block, Capture};
use crate::delivery::Delivery;
use crate::interest::{Interest, Outlook, Verdict, Viewpoint};
use crate::prefetch::prefetch;
use crate::schema::NetId;

/// More blocks than this would push each other out of the cache before their turn.
const MAX_PREFETCHED: usize = 256;

/// Slots of one block that are judged otherwise than the policies say.
#[derive(Debug, Default, Clone, Copy)]
struct Exceptions {
    shown: u64,
    hidden: u64,
    /// In view before they came here from another block.
    carried: u64,
}

#[derive(Debug, Default)]
pub(super) struct Sight {
    /// Whether the observer's settings changed since the last frame.
    pub stale: bool,
    /// The generation of the zones that the verdicts are for; nothing before the first frame.
    generation: Option<u64>,
    /// The outlook changed between two frames, so the next must judge every block.
    outlook_changed: bool,
    verdicts: Vec<Verdict>,
    open_zones: Vec<u32>,
    exceptions: FxHashMap<u32, Exceptions>,
    candidates: Vec<u32>,
    /// The blocks whose masks can change although the blocks do not.
    volatile: Vec<u32>,
    /// The entities in view that changed block in this frame.
    pub moved: Vec<NetId>,
}

impl Sight {
    /// Whether what it sees depends on where it stands.
    pub fn is_local(&self) -> bool {
        self.open_zones
            .iter()
            .any(|&zone| self.verdicts[zone as usize] == Verdict::WhereNear)
    }
}

impl Observer {
    fn update_outlook(&mut self, interest: &Interest, capture: &Capture, world: &World) -> bool {
        let player = self.player.map(Viewpoint::entity);
        let from = if self.viewpoints.is_empty() {
            player.as_slice()
        } else {
            &self.viewpoints
        };
        self.outlook.update(interest, capture, world, from)
    }

    /// Whether the observer sees an entity that may not have been captured yet.
    pub fn would_see(
        &mut self,
        interest: &Interest,
        capture: &Capture,
        world: &World,
        entity: Entity,
        id: NetId,
    ) -> bool {
        if capture.meta(id).owner == Some(self.connection) {
            return true;
        }
        if let Some(place) = capture
            .place(id)
            .filter(|_| self.sight.generation.is_some())
        {
            return self.sees(place);
        }
        self.sight.outlook_changed |= self.update_outlook(interest, capture, world);
        self.manual
            .get(&id)
            .copied()
            .unwrap_or_else(|| self.outlook.sees(interest, capture, world, entity))
    }

    pub fn look(&mut self, frame: &Frame<'_>) {
        if !self.ready && self.views.len() == 0 {
            self.sight.generation = None;
            return;
        }
        self.note_who_saw_subjects(frame);
        let Frame {
            capture, interest, ..
        } = *frame;
        let rescan = self.update_outlook(interest, capture, frame.world)
            | std::mem::take(&mut self.sight.outlook_changed)
            | self.sight.generation.is_none();
        self.sight.stale = false;
        if rescan || self.sight.generation != Some(capture.zones.generation()) {
            self.judge_zones(frame);
        }
        self.collect_exceptions(capture);

        let everything = rescan || Outlook::has_own_policies(interest);
        let mut candidates = std::mem::take(&mut self.sight.candidates);
        for &number in &self.sight.open_zones {
            let zone = &capture.zones[number];
            if self.sight.verdicts[number as usize] == Verdict::WhereNear {
                let areas = self.outlook.areas(interest, capture.zones.key(number));
                areas.for_each(|area| zone.search(&area, &mut candidates));
            } else {
                candidates.extend(if everything {
                    &zone.blocks
                } else {
                    &zone.changed
                });
            }
        }
        candidates.append(&mut self.sight.volatile);
        candidates.extend(self.sight.exceptions.keys());
        if rescan {
            candidates.extend(self.views.iter().map(|view| view.block));
        }
        if self.sight.is_local() {
            candidates.sort_unstable();
            candidates.dedup();
        }
        // A pass over most views reads them in order, which needs no hints.
        let is_scattered = self.sight.is_local() || candidates.len() * 2 < self.views.len();
        if is_scattered && candidates.len() <= MAX_PREFETCHED {
            self.prefetch_candidates(capture, &candidates);
        }
        let is_plain = !everything && self.sight.exceptions.is_empty();
        for block in candidates.drain(..) {
            if !(is_plain && self.follow_whole_block(frame, block)) {
                self.judge_block(frame, block);
            }
        }
        self.sight.candidates = candidates;
        // A block without a view cannot note that it was judged, so it may have been twice.
        self.sight.volatile.sort_unstable();
        self.sight.volatile.dedup();
    }

    fn prefetch_candidates(&self, capture: &Capture, candidates: &[u32]) {
        for &number in candidates {
            self.views.find(number).inspect(|view| prefetch(*view));
            prefetch(&capture.blocks[number as usize].positions);
            prefetch(&capture.blocks[number as usize].current);
        }
        if self.sight.is_local() {
            for block in candidates
                .iter()
                .map(|&number| &capture.blocks[number as usize])
            {
                block.prefetch_header();
                prefetch(&block.positions[..]);
            }
        }
    }

    fn judge_zones(&mut self, frame: &Frame<'_>) {
        let sight = &mut self.sight;
        sight.generation = Some(frame.capture.zones.generation());
        sight.verdicts.clear();
        sight.open_zones.clear();
        for (number, key) in frame.capture.zones.keys() {
            let verdict = self.outlook.verdict(frame.interest, key);
            sight.verdicts.resize(number as usize, Verdict::Hidden);
            sight.verdicts.push(verdict);
            sight
                .open_zones
                .extend((verdict != Verdict::Hidden).then_some(number));
        }
    }

    fn collect_exceptions(&mut self, capture: &Capture) {
        let Sight {
            exceptions, moved, ..
        } = &mut self.sight;
        moved.clear();
        let mut note_departures = |block: u32, mask: u64| {
            let departures = capture.blocks[block as usize].departures.iter();
            moved.extend(
                departures
                    .filter(|(slot, _)| mask >> slot & 1 != 0)
                    .map(|&(_, id)| id),
            );
        };
        if capture.departed.len() < self.views.len() {
            let views = capture
                .departed
                .iter()
                .filter_map(|&block| self.views.find(block));
            views.for_each(|view| note_departures(view.block, view.mask));
        } else if !capture.departed.is_empty() {
            self.views
                .iter()
                .for_each(|view| note_departures(view.block, view.mask));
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
        self.manual.retain(|&id, &mut shown| {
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

    /// The common case of `judge_block`: all of a block stays in view, and nothing came or went.
    #[inline(always)]
    fn follow_whole_block(&mut self, frame: &Frame<'_>, number: u32) -> bool {
        let block = &frame.capture.blocks[number as usize];
        let is_open =
            block.occupied != 0 && self.sight.verdicts[block.zone as usize] == Verdict::Visible;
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
    fn judge_block(&mut self, frame: &Frame<'_>, number: u32) {
        let block = &frame.capture.blocks[number as usize];
        let index = self.views.index_of(number);
        let view = index.map(|index| &self.views[index]);
        if view.is_some_and(|view| view.judged_at == frame.number()) {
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
        (view.mask, view.judged_at) = (mask, frame.number());
        if mask != before || block.arrived & mask != 0 {
            view.reshaped = true;
            return self.views.schedule(index, frame.number(), 0);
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
                0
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
        let exceptions = self.sight.exceptions.get(&number).copied();
        let verdict = self.sight.verdicts[block.zone as usize];
        let mut mask = match verdict {
            Verdict::Hidden => 0,
            Verdict::Visible => block.occupied,
            Verdict::WhereNear => {
                let in_view = before & !block.arrived | exceptions.map_or(0, |e| e.carried);
                self.outlook
                    .near(interest, capture.zones.key(block.zone), block, in_view)
            }
        };
        if Outlook::has_own_policies(interest) && capture.zones.key(block.zone).shown.is_none() {
            mask = self
                .outlook
                .filter(interest, capture, frame.world, block, mask);
        }
        if let Some(exceptions) = exceptions {
            mask = mask & !exceptions.hidden | exceptions.shown;
        }
        if exceptions.is_some() || verdict == Verdict::WhereNear && mask != 0 {
            self.sight.volatile.push(number);
        }
        mask
    }
}
