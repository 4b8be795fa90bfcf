//! [`Field`] for the scalars.

use super::field::{Angle, Bits, ByteCasts, Quat, Step};
use super::quantise::{self, Grid, from_words, join_int, split_int, words};
use super::scalar::MAX_SCALAR_LANES;
use super::{Blob, DecodeError, Field, NetId, Plain, Replicate, Scalar, Schema, Stored, Unpacker};
use crate::bits::BitWriter;

/// Everything of a scalar field but `write`, `raw` and `read`.
macro_rules! scalar_items {
    ($mode:ty, $scalar:expr) => {
        const LANES: usize = $scalar.lane_count();
        const BLOBS: usize = 0;

        fn schema() -> Schema {
            Schema::Scalar($scalar)
        }

        #[inline]
        fn pack(&self, w: &mut BitWriter) {
            let lanes = &mut [0; MAX_SCALAR_LANES][..<Self as Field<$mode>>::LANES];
            Field::<$mode>::write(self, lanes);
            $scalar.pack(lanes, w);
        }

        #[inline]
        fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
            let lanes = &mut [0; MAX_SCALAR_LANES][..<Self as Field<$mode>>::LANES];
            $scalar.unpack(r, lanes)?;
            Field::<$mode>::read(lanes, &[])
        }
    };
}

macro_rules! int_items {
    ($mode:ty, $width:expr, $bits:expr) => {
        scalar_items!(
            $mode,
            Scalar::Int {
                width: $width,
                signed: Self::MIN != 0,
                bits: $bits
            }
        );

        #[inline(always)]
        fn write(&self, lanes: &mut [u32]) {
            split_int(*self as u128, $width, Self::MIN != 0, $bits, lanes);
        }

        #[inline(always)]
        fn read(lanes: &[u32], _: &[Blob]) -> Result<Self, DecodeError> {
            Ok(join_int($width, Self::MIN != 0, $bits, lanes) as Self)
        }
    };
}

macro_rules! ints {
    ($($int:ident $width:literal $bits:literal $(, $bytes:expr)?;)*) => {$(
        impl Field for $int {
            $(const BYTES: Option<ByteCasts<Self>> = Some($bytes);)?
            int_items!(Plain, $width, $bits);
        }

        impl<const N: u32> Field<Bits<N>> for $int {
            int_items!(Bits<N>, $width, N);
        }
    )*};
}

ints! {
    u8 8 8, ByteCasts { as_bytes: |bytes| bytes, from_bytes: |bytes| bytes };
    i8 8 8; u16 16 16; i16 16 16; u32 32 32; i32 32 32;
    u64 64 32; i64 64 32; u128 128 32; i128 128 32;
}

/// Pointer-sized integers travel as 64 bits, so that both ends agree.
macro_rules! sizes {
    ($($size:ident as $wide:ident),*) => {$(
        impl<M: super::field::PassThrough> Field<M> for $size
        where
            $wide: Field<M>,
        {
            const LANES: usize = <$wide as Field<M>>::LANES;
            const BLOBS: usize = 0;

            fn schema() -> Schema {
                <$wide as Field<M>>::schema()
            }

            #[inline(always)]
            fn write(&self, lanes: &mut [u32]) {
                Field::<M>::write(&(*self as $wide), lanes);
            }

            #[inline(always)]
            fn read(lanes: &[u32], _: &[Blob]) -> Result<Self, DecodeError> {
                <$wide as Field<M>>::read(lanes, &[])?.try_into().map_err(|_| TOO_WIDE)
            }

            fn pack(&self, w: &mut BitWriter) {
                Field::<M>::pack(&(*self as $wide), w);
            }

            fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
                <$wide as Field<M>>::unpack(r)?.try_into().map_err(|_| TOO_WIDE)
            }
        }
    )*};
}

const TOO_WIDE: DecodeError = DecodeError::new("a usize or isize does not fit this machine");
sizes!(usize as u64, isize as i64);

macro_rules! scalars {
    ($(
        impl$(<const $param:ident: $kind:ty>)? Field<$mode:ty> for $ty:ty as $scalar:expr;
        |$value:ident, $lanes:ident| write $write:expr, $(raw $raw:block,)? read $read:expr;
    )*) => {$(
        impl$(<const $param: $kind>)? Field<$mode> for $ty {
            scalar_items!($mode, $scalar);

            #[inline(always)]
            fn write(&self, $lanes: &mut [u32]) {
                let $value = *self;
                $write;
            }

            $(
                #[inline(always)]
                fn raw(&self, $lanes: &mut [u32]) {
                    let $value = *self;
                    $raw
                }

                // What has a raw form of its own is rounded when it is sent.
                fn stored() -> Stored {
                    <Self as Field>::stored()
                }

                fn save(&self, w: &mut BitWriter) {
                    <Self as Field>::save(self, w);
                }

                fn load(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
                    <Self as Field>::load(r)
                }
            )?

            #[inline(always)]
            fn read($lanes: &[u32], _: &[Blob]) -> Result<Self, DecodeError> {
                $read
            }
        }
    )*};
}

impl<const F64_BITS: u64> Step<F64_BITS> {
    const GRID: Grid = Grid::new(f64::from_bits(F64_BITS));
}

scalars! {
    impl Field<Plain> for bool as Scalar::Bool;
    |value, lanes| write lanes[0] = value.into(),
    read Ok(lanes[0] != 0);

    impl Field<Plain> for char as Scalar::Char;
    |value, lanes| write lanes[0] = value.into(),
    read char::from_u32(lanes[0]).ok_or(DecodeError::new("a char is not a Unicode scalar value"));

    impl Field<Plain> for NetId as Scalar::NetId;
    |value, lanes| write lanes.copy_from_slice(&words(value.0)),
    read Ok(NetId(from_words(lanes)));

    impl Field<Plain> for f32 as Scalar::Float { width: 32 };
    |value, lanes| write lanes[0] = value.to_bits(),
    read Ok(f32::from_bits(lanes[0]));

    impl Field<Plain> for f64 as Scalar::Float { width: 64 };
    |value, lanes| write lanes.copy_from_slice(&words(value.to_bits())),
    read Ok(f64::from_bits(from_words(lanes)));

    impl<const S: u64> Field<Step<S>> for f32 as Scalar::Quantised { width: 32, step: f64::from_bits(S) };
    |value, lanes| write lanes[0] = Step::<S>::GRID.write_32(value),
    raw { lanes[0] = value.to_bits() },
    read Step::<S>::GRID.read_32(lanes[0]);

    impl<const S: u64> Field<Step<S>> for f64 as Scalar::Quantised { width: 64, step: f64::from_bits(S) };
    |value, lanes| write Step::<S>::GRID.write_64(value, lanes),
    raw { lanes.copy_from_slice(&words(value.to_bits())) },
    read Step::<S>::GRID.read_64(lanes);

    impl<const N: u32> Field<Angle<N>> for f32 as Scalar::Angle { width: 32, bits: N };
    |value, lanes| write quantise::write_angle_32(value, N, lanes),
    raw { lanes.copy_from_slice(&[value.to_bits(), 0]) },
    read Ok(quantise::read_angle_32(lanes, N));

    impl<const N: u32> Field<Angle<N>> for f64 as Scalar::Angle { width: 64, bits: N };
    |value, lanes| write quantise::write_angle_64(value, N, lanes),
    raw { ([lanes[0], lanes[1]], lanes[2]) = (words(value.to_bits()), 0) },
    read Ok(quantise::read_angle_64(lanes, N));

    impl<const N: u32> Field<Quat<N>> for [f32; 4] as Scalar::Quat { bits: N };
    |value, lanes| write quantise::write_quat(value, N, lanes),
    raw {
        lanes[..4].copy_from_slice(&value.map(f32::to_bits));
        lanes[4..].fill(0);
    },
    read quantise::read_quat(lanes, N);
}

macro_rules! named {
    ($($ty:ident)*) => {$(
        impl Replicate for $ty {
            const NAME: &'static str = stringify!($ty);
        }
    )*};
}

named!(bool char f32 f64 NetId String);
named!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);
