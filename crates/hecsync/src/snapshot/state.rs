//! The values of one component of one entity, as lanes and blobs.

use crate::schema::Blob;

#[derive(Debug, Default, Clone)]
pub(crate) struct State {
    pub lanes: Vec<u32>,
    pub blobs: Vec<Blob>,
}

impl State {
    pub fn blob_bytes(&self) -> usize {
        self.blobs.iter().map(Blob::len).sum()
    }
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        self.lanes == other.lanes
            && self.blobs.len() == other.blobs.len()
            && self.blobs.iter().zip(&other.blobs).all(|(a, b)| a.same(b))
    }
}
