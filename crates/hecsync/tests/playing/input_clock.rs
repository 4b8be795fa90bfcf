//! The client steers its lead.

use hecsync_sim::Conditions;

use super::game::*;

/// The margins of 150 ticks, in order.
fn margins(sim: &mut Sim) -> Vec<i64> {
    let mut margins = Vec::from_iter((0..150).map(|_| {
        sim.step();
        input_stats(sim).margin_ticks
    }));
    margins.sort_unstable();
    margins
}

#[test]
fn n5_the_margin_is_two_ticks_also_with_no_latency_and_more_under_jitter() {
    for delay in [0, 20, 60, 200] {
        let mut sim = start((Conditions::default().delay(ms(delay)), 1));
        sim.run(60);
        let margins = margins(&mut sim);
        assert!(
            margins[0] == 2 && margins[149] <= 3,
            "{delay} ms: {margins:?}"
        );
        assert!(predicted_tick(&sim) > sim.server.current_tick());
    }
    let mut sim = start((Conditions::rough().jitter(ms(150)), 1));
    sim.run(90);
    let margins = margins(&mut sim);
    assert!(margins[75] >= 3 && margins[15] >= 2, "{margins:?}");
}

#[test]
fn n5_a_small_error_is_steered_away_and_a_large_one_jumped() {
    for ((link, seed), (delay, jumps)) in links()
        .into_iter()
        .flat_map(|link| [(link, (170, 0)), (link, (600, 1))])
    {
        let mut sim = start((link, seed));
        for link in [link.delay(ms(delay)), link] {
            sim.peers[0].up.conditions = link;
            let before = sim.peers[0].client.prediction_stats().jumps;
            for _ in 0..8 {
                let tick = predicted_tick(&sim);
                let jumps = sim.peers[0].client.prediction_stats().jumps;
                sim.run(30);
                let has_jumped = sim.peers[0].client.prediction_stats().jumps > before.min(jumps);
                assert!(has_jumped || (26..=34).contains(&(predicted_tick(&sim) - tick)));
            }
            assert_eq!(
                (sim.peers[0].client.prediction_stats().jumps - before).min(1),
                jumps,
                "seed {seed}"
            );
            assert!(
                (2..=5).contains(&margins(&mut sim)[75]),
                "seed {seed}, {delay} ms"
            );
        }
    }
}

#[test]
fn n15_prediction_stops_a_second_ahead_of_a_silent_server_and_recovers() {
    for link in links() {
        let mut sim = start(link);
        controls(&mut sim).walk = 1;
        (0..90).for_each(|_| sim.wait());
        assert!((25..=30).contains(&(predicted_tick(&sim) - sim.server.current_tick())));
        sim.run(150);
        assert!((2..=5).contains(&margins(&mut sim)[75]));

        sim.peers[0].stalled = true;
        sim.run(120);
        sim.peers[0].stalled = false;
        let before = sim.peers[0].client.prediction_stats().replayed_ticks;
        sim.run(2);
        assert!(sim.peers[0].client.prediction_stats().replayed_ticks - before <= 4 * 30);
        controls(&mut sim).walk = 0;
        sim.run(120);
        assert_eq!(
            get::<X>(&sim.peers[0].world, me(&sim)),
            get::<X>(&sim.world, player(&sim, 0))
        );
    }
}
