//! `hecsync watch`

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow};
use hecsync::{
    Client, ClientSettings, Delivery, DisconnectReason, Grant, Protocol, Replicate,
    udp::{PublicKey, UdpClient, UdpSettings},
};

use crate::{
    components::SourceInfo,
    dump::{self, Dump},
    failure::bad_input,
    inspector::{AccessArgs, Inspector, Subject},
    interrupt,
    observer::Observer,
    position::PositionExtractor,
    record::RecordingFile,
    values::{self, View},
};

/// How often a quiet connection is looked at, for repeated acks and for Ctrl-C.
const WAKE_INTERVAL: Duration = Duration::from_millis(10);
/// How long the server gets to learn that this observer leaves.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);

/// Observe a server until its source ends
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hecsync watch 127.0.0.1:7777
  hecsync watch 127.0.0.1:7777 --delivery every-tick --dump copy.csv
  hecsync watch 127.0.0.1:7777 --view 300,300,50 --budget 20000
  hecsync watch 127.0.0.1:7777 --record match.hrec
  hecsync watch 127.0.0.1:7777 --token sesame --web 127.0.0.1:8080")]
pub struct Args {
    /// The server, as HOST:PORT
    #[arg(value_name = "ADDR", value_parser = values::address)]
    address: String,
    /// How to take snapshots [default: latest, or every-tick with --every or --record]
    #[arg(long, value_name = "D", value_parser = values::delivery())]
    delivery: Option<Delivery>,
    /// Write each whole tick as a clean trace; - is standard output
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// Ask for the entities strictly nearer than RADIUS to (X, Y)
    #[arg(long, value_name = "X,Y,RADIUS", value_parser = values::view, allow_hyphen_values = true)]
    view: Option<View>,
    /// Ask for these components only, and the entities that have one
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    components: Vec<String>,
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
    /// Record what it sees, for `play`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Let --record replace an existing file
    #[arg(long, requires = "record")]
    overwrite: bool,
    /// Serve the inspector page
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    web: Option<String>,
    #[command(flatten)]
    access: AccessArgs,
    /// The component to draw and dump, or a path into it, where that is not evident
    #[arg(long, value_name = "COMPONENT")]
    position: Option<String>,
}

impl Args {
    fn settings(&self) -> anyhow::Result<ClientSettings> {
        let delivery = match (self.delivery, self.every) {
            (Some(Delivery::Latest), Some(_)) => {
                return Err(bad_input(anyhow!("--every needs --delivery every-tick")));
            }
            (Some(Delivery::Latest), _) if self.record.is_some() => {
                return Err(bad_input(anyhow!("--record needs --delivery every-tick")));
            }
            (_, None) if self.record.is_some() => Delivery::EveryTick,
            (_, Some(every)) => Delivery::EveryNth(every),
            (delivery, None) => delivery.unwrap_or_default(),
        };
        let mut settings = ClientSettings::default().any_protocol().delivery(delivery);
        if let Some(View {
            centre: [x, y],
            radius,
        }) = self.view
        {
            settings = settings.view([x, y, 0.0], radius);
        }
        if !self.components.is_empty() {
            // Without this value, the end of one of this program's sources would go unnoticed.
            let names = self
                .components
                .iter()
                .map(String::as_str)
                .chain([SourceInfo::NAME]);
            settings = settings.components(names);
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
    let record = args
        .record
        .as_deref()
        .map(|path| RecordingFile::create(path, args.overwrite));
    let mut record = record.transpose()?;
    let dump = args
        .dump
        .as_deref()
        .map(|path| Dump::create(path, args.record.as_deref()));
    let mut dump = dump.transpose()?;
    let udp = args
        .server_key
        .into_iter()
        .fold(UdpSettings::default(), UdpSettings::pin);
    let client =
        UdpClient::connect_with(&args.address, Protocol::builder().build()?, settings, udp)?;
    let mut observer = Observer::new(client);
    interrupt::catch()?;
    let mut inspector = None;
    let outcome = observe(
        args,
        (&mut observer, &mut inspector),
        dump.as_mut(),
        record.as_mut(),
    );
    observer.client.shutdown(&observer.world, SHUTDOWN_TIMEOUT);
    // What was recorded is kept, however the connection ended.
    let finished = record.map_or(Ok(()), |record| {
        record.finish(|recorder| recorder.finish(&observer.client))
    });
    let outcome = outcome.and(finished);
    inspector
        .into_iter()
        .for_each(|inspector| inspector.finish(&outcome));
    outcome?;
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

fn observe(
    args: &Args,
    (observer, inspector): (&mut Observer, &mut Option<Inspector>),
    mut dump: Option<&mut Dump>,
    mut record: Option<&mut RecordingFile>,
) -> anyhow::Result<()> {
    let (mut extractor, mut granted) = (None, None);
    while !observer.holds_last_tick() && !interrupt::is_requested() {
        let whole = match observer.next_tick() {
            // A user's own server has no last tick: its source ends when it stops.
            Err(error)
                if error.downcast_ref() == Some(&DisconnectReason::ServerStopped)
                    && !SourceInfo::is_in(&observer.client)
                    && observer.newest.is_some() =>
            {
                break;
            }
            whole => whole.with_context(|| format!("watching {}", args.address))?,
        };
        let client = &observer.client;
        // The protocol comes with the server's approval.
        if extractor.is_none() && client.connection().is_some() {
            check_components(args, client)?;
            extractor = Some(PositionExtractor::new(
                client.protocol(),
                args.position.as_deref(),
            )?);
            let start = |address| {
                Inspector::start((address, &args.access), &args.address, args.dump.as_deref())
            };
            *inspector = args.web.as_deref().map(start).transpose()?;
        }
        if let Some(grant) = client
            .granted()
            .filter(|grant| granted.replace(grant.range) != Some(grant.range))
        {
            warn_of_cut_view(args.view, grant);
        }
        let is_first = whole.is_some() && observer.whole_ticks == 1;
        if is_first && args.view.is_some() && client.entities().next().is_none() {
            log!("warning: the view is empty so far");
        }
        if let Some((whole, extractor)) = whole.zip(extractor.as_ref()) {
            record.as_mut().map_or(Ok(()), |record| {
                record.write(|recorder| recorder.record(client))
            })?;
            dump.as_mut()
                .map_or(Ok(()), |dump| dump.write(client, extractor, whole.tick))?;
        }
        if let Some((inspector, extractor)) = inspector.as_mut().zip(extractor.as_ref()) {
            inspector.serve(Subject::Live(client), extractor, Duration::ZERO);
        }
        if whole.is_none() {
            observer.client.wait(WAKE_INTERVAL);
        }
    }
    Ok(())
}

fn check_components(args: &Args, client: &Client) -> anyhow::Result<()> {
    let protocol = client.protocol();
    let Some(unknown) = args
        .components
        .iter()
        .find(|name| protocol.component_named(name).is_none())
    else {
        return Ok(());
    };
    let known = Vec::from_iter(
        protocol
            .components()
            .iter()
            .map(|info| info.name().escape_debug().to_string()),
    );
    Err(bad_input(anyhow!(
        "--components: the server has no `{unknown}`; it has {}",
        known.join(", ")
    )))
}

fn warn_of_cut_view(asked: Option<View>, grant: &Grant) {
    let range = grant.range;
    match asked {
        Some(View { radius, .. }) if range < radius => {
            log!("warning: the server cuts the view's radius from {radius} to {range}")
        }
        Some(_) if range.is_infinite() => log!(
            "warning: the server does not limit what is seen by distance, so --view has no effect"
        ),
        None if range == 0.0 => log!(
            "warning: the view is empty, as the server shows an entity with a position only from nearby; ask with --view X,Y,RADIUS"
        ),
        None if range.is_finite() => {
            log!("warning: the server limits the view to a radius of {range}")
        }
        _ => {}
    }
}
