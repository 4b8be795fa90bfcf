//! `hecsync export`. The Python package's tests read its Parquet.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use hecsync::{Protocol, Recorder, Replicate, Replicated, Server, ServerSettings, hecs::World};

use crate::support::{Process, scratch};

#[derive(Replicate)]
struct Note {
    text: String,
    #[replicate(step = 0.25)]
    at: [f32; 2],
    votes: Option<i32>,
    marks: Vec<u8>,
}

#[derive(Replicate)]
#[replicate(name = "../Clock")]
struct Clock(u64);

/// Ticks 1 to 10.
fn notes(texts: &[&str]) -> PathBuf {
    let protocol = Protocol::builder()
        .component::<Note>()
        .component::<Clock>()
        .build()
        .unwrap();
    let (mut server, mut world) = (
        Server::new(protocol, ServerSettings::default()),
        World::new(),
    );
    for (index, &text) in (0..).zip(texts) {
        let votes = (index > 0).then_some(-index);
        world.spawn((
            Replicated::new(),
            Note {
                text: text.into(),
                at: [-1.3, 2.0],
                votes,
                marks: vec![1, 2],
            },
        ));
    }
    let path = scratch("notes.hrec");
    let mut recorder = Recorder::new(File::create(&path).unwrap());
    for tick in 1..=10 {
        server.set_global(&mut world, Clock(tick * 100)).unwrap();
        server.tick(Duration::from_secs(tick), &mut world);
        recorder.record_server(&server).unwrap();
    }
    recorder.finish_server(&server).unwrap();
    path
}

fn export(flags: &str, recording: &Path) -> (Process, PathBuf) {
    let folder = scratch("tables");
    let _ = fs::remove_dir_all(&folder);
    (
        Process::start(&format!("export {flags} --out"), &[&folder, recording]),
        folder,
    )
}

fn rows(path: &Path) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .from_path(path)
        .unwrap();
    reader.deserialize().map(Result::unwrap).collect()
}

#[test]
fn each_component_is_a_table_in_the_folder_of_the_selected_ticks() {
    let (process, folder) = export("--from 2 --to 8 --every 3", &notes(&["a, \"b\"\nc", "é"]));
    assert!(
        process
            .succeed()
            .starts_with("exported 3 ticks, from 2 to 8, as 2 tables")
    );
    let notes = rows(&folder.join("Note.csv"));
    assert_eq!(
        notes[0],
        ["tick", "entity", "text", "at.0", "at.1", "votes", "marks"]
    );
    assert_eq!(notes[1][2..], ["a, \"b\"\nc", "-1.25", "2.0", "", "[1,2]"]);
    assert_eq!(notes[6][2..], ["é", "-1.25", "2.0", "-1", "[1,2]"]);
    let clock = rows(&folder.join("___Clock.csv"));
    let values = Vec::from_iter(
        clock[1..]
            .iter()
            .map(|row| format!("{} {}", row[0], row[2])),
    );
    assert_eq!(values, ["2 200", "5 500", "8 800"]);
}

#[test]
fn text_that_looks_like_a_formula_stays_text() {
    let texts = ["=1+1", "+A1", "-2", "@SUM(A1)", "\t=1", " =1", "'=1"];
    let (process, folder) = export("--to 1", &notes(&texts));
    process.succeed();
    let exported = rows(&folder.join("Note.csv"));
    assert!(
        exported[1..]
            .iter()
            .map(|row| row[2].clone())
            .eq(texts.map(|text| format!("'{text}")))
    );
}

#[test]
fn the_ticks_before_damage_are_kept() {
    let recording = notes(&["a"]);
    let mut bytes = fs::read(&recording).unwrap();
    let place = bytes.len() - 35;
    bytes[place] ^= 0x40;
    fs::write(&recording, bytes).unwrap();
    let (process, folder) = export("", &recording);
    process.fail(2, "damaged at byte");
    assert!((6..11).contains(&rows(&folder.join("Note.csv")).len()));
}

#[cfg(target_os = "linux")]
mod ten_times_the_ticks_take_the_same_memory {
    use super::*;

    fn compare(format: &str) {
        let recording = scratch("flock.hrec");
        Process::serve("--rate 1000 --ticks 150 --record", &[&recording])
            .0
            .succeed();
        let peak = |ticks| {
            export(&format!("--format {format} --to {ticks}"), &recording)
                .0
                .peak_kib()
        };
        let (short, long) = (peak(14), peak(149));
        assert!(long < short + short / 8, "{short} KiB became {long}");
    }

    #[test]
    #[ignore = "slow without optimisation"]
    fn as_csv() {
        compare("csv");
    }

    #[test]
    #[ignore = "slow without optimisation"]
    fn as_parquet() {
        compare("parquet");
    }
}
