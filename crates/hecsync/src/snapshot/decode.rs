//! Reads one chunk. Any bits give a result or a failed reader, never a panic.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::assembly::Assembly;
use super::decoded::{Decoded, ID_LANES};
use super::encode::part_traits;
use super::shape::{Outline, Part, PartKind, Storage, WireComponent};
use super::{lane, subset};
use crate::bits::{BitReader, ones};
use crate::ids::FrameNumber;
use crate::schema::Blob;
use crate::simd::{InstructionSet, Prediction, Reference, Simd, dispatch};

/// Distinct component sets that are remembered; the table starts afresh when it is full.
const MAX_CACHED_LAYOUTS: usize = 4096;

/// Reads the first bit of a chunk that has no baseline.
pub(crate) fn empty_chunk_follows(input: &mut BitReader<'_>) -> bool {
    !input.flag()
}

/// The chunks of a block that the next one is decoded with.
#[derive(Debug, Default)]
pub(crate) struct Earlier<'a> {
    pub base: Option<&'a Decoded>,
    /// The newest, with which it shares what they have in common.
    pub latest: Option<&'a Decoded>,
    /// One that is no longer needed, whose memory it takes.
    pub spare: Option<&'a mut Decoded>,
}

#[derive(Debug, Default)]
pub(crate) struct ChunkDecoder {
    pub instructions: InstructionSet,
    pub components: Vec<WireComponent>,
    /// The bits received for each lane, then each blob, of each component.
    pub field_bits: Vec<Vec<u64>>,
    layouts: FxHashMap<Outline, Arc<Storage>>,
    outline: Outline,
    assembly: Assembly,
}

impl ChunkDecoder {
    pub fn new(components: Vec<WireComponent>, instructions: InstructionSet) -> Self {
        let fields = components.iter().map(|c| vec![0; c.lanes.len() + c.blobs]);
        Self {
            instructions,
            field_bits: fields.collect(),
            components,
            ..Self::default()
        }
    }

    /// Gives nothing if `input` fails. A baseline must be from before `frame`.
    pub fn decode(
        &mut self,
        input: &mut BitReader<'_>,
        frame: FrameNumber,
        earlier: Earlier<'_>,
    ) -> Option<Decoded> {
        let chunk = dispatch!(self.instructions, |simd| match earlier.base {
            Some(base) => Some(self.get_delta(simd, input, frame, base, earlier)),
            None => self.get_whole(simd, input, frame, earlier.latest),
        });
        chunk.filter(|_| !input.failed())
    }

    #[inline(always)]
    fn get_whole(
        &mut self,
        simd: impl Simd,
        input: &mut BitReader<'_>,
        frame: FrameNumber,
        latest: Option<&Decoded>,
    ) -> Option<Decoded> {
        let storage = self.get_layout(input);
        // Each lane and blob of a new entity takes a bit at least.
        if storage.lanes + storage.blobs > input.remaining() {
            input.fail();
            return None;
        }
        let mask = subset::get_arrivals(simd, input, u64::MAX);
        self.assembly.start_whole(&storage, mask);
        self.get_arrivals(simd, input, &storage, mask, 0);
        Some(self.assembly.finish_whole(simd, storage, frame, latest))
    }

    fn get_layout(&mut self, input: &mut BitReader<'_>) -> Arc<Storage> {
        self.outline.read(input, &self.components);
        if let Some(storage) = self.layouts.get(&self.outline) {
            return storage.clone();
        }
        if self.layouts.len() == MAX_CACHED_LAYOUTS {
            self.layouts.clear();
        }
        let Outline { kinds, tags } = self.outline.clone();
        let storage = Arc::new(Storage::with_tags(kinds, tags, &self.components));
        self.layouts.insert(self.outline.clone(), storage.clone());
        storage
    }

    #[inline(always)]
    fn get_delta(
        &mut self,
        simd: impl Simd,
        input: &mut BitReader<'_>,
        frame: FrameNumber,
        base: &Decoded,
        Earlier { latest, spare, .. }: Earlier<'_>,
    ) -> Decoded {
        let (mut kept, mut arrived) = (base.mask, 0);
        if input.flag() {
            kept &= !subset::get(simd, input, base.mask);
            arrived = subset::get_arrivals(simd, input, !kept);
        }
        let active = if kept == 0 || !input.flag() {
            base.moving & kept
        } else if !input.flag() {
            kept
        } else {
            subset::get(simd, input, kept) ^ base.moving & kept
        };
        self.assembly.start_delta(base, kept | arrived, active);
        let moving = match active {
            0 => 0,
            _ => self.get_changes(simd, input, base, frame - base.frame, active),
        };
        let mut chunk = self.assembly.patch(simd, base, frame, moving, spare);
        let latest = latest.unwrap_or(base);
        if arrived != 0 || self.assembly.should_unpatch(&chunk, latest) {
            self.assembly.unpatch(&chunk);
            self.get_arrivals(simd, input, base.storage(), arrived, kept);
            self.assembly.repatch(simd, &mut chunk, base, latest);
        }
        if base.storage().blobs > 0 {
            chunk.blobs = self.assembly.finish_blobs(Some(base), Some(latest));
        }
        chunk
    }

    /// Returns the slots that differ from the baseline.
    #[inline(always)]
    fn get_changes(
        &mut self,
        simd: impl Simd,
        input: &mut BitReader<'_>,
        base: &Decoded,
        age: u64,
        active: u64,
    ) -> u64 {
        // The code depends only on the order of the slots, so it is read straight into the patch.
        let slots = self.assembly.patch_slots();
        let (rows, moved) = (
            simd.extract(active, slots),
            simd.extract(base.moving, slots),
        );
        let (ratio, mut changed_rows, mut changed_slots) =
            (Prediction::ratio(age, base.span), 0, 0);
        for part in &base.storage().parts {
            if part.lanes.len() + part.blobs.len() == 0 || !input.flag() {
                continue;
            }
            let (has_rare, alone) = part_traits(part);
            let rare_changed = has_rare && input.flag();
            for (field, &(bits, rare)) in part.widths.iter().enumerate() {
                let start = input.position();
                if !(alone || (rare_changed || !rare) && input.flag()) {
                    continue;
                }
                let (now, then, before) =
                    (self.assembly).change_lane(simd, base, part.lanes.start + field);
                let prediction = Some(Prediction {
                    before,
                    moved,
                    ratio,
                });
                let from = Reference {
                    then,
                    prediction,
                    bits,
                };
                changed_rows |= lane::get_lane_changes(simd, input, now, from, rows);
                self.count(part, field, input, start);
            }
            for field in part.blobs.clone() {
                let changed = subset::get(simd, input, active);
                changed_slots |= changed;
                self.get_blobs(input, part, field, changed, Some(base));
            }
        }
        changed_slots | simd.deposit(changed_rows, slots)
    }

    #[inline(always)]
    fn get_arrivals(
        &mut self,
        simd: impl Simd,
        input: &mut BitReader<'_>,
        storage: &Storage,
        arrived: u64,
        kept: u64,
    ) {
        if arrived == 0 {
            return;
        }
        let youngest = lane::reference_slot(simd, self.assembly.lane(0), kept);
        for lane in ID_LANES {
            self.get_values(simd, input, (lane, 32), arrived, youngest);
        }
        for part in &storage.parts {
            for (field, &(bits, _)) in part.widths.iter().enumerate() {
                let start = input.position();
                self.get_values(
                    simd,
                    input,
                    (part.lanes.start + field, bits),
                    arrived,
                    youngest,
                );
                self.count(part, field, input, start);
            }
            for field in part.blobs.clone() {
                self.get_blobs(input, part, field, arrived, None);
            }
        }
    }

    #[inline(always)]
    fn get_values(
        &mut self,
        simd: impl Simd,
        input: &mut BitReader<'_>,
        (lane, bits): (usize, u32),
        slots: u64,
        youngest: Option<usize>,
    ) {
        let lane = self.assembly.lane(lane);
        let reference = youngest.map_or(0, |slot| lane[slot]);
        lane::get_values(simd, input, lane, slots, reference, bits);
    }

    fn get_blobs(
        &mut self,
        input: &mut BitReader<'_>,
        part: &Part,
        field: usize,
        slots: u64,
        base: Option<&Decoded>,
    ) {
        let start = input.position();
        for slot in ones(slots) {
            match Blob::decode(base.and_then(|base| base.stored_blob(field, slot)), input) {
                Ok(blob) if !input.failed() => self.assembly.set_blob(field, slot, blob),
                _ => return input.fail(),
            }
        }
        let lanes = part.lanes.len() - usize::from(matches!(part.kind, PartKind::Assigned(_)));
        self.count(part, lanes + field - part.blobs.start, input, start);
    }

    /// Charges a field for the bits read since `start`.
    #[inline(always)]
    fn count(&mut self, part: &Part, field: usize, input: &BitReader<'_>, start: usize) {
        if let Some(component) = part.kind.component()
            && let Some(total) = self.field_bits[component].get_mut(field)
        {
            *total += input.position().saturating_sub(start) as u64;
        }
    }
}
