//! Checkpoints on a disk: kills, cut writes and damage.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use hecsync::{Checkpoint, CheckpointError};

use super::herd::Herd;

const CHILD: &str = "HECSYNC_TEST_CHILD";

/// The calling test, in a process that finds `argument` in `CHILD`.
fn child(argument: impl ToString) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command
        .env(CHILD, argument.to_string())
        .stdout(Stdio::piped());
    command
}

/// A file in a folder of this test's own, which is emptied unless this is a child.
fn path(test: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
    if env::var_os(CHILD).is_none() {
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
    }
    folder.join("world.hckp")
}

#[test]
fn a_killed_simulation_goes_on_to_the_same_bits() {
    let path = path("killed");
    if env::var_os(CHILD).is_some() {
        let saved = Checkpoint::load(&path).unwrap();
        let mut herd = saved.map_or_else(|| Herd::new(3), |saved| Herd::restored(&saved));
        for _ in 0..100 {
            let tick = herd.server.current_tick() + 7;
            herd.run_to(tick).checkpoint().save(&path).unwrap();
            println!("saved");
        }
        return;
    }
    for _ in 0..3 {
        let mut process = child("").spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        lines
            .by_ref()
            .filter(|line| line.as_ref().unwrap().ends_with("saved"))
            .nth(3)
            .unwrap()
            .unwrap();
        process.kill().unwrap();
        process.wait().unwrap();
    }
    let saved = Checkpoint::load(&path).unwrap().unwrap();
    let (mut resumed, mut unbroken) = (Herd::restored(&saved), Herd::new(3));
    let end = saved.tick() + 50;
    assert!(saved.tick() >= 3 * 4 * 7);
    assert_eq!(
        resumed.run_to(end).describe(),
        unbroken.run_to(end).describe()
    );
    assert_eq!(resumed.checkpoint(), unbroken.checkpoint());
}

#[cfg(unix)]
#[test]
fn a_write_cut_at_any_byte_leaves_the_previous_checkpoint() {
    use rlimit::Resource;

    let path = path("cut");
    let [previous, next] = [0, 1].map(|tick| Herd::new(1).run_to(tick).checkpoint());
    if let Ok(limit) = env::var(CHILD) {
        // The system kills a process that writes past this limit.
        let limit = limit.parse().unwrap();
        Resource::CORE.set(0, 0).unwrap();
        Resource::FSIZE.set(limit, limit).unwrap();
        return next.save(&path).unwrap();
    }
    previous.save(&path).unwrap();
    for limit in 0..=next.as_bytes().len() {
        let is_whole = limit == next.as_bytes().len();
        assert_eq!(child(limit).output().unwrap().status.success(), is_whole);
        let found = Checkpoint::load(&path).unwrap().unwrap();
        assert_eq!(
            &found,
            if is_whole { &next } else { &previous },
            "cut at {limit}"
        );
    }
}

#[test]
fn any_cut_or_flipped_bit_is_refused_with_its_cause() {
    let bytes = Herd::new(1).run_to(3).checkpoint().into_bytes();
    let cause = |bytes: Vec<u8>| Checkpoint::from_bytes(bytes).unwrap_err().to_string();
    for place in 0..bytes.len() {
        assert!(cause(bytes[..place].into()).contains("cut short"));
        let mut damaged = bytes.clone();
        damaged[place] ^= 1 << (place % 8);
        let expected = match place {
            0..8 => "not a hecsync checkpoint",
            8..10 => "needs a newer hecsync",
            10..18 => "bytes",
            _ => "checksum is wrong",
        };
        assert!(cause(damaged).contains(expected), "byte {place}");
    }
    assert!(cause(bytes.repeat(2)).contains("should have"));
}

#[test]
fn a_missing_file_is_no_error_and_a_failed_write_names_its_path() {
    let (path, checkpoint) = (path("missing"), Herd::new(1).checkpoint());
    assert!(Checkpoint::load(&path).unwrap().is_none());
    for bad in [&path.join("inner"), path.parent().unwrap()] {
        let error = checkpoint.save(bad).unwrap_err();
        assert!(
            matches!(&error, CheckpointError::File { path, .. } if path == bad),
            "{error}"
        );
    }
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 0);
}
