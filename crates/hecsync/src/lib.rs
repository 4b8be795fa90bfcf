//! Replicates a [`hecs`] world to many observers.
//!
//! 1. Derive [`Replicate`](macro@Replicate) for your components, and list them in a [`Protocol`].
//! 2. On the server, give entities a [`Replicated`] marker. In your loop, call
//!    [`UdpServer::receive`], write to the world with plain `hecs` calls, and call
//!    [`UdpServer::tick`].
//! 3. On each client, call [`UdpClient::receive`] with a world of its own.
//!
//! Those two dereference to [`Server`] and [`Client`], which do no I/O and have the rest of the
//! interface. [`Interest`] limits what each observer sees, [`RpcContext`] shows how to write RPCs,
//! and [`Interpolator`] smooths what is drawn. Action games add [`prediction`] and [`rewind`].
//!
//! # Features
//!
//! - `glam` replicates that crate's vectors, matrices and quaternions.
//! - `serde` adds `#[replicate(serde)]`, for types that only implement its traits.
//!
//! On WebAssembly everything but [`udp`] and [`transport`] is built. `hecsync-web` connects it.
#![cfg_attr(docsrs, feature(doc_cfg))]

extern crate self as hecsync;

mod aligned;
mod audience;
mod bits;
mod capture;
mod checkpoint;
mod client;
mod clock;
#[cfg(feature = "cluster")]
mod cluster;
mod collections;
mod delivery;
mod detail;
mod error;
mod forest;
mod host;
mod ids;
mod interest;
mod interpolation;
mod limits;
mod link;
mod observer;
pub mod prediction;
mod prefetch;
mod protocol;
mod recording;
mod replicated;
pub mod request;
mod reuse;
pub mod rewind;
mod rpc;
mod schema;
mod scope;
mod server;
mod simd;
mod slow_load;
mod snapshot;
mod stash;
mod stats;
pub mod table;
mod ticker;
mod token_bucket;
#[cfg(not(target_family = "wasm"))]
pub mod transport;
#[cfg(not(target_family = "wasm"))]
pub mod udp;
mod untyped;
mod varint;
mod wire;

pub use audience::Audience;
pub use checkpoint::{Checkpoint, CheckpointError};
pub use client::{Client, ClientEvent, ClientSettings, Departed, FieldBits, Remains, SceneChange};
pub use clock::{Clock, ClockSettings};
pub use collections::{ListChange, MapChange, SetChange, SyncList, SyncMap, SyncSet};
pub use delivery::Delivery;
pub use detail::{Bands, Grant};
pub use error::{DisconnectReason, Error, Limit, ProtocolError};
pub use hecs;
pub use hecsync_macros::{Replicate, rpcs};
pub use host::HostClient;
pub use ids::{ComponentId, ConnectionId};
pub use interest::{Interest, Policy, Viewer, Viewpoint, Visibility};
pub use interpolation::{Drawn, Interpolate, Interpolator, lerp_angle, slerp};
pub use link::{Datagram, TransportTraits};
pub use protocol::{
    ComponentInfo, ComponentSettings, Message, Prefab, Protocol, ProtocolBuilder, RpcInfo,
};
pub use recording::{Playback, PlaybackSettings, Recorder, RecordingError};
pub use replicated::Replicated;
pub use rpc::{Net, RpcContext, RpcSender, Rpcs, Target, rpc_id};
pub use schema::{Codec, DecodeError, NetId, Replicate, Scalar, Schema, Unmatched, Value};
pub use scope::Scope;
pub use server::{
    Approval, ConnectionRequest, ConnectionStats, Metrics, OldPlayer, ResumeToken, Server,
    ServerEvent, ServerSettings, ServerStats, StartOrder,
};
pub use stats::LinkStats;
pub use ticker::Ticker;
#[cfg(not(target_family = "wasm"))]
pub use udp::{UdpClient, UdpServer};

/// The types of `hecsync-cluster` that pass entities between nodes. That crate exports them too.
#[cfg(feature = "cluster")]
pub mod hand_over {
    pub use crate::cluster::{Ghosts, HandOverError, HandOverSettings, NodeEvent, NodeMap, Parcel};
}

/// What `hecsync-cluster` is built on. Not part of the stable interface.
#[cfg(feature = "cluster")]
#[doc(hidden)]
pub mod __cluster {
    pub use crate::cluster::*;
}

/// What the JavaScript package is built on. Not part of the stable interface.
#[doc(hidden)]
pub mod __untyped {
    pub use crate::untyped::*;
}

/// What the macros expand to, and what the project's other crates need. Not part of the stable interface.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "fuzzing")]
    pub use crate::limits::{DEFAULT_LIMITS, QueueLimit, QueueLimits};
    pub use crate::rpc::{Endpoint, OutgoingRpc, RpcKind, RpcSpec, RpcTable, send_rpc};
    pub use crate::schema::support::*;
    #[cfg(not(target_family = "wasm"))]
    pub use crate::udp::hosts::{Host, HostCounts};
    pub use crate::varint::write_varint;

    /// Whether any component's changes may wait for later ticks.
    pub fn has_slow_components(protocol: &crate::Protocol) -> bool {
        protocol.0.ops.iter().any(|ops| ops.every > 1)
    }
}
