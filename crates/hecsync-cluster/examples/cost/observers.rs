//! Measures a node's and a relay's CPU time with 16 and 1,024 observers of the same regions, and
//! the latency that a cluster adds.

use std::thread;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use hecsync::hecs::World;
use hecsync::udp::UdpSettings;
use hecsync::{
    ClientSettings, Interest, Protocol, Replicate, Replicated, Server, ServerEvent, ServerSettings,
    UdpClient, UdpServer,
};
use hecsync_cluster::{ClusterSettings, LocalBroker, Node, Relay, RelayEvent};

use crate::{Outcome, PATIENCE, Role, micros, quantile};

const ENTITIES: usize = 10_000;
const SIDE: f32 = 1000.0;
const RANGE: f64 = 50.0;
const RATE: u32 = 10;
const WARM_UP_TICKS: u32 = 10;
const TICKS: u32 = 80;
const ROUNDS: usize = 3;

#[derive(Replicate)]
struct Position(#[replicate(step = 0.01)] f32, #[replicate(step = 0.01)] f32);

struct Velocity(f32, f32);

/// When the tick began, in microseconds of the machine's clock.
#[derive(Replicate)]
struct Began(u64);

fn protocol() -> Outcome<Protocol> {
    Ok(Protocol::builder()
        .component::<Position>()
        .component::<Began>()
        .build()?)
}

fn settings() -> ServerSettings {
    let interest = Interest::new().distance_2d(RANGE, |at: &Position| [at.0, at.1]);
    ServerSettings::default()
        .tick_rate(RATE.into())
        .interest(interest)
        .timeout(PATIENCE)
        .handshake_timeout(PATIENCE)
}

pub fn cluster(url: &str) -> ClusterSettings {
    ClusterSettings::new(url).timeout(PATIENCE)
}

fn populate() -> World {
    let (mut world, mut random) = (World::new(), fastrand::Rng::with_seed(1));
    let mut draw = |scale| (random.f32() - 0.5) * scale;
    for _ in 0..ENTITIES {
        world.spawn((
            Replicated::new(),
            Position(draw(SIDE), draw(SIDE)),
            Velocity(draw(0.3), draw(0.3)),
        ));
    }
    world
}

fn simulate(server: &mut Server, world: &mut World) -> Outcome {
    for (at, velocity) in world.query_mut::<(&mut Position, &Velocity)>() {
        *at = Position(at.0 + velocity.0, at.1 + velocity.1);
    }
    server.set_global(world, Began(micros()))?;
    Ok(())
}

/// Calls `tick` at the rate until enough observers are ready, and then for the measured ticks.
/// It says how many became ready. Returns the process's CPU microseconds per measured tick.
fn run_ticks(observers: usize, mut tick: impl FnMut(bool) -> Outcome<usize>) -> Outcome<f64> {
    let (start, mut ready, mut ticks, mut cpu) = (Instant::now(), 0, 0, ProcessTime::now());
    let mut due = start;
    while ticks < WARM_UP_TICKS + TICKS {
        if start.elapsed() > PATIENCE {
            return Err(format!("only {ready} of {observers} observers came").into());
        }
        if ticks == WARM_UP_TICKS {
            cpu = ProcessTime::now();
        }
        ready += tick(ticks >= WARM_UP_TICKS)?;
        ticks += u32::from(ready >= observers);
        due = (due + Duration::from_secs(1) / RATE).max(Instant::now());
        thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    Ok(cpu.elapsed().as_secs_f64() * 1e6 / f64::from(TICKS))
}

fn count_ready(events: &[ServerEvent]) -> usize {
    events
        .iter()
        .filter(|event| matches!(event, ServerEvent::Ready(_)))
        .count()
}

pub fn be_node(url: &str, observers: usize) -> Outcome {
    let mut node = Node::connect(cluster(url), protocol()?, settings())?;
    let mut world = populate();
    let mut unmeasured_bytes = 0;
    let cpu = run_ticks(observers, |is_measured| {
        let events = node.receive(&mut world)?;
        simulate(&mut node, &mut world)?;
        node.tick(&mut world);
        if !is_measured {
            unmeasured_bytes = node.cluster_stats().published_bytes;
        }
        Ok(count_ready(&events))
    })?;
    let stats = node.cluster_stats();
    if node.connections().count() != observers {
        return Err("observers were lost".into());
    }
    let bytes = (stats.published_bytes - unmeasured_bytes) / u64::from(TICKS);
    println!("{cpu} {} {bytes}", stats.regions);
    node.shutdown(&mut world, PATIENCE)?;
    Ok(())
}

pub fn be_server(observers: usize) -> Outcome {
    let mut server = UdpServer::bind_with(
        "127.0.0.1:0",
        protocol()?,
        settings(),
        UdpSettings::default(),
    )?;
    println!("{}", server.local_addr());
    let mut world = populate();
    run_ticks(observers, |_| {
        let events = server.receive(&mut world)?;
        simulate(&mut server, &mut world)?;
        server.tick(&mut world);
        Ok(count_ready(&events))
    })?;
    server.shutdown(&mut world, PATIENCE)?;
    Ok(())
}

pub fn be_relay(url: &str, observers: usize) -> Outcome {
    let mut relay = Relay::bind_with(
        cluster(url),
        "127.0.0.1:0",
        settings(),
        UdpSettings::default(),
    )?;
    println!("{}", relay.server().local_addr());
    let (begun, mut connected, mut start) = (Instant::now(), 0, None);
    while begun.elapsed() < PATIENCE {
        for event in relay.poll(Duration::from_millis(100))? {
            connected += usize::from(matches!(event, RelayEvent::Connected(_)));
            let tick = relay.server().current_tick();
            if connected == observers {
                start.get_or_insert((ProcessTime::now(), tick));
            }
            if let (RelayEvent::NodeLeft(..), Some((cpu, first))) = (event, start) {
                println!(
                    "{}",
                    cpu.elapsed().as_secs_f64() * 1e6 / (tick - first) as f64
                );
                return Ok(relay.shutdown(Duration::from_secs(2))?);
            }
        }
    }
    Err("the node never finished".into())
}

/// Observes from 16 spots until the world ends. Returns the fewest entities that any observer
/// held at its fullest, and each tick's delay to the first observer.
pub fn observe(addr: &str, protocol: &Protocol, observers: usize) -> Outcome<(u32, Vec<f64>)> {
    let (start, mut clients, mut delays, mut last) = (Instant::now(), Vec::new(), Vec::new(), 0);
    while clients.len() < observers
        || clients
            .iter()
            .any(|(client, ..): &(UdpClient, _, _)| !client.is_disconnected())
    {
        if start.elapsed() > PATIENCE {
            return Err("the world never ended".into());
        }
        for index in (clients.len()..observers).take(64) {
            let [x, y] = [index % 4, index / 4 % 4].map(|step| step as f64 * 250.0 - 375.0);
            let settings = ClientSettings::default()
                .spectator()
                .view([x, y, 0.0], RANGE)
                .timeout(PATIENCE);
            clients.push((
                UdpClient::connect_with(addr, protocol.clone(), settings, UdpSettings::default())?,
                World::new(),
                0,
            ));
        }
        for (client, world, most) in &mut clients {
            client.receive(world);
            *most = world.len().max(*most);
        }
        let (client, world, _) = &mut clients[0];
        if let Some(began) = client.global::<Began>(world).map(|began| began.0)
            && std::mem::replace(&mut last, began) != began
        {
            delays.push(micros().saturating_sub(began) as f64);
        }
        if observers == 1 {
            client.wait(Duration::from_millis(100));
        } else {
            thread::sleep(Duration::from_secs(1) / RATE);
        }
    }
    Ok((
        clients.iter().map(|client| client.2).min().unwrap_or(0),
        delays,
    ))
}

/// Returns the node's CPU time per tick, and the first observer's delays.
fn run_cluster(observers: usize) -> Outcome<(f64, Vec<f64>)> {
    let broker = LocalBroker::start()?;
    let mut relay = Role::start("relay", &broker.url(), [observers])?;
    let addr = relay.line()?;
    let mut node = Role::start("node", &broker.url(), [observers])?;
    let (seen, delays) = observe(&addr, &protocol()?, observers)?;
    let figures = node.figures()?;
    let (&[cpu, regions, bytes], relay_cpu) = (&figures[..], relay.line()?.parse::<f64>()?) else {
        return Err("the node's report is unreadable".into());
    };
    println!("{observers:>9} {regions:>8} {seen:>12} {bytes:>11} {cpu:>13.0} {relay_cpu:>14.0}");
    Ok((cpu, delays))
}

pub fn measure() -> Outcome {
    println!("{ENTITIES} moving entities, {RATE} ticks a second, {TICKS} measured ticks a run");
    println!("observers  regions  fewest seen  bytes/tick  node µs/tick  relay µs/tick");
    let (mut few, mut many) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        few.push(run_cluster(16)?.0);
        many.push(run_cluster(1024)?.0);
    }
    let mut relayed = run_cluster(1)?.1;
    let mut server = Role::start("server", "", [1])?;
    let mut direct = observe(&server.line()?, &protocol()?, 1)?.1;
    let (few, many) = (quantile(&mut few, 0.5), quantile(&mut many, 0.5));
    let change = (many / few - 1.0) * 100.0;
    println!("node, medians: {few:.0} µs with 16 and {many:.0} µs with 1,024: {change:+.1}%");
    for (name, delays) in [("a server", &mut direct), ("a cluster", &mut relayed)] {
        let [median, high] = [0.5, 0.95].map(|share| quantile(delays, share));
        println!("tick to observer on {name}: median {median:.0} µs, 95th percentile {high:.0} µs");
    }
    Ok(())
}
