use hecsync::{Clock, Replicated, hecs::World};

use super::rig::{FRAME_RATE, Position, Rig, link, ms};

fn walk(world: &mut World, tick: u64) {
    if world.is_empty() {
        world.spawn((Replicated::new(), Position::at(0.0)));
    }
    world
        .query_mut::<&mut Position>()
        .into_iter()
        .for_each(|position| *position = Position::at(tick as f64));
}

/// Over five seconds: the worst error of the server's time in seconds, and the share of frames
/// that extrapolate.
fn measure(rig: &mut Rig) -> (f64, f64) {
    let (mut worst, mut extrapolated, frames) = (0f64, 0.0, 5.0 * FRAME_RATE);
    for _ in 0..frames as u32 {
        rig.frame(walk);
        worst = worst
            .max((rig.clock().server_tick().unwrap() - rig.true_tick()).abs() / rig.ticks.rate());
        extrapolated += f64::from(rig.clock().is_extrapolating());
    }
    (worst, extrapolated / frames)
}

fn assert_in_step(rig: &mut Rig) {
    let (error, extrapolated) = measure(rig);
    assert!(
        error < 0.03 && extrapolated < 0.02,
        "{error} s off, {extrapolated} extrapolated"
    );
}

#[test]
fn it_finds_the_servers_time_under_jitter_loss_and_drift() {
    for drift in [0.99, 1.0, 1.01] {
        let mut rig = Rig::new(30.0, link(100, 30, 0.05));
        rig.ticks.set_rate(30.0 * drift);
        rig.run(30.0, walk);
        assert_in_step(&mut rig);
    }
}

#[test]
fn the_delay_grows_with_jitter_and_shrinks_after_it() {
    let mut rig = Rig::new(30.0, link(50, 0, 0.0));
    let delays = [0, 120, 0].map(|jitter| {
        rig.down.conditions = link(50, jitter, 0.0);
        rig.run(15.0, walk);
        rig.clock().delay()
    });
    assert!(
        delays[0] < ms(50) && delays[1] > ms(80) && delays[2] < ms(55),
        "{delays:?}"
    );
}

#[test]
fn it_rests_on_the_last_tick_in_a_pause_and_goes_on_after() {
    let mut rig = Rig::new(30.0, link(50, 10, 0.0));
    rig.run(3.0, walk);
    rig.server.set_paused(true);
    rig.run(3.0, walk);
    let last = rig.server.current_tick() as f64;
    assert!((rig.clock().draw_tick().unwrap() - last).abs() < 1.0);
    let entity = rig.world.iter().next().unwrap().entity();
    assert_eq!(rig.drawn(entity), Some(Position::at(last)));
    rig.server.set_paused(false);
    rig.run(2.0, walk);
    assert_in_step(&mut rig);
}

#[test]
fn it_follows_a_change_of_rate() {
    let mut rig = Rig::new(30.0, link(50, 10, 0.0));
    for rate in [120.0, 10.0, 60.0] {
        rig.run(2.0, walk);
        rig.server.set_tick_rate(rate).unwrap();
        rig.ticks.set_rate(rate);
        rig.run(3.0, walk);
        assert_in_step(&mut rig);
    }
}

#[test]
fn it_recovers_from_an_outage() {
    let mut rig = Rig::new(30.0, link(50, 10, 0.0));
    rig.run(10.0, walk);
    rig.down.conditions = link(50, 10, 1.0);
    rig.run(2.0, walk);
    rig.down.conditions = link(50, 10, 0.0);
    rig.run(4.0, walk);
    assert_in_step(&mut rig);
    assert!(rig.clock().delay() < ms(150), "{:?}", rig.clock().delay());
}

#[test]
fn it_keeps_time_in_a_world_at_rest() {
    let mut rig = Rig::new(30.0, link(50, 10, 0.0));
    rig.run(3.0, walk);
    rig.run(10.0, |_, _| {});
    assert!((rig.clock().server_tick().unwrap() - rig.true_tick()).abs() < 1.0);
    rig.run(0.5, walk);
    assert_in_step(&mut rig);
    assert!(rig.clock().delay() < ms(100), "{:?}", rig.clock().delay());
}

#[test]
fn no_ticks_rates_or_times_make_it_step_back() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..200 {
        let (mut clock, mut now, mut tick) = (Clock::default(), ms(0), random.u64(..));
        for _ in 0..200 {
            let before = (clock.server_tick(), clock.draw_tick());
            now += ms(random.choice([0, 1, 30, 5_000]).unwrap());
            tick = tick.wrapping_add_signed(random.choice([-5, 0, 1, 1, 1, 1 << 40]).unwrap());
            if random.u8(..10) == 0 {
                let rate = random
                    .choice([30.0, 1e-300, 1e300, 0.0, f64::NAN, 1000.0])
                    .unwrap();
                clock.set_pace(rate, random.bool());
            }
            clock.observe(
                tick,
                now.saturating_sub(ms(random.u64(..50))),
                ms(random.u64(..500)),
            );
            clock.advance(now.saturating_sub(ms(random.u64(..3))));
            assert!(clock.server_tick() >= before.0 && clock.draw_tick() >= before.1);
        }
    }
}
