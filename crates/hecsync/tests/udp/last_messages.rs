//! Reliable data that is still under way at an orderly end, on real sockets.

use std::thread;

use hecsync::udp::UdpSettings;
use hecsync::{
    ClientEvent, ClientSettings, DisconnectReason, ServerEvent, ServerSettings, UdpClient,
    UdpServer,
};
use hecsync_sim::Conditions;

use super::loopback::{
    Game, MAX_WAIT, client_ending, eventually, protocol, run_out, server_ending,
};
use super::proxy::{Proxy, rough};
use super::stack::Note;
use super::virtual_net::ms;

fn notes() -> Vec<Note> {
    (0..8).map(|number| Note::new(number, 2_000)).collect()
}

fn through_proxy(udp: UdpSettings) -> (Game, Proxy) {
    let server =
        UdpServer::bind_with("127.0.0.1:0", protocol(), Default::default(), udp.clone()).unwrap();
    let proxy = Proxy::start(server.local_addr(), 1);
    let client = UdpClient::connect_with(proxy.addr, protocol(), Default::default(), udp).unwrap();
    (Game::join(server, client), proxy)
}

/// Runs `test` in both reliable modes, on a perfect link and on a rough one.
fn on_each_link(test: impl Fn(Game) + Sync) {
    thread::scope(|scope| {
        for (laminar, lossy) in [(false, false), (false, true), (true, false), (true, true)] {
            let test = &test;
            scope.spawn(move || {
                let udp = UdpSettings::default().laminar_reliable(laminar);
                let (game, proxy) = through_proxy(udp.linger(MAX_WAIT));
                if lossy {
                    proxy.set_conditions(rough);
                }
                test(game);
            });
        }
    });
}

fn assert_client_got_all(events: &[ClientEvent], reason: DisconnectReason) {
    let got = events.iter().filter_map(|event| match event {
        ClientEvent::Message(message) => message.get::<Note>().cloned(),
        _ => None,
    });
    assert!(got.eq(notes()));
    assert_eq!(client_ending(events), Some(reason));
}

#[test]
fn f44_a_dropped_server_delivers_its_messages_and_then_the_reason() {
    for kick in [false, true] {
        on_each_link(|mut game| {
            for note in notes() {
                game.server.broadcast(&note).unwrap();
            }
            let mut reason = DisconnectReason::ServerStopped;
            if kick {
                let connection = game.connection();
                game.server.kick(connection, "bye").unwrap();
                assert_eq!(game.server.connections().count(), 0);
                reason = DisconnectReason::Kicked("bye".into());
            }
            let events = thread::scope(|scope| {
                let client = scope.spawn(|| run_out(&mut game.client, &mut game.copy));
                drop(game.server);
                client.join().unwrap()
            });
            assert_client_got_all(&events, reason);
        });
    }
}

#[test]
fn f44_a_kick_delivers_the_messages_before_it() {
    on_each_link(|mut game| {
        for note in notes() {
            game.server.broadcast(&note).unwrap();
        }
        let connection = game.connection();
        game.server.kick(connection, "bye").unwrap();
        game.run_until("the client is told", |game| game.client.is_disconnected());
        assert_client_got_all(&game.client_events, DisconnectReason::Kicked("bye".into()));
    });
}

#[test]
fn f44_a_dropped_client_delivers_its_messages_and_then_the_reason() {
    on_each_link(|mut game| {
        let connection = game.connection();
        for note in notes() {
            game.client.send(&note).unwrap();
        }
        let (client, mut events) = (game.client, Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| drop(client));
            eventually("the client has left", || {
                events.extend(game.server.receive(&mut game.world).unwrap());
                server_ending(&events, connection).is_some()
            });
        });
        let got = events.iter().filter_map(|event| match event {
            ServerEvent::Message(_, message) => message.get::<Note>().cloned(),
            _ => None,
        });
        assert!(got.eq(notes()));
        assert_eq!(
            server_ending(&events, connection),
            Some(DisconnectReason::Left)
        );
    });
}

#[test]
fn f44_a_client_that_reads_only_after_the_end_gets_what_came_before_it() {
    for laminar in [false, true] {
        let udp = UdpSettings::default().laminar_reliable(laminar);
        let mut game = Game::start_with(
            "127.0.0.1:0",
            Default::default(),
            Default::default(),
            udp.linger(ms(50)),
        );
        game.server.broadcast(&Note::new(0, 10)).unwrap();
        drop(game.server);
        let events = run_out(&mut game.client, &mut game.copy);
        assert!(events.iter().any(|e| matches!(e, ClientEvent::Message(_))));
        assert_eq!(
            client_ending(&events),
            Some(DisconnectReason::ServerStopped)
        );
    }
}

#[test]
fn f44_the_linger_ends_a_drop_on_a_dead_link() {
    // The other limit on a flush, which this test would never reach.
    let never = 1000 * MAX_WAIT;
    let udp = UdpSettings::default().linger(ms(50));
    let settings = ServerSettings::default().timeout(never);
    let server = UdpServer::bind_with("127.0.0.1:0", protocol(), settings, udp.clone()).unwrap();
    let proxy = Proxy::start(server.local_addr(), 1);
    let settings = ClientSettings::default().timeout(never);
    let client = UdpClient::connect_with(proxy.addr, protocol(), settings, udp).unwrap();
    let mut game = Game::join(server, client);

    proxy.set_conditions(|| Conditions::default().loss(1.0));
    game.server.broadcast(&Note::new(0, 10)).unwrap();
    game.client.send(&Note::new(0, 10)).unwrap();
    let dropping = thread::spawn(|| drop(game));
    eventually("both are dropped", || dropping.is_finished());
}
