//! `hecsync play`

use std::{
    fs::File,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use hecsync::{Playback, PlaybackSettings, RecordingError, hecs::World};

use crate::{
    dump::{self, Dump},
    failure::bad_input,
    inspector::{Control, Inspector, Timeline},
    interrupt,
    position::PositionExtractor,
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
  hecsync play match.hrec --from 3000 --dump rest.csv
  hecsync play match.hrec --web 127.0.0.1:8080")]
pub struct Args {
    /// What `watch --record` or the library's `Recorder` wrote
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// Start at this tick
    #[arg(long, value_name = "TICK")]
    from: Option<u64>,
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

struct Player<'a> {
    args: &'a Args,
    playback: Playback<File>,
    world: World,
}

fn unreadable(args: &Args, error: RecordingError) -> anyhow::Error {
    bad_input(anyhow!("{}: {error}", args.file.display()))
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let name = args.file.display();
    let file = File::open(&args.file)
        .with_context(|| format!("cannot open {name}"))
        .map_err(bad_input)?;
    let playback = Playback::open(file, PlaybackSettings::default())
        .map_err(|error| unreadable(args, error))?;
    let extractor = PositionExtractor::new(playback.recorded_protocol(), args.position.as_deref())?;
    if playback.is_cut_short() {
        match playback.ticks() {
            Some(ticks) => log!(
                "warning: {name} is cut short; it plays up to tick {}",
                ticks.end()
            ),
            None => log!("warning: {name} is cut short before its first tick"),
        }
    }
    let mut player = Player {
        args,
        playback,
        world: World::new(),
    };
    player.rewind()?;
    if let Some((from, ticks)) = args
        .from
        .zip(player.playback.ticks())
        .filter(|(from, ticks)| from > ticks.end())
    {
        return Err(bad_input(anyhow!(
            "--from {from} is after the last tick, {}",
            ticks.end()
        )));
    }
    interrupt::catch()?;
    if args.dump.is_some() || args.web.is_none() {
        player.play_through(&extractor)?;
    }
    if let Some(address) = args.web.as_ref().filter(|_| !interrupt::is_requested()) {
        player.rewind()?;
        let title = args.file.file_name().unwrap_or_default().to_string_lossy();
        player.show(
            Inspector::start(address, &title, args.dump.as_deref())?,
            &extractor,
        );
    }
    Ok(())
}

impl Player<'_> {
    fn tick(&self) -> Option<u64> {
        self.playback.client().whole_tick()
    }

    fn rewind(&mut self) -> anyhow::Result<()> {
        let sought = self
            .playback
            .seek(self.args.from.unwrap_or(0), &mut self.world);
        sought
            .map(drop)
            .map_err(|error| unreadable(self.args, error))
    }

    fn play_through(&mut self, extractor: &PositionExtractor) -> anyhow::Result<()> {
        let args = self.args;
        let mut dump = args
            .dump
            .as_deref()
            .map(|path| Dump::create(path, Some(&args.file)))
            .transpose()?;
        let (mut count, mut span) = (0u64, None::<(u64, u64)>);
        while let Some(tick) = self.tick().filter(|_| !interrupt::is_requested()) {
            // Edits during a pause repeat a tick, which a trace cannot.
            if Some(tick) >= args.from && span.is_none_or(|(_, last)| tick > last) {
                (count, span) = (
                    count + 1,
                    Some((span.map_or(tick, |(first, _)| first), tick)),
                );
                if let Some(dump) = &mut dump {
                    dump.write(self.playback.client(), extractor, tick)?;
                }
            }
            if self
                .playback
                .next_tick(&mut self.world)
                .map_err(|error| unreadable(args, error))?
                .is_none()
            {
                break;
            }
        }
        let span = span.map_or(String::new(), |(first, last)| {
            format!(", from {first} to {last}")
        });
        Ok(dump::report(
            args.dump.as_deref(),
            &format!("played {count} ticks{span}"),
        )?)
    }

    /// Plays at the recorded rate, as the page directs. Damage stops it and is shown there.
    fn show(&mut self, inspector: Inspector, extractor: &PositionExtractor) {
        let ticks = self.playback.ticks().unwrap_or(0..=0);
        let mut timeline = Timeline {
            first: *ticks.start(),
            last: *ticks.end(),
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
                self.playback.client(),
                extractor,
                Some(&timeline),
                wait.min(WAKE_INTERVAL),
            );
            let target = match control {
                Some(Control::Seek(tick)) => Some(tick),
                Some(Control::Play(speed)) => {
                    (timeline.playing, timeline.speed, due) = (true, Some(speed), Instant::now());
                    (self.tick() == Some(timeline.last)).then_some(timeline.first)
                }
                Some(Control::Pause) => {
                    timeline.playing = false;
                    None
                }
                None => None,
            };
            let moved = match target {
                Some(tick) => self.playback.seek(tick, &mut self.world).map(|_| true),
                None if timeline.playing && Instant::now() >= due => {
                    self.step(&mut due, timeline.speed.unwrap_or(1.0))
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
    fn step(&mut self, due: &mut Instant, speed: f64) -> Result<bool, RecordingError> {
        let before = self.tick().unwrap_or(0);
        let has_moved = self.playback.next_tick(&mut self.world)?.is_some();
        let ticks = self.tick().unwrap_or(0).saturating_sub(before) as f64;
        let gap = Duration::try_from_secs_f64(ticks / self.playback.client().tick_rate() / speed);
        let gap = gap.map_or(MAX_GAP, |gap| gap.min(MAX_GAP));
        // After a stall it goes on from now, in place of racing to catch up.
        *due = if due.elapsed() > WAKE_INTERVAL {
            Instant::now()
        } else {
            *due + gap
        };
        Ok(has_moved)
    }
}
