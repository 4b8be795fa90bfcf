//! The server's own checks, against a client that makes none. Each test also sends the permitted
//! form of its message, to show that the refusal is not due to a slip in the encoding.

use std::time::Duration;

use hecsync::{Approval, DisconnectReason, Error, NetId, ServerEvent, ServerSettings, Target};

use super::game::{self, Badge, Gun, Health};
use super::raw_client::{Bits, RawClient, To};
use super::table::{Case, SERVER, Table, each_mode};

const BADGE: Badge = Badge {
    level: 1,
    letter: 'a',
};

fn table(case: Case) -> Table {
    case.authenticated(game::with_players(), ServerSettings::default())
}

fn players_added(t: &Table, raw: &RawClient) -> usize {
    count!(t.events, ServerEvent::PlayerAdded(id, _) if *id == raw.connection)
}

#[test]
fn r7_r9_it_cannot_call_an_owner_only_rpc() {
    each_mode(|case| {
        let mut t = table(case);
        let victim = t.join();
        let (theirs, servers) = (t.spawn_for(victim, (Gun,)), t.spawn((Gun,)));
        let mut raw = RawClient::join(&mut t);
        let calls = |id| {
            [
                Bits::call(id, "reload", None),
                Bits::call(id, "command", Some(To::NotServer)),
            ]
        };
        let other = t.dial(Default::default());
        for id in [t.id(theirs), t.id(servers)] {
            raw.send(&mut t, calls(id));
        }
        assert_eq!(count!(t.server_reports(), Error::NotOwner(_)), 4);
        assert_eq!(
            (t.runs(SERVER, "reload"), t.runs(other, "command")),
            (vec![], vec![])
        );

        server!(t.set_owner(theirs, Some(raw.connection))).unwrap();
        let id = t.id(theirs);
        raw.send(&mut t, calls(id));
        t.until(|t| t.runs(SERVER, "reload").len() == 1 && t.runs(other, "command").len() == 1);
    });
}

#[test]
fn it_cannot_call_a_server_only_rpc() {
    each_mode(|case| {
        let mut t = table(case);
        let (other, gun) = (t.join(), t.spawn((Gun,)));
        let mut raw = RawClient::join(&mut t);
        let id = t.id(gun);
        raw.send(&mut t, [Bits::call(id, "decree", Some(To::Everyone))]);
        assert_eq!(count!(t.server_reports(), Error::WrongSide(_)), 1);

        Gun::decree(&mut t.server, gun, Target::ClientsAndHost).unwrap();
        t.until(|t| !t.runs(other, "decree").is_empty());
        t.run(30);
        assert_eq!(t.runs(other, "decree").len(), 1);
    });
}

#[test]
fn v6_it_cannot_write_what_it_may_not() {
    each_mode(|case| {
        let mut t = table(case);
        let victim = t.join();
        let theirs = t.spawn_for(victim, (BADGE,));
        let mut raw = RawClient::join(&mut t);
        let own = t.spawn((BADGE, Health(1)));
        server!(t.set_owner(own, Some(raw.connection))).unwrap();
        t.step();
        let (own_id, their_id) = (t.id(own), t.id(theirs));
        raw.write::<Badge>(&mut t, their_id, &[9, 'z'.into()]);
        raw.write::<Health>(&mut t, own_id, &[9]);
        raw.write::<Badge>(&mut t, own_id, &[9, 'z'.into()]);
        for machine in [SERVER, victim] {
            assert_eq!(t.get(machine, theirs), Some(BADGE));
            assert_eq!(t.get(machine, own), Some(Health(1)));
            assert_eq!(
                t.get(machine, own),
                Some(Badge {
                    level: 9,
                    letter: 'z'
                })
            );
        }
        for name in ["Badge", "Health"] {
            assert!(t.server_reports().contains(&Error::NotOwner(name.into())));
        }
    });
}

#[test]
fn c8_a_write_that_is_invalid_half_way_stores_nothing() {
    each_mode(|case| {
        let mut t = table(case);
        t.join();
        let mut raw = RawClient::join(&mut t);
        let own = t.spawn((BADGE,));
        server!(t.set_owner(own, Some(raw.connection))).unwrap();
        server!(t.set_outlives_owner(own, true)).unwrap();
        t.step();
        let (id, not_a_char) = (t.id(own), 0xD800);
        raw.write::<Badge>(&mut t, id, &[9, not_a_char]);
        assert_eq!(t.get(SERVER, own), Some(BADGE));
        assert!(matches!(
            t.server_endings()[..],
            [(_, DisconnectReason::Malformed(_))]
        ));
    });
}

#[test]
fn r5_r9_it_cannot_forge_a_sender() {
    each_mode(|case| {
        let mut t = table(case);
        let (victim, other) = (t.join(), t.join());
        let gun = t.spawn_for(victim, (Gun,));
        let (id, mut raw) = (t.id(gun), RawClient::join(&mut t));
        // To have a client RPC relayed would be to speak as the server.
        let as_server = [
            Bits::call(id, "reloaded", None),
            Bits::call(id, "reloaded", Some(To::Everyone)),
        ];
        raw.send(&mut t, as_server);
        assert_eq!(count!(t.server_reports(), Error::WrongSide(_)), 2);
        raw.send(&mut t, [Bits::call(id, "wave", Some(To::Everyone))]);
        // The form in which the server relays a call, which has a sender.
        let named = Bits::call_head(id, "wave")
            .put(1, 1)
            .number(t.connection(other).to_bits().into());
        raw.send(&mut t, [named.number(0).number(0).number(0)]);
        for machine in [SERVER, victim, other] {
            assert_eq!(t.runs(machine, "reloaded"), []);
            let senders: Vec<_> = t
                .runs(machine, "wave")
                .iter()
                .map(|run| run.sender)
                .collect();
            // Those bits may also read as a call with a target, which is then the raw client's own.
            assert!(
                !senders.is_empty() && senders.iter().all(|&sender| sender == Some(raw.connection))
            );
        }
    });
}

#[test]
fn p6_p13_it_cannot_get_a_second_player_or_one_before_ready() {
    each_mode(|case| {
        let mut t = table(case);
        t.join();
        let mut raw = RawClient::greet(&mut t);
        raw.send(&mut t, [Bits::add_player(0)]);
        assert_eq!(players_added(&t, &raw), 0);
        for _ in 0..2 {
            raw.send(
                &mut t,
                [Bits::ready(0), Bits::add_player(0), Bits::add_player(0)],
            );
        }
        assert_eq!((players_added(&t, &raw), t.world.len()), (1, 2));
        assert_eq!(
            count!(t.events, ServerEvent::Ready(id) if *id == raw.connection),
            1
        );
    });
}

#[test]
fn p5_stale_ready_and_add_player_are_ignored() {
    each_mode(|case| {
        let mut t = table(case);
        t.join();
        let mut raw = RawClient::greet(&mut t);
        t.change_scene("Arena");
        raw.send(&mut t, [Bits::loaded(), Bits::ready(0), Bits::ready(2)]);
        assert!(!t.server.is_ready(raw.connection));
        // S1: an additive load does not raise the counter.
        t.load_additive_scene("Cave");
        raw.send(
            &mut t,
            [Bits::loaded(), Bits::ready(1), Bits::add_player(0)],
        );
        assert!(t.server.is_ready(raw.connection));
        assert_eq!(players_added(&t, &raw), 0);
        raw.send(&mut t, [Bits::add_player(1)]);
        assert_eq!(players_added(&t, &raw), 1);
    });
}

#[test]
fn c4_it_cannot_act_before_approval() {
    each_mode(|case| {
        let settings = ServerSettings::default().handshake_timeout(Duration::from_secs(60));
        let mut t =
            case.authenticated(game::with_players(), settings.approver(|_| Approval::Later));
        let gun = t.spawn((Gun,));
        let mut raw = RawClient::greet(&mut t);
        let acts = [
            Bits::ready(0),
            Bits::add_player(0),
            Bits::ping(),
            Bits::call(t.id(gun), "knock", None),
        ];
        let effects = |t: &Table| {
            let (ready, messages) = (
                count!(t.events, ServerEvent::Ready(_)),
                count!(t.events, ServerEvent::Message(..)),
            );
            [
                ready,
                t.world.len() as usize - 1,
                messages,
                t.runs(SERVER, "knock").len(),
            ]
        };
        raw.send(&mut t, acts.clone());
        t.server.approve(raw.connection).unwrap();
        raw.send(&mut t, []);
        assert_eq!(effects(&t), [0; 4]);
        raw.send(&mut t, acts);
        assert_eq!(effects(&t), [1; 4]);
    });
}

#[test]
fn p1_its_rpcs_are_dropped_until_it_is_ready() {
    each_mode(|case| {
        let mut t = table(case);
        t.join();
        let gun = t.spawn((Gun,));
        let mut raw = RawClient::greet(&mut t);
        let knock = Bits::call(t.id(gun), "knock", None);
        raw.send(&mut t, [knock.clone(), Bits::ready(0), knock]);
        assert_eq!(t.runs(SERVER, "knock").len(), 1);
        assert_eq!(t.server_reports(), [Error::NotReady]);
    });
}

#[test]
fn r14_unknown_rpcs_entities_and_components_are_reported_and_the_connection_stays() {
    each_mode(|case| {
        let mut t = table(case);
        let (_, other) = (t.join(), t.join());
        let (gun, rock) = (t.spawn((Gun,)), t.spawn((Health(1),)));
        let mut raw = RawClient::join(&mut t);
        let (gun, rock, nothing) = (t.id(gun), t.id(rock), NetId::from_bits(999));
        let calls = [
            Bits::call(gun, "no_such_rpc", None),
            Bits::call(nothing, "knock", None),
            Bits::call(rock, "knock", None),
            Bits::call(rock, "wave", Some(To::NotServer)),
            Bits::call(gun, "knock", None),
        ];
        raw.send(&mut t, calls);
        let expected = [
            Error::UnknownRpc(hecsync::rpc_id("Gun::no_such_rpc()")),
            Error::UnknownEntity(nothing),
            Error::MissingComponent("knock".into()),
            Error::MissingComponent("wave".into()),
        ];
        assert_eq!(t.server_reports(), expected);
        assert_eq!(
            (t.runs(SERVER, "knock").len(), t.reports(other)),
            (1, vec![])
        );
    });
}

#[test]
fn c8_a_malformed_message_is_reported_and_disconnects_only_its_sender() {
    each_mode(|case| {
        let mut t = table(case);
        let other = t.join();
        let mut raw = RawClient::join(&mut t);
        raw.send(&mut t, [Bits::tag(15)]);
        assert!(
            matches!(t.server_endings()[..], [(id, DisconnectReason::Malformed(_))] if id == raw.connection)
        );
        assert!(matches!(t.server_reports()[..], [Error::Decode(_)]));
        assert_eq!(
            t.server.connections().collect::<Vec<_>>(),
            [t.connection(other)]
        );
    });
}
