//! What the game is told when something is dropped, missing or different.

use std::time::Duration;

use hecsync::hecs::World;
use hecsync::{
    Client, ClientEvent, ClientSettings, ComponentSettings, DisconnectReason, Error, Protocol,
    Replicate, Server, ServerEvent, ServerSettings, TransportTraits,
};

use super::game::{self, Chat, Gun, Health};
use super::table::{SECOND, each_link};

fn dropped(reports: Vec<Error>) -> u64 {
    let count = |error| match error {
        Error::UnreliableDropped(count) => count,
        other => panic!("{other}"),
    };
    reports.into_iter().map(count).sum()
}

#[test]
fn f43_unreliable_calls_and_messages_that_find_no_room_are_counted_and_reported() {
    each_link(|case| {
        let mut t = case.table_with(game::protocol(), ServerSettings::default().budget(30_000));
        let machine = t.join();
        let gun = t.spawn((Gun,));
        t.rest();
        for n in 0..10_000 {
            Gun::spark(&mut t.server, gun, n).unwrap();
        }
        for n in 0..50_000 {
            t.client(machine).send_unreliable(&Chat(n)).unwrap();
        }
        let stats = t.client_ref(machine).stats();
        t.step();
        assert!(stats.unreliable_dropped > 0);
        assert_eq!(dropped(t.reports(machine)), stats.unreliable_dropped);
        t.run(SECOND);
        let stats = t
            .server
            .connection_stats(t.connection(machine))
            .unwrap()
            .link;
        let ran = t.runs(machine, "spark").len() as u64;
        assert_eq!(dropped(t.server_reports()), stats.unreliable_dropped);
        assert!(ran > 0 && stats.unreliable_dropped > 0);
        assert!(case.rough || ran + stats.unreliable_dropped == 10_000);
    });
}

#[test]
fn f43_none_is_dropped_while_the_link_has_room() {
    each_link(|case| {
        let mut t = case.table_with(
            game::protocol(),
            ServerSettings::default().rate_control(false),
        );
        let machine = t.join();
        let gun = t.spawn((Gun,));
        t.rest();
        (0..10_000).for_each(|n| Gun::spark(&mut t.server, gun, n).unwrap());
        t.rest();
        assert_eq!(t.server_reports(), []);
        assert!(t.runs(machine, "spark").len() >= if case.rough { 5000 } else { 10_000 });
    });
}

#[test]
fn f60_a_difference_says_which_end_has_what() {
    macro_rules! version {
        ($module:ident { $($field:ident: $type:ty),* }) => {
            mod $module {
                #[derive(hecsync::Replicate)]
                pub struct Body { $($field: $type),* }
            }
        };
    }
    version!(narrow { _x: f32 });
    version!(wide { _x: f64 });
    version!(longer { _x: f32, _y: f32 });
    fn body<T: Replicate>(settings: ComponentSettings<T>) -> Protocol {
        Protocol::builder()
            .component_with(settings)
            .build()
            .unwrap()
    }
    let narrow = body(ComponentSettings::<narrow::Body>::new());
    let others = [
        (
            body(ComponentSettings::<wide::Body>::new()),
            "`_x` is f32 on the client and f64 on the server",
        ),
        (
            body(ComponentSettings::<longer::Body>::new()),
            "field `_y` exists only on the server",
        ),
        (
            body(ComponentSettings::<narrow::Body>::new().owner_only()),
            "only on the server is it owner-only",
        ),
    ];
    for (server, expected) in others {
        each_link(|case| {
            let mut t = case.table_with(server.clone(), ServerSettings::default());
            let machine = t.dial_with(narrow.clone(), ClientSettings::default());
            t.until(|t| !t.endings(machine).is_empty());
            let text = format!("component `Body`: {expected}");
            assert_eq!(
                t.endings(machine),
                [DisconnectReason::ProtocolMismatch(text)]
            );
        });
    }
}

#[test]
fn f60_a_call_of_an_unregistered_rpc_names_it() {
    let protocol = Protocol::builder().component::<Health>().build().unwrap();
    let mut server = Server::new(protocol, ServerSettings::default());
    let error = Gun::fired(&mut server, World::new().spawn(()), 1).unwrap_err();
    assert_eq!(
        error.to_string(),
        "`Gun::fired(i32)` is not registered in the protocol"
    );
}

#[test]
fn f60_a_load_that_takes_long_raises_one_event_on_each_end() {
    each_link(|case| {
        let mut t = case.table();
        let (slow, quick) = (t.join(), t.join());
        let connection = t.connection(slow);
        let events = |t: &super::table::Table| {
            let on_server = t.events.iter().filter_map(|event| match event {
                ServerEvent::SlowLoad(who) => Some(*who),
                _ => None,
            });
            let on_clients = [slow, quick].map(|m| count!(t.events_of(m), ClientEvent::SlowLoad));
            (Vec::from_iter(on_server), on_clients)
        };
        t.slow.push(slow);
        server!(t.change_scene("next")).unwrap();
        t.run(9 * SECOND);
        assert_eq!(events(&t), (vec![], [0, 0]));
        t.run(20 * SECOND);
        assert_eq!(events(&t), (vec![None], [1, 0]));
        t.server.scene_loaded().unwrap();
        t.run(30 * SECOND);
        assert_eq!(events(&t), (vec![None, Some(connection)], [1, 0]));
    });
}

#[test]
fn a_peer_of_wire_version_1_is_told_why_it_is_refused() {
    // The first datagram of a version 1 client, and a version 1 server's answer to ours.
    const HELLO: &[u8] = b"\x04\x00\x00\x0d\x21\xb6\x00\x06\x5d\x85\x78\x4b\x72\x11\xe1\x30\x20";
    const CLOSE: &[u8] = b"\x0a\x05the client has wire version 3, the server 1";
    let (transport, now) = (
        TransportTraits::default().authenticated(true),
        Duration::ZERO,
    );
    let mut server = Server::new(
        game::protocol(),
        ServerSettings::default().transport(transport),
    );
    let (connection, mut answers) = (server.accept(now), Vec::new());
    server.handle_datagram(now, connection, HELLO);
    server.receive(now, &mut World::new());
    server.transmit(now, |_, datagram| answers.push(datagram.bytes.to_vec()));
    assert!(answers.contains(&b"\x0a\x05the client has wire version 1, the server 6".to_vec()));

    let mut client = Client::new(
        game::protocol(),
        ClientSettings::default().transport(transport),
    );
    client.handle_datagram(now, CLOSE);
    let events = client.receive(now, &mut World::new());
    let [ClientEvent::Disconnected(reason)] = &events[..] else {
        panic!("{events:?}");
    };
    assert!(reason.to_string().ends_with("wire version 3, the server 1"));
}

#[test]
fn a_client_leaves_a_server_that_announces_an_impossible_tick_rate() {
    /// Puts `rate` wherever a datagram has the bits of `old`.
    fn forge(bytes: &[u8], old: f64, rate: f64) -> Vec<u8> {
        let mut bytes = [bytes, &[0; 16]].concat();
        for bit in 0..(bytes.len() - 16) * 8 {
            let window = bytes[bit / 8..].first_chunk_mut().unwrap();
            let (bits, shift) = (u128::from_le_bytes(*window), bit % 8);
            if (bits >> shift) as u64 == old.to_bits() {
                let flips = u128::from(old.to_bits() ^ rate.to_bits()) << shift;
                *window = (bits ^ flips).to_le_bytes();
            }
        }
        bytes[..bytes.len() - 16].into()
    }

    // The first is in the welcome, and the second is announced later.
    const RATES: [f64; 2] = [31.7, 47.3];
    let transport = TransportTraits::default().authenticated(true);
    let impossible = [-1e300, 0.0, 1e300, f64::INFINITY, f64::NAN];
    for (old, rate) in RATES
        .into_iter()
        .flat_map(|old| impossible.map(|rate| (old, rate)))
    {
        let settings = ServerSettings::default().transport(transport);
        let mut server = Server::new(game::protocol(), settings.tick_rate(RATES[0]));
        let mut client = Client::new(
            game::protocol(),
            ClientSettings::default().transport(transport),
        );
        let (mut world, mut copy, mut events) = (World::new(), World::new(), Vec::new());
        let connection = server.accept(Duration::ZERO);
        for tick in 0..10 {
            let now = Duration::from_millis(30) * tick;
            events.extend(client.receive(now, &mut copy));
            client.transmit(now, |sent| {
                server.handle_datagram(now, connection, sent.bytes)
            });
            server.receive(now, &mut world);
            server.set_tick_rate(RATES[tick as usize / 5]).unwrap();
            server.tick(now, &mut world);
            server.transmit(now, |_, sent| {
                client.handle_datagram(now, &forge(sent.bytes, old, rate))
            });
        }
        let Some(ClientEvent::Disconnected(reason)) = events.last() else {
            panic!("{rate} for {old}: {events:?}");
        };
        assert!(reason.to_string().ends_with("tick rate is out of range"));
    }
}

#[test]
fn g7_a_client_that_uses_the_bulk_stream_is_turned_away() {
    let (transport, now) = (
        TransportTraits::default().authenticated(true),
        Duration::ZERO,
    );
    let mut server = Server::new(
        game::protocol(),
        ServerSettings::default().transport(transport),
    );
    let connection = server.accept(now);
    server.handle_datagram(now, connection, &[6, 0, 0, 1, 7]);
    assert!(matches!(
        server.receive(now, &mut World::new())[..],
        [ServerEvent::Report(
            _,
            Error::TurnedAway(DisconnectReason::Malformed(_))
        )]
    ));
}
