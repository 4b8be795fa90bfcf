//! Who an observer is, as far as that decides what it is sent.

use std::sync::Arc;

use super::outgoing::{Envelope, FinalState, RpcCall};
use crate::capture::Layout;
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
        layout.shape(registry, self.connection, self.subset.as_deref())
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
