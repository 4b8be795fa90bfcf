//! What can go wrong, and why connections end.

use hecs::Entity;

use crate::ids::ConnectionId;
use crate::schema::{DecodeError, NetId};

/// A call that failed, or a fault that the engine reports in an event. Nothing has changed.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server has stopped, or the client is not connected.
    #[error("not listening: the server has stopped, or the client is not connected")]
    NotListening,
    /// The call needs the server, and was made on a client.
    #[error("only the server can do this")]
    NotServer,
    /// The call needs a client, and was made on the server.
    #[error("only a client can do this")]
    NotClient,
    /// There is no such connection, or it is not accepted yet.
    #[error("there is no accepted connection {0}")]
    UnknownConnection(ConnectionId),
    /// The entity does not exist, or lacks [`Replicated`](crate::Replicated).
    #[error("entity {0:?} is not replicated, or no longer exists")]
    NotReplicated(Entity),
    /// A handle was given out again while a call or a viewpoint held it, as after `World::clear`.
    /// Either entity may have been meant, so the call or viewpoint was dropped.
    #[error(
        "the handle {0:?} now names another entity, so a call or viewpoint with it was dropped"
    )]
    StaleHandle(Entity),
    /// A peer named an entity that is not here.
    #[error("there is no entity with network id {0}")]
    UnknownEntity(NetId),
    /// The entity is replicated already.
    #[error("entity {0:?} is already spawned")]
    AlreadySpawned(Entity),
    /// The type, or the RPC with this signature, is not in the protocol.
    #[error("`{0}` is not registered in the protocol")]
    NotRegistered(&'static str),
    /// No prefab has this name.
    #[error("there is no prefab `{0}`")]
    UnknownPrefab(String),
    /// A peer called an RPC that is not in the protocol.
    #[error("a peer called an RPC with id {0}, which is not in the protocol")]
    UnknownRpc(u32),
    /// An RPC was called from the side that handles it.
    #[error("RPC `{0}` cannot be called from this side")]
    WrongSide(String),
    /// An RPC or a component write needs ownership of its entity.
    #[error("`{0}` needs ownership of the entity")]
    NotOwner(String),
    /// The entity lacks the component that an RPC or a write belongs to.
    #[error("the entity lacks the component for `{0}`")]
    MissingComponent(String),
    /// A validator refused an owner's write.
    #[error("the write to `{0}` was rejected")]
    WriteRejected(String),
    /// A handler wants game state that `receive_with` was not given.
    #[error("a handler needs game state of type `{0}`: pass it to `receive_with`")]
    WrongGameType(&'static str),
    /// A message is too large for the way it is sent.
    #[error("a message of {size} bytes is over the limit of {limit}")]
    TooLarge {
        /// The message's size in bytes.
        size: usize,
        /// The most that is allowed.
        limit: usize,
    },
    /// An entity's strings and collections are too large. It is not replicated until they shrink.
    #[error("entity {entity:?} holds {size} bytes, and at most 16 MiB can be replicated")]
    EntityTooLarge {
        /// The entity.
        entity: Entity,
        /// The size of its variable-length fields.
        size: usize,
    },
    /// Too much is waiting to be sent.
    #[error("too many messages are waiting to be sent")]
    QueueFull,
    /// This many unreliable messages and RPCs were dropped, as too many were waiting.
    #[error("{0} unreliable messages and RPCs were dropped, as too many were waiting")]
    UnreliableDropped(u64),
    /// An unreliable RPC waited too long for its entity.
    #[error("RPC `{0}` was dropped while it waited for its entity")]
    RpcExpired(String),
    /// The connection has not sent Ready.
    #[error("the connection is not ready")]
    NotReady,
    /// Ready was sent before.
    #[error("the connection is already ready")]
    AlreadyReady,
    /// A scene is still loading.
    #[error("a scene is still loading")]
    Loading,
    /// No scene is loading.
    #[error("no scene is loading")]
    NotLoading,
    /// The scene is not loaded.
    #[error("scene `{0}` is not loaded")]
    UnknownScene(String),
    /// The scene is loaded already.
    #[error("scene `{0}` is already loaded")]
    SceneLoaded(String),
    /// The connection has a player already.
    #[error("the connection already has a player")]
    HasPlayer,
    /// The connection has no player.
    #[error("the connection has no player")]
    NoPlayer,
    /// A player was asked for, and there is no prefab to make it from.
    #[error("no player prefab is registered")]
    NoPlayerPrefab,
    /// Spectators have no player, own nothing and call no RPCs.
    #[error("a spectator cannot do this")]
    Spectator,
    /// The entity is a connection's player.
    #[error("the entity is a player: replace or remove the player instead")]
    IsPlayer,
    /// Another connection owns the entity.
    #[error("connection {0} owns the entity")]
    OwnedByOther(ConnectionId),
    /// The entity would become its own ancestor.
    #[error("the entity would become its own ancestor")]
    ParentCycle,
    /// The server has a host client already.
    #[error("the server already has a host client")]
    AlreadyHosting,
    /// A peer was refused or dropped before the game had heard of it.
    #[error("a newcomer was turned away: {0}")]
    TurnedAway(DisconnectReason),
    /// The call is not available on a simulation node.
    #[error("{0} is not available in a cluster")]
    NotInCluster(&'static str),
    /// A setting is out of range.
    #[error("invalid setting: {0}")]
    InvalidSetting(&'static str),
    /// A peer's value could not be read.
    #[error(transparent)]
    Decode(#[from] DecodeError),
    /// This many [`Replicated`](crate::Replicated) markers came with another server's ids, as
    /// those of a played-back world do. They were numbered anew.
    #[error(
        "{0} entities came with another server's network ids and got new ones, so references to \
         them may be wrong; restore a checkpoint to keep ids"
    )]
    ForeignIds(usize),
    /// The validator of inputs refused one. It counts as missing.
    #[error("an input was rejected")]
    InputRejected,
    /// The component is registered without the setting that the call needs.
    #[error("component `{component}` needs `ComponentSettings::{setting}` for this")]
    #[non_exhaustive]
    MissingSetting {
        /// Its name.
        component: String,
        /// The setting.
        setting: &'static str,
    },
    /// No input of the connection has been used, so it is not known what it saw.
    #[error("connection {0} has had no input yet")]
    NoInput(ConnectionId),
}

/// A limit on what a peer may cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Limit {
    /// The size of one message.
    #[error("message size")]
    MessageSize,
    /// Messages a second.
    #[error("message rate")]
    MessageRate,
    /// The memory that a client spends on snapshots.
    #[error("snapshot memory")]
    SnapshotMemory,
}

/// Why a connection ended. Both ends get the same reason, unless the link is dead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DisconnectReason {
    /// The client disconnected.
    #[error("the client left")]
    Left,
    /// The server stopped.
    #[error("the server stopped")]
    ServerStopped,
    /// The game removed an accepted connection.
    #[error("kicked: {0}")]
    Kicked(String),
    /// The game did not approve the connection.
    #[error("refused: {0}")]
    Refused(String),
    /// The server has as many connections as it takes.
    #[error("the server is full")]
    ServerFull,
    /// The protocols differ. On the client the text names the first difference.
    #[error("the protocols differ: {0}")]
    ProtocolMismatch(String),
    /// The connection was not accepted in time.
    #[error("the handshake timed out")]
    HandshakeTimedOut,
    /// The peer fell silent.
    #[error("the peer fell silent")]
    TimedOut,
    /// The peer is alive, but acknowledges nothing.
    #[error("the peer acknowledges nothing")]
    Unresponsive,
    /// The peer was far behind with its reliable data, such as `every-tick` snapshots, and was not
    /// catching up.
    #[error("the observer fell too far behind")]
    TooSlow,
    /// The peer broke the protocol.
    #[error("malformed message: {0}")]
    Malformed(String),
    /// The peer passed a limit.
    #[error("the limit on {0} was exceeded")]
    LimitExceeded(Limit),
    /// The transport failed.
    #[error("{0}")]
    Transport(String),
    /// Another connection came with this one's [token](crate::ResumeToken), and has its player.
    #[error("the player was resumed on another connection")]
    Replaced,
}

impl DisconnectReason {
    pub(crate) fn to_wire(&self) -> (u8, &str) {
        match self {
            Self::Left => (0, ""),
            Self::ServerStopped => (1, ""),
            Self::Kicked(text) => (2, text),
            Self::Refused(text) => (3, text),
            Self::ServerFull => (4, ""),
            Self::ProtocolMismatch(text) => (5, text),
            Self::HandshakeTimedOut => (6, ""),
            Self::TimedOut => (7, ""),
            Self::Unresponsive => (8, ""),
            Self::TooSlow => (9, ""),
            Self::Malformed(text) => (10, text),
            Self::Transport(text) => (11, text),
            Self::LimitExceeded(Limit::MessageSize) => (12, ""),
            Self::LimitExceeded(Limit::MessageRate) => (13, ""),
            Self::LimitExceeded(Limit::SnapshotMemory) => (14, ""),
            Self::Replaced => (15, ""),
        }
    }

    pub(crate) fn from_wire(code: u8, text: &str) -> Option<Self> {
        Some(match code {
            0 => Self::Left,
            1 => Self::ServerStopped,
            2 => Self::Kicked(text.into()),
            3 => Self::Refused(text.into()),
            4 => Self::ServerFull,
            5 => Self::ProtocolMismatch(text.into()),
            6 => Self::HandshakeTimedOut,
            7 => Self::TimedOut,
            8 => Self::Unresponsive,
            9 => Self::TooSlow,
            10 => Self::Malformed(text.into()),
            11 => Self::Transport(text.into()),
            12 => Self::LimitExceeded(Limit::MessageSize),
            13 => Self::LimitExceeded(Limit::MessageRate),
            14 => Self::LimitExceeded(Limit::SnapshotMemory),
            15 => Self::Replaced,
            _ => return None,
        })
    }
}

/// Why a [`Protocol`](crate::Protocol) could not be built.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProtocolError {
    /// Two components, messages or prefabs share a name, or one is registered twice.
    #[error("`{0}` is registered twice; give one of them another name")]
    DuplicateName(String),
    /// Two RPC signatures hash to one id.
    #[error("RPCs `{first}` and `{second}` both have id {id}")]
    DuplicateRpc {
        /// The id.
        id: u32,
        /// The signature registered first.
        first: String,
        /// The other one.
        second: String,
    },
    /// More was registered than the wire can number.
    #[error("a protocol holds at most {limit} {what}")]
    TooMany {
        /// What there is too much of.
        what: &'static str,
        /// The most that is allowed.
        limit: usize,
    },
    /// A description could not be read, or a type is too large to describe.
    #[error("invalid protocol description: {0}")]
    Description(#[from] DecodeError),
    /// A type's settings do not go together, or the type does not suit them.
    #[error("`{name}` {problem}")]
    #[non_exhaustive]
    Unsuitable {
        /// The type's name.
        name: String,
        /// What is wrong.
        problem: &'static str,
    },
}
