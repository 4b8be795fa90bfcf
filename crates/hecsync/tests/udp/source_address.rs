//! A server on a wildcard address. Linux alone gives loopback all of 127.0.0.0/8.
#![cfg(target_os = "linux")]

use std::net::{SocketAddr, UdpSocket};

use hecsync::hecs::World;
use hecsync::udp::UdpSettings;
use hecsync::{ClientEvent, DisconnectReason, ServerSettings, UdpClient, UdpServer};

use super::loopback::{Game, client_ending, eventually, protocol, run_out};
use super::proxy::{Proxy, rough};
use super::stack::Note;

/// Each wildcard address that this machine has, with addresses that reach it.
fn cases() -> Vec<(&'static str, &'static str)> {
    let mut cases = vec![("0.0.0.0:0", "127.0.1.1")];
    if UdpSocket::bind("[::1]:0").is_ok() {
        cases.extend([
            ("0.0.0.0:0", "::ffff:127.0.1.1"),
            ("[::]:0", "127.0.1.1"),
            ("[::]:0", "::ffff:127.0.1.1"),
            ("[::]:0", "::1"),
        ]);
    }
    cases
}

fn at(ip: &str, server: &UdpServer) -> SocketAddr {
    SocketAddr::new(ip.parse().unwrap(), server.local_addr().port())
}

#[test]
fn f55_the_handshake_the_session_a_move_and_the_close_come_from_the_dialled_address() {
    for (wildcard, dialled) in cases() {
        let server = UdpServer::bind(wildcard, protocol()).unwrap();
        // A client's socket is connected, and takes nothing from any other address.
        let client = UdpClient::connect(at(dialled, &server), protocol()).unwrap();
        let mut game = Game::join(server, client);

        let old = game.client.local_addr();
        game.client.rebind();
        eventually("the client has moved", || game.client.local_addr() != old);
        game.converge();
        assert_eq!(game.server.transport_stats().migrations, 1);

        // Its datagrams have one size, so they go in batches.
        game.server.broadcast(&Note::new(0, 50_000)).unwrap();
        game.run_until("the note is read", |game| !game.client_events.is_empty());

        drop(game.server);
        assert_eq!(
            client_ending(&run_out(&mut game.client, &mut game.copy)),
            Some(DisconnectReason::ServerStopped)
        );
    }
}

#[test]
fn f55_answers_follow_a_client_to_another_address_of_the_server_over_a_lossy_link() {
    let server = UdpServer::bind("0.0.0.0:0", protocol()).unwrap();
    let proxy = Proxy::start(at("127.0.1.1", &server), 1);
    proxy.set_conditions(rough);
    let client = UdpClient::connect(proxy.addr, protocol()).unwrap();
    let mut game = Game::join(server, client);

    proxy.redirect(at("127.0.2.2", &game.server));
    game.converge();
    assert_eq!(game.server.transport_stats().migrations, 1);
}

#[test]
fn f55_a_batch_for_many_clients_reaches_each_from_the_address_that_it_dialled() {
    // Equal lengths and a shorter one share a segmented send; a longer one starts the next.
    const LENGTHS: [usize; 7] = [900, 900, 900, 700, 800, 1000, 1000];
    let mut wildcards = Vec::from_iter(cases().into_iter().map(|(wildcard, _)| wildcard));
    wildcards.dedup();
    for wildcard in wildcards {
        let settings = ServerSettings::default().rate_control(false);
        let udp = UdpSettings::default();
        let mut server = UdpServer::bind_with(wildcard, protocol(), settings, udp).unwrap();
        let mut clients = Vec::from_iter((1..=20).map(|host| {
            let addr = at(&format!("127.0.1.{host}"), &server);
            (UdpClient::connect(addr, protocol()).unwrap(), 0)
        }));
        let (mut world, mut is_sent) = (World::new(), false);
        eventually("every client has every note", || {
            server.receive(&mut world).unwrap();
            if !is_sent
                && clients
                    .iter()
                    .all(|(client, _)| client.connection().is_some())
            {
                for len in LENGTHS {
                    server.broadcast_unreliable(&Note::new(0, len)).unwrap();
                }
                is_sent = true;
            }
            for (client, notes) in &mut clients {
                let events = client.receive(&mut World::new()).into_iter();
                *notes += (events.filter(|event| matches!(event, ClientEvent::Message(_)))).count();
            }
            clients.iter().all(|&(_, notes)| notes == LENGTHS.len())
        });
        assert_eq!(server.transport_stats().send_failures, 0);
    }
}
