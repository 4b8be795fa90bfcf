//! The send rate follows the link.

mod bottleneck;
mod cell;
mod flow;
mod matrix;
mod paths;
mod reno;

use std::time::Duration;

use hecsync::ServerSettings;
use hecsync_sim::Conditions;

use crate::support::*;

/// 1 Mbit/s.
const BOTTLENECK: u32 = 125_000;

/// A world that needs about five times the bottleneck.
fn overloaded(link: Conditions, seed: u64) -> Sim {
    let mut sim = start(ServerSettings::default(), None, (link, seed));
    scatter(&mut sim, 7000, 400.0);
    sim
}

/// The bytes a second that were offered and delivered, and the longest queueing delay.
fn run(sim: &mut Sim, seconds: u32) -> (u64, u64, Duration) {
    let (offered, delivered) = (
        sim.peers[0].down.bytes_offered(),
        sim.peers[0].down.bytes_delivered(),
    );
    let mut queue = Duration::ZERO;
    for _ in 0..30 * seconds {
        jiggle(sim, 8.0);
        let tick_at = sim.now;
        sim.step();
        queue = queue.max(sim.peers[0].down.queueing_delay(tick_at));
        sim.peers[0].events.clear();
    }
    let (down, seconds) = (&sim.peers[0].down, u64::from(seconds));
    (
        (down.bytes_offered() - offered) / seconds,
        (down.bytes_delivered() - delivered) / seconds,
        queue,
    )
}

#[test]
fn a_deep_queue_stays_short_the_link_stays_used_and_the_rate_recovers() {
    for delay in [5, 25, 80] {
        let open = Conditions::default().delay(ms(delay));
        let mut sim = overloaded(open, delay);
        run(&mut sim, 3);
        let (wanted, ..) = run(&mut sim, 1);
        assert!(wanted > u64::from(BOTTLENECK) * 4);
        sim.peers[0].down.conditions = open.bottleneck(BOTTLENECK, Duration::from_secs(10));
        run(&mut sim, 5);
        let (_, delivered, queue) = run(&mut sim, 40);
        sim.peers[0].down.conditions = open;
        run(&mut sim, 4);
        let (recovered, ..) = run(&mut sim, 1);
        println!(
            "{delay} ms: {delivered} B/s, queue {queue:?}, {recovered} of {wanted} B/s in the fifth second"
        );
        assert!(delivered * 10 >= u64::from(BOTTLENECK) * 7 && queue < ms(100));
        assert!(recovered * 10 >= wanted * 9);
    }
}

#[test]
fn random_loss_and_jitter_do_not_collapse_the_rate() {
    for loss in [0.1, 0.4] {
        let mut sim = overloaded(
            Conditions::default()
                .delay(ms(30))
                .jitter(ms(40))
                .loss(loss),
            1,
        );
        run(&mut sim, 5);
        let (offered, ..) = run(&mut sim, 10);
        assert!(
            offered > u64::from(BOTTLENECK) * 4,
            "{offered} B/s at {loss}"
        );
    }
}

#[test]
fn a_shallow_queue_is_not_flooded() {
    let mut sim = overloaded(
        Conditions::default()
            .delay(ms(25))
            .bottleneck(BOTTLENECK, ms(25)),
        1,
    );
    run(&mut sim, 5);
    let (offered, delivered, _) = run(&mut sim, 10);
    println!("{offered} B/s offered, {delivered} delivered");
    assert!(offered < delivered * 3 && delivered * 2 > u64::from(BOTTLENECK));
}
