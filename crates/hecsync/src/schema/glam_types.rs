//! [`Field`] for `glam`'s types, each sent as an array of its parts.

use super::field::PassThrough;
use super::{Blob, DecodeError, Field, Replicate, Schema, Stored, Unpacker};
use crate::bits::BitWriter;

/// Names the items of an array. A compressed quaternion is a scalar and stays as it is.
fn with_names(array: Schema, name: &str, parts: &[&str]) -> Schema {
    let Schema::Array(item, _) = array else {
        return array;
    };
    Schema::Struct(
        name.into(),
        parts
            .iter()
            .map(|&part| (part.into(), (*item).clone()))
            .collect(),
    )
}

macro_rules! as_arrays {
    ($($to:ident, $from:expr, $array:ty, $parts:tt: $($ty:ident)*;)*) => {$($(
        impl<M: PassThrough> Field<M> for glam::$ty
        where
            $array: Field<M>,
        {
            const LANES: usize = <$array as Field<M>>::LANES;
            const BLOBS: usize = 0;
            const DEPTH: usize = <$array as Field<M>>::DEPTH;

            fn schema() -> Schema {
                with_names(<$array as Field<M>>::schema(), stringify!($ty), &$parts)
            }

            #[inline(always)]
            fn write(&self, lanes: &mut [u32]) {
                Field::<M>::write(&self.$to(), lanes);
            }

            #[inline(always)]
            fn raw(&self, lanes: &mut [u32]) {
                Field::<M>::raw(&self.$to(), lanes);
            }

            #[inline]
            fn read(lanes: &[u32], blobs: &[Blob]) -> Result<Self, DecodeError> {
                <$array as Field<M>>::read(lanes, blobs).map($from)
            }

            fn pack(&self, w: &mut BitWriter) {
                Field::<M>::pack(&self.$to(), w);
            }

            fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
                <$array as Field<M>>::unpack(r).map($from)
            }

            fn stored() -> Stored {
                Stored::plain(with_names(<$array as Field<M>>::stored().schema, stringify!($ty), &$parts))
            }

            fn save(&self, w: &mut BitWriter) {
                Field::<M>::save(&self.$to(), w);
            }

            fn load(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
                <$array as Field<M>>::load(r).map($from)
            }
        }

        impl Replicate for glam::$ty {
            const NAME: &'static str = stringify!($ty);
        }
    )*)*};
}

macro_rules! vectors {
    ($($part:ty: $two:ident, $($three:ident)*, $($four:ident)*;)*) => {
        as_arrays! {$(
            to_array, Self::from_array, [$part; 2], ["x", "y"]: $two;
            to_array, Self::from_array, [$part; 3], ["x", "y", "z"]: $($three)*;
            to_array, Self::from_array, [$part; 4], ["x", "y", "z", "w"]: $($four)*;
        )*}
    };
}

vectors! {
    f32: Vec2, Vec3 Vec3A, Vec4 Quat;
    f64: DVec2, DVec3, DVec4 DQuat;
    i32: IVec2, IVec3, IVec4;
    u32: UVec2, UVec3, UVec4;
}

as_arrays! {
    to_cols_array_2d, |columns| Self::from_cols_array_2d(&columns), [[f32; 2]; 2],
        ["x_axis", "y_axis"]: Mat2;
    to_cols_array_2d, |columns| Self::from_cols_array_2d(&columns), [[f32; 3]; 3],
        ["x_axis", "y_axis", "z_axis"]: Mat3 Mat3A;
    to_cols_array_2d, |columns| Self::from_cols_array_2d(&columns), [[f32; 4]; 4],
        ["x_axis", "y_axis", "z_axis", "w_axis"]: Mat4;
}
