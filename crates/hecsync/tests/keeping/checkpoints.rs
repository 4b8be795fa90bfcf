//! What a restored world keeps.

use std::io::Cursor;
use std::time::Duration;

use hecsync::hecs::World;
use hecsync::*;
use hecsync_sim::{Conditions, Simulation};

use super::herd::{self, Animal, Herd, Weather};

fn animal(x: f64) -> (Replicated, Animal) {
    (
        Replicated::new(),
        Animal {
            at: [x, 0.0],
            leader: None,
            hunger: 0.0,
        },
    )
}

#[test]
fn a_run_that_is_restored_again_and_again_equals_an_unbroken_one() {
    for seed in 0..5 {
        let mut broken = Herd::new(seed);
        for tick in [0, 1, 2, 17, 60, 61, 130] {
            broken = Herd::restored(&broken.run_to(tick).checkpoint());
            assert_eq!(broken.server.current_tick(), tick);
        }
        assert_eq!(
            broken.run_to(200).describe(),
            Herd::new(seed).run_to(200).describe()
        );
    }
}

#[test]
fn f66_a_client_of_a_restored_server_resolves_its_references_and_globals() {
    let mut herd = Herd::new(1);
    let mut sim: Simulation = Simulation::new(herd::protocol(), ServerSettings::default(), 1);
    sim.server
        .restore(&mut sim.world, &herd.run_to(50).checkpoint())
        .unwrap();
    sim.connect(ClientSettings::default(), Conditions::rough());
    sim.settle().unwrap();
    let (client, copy, mut references) = (&sim.peers[0].client, &sim.peers[0].world, 0);
    assert!(client.global::<Weather>(copy).is_some() && client.whole_tick() > Some(50));
    assert_eq!(
        client.entities().count(),
        herd.world.query::<&Animal>().iter().count()
    );
    for id in copy
        .query::<&Animal>()
        .iter()
        .filter_map(|animal| animal.leader)
    {
        let Some(original) = herd.server.entity(&herd.world, id) else {
            assert_eq!(client.entity(id), None);
            continue;
        };
        let x = |world: &World, entity| world.get::<&Animal>(entity).unwrap().at[0];
        assert!((x(&herd.world, original) - x(copy, client.entity(id).unwrap())).abs() <= 0.25);
        references += 1;
    }
    assert!(references > 20);
}

#[test]
fn f66_markers_with_another_servers_ids_are_reported() {
    let (mut herd, mut recorder) = (Herd::new(1), Recorder::new(Vec::new()));
    recorder.record_server(&herd.run_to(20).server).unwrap();
    let file = Cursor::new(recorder.finish_server(&herd.server).unwrap());
    let settings = PlaybackSettings::default().protocol(herd::protocol());
    let Herd {
        mut server,
        mut world,
    } = Herd::empty(herd::protocol());
    Playback::open(file, settings)
        .unwrap()
        .next_tick(&mut world)
        .unwrap();
    server.tick(Duration::ZERO, &mut world);
    let events = server.receive(Duration::ZERO, &mut world);
    assert!(
        matches!(
            events[..],
            [ServerEvent::Report(None, Error::ForeignIds(20..))]
        ),
        "{events:?}"
    );
}

#[test]
fn parents_scopes_scenes_and_visibility_are_kept_and_owners_are_not() {
    let settings = || ServerSettings::default().interest(Interest::new().teams());
    let mut old: Simulation = Simulation::new(herd::protocol(), settings(), 1);
    old.connect(ClientSettings::default(), Conditions::default());
    old.settle().unwrap();
    let [parent, child, hidden, scoped] = [1.0, 2.0, 3.0, 4.0].map(|x| old.world.spawn(animal(x)));
    let scope = Scope::new()
        .team(3)
        .in_match(9)
        .range(7.5)
        .rooms([2, 5])
        .every(4)
        .priority(0.3);
    old.world.insert_one(scoped, scope.clone()).unwrap();
    old.server
        .set_parent(&old.world, child, Some(parent))
        .unwrap();
    old.server
        .set_owner(&old.world, child, Some(old.peers[0].connection))
        .unwrap();
    old.server
        .set_visibility(&old.world, hidden, Visibility::Hidden)
        .unwrap();
    old.server
        .load_additive_scene(&mut old.world, "cave")
        .unwrap();
    old.step();

    let mut new: Simulation = Simulation::new(herd::protocol(), settings(), 2);
    new.server
        .restore(&mut new.world, &old.server.checkpoint(&old.world).unwrap())
        .unwrap();
    assert_eq!(new.server.parent(&new.world, child), Some(parent));
    assert_eq!(new.server.owner(&new.world, child), None);
    assert_eq!(*new.world.get::<&Scope>(scoped).unwrap(), scope);
    assert_eq!(Vec::from_iter(new.server.scenes()), ["cave"]);
    new.server
        .unload_additive_scene(&mut new.world, "cave")
        .unwrap();
    new.connect(ClientSettings::default(), Conditions::default());
    new.run(10);
    new.peers[0].client.scene_loaded().ok();
    new.run(10);
    let seen = [parent, child, hidden, scoped].map(|entity| new.replica(0, entity));
    assert_eq!(
        seen.map(|replica| replica.is_some()),
        [true, true, false, false]
    );
    assert_eq!(new.peers[0].client.parent(seen[1].unwrap()), seen[0]);
}

#[test]
fn plain_skips_restore_as_defaults_and_codecs_as_their_wire_value() {
    struct Whole;
    impl Codec for Whole {
        type Value = f64;
        type Wire = i32;
        fn to_wire(value: &f64) -> i32 {
            *value as i32
        }
        fn from_wire(wire: i32) -> f64 {
            wire.into()
        }
    }
    #[derive(Default, Debug, PartialEq)]
    struct Cache(u8);
    #[derive(Replicate, Debug, PartialEq)]
    struct Mixed {
        #[replicate(skip)]
        cache: Cache,
        #[replicate(with = Whole)]
        coded: f64,
        #[replicate(quat)]
        turn: [f32; 4],
        #[replicate(step = 10.0)]
        path: Vec<Option<f32>>,
    }
    let mixed = |cache, coded| Mixed {
        cache: Cache(cache),
        coded,
        turn: [0.1, 0.2, 0.3, -0.927_361_85],
        path: vec![Some(1e-9), None],
    };
    let protocol = Protocol::builder().component::<Mixed>().build().unwrap();
    let (mut old, mut new) = (Herd::empty(protocol.clone()), Herd::empty(protocol));
    let entity = old
        .world
        .spawn((Replicated::new(), mixed(7, 2.75), "not registered"));
    assert_eq!(old.checkpoint().unsaved_type_count(), 1);
    new.server
        .restore(&mut new.world, &old.checkpoint())
        .unwrap();
    assert_eq!(*new.world.get::<&Mixed>(entity).unwrap(), mixed(0, 2.0));
}

#[test]
fn only_an_empty_world_and_a_new_server_are_restored_into() {
    let checkpoint = Herd::new(1).run_to(5).checkpoint();
    let mut used = Herd::new(2);
    let before = used.run_to(3).describe();
    let restored = used.server.restore(&mut used.world, &checkpoint);
    assert!(matches!(restored, Err(CheckpointError::NotEmpty)));
    assert_eq!(used.describe(), before);
    let restored = used.server.restore(&mut World::new(), &checkpoint);
    assert!(matches!(restored, Err(CheckpointError::NotEmpty)));
}

/// These two files are never made anew: every later version must read the one as the other.
#[test]
fn the_golden_file_of_format_1_restores() {
    let checkpoint = Checkpoint::from_bytes(include_bytes!("golden/format-1.hckp").into()).unwrap();
    assert_eq!(checkpoint.tick(), 12);
    let text = Herd::restored(&checkpoint).describe();
    assert!(text.lines().eq(include_str!("golden/format-1.txt").lines()));
}
