//! The server asks what a client saw.

use std::collections::BTreeMap;

use hecsync::hecs::Entity;
use hecsync::prediction::InputStatus;
use hecsync::rewind::{Rewind, Rewindable};
use hecsync::*;

use super::game::*;

fn rewind(sim: &Sim) -> Rewind<'_, X> {
    sim.server
        .rewind(&sim.world, sim.peers[0].connection)
        .unwrap()
}

fn target(sim: &mut Sim, x: f64) -> Entity {
    sim.world.spawn((Replicated::new(), X(x), Rewindable))
}

/// Moves the target along `path`. For each tick whose input came: what was drawn of the target when
/// that was made, and what `ask` answers on the server, given the target's own drawn tick.
fn compare(
    sim: &mut Sim,
    target: Entity,
    path: impl Fn(u64) -> f64,
    ask: impl Fn(Rewind<'_, X>, f64) -> Option<X>,
) -> Vec<(f64, f64)> {
    let (mut screens, mut pairs) = (BTreeMap::new(), Vec::new());
    for round in 0..400 {
        sim.server.step_with(&mut sim.world, &mut sim.game);
        let tick = sim.server.current_tick() + 1;
        let has_come = sim
            .server
            .input::<Controls>(sim.peers[0].connection)
            .unwrap()
            .1
            == InputStatus::Received;
        if let Some(&Some((x, at))) = screens.get(&tick).filter(|_| has_come && round > 150) {
            pairs.push((x, ask(rewind(sim), at).unwrap().0));
        }
        set(&mut sim.world, target, X(path(tick)));
        sim.tick();
        for _ in 0..3 {
            let drawn = sim
                .replica(0, target)
                .and_then(|replica| sim.peers[0].world.get::<&Drawn<X>>(replica).ok());
            let shown = drawn.map(|drawn| (drawn.0, drawn.tick()));
            sim.frame(ms(1000) / 90);
            screens.entry(predicted_tick(sim)).or_insert(shown);
        }
    }
    assert!(pairs.len() > 200);
    pairs
}

#[test]
fn n22_the_server_finds_what_was_drawn() {
    for (link, share) in links().into_iter().zip([1.0, 0.98, 0.9]) {
        let mut sim = start(link);
        let target = target(&mut sim, 0.0);
        let pairs = compare(
            &mut sim,
            target,
            |tick| (tick as f64 / 15.0).sin() * 3.003,
            |seen, _| seen.get(target),
        );
        let near = pairs
            .iter()
            .filter(|(drawn, found)| (drawn - found).abs() <= 0.01)
            .count();
        assert!(
            near as f64 >= share * pairs.len() as f64,
            "{near} of {}",
            pairs.len()
        );
    }
}

#[test]
fn n23_a_teleport_is_not_blended() {
    for link in links() {
        let mut sim = start(link);
        let target = target(&mut sim, 0.0);
        let pairs = compare(
            &mut sim,
            target,
            |tick| (tick / 7 % 2 * 100) as f64,
            |seen, _| seen.get(target),
        );
        assert!(
            pairs
                .iter()
                .all(|&(_, found)| found == 0.0 || found == 100.0)
        );
    }
}

#[test]
fn n23_a_claim_is_capped_kept_near_the_round_trip_and_never_goes_back() {
    let behind = |sim: &Sim| sim.server.current_tick() as f64 - rewind(sim).tick();
    for link in links() {
        let mut sim = start_with(
            ServerSettings::default().max_rewind(ms(100)),
            ClientSettings::default(),
            link,
        );
        assert!(rewind(&sim).is_clamped() && (behind(&sim) - 3.0).abs() < 1e-9);
        assert_eq!(rewind(&sim).at(0.0).tick(), rewind(&sim).tick());
        assert!(rewind(&sim).at(f64::NAN).is_clamped() && rewind(&sim).at(1e30).is_clamped());

        sim = start_with(
            ServerSettings::default().max_rewind(ms(2000)),
            ClientSettings::default(),
            link,
        );
        let (honest, mut last) = (behind(&sim), rewind(&sim).tick());
        assert!(!rewind(&sim).is_clamped());
        // All at once, it claims to draw a second in the past.
        sim.peers[0].interpolator = Some(Interpolator::new(
            ClockSettings::default().delay(ms(1000), ms(1000)),
        ));
        for _ in 0..90 {
            sim.step();
            let before = std::mem::replace(&mut last, rewind(&sim).tick());
            assert!(before <= last + 1e-9);
            assert!(behind(&sim) < honest + 11.0);
        }
        assert!(rewind(&sim).is_clamped());
    }
}

#[test]
fn n23_n24_it_leaves_out_the_shooter_the_unseen_the_despawned_and_those_without_history() {
    for link in links() {
        let interest = Interest::new().distance_2d(20.0, |x: &X| [x.0, 0.0]);
        let mut sim = start_with(
            ServerSettings::default().interest(interest),
            ClientSettings::default(),
            link,
        );
        let [stays, leaves, comes, dies, _far] =
            [1.0, 2.0, 50.0, 3.0, 60.0].map(|x| target(&mut sim, x));
        let shooter = player(&sim, 0);
        let plain = sim.world.spawn((Replicated::new(), X(4.0)));
        set(&mut sim.world, shooter, Rewindable);
        sim.run(30);
        set(&mut sim.world, leaves, X(70.0));
        set(&mut sim.world, comes, X(5.0));
        sim.world.despawn(dies).unwrap();
        let successor = target(&mut sim, 6.0);
        sim.run(2);
        let mut seen = Vec::from_iter(rewind(&sim).iter());
        seen.sort_by(|a, b| a.1.0.total_cmp(&b.1.0));
        assert_eq!(seen, [(stays, X(1.0)), (leaves, X(2.0))]);
        assert!(
            [shooter, plain, comes, dies, successor]
                .iter()
                .all(|&entity| rewind(&sim).get(entity).is_none())
        );
        assert_eq!(get::<X>(&sim.world, leaves), X(70.0));
    }
}

#[test]
fn n24_a_component_without_history_is_an_error_that_names_the_setting() {
    let mut sim = Sim::new(
        Protocol::builder().component::<X>().build().unwrap(),
        ServerSettings::default(),
        1,
    );
    sim.connect(ClientSettings::default(), clean());
    sim.run(10);
    let error = sim
        .server
        .rewind::<X>(&sim.world, sim.peers[0].connection)
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "component `X` needs `ComponentSettings::rewound` for this"
    );
}

#[test]
fn n25_a_target_with_a_lag_of_its_own_is_found_at_the_time_that_the_shot_names() {
    for link in links() {
        let errors = [false, true].map(|is_named| {
            let mut sim = start_with(
                ServerSettings::default().max_rewind(ms(1500)),
                ClientSettings::default(),
                link,
            );
            let target = target(&mut sim, 0.0);
            set(&mut sim.world, target, Scope::new().every(10));
            let ask = |seen: Rewind<'_, X>, tick| {
                if is_named {
                    seen.at(tick).get(target)
                } else {
                    seen.get(target)
                }
            };
            let mut errors = Vec::from_iter(
                compare(&mut sim, target, |tick| tick as f64 * 0.2, ask)
                    .iter()
                    .map(|(drawn, found)| (drawn - found).abs()),
            );
            errors.sort_by(f64::total_cmp);
            errors[errors.len() * 3 / 4]
        });
        assert!(errors[0] > 0.5 && errors[1] < 0.01, "{errors:?}");
    }
}
