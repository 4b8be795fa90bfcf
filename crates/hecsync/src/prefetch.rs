//! Hints that memory will be read soon.
//!
//! A large world's blocks do not stay in the cache between ticks, and each is reached through a
//! few pointers, which the processor cannot predict. Waiting for them was most of a tick's time
//! on the `crowd` benchmark.

const LINE_BYTES: usize = 64;

/// Starts to load `value` into the cache.
#[inline(always)]
pub(crate) fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<i8>();
    let skew = start.addr() % LINE_BYTES;
    for offset in (0..size_of_val(value) + skew).step_by(LINE_BYTES) {
        prefetch_line(start.wrapping_sub(skew).wrapping_add(offset));
    }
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
