//! One observer on the server: what it sees, what it has acknowledged, and what it is sent next.
//!
//! Observers read the shared capture and write only their own state, so they run in parallel.

mod call_index;
mod cohort;
mod confirmations;
mod coverage;
mod detail;
mod encoder;
mod exceptions;
mod frame;
mod in_flight;
mod interest;
mod join;
mod ordering;
mod outgoing;
mod packer;
mod progress;
mod recipient;
mod retained;
mod schedule;
mod stages;
mod state;
mod view;
mod whole_frames;

use hecs::Entity;
use rustc_hash::FxHashSet;

pub(crate) use call_index::CallIndex;
pub(crate) use cohort::merge;
pub(crate) use frame::{Frame, FrameKind};
pub(crate) use outgoing::{CalledEntity, Envelope, FinalState, Outgoing, RpcCall};
pub(crate) use stages::Worker;

use crate::capture::{Capture, Place};
use crate::ids::{ConnectionId, FrameNumber, Tick, Timestamp};
use crate::interest::{Interest, ViewerState, Viewpoint, WorldView};
use crate::link::Link;
use crate::prefetch::prefetch;
use crate::protocol::Registry;
use crate::schema::NetId;
use crate::wire::{Hello, ToClient, WireFormat};
use cohort::Merging;
use confirmations::Confirmations;
use detail::Detail;
use encoder::PackStats;
use exceptions::Exceptions;
use join::Join;
use ordering::{Calls, Ordering};
use progress::Progress;
use recipient::Recipient;
use state::{SharedState, ViewState};

pub(crate) struct Observer {
    pub recipient: Recipient,
    pub viewpoints: Vec<Viewpoint>,
    pub player: Option<Entity>,
    /// What the game has set, in place of the team of its entity's scope.
    pub team: Option<u32>,
    pub confirmations: Confirmations,
    pub exceptions: Exceptions,
    pub detail: Detail,
    pub stats: PackStats,
    viewer: ViewerState,
    /// Whether its readiness, viewpoints or overrides changed since the last frame.
    is_stale: bool,
    state: SharedState,
    progress: Progress,
    ordering: Ordering,
    merging: Merging,
}

/// An observer and its link, for the length of a frame.
pub(crate) struct Member<'a> {
    pub link: &'a mut Link,
    pub observer: &'a mut Observer,
    /// Those that share a state are equal in this, and neighbours read the same blocks.
    pub order: (u64, usize),
}

impl<'a> Member<'a> {
    pub fn new(link: &'a mut Link, observer: &'a mut Observer) -> Self {
        let order = (observer.state.rank, observer.state.identity());
        Self {
            link,
            observer,
            order,
        }
    }

    /// Asks for what its turn starts with.
    pub fn prefetch(&self) {
        prefetch(&*self.link);
        prefetch(&*self.observer);
        prefetch(&*self.observer.state);
    }
}

/// An observer without viewpoints of its own looks from its player.
fn own_or<'a>(own: &'a [Viewpoint], player: &'a Option<Viewpoint>) -> &'a [Viewpoint] {
    match own {
        [] => player.as_slice(),
        own => own,
    }
}

impl Observer {
    /// `subset` has the components that a spectator knows, unless it knows all.
    pub fn new(
        connection: ConnectionId,
        hello: &Hello,
        subset: Option<Vec<usize>>,
        registry: &Registry,
    ) -> Self {
        let chosen = (hello.components.as_ref().filter(|_| hello.is_spectator())).map(|names| {
            let (names, infos) = (
                FxHashSet::from_iter(names.iter().map(String::as_str)),
                &registry.description.components,
            );
            (0..infos.len())
                .filter(|&index| names.contains(infos[index].name()))
                .collect()
        });
        Self {
            recipient: Recipient {
                connection,
                delivery: hello.delivery,
                spectator: hello.is_spectator(),
                subset,
                chosen,
                team: None,
                ready: false,
                loading: false,
            },
            viewpoints: Vec::new(),
            player: None,
            team: None,
            confirmations: Confirmations::default(),
            exceptions: Exceptions::default(),
            detail: Detail::new(hello.bands.clone()),
            stats: PackStats::default(),
            viewer: ViewerState::new(connection),
            is_stale: false,
            state: SharedState::default(),
            progress: Progress::default(),
            ordering: Ordering::default(),
            merging: Merging::default(),
        }
    }

    /// Whether it saw this slot in the last frame.
    pub fn sees(&self, place: Place) -> bool {
        self.state.views.sees(place)
    }

    /// Whether it sees an entity that may not have been captured yet.
    pub fn would_see(&mut self, view: WorldView<'_>, entity: Entity, id: NetId) -> bool {
        if view.capture.meta(id).owner == Some(self.recipient.connection) {
            return true;
        }
        if let Some(place) = (view.capture.place(id)).filter(|_| self.state.coverage.is_evaluated())
        {
            return self.sees(place);
        }
        self.update_viewer(view);
        (self.exceptions.get(id)).unwrap_or_else(|| self.viewer.sees(view, entity))
    }

    fn update_viewer(&mut self, view: WorldView<'_>) {
        let player = self.player.map(Viewpoint::entity);
        (self.viewer).update(view, own_or(&self.viewpoints, &player), self.team);
        self.recipient.team = self.viewer.team();
    }

    /// Tells the client what it may see, if that has changed.
    fn send_grant(&mut self, interest: &Interest, link: &mut Link) {
        let player = self.player.map(Viewpoint::entity);
        let viewpoints = own_or(&self.viewpoints, &player);
        if let Some(grant) = self
            .detail
            .renew_grant(&self.recipient, interest, viewpoints)
        {
            let bytes = ToClient::Granted(grant.clone()).encode();
            self.send_in_order(link, &bytes);
        }
    }

    fn calls<'a>(&'a mut self, state: &'a mut ViewState) -> Calls<'a> {
        Calls {
            recipient: &self.recipient,
            exceptions: &self.exceptions,
            ordering: &mut self.ordering,
            progress: &mut self.progress,
            state,
        }
    }

    /// Sends a message that waits for no entity, if it is for this observer.
    pub fn send_message(&mut self, link: &mut Link, message: &Envelope) {
        (self.ordering).send_message(link, message, (&self.recipient, &mut self.progress));
    }

    /// Sends a reliable message, behind any that wait for a whole frame.
    pub fn send_in_order(&mut self, link: &mut Link, bytes: &[u8]) {
        (self.ordering).send_in_order(link, bytes, (&self.recipient, &mut self.progress));
    }

    /// Snapshots are about to stop for good. `now` is the time of the last frame.
    pub fn flush(&mut self, link: &mut Link, registry: &Registry, now: Timestamp) {
        let mut shared = self.state.take();
        self.calls(shared.make_mut()).flush(link, registry, now);
        self.state = shared;
    }

    /// The views that a frame must go through for it, shared out over its cohort.
    pub fn work(&self) -> usize {
        self.state.views.len() / self.state.holders()
    }

    /// The blocks that it saw in the last frame, and their slots.
    pub fn visible_slots(&self) -> impl Iterator<Item = (u32, u64)> {
        self.state.views.iter().map(|view| (view.block, view.mask))
    }

    pub fn visible_entities(&self) -> usize {
        let views = self.state.views.iter();
        views.map(|view| view.mask.count_ones() as usize).sum()
    }

    /// The entities whose move, call or removal it has yet to acknowledge.
    pub fn retained_entities(&self) -> usize {
        self.state.retained.len()
    }

    pub fn has_deferred(&self) -> bool {
        self.ordering.has_deferred()
    }

    /// The reliable bytes that it is behind, without those that only go as its link has room.
    pub fn backlog(&self, link: &Link) -> usize {
        (link.backlog() + self.ordering.deferred_bytes).saturating_sub(self.paced_bytes())
    }

    pub fn paced_bytes(&self) -> usize {
        self.state.in_flight.paced_bytes
    }

    /// The most that one frame has put on a stream at once, since the last call.
    pub fn take_largest_snapshot(&mut self) -> usize {
        std::mem::take(&mut self.ordering.largest_snapshot)
    }

    /// Whether it is known to hold the whole of `tick`.
    pub fn holds(&self, tick: Tick) -> bool {
        self.progress.whole_tick == Some(tick) && !self.state.has_pending()
    }

    /// Whether it is known to have every change.
    pub fn is_at_rest(&self) -> bool {
        self.progress.at_rest && !self.state.has_pending() && !self.has_deferred()
    }

    /// Whether the last frame left changes unsent for lack of room.
    pub fn is_starved(&self) -> bool {
        self.state.starved && self.recipient.is_served()
    }

    pub fn make_ready(&mut self) {
        (self.recipient.ready, self.state.make_mut().join) = (true, Join::Due);
        self.invalidate_interest();
    }

    /// How many ticks its newest acknowledged snapshot is behind `tick`.
    pub fn lag(&self, tick: Tick) -> u64 {
        if !self.recipient.takes_whole_ticks() && self.is_at_rest() {
            return 0;
        }
        (self.progress.acknowledged_tick).map_or(0, |known| tick.0.saturating_sub(known.0))
    }

    /// The frames for which its longest-waiting change has been waiting.
    pub fn staleness(&self, frame: FrameNumber) -> u64 {
        let views = &self.state.views;
        let waiting = views
            .pending
            .iter()
            .map(|&(_, index)| views[index].dirty_since);
        waiting.min().map_or(0, |since| frame + 1 - since)
    }

    /// Whether a frame would do anything for it, although the world has not changed.
    pub fn has_work(&self, tick: Tick) -> bool {
        self.recipient.ready && (!self.holds(tick) || self.is_stale || self.has_deferred())
    }

    pub fn set_viewpoints(&mut self, viewpoints: impl IntoIterator<Item = Viewpoint>) {
        self.viewpoints.clear();
        self.viewpoints.extend(viewpoints);
        self.invalidate_interest();
    }

    /// Says that its readiness, viewpoints or overrides changed.
    pub fn invalidate_interest(&mut self) {
        self.is_stale = true;
    }

    /// Drops the baselines from before `frame` that keep an old version alive.
    pub fn forget_before(&mut self, capture: &Capture, frame: FrameNumber) {
        self.state.make_mut().views.forget_before(capture, frame);
    }
}
