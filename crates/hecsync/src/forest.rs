//! Links from children to parents, and the test that keeps them free of cycles.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::schema::NetId;

#[derive(Debug, Default)]
pub(crate) struct Forest {
    /// By child.
    parents: FxHashMap<NetId, NetId>,
    /// The same, as parent and child.
    children: BTreeSet<(NetId, NetId)>,
    /// The links that the last pruning left.
    kept: usize,
}

impl Forest {
    pub fn is_empty(&self) -> bool {
        self.parents.is_empty()
    }

    pub fn parent(&self, child: NetId) -> Option<NetId> {
        self.parents.get(&child).copied()
    }

    pub fn children(&self, parent: NetId) -> impl Iterator<Item = NetId> {
        let all = (parent, NetId(0))..=(parent, NetId(u64::MAX));
        self.children.range(all).map(|&(_, child)| child)
    }

    /// Every link, as parent and child, in order.
    pub fn links(&self) -> impl Iterator<Item = (NetId, NetId)> {
        self.children.iter().copied()
    }

    /// The descendants of `root`, each after its parent. Those that `is_cut` are left out, with
    /// their own.
    pub fn descendants(&self, root: NetId, is_cut: impl Fn(NetId) -> bool) -> Vec<NetId> {
        let kept = |parent| self.children(parent).filter(|&child| !is_cut(child));
        let (mut found, mut next) = (Vec::from_iter(kept(root)), 0);
        while let Some(&parent) = found.get(next) {
            found.extend(kept(parent));
            next += 1;
        }
        found
    }

    /// Returns whether it had a parent.
    pub fn unlink(&mut self, child: NetId) -> bool {
        let parent = self.parents.remove(&child);
        parent.is_some_and(|parent| self.children.remove(&(parent, child)))
    }

    /// Gives the child another parent, unless that would close a cycle among the entities that
    /// `exist`. Returns whether it did.
    pub fn link(&mut self, child: NetId, parent: NetId, exists: impl Fn(NetId) -> bool) -> bool {
        if self.parent(child) == Some(parent) {
            return true;
        } else if self.would_cycle(child, parent, exists) {
            return false;
        }
        self.unlink(child);
        self.parents.insert(child, parent);
        self.children.insert((parent, child));
        true
    }

    /// Goes up from the parent for as many steps as the child has descendants, which keeps long
    /// chains cheap in whichever order they are built.
    fn would_cycle(&self, child: NetId, parent: NetId, exists: impl Fn(NetId) -> bool) -> bool {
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
            match self.parent(ancestor).filter(|&next| exists(next)) {
                Some(next) => ancestor = next,
                None => return false,
            }
        }
        true
    }

    /// Drops the links of entities that are gone, each time that the links have doubled. It is
    /// for an owner that does not [`unlink`](Self::unlink) them as they go.
    pub fn prune(&mut self, exists: impl Fn(NetId) -> bool) {
        if self.parents.len() > 2 * self.kept {
            (self.parents).retain(|&child, &mut parent| exists(child) && exists(parent));
            (self.children).retain(|(_, child)| self.parents.contains_key(child));
            self.kept = self.parents.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// How often an entity is looked up while each of `order` is put under the one before it.
    fn lookups(order: impl Iterator<Item = u64>) -> u64 {
        let (mut forest, count) = (Forest::default(), Cell::new(0));
        let exists = |_| {
            count.set(count.get() + 1);
            true
        };
        for child in order {
            forest.prune(exists);
            assert!(forest.link(NetId(child), NetId(child - 1), exists));
        }
        count.get()
    }

    #[test]
    fn f65_a_chain_takes_little_work_in_whichever_order_it_is_built() {
        for n in [500_u64, 4000, 30_000] {
            let mut shuffled = Vec::from_iter(1..n);
            fastrand::Rng::with_seed(n).shuffle(&mut shuffled);
            // Halves of equal length are joined, which is the worst case.
            let mut balanced = Vec::from_iter(1..n);
            balanced.sort_by_key(|child| child.trailing_zeros());
            for count in [
                lookups(1..n),
                lookups((1..n).rev()),
                lookups((1..n).chain(1..n)),
                lookups(shuffled.into_iter()),
                lookups(balanced.into_iter()),
            ] {
                assert!(count <= n * u64::from(n.ilog2()), "{count} for {n}");
            }
        }
    }

    #[test]
    fn pruning_bounds_the_links_of_entities_that_are_gone() {
        let mut forest = Forest::default();
        for child in 1..10_000 {
            let exists = |NetId(id)| id == 0 || id + 10 > child;
            forest.prune(exists);
            assert!(forest.link(NetId(child), NetId(0), exists));
            assert!(forest.children(NetId(0)).count() <= 21);
        }
    }
}
