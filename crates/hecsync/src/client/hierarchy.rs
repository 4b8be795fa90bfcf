//! The replicas' parents.
//!
//! Replicas are at different ticks, so the links that they name can form a cycle for a while. The
//! link that would close one waits, and its replica is a root until then.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::schema::NetId;

#[derive(Debug, Default)]
pub(super) struct Hierarchy {
    /// By child, whether or not the parent is in view. They form no cycle.
    parents: FxHashMap<NetId, NetId>,
    /// The same, as parent and child.
    children: BTreeSet<(NetId, NetId)>,
    /// The links that are not made yet, by child.
    waiting: BTreeMap<NetId, NetId>,
    /// The replicas whose parent has changed since the last look. Those that have spawned since
    /// then are false, as their spawn tells the game.
    changed: BTreeMap<NetId, bool>,
    /// Whether a waiting link may be possible now.
    is_stale: bool,
}

impl Hierarchy {
    pub fn parent(&self, child: NetId) -> Option<NetId> {
        self.parents.get(&child).copied()
    }

    fn children(&self, parent: NetId) -> impl Iterator<Item = NetId> {
        let all = (parent, NetId(0))..=(parent, NetId(u64::MAX));
        self.children.range(all).map(|&(_, child)| child)
    }

    fn unlink(&mut self, child: NetId) {
        self.waiting.remove(&child);
        if let Some(parent) = self.parents.remove(&child) {
            self.children.remove(&(parent, child));
            self.is_stale = true;
        }
    }

    pub fn set_parent(&mut self, child: NetId, parent: Option<NetId>, is_spawn: bool) {
        self.unlink(child);
        self.waiting.extend(parent.map(|parent| (child, parent)));
        self.changed.entry(child).or_insert(!is_spawn);
        self.is_stale = true;
    }

    /// Notes that a replica has come or gone, which its children see as another parent.
    #[inline]
    pub fn note_presence(&mut self, id: NetId, is_there: bool) {
        if self.parents.is_empty() && self.waiting.is_empty() {
            return;
        }
        if !is_there {
            self.unlink(id);
            self.changed.remove(&id);
        }
        for child in Vec::from_iter(self.children(id)) {
            self.changed.entry(child).or_insert(true);
        }
    }

    /// Goes up from the parent for as many steps as the child has descendants, which keeps long
    /// chains cheap in whichever order they are built.
    fn would_cycle(&self, child: NetId, parent: NetId) -> bool {
        let (mut ancestor, mut below) = (parent, vec![self.children(child)]);
        while ancestor != child {
            let descendant = loop {
                match below.last_mut().map(Iterator::next) {
                    None => return false,
                    Some(None) => _ = below.pop(),
                    Some(Some(descendant)) => break descendant,
                }
            };
            below.push(self.children(descendant));
            match self.parent(ancestor) {
                Some(next) => ancestor = next,
                None => return false,
            }
        }
        true
    }

    /// Makes the links that can be made. Returns the replicas whose parent is another than before.
    pub fn settle(&mut self) -> impl Iterator<Item = NetId> + use<> {
        if std::mem::take(&mut self.is_stale) {
            for (child, parent) in std::mem::take(&mut self.waiting) {
                if self.would_cycle(child, parent) {
                    self.waiting.insert(child, parent);
                } else {
                    self.parents.insert(child, parent);
                    self.children.insert((parent, child));
                    self.changed.entry(child).or_insert(true);
                }
            }
        }
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed.filter_map(|(child, is_news)| is_news.then_some(child))
    }
}
