//! Pitfall F14. It has a process of its own, as it counts the whole heap.

use std::alloc::System;
use std::time::Duration;

use hecsync::hecs::World;
use hecsync::{Protocol, Replicate, Replicated, Server, ServerSettings, SyncList};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[derive(Replicate)]
struct Log(SyncList<u64>);

#[test]
fn f14_a_list_that_changes_unobserved_for_an_hour_leaves_the_heap_flat() {
    let protocol = Protocol::builder().component::<Log>().build().unwrap();
    let (mut server, mut world) = (
        Server::new(protocol, ServerSettings::default()),
        World::new(),
    );
    let entity = world.spawn((Replicated::new(), Log((0..50).collect())));
    let minutes = (0..60).map(|minute| {
        for tick in minute * 1800..(minute + 1) * 1800 {
            let log = world.query_one_mut::<&mut Log>(entity).unwrap();
            log.0.remove(0);
            log.0.push(tick);
            server.tick(Duration::from_secs(tick) / 30, &mut world);
        }
        HEAP.stats().bytes_allocated - HEAP.stats().bytes_deallocated
    });
    let heap: Vec<_> = minutes.collect();
    let (early, late) = heap.split_at(10);
    assert!(
        *late.iter().max().unwrap() < early.iter().max().unwrap() + (32 << 10),
        "{heap:?}"
    );
}
