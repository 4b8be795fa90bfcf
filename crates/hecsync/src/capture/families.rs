//! Where the entities are that are seen with their root.

use rustc_hash::FxHashMap;

use super::place::Place;

/// For each block with a root, each descendant's slot after that of its root.
#[derive(Debug, Default)]
pub(crate) struct Families(FxHashMap<u32, Vec<(Place, Place)>>);

impl Families {
    pub fn clear(&mut self) {
        self.0.retain(|_, members| {
            let was_used = !members.is_empty();
            members.clear();
            was_used
        });
    }

    pub fn add(&mut self, root: Place, descendant: Place) {
        self.0
            .entry(root.block())
            .or_default()
            .push((root, descendant));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The descendants of the roots in these slots of a block.
    pub fn descendants(&self, block: u32, slots: u64) -> impl Iterator<Item = Place> {
        let members = self.0.get(&block).into_iter().flatten();
        members
            .filter(move |(root, _)| root.bit() & slots != 0)
            .map(|&(_, descendant)| descendant)
    }
}
