//! The packed form: a value that stands alone, as in a message or an item of a list.

use super::{DecodeError, Field};
use crate::bits::{BitReader, BitWriter};

/// Packs a message or the arguments of an RPC.
pub(crate) fn pack<T: Field>(value: &T) -> Vec<u8> {
    const { assert!(T::DEPTH > 0) };
    let mut w = BitWriter::default();
    value.pack(&mut w);
    w.to_bytes()
}

/// The inverse of [`pack`]. Bytes left over are an error.
pub(crate) fn unpack<T: Field>(bytes: &[u8]) -> Result<T, DecodeError> {
    const { assert!(T::DEPTH > 0) };
    let mut budget = Budget::for_input(bytes.len());
    let mut r = Unpacker::new(bytes, &mut budget);
    let value = T::unpack(&mut r)?;
    r.finish()?;
    Ok(value)
}

/// Packs an item of a list. It takes at least a bit, so the input's length bounds the count.
#[inline]
pub(crate) fn pack_item<M, T: Field<M>>(item: &T, w: &mut BitWriter) {
    let start = w.len();
    item.pack(w);
    if w.len() == start {
        w.flag(false);
    }
}

/// Reads one item that fills `bytes`.
pub(crate) fn unpack_item<T: Field>(bytes: &[u8], budget: &mut Budget) -> Result<T, DecodeError> {
    let mut r = Unpacker::new(bytes, budget);
    let item = r.item(T::unpack)?;
    r.finish()?;
    Ok(item)
}

/// The memory that decoding may still claim: one bit can stand for a large `None`.
pub(crate) struct Budget(usize);

impl Budget {
    pub(crate) fn for_input(input_bytes: usize) -> Self {
        Self(input_bytes.saturating_mul(256).clamp(4 << 20, 512 << 20))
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
