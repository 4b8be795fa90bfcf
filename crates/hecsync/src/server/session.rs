//! What the server keeps for a connection that it has accepted.

use hecs::{Entity, World};

use super::backlog::Backlog;
use super::seats::{ResumeToken, Seat};
use super::viewpoints::Identities;
use crate::capture::Capture;
use crate::interest::Viewpoint;
use crate::link::Link;
use crate::observer::Observer;
use crate::prediction::{InputOps, InputRing};
use crate::replicated::Replicated;
use crate::rewind::Sight;
use crate::schema::NetId;
use crate::slow_load::LoadTimer;
use crate::wire::{Hello, MIN_BUDGET, View};

pub(crate) struct Session {
    pub observer: Observer,
    /// Scene operations that the client has yet to finish.
    pub(super) loads: u32,
    /// Whether the game has set its viewpoints, which a spectator's request does not replace.
    pub has_game_viewpoints: bool,
    pub(super) backlog: Backlog,
    pub(super) load_timer: LoadTimer,
    /// Nothing until it has sent any.
    pub inputs: Option<Box<InputRing>>,
    pub sight: Sight,
    /// What it gave the approver.
    pub(super) payload: Box<[u8]>,
    pub(super) token: Option<ResumeToken>,
    identities: Identities,
    player: Option<NetId>,
    requested_budget: Option<u32>,
}

impl Session {
    pub(super) fn new(observer: Observer, loads: u32, hello: &Hello) -> Self {
        Self {
            observer,
            loads,
            has_game_viewpoints: false,
            backlog: Backlog::default(),
            load_timer: LoadTimer::default(),
            inputs: None,
            sight: Sight::default(),
            payload: hello.payload.0.as_slice().into(),
            token: None,
            identities: Identities::default(),
            player: None,
            requested_budget: hello.budget.map(|budget| budget.max(MIN_BUDGET)),
        }
    }

    pub fn player(&self) -> Option<NetId> {
        self.player
    }

    /// It is made for the first input.
    pub fn input_ring(&mut self, ops: &InputOps, tick_rate: f64) -> &mut InputRing {
        let new = || Box::new(InputRing::new(ops, tick_rate));
        self.inputs.get_or_insert_with(new)
    }

    pub(super) fn seat(&self) -> Seat {
        Seat {
            player: self.player,
            team: self.observer.team,
            token: self.token,
        }
    }

    pub fn set_player(&mut self, player: Option<(NetId, Entity)>) {
        let before = self.observer.player;
        (self.player, self.observer.player) = player.unzip();
        if self.observer.player != before {
            self.observer.invalidate_interest();
        }
    }

    pub fn set_viewpoints(
        &mut self,
        viewpoints: impl IntoIterator<Item = Viewpoint>,
        capture: &Capture,
    ) {
        self.observer.set_viewpoints(viewpoints);
        self.has_game_viewpoints = !self.observer.viewpoints.is_empty();
        self.identities.reset(&self.observer.viewpoints, capture);
    }

    /// Forgets the player and the viewpoints whose entities are gone. `stale` is given the
    /// viewpoints' handles that name another entity now.
    pub(super) fn check_handles(&mut self, world: &World, stale: impl FnMut(Entity)) {
        if let Some((id, entity)) = self.player.zip(self.observer.player)
            && !Replicated::holds(world, entity, id)
        {
            self.set_player(None);
        }
        (self.identities).check(&mut self.observer.viewpoints, world, stale);
    }

    pub(super) fn bind_viewpoints(&mut self, world: &mut World) {
        self.identities.bind(&mut self.observer.viewpoints, world);
    }

    /// Limits the link to the lower of the server's budget and the one that the client asked for.
    pub(super) fn set_budget(&self, link: &mut Link, budget: Option<u32>) {
        link.sender
            .set_budget(budget.into_iter().chain(self.requested_budget).min());
    }

    /// Follows a spectator's request, no farther than `reach`. Returns false if it is invalid.
    pub(super) fn request_view(&mut self, view: View, reach: Option<f64>) -> bool {
        let is_finite = view.point.iter().all(|c| c.is_finite());
        let is_valid = self.observer.recipient.spectator && is_finite && !view.range.is_nan();
        if is_valid && !self.has_game_viewpoints {
            let range = view.range.min(reach.unwrap_or(view.range));
            (self.observer).set_viewpoints([Viewpoint::at(view.point).range(range)]);
        }
        is_valid
    }
}
