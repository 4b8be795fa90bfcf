//! Writes a client's ticks as they come.

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::error::RecordingError;
use super::format::{Index, Kind, preamble, put_record};
use super::table::{ID_LANES, ReplicaValues, Table};
use crate::client::Client;
use crate::snapshot::{PartKind, Storage};
use crate::varint::write_varint;

/// A key frame comes once the records since the last are this many, and this many times its size.
const MIN_KEY_INTERVAL: u64 = 64;
const KEY_SIZE_RATIO: u64 = 10;
/// Stands for the size of a small key frame, whose real cost is that the coder must learn anew.
const MIN_KEY_BYTES: u64 = 1024;
/// Bounds the work of a seek in a world at rest.
const MAX_KEY_INTERVAL: u64 = 4096;
/// A key frame also drops the component sets that are out of use.
const MAX_NEW_LAYOUTS: usize = 1024;

/// Records the replicas of a [`Client`]: their components, owners, parents and prefabs.
///
/// Call [`record`](Self::record) after each [`Client::receive_tick`]. With
/// [`Delivery::EveryTick`](crate::Delivery::EveryTick) that keeps every tick. Each is written and
/// flushed at once, so a program that is killed loses at most the tick that it was writing.
///
/// ```
/// # use std::time::Duration;
/// # use hecsync::{*, hecs::World};
/// # let protocol = Protocol::builder().build()?;
/// # let mut server = Server::new(protocol.clone(), ServerSettings::default());
/// # let mut client = Client::new(protocol, ClientSettings::default().delivery(Delivery::EveryTick));
/// # let (mut world, mut copy) = (World::new(), World::new());
/// # world.spawn((Replicated::new(),));
/// # let connection = server.accept(Duration::ZERO);
/// let mut recorder = Recorder::new(Vec::new());
/// for now in (0..10).map(|tick| Duration::from_millis(33) * tick) {
///     while let Some(ClientEvent::Tick(_)) = client.receive_tick(now, &mut copy).last() {
///         recorder.record(&client)?;
///     }
/// #   client.transmit(now, |datagram| server.handle_datagram(now, connection, datagram.bytes));
/// #   server.receive(now, &mut world);
/// #   server.tick(now, &mut world);
/// #   server.transmit(now, |_, datagram| client.handle_datagram(now, datagram.bytes));
/// }
/// let file = recorder.finish(&client)?;
///
/// let mut playback = Playback::open(std::io::Cursor::new(file), PlaybackSettings::default())?;
/// let mut replay = World::new();
/// while playback.next_tick(&mut replay)?.is_some() {}
/// assert_eq!(replay.len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Recorder<W> {
    out: W,
    /// The bytes written so far.
    offset: u64,
    /// A record may be half written, or the table ahead of the file, so nothing may follow.
    broken: bool,
    table: Table,
    layouts: FxHashMap<Vec<PartKind>, Arc<Storage>>,
    index: Index,
    key: Option<Key>,
}

/// The last key frame.
struct Key {
    tick_rate: f64,
    bytes: u64,
    end: u64,
    layouts: usize,
    records_since: u64,
}

impl<W: Write> Recorder<W> {
    /// A recorder that writes to `out`, which needs no buffer. The header comes with the first
    /// tick, when a client that takes the server's protocol has it.
    pub fn new(out: W) -> Self {
        Self {
            out,
            offset: 0,
            broken: false,
            table: Table::default(),
            layouts: FxHashMap::default(),
            index: Index::default(),
            key: None,
        }
    }

    /// Records the client's world, if that is one of the server's ticks and holds something new,
    /// and says whether it did. Pass the same client each time.
    ///
    /// After a failed write every later call fails too, and the file plays as one cut short.
    pub fn record(&mut self, client: &Client) -> Result<bool, RecordingError> {
        let Some(tick) = client.whole_tick() else {
            return Ok(false);
        };
        let last = self.index.last_tick;
        if let Some(last) = last.filter(|&last| tick < last) {
            return Err(RecordingError::OutOfOrder { tick, last });
        }
        self.begin(client)?;
        let (tick_rate, mut body) = (client.tick_rate(), Vec::new());
        let kind = match last
            .filter(|_| !self.needs_key(tick_rate))
            .map(|last| tick - last)
        {
            Some(1) => Kind::Next,
            Some(gap) => {
                write_varint(&mut body, gap);
                Kind::Later
            }
            None => {
                (self.table, self.layouts) = Default::default();
                write_varint(&mut body, tick);
                body.extend_from_slice(&tick_rate.to_le_bytes());
                Kind::Key
            }
        };
        let may_skip = kind == Kind::Later && last == Some(tick);
        if !self.code(client, may_skip, &mut body) {
            self.broken = false;
            return Ok(false);
        }
        let start = self.offset;
        self.write(Vec::new(), kind, &body)?;
        if kind == Kind::Key {
            self.index.add_key(tick, start);
            let (end, layouts) = (self.offset, self.table.layout_count());
            self.key = Some(Key {
                tick_rate,
                bytes: end - start,
                end,
                layouts,
                records_since: 0,
            });
        } else if let Some(key) = &mut self.key {
            key.records_since += 1;
        }
        (self.index.last_tick, self.broken) = (Some(tick), false);
        Ok(true)
    }

    /// Ends the file with its index, and returns the writer. Without this, playback works and
    /// reports a file that was cut short.
    pub fn finish(mut self, client: &Client) -> Result<W, RecordingError> {
        self.begin(client)?;
        self.write(
            Vec::new(),
            Kind::Metadata,
            &self.index.to_bytes(self.offset),
        )?;
        Ok(self.out)
    }

    /// The size of the file so far.
    pub fn bytes_written(&self) -> u64 {
        self.offset
    }

    /// Marks the recorder as broken until the caller has succeeded, and sees to the header.
    fn begin(&mut self, client: &Client) -> Result<(), RecordingError> {
        if std::mem::replace(&mut self.broken, true) {
            return Err(io::Error::other("an earlier write to the recording failed").into());
        }
        if self.offset == 0 {
            self.write(preamble(), Kind::Metadata, &client.protocol().to_bytes())?;
        }
        Ok(())
    }

    fn write(&mut self, mut bytes: Vec<u8>, kind: Kind, body: &[u8]) -> Result<(), RecordingError> {
        let start = self.offset + bytes.len() as u64;
        put_record(&mut bytes, start, kind, body)?;
        self.out.write_all(&bytes)?;
        self.out.flush()?;
        self.offset += bytes.len() as u64;
        Ok(())
    }

    fn needs_key(&self, tick_rate: f64) -> bool {
        self.key.as_ref().is_none_or(|key| {
            let paid_for = self.offset - key.end >= key.bytes.max(MIN_KEY_BYTES) * KEY_SIZE_RATIO;
            key.tick_rate != tick_rate
                || key.records_since
                    >= if paid_for {
                        MIN_KEY_INTERVAL
                    } else {
                        MAX_KEY_INTERVAL
                    }
                || self.table.layout_count() > key.layouts + MAX_NEW_LAYOUTS
        })
    }

    /// Codes the client's replicas, unless they `may_skip` and are as the table has them.
    fn code(&mut self, client: &Client, may_skip: bool, body: &mut Vec<u8>) -> bool {
        let (mut lanes, mut blobs, mut layouts, mut rows) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        // A recording has no tags part: entities with other tags have another layout.
        let groups = (client.chunks())
            .flat_map(|(chunk, slots)| chunk.by_tags(slots).map(move |group| (chunk, group)));
        for (chunk, (tags, slots)) in groups {
            let storage = chunk.storage();
            let meta = storage.parts.first().filter(|p| p.kind == PartKind::Meta);
            let components = storage.components(tags).map(|(_, part)| part);
            let parts: Vec<_> = meta.into_iter().chain(components).collect();
            // The count of assignments that an owner is sent is no part of the value.
            let kinds = parts.iter().map(|part| {
                part.kind
                    .component()
                    .map_or(PartKind::Meta, PartKind::Component)
            });
            let layout = self
                .layouts
                .entry(kinds.collect())
                .or_insert_with_key(|kinds| {
                    Arc::new(Storage::new(
                        kinds.iter().copied(),
                        &client.protocol().0.wire,
                    ))
                });
            let columns: Vec<_> = (parts.iter().zip(&layout.parts))
                .flat_map(|(part, plain)| part.lanes.clone().take(plain.lanes.len()))
                .collect();
            for slot in crate::bits::ones(slots) {
                rows.push((chunk.id(slot), layouts.len(), lanes.len(), blobs.len()));
                lanes.extend(columns.iter().map(|&lane| chunk.value(lane, slot)));
                blobs.extend((0..storage.blobs).map(|field| chunk.blob(field, slot)));
            }
            layouts.push(layout.clone());
        }
        rows.sort_unstable_by_key(|row| row.0);
        let world = rows.into_iter().map(|(id, layout, lane, blob)| {
            let layout = &layouts[layout];
            ReplicaValues {
                id,
                layout,
                lanes: &lanes[lane..][..layout.lanes - ID_LANES],
                blobs: &blobs[blob..][..layout.blobs],
            }
        });
        let world: Vec<_> = world.collect();
        let is_new = !(may_skip && self.table.holds(&world));
        if is_new {
            self.table.write(&world, body);
        }
        is_new
    }
}

impl<W> fmt::Debug for Recorder<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder")
            .field("bytes_written", &self.offset)
            .finish_non_exhaustive()
    }
}
