//! E: spawning, ids and parents.

use hecsync::{ClientEvent, Error, NetId, Replicated, Visibility};

use super::game::{Gun, Health, Position, Secret, Sprite};
use super::table::{SERVER, each_link, each_mode};

#[test]
fn e1_the_engines_calls_fail_the_second_time() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let entity = t.world.spawn((Gun,));
        let id = server!(t.spawn(entity)).unwrap();
        assert_eq!(server!(t.spawn(entity)), Err(Error::AlreadySpawned(entity)));
        t.rest();
        assert_eq!(t.id(entity), id);
        t.despawn(entity).unwrap();
        assert_eq!(
            server!(t.despawn(entity)),
            Err(Error::NotReplicated(entity))
        );
        t.rest();
        assert_eq!(count!(t.events_of(machine), ClientEvent::Spawned(_)), 1);
        assert_eq!(count!(t.events_of(machine), ClientEvent::Despawned(..)), 1);
        assert!(t.world.is_empty());
    });
}

#[test]
fn e1_o1_a_client_cannot_reach_the_engines_calls() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let gun = t.spawn_for(machine, (Gun,));
        Gun::usurp(&mut t.server, gun).unwrap();
        t.rest();
        assert_eq!(t.heard(machine, "usurp"), ["Err(NotServer)"]);
        assert!(t.sees(machine, gun));
    });
}

#[test]
fn e1_a_clients_plain_spawns_and_despawns_stay_with_it() {
    each_link(|case| {
        let mut t = case.table();
        let (machine, other) = (t.join(), t.join());
        let gun = t.spawn_for(machine, (Gun,));
        let replica = t.replica(machine, gun);
        t.peers[0].world.despawn(replica).unwrap();
        t.peers[0].world.spawn((Replicated::new(), Health(1)));
        t.run_unsettled();
        assert_eq!((t.world.len(), t.sees(other, gun)), (1, true));
        t.assert_holds_world(other);
    });
}

#[test]
fn e2_ids_count_from_one_and_are_never_reused() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        for expected in 1..=5 {
            let entity = t.spawn((Gun,));
            t.until(|t| {
                t.client_ref(machine)
                    .entity(NetId::from_bits(expected))
                    .is_some()
            });
            assert_eq!(t.id(entity).to_bits(), expected);
            t.world.despawn(entity).unwrap();
        }
    });
}

#[test]
fn e3_a_prefab_adds_local_components_and_is_optional() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let made = server!(t.spawn_prefab("Crate", (Gun,))).unwrap();
        let plain = t.spawn((Health(1),));
        assert_eq!(
            server!(t.spawn_prefab("Ufo", ())),
            Err(Error::UnknownPrefab("Ufo".into()))
        );
        t.rest();
        assert_eq!(
            (t.get(machine, made), t.get(machine, made)),
            (Some(Sprite("crate")), Some(Health(5)))
        );
        assert_eq!(
            (t.get::<Sprite>(machine, plain), t.get(machine, plain)),
            (None, Some(Health(1)))
        );
        assert_eq!(
            (t.get::<Sprite>(SERVER, made).is_some(), t.world.len()),
            (case.host, 2)
        );
    });
}

#[test]
fn e4_everything_is_in_place_at_the_one_spawn_event() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let parent = t.spawn((Gun,));
        t.rest();
        let child = t.spawn((Health(7), Secret("s".into()), Sprite("server's own")));
        t.give(child, machine);
        server!(t.set_parent(child, Some(parent))).unwrap();
        t.until(|t| count!(t.events_of(machine), ClientEvent::Spawned(_)) == 2);
        let (client, replica) = (t.client_ref(machine), t.replica(machine, child));
        assert_eq!(
            (client.owns(replica), client.parent(replica)),
            (true, Some(t.replica(machine, parent)))
        );
        assert_eq!(
            (t.get(machine, child), t.get(machine, child)),
            (Some(Health(7)), Some(Secret("s".into())))
        );
        assert_eq!(t.get::<Sprite>(machine, child).is_some(), case.host);
        t.rest();
        use ClientEvent::{Changed, Inserted, OwnerChanged, ParentChanged, Spawned};
        assert_eq!(
            count!(
                t.events_of(machine),
                Spawned(_) | Changed(..) | Inserted(..) | OwnerChanged(..) | ParentChanged(_)
            ),
            2
        );
    });
}

#[test]
fn e5_lookups_work_both_ways_and_give_nothing_for_absent_entities() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let entities = [1, 2, 3].map(|n| t.spawn((Health(n),)));
        t.rest();
        let (ids, replicas) = (
            entities.map(|e| t.id(e)),
            entities.map(|e| t.replica(machine, e)),
        );
        t.show(entities[1], machine, Visibility::Hidden);
        t.world.despawn(entities[2]).unwrap();
        assert_eq!(
            ids.map(|id| server!(t.entity(id))),
            [Some(entities[0]), Some(entities[1]), None]
        );
        t.rest();
        let (client, unknown) = (t.client_ref(machine), NetId::from_bits(99));
        assert_eq!(
            ids.map(|id| client.entity(id)),
            [Some(replicas[0]), None, None]
        );
        assert_eq!(
            replicas.map(|replica| client.id(replica)),
            [Some(ids[0]), None, None]
        );
        assert_eq!(
            (client.entity(unknown), t.server.entity(&t.world, unknown)),
            (None, None)
        );
    });
}

#[test]
fn e6_a_despawn_raises_one_event_with_the_replica_readable() {
    each_mode(|case| {
        let mut t = case.table();
        let (first, second) = (t.join(), t.join());
        let (by_engine, by_hecs) = (
            t.spawn((Position(1.0, 0.0),)),
            t.spawn((Position(2.0, 0.0),)),
        );
        t.rest();
        t.despawn(by_engine).unwrap();
        t.world.despawn(by_hecs).unwrap();
        t.rest();
        let read = |machine, x| count!(t.events_of(machine), ClientEvent::Despawned(_, left) if left.get() == Some(&Position(x, 0.0)));
        // A host has one world, so `World::despawn` leaves nothing for its client to read.
        assert_eq!(
            [read(first, 1.0), read(first, 2.0)],
            [1, usize::from(!case.host)]
        );
        assert_eq!([read(second, 1.0), read(second, 2.0)], [1, 1]);
        for machine in [first, second] {
            assert_eq!(count!(t.events_of(machine), ClientEvent::Despawned(..)), 2);
            assert!(t.world_of(machine).is_empty());
        }
    });
}

#[test]
fn e7_parents_reach_observers_and_late_joiners_and_bad_ones_are_refused() {
    each_mode(|case| {
        let mut t = case.table();
        let early = t.join();
        let [root, middle, leaf] = [(); 3].map(|()| t.spawn((Gun,)));
        t.rest();
        server!(t.set_parent(middle, Some(root))).unwrap();
        server!(t.set_parent(leaf, Some(middle))).unwrap();
        let unspawned = t.world.spawn((Gun,));
        assert_eq!(
            server!(t.set_parent(root, Some(leaf))),
            Err(Error::ParentCycle)
        );
        assert_eq!(
            server!(t.set_parent(root, Some(root))),
            Err(Error::ParentCycle)
        );
        assert_eq!(
            server!(t.set_parent(leaf, Some(unspawned))),
            Err(Error::NotReplicated(unspawned))
        );
        for machine in [early, t.join()] {
            let replicas = [root, middle, leaf].map(|entity| t.replica(machine, entity));
            assert_eq!(
                replicas.map(|r| t.client_ref(machine).parent(r)),
                [None, Some(replicas[0]), Some(replicas[1])]
            );
        }
        assert_eq!(count!(t.events_of(early), ClientEvent::ParentChanged(_)), 2);
    });
}

#[test]
fn e8_a_child_is_a_root_while_its_parent_is_absent() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let (parent, child) = (t.spawn((Gun,)), t.spawn((Gun,)));
        server!(t.set_parent(child, Some(parent))).unwrap();
        t.show(parent, machine, Visibility::Hidden);
        t.rest();
        let replica = t.replica(machine, child);
        assert_eq!(t.client(machine).parent(replica), None);
        t.show(parent, machine, Visibility::ByPolicy);
        t.rest();
        assert_eq!(
            t.client_ref(machine).parent(replica),
            Some(t.replica(machine, parent))
        );
        t.despawn(parent).unwrap();
        t.rest();
        assert_eq!(
            (t.client(machine).parent(replica), server!(t.parent(child))),
            (None, None)
        );
        assert_eq!(t.replica(machine, child), replica);
    });
}
