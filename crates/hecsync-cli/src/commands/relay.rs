//! `hecsync relay`

use std::{
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use hecsync::{
    ServerSettings,
    udp::{ServerKey, UdpSettings},
};
use hecsync_cluster::Relay;

use crate::{
    broker::{self, BrokerArgs},
    browsers::{self, BrowserArgs},
    failure::bad_input,
    interrupt,
    metrics::{self, MetricsPage},
    values,
};

/// How often the relay looks for Ctrl-C.
const WAKE_INTERVAL: Duration = Duration::from_millis(250);
/// How long observers get to learn that the relay stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// Serve the world that simulation nodes publish on NATS
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hecsync relay --nats nats://127.0.0.1:4222 --browsers 127.0.0.1:8080
  hecsync relay --nats tls://broker:4222 --world arena --listen 0.0.0.0:7777 --key relay.key")]
pub struct Args {
    /// The broker
    #[arg(long, value_name = "URL")]
    nats: String,
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7777", value_parser = values::address)]
    listen: String,
    /// The relay's secret key, created if there is no such file [default: a new key at each start]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The most observers that it takes
    #[arg(long, value_name = "N", default_value_t = 1024)]
    max_observers: usize,
    /// Serve Prometheus metrics at /metrics
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    metrics: Option<String>,
    #[command(flatten)]
    broker: BrokerArgs,
    #[command(flatten)]
    browsers: BrowserArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let cluster = args.broker.settings(&args.nats)?;
    let key = match &args.key {
        Some(path) => ServerKey::load_or_create(path).map_err(bad_input)?,
        None => ServerKey::generate()?,
    };
    let listener = metrics::bind(args.metrics.as_deref())?;
    let settings = ServerSettings::default().max_connections(args.max_observers);
    let udp = UdpSettings::default().key(key);
    let mut relay =
        Relay::bind_with(cluster, &args.listen, settings, udp).map_err(broker::failure)?;
    let web = args.browsers.bind(relay.server())?;
    interrupt::catch()?;
    writeln!(io::stdout(), "listening on {}", relay.server().local_addr())?;
    browsers::announce(web.as_ref())?;
    log!("server key {}", relay.server().public_key());
    let page = listener.map(|listener| MetricsPage::start(listener, relay.server().metrics()));
    let mut page = page.transpose()?;
    while !interrupt::is_requested() {
        page.iter_mut()
            .for_each(|page| page.refresh(|| relay.server().metrics()));
        for event in relay.poll(WAKE_INTERVAL)? {
            log!("{event}");
        }
    }
    Ok(relay.shutdown(SHUTDOWN_TIMEOUT)?)
}
