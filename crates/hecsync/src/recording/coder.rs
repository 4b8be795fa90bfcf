//! An adaptive binary arithmetic coder. One function serves both directions, so they cannot differ.

/// The learning rate stops falling after this many decisions.
const SETTLED: u8 = 126;
const EVEN: u32 = 1 << 15;
/// Keeps a surprise under 11 bits, and so bounds how far input can expand.
const MIN_ODDS: i32 = 32;

/// The chance of a one, out of 65,536.
#[derive(Debug, Clone, Copy)]
pub(super) struct Probability {
    one: u16,
    seen: u8,
}

impl Default for Probability {
    fn default() -> Self {
        Self {
            one: EVEN as u16,
            seen: 0,
        }
    }
}

impl Probability {
    #[inline(always)]
    fn adapt(&mut self, bit: bool) {
        let target = if bit { 65_536 - MIN_ODDS } else { MIN_ODDS };
        let (one, shift) = (i32::from(self.one), (self.seen + 2).ilog2());
        self.one = (one + ((target - one) >> shift)) as u16;
        self.seen += u8::from(self.seen < SETTLED);
    }
}

/// For each bit length, the probability that a number is longer.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lengths([Probability; 64]);

impl Default for Lengths {
    fn default() -> Self {
        Self([Probability::default(); 64])
    }
}

/// Each method writes its argument, or ignores it and reads; both return the value.
pub(super) trait Coder {
    fn decide(&mut self, one: u32, bit: bool) -> bool;

    #[inline(always)]
    fn flag(&mut self, probability: &mut Probability, bit: bool) -> bool {
        let bit = self.decide(probability.one.into(), bit);
        probability.adapt(bit);
        bit
    }

    #[inline(always)]
    fn plain(&mut self, value: u64, bits: u32) -> u64 {
        (0..bits).rev().fold(0, |read, bit| {
            read << 1 | u64::from(self.decide(EVEN, value >> bit & 1 != 0))
        })
    }

    #[inline(always)]
    fn number(&mut self, lengths: &mut Lengths, value: u64) -> u64 {
        let (actual, mut length) = (u64::BITS - value.leading_zeros(), 0);
        while length < u64::BITS && self.flag(&mut lengths.0[length as usize], actual > length) {
            length += 1;
        }
        length
            .checked_sub(1)
            .map_or(0, |rest| 1 << rest | self.plain(value, rest))
    }

    #[inline(always)]
    fn signed(&mut self, lengths: &mut Lengths, value: i32) -> i32 {
        let size = self.number(lengths, value.unsigned_abs().into()) as i32;
        if size != 0 && self.decide(EVEN, value < 0) {
            size.wrapping_neg()
        } else {
            size
        }
    }
}

#[derive(Debug)]
struct Range {
    low: u32,
    high: u32,
}

impl Range {
    const WHOLE: Self = Self {
        low: 0,
        high: u32::MAX,
    };

    #[inline(always)]
    fn split(&self, one: u32) -> u32 {
        self.low + ((u64::from(self.high - self.low) * u64::from(one)) >> 16) as u32
    }

    #[inline(always)]
    fn narrow(&mut self, split: u32, bit: bool) {
        self.high = if bit { split } else { self.high };
        self.low = if bit { self.low } else { split + 1 };
    }

    /// Takes the top byte once both ends agree on it.
    #[inline(always)]
    fn shift(&mut self) -> Option<u8> {
        let top = self.low >> 24;
        (top == self.high >> 24).then(|| {
            (self.low, self.high) = (self.low << 8, self.high << 8 | 0xff);
            top as u8
        })
    }
}

pub(super) struct Writer<'a> {
    range: Range,
    out: &'a mut Vec<u8>,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self {
            range: Range::WHOLE,
            out,
        }
    }

    /// One byte is enough, as the reader supplies zeros after it.
    pub fn finish(self) {
        self.out.push((self.range.low >> 24) as u8 + 1);
    }
}

impl Coder for Writer<'_> {
    #[inline(always)]
    fn decide(&mut self, one: u32, bit: bool) -> bool {
        self.range.narrow(self.range.split(one), bit);
        while let Some(byte) = self.range.shift() {
            self.out.push(byte);
        }
        bit
    }
}

pub(super) struct Reader<'a> {
    range: Range,
    value: u32,
    bytes: &'a [u8],
    shifted: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let value =
            u32::from_be_bytes([0, 1, 2, 3].map(|index| bytes.get(index).copied().unwrap_or(0)));
        Self {
            range: Range::WHOLE,
            value,
            bytes,
            shifted: 0,
        }
    }

    /// The bytes not yet used up: exactly one at the end of a sound record, and none past it.
    pub fn remaining(&self) -> usize {
        self.bytes.len().saturating_sub(self.shifted)
    }
}

impl Coder for Reader<'_> {
    #[inline(always)]
    fn decide(&mut self, one: u32, _: bool) -> bool {
        let split = self.range.split(one);
        let bit = self.value <= split;
        self.range.narrow(split, bit);
        while self.range.shift().is_some() {
            let next = self.bytes.get(self.shifted + 4).copied().unwrap_or(0);
            self.value = self.value << 8 | u32::from(next);
            self.shifted += 1;
        }
        bit
    }
}
