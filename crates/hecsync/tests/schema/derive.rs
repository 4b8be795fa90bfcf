use hecsync::__private::Field;
use hecsync::{NetId, Replicate};

use super::{Row, copy};

const STEP: f32 = 0.5;

#[derive(Replicate, Debug, PartialEq)]
struct Marker;

#[derive(Replicate, Debug, PartialEq, Clone)]
enum State {
    Idle,
    Moving {
        #[replicate(step = STEP)]
        speed: f32,
        #[replicate(skip)]
        seen: u8,
    },
    Saying(String, u8),
    Carrying(Vec<NetId>),
}

#[derive(Replicate, Debug, PartialEq)]
#[replicate(name = "game.Pair")]
struct Pair<T, const N: usize>(
    #[replicate(step = 0.1)] [T; N],
    #[replicate(skip)] Option<T>,
);

#[test]
fn every_shape_round_trips() {
    let value = (
        (Marker, (), true, 'é', -0.1f64),
        Box::new([Some(String::from("a")), None]),
        vec![vec![1u8, 2], vec![]],
        vec![
            State::Idle,
            State::Saying("hi".into(), 3),
            State::Carrying(vec![NetId::from_bits(9)]),
        ],
        vec![(); 3],
        Some(None::<u16>),
    );
    assert_eq!(copy(&value), value);
    assert_eq!(
        copy(&Pair([1.04f32, 2.06], Some(1.0))),
        Pair([1.0, 2.1], None)
    );
    assert_eq!(
        (Marker::NAME, Pair::<f64, 1>::NAME),
        ("Marker", "game.Pair")
    );
}

#[test]
fn modes_pass_through_containers() {
    #[derive(Replicate, Debug, PartialEq)]
    struct Path {
        #[replicate(step = 1)]
        points: Option<Vec<[f32; 2]>>,
        #[replicate(quat)]
        turns: Vec<[f32; 4]>,
    }
    let path = Path {
        points: Some(vec![[0.9, -2.2]]),
        turns: vec![[0.0, 1e-5, 0.0, -1.0]],
    };
    let rounded = Path {
        points: Some(vec![[1.0, -2.0]]),
        turns: vec![[0.0, 0.0, 0.0, 1.0]],
    };
    assert_eq!(copy(&path), rounded);
}

#[test]
fn inactive_variants_are_zero_and_empty() {
    let mut row = Row::of(&State::Saying("hi".into(), 3));
    assert_eq!(row.lanes, [2, 0, 3]);
    assert!(row.store(&State::Moving {
        speed: 2.0,
        seen: 1
    }));
    assert_eq!(row.lanes, [1, 4, 0]);
    assert!(!row.store(&State::Idle));
    row.lanes[0] = 2;
    assert_eq!(row.read::<State>(), State::Saying(String::new(), 0));
    row.lanes[0] = 4;
    let error = <State as Field>::read(&row.lanes, &row.blobs).unwrap_err();
    assert!(error.to_string().contains("variant"));
}

#[test]
fn an_update_keeps_skipped_fields() {
    let mut state = [Some(State::Moving {
        speed: 1.0,
        seen: 7,
    })];
    let mut update = |value: State| {
        let row = Row::of(&[Some(value)]);
        <_ as Field>::update(&mut state, &row.lanes, &row.blobs).unwrap();
        state[0].clone().unwrap()
    };
    assert_eq!(
        update(State::Moving {
            speed: 3.0,
            seen: 0
        }),
        State::Moving {
            speed: 3.0,
            seen: 7
        }
    );
    assert_eq!(update(State::Idle), State::Idle);
}

#[test]
fn only_a_different_blob_counts_as_a_change() {
    let mut value = (String::from("a"), vec![1u32, 2], vec![3u8]);
    let mut row = Row::of(&value);
    assert!(!row.store(&value));
    value.1[1] = 5;
    assert!(row.store(&value));
    assert!(!row.store(&value));
    assert_eq!(row.read::<(String, Vec<u32>, Vec<u8>)>(), value);
}

#[test]
fn a_hundred_fields_all_arrive() {
    #[rustfmt::skip]
    #[derive(Replicate)]
    struct Wide(
        u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8,
        u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8,
        u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8,
        u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8,
        u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8,
    );
    let row = Row {
        lanes: (0..100).collect(),
        blobs: Vec::new(),
    };
    let wide: Wide = row.read();
    assert_eq!((wide.64, wide.99), (64, 99));
    assert_eq!(Row::of(&wide).lanes, row.lanes);
}
