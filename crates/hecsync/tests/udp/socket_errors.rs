//! Errors that a real network thread gets in place of its system calls' results.
#![cfg(target_os = "linux")]

use hecsync::udp::UdpError;
use hecsync::udp::testing::Fault;
use hecsync::{ClientEvent, DisconnectReason};

use super::loopback::{Game, client_ending, eventually, run_out};
use super::stack::Note;
use super::virtual_net::ms;

const EBADF: i32 = 9;
const EAGAIN: i32 = 11;
const ENOBUFS: i32 = 105;
const EHOSTUNREACH: i32 = 113;

const PATH_ERRORS: [&[i32]; 3] = [
    // Linux: EPERM, EACCES, EINVAL, ENONET, EPROTO, EMSGSIZE, ENOPROTOOPT, EOPNOTSUPP, ENETDOWN,
    // ENETUNREACH, ECONNREFUSED, EHOSTDOWN and EHOSTUNREACH.
    &[1, 13, 22, 64, 71, 90, 92, 95, 100, 101, 111, 112, 113],
    // macOS: EMSGSIZE, ENOPROTOOPT, ENETUNREACH, ECONNRESET, ECONNREFUSED and EHOSTUNREACH.
    &[40, 42, 51, 54, 61, 65],
    // Windows: WSAEMSGSIZE, WSAENETUNREACH, WSAENETRESET, WSAECONNRESET and WSAEHOSTUNREACH.
    &[10040, 10051, 10052, 10054, 10065],
];

#[test]
fn f56_no_error_about_a_path_ends_a_server_or_a_client() {
    let mut game = Game::start();
    let mut injected = 0;
    for code in PATH_ERRORS.concat() {
        for fault in [Fault::Receive(code, 2), Fault::Send(code, 2)] {
            game.server.inject_fault(fault);
            game.client.inject_fault(fault);
            injected += 2;
            eventually("both have met the errors", || {
                game.converge();
                let stats = [game.server.transport_stats(), game.client.transport_stats()];
                stats.iter().all(|stats| stats.path_errors >= injected)
            });
        }
    }
    game.converge();
    assert!(game.server_events.is_empty(), "{:?}", game.server_events);
}

#[test]
fn f56_a_socket_that_keeps_failing_is_left_alone_for_a_while_and_sending_goes_on() {
    let mut game = Game::start();
    let start = game.server.now();
    (game.server).inject_fault(Fault::Receive(EHOSTUNREACH, u64::MAX));
    eventually("it has tried again and again", || {
        game.converge();
        game.server.transport_stats().path_errors > 64 * 12
    });
    // A slower machine only makes fewer calls: 64, and then a pause that grows to 50 ms.
    let calls = game.server.transport_stats().path_errors;
    let pauses = 7 + (game.server.now() - start).as_millis() as u64 / 50;
    assert!(calls <= 64 * pauses, "{calls} calls");

    game.server.inject_fault(Fault::Receive(0, 0));
    game.client.send(&Note::new(0, 10)).unwrap();
    game.run_until("it reads again", |game| !game.server_events.is_empty());
}

#[test]
fn f56_a_broken_socket_still_ends_the_transport() {
    let mut game = Game::start();
    game.server.inject_fault(Fault::Receive(EBADF, 1));
    eventually("the failure is returned", || {
        game.server.wait(ms(10));
        let result = game.server.receive(&mut game.world);
        matches!(result, Err(UdpError::Socket(cause)) if cause.raw_os_error() == Some(EBADF))
    });
}

#[test]
fn f57_datagrams_wait_for_a_socket_that_would_block_or_has_no_buffers() {
    // A system that is out of buffers costs the one datagram that met it.
    for (code, lost) in [(EAGAIN, 0), (ENOBUFS, 1)] {
        let mut game = Game::start();
        game.server.inject_fault(Fault::Send(code, 1));
        for number in 0..4 {
            let note = Note::new(number, 900);
            game.server.broadcast_unreliable(&note).unwrap();
        }
        game.run_until("the notes are read", |game| {
            let is_note = |event: &&ClientEvent| matches!(event, ClientEvent::Message(_));
            game.client_events.iter().filter(is_note).count() >= 4 - lost
        });
        assert!(game.server.transport_stats().send_failures <= lost as u64);
    }
}

#[test]
fn f57_a_dropped_server_waits_for_room_for_its_closes_but_not_for_ever() {
    let mut game = Game::start();
    game.server.inject_fault(Fault::Send(EAGAIN, 6));
    game.server.shutdown(&mut game.world, ms(0)).unwrap();
    drop(game.server);
    assert_eq!(
        client_ending(&run_out(&mut game.client, &mut game.copy)),
        Some(DisconnectReason::ServerStopped)
    );

    let mut game = Game::start();
    game.server.inject_fault(Fault::Send(EAGAIN, u64::MAX));
    game.server.shutdown(&mut game.world, ms(0)).unwrap();
    drop(game.server);
}
