//! Getting the chunk for one view: from another observer that needed the same, or by encoding it.

use std::ops::Range;

use super::frame::Frame;
use super::recipient::Recipient;
use super::retained::Record;
use super::view::{SentState, View};
use crate::bits::BitWriter;
use crate::capture::Block;
use crate::ids::{FrameNumber, Timestamp};
use crate::protocol::Registry;
use crate::snapshot::{Addressing, Chunk, Encoder, RecordHeader, Shape, Stamp, Subject};

/// Distinct chunks kept for each block and frame.
const WAYS: usize = 8;
/// The words of all chunks that are kept in one frame, and of the largest one.
const MAX_WORDS: usize = 1 << 19;
const MAX_CHUNK_WORDS: usize = 1 << 15;
const ENTRY_WORDS: usize = size_of::<Entry>() / size_of::<u64>();

/// What an observer has been sent.
#[derive(Debug, Default, Clone)]
pub(crate) struct PackStats {
    pub snapshot_bits: u64,
    pub component_bits: Vec<u64>,
    pub worst_staleness: u64,
}

impl PackStats {
    /// Counts a chunk that took `bits` with its address.
    #[inline(always)]
    pub(super) fn count(
        &mut self,
        frame: &Frame<'_>,
        view: &View,
        chunk: &Encoded<'_>,
        bits: usize,
    ) {
        self.snapshot_bits += bits as u64;
        self.worst_staleness = self.worst_staleness.max(frame.number() - view.dirty_since);
        if frame.count_components {
            self.count_components(frame.registry, view, chunk);
        }
    }

    fn count_components(&mut self, registry: &Registry, view: &View, chunk: &Encoded<'_>) {
        self.component_bits.resize(registry.wire.len(), 0);
        let parts = view.shape.iter().flat_map(|shape| &shape.parts);
        for (part, &bits) in parts.zip(chunk.part_bits) {
            if let Some(component) = part.kind.component() {
                self.component_bits[component] += u64::from(bits);
            }
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.snapshot_bits += other.snapshot_bits;
        self.worst_staleness = self.worst_staleness.max(other.worst_staleness);
        let components = self.component_bits.len().max(other.component_bits.len());
        self.component_bits.resize(components, 0);
        for (sum, bits) in self.component_bits.iter_mut().zip(&other.component_bits) {
            *sum += bits;
        }
    }

    pub(super) fn clear(&mut self) {
        (self.snapshot_bits, self.worst_staleness) = (0, 0);
        self.component_bits.clear();
    }
}

/// A chunk, and what its encoder found.
#[derive(Debug, Clone, Copy)]
pub(super) struct Encoded<'a> {
    words: &'a [u64],
    tail: u64,
    pub bits: usize,
    pub moving: u64,
    pub differs: bool,
    part_bits: &'a [u32],
}

impl Encoded<'_> {
    #[inline(always)]
    pub fn write(&self, out: &mut BitWriter) {
        out.append_words(self.words);
        out.put(self.tail, (self.bits % 64) as u32);
    }
}

/// A chunk of a wholly visible block, with all that it depends on.
#[derive(Debug)]
struct Entry {
    shape: usize,
    base: SentState,
    block: u32,
    first_word: u32,
    bits: u32,
    tail: u64,
    moving: u64,
    differs: bool,
    part_bits: Range<u32>,
}

#[derive(Debug, Default, Clone)]
struct BlockEntries {
    /// The newest entry for each [`way`].
    ways: [u32; WAYS],
    /// The last frame in which its lanes were prefetched, and for which baseline.
    prefetched: (FrameNumber, FrameNumber),
}

/// Observers come in the order of their acknowledgements, so few baselines are wanted at a time.
#[inline(always)]
fn way(base: &SentState) -> usize {
    base.frame.0.wrapping_mul(3).wrapping_add(base.span) as usize % WAYS
}

/// One thread's encoder, and the chunks that it has made in this frame.
#[derive(Debug, Default)]
pub(super) struct ChunkEncoder {
    encoder: Encoder,
    out: BitWriter,
    frame: FrameNumber,
    /// By block. What is left from earlier frames names other blocks' entries, or none.
    blocks: Vec<BlockEntries>,
    entries: Vec<Entry>,
    words: Vec<u64>,
    part_bits: Vec<u32>,
}

impl ChunkEncoder {
    pub fn begin_frame(&mut self, frame: &Frame<'_>) {
        (self.encoder.instructions, self.encoder.counts_parts) =
            (frame.instructions, frame.count_components);
        if std::mem::replace(&mut self.frame, frame.number()) != frame.number() {
            (self.blocks).resize(frame.capture.blocks.len(), BlockEntries::default());
            crate::reuse::clear_and_trim(&mut self.entries);
            crate::reuse::clear_and_trim(&mut self.words);
            self.part_bits.clear();
        }
    }

    /// The view's next chunk. With `share`, others may want the same.
    #[inline(always)]
    pub fn chunk(&mut self, frame: &Frame<'_>, view: &View, share: bool) -> Encoded<'_> {
        let block = &frame.capture.blocks[view.block];
        let Some(shape) = view.shape.as_deref().filter(|_| view.mask != 0) else {
            return self.empty_chunk(view);
        };
        // Two observers seldom see the same part of a block, so only whole views are looked up.
        let share = share && view.mask == block.occupied;
        if share && let Some(index) = self.find(view, shape) {
            return self.entry(index);
        }
        self.encode(frame.number(), block, view, shape);
        if share {
            self.keep(view, shape);
        }
        self.last()
    }

    #[inline(always)]
    fn find(&self, view: &View, shape: &Shape) -> Option<usize> {
        let index = self.blocks[view.block as usize].ways[way(&view.base)] as usize;
        let (entry, shape) = (self.entries.get(index)?, std::ptr::from_ref(shape).addr());
        (entry.block == view.block && entry.base == view.base && entry.shape == shape)
            .then_some(index)
    }

    #[inline(always)]
    fn entry(&self, index: usize) -> Encoded<'_> {
        let entry = &self.entries[index];
        Encoded {
            words: &self.words[entry.first_word as usize..][..entry.bits as usize / 64],
            tail: entry.tail,
            bits: entry.bits as usize,
            moving: entry.moving,
            differs: entry.differs,
            part_bits: &self.part_bits
                [entry.part_bits.start as usize..entry.part_bits.end as usize],
        }
    }

    #[inline(always)]
    fn last(&self) -> Encoded<'_> {
        let (words, tail) = self.out.words();
        Encoded {
            words,
            tail,
            bits: self.out.len(),
            moving: self.encoder.moving,
            differs: self.encoder.differs,
            part_bits: &self.encoder.part_bits,
        }
    }

    fn empty_chunk(&mut self, view: &View) -> Encoded<'_> {
        self.out.clear();
        Encoder::encode_empty(&mut self.out);
        Encoded {
            moving: 0,
            differs: view.last_sent != FrameNumber::NONE,
            part_bits: &[],
            ..self.last()
        }
    }

    fn encode(&mut self, frame: FrameNumber, block: &Block, view: &View, shape: &Shape) {
        let chunk = Chunk {
            frame,
            shape,
            version: block.history.current(),
            mask: view.mask,
            baseline: view.base.baseline(block),
        };
        self.out.clear();
        self.encoder.encode(&chunk, &mut self.out);
    }

    fn keep(&mut self, view: &View, shape: &Shape) {
        let (words, tail) = self.out.words();
        if words.len() > MAX_CHUNK_WORDS
            || self.words.len() + self.entries.len() * ENTRY_WORDS > MAX_WORDS
        {
            return;
        }
        let first_part = self.part_bits.len() as u32;
        self.part_bits.extend(&self.encoder.part_bits);
        self.blocks[view.block as usize].ways[way(&view.base)] = self.entries.len() as u32;
        self.entries.push(Entry {
            shape: std::ptr::from_ref(shape).addr(),
            base: view.base,
            block: view.block,
            first_word: self.words.len() as u32,
            bits: self.out.len() as u32,
            tail,
            moving: self.encoder.moving,
            differs: self.encoder.differs,
            part_bits: first_part..self.part_bits.len() as u32,
        });
        self.words.extend_from_slice(words);
    }

    /// Whether what the view's next chunk is made from is new to this thread in this frame.
    #[inline(always)]
    pub fn note_prefetch(&mut self, view: &View) -> bool {
        let key = (self.frame, view.base.frame);
        std::mem::replace(&mut self.blocks[view.block as usize].prefetched, key) != key
    }
}

/// Writes a record of a snapshot of time `now`.
pub(super) fn write_record(
    out: &mut BitWriter,
    record: Record<'_>,
    now: Timestamp,
    (recipient, registry): (&Recipient, &Registry),
) {
    let subject = match record.state {
        Some(&(_, time)) => Subject::State(time),
        None => Subject::Id(record.key.0),
    };
    let gone = record.gone;
    Addressing::announce_record(out);
    RecordHeader { gone, subject }.write(out, now);
    if let Some((state, _)) = record.state {
        let shape = recipient.shape(registry, state.layout());
        Encoder::encode_entity(&shape, state.values(), out);
    }
}

/// Starts a snapshot that goes on a reliable stream, apart from the frames before it.
pub(super) fn reliable_snapshot(now: Timestamp) -> BitWriter {
    let (mut out, frame) = (BitWriter::default(), now.frame);
    let tick_offset = Some(now.tick_offset());
    Stamp { frame, tick_offset }.write(&mut out);
    out
}
