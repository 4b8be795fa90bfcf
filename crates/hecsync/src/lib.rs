//! Replicates a `hecs` world to many observers.

extern crate self as hecsync;

mod bits;
mod collections;
mod schema;
pub mod udp;

pub use collections::{ListChange, MapChange, SetChange, SyncList, SyncMap, SyncSet};
pub use hecs;
pub use hecsync_macros::{Replicate, rpcs};
pub use schema::{Codec, DecodeError, NetId, Replicate, Scalar, Schema, Value};

/// What the macros expand to. Not part of the stable interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::schema::support::*;
}
