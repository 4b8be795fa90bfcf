//! Players that are created by themselves, through a scene change and an additive load, over UDP.
//!
//! With `--serve ADDR [SECONDS]` the server listens on `ADDR`, and after the story keeps its
//! players walking for a minute, or for `SECONDS`, so that a tool can watch them.

use std::collections::BTreeSet;
use std::error::Error;
use std::time::Duration;

use hecsync::hecs::World;
use hecsync::udp::UdpSettings;
use hecsync::{
    ClientEvent, NetId, Prefab, Protocol, Replicate, Replicated, ServerEvent, ServerSettings,
    StartOrder, UdpClient, UdpServer,
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const TICK: Duration = Duration::from_millis(33);
const PATIENCE: Duration = Duration::from_secs(30);
const USAGE: &str = "usage: auto_player [--serve ADDR [SECONDS]]";

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
struct Position {
    #[replicate(step = 0.01)]
    x: f32,
    #[replicate(step = 0.01)]
    y: f32,
}

#[derive(Replicate)]
struct Health(u16);

/// What would be a player's own process.
struct Guest {
    client: UdpClient,
    world: World,
}

impl Guest {
    fn update(&mut self) -> Result {
        for event in self.client.receive(&mut self.world) {
            match (event, self.client.connection()) {
                (ClientEvent::Scene(change), Some(id)) => {
                    // A game would load its assets first, for as many frames as that takes.
                    println!("client {id}: loads {change:?}");
                    self.client.scene_loaded()?;
                }
                (ClientEvent::Disconnected(reason), _) => return Err(reason.into()),
                _ => {}
            }
        }
        Ok(())
    }

    fn player(&self) -> Option<NetId> {
        self.client.id(self.client.player()?)
    }
}

struct Game {
    server: UdpServer,
    world: World,
    guests: Vec<Guest>,
    starts: Vec<Position>,
}

impl Game {
    fn join(&mut self) -> Result {
        let mut addr = self.server.local_addr();
        if addr.ip().is_unspecified() {
            addr.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        let client = UdpClient::connect(addr, self.server.protocol().clone())?;
        self.guests.push(Guest {
            client,
            world: World::new(),
        });
        Ok(())
    }

    fn change_scene(&mut self, name: &str, y: f32) -> Result {
        println!("server: changes to {name}");
        self.server.change_scene(&mut self.world, name)?;
        self.starts = [-10.0, 0.0, 10.0].map(|x| Position { x, y }).into();
        for &start in &self.starts {
            self.server.add_start_position((start,));
        }
        Ok(self.server.scene_loaded()?)
    }

    fn add_cave(&mut self) -> Result {
        println!("server: adds Cave");
        self.server.load_additive_scene(&mut self.world, "Cave")?;
        let chest = self
            .world
            .spawn((Replicated::new(), Position { x: 0.0, y: -30.0 }));
        self.server.set_scene(&self.world, chest, "Cave")?;
        Ok(self.server.scene_loaded()?)
    }

    fn update(&mut self) -> Result {
        for event in self.server.receive(&mut self.world)? {
            if let ServerEvent::PlayerAdded(connection, player) = event {
                let name = self.server.name(&self.world, player).unwrap_or_default();
                let at = *self.world.get::<&Position>(player)?;
                println!("server: {name} at ({}, {})", at.x, at.y);
                let expected = format!("Player [connId={connection}]");
                check(name == expected, "a player is named after its connection")?;
                check(self.starts.contains(&at), "a player is at a start position")?;
            }
        }
        self.server.tick(&mut self.world);
        std::thread::sleep(TICK);
        self.guests.iter_mut().try_for_each(Guest::update)
    }

    /// Runs until each guest has a player and sees exactly the server's entities. Returns the players.
    fn settle(&mut self) -> Result<BTreeSet<NetId>> {
        let deadline = self.server.now() + PATIENCE;
        while self.server.now() < deadline {
            self.update()?;
            let entities = ids(&self.world);
            let player = |guest: &Guest| guest.player().filter(|_| ids(&guest.world) == entities);
            if let Some(players) = self.guests.iter().map(player).collect() {
                return Ok(players);
            }
        }
        Err("timed out waiting for the clients".into())
    }

    fn walk(&mut self, time: Duration) -> Result {
        let start = self.server.now();
        while self.server.now() - start < time {
            let heading = self.server.now().as_secs_f32();
            for position in self.world.query_mut::<&mut Position>().with::<&Health>() {
                position.x += 0.2 * heading.cos();
                position.y += 0.2 * heading.sin();
            }
            self.update()?;
        }
        Ok(())
    }
}

fn ids(world: &World) -> BTreeSet<NetId> {
    world
        .query::<&Replicated>()
        .iter()
        .filter_map(Replicated::id)
        .collect()
}

fn check(holds: bool, what: &str) -> Result {
    holds
        .then_some(())
        .ok_or_else(|| format!("it is not true that {what}").into())
}

fn main() -> Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (addr, seconds) = match *arguments.iter().map(String::as_str).collect::<Vec<_>>() {
        [] => ("127.0.0.1:0", 0),
        ["--serve", addr] => (addr, 60),
        ["--serve", addr, seconds] => (addr, seconds.parse().map_err(|_| USAGE)?),
        _ => return Err(USAGE.into()),
    };

    // Registering a player prefab is all that it takes for each client to get a player.
    let player = Prefab::new("Player").server(|| (Position { x: 0.0, y: 0.0 }, Health(100)));
    let protocol = Protocol::builder()
        .component::<Position>()
        .component::<Health>()
        .player_prefab(player)
        .build()?;
    let settings = ServerSettings::default().start_order(StartOrder::RoundRobin);
    let server = UdpServer::bind_with(addr, protocol, settings, UdpSettings::default())?;
    println!("listening on {}", server.local_addr());
    let mut game = Game {
        server,
        world: World::new(),
        guests: Vec::new(),
        starts: Vec::new(),
    };

    game.change_scene("Lobby", 5.0)?;
    game.join()?;
    game.join()?;
    let in_lobby = game.settle()?;

    game.change_scene("Arena", 50.0)?;
    let in_arena = game.settle()?;
    check(
        in_arena.is_disjoint(&in_lobby),
        "a scene change makes new players",
    )?;

    game.add_cave()?;
    check(
        game.settle()? == in_arena,
        "an additive load keeps the players",
    )?;

    game.join()?;
    game.settle()?;
    let seen = game.guests[2].world.len();
    println!("the late joiner sees {seen} entities");
    check(seen == 4, "a late joiner sees three players and the chest")?;

    game.walk(Duration::from_secs(seconds))?;
    game.server.stop(&mut game.world);
    Ok(())
}
