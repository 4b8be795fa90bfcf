//! Traces with sampled frames, seconds, no header or text ids.

use std::fs;

use crate::support::{Ended, Process, scratch, shared_data};

fn run(flags: &str, text: &str) -> Ended {
    let path = scratch("trace.csv");
    fs::write(&path, text).unwrap();
    Process::start(
        &format!("run --observers 1 --dump - {flags} --trace"),
        &[&path],
    )
    .end()
}

#[track_caller]
fn assert_dumps(flags: &str, text: &str, rows: &str) -> String {
    let ended = run(flags, text);
    assert_eq!(
        ended.stdout,
        format!("tick,id,x,y,z\n{rows}"),
        "{}",
        ended.stderr
    );
    assert_eq!(ended.code, Some(0));
    ended.stderr
}

#[track_caller]
fn assert_refused(flags: &str, text: &str, cause: &str) {
    let ended = run(flags, text);
    assert!(
        ended.code == Some(2) && ended.stderr.contains(cause),
        "{}",
        ended.stderr
    );
}

#[test]
fn f71_ticks_a_stride_apart_are_samples() {
    let (text, rows) = (
        "frame,id,x,y\n15,1,1,0\n25,1,2,0\n35,1,3,0\n",
        "15,1,1,0,0\n25,1,2,0,0\n35,1,3,0,0\n",
    );
    let log = assert_dumps("", text, rows);
    assert!(
        log.contains("lie 10 apart") && log.contains("3 ticks of"),
        "{log}"
    );
    let log = assert_dumps("--keep-gaps", text, rows);
    assert!(
        !log.contains("apart") && log.contains("21 ticks of"),
        "{log}"
    );
}

#[test]
fn f72_seconds_become_ticks() {
    let text = "t,id,x,y\n0.75,1,3,0\n0.25,1,1,0\n0.50,1,2,0\n0.5,2,9,9\n";
    assert_dumps(
        "--columns time=t",
        text,
        "0,1,1,0,0\n1,1,2,0,0\n1,2,9,9,0\n2,1,3,0,0\n",
    );
    assert_refused("", text, "--columns time=t");
    assert_refused("--columns tick=t", text, "use time=");
}

#[test]
fn f72_columns_are_counted_where_there_is_no_header() {
    let text = "7 0 1.5 2\n7 1 2.5 2\n";
    assert_dumps(
        "--columns id=1,tick=2,x=3,y=4",
        text,
        "0,7,1.5,2,0\n1,7,2.5,2,0\n",
    );
    assert_refused("", text, "--columns tick=1,id=2,x=3,y=4");
}

#[test]
fn f72_text_ids_come_back_as_they_were_and_stay_text() {
    let text = "tick,id,x,y\n0,veh 2,1,0\n0,\"a,b\",2,0\n1,007,3,0\n1,=x,4,0\n1,veh 2,5,0\n";
    let rows = "0,veh 2,1,0,0\n0,\"a,b\",2,0,0\n1,veh 2,5,0,0\n1,007,3,0,0\n1,'=x,4,0,0\n";
    assert_dumps("", text, rows);
    assert_dumps("", &format!("tick,id,x,y,z\n{rows}"), rows);
}

#[test]
fn a_stray_word_or_a_row_of_sums_is_no_id() {
    let text = "id,tick,x,y\n1,0,1,0\n1,1,2,0\n1a,2,3,0\n";
    assert_refused("", text, "line 4, column 1 (id): `1a`");
    let text = "id,tick,x,y\nbus,0,1,0\nbus,1,2,0\nTotal,1,3,0\n";
    assert_refused("", text, "line 4, column 1 (id): `Total`");
}

#[test]
fn a_no_break_space_in_an_id_is_a_space() {
    let text = "tick,id,x,y\n0,car a,1,0\n1,car\u{a0}a,2,0\n";
    assert_dumps("", text, "0,car a,1,0,0\n1,car a,2,0,0\n");
}

#[test]
fn ids_that_never_last_give_a_warning() {
    let ended = run("", "tick,id,x,y\n0,1,0,0\n1,2,0,0\n2,3,0,0\n");
    assert!(
        ended.stderr.contains("no id lasts more than one tick"),
        "{}",
        ended.stderr
    );
}

#[test]
fn f73_prose_is_refused() {
    let prose = "It was a long walk, and the x of it; nobody knew why.\n".repeat(40_000);
    assert_refused("", &prose, "error: ");
}

#[test]
#[ignore = "needs the shared traces"]
fn f71_f72_the_raw_files_play() {
    for (name, flags, note) in [
        ("raw/single-file-every-tenth.csv", "", "lie 10 apart"),
        ("raw/evacuation-seconds.csv", "--columns time=t", ""),
    ] {
        Process::start(
            &format!("run --observers 1 {flags} --trace"),
            &[&shared_data(name)],
        )
        .fail(0, note);
    }
}
