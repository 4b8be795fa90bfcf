//! `hecsync serve`

use std::{
    io::{self, Write},
    net::TcpListener,
    path::PathBuf,
    sync::LazyLock,
    time::{Duration, Instant},
};

use hecsync::{
    Error, ServerEvent,
    udp::{ServerKey, UdpServer, UdpSettings},
};

use hecsync_cluster::Node;

use crate::{
    broker::{self, BrokerArgs},
    browsers::{self, BrowserArgs},
    components,
    failure::bad_input,
    interrupt,
    metrics::{self, MetricsPage},
    output,
    record::RecordingFile,
    source::{Source, SourceArgs},
    source_server::{self, POLL_INTERVAL, SourceServer},
    strip::{self, Strip},
    transport::ServerTransport,
    values,
};

/// How long observers get to receive the last tick after Ctrl-C.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);

/// How long observers get to learn that the server stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// How long relays get to receive the last tick, which outlasts a restart of the broker.
const RELAY_TIMEOUT: Duration = Duration::from_secs(10);

/// Serve a source to any number of observers
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hecsync serve
  hecsync serve --browsers 127.0.0.1:8080
  hecsync serve --trace walkers.csv --rate 16 --wait-for 1
  hecsync serve --record flock.hrec --metrics 127.0.0.1:9100
  hecsync serve --workload hot --listen 0.0.0.0:7777 --key server.key --token sesame
  hecsync serve --nats nats://127.0.0.1:4222 --world arena --node 1
  hecsync serve --nats nats://127.0.0.1:4222 --node 0 --of 2")]
pub struct Args {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7777", value_parser = values::address)]
    listen: String,
    /// Ticks a second, up to 1,000
    #[arg(long, value_name = "HZ", default_value_t = 30.0, value_parser = values::rate)]
    rate: f64,
    /// Start once N observers are ready
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u16).range(..=1024))]
    wait_for: u16,
    /// The server's secret key, created if there is no such file [default: a new key at each start]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Refuse observers that do not present this token
    #[arg(long, value_name = "TEXT")]
    token: Option<String>,
    /// Record the whole world at every tick, for `play` and `export`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Let --record replace an existing file
    #[arg(long, requires = "record")]
    overwrite: bool,
    /// Serve Prometheus metrics at /metrics
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    metrics: Option<String>,
    #[command(flatten)]
    source: SourceArgs,
    /// Publish to the relays of this broker, in place of listening
    #[arg(long, value_name = "URL", conflicts_with_all = ["listen", "key", "browsers"], help_heading = "Cluster")]
    nats: Option<String>,
    /// This node's number in its world
    #[arg(
        long,
        value_name = "K",
        default_value_t = 0,
        requires = "nats",
        help_heading = "Cluster"
    )]
    node: u16,
    /// Split the source into N strips along x, of which this node simulates number K
    #[arg(long, value_name = "N", requires = "nats", conflicts_with = "trace", value_parser = clap::value_parser!(u8).range(1..), help_heading = "Cluster")]
    of: Option<u8>,
    #[command(flatten)]
    broker: BrokerArgs,
    #[command(flatten)]
    browsers: BrowserArgs,
}

/// What is opened before the server, so that a failure comes before the first line.
struct Outputs {
    record: Option<RecordingFile>,
    metrics: Option<TcpListener>,
}

impl Outputs {
    fn open(args: &Args) -> anyhow::Result<Self> {
        let record = args.record.as_deref().map(|path| {
            output::protect("--record", path, args.source.trace.as_deref())?;
            output::protect("--record", path, args.key.as_deref())?;
            RecordingFile::create(path, args.overwrite)
        });
        Ok(Self {
            record: record.transpose()?,
            metrics: metrics::bind(args.metrics.as_deref())?,
        })
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if let Some(nodes) = args.of.filter(|&nodes| args.node >= nodes.into()) {
        let (node, last) = (args.node, nodes - 1);
        return Err(bad_input(anyhow::anyhow!(
            "--node {node} is not one of --of {nodes}, which are 0 to {last}"
        )));
    }
    let (source, outputs) = (args.source.open()?, Outputs::open(args)?);
    if let Some(url) = &args.nats {
        return publish(args, url, source, outputs);
    }
    let key = match &args.key {
        Some(path) => ServerKey::load_or_create(path).map_err(bad_input)?,
        None => ServerKey::generate()?,
    };
    let public_key = key.public_key();
    let (settings, udp) = (
        source_server::settings(Some(args.rate)),
        UdpSettings::default().key(key),
    );
    let server = UdpServer::bind_with(&args.listen, components::protocol(), settings, udp)?;
    let listener = args.browsers.bind(&server)?;
    interrupt::catch()?;
    writeln!(io::stdout(), "listening on {}", server.local_addr())?;
    browsers::announce(listener.as_ref())?;
    log!("server key {public_key}");

    let mut source_server = SourceServer::new(server, source, Some(args.rate));
    let ticks = play(args, &mut source_server, outputs)?;
    if source_server.has_ended() {
        drain_observers(&mut source_server)?;
    }
    source_server
        .server
        .shutdown(&mut source_server.world, SHUTDOWN_TIMEOUT)?;
    log!("served {ticks} ticks");
    Ok(())
}

fn publish(args: &Args, url: &str, source: Source, outputs: Outputs) -> anyhow::Result<()> {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    // Each relay has a cap of its own.
    let settings = source_server::settings(Some(args.rate))
        .stopwatch(|| START.elapsed())
        .node(args.node)
        .max_connections(1 << 20);
    let mut cluster = args.broker.settings(url)?;
    let mut map = None;
    if let Some((extent, nodes)) = source.extent().zip(args.of) {
        let (strips, hand_over) = strip::split(extent, nodes);
        (map, cluster) = (Some(strips), cluster.hand_over(hand_over));
    }
    let node = Node::connect(cluster, components::protocol(), settings).map_err(broker::failure)?;
    interrupt::catch()?;
    writeln!(io::stdout(), "publishing to {}", args.broker.world)?;

    let (ticks, mut node, mut world) = match map {
        Some(map) => {
            let mut played =
                SourceServer::new(Strip::new(node, args.node, map), source, Some(args.rate));
            (
                play(args, &mut played, outputs)?,
                played.server.node,
                played.world,
            )
        }
        None => {
            let mut played = SourceServer::new(node, source, Some(args.rate));
            (
                play(args, &mut played, outputs)?,
                played.server,
                played.world,
            )
        }
    };
    let timeout = if interrupt::is_requested() {
        INTERRUPT_GRACE
    } else {
        RELAY_TIMEOUT
    };
    let is_delivered = node.shutdown(&mut world, timeout)?;
    let stats = node.cluster_stats();
    log!("published {ticks} ticks");
    if args.of.is_some() {
        log!(
            "handed over {} entities, and took over {}",
            stats.departures,
            stats.arrivals
        );
    }
    if !is_delivered && !interrupt::is_requested() {
        anyhow::bail!("a relay or a node did not take the last tick in {timeout:?}");
    }
    anyhow::ensure!(
        stats.is_connected || interrupt::is_requested(),
        "the NATS broker was unreachable when the source ended"
    );
    Ok(())
}

/// Plays the source to its end, and returns how many ticks that took.
fn play(
    args: &Args,
    source_server: &mut SourceServer<impl ServerTransport>,
    Outputs {
        mut record,
        metrics,
    }: Outputs,
) -> anyhow::Result<u64> {
    source_server.token = args.token.clone();
    let page = metrics.map(|listener| MetricsPage::start(listener, source_server.server.metrics()));
    source_server.metrics = page.transpose()?;
    let ticks = play_ticks(args, source_server, record.as_mut());
    // What was recorded is kept, however the source ended.
    let finished = record
        .map(|record| record.finish(|recorder| recorder.finish_server(&source_server.server)));
    ticks.and_then(|ticks| finished.transpose().map(|_| ticks))
}

fn play_ticks(
    args: &Args,
    source_server: &mut SourceServer<impl ServerTransport>,
    mut record: Option<&mut RecordingFile>,
) -> anyhow::Result<u64> {
    while source_server.ready_observers() < args.wait_for.into() && !interrupt::is_requested() {
        receive(source_server)?;
        source_server.server.wait(POLL_INTERVAL);
    }
    let mut ticks = 0u64;
    while !source_server.has_ended() && (ticks > 0 || !interrupt::is_requested()) {
        receive(source_server)?;
        if interrupt::is_requested() {
            source_server.end_soon();
        }
        match source_server.wait() {
            Duration::ZERO if !source_server.catch_up() => {}
            Duration::ZERO => {
                let tick = source_server.advance()?;
                source_server.publish(tick);
                if let Some(record) = &mut record {
                    record.write(|recorder| recorder.record_server(&source_server.server))?;
                }
                ticks += 1;
            }
            wait => source_server.server.wait(wait),
        }
    }
    Ok(ticks)
}

fn receive(source_server: &mut SourceServer<impl ServerTransport>) -> anyhow::Result<()> {
    for event in source_server.receive()? {
        match event {
            ServerEvent::Connected(connection) => {
                match source_server.server.peer_addr(connection) {
                    Some(address) => log!("observer {connection} connected from {address}"),
                    None => log!("observer {connection} connected"),
                }
            }
            ServerEvent::Report(Some(connection), error @ Error::TurnedAway(_)) => {
                log!("connection {connection}: {error}")
            }
            ServerEvent::Ready(connection) => log!("observer {connection} is ready"),
            ServerEvent::Disconnected(connection, reason) => {
                log!("observer {connection} is gone: {reason}")
            }
            _ => {}
        }
    }
    Ok(())
}

/// Goes on until each observer holds the last tick or has timed out.
fn drain_observers(source_server: &mut SourceServer) -> anyhow::Result<()> {
    let mut interrupted = None;
    loop {
        receive(source_server)?;
        let is_served = |connection| {
            source_server
                .server
                .connection_stats(connection)
                .is_none_or(|stats| stats.settled)
        };
        let is_out_of_time = interrupt::is_requested()
            && interrupted.get_or_insert_with(Instant::now).elapsed() > INTERRUPT_GRACE;
        if is_out_of_time || source_server.server.connections().all(is_served) {
            return Ok(());
        }
        source_server.server.wait(POLL_INTERVAL);
    }
}
