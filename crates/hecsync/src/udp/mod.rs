//! The server and client over encrypted UDP: the only module with a socket, a thread or a clock.

mod acceptor;
mod cipher;
mod client;
mod cookie;
mod dialer;
mod driver;
mod error;
mod format;
mod key;
mod laminar;
mod noise;
mod public_key;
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
pub use key::ServerKey;
pub use public_key::{ParseKeyError, PublicKey};
pub use server::UdpServer;
pub use settings::UdpSettings;
pub use stats::{Dropped, UdpStats};
