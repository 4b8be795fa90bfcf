//! A sequence whose copies share most of their memory.

use std::sync::Arc;

const MAX_CHUNK: usize = 128;

/// A clone costs a pointer per chunk, and an edit copies at most the chunks it touches.
#[derive(Debug, Clone)]
pub struct Rope<T> {
    chunks: Vec<Arc<Vec<T>>>,
    len: usize,
}

impl<T> Default for Rope<T> {
    fn default() -> Self {
        Self {
            chunks: Vec::new(),
            len: 0,
        }
    }
}

impl<T: Clone> Rope<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The chunk and offset of `index`, which must be in range. Searches from the nearer end.
    fn locate(&self, index: usize) -> (usize, usize) {
        let (mut chunk, mut start) = if index < self.len / 2 {
            (0, 0)
        } else {
            (self.chunks.len(), self.len)
        };
        while start > index {
            chunk -= 1;
            start -= self.chunks[chunk].len();
        }
        while start + self.chunks[chunk].len() <= index {
            start += self.chunks[chunk].len();
            chunk += 1;
        }
        (chunk, index - start)
    }

    pub fn get(&self, index: usize) -> &T {
        let (chunk, offset) = self.locate(index);
        &self.chunks[chunk][offset]
    }

    pub fn iter_from(&self, index: usize) -> impl Iterator<Item = &T> {
        let (chunk, offset) = if index < self.len {
            self.locate(index)
        } else {
            (self.chunks.len(), 0)
        };
        self.chunks[chunk..]
            .iter()
            .flat_map(|chunk| chunk.iter())
            .skip(offset)
    }

    pub fn push(&mut self, item: T) {
        match self.chunks.last_mut() {
            Some(last) if last.len() < MAX_CHUNK => Arc::make_mut(last).push(item),
            _ => self.chunks.push(Arc::new(vec![item])),
        }
        self.len += 1;
    }

    pub fn insert(&mut self, index: usize, item: T) {
        if index == self.len {
            return self.push(item);
        }
        let (chunk, offset) = self.locate(index);
        let items = Arc::make_mut(&mut self.chunks[chunk]);
        items.insert(offset, item);
        if items.len() > MAX_CHUNK {
            let tail = items.split_off(MAX_CHUNK / 2);
            self.chunks.insert(chunk + 1, Arc::new(tail));
        }
        self.len += 1;
    }

    pub fn replace(&mut self, index: usize, item: T) -> T {
        let (chunk, offset) = self.locate(index);
        std::mem::replace(&mut Arc::make_mut(&mut self.chunks[chunk])[offset], item)
    }

    pub fn remove(&mut self, index: usize) -> T {
        let (chunk, offset) = self.locate(index);
        let item = Arc::make_mut(&mut self.chunks[chunk]).remove(offset);
        self.len -= 1;
        if self.chunks[chunk].is_empty() {
            self.chunks.remove(chunk);
        } else {
            self.merge_if_small(chunk);
            self.merge_if_small(chunk.saturating_sub(1));
        }
        item
    }

    /// Joins a chunk and the next, so that removals do not leave a chunk per item.
    fn merge_if_small(&mut self, chunk: usize) {
        if let [first, second, ..] = &mut self.chunks[chunk..]
            && first.len() + second.len() <= MAX_CHUNK / 2
        {
            Arc::make_mut(first).extend_from_slice(second);
            self.chunks.remove(chunk + 1);
        }
    }
}
