use std::io::{Cursor, ErrorKind};

use hecsync::{Playback, PlaybackSettings, RecordingError, hecs::World};
use hecsync_sim::Conditions;

use super::sample::{self, describe, open, play};

#[test]
fn a_file_cut_anywhere_plays_up_to_its_last_whole_tick() {
    let (file, seen) = sample::record(25, 4);
    for len in 1..file.len() {
        let whole = seen.partition_point(|seen| seen.end <= len);
        match open(&file[..len]) {
            Ok(mut playback) => {
                assert!(playback.is_cut_short());
                assert_eq!(
                    playback.ticks().map(|ticks| *ticks.end()),
                    seen[..whole].last().map(|seen| seen.tick)
                );
                assert!(matches!(play(&mut playback, &seen), (count, None) if count == whole));
            }
            Err(error) => assert!(
                whole == 0 && matches!(error, RecordingError::HeaderCutShort),
                "{error}"
            ),
        }
    }
}

#[test]
fn any_damaged_byte_of_a_tick_is_placed() {
    let (file, seen) = sample::record(25, 4);
    for (index, pair) in seen.windows(2).enumerate() {
        for (at, flip) in
            (pair[0].end..pair[1].end).flat_map(|at| [(at, 0x01), (at, 0x80), (at, 0xff)])
        {
            let mut file = file.clone();
            file[at] ^= flip;
            let (count, error) = play(&mut open(&file).unwrap(), &seen);
            let place = format!(
                "damaged at byte {}, after tick {}",
                pair[0].end, pair[0].tick
            );
            assert!(count == index + 1 && error.unwrap().to_string().contains(&place));
        }
    }
}

#[test]
fn no_damaged_byte_goes_unnoticed() {
    let (file, seen) = sample::record(10, 2);
    for at in 0..file.len() {
        let mut file = file.clone();
        file[at] ^= 0x10;
        if let Ok(mut playback) = open(&file) {
            assert!(
                play(&mut playback, &seen).1.is_some() || playback.is_cut_short(),
                "byte {at}"
            );
        }
    }
}

#[test]
fn a_seek_goes_past_damage() {
    let (mut file, seen) = sample::record(600, 120);
    file[seen[5].end + 3] ^= 1;
    let (mut playback, mut world) = (open(&file).unwrap(), World::new());
    assert!(matches!(
        playback.seek(seen[20].tick, &mut world),
        Err(RecordingError::Damaged { .. })
    ));
    for seen in [&seen[seen.len() - 1], &seen[5]] {
        playback.seek(seen.tick, &mut world).unwrap();
        assert_eq!(describe(playback.client()), seen.world);
    }
}

#[test]
fn other_files_later_formats_and_huge_worlds_are_named() {
    assert!(matches!(
        open(b"tick,id,x,y,z\n"),
        Err(RecordingError::NotARecording)
    ));
    let (mut file, _) = sample::record(100, 100);
    let mut small = Playback::open(
        Cursor::new(&file),
        PlaybackSettings::default().max_bytes(20_000),
    )
    .unwrap();
    assert!(matches!(
        small.seek(100, &mut World::new()),
        Err(RecordingError::TooLarge)
    ));
    file[8] = 3;
    assert!(matches!(
        open(&file),
        Err(RecordingError::UnknownVersion(3))
    ));
}

#[test]
fn a_full_disk_is_an_error_and_leaves_a_file_that_plays() {
    let mut disk = [0; 700];
    let error = sample::record_to(&mut disk[..], 200, 4, Conditions::default())
        .err()
        .unwrap();
    assert!(matches!(error, RecordingError::Io(error) if error.kind() == ErrorKind::WriteZero));
    let (_, seen) = sample::record(200, 4);
    let whole = seen.partition_point(|seen| seen.end <= disk.len());
    assert!(
        whole > 0
            && matches!(play(&mut open(&disk).unwrap(), &seen), (count, None) if count == whole)
    );
}

/// In this forged file an entity turns into a world-level value, which no server would send.
#[test]
fn a_seek_does_not_depend_on_what_was_played_before() {
    let file = include_bytes!("turns-global.hrec");
    let (mut playback, mut world) = (open(file).unwrap(), World::new());
    let listed = |playback: &Playback<_>| playback.client().entities().count();
    let mut globals = 0;
    while let Ok(Some(_)) = playback.next_tick(&mut world) {
        let mut fresh = open(file).unwrap();
        let tick = playback.client().whole_tick().unwrap();
        fresh.seek(tick, &mut World::new()).unwrap();
        assert_eq!(listed(&playback), listed(&fresh));
        globals += playback.client().globals().count();
    }
    assert!(globals > 0);
}
