//! The packed form: a value that stands alone, as in a message or an item of a list.

use super::{Budget, DecodeError, Field, Unpacker};
use crate::bits::BitWriter;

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

/// Writes an item of a list. It takes at least a bit, so the input's length bounds the count.
#[inline]
pub(super) fn as_item<R>(w: &mut BitWriter, write: impl FnOnce(&mut BitWriter) -> R) -> R {
    let start = w.len();
    let result = write(w);
    if w.len() == start {
        w.flag(false);
    }
    result
}

#[inline]
pub(crate) fn pack_item<M, T: Field<M>>(item: &T, w: &mut BitWriter) {
    as_item(w, |w| item.pack(w));
}

/// Reads one item that fills `bytes`.
pub(crate) fn unpack_item<T: Field>(bytes: &[u8], budget: &mut Budget) -> Result<T, DecodeError> {
    let mut r = Unpacker::new(bytes, budget);
    let item = r.item(T::unpack)?;
    r.finish()?;
    Ok(item)
}
