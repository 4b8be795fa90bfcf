//! The messages, RPCs and final states that go out with a frame.

use std::sync::{Arc, OnceLock};

use crate::capture::{Capture, PinnedEntity, Place};
use crate::ids::ConnectionId;
use crate::rpc::Target;
use crate::schema::NetId;
use crate::wire::{Bytes, ToClient, WireFormat};

/// An entity that the engine despawned, as it was then.
#[derive(Debug)]
pub(crate) struct FinalState {
    pub id: NetId,
    pub state: PinnedEntity,
    /// Where the last frame had it.
    pub(super) place: Option<Place>,
    /// Whether the last frame had the same values.
    pub(super) is_unchanged: bool,
    /// Sorted.
    pub(super) audience: Vec<ConnectionId>,
}

impl FinalState {
    pub fn new(
        state: PinnedEntity,
        before: Option<(Place, PinnedEntity)>,
        mut audience: Vec<ConnectionId>,
    ) -> Self {
        if !state.fits() {
            audience.clear();
        }
        Self {
            id: state.id(),
            place: before.as_ref().map(|&(place, _)| place),
            is_unchanged: before.is_some_and(|(_, before)| before.has_values_of(&state)),
            state,
            audience,
        }
    }
}

/// An encoded message for one client, or for all.
#[derive(Debug, Clone)]
pub(crate) struct Envelope {
    pub to: Option<ConnectionId>,
    /// Spectators get only the engine's own messages, and none of the game's.
    pub from_game: bool,
    pub reliable: bool,
    /// The entities that a reliable message of the game refers to.
    pub names: Vec<NetId>,
    pub bytes: Bytes,
}

impl Envelope {
    /// One of the engine's own messages.
    pub fn control(to: Option<ConnectionId>, message: &ToClient) -> Self {
        Self {
            to,
            from_game: false,
            reliable: true,
            names: Vec::new(),
            bytes: Bytes(message.encode()),
        }
    }
}

/// An entity that an RPC is called on, or that a call or a message names.
#[derive(Debug)]
pub(crate) struct CalledEntity {
    pub id: NetId,
    /// Where and how it was in the frame before.
    pub before: Option<(Place, PinnedEntity)>,
    pub final_state: Option<Arc<FinalState>>,
    /// The same in this frame, found by the first observer that asks.
    place: OnceLock<Option<Place>>,
    state: OnceLock<PinnedEntity>,
}

impl CalledEntity {
    /// `capture` is still that of the frame before.
    pub fn new(id: NetId, capture: &Capture, final_state: Option<Arc<FinalState>>) -> Self {
        Self {
            id,
            before: capture.find(id),
            final_state,
            place: OnceLock::new(),
            state: OnceLock::new(),
        }
    }

    #[inline]
    pub(super) fn place(&self, capture: &Capture) -> Option<Place> {
        *self.place.get_or_init(|| capture.place(self.id))
    }

    pub(super) fn state(&self, capture: &Capture) -> Option<PinnedEntity> {
        let place = self.place(capture)?;
        Some(self.state.get_or_init(|| capture.pin(place)).clone())
    }
}

#[derive(Debug)]
pub(crate) struct RpcCall {
    pub rpc: u32,
    pub reliable: bool,
    pub target: Target,
    pub sender: Option<ConnectionId>,
    pub owner: Option<ConnectionId>,
    pub entity: CalledEntity,
    pub references: Vec<CalledEntity>,
    /// Those that it was hidden from before the call; `None` stands for all.
    pub hidden_from: Vec<Option<ConnectionId>>,
    pub arguments: Vec<u8>,
}

/// What the game sent since the last frame, in order.
#[derive(Debug)]
pub(crate) enum Outgoing {
    /// With the entities that it names.
    Message(Envelope, Vec<CalledEntity>),
    Rpc(Box<RpcCall>),
    FinalState(Arc<FinalState>),
    /// The connection was ended here, and gets nothing that follows.
    End(ConnectionId),
}

impl Outgoing {
    /// The entities that a reliable call or message needs.
    pub fn called(&self) -> impl Iterator<Item = &CalledEntity> {
        let (subject, named) = match self {
            Self::Message(_, named) => (None, &named[..]),
            Self::Rpc(call) if call.reliable => (Some(&call.entity), &call.references[..]),
            _ => (None, &[][..]),
        };
        subject.into_iter().chain(named)
    }
}
