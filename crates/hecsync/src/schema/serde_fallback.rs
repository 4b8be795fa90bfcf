//! [`Field`] for any `serde` type, as one blob in the `postcard` format.

use postcard::de_flavors::{Flavor, Slice};
use serde::{Serialize, de::DeserializeOwned};

use super::blob::Scratch;
use super::field::Serde;
use super::unpacker::pack_bytes;
use super::{Blob, DecodeError, Field, Schema, Unpacker};
use crate::bits::BitWriter;

/// The first byte of a value that was serialised. One that was not has no bytes at all.
const SERIALISED: u8 = 1;
const MAX_STACK_BYTES: usize = 256 << 10;

fn with_bytes<T: Serialize, R>(value: &T, work: impl FnOnce(&[u8]) -> R) -> R {
    Scratch::with(|Scratch { bytes, .. }| {
        bytes.push(SERIALISED);
        *bytes = postcard::to_extend(value, std::mem::take(bytes)).unwrap_or_default();
        work(bytes)
    })
}

fn deserialise<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let [SERIALISED, bytes @ ..] = bytes else {
        return Err(DecodeError::new(
            "the sender could not serialise a serde value",
        ));
    };
    let input = Shallow {
        input: Slice::new(bytes),
        stack_start: stack_position(),
    };
    let mut deserializer = postcard::Deserializer::from_flavor(input);
    match (T::deserialize(&mut deserializer), deserializer.finalize()) {
        (Ok(value), Ok([])) => Ok(value),
        _ => Err(DecodeError::new(
            "a serde value is invalid or nests too deeply",
        )),
    }
}

#[inline(always)]
fn stack_position() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Input that ends when the stack grows deep. `postcard` has no limit on nesting, but each level
/// of a recursive type has to read a tag or a length.
struct Shallow<'de> {
    input: Slice<'de>,
    stack_start: usize,
}

impl<'de> Flavor<'de> for Shallow<'de> {
    type Remainder = &'de [u8];
    type Source = &'de [u8];

    fn pop(&mut self) -> postcard::Result<u8> {
        if stack_position().abs_diff(self.stack_start) > MAX_STACK_BYTES {
            return Err(postcard::Error::DeserializeBadEncoding);
        }
        self.input.pop()
    }

    fn size_hint(&self) -> Option<usize> {
        self.input.size_hint()
    }

    fn try_take_n(&mut self, count: usize) -> postcard::Result<&'de [u8]> {
        self.input.try_take_n(count)
    }

    fn finalize(self) -> postcard::Result<&'de [u8]> {
        self.input.finalize()
    }
}

impl<T: Serialize + DeserializeOwned> Field<Serde> for T {
    const LANES: usize = 0;
    const BLOBS: usize = 1;

    fn schema() -> Schema {
        Schema::Opaque
    }

    #[inline(always)]
    fn write(&self, _: &mut [u32]) {}

    fn write_blobs(&self, blobs: &mut [Blob]) -> bool {
        with_bytes(self, |bytes| blobs[0].set_bytes(bytes))
    }

    fn read(_: &[u32], blobs: &[Blob]) -> Result<Self, DecodeError> {
        deserialise(blobs[0].bytes()?)
    }

    fn pack(&self, w: &mut BitWriter) {
        with_bytes(self, |bytes| pack_bytes(bytes, w));
    }

    fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        deserialise(&r.bytes()?)
    }
}
