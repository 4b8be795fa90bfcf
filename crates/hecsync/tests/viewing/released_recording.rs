//! A recording that the program of release 0.1.0 wrote, by `serve --trace` of the trace beside it
//! and `watch --record`. Neither file is ever made anew.

use std::io::Cursor;

use hecsync::hecs::World;
use hecsync::{Playback, PlaybackSettings, Protocol, Replicate};

const LAST_TICK: u64 = 23;

/// In centimetres.
#[derive(Replicate)]
struct Position {
    x: i64,
    y: i64,
    z: i64,
}

#[derive(Replicate)]
struct SourceId(i64);

#[derive(Replicate)]
struct SourceInfo {
    step: f64,
    last_tick: Option<u64>,
}

#[test]
fn the_recording_of_the_first_release_plays_as_its_trace() {
    let protocol = Protocol::builder()
        .component::<Position>()
        .component::<SourceId>()
        .component::<SourceInfo>();
    let settings = PlaybackSettings::default().protocol(protocol.build().unwrap());
    let file = Cursor::new(&include_bytes!("golden/release-0.1.0.hrec")[..]);
    let (mut playback, mut world) = (Playback::open(file, settings).unwrap(), World::new());
    assert_eq!(playback.ticks(), Some(0..=LAST_TICK));

    let mut lines = vec!["tick,id,x,y,z".to_string()];
    while playback.next_tick(&mut world).unwrap().is_some() {
        let (client, mut query) = (playback.client(), world.query::<(&SourceId, &Position)>());
        let (tick, info) = (
            client.whole_tick().unwrap(),
            client.global::<SourceInfo>(&world).unwrap(),
        );
        assert_eq!(info.last_tick, (tick == LAST_TICK).then_some(tick));
        let mut rows: Vec<_> = query.iter().collect();
        assert_eq!(rows.len(), client.entities().count());
        rows.sort_by_key(|(id, _)| id.0);
        for (id, at) in rows {
            let [x, y, z] = [at.x, at.y, at.z].map(|steps| steps as f64 * info.step);
            lines.push(format!("{tick},{},{x:.2},{y:.2},{z:.2}", id.0));
        }
    }
    assert!(!playback.is_cut_short());
    assert_eq!(
        lines,
        Vec::from_iter(include_str!("golden/release-0.1.0.csv").lines())
    );
}

#[test]
fn it_opens_after_a_field_was_added_and_another_renamed() {
    #[derive(Replicate, Debug, PartialEq)]
    struct Position {
        #[replicate(default = 1.5)]
        speed: f32,
        #[replicate(alias = "x")]
        east: i64,
        y: i64,
        z: i64,
    }

    let protocol = Protocol::builder()
        .component::<Position>()
        .component::<SourceId>();
    let settings = PlaybackSettings::default().protocol(protocol.build().unwrap());
    let file = Cursor::new(&include_bytes!("golden/release-0.1.0.hrec")[..]);
    let (mut playback, mut world) = (Playback::open(file, settings).unwrap(), World::new());
    let mut rows = 0;
    while playback.next_tick(&mut world).unwrap().is_some() {
        let tick = playback.client().whole_tick().unwrap();
        for (id, at) in world.query_mut::<(&SourceId, &Position)>() {
            let [x, y, z] = [at.east, at.y, at.z].map(|steps| steps as f64 / 100.0);
            let row = format!("{tick},{},{x:.2},{y:.2},{z:.2}", id.0);
            assert!(
                include_str!("golden/release-0.1.0.csv")
                    .lines()
                    .any(|line| line == row)
            );
            assert_eq!(at.speed, 1.5);
            rows += 1;
        }
    }
    assert_eq!(
        rows + 1,
        include_str!("golden/release-0.1.0.csv").lines().count()
    );
}
