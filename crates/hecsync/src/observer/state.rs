//! All that an observer's snapshots depend on, apart from the frame and its link.

use std::ops::Deref;
use std::sync::Arc;

use super::coverage::Coverage;
use super::in_flight::InFlight;
use super::join::Join;
use super::retained::Retained;
use super::schedule::Schedule;
use super::view::Views;
use crate::capture::{Capture, Needs};
use crate::ids::FrameNumber;
use crate::link::Link;

#[derive(Debug, Default, Clone)]
pub(super) struct ViewState {
    pub coverage: Coverage,
    pub views: Views,
    pub in_flight: InFlight,
    pub retained: Retained,
    pub schedule: Schedule,
    pub join: Join,
    /// Whether the last frame ran out of room.
    pub starved: bool,
    /// Observers that are close in this order read the same blocks, or the same versions of them.
    pub rank: u64,
}

impl ViewState {
    pub fn has_pending(&self) -> bool {
        !self.views.pending.is_empty() || !self.retained.is_empty()
    }

    /// An observer's state leaves the cache between frames, and is read in no order.
    pub fn prefetch(&self) {
        self.views.prefetch();
        self.in_flight.prefetch();
        self.retained.prefetch();
    }

    /// Takes in acknowledgements and losses.
    pub fn settle(&mut self, outcomes: &[(u64, bool)], link: &Link, frame: FrameNumber) {
        (self.in_flight).settle(outcomes, (&mut self.views, &mut self.retained), frame);
        (self.in_flight).settle_bulk(link, (&mut self.views, &mut self.retained), frame);
    }

    /// Names the old versions that it needs.
    pub fn report(&self, capture: &Capture, needs: &mut Needs) {
        if !capture.blocks.changed().is_empty() {
            self.views.report(capture, needs);
            self.in_flight.report(&self.views, capture, needs);
        }
    }

    /// Whether nothing in it belongs to one link or one position.
    pub fn is_shareable(&self) -> bool {
        !self.starved
            && self.join.is_complete()
            && !self.in_flight.has_bulk()
            && !self.retained.has_calls()
    }

    /// Whether observers of the same membership that have the two would be sent the same.
    pub fn equals(&self, other: &Self) -> bool {
        self.retained.is_empty()
            && other.retained.is_empty()
            && self.in_flight.equals(&other.in_flight)
            && self
                .views
                .equals(&other.views, self.in_flight.oldest_frame())
    }
}

/// An observer's state, which the others of its cohort may hold too.
#[derive(Debug, Clone)]
pub(super) struct SharedState(Option<Arc<ViewState>>);

impl Default for SharedState {
    fn default() -> Self {
        Self(Some(Arc::default()))
    }
}

impl SharedState {
    /// The same for all that share it.
    pub fn identity(&self) -> usize {
        std::ptr::from_ref::<ViewState>(self).addr()
    }

    pub fn holders(&self) -> usize {
        self.0.as_ref().map_or(1, Arc::strong_count)
    }

    /// The state for this holder alone to change: a copy if others hold it too.
    pub fn make_mut(&mut self) -> &mut ViewState {
        Arc::make_mut(self.0.as_mut().expect("a frame gives each state back"))
    }

    /// Takes it for the length of a frame's stages.
    pub fn take(&mut self) -> Self {
        Self(self.0.take())
    }
}

impl Deref for SharedState {
    type Target = ViewState;

    fn deref(&self) -> &ViewState {
        self.0.as_ref().expect("a frame gives each state back")
    }
}
