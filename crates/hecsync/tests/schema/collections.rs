use hecsync::__private::Field;
use hecsync::{ListChange, MapChange, SetChange, SyncList, SyncMap, SyncSet};

use super::{Row, copy};

#[test]
fn v9_a_list_reports_each_edit_in_order() {
    let mut list = SyncList::from_iter([1u32, 2]);
    let old = copy(&list);
    list.push(3);
    list.insert(0, 4);
    list.set(1, 5);
    list.set(1, 5);
    list.retain(|&item| item != 2);
    list.clear();
    let expected = [
        ListChange::Add { index: 2, value: 3 },
        ListChange::Insert { index: 0, value: 4 },
        ListChange::Set {
            index: 1,
            old: 1,
            new: 5,
        },
        ListChange::Remove { index: 2, old: 2 },
        ListChange::Clear,
    ];
    assert_eq!(copy(&list).changes_since(&old), expected);
}

#[test]
fn v9_maps_and_sets_report_keys_and_old_values() {
    let (mut map, mut set) = (SyncMap::<String, u8>::new(), SyncSet::<u8>::new());
    let old = (copy(&map), copy(&set));
    map.insert("b".into(), 1);
    map.insert("a".into(), 2);
    map.modify("b", |value| *value += 2);
    assert_eq!((map.remove("a"), map.get("b")), (Some(2), Some(&3)));
    let expected = [
        MapChange::Add {
            key: "b".into(),
            value: 1,
        },
        MapChange::Add {
            key: "a".into(),
            value: 2,
        },
        MapChange::Set {
            key: "b".into(),
            old: 1,
            new: 3,
        },
        MapChange::Remove {
            key: "a".into(),
            old: 2,
        },
    ];
    assert_eq!(copy(&map).changes_since(&old.0), expected);
    assert!(set.insert(7) && !set.insert(7) && set.remove(&7) && !set.contains(&7));
    assert_eq!(
        copy(&set).changes_since(&old.1),
        [SetChange::Add(7), SetChange::Remove(7)]
    );
}

#[test]
fn v9_f14_old_edits_are_forgotten_and_become_a_clear_and_adds() {
    let mut list = SyncList::from_iter([0u32]);
    let old = list.clone();
    (1..=1025).for_each(|value| _ = list.set(0, value));
    let expected = [
        ListChange::Clear,
        ListChange::Add {
            index: 0,
            value: 1025,
        },
    ];
    assert_eq!(list.changes_since(&old), expected);

    let mut large = SyncList::from_iter([vec![0u8; 100_000]]);
    let old = large.clone();
    (1..=3).for_each(|value| _ = large.set(0, vec![value; 100_000]));
    assert_eq!(large.changes_since(&old)[0], ListChange::Clear);
}

#[test]
fn copies_that_diverge_are_not_confused() {
    let mut left = SyncList::from_iter([1u8]);
    let mut right = left.clone();
    left.push(2);
    right.push(3);
    assert!(Row::of(&left).store(&right));
    right.remove(0);
    let expected = [ListChange::Clear, ListChange::Add { index: 0, value: 3 }];
    assert_eq!(right.changes_since(&left), expected);
}

#[test]
fn only_an_edit_counts_as_a_change() {
    let mut list = SyncList::from_iter([1u8]);
    let mut row = Row::of(&list);
    list.set(0, 1);
    assert!(!row.store(&list));
    list.push(2);
    list.pop();
    assert!(row.store(&list));
}

#[test]
fn keys_out_of_order_are_refused_and_change_nothing() {
    let mut list = SyncList::from_iter([1u8, 2]);
    let mut set: SyncSet<u8> = Row::of(&list).read();
    list.push(2);
    let blobs = Row::of(&list).blobs;
    assert!(<SyncSet<u8> as Field>::read(&[], &blobs).is_err());
    assert!(<_ as Field>::update(&mut set, &[], &blobs).is_err());
    assert_eq!(set, SyncSet::from_iter([1, 2]));
}
