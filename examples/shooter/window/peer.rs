//! This program's end of the game: a host, or a guest that comes back when it has dropped.

use std::time::Duration;

use hecsync::hecs::World;
use hecsync::udp::UdpSettings;
use hecsync::{
    Client, ClientEvent, ClientSettings, DisconnectReason, HostClient, Ticker, UdpClient, UdpServer,
};

use crate::Result;
use crate::arena::{self, Arena};
use crate::rules::{TICK_RATE, protocol};

const MONSTERS: usize = 5000;

pub struct Host {
    server: UdpServer,
    client: HostClient,
    arena: Arena,
    ticker: Ticker,
}

pub enum Peer {
    Host(Box<Host>),
    Guest(Box<UdpClient>),
}

fn settings() -> ClientSettings {
    ClientSettings::default().drawn_timeline(true)
}

impl Peer {
    pub fn host(address: &str, world: &mut World) -> Result<Self> {
        let mut server = UdpServer::bind_with(
            address,
            protocol()?,
            arena::settings(),
            UdpSettings::default(),
        )?;
        Ok(Self::Host(Box::new(Host {
            arena: Arena::new(&mut server, world, MONSTERS, fastrand::u64(..))?,
            client: HostClient::attach(&mut server, settings())?,
            ticker: Ticker::new(server.now(), TICK_RATE),
            server,
        })))
    }

    pub fn join(address: &str) -> Result<Self> {
        let client =
            UdpClient::connect_with(address, protocol()?, settings(), UdpSettings::default())?;
        Ok(Self::Guest(Box::new(client)))
    }

    pub fn client(&mut self) -> &mut Client {
        match self {
            Self::Host(host) => &mut host.client,
            Self::Guest(client) => client,
        }
    }

    pub fn now(&self) -> Duration {
        match self {
            Self::Host(host) => host.server.now(),
            Self::Guest(client) => client.now(),
        }
    }

    pub fn frame(&mut self, world: &mut World) -> Result<Vec<ClientEvent>> {
        match self {
            Self::Host(host) => host.frame(world),
            Self::Guest(client) => guest_frame(client, world),
        }
    }
}

impl Host {
    fn frame(&mut self, world: &mut World) -> Result<Vec<ClientEvent>> {
        let Self {
            server,
            client,
            arena,
            ticker,
        } = self;
        for event in server.receive(world)? {
            // Its sender may have left since.
            if let Err(error) = arena.handle(server, world, event) {
                eprintln!("warning: {error}");
            }
        }
        client.predict(server.now(), world);
        while ticker.poll(server.now()) {
            arena.simulate(server, world)?;
            server.tick(world);
        }
        Ok(client.receive(server, world))
    }
}

fn guest_frame(client: &mut UdpClient, world: &mut World) -> Result<Vec<ClientEvent>> {
    let mut events = client.receive(world);
    events.extend(client.predict(world));
    if let Some(reason) = events.iter().find_map(|event| match event {
        ClientEvent::Disconnected(reason) => Some(reason),
        _ => None,
    }) {
        let token = client
            .resume_token()
            .filter(|_| *reason == DisconnectReason::TimedOut && client.stats().bytes_received > 0);
        let settings = settings().resume(token.ok_or(reason.to_string())?);
        *client = UdpClient::connect_with(
            client.server_addr(),
            protocol()?,
            settings,
            UdpSettings::default(),
        )?;
    }
    Ok(events)
}
