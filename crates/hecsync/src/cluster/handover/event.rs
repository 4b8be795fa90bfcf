//! What a node tells its game about the entities that come and go.

use hecs::Entity;

use super::parcel::Parcel;
use crate::error::Error;
use crate::schema::NetId;

/// What may wait for the game. Later events are dropped, and parcels in doubt last of all.
const MAX_WAITING: usize = 1 << 18;

/// Something that happened between a node and the others.
#[derive(Debug)]
#[non_exhaustive]
pub enum NodeEvent {
    /// An entity has come from another node, and is in the world. Its children have too, each
    /// with an event of its own.
    #[non_exhaustive]
    Arrived {
        /// Its handle here.
        entity: Entity,
        /// The node that had it.
        from: u16,
        /// The ticks for which no node had it. The game may step it that many times more.
        missed_ticks: u64,
    },
    /// An entity has gone to another node, and is in the world no longer.
    #[non_exhaustive]
    Departed {
        /// The handle that it had here.
        entity: Entity,
        /// Its id, which it keeps.
        id: NetId,
        /// Where it went.
        to: u16,
    },
    /// An entity was to go, and stays. For one that the map sends, this is said once.
    #[non_exhaustive]
    Stayed {
        /// The entity.
        entity: Entity,
        /// Why.
        cause: HandOverError,
    },
    /// The node that this was sent to died before it had answered. It may have passed the
    /// entities on, so they can only be spawned again as new ones.
    InDoubt(Parcel),
    /// After a restore, another node had this entity in a later state, so the copy here is gone.
    Superseded(NetId),
    /// Calls on a ghost were given up, as its node died or it never turned up. Each has run at
    /// most once.
    #[non_exhaustive]
    CallsLost {
        /// The entity.
        id: NetId,
        /// How many.
        count: usize,
    },
    /// This node was behind the others, and has left out this many ticks.
    TicksSkipped(u64),
    /// Another node answers, for the first time or again.
    NodeLinked(u16),
    /// It has been silent for the time-out, and its ghosts are gone. What was sent to it waits.
    NodeSilent(u16),
    /// It has stopped, or another process has taken its number.
    NodeLeft(u16),
}

/// Why an entity cannot go to another node.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum HandOverError {
    /// The node has no [`HandOverSettings`](super::HandOverSettings).
    #[error("hand-over is off: set `ClusterSettings::hand_over` on every node")]
    Off,
    /// No other node of this number has been heard within the time-out.
    #[error("no other node with number {0} is running")]
    UnknownNode(u16),
    /// That node has yet to answer for too much.
    #[error("too many entities are on their way to node {0}")]
    QueueFull(u16),
    /// This entity, which is the one named or one below it, would lose a component.
    #[error(
        "entity {0:?} has a component that is not registered: add it with `ProtocolBuilder::server_only`"
    )]
    Unregistered(Entity),
    /// A child goes only with its root.
    #[error("the entity has a parent: hand over its root")]
    HasParent,
    /// A world-level value belongs to the node that set it.
    #[error("the entity holds a world-level value")]
    IsGlobal,
    /// A value does not come back from its exact form, as a codec or `serde` refuses it.
    #[error("the entity cannot be read back: {0}")]
    Unreadable(String),
    /// The entity is not replicated or too large, or the node has stopped.
    #[error(transparent)]
    Server(#[from] Error),
}

#[derive(Debug, Default)]
pub(super) struct NodeEvents(Vec<NodeEvent>);

impl NodeEvents {
    pub fn push(&mut self, event: NodeEvent) {
        if self.0.len() < MAX_WAITING << usize::from(matches!(event, NodeEvent::InDoubt(_))) {
            self.0.push(event);
        }
    }

    pub fn take(&mut self) -> Vec<NodeEvent> {
        std::mem::take(&mut self.0)
    }
}
