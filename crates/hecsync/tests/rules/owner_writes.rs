//! What an owner's writes cost, and how they are paced.

use hecsync::{ComponentSettings, ListChange, Replicate, RpcContext, ServerSettings, SyncList};

use super::game::{self, Badge, Chat, Log, Run};
use super::table::{Case, SECOND, SERVER, Table, each_link};

/// The owner writes it. A list that ends in zero is rejected, and a hook logs the edits.
#[derive(Replicate, Debug, Clone, PartialEq)]
struct Notes(SyncList<u32>);

fn table(case: Case) -> Table {
    table_with(case, ServerSettings::default())
}

fn table_with(case: Case, settings: ServerSettings) -> Table {
    let hook = |ctx: &mut RpcContext<Log>, old: &Notes, new: &Notes| {
        for change in new.0.changes_since(&old.0) {
            let is_add = matches!(change, ListChange::Add { .. });
            let text = format!("notes {}", if is_add { "add" } else { "other" });
            let (sender, health, aim) = Default::default();
            ctx.game.push(Run {
                text,
                sender,
                on_server: false,
                health,
                aim,
            });
        }
    };
    let notes = ComponentSettings::<Notes>::new()
        .owner_writes()
        .on_change(hook);
    let notes = notes.validate(|_: &mut RpcContext, _, new| new.0.last() != Some(&0));
    let protocol = game::builder().component_with(notes).build().unwrap();
    case.table_with(protocol, settings)
}

fn push(t: &mut Table, entity: hecsync::hecs::Entity, item: u32) {
    let replica = t.replica(super::table::Machine::Remote(0), entity);
    t.peers[0]
        .world
        .get::<&mut Notes>(replica)
        .unwrap()
        .0
        .push(item);
}

#[test]
fn f40_writes_are_batched_and_paced_and_never_get_their_client_dropped() {
    let strict = || {
        ServerSettings::default()
            .max_message_rate(20)
            .max_message_bytes(2000)
    };
    for (count, settings, flushes) in [
        (100, ServerSettings::default(), 0),
        (100, strict(), 0),
        (2, strict(), 50),
    ] {
        each_link(|case| {
            if case.seed > 1 {
                return;
            }
            let mut t = case.table_with(game::protocol(), settings.clone());
            let machine = t.join();
            let badge = Badge {
                level: 0,
                letter: 'a',
            };
            let entities = Vec::from_iter((0..count).map(|_| t.spawn((badge,))));
            entities.iter().for_each(|&entity| t.give(entity, machine));
            t.rest();
            for tick in 0..25 * SECOND {
                let (now, peer) = (t.now, &mut t.peers[0]);
                for flush in 0..=flushes {
                    (peer.world.query_mut::<&mut Badge>().into_iter()).for_each(|b| b.level += 1);
                    if flush > 0 {
                        peer.client.flush(now, &peer.world);
                    }
                }
                if tick % 2 == 0 {
                    peer.client.send(&Chat(0)).unwrap();
                }
                t.step();
                let level = |machine| t.get::<Badge>(machine, entities[0]).unwrap().level;
                assert!(level(machine) - level(SERVER) <= 3 * SECOND * (flushes + 1));
            }
            t.rest();
            assert_eq!((t.server_endings(), t.server_reports()), (vec![], vec![]));
        });
    }
}

#[test]
fn f51_an_owners_edit_of_a_long_list_is_one_edit() {
    each_link(|case| {
        let mut t = table(case);
        let (owner, other) = (t.join(), t.join());
        let mut random = fastrand::Rng::with_seed(1);
        let entity = t.spawn_for(
            owner,
            (Notes((0..5000).map(|_| random.u32(1..)).collect()),),
        );
        let offered = |t: &Table| t.peers[0].up.bytes_offered() + t.peers[1].down.bytes_offered();
        let mut cost = |item: Option<u32>| {
            let before = offered(&t);
            item.into_iter().for_each(|item| push(&mut t, entity, item));
            t.rest();
            offered(&t) - before
        };
        let idle = cost(None);
        assert!([1, 2].iter().all(|&item| cost(Some(item)) < idle + 2000));
        for machine in [owner, other, SERVER] {
            assert_eq!(t.heard(machine, "notes"), ["add", "add"]);
            assert_eq!(t.get::<Notes>(machine, entity), t.get(SERVER, entity));
        }
    });
}

#[test]
fn f51_edits_stay_right_when_the_write_before_them_was_not_applied() {
    each_link(|case| {
        let mut t = table(case);
        let owner = t.join();
        let entity = t.spawn_for(
            owner,
            (Notes([1, 2].into_iter().collect()), game::Health(0)),
        );
        let list = |t: &Table, machine| t.get::<Notes>(machine, entity).unwrap().0.to_vec();
        // A rejected write, and one that builds on it.
        for item in [3, 0, 4] {
            push(&mut t, entity, item);
            t.step();
        }
        t.rest();
        assert_eq!(list(&t, owner), list(&t, SERVER));
        // A replica that the game despawns comes back with the server's last assignment.
        push(&mut t, entity, 5);
        t.rest();
        let replica = t.replica(owner, entity);
        t.peers[0].world.despawn(replica).unwrap();
        t.set(SERVER, entity, game::Health(1));
        t.run_unsettled();
        push(&mut t, entity, 6);
        t.rest();
        assert_eq!(list(&t, owner), list(&t, SERVER));
        assert_eq!(
            (list(&t, SERVER).last(), t.server_endings()),
            (Some(&6), vec![])
        );
    });
}

#[test]
fn f40_unreliable_calls_do_not_push_writes_onto_a_link_that_is_full() {
    each_link(|case| {
        let mut t = case.table();
        let machine = t.join();
        let badge = Badge {
            level: 0,
            letter: 'a',
        };
        let entities = Vec::from_iter((0..200).map(|_| t.spawn((game::Gun, badge))));
        entities.iter().for_each(|&entity| t.give(entity, machine));
        t.rest();
        t.peers[0].up.conditions = case
            .conditions()
            .bottleneck(15_000, std::time::Duration::from_millis(100));
        for _ in 0..10 * SECOND {
            (t.peers[0].world.query_mut::<&mut Badge>().into_iter()).for_each(|b| b.level += 1);
            call!(t, machine, mutter(entities[0], String::new())).unwrap();
            t.step();
            assert!(t.client_ref(machine).stats().backlog_bytes < 24_000);
        }
    });
}

#[test]
fn edits_cannot_grow_a_value_past_the_largest_message() {
    each_link(|case| {
        let mut t = table_with(case, ServerSettings::default().max_message_bytes(500));
        let owner = t.join();
        let entity = t.spawn_for(owner, (Notes(SyncList::new()),));
        for _ in 0..200 {
            push(&mut t, entity, u32::MAX);
            t.step();
        }
        t.rest();
        let notes = t.get::<Notes>(SERVER, entity).unwrap();
        assert!(notes.0.len() < 100 && t.get(owner, entity) == Some(notes));
        assert!(matches!(
            t.server_reports()[0],
            hecsync::Error::TooLarge { limit: 500, .. }
        ));
    });
}
