//! Writes one chunk. The result depends on nothing but the slots it shows.

use super::State;
use super::columns::Columns;
use super::shape::{Part, Shape};
use super::{lane, subset};
use crate::bits::{BitWriter, ones, ones_where};
use crate::ids::FrameNumber;
use crate::simd::{InstructionSet, LaneChange, Prediction, Simd, dispatch};

/// The chunk that an observer has acknowledged.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Baseline<'a> {
    pub frame: FrameNumber,
    pub mask: u64,
    pub version: Columns<'a>,
    /// The slots that differed from that chunk's own baseline.
    pub moving: u64,
    /// If there are any: that earlier baseline, and how many frames before this one it was.
    pub before: Columns<'a>,
    pub span: u64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Chunk<'a> {
    pub frame: FrameNumber,
    pub shape: &'a Shape,
    pub version: Columns<'a>,
    pub mask: u64,
    pub baseline: Option<Baseline<'a>>,
}

/// Scratch space, and what the last chunk turned out to hold.
#[derive(Debug, Default)]
pub(crate) struct Encoder {
    pub instructions: InstructionSet,
    /// Whether to count `part_bits`.
    pub counts_parts: bool,
    /// By lane, by blob field, and by part of the shape. The rest is left from larger chunks.
    changed_lanes: Vec<bool>,
    blob_changes: Vec<u64>,
    changed_parts: Vec<bool>,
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

    /// Writes a chunk that holds one entity in full, given with all its lanes and blobs.
    pub fn encode_entity(shape: &Shape, entity: &State, out: &mut BitWriter) {
        Columns::with_single(entity, |version| {
            let chunk = Chunk {
                frame: FrameNumber::NONE,
                shape,
                version,
                mask: 1,
                baseline: None,
            };
            Self::default().encode(&chunk, out);
        });
    }

    /// Writes the chunk that says that nothing of a block is visible. It has no baseline.
    pub fn encode_empty(out: &mut BitWriter) {
        out.flag(false);
    }

    /// Finds which lanes and blobs of the kept slots changed. Returns how many lanes did.
    #[inline(always)]
    fn compare(
        &mut self,
        simd: impl Simd,
        chunk: &Chunk<'_>,
        base: &Baseline<'_>,
        kept: u64,
    ) -> u32 {
        let (now, then, parts) = (&chunk.version, &base.version, &chunk.shape.parts);
        let lanes = at_least(&mut self.changed_lanes, now.lane_count());
        let blobs = at_least(&mut self.blob_changes, now.blob_count());
        let (mut moving, mut count) = (0, 0);
        for (part, changed) in parts
            .iter()
            .zip(at_least(&mut self.changed_parts, parts.len()))
        {
            let mut slots = 0;
            for lane in part.lanes.clone() {
                let changes = lane_change(simd, chunk, base, lane) & kept;
                lanes[lane] = changes != 0;
                (slots, count) = (slots | changes, count + u32::from(changes != 0));
            }
            for field in part.blobs.clone() {
                blobs[field] = if now.shares_blobs(then, field) {
                    0
                } else {
                    blob_change(now, then, field, kept)
                };
                slots |= blobs[field];
            }
            (*changed, moving) = (slots != 0, moving | slots);
        }
        self.moving = moving;
        count
    }

    /// Says which slots get residuals: those that moved last time, all, or an exact set.
    #[inline(always)]
    fn put_active(
        &self,
        simd: impl Simd,
        out: &mut BitWriter,
        (moved, kept): (u64, u64),
        lanes: u32,
    ) -> u64 {
        let idle_cost = |slots: u64| (slots & !self.moving).count_ones() * (2 * lanes + 1);
        if self.moving == moved {
            out.flag(false);
            return moved;
        }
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
        let lanes = self.compare(simd, chunk, base, kept);
        let active = self.put_active(simd, out, (base.moving & kept, kept), lanes);
        if active == 0 {
            return;
        }
        let ratio = Prediction::ratio(chunk.frame - base.frame, base.span);
        for (index, part) in chunk.shape.parts.iter().enumerate() {
            let start = out.len();
            if self.changed_parts[index] {
                self.put_part(simd, out, (chunk, base, ratio), part, active);
            } else if !part.lanes.is_empty() || !part.blobs.is_empty() {
                out.flag(false);
            }
            self.count(index, out.len() - start);
        }
    }

    #[inline(always)]
    fn count(&mut self, part: usize, bits: usize) {
        if let Some(total) = self.part_bits.get_mut(part) {
            *total += bits as u32;
        }
    }

    /// Writes a part that changed.
    #[inline(always)]
    fn put_part(
        &self,
        simd: impl Simd,
        out: &mut BitWriter,
        (chunk, base, ratio): (&Chunk<'_>, &Baseline<'_>, i32),
        part: &Part,
        active: u64,
    ) {
        let lanes = self.changed_lanes[part.lanes.clone()]
            .iter()
            .zip(&part.widths);
        let (has_rare, alone) = part_traits(part);
        let rare_changed = has_rare && lanes.clone().any(|(&changed, &(_, rare))| rare && changed);
        // Flags are gathered until something else is written.
        let (mut flags, mut count) = (1 | u64::from(rare_changed) << 1, 1 + u32::from(has_rare));
        for (lane, (&changed, &(bits, rare))) in part.lanes.clone().zip(lanes) {
            if !alone && (rare_changed || !rare) {
                (flags, count) = (flags | u64::from(changed) << count, count + 1);
            }
            if changed || count == u64::BITS {
                out.put(std::mem::take(&mut flags), std::mem::take(&mut count));
            }
            if changed {
                let change = LaneChange {
                    now: chunk.version.lane(lane),
                    then: base.version.lane(lane),
                    before: base.before.lane(lane),
                    moved: base.moving,
                    ratio,
                    bits,
                };
                lane::put_lane_changes(simd, out, change, active);
            }
        }
        out.put(flags, count);
        for field in part.blobs.clone() {
            subset::put(simd, out, self.blob_changes[field], active);
            for slot in ones(self.blob_changes[field]) {
                chunk.version.blobs(field)[slot]
                    .encode(Some(&base.version.blobs(field)[slot]), out);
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
        let version = &chunk.version;
        let reference = lane::reference_slot(simd, &version.lane(0).join(), kept);
        let reference = |lane: usize| reference.map_or(0, |slot| version.lane(lane).get(slot));
        for lane in 0..2 {
            lane::put_values(simd, out, version.lane(lane), arrived, reference(lane), 32);
        }
        for (index, part) in chunk.shape.parts.iter().enumerate() {
            let start = out.len();
            for (lane, &(bits, _)) in part.lanes.clone().zip(&part.widths) {
                lane::put_values(
                    simd,
                    out,
                    version.lane(lane),
                    arrived,
                    reference(lane),
                    bits,
                );
            }
            for field in part.blobs.clone() {
                ones(arrived).for_each(|slot| version.blobs(field)[slot].encode(None, out));
            }
            self.count(index, out.len() - start);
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
    if chunk.version.shares_lane(&base.version, lane) {
        return 0;
    }
    chunk
        .version
        .lane(lane)
        .differing(simd, &base.version.lane(lane))
}

fn blob_change(now: &Columns<'_>, then: &Columns<'_>, field: usize, kept: u64) -> u64 {
    ones_where(kept, |slot| {
        !now.blobs(field)[slot].same(&then.blobs(field)[slot])
    })
}

/// The first `len` items of scratch space, with any values.
#[inline(always)]
fn at_least<T: Clone + Default>(scratch: &mut Vec<T>, len: usize) -> &mut [T] {
    if scratch.len() < len {
        scratch.resize(len, T::default());
    }
    &mut scratch[..len]
}

#[inline(always)]
fn encode(simd: impl Simd, encoder: &mut Encoder, chunk: &Chunk<'_>, out: &mut BitWriter) {
    encoder.moving = 0;
    encoder.part_bits.clear();
    if encoder.counts_parts {
        encoder.part_bits.resize(chunk.shape.parts.len(), 0);
    }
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
        simd.enter(
            #[inline(always)]
            || encoder.put_arrivals(simd, out, chunk, chunk.mask & !kept, kept),
        );
    }
    let same_slots = chunk
        .baseline
        .is_some_and(|base| base.mask == kept && chunk.mask == kept);
    encoder.differs = encoder.moving != 0 || !same_slots;
}
