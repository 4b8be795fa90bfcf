//! Browsers as clients of a [`hecsync`] server, over WebTransport, or WebSocket where that fails.
//!
//! - On the server, a `WebListener` adds them to a `UdpServer`, beside its UDP clients.
//! - In the browser, a program that is built for `wasm32-unknown-unknown` connects with `WebClient`.
//!   A page without Rust uses the JavaScript package.

#[cfg(target_family = "wasm")]
mod client;
#[cfg(not(target_family = "wasm"))]
mod server;

#[cfg(target_family = "wasm")]
pub use client::{ConnectError, ConnectSettings, TransportKind, WebClient};
#[cfg(not(target_family = "wasm"))]
pub use server::{WebError, WebListener, WebSettings};

/// What the `hecsync` program shares with this crate. Not part of the stable interface.
#[cfg(not(target_family = "wasm"))]
#[doc(hidden)]
pub mod __private {
    pub use crate::server::http;
    pub use crate::server::origins::Origins;

    macro_rules! package_files {
        ($($name:literal),*) => {
            [$((concat!("js/", $name), include_bytes!(concat!("../js/", $name)))),*]
        };
    }

    /// The JavaScript package, by path.
    pub const PACKAGE: [(&str, &[u8]); 4] = package_files!(
        "index.js",
        "transport.js",
        "wasm/core.js",
        "wasm/core_bg.wasm"
    );
}
