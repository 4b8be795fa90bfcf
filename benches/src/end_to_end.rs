//! `crowd` over real UDP on loopback, with the observers in other processes.

use std::{
    collections::HashMap,
    env,
    net::SocketAddr,
    process::{Child, Command, Stdio},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use cpu_time::{ProcessTime, ThreadTime};
use hecsync::{
    ClientEvent, ConnectionId, Interest, Replicated, ServerEvent, ServerSettings, UdpClient,
    UdpServer, Viewpoint,
    hecs::{Entity, World},
    udp::UdpSettings,
};
use hecsync_sim::{
    bench::{
        Scenario,
        scene::{self, Heading, Health, Kind, Position, Precision, Quantised, Scene},
    },
    workload::{TICK_RATE_HZ, Workload},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::output::{Output, Table, figure};

const WARM_UP_TICKS: u64 = 30;
/// The observers share the machine with the server, which waits for those further behind.
const MAX_LAG_TICKS: u64 = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(4);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Run `crowd` over UDP with all its observers, and split the server's CPU time
#[derive(clap::Args)]
pub struct Args {
    /// Ticks to measure
    #[arg(long, default_value_t = 150, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    ticks: u64,
    /// Processes that the 256 observers are spread over
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=256))]
    processes: u16,
    /// Be one of those processes, for this server
    #[arg(long, hide = true, requires = "observers")]
    observe: Option<SocketAddr>,
    #[arg(long, hide = true)]
    observers: Option<usize>,
    #[command(flatten)]
    output: Output,
}

type State = ([f32; 3], f32, u16, u8);

/// What an observer held at the last tick, by network id.
#[derive(Serialize, Deserialize)]
struct Held {
    connection: String,
    entities: HashMap<String, State>,
}

fn states(world: &World, is_wanted: impl Fn(&Position) -> bool) -> HashMap<String, State> {
    let mut query = world.query::<(&Replicated, &Position, &Heading, &Health, &Kind)>();
    let wanted = query.iter().filter(|(_, position, ..)| is_wanted(position));
    let entries = wanted.map(|(mark, position, heading, health, kind)| {
        (
            format!("{:?}", mark.id()),
            (position.0, heading.0, health.0, kind.0),
        )
    });
    entries.collect()
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let workload = Workload::named("crowd").context("no such workload")?;
    match args.observe.zip(args.observers) {
        Some((server, count)) => observe(&workload, server, count, WARM_UP_TICKS + args.ticks),
        None => serve(&workload, args),
    }
}

fn observe(
    workload: &Workload,
    server: SocketAddr,
    count: usize,
    last_tick: u64,
) -> anyhow::Result<()> {
    let mut observers = Vec::new();
    for _ in 0..count {
        observers.push((
            UdpClient::connect(server, scene::protocol::<Quantised>(workload))?,
            World::new(),
        ));
    }
    while observers
        .iter()
        .any(|(client, _)| client.whole_tick() != Some(last_tick))
    {
        for event in observers
            .iter_mut()
            .flat_map(|(client, world)| client.receive(world))
        {
            if let ClientEvent::Disconnected(reason) = event {
                bail!("an observer was disconnected: {reason}");
            }
        }
        thread::sleep(POLL_INTERVAL);
    }
    let held = observers.iter().map(|(client, world)| Held {
        connection: format!("{:?}", client.connection()),
        entities: states(world, |_| true),
    });
    println!("{}", serde_json::to_string(&held.collect::<Vec<_>>())?);
    Ok(())
}

struct Host {
    server: UdpServer,
    scene: Scene<Quantised>,
    world: World,
    viewers: Vec<(ConnectionId, Entity)>,
    /// This thread's CPU time in the server's calls, and in the simulation.
    replication: Duration,
    simulation: Duration,
}

impl Host {
    /// Serves the network until `is_done`.
    fn wait_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) -> anyhow::Result<()> {
        let since = Instant::now();
        loop {
            let start = ThreadTime::now();
            let events = self.server.receive(&mut self.world)?;
            self.replication += start.elapsed();
            for event in events {
                if let ServerEvent::Connected(connection) = event {
                    let viewer = self
                        .scene
                        .viewer(self.viewers.len())
                        .context("too many observers")?;
                    self.server
                        .set_viewpoints(connection, [Viewpoint::entity(viewer)])?;
                    self.viewers.push((connection, viewer));
                }
            }
            if is_done(self) {
                return Ok(());
            }
            ensure!(
                since.elapsed() < STALL_TIMEOUT,
                "the observers have stalled"
            );
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn play(&mut self, ticks: u64) -> anyhow::Result<()> {
        let mut due = Instant::now();
        for _ in 0..ticks {
            self.wait_until(|Self { server, .. }| {
                let mut stats = server
                    .connections()
                    .filter_map(|id| server.connection_stats(id));
                Instant::now() >= due && stats.all(|stats| stats.lag_ticks <= MAX_LAG_TICKS)
            })?;
            due += Duration::from_secs(1) / TICK_RATE_HZ;
            let start = ThreadTime::now();
            self.scene.step(&mut self.world);
            let simulated = ThreadTime::now();
            self.server.tick(&mut self.world);
            self.replication += simulated.elapsed();
            self.simulation += simulated.duration_since(start);
        }
        Ok(())
    }

    fn verify(&self, held: &[Held], range: f64) -> anyhow::Result<()> {
        for &(connection, viewer) in &self.viewers {
            let name = format!("{:?}", Some(connection));
            let copy = held.iter().find(|held| held.connection == name);
            let copy = &copy
                .with_context(|| format!("observer {connection} gave no report"))?
                .entities;
            let centre = self.world.get::<&Position>(viewer)?.0.map(f64::from);
            let seen = states(&self.world, |Position([x, y, _])| {
                (f64::from(*x) - centre[0]).powi(2) + (f64::from(*y) - centre[1]).powi(2)
                    < range * range
            });
            let is_same = |a: &State, b: &State| {
                Quantised::is_same_position(&Position(a.0), &Position(b.0))
                    && Quantised::is_same_heading(&Heading(a.1), &Heading(b.1))
                    && (a.2, a.3) == (b.2, b.3)
            };
            let is_equal = seen.len() == copy.len()
                && seen
                    .iter()
                    .all(|(id, state)| copy.get(id).is_some_and(|copy| is_same(state, copy)));
            ensure!(
                is_equal,
                "observer {connection} differs from the server at the last tick"
            );
        }
        Ok(())
    }
}

fn start_observers(args: &Args, server: SocketAddr, count: usize) -> anyhow::Result<Vec<Child>> {
    let (program, processes) = (env::current_exe()?, usize::from(args.processes));
    let start = |index| {
        let share = (index..count).step_by(processes).count();
        let flags = format!(
            "end-to-end --ticks {} --observe {server} --observers {share}",
            args.ticks
        );
        Command::new(&program)
            .args(flags.split(' '))
            .stdout(Stdio::piped())
            .spawn()
    };
    Ok((0..processes).map(start).collect::<Result<_, _>>()?)
}

fn serve(workload: &Workload, args: &Args) -> anyhow::Result<()> {
    let range = f64::from(workload.view_metres.context("the workload has no views")?);
    let settings = ServerSettings::default()
        .rate_control(false)
        .thread_pool(Arc::new(
            rayon::ThreadPoolBuilder::new().num_threads(1).build()?,
        ))
        .interest(Interest::new().distance_2d(range, scene::ground::<Quantised>));
    let protocol = scene::protocol::<Quantised>(workload);
    let mut host = Host {
        server: UdpServer::bind_with("127.0.0.1:0", protocol, settings, UdpSettings::default())?,
        scene: Scene::new(workload),
        world: World::new(),
        viewers: Vec::new(),
        replication: Duration::ZERO,
        simulation: Duration::ZERO,
    };
    host.scene.step(&mut host.world);
    // Should this process fail, dropping its server disconnects the others, which then end.
    let children = start_observers(args, host.server.local_addr(), workload.observers)?;
    host.wait_until(|Host { server, .. }| {
        server
            .connections()
            .filter(|&id| server.is_ready(id))
            .count()
            == workload.observers
    })?;
    host.play(WARM_UP_TICKS)?;

    (host.replication, host.simulation) = Default::default();
    let (wall, process, game_thread) = (Instant::now(), ProcessTime::now(), ThreadTime::now());
    let before = host.server.transport_stats();
    host.play(args.ticks)?;
    let (wall, game_thread, process) = (wall.elapsed(), game_thread.elapsed(), process.elapsed());
    let after = host.server.transport_stats();
    let (replication, simulation, sockets) = (
        host.replication,
        host.simulation,
        process.saturating_sub(game_thread),
    );

    let readers: Vec<_> = children
        .into_iter()
        .map(|child| thread::spawn(|| child.wait_with_output()))
        .collect();
    host.wait_until(|_| readers.iter().all(|reader| reader.is_finished()))?;
    let mut held = Vec::new();
    for reader in readers {
        let output = reader.join().ok().context("a reader panicked")??;
        ensure!(
            output.status.success(),
            "an observer process ended with {}",
            output.status
        );
        held.extend(serde_json::from_slice::<Vec<Held>>(&output.stdout)?);
    }
    host.verify(&held, range)?;

    let ticks = args.ticks as f64;
    let ms = |time: Duration| time.as_secs_f64() * 1e3 / ticks;
    let bytes = (after.bytes_sent - before.bytes_sent) as f64;
    let figures = [
        (
            "ticks_per_second",
            "Ticks a second, with the observers on the same machine",
            ticks / wall.as_secs_f64(),
        ),
        (
            "replication_ms",
            "Replication: CPU ms per tick",
            ms(replication),
        ),
        (
            "sockets_ms",
            "Sockets and encryption: CPU ms per tick",
            ms(sockets),
        ),
        (
            "simulation_ms",
            "Simulation: CPU ms per tick",
            ms(simulation),
        ),
        (
            "sockets_percent",
            "Sockets and encryption: % of those and replication",
            100.0 * sockets.div_duration_f64(sockets + replication),
        ),
        (
            "datagrams_per_tick",
            "Datagrams sent per tick",
            (after.datagrams_sent - before.datagrams_sent) as f64 / ticks,
        ),
        (
            "bytes_per_observer_tick",
            "Bytes per observer and tick",
            bytes / ticks / workload.observers as f64,
        ),
    ];
    let mut table =
        Table::new(&["`crowd` over UDP, one replication thread", "Measured"]).named("end-to-end");
    let mut results = json!({ "ticks": args.ticks, "processes": args.processes, "observers_verified": held.len() });
    for (key, label, value) in figures {
        table.row(&[label.into(), figure(value)]);
        results[key] = json!(value);
    }
    let tables = [table];
    args.output.report("end-to-end", &tables, &results)?;
    args.output.update_docs(&tables)
}
