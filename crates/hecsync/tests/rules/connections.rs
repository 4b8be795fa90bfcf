//! C: connections.

use std::time::Duration;

use hecsync::{
    Approval, ClientEvent, ClientSettings, DisconnectReason, Error, Interest, Prefab, Protocol,
    Replicate, RpcContext, Server, ServerEvent, ServerSettings, rpcs,
};

use super::game::{self, Chat, Gun, Heading, Health, Position};
use super::table::{SECOND, SERVER, each_link, each_mode};

#[derive(Replicate)]
struct Mana(u8);

#[rpcs]
impl Heading {
    #[server_rpc]
    fn turn_around(_: &mut RpcContext) {}
}

fn undecided() -> ServerSettings {
    ServerSettings::default().approver(|_| Approval::Later)
}

#[test]
fn c1_c2_a_mismatch_is_refused_before_approval_and_named() {
    each_link(|case| {
        let mut t = case.table_with(game::protocol(), undecided());
        let strangers = [
            ("Mana", game::builder().component::<Mana>()),
            ("turn_around", game::builder().rpcs::<Heading>()),
            ("Barrel", game::builder().prefab(Prefab::new("Barrel"))),
            ("Aim", Protocol::builder()),
        ];
        for (name, builder) in strangers {
            let machine = t.dial_with(builder.build().unwrap(), ClientSettings::default());
            t.rest();
            let endings = t.endings(machine);
            assert!(
                matches!(&endings[..], [DisconnectReason::ProtocolMismatch(text)] if text.contains(name)),
                "{endings:?}"
            );
        }
        assert_eq!(
            count!(
                t.events,
                ServerEvent::ApprovalNeeded(_) | ServerEvent::Connected(_)
            ),
            0
        );
    });
}

#[test]
fn c3_c5_the_approver_accepts_refuses_or_decides_later() {
    each_link(|case| {
        let settings = ServerSettings::default().approver(|request| match &request.payload[..] {
            b"friend" => Approval::Accept,
            b"foe" => Approval::Refuse("not you".into()),
            _ => Approval::Later,
        });
        let mut t = case.table_with(game::protocol(), settings);
        let [friend, foe, welcome, unwelcome] = ["friend", "foe", "maybe", "maybe"]
            .map(|name| t.dial(ClientSettings::default().payload(name)));
        t.run_unsettled();
        assert_eq!(
            t.server.connections().collect::<Vec<_>>(),
            [t.connection(friend)]
        );
        assert_eq!(
            t.endings(foe),
            [DisconnectReason::Refused("not you".into())]
        );
        assert_eq!(
            count!(t.events, ServerEvent::ApprovalNeeded(request) if request.payload == b"maybe"),
            2
        );

        let (yes, no) = (t.connection(welcome), t.connection(unwelcome));
        t.server.approve(yes).unwrap();
        t.server.kick(no, "on second thought").unwrap();
        t.rest();
        assert_eq!(t.client(welcome).connection(), Some(yes));
        assert_eq!(
            t.endings(unwelcome),
            [DisconnectReason::Refused("on second thought".into())]
        );
    });
}

#[test]
fn c4_a_connection_gets_no_state_until_accepted() {
    each_link(|case| {
        let mut t = case.table_with(game::protocol(), undecided());
        t.spawn((Health(1),));
        let machine = t.dial(ClientSettings::default());
        t.peers[0].down.start_log();
        t.run(3 * SECOND);
        t.server.broadcast(&Chat(1)).unwrap();
        t.run(3 * SECOND);
        let is_ack = |bytes: &[u8]| bytes[0] == 2;
        assert!(
            t.peers[0]
                .down
                .take_log()
                .iter()
                .all(|(_, bytes)| is_ack(bytes))
        );
        assert_eq!(t.client(machine).send(&Chat(2)), Err(Error::NotListening));

        let id = t.connection(machine);
        t.server.approve(id).unwrap();
        t.rest();
        t.assert_holds_world(machine);
        assert_eq!((t.chats(machine), t.server_chats()), (vec![], vec![]));
    });
}

#[test]
fn c5_a_kick_carries_its_reason_after_the_last_messages() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let id = t.connection(machine);
        t.server.send(id, &Chat(1)).unwrap();
        t.server.kick(id, "idle").unwrap();
        t.rest();
        assert_eq!(
            t.endings(machine),
            [DisconnectReason::Kicked("idle".into())]
        );
        assert_eq!(t.chats(machine), [1]);
    });
}

#[test]
fn c6_the_cap_counts_pending_connections() {
    each_link(|case| {
        let mut t = case.table_with(game::protocol(), undecided().max_connections(2));
        let [first, second, third] = [(); 3].map(|()| t.dial(ClientSettings::default()));
        t.run_unsettled();
        assert_eq!((t.endings(first), t.endings(second)), (vec![], vec![]));
        assert_eq!(t.endings(third), [DisconnectReason::ServerFull]);
        assert_eq!(
            count!(
                t.server_reports(),
                Error::TurnedAway(DisconnectReason::ServerFull)
            ),
            1
        );

        let id = t.connection(first);
        t.server.kick(id, "make room").unwrap();
        let fourth = t.dial(ClientSettings::default());
        t.run_unsettled();
        assert_eq!(t.endings(fourth), []);
    });
}

#[test]
fn c6_the_default_cap_is_1024() {
    each_link(|case| {
        let mut t = case.table();
        (0..1023).for_each(|_| _ = t.server.accept(Duration::ZERO));
        let [last, over] = [(); 2].map(|()| t.dial(ClientSettings::default()));
        t.until(|t| !t.endings(over).is_empty() && t.client_ref(last).connection().is_some());
        assert_eq!(t.endings(over), [DisconnectReason::ServerFull]);
    });
}

#[test]
fn c7_an_unfinished_handshake_times_out_after_10_s() {
    each_link(|case| {
        let mut t = case.table_with(game::protocol(), undecided());
        let machine = t.dial(ClientSettings::default());
        t.run(10 * SECOND - 5);
        assert_eq!(t.endings(machine), []);
        t.run(2 * SECOND);
        assert_eq!(t.endings(machine), [DisconnectReason::HandshakeTimedOut]);
    });
}

#[test]
fn c7_a_silent_peer_times_out_after_10_s() {
    each_link(|case| {
        let mut t = case.table();
        let machine = t.join();
        t.mute(machine, true);
        t.peers[0].down.conditions = case.conditions().loss(1.0);
        t.run(8 * SECOND);
        assert_eq!((t.endings(machine), t.server_endings()), (vec![], vec![]));
        t.run(3 * SECOND);
        assert_eq!(t.endings(machine), [DisconnectReason::TimedOut]);
        assert_eq!(
            t.server_endings(),
            [(t.connection(machine), DisconnectReason::TimedOut)]
        );
    });
}

#[test]
fn c7_keep_alives_hold_idle_and_loading_peers() {
    each_link(|case| {
        let mut t = case.table();
        let (idle, loading) = (t.join(), t.join());
        t.slow.push(loading);
        t.change_scene("Arena");
        t.rest();
        (0..90 * SECOND).for_each(|_| t.wait());
        assert_eq!(
            (t.endings(idle), t.endings(loading), t.server_endings()),
            (vec![], vec![], vec![])
        );
    });
}

#[test]
fn c8_a_datagram_of_unproven_origin_is_only_dropped_and_counted() {
    each_link(|case| {
        let mut t = case.table();
        let machine = t.join();
        let (now, id) = (t.now, t.connection(machine));
        // The first would close the connection, if it had a valid checksum.
        for bytes in [&[10, 0, 0, 0, 0, 0][..], b"GET / HTTP/1.1", &[4]] {
            t.server.handle_datagram(now, id, bytes);
            t.client(machine).handle_datagram(now, bytes);
        }
        t.rest();
        assert_eq!(
            (
                t.server.stats().datagrams_dropped,
                t.client(machine).stats().datagrams_dropped
            ),
            (3, 3)
        );
        assert_eq!(
            (t.endings(machine), t.server_endings(), t.server_reports()),
            (vec![], vec![], vec![])
        );
    });
}

#[test]
fn c9_a_disconnect_raises_one_event_a_side_and_clears_up() {
    each_mode(|case| {
        let mut t = case.with_players();
        let (leaver, other) = (t.join(), t.join());
        let (scenery, owned) = (t.spawn((Health(1),)), t.spawn_for(leaver, (Gun,)));
        let player = t.player(leaver).unwrap();
        t.client(leaver).disconnect();
        t.rest();
        assert_eq!(t.endings(leaver), [DisconnectReason::Left]);
        assert_eq!(
            t.server_endings(),
            [(t.connection(leaver), DisconnectReason::Left)]
        );
        assert_eq!(
            [scenery, owned, player].map(|entity| t.world.contains(entity)),
            [true, false, false]
        );
        assert_eq!(t.replica_count(leaver), 0);
        assert_eq!(count!(t.events_of(leaver), ClientEvent::Despawned(..)), 4);
        assert!(case.host || t.world_of(leaver).is_empty());
        t.assert_holds_world(other);
    });
}

#[test]
fn c10_stopping_ends_everything_and_a_new_server_starts_afresh() {
    each_mode(|case| {
        let mut t = case.with_players();
        let machines = [t.join(), t.join()];
        t.spawn((Health(1),));
        t.step();
        let sim = &mut *t;
        sim.server.stop(sim.now, &mut sim.world);
        assert!(t.world.is_empty());
        t.until(|t| t.server.is_drained());
        t.rest();
        for machine in machines {
            assert_eq!(t.endings(machine), [DisconnectReason::ServerStopped]);
            assert!(t.world_of(machine).is_empty());
        }

        t.server = Server::new(game::with_players(), ServerSettings::default());
        (t.peers, t.host) = (Vec::new(), None);
        let machine = t.join();
        assert_eq!(t.id(t.player(machine).unwrap()).to_bits(), 1);
        t.assert_holds_world(machine);
    });
}

#[test]
fn c11_the_tick_rate_and_a_pause_are_announced() {
    each_mode(|case| {
        let mut t = case.table_with(game::protocol(), ServerSettings::default().tick_rate(20.0));
        let machine = t.join();
        assert_eq!(
            (t.client(machine).tick_rate(), t.client(machine).is_paused()),
            (20.0, false)
        );
        t.server.set_tick_rate(10.0).unwrap();
        t.server.set_paused(true);
        (0..100).for_each(|_| t.wait());
        assert_eq!(
            (t.client(machine).tick_rate(), t.client(machine).is_paused()),
            (10.0, true)
        );
    });
}

#[test]
fn c11_joins_resends_and_rpcs_go_on_without_ticks() {
    each_mode(|case| {
        for announced in [true, false] {
            let mut t = case.with_players();
            let gun = t.spawn((Gun, Health(1)));
            t.step();
            t.server.set_paused(announced);
            let machine = t.dial(ClientSettings::default());
            (0..8 * SECOND).for_each(|_| t.wait());
            t.assert_holds_world(machine);
            assert!(t.client(machine).player().is_some());
            call!(t, machine, knock(gun)).unwrap();
            t.set(SERVER, gun, Health(2));
            Gun::fired(&mut t.server, gun, 1).unwrap();
            (0..8 * SECOND).for_each(|_| t.wait());
            assert_eq!(
                (t.runs(SERVER, "knock").len(), t.server.current_tick()),
                (1, 1)
            );
            assert!(matches!(&t.runs(machine, "fired")[..], [run] if run.health == Some(2)));
        }
    });
}

#[test]
fn c11_a_blocked_game_thread_keeps_its_connection() {
    each_link(|case| {
        let mut t = case.authenticated(game::protocol(), ServerSettings::default());
        let machine = t.join();
        let (id, entity) = (t.connection(machine), t.spawn((Health(0),)));
        t.peers[0].stalled = true;
        for second in 1..=30 {
            t.set(SERVER, entity, Health(second));
            t.run(SECOND);
            // This is how a transport's own thread says that the peer is alive.
            let now = t.now;
            t.server.handle_datagram(now, id, &[]);
            t.client(machine).handle_datagram(now, &[]);
        }
        t.peers[0].stalled = false;
        t.run(20 * SECOND);
        assert_eq!(
            (t.endings(machine), t.get(machine, entity)),
            (vec![], Some(Health(30)))
        );
    });
}

#[test]
fn c12_a_spectator_gets_its_subset_from_its_viewpoint_with_no_player_or_scene() {
    each_link(|case| {
        let interest = Interest::new().distance_2d(50.0, |p: &Position| [p.0, p.1]);
        let mut t = case.table_with(game::with_players(), undecided().interest(interest));
        t.change_scene("Arena");
        let [near, far] = [0.0, 500.0].map(|x| t.spawn((Position(x, 0.0), Health(1))));
        let subset = Protocol::builder().component::<Position>().build().unwrap();
        let machine = t.dial_with(subset, ClientSettings::default().view([0.0; 3], 10.0));
        // Its replicas lack the other components.
        t.peers[machine.index()].checked = false;
        t.until(|t| {
            count!(t.events, ServerEvent::ApprovalNeeded(request) if request.spectator) == 1
        });
        let id = t.connection(machine);
        t.server.approve(id).unwrap();
        t.rest();
        assert_eq!((t.sees(machine, near), t.sees(machine, far)), (true, false));
        assert_eq!(
            (t.get(machine, near), t.get::<Health>(machine, near)),
            (Some(Position(0.0, 0.0)), None)
        );
        assert_eq!(t.client(machine).request_player(), Err(Error::Spectator));

        t.client(machine).set_view([500.0, 0.0, 0.0], 10.0).unwrap();
        t.rest();
        assert_eq!((t.sees(machine, near), t.sees(machine, far)), (false, true));
        t.change_scene("Cave");
        let next = t.spawn((Position(501.0, 0.0),));
        t.rest();
        assert!(t.sees(machine, next));
        t.assert_holds_world(machine);
        assert_eq!(
            (t.player(machine), t.scene_changes(machine)),
            (None, vec![])
        );
    });
}
