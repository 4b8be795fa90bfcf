//! The entities that may have changed since the last record, read from a client or from a server.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::row::{ID_LANES, Values};
use crate::bits::ones;
use crate::capture::{Block, Capture};
use crate::client::Client;
use crate::ids::FrameNumber;
use crate::reuse::clear_and_trim;
use crate::schema::{Blob, NetId, from_words};
use crate::simd::{InstructionSet, dispatch};
use crate::snapshot::{Decoded, PartKind, Storage, WireComponent};

/// Where an entity's values start in [`Changes`].
#[derive(Debug, Clone, Copy)]
struct Found {
    layout: usize,
    lane: usize,
    blob: usize,
}

/// The values of one block, as either end holds them.
trait BlockValues {
    fn storage(&self) -> &Storage;
    fn lane(&self, lane: usize, slot: usize) -> u32;
    fn blob(&self, field: usize, slot: usize) -> Blob;

    fn id(&self, slot: usize) -> NetId {
        NetId(from_words(&[0, 1].map(|lane| self.lane(lane, slot))))
    }

    fn tags(&self, slot: usize) -> u32 {
        self.storage().tags_in(|lane| self.lane(lane, slot))
    }
}

impl BlockValues for Decoded {
    fn storage(&self) -> &Storage {
        Self::storage(self)
    }

    fn lane(&self, lane: usize, slot: usize) -> u32 {
        self.value(lane, slot)
    }

    fn blob(&self, field: usize, slot: usize) -> Blob {
        Self::blob(self, field, slot)
    }
}

impl BlockValues for Block {
    fn storage(&self) -> &Storage {
        &self.layout.storage
    }

    fn lane(&self, lane: usize, slot: usize) -> u32 {
        self.history.current().lane(lane).get(slot)
    }

    fn blob(&self, field: usize, slot: usize) -> Blob {
        self.history.current().blobs(field)[slot].clone()
    }
}

/// What a source was like at the last record.
#[derive(Debug, Default)]
enum Seen {
    #[default]
    Nothing,
    /// Each block's chunk and slots, and the replicas that were in no block.
    Client(FxHashMap<u32, (Arc<Decoded>, u64)>, Vec<NetId>),
    /// The frame, and each block's slots and their ids.
    Server(FrameNumber, Vec<(u64, Vec<NetId>)>),
}

/// A new one finds every entity.
#[derive(Debug, Default)]
pub(super) struct Changes {
    seen: Seen,
    gathered: Gathered,
}

#[derive(Debug, Default)]
struct Gathered {
    entities: Vec<(NetId, Option<Found>)>,
    lanes: Vec<u32>,
    blobs: Vec<Blob>,
    layouts: Vec<Arc<Storage>>,
    numbers: FxHashMap<Vec<PartKind>, usize>,
}

impl Changes {
    /// Whether it has read a source of the other kind, so that only a key frame can follow.
    pub fn is_of_other(&self, is_server: bool) -> bool {
        matches!(
            (&self.seen, is_server),
            (Seen::Client(..), true) | (Seen::Server(..), false)
        )
    }

    pub fn read_client(&mut self, client: &Client) {
        let (wire, out) = (&client.protocol().0.wire, self.gathered.restart());
        let (mut blocks, detached) = match std::mem::take(&mut self.seen) {
            Seen::Client(blocks, detached) => (blocks, detached),
            _ => Default::default(),
        };
        detached.into_iter().for_each(|id| out.leave(id));
        let replicas = client.replicas();
        for (block, chunk, slots) in replicas.blocks() {
            let is_same =
                |(old, had): &(Arc<Decoded>, u64)| Arc::ptr_eq(old, chunk) && *had == slots;
            if blocks.get(&block).is_some_and(is_same) {
                continue;
            }
            let mut same = 0;
            if let Some((old, had)) = blocks.insert(block, (chunk.clone(), slots)) {
                let kept = if old.storage() == chunk.storage() {
                    had & slots
                } else {
                    0
                };
                same = kept & !differing(&old, chunk, kept);
                ones(had & !same).for_each(|slot| out.leave(old.id(slot)));
            }
            out.add(wire, &**chunk, slots & !same);
        }
        if blocks.len() > replicas.blocks().count() {
            for (_, (old, had)) in blocks.extract_if(|&block, _| !replicas.has_block(block)) {
                ones(had).for_each(|slot| out.leave(old.id(slot)));
            }
        }
        let detached = replicas.detached().map(|(chunk, slot)| {
            out.add(wire, chunk, 1 << slot);
            chunk.id(slot)
        });
        self.seen = Seen::Client(blocks, detached.collect());
    }

    pub fn read_server(&mut self, capture: &Capture) {
        let (wire, out) = (&capture.protocol.0.wire, self.gathered.restart());
        let (last, mut seen) = match std::mem::take(&mut self.seen) {
            Seen::Server(frame, blocks) => (Some(frame), blocks),
            _ => Default::default(),
        };
        seen.resize_with(capture.blocks.len().max(seen.len()), Default::default);
        let mut read = |number: u32, changed: u64| {
            let (block, (had, ids)) = (&capture.blocks[number], &mut seen[number as usize]);
            let changed = changed | *had ^ block.occupied;
            ones(*had & changed).for_each(|slot| out.leave(ids[slot]));
            *had = block.occupied;
            ids.resize((u64::BITS - had.leading_zeros()) as usize, NetId(0));
            ones(*had & changed).for_each(|slot| ids[slot] = block.id(slot));
            out.add(wire, block, *had & changed);
        };
        if last.is_some_and(|last| last + 1 == capture.frame) {
            for &number in capture.blocks.changed() {
                let changes = capture.blocks[number].changes(capture.frame);
                read(number, changes.dirty | changes.arrived);
            }
        } else {
            // Dirty masks are those of one frame, so all slots of a block that changed are compared.
            let is_newer =
                |&number: &u32| last.is_none_or(|last| capture.blocks[number].touched_at() > last);
            (0..capture.blocks.len() as u32)
                .filter(is_newer)
                .for_each(|number| read(number, u64::MAX));
        }
        self.seen = Seen::Server(capture.frame, seen);
    }

    /// What was read last, by rising id: each entity with its values, unless it is gone.
    pub fn entities(&mut self) -> impl Iterator<Item = (NetId, Option<Values<'_>>)> {
        let Gathered {
            entities,
            lanes,
            blobs,
            layouts,
            ..
        } = &mut self.gathered;
        // One that left a slot and is in another has not gone.
        entities.sort_unstable_by_key(|&(id, found)| (id, found.is_none()));
        entities.dedup_by_key(|&mut (id, _)| id);
        let (lanes, blobs, layouts) = (&*lanes, &*blobs, &*layouts);
        let values = move |found: Found| {
            let layout = &layouts[found.layout];
            Values {
                layout,
                lanes: &lanes[found.lane..][..layout.lanes - ID_LANES],
                blobs: &blobs[found.blob..][..layout.blobs],
            }
        };
        entities
            .iter()
            .map(move |&(id, found)| (id, found.map(values)))
    }
}

/// Those of `kept` in which two chunks of one layout differ.
fn differing(old: &Decoded, new: &Decoded, kept: u64) -> u64 {
    if kept == 0 {
        return 0;
    }
    let Storage { lanes, blobs, .. } = **new.storage();
    dispatch!(InstructionSet::default(), |simd| old.differing(
        simd,
        new,
        0..lanes
    )) | old.differing_blobs(new, 0..blobs, kept)
}

impl Gathered {
    fn restart(&mut self) -> &mut Self {
        clear_and_trim(&mut self.entities);
        clear_and_trim(&mut self.lanes);
        clear_and_trim(&mut self.blobs);
        self
    }

    fn leave(&mut self, id: NetId) {
        self.entities.push((id, None));
    }

    fn add(&mut self, wire: &[WireComponent], block: &impl BlockValues, mut slots: u64) {
        // A recording has no tags part: entities with other tags have another layout.
        while let Some(first) = ones(slots).next() {
            let (storage, tags) = (block.storage(), block.tags(first));
            let meta = storage
                .parts
                .first()
                .filter(|part| part.kind == PartKind::Meta);
            let mut parts = Vec::from_iter(
                meta.into_iter()
                    .chain(storage.components(tags).map(|(_, part)| part)),
            );
            // A server has both a value and its last assignment. An owner has only the latter.
            parts.sort_by_key(|part| {
                (
                    part.kind.component(),
                    matches!(part.kind, PartKind::Assigned(_)),
                )
            });
            parts.dedup_by_key(|part| part.kind.component());
            let kinds = parts.iter().map(|part| {
                part.kind
                    .component()
                    .map_or(PartKind::Meta, PartKind::Component)
            });
            let layout = *self
                .numbers
                .entry(kinds.collect())
                .or_insert_with_key(|kinds| {
                    self.layouts
                        .push(Arc::new(Storage::new(kinds.iter().copied(), wire)));
                    self.layouts.len() - 1
                });
            for slot in ones(slots).filter(|&slot| block.tags(slot) == tags) {
                let (lane, blob) = (self.lanes.len(), self.blobs.len());
                self.entities
                    .push((block.id(slot), Some(Found { layout, lane, blob })));
                for (part, plain) in parts.iter().zip(&self.layouts[layout].parts) {
                    // The count of assignments is no part of the value.
                    let lanes = part.lanes.clone().take(plain.lanes.len());
                    self.lanes.extend(lanes.map(|lane| block.lane(lane, slot)));
                    self.blobs
                        .extend(part.blobs.clone().map(|field| block.blob(field, slot)));
                }
                slots &= !(1 << slot);
            }
        }
    }
}
