//! `hecsync play`

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use hecsync::RecordingError;

use crate::{
    dump::{self, Dump},
    inspector::{Control, Inspector, Timeline},
    interrupt,
    position::PositionExtractor,
    recorded::{Recorded, Selection},
    values,
};

/// The longest that the page's loop goes without a look at Ctrl-C.
const WAKE_INTERVAL: Duration = Duration::from_millis(50);
/// A longer gap between two recorded ticks is shown as this long.
const MAX_GAP: Duration = Duration::from_secs(2);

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
            Inspector::start(address, &title, args.dump.as_deref())?,
            &extractor,
        );
    }
    Ok(())
}

/// Plays at the recorded rate, as the page directs. Damage stops it and is shown there.
fn show(recorded: &mut Recorded<'_>, inspector: Inspector, extractor: &PositionExtractor) {
    let ticks = recorded.playback.ticks().unwrap_or(0..=0);
    let mut timeline = Timeline {
        first: *ticks.start(),
        last: recorded.last_tick(),
        playing: false,
        speed: None,
        problem: None,
    };
    let mut due = Instant::now();
    while !interrupt::is_requested() {
        let wait = if timeline.playing {
            due.saturating_duration_since(Instant::now())
        } else {
            Duration::MAX
        };
        let control = inspector.serve(
            recorded.playback.client(),
            extractor,
            Some(&timeline),
            wait.min(WAKE_INTERVAL),
        );
        let target = match control {
            Some(Control::Seek(tick)) => Some(tick.min(timeline.last)),
            Some(Control::Play(speed)) => {
                (timeline.playing, timeline.speed, due) = (true, Some(speed), Instant::now());
                (recorded.tick() >= Some(timeline.last)).then_some(timeline.first)
            }
            Some(Control::Pause) => {
                timeline.playing = false;
                None
            }
            None => None,
        };
        let moved = match target {
            Some(tick) => recorded
                .playback
                .seek(tick, &mut recorded.world)
                .map(|_| true),
            None if timeline.playing && Instant::now() >= due => {
                step(recorded, &mut due, timeline.speed.unwrap_or(1.0))
            }
            None => continue,
        };
        timeline.playing &= matches!(moved, Ok(true));
        timeline.problem = moved.err().map(|error| error.to_string());
        timeline
            .problem
            .iter()
            .for_each(|problem| log!("warning: {problem}"));
    }
}

/// Plays the next tick, and sets when the one after it is `due`.
fn step(
    recorded: &mut Recorded<'_>,
    due: &mut Instant,
    speed: f64,
) -> Result<bool, RecordingError> {
    let before = recorded.tick().unwrap_or(0);
    let has_moved = before < recorded.last_tick()
        && recorded.playback.next_tick(&mut recorded.world)?.is_some();
    let ticks = recorded.tick().unwrap_or(0).saturating_sub(before) as f64;
    let gap = Duration::try_from_secs_f64(ticks / recorded.playback.client().tick_rate() / speed);
    let gap = gap.map_or(MAX_GAP, |gap| gap.min(MAX_GAP));
    // After a stall it goes on from now, in place of racing to catch up.
    *due = if due.elapsed() > WAKE_INTERVAL {
        Instant::now()
    } else {
        *due + gap
    };
    Ok(has_moved)
}
