//! Puts a chunk together as it is read, and decides what it shares with those before it.
//!
//! Changes go into a patch of the baseline's lanes, and most chunks need no more. One with arrivals
//! is *unpatched* into whole lanes, and then patched anew onto the lanes of the block's latest
//! chunk, if they are near enough. Baselines are several frames old, so without that step each of
//! the chunks in flight would start a line of descent with its own copy of everything.

use std::sync::Arc;

use super::SLOTS;
use super::decoded::{Blobs, Decoded, ID_LANES, Lanes};
use super::patch::{Patch, PatchBuilder};
use super::shape::Storage;
use crate::bits::ones;
use crate::ids::FrameNumber;
use crate::schema::Blob;
use crate::simd::{Simd, first_slots};

/// Longer lanes are padded to whole vectors.
const MAX_UNPADDED_WIDTH: usize = 16;
const VECTOR_SLOTS: usize = 8;

#[derive(Debug)]
pub(super) struct Assembly {
    mask: u64,
    /// The slots of the patch.
    slots: u64,
    patch: PatchBuilder,
    /// How many lanes of the baseline's patch are in it, or have been replaced.
    taken: usize,
    /// The lanes that the chunk changes, rising.
    changed: Vec<usize>,
    /// Scratch space for the values of an earlier chunk.
    before: [u32; SLOTS],
    /// The chunk's lanes once it is unpatched, and perhaps more.
    lanes: Vec<[u32; SLOTS]>,
    /// The lanes that a new patch needs.
    patched: Vec<usize>,
    blob_fields: usize,
    /// Each blob that was read, with its field and slot.
    blobs: Vec<(usize, usize, Blob)>,
}

impl Default for Assembly {
    fn default() -> Self {
        Self {
            mask: 0,
            slots: 0,
            patch: PatchBuilder::default(),
            taken: 0,
            changed: Vec::new(),
            before: [0; SLOTS],
            lanes: Vec::new(),
            patched: Vec::new(),
            blob_fields: 0,
            blobs: Vec::new(),
        }
    }
}

fn slots_in_use(mask: u64) -> usize {
    (u64::BITS - mask.leading_zeros()) as usize
}

/// A patch of many slots takes them all, so that it stays aligned with its neighbours.
#[inline(always)]
fn patch_slots(needed: u64, width: usize) -> u64 {
    if needed.count_ones() as usize * 3 > width {
        first_slots(width)
    } else {
        needed
    }
}

/// How many lanes that no longer change a patch may hold, before new shared lanes cost less.
fn max_resting_lanes(storage: &Storage) -> usize {
    3 + storage.lanes / 16
}

impl Assembly {
    fn start(&mut self, storage: &Storage, mask: u64) {
        (self.mask, self.blob_fields) = (mask, storage.blobs);
        self.changed.clear();
        self.blobs.clear();
    }

    fn make_room(&mut self, storage: &Storage) {
        if self.lanes.len() < storage.lanes {
            self.lanes.resize(storage.lanes, [0; SLOTS]);
        }
    }

    /// Starts a chunk that has no baseline. It is unpatched.
    pub fn start_whole(&mut self, storage: &Storage, mask: u64) {
        self.start(storage, mask);
        self.make_room(storage);
    }

    #[inline(always)]
    pub fn start_delta(&mut self, base: &Decoded, mask: u64, active: u64) {
        self.start(base.storage(), mask);
        self.slots = patch_slots(base.patch.slots | active, base.width());
        self.patch.start(self.slots);
        self.taken = 0;
    }

    #[inline(always)]
    pub fn patch_slots(&self) -> u64 {
        self.slots
    }

    /// Takes over the lanes of the baseline's patch that are below `end`.
    #[inline(always)]
    fn carry(&mut self, simd: impl Simd, base: &Decoded, end: usize) {
        while let Some(&lane) = base.patch.lanes().get(self.taken)
            && (lane as usize) < end
        {
            let (now, then) = self.patch.push(lane as usize);
            if self.slots == base.patch.slots {
                now.copy_from_slice(base.patch.entry(self.taken).0);
            } else {
                base.gather(simd, lane as usize, self.slots, now, 1);
            }
            then.copy_from_slice(now);
            self.taken += 1;
        }
    }

    /// Adds a lane, above those so far, to the patch. Returns the room for its values, those at
    /// the baseline, and those at the baseline's own.
    #[inline(always)]
    pub fn change_lane<'a>(
        &'a mut self,
        simd: impl Simd,
        base: &'a Decoded,
        lane: usize,
    ) -> (&'a mut [u32], &'a [u32], &'a [u32]) {
        self.carry(simd, base, lane);
        self.changed.push(lane);
        let (now, then) = self.patch.push(lane);
        if base.patch.lanes().get(self.taken) != Some(&(lane as u32)) {
            base.gather(simd, lane, self.slots, then, 1);
            return (now, then, then);
        }
        let (values, before) = base.patch.entry(self.taken);
        self.taken += 1;
        if self.slots == base.patch.slots {
            then.copy_from_slice(values);
            return (now, values, before);
        }
        base.gather(simd, lane, self.slots, then, 1);
        // Every slot that moved is in the baseline's patch, and the others are not predicted.
        for (row, &value) in ones(simd.extract(base.patch.slots, self.slots)).zip(before) {
            self.before[row] = value;
        }
        (now, then, &self.before)
    }

    /// The chunk, without its arrivals and its blobs.
    #[inline(always)]
    pub fn patch(
        &mut self,
        simd: impl Simd,
        base: &Decoded,
        frame: FrameNumber,
        moving: u64,
        spare: Option<&mut Decoded>,
    ) -> Decoded {
        self.carry(simd, base, usize::MAX);
        let spare = spare.map_or_else(Patch::default, |spare| std::mem::take(&mut spare.patch));
        Decoded {
            frame,
            mask: self.mask,
            moving,
            span: frame - base.frame,
            shared: base.shared.clone(),
            patch: self.patch.finish(spare),
            blobs: None,
        }
    }

    /// Whether the chunk holds what `latest` holds too, or what could be shared from now on.
    #[inline(always)]
    pub fn should_unpatch(&self, chunk: &Decoded, latest: &Decoded) -> bool {
        let resting = chunk.patch.lanes().len() - self.changed.len();
        !Arc::ptr_eq(&chunk.shared, &latest.shared) || resting > max_resting_lanes(chunk.storage())
    }

    #[inline(always)]
    pub fn unpatch(&mut self, chunk: &Decoded) {
        self.make_room(chunk.storage());
        for (lane, values) in self.lanes[..chunk.storage().lanes].iter_mut().enumerate() {
            chunk.copy_lane(lane, values);
        }
    }

    /// A lane of a chunk that is unpatched.
    #[inline(always)]
    pub fn lane(&mut self, lane: usize) -> &mut [u32] {
        &mut self.lanes[lane]
    }

    /// Lists in `patched` the lanes that differ from `shared` or that change, and returns the
    /// slots that differ. Gives nothing if no patch of `shared` would do, or be small.
    #[inline(always)]
    fn compare(&mut self, simd: impl Simd, storage: &Arc<Storage>, shared: &Lanes) -> Option<u64> {
        if !Arc::ptr_eq(storage, &shared.storage) || slots_in_use(self.mask) > shared.width {
            return None;
        }
        let (mut slots, mut changed) = (0, &self.changed[..]);
        self.patched.clear();
        for (lane, values) in self.lanes[..storage.lanes].iter().enumerate() {
            let differing = simd.differing(values, shared.lane(lane)) & self.mask;
            if differing != 0 && ID_LANES.contains(&lane) {
                return None;
            } else if changed.first() == Some(&lane) {
                changed = &changed[1..];
            } else if differing == 0 {
                continue;
            }
            self.patched.push(lane);
            slots |= differing;
        }
        (self.patched.len() - self.changed.len() <= max_resting_lanes(storage)).then_some(slots)
    }

    /// The shared lanes of an unpatched chunk, and its patch onto them.
    #[inline(always)]
    fn split(
        &mut self,
        simd: impl Simd,
        storage: &Arc<Storage>,
        (base, moving): (Option<&Decoded>, u64),
        latest: Option<&Decoded>,
    ) -> Arc<Lanes> {
        let (shared, differing) = if let Some(latest) = latest
            && let Some(differing) = self.compare(simd, storage, &latest.shared)
        {
            (latest.shared.clone(), differing)
        } else {
            self.patched.clone_from(&self.changed);
            (self.share(storage), 0)
        };
        let slots = patch_slots(differing | moving, shared.width);
        self.patch.start(slots);
        for &lane in &self.patched {
            let (now, then) = self.patch.push(lane);
            compact(&self.lanes[lane], slots, now);
            match base.filter(|_| self.changed.binary_search(&lane).is_ok()) {
                Some(base) => {
                    base.copy_lane(lane, &mut self.before);
                    compact(&self.before, slots, then);
                }
                None => then.copy_from_slice(now),
            }
        }
        shared
    }

    fn share(&self, storage: &Arc<Storage>) -> Arc<Lanes> {
        let width = match slots_in_use(self.mask) {
            width @ ..=MAX_UNPADDED_WIDTH => width,
            width => width.next_multiple_of(VECTOR_SLOTS),
        };
        let mut values = Vec::with_capacity(storage.lanes * width);
        for lane in &self.lanes[..storage.lanes] {
            values.extend_from_slice(&lane[..width]);
        }
        Arc::new(Lanes {
            storage: storage.clone(),
            width,
            values: values.into(),
        })
    }

    /// Makes `chunk` hold the unpatched lanes.
    #[inline(always)]
    pub fn repatch(
        &mut self,
        simd: impl Simd,
        chunk: &mut Decoded,
        base: &Decoded,
        latest: &Decoded,
    ) {
        chunk.shared = self.split(
            simd,
            base.storage(),
            (Some(base), chunk.moving),
            Some(latest),
        );
        chunk.patch = self.patch.finish(std::mem::take(&mut chunk.patch));
    }

    #[inline(always)]
    pub fn finish_whole(
        &mut self,
        simd: impl Simd,
        storage: Arc<Storage>,
        frame: FrameNumber,
        latest: Option<&Decoded>,
    ) -> Decoded {
        let latest = latest.filter(|latest| Arc::ptr_eq(latest.storage(), &storage));
        Decoded {
            frame,
            mask: self.mask,
            moving: 0,
            span: 0,
            shared: self.split(simd, &storage, (None, 0), latest),
            patch: self.patch.finish(Patch::default()),
            blobs: self.finish_blobs(None, latest),
        }
    }

    pub fn set_blob(&mut self, field: usize, slot: usize, blob: Blob) {
        self.blobs.push((field, slot, blob));
    }

    /// The baseline's blobs with those that were read, sharing what `latest` has too.
    pub fn finish_blobs(
        &mut self,
        base: Option<&Decoded>,
        latest: Option<&Decoded>,
    ) -> Option<Arc<Blobs>> {
        if self.blobs.is_empty() {
            return base?.blobs.clone();
        }
        let width = slots_in_use(self.mask);
        let mut values = vec![Blob::default(); self.blob_fields * width];
        let (fields, mask) = (self.blob_fields, self.mask);
        let places = || (0..fields).flat_map(|field| ones(mask).map(move |slot| (field, slot)));
        if let Some(base) = base {
            for (field, slot) in places() {
                values[field * width + slot] = base.blob(field, slot);
            }
        }
        for (field, slot, blob) in self.blobs.drain(..) {
            values[field * width + slot] = blob;
        }
        let mut is_new = false;
        for (field, slot) in places() {
            let blob = &mut values[field * width + slot];
            match latest.and_then(|latest| latest.stored_blob(field, slot)) {
                Some(known) if known.has_history_of(blob) => blob.clone_from(known),
                _ => is_new = true,
            }
        }
        if is_new {
            Some(Arc::new(Blobs::new(width, values.into())))
        } else {
            latest?.blobs.clone()
        }
    }
}

/// Copies `slots` of a lane to `out`, with no gaps.
#[inline(always)]
fn compact(lane: &[u32; SLOTS], slots: u64, out: &mut [u32]) {
    if slots == first_slots(out.len()) {
        out.copy_from_slice(&lane[..out.len()]);
    } else {
        for (value, slot) in out.iter_mut().zip(ones(slots)) {
            *value = lane[slot];
        }
    }
}
