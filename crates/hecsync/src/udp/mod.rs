//! The server and client over encrypted UDP: the only module with a socket, a thread or a clock.

mod acceptor;
mod cipher;
mod client;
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
mod server;
mod session;
mod settings;
mod socket;
mod stats;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod testing;
mod thread;

pub use client::UdpClient;
pub use error::UdpError;
pub use key::{ParseKeyError, PublicKey, ServerKey};
pub use server::UdpServer;
pub use settings::UdpSettings;
pub use stats::{Dropped, UdpStats};

/// How often a shutdown looks for resends that are due, when nothing arrives.
const SHUTDOWN_POLL: std::time::Duration = std::time::Duration::from_millis(5);
