//! V: variables, hooks and permissions.

use hecsync::{ClientEvent, Error};

use super::game::{Aim, Health, Secret};
use super::table::{SECOND, SERVER, Table, carries, each_link, each_mode};

#[test]
fn v1_v4_only_a_ticks_last_write_is_sent_and_hooks_run_after_the_store() {
    each_mode(|case| {
        let mut t = case.table();
        let machines = [t.join(), t.join(), SERVER];
        let entity = t.spawn((Health(100),));
        t.rest();
        assert!(
            machines
                .iter()
                .all(|&machine| t.runs(machine, "health").is_empty())
        );
        [90, 80, 70]
            .into_iter()
            .for_each(|health| t.set(SERVER, entity, Health(health)));
        t.step();
        assert!(case.rough || t.get(machines[1], entity) == Some(Health(70)));
        t.rest();
        for machine in machines {
            assert_eq!(t.heard(machine, "health"), ["100 70"]);
            assert_eq!(t.runs(machine, "health")[0].health, Some(70));
        }
    });
}

#[test]
fn v2_an_equal_value_sends_nothing_and_fires_no_hook() {
    each_mode(|case| {
        let mut t = case.table();
        let (first, second) = (t.join(), t.join());
        let entity = t.spawn_for(first, (Health(1), Aim(1.0)));
        let bits = |t: &Table| t.client_ref(second).field_bits();
        let before = bits(&t);
        assert!(before.iter().any(|field| field.bits > 0));
        for _ in 0..SECOND {
            t.set(SERVER, entity, Health(2));
            t.set(SERVER, entity, Health(1));
            t.set(first, entity, Aim(1.0));
            t.step();
        }
        t.rest();
        assert_eq!(bits(&t), before);
        for machine in [SERVER, first, second] {
            assert_eq!(
                (t.runs(machine, "health"), t.runs(machine, "aim")),
                (vec![], vec![])
            );
        }
        assert_eq!(count!(t.events_of(second), ClientEvent::Changed(..)), 0);
    });
}

#[test]
fn v3_readers_reach_the_latest_value_and_never_go_back() {
    each_mode(|case| {
        let mut t = case.table();
        let (reader, writer) = (t.join(), t.join());
        let entity = t.spawn_for(writer, (Health(0), Aim(0.0)));
        for n in 1..=100 {
            t.set(SERVER, entity, Health(n));
            t.set(writer, entity, Aim(n as f32));
            t.step();
        }
        t.rest();
        for machine in [SERVER, reader, writer] {
            let healths: Vec<_> = t
                .runs(machine, "health")
                .iter()
                .map(|run| run.health)
                .collect();
            let aims: Vec<_> = t.runs(machine, "aim").iter().map(|run| run.aim).collect();
            assert!(
                healths.is_sorted() && aims.is_sorted(),
                "{healths:?} {aims:?}"
            );
            assert_eq!(
                (healths.last(), aims.last()),
                (Some(&Some(100)), Some(&Some(100.0)))
            );
        }
    });
}

#[test]
fn v5_an_owner_only_variables_bytes_reach_nobody_else() {
    each_link(|case| {
        let mut t = case.table();
        let (owner, other) = (t.join(), t.join());
        t.peers.iter_mut().for_each(|peer| peer.down.start_log());
        let secrets = ["first: swordfish", "SECOND IS MARLIN", "3rd, at the end!"];
        let entity = t.spawn_for(owner, (Health(1), Secret(secrets[0].into())));
        t.set(SERVER, entity, Secret(secrets[1].into()));
        t.rest();
        assert_eq!(
            (t.get(owner, entity), t.get::<Secret>(other, entity)),
            (Some(Secret(secrets[1].into())), None)
        );
        t.set(SERVER, entity, Secret(secrets[2].into()));
        t.despawn(entity).unwrap();
        t.rest();
        for (machine, expected) in [(owner, true), (other, false)] {
            let log = t.peers[machine.index()].down.take_log();
            assert_eq!(secrets.map(|secret| carries(&log, secret)), [expected; 3]);
        }
    });
}

#[test]
fn v6_a_write_without_permission_is_not_sent_and_lasts_until_the_next_change() {
    each_mode(|case| {
        let mut t = case.table();
        let (_, owner, stranger) = (t.join(), t.join(), t.join());
        let entity = t.spawn_for(owner, (Health(1), Aim(1.0)));
        t.set(owner, entity, Health(9));
        t.set(stranger, entity, Aim(9.0));
        t.run_unsettled();
        assert_eq!(
            (t.get(SERVER, entity), t.get(SERVER, entity)),
            (Some(Health(1)), Some(Aim(1.0)))
        );
        // The server reports each such write that arrives.
        assert_eq!(t.server_reports(), []);
        t.set(SERVER, entity, Health(2));
        t.set(owner, entity, Aim(2.0));
        t.rest();
        assert_eq!(
            (t.get(owner, entity), t.get(stranger, entity)),
            (Some(Health(2)), Some(Aim(2.0)))
        );
    });
}

#[test]
fn v4_v7_an_owners_write_reaches_the_others_and_is_not_echoed() {
    each_mode(|case| {
        let mut t = case.table();
        let (owner, other) = (t.join(), t.join());
        let entity = t.spawn_for(owner, (Aim(0.0),));
        let before = t.client(owner).field_bits();
        t.set(owner, entity, Aim(5.0));
        t.rest();
        for machine in [owner, SERVER, other] {
            assert_eq!(
                (t.heard(machine, "aim"), t.get(machine, entity)),
                (vec!["0 5".into()], Some(Aim(5.0)))
            );
        }
        if !case.host {
            assert_eq!(t.client(owner).field_bits(), before);
            assert_eq!(count!(t.events_of(owner), ClientEvent::Changed(..)), 0);
        }
    });
}

#[test]
fn v10_the_engines_despawn_delivers_the_last_writes_first() {
    each_mode(|case| {
        let mut t = case.table();
        let machines = [t.join(), t.join()];
        let entity = t.spawn((Health(100),));
        t.rest();
        t.set(SERVER, entity, Health(0));
        t.despawn(entity).unwrap();
        t.rest();
        for machine in machines {
            assert_eq!(t.heard(machine, "health"), ["100 0"]);
            assert_eq!(
                t.runs(machine, "health")[0].health,
                Some(0),
                "the hook ran after the despawn"
            );
            assert_eq!(
                count!(t.events_of(machine), ClientEvent::Despawned(_, left) if left.get() == Some(&Health(0))),
                1
            );
        }
    });
}

#[test]
fn v10_a_plain_despawn_skips_the_last_writes() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let entity = t.spawn((Health(100),));
        t.rest();
        t.set(SERVER, entity, Health(0));
        t.world.despawn(entity).unwrap();
        t.rest();
        assert_eq!(
            (t.runs(machine, "health"), t.replica_count(machine)),
            (vec![], 0)
        );
    });
}

#[test]
fn v11_an_owners_write_repeats_until_acknowledged_and_its_copy_is_not_rounded() {
    each_link(|case| {
        let mut t = case.table();
        let owner = t.join();
        let entity = t.spawn_for(owner, (Aim(0.0), Health(1)));
        t.mute(owner, true);
        t.set(owner, entity, Aim(3.1));
        t.run(2 * SECOND);
        assert_eq!(t.get(SERVER, entity), Some(Aim(0.0)));
        t.mute(owner, false);
        t.rest();
        t.set(SERVER, entity, Health(2));
        t.rest();
        assert_eq!(
            (t.get(SERVER, entity), t.get(owner, entity)),
            (Some(Aim(3.0)), Some(Aim(3.1)))
        );
    });
}

#[test]
fn v11_a_rejected_write_corrects_the_owner() {
    each_link(|case| {
        let mut t = case.table();
        let (owner, other) = (t.join(), t.join());
        let entity = t.spawn_for(owner, (Aim(0.0),));
        for (written, kept) in [(500.0, 0.0), (5.0, 5.0), (500.0, 5.0), (500.0, 5.0)] {
            t.set(owner, entity, Aim(written));
            t.rest();
            assert_eq!(
                [SERVER, owner, other].map(|machine| t.get(machine, entity)),
                [Some(Aim(kept)); 3]
            );
        }
        assert_eq!(t.heard(other, "aim"), ["0 5"]);
        assert_eq!(
            t.server_reports(),
            vec![Error::WriteRejected("Aim".into()); 3]
        );
    });
}

#[test]
fn v11_an_override_beats_the_writes_in_flight() {
    each_link(|case| {
        let mut t = case.table();
        let (owner, other) = (t.join(), t.join());
        let entity = t.spawn_for(owner, (Aim(0.0),));
        t.mute(owner, true);
        for aim in [1.0, 2.0, 3.0] {
            t.set(owner, entity, Aim(aim));
            t.run(2);
        }
        t.set(SERVER, entity, Aim(50.0));
        t.step();
        t.mute(owner, false);
        t.rest();
        assert_eq!(
            [SERVER, owner, other].map(|machine| t.get(machine, entity)),
            [Some(Aim(50.0)); 3]
        );
        assert_eq!(t.heard(SERVER, "aim"), ["0 50"]);
        t.set(owner, entity, Aim(51.0));
        t.rest();
        assert_eq!(t.get(other, entity), Some(Aim(51.0)));
    });
}
