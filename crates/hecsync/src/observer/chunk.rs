//! Getting the chunk for one view: from another observer that needed the same, or by encoding it.

use std::sync::{Arc, PoisonError};

use super::frame::Frame;
use super::in_flight::SentChunk;
use super::retained::Record;
use super::view::{SentState, View, Views};
use crate::bits::BitWriter;
use crate::capture::{Block, Encoding, Layout, ShareKey, Shared};
use crate::ids::{FrameNumber, Timestamp};
use crate::snapshot::{Addressing, Chunk, Encoder, RecordHeader, Shape, Stamp, Subject};

/// Distinct chunks kept for each block and frame.
const MAX_SHARED: usize = 32;

/// What an observer has been sent.
#[derive(Debug, Default, Clone)]
pub(crate) struct PackStats {
    pub snapshot_bits: u64,
    pub component_bits: Vec<u64>,
    pub worst_staleness: u64,
}

/// One thread's buffers.
#[derive(Debug, Default)]
pub(super) struct ChunkEncoder {
    encoder: Encoder,
    own: Encoding,
}

fn encode(
    encoder: &mut Encoder,
    frame: &Frame<'_>,
    view: &View,
    shape: &Shape,
    out: &mut Encoding,
) {
    let block = &frame.capture.blocks[view.block as usize];
    let chunk = Chunk {
        frame: frame.number(),
        shape,
        version: &block.current,
        changed_at: &block.changed_at,
        mask: view.mask,
        baseline: view.base.as_ref().map(SentState::baseline),
    };
    out.bits.clear();
    encoder.instructions = frame.instructions;
    encoder.encode(&chunk, &mut out.bits);
    (out.moving, out.differs) = (encoder.moving, encoder.differs);
    if frame.count_components {
        out.part_bits.clone_from(&encoder.part_bits);
    }
}

impl ChunkEncoder {
    /// Calls `then` with the view's chunk.
    #[inline(always)]
    pub fn with_chunk<R>(
        &mut self,
        frame: &Frame<'_>,
        view: &View,
        then: impl FnOnce(&Encoding) -> R,
    ) -> R {
        let block = &frame.capture.blocks[view.block as usize];
        let mut shared;
        let chunk = match view.shape.as_ref().filter(|_| view.mask != 0) {
            None => self.encode_empty(view),
            // Two observers seldom see the same part of a block, so only whole views are looked up.
            Some(shape) if frame.share && view.mask == block.occupied => {
                let key = view.share_key(shape);
                shared = block.shared.lock().unwrap_or_else(PoisonError::into_inner);
                if shared.frame != frame.number() {
                    (shared.frame, shared.used) = (frame.number(), 0);
                }
                match shared.encodings[..shared.used]
                    .iter()
                    .rposition(|known| known.key == key)
                {
                    Some(index) => &shared.encodings[index],
                    None => self.encode_for_all(frame, view, shape, &mut shared),
                }
            }
            Some(shape) => {
                encode(&mut self.encoder, frame, view, shape, &mut self.own);
                &self.own
            }
        };
        then(chunk)
    }

    fn encode_empty(&mut self, view: &View) -> &Encoding {
        self.own.bits.clear();
        Encoder::encode_empty(&mut self.own.bits);
        (self.own.moving, self.own.differs) = (0, view.last_sent != FrameNumber::NONE);
        self.own.part_bits.clear();
        &self.own
    }

    fn encode_for_all<'a>(
        &'a mut self,
        frame: &Frame<'_>,
        view: &View,
        shape: &Arc<Shape>,
        shared: &'a mut Shared,
    ) -> &'a Encoding {
        let mut out = &mut self.own;
        if shared.used < MAX_SHARED {
            shared.used += 1;
            (shared.encodings)
                .resize_with(shared.used.max(shared.encodings.len()), Encoding::default);
            out = &mut shared.encodings[shared.used - 1];
            out.key = view.share_key(shape);
        }
        view.prefetch_lanes(&frame.capture.blocks[view.block as usize]);
        encode(&mut self.encoder, frame, view, shape, out);
        out
    }
}

impl View {
    #[inline(always)]
    fn share_key(&self, shape: &Arc<Shape>) -> ShareKey {
        let mut key = ShareKey {
            shape: Arc::as_ptr(shape).addr(),
            ..ShareKey::default()
        };
        if let Some(base) = &self.base {
            (key.base_frame, key.base_mask, key.moving) = (base.frame, base.mask, base.moving);
            key.span = base.before.as_ref().map_or(0, |before| before.1);
        }
        key
    }

    /// Asks for the lanes that its next chunk is made from.
    pub fn prefetch_lanes(&self, block: &Block) {
        let since = self.acknowledged();
        self.baselines()
            .chain([&*block.current])
            .for_each(|version| block.prefetch_lanes(version, since));
    }

    /// The age of the baseline that its next chunk names; zero for none.
    pub fn age(&self, frame: FrameNumber) -> u64 {
        self.base
            .as_ref()
            .filter(|_| self.mask != 0)
            .map_or(0, |base| frame - base.frame)
    }

    /// Whether the client is certain to have what this chunk says.
    pub fn makes_redundant(&self, chunk: &Encoding) -> bool {
        let has_last = self.acknowledged() == self.last_sent;
        !chunk.differs && has_last && (self.mask == 0 || !self.forced && !self.reshaped)
    }
}

impl Views {
    /// Notes that a chunk in which `moving` differed from the baseline is going out.
    #[inline(always)]
    pub fn dispatch(
        &mut self,
        index: u32,
        block: &Block,
        frame: FrameNumber,
        moving: u64,
    ) -> SentChunk {
        self.busy += usize::from(self[index].in_flight == 0);
        let view = &mut self[index];
        let before = view.base.as_ref().filter(|_| moving != 0);
        let before = before.map(|base| (base.version.clone(), frame - base.frame));
        let sent = (view.mask != 0).then(|| SentState {
            frame,
            mask: view.mask,
            moving,
            version: block.current.clone(),
            before,
        });
        if sent.is_none() {
            // The client frees what it has of the block when it reads this.
            view.drop_baseline(frame);
        }
        (view.last_sent, view.in_flight) = (frame, view.in_flight + 1);
        view.sent = view.mask;
        view.clear_pending();
        SentChunk {
            view: index,
            frame,
            dirty_since: view.dirty_since,
            sent,
        }
    }
}

impl PackStats {
    #[inline(always)]
    pub(super) fn count(&mut self, frame: &Frame<'_>, view: &View, chunk: &Encoding, bits: usize) {
        self.snapshot_bits += bits as u64;
        self.worst_staleness = self.worst_staleness.max(frame.number() - view.dirty_since);
        if frame.count_components {
            self.count_components(frame, view, chunk);
        }
    }

    fn count_components(&mut self, frame: &Frame<'_>, view: &View, chunk: &Encoding) {
        self.component_bits.resize(frame.registry.wire.len(), 0);
        for (part, &bits) in view
            .shape
            .iter()
            .flat_map(|shape| &shape.parts)
            .zip(&chunk.part_bits)
        {
            if let Some(component) = part.kind.component() {
                self.component_bits[component] += u64::from(bits);
            }
        }
    }
}

/// Writes a record of a snapshot of time `now`. `shape` gives what the observer may read.
pub(super) fn write_record(
    out: &mut BitWriter,
    record: Record<'_>,
    now: Timestamp,
    shape: impl FnOnce(&Layout) -> Arc<Shape>,
) {
    let subject = match record.state {
        Some(&(_, time)) => Subject::State(time),
        None => Subject::Id(record.key.0),
    };
    let gone = record.gone;
    Addressing::announce_record(out);
    RecordHeader { gone, subject }.write(out, now);
    if let Some((state, time)) = record.state {
        let chunk = Chunk {
            frame: time.frame,
            shape: &shape(&state.layout),
            version: &state.version,
            changed_at: &[],
            mask: 1 << state.slot,
            baseline: None,
        };
        Encoder::default().encode(&chunk, out);
    }
}

/// Starts a snapshot that goes on a reliable stream, apart from the frames before it.
pub(super) fn reliable_snapshot(now: Timestamp) -> BitWriter {
    let (mut out, frame) = (BitWriter::default(), now.frame);
    let tick_offset = Some(now.tick_offset());
    Stamp { frame, tick_offset }.write(&mut out);
    out
}
