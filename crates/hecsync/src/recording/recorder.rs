//! Writes a client's ticks, or a server's, as they come.

use std::fmt;
use std::io::{self, Write};

use super::changes::Changes;
use super::error::RecordingError;
use super::format::{Index, Kind, preamble, put_record};
use super::table::Table;
use crate::client::Client;
use crate::protocol::Protocol;
use crate::server::Server;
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

/// Records the replicas of a [`Client`], or all the replicated entities of a [`Server`]: their
/// components, owners, parents and prefabs. Its work follows what changed.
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
    changes: Changes,
    index: Index,
    key: Option<Key>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Client(&'a Client),
    Server(&'a Server),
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
            changes: Changes::default(),
            index: Index::default(),
            key: None,
        }
    }

    /// Records the client's world, if that is one of the server's ticks and holds something new,
    /// and says whether it did. Pass the same client each time.
    ///
    /// After a failed write every later call fails too, and the file plays as one cut short.
    pub fn record(&mut self, client: &Client) -> Result<bool, RecordingError> {
        match client.whole_tick() {
            Some(tick) => self.record_tick(Source::Client(client), tick),
            None => Ok(false),
        }
    }

    /// Records the server's last tick, if that holds something new, and says whether it did. Call
    /// it after each tick, with the same server. It needs no observer, and no policy limits it:
    /// the file also has owner-only components and hidden entities.
    ///
    /// ```
    /// # use hecsync::{*, hecs::World};
    /// # let mut server = Server::new(Protocol::builder().build()?, ServerSettings::default());
    /// # let (mut world, now) = (World::new(), std::time::Duration::ZERO);
    /// let mut recorder = Recorder::new(Vec::new());
    /// server.tick(now, &mut world);
    /// assert!(recorder.record_server(&server)?);
    /// let file = recorder.finish_server(&server)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn record_server(&mut self, server: &Server) -> Result<bool, RecordingError> {
        if !server.is_running() || !server.timeline.has_ticked() {
            return Ok(false);
        }
        self.record_tick(Source::Server(server), server.current_tick())
    }

    fn record_tick(&mut self, source: Source<'_>, tick: u64) -> Result<bool, RecordingError> {
        let last = self.index.last_tick;
        if let Some(last) = last.filter(|&last| tick < last) {
            return Err(RecordingError::OutOfOrder { tick, last });
        }
        let (protocol, tick_rate) = match source {
            Source::Client(client) => (client.protocol(), client.tick_rate()),
            Source::Server(server) => (server.protocol(), server.tick_rate()),
        };
        self.begin(protocol)?;
        let is_other = self
            .changes
            .is_of_other(matches!(source, Source::Server(_)));
        let mut body = Vec::new();
        let kind = match last
            .filter(|_| !is_other && !self.needs_key(tick_rate))
            .map(|last| tick - last)
        {
            Some(1) => Kind::Next,
            Some(gap) => {
                write_varint(&mut body, gap);
                Kind::Later
            }
            None => {
                (self.table, self.changes) = Default::default();
                write_varint(&mut body, tick);
                body.extend_from_slice(&tick_rate.to_le_bytes());
                Kind::Key
            }
        };
        let may_skip = kind == Kind::Later && last == Some(tick);
        if !self.code(source, may_skip, &mut body) {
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
    pub fn finish(self, client: &Client) -> Result<W, RecordingError> {
        self.end(client.protocol())
    }

    /// Like [`finish`](Self::finish), for a recording of a server.
    pub fn finish_server(self, server: &Server) -> Result<W, RecordingError> {
        self.end(server.protocol())
    }

    fn end(mut self, protocol: &Protocol) -> Result<W, RecordingError> {
        self.begin(protocol)?;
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
    fn begin(&mut self, protocol: &Protocol) -> Result<(), RecordingError> {
        if std::mem::replace(&mut self.broken, true) {
            return Err(io::Error::other("an earlier write to the recording failed").into());
        }
        if self.offset == 0 {
            self.write(preamble(), Kind::Metadata, &protocol.to_bytes())?;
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

    /// Codes what changed, unless nothing did and it `may_skip` that.
    fn code(&mut self, source: Source<'_>, may_skip: bool, body: &mut Vec<u8>) -> bool {
        match source {
            Source::Client(client) => self.changes.read_client(client),
            Source::Server(server) => self.changes.read_server(&server.entities.capture),
        }
        let step = self.table.step_to(self.changes.entities());
        let is_new = !(may_skip && step.is_empty());
        if is_new {
            self.table.write(&step, body);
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
