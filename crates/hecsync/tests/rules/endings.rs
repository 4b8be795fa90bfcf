//! What was sent reliably before an orderly end is delivered first.

use hecsync::{ClientEvent, DisconnectReason, ServerEvent, ServerSettings, Target};

use super::game::{self, Aim, Chat, Gun, Health};
use super::table::{Machine, SECOND, SERVER, Table, each_link, each_mode};

fn kicked() -> DisconnectReason {
    DisconnectReason::Kicked("out".into())
}

fn kick(t: &mut Table, machine: Machine) {
    let connection = t.connection(machine);
    t.server.kick(connection, "out").unwrap();
    assert!(t.server.connections().all(|open| open != connection));
}

fn stop(t: &mut Table) {
    let sim = &mut **t;
    sim.server.stop(sim.now, &mut sim.world);
}

fn chat(t: &mut Table, machine: Machine, n: i32) {
    let connection = t.connection(machine);
    t.server.send(connection, &Chat(n)).unwrap();
}

#[test]
fn f44_calls_and_messages_before_a_kick_or_a_stop_arrive_and_later_ones_do_not() {
    for (stops, ticks_between) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
        each_mode(|case| {
            let mut t = case.table();
            let machine = t.join();
            let owned = t.spawn_for(machine, (Gun, Health(1)));
            let (new, doomed) = (t.spawn((Gun, Health(2))), t.spawn((Gun, Health(3))));
            for (n, gun) in (1..).zip([owned, new, doomed]) {
                Gun::fired(&mut t.server, gun, n).unwrap();
                chat(&mut t, machine, n);
            }
            Gun::decree(&mut t.server, owned, Target::Owner).unwrap();
            Gun::wave(&mut t.server, new, Target::Everyone).unwrap();
            t.set(SERVER, owned, Health(10));
            server!(t.despawn(doomed)).unwrap();
            t.run(ticks_between);
            if stops {
                stop(&mut t);
            } else {
                kick(&mut t, machine);
                Gun::fired(&mut t.server, new, 4).unwrap();
                // The server may well receive before it ticks again.
                let sim = &mut *t;
                (sim.events).extend(sim.server.receive_with(
                    sim.now,
                    &mut sim.world,
                    &mut sim.game,
                ));
            }
            t.rest();
            let healths = t.runs(machine, "fired").into_iter().map(|run| run.health);
            assert_eq!(Vec::from_iter(healths), [Some(10), Some(2), Some(3)]);
            assert_eq!(t.heard(machine, "fired"), ["1", "2", "3"]);
            let others = ["decree", "wave"].map(|name| t.runs(machine, name).len());
            assert_eq!((t.chats(machine), others), (vec![1, 2, 3], [1, 1]));
            let reason = if stops {
                DisconnectReason::ServerStopped
            } else {
                kicked()
            };
            assert_eq!(
                (t.endings(machine), t.reports(machine)),
                (vec![reason], vec![])
            );
            assert_eq!(t.world.len(), u32::from(!stops));
        });
    }
}

#[test]
fn f44_a_kick_does_not_wait_for_ticks_that_have_stopped_or_are_far_apart() {
    for tick_rate in [30.0, 0.01] {
        each_link(|case| {
            let mut t = case.table();
            let machine = t.join();
            let gun = t.spawn((Gun,));
            Gun::fired(&mut t.server, gun, 1).unwrap();
            kick(&mut t, machine);
            for _ in 0..9 * SECOND {
                // The simulation's steps stay short, whatever the server has announced.
                t.server.set_tick_rate(tick_rate).unwrap();
                let sim = &mut *t;
                sim.server.receive(sim.now, &mut sim.world);
                sim.now += std::time::Duration::from_millis(33);
                let peer = &mut sim.peers[0];
                sim.server
                    .transmit(sim.now, |_, d| peer.down.send(sim.now, d.bytes));
                while let Some((at, bytes)) = peer.down.receive(sim.now) {
                    peer.client.handle_datagram(at, &bytes);
                }
                (peer.events).extend(peer.client.receive_with(
                    sim.now,
                    &mut peer.world,
                    &mut peer.game,
                ));
                peer.client
                    .transmit(sim.now, |d| peer.up.send(sim.now, d.bytes));
                while let Some((at, bytes)) = peer.up.receive(sim.now) {
                    sim.server.handle_datagram(at, peer.connection, &bytes);
                }
            }
            assert_eq!(
                (t.heard(machine, "fired"), t.endings(machine)),
                (vec!["1".into()], vec![kicked()])
            );
        });
    }
}

#[test]
fn f44_a_time_out_bounds_the_flush() {
    each_link(|case| {
        let mut t = case.table();
        let machine = t.join();
        let gun = t.spawn_for(machine, (Gun,));
        t.peers[0].stalled = true;
        Gun::fired(&mut t.server, gun, 1).unwrap();
        kick(&mut t, machine);
        t.run(1);
        assert_eq!((t.server_endings().len(), t.world.len()), (1, 0));
        t.run(9 * SECOND);
        assert!(!t.server.is_drained());
        t.run(2 * SECOND);
        assert!(t.server.is_drained());
    });
}

#[test]
fn f45_a_write_is_applied_before_the_calls_messages_and_leave_that_follow_it() {
    for transmits_first in [false, true] {
        each_link(|case| {
            let mut t = case.table();
            let machine = t.join();
            let gun = t.spawn_for(machine, (Gun, Aim(0.0)));
            server!(t.set_outlives_owner(gun, true)).unwrap();
            t.set(machine, gun, Aim(1.0));
            t.client(machine).send(&Chat(1)).unwrap();
            t.until(|t| !t.server_chats().is_empty());
            assert_eq!(t.get(SERVER, gun), Some(Aim(1.0)));

            t.set(machine, gun, Aim(2.0));
            call!(t, machine, fire(gun, 1)).unwrap();
            t.client(machine).send(&Chat(2)).unwrap();
            t.client(machine).disconnect();
            if transmits_first {
                let (now, peer) = (t.now, &mut t.peers[0]);
                peer.client
                    .transmit(now, |datagram| peer.up.send(now, datagram.bytes));
            }
            t.rest();
            assert_eq!(t.runs(SERVER, "fire")[0].aim, Some(2.0));
            assert_eq!(
                (t.server_chats(), t.get(SERVER, gun)),
                (vec![1, 2], Some(Aim(2.0)))
            );
            assert_eq!(t.server_endings()[0].1, DisconnectReason::Left);
        });
    }
}

#[test]
fn f45_a_write_is_kept_when_a_message_hands_the_entity_over() {
    each_link(|case| {
        let mut t = case.table();
        let (old, new) = (t.join(), t.join());
        let gun = t.spawn_for(old, (Gun, Aim(0.0)));
        t.set(old, gun, Aim(1.0));
        t.step();
        t.set(old, gun, Aim(2.0));
        t.client(old).send(&Chat(0)).unwrap();
        t.until(|t| !t.server_chats().is_empty());
        t.give(gun, new);
        t.rest();
        assert_eq!(
            [old, new, SERVER].map(|m| t.get(m, gun)),
            [Some(Aim(2.0)); 3]
        );
    });
}

#[test]
fn f46_a_client_that_is_loading_reads_its_messages_before_the_end() {
    for stops in [false, true] {
        each_link(|case| {
            let mut t = case.table();
            let machine = t.join();
            let gun = t.spawn((Gun,));
            t.slow.push(machine);
            t.load_additive_scene("annex");
            t.until(|t| !t.scene_changes(machine).is_empty());
            chat(&mut t, machine, 1);
            Gun::fired(&mut t.server, gun, 2).unwrap();
            t.run(SECOND);
            t.change_scene("next");
            chat(&mut t, machine, 3);
            assert_eq!(t.chats(machine), []);
            if stops {
                stop(&mut t)
            } else {
                kick(&mut t, machine)
            }
            t.rest();
            assert_eq!(
                (t.chats(machine), t.heard(machine, "fired")),
                (vec![1, 3], vec!["2".into()])
            );
            assert!(matches!(
                t.events_of(machine).last(),
                Some(ClientEvent::Disconnected(_))
            ));
        });
    }
}

#[test]
fn f46_a_server_that_is_loading_reads_a_clients_messages_before_its_leave() {
    each_link(|case| {
        let mut t = case.table_with(game::protocol(), ServerSettings::default());
        let machine = t.join();
        server!(t.load_additive_scene("annex")).unwrap();
        t.client(machine).send(&Chat(1)).unwrap();
        t.run(SECOND);
        assert_eq!(t.server_chats(), []);
        t.client(machine).disconnect();
        t.until(|t| !t.server_endings().is_empty());
        assert_eq!(t.server_chats(), [1]);
        assert!(matches!(
            t.events.last(),
            Some(ServerEvent::Disconnected(..))
        ));
    });
}
