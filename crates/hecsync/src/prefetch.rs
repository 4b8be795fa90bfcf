//! Hints that memory will be read soon.
//!
//! A large world's blocks do not stay in the cache between ticks, and each is reached through a
//! few pointers, which the processor cannot predict. Waiting for them was most of a tick's time
//! on the `crowd` benchmark.

const LINE_BYTES: usize = 64;

/// Starts to load `value` into the cache.
#[inline(always)]
pub(crate) fn prefetch<T: ?Sized>(value: &T) {
    prefetch_bytes(value, size_of_val(value));
}

/// Starts to load `len` bytes from `start` on into the cache.
#[inline(always)]
pub(crate) fn prefetch_bytes<T: ?Sized>(start: *const T, len: usize) {
    let start = start.cast::<i8>();
    let (mut line, end) = (
        start.wrapping_sub(start.addr() % LINE_BYTES),
        start.wrapping_add(len),
    );
    while line < end {
        prefetch_line(line);
        line = line.wrapping_add(LINE_BYTES);
    }
}

/// Starts to load the cache line at `start`.
#[inline(always)]
pub(crate) fn prefetch_start<T>(start: *const T) {
    prefetch_line(start.cast());
}

/// Starts to load the cache line at `start`, and the next.
#[inline(always)]
pub(crate) fn prefetch_line_pair<T>(start: *const T) {
    prefetch_line(start.cast());
    prefetch_line(start.cast::<i8>().wrapping_add(LINE_BYTES));
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
#[allow(unsafe_code, unused_unsafe)]
fn prefetch_line(line: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and a prefetch of any address neither faults nor
    // changes what the program computes.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(line) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: *const i8) {}
