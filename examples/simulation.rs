//! A model that is watched, measured, recorded and checkpointed, and that goes on after a restart.
//!
//! `cargo run --release --example simulation -- [FOLDER [LAST_TICK [ADDR [METRICS_ADDR]]]]`

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, process, thread};

use hecsync::hecs::World;
use hecsync::udp::UdpSettings;
use hecsync::{
    Checkpoint, Interest, Metrics, NetId, Protocol, Recorder, Replicate, Replicated, Server,
    ServerSettings, Ticker, UdpServer,
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const WALKERS: u32 = 2000;
const TICKS_PER_CHECKPOINT: u64 = 60;

/// Observers get centimetres, and a checkpoint every bit.
#[derive(Replicate, Clone, Copy)]
struct Position {
    #[replicate(step = 0.01)]
    x: f64,
    #[replicate(step = 0.01)]
    y: f64,
}

#[derive(Replicate)]
struct Follows(NetId);

/// The state of a walker's random numbers, which only checkpoints have.
#[derive(Replicate)]
struct Random(u64);

impl Random {
    /// From -1 to 1.
    fn next(&mut self) -> f64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1);
        (self.0 >> 11) as f64 / (1u64 << 52) as f64 - 1.0
    }
}

fn populate(server: &mut Server, world: &mut World) -> Result {
    let (mut random, mut previous) = (Random(1), None);
    for _ in 0..WALKERS {
        let (x, y) = (500.0 * random.next(), 500.0 * random.next());
        let walker = world.spawn((Replicated::new(), Position { x, y }, Random(!random.0)));
        if let Some(leader) = previous.replace(server.id(world, walker)?) {
            world.insert_one(walker, Follows(leader))?;
        }
    }
    Ok(())
}

fn step(server: &Server, world: &mut World) {
    let place = |id| Some(*world.get::<&Position>(server.entity(world, id)?).ok()?);
    let goals: Vec<_> = (world.query::<&Follows>().iter())
        .map(|follows| place(follows.0))
        .collect();
    let walkers = world
        .query_mut::<(&mut Position, &mut Random)>()
        .with::<&Follows>();
    for ((at, random), goal) in walkers.into_iter().zip(goals) {
        let goal = goal.unwrap_or(*at);
        at.x += (goal.x - at.x) / 500.0 + random.next();
        at.y += (goal.y - at.y) / 500.0 + random.next();
    }
}

/// Answers any request with the newest figures.
fn serve_metrics(listener: TcpListener, page: &Mutex<String>) {
    for mut stream in listener.incoming().flatten() {
        let _ = stream.set_read_timeout(Some(Duration::from_secs(1)));
        let request = BufReader::new((&stream).take(8192)).lines();
        request.map_while(|line| line.ok()).find(String::is_empty);
        let (kind, page) = (Metrics::CONTENT_TYPE, page.lock().unwrap().clone());
        let _ = write!(
            stream,
            "HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n{page}"
        );
    }
}

fn main() -> Result {
    let arg = |index: usize, default: &str| env::args().nth(index).unwrap_or(default.into());
    let fresh = || env::temp_dir().join(format!("hecsync-simulation-{}", process::id()));
    let folder = env::args_os().nth(1).map_or_else(fresh, PathBuf::from);
    let last_tick: u64 = arg(2, "90").parse()?;
    fs::create_dir_all(&folder)?;

    let protocol = Protocol::builder()
        .component::<Position>()
        .component::<Follows>()
        .server_only::<Random>()
        .build()?;
    let interest = Interest::new().distance_2d(2000.0, |at: &Position| [at.x, at.y]);
    let settings = ServerSettings::default().interest(interest);
    let mut server = UdpServer::bind_with(
        arg(3, "127.0.0.1:0"),
        protocol,
        settings,
        UdpSettings::default(),
    )?;
    println!("listening on {}", server.local_addr());

    let listener = TcpListener::bind(arg(4, "127.0.0.1:0"))?;
    println!("metrics on http://{}/metrics", listener.local_addr()?);
    let page = Arc::new(Mutex::new(server.metrics().to_string()));
    let shared = page.clone();
    thread::spawn(move || serve_metrics(listener, &shared));

    let (mut world, saved) = (World::new(), folder.join("world.hckp"));
    match Checkpoint::load(&saved)? {
        Some(checkpoint) => {
            for unmatched in server.restore(&mut world, &checkpoint)? {
                eprintln!("warning: {unmatched}");
            }
        }
        None => populate(&mut server, &mut world)?,
    }
    let recording = folder.join(format!("from-{}.hrec", server.current_tick()));
    let mut recorder = Recorder::new(File::create(&recording)?);

    let mut ticker = Ticker::new(server.now(), server.tick_rate());
    while server.current_tick() < last_tick {
        let rest = ticker.time_until_next(server.now());
        server.wait(rest);
        server.receive(&mut world)?;
        if ticker.poll(server.now()) {
            step(&server, &mut world);
            server.tick(&mut world);
            recorder.record_server(&server)?;
            *page.lock().unwrap() = server.metrics().to_string();
            if server.current_tick() % TICKS_PER_CHECKPOINT == 0 {
                server.checkpoint(&world)?.save(&saved)?;
            }
        }
    }
    server.checkpoint(&world)?.save(&saved)?;
    recorder.finish_server(&server)?;
    println!("recorded {}", recording.display());
    server.shutdown(&mut world, Duration::from_secs(5))?;
    Ok(())
}
