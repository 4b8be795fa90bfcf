//! R: when RPCs run, among each other and among states, spawns and despawns.

use hecsync::{ClientEvent, Delivery, DisconnectReason, Error, ServerSettings, Target, Visibility};

use super::game::{self, Aim, Gun, Health};
use super::table::{Case, SECOND, SERVER, each_link, each_mode, numbers};

/// Whole ticks share a stream with the calls, so only `Latest` can lack a call's entity.
fn each_latest(scenario: impl Fn(Case)) {
    each_link(|case| {
        if case.delivery == Delivery::Latest {
            scenario(case);
        }
    });
}

#[test]
fn r10_reliable_rpcs_run_once_and_in_order() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let guns = [t.spawn_for(machine, (Gun,)), t.spawn_for(machine, (Gun,))];
        for n in 0..300 {
            let gun = guns[n as usize % 2];
            call!(t, machine, fire(gun, n)).unwrap();
            Gun::fired(&mut t.server, gun, n).unwrap();
            t.run(u32::from(n % 3 == 0));
        }
        t.rest();
        assert_eq!(
            (t.heard(SERVER, "fire"), t.heard(machine, "fired")),
            (numbers(0..300), numbers(0..300))
        );
    });
}

#[test]
fn r10_unreliable_rpcs_are_not_resent_and_must_fit_a_packet() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let (gun, long) = (t.spawn_for(machine, (Gun,)), "x".repeat(2000));
        assert!(matches!(
            Gun::hum(&mut t.server, gun, long.clone()),
            Err(Error::TooLarge { .. })
        ));
        assert!(matches!(
            call!(t, machine, mutter(gun, long.clone())),
            Err(Error::TooLarge { .. })
        ));
        Gun::say(&mut t.server, gun, long.clone()).unwrap();
        for _ in 0..100 {
            Gun::hum(&mut t.server, gun, "m".into()).unwrap();
            call!(t, machine, mutter(gun, "m".into())).unwrap();
            t.step();
        }
        t.rest();
        assert_eq!(t.heard(machine, "say"), [long]);
        let expected = if case.rough && !case.host {
            40..100
        } else {
            100..101
        };
        for arrived in [t.runs(machine, "hum").len(), t.runs(SERVER, "mutter").len()] {
            assert!(expected.contains(&arrived), "{arrived}");
        }
    });
}

#[test]
fn r11_a_call_sees_the_writes_of_its_tick_even_later_ones() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let gun = t.spawn_for(machine, (Gun, Health(0), Aim(0.0)));
        for n in 1..=60 {
            Gun::fired(&mut t.server, gun, n).unwrap();
            t.set(SERVER, gun, Health(n));
            call!(t, machine, fire(gun, n)).unwrap();
            t.set(machine, gun, Aim(n as f32));
            t.step();
        }
        t.rest();
        let (down, up) = (t.runs(machine, "fired"), t.runs(SERVER, "fire"));
        assert_eq!((down.len(), up.len()), (60, 60));
        for (n, (down, up)) in (1..).zip(down.iter().zip(&up)) {
            assert!(
                down.health >= Some(n) && up.aim >= Some(n as f32),
                "{down:?} {up:?}"
            );
        }
    });
}

#[test]
fn r12_f19_a_call_runs_before_its_entitys_despawn_or_hiding() {
    each_mode(|case| {
        let mut t = case.table();
        let machines = [t.join(), t.join()];
        for n in 0..30 {
            let gun = t.spawn((Gun, Health(n)));
            t.run(if n % 2 == 0 { 1 } else { SECOND });
            Gun::fired(&mut t.server, gun, n).unwrap();
            match n % 3 {
                0 => server!(t.set_visibility(gun, Visibility::Hidden)).unwrap(),
                1 if !case.host => t.world.despawn(gun).unwrap(),
                _ => t.despawn(gun).unwrap(),
            }
        }
        t.rest();
        for machine in machines {
            let healths: Vec<_> = t
                .runs(machine, "fired")
                .iter()
                .map(|run| run.health)
                .collect();
            assert_eq!(healths, (0..30).map(Some).collect::<Vec<_>>());
            assert_eq!((t.replica_count(machine), t.reports(machine)), (0, vec![]));
        }
    });
}

#[test]
fn r12_h4_spawn_call_and_despawn_may_share_a_tick() {
    each_mode(|case| {
        let mut t = case.table();
        let machines = [t.join(), t.join()];
        let gun = t.spawn((Gun, Health(1)));
        Gun::fired(&mut t.server, gun, 1).unwrap();
        Gun::wave(&mut t.server, gun, Target::Everyone).unwrap();
        t.set(SERVER, gun, Health(2));
        t.despawn(gun).unwrap();
        t.rest();
        for machine in machines {
            for name in ["fired", "wave"] {
                assert!(
                    matches!(&t.runs(machine, name)[..], [run] if run.health == Some(2)),
                    "{name} on {machine:?}"
                );
            }
            assert_eq!(
                count!(
                    t.events_of(machine),
                    ClientEvent::Spawned(_) | ClientEvent::Despawned(..)
                ),
                2
            );
            assert!(t.world_of(machine).is_empty());
        }
    });
}

#[test]
fn r12_an_entity_that_is_hidden_in_its_first_tick_has_no_observer_to_call() {
    each_mode(|case| {
        let mut t = case.table();
        let (machine, never) = (t.join(), t.join());
        let gun = t.spawn((Gun, Health(1)));
        t.show(gun, never, Visibility::Hidden);
        Gun::fired(&mut t.server, gun, 1).unwrap();
        t.show(gun, machine, Visibility::Hidden);
        Gun::fired(&mut t.server, gun, 2).unwrap();
        t.rest();
        // Visibility is judged at the tick, so neither ever observed it, and nothing leaks.
        for machine in [machine, never] {
            assert_eq!(count!(t.events_of(machine), ClientEvent::Spawned(_)), 0);
            assert_eq!(
                (t.runs(machine, "fired"), t.reports(machine)),
                (vec![], vec![])
            );
        }
    });
}

#[test]
fn r12_a_call_after_hiding_does_not_run() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let gun = t.spawn((Gun,));
        t.rest();
        Gun::fired(&mut t.server, gun, 1).unwrap();
        t.show(gun, machine, Visibility::Hidden);
        Gun::fired(&mut t.server, gun, 2).unwrap();
        t.rest();
        assert_eq!(t.heard(machine, "fired"), ["1"]);
    });
}

#[test]
fn r12_a_call_runs_before_a_scene_change_takes_its_entity() {
    each_mode(|case| {
        let mut t = case.table();
        let machines = [t.join(), t.join()];
        let gun = t.spawn((Gun, Health(1)));
        Gun::fired(&mut t.server, gun, 1).unwrap();
        t.change_scene("Arena");
        t.rest();
        for machine in machines {
            assert_eq!(
                (t.heard(machine, "fired"), t.world_of(machine).len()),
                (vec!["1".into()], 0)
            );
        }
    });
}

#[test]
fn r12_a_call_on_an_entity_that_hecs_despawned_before_any_tick_is_reported() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let gun = t.spawn((Gun,));
        Gun::fired(&mut t.server, gun, 1).unwrap();
        t.world.despawn(gun).unwrap();
        t.rest();
        assert_eq!(
            (t.server_reports(), t.runs(machine, "fired")),
            (vec![Error::NotReplicated(gun)], vec![])
        );
    });
}

#[test]
fn r12_r14_a_clients_call_that_arrives_after_the_despawn_is_reported() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let gun = t.spawn_for(machine, (Gun,));
        let id = t.id(gun);
        call!(t, machine, fire(gun, 1)).unwrap();
        t.despawn(gun).unwrap();
        t.rest();
        assert_eq!(
            (t.server_reports(), t.runs(SERVER, "fire")),
            (vec![Error::UnknownEntity(id)], vec![])
        );
        assert_eq!(t.endings(machine), []);
    });
}

#[test]
fn f18_a_call_finds_entities_that_spawned_in_its_tick() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let old = t.spawn_for(machine, (Gun,));
        for n in 0..20 {
            let (new, victim) = (t.spawn((Gun,)), t.spawn((Health(n),)));
            let id = server!(t.id(victim)).unwrap();
            Gun::hit(&mut t.server, if n % 2 == 0 { old } else { new }, id).unwrap();
            t.step();
        }
        t.rest();
        assert_eq!(
            t.heard(machine, "hit"),
            (0..20).map(|n| format!("Some({n})")).collect::<Vec<_>>()
        );
    });
}

#[test]
fn f18_a_hidden_argument_resolves_to_nothing_and_holds_nothing_up() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let (gun, victim) = (t.spawn((Gun,)), t.spawn((Health(1),)));
        t.show(victim, machine, Visibility::Hidden);
        let id = t.id(victim);
        Gun::hit(&mut t.server, gun, id).unwrap();
        t.rest();
        assert_eq!(t.heard(machine, "hit"), ["None"]);
    });
}

#[test]
fn r13_calls_wait_for_their_entity_and_reliable_ones_never_expire() {
    each_latest(|case| {
        let mut t = case.table();
        // With its snapshots withheld, the client hears nothing for longer than the default allows.
        let patient =
            hecsync::ClientSettings::default().timeout(std::time::Duration::from_secs(60));
        let machine = t.join_with(patient);
        t.starved = Some(machine);
        let gun = t.spawn((Gun,));
        (0..2000).for_each(|n| Gun::fired(&mut t.server, gun, n).unwrap());
        let sparks = |t: &mut super::table::Table, n| {
            for _ in 0..SECOND {
                Gun::spark(&mut t.server, gun, n).unwrap();
                t.step();
            }
        };
        sparks(&mut t, 1);
        t.run(8 * SECOND);
        assert_eq!(t.reports(machine), []);
        t.run(5 * SECOND);
        sparks(&mut t, 2);
        assert!(t.peers[0].game.is_empty());
        t.starved = None;
        t.run(10 * SECOND);
        assert_eq!(t.heard(machine, "fired"), numbers(0..2000));
        let (reports, heard) = (t.reports(machine), t.heard(machine, "spark"));
        assert!(
            !reports.is_empty()
                && reports
                    .iter()
                    .all(|error| *error == Error::RpcExpired("spark".into()))
        );
        assert!(!heard.is_empty() && heard.iter().all(|n| n == "2"));
    });
}

#[test]
fn r13_past_1024_held_the_oldest_unreliable_calls_are_dropped() {
    each_latest(|case| {
        let mut t = case.table_with(
            game::protocol(),
            ServerSettings::default().rate_control(false),
        );
        let machine = t.join();
        t.starved = Some(machine);
        let gun = t.spawn((Gun,));
        for n in 0..2000 {
            Gun::spark(&mut t.server, gun, n).unwrap();
            t.run(u32::from(n % 40 == 0));
        }
        t.run(SECOND);
        t.starved = None;
        t.rest();
        assert_eq!(t.runs(machine, "spark").len(), 1024);
        assert!(!t.reports(machine).is_empty() && !t.heard(machine, "spark").contains(&"0".into()));
        if !case.rough {
            assert_eq!(
                (t.heard(machine, "spark"), t.reports(machine).len()),
                (numbers(976..2000), 976)
            );
        }
    });
}

#[test]
fn r13_held_reliable_calls_push_back_and_in_the_end_disconnect() {
    each_latest(|case| {
        let settings = ServerSettings::default()
            .rate_control(false)
            .max_backlog_bytes(2 << 20);
        let mut t = case.table_with(game::protocol(), settings);
        let (starved, healthy) = (t.join(), t.join());
        t.starved = Some(starved);
        let gun = t.spawn((Gun,));
        for _ in 0..800 {
            Gun::say(&mut t.server, gun, "x".repeat(16_000)).unwrap();
            t.step();
        }
        t.rest();
        assert_eq!(
            t.server_endings(),
            [(t.connection(starved), DisconnectReason::TooSlow)]
        );
        assert_eq!(
            (t.reports(starved), t.runs(healthy, "say").len()),
            (vec![], 800)
        );
    });
}
