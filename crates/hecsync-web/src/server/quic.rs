//! The QUIC endpoint under WebTransport, set up for a steady flow of datagrams.

use std::any::Any;
use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Instant;

use tokio_rustls::rustls;
use wtransport::quinn::congestion::{Controller, ControllerFactory};
use wtransport::quinn::crypto::rustls::QuicServerConfig;
use wtransport::quinn::{Endpoint, EndpointConfig, ServerConfig, TransportConfig};

use super::WebError;
use super::ack_delay::{Announcing, LateTimers};

pub(super) const MAX_HANDSHAKES: usize = 1024;
/// What QUIC may hold unsent. The rest waits in the outbox, where it can be dropped.
const SEND_BUFFER_BYTES: usize = 32 << 10;
const RECEIVE_BUFFER_BYTES: usize = 256 << 10;
/// For each stream, which carries only HTTP/3's own few messages, and for each handshake that waits.
const SMALL_BUFFER_BYTES: u32 = 16 << 10;
const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// The server's own rate control decides what is sent. A second controller under it would halve its
/// window at each random loss, and hold snapshots back until they are stale.
#[derive(Clone)]
struct FixedWindow;

impl Controller for FixedWindow {
    fn on_congestion_event(&mut self, _: Instant, _: Instant, _: bool, _: u64) {}

    fn on_mtu_update(&mut self, _: u16) {}

    fn window(&self) -> u64 {
        8 << 20
    }

    fn initial_window(&self) -> u64 {
        self.window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self)
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

impl ControllerFactory for FixedWindow {
    fn build(self: Arc<Self>, _: Instant, _: u16) -> Box<dyn Controller> {
        Box::new(Self)
    }
}

pub(super) fn endpoint(socket: UdpSocket, tls: rustls::ServerConfig) -> Result<Endpoint, WebError> {
    // The system may grant less.
    let options = socket2::SockRef::from(&socket);
    let _ = options.set_recv_buffer_size(SOCKET_BUFFER_BYTES);
    let _ = options.set_send_buffer_size(SOCKET_BUFFER_BYTES);
    let mut transport = TransportConfig::default();
    transport
        // A size that was discovered can shrink again, and a connection's size is fixed.
        .mtu_discovery_config(None)
        .congestion_controller_factory(Arc::new(FixedWindow))
        .datagram_send_buffer_size(SEND_BUFFER_BYTES)
        .datagram_receive_buffer_size(Some(RECEIVE_BUFFER_BYTES))
        .max_concurrent_bidi_streams(2u8.into())
        .max_concurrent_uni_streams(8u8.into())
        .stream_receive_window(SMALL_BUFFER_BYTES.into());
    let crypto = QuicServerConfig::try_from(tls)
        .map_err(|error| WebError::Certificate(error.to_string()))?;
    let mut config = ServerConfig::with_crypto(Arc::new(Announcing(Arc::new(crypto))));
    config
        .transport_config(Arc::new(transport))
        .max_incoming(MAX_HANDSHAKES)
        .incoming_buffer_size(SMALL_BUFFER_BYTES.into());
    Endpoint::new(
        EndpointConfig::default(),
        Some(config),
        socket,
        Arc::new(LateTimers),
    )
    .map_err(WebError::Start)
}
