//! Which old versions of blocks still serve as baselines.
//!
//! Observers hold no reference to a version. After each frame they name the frames that they need
//! of the blocks that it touched, and the next capture frees the rest.

use crate::ids::FrameNumber;
use crate::snapshot::NeededFrames;

#[derive(Debug, Default)]
pub(crate) struct Needs {
    as_of: FrameNumber,
    /// By block: bit n stands for n frames before `as_of`.
    ages: Vec<u64>,
    older: Vec<(u32, FrameNumber)>,
}

impl Needs {
    /// Starts on a frame. It must be empty.
    pub fn begin(&mut self, frame: FrameNumber, blocks: usize) {
        self.as_of = frame;
        self.ages.resize(blocks, 0);
    }

    /// Names recent frames, of a block that this frame touched.
    #[inline(always)]
    pub fn add_ages(&mut self, block: u32, ages: u64) {
        self.ages[block as usize] |= ages;
    }

    /// Names any frame, of a block that this frame touched.
    #[inline(always)]
    pub fn add(&mut self, block: u32, frame: FrameNumber) {
        match self.as_of - frame {
            age @ ..64 => self.add_ages(block, 1 << age),
            _ => self.older.push((block, frame)),
        }
    }

    /// Moves what `other` has of these blocks, which must be all that it has, to here.
    pub(super) fn absorb(&mut self, other: &mut Self, blocks: &[u32]) {
        if other.as_of != self.as_of {
            return;
        }
        for &block in blocks {
            self.ages[block as usize] |= std::mem::take(&mut other.ages[block as usize]);
        }
        self.older.append(&mut other.older);
        self.older.sort_unstable();
        self.older.dedup();
    }

    pub(super) fn clear(&mut self, blocks: &[u32]) {
        blocks
            .iter()
            .for_each(|&block| self.ages[block as usize] = 0);
        self.older.clear();
    }

    #[inline(always)]
    pub(super) fn of(&self, block: u32) -> NeededFrames<'_> {
        let from = |block: u32| self.older.partition_point(|&(other, _)| other < block);
        NeededFrames {
            as_of: self.as_of,
            ages: self.ages[block as usize],
            older: &self.older[from(block)..from(block + 1)],
        }
    }
}
