//! Lets QUIC's acknowledgements wait for the next snapshot.
//!
//! `quinn` sends one with any packet that leaves within 25 ms, and else in a packet of its own. That
//! is one more packet for each tick, and for a small world half as many bytes again. It has no setting
//! for the delay, so its timers are made late, and the browser is told the longer delay.

use std::io;
use std::net::UdpSocket;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use quinn_proto::transport_parameters::TransportParameters;
use wtransport::quinn::crypto::{Keys, ServerConfig, Session, UnsupportedVersion};
use wtransport::quinn::{AsyncTimer, AsyncUdpSocket, ConnectionId, Runtime, Side, TokioRuntime};

const OWN_DELAY_MS: u8 = 25;
/// Enough for ten ticks a second.
const LATENESS_MS: u8 = 100;
/// Shorter timers pace packets, and stay exact. The longer ones only look for loss and silence.
const SHORT_TIMER: Duration = Duration::from_millis(15);
/// The transport parameter `max_ack_delay`: its id, its length, and a two-byte number.
const PARAMETER: [u8; 4] = [0x0b, 2, 0x40, OWN_DELAY_MS + LATENESS_MS];

#[derive(Debug)]
pub(super) struct LateTimers;

#[derive(Debug)]
struct LateTimer(Pin<Box<dyn AsyncTimer>>);

fn late(deadline: Instant) -> Instant {
    match deadline > Instant::now() + SHORT_TIMER {
        true => deadline + Duration::from_millis(LATENESS_MS.into()),
        false => deadline,
    }
}

impl Runtime for LateTimers {
    fn new_timer(&self, deadline: Instant) -> Pin<Box<dyn AsyncTimer>> {
        Box::pin(LateTimer(TokioRuntime.new_timer(late(deadline))))
    }

    fn spawn(&self, future: Pin<Box<dyn Future<Output = ()> + Send>>) {
        TokioRuntime.spawn(future);
    }

    fn wrap_udp_socket(&self, socket: UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        TokioRuntime.wrap_udp_socket(socket)
    }
}

impl AsyncTimer for LateTimer {
    fn reset(mut self: Pin<&mut Self>, deadline: Instant) {
        self.0.as_mut().reset(late(deadline));
    }

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().poll(context)
    }
}

/// Adds the delay to what each handshake announces.
pub(super) struct Announcing(pub Arc<dyn ServerConfig>);

impl ServerConfig for Announcing {
    fn initial_keys(
        &self,
        version: u32,
        destination: &ConnectionId,
    ) -> Result<Keys, UnsupportedVersion> {
        self.0.initial_keys(version, destination)
    }

    fn retry_tag(&self, version: u32, destination: &ConnectionId, packet: &[u8]) -> [u8; 16] {
        self.0.retry_tag(version, destination, packet)
    }

    fn start_session(self: Arc<Self>, version: u32, own: &TransportParameters) -> Box<dyn Session> {
        let mut bytes = Vec::from(PARAMETER);
        own.write(&mut bytes);
        let longer = TransportParameters::read(Side::Client, &mut &bytes[..]);
        Arc::clone(&self.0).start_session(version, longer.as_ref().unwrap_or(own))
    }
}
