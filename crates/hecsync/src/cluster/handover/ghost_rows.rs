//! The ghosts that one node sends another, and their changes from tick to tick.
//!
//! The link loses nothing, so each tick is coded against the one before: two bits for each old row,
//! with the bytes that differ, and then the new rows in full.

use std::ops::Range;

use crate::bits::{BitReader, BitWriter};
use crate::cluster::location::Epoch;
use crate::schema::NetId;
use crate::wire::WireFormat;

const SAME: u64 = 0;
const CHANGED: u64 = 1;
const GONE: u64 = 2;
/// The bytes that share a flag for whether any of them differs.
const GROUP: usize = 8;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Row {
    pub id: NetId,
    pub epoch: Epoch,
    bytes: Range<usize>,
    /// Whether it is new, or differs from the tick before. Only the reader knows.
    pub is_changed: bool,
}

/// Entities in their exact form, in the order of their ids.
#[derive(Debug, Default)]
pub(super) struct GhostRows {
    rows: Vec<Row>,
    bytes: Vec<u8>,
}

impl GhostRows {
    /// Adds the row that `write` appends.
    pub fn push(
        &mut self,
        (id, epoch): (NetId, Epoch),
        is_changed: bool,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        let bytes = start..self.bytes.len();
        self.rows.push(Row {
            id,
            epoch,
            bytes,
            is_changed,
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Row, &[u8])> {
        self.rows
            .iter()
            .map(|row| (row, &self.bytes[row.bytes.clone()]))
    }

    pub fn find(&self, id: NetId) -> Option<&Row> {
        let index = self.rows.binary_search_by_key(&id, |row| row.id);
        index.ok().map(|index| &self.rows[index])
    }

    /// The bytes of the row that stands in for another's, if it can be coded against that.
    fn counterpart(&self, other: &Row) -> Option<&[u8]> {
        let own = self.find(other.id).filter(|own| own.epoch == other.epoch)?;
        (own.bytes.len() == other.bytes.len()).then(|| &self.bytes[own.bytes.clone()])
    }

    pub fn encode(&self, before: &Self) -> Vec<u8> {
        let out = &mut BitWriter::default();
        for (row, old) in before.iter() {
            match self.counterpart(row) {
                None => out.put(GONE, 2),
                Some(new) if new == old => out.put(SAME, 2),
                Some(new) => {
                    out.put(CHANGED, 2);
                    write_difference(new, old, out);
                }
            }
        }
        for (row, bytes) in self
            .iter()
            .filter(|(row, _)| before.counterpart(row).is_none())
        {
            out.flag(true);
            (row.id, row.epoch).write(out);
            out.number(bytes.len() as u64);
            out.bytes(bytes);
        }
        out.flag(false);
        out.to_bytes()
    }

    pub fn decode(bytes: &[u8], before: &Self) -> Option<Self> {
        let (input, mut rows) = (&mut BitReader::new(bytes), Self::default());
        for (row, old) in before.iter() {
            match input.get(2) {
                SAME => rows.push((row.id, row.epoch), false, |out| out.extend(old)),
                CHANGED => rows.push((row.id, row.epoch), true, |out| {
                    read_difference(input, old, out)
                }),
                _ => {}
            }
        }
        while input.flag() && !input.failed() {
            let (key, len) = (WireFormat::read(input), input.number());
            rows.push(key, true, |out| {
                input.bytes(len.try_into().unwrap_or(usize::MAX), out)
            });
        }
        rows.rows.sort_by_key(|row| row.id);
        let is_sound = !input.failed() && rows.rows.is_sorted_by(|a, b| a.id < b.id);
        is_sound.then_some(rows)
    }
}

fn write_difference(new: &[u8], old: &[u8], out: &mut BitWriter) {
    for (new, old) in new.chunks(GROUP).zip(old.chunks(GROUP)) {
        out.flag(new != old);
        if new != old {
            for (&new, &old) in new.iter().zip(old) {
                match new == old {
                    true => out.put(0, 1),
                    false => out.put(u64::from(new) << 1 | 1, 9),
                }
            }
        }
    }
}

fn read_difference(input: &mut BitReader<'_>, old: &[u8], out: &mut Vec<u8>) {
    for old in old.chunks(GROUP) {
        let differs = input.flag();
        out.extend(old.iter().map(|&old| match differs && input.flag() {
            true => input.get(8) as u8,
            false => old,
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_come_out_as_they_went_in_and_a_cut_message_is_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut sent, mut received) = (GhostRows::default(), GhostRows::default());
        for _ in 0..500 {
            let mut rows = GhostRows::default();
            for id in (1..20).filter(|_| random.u8(..5) > 0).collect::<Vec<_>>() {
                let key = (NetId(id), Epoch(random.u64(..9) / 8));
                let len = 17 + random.usize(..9) / 8;
                rows.push(key, true, |out| {
                    out.extend((0..len).map(|_| random.u8(..30) / 29))
                });
            }
            let bytes = rows.encode(&sent);
            assert!(GhostRows::decode(&bytes[..bytes.len() - 1], &received).is_none());
            received = GhostRows::decode(&bytes, &received).unwrap();
            let plain = |(row, bytes): (&Row, &[u8])| (row.id, row.epoch, bytes.to_vec());
            assert!(received.iter().map(plain).eq(rows.iter().map(plain)));
            for (row, bytes) in received.iter() {
                assert_eq!(row.is_changed, sent.counterpart(row) != Some(bytes));
            }
            sent = rows;
        }
    }
}
