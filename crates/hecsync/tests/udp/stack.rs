//! A server and a client over the whole transport, on virtual time.

use std::time::Duration;

use hecsync::hecs::World;
use hecsync::{
    Client, ClientEvent, ClientSettings, ConnectionId, DisconnectReason, Protocol, Replicate,
    Server, ServerEvent, ServerSettings, TransportTraits,
};

use super::virtual_net::{Link, Net, ms};

pub const FRAME: Duration = Duration::from_millis(16);

#[derive(Replicate, Clone, Debug, PartialEq)]
pub struct Note {
    pub number: u32,
    pub text: String,
}

impl Note {
    /// Text that no coder can shrink by much.
    pub fn new(number: u32, len: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(number.into());
        Self {
            number,
            text: (0..len).map(|_| char::from(rng.u8(..128))).collect(),
        }
    }
}

pub struct Stack {
    pub net: Net,
    pub server: Server,
    pub client: Client,
    pub connection: ConnectionId,
    pub at_server: Vec<Note>,
    pub at_client: Vec<Note>,
    /// From both ends.
    pub endings: Vec<DisconnectReason>,
    worlds: [World; 2],
    heard: [u64; 2],
}

impl Stack {
    /// `ordered` chooses laminar's reliable mode over the engine's.
    pub fn connected(seed: u64, ordered: bool, link: Link) -> Self {
        Self::connected_with(seed, ordered, link, ServerSettings::default())
    }

    pub fn connected_with(seed: u64, ordered: bool, link: Link, settings: ServerSettings) -> Self {
        let net = Net::connected(seed, ordered, link);
        let protocol = Protocol::builder().message::<Note>().build().unwrap();
        let traits = TransportTraits::default()
            .authenticated(true)
            .resending(ordered);
        let mut server = Server::new(
            protocol.clone(),
            settings.transport(traits.overhead_bytes(24)),
        );
        let mut stack = Self {
            connection: server.accept(net.now),
            client: Client::new(
                protocol,
                ClientSettings::default().transport(traits.overhead_bytes(27)),
            ),
            server,
            net,
            at_server: Vec::new(),
            at_client: Vec::new(),
            endings: Vec::new(),
            worlds: Default::default(),
            heard: [0; 2],
        };
        let connected = stack.run_until(ms(10_000), |stack| stack.client.connection().is_some());
        assert!(connected, "seed {seed}: {:?}", stack.endings);
        stack
    }

    /// Both games run a frame, and the network carries on until the next.
    pub fn frame(&mut self) {
        let Self {
            net,
            server,
            client,
            connection,
            ..
        } = self;
        let now = net.now;
        for (_, bytes) in net.server.log.datagrams.drain(..) {
            server.handle_datagram(now, *connection, &bytes);
        }
        for (_, bytes) in net.client.log.datagrams.drain(..) {
            client.handle_datagram(now, &bytes);
        }
        if net.server.log.heard > self.heard[0] {
            server.handle_datagram(now, *connection, &[]);
        }
        if net.client.log.heard > self.heard[1] {
            client.handle_datagram(now, &[]);
        }
        self.heard = [net.server.log.heard, net.client.log.heard];

        for event in server.receive(now, &mut self.worlds[0]) {
            match event {
                ServerEvent::Message(_, message) => self.at_server.push(message.take().unwrap()),
                ServerEvent::Disconnected(_, reason) => self.endings.push(reason),
                _ => {}
            }
        }
        for event in client.receive(now, &mut self.worlds[1]) {
            match event {
                ClientEvent::Message(message) => self.at_client.push(message.take().unwrap()),
                ClientEvent::Disconnected(reason) => self.endings.push(reason),
                _ => {}
            }
        }
        client.flush(now, &self.worlds[1]);
        server.transmit(now, |_, datagram| {
            net.server.send(datagram.bytes, datagram.reliable)
        });
        client.transmit(now, |datagram| {
            net.client.send(datagram.bytes, datagram.reliable)
        });
        net.run(FRAME);
    }

    pub fn run_until(&mut self, limit: Duration, mut done: impl FnMut(&mut Self) -> bool) -> bool {
        let end = self.net.now + limit;
        while self.net.now < end {
            self.frame();
            if done(self) {
                return true;
            }
        }
        false
    }
}
