//! Where capture keeps an entity.

/// A slot of a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(u32);

impl Place {
    pub(super) const NONE: Self = Self(u32::MAX);

    pub fn new(block: u32, slot: usize) -> Self {
        Self(block << 6 | slot as u32)
    }

    pub fn block(self) -> u32 {
        self.0 >> 6
    }

    pub fn slot(self) -> usize {
        self.0 as usize & 63
    }

    /// Counts the slots of all blocks.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn bit(self) -> u64 {
        1 << self.slot()
    }

    pub(super) fn known(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }
}
