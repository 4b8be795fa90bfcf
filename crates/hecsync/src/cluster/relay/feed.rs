//! One node's region streams on a relay.
//!
//! Frames are decoded as they come, but reach the mirror only while no stream has a gap, so that
//! clients are never shown a mixture of two ticks.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::bits::BitReader;
use crate::cluster::messages::FrameEnd;
use crate::cluster::region::Region;
use crate::cluster::schema::{DELTA, END, FULL, RegionSchema, Rows, UNREADABLE};
use crate::ids::FrameNumber;
use crate::schema::DecodeError;
use crate::wire::WireFormat;

/// Region frames that may wait for the message that ends their frame; later ones count as lost.
const MAX_WAITING_BYTES: usize = 512 << 20;
const ENTRY_BYTES: usize = 64;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum StreamState {
    /// It has not had its first key frame.
    #[default]
    New,
    Synced,
    /// It has missed a frame, and waits for a key frame.
    Gap,
}

#[derive(Default)]
struct Stream {
    state: StreamState,
    /// Whether it is one of the first that were watched.
    is_initial: bool,
    /// The frame of its first key frame.
    since: FrameNumber,
    blocks: FxHashMap<u32, Rows>,
}

/// A block of a region as the mirror has it, and as it is now.
pub(super) struct Change {
    pub region: Region,
    pub before: Option<Rows>,
    pub after: Option<Rows>,
}

#[derive(Default)]
pub(super) struct Feed {
    streams: FxHashMap<Region, Stream>,
    waiting: FxHashMap<(FrameNumber, Region), Vec<u8>>,
    waiting_bytes: usize,
    frame: FrameNumber,
    /// What the mirror has of the blocks that have changed since.
    mirrored: BTreeMap<(Region, u32), Option<Rows>>,
}

impl Feed {
    pub fn watch(&mut self, regions: &BTreeSet<Region>) {
        for (region, stream) in self
            .streams
            .extract_if(|region, _| !regions.contains(region))
        {
            for (block, rows) in stream.blocks {
                self.mirrored.entry((region, block)).or_insert(Some(rows));
            }
        }
        let is_initial = self.streams.is_empty();
        for &region in regions {
            self.streams.entry(region).or_default().is_initial |= is_initial;
        }
    }

    /// Whether the mirror has the region, given the last frame that it has had.
    pub fn covers(&self, region: Region, mirrored: FrameNumber) -> bool {
        let is_synced = |region| {
            (self.streams.get(&region)).is_some_and(|stream| {
                stream.state == StreamState::Synced && stream.since <= mirrored
            })
        };
        is_synced(region) || is_synced(Region::Everything)
    }

    pub fn has_gap(&self) -> bool {
        (self.streams.values()).any(|stream| stream.state == StreamState::Gap)
    }

    /// Whether the first regions have all had their key frames.
    pub fn has_started(&self) -> bool {
        !(self.streams.values()).any(|stream| stream.is_initial && stream.state == StreamState::New)
    }

    pub fn is_complete(&self) -> bool {
        (self.streams.values()).all(|stream| stream.state == StreamState::Synced)
    }

    pub fn stash(&mut self, region: Region, frame: FrameNumber, bytes: Vec<u8>) {
        if frame > self.frame && self.waiting_bytes < MAX_WAITING_BYTES {
            self.waiting_bytes += bytes.len() + ENTRY_BYTES;
            let replaced = self.waiting.insert((frame, region), bytes);
            self.waiting_bytes -= replaced.map_or(0, |bytes| bytes.len() + ENTRY_BYTES);
        }
    }

    /// Decodes a frame. Returns the regions that now need a key frame.
    pub fn end_frame(&mut self, schema: &mut RegionSchema, end: &FrameEnd) -> Vec<Region> {
        let mut lost = Vec::new();
        for &(region, is_key) in &end.regions.0 {
            let stream = self.streams.get_mut(&region);
            let Some(stream) =
                stream.filter(|stream| is_key || stream.state == StreamState::Synced)
            else {
                continue;
            };
            let bytes = self.waiting.get(&(end.frame, region)).ok_or(UNREADABLE);
            match bytes.and_then(|bytes| stream.decode(schema, end.frame, is_key, bytes)) {
                Ok(entries) => {
                    let dropped = stream
                        .blocks
                        .keys()
                        .filter(|_| is_key)
                        .map(|&block| (block, None));
                    for (block, rows) in dropped.chain(entries).collect::<Vec<_>>() {
                        let before = match rows {
                            Some(rows) => stream.blocks.insert(block, rows),
                            None => stream.blocks.remove(&block),
                        };
                        self.mirrored.entry((region, block)).or_insert(before);
                    }
                    if std::mem::replace(&mut stream.state, StreamState::Synced) == StreamState::New
                    {
                        stream.since = end.frame;
                    }
                }
                Err(_) => {
                    if stream.state == StreamState::Synced {
                        stream.state = StreamState::Gap;
                    }
                    lost.push(region);
                }
            }
        }
        self.frame = end.frame;
        for (_, bytes) in self.waiting.extract_if(|key, _| key.0 <= end.frame) {
            self.waiting_bytes -= bytes.len() + ENTRY_BYTES;
        }
        lost
    }

    /// What the mirror has yet to follow.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let change = |((region, block), before)| {
            let stream = self.streams.get(&region);
            let after = stream.and_then(|stream| stream.blocks.get(&block)).cloned();
            Change {
                region,
                before,
                after,
            }
        };
        std::mem::take(&mut self.mirrored)
            .into_iter()
            .map(change)
            .collect()
    }
}

impl Stream {
    fn decode(
        &self,
        schema: &mut RegionSchema,
        frame: FrameNumber,
        is_key: bool,
        bytes: &[u8],
    ) -> Result<Vec<(u32, Option<Rows>)>, DecodeError> {
        let (input, mut entries) = (&mut BitReader::new(bytes), Vec::new());
        loop {
            let kind = input.get(2);
            if kind == END || input.failed() {
                return (!input.failed()).then_some(entries).ok_or(UNREADABLE);
            }
            let block = u32::read(input);
            let rows = match kind {
                FULL => Some(schema.decode(input, frame, None)?),
                DELTA => {
                    let base = self.blocks.get(&block).filter(|_| !is_key);
                    Some(schema.decode(input, frame, Some(base.ok_or(UNREADABLE)?))?)
                }
                _ => None,
            };
            entries.push((block, rows));
        }
    }
}
