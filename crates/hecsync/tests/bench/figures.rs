//! F95: each figure of the harness moves with what it measures.

use std::{hint::black_box, thread::sleep, time::Duration};

use hecsync::{ComponentSettings, Protocol, Replicated, RpcContext, hecs::World};
use hecsync_sim::bench::{Bench, INSTRUMENTED_SYSTEM, Link, Report};

use super::support::{Noise, Place, Row, bench, bench_of};
use crate::process::alone;

/// Only ever a lower bound, so a slow machine cannot fail a test.
const PAUSE: Duration = Duration::from_millis(5);

fn lag(report: &Report) -> (f64, u64, f64) {
    let worst = report.worst_staleness_ticks;
    (report.staleness_ticks, worst, report.age_ticks)
}

fn under_loss(loss: f64, observers: usize) -> Report {
    let bench = bench().link(Link::default().loss(loss));
    let report = bench.observers(observers).run(Row::new(3_000)).unwrap();
    assert_eq!(report.failure, None);
    report
}

#[test]
fn f95_staleness_and_age_rise_with_loss() {
    let [clean, light, heavy] = [0.0, 0.05, 0.6].map(|loss| under_loss(loss, 2));
    assert_eq!(lag(&clean), (0.0, 0, 0.0));
    assert!(light.staleness_ticks > 0.2, "{light:?}");
    assert!((0.02..0.1).contains(&light.age_ticks), "{light:?}");
    // A tick of a dozen datagrams never arrives whole, so the last whole one is the join's.
    assert_eq!(
        (heavy.staleness_ticks, heavy.worst_staleness_ticks),
        (25.5, 40)
    );
    // A replica misses 0.6 / (1 - 0.6) ticks on average.
    assert!((1.1..1.9).contains(&heavy.age_ticks), "{heavy:?}");
}

#[test]
fn f95_clients_that_decode_in_bursts_are_measured_at_each_tick() {
    let report = under_loss(0.6, 9);
    assert_eq!((report.staleness_ticks, report.real_clients), (25.5, 9));
    assert!((1.1..1.9).contains(&report.age_ticks), "{report:?}");
}

#[test]
fn f95_a_budget_shows_as_age_and_caps_the_bytes() {
    let free = bench().run(Row::new(3_000)).unwrap();
    let capped = bench().budget(60_000).run(Row::new(3_000)).unwrap();
    assert!(capped.is_verified() && capped.age_ticks > 1.0, "{capped:?}");
    assert!(free.bytes_per_observer_tick > 12_000.0, "{free:?}");
    assert!(capped.bytes_per_observer_tick <= 2_000.0, "{capped:?}");
    assert!(free.datagrams_per_observer_tick > 10.0, "{free:?}");
    assert!(capped.datagrams_per_observer_tick < 4.0, "{capped:?}");
}

#[test]
fn f95_a_world_at_rest_is_not_stale_and_its_join_is_not_counted() {
    let report = bench().run(|world: &mut World| {
        if world.is_empty() {
            world.spawn_batch((0..3_000).map(|value| (Replicated::new(), Noise(value))));
        }
    });
    let report = report.unwrap();
    assert_eq!(lag(&report), (0.0, 0, 0.0));
    assert_eq!(report.bits_per_entity, 0.0);
}

#[test]
fn f95_the_games_calls_on_the_server_are_timed() {
    let always = Row::with_game(|_| {
        sleep(PAUSE);
        Ok(())
    });
    assert!(bench().ticks(3).run(always).unwrap().server_time >= PAUSE);
    let once = Row::with_game(|turn| {
        sleep(PAUSE * u32::from(turn.step == 20));
        Ok(())
    });
    assert!(bench().run(once).unwrap().server_time_p99 >= PAUSE);
}

#[test]
fn f95_the_client_and_the_floor_are_timed() {
    let slow = ComponentSettings::<Noise>::new().on_change(|context: &mut RpcContext, _, _| {
        sleep(PAUSE * u32::from(context.net.client().is_ok()));
    });
    let protocol = Protocol::builder().component::<Place>();
    let bench = bench_of(protocol.component_with(slow)).warm_up(0).ticks(3);
    let report = bench.run(Row::new(1)).unwrap();
    assert!(report.client_time >= PAUSE, "{report:?}");
    let report = super::support::bench().run(Row::new(3_000)).unwrap();
    assert!(report.floor_time > Duration::ZERO, "{report:?}");
}

#[test]
fn f95_allocations_and_the_heap_follow_what_is_allocated() {
    alone(|| {
        let counted = || -> Bench { bench().allocator(&INSTRUMENTED_SYSTEM) };
        let mut kept = Vec::with_capacity(100);
        let hoarder = Row::with_game(move |_| {
            kept.push(black_box(vec![0_u8; 1_000]));
            Ok(())
        });
        let plain = counted().run(Row::new(100)).unwrap();
        let hoarding = counted().run(hoarder).unwrap();
        let more = |figure: fn(&Report) -> f64| figure(&hoarding) - figure(&plain);
        let allocations = more(|report| report.allocations_per_tick.unwrap());
        assert!((allocations - 1.0).abs() < 1e-9, "{allocations}");
        let growth = more(|report| report.server_heap_growth_bytes.unwrap() as f64);
        assert_eq!(growth, 14_000.0);
        assert!(more(|report| report.server_heap_bytes.unwrap() as f64) > 10_000.0);
    });
}
