//! All the code that calls `laminar`. Every datagram of a session goes through its manager.

mod burst;
mod endpoint;
mod framing;
mod ordered;

pub use endpoint::{Endpoint, Sink};
