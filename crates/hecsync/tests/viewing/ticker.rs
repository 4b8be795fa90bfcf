use std::time::Duration;

use hecsync::Ticker;

use super::rig::ms;

#[test]
fn f7_thirty_days_of_ticks_end_on_time() {
    let (start, days) = (ms(123), Duration::from_secs(30 * 86_400));
    let mut ticker = Ticker::new(start, 30.0).max_catch_up(0);
    assert!(ticker.poll(start + days + ms(1)));
    assert_eq!(ticker.skipped(), 30 * days.as_secs());
    let exact = start + days + Duration::from_nanos(33_333_333);
    assert!(ticker.deadline().abs_diff(exact) <= Duration::from_nanos(1));
}

#[test]
fn a_stall_is_made_up_for_within_a_limit_and_keeps_the_phase() {
    let mut ticker = Ticker::new(ms(0), 10.0).max_catch_up(3);
    let ticks = std::iter::from_fn(|| ticker.poll(ms(2_050)).then_some(())).count();
    assert_eq!(
        (ticks, ticker.skipped(), ticker.time_until_next(ms(2_050))),
        (4, 17, ms(50))
    );
}

#[test]
fn a_new_rate_starts_at_the_next_deadline() {
    let mut ticker = Ticker::new(ms(0), 10.0);
    assert!(ticker.poll(ms(0)));
    ticker.set_rate(50.0);
    assert!(!ticker.poll(ms(99)) && ticker.poll(ms(100)));
    assert_eq!(ticker.deadline(), ms(120));
}
