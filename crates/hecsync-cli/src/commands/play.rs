//! `hecsync play`

use std::{path::PathBuf, time::Duration};

use crate::{
    dump::{self, Dump},
    inspector::{AccessArgs, Inspector, Subject, Timeline},
    interrupt,
    position::PositionExtractor,
    recorded::{Recorded, Selection},
    values,
};

/// The longest that the page's loop goes without a look at Ctrl-C.
const WAKE_INTERVAL: Duration = Duration::from_millis(50);

/// Play a recording back
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hecsync play match.hrec
  hecsync play match.hrec --from 3000 --to 6000 --every 30 --dump rest.csv
  hecsync play match.hrec --web 127.0.0.1:8080")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Write each tick as a clean trace; - is standard output
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// Serve the inspector page, with a time slider, until Ctrl-C
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    web: Option<String>,
    #[command(flatten)]
    access: AccessArgs,
    /// The component to draw and dump, or a path into it, where that is not evident
    #[arg(long, value_name = "COMPONENT")]
    position: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (mut recorded, file) = (args.selection.open()?, &args.selection.file);
    let extractor = PositionExtractor::new(
        recorded.playback.recorded_protocol(),
        args.position.as_deref(),
    )?;
    interrupt::catch()?;
    if args.dump.is_some() || args.web.is_none() {
        let dump = args
            .dump
            .as_deref()
            .map(|path| Dump::create(path, Some(file)));
        let mut dump = dump.transpose()?;
        let ticks = recorded.for_each(|client, tick| match &mut dump {
            Some(dump) => dump.write(client, &extractor, tick),
            None => Ok(()),
        })?;
        dump::report(args.dump.as_deref(), &format!("played {ticks}"))?;
    }
    if let Some(address) = args.web.as_ref().filter(|_| !interrupt::is_requested()) {
        recorded.rewind()?;
        let title = file.file_name().unwrap_or_default().to_string_lossy();
        show(
            &mut recorded,
            Inspector::start((address, &args.access), &title, args.dump.as_deref())?,
            &extractor,
        );
    }
    Ok(())
}

/// Plays at the recorded rate, as the page directs.
fn show(recorded: &mut Recorded<'_>, mut inspector: Inspector, extractor: &PositionExtractor) {
    let mut timeline = Timeline::new(recorded);
    while !interrupt::is_requested() {
        let wait = timeline
            .time_until_tick()
            .map_or(WAKE_INTERVAL, |left| left.min(WAKE_INTERVAL));
        let subject = Subject::Recording(recorded.playback.client(), &timeline);
        let control = inspector.serve(subject, extractor, wait);
        timeline.advance(control, recorded, extractor);
    }
    inspector.finish(&Ok(()));
}
