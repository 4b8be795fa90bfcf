//! The server's time, tick number and tick rate, and when a frame is due between ticks.

use std::time::Duration;

use super::settings::ServerSettings;
use crate::error::Error;
use crate::ids::Tick;
use crate::observer::FrameKind;
use crate::wire::TickSchedule;

/// Idle frames run at the tick rate, kept within these intervals.
pub(super) const MIN_IDLE_INTERVAL: Duration = Duration::from_millis(10);
const MAX_IDLE_INTERVAL: Duration = Duration::from_millis(100);

/// Between slow ticks, a frame's packing goes on at this interval, so that it follows the rate.
const RESUME_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Timeline {
    /// The time that the caller gave last.
    pub now: Duration,
    /// The number of the last tick.
    pub tick: Tick,
    schedule: TickSchedule,
    running: bool,
    has_ticked: bool,
    /// Whether the step function has run since the last tick.
    has_stepped: bool,
    /// When the last tick ran or, before the first, when `receive` was first called.
    last_tick: Option<Duration>,
    last_frame: Option<Duration>,
    last_resumed: Duration,
    /// The ticks of the last frame but one, and of the last.
    frame_ticks: [Tick; 2],
}

impl Timeline {
    pub(super) fn new(settings: &ServerSettings) -> Self {
        Self {
            now: Duration::ZERO,
            tick: Tick(settings.first_number),
            schedule: TickSchedule::running(settings.tick_rate),
            running: true,
            has_ticked: false,
            has_stepped: false,
            last_tick: None,
            last_frame: None,
            last_resumed: Duration::ZERO,
            frame_ticks: [Tick(settings.first_number); 2],
        }
    }

    /// Whether any tick has run.
    pub fn has_ticked(&self) -> bool {
        self.has_ticked
    }

    /// The first tick whose inputs have not been used.
    pub(super) fn next_step(&self) -> Tick {
        self.tick.offset(1 + i64::from(self.has_stepped))
    }

    /// The tick to step, unless that is done or no ticks run.
    pub(super) fn begin_step(&mut self) -> Option<Tick> {
        let is_due = self.running
            && !self.schedule.paused
            && !std::mem::replace(&mut self.has_stepped, true);
        is_due.then(|| self.tick.offset(1))
    }

    /// Goes on from a checkpoint's tick.
    pub(super) fn resume_at(&mut self, tick: Tick) {
        (self.tick, self.frame_ticks) = (tick, [tick; 2]);
    }

    pub fn schedule(&self) -> TickSchedule {
        self.schedule
    }

    /// Returns whether it changed, so that clients must be told.
    pub(super) fn set_schedule(&mut self, schedule: TickSchedule) -> bool {
        std::mem::replace(&mut self.schedule, schedule) != schedule
    }

    pub fn check_running(&self) -> Result<(), Error> {
        self.running.then_some(()).ok_or(Error::NotListening)
    }

    pub(super) fn stop(&mut self) {
        self.running = false;
    }

    pub(super) fn begin_frame(&mut self, kind: FrameKind) {
        (self.last_frame, self.last_resumed) = (Some(self.now), self.now);
        self.frame_ticks = [self.frame_ticks[1], self.tick];
        if kind == FrameKind::Tick {
            (self.last_tick, self.has_ticked, self.has_stepped) = (Some(self.now), true, false);
        }
    }

    pub(super) fn previous_tick(&self) -> Tick {
        self.frame_ticks[0]
    }

    /// Whether the last frame's sending should go on now. Just before a tick it should not, as
    /// that would spend the tick's bytes on older state.
    pub(super) fn takes_resume(&mut self) -> bool {
        let period = Duration::from_secs_f64(1.0 / self.schedule.tick_rate);
        let since = |then| self.now.saturating_sub(then);
        let is_due = period > RESUME_INTERVAL * 3
            && since(self.last_resumed) >= RESUME_INTERVAL
            && (self.last_tick).is_some_and(|then| since(then) + RESUME_INTERVAL / 2 <= period);
        if is_due {
            self.last_resumed = self.now;
        }
        is_due
    }

    /// Whether ticks have stopped, and the last frame was long enough ago for an idle one.
    pub fn is_idle(&mut self) -> bool {
        let last_tick = *self.last_tick.get_or_insert(self.now);
        let period = Duration::from_secs_f64(1.0 / self.schedule.tick_rate);
        let interval = period.clamp(MIN_IDLE_INTERVAL, MAX_IDLE_INTERVAL);
        (self.schedule.paused || self.now.saturating_sub(last_tick) >= period * 2)
            && (self.last_frame).is_none_or(|then| self.now.saturating_sub(then) >= interval)
    }
}
