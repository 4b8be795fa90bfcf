//! Getting a connection on loopback, and the errors when there is none to get.

use std::net::UdpSocket;

use hecsync::hecs::World;
use hecsync::udp::{ServerKey, UdpError, UdpSettings};
use hecsync::{ClientSettings, Delivery, DisconnectReason, ServerSettings, UdpClient, UdpServer};

use super::loopback::{Game, client_ending, protocol};
use super::virtual_net::ms;

#[test]
fn a_world_replicates_with_both_deliveries_and_both_reliable_modes() {
    for delivery in [Delivery::Latest, Delivery::EveryTick] {
        for laminar in [false, true] {
            let (client, udp) = (
                ClientSettings::default().delivery(delivery),
                UdpSettings::default().laminar_reliable(laminar),
            );
            let mut game = Game::start_with("127.0.0.1:0", ServerSettings::default(), client, udp);
            (0..20).for_each(|_| game.converge());
            assert_eq!(
                game.server.peer_addr(game.connection()),
                Some(game.client.local_addr())
            );
            assert_eq!(game.client.server_key(), game.server.public_key());
        }
    }
}

#[test]
fn a_world_replicates_over_ipv6() {
    if let Err(error) = UdpSocket::bind("[::1]:0") {
        // Some containers have no IPv6. The server must then say so.
        let message = UdpServer::bind("[::1]:0", protocol())
            .unwrap_err()
            .to_string();
        return assert_eq!(message, format!("cannot bind UDP address [::1]:0: {error}"));
    }
    let game = Game::start_with(
        "[::1]:0",
        Default::default(),
        Default::default(),
        Default::default(),
    );
    assert!(game.server.peer_addr(game.connection()).unwrap().is_ipv6());
}

#[test]
fn a_port_in_use_is_named() {
    let holder = UdpSocket::bind("127.0.0.1:0").unwrap();
    let addr = holder.local_addr().unwrap();
    let error = UdpServer::bind(addr, protocol()).unwrap_err();
    assert!(error.to_string().contains(&addr.to_string()));
    assert!(
        matches!(error, UdpError::Bind { cause, .. } if cause.kind() == std::io::ErrorKind::AddrInUse)
    );
}

#[test]
fn an_address_without_a_port_is_refused() {
    assert!(matches!(
        UdpServer::bind("127.0.0.1", protocol()),
        Err(UdpError::Resolve(_))
    ));
    assert!(matches!(
        UdpClient::connect("127.0.0.1", protocol()),
        Err(UdpError::Resolve(_))
    ));
}

fn connect_briefly(socket: &UdpSocket) -> UdpError {
    let settings = ClientSettings::default().timeout(ms(500));
    UdpClient::connect_with(
        socket.local_addr().unwrap(),
        protocol(),
        settings,
        UdpSettings::default(),
    )
    .unwrap_err()
}

#[test]
fn a_silent_server_is_named() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let expected = format!(
        "server {} is unreachable: no answer to the handshake within 500ms",
        silent.local_addr().unwrap()
    );
    assert_eq!(connect_briefly(&silent).to_string(), expected);
}

#[test]
#[cfg(target_os = "linux")]
fn a_closed_port_is_named() {
    // Connected to itself, it keeps the port from other tests and is closed to everyone else.
    let closed = UdpSocket::bind("127.0.0.1:0").unwrap();
    closed.connect(closed.local_addr().unwrap()).unwrap();
    let message = connect_briefly(&closed).to_string();
    assert!(
        message.contains("is unreachable: Connection refused"),
        "{message}"
    );
}

#[test]
fn only_the_pinned_key_is_accepted() {
    let (key, other) = (
        ServerKey::generate().unwrap(),
        ServerKey::generate().unwrap(),
    );
    let udp = UdpSettings::default().pin(key.public_key()).key(key);
    let game = Game::start_with("127.0.0.1:0", Default::default(), Default::default(), udp);
    let wrong = UdpSettings::default().pin(other.public_key());
    let result = UdpClient::connect_with(
        game.server.local_addr(),
        protocol(),
        Default::default(),
        wrong,
    );
    assert!(
        matches!(result, Err(UdpError::KeyMismatch { presented, .. }) if presented == game.server.public_key())
    );
}

#[test]
fn c6_a_full_server_says_so() {
    let settings = ServerSettings::default().max_connections(1);
    let mut game = Game::start_with(
        "127.0.0.1:0",
        settings,
        Default::default(),
        Default::default(),
    );
    let mut late = UdpClient::connect(game.server.local_addr(), protocol()).unwrap();
    let mut events = Vec::new();
    game.run_until("the newcomer is refused", |_| {
        events.extend(late.receive(&mut World::new()));
        late.is_disconnected()
    });
    assert_eq!(client_ending(&events), Some(DisconnectReason::ServerFull));
}
