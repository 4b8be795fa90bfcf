//! Ctrl-C stops cleanly, and leaves every dump ending with a whole tick.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Process, parse_clean, scratch};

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

#[test]
fn f73_a_hang_up_stops_it_unless_that_was_ignored() {
    for (wrapper, goes_on) in [("nohup", true), ("env", false)] {
        let mut serve = Command::new(wrapper)
            .arg(env!("CARGO_BIN_EXE_hecsync"))
            .args("serve --listen 127.0.0.1:0 --ticks 40".split(' '))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(serve.stdout.take().unwrap()).lines();
        lines.next().unwrap().unwrap();
        kill(Pid::from_raw(serve.id() as i32), Signal::SIGHUP).unwrap();
        let output = serve.wait_with_output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success());
        assert_eq!(log.contains("served 40 ticks"), goes_on, "{log}");
    }
}

#[test]
fn f73_a_key_file_that_cannot_be_written_is_not_left_behind() {
    let key = scratch("server.key");
    let script =
        r#"trap '' XFSZ; ulimit -f 0; exec "$0" serve --listen 127.0.0.1:0 --ticks 1 --key "$1""#;
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-c", script, env!("CARGO_BIN_EXE_hecsync")])
        .arg(&key)
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("too large"));
    assert!(!key.exists());
}
