//! P: readiness and players.

use hecsync::{
    ClientEvent, ClientSettings, Error, OldPlayer, ServerEvent, ServerSettings, StartOrder,
};

use super::game::{self, Chat, Gun, Heading, Health, Position};
use super::table::{Machine, SERVER, Table, each_link, each_mode};

fn manual() -> ClientSettings {
    ClientSettings::default()
        .auto_ready(false)
        .auto_player(false)
}

fn is_ready(t: &Table, machine: Machine) -> bool {
    t.server.is_ready(t.connection(machine))
}

fn add_starts(t: &mut Table, xs: &[f32]) {
    xs.iter()
        .for_each(|&x| t.server.add_start_position((Position(x, 0.0), Heading(x))));
}

/// Where each of `count` players in a row starts.
fn starts(t: &mut Table, machine: Machine, count: usize) -> Vec<f32> {
    let connection = t.connection(machine);
    let start = |_| {
        t.client(machine).request_player().unwrap();
        t.until(|t| t.client_ref(machine).player().is_some());
        let Position(x, _) = t.get(machine, t.player(machine).unwrap()).unwrap();
        server!(t.remove_player(connection, OldPlayer::Despawn)).unwrap();
        t.until(|t| t.client_ref(machine).player().is_none());
        x
    };
    (0..count).map(start).collect()
}

#[test]
fn p1_before_ready_only_custom_messages_work() {
    each_mode(|case| {
        let mut t = case.table();
        let gun = t.spawn((Gun,));
        let machine = t.join_with(manual());
        let id = t.connection(machine);
        t.client(machine).send(&Chat(1)).unwrap();
        t.server.send(id, &Chat(2)).unwrap();
        Gun::fired(&mut t.server, gun, 1).unwrap();
        assert_eq!(Gun::knock(t.client(machine), gun), Err(Error::NotReady));
        t.rest();
        assert_eq!((t.server_chats(), t.chats(machine)), (vec![1], vec![2]));
        assert_eq!(
            (is_ready(&t, machine), t.replica_count(machine)),
            (false, 0)
        );
        t.client(machine).send_ready().unwrap();
        t.rest();
        t.assert_holds_world(machine);
        assert_eq!(t.runs(machine, "fired"), []);
    });
}

#[test]
fn p2_p7_p10_a_client_gets_ready_and_a_named_player_by_itself() {
    each_mode(|case| {
        let mut t = case.with_players();
        for machine in [t.join(), t.join()] {
            let (id, player) = (t.connection(machine), t.player(machine).unwrap());
            assert_eq!(t.owner(player), Some(id));
            assert_eq!(
                t.client_ref(machine).player(),
                Some(t.replica(machine, player))
            );
            assert_eq!(
                t.server.name(&t.world, player),
                Some(&*format!("Hero [connId={id}]"))
            );
        }
        use ServerEvent::{Connected, PlayerAdded, Ready};
        assert!(matches!(
            t.events[..3],
            [Connected(_), Ready(_), PlayerAdded(..)]
        ));
    });
}

#[test]
fn p2_p7_without_a_prefab_no_player_is_asked_for_and_asking_is_reported() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        assert_eq!((is_ready(&t, machine), t.server_reports()), (true, vec![]));
        t.client(machine).request_player().unwrap();
        t.rest();
        assert_eq!(
            (t.server_reports(), t.world.len()),
            (vec![Error::NoPlayerPrefab], 0)
        );
    });
}

#[test]
fn p3_ready_and_add_player_wait_for_the_scene() {
    each_link(|case| {
        let mut t = case.with_players();
        t.change_scene("Arena");
        t.slow.push(Machine::Remote(0));
        let machine = t.join();
        assert_eq!((is_ready(&t, machine), t.player(machine)), (false, None));
        assert_eq!(t.client(machine).send_ready(), Err(Error::Loading));
        t.client(machine).scene_loaded().unwrap();
        t.rest();
        assert!(is_ready(&t, machine) && t.player(machine).is_some());
    });
}

#[test]
fn p4_only_a_normal_change_asks_for_a_player() {
    each_mode(|case| {
        let mut t = case.with_players();
        let (auto, by_hand) = (
            t.join(),
            t.join_with(ClientSettings::default().auto_player(false)),
        );
        let id = t.connection(auto);
        server!(t.remove_player(id, OldPlayer::Despawn)).unwrap();
        t.rest();
        t.load_additive_scene("Cave");
        t.rest();
        server!(t.unload_additive_scene("Cave")).unwrap();
        t.rest();
        assert_eq!(t.player(auto), None);
        t.change_scene("Arena");
        t.rest();
        assert!(is_ready(&t, auto) && is_ready(&t, by_hand));
        assert_eq!((t.player(auto).is_some(), t.player(by_hand)), (true, None));
    });
}

#[test]
fn p5_a_ready_from_before_the_latest_change_is_ignored() {
    each_link(|case| {
        let mut t = case.with_players();
        let machine = t.join();
        t.slow.push(machine);
        t.change_scene("First");
        t.rest();
        t.client(machine).scene_loaded().unwrap();
        t.change_scene("Second");
        t.rest();
        assert_eq!((is_ready(&t, machine), t.player(machine)), (false, None));
        t.slow.clear();
        t.rest();
        assert_eq!((t.player(machine).is_some(), t.world.len()), (true, 1));
    });
}

#[test]
fn p6_a_second_ready_or_an_undue_add_player_fails_on_the_client() {
    each_mode(|case| {
        let mut t = case.with_players();
        let machine = t.join_with(manual());
        assert_eq!(t.client(machine).request_player(), Err(Error::NotReady));
        t.client(machine).send_ready().unwrap();
        assert_eq!(t.client(machine).send_ready(), Err(Error::AlreadyReady));
        t.client(machine).request_player().unwrap();
        t.rest();
        assert_eq!(t.client(machine).request_player(), Err(Error::HasPlayer));
    });
}

#[test]
fn p8_a_player_takes_a_start_position_or_the_prefabs_own() {
    each_mode(|case| {
        let mut t = case.with_players();
        let first = t.join();
        add_starts(&mut t, &[7.0]);
        let second = t.join();
        let pose = |machine| {
            (
                t.get(machine, t.player(machine).unwrap()),
                t.get(machine, t.player(machine).unwrap()),
            )
        };
        assert_eq!(
            pose(first),
            (Some(Position(-1.0, -1.0)), Some(Heading(-1.0)))
        );
        assert_eq!(pose(second), (Some(Position(7.0, 0.0)), Some(Heading(7.0))));
    });
}

#[test]
fn p9_round_robin_wraps_and_a_normal_change_clears_list_and_cursor() {
    each_mode(|case| {
        let settings = ServerSettings::default().start_order(StartOrder::RoundRobin);
        let mut t = case.table_with(game::with_players(), settings);
        let machine = t.join_with(ClientSettings::default().auto_player(false));
        add_starts(&mut t, &[1.0, 2.0, 3.0]);
        assert_eq!(starts(&mut t, machine, 4), [1.0, 2.0, 3.0, 1.0]);
        t.change_scene("Arena");
        add_starts(&mut t, &[8.0, 9.0]);
        t.rest();
        assert_eq!(starts(&mut t, machine, 3), [8.0, 9.0, 8.0]);
    });
}

#[test]
fn p9_the_default_pick_is_random() {
    each_mode(|case| {
        let mut t = case.table_with(
            game::with_players(),
            ServerSettings::default().seed(case.seed),
        );
        let machine = t.join_with(ClientSettings::default().auto_player(false));
        add_starts(&mut t, &[1.0, 2.0, 3.0]);
        let picks = starts(&mut t, machine, 30);
        assert!([1.0, 2.0, 3.0].iter().all(|x| picks.contains(x)));
        assert!(picks.windows(2).any(|pair| pair[0] == pair[1]));
    });
}

#[test]
fn p11_a_game_can_answer_add_player_itself() {
    each_mode(|case| {
        let mut t = case.table_with(
            game::with_players(),
            ServerSettings::default().custom_players(true),
        );
        let machine = t.join();
        let id = t.connection(machine);
        assert_eq!(
            (
                count!(t.events, ServerEvent::PlayerRequested(from) if *from == id),
                t.world.len()
            ),
            (1, 0)
        );
        let own = t.world.spawn((Health(3),));
        server!(t.add_player(id, own)).unwrap();
        t.rest();
        assert_eq!(
            t.client_ref(machine).player(),
            Some(t.replica(machine, own))
        );
    });
}

#[test]
fn p11_p12_a_character_message_makes_a_player_that_only_its_client_is_told_of() {
    each_mode(|case| {
        let mut t = case.table();
        let (machine, other) = (t.join_with(manual()), t.join());
        t.client(machine).send(&Chat(42)).unwrap();
        t.until(|t| !t.server_chats().is_empty());
        let (id, health) = (t.connection(machine), Health(t.server_chats()[0]));
        let character = t.world.spawn((health, Gun));
        server!(t.add_player(id, character)).unwrap();
        t.rest();
        assert!(is_ready(&t, machine) && t.client(machine).is_ready());
        assert_eq!(t.get(other, character), Some(Health(42)));
        let replica = t.replica(machine, character);
        assert_eq!(
            count!(t.events_of(machine), ClientEvent::LocalPlayer(entity) if *entity == replica),
            1
        );
        assert_eq!(count!(t.events_of(other), ClientEvent::LocalPlayer(_)), 0);
    });
}

#[test]
fn p13_adding_a_second_player_fails_and_changes_nothing() {
    each_mode(|case| {
        let mut t = case.with_players();
        let machine = t.join();
        let (id, first, second) = (
            t.connection(machine),
            t.player(machine),
            t.world.spawn((Gun,)),
        );
        assert_eq!(server!(t.add_player(id, second)), Err(Error::HasPlayer));
        t.rest();
        assert_eq!(
            (t.player(machine), t.owner(second), t.replica_count(machine)),
            (first, None, 1)
        );
    });
}

#[test]
fn p14_replacing_a_player_deals_with_the_old_one_as_asked() {
    each_mode(|case| {
        let mut t = case.with_players();
        let machine = t.join();
        let id = t.connection(machine);
        let options = [
            (OldPlayer::KeepOwned, Some(Some(id))),
            (OldPlayer::GiveToServer, Some(None)),
            (OldPlayer::Despawn, None),
        ];
        for (old_player, owner) in options {
            let (old, new) = (t.player(machine).unwrap(), t.world.spawn((Gun,)));
            let old_id = t.id(old);
            server!(t.replace_player(id, new, old_player)).unwrap();
            t.rest();
            let client = t.client_ref(machine);
            assert_eq!(client.player(), Some(t.replica(machine, new)));
            assert_eq!(t.world.contains(old).then(|| t.owner(old)), owner);
            assert_eq!(client.entity(old_id).map(|old| client.owner(old)), owner);
        }
        assert_eq!(count!(t.events_of(machine), ClientEvent::LocalPlayer(_)), 4);
    });
}

#[test]
fn p14_replacing_fails_if_another_connection_owns_the_new_one() {
    each_mode(|case| {
        let mut t = case.with_players();
        let (machine, other) = (t.join(), t.join());
        let (id, old, theirs) = (
            t.connection(machine),
            t.player(machine),
            t.spawn_for(other, (Gun,)),
        );
        let result = server!(t.replace_player(id, theirs, OldPlayer::Despawn));
        assert_eq!(result, Err(Error::OwnedByOther(t.connection(other))));
        assert_eq!(
            (t.player(machine), t.owner(theirs)),
            (old, Some(t.connection(other)))
        );
    });
}

#[test]
fn p15_after_removal_the_connection_stays_ready_and_may_add_another() {
    each_mode(|case| {
        let mut t = case.with_players();
        let machine = t.join();
        let id = t.connection(machine);
        for (old_player, stays) in [(OldPlayer::GiveToServer, true), (OldPlayer::Despawn, false)] {
            let old = t.player(machine).unwrap();
            server!(t.remove_player(id, old_player)).unwrap();
            t.rest();
            assert_eq!(
                (
                    t.player(machine),
                    t.client_ref(machine).player(),
                    is_ready(&t, machine)
                ),
                (None, None, true)
            );
            assert_eq!(
                (t.get::<Gun>(SERVER, old).is_some(), t.owner(old)),
                (stays, None)
            );
            t.client(machine).request_player().unwrap();
            t.rest();
            assert!(t.client(machine).player().is_some());
        }
    });
}
