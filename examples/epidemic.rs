//! An epidemic on four nodes, around a `nats-server` that it starts itself. Install that with
//! `apt install nats-server` or `brew install nats-server`, or from <https://nats.io/download>.
//!
//! Each node has a quarter of a town. People walk across the borders, and infect each other across
//! them. In the end it checks that each person fell ill on the same tick as in a run on one plain
//! world, and that an observer had everyone at every tick.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use hecsync::hecs::{Entity, World};
use hecsync::udp::UdpSettings;
use hecsync::{
    ClientEvent, ClientSettings, Delivery, Interest, Protocol, Replicate, Replicated, RpcContext,
    ServerSettings, UdpClient, rpcs,
};
use hecsync_cluster::{ClusterSettings, HandOverSettings, LocalBroker, Node, NodeMap, Relay};

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

const PEOPLE: u64 = 500;
const SIDE: f64 = 100.0;
const REACH: f64 = 2.5;
const TICKS: u64 = 300;
/// The ticks after an exposure in which a person infects others. The first is late enough for a
/// call to have followed a person who was changing nodes.
const INFECTIOUS: std::ops::Range<u64> = 10..50;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Replicate, Clone, Copy)]
struct Position(#[replicate(step = 0.01)] f64, #[replicate(step = 0.01)] f64);

/// It goes from node to node, and to no observer.
#[derive(Replicate, Clone, Copy)]
struct Stride(f64, f64);

#[derive(Replicate, Clone, Copy)]
struct Person {
    number: u64,
    exposed: Option<u64>,
}

#[rpcs]
impl Person {
    /// Runs on whichever node has the person by then.
    #[server_rpc]
    fn expose(ctx: &mut RpcContext, tick: u64) {
        if let Ok(person) = ctx.world.query_one_mut::<&mut Person>(ctx.entity) {
            person.catch(tick);
        }
    }
}

impl Person {
    fn catch(&mut self, tick: u64) {
        self.exposed = Some(self.exposed.map_or(tick, |earlier| earlier.min(tick)));
    }

    fn is_infectious(&self, tick: u64) -> bool {
        (self.exposed).is_some_and(|exposed| INFECTIOUS.contains(&tick.saturating_sub(exposed)))
    }
}

/// The people who start where `is_here` says. The first few are ill.
fn populate(is_here: impl Fn(Position) -> bool) -> World {
    let (mut world, mut random) = (World::new(), fastrand::Rng::with_seed(1));
    for number in 0..PEOPLE {
        let at = Position(random.f64() * SIDE, random.f64() * SIDE);
        let stride = Stride(random.f64() - 0.5, random.f64() - 0.5);
        let exposed = (number < 3).then_some(0);
        if is_here(at) {
            world.spawn((Replicated::new(), at, stride, Person { number, exposed }));
        }
    }
    world
}

/// The infectious people of a world.
fn carriers(world: &mut World, tick: u64) -> Vec<(Position, u64)> {
    let people = world.query_mut::<(&Position, &Person)>().into_iter();
    let ill = people.filter(|(_, person)| person.is_infectious(tick));
    ill.map(|(&at, person)| (at, person.number)).collect()
}

/// Each meeting has a draw of its own, so the outcome does not depend on who is on which node.
fn is_infected(
    (at, person): (&Position, &Person),
    carriers: &[(Position, u64)],
    tick: u64,
) -> bool {
    let infects = |&(from, carrier): &(Position, u64)| {
        let meeting = (tick * PEOPLE + carrier) * PEOPLE + person.number;
        (from.0 - at.0).hypot(from.1 - at.1) < REACH
            && fastrand::Rng::with_seed(meeting).f64() < 0.12
    };
    person.exposed.is_none() && carriers.iter().any(infects)
}

fn infect_and_walk(world: &mut World, carriers: &[(Position, u64)], tick: u64) {
    for (at, stride, person) in world.query_mut::<(&mut Position, &mut Stride, &mut Person)>() {
        if is_infected((at, person), carriers, tick) {
            person.catch(tick);
        }
        for (at, stride) in [(&mut at.0, &mut stride.0), (&mut at.1, &mut stride.1)] {
            if !(0.0..SIDE).contains(&(*at + *stride)) {
                *stride = -*stride;
            }
            *at += *stride;
        }
    }
}

/// When each person was exposed. The last ticks' exposures may still be on their way.
fn exposures(world: &mut World) -> BTreeMap<u64, Option<u64>> {
    let settled = |person: &Person| {
        (
            person.number,
            person
                .exposed
                .filter(|tick| tick + INFECTIOUS.start < TICKS),
        )
    };
    world
        .query_mut::<&Person>()
        .into_iter()
        .map(settled)
        .collect()
}

fn simulate(
    mut node: Node,
    number: u16,
    map: &NodeMap,
) -> Outcome<(BTreeMap<u64, Option<u64>>, u64)> {
    let mut world = populate(|at| map.node_at([at.0, at.1]) == Some(number));
    let (start, mut across) = (Instant::now(), 0);
    while start.elapsed() < PATIENCE {
        node.receive(&mut world)?;
        let (wait, tick) = (node.time_until_tick(), node.current_tick() + 1);
        if !wait.is_zero()
            || !node.connections().any(|observer| node.is_ready(observer)) && tick == 1
        {
            node.wait(wait.max(Duration::from_millis(1)));
        } else if tick > TICKS {
            // The neighbours have finished too, so nobody is between two nodes.
            let (people, arrivals) = (exposures(&mut world), node.cluster_stats().arrivals);
            println!(
                "node {number} has {} people, took over {arrivals}, and infected {across} across its borders",
                people.len()
            );
            node.shutdown(&mut world, PATIENCE)?;
            return Ok((people, across));
        } else {
            let carriers = carriers(&mut world, tick);
            let ghosts = node.ghosts_mut();
            let infected = Vec::from_iter(
                (ghosts.query::<(Entity, (&Position, &Person))>().iter()).filter_map(
                    |(ghost, person)| is_infected(person, &carriers, tick).then_some(ghost),
                ),
            );
            for ghost in infected {
                Person::expose(ghosts, ghost, tick)?;
                across += 1;
            }
            infect_and_walk(&mut world, &carriers, tick);
            node.tick(&mut world);
        }
    }
    Err(format!("node {number} never finished").into())
}

/// An ordinary client, which knows nothing of the nodes.
fn observe(mut client: UdpClient) -> Outcome {
    let (mut world, start, mut next) = (World::new(), Instant::now(), 1);
    while start.elapsed() < PATIENCE {
        let events = client.receive_tick(&mut world);
        for event in &events {
            match *event {
                ClientEvent::Despawned(..) => return Err("a person has vanished".into()),
                ClientEvent::Disconnected(ref reason) => return Err(reason.clone().into()),
                ClientEvent::Tick(tick) if tick >= next => {
                    if (tick, u64::from(world.len())) != (next, PEOPLE) {
                        return Err(format!(
                            "tick {tick} has {} people, and {next} was due",
                            world.len()
                        )
                        .into());
                    } else if tick % 30 == 0 {
                        let ill = carriers(&mut world, tick).len();
                        println!(
                            "tick {tick:>3}: {ill:>3} infectious {}",
                            "#".repeat(ill / 4)
                        );
                    }
                    next += 1;
                }
                _ => {}
            }
        }
        if next > TICKS {
            return Ok(());
        } else if events.is_empty() {
            client.wait(Duration::from_millis(20));
        }
    }
    Err("the observer never saw the last tick".into())
}

fn main() -> Outcome {
    let broker = LocalBroker::start()?;
    let cluster = || {
        ClusterSettings::new(broker.url())
            .world("town")
            .timeout(PATIENCE)
    };
    let protocol = Protocol::builder()
        .component::<Position>()
        .component::<Person>()
        .server_only::<Stride>()
        .rpcs::<Person>()
        .build()?;
    let map = &NodeMap::grid([0.0; 2], [SIDE; 2], [2, 2]);
    // A simulation would rather wait for a slow node than go on without it.
    let shared = HandOverSettings::new()
        .map(map.clone())
        .ghosts(REACH)
        .max_wait(PATIENCE);
    let interest = Interest::new().distance_2d(SIDE, |at: &Position| [at.0, at.1]);
    let settings = ServerSettings::default()
        .tick_rate(120.0)
        .interest(interest);
    let mut relay = Relay::bind(cluster(), "127.0.0.1:0")?;
    let view = ClientSettings::default()
        .spectator()
        .view([SIDE / 2.0; 3], SIDE)
        .delivery(Delivery::EveryTick);
    let client = UdpClient::connect_with(
        relay.server().local_addr(),
        protocol.clone(),
        view,
        UdpSettings::default(),
    )?;

    // In a deployment each of these threads is a process, on a machine of its own.
    let (is_done, mut people) = (&AtomicBool::new(false), BTreeMap::new());
    let mut across = 0;
    thread::scope(|scope| -> Outcome {
        let nodes = [0, 1, 2, 3].map(|number| {
            let cluster = cluster().hand_over(shared.clone());
            let protocol = protocol.clone();
            let settings = settings.clone().node(number);
            scope.spawn(move || simulate(Node::connect(cluster, protocol, settings)?, number, map))
        });
        let relay = scope.spawn(move || -> Outcome {
            while !is_done.load(Ordering::Relaxed) {
                relay.poll(Duration::from_millis(50))?;
            }
            Ok(())
        });
        let observed = observe(client);
        let outcomes = nodes.map(|node| node.join().map_err(|_| "a node panicked")?);
        is_done.store(true, Ordering::Relaxed);
        relay.join().map_err(|_| "the relay panicked")??;
        for outcome in outcomes {
            let (own, infected) = outcome?;
            if own.keys().any(|number| people.contains_key(number)) {
                return Err("two nodes have one person".into());
            }
            people.extend(own);
            across += infected;
        }
        observed
    })?;

    let mut world = populate(|_| true);
    for tick in 1..=TICKS {
        let carriers = carriers(&mut world, tick);
        infect_and_walk(&mut world, &carriers, tick);
    }
    if people != exposures(&mut world) {
        return Err("the epidemic went differently on one world".into());
    }
    if across == 0 {
        return Err("nobody was infected across a border".into());
    }
    let exposed = people.values().flatten().count();
    println!("{exposed} of {PEOPLE} people were exposed, each on the same tick as on one world");
    Ok(())
}
