//! Arranges rows as the blocks that a client applies, in the terms of the client's own protocol.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::error::RecordingError;
use super::table::{ID_LANES, Row, block_bytes};
use crate::protocol::Protocol;
use crate::schema::{Blob, NetId};
use crate::snapshot::{Decoded, PartKind, SLOTS, Storage};

/// The lane of an entity's own part that holds its prefab's number plus one.
const PREFAB_LANE: usize = ID_LANES + 3;

/// How the rows of one recorded layout become columns.
struct Plan {
    storage: Arc<Storage>,
    /// For each column, its place in a row.
    lanes: Vec<usize>,
    blobs: Vec<usize>,
}

struct Block {
    layout: Arc<Storage>,
    plan: Arc<Plan>,
    taken: u64,
}

/// An entity keeps its slot from tick to tick, so that the client can update whole columns.
pub(super) struct SlotAssignment {
    protocol: Protocol,
    /// The client's number for each recorded component and prefab that it has.
    components: Vec<Option<usize>>,
    prefabs: Vec<Option<usize>>,
    blocks: Vec<Option<Block>>,
    /// Ids, rising, with their blocks and slots.
    assigned: Vec<(NetId, usize, usize)>,
}

impl SlotAssignment {
    pub fn new(recorded: &Protocol, protocol: &Protocol) -> Result<Self, RecordingError> {
        let (ours, theirs) = (&protocol.0.description, &recorded.0.description);
        if !theirs.components.is_sorted_by(|a, b| a.name() < b.name()) {
            return Err(RecordingError::ProtocolMismatch(
                "its components are out of order".into(),
            ));
        }
        let components = theirs.components.iter().map(|info| {
            let index = ours
                .components
                .binary_search_by(|own| own.name().cmp(info.name()))
                .ok();
            match index.and_then(|index| ours.components[index].schema().difference(info.schema()))
            {
                Some(how) => Err(RecordingError::ProtocolMismatch(format!(
                    "component `{}`: {how}",
                    info.name()
                ))),
                None => Ok(index),
            }
        });
        let prefabs = theirs
            .prefabs
            .iter()
            .map(|name| ours.prefabs.iter().position(|own| own == name));
        Ok(Self {
            protocol: protocol.clone(),
            components: components.collect::<Result<_, _>>()?,
            prefabs: prefabs.collect(),
            blocks: Vec::new(),
            assigned: Vec::new(),
        })
    }

    fn plan(&self, layout: &Storage) -> Plan {
        let (mut kinds, mut lanes, mut blobs) = (Vec::new(), Vec::new(), Vec::new());
        for part in &layout.parts {
            kinds.push(
                match part.kind.component().map(|index| self.components[index]) {
                    None => PartKind::Meta,
                    Some(Some(index)) => PartKind::Component(index),
                    Some(None) => continue,
                },
            );
            lanes.extend(part.lanes.clone().map(|lane| lane - ID_LANES));
            blobs.extend(part.blobs.clone());
        }
        Plan {
            storage: Arc::new(Storage::new(kinds, &self.protocol.0.wire)),
            lanes,
            blobs,
        }
    }

    /// Frees the slots of entities that are gone or have other parts. Returns where each row is.
    fn keep_slots(&mut self, rows: &[Row]) -> Vec<Option<(usize, usize)>> {
        self.blocks
            .iter_mut()
            .flatten()
            .for_each(|block| block.taken = 0);
        let mut old = self.assigned.iter().peekable();
        let kept = rows.iter().map(|row| {
            while old.next_if(|entry| entry.0 < row.id).is_some() {}
            let &(_, number, slot) = old.next_if(|entry| entry.0 == row.id)?;
            let block = self.blocks[number].as_mut()?;
            // A key frame makes every layout anew.
            if !Arc::ptr_eq(&block.layout, &row.layout) {
                block.layout = Some(&row.layout)
                    .filter(|new| **new == block.layout)?
                    .clone();
            }
            block.taken |= 1 << slot;
            Some((number, slot))
        });
        let kept = kept.collect();
        for block in &mut self.blocks {
            block.take_if(|block| block.taken == 0);
        }
        kept
    }

    fn assign(&mut self, rows: &[Row], max_bytes: usize) -> Result<(), RecordingError> {
        let kept = self.keep_slots(rows);
        let mut open = FxHashMap::<*const Storage, (Arc<Plan>, Vec<usize>)>::default();
        let (mut unused, mut bytes) = (Vec::new(), 0);
        for (number, block) in self.blocks.iter().enumerate().rev() {
            let Some(block) = block else {
                unused.push(number);
                continue;
            };
            let entry = open
                .entry(Arc::as_ptr(&block.layout))
                .or_insert_with(|| (block.plan.clone(), Vec::new()));
            entry.1.extend((block.taken != u64::MAX).then_some(number));
            bytes += block_bytes(&block.layout);
        }
        self.assigned.clear();
        for (row, entry) in rows.iter().zip(kept) {
            if let Some((number, slot)) = entry {
                self.assigned.push((row.id, number, slot));
                continue;
            }
            let (plan, numbers) = open
                .entry(Arc::as_ptr(&row.layout))
                .or_insert_with(|| (Arc::new(self.plan(&row.layout)), Vec::new()));
            let number = numbers.pop().or_else(|| unused.pop()).unwrap_or_else(|| {
                self.blocks.push(None);
                self.blocks.len() - 1
            });
            let block = self.blocks[number].get_or_insert_with(|| {
                bytes += block_bytes(&row.layout);
                Block {
                    layout: row.layout.clone(),
                    plan: plan.clone(),
                    taken: 0,
                }
            });
            let slot = block.taken.trailing_ones() as usize;
            block.taken |= 1 << slot;
            numbers.extend((block.taken != u64::MAX).then_some(number));
            self.assigned.push((row.id, number, slot));
            if bytes > max_bytes {
                return Err(RecordingError::TooLarge);
            }
        }
        Ok(())
    }

    /// Every block that was ever in use: its chunk, or nothing if it is empty now.
    pub fn arrange(
        &mut self,
        rows: &[Row],
        max_bytes: usize,
    ) -> Result<Vec<Option<Arc<Decoded>>>, RecordingError> {
        self.assign(rows, max_bytes)?;
        let empty = |block: &Block| {
            let storage = &block.plan.storage;
            let blobs = vec![std::array::from_fn(|_| Blob::default()); storage.blobs];
            (
                vec![[0; SLOTS]; storage.lanes],
                blobs,
                block.plan.clone(),
                block.taken,
            )
        };
        let mut chunks: Vec<_> = self
            .blocks
            .iter()
            .map(|block| block.as_ref().map(empty))
            .collect();
        for (row, &(_, number, slot)) in rows.iter().zip(&self.assigned) {
            let Some((lanes, blobs, plan, _)) = &mut chunks[number] else {
                continue;
            };
            (lanes[0][slot], lanes[1][slot]) = (row.id.0 as u32, (row.id.0 >> 32) as u32);
            for (column, &lane) in lanes[ID_LANES..].iter_mut().zip(&plan.lanes) {
                column[slot] = row.cells[lane].value;
            }
            for (column, &blob) in blobs.iter_mut().zip(&plan.blobs) {
                column[slot] = row.blobs[blob].clone();
            }
            if plan
                .storage
                .parts
                .first()
                .is_some_and(|part| part.kind == PartKind::Meta)
            {
                let prefab = &mut lanes[PREFAB_LANE][slot];
                let own = prefab
                    .checked_sub(1)
                    .and_then(|index| *self.prefabs.get(index as usize)?);
                *prefab = own.map_or(0, |index| index as u32 + 1);
            }
        }
        let finish = |(lanes, blobs, plan, mask): (_, _, Arc<Plan>, _)| {
            Arc::new(Decoded::new(plan.storage.clone(), mask, lanes, blobs))
        };
        Ok(chunks.into_iter().map(|chunk| chunk.map(finish)).collect())
    }
}
