//! The variable-length parts of a value, and their deltas.

use std::cell::Cell;
use std::sync::Arc;

use super::DecodeError;
use super::edit_log::EditLog;
use super::limits::MAX_BLOB_BYTES;
use super::unpacker::pack_bytes;
use crate::bits::{BitReader, BitWriter};

const WHOLE_BYTES: u64 = 0;
const SPLICE: u64 = 1;
const WHOLE_ITEMS: u64 = 2;
const EDITS: u64 = 3;

/// Keeping fewer bytes than this saves less than the splice's offsets cost.
const MIN_KEPT_BYTES: usize = 3;
/// A thread keeps its scratch memory only up to this size.
const MAX_SCRATCH_BYTES: usize = 1 << 20;

/// Immutable, shared bytes, or one version of a collection.
#[derive(Debug, Clone, Default)]
pub struct Blob(Content);

#[derive(Debug, Clone, Default)]
enum Content {
    #[default]
    Empty,
    Bytes(Arc<Vec<u8>>),
    Items(Arc<EditLog>),
}

/// Memory in which a value is packed, to be compared with its blob.
#[derive(Default)]
pub(super) struct Scratch {
    pub bits: BitWriter,
    pub bytes: Vec<u8>,
}

impl Scratch {
    pub fn with<R>(work: impl FnOnce(&mut Self) -> R) -> R {
        thread_local!(static SCRATCH: Cell<Scratch> = Cell::default());
        let mut scratch = SCRATCH.take();
        scratch.bits.clear();
        scratch.bytes.clear();
        let result = work(&mut scratch);
        if scratch.bytes.len() <= MAX_SCRATCH_BYTES {
            SCRATCH.set(scratch);
        }
        result
    }
}

impl Blob {
    fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(if bytes.is_empty() {
            Content::Empty
        } else {
            Content::Bytes(Arc::new(bytes))
        })
    }

    /// The size in bytes, which for a collection includes a few for each item.
    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Content::Empty => 0,
            Content::Bytes(bytes) => bytes.len(),
            Content::Items(log) => log.size_bytes(),
        }
    }

    pub(super) fn bytes(&self) -> Result<&[u8], DecodeError> {
        match &self.0 {
            Content::Empty => Ok(&[]),
            Content::Bytes(bytes) => Ok(bytes),
            Content::Items(_) => Err(DecodeError::new("found a collection in place of bytes")),
        }
    }

    /// The collection. An empty blob stands for an empty one.
    pub(crate) fn log(&self) -> Result<Arc<EditLog>, DecodeError> {
        match &self.0 {
            Content::Empty => Ok(Arc::default()),
            Content::Bytes(_) => Err(DecodeError::new("found bytes in place of a collection")),
            Content::Items(log) => Ok(log.clone()),
        }
    }

    /// Empties the blobs of an inactive variant, and says whether any changed.
    #[inline]
    pub fn clear_all(blobs: &mut [Self]) -> bool {
        let changed = blobs.iter().any(|blob| !matches!(blob.0, Content::Empty));
        blobs.fill(Self::default());
        changed
    }

    pub(super) fn set_bytes(&mut self, bytes: &[u8]) -> bool {
        let changed = self.bytes() != Ok(bytes);
        if changed {
            *self = Self::from_bytes(bytes.to_vec());
        }
        changed
    }

    pub(crate) fn set_log(&mut self, log: &Arc<EditLog>) -> bool {
        let changed = match &self.0 {
            Content::Items(held) if Arc::ptr_eq(held, log) => return false,
            Content::Items(held) => !held.same(log),
            _ => true,
        };
        // An equal copy is adopted too, so that the next comparison is of pointers.
        self.0 = Content::Items(log.clone());
        changed
    }

    /// Whether a peer that holds one has no need of the other. Edits that cancel out are needed.
    pub(crate) fn same(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Content::Empty, Content::Empty) => true,
            (Content::Bytes(a), Content::Bytes(b)) => Arc::ptr_eq(a, b) || a == b,
            (Content::Items(a), Content::Items(b)) => Arc::ptr_eq(a, b) || a.same(b),
            _ => false,
        }
    }

    /// Whether either can stand for the other: equal, and for a collection by the same edits.
    pub(crate) fn has_history_of(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Content::Items(a), Content::Items(b)) => a.edits_since(b) == Some(0),
            _ => self.same(other),
        }
    }

    /// Writes the blob whole, or as its difference from `base`.
    pub(crate) fn encode(&self, base: Option<&Self>, w: &mut BitWriter) {
        let Content::Items(log) = &self.0 else {
            let old = base.and_then(|base| base.bytes().ok());
            return encode_bytes(self.bytes().unwrap_or_default(), old.unwrap_or_default(), w);
        };
        if let Some(Self(Content::Items(base))) = base
            && let Some(count) = log.edits_since(base)
        {
            w.put(EDITS, 2);
            log.encode_edits(count, w);
        } else {
            w.put(WHOLE_ITEMS, 2);
            log.encode_whole(w);
        }
    }

    /// Reads what [`encode`](Self::encode) wrote against the same base.
    pub(crate) fn decode(base: Option<&Self>, r: &mut BitReader) -> Result<Self, DecodeError> {
        let items = |log| Self(Content::Items(Arc::new(log)));
        match (r.get(2), base) {
            (WHOLE_BYTES, _) => decode_between(&[], &[], r),
            (WHOLE_ITEMS, _) => EditLog::decode_whole(r).map(items),
            (SPLICE, Some(base)) => {
                let old = base.bytes()?;
                let (prefix, suffix) = (r.number(), r.number());
                if prefix.saturating_add(suffix) > old.len() as u64 {
                    return Err(DecodeError::new("a splice keeps more than its base holds"));
                }
                decode_between(
                    &old[..prefix as usize],
                    &old[old.len() - suffix as usize..],
                    r,
                )
            }
            (_, Some(base)) => base.log()?.decode_edits(r).map(items),
            (_, None) => Err(DecodeError::new("a blob's delta has no base")),
        }
    }
}

fn encode_bytes(new: &[u8], old: &[u8], w: &mut BitWriter) {
    let equal = |(a, b): &(&u8, &u8)| a == b;
    let prefix = new.iter().zip(old).take_while(equal).count();
    let ends = new[prefix..].iter().rev().zip(old[prefix..].iter().rev());
    let suffix = ends.take_while(equal).count();
    if prefix + suffix < MIN_KEPT_BYTES {
        w.put(WHOLE_BYTES, 2);
        pack_bytes(new, w);
    } else {
        w.put(SPLICE, 2);
        w.number(prefix as u64);
        w.number(suffix as u64);
        pack_bytes(&new[prefix..new.len() - suffix], w);
    }
}

fn decode_between(prefix: &[u8], suffix: &[u8], r: &mut BitReader) -> Result<Blob, DecodeError> {
    let len = r.number();
    let total = len.saturating_add((prefix.len() + suffix.len()) as u64);
    if total > MAX_BLOB_BYTES as u64 {
        return Err(DecodeError::new("a blob is larger than 16 MiB"));
    }
    if r.failed() || len as usize > r.remaining() / 8 {
        return Err(DecodeError::TRUNCATED);
    }
    let mut bytes = Vec::with_capacity(total as usize);
    bytes.extend_from_slice(prefix);
    r.bytes(len as usize, &mut bytes);
    bytes.extend_from_slice(suffix);
    Ok(Blob::from_bytes(bytes))
}
