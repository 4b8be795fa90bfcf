//! Orderly and disorderly ends on loopback.

use std::net::UdpSocket;
use std::thread;

use hecsync::hecs::World;
use hecsync::udp::testing::Fault;
use hecsync::udp::{UdpError, UdpSettings};
use hecsync::{
    ClientEvent, DisconnectReason, HostClient, Replicated, ServerEvent, UdpClient, UdpServer,
};

use super::loopback::{
    Counter, Game, MAX_WAIT, client_ending, eventually, protocol, run_out, server_ending,
};
use super::stack::Note;
use super::virtual_net::ms;
use crate::process;

fn game_in_mode(laminar: bool) -> Game {
    let udp = UdpSettings::default().laminar_reliable(laminar);
    Game::start_with("127.0.0.1:0", Default::default(), Default::default(), udp)
}

#[test]
fn a_servers_shutdown_delivers_its_messages_and_then_the_reason() {
    for laminar in [false, true] {
        let Game {
            mut server,
            mut client,
            mut world,
            mut copy,
            ..
        } = game_in_mode(laminar);
        let note = Note::new(0, 500_000);
        server.broadcast(&note).unwrap();
        let events = thread::scope(|scope| {
            let client = scope.spawn(|| run_out(&mut client, &mut copy));
            assert!(server.shutdown(&mut world, MAX_WAIT).unwrap());
            drop(server);
            client.join().unwrap()
        });
        assert!(events.iter().any(
            |event| matches!(event, ClientEvent::Message(message) if message.get() == Some(&note))
        ));
        assert_eq!(
            client_ending(&events),
            Some(DisconnectReason::ServerStopped)
        );
        assert!(world.is_empty() && copy.is_empty());
    }
}

#[test]
fn a_clients_shutdown_delivers_its_messages_and_then_the_reason() {
    for laminar in [false, true] {
        let mut game = game_in_mode(laminar);
        let connection = game.connection();
        let Game {
            server,
            client,
            world,
            copy,
            server_events: events,
            ..
        } = &mut game;
        let note = Note::new(0, 500_000);
        client.send(&note).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| assert!(client.shutdown(copy, MAX_WAIT)));
            eventually("the client has left", || {
                events.extend(server.receive(world).unwrap());
                server_ending(events, connection).is_some()
            });
        });
        assert!(
            matches!(&events[0], ServerEvent::Message(_, message) if message.get() == Some(&note))
        );
        assert_eq!(
            server_ending(events, connection),
            Some(DisconnectReason::Left)
        );
    }
}

#[test]
fn a_shutdown_gives_up_on_a_stalled_client_at_its_deadline() {
    let mut game = Game::start();
    game.server.broadcast(&Note::new(0, 10)).unwrap();
    assert!(!game.server.shutdown(&mut game.world, ms(50)).unwrap());
}

#[test]
fn a_dropped_server_tells_its_clients() {
    let Game {
        server,
        mut client,
        mut copy,
        ..
    } = Game::start();
    drop(server);
    assert_eq!(
        client_ending(&run_out(&mut client, &mut copy)),
        Some(DisconnectReason::ServerStopped)
    );
}

#[test]
fn a_dropped_client_tells_its_server() {
    let game = Game::start();
    let connection = game.connection();
    let Game {
        mut server,
        client,
        mut world,
        ..
    } = game;
    drop(client);
    let mut ending = None;
    eventually("the server has heard", || {
        ending = server_ending(&server.receive(&mut world).unwrap(), connection);
        ending.is_some()
    });
    assert_eq!(ending, Some(DisconnectReason::Left));
    assert_eq!(server.peer_addr(connection), None);
}

#[test]
fn c5_a_kick_carries_its_reason() {
    let mut game = Game::start();
    let connection = game.connection();
    game.server.kick(connection, "cheating").unwrap();
    game.run_until("both ends are done", |game| {
        game.client.is_disconnected() && game.server.peer_addr(connection).is_none()
    });
    assert_eq!(
        client_ending(&game.client_events),
        Some(DisconnectReason::Kicked("cheating".into()))
    );
}

const FAULTS: [(Fault, &str); 2] = [
    (Fault::SocketError, "the UDP socket failed: injected fault"),
    (Fault::Panic, "the network thread died: injected fault"),
];

#[test]
fn a_socket_error_or_a_dead_thread_reaches_the_servers_caller() {
    for (fault, message) in FAULTS {
        let mut game = Game::start();
        game.server.inject_fault(fault);
        let mut error = None;
        eventually("the failure is returned", || {
            game.server.tick(&mut game.world);
            error = game.server.receive(&mut game.world).err();
            error.is_some()
        });
        assert_eq!(error.unwrap().to_string(), message);
        let events = game.server.receive(&mut game.world).unwrap();
        assert_eq!(
            server_ending(&events, game.connection()),
            Some(DisconnectReason::Transport(message.into()))
        );
        assert!(matches!(
            game.server.receive(&mut game.world),
            Err(UdpError::Down(_))
        ));
    }
}

#[test]
fn a_socket_error_or_a_dead_thread_reaches_the_clients_caller() {
    for (fault, message) in FAULTS {
        let mut game = Game::start();
        game.client.inject_fault(fault);
        let events = run_out(&mut game.client, &mut game.copy);
        assert_eq!(
            client_ending(&events),
            Some(DisconnectReason::Transport(message.into()))
        );
    }
}

/// Hosts a game for one remote client, stops it, and returns the events of the server and its host.
fn host_once(port: &mut u16, world: &mut World) -> [Vec<String>; 2] {
    let mut server = UdpServer::bind(("127.0.0.1", *port), protocol()).unwrap();
    *port = server.local_addr().port();
    let mut host = HostClient::attach(&mut server, Default::default()).unwrap();
    world.spawn((Replicated::new(), Counter(1)));
    let mut log: [Vec<String>; 2] = Default::default();
    let mut frame = |server: &mut UdpServer, world: &mut World| {
        log[0].extend(
            server
                .receive(world)
                .unwrap()
                .iter()
                .map(|event| format!("{event:?}")),
        );
        server.tick(world);
        // The number of ticks depends on the machine, and entity handles on the world's past.
        log[1].extend(
            host.receive(server, world)
                .iter()
                .filter_map(|event| match event {
                    ClientEvent::Tick(_) => None,
                    ClientEvent::Spawned(_) => Some("Spawned".into()),
                    ClientEvent::Despawned(_, remains) => Some(format!("{remains:?}")),
                    event => Some(format!("{event:?}")),
                }),
        );
    };
    (0..5).for_each(|_| frame(&mut server, world));

    let (mut client, mut copy) = (
        UdpClient::connect(server.local_addr(), protocol()).unwrap(),
        World::new(),
    );
    eventually("the client has the entity", || {
        frame(&mut server, world);
        client.receive(&mut copy);
        copy.len() == 1
    });
    #[cfg(target_os = "linux")]
    assert!(process::network_threads() >= 2);
    server.stop(world);
    eventually("the client is told", || {
        frame(&mut server, world);
        client.receive(&mut copy);
        client.is_disconnected()
    });
    (0..5).for_each(|_| frame(&mut server, world));
    log
}

#[test]
fn f25_a_host_started_and_stopped_many_times_repeats_itself_and_frees_everything() {
    process::alone(|| {
        let (mut port, mut world) = (0, World::new());
        let first = host_once(&mut port, &mut world);
        assert_eq!(first[0].len(), 6, "{first:?}");
        assert_eq!(first[1].last().unwrap(), "Disconnected(ServerStopped)");
        for _ in 0..50 {
            assert_eq!(host_once(&mut port, &mut world), first);
            assert!(world.is_empty());
        }
        UdpSocket::bind(("127.0.0.1", port)).expect("the port is free");
        #[cfg(target_os = "linux")]
        eventually("the threads are gone", || process::network_threads() == 0);
    });
}
