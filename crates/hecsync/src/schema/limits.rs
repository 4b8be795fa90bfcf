//! How large a replicated value may be.

/// The greatest [`Blob::len`](super::Blob::len) that a peer accepts.
pub(crate) const MAX_BLOB_BYTES: usize = 16 << 20;
pub(super) const MAX_DEPTH: usize = 64;
pub(super) const MAX_LANES: usize = 1 << 16;
