//! The round trip in the statistics.

use hecsync::ServerSettings;
use hecsync_sim::Conditions;

use crate::support::*;

#[test]
fn f89_both_ends_follow_the_link_while_the_client_only_listens() {
    for (seed, is_moving) in (0..6).zip([true, false].into_iter().cycle()) {
        let mut sim = start(
            ServerSettings::default(),
            None,
            (Conditions::default(), seed),
        );
        scatter(&mut sim, 20, 10.0);
        for (delay, jitter, loss) in [
            (4, 0, 0.0),
            (200, 0, 0.0),
            (40, 30, 0.0),
            (15, 2, 0.1),
            (900, 0, 0.0),
        ] {
            let link = Conditions::default()
                .delay(ms(delay))
                .jitter(ms(jitter))
                .loss(loss);
            (sim.peers[0].down.conditions, sim.peers[0].up.conditions) = (link, link);
            let mut sums = [0.0; 2];
            // Six seconds to follow, and ten to measure.
            for tick in 0..480 {
                if is_moving {
                    jiggle(&mut sim, 1.0);
                }
                sim.step();
                let server = sim
                    .server
                    .connection_stats(sim.peers[0].connection)
                    .unwrap()
                    .link;
                for (sum, stats) in sums.iter_mut().zip([sim.peers[0].client.stats(), server]) {
                    *sum += if tick < 180 {
                        0.0
                    } else {
                        stats.round_trip.as_secs_f64() * 1e3 / 300.0
                    };
                }
            }
            let truth = (2 * delay + jitter) as f64;
            assert!(
                sums.iter().all(|mean| (mean / truth - 1.0).abs() < 0.1),
                "seed {seed}: {sums:?} on a link of {truth} ms"
            );
        }
    }
}

#[test]
fn f89_on_a_steady_link_measuring_costs_nothing() {
    let mut sim = start(
        ServerSettings::default(),
        None,
        (Conditions::default().delay(ms(30)), 0),
    );
    scatter(&mut sim, 5, 10.0);
    for tick in 0..390 {
        if tick == 90 {
            sim.peers[0].down.start_log();
        }
        jiggle(&mut sim, 1.0);
        sim.step();
    }
    let others = payloads(&mut sim)
        .iter()
        .filter(|bytes| bytes[0] % 2 == 0)
        .count();
    assert_eq!(others, 0);
}
