use std::io::Cursor;

use hecsync::hecs::World;
use hecsync::*;
use hecsync_sim::{Conditions, Simulation};

use super::rig::{Position, link};
use super::sample::{self, Bag, Label, describe, open, play};

#[test]
fn playing_gives_each_world_that_the_client_had() {
    for conditions in [Conditions::default(), link(0, 20, 0.2)] {
        let (file, seen) = sample::record_to(Vec::new(), 400, 150, conditions).unwrap();
        let mut playback = open(&file).unwrap();
        assert!(seen.len() > 50 && !playback.is_cut_short());
        assert_eq!(
            playback.ticks(),
            Some(seen[0].tick..=seen[seen.len() - 1].tick)
        );
        assert!(matches!(play(&mut playback, &seen), (count, None) if count == seen.len()));
    }
}

#[test]
fn seeking_gives_the_same_world_as_playing_through() {
    let (file, seen) = sample::record_to(Vec::new(), 400, 120, link(0, 0, 0.1)).unwrap();
    let last = seen[seen.len() - 1].end;
    for file in [&file[..], &file[..last]] {
        let settings = PlaybackSettings::default().protocol(sample::protocol());
        let mut playback = Playback::open(Cursor::new(file), settings).unwrap();
        let (mut world, mut random) = (World::new(), fastrand::Rng::with_seed(1));
        for tick in [u64::MAX, 0]
            .into_iter()
            .chain((0..20).map(|_| random.u64(..400)))
        {
            playback.seek(tick, &mut world).unwrap();
            let index = seen
                .partition_point(|seen| seen.tick <= tick)
                .saturating_sub(1);
            let client = playback.client();
            assert_eq!(
                (client.whole_tick(), describe(client)),
                (Some(seen[index].tick), seen[index].world.clone())
            );
            assert_eq!(world.len() as usize, seen[index].world.lines().count());
            assert_typed_as_described(client, &world);
            if playback.next_tick(&mut world).unwrap().is_some() {
                assert_eq!(describe(playback.client()), seen[index + 1].world);
            }
        }
    }
}

fn assert_typed_as_described(client: &Client, world: &World) {
    for (_, entity) in client.entities() {
        let values = client.values(entity).unwrap();
        let field = |name, path| {
            let id = client.protocol().component_named(name);
            values
                .iter()
                .find(|value| Some(value.0) == id)
                .and_then(|value| value.1.field(path))
        };
        let x = world.get::<&Position>(entity).unwrap().0[0];
        assert_eq!(field("Position", "0.0"), Some(&Value::F64(x)));
        let label = world
            .get::<&Label>(entity)
            .ok()
            .map(|label| Value::String(label.0.clone()));
        assert_eq!(field("Label", "0"), label.as_ref());
        let items =
            |bag: &Bag| Value::List(bag.0.iter().map(|&item| Value::UInt(item.into())).collect());
        assert_eq!(
            field("Bag", "0"),
            world
                .get::<&Bag>(entity)
                .ok()
                .map(|bag| items(&bag))
                .as_ref()
        );
    }
}

#[test]
fn a_later_protocol_reads_the_components_that_it_shares() {
    #[derive(Replicate)]
    struct Added(u8);
    #[derive(Replicate)]
    #[replicate(name = "Label")]
    struct Changed(u8);

    let (file, seen) = sample::record(30, 10);
    let with = |builder: ProtocolBuilder| {
        Playback::open(
            Cursor::new(&file),
            PlaybackSettings::default().protocol(builder.build().unwrap()),
        )
    };
    let later = Protocol::builder()
        .component::<Added>()
        .component::<Position>()
        .prefab(Prefab::new("bee"));
    let (mut playback, mut world) = (with(later).unwrap(), World::new());
    playback.seek(u64::MAX, &mut world).unwrap();
    let last = &seen[seen.len() - 1].world;
    assert_eq!(
        world.query_mut::<&Position>().into_iter().len(),
        last.matches("Position").count()
    );
    assert_eq!(
        describe(playback.client()).matches("bee").count(),
        last.matches("bee").count()
    );

    let error = with(Protocol::builder().component::<Changed>()).unwrap_err();
    assert!(error.to_string().contains("component `Label`"), "{error}");
}

#[test]
fn a_pause_adds_only_its_edits_and_a_new_rate_is_kept() {
    let mut sim: Simulation = Simulation::new(sample::protocol(), ServerSettings::default(), 1);
    sim.connect(
        ClientSettings::default().delivery(Delivery::EveryTick),
        Conditions::default(),
    );
    let entity = sim.world.spawn((Replicated::new(), Position::at(1.0)));
    sim.run(10);
    sim.server.set_paused(true);
    let (mut recorder, mut records) = (Recorder::new(Vec::new()), 0);
    for step in 0..40 {
        if step == 20 {
            sim.world.insert_one(entity, Position::at(2.0)).unwrap();
        }
        sim.wait();
        records += u32::from(recorder.record(&sim.peers[0].client).unwrap());
    }
    assert_eq!(records, 2);
    sim.server.set_paused(false);
    sim.server.set_tick_rate(50.0).unwrap();
    sim.run(5);
    assert!(recorder.record(&sim.peers[0].client).unwrap());

    let file = recorder.finish(&sim.peers[0].client).unwrap();
    let (mut playback, mut world) = (open(&file).unwrap(), World::new());
    playback.seek(10, &mut world).unwrap();
    assert!(describe(playback.client()).contains("2.0") && playback.client().tick_rate() == 30.0);
    playback.next_tick(&mut world).unwrap();
    assert_eq!(playback.client().tick_rate(), 50.0);
}

#[test]
fn numbers_are_read_without_their_types() {
    let (file, _) = sample::record(60, 100);
    let settings = PlaybackSettings::default().protocol(sample::protocol());
    let (mut playback, mut world) = (
        Playback::open(Cursor::new(file), settings).unwrap(),
        World::new(),
    );
    playback.seek(u64::MAX, &mut world).unwrap();
    let (client, mut count) = (playback.client(), 0);
    let component = client.protocol().component_named("Position").unwrap();
    client.for_each_numbers(component, &["0.2", "0.0"], |id, numbers| {
        let [x, _, z] = world
            .get::<&Position>(client.entity(id).unwrap())
            .unwrap()
            .0;
        assert_eq!(numbers, [z, x]);
        count += 1;
    });
    client.for_each_numbers(component, &["0.3"], |_, _| count += 1);
    assert_eq!(count, client.entities().count());
}

/// These files are never made anew: every later version must read each recording as the text.
#[test]
fn the_golden_file_of_each_format_plays() {
    assert_plays_as_golden_text(include_bytes!("golden/format-1.hrec"), 1);
    assert_plays_as_golden_text(include_bytes!("golden/format-2.hrec"), 2);
}

fn assert_plays_as_golden_text(file: &[u8], format: u8) {
    assert_eq!(file[8], format);
    let (mut playback, mut world, mut text) = (open(file).unwrap(), World::new(), String::new());
    while playback.next_tick(&mut world).unwrap().is_some() {
        let client = playback.client();
        text += &format!(
            "tick {}\n{}",
            client.whole_tick().unwrap(),
            describe(client)
        );
    }
    assert!(!playback.is_cut_short());
    assert!(text.lines().eq(include_str!("golden/format-1.txt").lines()));
}
