//! The recorded world as rows in the order of their ids, and how one tick follows from the last.

use std::sync::Arc;

use super::coder::{Coder, Lengths, Probability, Reader, Writer};
use super::error::Fault;
use crate::bits::{BitReader, BitWriter};
use crate::schema::{Blob, NetId};
use crate::snapshot::{PartKind, SLOTS, Storage, WireComponent};

/// A storage's first lanes hold the id, which a row keeps apart.
pub(super) const ID_LANES: usize = 2;
/// The bit lengths of a `u16`.
const CLASSES: usize = 17;
/// What the playback's client and world spend on an entity besides its values.
const BYTES_PER_ROW: usize = 256;

const OVERRUN: Fault = Fault::Malformed("a tick does not end where its record does");

/// One lane of one entity, with what predicts its next value.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Cell {
    pub value: u32,
    velocity: i32,
    /// Decaying sums of how far each guess was off: that it rests, and that it keeps its velocity.
    rest_error: u16,
    motion_error: u16,
}

#[derive(Debug)]
pub(super) struct Row {
    pub id: NetId,
    pub layout: Arc<Storage>,
    pub cells: Box<[Cell]>,
    pub blobs: Box<[Blob]>,
    /// Whether it changed in each of the last two ticks; the low bit is the later.
    history: u8,
}

/// What a client holds of one entity.
pub(super) struct ReplicaValues<'a> {
    pub id: NetId,
    pub layout: &'a Arc<Storage>,
    pub lanes: &'a [u32],
    pub blobs: &'a [Blob],
}

/// A set of parts, and the last entity that arrived with it.
#[derive(Debug)]
struct Layout {
    storage: Arc<Storage>,
    last: Box<[Cell]>,
}

#[derive(Debug, Default)]
struct Model {
    removals: Lengths,
    removal_gap: Lengths,
    arrivals: Lengths,
    id_gap: Lengths,
    layout: Lengths,
    parts: Lengths,
    blob_length: Lengths,
    changed: [Probability; 4],
    blob_changed: Probability,
    /// By whether the lane is rare, then by the size of its recent errors.
    residual: [[Lengths; CLASSES]; 2],
    first_value: [[Lengths; CLASSES]; 2],
}

/// A fresh table codes a key frame.
#[derive(Debug, Default)]
pub(super) struct Table {
    pub rows: Vec<Row>,
    layouts: Vec<Layout>,
    model: Box<Model>,
    /// The memory that reading has taken.
    bytes: usize,
}

fn widths(layout: &Storage) -> impl Iterator<Item = (u32, bool)> {
    layout
        .parts
        .iter()
        .flat_map(|part| part.widths.iter().copied())
}

/// The shortest step from `from` to `to` among numbers of this many bits.
fn step(from: u32, to: u32, bits: u32) -> i32 {
    (to.wrapping_sub(from) << (32 - bits)) as i32 >> (32 - bits)
}

fn decay(error: u16, miss: i32) -> u16 {
    let added = miss.unsigned_abs().min(4095) as u16 * 4;
    (error - error.div_ceil(4)).saturating_add(added)
}

impl Cell {
    /// Codes the lane's next value.
    #[inline(always)]
    fn code(
        &mut self,
        coder: &mut impl Coder,
        contexts: &mut [Lengths; CLASSES],
        bits: u32,
        value: u32,
    ) {
        let moved = self.value.wrapping_add_signed(self.velocity);
        let guess = if self.motion_error <= self.rest_error {
            moved
        } else {
            self.value
        };
        let class = u16::BITS - self.motion_error.min(self.rest_error).leading_zeros();
        let residual = coder.signed(&mut contexts[class as usize], step(guess, value, bits));
        let value = guess.wrapping_add_signed(residual) & u32::MAX >> (32 - bits);
        self.velocity = step(self.value, value, bits);
        self.rest_error = decay(self.rest_error, self.velocity);
        self.motion_error = decay(self.motion_error, step(moved, value, bits));
        self.value = value;
    }
}

impl Row {
    fn is_of(&self, seen: &ReplicaValues<'_>) -> bool {
        self.id == seen.id && Arc::ptr_eq(&self.layout, seen.layout)
    }

    fn differs(&self, seen: &ReplicaValues<'_>) -> bool {
        self.cells
            .iter()
            .zip(seen.lanes)
            .any(|(cell, &lane)| cell.value != lane)
            || self
                .blobs
                .iter()
                .zip(seen.blobs)
                .any(|(old, new)| !old.same(new))
    }

    /// Codes whether anything changed, and if so every lane.
    #[inline(always)]
    fn code_lanes(
        &mut self,
        coder: &mut impl Coder,
        model: &mut Model,
        changed: bool,
        lanes: &[u32],
    ) -> bool {
        let changed = coder.flag(&mut model.changed[usize::from(self.history)], changed);
        if changed {
            for (index, (cell, (bits, rare))) in
                self.cells.iter_mut().zip(widths(&self.layout)).enumerate()
            {
                let value = lanes.get(index).copied().unwrap_or(0);
                cell.code(coder, &mut model.residual[usize::from(rare)], bits, value);
            }
        }
        self.history = (self.history << 1 | u8::from(changed)) & 3;
        changed
    }

    fn heap_bytes(&self) -> usize {
        let blobs = self.blobs.iter().map(|blob| size_of::<Blob>() + blob.len());
        BYTES_PER_ROW + size_of_val(&*self.cells) + blobs.sum::<usize>()
    }
}

impl Layout {
    fn new(storage: Arc<Storage>) -> Self {
        Self {
            last: vec![Cell::default(); storage.lanes - ID_LANES].into(),
            storage,
        }
    }

    /// Codes the lanes of a new entity against the one before it.
    fn code_arrival(
        &mut self,
        coder: &mut impl Coder,
        model: &mut Model,
        id: NetId,
        lanes: &[u32],
    ) -> Row {
        for (index, (cell, (bits, rare))) in
            self.last.iter_mut().zip(widths(&self.storage)).enumerate()
        {
            let value = lanes.get(index).copied().unwrap_or(0);
            cell.code(
                coder,
                &mut model.first_value[usize::from(rare)],
                bits,
                value,
            );
        }
        let cells = self.last.iter().map(|cell| Cell {
            value: cell.value,
            ..Cell::default()
        });
        Row {
            id,
            layout: self.storage.clone(),
            cells: cells.collect(),
            blobs: Box::default(),
            history: 0,
        }
    }
}

impl Model {
    fn put_blob(&mut self, out: &mut Writer<'_>, blob: &Blob, base: Option<&Blob>) {
        let mut bits = BitWriter::default();
        blob.encode(base, &mut bits);
        let bytes = bits.to_bytes();
        out.number(&mut self.blob_length, bytes.len() as u64);
        for byte in bytes {
            out.plain(byte.into(), 8);
        }
    }

    fn get_blob(&mut self, input: &mut Reader<'_>, base: Option<&Blob>) -> Result<Blob, Fault> {
        let len = input.number(&mut self.blob_length, 0);
        // The coder holds up to four bytes that it has not shifted out.
        if len > input.remaining() as u64 + 4 {
            return Err(OVERRUN);
        }
        let bytes: Vec<u8> = (0..len).map(|_| input.plain(0, 8) as u8).collect();
        let mut bits = BitReader::new(&bytes);
        let blob = Blob::decode(base, &mut bits)
            .ok()
            .filter(|_| !bits.failed());
        blob.ok_or(Fault::Malformed("a string or collection does not decode"))
    }

    fn put_layout(&mut self, out: &mut Writer<'_>, storage: &Storage) {
        out.number(&mut self.parts, storage.parts.len() as u64);
        let mut next = 0;
        for part in &storage.parts {
            let number = part.kind.component().map_or(0, |index| index as u64 + 1);
            out.number(&mut self.parts, number - next);
            next = number + 1;
        }
    }

    fn get_layout(
        &mut self,
        input: &mut Reader<'_>,
        components: &[WireComponent],
    ) -> Result<Storage, Fault> {
        let (mut kinds, mut next) = (Vec::new(), 0u64);
        for _ in 0..input.number(&mut self.parts, 0) {
            let number = next.saturating_add(input.number(&mut self.parts, 0));
            if number > components.len() as u64 {
                return Err(Fault::Malformed("an entity has an unknown component"));
            }
            kinds.push(
                (number as usize)
                    .checked_sub(1)
                    .map_or(PartKind::Meta, PartKind::Component),
            );
            next = number + 1;
        }
        Ok(Storage::new(kinds, components))
    }
}

/// What the columns for one block of a layout take.
pub(super) fn block_bytes(layout: &Storage) -> usize {
    let columns = SLOTS * (layout.lanes * size_of::<u32>() + layout.blobs * size_of::<Blob>());
    1024 + columns + size_of_val(&*layout.parts)
}

impl Table {
    /// Whether the rows are exactly `world`.
    pub fn holds(&self, world: &[ReplicaValues<'_>]) -> bool {
        let same = |(row, seen): (&Row, &ReplicaValues<'_>)| row.is_of(seen) && !row.differs(seen);
        self.rows.len() == world.len() && self.rows.iter().zip(world).all(same)
    }

    /// Writes the step to `world`, which is sorted by id. Equal layouts must be the same `Arc`.
    pub fn write(&mut self, world: &[ReplicaValues<'_>], bytes: &mut Vec<u8>) {
        let (mut out, model) = (Writer::new(bytes), &mut *self.model);
        let (mut removals, mut kept, mut arrivals) = (Vec::new(), Vec::new(), Vec::new());
        let mut sightings = world.iter().peekable();
        for (index, row) in self.rows.iter().enumerate() {
            arrivals.extend(std::iter::from_fn(|| {
                sightings.next_if(|seen| seen.id < row.id)
            }));
            match sightings.next_if(|seen| row.is_of(seen)) {
                Some(seen) => kept.push(seen),
                None => removals.push(index),
            }
        }
        arrivals.extend(sightings);

        out.number(&mut model.removals, removals.len() as u64);
        let mut next = 0;
        for &index in &removals {
            out.number(&mut model.removal_gap, (index - next) as u64);
            next = index + 1;
        }
        remove(&mut self.rows, &removals);

        for (row, seen) in self.rows.iter_mut().zip(kept) {
            let changed = row.differs(seen);
            if row.code_lanes(&mut out, model, changed, seen.lanes) {
                for (old, new) in row.blobs.iter_mut().zip(seen.blobs) {
                    if out.flag(&mut model.blob_changed, !old.same(new)) {
                        model.put_blob(&mut out, new, Some(old));
                        *old = new.clone();
                    }
                }
            }
        }

        out.number(&mut model.arrivals, arrivals.len() as u64);
        let mut last_id = self.rows.last().map_or(0, |row| row.id.0);
        for seen in arrivals {
            code_id(&mut out, model, &mut last_id, seen.id);
            let known = self
                .layouts
                .iter()
                .position(|layout| Arc::ptr_eq(&layout.storage, seen.layout));
            out.number(&mut model.layout, known.map_or(0, |index| index as u64 + 1));
            let index = known.unwrap_or_else(|| {
                model.put_layout(&mut out, seen.layout);
                self.layouts.push(Layout::new(seen.layout.clone()));
                self.layouts.len() - 1
            });
            let row = self.layouts[index].code_arrival(&mut out, model, seen.id, seen.lanes);
            seen.blobs
                .iter()
                .for_each(|blob| model.put_blob(&mut out, blob, None));
            self.rows.push(Row {
                blobs: seen.blobs.into(),
                ..row
            });
        }
        self.sort_rows();
        out.finish();
    }

    /// Reads what [`write`](Self::write) wrote. After a fault the table is of no use.
    pub fn read(
        &mut self,
        bytes: &[u8],
        components: &[WireComponent],
        max_bytes: usize,
    ) -> Result<(), Fault> {
        let (mut input, model) = (Reader::new(bytes), &mut *self.model);
        let check = |input: &Reader<'_>, used: usize| match input.remaining() {
            0 => Err(OVERRUN),
            _ if used > max_bytes => Err(Fault::TooLarge),
            _ => Ok(()),
        };

        let (mut removals, mut next) = (Vec::new(), 0usize);
        for _ in 0..input.number(&mut model.removals, 0) {
            let gap = input.number(&mut model.removal_gap, 0);
            let index = next.saturating_add(gap.try_into().unwrap_or(usize::MAX));
            let row = self
                .rows
                .get(index)
                .ok_or(Fault::Malformed("an absent entity is removed"))?;
            self.bytes -= row.heap_bytes();
            removals.push(index);
            next = index + 1;
        }
        remove(&mut self.rows, &removals);

        for row in &mut self.rows {
            if row.code_lanes(&mut input, model, false, &[]) {
                for blob in &mut row.blobs {
                    if input.flag(&mut model.blob_changed, false) {
                        let old = std::mem::take(blob);
                        *blob = model.get_blob(&mut input, Some(&old))?;
                        self.bytes = self.bytes + blob.len() - old.len();
                        check(&input, self.bytes)?;
                    }
                }
                check(&input, self.bytes)?;
            }
        }

        let arrivals = input.number(&mut model.arrivals, 0);
        let mut last_id = self.rows.last().map_or(0, |row| row.id.0);
        for _ in 0..arrivals {
            let id = code_id(&mut input, model, &mut last_id, NetId(0));
            let index = match input.number(&mut model.layout, 0).checked_sub(1) {
                Some(index) => index.try_into().unwrap_or(usize::MAX),
                None => {
                    let storage = model.get_layout(&mut input, components)?;
                    self.bytes += block_bytes(&storage);
                    self.layouts.push(Layout::new(Arc::new(storage)));
                    self.layouts.len() - 1
                }
            };
            let layout = self
                .layouts
                .get_mut(index)
                .ok_or(Fault::Malformed("an entity has an unknown layout"))?;
            let mut row = layout.code_arrival(&mut input, model, id, &[]);
            let blobs = (0..row.layout.blobs).map(|_| model.get_blob(&mut input, None));
            row.blobs = blobs.collect::<Result<_, _>>()?;
            self.bytes += row.heap_bytes();
            self.rows.push(row);
            check(&input, self.bytes)?;
        }
        if arrivals > 0 {
            self.sort_rows();
            if !self.rows.is_sorted_by(|a, b| a.id < b.id) {
                return Err(Fault::Malformed("two entities have one id"));
            }
        }
        if input.remaining() == 1 {
            Ok(())
        } else {
            Err(OVERRUN)
        }
    }

    fn sort_rows(&mut self) {
        self.rows.sort_by_key(|row| row.id);
    }

    pub fn layout_count(&self) -> usize {
        self.layouts.len()
    }
}

/// Codes an id as its distance from the last, folded so that a step back is small too.
fn code_id(coder: &mut impl Coder, model: &mut Model, last: &mut u64, id: NetId) -> NetId {
    let gap = id.0.wrapping_sub(*last).wrapping_sub(1) as i64;
    let folded = coder.number(&mut model.id_gap, ((gap << 1) ^ (gap >> 63)) as u64);
    *last = last
        .wrapping_add(1)
        .wrapping_add((folded >> 1) ^ (folded & 1).wrapping_neg());
    NetId(*last)
}

/// `indices` rise.
fn remove(rows: &mut Vec<Row>, indices: &[usize]) {
    if indices.is_empty() {
        return;
    }
    let (mut doomed, mut index) = (indices.iter().peekable(), 0);
    rows.retain(|_| {
        index += 1;
        doomed.next_if_eq(&&(index - 1)).is_none()
    });
}
