use std::f64::consts::{FRAC_PI_2, PI};

use hecsync::hecs::{Entity, World};
use hecsync::*;

use super::rig::{FRAME_RATE, Position, Rig, link};

/// The drawn tick and x of each frame, while one entity follows `path`.
fn follow(rig: &mut Rig, seconds: f64, path: impl Fn(u64) -> f64) -> (Entity, Vec<(f64, f64)>) {
    let existing = rig.world.iter().next().map(|entity| entity.entity());
    let entity =
        existing.unwrap_or_else(|| rig.world.spawn((Replicated::new(), Position::at(0.0))));
    let frames = (0..(seconds * FRAME_RATE) as u32).filter_map(|_| {
        rig.frame(|world, tick| {
            *world.get::<&mut Position>(entity).unwrap() = Position::at(path(tick))
        });
        Some((rig.clock().draw_tick()?, rig.drawn(entity)?.0[0]))
    });
    (entity, frames.collect())
}

#[test]
fn g2_drawn_values_follow_the_path_and_replicated_ones_stay_exact() {
    let mut rig = Rig::new(20.0, link(60, 20, 0.05));
    follow(&mut rig, 3.0, |tick| tick as f64);
    let (entity, frames) = follow(&mut rig, 5.0, |tick| tick as f64);
    assert!(frames.len() > 700 && frames.iter().all(|(tick, x)| (tick - x).abs() < 0.01));
    let replica = rig.replica(entity).unwrap();
    let exact = Position::at(rig.client.entity_tick(replica).unwrap() as f64);
    assert_eq!(*rig.copy.get::<&Position>(replica).unwrap(), exact);
    assert_ne!(rig.drawn(entity), Some(exact));
}

#[test]
fn an_entity_neither_starts_early_nor_overshoots_its_stop() {
    let mut rig = Rig::new(20.0, link(60, 20, 0.0));
    let (_, frames) = follow(&mut rig, 10.0, |tick| tick.clamp(100, 140) as f64 - 100.0);
    assert_eq!(frames.last().unwrap().1, 40.0);
    for (tick, x) in frames {
        assert!(
            (tick.clamp(100.0, 140.0) - 100.0 - x).abs() < 0.01,
            "{x} at {tick}"
        );
    }
}

#[test]
fn f6_a_teleport_snaps() {
    let mut rig = Rig::new(20.0, link(60, 20, 0.1));
    let (_, frames) = follow(&mut rig, 6.0, |tick| (tick / 30 * 1000 + tick) as f64);
    assert!(frames.last().unwrap().1 > 3000.0);
    assert!(frames.iter().all(|(_, x)| x % 1000.0 < 125.0));
}

#[test]
fn extrapolation_is_bounded() {
    let mut rig = Rig::new(20.0, link(60, 0, 0.0));
    follow(&mut rig, 3.0, |tick| tick as f64);
    rig.down.conditions = link(60, 0, 1.0);
    let (entity, frames) = follow(&mut rig, 3.0, |tick| tick as f64);
    let newest = rig.client.newest_tick().unwrap().0 as f64;
    assert!(
        (frames.last().unwrap().1 - (newest + 2.0)).abs() < 0.01,
        "100 ms is two ticks"
    );
    assert!(
        rig.copy
            .get::<&Drawn<Position>>(rig.replica(entity).unwrap())
            .unwrap()
            .is_extrapolated()
    );
}

fn assert_even(frames: &[(f64, f64)], rate: f64) {
    assert!(frames.len() > 100);
    for pair in frames.windows(2) {
        let speed = (pair[1].1 - pair[0].1) * FRAME_RATE / rate;
        assert!((0.5..1.5).contains(&speed), "speed {speed} at {pair:?}");
    }
}

#[test]
fn rare_snapshots_are_drawn_at_an_even_speed() {
    let settings = ClientSettings::default().delivery(Delivery::EveryNth(10));
    let mut rig = Rig::with(
        30.0,
        link(60, 20, 0.0),
        settings,
        ComponentSettings::new(),
        1,
    );
    follow(&mut rig, 8.0, |tick| tick as f64);
    assert_even(&follow(&mut rig, 5.0, |tick| tick as f64).1, 30.0);
}

#[test]
fn a_component_that_is_sent_rarely_is_drawn_at_an_even_speed() {
    let position = ComponentSettings::new().every(10);
    let mut rig = Rig::with(
        30.0,
        link(60, 20, 0.0),
        ClientSettings::default(),
        position,
        1,
    );
    follow(&mut rig, 8.0, |tick| tick as f64);
    assert_even(&follow(&mut rig, 5.0, |tick| tick as f64).1, 30.0);
}

#[test]
fn v11_an_owners_own_value_is_drawn_as_it_is() {
    let position = ComponentSettings::new().owner_writes();
    let mut rig = Rig::with(
        20.0,
        link(60, 0, 0.0),
        ClientSettings::default(),
        position,
        1,
    );
    let entity = rig.world.spawn((Replicated::new(), Position::at(0.0)));
    rig.run(1.0, |_, _| {});
    rig.server
        .set_owner(&rig.world, entity, Some(rig.connection))
        .unwrap();
    rig.run(1.0, |_, _| {});
    for x in (0..100).map(|step| f64::from(step) * 0.0123) {
        *rig.copy
            .get::<&mut Position>(rig.replica(entity).unwrap())
            .unwrap() = Position::at(x);
        rig.frame(|_, _| {});
        assert_eq!(rig.drawn(entity), Some(Position::at(x)));
    }
}

#[test]
fn the_drawn_value_goes_with_its_component() {
    let mut rig = Rig::new(20.0, link(60, 0, 0.0));
    let (entity, _) = follow(&mut rig, 1.0, |_| 3.0);
    assert_eq!(rig.drawn(entity), Some(Position::at(3.0)));
    rig.world.remove_one::<Position>(entity).unwrap();
    rig.run(1.0, |_: &mut World, _| {});
    assert!(rig.replica(entity).is_some() && rig.drawn(entity).is_none());
}

#[test]
fn angles_and_quaternions_take_the_short_way() {
    assert!((lerp_angle(PI - 0.1, 0.1 - PI, 0.5) - PI).abs() < 1e-12);
    assert!((lerp_angle(0.1, 2.0 * PI - 0.1, 0.75) + 0.05).abs() < 1e-12);
    let about_z = |angle: f64| {
        [
            0.0,
            0.0,
            (angle / 2.0).sin() as f32,
            (angle / 2.0).cos() as f32,
        ]
    };
    for t in [0.0, 0.25, 1.0, 1.5] {
        let turned = slerp(about_z(0.0), about_z(3.0 * FRAC_PI_2), t);
        assert!(
            turned
                .iter()
                .zip(about_z(-FRAC_PI_2 * t))
                .all(|(a, b)| (a - b).abs() < 1e-6),
            "{t}"
        );
    }
}
