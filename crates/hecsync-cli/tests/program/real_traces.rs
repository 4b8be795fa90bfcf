//! Recorded motion, from `serve` to `watch`.

use std::fs;

use crate::support::{Ticks, assert_arrives_in_every_way, parse_clean, shared_data};

fn assert_clean_trace_arrives(name: &str) {
    let path = shared_data(name);
    assert_arrives_in_every_way("", &path, &parse_clean(&fs::read_to_string(&path).unwrap()));
}

/// `columns` are those of tick, id, x, y and perhaps z, so the program's reader is not its own judge.
fn assert_raw_trace_arrives(name: &str, flags: &str, columns: &[usize], units_per_metre: f64) {
    let path = shared_data(name);
    let mut source = Ticks::new();
    let text = fs::read_to_string(&path).unwrap();
    for row in text
        .lines()
        .filter(|row| row.starts_with(|c: char| c.is_ascii_digit()))
    {
        let fields: Vec<_> = if row.contains(',') {
            row.split(',').collect()
        } else {
            row.split_whitespace().collect()
        };
        let value = |role: usize| {
            columns
                .get(role)
                .map_or(0.0, |&column| fields[column].parse().unwrap())
        };
        let position = [2, 3, 4].map(|role| value(role) / units_per_metre);
        source
            .entry(value(0) as u64)
            .or_default()
            .insert(value(1) as i64, position);
    }
    assert_arrives_in_every_way(flags, &path, &source);
}

#[test]
#[ignore = "needs the traces in ../shared"]
fn g3_crowd_bottleneck() {
    assert_clean_trace_arrives("crowd-bottleneck.csv");
}

#[test]
#[ignore = "needs the traces in ../shared"]
fn g3_quake() {
    assert_clean_trace_arrives("quake-4on4.csv");
}

#[test]
#[ignore = "needs the traces in ../shared"]
fn g3_road_traffic() {
    assert_clean_trace_arrives("road-traffic.csv");
}

#[test]
#[ignore = "needs the traces in ../shared"]
fn g3_football() {
    assert_clean_trace_arrives("football.csv");
}

#[test]
#[ignore = "needs the traces in ../shared"]
fn g3_originals_in_other_layouts() {
    assert_raw_trace_arrives("raw/bottleneck-tabs-m.txt", "", &[1, 0, 2, 3, 4], 1.0);
    assert_raw_trace_arrives("raw/corridor-spaces-cm.txt", "", &[1, 0, 2, 3, 4], 100.0);
    let flags = "--columns tick=Frame_Number,id=Vehicle_ID,x=Local_X,y=Local_Y";
    assert_raw_trace_arrives("raw/traffic-named-columns.csv", flags, &[2, 0, 5, 6], 1.0);
}
