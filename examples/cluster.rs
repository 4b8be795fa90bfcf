//! Two nodes and two relays around a `nats-server` that it starts itself, on loopback.
//!
//! Each node keeps the bells of one side of a border. A visitor on each relay stands on the border,
//! sees the nearest bell of both nodes, and rings them.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use hecsync::hecs::{Entity, World};
use hecsync::udp::UdpSettings;
use hecsync::{
    ClientEvent, ClientSettings, Interest, Prefab, Protocol, Replicate, Replicated, RpcContext,
    ServerSettings, UdpClient, rpcs,
};
use hecsync_cluster::{ClusterSettings, LocalBroker, Node, Relay};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

const TICK: Duration = Duration::from_millis(33);
const PATIENCE: Duration = Duration::from_secs(30);
const SIDES: [(&str, f32); 2] = [("west", -1.0), ("east", 1.0)];

#[derive(Replicate)]
struct Position(f32, f32);

#[derive(Replicate)]
struct Bell {
    rings: u32,
}

#[rpcs]
impl Bell {
    /// Runs on the node that has the bell, whose game state is the name of its side.
    #[server_rpc(any_caller)]
    fn ring(ctx: &mut RpcContext<&'static str>) {
        if let (Ok(mut bell), Some(sender)) = (ctx.world.get::<&mut Bell>(ctx.entity), ctx.sender) {
            bell.rings += 1;
            println!("the {} node: connection {sender} rang a bell", ctx.game);
        }
    }
}

/// The same loop as on a single server.
fn simulate(
    mut node: Node,
    (mut side, direction): (&'static str, f32),
    done: &AtomicBool,
) -> Outcome {
    let mut world = World::new();
    for metres in [20.0, 200.0, 2000.0] {
        world.spawn((
            Replicated::new(),
            Position(direction * metres, 0.0),
            Bell { rings: 0 },
        ));
    }
    while !done.load(Ordering::Relaxed) {
        node.receive_with(&mut world, &mut side)?;
        node.tick(&mut world);
        thread::sleep(TICK);
    }
    Ok(())
}

/// A relay needs none of the game's code.
fn forward(mut relay: Relay, done: &AtomicBool) -> Outcome {
    while !done.load(Ordering::Relaxed) {
        relay.poll(TICK)?;
    }
    Ok(relay.shutdown(TICK)?)
}

/// An ordinary client. It ends when both bells have been rung by both visitors.
fn visit(name: &str, mut client: UdpClient) -> Outcome {
    let (mut world, start) = (World::new(), Instant::now());
    while start.elapsed() < PATIENCE {
        for event in client.receive(&mut world) {
            match event {
                ClientEvent::Spawned(bell) if world.satisfies::<&Bell>(bell) => {
                    Bell::ring(&mut *client, bell)?
                }
                ClientEvent::Disconnected(reason) => return Err(reason.into()),
                _ => {}
            }
        }
        client.flush(&world);
        let bells = world.query_mut::<(Entity, &Bell)>().into_iter();
        let rung = bells.filter_map(|(entity, bell)| client.id(entity).filter(|_| bell.rings == 2));
        if let [a, b] = rung.map(|id| id.node()).collect::<Vec<_>>()[..] {
            println!(
                "{name} sees the bells of nodes {} and {}, rung twice each",
                a.min(b),
                a.max(b)
            );
            return Ok(());
        }
        client.wait(TICK);
    }
    Err(format!("{name} never saw both bells rung").into())
}

fn main() -> Outcome {
    let broker = LocalBroker::start()?;
    let cluster = || ClusterSettings::new(broker.url()).world("bells");
    let protocol = Protocol::builder()
        .component::<Position>()
        .component::<Bell>()
        .rpcs::<Bell>()
        .player_prefab(Prefab::new("Visitor").server(|| (Position(0.0, 0.0),)))
        .build()?;
    let interest = Interest::new().distance_2d(50.0, |at: &Position| [at.0, at.1]);

    let (mut nodes, mut relays, mut clients) = (Vec::new(), Vec::new(), Vec::new());
    for number in 0..2 {
        let settings = ServerSettings::default()
            .node(number)
            .interest(interest.clone());
        nodes.push(Node::connect(cluster(), protocol.clone(), settings)?);
        relays.push(Relay::bind(cluster(), "127.0.0.1:0")?);
    }
    for relay in &relays {
        let (addr, settings) = (
            relay.server().local_addr(),
            ClientSettings::default().auto_player(true),
        );
        clients.push(UdpClient::connect_with(
            addr,
            protocol.clone(),
            settings,
            UdpSettings::default(),
        )?);
    }

    // In a deployment each of these threads is a process, on a machine of its own.
    let done = &AtomicBool::new(false);
    thread::scope(|scope| {
        let nodes = (nodes.into_iter().zip(SIDES))
            .map(|(node, side)| scope.spawn(move || simulate(node, side, done)));
        let relays = (relays.into_iter()).map(|relay| scope.spawn(move || forward(relay, done)));
        let servers: Vec<_> = nodes.chain(relays).collect();
        let visitors = ["the first visitor", "the second visitor"]
            .into_iter()
            .zip(clients);
        let visitors: Vec<_> = visitors
            .map(|(name, client)| scope.spawn(move || visit(name, client)))
            .collect();
        let visits: Vec<_> = visitors.into_iter().map(|thread| thread.join()).collect();
        done.store(true, Ordering::Relaxed);
        let mut outcomes = servers
            .into_iter()
            .map(|thread| thread.join())
            .chain(visits);
        outcomes.try_for_each(|outcome| outcome.map_err(|_| "a thread panicked")?)
    })
}
