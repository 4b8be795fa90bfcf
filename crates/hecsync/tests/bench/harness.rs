//! The harness measures what it says, and its check can fail.

use hecsync::{Protocol, Replicate, Replicated, hecs::World};
use hecsync_sim::{
    bench::{self, Bench, Link, Options},
    workload::Workload,
};

#[derive(Replicate, PartialEq)]
struct Pair(#[replicate(step = 0.5)] [f32; 2]);

fn pairs() -> Bench {
    Bench::new(Protocol::builder().component::<Pair>().build().unwrap())
        .warm_up(10)
        .ticks(20)
}

/// Each of 100 entities takes one of 256 values at random, so a tick holds 800 bits of news.
fn noise() -> impl FnMut(&mut World) {
    let mut rng = fastrand::Rng::with_seed(1);
    move |world| {
        if world.is_empty() {
            world.spawn_batch((0..100).map(|_| (Replicated::new(), Pair([0.1; 2]))));
        }
        for pair in world.query_mut::<&mut Pair>() {
            pair.0[0] = f32::from(rng.u8(..)) / 2.0;
        }
    }
}

fn is_near(original: &Pair, copy: &Pair) -> bool {
    (0..2).all(|axis| (original.0[axis] - copy.0[axis]).abs() <= 0.25)
}

#[test]
fn the_figures_agree_with_what_the_motion_holds() {
    let report = pairs().check(is_near).observers(5).run(noise()).unwrap();
    assert!(report.is_verified());
    assert!((8.0..12.0).contains(&report.bits_per_entity), "{report:?}");
    assert_eq!(report.bits_per_field, report.bits_per_entity / 2.0);
    let headers = report.bytes_per_observer_tick - report.bits_per_entity * 100.0 / 8.0;
    assert!((24.0..=33.0).contains(&headers), "{report:?}");
    assert_eq!((report.ticks, report.worst_staleness_ticks), (20, 0));
}

#[test]
fn a_copy_that_fails_its_check_is_not_verified() {
    let report = pairs().check(Pair::eq).run(noise()).unwrap();
    assert!(report.failure.unwrap().contains("`Pair` of entity"));
}

#[test]
fn a_component_without_a_check_is_refused() {
    let error = pairs().run(noise()).unwrap_err();
    assert_eq!(error.to_string(), "component `Pair` has no check");
}

#[test]
fn loss_shows_as_staleness_and_every_observer_is_then_real() {
    let bench = pairs()
        .check(is_near)
        .observers(5)
        .link(Link::default().loss(0.3));
    let report = bench.run(noise()).unwrap();
    assert!(
        report.is_verified() && report.staleness_ticks > 0.1,
        "{report:?}"
    );
    assert_eq!(report.real_clients, 5);
}

#[test]
fn every_workload_is_verified_at_a_small_size_in_both_precisions() {
    let names = Workload::STANDARD
        .into_iter()
        .chain(Workload::GAMES.iter().copied());
    for name in names.chain(Workload::WORST_CASES) {
        for is_lossless in [false, true] {
            let mut workload = Workload::named(name).unwrap().with_entities(1_200);
            workload.observers = 3;
            let mut options = Options::default();
            (options.ticks, options.is_lossless) = (Some(2), is_lossless);
            assert_eq!(
                bench::run_workload(&workload, options).unwrap().failure,
                None,
                "{name}"
            );
        }
    }
}
