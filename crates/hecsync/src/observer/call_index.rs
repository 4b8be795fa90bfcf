//! Finds the calls of a frame that can concern an observer, without looking at each.

use bitvec::vec::BitVec;

use super::outgoing::Outgoing;
use super::view::Views;
use crate::capture::Capture;

/// Calls are named by their positions in the frame's list.
#[derive(Debug, Default)]
pub(crate) struct CallIndex {
    /// Those that only reach who sees their entity, after its block of the last frame or of this.
    by_block: Vec<(u32, u32)>,
    blocks: BitVec,
    others: Vec<u32>,
}

impl CallIndex {
    /// The frame must be captured.
    pub fn new(outgoing: &[Outgoing], capture: &Capture) -> Self {
        let mut index = Self::default();
        for (position, item) in (0..).zip(outgoing) {
            let has_despawn = item.called().any(|entity| entity.final_state.is_some());
            match item {
                Outgoing::Rpc(call) if !has_despawn => {
                    let before = call.entity.before.as_ref().map(|&(place, _)| place);
                    let places = before.into_iter().chain(call.entity.place(capture));
                    (index.by_block).extend(places.map(|place| (place.block(), position)));
                }
                _ => index.others.push(position),
            }
        }
        index.by_block.sort_unstable();
        index.by_block.dedup();
        if let Some(&(last, _)) = index.by_block.last() {
            index.blocks.resize(last as usize + 1, false);
        }
        for &(block, _) in &index.by_block {
            index.blocks.set(block as usize, true);
        }
        index
    }

    /// Calls `found` with each that may concern an observer with these views, perhaps twice.
    pub(super) fn select(&self, views: &Views, mut found: impl FnMut(u32)) {
        self.others.iter().for_each(|&position| found(position));
        if self.by_block.len() < views.len() {
            let seen = self
                .by_block
                .iter()
                .filter(|(block, _)| views.find(*block).is_some());
            return seen.for_each(|&(_, position)| found(position));
        }
        for view in views.iter() {
            if self.blocks.get(view.block as usize).is_some_and(|bit| *bit) {
                let first = self
                    .by_block
                    .partition_point(|&(block, _)| block < view.block);
                let calls = self.by_block[first..]
                    .iter()
                    .take_while(|call| call.0 == view.block);
                calls.for_each(|&(_, position)| found(position));
            }
        }
    }
}
