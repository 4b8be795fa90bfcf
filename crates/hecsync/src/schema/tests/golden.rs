//! The examples of `docs/protocol-values.md`.

use super::{blob, row, written};
use crate::schema::pack;
use crate::{Replicate, Schema, SyncList};

#[derive(Replicate)]
struct Orc {
    #[replicate(step = 0.5)]
    x: f32,
    #[replicate(bits = 4)]
    hp: u8,
    name: Option<String>,
}

fn hex(bytes: Vec<u8>) -> String {
    bytes
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_struct_has_the_documented_lanes_bytes_and_schema() {
    let orc = Orc {
        x: -1.5,
        hp: 18,
        name: Some("Ug".into()),
    };
    assert_eq!(row(&orc).0, [0xffff_fffd, 2, 1, 1]);
    assert_eq!(hex(pack(&orc)), "24 a9 56 75 06");
    let schema = "ce 9f e4 c6 5c 78 86 03 00 00 00 00 00 00 f0 1f 43 83 1b 0c 04 82 5b 58 5b 19 4b";
    assert_eq!(hex(written(|w| Schema::of::<Orc>().encode(w))), schema);
}

#[test]
fn blobs_have_the_documented_bytes() {
    let (old, new) = (blob(&String::from("hello")), blob(&String::from("help!o")));
    assert_eq!(
        hex(written(|w| old.encode(None, w))),
        "90 d0 ca d8 d8 de 00"
    );
    assert_eq!(hex(written(|w| new.encode(Some(&old), w))), "b9 0c 2e 04");

    let mut list = SyncList::from_iter([7u8, 8]);
    let old = blob(&list);
    list.push(9);
    list.set(0, 1);
    list.remove(1);
    list.clear();
    assert_eq!(hex(written(|w| old.encode(None, w))), "da 83 08");
    assert_eq!(
        hex(written(|w| blob(&list).encode(Some(&old), w))),
        "13 b0 09 1d a0 06"
    );
}
