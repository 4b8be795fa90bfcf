//! `Bench` takes every delivery, view and codec.

use std::time::Duration;

use hecsync::{hecs::World, *};
use hecsync_sim::bench::{Bench, Report, Scenario};

/// As of another crate: it does not implement `Replicate`.
struct Point([f32; 2]);

#[derive(Replicate)]
struct WirePoint(#[replicate(step = 0.01)] [f32; 2]);

impl Codec for WirePoint {
    type Value = Point;
    type Wire = Self;

    fn to_wire(point: &Point) -> Self {
        Self(point.0)
    }

    fn from_wire(wire: Self) -> Point {
        Point(wire.0)
    }
}

/// A row of 2,000 points a metre apart, which observers see from its start.
struct Row(fastrand::Rng);

impl Scenario for Row {
    fn step(&mut self, world: &mut World) {
        if world.is_empty() {
            world.spawn_batch((0..2000).map(|x| (Replicated::new(), Point([x as f32, 0.0]))));
        }
        for point in world.query_mut::<&mut Point>() {
            point.0[1] = self.0.f32();
        }
    }

    fn viewpoints(&self, _: usize) -> Vec<Viewpoint> {
        vec![Viewpoint::at([0.0; 3])]
    }
}

fn run(tolerance: f32, settings: impl FnOnce(Bench) -> Bench) -> Report {
    let protocol = Protocol::builder().component_with(ComponentSettings::with_codec::<WirePoint>());
    let bench = Bench::new(protocol.build().unwrap())
        .observers(3)
        .warm_up(20)
        .ticks(30);
    let is_near =
        move |a: &Point, b: &Point| (0..2).all(|axis| (a.0[axis] - b.0[axis]).abs() <= tolerance);
    settings(bench.check_foreign(is_near))
        .run(Row(fastrand::Rng::with_seed(1)))
        .unwrap()
}

#[track_caller]
fn bytes(settings: impl FnOnce(Bench) -> Bench) -> f64 {
    let report = run(0.006, settings);
    assert_eq!(report.failure, None);
    report.bytes_per_observer_tick
}

#[test]
fn f69_each_delivery_of_a_component_with_a_codec_is_measured_and_checked() {
    let every_tick = bytes(|bench| bench.delivery(Delivery::EveryTick));
    for delivery in [
        Delivery::EveryNth(5),
        Delivery::Dashboard(Duration::from_millis(160)),
    ] {
        let share = bytes(|bench| bench.delivery(delivery)) / every_tick;
        assert!((0.1..0.3).contains(&share), "{delivery:?}: {share}");
        assert!(!run(0.001, |bench| bench.delivery(delivery)).is_verified());
    }
}

#[test]
fn any_policy_and_bands_are_measured_and_checked() {
    let within = |range| Interest::new().distance_2d(range, |point: &Point| point.0);
    let all = bytes(|bench| bench.interest(within(5000.0)));
    let tenth = bytes(|bench| bench.interest(within(200.0))) / all;
    let grid =
        bytes(|bench| bench.interest(Interest::new().grid(100.0, |point: &Point| point.0))) / all;
    let banded = bytes(|bench| {
        bench
            .interest(within(5000.0))
            .bands(Bands::new().beyond(200.0, 10))
    }) / all;
    assert!(
        [tenth, grid]
            .iter()
            .all(|share| (0.08..0.15).contains(share)),
        "{tenth} {grid}"
    );
    assert!((0.15..0.3).contains(&banded), "{banded}");
    assert!(!run(0.001, |bench| bench.interest(within(200.0))).is_verified());
}
