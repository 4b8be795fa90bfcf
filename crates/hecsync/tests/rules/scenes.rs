//! S: scenes.

use hecsync::{Approval, ClientEvent, ClientSettings, SceneChange, ServerEvent, ServerSettings};

use super::game::{self, Chat, Gun, Health};
use super::table::{SECOND, SERVER, each_link, each_mode, numbers};

fn normal(names: &[&str]) -> SceneChange {
    SceneChange::Normal(names.iter().map(|&name| name.into()).collect())
}

#[test]
fn s1_a_normal_change_makes_everyone_not_ready() {
    each_mode(|case| {
        let mut t = case.table();
        let (first, slow) = (t.join(), t.join());
        t.slow.push(slow);
        t.change_scene("Arena");
        assert!(t.server.connections().all(|id| !t.server.is_ready(id)));
        t.rest();
        assert_eq!(
            [first, slow].map(|machine| t.client_ref(machine).is_ready()),
            [true, false]
        );
        assert_eq!(t.scene_changes(slow), [normal(&["Arena"])]);
    });
}

#[test]
fn s2_a_normal_change_leaves_only_persistent_entities() {
    each_mode(|case| {
        let mut t = case.with_players();
        let (machine, other) = (t.join(), t.join());
        t.load_additive_scene("Cave");
        let (plain, in_cave, kept) = (
            t.spawn((Gun,)),
            t.spawn((Gun,)),
            t.spawn_for(machine, (Gun,)),
        );
        server!(t.set_scene(in_cave, "Cave")).unwrap();
        server!(t.set_scene(kept, "Cave")).unwrap();
        server!(t.set_persistent(kept, true)).unwrap();
        t.rest();
        let (player, id, replica) = (
            t.player(machine).unwrap(),
            t.id(kept),
            t.replica(other, kept),
        );
        t.change_scene("Arena");
        t.rest();
        assert!(
            [plain, in_cave, player]
                .iter()
                .all(|&entity| !t.world.contains(entity))
        );
        assert_eq!(
            (t.id(kept), t.owner(kept)),
            (id, Some(t.connection(machine)))
        );
        assert_eq!(t.replica(other, kept), replica);
        assert_eq!(
            (t.server.scenes().collect::<Vec<_>>(), t.world.len()),
            (vec!["Arena"], 3)
        );
        t.assert_holds_world(machine);
        t.assert_holds_world(other);
    });
}

#[test]
fn s3_additive_operations_leave_readiness_and_other_entities_alone() {
    each_mode(|case| {
        let mut t = case.with_players();
        let (machine, other) = (t.join(), t.join());
        let [in_cave, in_tower] = ["Cave", "Tower"].map(|scene| {
            t.load_additive_scene(scene);
            let entity = t.spawn((Gun,));
            server!(t.set_scene(entity, scene)).unwrap();
            entity
        });
        t.rest();
        server!(t.unload_additive_scene("Cave")).unwrap();
        assert!(t.server.connections().all(|id| t.server.is_ready(id)));
        t.rest();
        assert_eq!(
            (
                t.world.contains(in_cave),
                t.world.contains(in_tower),
                t.world.len()
            ),
            (false, true, 3)
        );
        assert_eq!(count!(t.events, ServerEvent::Ready(_)), 2);
        assert_eq!(count!(t.events_of(machine), ClientEvent::Despawned(..)), 1);
        use SceneChange::{LoadAdditive, UnloadAdditive};
        assert_eq!(
            t.scene_changes(other),
            [
                LoadAdditive("Cave".into()),
                LoadAdditive("Tower".into()),
                UnloadAdditive("Cave".into())
            ]
        );
        t.assert_holds_world(machine);
        t.assert_holds_world(other);
    });
}

#[test]
fn s4_messages_wait_while_a_client_loads() {
    each_link(|case| {
        let mut t = case.table();
        let machine = t.join();
        let gun = t.spawn_for(machine, (Gun,));
        t.slow.push(machine);
        t.load_additive_scene("Cave");
        for n in 0..5 {
            t.server.broadcast(&Chat(n)).unwrap();
            Gun::fired(&mut t.server, gun, n).unwrap();
            t.step();
        }
        t.run_unsettled();
        assert_eq!(
            (t.chats(machine), t.runs(machine, "fired")),
            (vec![], vec![])
        );
        t.slow.clear();
        t.rest();
        assert_eq!(
            (t.chats(machine), t.heard(machine, "fired")),
            (vec![0, 1, 2, 3, 4], numbers(0..5))
        );
    });
}

#[test]
fn s4_messages_wait_while_the_server_loads() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let gun = t.spawn_for(machine, (Gun,));
        server!(t.load_additive_scene("Cave")).unwrap();
        for n in 0..5 {
            t.client(machine).send(&Chat(n)).unwrap();
            call!(t, machine, fire(gun, n)).unwrap();
        }
        t.run(15 * SECOND);
        assert_eq!((t.server_chats(), t.runs(SERVER, "fire")), (vec![], vec![]));
        t.server.scene_loaded().unwrap();
        t.rest();
        assert_eq!(
            (t.server_chats(), t.heard(SERVER, "fire")),
            (vec![0, 1, 2, 3, 4], numbers(0..5))
        );
    });
}

#[test]
fn s5_a_scenes_entities_spawn_once_when_the_server_has_loaded_it() {
    each_mode(|case| {
        for additive in [false, true] {
            let mut t = case.table();
            let machine = t.join();
            if additive {
                server!(t.load_additive_scene("Arena"))
            } else {
                server!(t.change_scene("Arena"))
            }
            .unwrap();
            (0..3).for_each(|n| _ = t.spawn((Health(n),)));
            t.run_unsettled();
            assert_eq!(t.replica_count(machine), 0);
            t.server.scene_loaded().unwrap();
            t.rest();
            assert_eq!(count!(t.events_of(machine), ClientEvent::Spawned(_)), 3);
            t.assert_holds_world(machine);
        }
    });
}

#[test]
fn s6_a_late_joiner_loads_every_scene_as_one_normal_operation() {
    each_link(|case| {
        let mut t = case.with_players();
        t.change_scene("Arena");
        ["Cave", "Moat", "Tower"]
            .into_iter()
            .for_each(|scene| t.load_additive_scene(scene));
        server!(t.unload_additive_scene("Moat")).unwrap();
        let machine = t.dial(ClientSettings::default());
        t.slow.push(machine);
        t.rest();
        assert!(!t.server.is_ready(t.connection(machine)));
        t.client(machine).scene_loaded().unwrap();
        t.rest();
        assert_eq!(
            t.scene_changes(machine),
            [normal(&["Arena", "Cave", "Tower"])]
        );
        assert!(t.client(machine).player().is_some());
    });
}

#[test]
fn s7_ready_brings_the_present_and_none_of_the_past() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join_with(ClientSettings::default().auto_ready(false));
        let (gun, gone) = (t.spawn((Gun, Health(1))), t.spawn((Gun,)));
        t.step();
        Gun::fired(&mut t.server, gun, 1).unwrap();
        t.set(SERVER, gun, Health(2));
        t.despawn(gone).unwrap();
        t.step();
        t.client(machine).send_ready().unwrap();
        t.rest();
        assert_eq!(
            (t.get(machine, gun), t.runs(machine, "fired")),
            (Some(Health(2)), vec![])
        );
        assert_eq!(
            count!(
                t.events_of(machine),
                ClientEvent::Spawned(_) | ClientEvent::Despawned(..)
            ),
            1
        );
    });
}

#[test]
fn f20_rpcs_and_spawns_during_a_slow_load_do_no_harm() {
    each_link(|case| {
        for additive in [false, true] {
            let mut t = case.with_players();
            let machine = t.join();
            t.slow.push(machine);
            if additive {
                t.load_additive_scene("Arena")
            } else {
                t.change_scene("Arena")
            }
            for n in 0..30 {
                let gun = t.spawn((Gun, Health(n)));
                Gun::fired(&mut t.server, gun, n).unwrap();
                t.run(SECOND / 2);
                match n % 3 {
                    0 => t.despawn(gun).unwrap(),
                    1 => t.world.despawn(gun).unwrap(),
                    _ => {}
                }
            }
            t.slow.clear();
            t.rest();
            t.assert_holds_world(machine);
            assert_eq!(
                (t.reports(machine), t.server_reports(), t.endings(machine)),
                (vec![], vec![], vec![])
            );
            // An additive load leaves it an observer, and so owed every call.
            assert_eq!(
                t.heard(machine, "fired"),
                numbers(0..if additive { 30 } else { 0 })
            );
        }
    });
}

#[test]
fn f23_a_scene_change_during_approval_gives_the_new_scene_and_one_player() {
    each_link(|case| {
        for approved_first in [false, true] {
            let settings = ServerSettings::default().approver(|_| Approval::Later);
            let mut t = case.table_with(game::with_players(), settings);
            t.change_scene("Lobby");
            let machine = t.dial(ClientSettings::default());
            let id = t.connection(machine);
            t.until(|t| !t.events.is_empty());
            if approved_first {
                t.server.approve(id).unwrap();
                t.change_scene("Arena");
            } else {
                t.change_scene("Arena");
                t.server.approve(id).unwrap();
            }
            t.rest();
            assert_eq!(t.scene_changes(machine).last(), Some(&normal(&["Arena"])));
            assert_eq!(count!(t.events, ServerEvent::PlayerAdded(..)), 1);
            assert_eq!(count!(t.events_of(machine), ClientEvent::LocalPlayer(_)), 1);
        }
    });
}

#[test]
fn f24_p4_a_persistent_player_stays_and_sees_the_new_scene() {
    each_mode(|case| {
        for ticks_of_notice in [0, 6 * SECOND] {
            let mut t = case.with_players();
            let machine = t.join();
            let player = t.player(machine).unwrap();
            let id = t.id(player);
            server!(t.set_persistent(player, true)).unwrap();
            t.run(ticks_of_notice);
            t.change_scene("Arena");
            let scenery = t.spawn((Health(1),));
            t.rest();
            assert_eq!(
                (t.player(machine), t.id(player), t.owner(player)),
                (Some(player), id, Some(t.connection(machine)))
            );
            assert_eq!(
                t.client_ref(machine).player(),
                Some(t.replica(machine, player))
            );
            assert!(t.sees(machine, scenery));
            assert_eq!(t.world.len(), 2);
            assert_eq!(count!(t.events_of(machine), ClientEvent::LocalPlayer(_)), 1);
        }
    });
}
