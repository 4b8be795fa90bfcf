//! The server and client over encrypted UDP: the only module with a socket, a thread or a clock.

mod acceptor;
mod cipher;
mod cookie;
mod dialer;
mod driver;
mod endpoint;
mod error;
mod format;
mod framing;
mod key;
mod noise;
mod ordered;
mod queue;
mod session;
mod socket;
mod stats;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod testing;
mod thread;

pub use error::UdpError;
pub use key::{ParseKeyError, PublicKey, ServerKey};
pub use stats::{Dropped, UdpStats};
