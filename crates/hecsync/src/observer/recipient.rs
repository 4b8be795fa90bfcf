//! Who an observer is, as far as that decides what it is sent.

use std::sync::Arc;

use super::outgoing::{Envelope, FinalState, RpcCall};
use crate::bits::ones;
use crate::capture::{Block, Layout};
use crate::delivery::Delivery;
use crate::ids::ConnectionId;
use crate::protocol::Registry;
use crate::snapshot::Shape;

#[derive(Debug)]
pub(crate) struct Recipient {
    pub connection: ConnectionId,
    pub delivery: Delivery,
    pub spectator: bool,
    /// A spectator's components, unless it takes all.
    pub(super) subset: Option<Vec<usize>>,
    /// The only components that it wants, in order. It sees only entities that have one.
    pub(super) chosen: Option<Vec<usize>>,
    /// As of the last frame.
    pub(super) team: Option<u32>,
    /// Whether it is sent RPCs and snapshots.
    pub ready: bool,
    /// Whether it, or the server, is loading a scene.
    pub loading: bool,
}

impl Recipient {
    pub fn takes_whole_ticks(&self) -> bool {
        self.delivery != Delivery::Latest
    }

    pub(super) fn is_served(&self) -> bool {
        self.ready && !self.loading
    }

    /// What it may read of a block with this layout.
    pub(super) fn shape(&self, registry: &Registry, layout: &Layout) -> Arc<Shape> {
        let revealed = Vec::from_iter(layout.audiences.revealed_to(self.connection, self.team));
        match self.takes_all_components()
            && (revealed.is_empty() || layout.owner == Some(self.connection))
        {
            true => layout.shape(self.connection),
            false => {
                layout.partial_shape(registry, &revealed, |component| self.number_of(component))
            }
        }
    }

    pub(super) fn takes_all_components(&self) -> bool {
        self.subset.is_none() && self.chosen.is_none()
    }

    /// Its own number for a component, if it is sent that.
    pub(super) fn number_of(&self, component: usize) -> Option<usize> {
        let find = |list: &Option<Vec<usize>>| match list {
            Some(list) => list.binary_search(&component).ok(),
            None => Some(component),
        };
        find(&self.chosen).and(find(&self.subset))
    }

    /// Those of a block's `slots` whose entities have a component that it has chosen.
    pub(super) fn with_chosen(&self, block: &Block, slots: u64) -> u64 {
        let storage = &block.layout.storage;
        let is_chosen =
            |component: Option<usize>| component.and_then(|c| self.number_of(c)).is_some();
        let is_there = |component| {
            storage
                .parts
                .iter()
                .any(|part| part.kind.component() == Some(component))
        };
        let revealed = block
            .layout
            .audiences
            .revealed_to(self.connection, self.team)
            .filter(|&c| is_there(c));
        if self.chosen.is_none()
            || block
                .layout
                .public_components()
                .chain(revealed)
                .any(|c| is_chosen(Some(c)))
        {
            return slots;
        }
        let Some(part) = storage.tags_part() else {
            return 0;
        };
        let wanted = (storage.tags.iter().enumerate()).fold(0, |bits, (bit, &tag)| {
            bits | u32::from(is_chosen(tag)) << bit
        });
        let tags = block.history.current().lane(part.lanes.start);
        ones(slots).fold(0, |found, slot| {
            found | u64::from(tags.get(slot) & wanted != 0) << slot
        })
    }

    pub(super) fn is_target_of(&self, call: &RpcCall) -> bool {
        let is_included = (call.target).includes(Some(self.connection), call.sender, call.owner);
        self.ready && !self.spectator && is_included
    }

    pub(super) fn is_in_audience_of(&self, final_state: &FinalState) -> bool {
        self.ready && final_state.audience.binary_search(&self.connection).is_ok()
    }

    pub(super) fn gets(&self, message: &Envelope) -> bool {
        message.to.is_none_or(|to| to == self.connection) && !(message.from_game && self.spectator)
    }
}
