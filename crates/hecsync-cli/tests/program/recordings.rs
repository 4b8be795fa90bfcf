//! `watch --record` and `play`.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use crate::support::{
    GUARD_MARGIN, Process, Ticks, assert_ticks_match, parse_clean, scratch, shared_data, walkers,
};

/// Returns the recording, and the bytes that the observer received.
fn record(trace: &Path) -> (PathBuf, u64) {
    let file = scratch("recording.hrec");
    let (server, address) = Process::serve("--rate 1000 --wait-for 1 --trace", &[trace]);
    let summary = Process::start(&format!("watch {address} --record"), &[&file]).succeed();
    server.succeed();
    (
        file,
        summary.split(' ').rev().nth(1).unwrap().parse().unwrap(),
    )
}

fn assert_plays_as(file: &Path, source: &Ticks) {
    let played = parse_clean(&Process::start("play --dump -", &[file]).succeed());
    assert!(played.keys().eq(source.keys()), "a tick is missing");
    assert_ticks_match(&played, source, 0.01);
    let from = *source.keys().nth(source.len() * 2 / 3).unwrap();
    let rest =
        parse_clean(&Process::start(&format!("play --from {from} --dump -"), &[file]).succeed());
    assert!(
        rest.iter().eq(played.range(from..)),
        "seeking differs from playing through"
    );
}

#[test]
fn a_recording_plays_as_its_source_from_any_tick() {
    let (trace, source) = walkers();
    let (file, _) = record(&trace);
    assert_plays_as(&file, &source);
    assert_eq!(
        Process::start("play", &[&file]).succeed(),
        "played 120 ticks, from 94 to 213\n"
    );
    Process::start("play --from 214", &[&file]).fail(2, "after the last tick, 213");
    Process::start("play --position Health", &[&file]).fail(2, "this protocol offers Position");
    Process::start("play --dump", &[&file, &file]).fail(2, "would overwrite the input");
    Process::start("play", &[&trace]).fail(2, "not a hecsync recording");
}

#[test]
fn a_server_records_without_observers_and_play_selects_ticks() {
    let ((trace, source), file) = (walkers(), scratch("served.hrec"));
    let serve = |flags: &str| {
        Process::start(
            &format!("serve --listen 127.0.0.1:0 --rate 1000 {flags} --record"),
            &[&file, "--trace".as_ref(), &trace],
        )
    };
    serve("").succeed();
    assert_plays_as(&file, &source);
    serve("").fail(2, "--overwrite");
    serve("--overwrite").succeed();
    let played = Process::start("play --from 101 --to 131 --every 10 --dump -", &[&file]).succeed();
    assert!(parse_clean(&played).into_keys().eq([101, 111, 121, 131]));
    Process::start("play --from 9 --to 8", &[&file]).fail(2, "--from 9 is after --to 8");
}

#[test]
fn f73_joined_recordings_give_a_warning() {
    let (file, _) = record(&walkers().0);
    fs::write(&file, fs::read(&file).unwrap().repeat(2)).unwrap();
    Process::start("play", &[&file]).fail(0, "only the first plays");
}

#[cfg(unix)]
#[test]
fn f73_no_output_overwrites_a_hard_link_of_the_input() {
    let ((trace, _), link) = (walkers(), scratch("link.csv"));
    fs::hard_link(&trace, &link).unwrap();
    let before = fs::read(&trace).unwrap();
    for flags in [
        "run --dump",
        "serve --listen 127.0.0.1:0 --overwrite --record",
    ] {
        Process::start(flags, &[&link, "--trace".as_ref(), &trace])
            .fail(2, "would overwrite the input");
    }
    assert_eq!(fs::read(&trace).unwrap(), before);
}

#[test]
#[ignore = "needs the shared traces"]
fn each_real_trace_plays_back_from_at_most_one_and_a_half_times_its_wire_size() {
    for (name, bytes) in [
        ("crowd-bottleneck.csv", 73_884.0),
        ("quake-4on4.csv", 101_592.0),
        ("road-traffic.csv", 18_978.0),
        ("football.csv", 476_149.0),
    ] {
        let trace = shared_data(name);
        let (file, wire) = record(&trace);
        let size = fs::metadata(&file).unwrap().len();
        println!(
            "{name}: {size} bytes, {:.2} of the {wire} received",
            size as f64 / wire as f64
        );
        assert!(size * 2 <= wire * 3);
        assert!(size as f64 <= bytes * GUARD_MARGIN, "{name}: {size} bytes");
        assert_plays_as(&file, &parse_clean(&fs::read_to_string(trace).unwrap()));
    }
}

#[test]
fn a_cut_file_plays_with_a_warning_and_a_damaged_one_names_the_place() {
    let (file, _) = record(&walkers().0);
    let (whole, mut bytes) = (
        Process::start("play --dump -", &[&file]).succeed(),
        fs::read(&file).unwrap(),
    );
    let middle = bytes.len() / 2;
    fs::write(&file, &bytes[..middle]).unwrap();
    let ended = Process::start("play --dump -", &[&file]).end();
    let cut = parse_clean(&ended.stdout);
    let last = *cut.keys().last().unwrap();
    assert_eq!(ended.code, Some(0));
    assert!(
        ended.stderr.contains("is cut short; it plays up to tick"),
        "{}",
        ended.stderr
    );
    assert!(last < 213 && cut.iter().eq(parse_clean(&whole).range(..=last)));

    bytes[middle] ^= 4;
    fs::write(&file, bytes).unwrap();
    Process::start("play", &[&file]).fail(2, "damaged at byte");
}

/// Starts to record an endless source, and waits until the file has several ticks.
fn record_endlessly(file: &Path) -> (Process, Process) {
    let (server, address) = Process::serve("", &[]);
    let watch = Process::start(&format!("watch {address} --record"), &[file]);
    let has_grown = (0..6000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        fs::metadata(file).is_ok_and(|file| file.len() > 150_000)
    });
    assert!(has_grown);
    (server, watch)
}

#[test]
fn a_killed_recorder_leaves_a_file_that_plays() {
    let file = scratch("killed.hrec");
    drop(record_endlessly(&file));
    let ended = Process::start("play", &[&file]).end();
    assert_eq!(ended.code, Some(0));
    assert!(
        ended.stderr.contains("is cut short; it plays up to tick"),
        "{}",
        ended.stderr
    );
}

#[test]
#[cfg(unix)]
fn ctrl_c_finishes_the_file() {
    let file = scratch("stopped.hrec");
    let (_server, watch) = record_endlessly(&file);
    watch.press_ctrl_c();
    watch.succeed();
    let ended = Process::start("play", &[&file]).end();
    assert_eq!((ended.code, ended.stderr.as_str()), (Some(0), ""));
}

#[test]
fn an_existing_file_is_replaced_only_when_asked_and_only_by_a_recording() {
    let (file, fresh) = (scratch("kept.hrec"), scratch("fresh.hrec"));
    fs::write(&file, vec![7; 1 << 20]).unwrap();
    let (server, address) = Process::serve("--ticks 3 --wait-for 1 --token sesame", &[]);
    let watch = |flags: &str, file: &Path| {
        Process::start(&format!("watch {address} {flags} --record"), &[file])
    };
    watch("--token sesame", &file).fail(2, "exists; --overwrite replaces it");
    watch("--token wrong --overwrite", &file).fail(1, "refused");
    watch("--token wrong", &fresh).fail(1, "refused");
    watch("--delivery latest", &fresh).fail(2, "--record needs --delivery every-tick");
    assert!(fs::read(&file).unwrap() == vec![7; 1 << 20] && !fresh.exists());

    watch("--token sesame --overwrite", &file).succeed();
    server.succeed();
    assert!(
        Process::start("play", &[&file])
            .succeed()
            .starts_with("played 3 ticks")
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error() {
    let (_server, address) = Process::serve("", &[]);
    Process::start(&format!("watch {address} --record /dev/full"), &[]).fail(1, "No space left");
}
