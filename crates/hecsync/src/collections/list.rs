//! The list, which also underlies the map and the set.

use std::sync::Arc;
use std::{fmt, mem, ops::Deref, slice};

use crate::bits::BitWriter;
use crate::schema::edit_log::{Edit, EditLog, Item};
use crate::schema::{
    Blob, Budget, DecodeError, Field, Schema, Stored, Unpacker, pack_item, unpack_item,
};

/// Roughly the memory of an item's packed copy, beyond its bytes.
const PACKED_COPY_BYTES: usize = 32;

/// A list, for use as a field, that is sent whole once and then as edits.
///
/// It reads like a slice. Checking it for changes takes constant time, and an edit costs the wire
/// one item, however long the list is.
///
/// ```
/// use hecsync::{ListChange, SyncList};
///
/// let old = SyncList::from_iter([10u32, 20]);
/// let mut new = old.clone();
/// new.set(0, 11);
/// new.push(30);
/// assert_eq!(
///     new.changes_since(&old),
///     [ListChange::Set { index: 0, old: 10, new: 11 }, ListChange::Add { index: 2, value: 30 }],
/// );
/// ```
#[derive(Clone)]
pub struct SyncList<T> {
    items: Vec<T>,
    log: Arc<EditLog>,
}

/// One edit of a [`SyncList`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ListChange<T> {
    /// An item was put at the end.
    Add {
        /// Where it went.
        index: usize,
        /// The item.
        value: T,
    },
    /// An item was put before another.
    Insert {
        /// Where it went.
        index: usize,
        /// The item.
        value: T,
    },
    /// An item was replaced.
    Set {
        /// Where it is.
        index: usize,
        /// The item before.
        old: T,
        /// The item after.
        new: T,
    },
    /// An item was taken out.
    Remove {
        /// Where it was.
        index: usize,
        /// The item.
        old: T,
    },
    /// All items were taken out.
    Clear,
}

fn packed<T: Field>(value: &T) -> Item {
    let mut w = BitWriter::default();
    pack_item(value, &mut w);
    w.to_bytes().into()
}

impl<T> SyncList<T> {
    /// An empty list.
    pub fn new() -> Self {
        Self {
            items: Vec::new(),
            log: Arc::default(),
        }
    }
}

impl<T: Field> SyncList<T> {
    fn log(&mut self, edit: Edit) {
        Arc::make_mut(&mut self.log).apply(edit);
    }

    /// Puts `value` at the end.
    pub fn push(&mut self, value: T) {
        self.insert(self.len(), value);
    }

    /// Puts `value` at `index`. Panics if that is past the end.
    pub fn insert(&mut self, index: usize, value: T) {
        let item = packed(&value);
        self.items.insert(index, value);
        self.log(Edit::Insert(index, item));
    }

    /// Replaces an item and returns the old one. An equal value sends nothing. Panics if `index`
    /// is out of range.
    pub fn set(&mut self, index: usize, value: T) -> T {
        self.modify(index, |item| mem::replace(item, value))
    }

    /// Edits an item in place. Leaving it equal sends nothing. Panics if `index` is out of range.
    pub fn modify<R>(&mut self, index: usize, edit: impl FnOnce(&mut T) -> R) -> R {
        let result = edit(&mut self.items[index]);
        let item = packed(&self.items[index]);
        if item != *self.log.item(index) {
            self.log(Edit::Set(index, item));
        }
        result
    }

    /// Takes out an item. Panics if `index` is out of range.
    pub fn remove(&mut self, index: usize) -> T {
        let old = self.items.remove(index);
        self.log(Edit::Remove(index));
        old
    }

    /// Takes out the last item.
    pub fn pop(&mut self) -> Option<T> {
        Some(self.remove(self.len().checked_sub(1)?))
    }

    /// Takes out the items that `keep` refuses, first to last.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let mut index = 0;
        self.items.retain(|item| {
            let kept = keep(item);
            if kept {
                index += 1;
            } else {
                Arc::make_mut(&mut self.log).apply(Edit::Remove(index));
            }
            kept
        });
    }

    /// Takes out all items.
    pub fn clear(&mut self) {
        if !self.is_empty() {
            self.items.clear();
            self.log(Edit::Clear);
        }
    }

    /// Each edit that led from `old` to this list, in order. If they are no longer known, a clear
    /// and then an add for each item.
    pub fn changes_since(&self, old: &Self) -> Vec<ListChange<T>>
    where
        T: Clone,
    {
        if self.log.same(&old.log) {
            return Vec::new();
        }
        self.replay(&old.log).unwrap_or_else(|| {
            let add = |(index, value)| ListChange::Add { index, value };
            let adds = self.iter().cloned().enumerate().map(add);
            std::iter::once(ListChange::Clear).chain(adds).collect()
        })
    }

    fn replay(&self, old: &EditLog) -> Option<Vec<ListChange<T>>> {
        let count = self.log.edits_since(old)?;
        let mut budget = Budget::for_input(old.size_bytes() + self.log.size_bytes());
        let mut read = |item: &Item| unpack_item(item, &mut budget).ok();
        let mut state = old.clone();
        let mut changes = Vec::with_capacity(count);
        for edit in self.log.last_edits(count) {
            changes.push(match *edit {
                Edit::Insert(index, ref item) if index == state.item_count() => ListChange::Add {
                    index,
                    value: read(item)?,
                },
                Edit::Insert(index, ref item) => ListChange::Insert {
                    index,
                    value: read(item)?,
                },
                Edit::Set(index, ref item) => ListChange::Set {
                    index,
                    old: read(state.item(index))?,
                    new: read(item)?,
                },
                Edit::Remove(index) => ListChange::Remove {
                    index,
                    old: read(state.item(index))?,
                },
                Edit::Clear => ListChange::Clear,
            });
            state.apply(edit.clone());
        }
        Some(changes)
    }

    fn from_log(log: Arc<EditLog>) -> Result<Self, DecodeError> {
        let mut budget = Budget::for_input(log.size_bytes());
        budget.spend(log.item_count().saturating_mul(size_of::<T>()))?;
        let items = log.items().map(|item| unpack_item(item, &mut budget));
        Ok(Self {
            items: items.collect::<Result<_, _>>()?,
            log,
        })
    }

    /// Reaches `log` by unpacking only the edited items. Changes nothing if it cannot.
    fn catch_up(&mut self, log: &Arc<EditLog>) -> Option<()> {
        let mut budget = Budget::for_input(log.size_bytes());
        budget
            .spend(log.item_count().saturating_mul(size_of::<T>()))
            .ok()?;
        let edits = log.last_edits(log.edits_since(&self.log)?).map(|edit| {
            Some(match edit {
                Edit::Insert(at, item) => Edit::Insert(*at, unpack_item(item, &mut budget).ok()?),
                Edit::Set(at, item) => Edit::Set(*at, unpack_item(item, &mut budget).ok()?),
                Edit::Remove(at) => Edit::Remove(*at),
                Edit::Clear => Edit::Clear,
            })
        });
        for edit in edits.collect::<Option<Vec<Edit<T>>>>()? {
            match edit {
                Edit::Insert(index, value) => self.items.insert(index, value),
                Edit::Set(index, value) => self.items[index] = value,
                Edit::Remove(index) => drop(self.items.remove(index)),
                Edit::Clear => self.items.clear(),
            }
        }
        self.log = log.clone();
        Some(())
    }

    /// Like `update`, but keeps the old items if the new ones fail `check`.
    pub(super) fn update_checked(
        &mut self,
        blob: &Blob,
        check: fn(&[T]) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        let (old, new) = (self.log.clone(), blob.log()?);
        if Arc::ptr_eq(&old, &new) {
            return Ok(());
        }
        if self.catch_up(&new).is_none() {
            *self = Self::from_log(new)?;
        }
        check(self).inspect_err(|_| *self = Self::from_log(old).unwrap_or_default())
    }
}

impl<T: Field> Field for SyncList<T> {
    const LANES: usize = 0;
    const BLOBS: usize = 1;
    const DEPTH: usize = T::DEPTH + 1;

    fn schema() -> Schema {
        Schema::List(Box::new(T::schema()))
    }

    #[inline(always)]
    fn write(&self, _: &mut [u32]) {}

    fn write_blobs(&self, blobs: &mut [Blob]) -> bool {
        blobs[0].set_log(&self.log)
    }

    fn read(_: &[u32], blobs: &[Blob]) -> Result<Self, DecodeError> {
        Self::from_log(blobs[0].log()?)
    }

    fn update(&mut self, _: &[u32], blobs: &[Blob]) -> Result<(), DecodeError> {
        self.update_checked(&blobs[0], |_| Ok(()))
    }

    fn pack(&self, w: &mut BitWriter) {
        <Vec<T> as Field>::pack(&self.items, w);
    }

    fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        let items = <Vec<T> as Field>::unpack(r)?;
        r.budget
            .spend(items.len().saturating_mul(PACKED_COPY_BYTES))?;
        Ok(items.into())
    }

    fn stored() -> Stored {
        T::stored().inside(Schema::List)
    }

    fn save(&self, w: &mut BitWriter) {
        <Vec<T> as Field>::save(&self.items, w);
    }

    fn load(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        <Vec<T> as Field>::load(r).map(Self::from)
    }
}

impl<T: Field> From<Vec<T>> for SyncList<T> {
    fn from(items: Vec<T>) -> Self {
        let mut log = EditLog::default();
        items.iter().for_each(|item| log.seed(packed(item)));
        Self {
            items,
            log: Arc::new(log),
        }
    }
}

impl<T: Field> FromIterator<T> for SyncList<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<T: Field> Extend<T> for SyncList<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

impl<T> Default for SyncList<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Deref for SyncList<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<'a, T> IntoIterator for &'a SyncList<T> {
    type Item = &'a T;
    type IntoIter = slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.iter()
    }
}

impl<T: PartialEq> PartialEq for SyncList<T> {
    fn eq(&self, other: &Self) -> bool {
        self.items == other.items
    }
}

impl<T: Eq> Eq for SyncList<T> {}

impl<T: fmt::Debug> fmt::Debug for SyncList<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.items.fmt(f)
    }
}
