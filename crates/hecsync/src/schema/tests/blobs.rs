use fastrand::Rng;

use super::{blob, damaged, written};
use crate::bits::BitReader;
use crate::schema::{Blob, Field, MAX_BLOB_BYTES};
use crate::{DecodeError, ListChange, SyncList};

fn delta(new: &Blob, base: Option<&Blob>) -> Vec<u8> {
    written(|w| new.encode(base, w))
}

fn receive(bytes: &[u8], base: Option<&Blob>) -> Result<Blob, DecodeError> {
    Blob::decode(base, &mut BitReader::new(bytes))
}

fn list(blob: &Blob) -> SyncList<u32> {
    <_ as Field>::read(&[], std::slice::from_ref(blob)).unwrap()
}

#[test]
fn v8_one_changed_item_of_ten_thousand_takes_a_few_bytes() {
    let mut items: Vec<u32> = (0..10_000).collect();
    let mut synced = SyncList::from(items.clone());
    let bases = [blob(&items), blob(&synced)];
    items[5000] = u32::MAX;
    synced.set(5000, u32::MAX);
    for (new, base) in [blob(&items), blob(&synced)].iter().zip(&bases) {
        let held = receive(&delta(base, None), None).unwrap();
        let bytes = delta(new, Some(base));
        assert!(bytes.len() < 16, "{} bytes", bytes.len());
        assert!(receive(&bytes, Some(&held)).unwrap().same(new));
    }
}

#[test]
fn f13_a_whole_list_carries_no_past_edits() {
    let mut edited = SyncList::new();
    edited.extend([1u32, 2, 3]);
    edited.remove(0);
    let whole = delta(&blob(&SyncList::from_iter([2u32, 3])), None);
    assert_eq!(delta(&blob(&edited), None), whole);
    assert_eq!(delta(&blob(&edited), Some(&Blob::default())), whole);
    assert_eq!(*list(&receive(&whole, None).unwrap()), [2, 3]);
}

#[test]
fn v9_hooks_see_every_edit_whichever_base_was_used() {
    for seed in 0..10 {
        let mut rng = Rng::with_seed(seed);
        let mut model: Vec<u32> = (0..rng.u32(..600)).collect();
        let mut server = SyncList::from(model.clone());
        let first = receive(&delta(&blob(&server), None), None).unwrap();
        let mut client = list(&first);
        let mut history = vec![(blob(&server), first)];
        for _ in 0..60 {
            let mut expected = Vec::new();
            for _ in 0..rng.usize(..40) {
                let (index, value) = (rng.usize(..=model.len()), rng.u32(1000..));
                let inserts = index == model.len() || rng.u64(..10) < seed;
                expected.push(if rng.u32(..2000) == 0 && !model.is_empty() {
                    model.clear();
                    server.clear();
                    ListChange::Clear
                } else if inserts {
                    model.insert(index, value);
                    server.insert(index, value);
                    match model.len() - index {
                        1 => ListChange::Add { index, value },
                        _ => ListChange::Insert { index, value },
                    }
                } else if rng.u8(..4) == 0 {
                    server.set(index, value);
                    let old = std::mem::replace(&mut model[index], value);
                    ListChange::Set {
                        index,
                        old,
                        new: value,
                    }
                } else {
                    server.remove(index);
                    ListChange::Remove {
                        index,
                        old: model.remove(index),
                    }
                });
            }
            let (base, held) = &history[history.len().saturating_sub(rng.usize(1..6))];
            let new = receive(&delta(&blob(&server), Some(base)), Some(held)).unwrap();
            assert_eq!(list(&new).changes_since(&client), expected, "seed {seed}");
            <_ as Field>::update(&mut client, &[], std::slice::from_ref(&new)).unwrap();
            assert_eq!((&*client, &*list(&new)), (&*model, &*model), "seed {seed}");
            history.push((blob(&server), new));
        }
    }
}

#[test]
fn a_splice_rebuilds_any_bytes_from_any_base() {
    let mut rng = Rng::with_seed(1);
    let mut random = || {
        blob(
            &(0..rng.usize(..12))
                .map(|_| rng.u8(..2))
                .collect::<Vec<_>>(),
        )
    };
    for _ in 0..5000 {
        let (old, new) = (random(), random());
        assert_eq!(
            receive(&delta(&new, Some(&old)), Some(&old))
                .unwrap()
                .bytes(),
            new.bytes()
        );
    }
}

#[test]
fn a_blob_may_have_16_mib_and_no_more() {
    let full = blob(&vec![7u8; MAX_BLOB_BYTES]);
    assert!(receive(&delta(&full, None), None).unwrap().same(&full));
    let grown = delta(&blob(&vec![7u8; MAX_BLOB_BYTES + 1]), Some(&full));
    assert!(
        receive(&grown, Some(&full))
            .unwrap_err()
            .cause()
            .contains("16 MiB")
    );
}

#[test]
fn damaged_deltas_do_not_panic() {
    let mut items = SyncList::from_iter([1u32, 2, 3]);
    let bases = [
        blob(&items),
        blob(&String::from("some text")),
        Blob::default(),
    ];
    items.push(4);
    items.set(0, 9);
    items.remove(1);
    let news = [blob(&items), blob(&String::from("some more text"))];
    let (mut rng, mut refused) = (Rng::with_seed(2), 0);
    for _ in 0..20_000 {
        let bytes = delta(&news[rng.usize(..2)], bases.get(rng.usize(..4)));
        let value = receive(&damaged(&bytes, &mut rng), bases.get(rng.usize(..4)))
            .and_then(|blob| <SyncList<u32> as Field>::read(&[], &[blob]));
        refused += usize::from(value.map(|list| list.changes_since(&items)).is_err());
    }
    assert!((1..20_000).contains(&refused));
}
