//! Entities as relays get them: every part, and the position that interest evaluates them by.
//!
//! They travel as ordinary chunks of a wider protocol. After the game's own components it has one
//! for each one's assignments, one for each one's time of writing, one for the epoch where entities
//! move between nodes, and one for the position.

use std::ops::Range;
use std::sync::Arc;

use super::location::Epoch;
use crate::bits::{BitReader, BitWriter};
use crate::capture::{Layout, PinnedEntity, Point, ZoneKey};
use crate::ids::FrameNumber;
use crate::protocol::Registry;
use crate::schema::{DecodeError, from_words, words};
use crate::simd::InstructionSet;
use crate::snapshot::{
    ChunkDecoder, Decoded, Earlier, Encoder, PartKind, Shape, Storage, WireComponent,
    empty_chunk_follows,
};
use crate::wire::WireFormat;

/// A region's frame is a run of entries: one of these in two bits, a block's number and its data.
pub(super) const END: u64 = 0;
pub(super) const GONE: u64 = 1;
pub(super) const FULL: u64 = 2;
pub(super) const DELTA: u64 = 3;

/// Two for each axis, and two for the range.
pub(super) const POSITION_LANES: usize = 8;
const EPOCH_LANES: usize = 2;
pub(super) const UNREADABLE: DecodeError = DecodeError::new("a region's frame does not decode");

/// The nearest `f32`, which predicts well, and the rest, which is zero if the game uses `f32`.
fn split(coordinate: f64) -> [u32; 2] {
    let coarse = coordinate as f32;
    let rest = (coordinate.to_bits()).wrapping_sub(f64::from(coarse).to_bits());
    [
        coarse.to_bits(),
        if coarse.is_normal() { rest as u32 } else { 0 },
    ]
}

fn join(coarse: u32, rest: u32) -> f64 {
    let bits = f64::from(f32::from_bits(coarse)).to_bits();
    f64::from_bits(bits.wrapping_add_signed((rest as i32).into()))
}

/// The position in the lanes of one entity.
pub(super) fn position(lanes: &[u32]) -> Point {
    let lanes = lanes.last_chunk().unwrap_or(&[0; POSITION_LANES]);
    std::array::from_fn(|axis| join(lanes[2 * axis], lanes[2 * axis + 1]))
}

/// The range of its own in the lanes of one entity, if its zone has one.
pub(super) fn range(lanes: &[u32]) -> f64 {
    f64::from_bits(from_words(lanes.last_chunk().unwrap_or(&[0; 2])))
}

pub(super) fn position_lanes(point: Point, range: Option<f64>) -> [u32; POSITION_LANES] {
    let ([x, y, z], range) = (point.map(split), words(range.map_or(0, f64::to_bits)));
    [x[0], x[1], y[0], y[1], z[0], z[1], range[0], range[1]]
}

/// Some entities of one block.
#[derive(Clone)]
pub(super) struct Rows {
    pub chunk: Arc<Decoded>,
    pub zone: Arc<ZoneKey>,
    /// None in a world without hand-over.
    pub epoch_lanes: Range<usize>,
}

impl Rows {
    pub fn epoch(&self, slot: usize) -> Epoch {
        let lanes = self.epoch_lanes.clone().rev();
        Epoch(lanes.fold(0, |high, lane| {
            high << 32 | u64::from(self.chunk.value(lane, slot))
        }))
    }
}

/// The wider protocol.
pub(super) struct RegionSchema {
    wire: Vec<WireComponent>,
    decoder: ChunkDecoder,
    /// How many of its components are the game's.
    components: usize,
    /// Whether it writes epochs. It reads rows with and without.
    has_epochs: bool,
}

impl RegionSchema {
    pub fn new(registry: &Registry, has_epochs: bool) -> Self {
        let plain = |lanes: Vec<_>, blobs| WireComponent {
            is_tag: lanes.is_empty() && blobs == 0,
            lanes,
            blobs,
            owner_writes: false,
        };
        let values = registry
            .wire
            .iter()
            .map(|c| plain(c.lanes.clone(), c.blobs));
        let assignments =
            (registry.wire.iter()).map(|c| plain([&c.lanes[..], &[(32, false)]].concat(), c.blobs));
        let epoch = plain(vec![(32, true); EPOCH_LANES], 0);
        let position = plain(
            [[(32, false), (32, true)].repeat(3), vec![(32, true); 2]].concat(),
            0,
        );
        let times = registry
            .wire
            .iter()
            .map(|_| plain(vec![(u16::BITS, false)], 0));
        let wire: Vec<_> = values
            .chain(assignments)
            .chain(times)
            .chain([epoch, position])
            .collect();
        Self {
            decoder: ChunkDecoder::new(wire.clone(), InstructionSet::default()),
            wire,
            components: registry.wire.len(),
            has_epochs,
        }
    }

    /// The lanes that it adds to an entity's own.
    pub fn added_lanes(&self) -> usize {
        POSITION_LANES + usize::from(self.has_epochs) * EPOCH_LANES
    }

    fn epoch_part(&self) -> PartKind {
        PartKind::Component(3 * self.components)
    }

    /// The shape of a block with this layout, with its positions behind its lanes.
    pub fn shape(&self, layout: &Layout) -> Shape {
        let kinds = layout.storage.parts.iter().map(|part| match part.kind {
            PartKind::Assigned(index) => PartKind::Component(self.components + index),
            PartKind::WriteTime(index) => PartKind::Component(2 * self.components + index),
            kind => kind,
        });
        let kinds = kinds.chain(self.has_epochs.then(|| self.epoch_part()));
        let position = PartKind::Component(3 * self.components + 1);
        let tags = layout.storage.tags.clone();
        let storage = Storage::with_tags(kinds.chain([position]), tags, &self.wire);
        Shape::new(storage.parts, &storage.tags, &self.wire, Some)
    }

    /// One entity in full.
    pub fn encode_entity(
        &self,
        state: &PinnedEntity,
        (epoch, point): (Epoch, Option<Point>),
        zone: &ZoneKey,
    ) -> Vec<u8> {
        let mut values = state.values().clone();
        (values.lanes).extend(
            self.has_epochs
                .then(|| words(epoch.0))
                .into_iter()
                .flatten(),
        );
        (values.lanes).extend(position_lanes(
            point.unwrap_or_default(),
            zone.scope.own_range(),
        ));
        let mut out = BitWriter::default();
        zone.write(&mut out);
        Encoder::encode_entity(&self.shape(state.layout()), &values, &mut out);
        out.to_bytes()
    }

    /// Reads a chunk against `base`, or else a zone and a chunk in full.
    pub fn decode(
        &mut self,
        input: &mut BitReader<'_>,
        frame: FrameNumber,
        base: Option<&Rows>,
    ) -> Result<Rows, DecodeError> {
        let zone = base.map_or_else(
            || Arc::new(WireFormat::read(input)),
            |base| base.zone.clone(),
        );
        let base = base.map(|base| &*base.chunk);
        if base.map_or_else(|| empty_chunk_follows(input), |b| b.frame >= frame) {
            return Err(UNREADABLE);
        }
        let earlier = Earlier {
            base,
            ..Earlier::default()
        };
        let chunk = Arc::new(
            self.decoder
                .decode(input, frame, earlier)
                .ok_or(UNREADABLE)?,
        );
        let epochs = chunk
            .storage()
            .parts
            .iter()
            .rfind(|part| part.kind == self.epoch_part());
        let epoch_lanes = epochs.map_or(0..0, |part| part.lanes.clone());
        Ok(Rows {
            chunk,
            zone,
            epoch_lanes,
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn positions_reach_a_relay_exactly() {
        for value in [
            0.0,
            -0.01,
            1.0 - f64::EPSILON,
            6_451_234.567_891,
            -1e30,
            f64::INFINITY,
        ] {
            let [coarse, rest] = super::split(value);
            assert_eq!(super::join(coarse, rest), value);
        }
    }
}
