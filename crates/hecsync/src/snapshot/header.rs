//! What surrounds the chunks of a snapshot.
//!
//! A *frame* is one pass of the server over its observers. Each tick is a frame, and there are
//! extra ones while no ticks run, so baselines are named by frame.

use crate::bits::{BitReader, BitWriter};
use crate::ids::{FrameNumber, PacketSeq};

const SEQUENCE_BITS: u32 = 15;
const FRAME_BITS: u32 = 13;
/// The longest header, with every number in full.
pub(crate) const MAX_HEADER_BYTES: usize = 48;
/// Far beyond any real count, and low enough that sums cannot overflow.
const MAX_COUNT: u64 = 1 << 62;
/// In place of a gap, it says that one of the three below follows.
const ESCAPE: u32 = 2;
const BLOCK_NUMBER: u32 = 0;
const KEEP_LIST: u32 = 1;
const RECORD: u32 = 2;

/// When a set of chunks was made.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub frame: FrameNumber,
    /// The tick minus the frame, wrapping; left out once the client knows it.
    pub tick_offset: Option<u64>,
}

impl Stamp {
    pub fn write(&self, out: &mut BitWriter) {
        out.number(self.frame.0);
        self.write_options(out);
    }

    pub fn read(input: &mut BitReader<'_>) -> Self {
        let frame = input.number();
        Self::read_options(input, frame)
    }

    fn write_options(&self, out: &mut BitWriter) {
        out.flag(self.tick_offset.is_some());
        if let Some(offset) = self.tick_offset {
            put_signed(out, offset);
        }
    }

    fn read_options(input: &mut BitReader<'_>, frame: u64) -> Self {
        if frame == 0 || frame > MAX_COUNT {
            input.fail();
        }
        Self {
            frame: FrameNumber(frame),
            tick_offset: input.flag().then(|| get_signed(input)),
        }
    }
}

/// Writes a wrapping difference, so that a small one of either sign is short.
pub(super) fn put_signed(out: &mut BitWriter, value: u64) {
    out.number((value << 1) ^ ((value as i64) >> 63) as u64);
}

pub(super) fn get_signed(input: &mut BitReader<'_>) -> u64 {
    let code = input.number();
    (code >> 1) ^ (code & 1).wrapping_neg()
}

/// The start of a snapshot datagram.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub sequence: PacketSeq,
    pub stamp: Stamp,
    /// If not zero: with this many datagrams up to and including this one, the frame is whole.
    pub completes: u64,
}

/// The number nearest to `near` that ends in `low`.
fn expand(low: u64, bits: u32, near: u64) -> u64 {
    let ahead = ((low.wrapping_sub(near) << (64 - bits)) as i64) >> (64 - bits);
    near.wrapping_add_signed(ahead)
}

impl Header {
    /// Whether a client that is this many datagrams and frames behind can expand short numbers.
    pub fn can_shorten(datagrams: u64, frames: u64) -> bool {
        datagrams < 1 << (SEQUENCE_BITS - 2) && frames < 1 << (FRAME_BITS - 2)
    }

    pub fn write(&self, out: &mut BitWriter, short: bool) {
        out.flag(true);
        out.flag(short);
        if short {
            out.put(self.sequence.0 & ((1 << SEQUENCE_BITS) - 1), SEQUENCE_BITS);
            out.put(self.stamp.frame.0 & ((1 << FRAME_BITS) - 1), FRAME_BITS);
        } else {
            out.number(self.sequence.0);
            out.number(self.stamp.frame.0);
        }
        self.stamp.write_options(out);
        out.number(self.completes);
    }

    pub fn read(
        input: &mut BitReader<'_>,
        PacketSeq(near_sequence): PacketSeq,
        FrameNumber(near_frame): FrameNumber,
    ) -> Self {
        input.skip(1);
        let (sequence, frame) = if input.flag() {
            let sequence = expand(input.get(SEQUENCE_BITS), SEQUENCE_BITS, near_sequence);
            (
                sequence,
                expand(input.get(FRAME_BITS), FRAME_BITS, near_frame),
            )
        } else {
            (input.number(), input.number())
        };
        if sequence > MAX_COUNT {
            input.fail();
        }
        Self {
            sequence: PacketSeq(sequence),
            stamp: Stamp::read_options(input, frame),
            completes: input.number(),
        }
    }
}

/// Ends the chunks with a one, so that padding is not taken for another.
pub(crate) fn finish(out: &mut BitWriter) {
    out.flag(true);
}

/// The position of the bit that [`finish`] wrote.
pub(crate) fn end_of_chunks(bytes: &[u8]) -> Option<usize> {
    let last = bytes.last()?.checked_ilog2()?;
    Some((bytes.len() - 1) * 8 + last as usize)
}

/// What comes next in a snapshot.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Item {
    Chunk {
        block: u32,
        age: u64,
        has_keep_list: bool,
    },
    Record,
}

/// Names each chunk's block and baseline, relative to the chunk before it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Addressing {
    next_block: u32,
    age: u64,
}

impl Default for Addressing {
    fn default() -> Self {
        Self {
            next_block: 0,
            age: 1,
        }
    }
}

impl Addressing {
    pub const MAX_BITS: usize = 6 + 3 + 1 + 44 + 1 + 77;

    /// Says that the next address is followed by a keep list.
    pub fn announce_keep_list(out: &mut BitWriter) {
        out.small(ESCAPE);
        out.small(KEEP_LIST);
    }

    pub fn announce_record(out: &mut BitWriter) {
        out.small(ESCAPE);
        out.small(RECORD);
    }

    /// An `age` of zero means no baseline.
    #[inline(always)]
    pub fn write(&mut self, out: &mut BitWriter, block: u32, age: u64) {
        if (block, age) == (self.next_block, self.age) {
            // No gap, and no new age.
            out.put(0b01, 2);
            self.next_block = block.wrapping_add(1);
        } else {
            self.write_change(out, block, age);
        }
    }

    fn write_change(&mut self, out: &mut BitWriter, block: u32, age: u64) {
        match block.checked_sub(self.next_block) {
            Some(gap) if gap < 1 << 12 => out.small(gap + u32::from(gap >= ESCAPE)),
            _ => {
                out.small(ESCAPE);
                out.small(BLOCK_NUMBER);
                out.number(block.into());
            }
        }
        out.flag(age != self.age);
        if age != self.age {
            out.number(age);
        }
        *self = Self {
            next_block: block.wrapping_add(1),
            age,
        };
    }

    #[inline]
    pub fn read(&mut self, input: &mut BitReader<'_>) -> Item {
        let mut has_keep_list = false;
        let block = loop {
            let code = input.small();
            if code != ESCAPE {
                break self
                    .next_block
                    .wrapping_add(code - u32::from(code > ESCAPE));
            }
            match (input.small(), has_keep_list) {
                (BLOCK_NUMBER, _) => break input.number() as u32,
                (KEEP_LIST, false) => has_keep_list = true,
                (RECORD, false) => return Item::Record,
                _ => {
                    input.fail();
                    break 0;
                }
            }
        };
        let age = if input.flag() {
            input.number()
        } else {
            self.age
        };
        *self = Self {
            next_block: block.wrapping_add(1),
            age,
        };
        Item::Chunk {
            block,
            age,
            has_keep_list,
        }
    }
}
