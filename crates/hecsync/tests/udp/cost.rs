//! The CPU time of sockets and encryption for each datagram, over UDP on loopback:
//! `cargo bench -p hecsync-tests --bench sockets -- [--against PROGRAM] [--rounds N] [SHAPE...]`.
//!
//! Unreliable messages stand in for snapshots, so the traffic is the same whatever the codec.
//! It needs only `hecsync`'s released interface and Linux's `/proc`, so that it also builds in an
//! older checkout. `--against` names such a build, and the two then take turns.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use hecsync::hecs::World;
use hecsync::udp::UdpSettings;
use hecsync::{ClientEvent, Protocol, Replicate, ServerSettings, UdpClient, UdpServer};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TICK: Duration = Duration::from_micros(33_333);
const WARM_UP_TICKS: u32 = 10;
const TICKS: u32 = 60;
/// How often the game threads of both ends call `receive`.
const POLL: Duration = Duration::from_millis(4);
const PATIENCE: Duration = Duration::from_secs(60);
/// A full datagram ends with a whole block, so it is up to this much shorter than the longest.
const BLOCK_BYTES: usize = 64;
const LONGEST_MESSAGE: usize = 1096;

struct Shape {
    name: &'static str,
    observers: usize,
    /// The least and the most bytes for an observer in a tick.
    bytes: (usize, usize),
}

const SHAPES: [Shape; 2] = [
    Shape {
        name: "crowd",
        observers: 256,
        bytes: (880, 1240),
    },
    Shape {
        name: "hot",
        observers: 32,
        bytes: (8100, 8400),
    },
];

#[derive(Replicate, Clone)]
struct Filler(String);

fn protocol() -> Result<Protocol> {
    Ok(Protocol::builder().message::<Filler>().build()?)
}

/// The CPU time of this process's network threads, in the system and out of it.
fn network_nanos() -> Result<u64> {
    let mut nanos = 0;
    for task in fs::read_dir("/proc/self/task")? {
        let task = task?.path();
        if fs::read_to_string(task.join("comm"))?.trim() == "hecsync-udp" {
            let stat = fs::read_to_string(task.join("schedstat"))?;
            nanos += stat.split(' ').next().unwrap_or("").parse::<u64>()?;
        }
    }
    Ok(nanos)
}

/// Plays all the observers until the server ends, and prints how many messages they got.
fn observe(server: &str, count: usize) -> Result<()> {
    let mut clients = Vec::new();
    for _ in 0..count {
        clients.push((UdpClient::connect(server, protocol()?)?, World::new()));
    }
    let mut messages = 0;
    while !clients.is_empty() {
        clients.retain_mut(|(client, world)| {
            let events = client.receive(world);
            let is_message = |event: &&ClientEvent| matches!(event, ClientEvent::Message(_));
            messages += events.iter().filter(is_message).count();
            !(events.iter()).any(|event| matches!(event, ClientEvent::Disconnected(_)))
        });
        thread::sleep(POLL);
    }
    println!("{messages}");
    Ok(())
}

struct Host {
    server: UdpServer,
    world: World,
    random: u64,
    messages: usize,
}

impl Host {
    fn below(&mut self, end: usize) -> usize {
        self.random = self
            .random
            .wrapping_mul(0x5851_f42d_4c95_7f2d)
            .wrapping_add(1);
        (self.random >> 33) as usize % end
    }

    fn receive_until(&mut self, is_done: impl Fn(&UdpServer) -> bool) -> Result<()> {
        let start = Instant::now();
        while !is_done(&self.server) {
            if start.elapsed() > PATIENCE {
                return Err("the observers have stalled".into());
            }
            thread::sleep(POLL);
            self.server.receive(&mut self.world)?;
        }
        Ok(())
    }

    fn play(&mut self, shape: &Shape, ticks: u32) -> Result<()> {
        let (start, (least, most)) = (self.server.now(), shape.bytes);
        for tick in 1..=ticks {
            for connection in Vec::from_iter(self.server.connections()) {
                let mut left = least + self.below(most - least);
                while left > 0 {
                    let len = left.min(LONGEST_MESSAGE - self.below(BLOCK_BYTES));
                    (self.server).send_unreliable(connection, &Filler("x".repeat(len)))?;
                    (left, self.messages) = (left - len, self.messages + 1);
                }
            }
            self.server.flush();
            self.receive_until(|server| server.now() >= start + TICK * tick)?;
        }
        Ok(())
    }
}

/// Prints the nanoseconds of the server's network thread, the datagrams out and in, and the bytes
/// out.
fn serve(shape: &Shape) -> Result<()> {
    let settings = ServerSettings::default().rate_control(false);
    let mut host = Host {
        server: UdpServer::bind_with("127.0.0.1:0", protocol()?, settings, UdpSettings::default())?,
        world: World::new(),
        random: 1,
        messages: 0,
    };
    // Should this process fail, dropping its server disconnects the observers, which then end.
    let observers = Command::new(env::current_exe()?)
        .args(["--observe", &host.server.local_addr().to_string()])
        .arg(shape.observers.to_string())
        .stdout(Stdio::piped())
        .spawn()?;
    host.receive_until(|server| server.connections().count() == shape.observers)?;
    host.play(shape, WARM_UP_TICKS)?;
    let (start, before) = (network_nanos()?, host.server.transport_stats());
    host.play(shape, TICKS)?;
    let (end, after) = (network_nanos()?, host.server.transport_stats());

    host.server.shutdown(&mut host.world, PATIENCE)?;
    let output = observers.wait_with_output()?;
    let arrived: usize = String::from_utf8(output.stdout)?.trim().parse()?;
    if arrived != host.messages {
        return Err(format!("{arrived} of {} messages arrived", host.messages).into());
    }
    let sent = after.datagrams_sent - before.datagrams_sent;
    let received = after.datagrams_received - before.datagrams_received;
    let bytes = after.bytes_sent - before.bytes_sent;
    println!("{} {sent} {received} {bytes}", end - start);
    Ok(())
}

/// Microseconds for each datagram, then the other figures for each observer and tick.
fn measure(program: &Path, shape: &Shape) -> Result<[f64; 4]> {
    let mut command = Command::new(program);
    let output = (command
        .args(["--serve", shape.name])
        .stderr(Stdio::inherit()))
    .output()?;
    let text = String::from_utf8(output.stdout)?;
    let figures = Vec::from_iter(text.split_whitespace().flat_map(str::parse::<f64>));
    let [nanos, sent, received, bytes] = figures[..] else {
        return Err(format!("{} failed", program.display()).into());
    };
    let turns = f64::from(TICKS) * shape.observers as f64;
    Ok([
        nanos / 1e3 / (sent + received),
        sent / turns,
        received / turns,
        bytes / turns,
    ])
}

/// The median, and the range.
fn summary(values: impl Iterator<Item = f64>) -> String {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let [least, median, most] = [0, values.len() / 2, values.len() - 1].map(|at| values[at]);
    format!("{median:.2} ({least:.2} to {most:.2})")
}

fn compare(shape: &Shape, against: Option<&Path>, rounds: usize) -> Result<()> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        ours.push(measure(&env::current_exe()?, shape)?);
        theirs.extend(against.map(|other| measure(other, shape)).transpose()?);
    }
    for (build, runs) in [("this", &ours), ("other", &theirs)] {
        if !runs.is_empty() {
            let cells = [0, 1, 2, 3].map(|i| summary(runs.iter().map(|run| run[i])));
            println!("| {} | {build} | {} |", shape.name, cells.join(" | "));
        }
    }
    if against.is_some() {
        let ratios = ours.iter().zip(&theirs).map(|(a, b)| a[0] / b[0]);
        println!("| {} | ratio | {} | | | |", shape.name, summary(ratios));
    }
    Ok(())
}

fn main() -> Result<()> {
    let named = |name: &str| {
        let shape = SHAPES.iter().find(|shape| shape.name == name);
        shape.ok_or(format!("unknown argument {name}"))
    };
    let (mut against, mut rounds, mut shapes) = (None, 7, Vec::new());
    let mut arguments = env::args().skip(1);
    while let Some(argument) = arguments.next() {
        let mut value = || arguments.next().ok_or(format!("{argument} needs a value"));
        match argument.as_str() {
            "--observe" => return observe(&value()?, value()?.parse()?),
            "--serve" => return serve(named(&value()?)?),
            "--against" => against = Some(PathBuf::from(value()?)),
            "--rounds" => rounds = value()?.parse::<std::num::NonZeroUsize>()?.get(),
            // Cargo adds it.
            "--bench" => {}
            name => shapes.push(named(name)?),
        }
    }
    if shapes.is_empty() {
        shapes.extend(&SHAPES);
    }
    println!(
        "| Shape | Build | µs a datagram | Sent for each observer and tick | Received | Bytes sent |"
    );
    println!("|---|---|--:|--:|--:|--:|");
    (shapes.into_iter()).try_for_each(|shape| compare(shape, against.as_deref(), rounds))
}
