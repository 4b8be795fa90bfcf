//! `hecsync run`

use std::{
    net::SocketAddr,
    panic,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use hecsync::{
    ClientSettings, Delivery, Viewpoint,
    udp::{UdpClient, UdpServer, UdpSettings},
};
use hecsync_cli::proxy::Proxy;
use hecsync_sim::Conditions;
use indicatif::ProgressBar;

use crate::{
    components::{self, SourceId},
    dump::{self, Dump},
    inspector::{AccessArgs, Inspector, Subject},
    interrupt,
    observer::Observer,
    position::PositionExtractor,
    source::SourceArgs,
    source_server::{self, POLL_INTERVAL, SourceServer},
    values,
    verify::{self, DigestHistory, View},
};

const DEFAULT_RATE: f64 = 30.0;
/// Five seconds, for a source that has no end of its own.
const DEFAULT_TICKS: u64 = 150;
/// Once the source has ended, a run fails if no observer reaches a new tick for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The server's time is kept for this many of the latest ticks.
const MAX_TIMES: usize = 1 << 16;

/// Run a server and its observers over UDP on loopback, and check every copy
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hecsync run
  hecsync run --web 127.0.0.1:8080
  hecsync run --observers 16 --loss 0.2 --latency 40 --jitter 10
  hecsync run --trace walkers.txt --step 0.001 --dump copy.csv")]
pub struct Args {
    /// How many observers
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=1024))]
    observers: u16,
    /// How they take snapshots [default: latest, or every-tick with --dump]
    #[arg(long, value_name = "D", value_parser = values::delivery())]
    delivery: Option<Delivery>,
    /// The share of datagrams lost each way, such as 0.2
    #[arg(long, value_name = "P", default_value_t = 0.0, value_parser = values::loss)]
    loss: f64,
    /// The share of datagrams that arrive twice
    #[arg(long, value_name = "P", default_value_t = 0.0, value_parser = values::share)]
    duplication: f64,
    /// The delay each way
    #[arg(long, value_name = "MS", default_value = "0", value_parser = values::milliseconds)]
    latency: Duration,
    /// The most that is added to that delay at random, which reorders datagrams
    #[arg(long, value_name = "MS", default_value = "0", value_parser = values::milliseconds)]
    jitter: Duration,
    /// Seeds the loss, duplication and jitter
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Ticks a second [default: 30, or for a trace as fast as the observers keep up]
    #[arg(long, value_name = "HZ", value_parser = values::rate)]
    rate: Option<f64>,
    /// Write the first observer's whole ticks as a clean trace; - is standard output
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// Serve the inspector page on the first observer; the flock then runs until Ctrl-C
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    web: Option<String>,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    source: SourceArgs,
}

impl Args {
    fn delivery(&self) -> Delivery {
        self.delivery.unwrap_or(if self.dump.is_some() {
            Delivery::EveryTick
        } else {
            Delivery::Latest
        })
    }

    fn conditions(&self) -> Conditions {
        Conditions::default()
            .loss(self.loss)
            .duplication(self.duplication)
            .delay(self.latency)
            .jitter(self.jitter)
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut source = args.source.open()?;
    let mut rate = args.rate;
    if args.web.is_some() {
        rate = rate.or(Some(DEFAULT_RATE));
    } else if args.source.trace.is_none() {
        source.end_after(args.source.ticks.unwrap_or(DEFAULT_TICKS));
        rate = rate.or(Some(DEFAULT_RATE));
    }
    interrupt::catch()?;
    let dump = args
        .dump
        .as_deref()
        .map(|path| Dump::create(path, args.source.trace.as_deref()));
    let dump = dump.transpose()?;
    let server = UdpServer::bind_with(
        "127.0.0.1:0",
        components::protocol(),
        source_server::settings(rate),
        UdpSettings::default(),
    )?;

    let (observers, _proxies) = connect_observers(args, server.local_addr())?;

    let start = |address| {
        Inspector::start(
            (address, &args.access),
            "first observer",
            args.dump.as_deref(),
        )
    };
    let inspector = args.web.as_deref().map(start).transpose()?;

    let mut session = Session {
        inspector,
        extractor: PositionExtractor::new(&components::protocol(), None)?,
        bar: match args.web {
            Some(_) => ProgressBar::hidden(),
            None => ProgressBar::new(source.ticks_left()),
        },
        source_server: SourceServer::new(server, source, rate),
        views: vec![None; observers.len()],
        observers,
        digests: DigestHistory::default(),
        dump,
        totals: Totals::default(),
    };
    let outcome = session
        .connect()
        .and_then(|is_ready| is_ready.then(|| session.play()).transpose());
    session.bar.finish_and_clear();
    let (has_played, outcome) = (matches!(outcome, Ok(Some(()))), outcome.map(drop));
    (session.inspector.take().into_iter()).for_each(|inspector| inspector.finish(&outcome));
    outcome?;
    if has_played {
        dump::report(args.dump.as_deref(), &session.summary(args.delivery()))?;
    }
    Ok(())
}

/// Connects the observers, each through a proxy of its own if the link is to have faults.
fn connect_observers(
    args: &Args,
    server: SocketAddr,
) -> anyhow::Result<(Vec<Observer>, Vec<Proxy>)> {
    let mut proxies = Vec::new();
    if args.conditions() != Conditions::default() {
        for index in 0..args.observers {
            proxies.push(Proxy::start(
                server,
                args.conditions(),
                (args.seed << 16) + u64::from(index),
            )?);
        }
    }
    let settings = ClientSettings::default()
        .spectator()
        .delivery(args.delivery());
    // Each key exchange blocks for two round trips, so they run side by side.
    let observers = thread::scope(|scope| {
        let start = |index| {
            let address = proxies.get(index).map_or(server, Proxy::address);
            let settings = settings.clone();
            scope.spawn(move || {
                UdpClient::connect_with(
                    address,
                    components::protocol(),
                    settings,
                    UdpSettings::default(),
                )
            })
        };
        let attempts: Vec<_> = (0..args.observers.into()).map(start).collect();
        let clients = attempts.into_iter().map(|attempt| {
            attempt
                .join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause))
        });
        clients
            .map(|client| client.map(Observer::new))
            .collect::<Result<_, _>>()
    })?;
    Ok((observers, proxies))
}

#[derive(Default)]
struct Totals {
    ticks: u64,
    /// Entities, added up over the ticks; and the same for what the observers may see.
    entities: u64,
    visible: u64,
    server_times: Vec<Duration>,
}

struct Session {
    source_server: SourceServer,
    observers: Vec<Observer>,
    views: Vec<View>,
    digests: DigestHistory,
    dump: Option<Dump>,
    inspector: Option<Inspector>,
    extractor: PositionExtractor,
    bar: ProgressBar,
    totals: Totals,
}

impl Session {
    /// Waits until all observers are ready. Returns false if Ctrl-C came first.
    fn connect(&mut self) -> anyhow::Result<bool> {
        while self.source_server.ready_observers() < self.observers.len() {
            if interrupt::is_requested() {
                return Ok(false);
            }
            self.exchange()?;
            thread::sleep(POLL_INTERVAL);
        }
        Ok(true)
    }

    fn play(&mut self) -> anyhow::Result<()> {
        let mut progressed = Instant::now();
        while !self.observers.iter().all(Observer::holds_last_tick) {
            if interrupt::is_requested() {
                self.source_server.end_soon();
            }
            let wait = self.source_server.wait();
            if wait.is_zero() {
                self.tick()?;
            }
            if self.exchange()? || !self.source_server.has_ended() {
                progressed = Instant::now();
            }
            ensure!(
                progressed.elapsed() < STALL_TIMEOUT,
                "an observer never got the last tick"
            );
            thread::sleep(wait);
        }
        for (index, (observer, &view)) in self.observers.iter().zip(&self.views).enumerate() {
            verify::compare(
                &self.source_server.world,
                view,
                &observer.world,
                self.source_server.source.step(),
            )
            .with_context(|| format!("observer {} differs at the end", index + 1))?;
        }
        Ok(())
    }

    fn tick(&mut self) -> anyhow::Result<()> {
        let tick = self.source_server.advance()?;
        if self.totals.ticks == 0 {
            self.place_views()?;
        }
        let time = self.source_server.publish(tick);
        let visible = self
            .digests
            .record(tick, &self.source_server.world, &self.views);

        let totals = &mut self.totals;
        match totals
            .server_times
            .get_mut(totals.ticks as usize % MAX_TIMES)
        {
            Some(oldest) => *oldest = time,
            None => totals.server_times.push(time),
        }
        totals.ticks += 1;
        totals.entities += self
            .source_server
            .world
            .query_mut::<&SourceId>()
            .into_iter()
            .len() as u64;
        totals.visible += visible;
        self.bar.inc(1);
        Ok(())
    }

    fn place_views(&mut self) -> anyhow::Result<()> {
        for (index, observer) in self.observers.iter().enumerate() {
            self.views[index] = self.source_server.source.viewer(index);
            if let Some(((viewer, range), connection)) =
                self.views[index].zip(observer.client.connection())
            {
                self.source_server
                    .server
                    .set_viewpoints(connection, [Viewpoint::entity(viewer).range(range)])?;
            }
        }
        Ok(())
    }

    /// Lets the observers and the server receive. Returns whether an observer reached a new tick.
    fn exchange(&mut self) -> anyhow::Result<bool> {
        let mut has_progressed = false;
        for (index, observer) in self.observers.iter_mut().enumerate() {
            let name = || format!("observer {}", index + 1);
            while let Some(whole) = observer.next_tick().with_context(name)? {
                has_progressed = true;
                self.digests
                    .check(whole.tick, index, &observer.world)
                    .with_context(name)?;
                if let Some(dump) = self.dump.as_mut().filter(|_| index == 0) {
                    dump.write(&observer.client, &self.extractor, whole.tick)?;
                }
            }
        }
        if let Some(inspector) = &mut self.inspector {
            let subject = Subject::Live(&self.observers[0].client);
            inspector.serve(subject, &self.extractor, Duration::ZERO);
        }
        self.source_server.receive()?;
        Ok(has_progressed)
    }

    fn summary(&mut self, delivery: Delivery) -> String {
        let server = &self.source_server.server;
        let stats: Vec<_> = server
            .connections()
            .filter_map(|connection| server.connection_stats(connection))
            .collect();
        let bytes: u64 = stats.iter().map(|stats| stats.link.bytes_sent).sum();
        let bits: u64 = stats.iter().map(|stats| stats.snapshot_bits).sum();
        let checked: u64 = self
            .observers
            .iter()
            .map(|observer| observer.whole_ticks)
            .sum();
        let Totals {
            ticks,
            entities,
            visible,
            ref mut server_times,
        } = self.totals;
        server_times.sort_unstable();
        let observers = self.observers.len() as u64;
        format!(
            "{ticks} ticks of {:.0} entities to {observers} observers over UDP, delivery {}\n\
             time per tick       {:.3} ms (the server's median)\n\
             bytes per observer  {:.0} a tick\n\
             bits per entity     {:.2} a tick\n\
             every copy is equal to the server's world ({checked} whole ticks checked)",
            entities as f64 / ticks as f64,
            values::delivery_name(delivery),
            server_times[server_times.len() / 2].as_secs_f64() * 1e3,
            bytes as f64 / (ticks * observers) as f64,
            bits as f64 / visible.max(1) as f64,
        )
    }
}
