//! The replicas' parents.
//!
//! Replicas are at different ticks, so the links that they name can form a cycle for a while. The
//! link that would close one waits, and its replica is a root until then.

use std::collections::BTreeMap;

use crate::forest::Forest;
use crate::schema::NetId;

#[derive(Debug, Default)]
pub(super) struct Hierarchy {
    /// Whether or not the parent is in view.
    links: Forest,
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
        self.links.parent(child)
    }

    fn unlink(&mut self, child: NetId) {
        self.waiting.remove(&child);
        self.is_stale |= self.links.unlink(child);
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
        if self.links.is_empty() && self.waiting.is_empty() {
            return;
        }
        if !is_there {
            self.unlink(id);
            self.changed.remove(&id);
        }
        for child in self.links.children(id) {
            self.changed.entry(child).or_insert(true);
        }
    }

    /// Makes the links that can be made. Returns the replicas whose parent is another than before.
    pub fn settle(&mut self) -> impl Iterator<Item = NetId> + use<> {
        if std::mem::take(&mut self.is_stale) {
            for (child, parent) in std::mem::take(&mut self.waiting) {
                if self.links.link(child, parent, |_| true) {
                    self.changed.entry(child).or_insert(true);
                } else {
                    self.waiting.insert(child, parent);
                }
            }
        }
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed.filter_map(|(child, is_news)| is_news.then_some(child))
    }
}
