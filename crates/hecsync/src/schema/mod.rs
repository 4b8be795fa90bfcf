//! Values as the engine sees them: a fixed number of `u32` lanes and of byte blobs.

mod blob;
mod codec;
mod containers;
mod description;
mod description_wire;
pub(crate) mod edit_log;
mod error;
mod field;
#[cfg(feature = "glam")]
mod glam_types;
mod net_id;
mod packed;
mod primitives;
mod quantise;
mod rope;
mod scalar;
#[cfg(feature = "serde")]
mod serde_fallback;
#[cfg(test)]
mod tests;
mod value;

pub use blob::Blob;
pub(crate) use blob::MAX_BLOB_BYTES;
pub use codec::Codec;
pub use description::Schema;
pub use error::DecodeError;
pub use field::{Field, Plain, Replicate, With};
pub use net_id::NetId;
pub(crate) use packed::{Budget, Unpacker, pack, pack_item, unpack, unpack_item};
pub use scalar::Scalar;
pub use value::Value;

/// What generated code needs.
pub(crate) mod support {
    pub use super::blob::Blob;
    pub use super::field::{Angle, Bits, Field, Plain, Quat, Serde, Step, With};
    pub use super::field::{check_limits, deepest, sum, take, take_mut};
    pub use super::packed::Unpacker;
    pub use crate::bits::BitWriter;
}
