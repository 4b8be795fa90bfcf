//! Spreads a `hecsync` world over several machines, joined by a [NATS](https://nats.io) broker.
//!
//! A [`Node`] takes the place of a `UdpServer` in the game's loop, and publishes its entities once
//! for each watched region. A [`Relay`] merges the nodes of a world and serves ordinary clients.
//! Both are synchronous: the broker's client runs on a thread of its own. With
//! [`HandOverSettings`], entities pass between the nodes, which see across their borders.
//!
//! ```no_run
//! use hecsync::{Protocol, ServerSettings, hecs::World};
//! use hecsync_cluster::{ClusterSettings, Node};
//!
//! let protocol = Protocol::builder().build()?;
//! let cluster = ClusterSettings::new("nats://127.0.0.1:4222").world("arena");
//! let mut node = Node::connect(cluster, protocol, ServerSettings::default().node(1))?;
//! let mut world = World::new();
//! loop {
//!     for event in node.receive(&mut world)? {
//!         println!("{event:?}");
//!     }
//!     node.tick(&mut world);
//!     std::thread::sleep(std::time::Duration::from_millis(33));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[doc(hidden)]
mod bus;
mod error;
mod event;
mod local;
mod nats;
mod node;
#[doc(hidden)]
mod packet;
mod peer_links;
mod pipe;
mod relay;
mod relay_links;
mod settings;
#[doc(hidden)]
mod upstream;

pub use async_nats::ConnectOptions;
pub use error::ClusterError;
pub use event::RelayEvent;
pub use hecsync::hand_over::{Ghosts, HandOverError, HandOverSettings, NodeEvent, NodeMap, Parcel};
pub use local::LocalBroker;
pub use node::{Node, NodeStats};
pub use relay::Relay;
pub use settings::ClusterSettings;

/// What runs nodes and relays without NATS, a socket or a clock. Not a stable interface.
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod __testing {
    pub use crate::bus::{Bus, Endpoint, PRESENCE_INTERVAL};
    pub use crate::packet::{Assembler, Incoming, Member, Packet, Subject};
    pub use crate::upstream::{Frontend, Upstream};
}
