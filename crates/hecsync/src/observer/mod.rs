//! One observer on the server: what it sees, what it has acknowledged, and what it is sent next.
//!
//! Observers read the shared capture and write only their own state, so they run in parallel.

mod calls;
mod chunk;
mod flights;
mod pack;
mod view;
mod visible;

use std::collections::VecDeque;
use std::time::Duration;

use hecs::{Entity, World};
use rustc_hash::FxHashMap;

pub(crate) use calls::{Farewell, Outgoing, RpcCall, Subject};

use crate::bits::BitWriter;
use crate::capture::{Capture, Place};
use crate::delivery::Delivery;
use crate::ids::ConnectionId;
use crate::interest::{Interest, Outlook, Viewpoint};
use crate::protocol::Registry;
use crate::schema::NetId;
use calls::Watch;
use flights::Flights;
use view::Views;
use visible::Sight;

/// What every observer reads in one frame.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub now: Duration,
    pub tick: u64,
    pub capture: &'a Capture,
    pub world: &'a World,
    pub interest: &'a Interest,
    pub registry: &'a Registry,
    pub outgoing: &'a [Outgoing],
    /// Observers that skip ticks take this one.
    pub settling: bool,
    /// Snapshots may stop after this frame, so no RPC can be left waiting for one.
    pub flushing: bool,
    /// Whether other observers may want the same chunks.
    pub share: bool,
    /// Whether to count bits by component.
    pub count_components: bool,
}

impl Frame<'_> {
    pub fn number(&self) -> u64 {
        self.capture.frame
    }

    fn tick_offset(&self) -> u64 {
        self.tick.wrapping_sub(self.number())
    }
}

#[derive(Debug, Default, Clone)]
pub(crate) struct Tally {
    pub snapshot_bits: u64,
    pub component_bits: Vec<u64>,
    pub worst_staleness: u64,
}

pub(crate) struct Observer {
    connection: ConnectionId,
    pub delivery: Delivery,
    pub spectator: bool,
    /// A spectator's components, unless it takes all.
    subset: Option<Vec<usize>>,
    /// Whether it is sent RPCs and snapshots.
    pub ready: bool,
    /// Whether it, or the server, is loading a scene.
    pub waiting: bool,
    pub viewpoints: Vec<Viewpoint>,
    pub player: Option<Entity>,
    pub manual: FxHashMap<NetId, bool>,
    pub tally: Tally,
    outlook: Outlook,
    sight: Sight,
    views: Views,
    flights: Flights,
    watches: FxHashMap<NetId, Watch>,
    /// For each RPC of this frame, whether its entity was in view before it.
    was_visible: Vec<bool>,
    /// Messages that wait for the next whole frame.
    deferred: VecDeque<Vec<u8>>,
    deferred_bytes: usize,
    message_buffers: (BitWriter, Vec<u8>),
    /// Whether this frame has sent a message that removals must wait for.
    needs_mark: bool,
    /// The newest such frame, and where its messages end in the stream.
    fence: Option<(u64, u64)>,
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
            waiting: false,
            viewpoints: Vec::new(),
            player: None,
            manual: FxHashMap::default(),
            tally: Tally::default(),
            outlook: Outlook::new(connection),
            sight: Sight::default(),
            views: Views::default(),
            flights: Flights::default(),
            watches: FxHashMap::default(),
            was_visible: Vec::new(),
            deferred: VecDeque::new(),
            deferred_bytes: 0,
            message_buffers: Default::default(),
            needs_mark: false,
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
        match self.outlook.place {
            0 => self.flights.acknowledged_frame.unwrap_or(0),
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
    pub fn holds(&self, tick: u64) -> bool {
        self.flights.whole_tick == Some(tick) && self.views.pending.is_empty()
    }

    /// Whether it is known to have every change.
    pub fn is_at_rest(&self) -> bool {
        self.flights.at_rest && self.views.pending.is_empty() && self.deferred.is_empty()
    }

    /// How many ticks its newest acknowledged snapshot is behind `tick`.
    pub fn lag(&self, tick: u64) -> u64 {
        if self.delivery == Delivery::Latest && self.is_at_rest() {
            0
        } else {
            self.flights
                .acknowledged_tick
                .map_or(0, |known| tick.saturating_sub(known))
        }
    }

    /// The frames for which its longest-waiting change has been waiting.
    pub fn staleness(&self, frame: u64) -> u64 {
        let waiting = self
            .views
            .pending
            .iter()
            .map(|&(_, index)| self.views[index].dirty_since);
        waiting.min().map_or(0, |since| frame + 1 - since)
    }

    /// Whether a frame would do anything for it, although the world has not changed.
    pub fn has_work(&self, tick: u64) -> bool {
        let unsettled = !self.holds(tick) || self.sight.stale || !self.watches.is_empty();
        self.ready && (unsettled || !self.deferred.is_empty())
    }

    /// Says that its viewpoints or manual settings changed.
    pub fn look_again(&mut self) {
        self.sight.stale = true;
    }

    /// Drops the baselines from before `frame` that keep an old version alive.
    pub fn forget_before(&mut self, capture: &Capture, frame: u64) {
        self.views.forget_before(capture, frame);
    }
}
