//! The messages, RPCs and final states that go out with a frame.

use std::sync::Arc;

use crate::capture::{PinnedEntity, Place};
use crate::ids::{ConnectionId, FrameNumber};
use crate::rpc::Target;
use crate::schema::NetId;
use crate::wire::{Bytes, ToClient, WireFormat};

/// An entity that the engine despawned, as it was then.
#[derive(Debug)]
pub(crate) struct FinalState {
    pub id: NetId,
    pub state: PinnedEntity,
    /// Sorted.
    pub(super) audience: Vec<ConnectionId>,
}

impl FinalState {
    pub fn new(id: NetId, state: PinnedEntity, mut audience: Vec<ConnectionId>) -> Self {
        if !state.fits() {
            audience.clear();
        }
        Self {
            id,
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
    pub bytes: Bytes,
}

impl Envelope {
    /// One of the engine's own messages.
    pub fn control(to: Option<ConnectionId>, message: &ToClient) -> Self {
        Self {
            to,
            from_game: false,
            reliable: true,
            bytes: Bytes(message.encode()),
        }
    }
}

/// An entity that an RPC is called on, or is given.
#[derive(Debug)]
pub(crate) struct RpcEntity {
    pub id: NetId,
    /// Where and how it was in the frame before.
    pub before: Option<(Place, PinnedEntity)>,
    pub final_state: Option<Arc<FinalState>>,
}

#[derive(Debug)]
pub(crate) struct RpcCall {
    pub rpc: u32,
    pub reliable: bool,
    pub target: Target,
    pub sender: Option<ConnectionId>,
    pub owner: Option<ConnectionId>,
    pub entity: RpcEntity,
    pub references: Vec<RpcEntity>,
    /// Those that it was hidden from before the call; `None` stands for all.
    pub hidden_from: Vec<Option<ConnectionId>>,
    pub arguments: Vec<u8>,
}

/// What the game sent since the last frame, in order.
#[derive(Debug)]
pub(crate) enum Outgoing {
    Message(Envelope),
    Rpc(Box<RpcCall>),
    FinalState(Arc<FinalState>),
}

/// An entity that the client must be known to have at `frame` or later.
#[derive(Debug)]
pub(super) struct AwaitedEntity {
    pub frame: FrameNumber,
    /// The state that an RPC waits for.
    pub state: Option<PinnedEntity>,
}
