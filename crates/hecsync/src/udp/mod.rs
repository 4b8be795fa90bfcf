//! The server and client over encrypted UDP: the only module with a socket, a thread or a clock.

mod acceptor;
#[cfg(target_os = "linux")]
mod aes_gcm;
mod backlog;
mod batch;
mod cipher;
mod client;
mod cookie;
mod dialer;
mod driver;
mod error;
pub(crate) mod external;
mod format;
pub(crate) mod hosts;
mod key;
mod laminar;
mod moderation;
mod noise;
mod port;
mod public_key;
mod queue;
mod reset;
mod server;
mod session;
mod settings;
mod socket;
mod stats;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod testing;
mod thread;
mod wire;

pub use client::UdpClient;
pub use error::UdpError;
pub use key::ServerKey;
pub use public_key::{ParseKeyError, PublicKey};
pub use server::UdpServer;
pub use settings::UdpSettings;
pub use stats::{Dropped, UdpStats};
