//! `hecsync serve`

use std::{
    io::{self, Write},
    path::PathBuf,
    time::{Duration, Instant},
};

use hecsync::{
    ServerEvent,
    udp::{ServerKey, UdpServer, UdpSettings},
};

use crate::{
    failure::bad_input,
    feed::{self, Feed, POLL_INTERVAL},
    interrupt, scene,
    source::SourceArgs,
    values,
};

/// How long observers get to receive the last tick after Ctrl-C.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);

/// How long they then get to learn that the server stops.
const FAREWELL: Duration = Duration::from_secs(1);

/// Serve a source to any number of observers
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hecsync serve
  hecsync serve --trace walkers.csv --rate 16 --wait-for 1
  hecsync serve --workload hot --listen 0.0.0.0:7777 --key server.key --token sesame")]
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
    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let source = args.source.open()?;
    let key = match &args.key {
        Some(path) => ServerKey::load_or_create(path).map_err(bad_input)?,
        None => ServerKey::generate()?,
    };
    let public_key = key.public_key();
    let (settings, udp) = (
        feed::settings(Some(args.rate)),
        UdpSettings::default().key(key),
    );
    let server = UdpServer::bind_with(&args.listen, scene::protocol(), settings, udp)?;
    interrupt::catch()?;
    writeln!(io::stdout(), "listening on {}", server.local_addr())?;
    log!("server key {public_key}");

    let mut feed = Feed::new(server, source, Some(args.rate));
    feed.token = args.token.clone();
    while feed.ready_observers() < args.wait_for.into() && !interrupt::is_requested() {
        receive(&mut feed)?;
        feed.server.wait(POLL_INTERVAL);
    }
    let mut ticks = 0u64;
    while !feed.has_ended() && (ticks > 0 || !interrupt::is_requested()) {
        receive(&mut feed)?;
        if interrupt::is_requested() {
            feed.end_soon();
        }
        match feed.wait() {
            Duration::ZERO => {
                let tick = feed.advance()?;
                feed.publish(tick);
                ticks += 1;
            }
            wait => drop(feed.server.wait(wait)),
        }
    }
    if feed.has_ended() {
        see_observers_out(&mut feed)?;
    }
    feed.server.shutdown(&mut feed.world, FAREWELL)?;
    log!("served {ticks} ticks");
    Ok(())
}

fn receive(feed: &mut Feed) -> anyhow::Result<()> {
    for event in feed.receive()? {
        match event {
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
fn see_observers_out(feed: &mut Feed) -> anyhow::Result<()> {
    let mut interrupted = None;
    loop {
        receive(feed)?;
        let is_served = |connection| {
            feed.server
                .connection_stats(connection)
                .is_none_or(|stats| stats.settled)
        };
        let is_out_of_time = interrupt::is_requested()
            && interrupted.get_or_insert_with(Instant::now).elapsed() > INTERRUPT_GRACE;
        if is_out_of_time || feed.server.connections().all(is_served) {
            return Ok(());
        }
        feed.server.wait(POLL_INTERVAL);
    }
}
