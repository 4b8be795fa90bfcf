//! One world on several nodes: entities pass between them, and each sees across its borders.
//!
//! After tick T a node takes an entity out of its world, sends it in one parcel, and tells relays
//! and neighbours that it has departed. The other node installs it before tick T + 1, and tells
//! them that it has arrived. There is no offer, vote or coordinator, and nothing is taken back on
//! a time-out. So an entity never has two owners, and during a partition it may have none.

mod border;
mod event;
mod exact;
mod exchange;
mod ghost_calls;
mod ghost_rows;
mod ghost_sync;
mod ghosts;
mod lockstep;
mod messages;
mod packing;
mod parcel;
mod peers;
mod restore;
mod settings;
mod transit;
mod unpacking;

pub use event::{HandOverError, NodeEvent};
pub(super) use exchange::Exchange;
pub use exchange::{ExchangeStats, PeerInput};
pub use ghosts::Ghosts;
pub use parcel::Parcel;
pub use settings::HandOverSettings;

/// The largest exact form of one entity, as for what is replicated.
const MAX_ENTITY_BYTES: usize = 16 << 20;
