//! One observer on the server: what it sees, what it has acknowledged, and what it is sent next.
//!
//! Observers read the shared capture and write only their own state, so they run in parallel.

mod calls;
mod chunk;
mod frame;
mod in_flight;
mod join;
mod outgoing;
mod pack;
mod retained;
mod schedule;
mod view;
mod visibility_cache;
mod visible;

use std::collections::VecDeque;

use hecs::Entity;
use rustc_hash::FxHashMap;

pub(crate) use frame::{Frame, FrameKind};
pub(crate) use outgoing::{CalledEntity, Envelope, FinalState, Outgoing, RpcCall};

use crate::bits::BitWriter;
use crate::capture::{Capture, Place};
use crate::delivery::Delivery;
use crate::ids::{ConnectionId, FrameNumber, Tick};
use crate::interest::{ViewerState, Viewpoint};
use crate::link::Link;
use crate::schema::NetId;
use calls::PriorSight;
use chunk::PackStats;
use in_flight::InFlight;
use join::Join;
use retained::Retained;
use schedule::Schedule;
use view::Views;
use visibility_cache::VisibilityCache;

pub(crate) struct Observer {
    pub connection: ConnectionId,
    pub delivery: Delivery,
    pub spectator: bool,
    /// A spectator's components, unless it takes all.
    subset: Option<Vec<usize>>,
    /// Whether it is sent RPCs and snapshots.
    pub ready: bool,
    /// Whether it, or the server, is loading a scene.
    pub loading: bool,
    pub viewpoints: Vec<Viewpoint>,
    pub player: Option<Entity>,
    /// The entities that it is shown, or not shown, whatever the policies say.
    pub overrides: FxHashMap<NetId, bool>,
    pub stats: PackStats,
    viewer: ViewerState,
    visibility: VisibilityCache,
    views: Views,
    in_flight: InFlight,
    retained: Retained,
    schedule: Schedule,
    join: Join,
    /// One for each RPC of this frame.
    prior_sights: Vec<PriorSight>,
    /// Messages that wait for the next whole frame.
    deferred: VecDeque<Vec<u8>>,
    deferred_bytes: usize,
    message_buffers: (BitWriter, Vec<u8>),
    /// The most that one frame has put on a stream at once, since the server last asked.
    largest_snapshot: usize,
    /// Whether the last frame ran out of room.
    starved: bool,
}

impl Observer {
    pub fn new(
        connection: ConnectionId,
        delivery: Delivery,
        spectator: bool,
        subset: Option<Vec<usize>>,
    ) -> Self {
        Self {
            connection,
            delivery,
            spectator,
            subset,
            ready: false,
            loading: false,
            viewpoints: Vec::new(),
            player: None,
            overrides: FxHashMap::default(),
            stats: PackStats::default(),
            viewer: ViewerState::new(connection),
            visibility: VisibilityCache::default(),
            views: Views::default(),
            in_flight: InFlight::default(),
            retained: Retained::default(),
            schedule: Schedule::default(),
            join: Join::default(),
            prior_sights: Vec::new(),
            deferred: VecDeque::new(),
            deferred_bytes: 0,
            message_buffers: Default::default(),
            largest_snapshot: 0,
            starved: false,
        }
    }

    /// Whether it saw this slot in the last frame.
    pub fn sees(&self, place: Place) -> bool {
        self.views.sees(place)
    }

    /// Observers that are close in this order read the same blocks, or the same versions of them.
    pub fn rank(&self) -> u64 {
        match self.viewer.place {
            0 => self.in_flight.acknowledged_frame.map_or(0, |frame| frame.0),
            place => place,
        }
    }

    pub fn view_count(&self) -> usize {
        self.views.len()
    }

    pub fn visible_entities(&self) -> usize {
        self.views
            .iter()
            .map(|view| view.mask.count_ones() as usize)
            .sum()
    }

    /// The entities whose move, call or removal it has yet to acknowledge.
    pub fn retained_entities(&self) -> usize {
        self.retained.len()
    }

    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// The reliable bytes that it is behind, without those that only go as its link has room.
    pub fn backlog(&self, link: &Link) -> usize {
        (link.backlog() + self.deferred_bytes).saturating_sub(self.in_flight.paced_bytes)
    }

    pub fn paced_bytes(&self) -> usize {
        self.in_flight.paced_bytes
    }

    pub fn take_largest_snapshot(&mut self) -> usize {
        std::mem::take(&mut self.largest_snapshot)
    }

    /// Whether it is known to hold the whole of `tick`.
    pub fn holds(&self, tick: Tick) -> bool {
        self.in_flight.whole_tick == Some(tick) && !self.has_pending()
    }

    /// Whether it is known to have every change.
    pub fn is_at_rest(&self) -> bool {
        self.in_flight.at_rest && !self.has_pending() && self.deferred.is_empty()
    }

    fn has_pending(&self) -> bool {
        !self.views.pending.is_empty() || !self.retained.is_empty()
    }

    /// Whether the last frame left changes unsent for lack of room.
    pub fn is_starved(&self) -> bool {
        self.starved && self.ready && !self.loading
    }

    pub fn make_ready(&mut self) {
        (self.ready, self.join) = (true, Join::Due);
        self.invalidate_interest();
    }

    /// How many ticks its newest acknowledged snapshot is behind `tick`.
    pub fn lag(&self, tick: Tick) -> u64 {
        if self.delivery == Delivery::Latest && self.is_at_rest() {
            0
        } else {
            self.in_flight
                .acknowledged_tick
                .map_or(0, |known| tick.0.saturating_sub(known.0))
        }
    }

    /// The frames for which its longest-waiting change has been waiting.
    pub fn staleness(&self, frame: FrameNumber) -> u64 {
        let waiting = self
            .views
            .pending
            .iter()
            .map(|&(_, index)| self.views[index].dirty_since);
        waiting.min().map_or(0, |since| frame + 1 - since)
    }

    /// Whether a frame would do anything for it, although the world has not changed.
    pub fn has_work(&self, tick: Tick) -> bool {
        let unsettled = !self.holds(tick) || self.visibility.stale;
        self.ready && (unsettled || !self.deferred.is_empty())
    }

    pub fn takes_whole_ticks(&self) -> bool {
        self.delivery != Delivery::Latest
    }

    pub fn set_viewpoints(&mut self, viewpoints: impl IntoIterator<Item = Viewpoint>) {
        self.viewpoints.clear();
        self.viewpoints.extend(viewpoints);
        self.invalidate_interest();
    }

    /// Says that its readiness, viewpoints or overrides changed.
    pub fn invalidate_interest(&mut self) {
        self.visibility.stale = true;
    }

    /// Drops the baselines from before `frame` that keep an old version alive.
    pub fn forget_before(&mut self, capture: &Capture, frame: FrameNumber) {
        self.views.forget_before(capture, frame);
    }
}
