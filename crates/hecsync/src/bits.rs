//! Bit streams, least significant bit first.

/// Appends bits a word at a time.
#[derive(Debug, Default, Clone)]
pub struct BitWriter {
    words: Vec<u64>,
    tail: u64,
    tail_len: u32,
}

impl BitWriter {
    /// The number of bits written.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.words.len() * 64 + self.tail_len as usize
    }

    /// Whether nothing is written.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Forgets the bits and keeps the memory.
    #[inline(always)]
    pub fn clear(&mut self) {
        self.words.clear();
        (self.tail, self.tail_len) = (0, 0);
    }

    /// Makes room for this many bits in all.
    pub(crate) fn reserve(&mut self, bits: usize) {
        self.words
            .reserve((bits / 64).saturating_sub(self.words.len()));
    }

    /// Writes `value`, which must fit in `width` bits (at most 64).
    #[inline(always)]
    pub fn put(&mut self, value: u64, width: u32) {
        debug_assert!(width == 64 || value >> width == 0);
        self.tail |= value << self.tail_len;
        let filled = self.tail_len + width;
        if filled >= 64 {
            self.words.push(self.tail);
            self.tail = value >> 1 >> (63 - self.tail_len);
        }
        self.tail_len = filled & 63;
    }

    /// Lets `write` put up to `WORDS - 1` words, with no branch for each.
    #[inline(always)]
    pub(crate) fn burst<const WORDS: usize>(&mut self, write: impl FnOnce(&mut Burst<'_>)) {
        let start = self.words.len();
        self.words.extend_from_slice(&[0; WORDS]);
        let mut burst = Burst {
            words: &mut self.words[start..][..WORDS],
            tail: self.tail,
            len: self.tail_len,
        };
        write(&mut burst);
        let Burst { tail, len, .. } = burst;
        self.words.truncate(start + len as usize / 64);
        (self.tail, self.tail_len) = (tail, len % 64);
    }

    /// Writes one bit.
    #[inline(always)]
    pub fn flag(&mut self, set: bool) {
        self.put(set.into(), 1);
    }

    /// Writes an Exp-Golomb code: one bit for 0, three up to 2, five up to 6.
    #[inline(always)]
    pub fn small(&mut self, value: u32) {
        let shifted = u64::from(value) + 1;
        let width = shifted.ilog2();
        if width < 32 {
            self.put(
                (shifted ^ (1 << width)) << (width + 1) | 1 << width,
                2 * width + 1,
            );
        } else {
            self.put(1 << 32, 33);
            self.put(0, 32);
        }
    }

    /// Writes a number as its length, then its digits below the leading one.
    #[inline(always)]
    pub fn number(&mut self, value: u64) {
        let width = u64::BITS - value.leading_zeros();
        let (digits, prefix) = (width.saturating_sub(1), (width + 1).ilog2());
        let length = u64::from(((width + 1) ^ (1 << prefix)) << (prefix + 1) | 1 << prefix);
        let (rest, length_bits) = (value & !(u64::MAX << digits), 2 * prefix + 1);
        if length_bits + digits <= u64::BITS {
            self.put(length | rest << length_bits, length_bits + digits);
        } else {
            self.put(length, length_bits);
            self.put(rest, digits);
        }
    }

    /// Writes bytes, without their length.
    pub fn bytes(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks::<8>();
        for word in words {
            self.put(u64::from_le_bytes(*word), 64);
        }
        for &byte in rest {
            self.put(byte.into(), 8);
        }
    }

    /// Writes all the bits of `other`.
    #[inline(always)]
    pub fn append(&mut self, other: &Self) {
        match other.words[..] {
            [] => {}
            [word] => self.put(word, 64),
            _ => self.append_words(&other.words),
        }
        self.put(other.tail, other.tail_len);
    }

    #[inline(always)]
    pub(crate) fn append_words(&mut self, words: &[u64]) {
        let (shift, mut tail) = (self.tail_len, self.tail);
        self.words.extend(
            words.iter().map(|&word| {
                std::mem::replace(&mut tail, word >> 1 >> (63 - shift)) | word << shift
            }),
        );
        self.tail = tail;
    }

    /// The whole words, and the bits behind them.
    #[inline(always)]
    pub(crate) fn words(&self) -> (&[u64], u64) {
        (&self.words, self.tail)
    }

    /// Appends the bits to `out`, padded with zeros to a whole byte.
    pub fn finish_into(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + self.words.len() * 8, 0);
        for (bytes, word) in out[start..].as_chunks_mut().0.iter_mut().zip(&self.words) {
            *bytes = word.to_le_bytes();
        }
        out.extend_from_slice(&self.tail.to_le_bytes()[..self.tail_len.div_ceil(8) as usize]);
    }

    /// The bits, padded with zeros to a whole byte.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.len().div_ceil(8));
        self.finish_into(&mut out);
        out
    }
}

/// A [`BitWriter`]'s state in registers, and room that is already there.
pub(crate) struct Burst<'a> {
    words: &'a mut [u64],
    tail: u64,
    len: u32,
}

impl Burst<'_> {
    /// As [`BitWriter::put`], whose branch is unpredictable for long values.
    #[inline(always)]
    pub fn put(&mut self, value: u64, width: u32) {
        debug_assert!(width == 64 || value >> width == 0);
        let used = self.len % 64;
        let word = self.tail | value << used;
        self.words[self.len as usize / 64] = word;
        let spilled = value >> 1 >> (63 - used);
        self.tail = std::hint::select_unpredictable(used + width >= 64, spilled, word);
        self.len += width;
    }
}

/// Reads what a [`BitWriter`] wrote.
///
/// A read past the end, or of an impossible code, yields an arbitrary value and makes
/// [`failed`](Self::failed) true for good, so hot loops need no check per value.
#[derive(Debug, Clone)]
pub struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> BitReader<'a> {
    /// Starts at the first bit of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// The number of bits read.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.position
    }

    /// The number of bits left.
    #[inline(always)]
    pub fn remaining(&self) -> usize {
        (self.bytes.len() * 8).saturating_sub(self.position)
    }

    /// Whether any read so far was invalid.
    #[inline(always)]
    pub fn failed(&self) -> bool {
        self.position > self.bytes.len() * 8
    }

    /// Marks the stream as invalid.
    #[cold]
    pub fn fail(&mut self) {
        self.position = self.bytes.len() * 8 + 1;
    }

    /// The next 57 bits or more, zeros past the end.
    #[inline(always)]
    pub fn peek(&self) -> u64 {
        let start = self.position / 8;
        let word = match self.bytes.get(start..start + 8) {
            Some(word) => u64::from_le_bytes(word.try_into().unwrap_or_default()),
            None => last_bytes(self.bytes, start),
        };
        word >> (self.position % 8)
    }

    /// The next 64 bits, zeros past the end.
    #[inline(always)]
    pub(crate) fn peek_word(&self) -> u64 {
        let (start, used) = (self.position / 8, self.position % 8);
        match self.bytes.get(start..start + 9) {
            Some(&[ref low @ .., high]) => {
                let low = u64::from_le_bytes(low.try_into().unwrap_or_default());
                low >> used | u64::from(high) << 1 << (63 - used)
            }
            _ => self.peek(),
        }
    }

    /// Moves on by `width` bits.
    #[inline(always)]
    pub fn skip(&mut self, width: u32) {
        self.position += width as usize;
    }

    /// Reads `width` bits, at most 64.
    #[inline(always)]
    pub fn get(&mut self, width: u32) -> u64 {
        let low_width = width.min(56);
        let mut value = self.peek() & ((1 << low_width) - 1);
        self.skip(low_width);
        if width > 56 {
            value |= (self.peek() & ((1 << (width - 56)) - 1)) << 56;
            self.skip(width - 56);
        }
        value
    }

    /// Reads one bit.
    #[inline(always)]
    pub fn flag(&mut self) -> bool {
        self.get(1) != 0
    }

    /// Reads what [`BitWriter::small`] wrote.
    #[inline(always)]
    pub fn small(&mut self) -> u32 {
        let width = self.peek().trailing_zeros();
        if width > 32 {
            self.fail();
            return 0;
        }
        self.skip(width + 1);
        (((1 << width) | self.get(width)) - 1) as u32
    }

    /// Reads what [`BitWriter::number`] wrote.
    #[inline(always)]
    pub fn number(&mut self) -> u64 {
        match self.small() {
            0 => 0,
            width @ 1..=64 => 1 << (width - 1) | self.get(width - 1),
            _ => {
                self.fail();
                0
            }
        }
    }

    /// Appends `len` bytes to `out`. Fails, without allocating, if fewer are left.
    pub fn bytes(&mut self, len: usize, out: &mut Vec<u8>) {
        if len > self.remaining() / 8 {
            return self.fail();
        }
        out.reserve(len);
        for _ in 0..len / 7 {
            out.extend_from_slice(&self.get(56).to_le_bytes()[..7]);
        }
        out.extend((0..len % 7).map(|_| self.get(8) as u8));
    }
}

/// The bytes from `start` on, which are fewer than eight.
#[cold]
fn last_bytes(bytes: &[u8], start: usize) -> u64 {
    let rest = bytes.get(start..).unwrap_or_default();
    (rest.iter()).rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Maps 0, -1, 1, -2, … to 0, 1, 2, 3, ….
#[inline(always)]
pub fn zigzag(value: i32) -> u32 {
    ((value << 1) ^ (value >> 31)) as u32
}

/// The inverse of [`zigzag`].
#[inline(always)]
pub fn unzigzag(value: u32) -> i32 {
    (value >> 1) as i32 ^ -((value & 1) as i32)
}

/// The positions of the set bits of `mask`, lowest first.
#[inline(always)]
pub fn ones(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        (mask != 0).then(|| {
            let position = mask.trailing_zeros() as usize & 63;
            mask &= mask - 1;
            position
        })
    })
}

/// The set bits of `mask` whose positions pass the test.
#[inline(always)]
pub(crate) fn ones_where(mask: u64, mut test: impl FnMut(usize) -> bool) -> u64 {
    let passing = ones(mask).filter(|&position| test(position));
    passing.fold(0, |kept, position| kept | 1 << position)
}

#[cfg(test)]
mod tests {
    use bitvec::order::Lsb0;
    use bitvec::vec::BitVec;

    use super::*;

    fn push(oracle: &mut BitVec<u8, Lsb0>, value: u64, width: u32) {
        oracle.extend((0..width).map(|bit| value >> bit & 1 == 1));
    }

    fn push_small(oracle: &mut BitVec<u8, Lsb0>, value: u32) {
        let shifted = u64::from(value) + 1;
        push(oracle, 0, shifted.ilog2());
        oracle.push(true);
        push(oracle, shifted, shifted.ilog2());
    }

    #[test]
    fn streams_match_a_bit_at_a_time_oracle() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut w, mut oracle) = (BitWriter::default(), BitVec::new());
            let mut written = Vec::new();
            for _ in 0..rng.usize(..60) {
                let (kind, width) = (rng.u8(..5), rng.u32(..=64));
                let full = if rng.u8(..4) == 0 {
                    u64::MAX
                } else {
                    rng.u64(..)
                };
                let value = full.unbounded_shr(64 - width);
                let bytes: Vec<u8> = (0..rng.usize(..20)).map(|_| rng.u8(..)).collect();
                match kind {
                    0 => {
                        w.put(value, width);
                        push(&mut oracle, value, width);
                    }
                    1 => {
                        let mut other = BitWriter::default();
                        other.bytes(&bytes);
                        other.put(value, width);
                        w.append(&other);
                        oracle.extend_from_raw_slice(&bytes);
                        push(&mut oracle, value, width);
                    }
                    2 => {
                        w.small(value as u32);
                        push_small(&mut oracle, value as u32);
                    }
                    3 => {
                        w.number(value);
                        let digits = 64 - value.leading_zeros();
                        push_small(&mut oracle, digits);
                        push(&mut oracle, value, digits.saturating_sub(1));
                    }
                    _ => {
                        w.bytes(&bytes);
                        oracle.extend_from_raw_slice(&bytes);
                    }
                }
                assert_eq!(w.len(), oracle.len(), "seed {seed}");
                written.push((kind, width, value, bytes));
            }
            oracle.set_uninitialized(false);
            assert_eq!(w.to_bytes(), oracle.as_raw_slice(), "seed {seed}");

            let mut r = BitReader::new(oracle.as_raw_slice());
            for (kind, width, value, bytes) in written {
                if matches!(kind, 1 | 4) {
                    let mut read = Vec::new();
                    r.bytes(bytes.len(), &mut read);
                    assert_eq!(read, bytes, "seed {seed}");
                }
                match kind {
                    0 | 1 => assert_eq!(r.get(width), value, "seed {seed}"),
                    2 => assert_eq!(r.small(), value as u32, "seed {seed}"),
                    3 => assert_eq!(r.number(), value, "seed {seed}"),
                    _ => {}
                }
            }
            assert_eq!(
                (r.position(), r.failed()),
                (oracle.len(), false),
                "seed {seed}"
            );
            r.get(8);
            assert!(r.failed(), "seed {seed}");
        }
    }
}
