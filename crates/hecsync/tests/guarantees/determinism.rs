//! G8: the same inputs give the same payloads at any thread count.

use hecsync::{Interest, Viewpoint};
use hecsync_sim::Conditions;

use crate::history::{Codec, History};
use crate::model::*;
use crate::support::*;

#[test]
fn g8_a_history_repeats_byte_for_byte() {
    for seed in 0..4 {
        let [one, four] = [1, 4].map(|threads| {
            let mut history = History::new(seed, on_threads(threads), Codec::Fastest);
            history.check_each_step();
            history.run();
            payloads(&mut history.sim)
        });
        assert!(one.len() > 100 && one == four, "seed {seed}");
    }
}

/// Large enough for every stage to run in parallel.
#[test]
fn g8_a_large_world_gives_the_same_payloads_on_one_two_and_five_threads() {
    let [one, two, five] = [1, 2, 5].map(|threads| {
        let interest = Interest::new().distance_2d(300.0, |p: &Position| [p.x, p.y]);
        let mut sim = Sim::new(
            protocol(),
            on_threads(threads).interest(interest).rate_control(false),
            1,
        );
        let entities = scatter(&mut sim, 25_000, 1000.0);
        (0..16).for_each(|_| _ = sim.connect(observer(), Conditions::default()));
        sim.run(2);
        for (peer, &eye) in sim.peers.iter_mut().zip(&entities) {
            sim.server
                .set_viewpoints(peer.connection, [Viewpoint::entity(eye).range(400.0)])
                .unwrap();
            peer.down.conditions = Conditions::rough();
            peer.down.start_log();
        }
        for &doomed in &entities[100..112] {
            jiggle(&mut sim, 3.0);
            sim.world.despawn(doomed).unwrap();
            sim.step();
        }
        payloads(&mut sim)
    });
    assert!(one.len() > 1000 && one == two && one == five);
}
