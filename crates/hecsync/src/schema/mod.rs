//! Values as the engine sees them: a fixed number of `u32` lanes and of byte blobs.

mod blob;
mod codec;
mod containers;
mod description;
mod description_wire;
pub(crate) mod edit_log;
mod error;
mod exact;
mod field;
#[cfg(feature = "glam")]
mod glam_types;
mod limits;
mod migration;
mod net_id;
mod pack;
mod pack_value;
mod primitives;
mod quantise;
mod rope;
mod scalar;
#[cfg(feature = "serde")]
mod serde_fallback;
#[cfg(test)]
mod tests;
mod unpacker;
mod value;

pub use blob::Blob;
pub use codec::Codec;
pub use description::Schema;
pub(crate) use description::join;
pub use error::DecodeError;
pub use exact::Stored;
pub(crate) use exact::load;
pub use field::{Field, Plain, Replicate, With};
pub(crate) use limits::MAX_BLOB_BYTES;
pub use migration::Unmatched;
pub(crate) use migration::{Migration, find_by_name};
pub use net_id::NetId;
pub(crate) use pack::{pack, pack_item, unpack, unpack_item};
pub use pack_value::Misfit;
pub(crate) use quantise::{from_words, words};
pub use scalar::Scalar;
pub(crate) use unpacker::{Budget, Unpacker};
pub use value::Value;

/// What generated code needs.
pub(crate) mod support {
    pub use super::blob::Blob;
    pub use super::exact::Stored;
    pub use super::field::{Angle, Bits, Field, Plain, Quat, Serde, Step, With};
    pub use super::field::{check_limits, deepest, sum, take, take_mut};
    pub use super::unpacker::Unpacker;
    pub use crate::bits::BitWriter;
}
