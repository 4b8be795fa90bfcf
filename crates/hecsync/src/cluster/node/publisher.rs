//! A node's delta streams: one for each region that any relay watches.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::epochs::Epochs;
use crate::bits::{BitWriter, ones};
use crate::capture::{Block, Capture, Place, ZoneKey};
use crate::cluster::location::Epoch;
use crate::cluster::region::{Grid, Region, relay_of};
use crate::cluster::schema::{
    DELTA, END, FULL, GONE, POSITION_LANES, RegionSchema, position_lanes,
};
use crate::ids::FrameNumber;
use crate::schema::{NetId, words};
use crate::simd::Portable;
use crate::snapshot::{
    Baseline, Chunk, Encoder, History, NeededFrames, SLOTS, Shape, Update, VersionId,
};
use crate::wire::WireFormat;

#[derive(Default)]
struct Stream {
    relays: FxHashSet<u16>,
    /// The frame of its last key frame. What was sent before that is no baseline.
    since: FrameNumber,
    bits: BitWriter,
}

/// The last chunk of a block in one region.
struct Sent {
    region: Region,
    frame: FrameNumber,
    mask: u64,
    moving: u64,
    /// How many frames older its own baseline was, if any slot is `moving`.
    span: u64,
    /// The versions at its frame, and `span` frames before.
    versions: [VersionId; 2],
}

/// A block's values, with its positions behind them.
struct Widened {
    /// The block's birth frame, as block numbers are reused.
    born: FrameNumber,
    shape: Shape,
    history: History,
    occupied: u64,
    /// By slot, the last entity's. They are looked up only when that changes.
    epochs: Vec<Option<(NetId, Epoch)>>,
}

impl Widened {
    fn new(schema: &RegionSchema, block: &Block, frame: FrameNumber) -> Self {
        let (storage, width) = (&block.layout.storage, block.history.width());
        Self {
            born: block.born,
            shape: schema.shape(&block.layout),
            history: History::new(
                storage.lanes + schema.added_lanes(),
                storage.blobs,
                [width, block.capacity()],
                frame,
            ),
            occupied: 0,
            epochs: Vec::new(),
        }
    }

    fn update(
        &mut self,
        (block, epochs): (&Block, &Epochs),
        frame: FrameNumber,
        scratch: &mut Vec<u32>,
    ) {
        let (history, source, width) = (
            &mut self.history,
            block.history.current(),
            block.history.width(),
        );
        if history.width() < width {
            history.rebuild(width);
        }
        let before = std::mem::replace(&mut self.occupied, block.occupied);
        history.begin(frame, before);
        ones(before & !block.occupied).for_each(|slot| history.vacate(slot));
        for field in 0..source.blob_count() {
            ones(block.occupied)
                .for_each(|slot| _ = history.set_blob(field, slot, &source.blobs(field)[slot]));
        }
        let lanes = 0..history.current().lane_count();
        scratch.resize(lanes.len() * width, 0);
        let (own, added) = scratch.split_at_mut(source.lane_count() * width);
        for (lane, out) in own.chunks_mut(width).enumerate() {
            out.copy_from_slice(&source.lane(lane).join()[..width]);
        }
        let (for_epochs, added) = added.split_at_mut(added.len() - POSITION_LANES * width);
        if !for_epochs.is_empty() {
            self.epochs.resize(width.max(self.epochs.len()), None);
            for slot in ones(block.occupied) {
                let (id, known) = (block.id(slot), &mut self.epochs[slot]);
                known.take_if(|known| known.0 != id);
                let (_, epoch) = *known.get_or_insert_with(|| (id, epochs.of(id)));
                [for_epochs[slot], for_epochs[width + slot]] = words(epoch.0);
            }
        }
        for slot in ones(block.occupied) {
            let range = block.positions.ranges().map(|ranges| ranges[slot]);
            let values = position_lanes(block.positions.point(slot), range);
            (added.chunks_mut(width).zip(values)).for_each(|(out, value)| out[slot] = value);
        }
        let (slots, is_whole) = (block.occupied, width == SLOTS);
        history.update(
            Portable,
            Update {
                lanes,
                slots,
                is_whole,
            },
            scratch,
        );
    }
}

#[derive(Default)]
struct Published {
    values: Option<Widened>,
    sent: Vec<Sent>,
}

pub(in crate::cluster) struct Publisher {
    pub schema: RegionSchema,
    grid: Grid,
    streams: FxHashMap<Region, Stream>,
    /// The regions whose next frame is a key frame.
    keys: BTreeSet<Region>,
    blocks: Vec<Published>,
    /// By block, the slots that each relay's connections are shown by hand.
    shown: FxHashMap<u32, Vec<(Region, u64)>>,
    masks: Vec<(Region, u64)>,
    encoder: Encoder,
    chunk: BitWriter,
    /// Scratch space.
    lanes: Vec<u32>,
    needed: Vec<(u32, FrameNumber)>,
}

fn include(masks: &mut Vec<(Region, u64)>, region: Region, slots: u64) {
    match masks.iter_mut().rev().find(|(known, _)| *known == region) {
        Some((_, mask)) => *mask |= slots,
        None => masks.push((region, slots)),
    }
}

impl Publisher {
    pub fn new(schema: RegionSchema, grid: Grid) -> Self {
        Self {
            schema,
            grid,
            streams: FxHashMap::default(),
            keys: BTreeSet::new(),
            blocks: Vec::new(),
            shown: FxHashMap::default(),
            masks: Vec::new(),
            encoder: Encoder::default(),
            chunk: BitWriter::default(),
            lanes: Vec::new(),
            needed: Vec::new(),
        }
    }

    /// Replaces the regions that a relay watches.
    pub fn watch(&mut self, relay: u16, regions: &BTreeSet<Region>) {
        for &region in regions {
            if self.streams.entry(region).or_default().relays.insert(relay) {
                self.keys.insert(region);
            }
        }
        self.streams.retain(|region, stream| {
            if !regions.contains(region) {
                stream.relays.remove(&relay);
            }
            !stream.relays.is_empty()
        });
        self.keys.retain(|region| self.streams.contains_key(region));
    }

    pub fn watched_by(&self, relay: u16) -> impl Iterator<Item = Region> {
        let watched = self
            .streams
            .iter()
            .filter(move |(_, stream)| stream.relays.contains(&relay));
        watched.map(|(&region, _)| region)
    }

    pub fn request_key(&mut self, region: Region) {
        if self.streams.contains_key(&region) {
            self.keys.insert(region);
        }
    }

    pub fn needs_key_frames(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn watched_regions(&self) -> usize {
        self.streams.len()
    }

    /// The relays that were last sent this slot.
    pub fn holders(&self, place: Place) -> impl Iterator<Item = u16> {
        let published = self.blocks.get(place.block() as usize);
        (published.into_iter().flat_map(|block| &block.sent))
            .filter(move |sent| sent.mask & place.bit() != 0)
            .filter_map(|sent| self.streams.get(&sent.region))
            .flat_map(|stream| stream.relays.iter().copied())
    }

    /// Encodes what changed in the captured frame. `shown` has the entities that some connection
    /// of a relay is shown by hand. `send` gets each region's frame, after whether it is a key
    /// frame and the relays that watch it.
    pub fn publish(
        &mut self,
        (capture, epochs): (&Capture, &Epochs),
        shown: impl Iterator<Item = (u16, Place)>,
        mut send: impl FnMut(Region, bool, &FxHashSet<u16>, Vec<u8>),
    ) {
        if self.streams.is_empty() {
            return self.blocks.clear();
        }
        self.blocks
            .resize_with(capture.blocks.len(), Published::default);
        let mut due: Vec<u32> = self.shown.drain().map(|(block, _)| block).collect();
        for (relay, place) in shown {
            include(
                self.shown.entry(place.block()).or_default(),
                Region::Private(relay),
                place.bit(),
            );
        }
        due.extend(self.shown.keys());
        // An entity that left and came back between two frames has kept its slot.
        for place in epochs.changed.iter().filter_map(|&id| capture.place(id)) {
            let values = self.blocks[place.block() as usize].values.as_mut();
            values.and_then(|values| values.epochs.get_mut(place.slot())?.take());
            due.push(place.block());
        }
        due.extend(capture.blocks.changed());
        for region in std::mem::take(&mut self.keys) {
            self.streams.entry(region).or_default().since = capture.frame;
            let blocks = (0..).zip(capture.blocks.iter());
            let touching =
                blocks.filter(|(_, block)| block.occupied != 0 && self.may_touch(block, region));
            due.extend(touching.map(|(index, _)| index));
        }
        due.sort_unstable();
        due.dedup();
        for index in due {
            self.divide(capture, index);
            self.publish_block((capture, epochs), index);
        }
        for (&region, stream) in &mut self.streams {
            let is_key = stream.since == capture.frame;
            if is_key || !stream.bits.is_empty() {
                stream.bits.put(END, 2);
                send(region, is_key, &stream.relays, stream.bits.to_bytes());
                stream.bits.clear();
            }
        }
    }

    /// The first and last cell, along an axis, that the block's entities are in.
    fn cells(&self, block: &Block, axis: usize) -> [i32; 2] {
        [
            block.positions.bounds.low[axis],
            block.positions.bounds.high[axis],
        ]
        .map(|edge| self.grid.cell(edge))
    }

    fn may_touch(&self, block: &Block, region: Region) -> bool {
        let spans = |axis, cell| matches!(self.cells(block, axis), [low, high] if (low..=high).contains(&cell));
        !matches!(region, Region::Cell(x, y) if !spans(0, x) || !spans(1, y))
    }

    fn is_global(&self, zone: &ZoneKey) -> bool {
        let is_seen_from_far = |range| range > self.grid.lookahead();
        !zone.located
            || zone.shown == Some(true)
            || zone.scope.own_range().is_some_and(is_seen_from_far)
    }

    /// Fills `masks` with the block's slots in each watched region.
    fn divide(&mut self, capture: &Capture, index: u32) {
        let block = &capture.blocks[index];
        self.masks.clear();
        if block.occupied == 0 {
            return;
        }
        self.masks
            .extend(self.shown.get(&index).into_iter().flatten());
        self.masks.push((Region::Everything, block.occupied));
        let ([west, east], [south, north]) = (self.cells(block, 0), self.cells(block, 1));
        if self.is_global(capture.zones.key(block.zone)) {
            self.masks.push((Region::Global, block.occupied));
        } else if west == east && south == north {
            self.masks.push((Region::Cell(west, south), block.occupied));
        } else {
            for slot in ones(block.occupied) {
                let [x, y, _] = block.positions.point(slot).map(|at| self.grid.cell(at));
                include(&mut self.masks, Region::Cell(x, y), 1 << slot);
            }
        }
        for slot in ones(block.occupied) {
            if let Some(owner) = block.meta(slot).owner {
                include(&mut self.masks, Region::Private(relay_of(owner)), 1 << slot);
            }
        }
        self.masks
            .retain(|(region, _)| self.streams.contains_key(region));
    }

    fn publish_block(&mut self, (capture, epochs): (&Capture, &Epochs), index: u32) {
        let (block, frame) = (&capture.blocks[index], capture.frame);
        let published = &mut self.blocks[index as usize];
        let is_reborn = (published.values.as_ref()).is_none_or(|values| values.born != block.born);
        published.sent.retain(|sent| {
            let stream = self.streams.get_mut(&sent.region);
            let Some(stream) = stream.filter(|stream| stream.since <= sent.frame) else {
                return false;
            };
            let stays = !is_reborn && self.masks.iter().any(|&(region, _)| region == sent.region);
            if !stays {
                stream.bits.put(GONE, 2);
                index.write(&mut stream.bits);
            }
            stays
        });
        published
            .values
            .take_if(|_| is_reborn || self.masks.is_empty());
        if self.masks.is_empty() {
            return;
        }
        let values =
            (published.values).get_or_insert_with(|| Widened::new(&self.schema, block, frame));
        values.update((block, epochs), frame, &mut self.lanes);
        let Widened { shape, history, .. } = values;
        for &(region, mask) in &self.masks {
            let position = published.sent.iter().position(|sent| sent.region == region);
            let base = position.map(|position| &published.sent[position]);
            let baseline = base.map(|base| Baseline {
                frame: base.frame,
                mask: base.mask,
                version: history.at(base.versions[0], base.frame),
                moving: base.moving,
                before: history.at(base.versions[1], FrameNumber(base.frame.0 - base.span)),
                span: base.span,
            });
            let chunk = Chunk {
                frame,
                shape,
                version: history.current(),
                mask,
                baseline,
            };
            self.chunk.clear();
            self.encoder.encode(&chunk, &mut self.chunk);
            if !self.encoder.differs {
                continue;
            }
            let out = &mut self.streams.entry(region).or_default().bits;
            out.put(if base.is_some() { DELTA } else { FULL }, 2);
            index.write(out);
            if base.is_none() {
                capture.zones.key(block.zone).write(out);
            }
            out.append(&self.chunk);
            let moving = self.encoder.moving;
            let (current, before) = (history.current_id(), base.filter(|_| moving != 0));
            let span = before.map_or(0, |base| frame - base.frame);
            let sent = Sent {
                region,
                frame,
                mask,
                moving,
                span,
                versions: [current, before.map_or(current, |base| base.versions[0])],
            };
            match position {
                Some(position) => published.sent[position] = sent,
                None => published.sent.push(sent),
            }
        }
        self.needed.clear();
        for sent in &published.sent {
            (self.needed).extend(
                [sent.frame.0, sent.frame.0 - sent.span].map(|at| (index, FrameNumber(at))),
            );
        }
        history.prune(
            Portable,
            NeededFrames {
                as_of: frame,
                ages: 0,
                older: &self.needed,
            },
        );
    }
}
