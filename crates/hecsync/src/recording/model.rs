//! The coder's contexts, and how one row's arrival or change is coded. Both formats share this.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::coder::{Coder, Lengths, Probability, Reader, Writer};
use super::error::Fault;
use super::row::{Cell, ID_LANES, LaneContexts, Row, Values, code_lanes};
use crate::bits::{BitReader, BitWriter};
use crate::schema::{Blob, NetId};
use crate::snapshot::{PartKind, SLOTS, Storage, WireComponent};

pub(super) const OVERRUN: Fault = Fault::Malformed("a tick does not end where its record does");

/// The memory that reading has taken, and may take.
#[derive(Debug, Default)]
pub(super) struct Memory {
    pub used: usize,
    pub max: usize,
}

impl Memory {
    /// Also fails once the input has run out, which ends every loop of a reader.
    pub fn take(&mut self, input: &Reader<'_>, bytes: usize) -> Result<(), Fault> {
        self.used += bytes;
        match input.remaining() {
            0 => Err(OVERRUN),
            _ if self.used > self.max => Err(Fault::TooLarge),
            _ => Ok(()),
        }
    }
}

/// What the columns for one block of a layout take.
pub(super) fn block_bytes(layout: &Storage) -> usize {
    let columns = SLOTS * (layout.lanes * size_of::<u32>() + layout.blobs * size_of::<Blob>());
    1024 + columns + size_of_val(&*layout.parts)
}

/// A set of parts, and the last entity that arrived with it.
#[derive(Debug)]
struct Layout {
    storage: Arc<Storage>,
    last: Box<[Cell]>,
}

impl Layout {
    fn new(storage: Arc<Storage>) -> Self {
        let last = vec![Cell::default(); storage.lanes - ID_LANES].into();
        Self { storage, last }
    }
}

/// The contexts of a list: its length, and the gaps between its items.
#[derive(Debug, Default)]
pub(super) struct ListContexts {
    pub count: Lengths,
    pub gap: Lengths,
}

#[derive(Debug, Default)]
pub(super) struct Model {
    pub removals: ListContexts,
    pub woken: ListContexts,
    pub arrivals: Lengths,
    /// By a row's history.
    pub changed: [Probability; 4],
    id_gap: Lengths,
    layout: Lengths,
    parts: Lengths,
    blob_length: Lengths,
    blob_changed: Probability,
    residual: LaneContexts,
    first_value: LaneContexts,
    layouts: Vec<Layout>,
    /// For a writer: the place of each in `layouts`, by its address.
    layout_numbers: FxHashMap<usize, usize>,
}

impl Model {
    pub fn layout_count(&self) -> usize {
        self.layouts.len()
    }

    /// Codes an id as its distance from the last, folded so that a step back is small too.
    fn code_id(&mut self, coder: &mut impl Coder, last: &mut u64, id: NetId) -> NetId {
        let gap = id.0.wrapping_sub(*last).wrapping_sub(1) as i64;
        let folded = coder.number(&mut self.id_gap, ((gap << 1) ^ (gap >> 63)) as u64);
        *last = (last.wrapping_add(1)).wrapping_add((folded >> 1) ^ (folded & 1).wrapping_neg());
        NetId(*last)
    }

    pub fn put_change(&mut self, out: &mut Writer<'_>, row: &mut Row, values: &Values<'_>) {
        code_lanes(
            out,
            &mut self.residual,
            (&row.layout, &mut row.cells),
            values.lanes,
        );
        for (old, new) in row.blobs.iter_mut().zip(values.blobs) {
            if out.flag(&mut self.blob_changed, !old.same(new)) {
                self.put_blob(out, new, Some(old));
                *old = new.clone();
            }
        }
    }

    pub fn get_change(
        &mut self,
        input: &mut Reader<'_>,
        row: &mut Row,
        memory: &mut Memory,
    ) -> Result<(), Fault> {
        code_lanes(
            input,
            &mut self.residual,
            (&row.layout, &mut row.cells),
            &[],
        );
        for blob in &mut row.blobs {
            if input.flag(&mut self.blob_changed, false) {
                memory.used -= blob.len();
                *blob = self.get_blob(input, Some(blob))?;
                memory.take(input, blob.len())?;
            }
        }
        memory.take(input, 0)
    }

    /// `last_id` is that of the arrival before. Equal layouts must be the same `Arc`.
    pub fn put_arrival(
        &mut self,
        out: &mut Writer<'_>,
        last_id: &mut u64,
        id: NetId,
        values: &Values<'_>,
    ) -> Row {
        self.code_id(out, last_id, id);
        let key = Arc::as_ptr(values.layout).addr();
        let known = self.layout_numbers.get(&key).copied();
        out.number(&mut self.layout, known.map_or(0, |index| index as u64 + 1));
        let index = known.unwrap_or_else(|| {
            self.put_layout(out, values.layout);
            self.layout_numbers.insert(key, self.layouts.len());
            self.layouts.push(Layout::new(values.layout.clone()));
            self.layouts.len() - 1
        });
        let Layout { storage, last } = &mut self.layouts[index];
        code_lanes(out, &mut self.first_value, (storage, last), values.lanes);
        let row = Row::new(storage.clone(), last, values.blobs.into());
        (values.blobs.iter()).for_each(|blob| self.put_blob(out, blob, None));
        row
    }

    pub fn get_arrival(
        &mut self,
        input: &mut Reader<'_>,
        last_id: &mut u64,
        components: &[WireComponent],
        memory: &mut Memory,
    ) -> Result<(NetId, Row), Fault> {
        let id = self.code_id(input, last_id, NetId(0));
        let index = match input.number(&mut self.layout, 0).checked_sub(1) {
            Some(index) => index.try_into().unwrap_or(usize::MAX),
            None => {
                let storage = self.get_layout(input, components)?;
                memory.take(input, block_bytes(&storage))?;
                self.layouts.push(Layout::new(Arc::new(storage)));
                self.layouts.len() - 1
            }
        };
        let layout = self.layouts.get_mut(index);
        let Layout { storage, last } =
            layout.ok_or(Fault::Malformed("an entity has an unknown layout"))?;
        code_lanes(input, &mut self.first_value, (storage, last), &[]);
        let mut row = Row::new(storage.clone(), last, Box::default());
        let blobs = (0..row.layout.blobs).map(|_| self.get_blob(input, None));
        row.blobs = blobs.collect::<Result<_, _>>()?;
        memory.take(input, row.heap_bytes())?;
        Ok((id, row))
    }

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
