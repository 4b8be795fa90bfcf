//! A server as part of a cluster, without the broker: bytes in, bytes out.
//!
//! A *node* is a server whose connections are on relays. It has a session for each, but packs no
//! snapshot for them: it publishes each watched region once. A *relay* is a server whose world
//! mirrors the nodes' entities, and which passes on what its clients send. Each is a `Role` of an
//! ordinary server, which knows nothing else of them.
//!
//! Between a node and a relay, messages are reliable and ordered. Region frames may be lost.
//! Nodes talk to each other only if their world has hand-over.

mod config;
mod handover;
mod kept_calls;
mod location;
mod map;
mod messages;
mod node;
mod region;
mod relay;
mod rules;
mod schema;
mod untyped;

pub use config::{config_difference, config_digest};
pub use handover::{
    ExchangeStats, Ghosts, HandOverError, HandOverSettings, NodeEvent, Parcel, PeerInput,
};
pub use location::NodeId;
pub use map::NodeMap;
pub use node::{NodeCore, NodeInput, NodeOptions, NodeOutput};
pub use region::{MAX_RELAY, Region};
pub use relay::{RelayCore, RelayOutput};
