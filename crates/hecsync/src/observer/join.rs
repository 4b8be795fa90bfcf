//! Whether a client has been brought all that it could see when it became ready.

use super::view::Views;
use crate::ids::FrameNumber;

#[derive(Debug, Default, Clone)]
pub(super) enum Join {
    /// No frame has run for it since it became ready.
    #[default]
    Due,
    /// The blocks, sorted, that were in view at this frame and have not arrived.
    Filling(FrameNumber, Vec<u32>),
    Complete,
}

impl Join {
    pub fn is_complete(&self) -> bool {
        matches!(self, Self::Complete)
    }

    /// Whether the join still waits for this block.
    pub fn awaits(&self, block: u32) -> bool {
        matches!(self, Self::Filling(_, blocks) if blocks.binary_search(&block).is_ok())
    }

    /// Returns whether it has just become complete. `movers` left an awaited block, and have not
    /// arrived in another.
    pub fn advance(&mut self, views: &Views, movers: usize, frame: FrameNumber) -> bool {
        if let Self::Due = self {
            let mut blocks = Vec::from_iter(views.iter().map(|view| view.block));
            blocks.sort_unstable();
            *self = Self::Filling(frame, blocks);
        }
        let Self::Filling(since, blocks) = self else {
            return false;
        };
        blocks.retain(|&block| {
            (views.find(block)).is_some_and(|v| v.acknowledged() < *since && !v.is_up_to_date())
        });
        let is_complete = blocks.is_empty() && movers == 0;
        if is_complete {
            *self = Self::Complete;
        }
        is_complete
    }
}
