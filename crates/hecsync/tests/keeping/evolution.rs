//! A checkpoint or a recording opens in a program whose types have changed.

use std::io::Cursor;
use std::time::Duration;

use hecsync::hecs::{Component, World};
use hecsync::*;

use super::herd::Herd;

#[derive(Replicate)]
enum Job {
    Idle,
    Farming { field: u8 },
}

#[derive(Replicate)]
struct Person {
    #[replicate(step = 0.25)]
    height: f32,
    years: u16,
    name: String,
    job: Job,
}

#[derive(Replicate)]
struct Tag;

type Opened<T> = Result<(T, Vec<Unmatched>), String>;

/// A farmer as `T`, from a checkpoint and from a recording.
fn open_as<T: Replicate + Component + Clone>() -> [Opened<T>; 2] {
    let mut old = Herd::empty(
        Protocol::builder()
            .component::<Person>()
            .component::<Tag>()
            .build()
            .unwrap(),
    );
    let (name, job) = ("Ada".into(), Job::Farming { field: 4 });
    old.world.spawn((
        Replicated::new(),
        Tag,
        Person {
            height: 1.75,
            years: 300,
            name,
            job,
        },
    ));
    old.server.tick(Duration::ZERO, &mut old.world);
    let mut recorder = Recorder::new(Vec::new());
    recorder.record_server(&old.server).unwrap();
    let file = Cursor::new(recorder.finish_server(&old.server).unwrap());

    let protocol = Protocol::builder().component::<T>().build().unwrap();
    let only = |world: &World| world.query::<&T>().iter().next().unwrap().clone();
    let mut new = Herd::empty(protocol.clone());
    let restored = new.server.restore(&mut new.world, &old.checkpoint());
    assert!(restored.is_ok() || new.world.is_empty());
    let played = Playback::open(file, PlaybackSettings::default().protocol(protocol)).and_then(
        |mut playback| {
            let mut world = World::new();
            playback.next_tick(&mut world)?;
            Ok((only(&world), playback.unmatched().to_vec()))
        },
    );
    [
        restored
            .map(|unmatched| (only(&new.world), unmatched))
            .map_err(|error| error.to_string()),
        played.map_err(|error| error.to_string()),
    ]
}

#[track_caller]
fn assert_refused<T: Replicate + Component + Clone>(cause: &str) {
    for opened in open_as::<T>() {
        let error = opened.err().expect("it opens");
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn fields_variants_and_components_match_by_name() {
    #[derive(Replicate, Clone, Debug, PartialEq)]
    enum Work {
        Fishing,
        #[replicate(alias = "Farming")]
        Tilling {
            #[replicate(default = 2)]
            oxen: u8,
            field: u32,
        },
        Idle,
    }
    #[derive(Replicate, Clone, Debug, PartialEq)]
    #[replicate(alias = "Person")]
    struct Citizen {
        job: Work,
        #[replicate(default = 0.5)]
        health: f32,
        #[replicate(default)]
        friends: Vec<NetId>,
        #[replicate(alias = "years")]
        age: Option<i64>,
        #[replicate(step = 0.125)]
        height: f64,
    }
    let job = Work::Tilling { oxen: 2, field: 4 };
    let expected = Citizen {
        job,
        health: 0.5,
        friends: Vec::new(),
        age: Some(300),
        height: 1.75,
    };
    let dropped = ["Citizen.name", "Tag"].map(|path| Unmatched::Dropped(path.into()));
    for opened in open_as::<Citizen>() {
        assert_eq!(opened, Ok((expected.clone(), dropped.to_vec())));
    }
}

#[test]
fn a_new_field_without_a_default_is_zero_and_reported() {
    #[derive(Replicate, Clone, Debug, PartialEq)]
    enum Job {
        Idle,
        Farming { field: u8 },
    }
    #[derive(Replicate, Clone)]
    struct Person {
        height: f32,
        years: u16,
        name: String,
        job: Job,
        coins: u32,
    }
    for opened in open_as::<Person>() {
        let (person, unmatched) = opened.unwrap();
        assert_eq!((person.coins, &*person.name), (0, "Ada"));
        assert_eq!(unmatched[0], Unmatched::Zeroed("Person.coins".into()));
    }
}

#[test]
fn what_cannot_be_matched_is_refused_by_name() {
    #[derive(Replicate, Clone)]
    #[replicate(name = "Person")]
    struct Renamed {
        tallness: f32,
    }
    assert_refused::<Renamed>("`Person.tallness` is not in the file, which has `height`");

    #[derive(Replicate, Clone)]
    #[replicate(name = "Person")]
    struct Retyped {
        name: u32,
    }
    assert_refused::<Retyped>("`Person.name` is ");

    #[derive(Replicate, Clone)]
    #[replicate(name = "Person")]
    struct Narrowed {
        years: u8,
    }
    assert_refused::<Narrowed>("`Person.years` cannot hold the stored value 300");

    #[derive(Replicate, Clone)]
    enum Leisure {
        Idle,
    }
    #[derive(Replicate, Clone)]
    #[replicate(name = "Person")]
    struct Retired {
        job: Leisure,
    }
    assert_refused::<Retired>("`Person.job` cannot hold the stored value Farming");
}
