//! Buffers that are kept between frames, so that a steady one allocates nothing.

/// A buffer with room for this many items is always kept.
const ALWAYS_KEPT: usize = 4096;

/// Empties a buffer. It gets room to spare if its last use nearly filled it, and gives back what a
/// burst left it with.
pub(crate) fn clear_and_trim<T>(buffer: &mut Vec<T>) {
    let (used, ample) = (buffer.len(), (4 * buffer.len()).max(ALWAYS_KEPT));
    buffer.clear();
    if buffer.capacity() > 2 * ample {
        buffer.shrink_to(ample);
    } else if buffer.capacity() < 2 * used && used <= ALWAYS_KEPT {
        buffer.reserve((4 * used).max(ALWAYS_KEPT / 4));
    }
}

/// Empties a buffer for items of another type with the same size, such as other borrows.
pub(crate) fn recycle<T, U>(mut buffer: Vec<T>) -> Vec<U> {
    buffer.clear();
    // The standard library collects into the memory that the iterator came from.
    buffer.into_iter().filter_map(|_| None).collect()
}
