//! A group: the entities that may share a block.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::curve::Key;
use super::layout::Layout;
use super::zone::ZoneKey;
use crate::ids::ConnectionId;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct GroupKey {
    pub components: Arc<[usize]>,
    pub meta: bool,
    pub owner: Option<ConnectionId>,
    pub zone: ZoneKey,
    /// Zero while the layout that it depends on is being looked up.
    pub capacity: usize,
}

#[derive(Debug)]
pub(super) struct Group {
    pub layout: Arc<Layout>,
    pub zone: u32,
    pub blocks: usize,
    pub spatial: bool,
    /// Blocks by the start of their range. Without positions: those with room, by number.
    pub directory: BTreeMap<Key, u32>,
}
