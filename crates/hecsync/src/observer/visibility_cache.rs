//! What the interest stage keeps for one observer between frames.

use bitvec::vec::BitVec;
use rustc_hash::FxHashMap;

use crate::interest::ZoneVisibility;
use crate::schema::NetId;

/// Slots of one block that are evaluated otherwise than the policies say.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Exceptions {
    pub shown: u64,
    pub hidden: u64,
    /// In view before they came here from another block.
    pub carried: u64,
}

#[derive(Debug, Default)]
pub(super) struct VisibilityCache {
    /// Whether the observer's settings changed since the last frame.
    pub stale: bool,
    /// The generation of the zones that `zones` is for; nothing before the first frame.
    pub generation: Option<u64>,
    /// The viewer's state changed between two frames, so the next must evaluate every block.
    pub viewer_changed: bool,
    pub zones: Vec<ZoneVisibility>,
    /// The zones that are not hidden.
    pub open_zones: BitVec,
    /// Whether what it sees depends on where it stands.
    pub is_local: bool,
    pub exceptions: FxHashMap<u32, Exceptions>,
    pub candidates: Vec<u32>,
    /// The blocks whose masks can change although the blocks do not.
    pub volatile: Vec<u32>,
    /// The entities in view that changed block in this frame.
    pub moved: Vec<NetId>,
}
