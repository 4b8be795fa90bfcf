//! Measures of the whole process, which mean something only in a test that runs alone.

use std::alloc::System;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const ALONE: &str = "HECSYNC_TEST_ALONE";

/// Runs the calling test again in a process of its own, where `body` runs.
pub fn alone(body: impl FnOnce()) {
    if env::var_os(ALONE).is_some() {
        wait_for_runner();
        return body();
    }
    let name = thread::current()
        .name()
        .expect("a test's thread has its name")
        .to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command
        .args([&name, "--exact", "--nocapture"])
        .env(ALONE, "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    print!("{text}{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && text.contains("1 passed"));
}

/// The test runner's thread allocates after it has started a test, and then sleeps until the end.
/// Only Linux tells when that is.
fn wait_for_runner() {
    let is_awake = |_: &u32| {
        std::fs::read_to_string("/proc/self/stat").is_ok_and(|stat| !stat.contains(") S "))
    };
    for _ in (0..1_000).take_while(is_awake) {
        thread::sleep(Duration::from_millis(1));
    }
}

pub fn heap_bytes() -> isize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

/// All that was ever allocated, whether or not it is still held.
pub fn allocated_bytes() -> usize {
    ALLOCATOR.stats().bytes_allocated
}

pub fn allocations() -> usize {
    let stats = ALLOCATOR.stats();
    stats.allocations + stats.reallocations
}

#[cfg(target_os = "linux")]
pub fn network_threads() -> usize {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|name| name.trim() == "hecsync-udp").count()
}
