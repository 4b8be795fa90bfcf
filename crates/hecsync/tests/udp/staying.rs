//! What a connection on loopback lives through.

use hecsync::udp::UdpSettings;
use hecsync::{ClientSettings, ServerEvent, ServerSettings};

use super::loopback::{Game, MAX_WAIT, eventually};
use super::stack::Note;
use super::virtual_net::ms;

#[test]
fn c11_a_game_thread_blocked_for_three_timeouts_keeps_its_connections() {
    let timeout = ms(1_500);
    let mut games = [false, true].map(|laminar| {
        let (server, client) = (
            ServerSettings::default().timeout(timeout),
            ClientSettings::default().timeout(timeout),
        );
        Game::start_with(
            "127.0.0.1:0",
            server,
            client,
            UdpSettings::default().laminar_reliable(laminar),
        )
    });
    std::thread::sleep(3 * timeout);
    for game in &mut games {
        game.converge();
        assert!(game.server_events.is_empty(), "{:?}", game.server_events);
    }
}

#[test]
fn a_client_keeps_its_connection_on_a_new_socket() {
    let mut game = Game::start();
    let (connection, old) = (game.connection(), game.client.local_addr());
    game.client.rebind();
    eventually("the client has moved", || game.client.local_addr() != old);
    game.converge();
    assert_eq!(
        game.server.peer_addr(connection),
        Some(game.client.local_addr())
    );
    assert_eq!(game.server.transport_stats().migrations, 1);
    assert!(game.server_events.is_empty());
}

#[test]
fn wait_returns_for_a_message_even_if_a_tick_has_taken_it_in() {
    let mut game = Game::start();
    // Acknowledgements still under way would also end a wait.
    eventually("all is read", || {
        game.server.receive(&mut game.world).is_ok() && !game.server.wait(ms(300))
    });

    game.client.send(&Note::new(0, 10)).unwrap();
    game.client.flush(&game.copy);
    assert!(game.server.wait(MAX_WAIT));
    game.server.tick(&mut game.world);
    assert!(game.server.wait(ms(0)));
    game.run_until("the message is read", |game| {
        matches!(game.server_events[..], [ServerEvent::Message(..)])
    });
}
