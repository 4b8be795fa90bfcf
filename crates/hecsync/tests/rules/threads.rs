//! A tick beside a game that keeps its own `rayon` pool busy.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use hecsync::hecs::World;
use hecsync::{Replicated, Server, ServerSettings};

use super::game::{self, Health};

/// Ticks while each other worker of the caller's pool, and one more job, waits for the world.
fn tick_under_the_worlds_lock() {
    let mut server = Server::new(
        game::protocol(),
        ServerSettings::default().always_parallel(),
    );
    let world = Arc::new(Mutex::new(World::new()));
    let mut guard = world.lock().unwrap();
    (0..2000).for_each(|n| _ = guard.spawn((Replicated::new(), Health(n))));
    for _ in 0..=rayon::current_num_threads() {
        let world = world.clone();
        rayon::spawn(move || _ = world.lock().unwrap().spawn(()));
    }
    for tick in 0..20 {
        server.tick(Duration::from_millis(33) * tick, &mut guard);
    }
    assert_eq!(server.stats().entities, 2000);
}

#[test]
fn f54_a_tick_never_waits_for_the_games_jobs() {
    for is_worker in [false, true] {
        let (done, finished) = mpsc::channel();
        std::thread::spawn(move || {
            if is_worker {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build();
                pool.unwrap().install(tick_under_the_worlds_lock);
            } else {
                tick_under_the_worlds_lock();
            }
            done.send(())
        });
        // Only a deadlock takes this long.
        assert_eq!(finished.recv_timeout(Duration::from_secs(120)), Ok(()));
    }
}
