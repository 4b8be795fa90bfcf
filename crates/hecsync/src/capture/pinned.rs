//! A copy of one entity as it was at one frame.

use std::sync::Arc;

use super::layout::Layout;
use crate::schema::{MAX_BLOB_BYTES, NetId, from_words};
use crate::snapshot::State;

#[derive(Debug, Clone)]
pub(crate) struct PinnedEntity(Arc<(Arc<Layout>, State)>);

impl PinnedEntity {
    /// `values` has all the lanes and blobs of `layout`.
    pub(super) fn new(layout: Arc<Layout>, values: State) -> Self {
        Self(Arc::new((layout, values)))
    }

    pub fn layout(&self) -> &Layout {
        &self.0.0
    }

    pub fn values(&self) -> &State {
        &self.0.1
    }

    pub fn id(&self) -> NetId {
        NetId(from_words(&self.values().lanes))
    }

    pub fn has_values_of(&self, other: &Self) -> bool {
        self.layout().storage == other.layout().storage && self.values() == other.values()
    }

    /// Whether none of its values is too large to send.
    pub fn fits(&self) -> bool {
        (self.values().blobs.iter()).all(|blob| blob.len() <= MAX_BLOB_BYTES)
    }
}
