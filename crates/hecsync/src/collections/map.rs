//! The map: a list of entries sorted by key.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::{fmt, mem};

use super::{ListChange, SyncList};
use crate::bits::BitWriter;
use crate::schema::{Blob, DecodeError, Field, Schema, Stored, Unpacker};

/// A sorted map, for use as a field, that is sent whole once and then as edits.
///
/// A look-up is a binary search. Adding or removing a key moves the entries after it.
///
/// ```
/// use hecsync::{MapChange, SyncMap};
///
/// let old = SyncMap::from_iter([('a', 1u32)]);
/// let mut new = old.clone();
/// new.insert('a', 2);
/// assert_eq!(new.changes_since(&old), [MapChange::Set { key: 'a', old: 1, new: 2 }]);
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct SyncMap<K, V>(SyncList<(K, V)>);

/// One edit of a [`SyncMap`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum MapChange<K, V> {
    /// A key was added.
    Add {
        /// The key.
        key: K,
        /// Its value.
        value: V,
    },
    /// A key's value was replaced.
    Set {
        /// The key.
        key: K,
        /// The value before.
        old: V,
        /// The value after.
        new: V,
    },
    /// A key was taken out.
    Remove {
        /// The key.
        key: K,
        /// The value it had.
        old: V,
    },
    /// All keys were taken out.
    Clear,
}

impl<K, V> SyncMap<K, V> {
    /// An empty map.
    pub fn new() -> Self {
        Self(SyncList::new())
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The entries, in the order of their keys.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&K, &V)> + DoubleEndedIterator {
        self.0.iter().map(|(key, value)| (key, value))
    }

    /// The keys, in order.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> + DoubleEndedIterator {
        self.0.iter().map(|(key, _)| key)
    }

    /// The values, in the order of their keys.
    pub fn values(&self) -> impl ExactSizeIterator<Item = &V> + DoubleEndedIterator {
        self.0.iter().map(|(_, value)| value)
    }
}

impl<K: Field + Ord, V: Field> SyncMap<K, V> {
    fn find<Q: Ord + ?Sized>(&self, key: &Q) -> Result<usize, usize>
    where
        K: Borrow<Q>,
    {
        self.0.binary_search_by(|entry| entry.0.borrow().cmp(key))
    }

    /// The value of `key`.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        Some(&self.0[self.find(key).ok()?].1)
    }

    /// Whether `key` has a value.
    pub fn contains_key<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.find(key).is_ok()
    }

    /// Sets the value of `key` and returns the old one. An equal value sends nothing.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        match self.find(&key) {
            Ok(index) => Some(
                self.0
                    .modify(index, |entry| mem::replace(&mut entry.1, value)),
            ),
            Err(index) => {
                self.0.insert(index, (key, value));
                None
            }
        }
    }

    /// Edits the value of `key` in place, if it has one. Leaving it equal sends nothing.
    pub fn modify<Q: Ord + ?Sized, R>(
        &mut self,
        key: &Q,
        edit: impl FnOnce(&mut V) -> R,
    ) -> Option<R>
    where
        K: Borrow<Q>,
    {
        Some(
            self.0
                .modify(self.find(key).ok()?, |entry| edit(&mut entry.1)),
        )
    }

    /// Takes out `key` and returns its value.
    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        Some(self.0.remove(self.find(key).ok()?).1)
    }

    /// Takes out the entries that `keep` refuses.
    pub fn retain(&mut self, mut keep: impl FnMut(&K, &V) -> bool) {
        self.0.retain(|(key, value)| keep(key, value));
    }

    /// Takes out all entries.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Each edit that led from `old` to this map, in order. If they are no longer known, a clear
    /// and then an add for each entry.
    pub fn changes_since(&self, old: &Self) -> Vec<MapChange<K, V>>
    where
        K: Clone,
        V: Clone,
    {
        let mut changes = Vec::new();
        for change in self.0.changes_since(&old.0) {
            match change {
                ListChange::Add {
                    value: (key, value),
                    ..
                }
                | ListChange::Insert {
                    value: (key, value),
                    ..
                } => {
                    changes.push(MapChange::Add { key, value });
                }
                ListChange::Set { old, new, .. } if old.0 == new.0 => {
                    changes.push(MapChange::Set {
                        key: new.0,
                        old: old.1,
                        new: new.1,
                    });
                }
                ListChange::Set { old, new, .. } => {
                    changes.push(MapChange::Remove {
                        key: old.0,
                        old: old.1,
                    });
                    changes.push(MapChange::Add {
                        key: new.0,
                        value: new.1,
                    });
                }
                ListChange::Remove {
                    old: (key, old), ..
                } => {
                    changes.push(MapChange::Remove { key, old });
                }
                ListChange::Clear => changes.push(MapChange::Clear),
            }
        }
        changes
    }

    fn check(entries: &[(K, V)]) -> Result<(), DecodeError> {
        let sorted = entries.is_sorted_by(|a, b| a.0 < b.0);
        sorted
            .then_some(())
            .ok_or(DecodeError::new("the keys of a map are not in order"))
    }
}

impl<K: Field + Ord, V: Field> Field for SyncMap<K, V> {
    const LANES: usize = 0;
    const BLOBS: usize = 1;
    const DEPTH: usize = <(K, V) as Field>::DEPTH + 1;

    fn schema() -> Schema {
        Schema::Map(Box::new(<(K, V) as Field>::schema()))
    }

    #[inline(always)]
    fn write(&self, _: &mut [u32]) {}

    fn write_blobs(&self, blobs: &mut [Blob]) -> bool {
        <_ as Field>::write_blobs(&self.0, blobs)
    }

    fn read(lanes: &[u32], blobs: &[Blob]) -> Result<Self, DecodeError> {
        let entries: SyncList<_> = <_ as Field>::read(lanes, blobs)?;
        Self::check(&entries).map(|()| Self(entries))
    }

    fn update(&mut self, _: &[u32], blobs: &[Blob]) -> Result<(), DecodeError> {
        self.0.update_checked(&blobs[0], Self::check)
    }

    fn pack(&self, w: &mut BitWriter) {
        <_ as Field>::pack(&self.0, w);
    }

    fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        let entries: SyncList<_> = <_ as Field>::unpack(r)?;
        Self::check(&entries).map(|()| Self(entries))
    }

    fn stored() -> Stored {
        <(K, V) as Field>::stored().inside(Schema::Map)
    }

    fn save(&self, w: &mut BitWriter) {
        <_ as Field>::save(&self.0, w);
    }

    fn load(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        let entries: SyncList<_> = <_ as Field>::load(r)?;
        Self::check(&entries).map(|()| Self(entries))
    }
}

impl<K: Field + Ord, V: Field> FromIterator<(K, V)> for SyncMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(BTreeMap::from_iter(entries).into_iter().collect())
    }
}

impl<K: Field + Ord, V: Field> Extend<(K, V)> for SyncMap<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        for (key, value) in entries {
            self.insert(key, value);
        }
    }
}

impl<K, V> Default for SyncMap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for SyncMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
