//! A small game on real sockets. Every address here is one that the test itself has bound.

use std::time::{Duration, Instant};

use hecsync::hecs::World;
use hecsync::udp::UdpSettings;
use hecsync::{
    ClientEvent, ClientSettings, ConnectionId, DisconnectReason, Protocol, Replicate, Replicated,
    RpcContext, ServerEvent, ServerSettings, UdpClient, UdpServer, rpcs,
};

use super::stack::Note;
use super::virtual_net::ms;

/// Ends a test that would hang. No passing test comes near it.
pub const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Replicate, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Counter(pub u32);

#[rpcs]
impl Counter {
    #[server_rpc(any_caller)]
    pub fn poke(_context: &mut RpcContext, _amount: u32) {}
}

pub fn protocol() -> Protocol {
    Protocol::builder()
        .component::<Counter>()
        .rpcs::<Counter>()
        .message::<Note>()
        .build()
        .unwrap()
}

pub fn counters(world: &World) -> Vec<Counter> {
    let mut counters: Vec<_> = world.query::<&Counter>().iter().copied().collect();
    counters.sort();
    counters
}

pub fn eventually(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < MAX_WAIT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}

pub struct Game {
    pub server: UdpServer,
    pub client: UdpClient,
    pub world: World,
    pub copy: World,
    pub server_events: Vec<ServerEvent>,
    pub client_events: Vec<ClientEvent>,
}

impl Game {
    pub fn start() -> Self {
        Self::start_with(
            "127.0.0.1:0",
            ServerSettings::default(),
            ClientSettings::default(),
            UdpSettings::default(),
        )
    }

    pub fn start_with(
        addr: &str,
        server: ServerSettings,
        client: ClientSettings,
        udp: UdpSettings,
    ) -> Self {
        let server = UdpServer::bind_with(addr, protocol(), server, udp.clone()).unwrap();
        let client = UdpClient::connect_with(server.local_addr(), protocol(), client, udp).unwrap();
        Self::join(server, client)
    }

    /// Runs both until the client has the world.
    pub fn join(server: UdpServer, client: UdpClient) -> Self {
        let mut world = World::new();
        world.spawn_batch((0..200).map(|number| (Replicated::new(), Counter(number))));
        let mut game = Self {
            server,
            client,
            world,
            copy: World::new(),
            server_events: Vec::new(),
            client_events: Vec::new(),
        };
        game.converge();
        game.server_events.clear();
        game
    }

    pub fn connection(&self) -> ConnectionId {
        self.client.connection().expect("the client is connected")
    }

    pub fn frame(&mut self) {
        self.server_events
            .extend(self.server.receive(&mut self.world).unwrap());
        self.server.tick(&mut self.world);
        self.client.wait(ms(2));
        let events = self.client.receive(&mut self.copy).into_iter();
        self.client_events.extend(events.filter(|event| {
            matches!(
                event,
                ClientEvent::Message(_) | ClientEvent::Disconnected(_)
            )
        }));
    }

    pub fn run_until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        eventually(what, || {
            self.frame();
            done(self)
        });
    }

    /// Changes every entity, and runs until the client has it all.
    pub fn converge(&mut self) {
        self.world
            .query_mut::<&mut Counter>()
            .into_iter()
            .for_each(|counter| counter.0 += 1);
        self.run_until("the copy is equal", |game| {
            assert_eq!(client_ending(&game.client_events), None);
            counters(&game.copy) == counters(&game.world)
        });
    }
}

pub fn client_ending(events: &[ClientEvent]) -> Option<DisconnectReason> {
    events.iter().find_map(|event| match event {
        ClientEvent::Disconnected(reason) => Some(reason.clone()),
        _ => None,
    })
}

pub fn server_ending(events: &[ServerEvent], of: ConnectionId) -> Option<DisconnectReason> {
    events.iter().find_map(|event| match event {
        ServerEvent::Disconnected(connection, reason) if *connection == of => Some(reason.clone()),
        _ => None,
    })
}

/// Runs a client alone until it is disconnected, and returns all its events.
pub fn run_out(client: &mut UdpClient, copy: &mut World) -> Vec<ClientEvent> {
    let mut events = Vec::new();
    eventually("the client is disconnected", || {
        events.extend(client.receive(copy));
        client.is_disconnected()
    });
    events
}
