//! Reads the packed form, within a budget of memory.

use super::DecodeError;
use crate::bits::{BitReader, BitWriter};

/// The memory that decoding may still claim: one bit can stand for a large `None`.
pub(crate) struct Budget(usize);

impl Budget {
    pub(crate) fn for_input(input_bytes: usize) -> Self {
        Self(input_bytes.saturating_mul(256).clamp(4 << 20, 512 << 20))
    }

    pub(crate) fn unlimited() -> Self {
        Self(usize::MAX)
    }

    #[inline]
    pub(crate) fn spend(&mut self, bytes: usize) -> Result<(), DecodeError> {
        const SPENT: DecodeError = DecodeError::new("the value needs too much memory for its size");
        self.0 = self.0.checked_sub(bytes).ok_or(SPENT)?;
        Ok(())
    }
}

/// Reads the packed form, checking every step.
pub struct Unpacker<'a> {
    bits: BitReader<'a>,
    pub(crate) budget: &'a mut Budget,
}

impl<'a> Unpacker<'a> {
    pub(super) fn new(bytes: &'a [u8], budget: &'a mut Budget) -> Self {
        Self {
            bits: BitReader::new(bytes),
            budget,
        }
    }

    #[inline(always)]
    fn checked<T>(&self, value: T) -> Result<T, DecodeError> {
        if self.bits.failed() {
            Err(DecodeError::TRUNCATED)
        } else {
            Ok(value)
        }
    }

    /// Reads `width` bits, at most 32.
    #[inline(always)]
    pub fn fixed(&mut self, width: u32) -> Result<u32, DecodeError> {
        let value = self.bits.get(width) as u32;
        self.checked(value)
    }

    /// Reads a variable-length number that must fit `width` bits, at most 32.
    #[inline(always)]
    pub(super) fn number(&mut self, width: u32) -> Result<u32, DecodeError> {
        let value = self.bits.number();
        if self.checked(value)? >> width != 0 {
            return Err(DecodeError::new("a number does not fit its type"));
        }
        Ok(value as u32)
    }

    /// Reads a length, then that many bytes.
    pub(super) fn bytes(&mut self) -> Result<Vec<u8>, DecodeError> {
        let (len, mut bytes) = (self.number(32)?, Vec::new());
        self.bits.bytes(len as usize, &mut bytes);
        self.checked(bytes)
    }

    /// Reads the length of a list.
    pub(super) fn count(&mut self) -> Result<usize, DecodeError> {
        let count = self.number(32)? as usize;
        if count > self.bits.remaining() {
            Err(DecodeError::TRUNCATED)
        } else {
            Ok(count)
        }
    }

    /// Reads what [`pack_item`] wrote.
    #[inline]
    pub(super) fn item<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, DecodeError>,
    ) -> Result<T, DecodeError> {
        let start = self.bits.position();
        let item = read(self)?;
        if self.bits.position() == start {
            self.fixed(1)?;
        }
        Ok(item)
    }

    /// Reads items, each padded to a whole byte, until the input ends.
    pub(super) fn padded_items<T>(
        mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, DecodeError>,
    ) -> Result<Vec<T>, DecodeError> {
        let mut items = Vec::new();
        while self.bits.remaining() > 0 {
            self.budget.spend(size_of::<T>())?;
            items.push(self.item(&mut read)?);
            self.bits.skip(self.bits.remaining() as u32 % 8);
        }
        Ok(items)
    }

    pub(super) fn finish(self) -> Result<(), DecodeError> {
        match self.bits.remaining() {
            ..8 => Ok(()),
            _ => Err(DecodeError::new("bytes are left after the value")),
        }
    }
}

/// Writes what [`Unpacker::bytes`] reads.
pub(super) fn pack_bytes(bytes: &[u8], w: &mut BitWriter) {
    w.number(bytes.len() as u64);
    w.bytes(bytes);
}
