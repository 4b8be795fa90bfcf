//! Running a workload and reporting on it.

use std::{fs, time::Duration};

use serde::Serialize;

use crate::{
    Encoding,
    client::{Client, ack_for},
    link::{Pipe, RELIABLE},
    server::Server,
    workload::{Motion, Workload},
};

const REAL_CLIENTS: usize = 2;
/// After a lossy run, the world rests on a clean link for at most this long.
const MAX_HEALING_TICKS: usize = 100;

/// The figures of one run, under the names that `hecsync bench --json` uses.
#[derive(Serialize)]
pub struct Report {
    workload: &'static str,
    encoding: Encoding,
    ticks: u32,
    server_ms: f64,
    server_ms_p99: f64,
    client_ms: f64,
    bytes_per_observer_tick: f64,
    /// The whole process, its real clients included, where the system tells.
    process_peak_mib: Option<f64>,
    motion: String,
    /// The real clients equalled the server at every tick or, under loss, at the end.
    pub verified: bool,
}

struct Observer {
    down: Pipe,
    up: Pipe,
    client: Option<Client>,
}

struct Sample {
    server: Duration,
    client: Duration,
    bytes: usize,
    is_equal: bool,
}

struct Session {
    server: Server,
    observers: Vec<Observer>,
    range: Option<f32>,
    tick: u64,
}

impl Session {
    fn new(workload: &Workload, encoding: Encoding) -> Self {
        let mut server = Server::new(workload, encoding);
        let observers = (0..workload.observers).map(|index| {
            server.connect();
            let (loss, delay) = (workload.link.loss, workload.link.ack_delay_of(index));
            let seed = (workload.seed << 32) + 2 * index as u64;
            Observer {
                down: Pipe::new(seed, loss, 0, delay),
                up: Pipe::new(seed + 1, loss, delay, delay),
                client: (index < REAL_CLIENTS).then(|| Client::new(encoding)),
            }
        });
        Self {
            observers: observers.collect(),
            server,
            range: workload.view_metres,
            tick: 0,
        }
    }

    fn set_loss(&mut self, loss: f64) {
        for observer in &mut self.observers {
            (observer.down.loss, observer.up.loss) = (loss, loss);
        }
    }

    fn tick(&mut self) -> Sample {
        self.tick += 1;
        let mut acks = Vec::new();
        for (observer, &id) in self.observers.iter_mut().zip(&self.server.clients) {
            acks.extend(
                observer
                    .up
                    .arrivals(self.tick)
                    .into_iter()
                    .map(|(_, ack)| (id, ack)),
            );
        }
        let mut sent = Vec::with_capacity(16_384);
        let mut sample = Sample {
            server: self.server.tick(acks, &mut sent),
            client: Duration::ZERO,
            bytes: 0,
            is_equal: true,
        };
        for (id, channel, message) in sent {
            let index = self.server.clients.iter().position(|&client| client == id);
            self.observers[index.expect("connected")]
                .down
                .send(self.tick, channel, message);
        }
        for (index, observer) in self.observers.iter_mut().enumerate() {
            sample.bytes += std::mem::take(&mut observer.down.bytes);
            let messages = observer.down.arrivals(self.tick);
            let ack = ack_for(&messages);
            if let Some(client) = &mut observer.client {
                let (real_ack, time) = client.receive(messages);
                assert_eq!(ack, real_ack, "the peer's ack format has changed");
                sample.is_equal &= client.equals(&self.server, index, self.range);
                if index == 0 {
                    sample.client = time;
                }
            }
            if !ack.is_empty() {
                observer.up.send(self.tick, RELIABLE, ack.into());
            }
        }
        sample
    }
}

/// Measures `ticks` ticks after `warm_up` others, or that many joins of a fresh server.
pub fn run(workload: &Workload, encoding: Encoding, warm_up: u32, ticks: u32) -> Report {
    let (samples, verified) = if workload.is_join {
        let joins = (0..ticks).map(|_| Session::new(workload, encoding).tick());
        let samples: Vec<_> = joins.collect();
        let verified = samples.iter().all(|sample| sample.is_equal);
        (samples, verified)
    } else {
        steady_ticks(workload, encoding, warm_up, ticks)
    };
    let bytes: usize = samples.iter().map(|sample| sample.bytes).sum();
    let mut motion = Motion::new(workload);
    motion.step();
    Report {
        workload: workload.name,
        encoding,
        ticks,
        server_ms: quantile_ms(samples.iter().map(|sample| sample.server), 0.5),
        server_ms_p99: quantile_ms(samples.iter().map(|sample| sample.server), 0.99),
        client_ms: quantile_ms(samples.iter().map(|sample| sample.client), 0.5),
        bytes_per_observer_tick: bytes as f64 / (samples.len() * workload.observers) as f64,
        process_peak_mib: process_peak_mib(),
        motion: format!("{:016x}", motion.fingerprint()),
        verified,
    }
}

fn steady_ticks(
    workload: &Workload,
    encoding: Encoding,
    warm_up: u32,
    ticks: u32,
) -> (Vec<Sample>, bool) {
    let mut session = Session::new(workload, encoding);
    // The join goes over a clean link, so that no part of it is left for the measured ticks.
    session.set_loss(0.0);
    let has_joined = session.tick().is_equal;
    session.set_loss(workload.link.loss);
    let mut samples = Vec::new();
    for _ in 0..warm_up + ticks {
        session.server.simulate();
        samples.push(session.tick());
    }
    let is_equal = if workload.link.loss > 0.0 {
        session.set_loss(0.0);
        (0..MAX_HEALING_TICKS).any(|_| session.tick().is_equal)
    } else {
        samples.iter().all(|sample| sample.is_equal)
    };
    (samples.split_off(warm_up as usize), has_joined && is_equal)
}

fn quantile_ms(times: impl Iterator<Item = Duration>, quantile: f64) -> f64 {
    let mut times: Vec<_> = times.collect();
    times.sort_unstable();
    let rank = ((times.len() - 1) as f64 * quantile).round() as usize;
    times[rank].as_secs_f64() * 1e3
}

fn process_peak_mib() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    let kib: f64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kib / 1024.0)
}
