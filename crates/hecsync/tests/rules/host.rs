//! H: what is particular to a host. The other files also run their scenarios with one.

use hecsync::{
    Approval, ClientEvent, ClientSettings, ConnectionId, Error, Server, ServerSettings, Target,
    Visibility,
};

use super::game::{self, Aim, Chat, Gun, Health, Position, Sprite};
use super::table::{Machine, SECOND, SERVER, each_hosted};

#[test]
fn h1_the_host_is_connection_0_and_is_never_refused_or_timed_out() {
    each_hosted(|case| {
        let settings = ServerSettings::default()
            .max_connections(0)
            .approver(|_| Approval::Refuse("no".into()));
        let mut t = case.table_with(game::protocol(), settings);
        let host = t.join();
        assert_eq!(
            t.client(host).connection().map(ConnectionId::to_bits),
            Some(0)
        );
        assert_eq!(
            t.attach_host(ClientSettings::default()),
            Err(Error::AlreadyHosting)
        );
        let unpolled = t.host.take();
        t.spawn((Gun,));
        t.run(90 * SECOND);
        t.host = unpolled;
        t.rest();
        assert_eq!((t.endings(host), t.server_endings()), (vec![], vec![]));
        t.assert_holds_world(host);
    });
}

#[test]
fn h2_the_host_shares_the_servers_scene_load() {
    each_hosted(|case| {
        let mut t = case.with_players();
        let host = t.join();
        server!(t.change_scene("Arena")).unwrap();
        t.rest();
        assert_eq!(
            (t.server.is_ready(ConnectionId::HOST), t.player(host)),
            (false, None)
        );
        t.server.scene_loaded().unwrap();
        t.rest();
        assert_eq!(
            (t.client(host).player().is_some(), t.scene_changes(host)),
            (true, vec![])
        );
    });
}

#[test]
fn h2_hiding_from_the_host_leaves_the_servers_entity() {
    each_hosted(|case| {
        let mut t = case.table();
        let (host, remote) = (t.join(), t.join());
        let entity = t.spawn((Health(1),));
        t.rest();
        t.show(entity, host, Visibility::Hidden);
        t.rest();
        assert_eq!(count!(t.host_events, ClientEvent::Despawned(..)), 1);
        assert!(!t.sees(host, entity));
        assert_eq!(
            [SERVER, remote].map(|machine| t.get(machine, entity)),
            [Some(Health(1)); 2]
        );
    });
}

#[test]
fn h3_messages_wait_for_the_next_poll() {
    each_hosted(|case| {
        let mut t = case.table();
        let host = t.join();
        let gun = t.spawn_for(host, (Gun,));
        call!(t, host, fire(gun, 1)).unwrap();
        call!(t, host, wave(gun, Target::Me)).unwrap();
        Gun::fired(&mut t.server, gun, 2).unwrap();
        t.client(host).send(&Chat(3)).unwrap();
        let sim = &mut *t;
        sim.server.tick(sim.now, &mut sim.world);
        assert_eq!((&t.game, t.server_chats()), (&vec![], vec![]));
        t.run(2);
        assert_eq!((t.game.len(), t.server_chats()), (3, vec![3]));
    });
}

#[test]
fn h4_a_despawn_waits_in_the_queue_behind_calls_and_writes() {
    each_hosted(|case| {
        let mut t = case.table();
        let host = t.join();
        let gun = t.spawn_for(host, (Gun, Health(1)));
        Gun::fired(&mut t.server, gun, 1).unwrap();
        t.set(SERVER, gun, Health(0));
        t.despawn(gun).unwrap();
        assert_eq!(count!(t.host_events, ClientEvent::Despawned(..)), 0);
        t.step();
        let runs: Vec<_> = t.game.iter().map(|run| (&*run.text, run.health)).collect();
        assert_eq!(runs, [("health 1 0", Some(0)), ("fired 1", Some(0))]);
        assert!(t.world.is_empty());
    });
}

#[test]
fn h5_each_hook_and_handler_runs_once() {
    each_hosted(|case| {
        let mut t = case.table();
        let (host, remote) = (t.join(), t.join());
        let (own, theirs) = (
            t.spawn_for(host, (Gun, Health(1), Aim(1.0))),
            t.spawn_for(remote, (Aim(3.0),)),
        );
        t.set(SERVER, own, Health(2));
        t.set(host, own, Aim(2.0));
        t.set(remote, theirs, Aim(4.0));
        call!(t, host, fire(own, 1)).unwrap();
        Gun::fired(&mut t.server, own, 1).unwrap();
        call!(t, host, command(own, Target::Everyone)).unwrap();
        t.rest();
        let mut runs: Vec<_> = t.game.iter().map(|run| &*run.text).collect();
        runs.sort_unstable();
        assert_eq!(
            runs,
            [
                "aim 1 2",
                "aim 3 4",
                "command",
                "fire 1",
                "fired 1",
                "health 1 2"
            ]
        );
    });
}

#[test]
fn h6_the_host_may_call_on_server_owned_entities_which_are_not_its_own() {
    each_hosted(|case| {
        let mut t = case.table();
        let (host, remote) = (t.join(), t.join());
        let (servers, own) = (t.spawn((Gun,)), t.spawn_for(host, (Gun,)));
        call!(t, host, fire(servers, 1)).unwrap();
        assert_eq!(
            call!(t, remote, fire(servers, 2)),
            Err(Error::NotOwner("fire".into()))
        );
        for entity in [servers, own] {
            t.show(entity, host, Visibility::Hidden);
        }
        t.rest();
        assert_eq!(t.heard(SERVER, "fire"), ["1"]);
        assert_eq!((t.sees(host, servers), t.sees(host, own)), (false, true));
        t.client(host).disconnect();
        t.rest();
        assert_eq!(
            (t.world.contains(servers), t.world.contains(own)),
            (true, false)
        );
    });
}

#[test]
fn h7_the_same_drawing_code_runs_on_a_host_and_on_a_client() {
    each_hosted(|case| {
        let mut t = case.table();
        let (host, remote) = (t.join(), t.join());
        let entity = server!(t.spawn_prefab("Crate", (Position(1.0, 2.0),))).unwrap();
        t.rest();
        let draw = |machine: Machine| -> Vec<_> {
            t.world_of(machine)
                .query::<(&Sprite, &Position)>()
                .iter()
                .map(|(&s, &p)| (s, p))
                .collect()
        };
        assert_eq!(
            [draw(host), draw(remote)],
            [[(Sprite("crate"), Position(1.0, 2.0))]; 2]
        );
        assert_eq!((t.replica(host, entity), t.world.len()), (entity, 1));
    });
}

#[test]
fn f25_each_run_of_a_restarted_host_gives_the_same_events() {
    each_hosted(|case| {
        let mut t = case.with_players();
        let run = |_| {
            (t.server, t.host) = (
                Server::new(game::with_players(), ServerSettings::default()),
                None,
            );
            let host = t.join();
            t.change_scene("Arena");
            let gun = t.spawn_for(host, (Gun,));
            call!(t, host, explode(gun)).unwrap();
            t.run(SECOND);
            let sim = &mut *t;
            sim.server.stop(sim.now, &mut sim.world);
            t.run(SECOND);
            assert!(t.world.is_empty() && t.client(host).is_disconnected());
            // Handles differ from run to run, as the world is the same one.
            let kind = |event: String| event.split('(').next().map(str::to_owned);
            let server: Vec<_> = t
                .events
                .drain(..)
                .map(|event| kind(format!("{event:?}")))
                .collect();
            let client: Vec<_> = t
                .host_events
                .drain(..)
                .map(|event| kind(format!("{event:?}")))
                .collect();
            (server, client, std::mem::take(&mut t.game))
        };
        let runs: Vec<_> = (0..10).map(run).collect();
        assert_eq!(runs[0].2.len(), 1);
        runs.iter().for_each(|run| assert_eq!(*run, runs[0]));
    });
}
