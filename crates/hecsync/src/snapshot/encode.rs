//! Writes one chunk. The result depends on nothing but the slots it shows.

use super::shape::{Part, Shape};
use super::version::Version;
use super::{lane, subset};
use crate::bits::{BitWriter, ones};
use crate::ids::FrameNumber;
use crate::simd::{InstructionSet, Prediction, Simd, dispatch};

/// The chunk that an observer has acknowledged.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Baseline<'a> {
    pub frame: FrameNumber,
    pub mask: u64,
    pub version: &'a Version,
    /// The slots that differed from that chunk's own baseline.
    pub moving: u64,
    /// That earlier baseline, and how many frames before this one it was.
    pub before: Option<(&'a Version, u64)>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Chunk<'a> {
    pub frame: FrameNumber,
    pub shape: &'a Shape,
    pub version: &'a Version,
    /// The frame of each lane's last change, which saves comparing those at rest.
    pub changed_at: &'a [FrameNumber],
    pub mask: u64,
    pub baseline: Option<Baseline<'a>>,
}

/// Scratch space, and what the last chunk turned out to hold.
#[derive(Debug, Default)]
pub(crate) struct Encoder {
    pub instructions: InstructionSet,
    lane_changes: Vec<u64>,
    blob_changes: Vec<u64>,
    /// The slots that differ from the baseline.
    pub moving: u64,
    /// Whether anything at all differs from it.
    pub differs: bool,
    /// The bits spent on each part of the shape.
    pub part_bits: Vec<u32>,
}

impl Encoder {
    pub fn encode(&mut self, chunk: &Chunk<'_>, out: &mut BitWriter) {
        dispatch!(self.instructions, |simd| encode(simd, self, chunk, out));
    }

    /// Writes the chunk that says that nothing of a block is visible. It has no baseline.
    pub fn encode_empty(out: &mut BitWriter) {
        out.flag(false);
    }

    /// Finds which lanes and blobs of the kept slots changed.
    #[inline(always)]
    fn compare(&mut self, simd: impl Simd, chunk: &Chunk<'_>, base: &Baseline<'_>, kept: u64) {
        let (now, then) = (chunk.version, base.version);
        self.lane_changes.resize(now.lanes.len(), 0);
        self.blob_changes.resize(now.blobs.len(), 0);
        for part in &chunk.shape.parts {
            for lane in part.lanes.clone() {
                self.lane_changes[lane] = lane_change(simd, chunk, base, lane) & kept;
                self.moving |= self.lane_changes[lane];
            }
            for blob in part.blobs.clone() {
                let changed =
                    ones(kept).filter(|&s| !now.blobs[blob][s].same(&then.blobs[blob][s]));
                self.blob_changes[blob] = changed.fold(0, |mask, slot| mask | 1 << slot);
                self.moving |= self.blob_changes[blob];
            }
        }
    }

    /// Says which slots get residuals: those that moved last time, all, or an exact set.
    #[inline(always)]
    fn put_active(&self, simd: impl Simd, out: &mut BitWriter, moved: u64, kept: u64) -> u64 {
        let lanes = self
            .lane_changes
            .iter()
            .filter(|&&changes| changes != 0)
            .count() as u32;
        let idle_cost = |slots: u64| (slots & !self.moving).count_ones() * (2 * lanes + 1);
        let exact_cost = 2 + subset::cost((self.moving ^ moved).count_ones(), kept.count_ones());
        if self.moving & !moved == 0 && idle_cost(moved) < exact_cost {
            out.flag(false);
            moved
        } else if 2 + idle_cost(kept) <= exact_cost {
            out.put(0b01, 2);
            kept
        } else {
            out.put(0b11, 2);
            subset::put(simd, out, self.moving ^ moved, kept);
            self.moving
        }
    }

    #[inline(always)]
    fn put_changes(
        &mut self,
        simd: impl Simd,
        out: &mut BitWriter,
        chunk: &Chunk<'_>,
        base: &Baseline<'_>,
        kept: u64,
    ) {
        self.lane_changes.clear();
        self.compare(simd, chunk, base, kept);
        let active = self.put_active(simd, out, base.moving & kept, kept);
        if active == 0 {
            return;
        }
        for (index, part) in chunk.shape.parts.iter().enumerate() {
            let start = out.len();
            self.put_part(simd, out, chunk, base, part, active);
            self.part_bits[index] += (out.len() - start) as u32;
        }
    }

    #[inline(always)]
    fn put_part(
        &self,
        simd: impl Simd,
        out: &mut BitWriter,
        chunk: &Chunk<'_>,
        base: &Baseline<'_>,
        part: &Part,
        active: u64,
    ) {
        let (lanes, blobs) = (
            &self.lane_changes[part.lanes.clone()],
            &self.blob_changes[part.blobs.clone()],
        );
        if lanes.len() + blobs.len() == 0 {
            return;
        }
        let changed = lanes.iter().chain(blobs).any(|&changes| changes != 0);
        out.flag(changed);
        if !changed {
            return;
        }
        let rare_changed = lanes
            .iter()
            .zip(&part.widths)
            .any(|(&c, &(_, rare))| rare && c != 0);
        let (has_rare, alone) = part_traits(part);
        if has_rare {
            out.flag(rare_changed);
        }
        for ((lane, &changes), &(bits, rare)) in part.lanes.clone().zip(lanes).zip(&part.widths) {
            if !alone && (rare_changed || !rare) {
                out.flag(changes != 0);
            }
            if changes != 0 {
                put_lane(simd, out, chunk, base, (lane, bits), active);
            }
        }
        for (blob, &changes) in part.blobs.clone().zip(blobs) {
            subset::put(simd, out, changes, active);
            for slot in ones(changes) {
                chunk.version.blobs[blob][slot].encode(Some(&base.version.blobs[blob][slot]), out);
            }
        }
    }

    #[inline(always)]
    fn put_arrivals(
        &mut self,
        simd: impl Simd,
        out: &mut BitWriter,
        chunk: &Chunk<'_>,
        arrived: u64,
        kept: u64,
    ) {
        let lanes = &chunk.version.lanes;
        let reference = lane::reference_slot(simd, &lanes[0], kept);
        let reference = |lane: usize| reference.map_or(0, |slot| lanes[lane][slot]);
        for (lane, ids) in lanes[..2].iter().enumerate() {
            lane::put_values(simd, out, ids, arrived, reference(lane), 32);
        }
        for (index, part) in chunk.shape.parts.iter().enumerate() {
            let start = out.len();
            for (lane, &(bits, _)) in part.lanes.clone().zip(&part.widths) {
                lane::put_values(simd, out, &lanes[lane], arrived, reference(lane), bits);
            }
            for column in &chunk.version.blobs[part.blobs.clone()] {
                ones(arrived).for_each(|slot| column[slot].encode(None, out));
            }
            self.part_bits[index] += (out.len() - start) as u32;
        }
    }
}

/// Whether a part has rare lanes, which share a flag, and whether it is one lane and no more.
#[inline(always)]
pub(super) fn part_traits(part: &Part) -> (bool, bool) {
    let has_rare = part.widths.iter().any(|&(_, rare)| rare);
    (
        has_rare,
        part.widths.len() == 1 && part.blobs.is_empty() && !has_rare,
    )
}

#[inline(always)]
fn lane_change(simd: impl Simd, chunk: &Chunk<'_>, base: &Baseline<'_>, lane: usize) -> u64 {
    if chunk.changed_at[lane] <= base.frame {
        return 0;
    }
    simd.differing(&chunk.version.lanes[lane], &base.version.lanes[lane])
}

#[inline(always)]
fn put_lane(
    simd: impl Simd,
    out: &mut BitWriter,
    chunk: &Chunk<'_>,
    base: &Baseline<'_>,
    (lane, bits): (usize, u32),
    active: u64,
) {
    let (now, then) = (&chunk.version.lanes[lane], &base.version.lanes[lane]);
    let prediction = base.before.map(|(before, span)| Prediction {
        before: &before.lanes[lane],
        moved: base.moving,
        ratio: Prediction::ratio(chunk.frame - base.frame, span),
    });
    lane::put_lane_changes(simd, out, now, then, prediction, active, bits);
}

#[inline(always)]
fn encode(simd: impl Simd, encoder: &mut Encoder, chunk: &Chunk<'_>, out: &mut BitWriter) {
    encoder.moving = 0;
    encoder.part_bits.clear();
    encoder.part_bits.resize(chunk.shape.parts.len(), 0);
    let mut kept = 0;
    match &chunk.baseline {
        None => {
            out.flag(true);
            out.append(&chunk.shape.description);
            subset::put_arrivals(simd, out, chunk.mask, u64::MAX);
        }
        Some(base) => {
            let replaced = lane_change(simd, chunk, base, 0) | lane_change(simd, chunk, base, 1);
            kept = chunk.mask & base.mask & !replaced;
            let regrouped = kept != base.mask || kept != chunk.mask;
            out.flag(regrouped);
            if regrouped {
                subset::put(simd, out, base.mask & !kept, base.mask);
                subset::put_arrivals(simd, out, chunk.mask & !kept, !kept);
            }
            if kept != 0 {
                encoder.put_changes(simd, out, chunk, base, kept);
            }
        }
    }
    if chunk.mask != kept {
        encoder.put_arrivals(simd, out, chunk, chunk.mask & !kept, kept);
    }
    let same_slots = chunk
        .baseline
        .is_some_and(|base| base.mask == kept && chunk.mask == kept);
    encoder.differs = encoder.moving != 0 || !same_slots;
}
