//! A page that stops reading its WebSocket.

use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use hecsync::hecs::World;
use hecsync::{
    Client, ClientSettings, Protocol, Replicate, Replicated, ServerSettings, TransportTraits,
};
use hecsync_web::{WebListener, WebSettings};
use socket2::{Domain, Socket, Type};
use tokio_tungstenite::tungstenite::Message;

use crate::support::*;

#[derive(Replicate)]
struct Noise(u32);

#[test]
fn g7_what_has_gone_stale_in_a_full_buffer_is_never_sent() {
    let protocol = Protocol::builder().component::<Noise>().build().unwrap();
    // Without rate control, only the listener stands between the ticks and the socket.
    let settings = ServerSettings::default()
        .rate_control(false)
        .timeout(PATIENCE);
    let (mut server, mut world) = (server(protocol.clone(), settings), World::new());
    let listener =
        WebListener::bind("127.0.0.1:0", server.acceptor(), WebSettings::default()).unwrap();
    world.spawn_batch((0..10_000).map(|seed| (Replicated::new(), Noise(seed))));

    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(32 << 10).unwrap();
    socket.connect(&listener.local_addr().into()).unwrap();
    let mut page = web_socket(TcpStream::from(socket), None).unwrap();
    page.get_ref().set_nonblocking(true).unwrap();
    let traits = TransportTraits::default().authenticated(true);
    let (mut client, mut copy) = (
        Client::new(
            protocol,
            ClientSettings::default()
                .transport(traits)
                .timeout(PATIENCE),
        ),
        World::new(),
    );
    let mut read = |client: &mut Client, now| {
        while let Ok(message) = page.read() {
            client.handle_datagram(now, &message.into_data());
        }
        client.receive(now, &mut copy);
        client.transmit(now, |datagram| {
            _ = page.send(Message::binary(datagram.bytes.to_vec()))
        });
        copy.query_mut::<&Noise>()
            .into_iter()
            .fold(0, |all, noise| all ^ noise.0)
    };
    until(|| {
        read(&mut client, server.now());
        server.receive(&mut world).unwrap();
        server.tick(&mut world);
        client.has_joined().then_some(())
    });

    let connection = client.connection().unwrap();
    let sent =
        |server: &hecsync::UdpServer| server.connection_stats(connection).unwrap().link.bytes_sent;
    let (sent_before, received_before) = (sent(&server), client.stats().bytes_received);
    while sent(&server) - sent_before < 2 << 20 {
        assert!(server.now() < PATIENCE);
        for noise in world.query_mut::<&mut Noise>() {
            noise.0 = noise.0.wrapping_mul(0x9e37_79b9).rotate_left(13) ^ 1;
        }
        server.receive(&mut world).unwrap();
        server.tick(&mut world);
        thread::sleep(Duration::from_millis(5));
    }
    thread::sleep(Duration::from_millis(500));
    for _ in 0..20 {
        read(&mut client, server.now());
        thread::sleep(Duration::from_millis(10));
    }
    let received = client.stats().bytes_received - received_before;
    assert!(received < 512 << 10, "{received} bytes of old state came");

    let digest = world
        .query_mut::<&Noise>()
        .into_iter()
        .fold(0, |all, noise| all ^ noise.0);
    until(|| {
        server.receive(&mut world).unwrap();
        server.tick(&mut world);
        (read(&mut client, server.now()) == digest).then_some(())
    });
}
