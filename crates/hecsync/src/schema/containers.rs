//! [`Field`] for the standard containers. Each hands its mode on to its items.

use super::blob::Scratch;
use super::field::{PassThrough, deepest, take, take_mut};
use super::pack::as_item;
use super::unpacker::pack_bytes;
use super::{Blob, Budget, DecodeError, Field, Replicate, Schema, Stored, Unpacker, pack_item};
use crate::bits::BitWriter;

pub(super) fn text(bytes: Vec<u8>) -> Result<String, DecodeError> {
    String::from_utf8(bytes).map_err(|_| DecodeError::new("a string is not UTF-8"))
}

impl Field for String {
    const LANES: usize = 0;
    const BLOBS: usize = 1;

    fn schema() -> Schema {
        Schema::String
    }

    #[inline(always)]
    fn write(&self, _: &mut [u32]) {}

    fn write_blobs(&self, blobs: &mut [Blob]) -> bool {
        blobs[0].set_bytes(self.as_bytes())
    }

    fn read(_: &[u32], blobs: &[Blob]) -> Result<Self, DecodeError> {
        text(blobs[0].bytes()?.to_vec())
    }

    fn update(&mut self, lanes: &[u32], blobs: &[Blob]) -> Result<(), DecodeError> {
        if self.as_bytes() != blobs[0].bytes()? {
            *self = <Self as Field>::read(lanes, blobs)?;
        }
        Ok(())
    }

    fn pack(&self, w: &mut BitWriter) {
        pack_bytes(self.as_bytes(), w);
    }

    fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        text(r.bytes()?)
    }
}

impl<M: PassThrough, T: Field<M>> Field<M> for Vec<T> {
    const LANES: usize = 0;
    const BLOBS: usize = 1;
    const DEPTH: usize = T::DEPTH + 1;

    fn schema() -> Schema {
        Schema::Vec(Box::new(T::schema()))
    }

    #[inline(always)]
    fn write(&self, _: &mut [u32]) {}

    fn write_blobs(&self, blobs: &mut [Blob]) -> bool {
        if let Some(casts) = T::BYTES {
            return blobs[0].set_bytes((casts.as_bytes)(self));
        }
        Scratch::with(|Scratch { bits, bytes }| {
            // Whole bytes per item, so that an edit shifts no bits and a splice finds it.
            for item in self {
                pack_item(item, bits);
                bits.put(0, bits.len().wrapping_neg() as u32 % 8);
            }
            bits.finish_into(bytes);
            blobs[0].set_bytes(bytes)
        })
    }

    fn read(_: &[u32], blobs: &[Blob]) -> Result<Self, DecodeError> {
        let bytes = blobs[0].bytes()?;
        match T::BYTES {
            Some(casts) => Ok((casts.from_bytes)(bytes.to_vec())),
            None => {
                Unpacker::new(bytes, &mut Budget::for_input(bytes.len())).padded_items(T::unpack)
            }
        }
    }

    fn pack(&self, w: &mut BitWriter) {
        write_items::<M, T>(self, w, T::pack);
    }

    fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        read_items::<M, T>(r, T::unpack)
    }

    fn stored() -> Stored {
        T::stored().inside(Schema::Vec)
    }

    fn save(&self, w: &mut BitWriter) {
        write_items::<M, T>(self, w, T::save);
    }

    fn load(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        read_items::<M, T>(r, T::load)
    }
}

fn write_items<M, T: Field<M>>(items: &[T], w: &mut BitWriter, write: impl Fn(&T, &mut BitWriter)) {
    if let Some(casts) = T::BYTES {
        return pack_bytes((casts.as_bytes)(items), w);
    }
    w.number(items.len() as u64);
    items.iter().for_each(|item| as_item(w, |w| write(item, w)));
}

fn read_items<M, T: Field<M>>(
    r: &mut Unpacker<'_>,
    read: impl Fn(&mut Unpacker<'_>) -> Result<T, DecodeError>,
) -> Result<Vec<T>, DecodeError> {
    if let Some(casts) = T::BYTES {
        return r.bytes().map(casts.from_bytes);
    }
    let count = r.count()?;
    r.budget.spend(count.saturating_mul(size_of::<T>()))?;
    let mut items = Vec::new();
    (items.try_reserve_exact(count))
        .map_err(|_| DecodeError::new("a list does not fit in memory"))?;
    for _ in 0..count {
        items.push(r.item(&read)?);
    }
    Ok(items)
}

impl<M: PassThrough, T: Field<M>> Field<M> for Option<T> {
    const LANES: usize = 1 + T::LANES;
    const BLOBS: usize = T::BLOBS;
    const DEPTH: usize = T::DEPTH + 1;

    fn schema() -> Schema {
        Schema::Option(Box::new(T::schema()))
    }

    #[inline(always)]
    fn write(&self, lanes: &mut [u32]) {
        lanes[0] = self.is_some().into();
        match self {
            Some(value) => value.write(&mut lanes[1..]),
            None => lanes[1..].fill(0),
        }
    }

    #[inline(always)]
    fn raw(&self, lanes: &mut [u32]) {
        lanes[0] = self.is_some().into();
        match self {
            Some(value) => value.raw(&mut lanes[1..]),
            None => lanes[1..].fill(0),
        }
    }

    #[inline]
    fn write_blobs(&self, blobs: &mut [Blob]) -> bool {
        match self {
            Some(value) => value.write_blobs(blobs),
            None => Blob::clear_all(blobs),
        }
    }

    #[inline]
    fn read(lanes: &[u32], blobs: &[Blob]) -> Result<Self, DecodeError> {
        (lanes[0] != 0)
            .then(|| T::read(&lanes[1..], blobs))
            .transpose()
    }

    #[inline]
    fn update(&mut self, lanes: &[u32], blobs: &[Blob]) -> Result<(), DecodeError> {
        match self {
            Some(value) if lanes[0] != 0 => value.update(&lanes[1..], blobs),
            _ => <Self as Field<M>>::read(lanes, blobs).map(|value| *self = value),
        }
    }

    fn pack(&self, w: &mut BitWriter) {
        w.flag(self.is_some());
        if let Some(value) = self {
            value.pack(w);
        }
    }

    fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        (r.fixed(1)? != 0).then(|| T::unpack(r)).transpose()
    }

    fn stored() -> Stored {
        T::stored().inside(Schema::Option)
    }

    fn save(&self, w: &mut BitWriter) {
        w.flag(self.is_some());
        self.iter().for_each(|value| value.save(w));
    }

    fn load(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        (r.fixed(1)? != 0).then(|| T::load(r)).transpose()
    }
}

impl<M: PassThrough, T: Field<M>> Field<M> for Box<T> {
    const LANES: usize = T::LANES;
    const BLOBS: usize = T::BLOBS;
    const DEPTH: usize = T::DEPTH;

    fn schema() -> Schema {
        T::schema()
    }

    #[inline(always)]
    fn write(&self, lanes: &mut [u32]) {
        T::write(self, lanes);
    }

    #[inline(always)]
    fn raw(&self, lanes: &mut [u32]) {
        T::raw(self, lanes);
    }

    fn write_blobs(&self, blobs: &mut [Blob]) -> bool {
        T::write_blobs(self, blobs)
    }

    fn read(lanes: &[u32], blobs: &[Blob]) -> Result<Self, DecodeError> {
        T::read(lanes, blobs).map(Box::new)
    }

    fn update(&mut self, lanes: &[u32], blobs: &[Blob]) -> Result<(), DecodeError> {
        T::update(self, lanes, blobs)
    }

    fn pack(&self, w: &mut BitWriter) {
        T::pack(self, w);
    }

    fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        r.budget.spend(size_of::<T>())?;
        T::unpack(r).map(Box::new)
    }

    fn stored() -> Stored {
        T::stored()
    }

    fn save(&self, w: &mut BitWriter) {
        T::save(self, w);
    }

    fn load(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        T::load(r).map(Box::new)
    }
}

/// `array::try_from_fn`, which is not stable.
#[inline(always)]
fn try_array<T, const N: usize>(
    mut next: impl FnMut() -> Result<T, DecodeError>,
) -> Result<[T; N], DecodeError> {
    let mut outcome = Ok(());
    let items: [Option<T>; N] =
        std::array::from_fn(|_| next().map_err(|error| outcome = Err(error)).ok());
    outcome.map(|()| items.map(|item| item.expect("no item failed")))
}

impl<M: PassThrough, T: Field<M>, const N: usize> Field<M> for [T; N] {
    const LANES: usize = N * T::LANES;
    const BLOBS: usize = N * T::BLOBS;
    const DEPTH: usize = T::DEPTH + 1;

    fn schema() -> Schema {
        Schema::Array(Box::new(T::schema()), N)
    }

    #[inline(always)]
    fn write(&self, mut lanes: &mut [u32]) {
        for item in self {
            item.write(take_mut(&mut lanes, T::LANES));
        }
    }

    #[inline(always)]
    fn raw(&self, mut lanes: &mut [u32]) {
        for item in self {
            item.raw(take_mut(&mut lanes, T::LANES));
        }
    }

    #[inline]
    fn write_blobs(&self, mut blobs: &mut [Blob]) -> bool {
        let mut changed = false;
        for item in self {
            changed |= item.write_blobs(take_mut(&mut blobs, T::BLOBS));
        }
        changed
    }

    #[inline]
    fn read(mut lanes: &[u32], mut blobs: &[Blob]) -> Result<Self, DecodeError> {
        try_array(|| T::read(take(&mut lanes, T::LANES), take(&mut blobs, T::BLOBS)))
    }

    #[inline]
    fn update(&mut self, mut lanes: &[u32], mut blobs: &[Blob]) -> Result<(), DecodeError> {
        for item in self {
            item.update(take(&mut lanes, T::LANES), take(&mut blobs, T::BLOBS))?;
        }
        Ok(())
    }

    fn pack(&self, w: &mut BitWriter) {
        self.iter().for_each(|item| item.pack(w));
    }

    fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        try_array(|| T::unpack(r))
    }

    fn stored() -> Stored {
        T::stored().inside(|item| Schema::Array(item, N))
    }

    fn save(&self, w: &mut BitWriter) {
        self.iter().for_each(|item| item.save(w));
    }

    fn load(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        try_array(|| T::load(r))
    }
}

macro_rules! tuple {
    ($($item:ident $index:tt)*) => {
        #[allow(unused_variables, unused_mut, reason = "the empty tuple has no items")]
        impl<M: PassThrough, $($item: Field<M>),*> Field<M> for ($($item,)*) {
            const LANES: usize = 0 $(+ $item::LANES)*;
            const BLOBS: usize = 0 $(+ $item::BLOBS)*;
            const DEPTH: usize = 1 + deepest(&[$($item::DEPTH),*]);

            fn schema() -> Schema {
                Schema::Struct(String::new(), vec![$((stringify!($index).into(), $item::schema())),*])
            }

            #[inline(always)]
            fn write(&self, mut lanes: &mut [u32]) {
                $(self.$index.write(take_mut(&mut lanes, $item::LANES));)*
            }

            #[inline(always)]
            fn raw(&self, mut lanes: &mut [u32]) {
                $(self.$index.raw(take_mut(&mut lanes, $item::LANES));)*
            }

            #[inline]
            fn write_blobs(&self, mut blobs: &mut [Blob]) -> bool {
                false $(| self.$index.write_blobs(take_mut(&mut blobs, $item::BLOBS)))*
            }

            #[inline]
            fn read(mut lanes: &[u32], mut blobs: &[Blob]) -> Result<Self, DecodeError> {
                Ok(($($item::read(take(&mut lanes, $item::LANES), take(&mut blobs, $item::BLOBS))?,)*))
            }

            #[inline]
            fn update(&mut self, mut lanes: &[u32], mut blobs: &[Blob]) -> Result<(), DecodeError> {
                $(self.$index.update(take(&mut lanes, $item::LANES), take(&mut blobs, $item::BLOBS))?;)*
                Ok(())
            }

            fn pack(&self, w: &mut BitWriter) {
                $(self.$index.pack(w);)*
            }

            fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
                Ok(($($item::unpack(r)?,)*))
            }

            fn stored() -> Stored {
                Stored::of_parts(Schema::Struct, "", vec![$((stringify!($index), $item::stored())),*])
            }

            fn save(&self, w: &mut BitWriter) {
                $(self.$index.save(w);)*
            }

            fn load(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
                Ok(($($item::load(r)?,)*))
            }
        }

        impl<$($item: Replicate),*> Replicate for ($($item,)*) {
            const NAME: &'static str = "tuple";
        }
    };
}

tuple!();
tuple!(A 0);
tuple!(A 0 B 1);
tuple!(A 0 B 1 C 2);
tuple!(A 0 B 1 C 2 D 3);
tuple!(A 0 B 1 C 2 D 3 E 4);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);

impl<T: Replicate> Replicate for Vec<T> {
    const NAME: &'static str = "Vec";
}

impl<T: Replicate> Replicate for Option<T> {
    const NAME: &'static str = "Option";
}

impl<T: Replicate> Replicate for Box<T> {
    const NAME: &'static str = T::NAME;
}

impl<T: Replicate, const N: usize> Replicate for [T; N] {
    const NAME: &'static str = "array";
}
