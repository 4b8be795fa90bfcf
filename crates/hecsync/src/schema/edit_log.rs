//! The packed items of a collection and its recent edits. It knows no Rust type.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};

use super::rope::Rope;
use super::{DecodeError, MAX_BLOB_BYTES};
use crate::bits::{BitReader, BitWriter};

/// The log holds as many edits as there are items, within these limits.
const MIN_EDITS: usize = 1 << 10;
const MAX_EDITS: usize = 1 << 14;
/// The log's items may be as large as the collection, or this if it is more.
const MIN_LOG_BYTES: usize = 256 << 10;
/// Added to each item's size, so that the limit on size also bounds their number.
const ITEM_OVERHEAD_BYTES: usize = 4;

const TOO_LARGE: DecodeError = DecodeError::new("a collection is larger than 16 MiB");

/// A packed item, at least a byte long.
pub type Item = Arc<[u8]>;

#[derive(Debug, Clone, Hash)]
pub enum Edit<T = Item> {
    Insert(usize, T),
    Set(usize, T),
    Remove(usize),
    Clear,
}

impl Edit {
    fn size_bytes(&self) -> usize {
        match self {
            Self::Insert(_, item) | Self::Set(_, item) => item.len(),
            Self::Remove(_) | Self::Clear => 0,
        }
    }
}

/// One version of a collection.
///
/// Its lineage is a hash chain over its first contents and every edit since. Copies therefore stay
/// related while they make the same edits, and fork by themselves once they do not.
#[derive(Debug, Clone, Default)]
pub struct EditLog {
    items: Rope<Item>,
    size_bytes: usize,
    lineage: u64,
    version: u64,
    /// Each edit with the lineage before it, oldest first.
    log: Rope<(u64, Edit)>,
    log_bytes: usize,
}

/// Keyed, so that a peer cannot craft two histories that look like one. It is never sent.
fn chain(lineage: u64, link: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one((lineage, link))
}

impl EditLog {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.items.iter_from(0)
    }

    pub fn item(&self, index: usize) -> &Item {
        self.items.get(index)
    }

    pub fn item_count(&self) -> usize {
        self.items.len()
    }

    /// Adds to the first contents, before any edit.
    pub fn seed(&mut self, item: Item) {
        self.lineage = chain(self.lineage, &item);
        self.size_bytes += item.len() + ITEM_OVERHEAD_BYTES;
        self.items.push(item);
    }

    /// Makes and logs an edit, whose index must be in range.
    pub fn apply(&mut self, edit: Edit) {
        match &edit {
            Edit::Insert(index, item) => {
                self.size_bytes += item.len() + ITEM_OVERHEAD_BYTES;
                self.items.insert(*index, item.clone());
            }
            Edit::Set(index, item) => {
                self.size_bytes += item.len();
                self.size_bytes -= self.items.replace(*index, item.clone()).len();
            }
            Edit::Remove(index) => {
                self.size_bytes -= self.items.remove(*index).len() + ITEM_OVERHEAD_BYTES;
            }
            Edit::Clear => (self.items, self.size_bytes) = Default::default(),
        }
        let before = self.lineage;
        self.lineage = chain(before, &edit);
        self.version += 1;
        self.log_bytes += edit.size_bytes();
        self.log.push((before, edit));
        while self.log.len() > self.items.len().clamp(MIN_EDITS, MAX_EDITS)
            || self.log_bytes > self.size_bytes.max(MIN_LOG_BYTES)
        {
            self.log_bytes -= self.log.remove(0).1.size_bytes();
        }
    }

    /// How many edits lead from `base` to this, if the log holds them all.
    pub fn edits_since(&self, base: &Self) -> Option<usize> {
        let count = usize::try_from(self.version.checked_sub(base.version)?).ok()?;
        let lineage = match count {
            0 => self.lineage,
            _ => self.log.get(self.log.len().checked_sub(count)?).0,
        };
        (lineage == base.lineage).then_some(count)
    }

    /// The last `count` edits, oldest first.
    pub fn last_edits(&self, count: usize) -> impl Iterator<Item = &Edit> {
        self.log
            .iter_from(self.log.len() - count)
            .map(|(_, edit)| edit)
    }

    /// Whether the items are equal, with no known edit between the two.
    pub fn same(&self, other: &Self) -> bool {
        match self.edits_since(other).or_else(|| other.edits_since(self)) {
            Some(count) => count == 0,
            None => self.size_bytes == other.size_bytes && self.items().eq(other.items()),
        }
    }

    pub fn encode_whole(&self, w: &mut BitWriter) {
        w.number(self.items.len() as u64);
        self.items().for_each(|item| encode_item(item, w));
    }

    pub fn decode_whole(r: &mut BitReader) -> Result<Self, DecodeError> {
        let (mut log, mut scratch) = (Self::default(), Vec::new());
        for _ in 0..r.number() {
            log.seed(decode_item(r, &mut scratch)?);
            log.check(r)?;
        }
        log.check(r).map(|()| log)
    }

    pub fn encode_edits(&self, count: usize, w: &mut BitWriter) {
        w.number(count as u64);
        for edit in self.last_edits(count) {
            let (kind, index, item) = match edit {
                Edit::Insert(index, item) => (0, Some(index), Some(item)),
                Edit::Set(index, item) => (1, Some(index), Some(item)),
                Edit::Remove(index) => (2, Some(index), None),
                Edit::Clear => (3, None, None),
            };
            w.put(kind, 2);
            if let Some(&index) = index {
                w.number(index as u64);
            }
            if let Some(item) = item {
                encode_item(item, w);
            }
        }
    }

    pub fn decode_edits(&self, r: &mut BitReader) -> Result<Self, DecodeError> {
        let count = r.number();
        if count > MAX_EDITS as u64 {
            return Err(DecodeError::new("a collection has too many edits"));
        }
        let (mut log, mut scratch) = (self.clone(), Vec::new());
        for _ in 0..count {
            let len = log.items.len();
            log.apply(match r.get(2) {
                0 => Edit::Insert(decode_index(r, len + 1)?, decode_item(r, &mut scratch)?),
                1 => Edit::Set(decode_index(r, len)?, decode_item(r, &mut scratch)?),
                2 => Edit::Remove(decode_index(r, len)?),
                _ => Edit::Clear,
            });
        }
        log.check(r).map(|()| log)
    }

    fn check(&self, r: &BitReader) -> Result<(), DecodeError> {
        if r.failed() {
            return Err(DecodeError::TRUNCATED);
        }
        if self.size_bytes > MAX_BLOB_BYTES {
            Err(TOO_LARGE)
        } else {
            Ok(())
        }
    }
}

fn decode_index(r: &mut BitReader, end: usize) -> Result<usize, DecodeError> {
    match r.number() {
        index if index < end as u64 => Ok(index as usize),
        _ => Err(DecodeError::new("an edit is outside its collection")),
    }
}

fn encode_item(item: &[u8], w: &mut BitWriter) {
    w.number(item.len() as u64 - 1);
    w.bytes(item);
}

fn decode_item(r: &mut BitReader, scratch: &mut Vec<u8>) -> Result<Item, DecodeError> {
    let extra_bytes = r.number();
    if extra_bytes >= MAX_BLOB_BYTES as u64 {
        return Err(TOO_LARGE);
    }
    scratch.clear();
    r.bytes(extra_bytes as usize + 1, scratch);
    if r.failed() {
        Err(DecodeError::TRUNCATED)
    } else {
        Ok(scratch[..].into())
    }
}
