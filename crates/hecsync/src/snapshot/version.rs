//! The values of one block at one frame, as columns.

use crate::ids::FrameNumber;
use crate::schema::{Blob, NetId};

/// Entities to a block: one bit each in a `u64` mask.
pub(crate) const SLOTS: usize = 64;

pub(crate) type Column = [u32; SLOTS];

/// Lanes 0 and 1 hold the network ids.
#[derive(Debug, Default, Clone)]
pub(crate) struct Version {
    pub frame: FrameNumber,
    pub lanes: Vec<Column>,
    /// For each blob field, one blob per slot in use.
    pub blobs: Vec<Vec<Blob>>,
}

/// One component of one entity.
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

impl Version {
    pub fn new(lanes: usize, blobs: usize, slots: usize) -> Self {
        let blobs = vec![vec![Blob::default(); slots]; blobs];
        Self {
            frame: FrameNumber::NONE,
            lanes: vec![[0; SLOTS]; lanes],
            blobs,
        }
    }

    #[inline]
    pub fn id(&self, slot: usize) -> NetId {
        NetId(u64::from(self.lanes[1][slot]) << 32 | u64::from(self.lanes[0][slot]))
    }

    pub fn set_id(&mut self, slot: usize, id: NetId) {
        (self.lanes[0][slot], self.lanes[1][slot]) = (id.0 as u32, (id.0 >> 32) as u32);
    }

    pub fn set_state(&mut self, first_lane: usize, first_blob: usize, slot: usize, state: &State) {
        for (lane, &value) in self.lanes[first_lane..].iter_mut().zip(&state.lanes) {
            lane[slot] = value;
        }
        for (column, blob) in self.blobs[first_blob..].iter_mut().zip(&state.blobs) {
            column[slot] = blob.clone();
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let blobs = self
            .blobs
            .iter()
            .flatten()
            .map(|blob| size_of::<Blob>() + blob.len());
        self.lanes.len() * size_of::<Column>() + blobs.sum::<usize>()
    }
}

/// The slots in which two columns differ.
#[inline(always)]
pub(crate) fn differing(a: &Column, b: &Column) -> u64 {
    // In halves, so that the bits stay in 32-bit vector lanes.
    let half = |start: usize| {
        (0..32).fold(0, |mask, i| {
            mask | if a[start + i] == b[start + i] {
                0
            } else {
                1u32 << i
            }
        })
    };
    u64::from(half(0)) | u64::from(half(32)) << 32
}
