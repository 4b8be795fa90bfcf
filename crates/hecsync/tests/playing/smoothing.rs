//! How predicted entities are drawn.

use std::time::Duration;

use hecsync::*;

use super::game::*;

#[test]
fn n19_between_ticks_a_predicted_walker_is_drawn_at_an_even_speed() {
    for link in links().into_iter().take(2) {
        let mut sim = start(link);
        controls(&mut sim).walk = 1;
        sim.run(20);
        let mut last = drawn(&sim.peers[0], me(&sim)).unwrap();
        for _ in 0..100 {
            step_by_frames(&mut sim, |sim| {
                let x = drawn(&sim.peers[0], me(sim)).unwrap();
                let simulated = get::<X>(&sim.peers[0].world, me(sim)).0;
                assert!((0.044..0.056).contains(&(x - std::mem::replace(&mut last, x))));
                assert!((simulated - 0.201..=simulated).contains(&x));
            });
        }
    }
}

#[test]
fn n19_a_correction_is_simulated_at_once_and_drawn_over_time_unless_it_is_a_teleport() {
    for link in links() {
        for (metres, frames_per_tick, left) in [(2.0, 2, 0.63), (2.0, 16, 0.63), (50.0, 2, 0.0)] {
            let mut sim = start(link);
            let frame = Duration::from_secs(1) / 30 / frames_per_tick;
            sim.world.get::<&mut X>(player(&sim, 0)).unwrap().0 = metres;
            let mut offsets = Vec::new();
            for number in 0..60 * frames_per_tick {
                if number % frames_per_tick == 0 {
                    sim.tick();
                }
                sim.frame(frame);
                if get::<X>(&sim.peers[0].world, me(&sim)).0 == metres {
                    offsets.push(metres - drawn(&sim.peers[0], me(&sim)).unwrap());
                }
            }
            // That is 133 ms, or five thirds of a half-life.
            let offset = offsets[4 * frames_per_tick as usize - 1];
            assert!(
                (offset - left).abs() < 0.01 && offsets.last() == Some(&0.0),
                "{offset}"
            );
        }
    }
}

#[test]
fn n20_both_owners_blend_between_the_predicted_and_the_interpolated_time() {
    for link in links() {
        let mut sim = start(link);
        let other = join(&mut sim, ClientSettings::default(), link.0);
        let ball = sim.world.spawn((Replicated::new(), X(0.0), Ball));
        sim.server
            .set_owner(&sim.world, ball, Some(sim.peers[0].connection))
            .unwrap();
        sim.run(60);
        sim.server
            .set_owner(&sim.world, ball, Some(sim.peers[other].connection))
            .unwrap();
        let both = |sim: &Sim| {
            [0, other]
                .map(|peer| drawn(&sim.peers[peer], sim.replica(peer, ball).unwrap()).unwrap())
        };
        let (before, mut last) = (both(&sim), both(&sim));
        for _ in 0..60 {
            step_by_frames(&mut sim, |sim| {
                let now = both(sim);
                assert!(
                    [0, 1]
                        .iter()
                        .all(|&peer| (now[peer] - last[peer]).abs() < 1.5),
                    "{last:?} to {now:?}"
                );
                last = now;
            });
        }
        assert!(before[0] > before[1] + 5.0 && last[1] > last[0] + 5.0);
    }
}
