//! WebTransport: each datagram is one of QUIC's.

use std::time::Duration;

use hecsync::transport::Peer;
use hecsync::{DisconnectReason, TransportTraits};
use tokio::time::timeout;
use wtransport::Connection;
use wtransport::endpoint::IncomingSessionFuture;
use wtransport::error::ConnectionError;
use wtransport::proto::bytes::BytesWriter;
use wtransport::proto::ids::QStreamId;
use wtransport::quinn::{Endpoint, Incoming, SendDatagramError};

use super::Admission;
use super::outbox::{self, Outbox};
use super::quic::MAX_HANDSHAKES;
use super::slots::Slots;

/// For a handshake, and for a refusal.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// QUIC's header, its tag, the frame, the session's id and a usual acknowledgement.
const OVERHEAD_BYTES: u16 = 32;

pub(super) async fn listen(endpoint: &Endpoint, admission: &Admission) {
    let handshakes = Slots::new(MAX_HANDSHAKES);
    while let Some(incoming) = endpoint.accept().await {
        if !incoming.remote_address_validated() {
            // Nothing is kept for an address that may be forged.
            let _ = incoming.retry();
        } else if let Some(slot) = handshakes.take(incoming.remote_address()) {
            let admission = admission.clone();
            tokio::spawn(async move {
                let session = timeout(HANDSHAKE_TIMEOUT, open(incoming, &admission)).await;
                drop(slot);
                if let Ok(Some((connection, peer, outbox))) = session {
                    run(&connection, peer, outbox).await;
                }
            });
        } else {
            incoming.refuse();
        }
        tokio::task::consume_budget().await;
    }
}

/// What comes before each datagram of a session.
fn prefix(connection: &Connection) -> Vec<u8> {
    let mut prefix = Vec::new();
    // A vector never runs out of room.
    let _ = prefix.put_varint(QStreamId::from_session_id(connection.session_id()).into_varint());
    prefix
}

async fn open(incoming: Incoming, admission: &Admission) -> Option<(Connection, Peer, Outbox)> {
    let request = IncomingSessionFuture::with_quic_incoming(incoming)
        .await
        .ok()?;
    if !admission
        .origins
        .allows(request.origin(), request.authority())
    {
        request.forbidden().await;
        return None;
    }
    let connection = request.accept().await.ok()?;
    let size = connection
        .quic_connection()
        .max_datagram_size()
        .unwrap_or(0);
    let size = size.saturating_sub(prefix(&connection).len());
    let (sink, outbox) = outbox::new();
    let traits = TransportTraits::default()
        .authenticated(true)
        .overhead_bytes(OVERHEAD_BYTES);
    let accepted = (traits.max_datagram_bytes(size))
        .map_err(|error| DisconnectReason::Transport(error.to_string()))
        .and_then(|traits| {
            admission
                .acceptor
                .accept(Some(connection.remote_address()), traits, sink)
        });
    match accepted {
        Ok(peer) => Some((connection, peer, outbox)),
        Err(reason) => {
            // A page cannot read the text of QUIC's own close.
            let mut stream = connection.open_uni().await.ok()?.await.ok()?;
            stream.write_all(reason.to_string().as_bytes()).await.ok()?;
            stream.finish().await.ok()?;
            connection.closed().await;
            None
        }
    }
}

async fn run(connection: &Connection, peer: Peer, outbox: Outbox) {
    let read = async {
        loop {
            match connection.receive_datagram().await {
                Ok(datagram) => outbox::deliver(&peer, &datagram),
                Err(
                    ConnectionError::ApplicationClosed(_) | ConnectionError::ConnectionClosed(_),
                ) => return outbox::closed_by_page(),
                Err(ConnectionError::TimedOut) => return DisconnectReason::TimedOut,
                Err(error) => {
                    return DisconnectReason::Transport(format!("WebTransport failed: {error}"));
                }
            }
        }
    };
    // A write fails only with the connection, and the read then says why.
    let reason = tokio::select! {
        reason = read => Some(reason),
        () = outbox.clone().overdue() => None,
        () = async { _ = write(connection, outbox).await; std::future::pending().await } => None,
    };
    connection.close(0u32.into(), b"");
    if let Some(reason) = reason {
        peer.close(reason);
    }
}

async fn write(connection: &Connection, mut outbox: Outbox) -> Result<(), SendDatagramError> {
    let prefix = prefix(connection);
    while let Some(bytes) = outbox.next().await {
        // `wtransport`'s own call cannot wait for room.
        let datagram = [&prefix[..], &bytes].concat();
        connection
            .quic_connection()
            .send_datagram_wait(datagram.into())
            .await?;
    }
    Ok(())
}
