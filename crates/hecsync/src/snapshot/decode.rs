//! Reads one chunk. Any bits give a result or a failed reader, never a panic.

use std::ops::Range;
use std::sync::Arc;

use multiversion::multiversion;
use rustc_hash::FxHashMap;

use super::encode::part_traits;
use super::shape::{Outline, Part, PartKind, Storage, WireComponent};
use super::version::{Column, SLOTS, Version, differing};
use super::{lane, subset};
use crate::bits::{BitReader, ones};
use crate::ids::FrameNumber;
use crate::schema::Blob;
use crate::simd::{InstructionSet, Prediction, Reference, Simd, dispatch};

/// Distinct component sets that are remembered; the table starts afresh when it is full.
const MAX_CACHED_LAYOUTS: usize = 4096;

/// What an observer saw of a block at one frame.
#[derive(Debug, Clone)]
pub(crate) struct Decoded {
    pub storage: Arc<Storage>,
    pub version: Version,
    pub mask: u64,
    /// The slots that differ from this chunk's baseline, which was `span` frames earlier.
    moving: u64,
    span: u64,
    /// That baseline, for each lane that differs.
    before: Vec<Column>,
    notes: Vec<LaneNote>,
}

#[derive(Debug, Default, Clone, Copy)]
struct LaneNote {
    /// Lanes with the same stamp are equal, and so need no copying or comparing. Zero is no stamp.
    stamp: u64,
    has_velocity: bool,
}

impl LaneNote {
    fn matches(self, other: Self) -> bool {
        self.stamp != 0 && self.stamp == other.stamp
    }
}

impl Default for Decoded {
    fn default() -> Self {
        Self {
            storage: Arc::new(Storage::new([], &[])),
            version: Version::default(),
            mask: 0,
            moving: 0,
            span: 0,
            before: Vec::new(),
            notes: Vec::new(),
        }
    }
}

impl Decoded {
    /// A chunk that did not come over the wire, and is the baseline of no other.
    pub fn new(storage: Arc<Storage>, version: Version, mask: u64) -> Self {
        Self {
            storage,
            version,
            mask,
            moving: 0,
            span: 0,
            before: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// The value of a slot's tags lane.
    pub fn tags(&self, slot: usize) -> u32 {
        (self.storage.tags_part()).map_or(0, |part| self.version.lanes[part.lanes.start][slot])
    }

    /// The lowest of `slots`, and the others that have its tags.
    pub fn with_same_tags(&self, slots: u64) -> u64 {
        if self.storage.tags.is_empty() || slots == 0 {
            return slots;
        }
        let tags = self.tags(slots.trailing_zeros() as usize);
        let same = ones(slots).filter(|&slot| self.tags(slot) == tags);
        same.fold(0, |mask, slot| mask | 1 << slot)
    }

    /// The slots in which any of `lanes` differs from a chunk of the same layout.
    pub fn differing(&self, other: &Self, lanes: Range<usize>) -> u64 {
        differing_lanes(self, other, lanes)
    }

    #[inline(always)]
    fn copy_lanes(&mut self, base: &Self) {
        self.version.lanes.resize(base.storage.lanes, [0; SLOTS]);
        self.notes.resize(base.storage.lanes, LaneNote::default());
        for (lane, (note, &theirs)) in self.notes.iter_mut().zip(&base.notes).enumerate() {
            if !note.matches(theirs) {
                self.version.lanes[lane] = base.version.lanes[lane];
            }
            (note.stamp, note.has_velocity) = (theirs.stamp, false);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.version.heap_bytes() + self.before.len() * size_of::<Column>()
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn differing_lanes(a: &Decoded, b: &Decoded, lanes: Range<usize>) -> u64 {
    let mut slots = 0;
    for lane in lanes {
        let notes = a.notes.get(lane).zip(b.notes.get(lane));
        if !notes.is_some_and(|(a, &b)| a.matches(b)) {
            slots |= differing(&a.version.lanes[lane], &b.version.lanes[lane]);
        }
    }
    slots
}

/// The bits received for each lane, then each blob, of each component; and known layouts.
#[derive(Debug, Default)]
pub(crate) struct BitCosts {
    pub instructions: InstructionSet,
    pub fields: Vec<Vec<u64>>,
    layouts: FxHashMap<Outline, Arc<Storage>>,
    outline: Outline,
    last_stamp: u64,
}

impl BitCosts {
    pub fn new(components: &[WireComponent]) -> Self {
        let fields = components
            .iter()
            .map(|c| vec![0; c.lanes.len() + c.blobs])
            .collect();
        Self {
            instructions: InstructionSet::default(),
            fields,
            layouts: FxHashMap::default(),
            outline: Outline::default(),
            last_stamp: 0,
        }
    }

    #[inline(always)]
    fn add(&mut self, part: &Part, field: usize, bits: usize) {
        let total = part
            .kind
            .component()
            .and_then(|index| self.fields[index].get_mut(field));
        if let Some(total) = total {
            *total += bits as u64;
        }
    }

    fn read_layout(
        &mut self,
        input: &mut BitReader<'_>,
        components: &[WireComponent],
    ) -> Arc<Storage> {
        self.outline.read(input, components);
        if let Some(storage) = self.layouts.get(&self.outline) {
            return storage.clone();
        }
        if self.layouts.len() == MAX_CACHED_LAYOUTS {
            self.layouts.clear();
        }
        let Outline { kinds, tags } = self.outline.clone();
        let storage = Arc::new(Storage::with_tags(kinds, tags, components));
        self.layouts.insert(self.outline.clone(), storage.clone());
        storage
    }
}

/// Reads the first bit of a chunk that has no baseline.
pub(crate) fn empty_chunk_follows(input: &mut BitReader<'_>) -> bool {
    !input.flag()
}

/// Decodes into `out`, whose memory is reused. Check `input` for failure afterwards.
pub(crate) fn decode_chunk(
    input: &mut BitReader<'_>,
    frame: FrameNumber,
    base: Option<&Decoded>,
    components: &[WireComponent],
    costs: &mut BitCosts,
    out: &mut Decoded,
) {
    dispatch!(costs.instructions, |simd| decode(
        simd, input, frame, base, components, costs, out
    ))
}

#[inline(always)]
fn decode(
    simd: impl Simd,
    input: &mut BitReader<'_>,
    frame: FrameNumber,
    base: Option<&Decoded>,
    components: &[WireComponent],
    costs: &mut BitCosts,
    out: &mut Decoded,
) {
    let (kept, arrived);
    if let Some(base) = base {
        if !Arc::ptr_eq(&out.storage, &base.storage) {
            out.storage = base.storage.clone();
        }
        out.copy_lanes(base);
        out.version.blobs.clone_from(&base.version.blobs);
        out.span = frame - base.version.frame;
        let regrouped = input.flag();
        kept = base.mask
            & !if regrouped {
                subset::get(simd, input, base.mask)
            } else {
                0
            };
        arrived = if regrouped {
            subset::get_arrivals(simd, input, !kept)
        } else {
            0
        };
    } else {
        out.storage = costs.read_layout(input, components);
        // Each lane and blob of a new entity takes a bit at least.
        if out.storage.lanes + out.storage.blobs > input.remaining() {
            return input.fail();
        }
        out.version.lanes.resize(out.storage.lanes, [0; SLOTS]);
        out.notes.clear();
        out.notes.resize(out.storage.lanes, LaneNote::default());
        out.version.blobs.clear();
        out.version.blobs.resize(out.storage.blobs, Vec::new());
        (kept, arrived) = (0, subset::get_arrivals(simd, input, u64::MAX));
    }
    (out.version.frame, out.mask, out.moving) = (frame, kept | arrived, 0);
    for column in &mut out.version.blobs {
        column.resize(
            (u64::BITS - out.mask.leading_zeros()) as usize,
            Blob::default(),
        );
    }
    if let Some(base) = base.filter(|_| kept != 0) {
        get_changes(simd, input, base, kept, costs, out);
    }
    if arrived != 0 {
        get_arrivals(simd, input, arrived, kept, costs, out);
    }
}

#[inline(always)]
fn get_changes(
    simd: impl Simd,
    input: &mut BitReader<'_>,
    base: &Decoded,
    kept: u64,
    costs: &mut BitCosts,
    out: &mut Decoded,
) {
    let moved = base.moving & kept;
    let active = if !input.flag() {
        moved
    } else if !input.flag() {
        kept
    } else {
        subset::get(simd, input, kept) ^ moved
    };
    if active == 0 {
        return;
    }
    out.before.resize(base.storage.lanes, [0; SLOTS]);
    let ratio = Prediction::ratio(out.span, base.span);
    for part in &base.storage.parts {
        if part.lanes.len() + part.blobs.len() == 0 || !input.flag() {
            continue;
        }
        let (has_rare, alone) = part_traits(part);
        let rare_changed = has_rare && input.flag();
        for (lane, &(bits, rare)) in part.lanes.clone().zip(&part.widths) {
            let start = input.position();
            if !(alone || (rare_changed || !rare) && input.flag()) {
                continue;
            }
            let (now, then) = (&mut out.version.lanes[lane], &base.version.lanes[lane]);
            let before = if base.notes[lane].has_velocity {
                &base.before[lane]
            } else {
                then
            };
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
            out.moving |= lane::get_lane_changes(simd, input, now, from, active);
            out.before[lane] = *then;
            costs.last_stamp += 1;
            out.notes[lane] = LaneNote {
                stamp: costs.last_stamp,
                has_velocity: true,
            };
            costs.add(
                part,
                lane - part.lanes.start,
                input.position().saturating_sub(start),
            );
        }
        for blob in part.blobs.clone() {
            let changed = subset::get(simd, input, active);
            out.moving |= changed;
            get_blobs(
                input,
                changed,
                Some(&base.version),
                (part, blob),
                costs,
                &mut out.version,
            );
        }
    }
}

#[inline(always)]
fn get_arrivals(
    simd: impl Simd,
    input: &mut BitReader<'_>,
    arrived: u64,
    kept: u64,
    costs: &mut BitCosts,
    out: &mut Decoded,
) {
    for note in &mut out.notes {
        costs.last_stamp += 1;
        note.stamp = costs.last_stamp;
    }
    let reference = lane::reference_slot(simd, &out.version.lanes[0], kept);
    for lane in &mut out.version.lanes[..2] {
        let reference = reference.map_or(0, |slot| lane[slot]);
        lane::get_values(simd, input, lane, arrived, reference, 32);
    }
    for part in &out.storage.parts {
        for (field, &(bits, _)) in part.widths.iter().enumerate() {
            let start = input.position();
            let lane = &mut out.version.lanes[part.lanes.start + field];
            let reference = reference.map_or(0, |slot| lane[slot]);
            lane::get_values(simd, input, lane, arrived, reference, bits);
            costs.add(part, field, input.position().saturating_sub(start));
        }
        for blob in part.blobs.clone() {
            get_blobs(input, arrived, None, (part, blob), costs, &mut out.version);
        }
    }
}

fn get_blobs(
    input: &mut BitReader<'_>,
    slots: u64,
    base: Option<&Version>,
    (part, blob): (&Part, usize),
    costs: &mut BitCosts,
    out: &mut Version,
) {
    let start = input.position();
    for slot in ones(slots) {
        match Blob::decode(base.map(|base| &base.blobs[blob][slot]), input) {
            Ok(value) if !input.failed() => out.blobs[blob][slot] = value,
            _ => return input.fail(),
        }
    }
    let lanes = part.lanes.len() - usize::from(matches!(part.kind, PartKind::Assigned(_)));
    costs.add(
        part,
        lanes + blob - part.blobs.start,
        input.position() - start,
    );
}
