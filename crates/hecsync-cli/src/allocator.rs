//! The system's allocator, which counts only once `bench` has asked it to.
//!
//! Counting takes two atomic additions for each call, on counters that all threads share.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicBool, Ordering},
};

use hecsync_sim::bench::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;
static IS_COUNTING: AtomicBool = AtomicBool::new(false);

/// Counts from now on. Earlier allocations are missing, so only differences mean anything.
pub fn count() -> &'static StatsAlloc<System> {
    IS_COUNTING.store(true, Ordering::Relaxed);
    &INSTRUMENTED_SYSTEM
}

struct Allocator;

impl Allocator {
    fn with<R>(call: impl Fn(&dyn GlobalAlloc) -> R) -> R {
        if IS_COUNTING.load(Ordering::Relaxed) {
            call(&INSTRUMENTED_SYSTEM)
        } else {
            call(&System)
        }
    }
}

// SAFETY: each call goes unchanged to `System`, either directly or through `INSTRUMENTED_SYSTEM`,
// which only counts it. So either may free or grow what the other allocated, and what the caller
// promises us is what `System` needs.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        Self::with(|inner| unsafe { inner.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        Self::with(|inner| unsafe { inner.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        Self::with(|inner| unsafe { inner.realloc(pointer, layout, size) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        Self::with(|inner| unsafe { inner.dealloc(pointer, layout) });
    }
}
