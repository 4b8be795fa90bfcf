//! Measures one world on 1, 2 and 4 nodes, and the cost and the delay of a hand-over.

use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use hecsync::hecs::{Entity, World};
use hecsync::{Interest, Protocol, Replicate, Replicated, ServerSettings};
use hecsync_cluster::{HandOverSettings, LocalBroker, Node, NodeEvent, NodeMap};

use crate::observers::{cluster, observe};
use crate::{Outcome, PATIENCE, Role, micros, quantile};

const ENTITIES: usize = 100_000;
const SIDE: f32 = 2000.0;
/// Along each axis, in metres a second.
const MAX_SPEED: f32 = 3.0;
const GHOST_RANGE: f64 = 10.0;
const OBSERVERS: usize = 16;
const RATE: f32 = 30.0;
/// By then entities have had the time to walk through the margin.
const WARM_UP_TICKS: u64 = 90;
const TICKS: u64 = 240;
const ROUNDS: usize = 3;
/// What each of two nodes holds while they trade entities, and how many it sends in a tick.
const HELD: usize = 10_000;
const SENT: [usize; 3] = [0, 10, 1000];

#[derive(Replicate)]
struct Position(#[replicate(step = 0.01)] f32, #[replicate(step = 0.01)] f32);

#[derive(Replicate)]
struct Velocity(f32, f32);

/// When its node began the tick that it left after, in microseconds of the machine's clock.
#[derive(Replicate)]
struct Left(u64);

fn protocol() -> Outcome<Protocol> {
    let builder = Protocol::builder().component::<Position>();
    Ok(builder
        .server_only::<Velocity>()
        .server_only::<Left>()
        .build()?)
}

fn connect(url: &str, number: u16, shared: HandOverSettings) -> Outcome<Node> {
    let interest = Interest::new().distance_2d(50.0, |at: &Position| [at.0, at.1]);
    let settings = ServerSettings::default()
        .node(number)
        .tick_rate(RATE.into())
        .interest(interest);
    let cluster = cluster(url).hand_over(shared.max_wait(PATIENCE));
    Ok(Node::connect(cluster, protocol()?, settings)?)
}

fn populate(count: usize, is_here: impl Fn([f64; 2]) -> bool) -> World {
    let (mut world, mut random) = (World::new(), fastrand::Rng::with_seed(1));
    let mut draw = |scale| (random.f32() - 0.5) * scale;
    for _ in 0..count {
        let (at, step) = (Position(draw(SIDE), draw(SIDE)), 2.0 * MAX_SPEED / RATE);
        let velocity = Velocity(draw(step), draw(step));
        if is_here([at.0.into(), at.1.into()]) {
            world.spawn((Replicated::new(), at, velocity));
        }
    }
    world
}

fn walk(world: &mut World) {
    for (at, velocity) in world.query_mut::<(&mut Position, &Velocity)>() {
        *at = Position(at.0 + velocity.0, at.1 + velocity.1);
    }
}

/// Runs a node once its observers are ready, and prints its figures for each measured tick: the
/// process's CPU microseconds, the bytes sent and received, and the entities handed over. Then come
/// its ghosts, and the median and 95th percentile of the microseconds that an arrival took.
fn run(
    mut node: Node,
    mut world: World,
    mut before_tick: impl FnMut(&mut Node, &mut World) -> Outcome,
) -> Outcome {
    let (start, mut measured, mut delays) = (Instant::now(), None, Vec::new());
    while node.current_tick() < WARM_UP_TICKS + TICKS {
        if start.elapsed() > PATIENCE {
            return Err("the node never finished".into());
        }
        node.receive(&mut world)?;
        for event in node
            .take_events()
            .into_iter()
            .filter(|_| measured.is_some())
        {
            if let NodeEvent::Arrived { entity, .. } = event
                && let Ok(left) = world.get::<&Left>(entity)
            {
                delays.push(micros().saturating_sub(left.0) as f64);
            }
        }
        let is_watched = node.connections().filter(|&id| node.is_ready(id)).count() == OBSERVERS;
        match node.time_until_tick() {
            Duration::ZERO if is_watched => {
                if node.current_tick() == WARM_UP_TICKS {
                    measured = Some((ProcessTime::now(), node.cluster_stats()));
                }
                walk(&mut world);
                before_tick(&mut node, &mut world)?;
                node.tick(&mut world);
            }
            Duration::ZERO => _ = node.wait(Duration::from_millis(10)),
            time => _ = node.wait(time),
        }
    }
    let (cpu, before) = measured.ok_or("the node skipped ticks")?;
    let after = node.cluster_stats();
    let counts = [
        cpu.elapsed().as_micros() as u64,
        after.sent_bytes - before.sent_bytes,
        after.received_bytes - before.received_bytes,
        after.departures - before.departures,
    ];
    let [cpu, sent, received, departures] = counts.map(|count| count as f64 / TICKS as f64);
    let [median, high] = [0.5, 0.95].map(|share| quantile(&mut delays, share));
    println!(
        "{cpu} {sent} {received} {departures} {} {median} {high}",
        node.ghosts().len()
    );
    node.shutdown(&mut world, PATIENCE)?;
    Ok(())
}

/// One part of the world, which is cut in halves or quarters.
pub fn be_part(url: &str, number: u16, nodes: u8) -> Outcome {
    let (half, columns) = (f64::from(SIDE) / 2.0, nodes.min(2));
    let map = NodeMap::grid([-half; 2], [half; 2], [columns, nodes / columns]);
    let world = populate(ENTITIES, |at| map.node_at(at) == Some(number));
    let node = connect(
        url,
        number,
        HandOverSettings::new().map(map).ghosts(GHOST_RANGE),
    )?;
    run(node, world, |_, _| Ok(()))
}

/// One of two nodes, which send each other `count` entities in each tick.
pub fn be_sender(url: &str, number: u16, count: usize) -> Outcome {
    let mut world = populate(HELD, |_| true);
    for entity in Vec::from_iter(world.query_mut::<Entity>()) {
        world.insert_one(entity, Left(0))?;
    }
    let mut random = fastrand::Rng::with_seed(number.into());
    run(
        connect(url, number, HandOverSettings::new())?,
        world,
        |node, world| {
            // The same work is done for every count, so that only the hand-overs differ.
            let all = Vec::from_iter(world.query_mut::<Entity>());
            let chosen = Vec::from_iter(
                all.iter()
                    .cycle()
                    .skip(random.usize(..all.len()))
                    .take(count),
            );
            for &&entity in &chosen {
                node.hand_over(world, entity, 1 - number)?;
            }
            let now = micros();
            for &entity in chosen {
                world.get::<&mut Left>(entity)?.0 = now;
            }
            Ok(())
        },
    )
}

/// The CPU time of another process, where the system tells it.
fn cpu_micros(process: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{process}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let nanos = threads.filter_map(|thread| {
        let figures = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
        figures.split(' ').next()?.parse::<f64>().ok()
    });
    nanos.reduce(|a, b| a + b).unwrap_or(f64::NAN) / 1000.0
}

/// Returns each node's figures, with the relay's and the broker's CPU time for each tick behind them.
fn run_world(role: &str, nodes: usize, argument: usize) -> Outcome<Vec<Vec<f64>>> {
    let broker = LocalBroker::start()?;
    let mut relay = Role::start("relay", &broker.url(), [OBSERVERS])?;
    let addr = relay.line()?;
    let parts = (0..nodes).map(|number| Role::start(role, &broker.url(), [number, argument]));
    let mut parts = parts.collect::<Outcome<Vec<_>>>()?;
    observe(&addr, &protocol()?, OBSERVERS)?;
    let shared = [
        relay.figures()?[0],
        cpu_micros(broker.process_id()) / (WARM_UP_TICKS + TICKS) as f64,
    ];
    (parts
        .iter_mut()
        .map(|part| Ok([&part.figures()?[..], &shared].concat())))
    .collect()
}

/// For each of `cases`, each node's figures as the median of the rounds, which take turns.
fn medians(cases: &[(&str, usize, usize)]) -> Outcome<Vec<Vec<Vec<f64>>>> {
    let round = |_| {
        cases
            .iter()
            .map(|&(role, nodes, argument)| run_world(role, nodes, argument))
            .collect()
    };
    let rounds = (0..ROUNDS).map(round).collect::<Outcome<Vec<Vec<_>>>>()?;
    let median = |case: usize, node: usize, figure: usize| {
        quantile(
            &mut Vec::from_iter(rounds.iter().map(|round| round[case][node][figure])),
            0.5,
        )
    };
    let figures = |case: usize, node: usize| {
        Vec::from_iter((0..rounds[0][case][node].len()).map(|figure| median(case, node, figure)))
    };
    Ok((0..cases.len())
        .map(|case| (0..cases[case].1).map(|node| figures(case, node)).collect())
        .collect())
}

pub fn measure() -> Outcome {
    println!(
        "{ENTITIES} moving entities, {RATE} ticks a second, for each tick, as medians of {ROUNDS} runs"
    );
    println!(
        "nodes  node  CPU µs  sent bytes  received bytes  hand-overs  ghosts  relay µs  broker µs"
    );
    for world in medians(&[1, 2, 4].map(|nodes| ("part", nodes, nodes)))? {
        for (number, figures) in world.iter().enumerate() {
            let [cpu, sent, received, departures, ghosts, _, _, relay, broker] = figures[..] else {
                return Err("a node's report is unreadable".into());
            };
            println!(
                "{:>5} {number:>5} {cpu:>7.0} {sent:>11.0} {received:>15.0} {departures:>11.2} {ghosts:>7} {relay:>9.0} {broker:>10.0}",
                world.len()
            );
        }
    }
    println!("two nodes that hand each other some of their {HELD} entities in each tick");
    println!(
        "each way  CPU µs  sent bytes  relay µs  broker µs  delay µs: median  95th percentile"
    );
    for (count, world) in SENT
        .into_iter()
        .zip(medians(&SENT.map(|count| ("sender", 2, count)))?)
    {
        let [cpu, sent, median, high, relay, broker] =
            [0, 1, 5, 6, 7, 8].map(|figure| (world[0][figure] + world[1][figure]) / 2.0);
        println!(
            "{count:>8} {cpu:>7.0} {sent:>11.0} {relay:>9.0} {broker:>10.0} {median:>17.0} {high:>16.0}"
        );
    }
    Ok(())
}
