//! Ctrl-C stops cleanly, and leaves every dump ending with a whole tick.

use crate::support::{Process, parse_clean};

/// Interrupts once the dump has begun, and checks that each tick has the whole flock.
fn assert_dump_is_whole(mut dumper: Process, interrupt: impl FnOnce(&Process)) {
    let start = dumper.line() + &dumper.line();
    interrupt(&dumper);
    let dump = parse_clean(&(start + &dumper.succeed()));
    assert!((1..1_000).contains(&dump.len()));
    assert!(dump.values().all(|entities| entities.len() == 10_000));
}

#[test]
fn run_stops() {
    let run = Process::start("run --observers 1 --ticks 1000 --rate 10 --dump -", &[]);
    assert_dump_is_whole(run, Process::press_ctrl_c);
}

#[test]
fn watch_stops() {
    let (_server, address) = Process::serve("--wait-for 1 --rate 10", &[]);
    let watch = Process::start(
        &format!("watch {address} --delivery every-tick --dump -"),
        &[],
    );
    assert_dump_is_whole(watch, Process::press_ctrl_c);
}

#[test]
fn serve_ends_its_source_so_that_observers_finish() {
    let (server, address) = Process::serve("--wait-for 1 --rate 10", &[]);
    let watch = Process::start(
        &format!("watch {address} --delivery every-tick --dump -"),
        &[],
    );
    assert_dump_is_whole(watch, |_| server.press_ctrl_c());
    server.succeed();
}

#[test]
fn serve_stops_while_it_waits() {
    let (server, _) = Process::serve("--wait-for 1", &[]);
    server.press_ctrl_c();
    server.succeed();
}
