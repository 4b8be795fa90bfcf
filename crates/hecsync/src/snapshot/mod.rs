//! The snapshot format: what one observer may see of one block, coded against what it had.

mod assembly;
mod columns;
mod decode;
mod decoded;
mod encode;
mod header;
mod history;
mod lane;
mod patch;
mod pool;
mod retention;
mod shape;
mod state;
mod subset;

pub(crate) use columns::Columns;
pub(crate) use decode::{ChunkDecoder, Earlier, empty_chunk_follows};
pub(crate) use decoded::{Decoded, ID_LANES};
pub(crate) use encode::{Baseline, Chunk, Encoder};
pub(crate) use header::{Addressing, Header, Item, MAX_HEADER_BYTES, Stamp, end_of_chunks, finish};
pub(crate) use history::{History, NeededFrames, Update, VersionId};
pub(crate) use retention::{RecordHeader, Subject, get_keep_list, put_keep_list};
pub(crate) use shape::{MAX_TAGS, Meta, Part, PartKind, Shape, Storage, WireComponent, WriteTime};
pub(crate) use state::State;

/// Entities to a block: one bit each in a `u64` mask.
pub(crate) const SLOTS: usize = 64;

/// Chunks of one block that may await acknowledgement, and so how many the client must keep.
pub(crate) const MAX_UNACKNOWLEDGED_CHUNKS: usize = 32;
