//! The datagrams of one system call, handed out one at a time.

use std::io::{self, IoSliceMut};

use quinn_udp::{BATCH_SIZE, RecvMeta};

/// Holds any datagram, and any run that the system has merged. Only the pages in use are resident.
const SLOT_BYTES: usize = 64 << 10;

pub(super) struct Received {
    slots: Vec<u8>,
    meta: Vec<RecvMeta>,
    filled: usize,
    /// The slot of the next datagram, and its offset there.
    next: (usize, usize),
}

impl Received {
    pub fn new(slots: usize) -> Self {
        let slots = slots.min(BATCH_SIZE);
        Self {
            slots: vec![0; slots * SLOT_BYTES],
            meta: vec![RecvMeta::default(); slots],
            filled: 0,
            next: (0, 0),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.next.0 >= self.filled
    }

    /// Whether the last read filled every slot.
    pub fn is_full(&self) -> bool {
        self.filled == self.meta.len()
    }

    /// Replaces the contents with what `read` gives, which returns the number of slots filled.
    pub fn fill(
        &mut self,
        read: impl FnOnce(&mut [IoSliceMut<'_>], &mut [RecvMeta]) -> io::Result<usize>,
    ) -> io::Result<()> {
        let mut slots = self.slots.chunks_mut(SLOT_BYTES);
        let mut buffers: [_; BATCH_SIZE] =
            std::array::from_fn(|_| IoSliceMut::new(slots.next().unwrap_or_default()));
        self.filled = read(&mut buffers[..self.meta.len()], &mut self.meta)?;
        self.next = (0, 0);
        Ok(())
    }

    pub fn pop(&mut self) -> Option<(&[u8], &RecvMeta)> {
        let (slot, start) = self.next;
        let meta = self.meta[..self.filled].get(slot)?;
        let len = meta.len.min(SLOT_BYTES);
        let end = len.min(start + meta.stride.max(1));
        self.next = if end < len {
            (slot, end)
        } else {
            (slot + 1, 0)
        };
        Some((&self.slots[slot * SLOT_BYTES..][start..end], meta))
    }
}
