//! What an observer saw of a block at one frame.
//!
//! A client keeps several chunks of each block, which mostly agree. They therefore share one copy
//! of all lanes, and each has a *patch* of only the lanes and slots in which it may differ.

use std::ops::Range;
use std::sync::Arc;

use super::patch::Patch;
use super::shape::{Meta, Part, PartKind, Storage};
use super::{SLOTS, State};
use crate::bits::{ones, ones_where};
use crate::ids::FrameNumber;
use crate::prefetch::prefetch;
use crate::schema::{Blob, NetId, from_words};
use crate::simd::{Simd, first_slots};

/// The lanes that hold the network ids, which no patch has.
pub(crate) const ID_LANES: Range<usize> = 0..2;

/// Every lane of a block, one after another, each as long as the slots in use need.
#[derive(Debug)]
pub(super) struct Lanes {
    pub storage: Arc<Storage>,
    pub width: usize,
    pub values: Box<[u32]>,
}

impl Lanes {
    #[inline(always)]
    pub fn lane(&self, lane: usize) -> &[u32] {
        &self.values[lane * self.width..][..self.width]
    }
}

/// Every blob field of a block, laid out like [`Lanes`].
#[derive(Debug)]
pub(super) struct Blobs {
    width: usize,
    values: Box<[Blob]>,
    bytes: usize,
}

impl Blobs {
    pub fn new(width: usize, values: Box<[Blob]>) -> Self {
        let bytes = size_of_val(&*values) + values.iter().map(Blob::len).sum::<usize>();
        Self {
            width,
            values,
            bytes,
        }
    }

    pub fn get(&self, field: usize, slot: usize) -> Option<&Blob> {
        (self.values.get(field * self.width + slot)).filter(|_| slot < self.width)
    }
}

/// Slots outside `mask` hold arbitrary values, or are not stored.
#[derive(Debug)]
pub(crate) struct Decoded {
    pub frame: FrameNumber,
    pub mask: u64,
    /// The slots that differ from this chunk's baseline, which was `span` frames earlier.
    pub(super) moving: u64,
    pub(super) span: u64,
    pub(super) shared: Arc<Lanes>,
    pub(super) patch: Patch,
    pub(super) blobs: Option<Arc<Blobs>>,
}

impl Decoded {
    /// A chunk that did not come over the wire, and is the baseline of no other.
    pub fn new(
        storage: Arc<Storage>,
        mask: u64,
        lanes: Vec<[u32; SLOTS]>,
        blobs: Vec<[Blob; SLOTS]>,
    ) -> Self {
        let (values, blobs) = (lanes.into_flattened().into(), blobs.into_flattened());
        Self {
            frame: FrameNumber::NONE,
            mask,
            moving: 0,
            span: 0,
            shared: Arc::new(Lanes {
                storage,
                width: SLOTS,
                values,
            }),
            patch: Patch::default(),
            blobs: (!blobs.is_empty()).then(|| Arc::new(Blobs::new(SLOTS, blobs.into()))),
        }
    }

    #[inline(always)]
    pub fn storage(&self) -> &Arc<Storage> {
        &self.shared.storage
    }

    /// No slot from here on is in use.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.shared.width
    }

    /// Whether so many slots changed that all will be read.
    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.moving.count_ones() as usize * 4 > self.width()
    }

    pub fn has_blobs(&self) -> bool {
        self.blobs.is_some()
    }

    /// Starts to load what comparing with it, or decoding against it, will read.
    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch(&*self.shared);
        self.patch.prefetch();
    }

    #[inline(always)]
    pub fn id(&self, slot: usize) -> NetId {
        let lanes = [0, 1].map(|lane| self.shared.values[lane * self.width() + slot]);
        NetId(from_words(&lanes))
    }

    #[inline]
    pub fn value(&self, lane: usize, slot: usize) -> u32 {
        (self.patch.value(lane, slot)).unwrap_or_else(|| self.shared.lane(lane)[slot])
    }

    pub fn blob(&self, field: usize, slot: usize) -> Blob {
        self.stored_blob(field, slot).cloned().unwrap_or_default()
    }

    pub(super) fn stored_blob(&self, field: usize, slot: usize) -> Option<&Blob> {
        self.blobs.as_ref()?.get(field, slot)
    }

    pub fn state(&self, part: &Part, slot: usize) -> State {
        let mut state = State::default();
        self.read_state(part.lanes.clone(), part.blobs.clone(), slot, &mut state);
        state
    }

    /// Replaces `out` with these lanes and blob fields of one slot.
    pub fn read_state(
        &self,
        lanes: Range<usize>,
        blobs: Range<usize>,
        slot: usize,
        out: &mut State,
    ) {
        out.lanes.clear();
        out.lanes.extend(lanes.map(|lane| self.value(lane, slot)));
        out.blobs.clear();
        out.blobs.extend(blobs.map(|field| self.blob(field, slot)));
    }

    #[inline]
    pub fn meta(&self, slot: usize) -> Meta {
        match self.storage().parts.first() {
            Some(part) if part.kind == PartKind::Meta => {
                Meta::from_lanes(|lane| self.value(part.lanes.start + lane, slot))
            }
            _ => Meta::default(),
        }
    }

    /// The value of a slot's tags lane.
    pub fn tags(&self, slot: usize) -> u32 {
        self.storage().tags_in(|lane| self.value(lane, slot))
    }

    /// Splits `slots` into groups that have the same components, each with its tags.
    pub fn by_tags(&self, mut slots: u64) -> impl Iterator<Item = (u32, u64)> {
        std::iter::from_fn(move || {
            let tags = self.tags(ones(slots).next()?);
            let mut group = slots;
            if !self.storage().tags.is_empty() {
                group = ones_where(slots, |slot| self.tags(slot) == tags);
            }
            slots &= !group;
            Some((tags, group))
        })
    }

    /// Copies a lane to the start of `out`.
    #[inline(always)]
    pub(super) fn copy_lane(&self, lane: usize, out: &mut [u32]) {
        let out = &mut out[..self.width()];
        match self.patch.lane(lane) {
            Some((now, _)) if now.len() == out.len() => out.copy_from_slice(now),
            patched => {
                out.copy_from_slice(self.shared.lane(lane));
                for (slot, &value) in ones(self.patch.slots).zip(patched.unwrap_or_default().0) {
                    out[slot] = value;
                }
            }
        }
    }

    /// Copies a lane's `slots` to `out`, each `stride` after the one before.
    #[inline(always)]
    pub fn gather(&self, simd: impl Simd, lane: usize, slots: u64, out: &mut [u32], stride: usize) {
        let mut whole;
        let (values, places) = match self.patch.lane(lane) {
            None => (self.shared.lane(lane), slots),
            Some((now, _)) if slots & !self.patch.slots == 0 => {
                (now, simd.extract(slots, self.patch.slots))
            }
            Some(_) => {
                whole = [0; SLOTS];
                self.copy_lane(lane, &mut whole);
                (&whole[..], slots)
            }
        };
        for (row, place) in ones(places).enumerate() {
            out[row * stride] = values[place];
        }
    }

    /// The slots of both in which any of `lanes` differs from a chunk of the same layout.
    #[inline(always)]
    pub fn differing(&self, simd: impl Simd, other: &Self, lanes: Range<usize>) -> u64 {
        let mut slots = 0;
        if !Arc::ptr_eq(&self.shared, &other.shared) {
            for lane in lanes {
                slots |= self.differing_lane(simd, other, lane);
            }
        } else if self.patch.is_aligned_with(&other.patch) {
            slots = self.patch.differing(simd, &other.patch, lanes);
        } else {
            for patch in [&self.patch, &other.patch] {
                for &lane in patch.lanes() {
                    if lanes.contains(&(lane as usize)) {
                        slots |= self.differing_lane(simd, other, lane as usize);
                    }
                }
            }
        }
        slots & self.mask & other.mask
    }

    #[inline(always)]
    fn differing_lane(&self, simd: impl Simd, other: &Self, lane: usize) -> u64 {
        let (mut ours, mut theirs) = (None, None);
        simd.differing(self.lane(lane, &mut ours), other.lane(lane, &mut theirs))
    }

    /// A whole lane, which is put together in `buffer` if it is not stored in one piece.
    #[inline(always)]
    fn lane<'a>(&'a self, lane: usize, buffer: &'a mut Option<[u32; SLOTS]>) -> &'a [u32] {
        match self.patch.lane(lane) {
            None => self.shared.lane(lane),
            Some((now, _)) if self.patch.slots == first_slots(self.width()) => now,
            Some(_) => {
                let buffer = buffer.insert([0; SLOTS]);
                self.copy_lane(lane, buffer);
                buffer
            }
        }
    }

    /// Those of `among` in which any of the blob `fields` differs from a chunk of the same layout.
    #[inline]
    pub fn differing_blobs(&self, other: &Self, fields: Range<usize>, among: u64) -> u64 {
        let (ours, theirs) = match (&self.blobs, &other.blobs) {
            (Some(ours), Some(theirs)) if !Arc::ptr_eq(ours, theirs) => (ours, theirs),
            _ => return 0,
        };
        ones_where(among, |slot| {
            let pair = |field| ours.get(field, slot).zip(theirs.get(field, slot));
            fields.clone().filter_map(pair).any(|(a, b)| !a.same(b))
        })
    }

    /// No less than it holds: what it shares with other chunks is counted in each.
    pub fn heap_bytes(&self) -> usize {
        let lanes = size_of::<Lanes>() + size_of_val(&*self.shared.values);
        let blobs = self.blobs.as_ref().map_or(0, |blobs| blobs.bytes);
        size_of::<Self>() + lanes + self.patch.heap_bytes() + blobs
    }
}
