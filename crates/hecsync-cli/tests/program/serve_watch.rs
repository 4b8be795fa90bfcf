//! `hecsync serve` and `hecsync watch`, in separate processes.

use std::{thread, time::Duration};

use hecsync::udp::ServerKey;

use crate::support::{
    Process, Ticks, assert_arrives_in_every_way, assert_ticks_match, parse_clean, scratch, walkers,
};

fn watch_walkers(flags: &str) -> (Ticks, Ticks) {
    let (trace, source) = walkers();
    let (server, address) = Process::serve("--rate 1000 --wait-for 1 --trace", &[&trace]);
    let dump = Process::start(&format!("watch {address} --dump - {flags}"), &[]).succeed();
    server.succeed();
    (parse_clean(&dump), source)
}

#[test]
fn g3_a_trace_arrives_in_both_deliveries_on_clean_and_bad_links() {
    let (trace, source) = walkers();
    assert_arrives_in_every_way("", &trace, &source);
}

#[test]
fn a_view_holds_just_what_is_nearer_than_its_radius() {
    let (dump, mut source) = watch_walkers("--delivery every-tick --view 500020,-10,45");
    for entities in source.values_mut() {
        entities.retain(|_, [x, y, _]| (*x - 500_020.0).hypot(*y + 10.0) < 45.0);
    }
    assert!(dump.keys().eq(source.keys()));
    assert_ticks_match(&dump, &source, 0.01);
}

#[test]
fn every_gives_each_nth_tick_and_the_last() {
    let (dump, source) = watch_walkers("--delivery every-tick --every 50");
    assert!(dump.keys().eq(&[94, 144, 194, 213]), "{:?}", dump.keys());
    assert_ticks_match(&dump, &source, 0.01);
}

#[test]
fn g1_a_small_budget_skips_ticks_and_still_ends_equal() {
    let (dump, source) = watch_walkers("--budget 5000");
    assert!(dump.len() < source.len() / 2);
    assert_ticks_match(&dump, &source, 0.01);
}

#[test]
fn a_reader_that_is_slower_than_the_source_loses_no_tick() {
    let (trace, source) = walkers();
    let (server, address) = Process::serve("--rate 1000 --wait-for 1 --trace", &[&trace]);
    let watch = Process::start(
        &format!("watch {address} --delivery every-tick --dump -"),
        &[],
    );
    // The dump is far larger than a pipe, so `watch` blocks until it is read.
    thread::sleep(Duration::from_secs(2));
    assert!(parse_clean(&watch.succeed()).keys().eq(source.keys()));
    server.succeed();
}

#[test]
fn only_the_right_token_and_key_get_through() {
    let key_file = scratch("server.key");
    let (server, address) =
        Process::serve("--ticks 2 --wait-for 1 --token sesame --key", &[&key_file]);
    let watch = |token: &str, key: ServerKey| {
        Process::start(
            &format!(
                "watch {address} --token {token} --server-key {}",
                key.public_key()
            ),
            &[],
        )
    };
    let key = || ServerKey::load(&key_file).unwrap();
    watch("barley", key()).fail(1, "refused: wrong or missing --token");
    watch("sesame", ServerKey::generate().unwrap()).fail(1, "not the pinned");
    assert!(watch("sesame", key()).succeed().contains("up to tick 1"));
    server.succeed();
}

#[test]
fn a_server_with_no_observer_ends_with_its_source() {
    let (server, _) = Process::serve("--ticks 3", &[]);
    assert_eq!(server.succeed(), "");
}
