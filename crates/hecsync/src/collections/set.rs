//! The set: a sorted list.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::{fmt, slice};

use super::{ListChange, SyncList};
use crate::bits::BitWriter;
use crate::schema::{Blob, DecodeError, Field, Schema, Stored, Unpacker};

/// A sorted set, for use as a field, that is sent whole once and then as edits.
///
/// A look-up is a binary search. Adding or removing a key moves the keys after it.
///
/// ```
/// use hecsync::{SetChange, SyncSet};
///
/// let old = SyncSet::from_iter([1u8, 2]);
/// let mut new = old.clone();
/// new.remove(&1);
/// assert_eq!(new.changes_since(&old), [SetChange::Remove(1)]);
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct SyncSet<K>(SyncList<K>);

/// One edit of a [`SyncSet`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SetChange<K> {
    /// A key was added.
    Add(K),
    /// A key was taken out.
    Remove(K),
    /// All keys were taken out.
    Clear,
}

impl<K> SyncSet<K> {
    /// An empty set.
    pub fn new() -> Self {
        Self(SyncList::new())
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys, in order.
    pub fn iter(&self) -> slice::Iter<'_, K> {
        self.0.iter()
    }
}

impl<K: Field + Ord> SyncSet<K> {
    fn find<Q: Ord + ?Sized>(&self, key: &Q) -> Result<usize, usize>
    where
        K: Borrow<Q>,
    {
        self.0.binary_search_by(|held| held.borrow().cmp(key))
    }

    /// Whether `key` is in the set.
    pub fn contains<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.find(key).is_ok()
    }

    /// Adds `key`, and says whether it is new.
    pub fn insert(&mut self, key: K) -> bool {
        self.find(&key)
            .map_err(|index| self.0.insert(index, key))
            .is_err()
    }

    /// Takes out `key`, and says whether it was there.
    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.find(key).map(|index| self.0.remove(index)).is_ok()
    }

    /// Takes out the keys that `keep` refuses.
    pub fn retain(&mut self, keep: impl FnMut(&K) -> bool) {
        self.0.retain(keep);
    }

    /// Takes out all keys.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Each edit that led from `old` to this set, in order. If they are no longer known, a clear
    /// and then an add for each key.
    pub fn changes_since(&self, old: &Self) -> Vec<SetChange<K>>
    where
        K: Clone,
    {
        let mut changes = Vec::new();
        for change in self.0.changes_since(&old.0) {
            match change {
                ListChange::Add { value, .. } | ListChange::Insert { value, .. } => {
                    changes.push(SetChange::Add(value));
                }
                ListChange::Set { old, new, .. } => {
                    changes.extend([SetChange::Remove(old), SetChange::Add(new)]);
                }
                ListChange::Remove { old, .. } => changes.push(SetChange::Remove(old)),
                ListChange::Clear => changes.push(SetChange::Clear),
            }
        }
        changes
    }

    fn check(keys: &[K]) -> Result<(), DecodeError> {
        let sorted = keys.is_sorted_by(|a, b| a < b);
        sorted
            .then_some(())
            .ok_or(DecodeError::new("the keys of a set are not in order"))
    }
}

impl<K: Field + Ord> Field for SyncSet<K> {
    const LANES: usize = 0;
    const BLOBS: usize = 1;
    const DEPTH: usize = K::DEPTH + 1;

    fn schema() -> Schema {
        Schema::Set(Box::new(K::schema()))
    }

    #[inline(always)]
    fn write(&self, _: &mut [u32]) {}

    fn write_blobs(&self, blobs: &mut [Blob]) -> bool {
        <_ as Field>::write_blobs(&self.0, blobs)
    }

    fn read(lanes: &[u32], blobs: &[Blob]) -> Result<Self, DecodeError> {
        let keys: SyncList<_> = <_ as Field>::read(lanes, blobs)?;
        Self::check(&keys).map(|()| Self(keys))
    }

    fn update(&mut self, _: &[u32], blobs: &[Blob]) -> Result<(), DecodeError> {
        self.0.update_checked(&blobs[0], Self::check)
    }

    fn pack(&self, w: &mut BitWriter) {
        <_ as Field>::pack(&self.0, w);
    }

    fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        let keys: SyncList<_> = <_ as Field>::unpack(r)?;
        Self::check(&keys).map(|()| Self(keys))
    }

    fn stored() -> Stored {
        K::stored().inside(Schema::Set)
    }

    fn save(&self, w: &mut BitWriter) {
        <_ as Field>::save(&self.0, w);
    }

    fn load(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        let keys: SyncList<_> = <_ as Field>::load(r)?;
        Self::check(&keys).map(|()| Self(keys))
    }
}

impl<K: Field + Ord> FromIterator<K> for SyncSet<K> {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        Self(BTreeSet::from_iter(keys).into_iter().collect())
    }
}

impl<K: Field + Ord> Extend<K> for SyncSet<K> {
    fn extend<I: IntoIterator<Item = K>>(&mut self, keys: I) {
        for key in keys {
            self.insert(key);
        }
    }
}

impl<'a, K> IntoIterator for &'a SyncSet<K> {
    type Item = &'a K;
    type IntoIter = slice::Iter<'a, K>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<K> Default for SyncSet<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: fmt::Debug> fmt::Debug for SyncSet<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
