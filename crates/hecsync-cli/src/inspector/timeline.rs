//! A recording's playback, as the page sees and steers it.

use std::time::{Duration, Instant};

use hecsync::RecordingError;
use serde_json::{Value as Json, json};

use super::frame;
use crate::{position::PositionExtractor, recorded::Recorded};

/// A longer gap between two recorded ticks is shown as this long.
const MAX_GAP: Duration = Duration::from_secs(2);
/// After a longer stall it goes on from now, in place of racing to catch up.
const MAX_CATCH_UP: Duration = Duration::from_millis(50);
/// The page tells what moves from the positions this many ticks before. `colours.js` has the first too.
const EARLIER_TICKS: [u64; 2] = [12, 1];

/// What the page asks of a recording's playback.
#[derive(Clone, Copy)]
pub enum Control {
    Seek(u64),
    /// At this multiple of the recorded rate.
    Play(f64),
    /// The same, without starting to play.
    Speed(f64),
    Pause,
}

/// Where a recording's playback is.
pub struct Timeline {
    first: u64,
    last: u64,
    /// When the next tick is, while it plays.
    due: Option<Instant>,
    /// `None` until the first page starts the playback, so that no tick goes by unseen.
    speed: Option<f64>,
    problem: Option<String>,
    /// How often it has jumped or stopped, and the frames that lead up to where it last did.
    jumps: u64,
    earlier: Vec<Vec<u8>>,
}

impl Timeline {
    pub fn new(recorded: &Recorded<'_>) -> Self {
        Self {
            first: recorded.playback.ticks().map_or(0, |ticks| *ticks.start()),
            last: recorded.last_tick(),
            due: None,
            speed: None,
            problem: None,
            jumps: 0,
            earlier: Vec::new(),
        }
    }

    pub fn time_until_tick(&self) -> Option<Duration> {
        Some(self.due?.saturating_duration_since(Instant::now()))
    }

    pub(super) fn earlier(&self, index: usize) -> Option<&[u8]> {
        self.earlier.get(index).map(Vec::as_slice)
    }

    pub(super) fn to_json(&self) -> Json {
        let Self {
            first,
            last,
            speed,
            problem,
            jumps,
            ..
        } = self;
        let (playing, earlier) = (self.due.is_some(), self.earlier.len());
        json!({ "first": first, "last": last, "playing": playing, "speed": speed, "problem": problem, "jumps": jumps, "earlier": earlier })
    }

    /// Does what the page asks, or else plays the tick that is due. Damage stops it, and is shown.
    pub fn advance(
        &mut self,
        control: Option<Control>,
        recorded: &mut Recorded<'_>,
        extractor: &PositionExtractor,
    ) {
        let (tick, is_due) = (
            recorded.tick().unwrap_or(self.first),
            self.time_until_tick() == Some(Duration::ZERO),
        );
        let target = match control {
            Some(Control::Seek(tick)) => tick.min(self.last),
            Some(Control::Play(speed)) => {
                (self.due, self.speed) = (Some(Instant::now()), Some(speed));
                if tick < self.last {
                    return;
                }
                self.first
            }
            Some(Control::Speed(speed)) => return self.speed = Some(speed),
            None if !is_due => return,
            None if tick < self.last => match self.step(recorded, tick) {
                Ok(true) => return self.problem = None,
                outcome => {
                    self.due = None;
                    return self.note(outcome);
                }
            },
            Some(Control::Pause) | None => {
                self.due = None;
                tick
            }
        };
        let outcome = self.jump(recorded, extractor, target);
        self.note(outcome);
    }

    fn note<T>(&mut self, outcome: Result<T, RecordingError>) {
        self.problem = outcome.err().map(|error| error.to_string());
        if let Some(problem) = &self.problem {
            self.due = None;
            log!("warning: {problem}");
        }
    }

    fn jump(
        &mut self,
        recorded: &mut Recorded<'_>,
        extractor: &PositionExtractor,
        tick: u64,
    ) -> Result<(), RecordingError> {
        let Recorded {
            playback, world, ..
        } = recorded;
        self.jumps += 1;
        self.earlier.clear();
        for back in EARLIER_TICKS {
            let mut is_read = playback.seek(tick.saturating_sub(back), world).is_ok();
            // Nothing is before the first tick, so the one after it stands in.
            if tick <= self.first {
                is_read &= playback.next_tick(world).is_ok();
            }
            if is_read {
                self.earlier
                    .push(frame::positions(playback.client(), extractor));
            }
        }
        playback.seek(tick, world).map(drop)
    }

    /// Plays the tick after `before`, and sets when the next is due.
    fn step(&mut self, recorded: &mut Recorded<'_>, before: u64) -> Result<bool, RecordingError> {
        let has_moved = recorded.playback.next_tick(&mut recorded.world)?.is_some();
        let ticks = recorded.tick().unwrap_or(0).saturating_sub(before) as f64;
        let rate = recorded.playback.client().tick_rate() * self.speed.unwrap_or(1.0);
        let gap = Duration::try_from_secs_f64(ticks / rate).map_or(MAX_GAP, |gap| gap.min(MAX_GAP));
        self.due = self.due.map(|due| {
            if due.elapsed() > MAX_CATCH_UP {
                Instant::now()
            } else {
                due + gap
            }
        });
        Ok(has_moved)
    }
}
