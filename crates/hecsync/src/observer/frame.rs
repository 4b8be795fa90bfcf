//! What every observer reads in one frame, and none may change.

use std::time::Duration;

use hecs::World;

use super::call_index::CallIndex;
use super::outgoing::Outgoing;
use crate::capture::Capture;
use crate::ids::{FrameNumber, Tick, Timestamp};
use crate::interest::{Interest, WorldView};
use crate::protocol::Registry;
use crate::simd::InstructionSet;

/// Why a frame runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FrameKind {
    Tick,
    /// No tick has run for a while.
    Idle,
    /// Snapshots are about to stop, for a scene or for good, so no RPC may wait for a later one.
    Flush,
}

#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub now: Duration,
    pub tick: Tick,
    /// The tick of the frame before.
    pub previous_tick: Tick,
    pub capture: &'a Capture,
    pub world: &'a World,
    pub interest: &'a Interest,
    pub registry: &'a Registry,
    pub outgoing: &'a [Outgoing],
    pub calls: &'a CallIndex,
    pub kind: FrameKind,
    /// Whether the capture has read the world in this frame.
    pub has_read: bool,
    pub paused: bool,
    /// Whether the server is loading a scene.
    pub loading: bool,
    /// Whether observers run on several threads.
    pub parallel: bool,
    /// How many connections there are.
    pub observers: usize,
    pub stopwatch: Option<fn() -> Duration>,
    /// Whether to count bits by component.
    pub count_components: bool,
    pub instructions: InstructionSet,
}

impl Frame<'_> {
    pub fn number(&self) -> FrameNumber {
        self.capture.frame
    }

    /// The stopwatch's time, or zero.
    pub fn elapsed(&self) -> Duration {
        self.stopwatch.map_or(Duration::ZERO, |now| now())
    }

    pub fn time(&self) -> Timestamp {
        let (frame, tick) = (self.number(), self.tick);
        Timestamp { frame, tick }
    }

    pub(super) fn previous_time(&self) -> Timestamp {
        let (frame, tick) = (FrameNumber(self.number().0 - 1), self.previous_tick);
        Timestamp { frame, tick }
    }

    pub(super) fn tick_offset(&self) -> u64 {
        self.time().tick_offset()
    }

    /// Whether no tick may follow soon, so that even observers that skip ticks must get this one.
    pub(super) fn may_be_last(&self) -> bool {
        self.kind == FrameKind::Flush || self.paused
    }

    pub(super) fn view(&self) -> WorldView<'_> {
        WorldView {
            is_captured: self.has_read,
            ..WorldView::new(self.world, self.capture, self.interest)
        }
    }
}
