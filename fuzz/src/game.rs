//! A game that uses as much of the wire format as it can.

use std::sync::LazyLock;
use std::time::Duration;

use hecsync::hecs::{Entity, World};
use hecsync::prediction::{Presses, Step};
use hecsync::request::Request;
use hecsync::{
    Client, ClientEvent, ClientSettings, ComponentSettings, ConnectionId, Delivery, Interest,
    NetId, Prefab, Protocol, Replicate, Replicated, RpcContext, Server, ServerSettings, SyncList,
    SyncMap, Target, TransportTraits, rpcs,
};

#[derive(Replicate, Clone, Default)]
struct Position {
    #[replicate(step = 0.01)]
    x: f32,
    #[replicate(step = 0.01)]
    y: f32,
    #[replicate(angle)]
    heading: f32,
}

#[derive(Replicate, Clone, Default)]
enum Mood {
    #[default]
    Calm,
    Hunting {
        prey: u64,
        speed: f64,
    },
    Saying(String),
}

#[derive(Replicate, Clone, Default)]
struct Bag {
    items: SyncList<String>,
    counts: SyncMap<u8, i32>,
}

#[derive(Replicate, Clone, Default)]
struct Input {
    #[replicate(bits = 3)]
    keys: u8,
    #[replicate(quat)]
    aim: [f32; 4],
    chat: Option<String>,
    recent: SyncList<u16>,
}

#[derive(Replicate, Clone, Default)]
struct Secret(i64);

#[derive(Replicate, Clone)]
struct Letter {
    lines: Vec<String>,
    mood: Mood,
    about: Option<NetId>,
}

impl Request for Secret {
    type Answer = Letter;
}

#[derive(Replicate, Default)]
struct Controls {
    push: i8,
    throw: Presses,
}

fn step(step: &mut Step<Controls>) {
    if let Ok(Secret(sum)) = step.world.query_one_mut::<&mut Secret>(step.entity) {
        *sum = sum.wrapping_add(step.input.push.into());
    }
    if step.presses(|input| input.throw) > 0 {
        step.effect(step.entity, Mood::Calm);
        match step.world.satisfies::<&Input>(step.entity) {
            true => _ = step.spawn((Secret(0),)),
            false => step.despawn(step.entity),
        }
    }
}

#[rpcs]
impl Position {
    #[server_rpc(any_caller)]
    fn ask(_context: &mut RpcContext, _text: String, _count: i32) {}

    #[client_rpc(unreliable)]
    fn flash(_context: &mut RpcContext, _colour: [u8; 3]) {}

    #[rpc]
    fn shout(_context: &mut RpcContext, _words: Vec<String>) {}
}

static PROTOCOL: LazyLock<Protocol> = LazyLock::new(|| {
    let player =
        Prefab::new("Player").server(|| (Position::default(), Input::default(), Secret(1)));
    Protocol::builder()
        .component::<Position>()
        .component::<Mood>()
        .component_with(ComponentSettings::<Bag>::new().on_change(|_: &mut RpcContext, _, _| {}))
        .component_with(
            ComponentSettings::<Input>::new()
                .owner_writes()
                .validate(|_: &mut RpcContext, _, new| new.keys != 7),
        )
        .component_with(ComponentSettings::<Secret>::new().owner_only().predicted())
        .input(step)
        .effect::<Mood>()
        .request::<Secret>()
        .message::<Letter>()
        .rpcs::<Position>()
        .player_prefab(player)
        .build()
        .expect("the protocol is valid")
});

pub struct Game {
    pub server: Server,
    pub client: Client,
    pub connection: ConnectionId,
    /// An honest second client, which nothing that the first one sends may disconnect.
    witness: Option<(Client, World, ConnectionId)>,
    world: World,
    copy: World,
    entities: Vec<Entity>,
}

impl Game {
    pub fn new(mode: u8, with_witness: bool) -> Self {
        let transport = TransportTraits::default().authenticated(true);
        let interest = match mode & 1 {
            0 => Interest::new(),
            _ => Interest::new().distance_2d(50.0, |position: &Position| [position.x, position.y]),
        };
        let mut server = Server::new(
            PROTOCOL.clone(),
            ServerSettings::default()
                .transport(transport)
                .interest(interest),
        );
        let plain = ClientSettings::default()
            .transport(transport)
            .max_snapshot_bytes(64 << 20);
        let settings = plain.clone().delivery(match mode >> 1 & 3 {
            0 | 1 => Delivery::Latest,
            2 => Delivery::EveryTick,
            _ => Delivery::EveryNth(2),
        });
        let settings = match mode >> 3 & 7 {
            5 => settings.view([0.0; 3], 30.0),
            6 => settings.any_protocol(),
            7 => settings.budget(4_000).payload("token"),
            _ => settings,
        };
        let mut game = Self {
            connection: server.accept(Duration::ZERO),
            client: Client::new(PROTOCOL.clone(), settings),
            witness: with_witness.then(|| {
                (
                    Client::new(PROTOCOL.clone(), plain),
                    World::new(),
                    server.accept(Duration::ZERO),
                )
            }),
            server,
            world: World::new(),
            copy: World::new(),
            entities: Vec::new(),
        };
        (0..if mode >= 192 { 70 } else { 5 }).for_each(|number| game.spawn(number));
        game
    }

    fn spawn(&mut self, number: u8) {
        let position = Position {
            x: number.into(),
            y: (number % 7).into(),
            heading: 1.0,
        };
        self.entities.push(match number % 3 {
            0 => self
                .world
                .spawn((Replicated::new(), position, Mood::Calm, Bag::default())),
            _ => self.world.spawn((Replicated::new(), position)),
        });
    }

    pub fn frame(&mut self, now: Duration) {
        for event in self.server.receive(now, &mut self.world) {
            if let hecsync::ServerEvent::Request(request) = event
                && let Ok((Secret(number), responder)) = request.take()
            {
                let letter = Letter {
                    lines: Vec::new(),
                    mood: Mood::Calm,
                    about: Some(NetId::from_bits(number as u64)),
                };
                drop(self.server.answer(
                    responder,
                    (number != 0).then_some(letter).ok_or("no".into()),
                ));
            }
        }
        self.server.step(&mut self.world);
        for position in self
            .world
            .query_mut::<&mut Position>()
            .into_iter()
            .step_by(2)
        {
            position.x += 0.37;
        }
        self.server.tick(now, &mut self.world);
        self.server.connection_stats(self.connection);
        for event in self.client.receive(now, &mut self.copy) {
            match event {
                ClientEvent::Scene(_) => drop(self.client.scene_loaded()),
                ClientEvent::Spawned(entity) | ClientEvent::Inserted(entity, _) => {
                    drop(self.client.values(entity));
                    let _ = (self.client.prefab(entity), self.client.parent(entity));
                }
                _ => {}
            }
        }
        self.client.predict(now, &mut self.copy);
        self.client.flush(now, &self.copy);
    }

    pub fn run_witness(&mut self, now: Duration, datagrams: &[Vec<u8>]) {
        let Some((witness, copy, connection)) = &mut self.witness else {
            return;
        };
        datagrams
            .iter()
            .for_each(|bytes| witness.handle_datagram(now, bytes));
        for event in witness.receive(now, copy) {
            match event {
                ClientEvent::Scene(_) => drop(witness.scene_loaded()),
                ClientEvent::Disconnected(reason) => {
                    panic!("a bystander was disconnected: {reason}")
                }
                _ => {}
            }
        }
        witness.transmit(now, |datagram| {
            self.server
                .handle_datagram(now, *connection, datagram.bytes)
        });
    }

    /// Does one of 18 things. Calls that make no sense just then are refused, which is no fault.
    pub fn act(&mut self, action: u8, value: u8) {
        let pick = |offset| self.entities[(usize::from(value) + offset) % self.entities.len()];
        let (entity, other, odd) = (pick(0), pick(1), value & 1 == 1);
        let text = || {
            "ab€".repeat(if value >= 250 {
                600
            } else {
                usize::from(value % 4)
            })
        };
        let about = self
            .server
            .id(&self.world, other)
            .ok()
            .filter(|_| value & 2 == 0);
        let letter = || Letter {
            about,
            lines: vec![text(), text()],
            mood: Mood::Saying(text()),
        };
        let Self {
            server,
            client,
            world,
            copy,
            connection,
            ..
        } = self;
        let player = client.player();
        match action {
            0 => self.spawn(value),
            1 if odd => drop(world.despawn(entity)),
            1 => drop(server.despawn(world, entity)),
            2 if odd => drop(world.insert_one(entity, Mood::Saying(text()))),
            2 => drop(world.insert_one(
                entity,
                Mood::Hunting {
                    prey: u64::MAX >> (value % 64),
                    speed: 0.1,
                },
            )),
            3 => drop(world.remove_one::<Mood>(entity)),
            4 => {
                for bag in world.query_mut::<&mut Bag>() {
                    bag.items.push(text());
                    bag.counts.insert(value % 5, value.into());
                    if odd {
                        bag.items.remove(0);
                    }
                }
            }
            5 => drop(world.insert_one(
                entity,
                Position {
                    x: f32::from(value).powi(3),
                    y: if odd { f32::NAN } else { 0.0 },
                    heading: 2.0,
                },
            )),
            6 => drop(server.set_owner(world, entity, odd.then_some(*connection))),
            7 => drop(server.set_parent(world, entity, odd.then_some(other))),
            8 if odd => drop(server.broadcast(&letter())),
            8 => drop(server.broadcast_unreliable(&letter())),
            9 if odd => drop(Position::flash(server, entity, [value; 3])),
            9 => drop(Position::shout(
                server,
                entity,
                Target::Everyone,
                vec![text()],
            )),
            10 => {
                drop(match value % 3 {
                    0 => server.change_scene(world, "arena"),
                    1 => server.load_additive_scene(world, "annex"),
                    _ => server.unload_additive_scene(world, "annex"),
                });
                drop(server.scene_loaded());
            }
            11 if odd => server.set_paused(value & 2 == 0),
            11 => drop(server.set_global(world, Mood::Saying(text()))),
            12 if odd => drop(client.send(&letter())),
            12 => drop(client.send_unreliable(&letter())),
            13 => drop(player.map(|player| Position::ask(client, player, text(), value.into()))),
            14 => {
                let target = if odd {
                    Target::Everyone
                } else {
                    Target::Connections(vec![*connection, ConnectionId::from_bits(2)])
                };
                drop(player.map(|player| Position::shout(client, player, target, vec![text()])));
            }
            16 if value & 3 == 0 => drop(client.request(&Secret((value / 4).into()))),
            16 => {
                if let Ok(controls) = client.input_mut::<Controls>() {
                    controls.push = value as i8;
                    (0..value & 1).for_each(|_| controls.throw.press());
                }
            }
            15 => {
                for input in copy.query_mut::<&mut Input>() {
                    (input.keys, input.aim, input.chat) = (value % 8, [0.5; 4], odd.then(text));
                    input.recent.push(value.into());
                }
            }
            _ if value == u8::MAX => drop(server.kick(*connection, "bye")),
            _ => drop(client.set_view([value.into(), 0.0, 0.0], 20.0)),
        }
    }
}
