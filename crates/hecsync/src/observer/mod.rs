//! One observer on the server: what it sees, what it has acknowledged, and what it is sent next.
//!
//! Observers read the shared capture and write only their own state, so they run in parallel.

mod calls;
mod chunk;
mod frame;
mod in_flight;
mod outgoing;
mod pack;
mod view;
mod visibility_cache;
mod visible;

use std::collections::VecDeque;

use hecs::Entity;
use rustc_hash::FxHashMap;

pub(crate) use frame::{Frame, FrameKind};
pub(crate) use outgoing::{Envelope, FinalState, Outgoing, RpcCall, RpcEntity};

use crate::bits::BitWriter;
use crate::capture::{Capture, Place};
use crate::delivery::Delivery;
use crate::ids::{ConnectionId, FrameNumber, Tick};
use crate::interest::{ViewerState, Viewpoint};
use crate::schema::NetId;
use chunk::PackStats;
use in_flight::InFlight;
use outgoing::AwaitedEntity;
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
    awaited: FxHashMap<NetId, AwaitedEntity>,
    /// For each RPC of this frame, whether its entity was in view before it.
    was_visible: Vec<bool>,
    /// Messages that wait for the next whole frame.
    deferred: VecDeque<Vec<u8>>,
    deferred_bytes: usize,
    message_buffers: (BitWriter, Vec<u8>),
    /// Whether this frame has sent a message that removals must wait for.
    needs_fence: bool,
    /// The newest such frame, and where its messages end in the stream.
    fence: Option<(FrameNumber, u64)>,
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
            awaited: FxHashMap::default(),
            was_visible: Vec::new(),
            deferred: VecDeque::new(),
            deferred_bytes: 0,
            message_buffers: Default::default(),
            needs_fence: false,
            fence: None,
            starved: false,
        }
    }

    /// Whether it saw this slot in the last frame.
    pub fn sees(&self, place: Place) -> bool {
        self.views
            .find(place.block())
            .is_some_and(|view| view.mask & place.bit() != 0)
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

    pub fn deferred_bytes(&self) -> usize {
        self.deferred_bytes
    }

    /// Whether it is known to hold the whole of `tick`.
    pub fn holds(&self, tick: Tick) -> bool {
        self.in_flight.whole_tick == Some(tick) && self.views.pending.is_empty()
    }

    /// Whether it is known to have every change.
    pub fn is_at_rest(&self) -> bool {
        self.in_flight.at_rest && self.views.pending.is_empty() && self.deferred.is_empty()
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
        let unsettled = !self.holds(tick) || self.visibility.stale || !self.awaited.is_empty();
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
