//! Decodes chunks, and keeps them as baselines outside the user's world.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::replicas::EntityState;
use super::settings::ClientSettings;
use crate::bits::BitReader;
use crate::error::{DisconnectReason, Limit};
use crate::ids::{ComponentId, FrameNumber, Timestamp};
use crate::protocol::Protocol;
use crate::schema::NetId;
use crate::snapshot::{
    Addressing, ChunkDecoder, Decoded, Earlier, Item, MAX_UNACKNOWLEDGED_CHUNKS, RecordHeader,
    Subject, empty_chunk_follows, get_keep_list,
};

/// Chunks kept from before the newest baseline, so that a reordered datagram still decodes.
const KEPT_FOR_REORDERING: usize = 2;
const MAX_HISTORY: usize = MAX_UNACKNOWLEDGED_CHUNKS + 8;
/// What the tables here and in the replicas spend on a block.
const BYTES_PER_BLOCK: usize = 768;

/// The snapshot bits that one field has cost since the connection began.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FieldBits {
    /// The field's component.
    pub component: ComponentId,
    /// Its path within the component, such as `position.x`.
    pub field: String,
    /// The bits.
    pub bits: u64,
}

/// A decoded snapshot that is not applied yet.
#[derive(Default)]
pub(super) struct Staged {
    pub chunks: Vec<StagedChunk>,
    /// The entities of its keep lists. Sorted.
    pub kept: Vec<NetId>,
    pub records: Vec<Record>,
}

impl Staged {
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty() && self.records.is_empty()
    }
}

/// What a snapshot says of one entity apart from its block.
pub(super) struct Record {
    pub id: NetId,
    pub state: Option<EntityState>,
    /// The frame at which it left view, and the last message to be handled before its removal.
    pub gone: Option<(FrameNumber, u64)>,
}

pub(super) struct StagedChunk {
    pub block: u32,
    base_frame: FrameNumber,
    /// Nothing if the block has left view.
    pub chunk: Option<Arc<Decoded>>,
    bytes: usize,
}

impl StagedChunk {
    /// A chunk of a recording, which is applied and never kept.
    pub fn replayed(block: u32, chunk: Option<Arc<Decoded>>) -> Self {
        Self {
            block,
            base_frame: FrameNumber::NONE,
            chunk,
            bytes: 0,
        }
    }
}

struct Kept {
    frame: FrameNumber,
    bytes: usize,
    chunk: Arc<Decoded>,
}

#[derive(Default)]
struct History {
    /// Oldest first.
    chunks: VecDeque<Kept>,
    /// The newest frame that the server has named as a baseline.
    base_frame: FrameNumber,
    /// A retired chunk to decode the next one into.
    spare: Option<Kept>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unreadable {
    Malformed,
    NoBaseline,
    TooLarge,
}

impl From<Unreadable> for DisconnectReason {
    fn from(cause: Unreadable) -> Self {
        match cause {
            Unreadable::TooLarge => Self::LimitExceeded(Limit::SnapshotMemory),
            _ => Self::Malformed("a reliable snapshot does not decode".into()),
        }
    }
}

#[derive(Default)]
pub(super) struct Store {
    blocks: FxHashMap<u32, History>,
    bytes: usize,
    max_bytes: usize,
    decoder: ChunkDecoder,
}

impl Store {
    pub fn new(protocol: &Protocol, settings: &ClientSettings) -> Self {
        Self {
            max_bytes: settings.max_snapshot_bytes,
            decoder: ChunkDecoder::new(protocol.0.wire.clone(), settings.instructions),
            ..Self::default()
        }
    }

    /// What each field has cost. The lanes of one field are added up.
    pub fn field_bits(&self, protocol: &Protocol) -> Vec<FieldBits> {
        let mut fields: Vec<FieldBits> = Vec::new();
        for (index, costs) in self.decoder.field_bits.iter().enumerate() {
            let component = ComponentId(index as u16);
            let schema = protocol.components()[index].schema();
            let lanes = schema.lanes().into_iter().map(|lane| lane.field);
            for (field, &bits) in lanes.chain(schema.blob_fields()).zip(costs) {
                match fields.last_mut() {
                    Some(last) if last.component == component && last.field == field => {
                        last.bits += bits
                    }
                    _ => fields.push(FieldBits {
                        component,
                        field,
                        bits,
                    }),
                }
            }
        }
        fields
    }

    pub fn clear(&mut self) {
        (self.blocks, self.bytes) = Default::default();
    }

    /// Decodes the chunks and records up to bit `end` into `staged`. Nothing is stored.
    pub fn decode(
        &mut self,
        input: &mut BitReader<'_>,
        end: usize,
        time: Timestamp,
        staged: &mut Staged,
    ) -> Result<(), Unreadable> {
        let (mut addressing, mut bytes) = (Addressing::default(), self.bytes);
        staged.chunks.clear();
        staged.kept.clear();
        staged.records.clear();
        while input.position() < end {
            bytes += match addressing.read(input) {
                Item::Chunk {
                    block,
                    age,
                    has_keep_list,
                } => {
                    let kept = has_keep_list.then_some(&mut staged.kept);
                    let next = self.decode_chunk(input, time.frame, (block, age), kept)?;
                    staged.chunks.push_mut(next).bytes + BYTES_PER_BLOCK
                }
                Item::Record => {
                    let next = staged.records.push_mut(self.decode_record(input, time)?);
                    size_of::<Record>() + next.state.as_ref().map_or(0, |s| s.chunk.heap_bytes())
                }
            };
            if input.failed() {
                return Err(Unreadable::Malformed);
            } else if bytes + size_of_val(&staged.kept[..]) > self.max_bytes {
                return Err(Unreadable::TooLarge);
            }
        }
        staged.kept.sort_unstable();
        (input.position() == end)
            .then_some(())
            .ok_or(Unreadable::Malformed)
    }

    #[inline(always)]
    fn decode_chunk(
        &mut self,
        input: &mut BitReader<'_>,
        frame: FrameNumber,
        (block, age): (u32, u64),
        keep_list: Option<&mut Vec<NetId>>,
    ) -> Result<StagedChunk, Unreadable> {
        let base_frame = if age == 0 {
            Some(0)
        } else {
            frame.0.checked_sub(age)
        };
        let base_frame = FrameNumber(base_frame.ok_or(Unreadable::Malformed)?);
        let mut next = StagedChunk {
            block,
            base_frame,
            chunk: None,
            bytes: 0,
        };
        let (chunks, spare) = (self.blocks.get_mut(&block))
            .map(|h| (&h.chunks, &mut h.spare))
            .unzip();
        let base = (chunks.into_iter().flatten().rev())
            .find(|kept| kept.frame == base_frame && age != 0)
            .map(|kept| &*kept.chunk);
        if age != 0 && base.is_none() {
            return Err(Unreadable::NoBaseline);
        }
        let latest = chunks.and_then(VecDeque::back).map(|kept| &*kept.chunk);
        // The latest is the one that the world reflects, and the new chunk is compared with.
        [base, latest]
            .into_iter()
            .flatten()
            .for_each(Decoded::prefetch);
        if let Some(ids) = keep_list {
            get_keep_list(input, base, ids);
        }
        if age != 0 || !empty_chunk_follows(input) {
            let spare = spare.and_then(Option::take);
            self.bytes -= spare.as_ref().map_or(0, |spare| spare.bytes);
            let mut spare = spare.map(|spare| spare.chunk);
            let mut unused = spare.as_mut().and_then(Arc::get_mut);
            unused.as_deref().inspect(|unused| unused.prefetch());
            let earlier = Earlier {
                base,
                latest,
                spare: unused.as_deref_mut(),
            };
            let chunk =
                (self.decoder.decode(input, frame, earlier)).ok_or(Unreadable::Malformed)?;
            next.bytes = chunk.heap_bytes();
            next.chunk = match unused {
                Some(unused) => {
                    *unused = chunk;
                    spare
                }
                None => Some(Arc::new(chunk)),
            };
        }
        Ok(next)
    }

    fn decode_record(
        &mut self,
        input: &mut BitReader<'_>,
        now: Timestamp,
    ) -> Result<Record, Unreadable> {
        let RecordHeader { gone, subject } = RecordHeader::read(input, now);
        let time = match subject {
            Subject::Id(id) => {
                return Ok(Record {
                    id,
                    state: None,
                    gone,
                });
            }
            Subject::State(_) if empty_chunk_follows(input) => return Err(Unreadable::Malformed),
            Subject::State(time) => time,
        };
        let chunk = self.decoder.decode(input, time.frame, Earlier::default());
        let chunk =
            (chunk.filter(|chunk| chunk.mask.is_power_of_two())).ok_or(Unreadable::Malformed)?;
        let slot = chunk.mask.trailing_zeros() as usize;
        let state = EntityState::new(&Arc::new(chunk), slot, time);
        Ok(Record {
            id: state.id(),
            state: Some(state),
            gone,
        })
    }

    /// Keeps a chunk of `frame`, and retires what the server can no longer refer to.
    pub fn keep(&mut self, frame: FrameNumber, staged: &StagedChunk, in_order: bool) {
        let history = self.blocks.entry(staged.block).or_insert_with(|| {
            self.bytes += BYTES_PER_BLOCK;
            History::default()
        });
        let before =
            |history: &History, frame| history.chunks.partition_point(|kept| kept.frame < frame);
        let mut retired = before(history, frame);
        if let Some(chunk) = &staged.chunk {
            history.chunks.insert(
                retired,
                Kept {
                    frame,
                    bytes: staged.bytes,
                    chunk: chunk.clone(),
                },
            );
            self.bytes += staged.bytes;
            history.base_frame = history.base_frame.max(staged.base_frame);
            if !in_order {
                retired = before(history, history.base_frame).saturating_sub(KEPT_FOR_REORDERING);
            }
        }
        for _ in 0..retired.max(history.chunks.len().saturating_sub(MAX_HISTORY)) {
            // When acknowledgements are lost the baseline grows old, and must outlast newer chunks.
            let is_base = history.chunks[0].frame == history.base_frame && retired == 0;
            let Some(kept) = history.chunks.remove(is_base.into()) else {
                break;
            };
            retired = retired.saturating_sub(1);
            let is_reusable = !kept.chunk.has_blobs();
            if is_reusable && history.spare.is_none() {
                history.spare = Some(kept);
                continue;
            }
            self.bytes -= kept.bytes;
        }
        if let Some(spare) = history.spare.take_if(|_| history.chunks.is_empty()) {
            self.bytes -= spare.bytes;
        }
    }
}
