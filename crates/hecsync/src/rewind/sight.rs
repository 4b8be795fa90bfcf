//! What one client had on screen: at which time, and which slots.

use std::collections::VecDeque;
use std::time::Duration;

use crate::bits::ones;
use crate::capture::Place;
use crate::ids::Tick;
use crate::prediction::Claim;

/// What a usual draw delay, and the wait for a tick, add to the round trip.
const USUAL_TICKS: f64 = 3.0;
/// How far a claim may be from what is expected: the larger of these.
const TOLERANCE_SECONDS: f64 = 0.2;
const TOLERANCE_TICKS: f64 = 3.0;
/// A claim is rounded, so less than this is no difference.
const RESOLUTION: f64 = 0.01;

/// A time in the past of the tick that was stepped last.
#[derive(Debug, Clone, Copy)]
pub(super) struct ViewTime {
    pub tick: Tick,
    /// In ticks. It is at least one, as `tick` itself is not stored yet.
    pub behind: f64,
    cap: f64,
    pub is_clamped: bool,
}

impl ViewTime {
    /// The time that is `claimed` ticks behind, as far as the cap allows.
    pub fn named(self, claimed: f64) -> Self {
        self.limited(claimed, claimed)
    }

    fn limited(self, claimed: f64, allowed: f64) -> Self {
        let behind = allowed.min(self.cap).max(1.0);
        let is_kept = (behind - claimed).abs() < RESOLUTION;
        Self {
            behind,
            is_clamped: !is_kept,
            ..self
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Sight {
    time: Option<ViewTime>,
    /// For each recent tick, the blocks in view in order, with their slots. A node of a cluster
    /// has none.
    views: VecDeque<(Tick, Vec<(u32, u64)>)>,
}

impl Sight {
    pub(super) fn time(&self) -> Option<ViewTime> {
        self.time
    }

    /// Judges what the input of `tick` claims. Without an input, the view keeps its distance.
    pub fn set_time(
        &mut self,
        tick: Tick,
        claim: Option<Claim>,
        round_trip: Option<Duration>,
        (tick_rate, cap): (f64, Duration),
    ) {
        let Some(Claim { behind, waited }) = claim else {
            return self.time.iter_mut().for_each(|time| time.tick = tick);
        };
        let expected =
            round_trip.map(|time| time.as_secs_f64() * tick_rate + waited as f64 + USUAL_TICKS);
        let tolerance = TOLERANCE_TICKS.max(TOLERANCE_SECONDS * tick_rate);
        // A client that does not interpolate draws the newest tick that it has.
        let claimed = behind
            .or(expected.map(|expected| expected - USUAL_TICKS + 1.0))
            .unwrap_or(1.0);
        let near = expected.map_or(claimed, |expected| {
            claimed.clamp(expected - tolerance, expected + tolerance)
        });
        let onward = self.time.map_or(near, |last| {
            near.min(last.behind + tick.since(last.tick) as f64)
        });
        let time = ViewTime {
            tick,
            behind: 1.0,
            cap: cap.as_secs_f64() * tick_rate,
            is_clamped: false,
        };
        self.time = Some(time.limited(claimed, onward));
    }

    /// Keeps what is in view at `tick`, and at those before it, `kept` in all.
    pub fn record(&mut self, tick: Tick, views: impl Iterator<Item = (u32, u64)>, kept: usize) {
        let spare = self
            .views
            .drain(..(self.views.len() + 1).saturating_sub(kept))
            .next_back();
        let mut list = spare.map(|(_, list)| list).unwrap_or_default();
        list.clear();
        list.extend(views);
        list.sort_unstable();
        self.views.push_back((tick, list));
    }

    /// Nothing stands for all slots.
    fn views_at(&self, tick: Tick) -> Option<&[(u32, u64)]> {
        let found = self.views.iter().rfind(|(then, _)| *then == tick);
        (!self.views.is_empty()).then(|| found.map_or(&[][..], |(_, views)| views))
    }

    pub(super) fn saw(&self, tick: Tick, place: Place) -> bool {
        self.views_at(tick).is_none_or(|views| {
            let found = views.binary_search_by_key(&place.block(), |&(block, _)| block);
            found.is_ok_and(|index| views[index].1 & place.bit() != 0)
        })
    }

    /// The slots that were in view at `tick`, if that is known.
    pub(super) fn places(&self, tick: Tick) -> Option<impl Iterator<Item = Place>> {
        let views = self.views_at(tick)?.iter();
        Some(views.flat_map(|&(block, slots)| ones(slots).map(move |slot| Place::new(block, slot))))
    }
}
