//! V8 and V9: lists, maps and sets.

use hecsync::Delivery;
use hecsync::hecs::Entity;

use super::game::Bag;
use super::table::{Case, SECOND, SERVER, Table, each_link, each_mode};

fn edit(t: &Table, entity: Entity, change: impl FnOnce(&mut Bag)) {
    change(&mut t.world.get::<&mut Bag>(entity).unwrap());
}

/// The bytes of a spawn with large collections, and of one edit to each.
fn costs(case: Case) -> [u64; 2] {
    let mut t = case.table();
    let machine = t.join();
    let (mut bag, mut random) = (Bag::default(), fastrand::Rng::with_seed(1));
    for _ in 0..5000 {
        bag.list.push(random.u32(..));
        bag.map.insert(random.u32(..), 1);
        bag.set.insert(random.u32(..));
    }
    let entity = t.spawn((bag.clone(),));
    let whole = t.cost(machine, |t| t.run(20 * SECOND));
    assert_eq!(t.get(machine, entity), Some(bag), "{case:?}");
    t.rest();
    edit(&t, entity, |bag| {
        bag.list.insert(2500, 1);
        bag.map.insert(7, 7);
        bag.set.insert(7);
    });
    let change = t.cost(machine, Table::rest);
    assert_eq!(
        t.get::<Bag>(machine, entity),
        t.get(SERVER, entity),
        "{case:?}"
    );
    [whole, change]
}

#[test]
fn v8_collections_go_whole_at_spawn_then_as_changes() {
    // A little above the measured bytes, keep-alives and resends included. One pattern of losses
    // can cost a tenth more than another, so a rough link's are the mean of many.
    for (rough, delivery, most) in [
        (false, Delivery::Latest, [103_200, 224]),
        (true, Delivery::Latest, [130_000, 300]),
        (false, Delivery::EveryTick, [111_200, 2584]),
        (true, Delivery::EveryTick, [140_000, 3250]),
    ] {
        let seeds = if rough { 1..65 } else { 0..1 };
        let runs = Vec::from_iter(seeds.map(|seed| {
            costs(Case {
                rough,
                delivery,
                host: false,
                seed,
            })
        }));
        let mean =
            [0, 1].map(|part| runs.iter().map(|run| run[part]).sum::<u64>() / runs.len() as u64);
        assert!(
            mean[0] <= most[0] && mean[1] <= most[1],
            "{mean:?} bytes, of {most:?}"
        );
    }
}

#[test]
fn v9_hooks_get_each_edit_in_order() {
    each_mode(|case| {
        let mut t = case.table();
        let machines = [t.join(), t.join(), SERVER];
        let entity = t.spawn((Bag::default(),));
        t.rest();
        let edits: [fn(&mut Bag); 4] = [
            |bag| {
                bag.list.push(1);
                bag.list.insert(0, 2);
                bag.map.insert(1, 10);
                bag.set.insert(5);
            },
            |bag| {
                bag.list.set(1, 3);
                bag.map.insert(1, 11);
                bag.map.remove(&1);
                bag.set.remove(&5);
            },
            |bag| {
                bag.list.remove(0);
                bag.map.insert(2, 20);
                bag.set.insert(6);
            },
            |bag| {
                bag.list.clear();
                bag.map.clear();
                bag.set.clear();
            },
        ];
        for change in edits {
            edit(&t, entity, change);
            t.step();
        }
        t.rest();
        let list = [
            "Add { index: 0, value: 1 }",
            "Insert { index: 0, value: 2 }",
            "Set { index: 1, old: 1, new: 3 }",
            "Remove { index: 0, old: 2 }",
            "Clear",
        ];
        let map = [
            "Add { key: 1, value: 10 }",
            "Set { key: 1, old: 10, new: 11 }",
            "Remove { key: 1, old: 11 }",
            "Add { key: 2, value: 20 }",
            "Clear",
        ];
        for machine in machines {
            assert_eq!(t.heard(machine, "list"), list);
            assert_eq!(t.heard(machine, "map"), map);
            assert_eq!(
                t.heard(machine, "set"),
                ["Add(5)", "Remove(5)", "Add(6)", "Clear"]
            );
        }
    });
}

#[test]
fn v9_an_observer_too_far_behind_gets_a_clear_and_adds() {
    each_link(|case| {
        let mut t = case.table();
        let machine = t.join();
        let mut bag = Bag::default();
        bag.list.push(0);
        bag.list.push(7);
        let entity = t.spawn((bag,));
        t.rest();
        edit(&t, entity, |bag| {
            (1..=50_000).for_each(|n| _ = bag.list.set(0, n))
        });
        t.rest();
        assert_eq!(
            t.heard(machine, "list"),
            [
                "Clear",
                "Add { index: 0, value: 50000 }",
                "Add { index: 1, value: 7 }"
            ]
        );
    });
}
