//! A recording as `play` and `export` read it: the ticks that their flags select.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use hecsync::{Client, Playback, PlaybackSettings, RecordingError, hecs::World};

use crate::{failure::bad_input, interrupt};

#[derive(clap::Args)]
pub struct Selection {
    /// What `serve --record`, `watch --record` or the library's `Recorder` wrote
    #[arg(value_name = "FILE")]
    pub file: PathBuf,
    /// Start at this tick
    #[arg(long, value_name = "TICK")]
    from: Option<u64>,
    /// End with this tick
    #[arg(long, value_name = "TICK")]
    pub to: Option<u64>,
    /// Write one tick in N, counted from the first that is written
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    every: u64,
}

pub struct Recorded<'a> {
    selection: &'a Selection,
    pub playback: Playback<File>,
    pub world: World,
}

fn unreadable(path: &Path, error: RecordingError) -> anyhow::Error {
    bad_input(anyhow!("{}: {error}", path.display()))
}

impl Selection {
    /// Opens the file at the first tick that is selected, and warns of how it ends.
    pub fn open(&self) -> anyhow::Result<Recorded<'_>> {
        if let Some((from, to)) = self.from.zip(self.to).filter(|(from, to)| from > to) {
            return Err(bad_input(anyhow!("--from {from} is after --to {to}")));
        }
        let name = self.file.display();
        let file = File::open(&self.file).with_context(|| format!("cannot open {name}"));
        let playback = Playback::open(file.map_err(bad_input)?, PlaybackSettings::default());
        let playback = playback.map_err(|error| unreadable(&self.file, error))?;
        let (first, last) = playback.ticks().map(|ticks| ticks.into_inner()).unzip();
        match last {
            Some(last) if playback.is_cut_short() => {
                log!("warning: {name} is cut short; it plays up to tick {last}")
            }
            None if playback.is_cut_short() => {
                log!("warning: {name} is cut short before its first tick")
            }
            _ if playback.has_trailing_data() => log!(
                "warning: {name} goes on after the end of its recording, as when two are joined; only the first plays"
            ),
            _ => {}
        }
        let mut recorded = Recorded {
            selection: self,
            playback,
            world: World::new(),
        };
        recorded.rewind()?;
        if let Some((from, last)) = self.from.zip(last).filter(|(from, last)| from > last) {
            return Err(bad_input(anyhow!(
                "--from {from} is after the last tick, {last}"
            )));
        }
        if let Some((to, first)) = self.to.zip(first).filter(|(to, first)| to < first) {
            return Err(bad_input(anyhow!(
                "--to {to} is before the first tick, {first}"
            )));
        }
        Ok(recorded)
    }
}

impl Recorded<'_> {
    pub fn tick(&self) -> Option<u64> {
        self.playback.client().whole_tick()
    }

    /// The last tick that may be selected.
    pub fn last_tick(&self) -> u64 {
        let last = self.playback.ticks().map_or(0, |ticks| *ticks.end());
        last.min(self.selection.to.unwrap_or(last))
    }

    pub fn rewind(&mut self) -> anyhow::Result<()> {
        let sought = (self.playback).seek(self.selection.from.unwrap_or(0), &mut self.world);
        (sought.map(drop)).map_err(|error| unreadable(&self.selection.file, error))
    }

    /// Visits each selected tick, until Ctrl-C. Returns how many there were, and which, in words.
    pub fn for_each(
        &mut self,
        mut visit: impl FnMut(&Client, u64) -> anyhow::Result<()>,
    ) -> anyhow::Result<String> {
        let Selection {
            ref file,
            from,
            to,
            every,
        } = *self.selection;
        let (mut count, mut span, mut due) = (0u64, None::<(u64, u64)>, Some(from.unwrap_or(0)));
        let is_in_range =
            |&tick: &u64| to.is_none_or(|to| tick <= to) && !interrupt::is_requested();
        while let Some(tick) = self.tick().filter(is_in_range) {
            // Edits during a pause repeat a tick, which a table cannot.
            if due.is_some_and(|due| tick >= due) {
                visit(self.playback.client(), tick)?;
                let first = span.map_or(tick, |(first, _)| first);
                (count, span) = (count + 1, Some((first, tick)));
                due = tick.checked_add(every - (tick - first) % every);
            }
            let next = (Some(tick) != to).then(|| self.playback.next_tick(&mut self.world));
            if next
                .transpose()
                .map_err(|error| unreadable(file, error))?
                .flatten()
                .is_none()
            {
                break;
            }
        }
        let span = span.map_or(String::new(), |(first, last)| {
            format!(", from {first} to {last}")
        });
        Ok(format!("{count} ticks{span}"))
    }
}
