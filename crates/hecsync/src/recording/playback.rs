//! Plays a recording into a world, forwards or from any tick.

use std::fmt;
use std::io::{Read, Seek};
use std::ops::RangeInclusive;

use hecs::World;

use super::error::{Fault, RecordingError};
use super::format::{Ending, Found, Index, Kind, Records, TickRecord};
use super::matching::Matching;
use super::slots::SlotAssignment;
use super::table::Table;
use crate::client::{Client, ClientEvent, ClientSettings};
use crate::protocol::Protocol;
use crate::schema::Unmatched;

/// How a recording is played.
///
/// ```
/// use hecsync::{PlaybackSettings, Protocol};
///
/// let settings = PlaybackSettings::default().protocol(Protocol::builder().build()?);
/// # Ok::<(), hecsync::ProtocolError>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct PlaybackSettings {
    protocol: Option<Protocol>,
    max_bytes: usize,
}

impl Default for PlaybackSettings {
    fn default() -> Self {
        Self {
            protocol: None,
            max_bytes: 1 << 30,
        }
    }
}

impl PlaybackSettings {
    /// Puts this protocol's components into the world as their Rust types. It may be a later
    /// version of the recording's: components and fields [match by name](Playback::unmatched).
    /// Without it, components are read with [`Client::values`].
    pub fn protocol(mut self, protocol: Protocol) -> Self {
        self.protocol = Some(protocol);
        self
    }

    /// The most memory for each of a record, the decoded world and its columns: 1 GiB by default.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }
}

/// Plays what a [`Recorder`](crate::Recorder) wrote, which has an example. It holds one world and
/// one record, however long the file is.
///
/// Pass the same world to every call. Events are those of a live client; change hooks do not run.
pub struct Playback<R> {
    records: Records<R>,
    recorded: Protocol,
    max_bytes: usize,
    index: Index,
    ending: Ending,
    /// The offset of the next record, and the tick and rate of the table.
    offset: u64,
    position: Option<(u64, f64)>,
    table: Table,
    slots: SlotAssignment,
    client: Client,
}

impl<R: Read + Seek> Playback<R> {
    /// Reads the header and the index. A file that was not finished is read through once.
    pub fn open(input: R, settings: PlaybackSettings) -> Result<Self, RecordingError> {
        let mut records = Records::open(input, settings.max_bytes)?;
        let (offset, damaged) = (
            records.next,
            Fault::Malformed("the protocol's description does not decode"),
        );
        let recorded = Protocol::from_bytes(&records.body).map_err(|_| damaged.at(0, None))?;
        let (index, ending) = match records.read_index()? {
            Some(index) => (index, Ending::Whole),
            None => records.scan(offset)?,
        };
        let protocol = settings.protocol.unwrap_or_else(|| recorded.clone());
        Ok(Self {
            slots: SlotAssignment::new(Matching::new(&recorded, &protocol)?),
            client: Client::new(protocol, ClientSettings::default().spectator()),
            max_bytes: settings.max_bytes,
            position: None,
            table: Table::default(),
            records,
            recorded,
            index,
            ending,
            offset,
        })
    }

    /// The protocol that the file embeds.
    pub fn recorded_protocol(&self) -> &Protocol {
        &self.recorded
    }

    /// Answers what a live client would: ids, values, owners, the tick and the tick rate.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The first and the last tick, if there are any.
    pub fn ticks(&self) -> Option<RangeInclusive<u64>> {
        Some(self.index.keys.first()?.0..=self.index.last_tick?)
    }

    /// Whether the file lacks its end, as when its writer was killed. Its whole ticks still play.
    pub fn is_cut_short(&self) -> bool {
        self.ending == Ending::Cut
    }

    /// Whether the file goes on after the recording's end, as when two were joined. Only the
    /// first one plays.
    pub fn has_trailing_data(&self) -> bool {
        self.ending == Ending::Followed
    }

    /// What the recording and the given protocol do not have in common.
    pub fn unmatched(&self) -> &[Unmatched] {
        &self.slots.matching.unmatched
    }

    /// Brings `world` to the next recorded tick, and returns what happened; `None` at the end.
    /// After an error the world is as it was, and [`seek`](Self::seek) can go past the damage.
    pub fn next_tick(
        &mut self,
        world: &mut World,
    ) -> Result<Option<Vec<ClientEvent>>, RecordingError> {
        if self.advance(u64::MAX)? {
            self.apply(world).map(Some)
        } else {
            Ok(None)
        }
    }

    /// Brings `world` to the last recorded tick that is not after `tick`, or else to the first.
    /// Entities that are in both worlds keep their handles, and the events are the difference.
    pub fn seek(
        &mut self,
        tick: u64,
        world: &mut World,
    ) -> Result<Vec<ClientEvent>, RecordingError> {
        let keys = &self.index.keys;
        let key = keys.get(keys.partition_point(|key| key.0 <= tick).saturating_sub(1));
        if let Some(&(_, offset)) = key
            && self
                .position
                .is_none_or(|(at, _)| at > tick || self.offset <= offset)
        {
            (self.offset, self.position) = (offset, None);
        }
        if self.position.is_none() {
            self.advance(u64::MAX)?;
        }
        // The record after the wanted tick is read only to see whether it is of that tick too.
        loop {
            match self.advance(tick) {
                Ok(true) => {}
                Err(error) if self.position.is_none_or(|(at, _)| at < tick) => return Err(error),
                _ => return self.apply(world),
            }
        }
    }

    /// Reads the next record into the table, unless there is none or its tick is past `limit`.
    fn advance(&mut self, limit: u64) -> Result<bool, RecordingError> {
        let (offset, last) = (self.offset, self.position.map(|(tick, _)| tick));
        let place = |fault: Fault| fault.at(offset, last);
        let kind = match self.records.read(offset)? {
            Found::Record(Kind::Metadata) => return Ok(false),
            Found::Record(kind) => kind,
            Found::Cut if self.is_cut_short() => return Ok(false),
            Found::Cut => {
                return Err(place(Fault::Malformed(
                    "a record runs past the end of the file",
                )));
            }
            Found::Fault(fault) => return Err(place(fault)),
        };
        let record = TickRecord::parse(kind, &self.records.body, last).map_err(place)?;
        if record.tick > limit {
            return Ok(false);
        }
        if kind == Kind::Key {
            self.table = Table::default();
        }
        // Without a position, nothing builds on a table that was left half read.
        let tick_rate = record
            .tick_rate
            .or(self.position.take().map(|(_, rate)| rate));
        self.table
            .read(
                self.records.format,
                record.coded,
                &self.recorded.0.wire,
                self.max_bytes,
            )
            .map_err(place)?;
        (self.offset, self.position) =
            (self.records.next, tick_rate.map(|rate| (record.tick, rate)));
        Ok(true)
    }

    fn apply(&mut self, world: &mut World) -> Result<Vec<ClientEvent>, RecordingError> {
        let Some(position) = self.position else {
            return Ok(Vec::new());
        };
        let blocks = self.slots.arrange(&mut self.table, self.max_bytes)?;
        Ok(self.client.replay(world, position, blocks))
    }
}

impl<R> fmt::Debug for Playback<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Playback")
            .field("offset", &self.offset)
            .finish_non_exhaustive()
    }
}
