//! Values that are found by key and then named by a small, reusable number.

use std::hash::Hash;
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

#[derive(Debug)]
pub(crate) struct Slab<K, V> {
    entries: Vec<Option<(K, V)>>,
    numbers: FxHashMap<K, u32>,
    free: Vec<u32>,
    generation: u64,
}

impl<K, V> Default for Slab<K, V> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            numbers: FxHashMap::default(),
            free: Vec::new(),
            generation: 0,
        }
    }
}

impl<K: Hash + Eq + Clone, V> Slab<K, V> {
    pub fn find(&self, key: &K) -> Option<u32> {
        self.numbers.get(key).copied()
    }

    pub fn insert(&mut self, key: K, value: V) -> u32 {
        let number = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() as u32 - 1
        });
        self.numbers.insert(key.clone(), number);
        self.entries[number as usize] = Some((key, value));
        self.generation += 1;
        number
    }

    pub fn remove(&mut self, number: u32) {
        if let Some((key, _)) = self.entries[number as usize].take() {
            self.numbers.remove(&key);
            self.free.push(number);
            self.generation += 1;
        }
    }

    /// The number that the next entry will get.
    pub fn next_number(&self) -> u32 {
        self.free
            .last()
            .copied()
            .unwrap_or(self.entries.len() as u32)
    }

    /// Changes with each insertion and removal.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn key(&self, number: u32) -> &K {
        &self.entries[number as usize]
            .as_ref()
            .expect("the entry is in use")
            .0
    }

    pub fn keys(&self) -> impl Iterator<Item = (u32, &K)> {
        (0..)
            .zip(&self.entries)
            .filter_map(|(number, entry)| Some((number, &entry.as_ref()?.0)))
    }

    pub fn get(&self, number: u32) -> Option<(&K, &V)> {
        let (key, value) = self.entries.get(number as usize)?.as_ref()?;
        Some((key, value))
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut V> {
        Some(&mut self.entries.get_mut(number as usize)?.as_mut()?.1)
    }
}

impl<K, V> Index<u32> for Slab<K, V> {
    type Output = V;

    fn index(&self, number: u32) -> &V {
        &self.entries[number as usize]
            .as_ref()
            .expect("the entry is in use")
            .1
    }
}

impl<K, V> IndexMut<u32> for Slab<K, V> {
    fn index_mut(&mut self, number: u32) -> &mut V {
        &mut self.entries[number as usize]
            .as_mut()
            .expect("the entry is in use")
            .1
    }
}
