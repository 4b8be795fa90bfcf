//! The entities that a client predicts. Silence corrects nothing, so they are sent at each tick.

use std::time::Duration;

use super::frame::{Frame, FrameKind};
use super::view::Views;
use crate::schema::NetId;

/// How long a list holds, which outlasts the loss of a few datagrams.
const LIFETIME: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub(crate) struct Confirmations {
    entities: Vec<NetId>,
    until: Duration,
}

impl Confirmations {
    pub fn set(&mut self, now: Duration, entities: impl Iterator<Item = NetId>) {
        self.entities.clear();
        self.entities.extend(entities);
        self.until = now + LIFETIME;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entities.is_empty()
    }

    /// Has those that are in view sent in this frame.
    pub(super) fn force(&mut self, frame: &Frame<'_>, views: &mut Views) {
        if frame.kind == FrameKind::Tick {
            for place in self
                .entities
                .iter()
                .filter_map(|&id| frame.capture.place(id))
            {
                if views.sees(place) {
                    views.force(place, frame.number());
                }
            }
        }
        if frame.now > self.until {
            self.entities.clear();
        }
    }
}
