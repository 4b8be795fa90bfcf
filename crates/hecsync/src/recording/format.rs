//! The container: the header, checksummed records, and the index of key frames.

use std::io::{self, BufReader, Read, Seek};

use super::error::{Fault, RecordingError};
use crate::varint::{read_wide_varint, write_varint};

const MAGIC: [u8; 8] = *b"\x89HECSREC";
const PREAMBLE_BYTES: usize = 10;
const CHECKSUM_BYTES: u64 = 4;
/// The end record's own offset, and its checksum.
const TRAILER_BYTES: u64 = 12;
const MAX_RECORD_BYTES: u64 = 1 << 30;
const MAX_INDEXED: usize = 8192;

/// The two differ only in how a record says which rows are removed and changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    /// Only read.
    One = 1,
    Two = 2,
}

/// How a file ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// With its end record, or at damage that playing will find.
    Whole,
    Cut,
    /// Something follows its end record.
    Followed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The changes that make the tick after the last.
    Next,
    /// A gap in ticks, then changes.
    Later,
    /// A tick, a tick rate and a whole world.
    Key,
    /// The description at the start, and the index at the end.
    Metadata,
}

const KINDS: [Kind; 4] = [Kind::Next, Kind::Later, Kind::Key, Kind::Metadata];

/// Covers the offset too, so that a record in the wrong place is caught.
fn checksum(offset: u64, parts: [&[u8]; 2]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&offset.to_le_bytes());
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize().to_le_bytes()
}

pub(super) fn preamble() -> Vec<u8> {
    [&MAGIC[..], &(Format::Two as u16).to_le_bytes()].concat()
}

/// Appends a record that will start at `offset` in the file.
pub(super) fn put_record(
    out: &mut Vec<u8>,
    offset: u64,
    kind: Kind,
    body: &[u8],
) -> Result<(), RecordingError> {
    if body.len() as u64 > MAX_RECORD_BYTES {
        return Err(RecordingError::TooLarge);
    }
    let start = out.len();
    write_varint(out, (body.len() as u64) << 2 | kind as u64);
    let sum = checksum(offset, [&out[start..], body]);
    out.extend_from_slice(body);
    out.extend_from_slice(&sum);
    Ok(())
}

/// The start of a record that holds a tick.
pub(super) struct TickRecord<'a> {
    pub tick: u64,
    /// Only a key frame has it.
    pub tick_rate: Option<f64>,
    pub coded: &'a [u8],
}

impl<'a> TickRecord<'a> {
    pub fn parse(kind: Kind, mut body: &'a [u8], last: Option<u64>) -> Result<Self, Fault> {
        let mut parse = || {
            let (tick, tick_rate) = match kind {
                Kind::Next => (last?.checked_add(1)?, None),
                Kind::Later => (last?.checked_add(read_wide_varint(&mut body)?)?, None),
                Kind::Key => {
                    let tick = read_wide_varint(&mut body).filter(|&tick| Some(tick) >= last)?;
                    let rate = f64::from_le_bytes(body.split_off(..8)?.try_into().ok()?);
                    (
                        tick,
                        Some(Some(rate).filter(|rate| rate.is_finite() && *rate > 0.0)?),
                    )
                }
                Kind::Metadata => return None,
            };
            Some(Self {
                tick,
                tick_rate,
                coded: body,
            })
        };
        parse().ok_or(Fault::Malformed("a record has no valid tick"))
    }
}

/// Where key frames are. A long recording keeps every second one, then every fourth, and so on.
#[derive(Debug, Default)]
pub(super) struct Index {
    /// Ticks and offsets, both rising.
    pub keys: Vec<(u64, u64)>,
    pub last_tick: Option<u64>,
    seen: u64,
    halvings: u32,
}

impl Index {
    pub fn add_key(&mut self, tick: u64, offset: u64) {
        if self.seen.trailing_zeros() >= self.halvings {
            if self.keys.len() == MAX_INDEXED {
                self.keys = self.keys.iter().copied().step_by(2).collect();
                self.halvings += 1;
            }
            self.keys.push((tick, offset));
        }
        self.seen += 1;
    }

    /// The body of an end record at `offset`.
    pub fn to_bytes(&self, offset: u64) -> Vec<u8> {
        let mut out = Vec::new();
        write_varint(&mut out, self.last_tick.unwrap_or(0));
        for &(tick, offset) in &self.keys {
            write_varint(&mut out, tick);
            write_varint(&mut out, offset);
        }
        out.extend_from_slice(&offset.to_le_bytes());
        out
    }

    fn from_bytes(body: &[u8], end: u64) -> Option<Self> {
        let (mut bytes, _) = body.split_last_chunk::<8>()?;
        let (last_tick, mut keys) = (read_wide_varint(&mut bytes)?, Vec::new());
        while !bytes.is_empty() && keys.len() < MAX_INDEXED {
            let key = (read_wide_varint(&mut bytes)?, read_wide_varint(&mut bytes)?);
            keys.push(Some(key).filter(|key| key.0 <= last_tick && key.1 < end)?);
        }
        let sound = bytes.is_empty() && keys.is_sorted_by(|a, b| a.0 <= b.0 && a.1 < b.1);
        sound.then(|| Self {
            last_tick: keys.first().map(|_| last_tick),
            keys,
            ..Self::default()
        })
    }
}

pub(super) enum Found {
    Record(Kind),
    /// The file ends before the record does.
    Cut,
    Fault(Fault),
}

/// Reads records at any offset, and seeks only when they are not in a row.
pub(super) struct Records<R> {
    input: BufReader<R>,
    pub format: Format,
    len: u64,
    position: Option<u64>,
    max_bytes: usize,
    /// The body of the record that was last found, and the offset after that record.
    pub body: Vec<u8>,
    pub next: u64,
}

impl<R: Read + Seek> Records<R> {
    /// Leaves the description in `body`.
    pub fn open(mut input: R, max_bytes: usize) -> Result<Self, RecordingError> {
        let len = input.seek(io::SeekFrom::End(0))?;
        let input = BufReader::new(input);
        let mut records = Self {
            input,
            format: Format::Two,
            len,
            position: None,
            max_bytes,
            body: Vec::new(),
            next: 0,
        };
        let start = &mut [0; PREAMBLE_BYTES][..len.min(PREAMBLE_BYTES as u64) as usize];
        records.read_at(0, start)?;
        if start.is_empty()
            || start
                .iter()
                .zip(MAGIC)
                .any(|(&ours, theirs)| ours != theirs)
        {
            return Err(RecordingError::NotARecording);
        }
        let version = start
            .get(MAGIC.len()..)
            .and_then(|bytes| bytes.try_into().ok());
        match version.map(u16::from_le_bytes) {
            None => return Err(RecordingError::HeaderCutShort),
            Some(1) => records.format = Format::One,
            Some(2) => {}
            Some(other) => return Err(RecordingError::UnknownVersion(other)),
        }
        let fault = match records.read(PREAMBLE_BYTES as u64)? {
            Found::Record(Kind::Metadata) => return Ok(records),
            Found::Cut if records.read_index()?.is_none() => {
                return Err(RecordingError::HeaderCutShort);
            }
            Found::Cut | Found::Record(_) => {
                Fault::Malformed("the protocol's description is missing")
            }
            Found::Fault(fault) => fault,
        };
        Err(fault.at(PREAMBLE_BYTES as u64, None))
    }

    fn read_at(&mut self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        if self.position.take() != Some(offset) {
            self.input.seek(io::SeekFrom::Start(offset))?;
        }
        self.input.read_exact(out)?;
        self.position = Some(offset + out.len() as u64);
        Ok(())
    }

    pub fn read(&mut self, offset: u64) -> io::Result<Found> {
        let (mut head, mut head_len) = ([0; 5], 0);
        while head_len == 0 || head_len < head.len() && head[head_len - 1] >= 0x80 {
            if offset + head_len as u64 >= self.len {
                return Ok(Found::Cut);
            }
            self.read_at(offset + head_len as u64, &mut head[head_len..][..1])?;
            head_len += 1;
        }
        let head = &head[..head_len];
        let Some(word) = read_wide_varint(&mut &*head).filter(|word| word >> 2 <= MAX_RECORD_BYTES)
        else {
            return Ok(Found::Fault(Fault::Malformed(
                "a record's length is impossible",
            )));
        };
        let (start, len) = (offset + head_len as u64, word >> 2);
        if start + len + CHECKSUM_BYTES > self.len {
            return Ok(Found::Cut);
        } else if len > self.max_bytes as u64 {
            return Ok(Found::Fault(Fault::TooLarge));
        }
        let (mut body, mut sum) = (std::mem::take(&mut self.body), [0; 4]);
        body.resize(len as usize, 0);
        self.read_at(start, &mut body)?;
        self.read_at(start + len, &mut sum)?;
        (self.body, self.next) = (body, start + len + CHECKSUM_BYTES);
        Ok(if sum == checksum(offset, [head, &self.body]) {
            Found::Record(KINDS[word as usize & 3])
        } else {
            Found::Fault(Fault::Malformed("a record's checksum is wrong"))
        })
    }

    /// The index of a file that was finished.
    pub fn read_index(&mut self) -> io::Result<Option<Index>> {
        let Some(trailer) = self.len.checked_sub(TRAILER_BYTES) else {
            return Ok(None);
        };
        let mut offset = [0; 8];
        self.read_at(trailer, &mut offset)?;
        let offset = u64::from_le_bytes(offset);
        let found = offset < trailer && matches!(self.read(offset)?, Found::Record(Kind::Metadata));
        Ok((found && self.next == self.len)
            .then(|| Index::from_bytes(&self.body, offset))
            .flatten())
    }

    /// Indexes a file that has no index at its end, up to its first flaw.
    pub fn scan(&mut self, mut offset: u64) -> io::Result<(Index, Ending)> {
        let mut index = Index::default();
        loop {
            let kind = match self.read(offset)? {
                Found::Record(Kind::Metadata) if self.next < self.len => {
                    return Ok((index, Ending::Followed));
                }
                Found::Record(kind) => kind,
                Found::Cut => return Ok((index, Ending::Cut)),
                Found::Fault(_) => return Ok((index, Ending::Whole)),
            };
            let Ok(record) = TickRecord::parse(kind, &self.body, index.last_tick) else {
                return Ok((index, Ending::Whole));
            };
            if kind == Kind::Key {
                index.add_key(record.tick, offset);
            }
            (index.last_tick, offset) = (Some(record.tick), self.next);
        }
    }
}
