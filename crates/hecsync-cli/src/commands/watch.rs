//! `hecsync watch`

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow};
use hecsync::{
    ClientSettings, Delivery,
    udp::{PublicKey, UdpClient, UdpSettings},
};

use crate::{
    dump::{self, Dump},
    failure::bad_input,
    interrupt,
    observer::Observer,
    scene,
    values::{self, View},
};

/// How often a quiet connection is looked at, for repeated acks and for Ctrl-C.
const WAKE_INTERVAL: Duration = Duration::from_millis(10);
/// How long the server gets to learn that this observer leaves.
const FAREWELL: Duration = Duration::from_millis(500);

/// Observe a server until its source ends
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hecsync watch 127.0.0.1:7777
  hecsync watch 127.0.0.1:7777 --delivery every-tick --dump copy.csv
  hecsync watch 127.0.0.1:7777 --view 300,300,50 --budget 20000")]
pub struct Args {
    /// The server, as HOST:PORT
    #[arg(value_name = "ADDR", value_parser = values::address)]
    address: String,
    /// How to take snapshots [default: latest, or every-tick with --every]
    #[arg(long, value_name = "D", value_parser = values::delivery())]
    delivery: Option<Delivery>,
    /// Write each whole tick as a clean trace; - is standard output
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// Ask for the entities strictly nearer than RADIUS to (X, Y)
    #[arg(long, value_name = "X,Y,RADIUS", value_parser = values::view, allow_hyphen_values = true)]
    view: Option<View>,
    /// With every-tick, ask for each Nth tick, and the last
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    every: Option<u32>,
    /// Ask for at most this many UDP payload bytes a second; 1,600 or more
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(1_600..))]
    budget: Option<u32>,
    /// What to present to the server for approval
    #[arg(long, value_name = "TEXT")]
    token: Option<String>,
    /// Talk only to the server that holds this key, as `serve` prints it
    #[arg(long, value_name = "KEY")]
    server_key: Option<PublicKey>,
}

impl Args {
    fn settings(&self) -> anyhow::Result<ClientSettings> {
        let delivery = match (self.delivery, self.every) {
            (Some(Delivery::Latest), Some(_)) => {
                return Err(bad_input(anyhow!("--every needs --delivery every-tick")));
            }
            (_, Some(every)) => Delivery::EveryNth(every),
            (delivery, None) => delivery.unwrap_or_default(),
        };
        let mut settings = ClientSettings::default().spectator().delivery(delivery);
        if let Some(View {
            centre: [x, y],
            radius,
        }) = self.view
        {
            settings = settings.view([x, y, 0.0], radius);
        }
        if let Some(budget) = self.budget {
            settings = settings.budget(budget);
        }
        if let Some(token) = &self.token {
            settings = settings.payload(token.as_str());
        }
        Ok(settings)
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let settings = args.settings()?;
    let mut dump = args
        .dump
        .as_deref()
        .map(|path| Dump::create(path, None))
        .transpose()?;
    let udp = args
        .server_key
        .into_iter()
        .fold(UdpSettings::default(), UdpSettings::pin);
    let mut observer = Observer::new(UdpClient::connect_with(
        &args.address,
        scene::protocol(),
        settings,
        udp,
    )?);
    interrupt::catch()?;
    while !observer.holds_last_tick() && !interrupt::is_requested() {
        match (
            observer
                .next_tick()
                .with_context(|| format!("watching {}", args.address))?,
            &mut dump,
        ) {
            (Some(whole), Some(dump)) => dump.write(&observer.world, whole.tick, whole.step)?,
            (Some(_), None) => {}
            (None, _) => drop(observer.client.wait(WAKE_INTERVAL)),
        }
    }
    observer.client.shutdown(&observer.world, FAREWELL);
    let summary = format!(
        "held {} whole ticks{}, from {} bytes",
        observer.whole_ticks,
        observer.newest.map_or(String::new(), |newest| format!(
            " up to tick {}",
            newest.tick
        )),
        observer.client.stats().bytes_received,
    );
    Ok(dump::report(args.dump.as_deref(), &summary)?)
}
