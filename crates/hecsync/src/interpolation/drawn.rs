//! One component of one entity as it is drawn, from whichever source has the say.

use std::ops::Deref;

use hecs::Entity;

use super::Interpolate;
use super::smoothing::Smoothing;
use super::track::{Frame, Observation, Track};
use super::write_clock::WriteClock;
use crate::schema::NetId;
use crate::snapshot::WriteTime;

/// What the server has said of the component.
#[derive(Debug, Clone, Copy)]
pub(super) struct Confirmed {
    pub tick: f64,
    pub parent: Option<NetId>,
    pub written: Option<WriteTime>,
    /// Whether nothing more will be heard of it.
    pub is_last: bool,
}

/// Its predicted path in this frame and in the last, and how far ahead of the drawn tick that is.
pub(super) struct Prediction<T> {
    pub now: T,
    pub before: Option<T>,
    pub lead: f64,
}

/// What to draw for a replica's `T`, to which it dereferences. An
/// [`Interpolator`](super::Interpolator) puts it beside the `T`, and leaves that alone.
#[derive(Debug)]
pub struct Drawn<T> {
    value: T,
    extrapolated: bool,
    tick: f64,
    /// The parent that the value is relative to, and its replica.
    parent: (Option<NetId>, Option<Entity>),
    /// The serial number of its client.
    pub(super) client: u64,
    track: Track<T>,
    /// What few entities need.
    extra: Option<Box<Extra<T>>>,
}

#[derive(Debug)]
struct Extra<T> {
    writes: Option<WriteClock>,
    smoothing: Option<Smoothing<T>>,
    /// While it is predicted, how far ahead it was drawn.
    lead: Option<f64>,
}

fn extra<T>(extra: &mut Option<Box<Extra<T>>>) -> &mut Extra<T> {
    extra.get_or_insert_with(|| {
        Box::new(Extra {
            writes: None,
            smoothing: None,
            lead: None,
        })
    })
}

impl<T> Drawn<T> {
    /// Whether the value is a guess beyond the entity's newest snapshot.
    pub fn is_extrapolated(&self) -> bool {
        self.extrapolated
    }

    /// The server's tick that the value is of. That is the clock's
    /// [`draw_tick`](crate::Clock::draw_tick), unless the entity is predicted, waits for an update,
    /// or has a lag of its own.
    pub fn tick(&self) -> f64 {
        self.tick
    }

    /// The parent that the entity had at that tick, if it is in the world. Without a
    /// [drawn timeline](crate::ClientSettings::drawn_timeline), that is
    /// [`Client::parent`](crate::Client::parent).
    pub fn parent(&self) -> Option<Entity> {
        self.parent.1
    }
}

impl<T> Deref for Drawn<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Interpolate> Drawn<T> {
    /// At `value`, with no past.
    pub(super) fn new(client: u64, value: &T, known: Confirmed) -> Self {
        Self {
            value: value.clone(),
            extrapolated: false,
            tick: known.tick,
            parent: (known.parent, None),
            client,
            track: Track::new(known.tick, value.clone(), known.parent),
            extra: None,
        }
    }

    pub(super) fn first_tick(&self) -> f64 {
        self.track.first_tick()
    }

    /// The parent of the newest value that it knows.
    pub(super) fn newest_parent(&self) -> Option<NetId> {
        self.track.newest().2
    }

    /// Ends a frame. `find` gives the replica of its parent, given the last frame's.
    pub(super) fn finish(
        &mut self,
        origin: u64,
        find: impl FnOnce(NetId, Option<Entity>) -> Option<Entity>,
    ) {
        self.tick += origin as f64;
        self.parent.1 = self.parent.0.and_then(|id| find(id, self.parent.1));
    }

    /// Follows the server's values. `decay` is the share of an offset that this frame keeps.
    pub(super) fn interpolate(&mut self, value: &T, known: Confirmed, frame: &Frame, decay: f64) {
        let lead = self.extra.as_mut().and_then(|extra| extra.lead.take());
        if lead.is_some() {
            self.track = Track::new(known.tick, value.clone(), known.parent);
        }
        self.observe(value, known, frame);
        let point = self.track.draw(frame);
        let cushion = self
            .extra
            .as_ref()
            .and_then(|extra| extra.writes)
            .map_or(0.0, |writes| writes.cushion());
        (self.extrapolated, self.tick) = (point.is_guess, self.track.drawn_tick() - cushion);
        let is_same_space = self.set_parent(point.parent);
        let smoothing = self.extra.as_mut().and_then(|extra| {
            extra
                .smoothing
                .take_if(|smoothing| !is_same_space || lead.is_none() && smoothing.is_done());
            extra.smoothing.as_mut()
        });
        self.value = match smoothing {
            Some(smoothing) => {
                lead.inspect(|&lead| smoothing.correct(point.value.clone(), lead.max(1.0)));
                smoothing.draw(point.value, &self.value, decay)
            }
            None => point.value,
        };
    }

    fn observe(&mut self, value: &T, known: Confirmed, frame: &Frame) {
        let (tick, parent, rested_until) = (known.tick, known.parent, frame.rested_until);
        let mut seen = Observation {
            tick,
            value,
            parent,
            rested_until,
            may_extrapolate: !known.is_last,
        };
        if let Some(time) = known.written {
            let writes = &mut extra(&mut self.extra).writes;
            let is_first = writes.is_none();
            let writes = writes.get_or_insert(WriteClock::new(time, tick));
            let (newest, held, _) = self.track.newest();
            (seen.tick, seen.rested_until) = match writes.observe(time, tick, frame) {
                Some(rested_until) => (writes.placed(), rested_until),
                None if is_first => (writes.placed(), writes.placed() - 1.0),
                None if held == value && self.newest_parent() == parent => return,
                // The server has assigned it.
                None => (tick.max(newest + 1.0), tick - 1.0),
            };
            // An owner that stops says nothing more.
            seen.may_extrapolate = false;
        } else if let Some(extra) = &mut self.extra {
            extra.writes = None;
        }
        self.track.observe(seen, &self.value, frame);
    }

    /// Follows the predicted values.
    pub(super) fn predict(
        &mut self,
        path: Prediction<T>,
        known: Confirmed,
        frame: &Frame,
        decay: f64,
    ) {
        let is_same_space = self.set_parent(known.parent);
        let Extra {
            smoothing,
            lead,
            writes,
        } = extra(&mut self.extra);
        let was_predicted = lead.replace(path.lead).is_some();
        if !was_predicted || !is_same_space {
            let shown = if is_same_space {
                &self.value
            } else {
                &path.now
            };
            (*smoothing, *writes) = (Some(Smoothing::new(shown.clone())), None);
        }
        let before = path
            .before
            .filter(|_| was_predicted && is_same_space)
            .unwrap_or_else(|| path.now.clone());
        if let Some(smoothing) = smoothing {
            smoothing.correct(
                before,
                if was_predicted {
                    1.0
                } else {
                    path.lead.max(1.0)
                },
            );
            self.value = smoothing.draw(path.now, &self.value, decay);
        }
        self.track = Track::new(known.tick, self.value.clone(), known.parent);
        (self.extrapolated, self.tick) = (false, frame.tick + path.lead);
    }

    /// Returns whether it is the one that it was.
    fn set_parent(&mut self, parent: Option<NetId>) -> bool {
        let is_same = self.parent.0 == parent;
        if !is_same {
            self.parent = (parent, None);
        }
        is_same
    }
}
