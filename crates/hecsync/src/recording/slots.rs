//! Arranges rows as the blocks that a client applies. The work follows the rows that changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::error::RecordingError;
use super::matching::{Matching, Plan};
use super::model::block_bytes;
use super::row::Row;
use super::table::Table;
use crate::schema::{Blob, NetId, words};
use crate::snapshot::{Decoded, PartKind, SLOTS, State, Storage};

/// A block's number, and its chunk unless it is empty now.
type ChangedBlock = (u32, Option<Arc<Decoded>>);

/// The blocks of one recorded layout.
struct Group {
    plan: Arc<Plan>,
    blocks: usize,
    with_room: BTreeSet<u32>,
}

struct Block {
    layout: Arc<Storage>,
    plan: Arc<Plan>,
    taken: u64,
    lanes: Vec<[u32; SLOTS]>,
    blobs: Vec<[Blob; SLOTS]>,
}

fn kinds(layout: &Storage) -> Vec<PartKind> {
    layout.parts.iter().map(|part| part.kind).collect()
}

/// An entity keeps its slot from tick to tick, so that the client can update it in place.
pub(super) struct SlotAssignment {
    pub matching: Matching,
    groups: FxHashMap<Vec<PartKind>, Group>,
    blocks: Vec<Option<Block>>,
    unused: Vec<u32>,
    places: FxHashMap<NetId, (u32, usize)>,
    /// The blocks that the client has yet to be given anew.
    dirty: BTreeSet<u32>,
    bytes: usize,
}

impl SlotAssignment {
    pub fn new(matching: Matching) -> Self {
        Self {
            matching,
            groups: FxHashMap::default(),
            blocks: Vec::new(),
            unused: Vec::new(),
            places: FxHashMap::default(),
            dirty: BTreeSet::new(),
            bytes: 0,
        }
    }

    /// Each block that changed since the last call.
    pub fn arrange(
        &mut self,
        table: &mut Table,
        max_bytes: usize,
    ) -> Result<Vec<ChangedBlock>, RecordingError> {
        // If this fails, the next call looks at every row.
        let all = || {
            self.places
                .keys()
                .chain(table.rows.keys())
                .copied()
                .collect()
        };
        let mut ids: Vec<_> = table.touched.take().unwrap_or_else(all);
        ids.sort_unstable();
        ids.dedup();
        ids.iter()
            .for_each(|id| self.vacate_unless_kept(*id, table.rows.get(id)));
        let mut values = State::default();
        for (id, row) in ids.iter().filter_map(|id| table.rows.get_key_value(id)) {
            let (number, slot) = self
                .places
                .get(id)
                .copied()
                .unwrap_or_else(|| self.admit(*id, row));
            if self.bytes > max_bytes {
                return Err(RecordingError::TooLarge);
            }
            self.dirty.insert(number);
            let Some(block) = &mut self.blocks[number as usize] else {
                continue;
            };
            self.matching.convert(&block.plan, row, &mut values)?;
            let lanes = words(id.0).into_iter().chain(values.lanes.drain(..));
            (block.lanes.iter_mut().zip(lanes)).for_each(|(column, value)| column[slot] = value);
            (block.blobs.iter_mut().zip(values.blobs.drain(..)))
                .for_each(|(column, blob)| column[slot] = blob);
        }
        table.touched = Some(Vec::new());
        let chunk = |block: &Block| {
            let (lanes, blobs) = (block.lanes.clone(), block.blobs.clone());
            Arc::new(Decoded::new(
                block.plan.storage.clone(),
                block.taken,
                lanes,
                blobs,
            ))
        };
        let dirty = std::mem::take(&mut self.dirty).into_iter();
        Ok(dirty
            .map(|number| (number, self.blocks[number as usize].as_ref().map(chunk)))
            .collect())
    }

    /// Frees the slot of an entity that is gone, or has other parts.
    fn vacate_unless_kept(&mut self, id: NetId, row: Option<&Row>) {
        let Some(&(number, slot)) = self.places.get(&id) else {
            return;
        };
        let Some(block) = &mut self.blocks[number as usize] else {
            return;
        };
        // A key frame makes every layout anew. Keeping the new one makes the next comparison quick.
        if let Some(row) =
            row.filter(|row| Arc::ptr_eq(&row.layout, &block.layout) || row.layout == block.layout)
        {
            return block.layout.clone_from(&row.layout);
        }
        self.places.remove(&id);
        self.dirty.insert(number);
        block.taken &= !(1 << slot);
        (block.blobs.iter_mut()).for_each(|column| column[slot] = Blob::default());
        let key = kinds(&block.layout);
        let Some(group) = self.groups.get_mut(&key) else {
            return;
        };
        if block.taken != 0 {
            group.with_room.insert(number);
            return;
        }
        group.with_room.remove(&number);
        group.blocks -= 1;
        self.bytes -= block_bytes(&block.plan.storage);
        self.blocks[number as usize] = None;
        self.unused.push(number);
        if group.blocks == 0 {
            self.groups.remove(&key);
        }
    }

    fn admit(&mut self, id: NetId, row: &Row) -> (u32, usize) {
        let group = self
            .groups
            .entry(kinds(&row.layout))
            .or_insert_with(|| Group {
                plan: Arc::new(self.matching.plan(&row.layout)),
                blocks: 0,
                with_room: BTreeSet::new(),
            });
        let number =
            (group.with_room.pop_first().or_else(|| self.unused.pop())).unwrap_or_else(|| {
                self.blocks.push(None);
                self.blocks.len() as u32 - 1
            });
        let block = self.blocks[number as usize].get_or_insert_with(|| {
            let storage = &group.plan.storage;
            (group.blocks, self.bytes) = (group.blocks + 1, self.bytes + block_bytes(storage));
            Block {
                layout: row.layout.clone(),
                plan: group.plan.clone(),
                taken: 0,
                lanes: vec![[0; SLOTS]; storage.lanes],
                blobs: vec![std::array::from_fn(|_| Blob::default()); storage.blobs],
            }
        });
        let slot = block.taken.trailing_ones() as usize;
        block.taken |= 1 << slot;
        group
            .with_room
            .extend((block.taken != u64::MAX).then_some(number));
        self.places.insert(id, (number, slot));
        (number, slot)
    }
}
