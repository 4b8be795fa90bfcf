//! A game for the JavaScript package's tests: `echo [ORIGIN]`. It sends back what it gets.
//!
//! It replaces its certificate each second, and its token is `sesame`.

use std::error::Error;
use std::time::Duration;

use hecsync::hecs::World;
use hecsync::request::Request;
use hecsync::udp::UdpSettings;
use hecsync::{
    Approval, ComponentSettings, NetId, Prefab, Protocol, Replicate, Replicated, RpcContext,
    ServerEvent, ServerSettings, SyncMap, SyncSet, UdpServer, rpcs,
};
use hecsync_web::{WebListener, WebSettings};

#[derive(Replicate, Debug, Clone)]
enum Shape {
    Dot,
    Circle(f32),
    Line(i8, i8),
    Box { width: u16, label: Option<String> },
}

/// A message, and once it has come a component of its sender's player.
#[derive(Replicate, Debug, Clone)]
struct Everything {
    flag: bool,
    letter: char,
    small: i16,
    large: u64,
    huge: i128,
    #[replicate(step = 0.25)]
    rounded: f32,
    #[replicate(step = 0.5)]
    far: f64,
    exact: f64,
    #[replicate(angle, bits = 2)]
    heading: f32,
    #[replicate(quat, bits = 10)]
    rotation: [f32; 4],
    text: String,
    bytes: Vec<u8>,
    numbers: Vec<u32>,
    pair: (u8, bool),
    friend: Option<NetId>,
    shapes: Vec<Shape>,
    scores: SyncMap<String, i32>,
    tags: SyncSet<u8>,
}

/// Has the server do something: `spawn`, `despawn`, `scene`, `block` or `kick`.
#[derive(Replicate)]
struct Command(String);

#[derive(Replicate)]
struct Halve(u32);

impl Request for Halve {
    type Answer = u32;
}

#[derive(Replicate)]
struct Steering(f32);

#[derive(Replicate)]
struct Motto(String);

#[derive(Replicate)]
struct Gun {
    rounds: i32,
}

#[rpcs]
impl Gun {
    #[server_rpc]
    fn fire(ctx: &mut RpcContext, rounds: i32) {
        if let Ok(mut gun) = ctx.world.get::<&mut Gun>(ctx.entity) {
            gun.rounds -= rounds;
        }
        let _ = Gun::fired(&mut ctx.net, ctx.entity, rounds, "bang".into());
    }

    #[client_rpc]
    fn fired(_: &mut RpcContext, _rounds: i32, _sound: String) {}

    #[rpc]
    fn wave(_: &mut RpcContext) {}
}

fn main() -> Result<(), Box<dyn Error>> {
    let protocol = Protocol::builder()
        .component::<Gun>()
        .component::<Everything>()
        .component::<Motto>()
        .component_with(ComponentSettings::<Steering>::new().owner_writes())
        .message::<Everything>()
        .message::<Command>()
        .request::<Halve>()
        .rpcs::<Gun>()
        .player_prefab(Prefab::new("Player").server(|| (Gun { rounds: 10 }, Steering(0.5))))
        .build()?;
    let settings = ServerSettings::default()
        .player_grace(Duration::from_secs(60))
        .approver(|request| match &request.payload[..] {
            b"sesame" => Approval::Accept,
            _ => Approval::Refuse("wrong token".into()),
        });
    let mut server =
        UdpServer::bind_with("127.0.0.1:0", protocol, settings, UdpSettings::default())?;
    let web = WebSettings::default().renew_every(Duration::from_secs(1));
    let web = std::env::args()
        .skip(1)
        .fold(web, WebSettings::allow_origin);
    let listener = WebListener::bind("127.0.0.1:0", server.acceptor(), web)?;
    println!("browsers on {}", listener.url());

    let mut world = World::new();
    server.set_global(&mut world, Motto("hello".into()))?;
    let mut passer_by = None;
    while server.now() < Duration::from_secs(300) {
        for event in server.receive(&mut world)? {
            let ServerEvent::Message(from, message) = event else {
                if let ServerEvent::Request(request) = event
                    && let Ok((Halve(number), responder)) = request.take()
                {
                    let half = (number % 2 == 0).then_some(number / 2);
                    server.answer(responder, half.ok_or("it is odd".into()))?;
                }
                continue;
            };
            if let Some(everything) = message.get::<Everything>() {
                server.send(from, everything)?;
                server.send(from, &Command(format!("{everything:?}")))?;
                let player = server.player(&world, from).ok_or("no player")?;
                world.insert_one(player, everything.clone())?;
            }
            match message.get().map(|Command(text)| text.as_str()) {
                Some("spawn") => {
                    passer_by = Some(world.spawn((Replicated::new(), Gun { rounds: 1 })))
                }
                Some("despawn") => world.despawn(passer_by.take().ok_or("none has spawned")?)?,
                Some("scene") => {
                    server.load_additive_scene(&mut world, "cave")?;
                    server.scene_loaded()?;
                }
                Some("block") => std::thread::sleep(Duration::from_secs(4)),
                Some("kick") => server.kick(from, "as asked")?,
                _ => {}
            }
        }
        server.tick(&mut world);
        server.wait(Duration::from_millis(33));
    }
    Ok(())
}
