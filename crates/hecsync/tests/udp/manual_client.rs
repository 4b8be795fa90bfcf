//! A client on a real socket but without a thread, whose layers a test drives one by one.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::time::Instant;

use hecsync::hecs::World;
use hecsync::udp::testing::{self, Endpoint, Log, Path, SERVER, Sent, Wire};
use hecsync::{Client, ClientEvent, ClientSettings, ConnectionId, TransportTraits};

use super::loopback::{Game, protocol};

pub struct TappedSocket {
    socket: UdpSocket,
    /// The first datagrams that it sent.
    pub sent: Vec<Vec<u8>>,
}

impl Wire for TappedSocket {
    fn send(&mut self, path: Path, datagram: &[u8], _: usize) -> Sent {
        if self.sent.len() < 100 {
            self.sent.push(datagram.to_vec());
        }
        let sent = self.socket.send_to(datagram, path.remote);
        sent.map_or(Sent::Failed, |_| Sent::Taken)
    }

    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<(usize, Path)>> {
        let received = self.socket.recv_from(buffer).ok();
        Ok(received.map(|(len, from)| (len, from.into())))
    }
}

pub struct ManualClient {
    pub endpoint: Endpoint<TappedSocket>,
    pub log: Log,
    pub client: Client,
    pub copy: World,
    pub events: Vec<ClientEvent>,
    start: Instant,
}

impl ManualClient {
    pub fn new(seed: u64, server: SocketAddr) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_nonblocking(true).unwrap();
        let settings =
            ClientSettings::default().transport(TransportTraits::default().authenticated(true));
        Self {
            endpoint: testing::client(
                TappedSocket {
                    socket,
                    sent: Vec::new(),
                },
                seed,
                server,
                None,
            ),
            log: Log::default(),
            client: Client::new(protocol(), settings),
            copy: World::new(),
            events: Vec::new(),
            start: Instant::now(),
        }
    }

    pub fn join(game: &mut Game) -> (Self, ConnectionId) {
        let mut manual = Self::new(1, game.server.local_addr());
        game.run_until("the manual has joined", |_| {
            manual.frame();
            !manual.copy.is_empty()
        });
        game.server_events.clear();
        let connection = manual.client.connection().unwrap();
        (manual, connection)
    }

    pub fn run_transport(&mut self) {
        self.endpoint
            .poll(self.start.elapsed(), &mut self.log)
            .unwrap();
    }

    pub fn frame(&mut self) {
        self.run_transport();
        if self.log.opened.is_empty() {
            return;
        }
        let now = self.start.elapsed();
        self.log
            .datagrams
            .drain(..)
            .for_each(|(_, bytes)| self.client.handle_datagram(now, &bytes));
        let events = self.client.receive(now, &mut self.copy).into_iter();
        self.events
            .extend(events.filter(|event| matches!(event, ClientEvent::Disconnected(_))));
        self.client.flush(now, &self.copy);
        self.client.transmit(now, |datagram| {
            self.endpoint.send(SERVER, datagram.bytes, false)
        });
        self.run_transport();
    }
}
