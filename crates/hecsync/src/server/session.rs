//! What the server keeps for a connection that it has accepted.

use hecs::Entity;

use crate::interest::Viewpoint;
use crate::link::Link;
use crate::observer::Observer;
use crate::schema::NetId;
use crate::wire::{MIN_BUDGET, View};

pub(crate) struct Session {
    pub observer: Observer,
    /// Scene operations that the client has yet to finish.
    pub(super) loads: u32,
    /// Whether the game has set its viewpoints, which a spectator's request does not replace.
    pub has_game_viewpoints: bool,
    player: Option<NetId>,
    requested_budget: Option<u32>,
}

impl Session {
    pub(super) fn new(observer: Observer, loads: u32, requested_budget: Option<u32>) -> Self {
        Self {
            observer,
            loads,
            has_game_viewpoints: false,
            player: None,
            requested_budget: requested_budget.map(|budget| budget.max(MIN_BUDGET)),
        }
    }

    pub(super) fn player(&self) -> Option<NetId> {
        self.player
    }

    pub fn set_player(&mut self, player: Option<(NetId, Entity)>) {
        (self.player, self.observer.player) = player.unzip();
    }

    /// Limits the link to the lower of the server's budget and the one that the client asked for.
    pub(super) fn set_budget(&self, link: &mut Link, budget: Option<u32>) {
        link.sender
            .set_budget(budget.into_iter().chain(self.requested_budget).min());
    }

    /// Follows a spectator's request, no farther than `reach`. Returns false if it is invalid.
    pub(super) fn request_view(&mut self, view: View, reach: Option<f64>) -> bool {
        let is_finite = view.point.iter().all(|c| c.is_finite());
        let is_valid = self.observer.spectator && is_finite && !view.range.is_nan();
        if is_valid && !self.has_game_viewpoints {
            let range = view.range.min(reach.unwrap_or(view.range));
            (self.observer).set_viewpoints([Viewpoint::at(view.point).range(range)]);
        }
        is_valid
    }
}
