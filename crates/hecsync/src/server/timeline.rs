//! The server's time, tick number and tick rate, and when a frame is due between ticks.

use std::time::Duration;

use super::settings::ServerSettings;
use crate::error::Error;
use crate::ids::Tick;
use crate::observer::FrameKind;
use crate::wire::TickSchedule;

/// Idle frames run at the tick rate, kept within these intervals.
const MIN_IDLE_INTERVAL: Duration = Duration::from_millis(10);
const MAX_IDLE_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Timeline {
    /// The time that the caller gave last.
    pub now: Duration,
    /// The number of the last tick.
    pub tick: Tick,
    schedule: TickSchedule,
    running: bool,
    /// When the last tick ran or, before the first, when `receive` was first called.
    last_tick: Option<Duration>,
    last_frame: Option<Duration>,
}

impl Timeline {
    pub(super) fn new(settings: &ServerSettings) -> Self {
        Self {
            now: Duration::ZERO,
            tick: Tick(settings.first_number),
            schedule: TickSchedule::running(settings.tick_rate),
            running: true,
            last_tick: None,
            last_frame: None,
        }
    }

    pub fn schedule(&self) -> TickSchedule {
        self.schedule
    }

    /// Returns whether it changed, so that clients must be told.
    pub(super) fn set_schedule(&mut self, schedule: TickSchedule) -> bool {
        std::mem::replace(&mut self.schedule, schedule) != schedule
    }

    pub(super) fn check_running(&self) -> Result<(), Error> {
        self.running.then_some(()).ok_or(Error::NotListening)
    }

    pub(super) fn stop(&mut self) {
        self.running = false;
    }

    pub(super) fn begin_frame(&mut self, kind: FrameKind) {
        self.last_frame = Some(self.now);
        if kind == FrameKind::Tick {
            self.last_tick = Some(self.now);
        }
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
